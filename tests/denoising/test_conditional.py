"""Priors that depend on covariates and the noise level, against closed forms and known truth."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy import stats

import empbayes as eb
from empbayes.cli import main
from empbayes.denoising.corrections.from_y import origin
from empbayes.denoising.covariates.regression import Sweeps
from empbayes.priors.terms import NOISE, Curve, Levels, Terms

UNIT = eb.NormalMixturePrior([1], [0.0], [1.0])
RESIDUALS = {
    "normal": ([1.0], [0.0], [0.25]),
    "sparse": ([0.9, 0.1], [0.0, 0.0], [0.0, 9.0]),
    "two points": ([0.5, 0.5], [-1.0, 1.0], [0.0, 0.0]),
}


def noisy(rng, theta, se):
    return theta + se * rng.normal(size=np.shape(theta))


def errors(rng, shape):
    return np.exp(rng.uniform(np.log(0.3), np.log(2), shape))


def residuals(rng, kind, rows):
    shares, means, variances = map(np.array, RESIDUALS[kind])
    chosen = rng.choice(len(shares), rows, p=shares)
    return noisy(rng, means[chosen], np.sqrt(variances[chosen]))


def coverage(post, theta):
    low, high = post.interval(0.9)
    return np.mean((low <= theta) & (theta <= high))


def loss(means, theta):
    return np.mean((means - theta) ** 2)


@pytest.fixture(scope="module")
def trending():
    rng = np.random.default_rng(0)
    se = errors(rng, 1500)
    y = noisy(rng, 1 + np.log(se) + residuals(rng, "normal", 1500), se)
    return y, se, eb.denoise(y, se=se, prior="normal", use_noise=True)


@pytest.fixture(scope="module")
def grouped():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": rng.normal(size=1500), "g": rng.choice(list("abc"), 1500)})
    theta = noisy(rng, (np.sin(2 * table.x) + 2 * (table.g == "a")).to_numpy(), 0.5)
    y = noisy(rng, theta, 1)
    return theta, y, table, eb.denoise(y, se=1, covariates=table, prior="normal")


def test_a_shifted_normal_has_the_closed_form():
    location, scale, y, se = np.array([[1, -2, 0], [2, 0.5, 3], [0, 1, np.nan], [1, 2, 1]])
    post = eb.ShiftedPrior(UNIT, location, scale).posterior(y, se=se)
    share = np.where(np.isnan(y), 0, scale**2 / (scale**2 + se**2))
    exact = stats.norm(location + share * np.nan_to_num(y - location), scale * np.sqrt(1 - share))
    np.testing.assert_allclose([post.mean, post.sd, post.cov], [exact.mean(), exact.std(), exact.var()])
    np.testing.assert_allclose([post.quantile(0.2), post.prob(above=1)], [exact.ppf(0.2), exact.sf(1)])
    density = np.nan_to_num(stats.norm.logpdf(y, location, np.hypot(scale, se)))
    np.testing.assert_allclose(post.log_density, density, atol=1e-9)
    np.testing.assert_allclose(post.sample(20_000).std(axis=0), exact.std(), 0.03)
    with pytest.raises(eb.InputError, match="given 3 rows, but y has 2"):
        _ = post.apply([1, 2], se=1).mean


def test_a_shifted_vector_is_the_same_as_moving_the_prior():
    location, scale, cov = np.array([1.0, -1]), np.array([2, 0.5]), np.array([[1, 0.4], [0.4, 2]])
    shifted = eb.ShiftedPrior(eb.NormalMixturePrior([1], [[0, 0]], [cov]), location, scale)
    moved = eb.NormalMixturePrior([1], [location], [cov * np.outer(scale, scale)])
    y = [[0, 1], [np.nan, 2], [1, 1]]
    for noise in ({"cov": cov}, {"se": [[1, 1], [1, 2], [0, 1]]}):
        for name in ("mean", "cov", "log_density"):
            ours, theirs = (getattr(prior.posterior(y, **noise), name) for prior in (shifted, moved))
            np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_a_rows_own_value_is_left_out_of_its_trend():
    rng = np.random.default_rng(0)
    x, codes = rng.normal(size=60), np.arange(60) // 2
    terms = Terms((Levels("g", tuple(map(str, range(30)))),), Curve.learn(NOISE, x))
    design = Terms((), terms.noise).design(None, np.exp(x))._replace(codes=(codes,))
    y = noisy(rng, 2 * x + 3 * rng.normal(size=30)[codes], 1)
    found = []
    for values in (y, y + np.eye(60)[0]):
        sweeps = Sweeps(terms, design, np.ones(60), np.ones(60), 1.5)
        for _ in range(50):
            sweeps.sweep(values, np.ones(60))
        found.append(sweeps.left_out[0])
    own, partner = np.abs(found[1] - found[0])[:2]
    assert own < 0.1 < 0.7 < partner


@pytest.mark.parametrize("kind", RESIDUALS)
def test_a_mean_linear_in_log_se_is_near_the_oracle(kind):
    rng = np.random.default_rng(2)
    se = errors(rng, 1500)
    theta = 1 - np.log(se) + residuals(rng, kind, 1500)
    y = noisy(rng, theta, se)
    post = eb.denoise(y, se=se)
    oracle = eb.ShiftedPrior(eb.NormalMixturePrior(*RESIDUALS[kind]), 1 - np.log(se), 1).posterior(y, se=se)
    assert loss(post.mean, theta) < 1.1 * loss(oracle.mean, theta)
    assert coverage(post, theta) > 0.87
    assert "location from the noise level" in post.choice
    assert f"{post.scores[0].name}: chosen" in str(post)


def test_with_no_link_nothing_changes():
    rng = np.random.default_rng(3)
    se = errors(rng, 1000)
    y = noisy(rng, residuals(rng, "sparse", 1000), se)
    post, plain = eb.denoise(y, se=se), eb.denoise(y, se=se, use_noise=False)
    np.testing.assert_array_equal([post.mean, post.lfsr], [plain.mean, plain.lfsr])
    assert post.prior.given(se=1) is post.prior
    assert isinstance(eb.denoise(y, se=se, use_noise=True, prior="normal").prior, eb.ConditionalPrior)
    draws = (eb.denoise(noisy(rng, rng.exponential(size=1000), se), se=se, null=None) for _ in range(30))
    assert sum(isinstance(each.prior, eb.ConditionalPrior) for each in draws) <= 1


def test_a_scale_about_the_null_keeps_exact_nulls_and_safe_signs():
    rng = np.random.default_rng(4)
    se = errors(rng, 3000)
    theta = 0.1 + se * residuals(rng, "sparse", 3000) * 2
    post = eb.denoise(noisy(rng, theta, se), se=se, null=0.1)
    assert post.null_share == pytest.approx(0.9, abs=0.04)
    assert coverage(post, theta) > 0.9
    called = post.svalue <= 0.1
    assert called.sum() > 150
    assert np.mean((np.sign(post.mean - 0.1) != np.sign(theta - 0.1))[called]) < 0.13


def test_calls_stay_safe_where_noisy_rows_are_more_often_null():
    rng = np.random.default_rng(0)
    se = errors(rng, 4000)
    theta = (rng.random(4000) < 0.6 - 0.4 * np.log(se)) * rng.normal(1, 2, 4000)
    post = eb.denoise(noisy(rng, theta, se), se=se)
    assert np.mean(theta[post.qvalue <= 0.1] == 0) < 0.115
    assert np.mean((np.sign(post.mean) != np.sign(theta))[post.svalue <= 0.1]) < 0.115


def test_given_and_apply_agree_with_the_fit(trending):
    y, se, post = trending
    one = post.prior.given(se=1)
    np.testing.assert_allclose([one.location, one.scale], [[[1]], [[0.5]]], atol=0.1)
    assert post.prior.given(se=1e30).location < 3
    for again in (post.apply(y, se=se), post.prior.given(se=se).posterior(y, se=se)):
        np.testing.assert_allclose(again.mean, post.mean)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(post)).lfsr, post.lfsr)
    assert len(pickle.dumps(post.learned)) < 16 * len(y)
    # With no error to go by, a row may have any of the trend's values.
    assert post.apply([np.nan], se=[np.inf]).sd == pytest.approx(np.hypot(0.5, np.log(se).std()), 0.1)
    for call in (post.prior.to_pyro, post.prior.given):
        with pytest.raises(eb.InputError, match="se="):
            call()


def test_a_weight_is_so_many_rows(trending):
    y, se = (part[:300] for part in trending[:2])
    weights = np.arange(300) % 3
    weighted = eb.denoise(y, se=se, weights=weights, prior="normal", use_noise=True)
    repeated = eb.denoise(y.repeat(weights), se=se.repeat(weights), prior="normal", use_noise=True)
    np.testing.assert_allclose(weighted.mean.repeat(weights), repeated.mean, atol=0.05)


def test_vectors_with_correlated_errors_and_gaps():
    rng = np.random.default_rng(5)
    se, corr = errors(rng, (600, 2)), np.array([[1, 0.5], [0.5, 1]])
    theta = noisy(rng, np.log(se) * [1, -1], 0.5)
    y = theta + se * rng.multivariate_normal([0, 0], corr, 600)
    y[rng.random(y.shape) < 0.15] = np.nan
    cov = corr * se[:, :, None] * se[:, None]
    post = eb.denoise(y, cov=cov, prior="normal", use_noise=True)
    assert coverage(post, theta) > 0.87
    np.testing.assert_allclose(post.prior.given(se=[2, 2]).location, [np.log([2, 0.5])], atol=0.3)
    np.testing.assert_allclose(post.prior.given(cov=cov).scale, post.prior.given(se=se, corr=corr).scale)
    assert post.learned.pending
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(post)).lfsr, post.lfsr)
    assert post.learned.settled().nulls == (post.null_prior,)


def test_curves_and_groups_come_in_any_container(grouped):
    theta, y, table, post = grouped
    assert loss(post.mean, theta) < 0.22
    assert coverage(post, theta) > 0.87
    expected = post.apply(y, se=1, covariates=table).mean
    columns = {"g": table.g.tolist(), "x": table.x.to_numpy()}
    for same in (columns, pl.DataFrame(columns), table.to_numpy(), table.astype({"g": "category"})):
        np.testing.assert_allclose(post.apply(y, se=1, covariates=same).mean, expected)
    seen, new = (post.prior.given(covariates=[0, level]) for level in ("a", "never seen"))
    assert seen.location == pytest.approx(2, abs=0.3)
    assert 0.3 < new.location < 1.1
    assert new.scale > 1.5 * seen.scale < 2 * post.prior.given(covariates=[np.nan, "a"]).scale


def test_a_thousand_small_groups_are_covered():
    rng = np.random.default_rng(6)
    groups = rng.integers(1000, size=2500)
    theta = noisy(rng, rng.normal(size=1000)[groups], 0.3)
    y = noisy(rng, theta, 1)
    post = eb.denoise(y, se=1, covariates=pd.Categorical(groups))
    means = (np.bincount(groups, y) / (np.bincount(groups) + 1.09))[groups]
    assert loss(post.mean, theta) < 1.03 * loss(means + 0.09 / 1.09 * (y - means), theta)
    assert 0.87 < coverage(post, theta) < 0.93


def test_covariates_that_do_not_help_are_still_accepted(grouped):
    y, labels = grouped[1], np.arange(1500).astype(str)
    post = eb.denoise(y, se=1, covariates=labels, prior="normal")
    assert "did not help" in post.choice
    np.testing.assert_array_equal(post.mean, eb.denoise(y, se=1, prior="normal").mean)
    np.testing.assert_allclose(post.apply(y, se=1, covariates=labels).mean, post.mean)


def test_estimated_errors_take_covariates_and_the_noise_level(grouped, trending):
    theta, y, table = (part[:300] for part in grouped[:3])
    se = np.sqrt(np.random.default_rng(0).chisquare(6, 300) / 6)
    post = eb.denoise(y, se=se, df=6, covariates=table, prior="normal", null=None)
    assert isinstance(post.prior, eb.ConditionalPrior)
    assert coverage(post, theta) > 0.85
    y, se = (part[:300] for part in trending[:2])
    assert "location from the noise level" in eb.denoise(y, se=se, df=30, null=None).choice


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"kernel": lambda theta: torch.distributions.Gumbel(theta, 1), "use_noise": True},
            "column of precision",
        ),
        ({"se": 1, "use_noise": "yes"}, "True, False or None"),
        ({"se": 1, "covariates": {"age": [1, 2]}}, '"age" has 2 values for 3 rows'),
        ({"se": 1, "covariates": {"age": [1, np.inf, 2]}}, r'"age" is infinite in 1 row \(row 1'),
    ],
)
def test_refusals(options, message):
    with pytest.raises(eb.InputError, match=message):
        eb.denoise([1, 2, 3], **options)


def test_new_rows_need_the_same_covariates(grouped):
    post = grouped[3]
    for given, message in (
        (None, "Give covariates="),
        ({"x": 1, "h": "a"}, "fitted rows had"),
        ({"x": "a", "g": "a"}, '"x" is not a number'),
    ):
        with pytest.raises(eb.InputError, match=message):
            post.apply([1.0], se=1, covariates=given)


def rounded(values):
    return np.array([float(f"{value:.3g}") for value in values])


@pytest.mark.parametrize(
    ("kernel", "low", "high", "top"),
    [("binomial", 20, 20, 1), ("binomial", 10, 100, 100), ("poisson", 20, 20, 1), ("poisson", 3, 100, 1)],
)
def test_errors_computed_from_y_are_not_used_and_still_cover(kernel, low, high, top):
    rng = np.random.default_rng(7)
    size, theta = rng.integers(low, high + 1, 1500), rng.beta(2, 12, 1500)
    y = (rng.binomial(size, theta) if kernel == "binomial" else rng.poisson(size * theta)) / size
    se = np.sqrt(y * (1 - y * (kernel == "binomial")) / size)
    y, se = rounded(top * y), rounded(top * se)
    post = eb.denoise(y, se=se)
    assert (se == 0).any()
    assert f'kernel="{kernel}"' in str(post)
    assert not isinstance(post.prior, eb.ConditionalPrior)
    assert coverage(post, top * theta) > 0.85
    for again in (post.apply(y, se=se), post.prior.posterior(y, se=se)):
        np.testing.assert_allclose(again.mean, post.mean, 1e-3)


def test_square_root_errors_give_the_poisson_kernels_answer():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(2, 1, 500))
    post, exact = eb.denoise(counts / 4, se=counts**0.5 / 4), eb.denoise(counts, kernel="poisson", exposure=4)
    np.testing.assert_allclose([post.mean, post.sd], [exact.mean, exact.sd], 0.01)


def test_the_guard_tells_computed_errors_from_real_links():
    rng = np.random.default_rng(8)
    y = rng.uniform(-0.8, 0.8, 1000)
    assert "seem computed from y" in eb.denoise(y, se=(1 - y**2) / 7).choice  # a correlation's
    counts = 1 + rng.poisson(8, 1000)
    assert origin(counts / 3, np.sqrt(counts) / 3).kernel == "poisson"
    se = rng.integers(5, 500, 1000) ** -0.5
    for y in (noisy(rng, 5 * np.log(se), se), noisy(rng, 3 * se, se), noisy(rng, 0 * se, se / 3)):
        assert origin(y, se) is None
        assert origin(y.repeat(5), se.repeat(5)) is None
    assert origin(rng.integers(0, 30, 1000) / 10, rng.choice([0.1, 0.5, 1], 1000)) is None


def test_the_command_takes_covariates(grouped, tmp_path, capsys):
    _, y, table, post = grouped
    path, out = tmp_path / "rows.csv", tmp_path / "out.csv"
    table.assign(y=y, code=table.g.map({"a": 2, "b": 1, "c": 3})).to_csv(path, index=False)
    words = ["denoise", str(path), "--y", "y", "--se", "1", "--prior", "normal", "--json", "--out", str(out)]
    for more in (["--covariates", "x,g", "--no-use-noise"], ["--covariates", "x", "--groups", "code"]):
        assert not main(words + more)
        assert "location from x" in json.loads(capsys.readouterr().out)["prior"]
        np.testing.assert_allclose(pd.read_csv(out).y_mean, post.mean, atol=1e-4)


def test_better_batters_bat_more(data):
    table = pd.read_csv(data / "woba.csv")
    post = eb.denoise(table.x, se=table.s)
    few, many = post.prior.given(se=[0.1, 0.02]).posterior([np.nan] * 2, se=1).mean
    assert many > few + 0.02
