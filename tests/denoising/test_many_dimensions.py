"""Structured priors, against closed forms, enumeration and simulation with known truth."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import multivariate_normal, norm

import empbayes as eb
from empbayes.denoising.cross_validation import cross_validate
from empbayes.studies import many_dimensions, shapes
from empbayes.studies.many_dimensions import Case

FAMILIES = ["isotropic", "factors", "normal", "clusters", "deconvolution", "subspace", "patterns", "product"]


def by_hand(prior, y, cov):
    """One row's log-density, mean and covariance, by the textbook formulas on its seen coordinates."""
    seen = ~np.isnan(y)
    terms, means, covs = [], [], []
    for weight, mean, own, factors in zip(
        prior.weights, prior.means, prior.variances, prior.factors, strict=True
    ):
        sigma = np.diag(own) + factors @ factors.T
        total = (sigma + cov)[np.ix_(seen, seen)]
        gain = sigma[:, seen] @ np.linalg.inv(total)
        terms.append(np.log(weight) + multivariate_normal(mean[seen], total).logpdf(y[seen]))
        means.append(mean + gain @ (y - mean)[seen])
        covs.append(sigma - gain @ sigma[seen])
    chances, means = softmax(terms), np.array(means)
    lags = means - chances @ means
    return (
        np.logaddexp.reduce(terms),
        chances @ means,
        np.tensordot(chances, covs, 1) + (lags.T * chances) @ lags,
    )


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.integers(0, 4), st.sampled_from(["unit", "value", "correlated"]), st.booleans())
def test_a_factor_mixture_gives_the_textbook_posterior(seed, rank, kind, gaps):
    rng = np.random.default_rng(seed)
    parts = rng.normal(size=(3, 4)), rng.uniform(0.1, 2, (3, 4)), rng.normal(size=(3, 4, rank))
    prior = eb.FactorMixturePrior([1, 2, 3], *parts)
    y, noise = shapes.observed(rng, rng.normal(size=(5, 4)), kind)
    y[:, 1:][(rng.random((5, 3)) < 0.4) & gaps] = np.nan
    covs = noise["cov"] if "cov" in noise else np.broadcast_to(noise["se"], y.shape)[:, None] ** 2 * np.eye(4)
    post = prior.posterior(y, **noise)
    densities, means, spreads = zip(*map(by_hand, itertools.repeat(prior), y, covs), strict=True)
    np.testing.assert_allclose(post.log_density, densities, atol=1e-9)
    np.testing.assert_allclose(post.mean, means, atol=1e-9)
    np.testing.assert_allclose(post.cov, spreads, atol=1e-9)
    np.testing.assert_allclose(post.sd**2, np.diagonal(spreads, axis1=1, axis2=2), atol=1e-9)
    np.testing.assert_allclose(post.prob(below=post.quantile(0.2)), 0.2, atol=1e-6)
    draws = post.sample(8000, seed=seed)
    assert np.abs((draws < post.quantile(0.2)).mean(axis=0) - 0.2).max() < 0.025
    scales = post.sd[0] * post.sd[0, :, None]
    np.testing.assert_allclose(np.cov(draws[:, 0].T) / scales, spreads[0] / scales, atol=0.1)


def test_a_product_under_correlated_errors_is_near_the_sum_over_all_combinations():
    rng = np.random.default_rng(0)
    part = eb.DiscretePrior([0, 3], [0.8, 0.2])
    atoms = np.array([*itertools.product([0, 3], repeat=4)])
    exact = eb.DiscretePrior(atoms, np.where(atoms, 0.2, 0.8).prod(axis=1))
    theta = 3.0 * (rng.random((400, 4)) < 0.2)
    y, noise = shapes.observed(rng, theta, "correlated")
    ours, theirs = eb.ProductPrior([part] * 4).posterior(y, **noise), exact.posterior(y, **noise)
    apart = exact.posterior(y, se=np.sqrt(noise["cov"].diagonal(axis1=1, axis2=2)))
    assert ((ours.mean - theirs.mean) ** 2).mean() < 0.2 * ((apart.mean - theirs.mean) ** 2).mean()
    assert np.abs(ours.log_density - theirs.log_density).mean() < 0.05


@pytest.mark.parametrize(
    "case",
    [
        Case("gaussian"),
        Case("sparse"),
        Case("circle"),
        Case("clusters"),
        Case("correlated", 8, 400, "row"),
        Case("shared effects", 12, 500, "value"),
        Case("clusters", 60, 200),
    ],
    ids=str,
)
def test_the_default_finds_the_structure(case):
    found = many_dimensions.summary(case, [many_dimensions.measured(case, 1)])
    assert found["targets"] == "met", found


