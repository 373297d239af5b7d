"""`config=`, `backend=` and `by=`, in Python and in the command."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import empbayes as eb
from empbayes.cli import main

RNG = np.random.default_rng(5)
GROUP = RNG.choice(["b", "a", "c"], 90)
SE = RNG.uniform(0.5, 1.5, 90)
Y = 3.0 * (GROUP == "a") + RNG.normal(size=90) * np.hypot(1, SE)
TABLE = pd.DataFrame({"g": GROUP, "half": np.arange(90) % 2, "y": Y, "se": SE}, index=np.arange(90)[::-1])
KERNEL = """
import torch
def gumbel(theta, se):
    return torch.distributions.Gumbel(theta, se)
"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("in.csv", index=False)

    def run(words):
        assert main([*words.split(), "--y", "y", "--se", "se", "--out", "out.csv"]) == 0
        return pd.read_csv("out.csv")

    return run


def test_a_configuration_is_its_keywords_and_they_override_it(command):
    Path("m.toml").write_text('prior = "normal"\nnull = "none"\nbounds = [0, inf]\nselection = "none"')
    expected = eb.denoise(Y, se=SE, prior="normal", null=None, bounds=(0, None), selection=None)
    post = eb.denoise(Y, se=SE, config="m.toml")
    np.testing.assert_array_equal(post.figures()["low"], expected.figures()["low"])
    assert post.figures().keys() == expected.figures().keys()
    np.testing.assert_allclose(command("denoise in.csv --config m.toml").y_mean, expected.mean, atol=1e-9)
    other = eb.denoise(Y, se=SE, prior="auto", bounds=(-1, 9), selection=None)
    overridden = eb.denoise(Y, se=SE, config="m.toml", prior="auto", null="auto", bounds=(-1, 9))
    np.testing.assert_array_equal(overridden.lfdr, other.lfdr)
    found = command("denoise in.csv --config m.toml --prior auto --null auto --bounds -1,9")
    np.testing.assert_allclose(found.y_lfdr, other.lfdr, atol=1e-6)


def test_a_configuration_takes_a_rule():
    config = {"prior": "normal", "selection": {"p": 0.05, "others": 0.5}}
    assert eb.denoise(Y, se=SE, config=config).selection == eb.Significance(0.05, others=0.5)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"prio": "normal"}, 'Did you mean "prior"'),
        ({"selection": {"side": 1}}, 'Did you mean "sides"'),
        ({"backend": "em"}, 'for the prior "discrete"'),
        ({"backend": "em", "prior": eb.DiscretePrior([0], [1])}, "would do nothing"),
        ({"backend": "nothing", "prior": "discrete"}, "No backend named"),
    ],
)
def test_a_bad_configuration_is_refused(config, message):
    with pytest.raises(eb.InputError, match=message):
        eb.denoise(Y, se=SE, config=config)


def test_a_backend_solves_the_discrete_prior(command):
    options = {"prior": "discrete", "selection": None}
    post, fit = eb.denoise(Y, se=SE, backend="cvxpy", **options), eb.fit(Y, se=SE, backend="cvxpy")
    np.testing.assert_allclose(post.mean, fit.posterior_mean(), atol=1e-6)
    assert np.abs(post.mean - eb.denoise(Y, se=SE, **options).mean).max() > 1e-5
    found = command("denoise in.csv --prior discrete --backend cvxpy")
    np.testing.assert_allclose(found.y_mean, post.mean, atol=1e-5)


def test_a_kernel_comes_from_a_file(command, capsys):
    Path("own.py").write_text(KERNEL)
    exec(KERNEL, defined := {})
    fit = eb.fit(Y, se=SE, kernel=defined["gumbel"])
    found = command("fit in.csv --kernel own.py:gumbel --save m.ebm")
    np.testing.assert_allclose(found.y_mean, fit.posterior_mean(), atol=1e-4)
    np.testing.assert_allclose(command("apply m.ebm in.csv --kernel own.py:gumbel").y_mean, found.y_mean)
    post = eb.denoise(Y, se=SE, kernel=defined["gumbel"], prior="normal")
    found = command("denoise in.csv --kernel own.py:gumbel --prior normal")
    np.testing.assert_allclose(found.y_mean, post.mean, atol=1e-6)
    for text, message in (("own.py:gumbl", 'Did you mean "gumbel"'), ("no.py:k", "Cannot run no.py")):
        assert main(["fit", "in.csv", "--y", "y", "--kernel", text]) == 2
        assert message in capsys.readouterr().err


def test_groups_are_denoised_apart_and_come_back_in_order(command):
    post = eb.denoise("y", se="se", data=TABLE, by="g", prior="normal")
    assert list(post.groups) == list(dict.fromkeys(GROUP))
    frame = post.to_frame()
    assert frame.index.equals(TABLE.index)
    for label in "abc":
        own = eb.denoise(Y[rows := label == GROUP], se=SE[rows], prior="normal")
        np.testing.assert_array_equal(frame[rows], own.to_frame())
        np.testing.assert_array_equal(post.quantile([0.2, 0.7])[:, rows], own.quantile([0.2, 0.7]))
        np.testing.assert_array_equal(post.prob(above=Y, below=9)[rows], own.prob(above=Y[rows], below=9))
        np.testing.assert_array_equal(post.interval(0.5)[1][rows], own.interval(0.5)[1])
    found = command("denoise in.csv --by g --prior normal")
    np.testing.assert_allclose(found.y_svalue, post.svalue, atol=1e-6)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(post)).mean, post.mean)
    with pytest.raises(AttributeError, match=r"groups\[label\].prior"):
        _ = post.prior


def test_groups_come_from_arrays_polars_or_several_columns():
    expected = eb.denoise(
        Y.tolist(), se=SE, by=[f"{g}{h}" for g, h in TABLE[["g", "half"]].values], prior="normal"
    )
    for data in (TABLE, pl.from_pandas(TABLE), dict(TABLE)):
        post = eb.denoise("y", se="se", data=data, by=["g", "half"], prior="normal")
        np.testing.assert_array_equal(post.to_frame()["mean"], expected.mean)
        assert ("a", 1) in post.groups


def test_a_fault_names_its_group_and_the_tables_row():
    with pytest.raises(eb.InputError, match=f"group '{GROUP[70]}': se .*row 70,"):
        eb.denoise(Y, se=np.where(np.arange(90) == 70, -1, SE), by=GROUP, prior="normal")
    with pytest.raises(eb.InputError, match="one label for each of 90"):
        eb.denoise(Y, se=SE, by=GROUP[1:])
    with pytest.raises(eb.InputError, match="another order"):
        eb.denoise(TABLE.y, se=TABLE.se, by=TABLE.g.sort_index())
