"""`eb.denoise` against closed forms, numerical integration and known truth."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch.distributions as dist
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import empbayes as eb
from empbayes import registry

SPARSE = eb.simulate("sparse", 2000, seed=1)


@pytest.fixture(scope="module")
def post():
    return eb.denoise(SPARSE.y, se=1)


def coverage(post, theta):
    low, high = post.interval(0.9)
    return np.mean((low <= theta) & (theta <= high))


def test_a_normal_prior_gives_the_conjugate_posterior():
    y, se = np.array([-3.0, 0.2, 30]), np.array([1, 2, 1.0])
    post = eb.NormalMixturePrior([1], [1], [4]).posterior(y, se=se)
    variance = 1 / (1 / 4 + 1 / se**2)
    exact = stats.norm(variance * (1 / 4 + y / se**2), np.sqrt(variance))
    np.testing.assert_allclose([post.mean, post.sd, post.cov], [exact.mean(), exact.std(), exact.var()])
    np.testing.assert_allclose(post.quantile([1e-12, 0.3, 0.99]), exact.ppf([[1e-12], [0.3], [0.99]]))
    np.testing.assert_allclose(post.lfsr, np.minimum(exact.cdf(0), exact.sf(0)), 1e-9)
    np.testing.assert_allclose(post.prob(above=20), exact.sf(20), 1e-9)
    np.testing.assert_allclose(
        post.prob(above=1, below=2), [*(exact.sf(1) - exact.sf(2))[:2], exact.cdf(2)[2]], 1e-9
    )
    assert 0 < post.lfsr[2] < 1e-150


def test_spike_and_slab_in_closed_form():
    y = np.array([0.0, 2.5, -4, 12])
    post = eb.NormalMixturePrior([0.2, 0.8], [0, 0], [9, 0]).posterior(y, se=1)
    null = 1 / (1 + 0.25 * stats.norm.pdf(y, 0, 10**0.5) / stats.norm.pdf(y))
    slab = stats.norm(0.9 * y, 0.9**0.5)
    np.testing.assert_allclose(post.lfdr, null, 1e-9)
    np.testing.assert_allclose(post.lfdr_bound, np.minimum(null / 0.8, 1), 1e-9)
    np.testing.assert_allclose(post.lfsr, null + (1 - null) * np.minimum(slab.cdf(0), slab.sf(0)), 1e-9)
    low, high = post.interval(0.9)
    assert low[0] == high[0] == low[1] == 0
    np.testing.assert_allclose(((1 - null) * slab.sf(high))[[1, 3]], 0.05, 1e-8)
    np.testing.assert_allclose(np.mean(post.sample(20_000) == 0, axis=0), null, atol=0.01)


def test_two_dimensions_with_a_missing_coordinate():
    prior, noise = np.array([[2, 1.0], [1, 3]]), np.array([[1, -0.5], [-0.5, 1]])
    y = np.array([[1.0, 2], [1, np.nan]])
    post = eb.NormalMixturePrior([1], [[0, 0]], [prior]).posterior(y, cov=noise)
    gain = prior @ np.linalg.inv(prior + noise)
    np.testing.assert_allclose(post.mean, [gain @ y[0], prior[0] / 3])
    np.testing.assert_allclose(post.cov, [prior - gain @ prior, prior - np.outer(prior[0], prior[0]) / 3])
    np.testing.assert_allclose(np.cov(post.sample(40_000)[:, 0].T), post.cov[0], atol=0.02)
    difference = post.transform(lambda theta: theta[..., 1] - theta[..., 0])
    np.testing.assert_allclose(difference.mean, post.mean @ [-1, 1], atol=0.08)
    np.testing.assert_allclose(difference.sd**2, [1, -1] @ post.cov @ [1, -1], 0.08)


@pytest.mark.parametrize(
    ("rows", "bounds", "likelihood"),
    [
        ({"y": [0, 3, 400], "kernel": "poisson"}, (0, None), lambda y, u: stats.poisson.pmf(y, np.exp(u))),
        (
            {"y": [0, 3, 20], "kernel": "binomial", "trials": 20},
            (0, 1),
            lambda y, u: stats.binom.pmf(y, 20, stats.logistic.cdf(u)),
        ),
        (
            {"y": [0, 3, 40], "kernel": "student_t", "se": 1, "df": 4},
            None,
            lambda y, u: stats.t.pdf(y - u, 4),
        ),
        ({"y": [0, 3, 9], "kernel": "laplace", "se": 1}, None, lambda y, u: np.exp(-abs(y - u) * 2**0.5)),
        (
            {"y": [0, 3, 9], "kernel": lambda t: dist.Gumbel(t, 1.0)},
            None,
            lambda y, u: stats.gumbel_r.pdf(y - u),
        ),
    ],
)
def test_other_noise_against_integration(rows, bounds, likelihood):
    post = eb.NormalMixturePrior([0.7, 0.3], [0, 1], [0.25, 4], bounds).posterior(**rows)
    u = np.linspace(-15, 20, 70_001)
    theta = u if bounds is None else np.exp(u) if bounds[1] is None else stats.logistic.cdf(u)
    density = likelihood(np.array(rows["y"])[:, None], u) * (
        0.7 * stats.norm.pdf(u, 0, 0.5) + 0.3 * stats.norm.pdf(u, 1, 2)
    )
    density /= density.sum(axis=1, keepdims=True)
    mean = density @ theta
    sd = np.sqrt(density @ theta**2 - mean**2)
    np.testing.assert_allclose(post.mean / sd, mean / sd, atol=0.01)
    np.testing.assert_allclose(post.sd, sd, 0.01)
    for level, quantile in zip([0.05, 0.95], post.interval(0.9), strict=True):
        np.testing.assert_allclose((density * (theta <= quantile[:, None])).sum(axis=1), level, atol=0.002)


def test_a_discrete_prior_keeps_its_kernel():
    fit = eb.fit([0, 1, 1, 9, 12], kernel="poisson")
    post = fit.prior.posterior([0, 4, 12])
    np.testing.assert_allclose(post.mean, fit.posterior_mean([0, 4, 12]))
    assert np.isin(post.interval(0.9), fit.prior.atoms).all()
    assert fit.prior.given(exposure=2) is fit.prior
    with pytest.raises(eb.InputError, match="Give null="):
        post.lfsr  # noqa: B018


@pytest.mark.parametrize("family", sorted(registry.parts("prior")))
@pytest.mark.parametrize(
    ("prior", "noise"),
    [
        ("sparse", {}),
        ("four_points", {}),
        ("gamma", {"kernel": "poisson"}),
        ("beta", {"kernel": "binomial", "trials": 30}),
    ],
)
def test_every_family_denoises(family, prior, noise):
    truth = eb.simulate(prior, 400, **noise)
    post = eb.denoise(truth.y, **truth.arguments, prior=family)
    assert np.mean((post.mean - truth.theta) ** 2) < 0.9 * np.mean(
        (truth.y / noise.get("trials", 1) - truth.theta) ** 2
    )
    assert family == "discrete" or coverage(post, truth.theta) > 0.8
    assert post.choice.startswith(family)


def test_near_the_oracle(post):
    assert np.mean((post.mean - SPARSE.posterior_mean()) ** 2) < 0.005
    assert coverage(post, SPARSE.theta) > 0.9
    assert 0.88 < post.null_share < 0.94
    assert "null share      at most" in str(post)


def test_a_mode_is_estimated():
    post = eb.denoise(SPARSE.y + 5, se=1, prior={"name": "unimodal", "mode": "estimate"})
    assert post.prior.means[0, 0] == pytest.approx(5, abs=0.1)


def test_many_tight_clusters_are_found():
    rng = np.random.default_rng(0)
    theta = 6.0 * rng.integers(20, size=3000)
    assert np.mean((eb.denoise(theta + rng.normal(size=3000), se=1).mean - theta) ** 2) < 0.2


def test_true_zeros_among_rates():
    rng = np.random.default_rng(0)
    theta = rng.gamma(8, 0.5, 1000) * rng.integers(2, size=1000)
    post = eb.denoise(rng.poisson(2 * theta), kernel="poisson", exposure=2)
    assert coverage(post, theta) > 0.9


def test_bounds_hold():
    post = eb.denoise(np.abs(SPARSE.theta[:500]) + (SPARSE.y - SPARSE.theta)[:500], se=1, bounds=(0, None))
    assert post.sample(20).min() >= 0
    assert coverage(post, np.abs(SPARSE.theta[:500])) > 0.85


def test_running_means_treat_ties_and_weights_alike():
    y, counts = np.array([0.0, 1, 3, 4, 6]), np.array([50, 30, 4, 3, 3])
    weighted, repeated = eb.denoise(y, se=1, weights=counts), eb.denoise(y.repeat(counts), se=1)
    np.testing.assert_allclose(weighted.svalue.repeat(counts), repeated.svalue, 1e-6)
    np.testing.assert_allclose(
        repeated.qvalue, [repeated.lfdr[repeated.lfdr <= x].mean() for x in repeated.lfdr]
    )


def test_new_rows_get_the_same_answers_and_results_pickle(post):
    again = pickle.loads(pickle.dumps(post)).apply(SPARSE.y[:5], se=1)
    np.testing.assert_allclose([again.mean, again.lfsr], [post.mean[:5], post.lfsr[:5]])
    np.testing.assert_array_equal(eb.denoise(SPARSE.y, se=1).sample(2, seed=3), post.sample(2, seed=3))
    np.testing.assert_allclose(post.apply([1e6, -50], se=1).mean, [1e6, -50], atol=0.1)


@pytest.mark.parametrize("noise", [{}, {"df": 5}, {"kernel": "student_t", "df": 30}])
def test_outliers_and_degenerate_errors(noise):
    y, se = np.append(SPARSE.y[:300], [1e6, 7, 0, 7, np.nan]), np.append(np.ones(300), [1, 0, 0, np.inf, 1])
    post = eb.denoise(y, se=se, **noise)
    figures = post.figures()
    assert all(np.isfinite(values).all() for values in figures.values())
    assert post.mean[300] == pytest.approx(1e6, abs=0.5)
    assert 0.6 < post.sd[300] < 1.5
    assert post.mean[-1] == pytest.approx(post.mean[-2])
    assert np.mean((post.mean[:300] - SPARSE.theta[:300]) ** 2) < 0.5
    if "df" not in noise or "kernel" in noise:
        assert [figures[name][301] for name in ("mean", "sd", "low", "high", "lfsr")] == [7, 0, 7, 7, 0]
        assert post.lfdr[302] == 1


@pytest.mark.parametrize("noise", [{"se": 1}, {"kernel": "poisson"}, {"kernel": "binomial", "trials": 9}])
def test_only_missing_new_rows_get_the_prior(noise):
    post = eb.denoise([1, 2, 3, 5], **noise)
    columns = {name: values for name, values in noise.items() if name != "kernel"}
    assert post.apply([np.nan], **columns).mean[0] == pytest.approx(
        post.apply([np.nan, 1], **columns).mean[0], 1e-3
    )


@pytest.mark.parametrize("y", [[3.0], [3.0] * 500, 1000 + np.arange(50.0), [[1.0, 2.0]] * 3], ids=len)
def test_ties_and_all_signal(y):
    post = eb.denoise(y, se=1)
    low, high = post.interval(0.9)
    assert ((low < y) & (y < high)).all()
    assert len(y) < 50 or post.lfsr.max() < 0.01


@pytest.mark.parametrize(("shift", "scale"), [(1e8, 1), (0, 1e-8), (0, 1e8)])
def test_the_answer_moves_with_the_data(post, shift, scale):
    moved = eb.denoise(SPARSE.y * scale + shift, se=scale, null=shift)
    np.testing.assert_allclose((moved.mean - shift) / scale, post.mean, atol=0.02)
    np.testing.assert_allclose(moved.lfsr, post.lfsr, atol=0.01)


@given(st.lists(st.tuples(st.floats(-1e3, 1e3), st.floats(1e-2, 1e2)), min_size=1, max_size=12))
def test_any_rows_give_ordered_figures(rows):
    y, se = np.array(rows).T
    post = eb.denoise(y, se=se)
    assert (
        (post.qvalue >= 0) & (post.qvalue <= post.lfdr) & (post.lfdr <= post.lfsr) & (post.lfsr <= 1)
    ).all()
    low, high = post.interval(0.9)
    assert (post.prob(below=low) < 0.05 + 1e-6).all()
    assert (post.prob(above=high) < 0.05 + 1e-6).all()
    assert (post.prob(below=np.nextafter(high, np.inf)) > 0.95 - 1e-6).all()


def test_no_null_means_no_point_mass():
    post = eb.denoise(SPARSE.y, se=1, null=None)
    assert post.lfdr.max() == 0
    assert post.lfsr.max() <= 0.5
    assert "qvalue" not in post.figures()


def test_moderation_recovers_the_conjugate_posterior():
    rng = np.random.default_rng(0)
    variance = 10 * 4 / rng.chisquare(10, 4000)
    se = np.sqrt(variance * rng.chisquare(4, 4000) / 4)
    post = eb.denoise(rng.normal(size=4000) * np.sqrt(variance), se=se, df=4)
    columns = post.data.rows.columns
    assert np.median(np.abs(columns["se"] / np.sqrt((4 * se**2 + 40) / 14) - 1)) < 0.03
    assert np.median(columns["df"]) == pytest.approx(14, rel=0.25)
    assert post.svalue.min() > 0.1
    with pytest.raises(eb.InputError, match="need df"):
        post.apply([1], se=1)


def test_an_error_at_rounding_level_is_no_discovery():
    rng = np.random.default_rng(0)
    y, se = rng.normal(size=1000), np.sqrt(rng.chisquare(3, 1000) / 3)
    se[0] = 1e-16
    assert eb.denoise(y, se=se, df=3).lfsr.min() > 0.5


def test_a_null_for_counts_gets_its_share():
    rng = np.random.default_rng(0)
    theta = np.where(rng.random(500) < 0.9, 0.1, 0.25)
    post = eb.denoise(rng.binomial(200, theta), kernel="binomial", trials=200, null=0.1)
    assert coverage(post, theta) > 0.95
    assert (np.abs(post.sample(10) - 0.1) < 0.02).mean() == pytest.approx(0.9, abs=0.04)
    assert post.null_share == pytest.approx(0.9, abs=0.04)


def test_an_exact_coordinate_informs_the_others():
    prior = eb.NormalMixturePrior([0.5, 0.5], [[0, 0], [0, 0]], [np.zeros((2, 2)), [[4, 3.9], [3.9, 4]]])
    exact, nearly = (prior.posterior([[3, 0.0], [0, 1]], se=[[small, 1]] * 2) for small in (0, 1e-9))
    np.testing.assert_allclose([exact.mean, exact.sd], [nearly.mean, nearly.sd], atol=1e-4)


def test_vague_rows_do_not_set_the_scale():
    rng = np.random.default_rng(0)
    se = np.where(np.arange(400) < 240, 1e6, 1.0)
    post = eb.denoise(rng.normal(size=400) + se * rng.normal(size=400), se=se)
    assert np.abs(post.mean[:240]).max() < 0.5
    assert 0.7 < np.median(post.sd[:240]) < 1.4


def test_empirical_null():
    post = eb.denoise(0.5 + 1.5 * eb.simulate("sparse", 20_000).y, se=1, null="empirical")
    null = post.learned.reader.empirical_null
    assert (null.centre[0], null.spread[0]) == pytest.approx((0.5, 1.5), abs=0.12)


def test_hiv_has_a_narrow_null(data):
    z = pd.read_csv(data / "hiv_z.csv").z
    empirical, plain = (eb.denoise(z, se=1, null=null) for null in ("empirical", 0))
    assert 0.7 < empirical.learned.reader.empirical_null.spread[0] < 0.8
    assert (empirical.qvalue <= 0.1).sum() > 3 * (plain.qvalue <= 0.1).sum() > 0


def test_eight_schools_do_not_collapse(data):
    schools = pd.read_csv(data / "eight_schools.csv")
    post = eb.denoise(schools.y, se=schools.se)
    assert 9 < post.mean[0] < 18
    assert post.sd.min() > 5


def test_ranks():
    y = np.array([0.0, 1, 5, 5])
    post = eb.NormalMixturePrior([1], [0], [1e8]).posterior(y, se=1)
    beaten_by = stats.norm.cdf((y - y[:, None]) / 2**0.5)
    np.testing.assert_allclose(post.expected_rank(draws=20_000), 0.5 + beaten_by.sum(axis=1), atol=0.02)
    best = [
        integrate.quad(
            lambda t, i=i: stats.norm.pdf(t, y[i]) * np.delete(stats.norm.cdf(t, y), i).prod(), -9, 15
        )[0]
        for i in range(4)
    ]
    np.testing.assert_allclose(post.prob_top(1, draws=20_000), best, atol=0.01)
    np.testing.assert_allclose(eb.DiscretePrior([0], [1]).posterior(y, se=1).prob_top(1), 0.25)


def test_frames_keep_their_labels():
    frame = pd.DataFrame(SPARSE.y[:40].reshape(20, 2), index=list("abcdefghijklmnopqrst"), columns=["u", "v"])
    post = eb.denoise(frame, se=1)
    pd.testing.assert_series_equal(
        post.to_frame().v_mean, pd.Series(post.mean[:, 1], frame.index, name="v_mean")
    )
    columns = eb.denoise(pl.Series(SPARSE.y[:40]), se=1).to_frame().columns
    assert columns == ["mean", "sd", "low", "high", "lfsr", "svalue", "lfdr", "qvalue"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: eb.denoise([1, 2], se=1, prior="smoth"), 'Did you mean "smooth"'),
        (lambda p: eb.denoise([1, 2], se=1, null="emprical"), 'Did you mean "empirical"'),
        (lambda p: eb.denoise([1, 2], se=1, null="empirical"), "at least 100 rows"),
        (lambda p: eb.denoise([1, 2], se=1, df=[3, -1]), "df is not above zero.*row 1"),
        (lambda p: eb.denoise([1, 2], kernel="poisson", null=-1), "not a value that theta can take"),
        (lambda p: eb.denoise(np.ones((9, 20)), se=1, prior="smooth"), "at most 5 coordinates"),
        (lambda p: p.interval(90), "between 0 and 1"),
        (lambda p: p.prob(), "above="),
        (lambda p: p.sample(10**7), "over the limit"),
        (lambda p: p.apply([[1, 2]], se=1), "prior needs shape"),
        (lambda p: p.transform(np.sum), "one number or vector for each"),
    ],
)
def test_refusals(post, call, message):
    with pytest.raises(eb.InputError, match=message):
        call(post)


def test_one_normal_is_not_drawn_out_by_a_far_outlier():
    y = np.random.default_rng(1).normal(size=(100, 3))
    y[0] = [300, -240, 150]
    stretched = stats.multivariate_normal(y.mean(axis=0), np.cov(y.T, ddof=0)).logpdf(y).mean()
    assert eb.denoise(y, se=0.1, prior="normal").log_density.mean() > stretched + 2


def test_equal_counts_get_the_figures_that_each_has_alone():
    rng = np.random.default_rng(0)
    y, exposure = rng.poisson(2, 300).astype(float), rng.choice([1, 2], 300)
    y[::50] = np.nan
    prior, cuts = eb.NormalMixturePrior([0.5, 0.5], [0, 1], [0.2, 0.3], (0, None)), rng.uniform(1, 3, 300)
    whole = prior.posterior(y, kernel="poisson", exposure=exposure)
    apart = prior.posterior(y, kernel="poisson", exposure=exposure + 1e-12 * np.arange(300))
    for ask in (
        lambda post: [*post.interval(), post.mean, post.sd, post.log_density],
        lambda post: [post.prob(above=2), post.prob(above=cuts)],
    ):
        np.testing.assert_allclose(ask(whole), ask(apart), rtol=1e-4, atol=1e-6)


def test_a_prior_learned_in_blocks_is_that_of_the_whole(monkeypatch):
    truth = eb.simulate("gamma", 300, kernel="poisson", exposure=lambda rng, n: rng.uniform(1, 50, n))
    whole = eb.denoise(truth.y, **truth.arguments, prior="normal")
    monkeypatch.setattr("empbayes.denoising.survey.BLOCK_ROWS", 70)
    blocks = eb.denoise(truth.y, **truth.arguments, prior="normal")
    np.testing.assert_allclose(blocks.mean, whole.mean, rtol=1e-3)