@pytest.mark.parametrize("kind", ["value", "correlated"])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_takes_row_noise_gaps_and_new_rows(family, kind):
    rng = np.random.default_rng(0)
    theta = shapes.streaks(rng, 300, 6).theta
    y, noise = shapes.observed(rng, theta, kind)
    gaps = rng.random(y.shape) < 0.1
    post = eb.denoise(np.where(gaps, np.nan, y), **noise, prior=family)
    low, high = post.interval(0.9)
    assert ((low <= theta) & (theta <= high)).mean() > 0.84
    assert ((post.mean - theta) ** 2)[~gaps].mean() < 0.8 * ((y - theta) ** 2).mean()
    assert post.sd[gaps].mean() > post.sd[~gaps].mean()
    again = post.apply(np.where(gaps, np.nan, y)[:5], **{name: part[:5] for name, part in noise.items()})
    np.testing.assert_allclose(again.mean, post.mean[:5], atol=1e-8)


def test_a_rows_own_noise_barely_enters_its_prior():
    """With no signal, the share of its own noise that a row keeps is all leak. The NPMLE keeps nearly all."""
    y = np.random.default_rng(0).normal(size=(300, 30))
    assert (eb.denoise(y, se=1).mean * y).mean() < 0.05


def test_intervals_allow_for_unsure_centres():
    rng = np.random.default_rng(0)
    theta = shapes.clusters(rng, 120, 40, count=20, spread=2).theta
    low, high = eb.denoise(theta + rng.normal(size=theta.shape), se=1, prior="clusters").interval(0.9)
    assert 0.85 < ((low <= theta) & (theta <= high)).mean() < 0.95


def test_clusters_along_a_curve_cover_the_values_between_them():
    rng = np.random.default_rng(0)
    angle = rng.uniform(0, 4 * np.pi, 1000)
    theta = np.column_stack([5 * np.cos(angle), 5 * np.sin(angle), 1.5 * angle])
    y, noise = shapes.observed(rng, theta, "correlated")
    low, high = eb.denoise(y, **noise, prior="clusters").interval(0.9)
    assert 0.87 < ((low <= theta) & (theta <= high)).mean() < 0.95


def test_vague_rows_do_not_blur_clusters_that_precise_rows_tell_apart():
    rng = np.random.default_rng(0)
    theta, se = 4.0 * rng.integers(2, size=(1000, 3)), np.repeat([0.5, 8], 1500).reshape(-1, 3)
    post = eb.denoise(theta + se * rng.normal(size=theta.shape), se=se, prior="clusters")
    assert ((post.mean - theta)[:500] ** 2).mean() < 0.1 * 0.5**2


def test_units_offsets_and_outliers_cost_little():
    rng = np.random.default_rng(0)
    theta, errors = shapes.correlated(rng, 400, 7).theta, rng.normal(size=(400, 7))
    plain = ((eb.denoise(theta + errors, se=1, prior="normal").mean - theta) ** 2).mean()
    theta[0, 0], unit = 1e6, np.geomspace(1e-6, 1e6, 7)
    post = eb.denoise((theta + errors + 1e3) * unit, se=np.tile(unit, (400, 1)), prior="normal")
    assert ((post.mean / unit - 1e3 - theta) ** 2).mean() < 1.03 * plain


@pytest.mark.parametrize("shape", [(20_000,), (300, 6)])
def test_precise_rows_keep_their_values(shape):
    y = np.random.default_rng(0).normal(size=shape)
    low, high = eb.denoise(y, se=1e-4).interval(0.9)
    np.testing.assert_allclose([(y - low).mean(), (high - y).mean()], 1e-4 * norm.ppf(0.95), rtol=0.01)


@pytest.mark.parametrize("rows", [1, 2, 12])
def test_fewer_rows_than_coordinates(rows):
    rng = np.random.default_rng(rows)
    theta = rng.normal(size=(rows, 30))
    low, high = eb.denoise(theta + rng.normal(size=theta.shape), se=1).interval(0.9)
    assert ((low <= theta) & (theta <= high)).mean() > 0.75


def test_other_noise_gets_a_product():
    rng = np.random.default_rng(0)
    theta = rng.gamma(4, 1, (150, 4))
    post = eb.denoise(y := rng.poisson(theta), kernel="poisson")
    assert isinstance(post.prior, eb.ProductPrior)
    assert ((post.mean - theta) ** 2).mean() < 0.65 * ((y - theta) ** 2).mean()
    with pytest.raises(eb.InputError, match="normal or Student"):
        eb.denoise(y, kernel="poisson", prior="clusters")


