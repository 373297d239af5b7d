"""Several conditions: joint sign figures, patterns, correlated noise, and rare effects."""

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
from empbayes.data import Rows
from empbayes.data.telling import Telling
from empbayes.plots.check import check
from empbayes.plots.view import View
from empbayes.priors import PatternPrior


def study(seed, rows=1500, columns=6, share=0.3, kept=1.0, rho=0.0):
    rng = np.random.default_rng(seed)
    theta = 2 * rng.normal(size=(rows, 1)) * (rng.random((rows, 1)) < share)
    theta = theta * (rng.random((rows, columns)) < kept)
    noise = rho**0.5 * rng.normal(size=(rows, 1)) + (1 - rho) ** 0.5 * rng.normal(size=theta.shape)
    return theta + noise, theta, rng


def calls(post, theta):
    """How many are right, and the share that are false."""
    right = (np.sign(post.mean) == np.sign(theta))[post.svalue <= 0.1]
    return right.sum(), 1 - right.mean()


@pytest.fixture(scope="module")
def plain():
    y, theta, _ = study(0)
    frame = pd.DataFrame(y, columns=[*"abcdef"]).rename("gene {}".format)
    return eb.denoise(frame, se=1), y, theta


def test_calls_borrow_from_the_other_conditions(plain):
    post, y, theta = plain
    oracle = eb.NormalMixturePrior([0.7, 0.3], [0, 0], [0, 4]).posterior(y.mean(axis=1), se=6**-0.5)
    right, false = calls(post, theta)
    assert right > 0.9 * 6 * calls(oracle, theta[:, 0])[0]
    assert false < 0.11
    assert (post.null_share > (theta == 0).mean() - 0.02).all()
    np.testing.assert_array_equal(post.lfsr_any, post.lfsr.min(axis=1))


def test_effects_that_skip_conditions_at_random_are_not_called_there():
    y, theta, _ = study(1, rows=3000, columns=10, kept=0.7)
    assert calls(eb.denoise(y, se=1), theta)[1] < 0.125


@pytest.mark.parametrize("feature", ["df", "covariates", "missing"])
def test_other_features_keep_the_sharing(plain, feature):
    post, y, theta = plain
    rng = np.random.default_rng(2)
    arguments = {
        "df": {"se": np.sqrt(rng.chisquare(10, y.shape) / 10), "df": 10},
        "covariates": {"covariates": (theta[:, 0] != 0) + rng.normal(size=len(y))},
        "missing": {"y": np.where(rng.random(y.shape) < 0.1, np.nan, y)},
    }[feature]
    other = eb.denoise(**{"y": y, "se": 1} | arguments)
    assert ((other.mean - theta) ** 2).mean() < 1.25 * ((post.mean - theta) ** 2).mean()
    right, false = calls(other, theta)
    assert right > 0.9 * calls(post, theta)[0]
    assert false < 0.11


@pytest.mark.parametrize(("df", "tolerance"), [(5, 0.05), (30, 0.005)])
def test_student_noise_under_a_factor_matches_quadrature(df, tolerance):
    y = np.array([[0.3, -1, 0.5], [3, 2, 4], [0.2, 6, -0.4]])
    prior = eb.FactorMixturePrior([1], [[0, 0, 0]], [[1e-12] * 3], [[[2], [2], [2]]])
    post = prior.posterior(y, kernel="student_t", se=1, df=df)
    grid = np.linspace(-15, 15, 3001)
    joint = stats.t.pdf(y[:, :, None] - grid, df).prod(axis=1) * stats.norm.pdf(grid, 0, 2)
    marginal = integrate.trapezoid(joint, grid)
    tolerance = np.array([tolerance, tolerance, 0.1])  # the last row has an outlier
    np.testing.assert_array_less(np.abs(post.log_density - np.log(marginal)), tolerance)
    means = integrate.trapezoid(joint * grid, grid) / marginal
    np.testing.assert_array_less(np.abs(post.mean[:, 0] - means), 2 * tolerance)
    in_pyro = eb.pyro.marginal(prior, kernel="student_t", se=1.0, df=df, dtype=torch.float64)
    np.testing.assert_allclose(in_pyro.log_prob(torch.tensor(y)), post.log_density)


