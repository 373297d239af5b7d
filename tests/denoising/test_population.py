"""The population with its intervals, decisions, and intervals that assume no shape."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import empbayes as eb
from empbayes.numerics.likelihood_set import LikelihoodSet, linear, ratio

RNG = np.random.default_rng(0)
THETA = RNG.normal(1, 2, 4000)
Y = RNG.normal(THETA)
NORMAL = eb.NormalMixturePrior([1], [1], [4])


@pytest.fixture(scope="module")
def post():
    return eb.denoise(Y, se=1, null=None)


@pytest.mark.parametrize(
    ("prior", "law"),
    [
        (NORMAL, stats.norm(1, 2)),
        (eb.NormalMixturePrior([1], [0.5], [0.09], bounds=(0, None)), stats.lognorm(0.3, scale=np.exp(0.5))),
        (eb.ShiftedPrior(NORMAL, 3, 0.5), stats.norm(3.5, 1)),
        (eb.ProductPrior([NORMAL, NORMAL]), stats.norm([1, 1], 2)),
        (eb.FactorMixturePrior([1], [[1, 0]], [[3, 5]], [[[1], [2]]]), stats.norm([1, 0], [2, 3])),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_priors_own_figures(prior, law):
    np.testing.assert_allclose([prior.mean, prior.sd], [law.mean(), law.std()], atol=1e-6)
    np.testing.assert_allclose(prior.cdf(1.5), law.cdf(1.5))
    np.testing.assert_allclose(prior.quantile([0.2, 0.9]), [law.ppf(0.2), law.ppf(0.9)], atol=1e-3)
    draws = prior.sample(20_000, seed=1)
    np.testing.assert_allclose(np.cov(draws.T), prior.cov, atol=0.2)
    joint = stats.multivariate_normal(prior.mean, prior.cov) if prior.shape else law
    np.testing.assert_allclose(prior.density(draws[:3]), joint.pdf(draws[:3]))


def test_point_masses_are_jumps_and_no_part_of_the_density():
    atoms, spiked = eb.DiscretePrior([0, 2], [0.75, 0.25]), eb.NormalMixturePrior([0.4, 0.6], [0, 0], [0, 1])
    assert (atoms.mean, atoms.cov, atoms.quantile(0.8), atoms.density(0)) == pytest.approx((0.5, 0.75, 2, 0))
    np.testing.assert_allclose(spiked.cdf([-1e-9, 0]), [0.3, 0.7])
    assert spiked.density(0) == pytest.approx(0.6 * stats.norm.pdf(0))


def test_the_mean_and_sd_match_normal_theory(post):
    reach, mean, sd = 1.645 * Y.std() / len(Y) ** 0.5, post.population.mean(), post.population.sd()
    np.testing.assert_allclose(mean, Y.mean() + np.array([0, -reach, reach]), atol=0.1 * reach)
    tau = (Y.var() - 1) ** 0.5
    reach *= Y.std() / tau / 2**0.5
    np.testing.assert_allclose(sd, tau + np.array([0, -reach, reach]), atol=0.25 * reach)
    assert f"mean {mean} and sd {sd}" in repr(post)


def test_shares_quantiles_expectations_and_power_hold_the_truth(post):
    whole, many = post.population, np.random.default_rng(1).normal(1, 2, 500_000)
    z = many + np.random.default_rng(2).normal(size=len(many))
    seen = np.abs(z) > 1.96
    pairs = [
        (whole.prob(above=0, level=0.99), stats.norm.sf(0, 1, 2)),
        (whole.quantile(0.9, level=0.99), stats.norm.ppf(0.9, 1, 2)),
        (whole.expect(np.abs, level=0.99), np.abs(many).mean()),
    ]
    truths = seen.mean(), (z * many > 0)[seen].mean(), np.abs(z[seen]).mean() / np.abs(many[seen]).mean()
    for found, truth in [*pairs, *zip(whole.power(1, level=0.99), truths, strict=True)]:
        assert 0.8 * truth < found.low <= truth <= found.high < 1.25 * truth
    np.testing.assert_allclose(whole.prediction_interval(), stats.norm.ppf([0.05, 0.95], 1, 2), atol=0.2)


def test_a_meta_analysis_of_equal_studies_is_about_a_t_interval():
    y = np.random.default_rng(3).normal(5, 3, 12)
    low, high = stats.t.interval(0.9, 11, y.mean(), stats.sem(y))
    found = eb.denoise(y, se=1, null=None).population.mean()
    assert found.low < y.mean() < found.high
    assert 0.9 < (found.high - found.low) / (high - low) < 1.3


def test_a_covariate_does_not_make_the_mean_surer_than_the_rows_allow():
    rng = np.random.default_rng(4)
    x = rng.normal(size=1000)
    y = rng.normal(x, 2)
    found = eb.denoise(y, se=2, covariates=x, null=None).population.mean()
    assert found.high - found.low == pytest.approx(2 * 1.645 * stats.sem(y), rel=0.25)


def test_each_coordinate_of_a_vector_has_its_figures():
    y = np.column_stack([Y[:500], 10 - Y[500:1000]])
    found = eb.denoise(y, se=1, prior="normal").population.mean()
    np.testing.assert_allclose(found.estimate, y.mean(axis=0), atol=0.02)
    np.testing.assert_allclose(found.high - found.low, 2 * 1.645 * stats.sem(y), rtol=0.15)


def test_the_total_of_all_rows_is_as_unsure_as_their_noise(post):
    found, reach = post.total(np.ones(len(Y), bool)), 1.645 * len(Y) ** 0.5
    np.testing.assert_allclose(found, Y.sum() + np.array([0, -reach, reach]), atol=0.15 * reach)
    winners = post.total(np.flatnonzero(Y > 4), level=0.99)
    assert winners.low < THETA[Y > 4].sum() < winners.high < Y[Y > 4].sum()
    assert post.total([]) == (0, 0, 0)
    with pytest.raises(eb.InputError, match="chosen must be"):
        post.total([True, False])


def test_select_keeps_its_rate(post):
    for chosen, right in [
        (post.select(above=2), THETA > 2),
        (post.select(below=-1), THETA < -1),
        (post.select(top=0.2), np.quantile(THETA, 0.8) < THETA),
    ]:
        assert chosen.sum() > 0.3 * right.sum()
        assert 0.06 < 1 - right[chosen].mean() < 0.13
    with pytest.raises(eb.InputError, match="just one"):
        post.select(above=0, top=0.1)


def test_select_counts_exact_nulls_as_wrong():
    theta = np.where(np.arange(4000) < 600, THETA, 0)
    post = eb.denoise((theta + Y - THETA)[:2000], se=1)
    for chosen in post.select(above=0, fdr=0.2), post.transform(np.exp).select(above=1, fdr=0.2):
        assert (theta[:2000][chosen] <= 0).mean() < 0.23


def test_an_applied_prior_is_taken_as_known(post):
    applied = post.apply(Y[Y > 4], se=1)
    reach = 1.645 * (applied.sd**2).sum() ** 0.5
    found = applied.total(np.arange(len(applied.mean)))
    np.testing.assert_allclose(found, applied.mean.sum() + np.array([0, -reach, reach]), rtol=1e-4)
    for result, fault in (
        (applied, "given or applied"),
        (eb.denoise(Y[:30], se=1, prior="discrete"), "too sure"),
    ):
        with pytest.raises(eb.InputError, match=fault):
            result.population  # noqa: B018


def test_a_distant_null_or_outlier_does_not_widen_the_intervals():
    near, far = (eb.denoise(Y[:100] + shift, se=1).population.sd() for shift in (0, 1000))
    np.testing.assert_allclose(far, near, rtol=0.05)
    plain, spoilt = (eb.denoise(np.append(Y[:500], last), se=1).total(np.arange(500)) for last in (0, 1e4))
    assert spoilt.high - spoilt.low < 1.3 * (plain.high - plain.low)


def test_uniform_p_values_may_all_be_null():
    whole = eb.denoise(np.random.default_rng(6).random(1000).round(3), kernel="p_value").population
    assert whole.prob(above=0).low < 0.02
    assert whole.mean().high < 0.5


def test_expected_loss_matches_closed_forms():
    mean, sd = 1 + 0.8 * (np.array([-2.0, 3]) - 1), 0.8**0.5
    expected = sd * stats.norm.pdf(0.5, mean, sd) * sd + (0.5 - mean) * stats.norm.cdf(0.5, mean, sd)
    np.testing.assert_allclose(
        NORMAL.posterior([-2, 3, 0.2], se=[1, 1, 0]).expected_loss(0.5), [*expected, 0.3]
    )
    rate = eb.NormalMixturePrior([1], [0], [1], bounds=(0, None)).posterior([np.nan], kernel="poisson")
    assert rate.expected_loss(1)[0] == pytest.approx(0.5 - np.exp(0.5) * stats.norm.cdf(-1), abs=1e-3)


@settings(max_examples=10, deadline=None)
@given(st.integers(0, 1000), st.booleans())
def test_the_ends_of_a_likelihood_set_match_a_conic_solver(seed, is_ratio):
    cp, rng, grid = pytest.importorskip("cvxpy"), np.random.default_rng(seed), np.linspace(0.02, 0.98, 25)
    table = stats.binom.pmf(np.arange(7), 6, grid[:, None])
    counts = 1.0 + rng.multinomial(300, rng.dirichlet(np.ones(25)) @ table)
    within, below = LikelihoodSet(table / table.max(axis=0), counts), table[:, seed % 7] ** is_ratio
    low, high = within.ends(ratio(grid * below, below) if is_ratio else linear(grid), 3)
    for side, end in (-1, low), (1, high):
        # At the true end, the best prior in the set just reaches it.
        w = cp.Variable(25, nonneg=True)
        fits = counts @ cp.log(w @ (table / table.max(axis=0))) >= within.highest - 3
        cp.Problem(cp.Maximize(side * ((grid - end) * below) @ w), [cp.sum(w) == 1, fits]).solve()
        assert (grid * below) @ w.value / (below @ w.value) == pytest.approx(end, abs=0.01 * (high - low))


def test_confidence_is_infinite_only_where_no_data_can_bound_it():
    fit = eb.fit(Y[:500], se=1)
    assert fit.confidence(lambda theta: theta) == (-np.inf, np.inf)
    assert -1 <= fit.confidence(np.sin)[0] < np.sin(THETA).mean() < fit.confidence(np.sin)[1] <= 1
    for narrow in lambda theta: theta == 0, lambda theta: np.abs(theta - 0.3) < 0.01:
        assert fit.confidence(narrow)[1] > 0.2
    low, high = fit.confidence(np.abs)
    assert 1 < low < np.abs(THETA).mean() < high == np.inf
    low, high = fit.confidence(lambda theta: theta, given={"y": 2})
    assert 1 < low < 1.8 < high < 2.6
    low, high = eb.fit(Y[:500], se=1, bounds=(-10, 10)).confidence(lambda theta: theta)
    assert 0 < low < 1 < high < 2
    with pytest.raises(eb.InputError, match="differ in se"):
        eb.fit(Y[:3], se=[1, 2, 3]).confidence(np.abs, given={"y": 2})


def test_confidence_is_no_wider_than_lord_and_cressies(data):
    rows, published = pd.read_csv(data / "lord_cressie.csv"), pd.read_csv(data / "raw/lord_cressie_1975.csv")
    fit = eb.fit(rows.successes, kernel="binomial", trials=20, weights=rows["count"])
    for _, row in published.dropna(subset=["Lower1"]).iterrows():
        low, high = fit.confidence(lambda theta: theta, given={"y": row.iloc[0]})
        assert 0.6 * (row.Upper1 - row.Lower1) < high - low < row.Upper1 - row.Lower1 + 0.003


def test_confidence_on_bichsels_claims(data):
    rows = pd.read_csv(data / "bichsel_claims.csv")
    low, high = eb.fit(rows.z, kernel="poisson", weights=rows["count"]).confidence(
        lambda t: t, given={"y": 2}
    )
    assert (
        low < 3 * 255 / 1766 < high < low + 0.530 - 0.355 + 0.01
    )  # Robbins's estimate, and the published width
