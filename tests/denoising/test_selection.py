"""Tables that hold only some rows, and p-values alone."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import empbayes as eb
from empbayes.cli import main
from empbayes.fitting.cliffs import find_cliff
from empbayes.kernels import as_kernel
from empbayes.kernels.selection.base import Selected

POINT = eb.DiscretePrior([0.7], [1])
RULES = [
    eb.Significance(),
    eb.Significance(0.01, 2, 0.2),
    eb.Significance(0.1, 1),
    eb.Significance(0.1, -1, 0.3),
]


def published(seed, rows=4000, null=0.7, others=0.0, spread=0.6):
    rng = np.random.default_rng(seed)
    theta, se = rng.normal(0, 2.5, rows) * (rng.random(rows) > null), rng.lognormal(0, spread, rows)
    y = rng.normal(theta, se)
    kept = (np.abs(y) > 1.96 * se) | (rng.random(rows) < others)
    return y[kept], se[kept], theta[kept]


def log_density(rule, y, prior=POINT, **noise):
    return eb.denoise(y, prior=prior, selection=rule, **noise).log_density


@pytest.mark.parametrize("rule", RULES, ids=str)
@pytest.mark.parametrize("df", [np.inf, 5])
def test_the_likelihood_is_a_truncated_density(rule, df):
    noise, law = (
        ({}, stats.norm(0.7, 2)) if df == np.inf else ({"kernel": "student_t", "df": df}, stats.t(df, 0.7, 2))
    )
    cut = 2 * (law.isf(rule.p / abs(rule.sides)) - 0.7) / 2
    tails = law.sf(cut) * (rule.sides != -1) + law.cdf(-cut) * (rule.sides != 1)
    y = np.array([9.0, 12.0]) * np.sign(rule.sides)
    expected = law.logpdf(y) - np.log(rule.others + (1 - rule.others) * tails)
    np.testing.assert_allclose(log_density(rule, y, se=2, **noise), expected, atol=1e-3)
    if df == np.inf:
        in_pyro = eb.pyro.marginal(
            POINT, kernel=Selected(as_kernel("normal"), rule), se=2.0, dtype=torch.float64
        )
        np.testing.assert_allclose(in_pyro.log_prob(torch.tensor(y)), expected)


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_simulated_rows_follow_the_truncated_density(rule):
    kernel, rng = Selected(as_kernel("normal"), rule).for_data(np.zeros(1)), np.random.default_rng(0)
    y = rng.normal(0.7, 1, 200_000)
    kept = y[(rule.oriented(y) > rule.critical()) | (rng.random(len(y)) < rule.others)]
    assert stats.ks_2samp(kernel.sample(np.full(5000, 0.7), rng, se=np.ones(1)), kept).pvalue > 0.001


def test_a_function_matches_closed_forms():
    y = np.array([2.0, 2.5, 4.0])
    step = log_density(lambda y, se: y > 1.96 * se, y, se=1)
    np.testing.assert_allclose(step, stats.norm.logpdf(y, 0.7) - stats.norm.logsf(1.96, 0.7), atol=0.02)
    counts = log_density(lambda y: y > 0, [1, 2, 5], kernel="poisson")
    np.testing.assert_allclose(
        counts, stats.poisson.logpmf([1, 2, 5], 0.7) - np.log(1 - np.exp(-0.7)), atol=0.01
    )
    # A probit chance of a normal sum has a closed form too.
    pairs = np.array([[1.0, 0.5], [0.2, 1.5]])
    found = log_density(
        lambda y: torch.special.ndtr(y.sum(dim=-1)), pairs, eb.DiscretePrior([[0.3, 0.3]], [1]), se=1
    )
    expected = stats.norm.logpdf(pairs, 0.3).sum(axis=1) + stats.norm.logcdf(pairs.sum(axis=1))
    np.testing.assert_allclose(found, expected - stats.norm.logcdf(0.6 / 3**0.5), atol=0.15)


def test_fit_under_a_function_reaches_the_truncated_kernels_likelihood():
    y = np.random.default_rng(0).poisson(np.random.default_rng(1).gamma(2, 1, 1000))
    ours, theirs = (
        eb.fit(y[y > 0], kernel="poisson", selection=lambda y: y > 0),
        {"name": "poisson", "truncated": True},
    )
    assert ours.log_likelihood == pytest.approx(eb.fit(y[y > 0], kernel=theirs).log_likelihood, abs=0.1)


def test_the_default_finds_the_rule_and_nears_the_oracle():
    y, se, theta = published(0)
    post = eb.denoise(y, se=se)
    oracle = eb.NormalMixturePrior([0.7, 0.3], [0, 0], [0, 2.5**2]).posterior(y, se=se)
    assert post.selection == eb.Significance()
    assert "|z| > 1.96" in repr(post)
    assert np.mean((post.mean - theta) ** 2) < 1.1 * np.mean((oracle.mean - theta) ** 2)
    low, high = post.interval(0.9)
    assert np.mean((low < theta) & (theta < high)) > 0.86
    assert np.mean((np.sign(post.mean) != np.sign(theta))[post.svalue <= 0.1]) < 0.125
    np.testing.assert_allclose(eb.denoise(y[:5], se=se[:5], prior=post.prior).mean, post.mean[:5], atol=1e-6)


def test_pure_nulls_that_were_kept_get_no_calls():
    y, se, _ = published(1, null=1)
    assert (eb.denoise(y, se=se).svalue > 0.1).all()


def test_the_share_of_other_rows_is_learned():
    y, se, _ = published(2, others=0.3, spread=0)
    others = eb.fit(y, se=se, selection=eb.Significance(others=None)).shared.loc["others"]
    assert others.low < 0.3 < others.high < 2 * others.low


@pytest.mark.parametrize(("df", "seed"), [(2, 0), (2, 1), (3, 2), (3, 3), (5, 4)])
def test_the_narrow_z_scores_of_t_tests_are_no_cliff(df, seed):
    rng = np.random.default_rng([seed, 2])
    t = rng.normal(rng.choice([0, 0, 4], 2000)) / np.sqrt(rng.chisquare(df, 2000) / df)
    z = stats.norm.isf(stats.t.sf(t, df))
    assert find_cliff(z, np.ones(2000), df=df) is None


def test_errors_that_are_steadier_than_their_df_show_no_selection():
    rng = np.random.default_rng(1)
    se = rng.uniform(0.5, 1.5, 200)
    y = rng.normal(rng.choice([0, 0, 3], 200), se)
    assert find_cliff(stats.norm.isf(stats.t.sf(y / se, 5)), np.ones(200)) is not None
    assert eb.denoise(y, se=se, df=5, prior="normal").selection is None


def test_with_df_the_rule_is_the_t_test():
    rng = np.random.default_rng(3)
    y, se = rng.normal(size=2000), np.sqrt(rng.chisquare(6, 2000) / 6)
    kept = np.abs(y) > stats.t.isf(0.025, 6) * se
    post = eb.denoise(y[kept], se=se[kept], df=6, prior="normal")
    assert post.selection == eb.Significance()
    assert np.abs(post.mean).mean() < 0.25 * np.abs(y[kept]).mean()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.integers(0, 10_000),
    st.integers(20, 5000),
    st.sampled_from([0.5, 1, 3]),
    st.floats(-4, 4),
    st.integers(1, 8),
)
def test_no_cliff_is_found_in_rows_that_were_not_selected(seed, rows, scale, centre, decimals):
    z = np.random.default_rng(seed).normal(centre, scale, rows).round(decimals)
    assert find_cliff(z, np.ones(rows)) is None


def test_sizes_without_signs_are_pointed_to_p_values():
    z = np.abs(np.random.default_rng(4).normal(0, 1.5, 300))
    assert 'kernel="p_value"' in repr(eb.denoise(z, se=1, prior="normal"))


def test_the_command_takes_a_level_and_apply_keeps_it(tmp_path, capsys):
    y, se, _ = published(5, 1000, spread=0)
    pd.DataFrame({"y": y, "se": se}).to_csv(rows := tmp_path / "rows.csv", index=False)
    words = [str(rows), "--y", "y", "--se", "se", "--json"]
    model = str(tmp_path / "model.ebm")
    assert not main(["denoise", *words, "--selected", "0.05", "--prior", "normal", "--save", model])
    first = json.loads(capsys.readouterr().out)
    assert first["selection"] == {"p": 0.05, "sides": 2, "others": 0}
    assert not main(["apply", model, str(rows), "--json"])
    assert json.loads(capsys.readouterr().out) == first


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"y": [3, 0.5, 4]}, r"not significant.*row 1"),
        ({"selection": "yes"}, "selection must be"),
        ({"selection": lambda y: y}, "chance from 0 to 1"),
        ({"selection": lambda y, size: y > size}, '"size"'),
        ({"selection": lambda y: y > 3.5}, r"could not have been kept.*row 0"),
        ({"kernel": "poisson", "se": None}, "needs a standard error"),
        ({"unit": [0, 0, 1]}, "long table"),
    ],
)
def test_bad_selections_are_refused(change, fault):
    with pytest.raises(eb.InputError, match=fault):
        eb.denoise(**{"y": [3, 5, 4], "se": 1, "selection": eb.Significance()} | change)


def test_the_density_of_a_p_value_is_that_of_its_z_score():
    p = np.array([0.001, 0.3, 1])
    z = stats.norm.isf(p / 2)
    expected = (stats.norm.pdf(z, 0.7) + stats.norm.pdf(-z, 0.7)) / (2 * stats.norm.pdf(z))
    np.testing.assert_allclose(np.exp(log_density(None, p, kernel="p_value")), expected)
    grid = np.linspace(0, 1, 20_001)[1:]
    assert integrate.trapezoid(np.exp(log_density(None, grid, kernel="p_value")), grid) == pytest.approx(
        1, abs=0.002
    )


def test_hedenfalks_p_values_agree_with_qvalue(data):
    post = eb.denoise(pd.read_csv(data / "genomics/hedenfalk_p.csv").p, kernel="p_value")
    assert (post.qvalue <= 0.1).sum() == pytest.approx(319, rel=0.15)
    assert post.null_share == pytest.approx(0.670, abs=0.03)


def test_published_effects_come_nearer_their_replications(data):
    rows = pd.read_csv(data / "selection/replications.csv")
    ours, raw = (
        np.mean((each - rows.y_replication) ** 2) for each in (eb.denoise(rows.y, se=rows.se).mean, rows.y)
    )
    assert ours < 0.7 * raw


def test_standard_errors_from_t_p_and_intervals():
    y, se = np.array([0.4, -3, 0]), np.array([0.1, 2, 1])
    p, reach = 2 * stats.t.sf(np.abs(y / se), 7), stats.t.isf(0.05, 7) * se
    for found in eb.standard_error(y, t=np.abs(y / se)), eb.standard_error(y, p=p, df=7):
        np.testing.assert_allclose(found, [0.1, 2, np.nan])
    np.testing.assert_allclose(eb.standard_error(interval=(y - reach, y + reach), level=0.9, df=7), se)
    for arguments, fault in ({"p": [0.1, 0, 1]}, "row 1"), ({"t": [1, 2]}, "shapes"), ({}, "just one"):
        with pytest.raises(eb.InputError, match=fault):
            eb.standard_error(y, **arguments)
