"""Finding parts: broken plugins, contested names, options and `eb.register`."""

import re
import sys
from typing import Literal

import numpy as np
import pytest
from torch import distributions

import empbayes as eb
from empbayes import registry
from empbayes.cli import main

Y = np.random.default_rng(0).normal(size=40) * 2
PLUGIN = """
import empbayes as eb

class Origin(eb.AtomStrategy):
    def candidates(self, problem):
        return problem.centres[:1] * 0

@eb.hookimpl
def empbayes_atoms():
    return {"NAME": Origin}
"""
HOOK = "import empbayes as eb\n@eb.hookimpl\ndef "

pytestmark = pytest.mark.usefixtures("own_registry")


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a package of one module, with its entry point, on the path."""
    names = []

    def install(name, source):
        home = tmp_path / name
        (info := home / f"{name}-1.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[empbayes]\nparts = {name}_parts\n")
        (home / f"{name}_parts.py").write_text(source)
        monkeypatch.syspath_prepend(home)
        names.append(name)

    yield install
    for name in names:
        sys.modules.pop(f"{name}_parts", None)


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        ("import an_absent_module", "Importing it raised ModuleNotFoundError.*an_absent_module"),
        ("def (", "Importing it raised SyntaxError"),
        ("raise SystemExit(3)", "Importing it raised SystemExit"),
        ("def empbayes_atoms(): return {}", "no hooks.*hookimpl"),
        (HOOK + "empbayes_atoms(): 1 / 0", "empbayes_atoms raised ZeroDivisionError"),
        (HOOK + "empbayes_atoms(): pass", "must return a dict.*got None"),
        (HOOK + "empbayes_atoms(): return [1]", "must return a dict"),
        (HOOK + "empbayes_atoms(size): return {}", "hooks cannot be read.*size"),
        (HOOK + "empbayes_atom(): return {}", 'Did you mean "empbayes_atoms"'),
        (HOOK + "empbayes_atoms(): return {'odd': eb.Kernel}", '"odd" must be a subclass of eb.AtomStrategy'),
        (HOOK + "empbayes_atoms(): return {'odd': eb.AtomStrategy}", '"odd" must define candidates'),
        (HOOK + "empbayes_kernels(): return {'odd': 3}", '"odd" must be a subclass of eb.Kernel'),
        (HOOK + "empbayes_atoms(): return {3: eb.AtomStrategy}", "must be a string"),
    ],
)
def test_a_broken_plugin_is_named_and_stops_no_other(install, capsys, source, fault):
    install("ailing", source)
    install("healthy", PLUGIN.replace("NAME", "origin"))
    assert eb.fit(Y, se=1, atoms="origin").prior.atoms.tolist() == [0]
    with pytest.raises(eb.InputError, match=f'No atom strategy named "odd".*Broken plugin ailing.*{fault}'):
        eb.fit(Y, se=1, atoms="odd")
    assert main(["plugins"]) == 0
    assert re.search(f"(?s)origin +healthy.*Broken plugin ailing.*{fault}", capsys.readouterr().out)


def test_a_plugins_other_hooks_outlive_one_that_fails(install):
    install("partly", PLUGIN.replace("NAME", "origin") + HOOK + "empbayes_kernels(): 1 / 0")
    assert "origin" in registry.parts("atoms")
    assert len(registry.broken()) == 1


def test_a_name_claimed_twice_is_refused_where_it_is_used_or_listed(install, capsys):
    install("rival", PLUGIN.replace("NAME", "grid"))
    message = r'"grid" is claimed by empbayes \(empbayes_plugins\) and by rival \(rival_parts\)'
    with pytest.raises(eb.InputError, match=message):
        eb.fit(Y, se=1, atoms="grid")
    assert eb.fit(Y, se=1).converged
    assert main(["plugins"]) == 2
    out, err = capsys.readouterr()
    assert re.findall(r"grid +(\w+)", out) == ["empbayes", "rival"]
    assert re.search(message, err)


class Spaced(eb.AtomStrategy):
    def __init__(
        self,
        step: float,
        size: int | None = None,
        side: Literal["up", "down"] = "up",
        exact: bool = False,
        label: str = "",
        extra: Unimported = None,  # noqa: F821
    ):
        self.step = step

    def candidates(self, problem):
        return self.step * np.arange(3.0)[:, None]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, '"spaced" needs the option step'),
        ({"stepp": 1}, 'named "stepp". Did you mean "step"'),
        ({"step": "1"}, "\"spaced\", step must be a number; got '1'"),
        ({"step": True}, "step must be a number"),
        ({"step": 1, "size": 2.5}, "size must be a whole number or None"),
        ({"step": 1, "side": "left"}, "side must be 'up' or 'down'"),
        ({"step": 1, "exact": "false"}, "exact must be true or false"),
        ({"step": 1, "label": 3}, "label must be a string"),
    ],
)
def test_options_are_checked_against_the_signature(options, message):
    eb.register("spaced", Spaced)
    with pytest.raises(eb.InputError, match=message):
        eb.fit(Y, se=1, atoms={"name": "spaced", **options})


def test_good_options_reach_the_part_and_are_listed(capsys):
    eb.register("spaced", Spaced)
    atoms = {"name": "spaced", "step": 2, "size": np.int64(3), "side": "down", "extra": [1]}
    assert eb.MixingModel.from_config({"atoms": atoms}).atoms.step == 2
    assert main(["plugins"]) == 0
    out = capsys.readouterr().out
    assert re.search(r'spaced +eb.register +step \(required\), size=unset, side="up", exact=false', out)
    assert re.search(r"kernel +poisson +empbayes +exposure +truncated=false", out)


def cell(source, name="origin"):
    """Run a notebook's cell."""
    namespace = {"__name__": "__main__"}
    exec(source.replace("NAME", name), namespace)
    return namespace


