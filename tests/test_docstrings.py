"""Every public function has an example in its docstring, and the example runs."""

import doctest
from operator import attrgetter

import pytest

import empbayes as eb

FUNCTIONS = [
    "fit",
    "denoise",
    "load",
    "simulate",
    "register",
    "saving.save",
    "pyro.marginal",
    "pyro.observe",
    *(f"metrics.{name}" for name in eb.metrics.__all__),
    *(f"testing.{name}" for name in eb.testing.__all__),
]


@pytest.mark.usefixtures("own_registry")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_public_function_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, report = attrgetter(name)(eb).__doc__ or "", []
    test = doctest.DocTestParser().get_doctest(text, {"__name__": "__main__"}, name, None, None)
    assert any(f"eb.{name}(" in example.source for example in test.examples), f"No example calls eb.{name}."
    assert not doctest.DocTestRunner(verbose=False).run(test, out=report.append).failed, "".join(report)