def test_the_null_form_is_bayes_rule_with_that_effect_removed():
    y, noise = np.array([[1.0, 2, -0.5], [3, 0.2, 2]]), 0.4 + 0.6 * np.eye(3)
    cov, zeros = 4 * np.ones((3, 3)) + np.eye(3), np.tile([0.7, 0, 0.3], (1, 3, 1))
    prior = PatternPrior([1], np.zeros((1, 3)), np.ones((1, 3)), np.full((1, 3, 1), 2.0), ["all"], zeros)
    lfdr = prior.posterior(y, se=1, corr=noise).lfdr
    for axis, kept in enumerate(1 - np.eye(3)):
        whole, less = (
            stats.multivariate_normal(cov=c + noise).pdf(y) for c in (cov, cov * np.outer(kept, kept))
        )
        np.testing.assert_allclose(lfdr[:, axis], 0.3 * less / (0.3 * less + 0.7 * whole))


@pytest.mark.parametrize("prior", ["patterns", "factors", "clusters", "deconvolution", "subspace"])
def test_rescaling_a_column_rescales_its_answers(prior):
    y, _, rng = study(3, rows=300, columns=4)
    se, unit = rng.lognormal(0, 0.1, y.shape), np.array([1, 1000, 1, 0.01])
    before, after = (eb.denoise(y * each, se=se * each, prior=prior) for each in (1, unit))
    np.testing.assert_allclose(after.mean / unit, before.mean, atol=1e-4)
    np.testing.assert_allclose(after.lfsr, before.lfsr, atol=1e-4)


@pytest.mark.parametrize("columns", [2, 5])
def test_rare_effects_survive_sampling(columns):
    rng = np.random.default_rng(columns)
    theta = np.zeros((60_000, columns))
    theta[:100] = rng.normal(0, 4, (100, 1))
    y = theta + rng.normal(size=theta.shape)
    covs = 1e-9 * np.eye(columns) + np.array([0, 16])[:, None, None]
    oracle = eb.NormalMixturePrior([599, 1], np.zeros((2, columns)), covs).posterior(y, se=1)
    assert ((eb.denoise(y, se=1).mean - theta) ** 2).mean() < 1.2 * ((oracle.mean - theta) ** 2).mean()


@settings(max_examples=15, deadline=None)
@given(st.integers(0, 1000), st.integers(1, 6), st.integers(300, 2000))
def test_a_sample_keeps_the_telling_rows_and_the_total_weight(seed, columns, count):
    rng = np.random.default_rng(seed)
    y, weights = rng.normal(size=(10_000, columns)), rng.uniform(0.5, 2, 10_000)
    y[:20] += 8
    sample = Telling(Rows(y, {}, weights, located=(y, np.ones((1, columns)))), rng).sample(count)
    np.testing.assert_allclose(
        np.sort(sample.weights[np.isin(sample.y[:, 0], y[:20, 0])]), np.sort(weights[:20])
    )
    assert len(sample) == pytest.approx(count, rel=0.02)
    assert sample.weights.sum() == pytest.approx(weights.sum(), rel=0.02)


def test_sharing_counts_the_called_effects_that_are_alike():
    atoms = np.array([[4, 5, -4], [0, 0, 0], [-6, -2, -5], [0, 0, 9]])
    post = eb.DiscretePrior(atoms, np.ones(4)).posterior(atoms, se=0.01)
    np.testing.assert_allclose(post.sharing(), [[1, 1 / 2, 1 / 3], [1 / 2, 1, 0], [1 / 3, 0, 1]])
    np.testing.assert_allclose(post.sharing(np.inf)[0], [1, 1, 1 / 3])
    with pytest.raises(eb.InputError, match="factor"):
        post.sharing(0.5)


def test_a_covariance_of_ones_own_gets_its_share_by_name():
    rng = np.random.default_rng(4)
    shape = np.array([1, -2, 0, 1.0])
    theta = shape * rng.normal(0, 4, (60, 1)) * (np.arange(60) < 8)[:, None]  # too few to learn it from
    prior = {"name": "patterns", "covariances": {"mine": np.outer(shape, shape)}}
    shares = eb.denoise(theta + rng.normal(size=theta.shape), se=1, prior=prior).patterns
    assert shares["mine"] == pytest.approx(8 / 60, abs=0.05)
    assert sum(shares.values()) == pytest.approx(1)