def test_running_a_cell_again_replaces_its_part():
    first, second = (cell(PLUGIN + "eb.register('NAME', Origin)") for _ in range(2))
    assert registry.parts("atoms")["origin"] is second["Origin"] is not first["Origin"]
    assert "atoms origin" in str(eb.fit(Y, se=1, atoms="origin"))


def test_a_plugin_object_is_registered_and_replaced_whole():
    source = PLUGIN + "class Mine: empbayes_atoms = staticmethod(empbayes_atoms)\neb.register(Mine())"
    cell(source, "old")
    cell(source, "new")
    assert registry.parts("atoms").keys() & {"old", "new"} == {"new"}


def test_registering_an_installed_plugin_changes_nothing():
    before = dict(registry.parts("backend"))
    eb.register(sys.modules["empbayes_backends"])
    assert registry.parts("backend") == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("grid", Spaced), r'"grid" is taken by empbayes \(empbayes_plugins\)'),
        (("origin", Spaced), r"taken by eb.register \(__main__.Origin\), so .*Spaced cannot"),
        (("odd", 3), "3 is not a part"),
        (("odd", eb.Objective), "must define bind"),
        (("odd",), "without a part"),
        ((Spaced,), r"no hooks.*eb.register\(name, part\)"),
    ],
)
def test_a_refused_registration_changes_nothing(arguments, message):
    cell(PLUGIN + "eb.register('NAME', Origin)")
    before = dict(registry.parts("atoms"))
    with pytest.raises(eb.InputError, match=message):
        eb.register(*arguments)
    assert registry.parts("atoms") == before


@pytest.mark.parametrize("wrap", [lambda function: function, lambda f: eb.Kernel.from_distribution(f)])
def test_a_kernel_may_be_a_function_or_an_instance(wrap):
    eb.register("bell", wrap(lambda theta, scale: distributions.Normal(theta, scale)))
    fit = eb.fit(Y, kernel="bell", scale=1)
    assert fit.loss == pytest.approx(eb.fit(Y, se=1).loss, abs=2e-6)
    assert "kernel bell" in str(fit)
    with pytest.raises(eb.InputError, match='No option of kernel "bell"'):
        eb.fit(Y, kernel={"name": "bell", "size": 1}, scale=1)