def test_a_race_scores_only_unseen_rows_and_prefers_the_simple():
    values = np.random.default_rng(0).normal(size=500)

    def contender(gain):
        def held_out(train, test):
            assert not {*train} & {*test}
            return None if gain is None else values[test] + gain

        return held_out

    gains = {"poor": -1, "good": 0, "same": 0, "absent": None}
    scores = cross_validate(
        {k: contender(v) for k, v in gains.items()}, np.ones(500), np.random.default_rng(0)
    )
    assert [(s.name, round(s.difference, 9)) for s in scores] == [("good", 0), ("same", 0), ("poor", -1)]


def test_apogee_held_out_beats_the_normal_and_the_npmle(data):
    table = pd.read_csv(data / "apogee_19d_sample.csv").to_numpy()
    (y, se), (new, new_se) = np.hsplit(table[:400], 2), np.hsplit(table[400:], 2)
    ours = eb.denoise(y, se=se).apply(new, se=new_se).log_density.mean()
    assert ours > eb.denoise(y, se=se, prior="normal").apply(new, se=new_se).log_density.mean()
    assert ours > eb.fit(y, se=se, atoms="exemplars", tol=1e-3).log_density(new, se=new_se).mean()


def test_trials_with_missing_visits(data):
    table = pd.read_csv(data / "dbs_missing.csv")
    y, se = table.filter(like="eff_").to_numpy(), np.sqrt(table.filter(like="var_").to_numpy())
    post = eb.denoise(y, se=se)
    assert ((post.mean > -45) & (post.mean < -10)).all()
    assert np.median(post.sd[np.isnan(y)]) > np.median(post.sd[~np.isnan(y)])


def test_vague_cohorts_get_the_common_trend(data):
    table, cov = pd.read_csv(data / "fibrinogen.csv"), np.zeros((31, 4, 4))
    upper = np.triu_indices(4)
    cov[:, *upper] = cov[:, *upper[::-1]] = table.filter(like="V_")
    vague = eb.denoise(table[["b2", "b3", "b4", "b5"]], cov=cov).mean[[14, 19, 22, 30]]
    assert (np.diff(vague) > 0).all()
    assert ((vague > 0) & (vague < 1.3)).all()


def test_strongly_correlated_astrometry(data):
    table, corr = pd.read_csv(data / "tgas_astrometry.csv"), np.tile(np.eye(3), (128, 1, 1))
    upper = np.triu_indices(3, 1)
    corr[:, *upper] = corr[:, *upper[::-1]] = table.filter(like="_corr")
    y, se = table[["parallax", "pmra", "pmdec"]].to_numpy(), table.filter(like="_error").to_numpy()
    post = eb.denoise(y, se=se, corr=corr)
    assert np.abs((post.mean - y) / se).max() < 4
    assert (np.median(post.sd / se, axis=0) < 1).all()


def test_draws_beside_an_exact_value_follow_the_posterior():
    rng = np.random.default_rng(0)
    root = rng.normal(size=(5, 5))
    post = eb.NormalMixturePrior([1], [np.zeros(5)], [root @ root.T]).posterior(
        rng.normal(size=(5, 5)), se=1 - np.eye(5)
    )
    np.testing.assert_allclose(post.sample(4000).std(axis=0), post.sd, rtol=0.06, atol=1e-12)


@pytest.mark.parametrize(("dimension", "seen", "seed"), [(3, 2, 2), (3, 5, 1), (6, 3, 0), (10, 8, 3)])
def test_a_rare_coordinate_keeps_its_own_spread(dimension, seen, seed):
    rng = np.random.default_rng(seed)
    theta = rng.normal(size=(200, dimension)) * np.append(5, np.ones(dimension - 1))
    y = theta + rng.normal(size=theta.shape)
    y[seen:, 0] = np.nan
    post = eb.denoise(y, se=1)
    assert post.sd[seen:, 0].min() > 0.8 * np.nanstd(y[:, 0])


def test_zero_counts_are_never_taken_as_exact():
    rng = np.random.default_rng(0)
    trials = rng.integers(10, 100, (300, 4))
    y = rng.binomial(trials, rng.beta(2, 20, trials.shape)) / trials
    with pytest.raises(eb.InputError, match=r"not exact.*binomial"):
        eb.denoise(y, se=np.sqrt(y * (1 - y) / trials))