@pytest.mark.parametrize(
    ("matrix", "fault"),
    [
        (np.eye(3), "3 by 3"),
        (np.ones(2), "square"),
        ([[1, 2], [2, 1]], "eigenvalue"),
        (np.zeros((2, 2)), "zeros"),
    ],
)
def test_a_bad_covariance_is_refused_by_name(matrix, fault):
    with pytest.raises(eb.InputError, match=f'"mine".*{fault}'):
        eb.denoise(study(0, 50, 2)[0], se=1, prior={"name": "patterns", "covariances": {"mine": matrix}})


@pytest.mark.parametrize(("rho", "share", "tolerance"), [(0.3, 0, 0.03), (0.8, 0, 0.03), (0.3, 0.1, 0.06)])
def test_the_noises_correlation_is_learned(rho, share, tolerance):
    y, theta, _ = study(5, rows=4000, columns=4, share=share, rho=rho)
    post = eb.denoise(y, se=1, corr="estimate")
    np.testing.assert_allclose(post.noise_corr, rho + (1 - rho) * np.eye(4), atol=tolerance)
    assert calls(post, theta)[1] < 0.12 if share else (post.svalue > 0.1).all()
    np.testing.assert_allclose(post.apply(y[:5], se=1).mean, post.mean[:5], atol=1e-9)
    np.testing.assert_allclose(eb.denoise(y[:5], se=1, prior=post.prior).mean, post.mean[:5], atol=1e-9)


@pytest.mark.parametrize(("share", "shift"), [(0.7, 0), (0, 1)])
def test_shared_effects_are_not_taken_for_noise(share, shift):
    y, theta, _ = study(9, rows=2000, columns=4, share=share)
    post = eb.denoise(y + theta / 2 + shift, se=1, corr="estimate", prior="normal")
    np.testing.assert_allclose(post.noise_corr, np.eye(4), atol=0.1)


def test_correlated_noise_with_df_makes_no_calls_on_nulls():
    y, _, rng = study(6, columns=3, share=0, rho=0.6)
    sd = np.sqrt(6 / rng.chisquare(6, y.shape))
    post = eb.denoise(y * sd, se=sd * np.sqrt(rng.chisquare(4, y.shape) / 4), df=4, corr="estimate")
    assert (post.svalue > 0.1).all()


def test_the_check_tells_correlated_noise_from_wrong_errors(plain):
    y = study(7, share=0.1, rho=0.4)[0]
    verdicts = [check(View(eb.denoise(y, se=1, prior="normal"))), check(View(plain[0]))]
    verdicts.append(check(View(eb.denoise(plain[1], se=1.5, prior="normal"))))
    assert "correlated" not in eb.denoise(study(7, 1000, 3, 0)[0], se=np.tile([1, 1, 2], (1000, 1))).choice
    assert [each.verdict for each in verdicts] == ["correlated", "fine", "overstated"]


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"y": np.arange(100.0)}, "two columns"),
        ({"y": np.add(*study(0, 1000, 4, share=1)[:2])}, "nearly all"),
        ({"y": np.eye(8)}, "at least 80 rows"),
        ({"prior": eb.DiscretePrior([[0, 0]], [1])}, "cannot be given"),
        ({"se": None, "cov": np.eye(2)}, "neither cov"),
    ],
)
def test_a_correlation_that_cannot_be_learned_is_refused(change, fault):
    with pytest.raises(eb.InputError, match=fault):
        eb.denoise(**{"y": study(0, 100, 2)[0], "se": 1, "corr": "estimate"} | change)


def test_the_command_learns_the_correlation(tmp_path, capsys):
    y = study(8, 500, 2, share=0, rho=0.5)[0]
    pd.DataFrame(y, columns=["a", "b"]).to_csv(path := tmp_path / "rows.csv", index=False)
    assert not main(["denoise", str(path), "--y", "a,b", "--se", "1", "--corr", "estimate", "--json"])
    found = json.loads(capsys.readouterr().out)["noise_corr"]
    assert found[0][1] == pytest.approx(np.corrcoef(y.T)[0, 1], abs=0.05)


def test_the_plots_show_the_sharing_and_a_named_row(plain):
    post = plain[0]
    np.testing.assert_array_equal(post.plot("sharing").axes[0].images[0].get_array(), post.sharing())
    axes = post.plot("row", row="gene 7").axes[0]
    np.testing.assert_array_equal(axes.lines[0].get_xdata(), post.mean[7])
    assert [label.get_text() for label in axes.get_yticklabels()] == [*"abcdef"]
    with pytest.raises(eb.InputError, match="no row 'gene x'"):
        post.plot("row", row="gene x")
