"""Units, shared parameters and formulas, against closed forms and other routes to the same answer."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats
from torch.distributions import Binomial, Normal, constraints

import empbayes as eb
from empbayes import registry

FORMULA = "y ~ x + (1 | g)"


def drawn(seed=0, units=40, family="normal"):
    rng = np.random.default_rng(seed)
    owners = rng.permutation(np.repeat(np.arange(units), rng.integers(1, 9, units)))
    theta, x = rng.choice([-1.0, 1.0], units) + 0.2 * rng.normal(size=units), rng.normal(size=len(owners))
    u = theta[owners] + 0.5 * x
    draw = {
        "normal": lambda: rng.normal(u, 0.7),
        "binomial": lambda: rng.binomial(3, special.expit(u)),
        "poisson": lambda: rng.poisson(np.exp(u + 1)),
        "negative_binomial": lambda: rng.poisson(np.exp(u + 2) * rng.gamma(4, 0.25, len(u))),
    }
    return pd.DataFrame(
        {"y": draw[family](), "x": x, "g": np.char.add("u", owners.astype(str)), "theta": theta[owners]}
    )


def estimates(fit):
    return dict(zip(fit.unit_model.labels, fit.unit_model.values(fit.unit_model.free), strict=True))


@pytest.fixture(scope="module")
def table():
    return drawn()


@pytest.fixture(scope="module")
def fit(table):
    return eb.fit(FORMULA, data=table)


@pytest.fixture(scope="module")
def post(table):
    return eb.denoise(FORMULA, data=table)


def test_units_of_known_error_are_their_means(table):
    groups = table.groupby("g", sort=False).y
    means, se = groups.mean(), 0.7 / np.sqrt(groups.size())
    long, short = eb.fit("y", unit="g", se=0.7, data=table), eb.fit(means, se=se)
    within = (
        stats.norm.logpdf(table.y, groups.transform("mean"), 0.7).sum() - stats.norm.logpdf(0, 0, se).sum()
    )
    assert long.log_likelihood == pytest.approx(short.log_likelihood + within, abs=1e-4)
    assert list(long.units) == list(means.index)
    long, short = eb.denoise("y", unit="g", se=0.7, data=table), eb.denoise(means, se=se)
    np.testing.assert_allclose([long.mean, long.sd, long.lfsr], [short.mean, short.sd, short.lfsr], atol=0.05)


def test_the_maximum_is_that_of_a_profile_on_a_grid(table, fit):
    codes, grid = pd.factorize(table.g)[0], np.linspace(-3, 3, 301)

    def loss(point):
        each = stats.norm.logpdf((table.y - point[0] * table.x).to_numpy()[:, None], grid, point[1])
        likelihoods, weights = np.exp(np.eye(40)[codes].T @ each), np.full(301, 1 / 301)
        for _ in range(300):
            weights *= (likelihoods.T @ (1 / (likelihoods @ weights))) / 40
        return -np.log(likelihoods @ weights).sum()

    found = optimize.minimize(loss, [0.5, 0.7], method="Nelder-Mead", options={"xatol": 1e-3, "fatol": 1e-3})
    assert -found.fun <= fit.log_likelihood < -found.fun + 0.1
    np.testing.assert_allclose(fit.shared.estimate[["x", "sigma"]], found.x, atol=0.01)
    assert "given the shared parameters" in str(fit)


@settings(max_examples=4, deadline=None, derandomize=True)
@given(st.integers(0, 100), st.sampled_from([0, 50, 2000]))
def test_order_missing_rows_and_an_origin_change_nothing(table, fit, seed, origin):
    extra = pd.DataFrame({"y": [np.nan, 1, np.nan], "x": [1, np.nan, 0], "g": ["u1", "u2", "unseen"]})
    other = pd.concat([table, extra]).sample(frac=1, random_state=seed)
    again = eb.fit(FORMULA, data=other.assign(x=other.x + origin))
    assert again.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-3)
    means = pd.Series(again.posterior_mean() + origin * estimates(again)["x"], again.units)
    np.testing.assert_allclose(means[fit.units], fit.posterior_mean(), atol=0.01)
    assert means["unseen"] == pytest.approx(fit.prior.mean, abs=0.01)


def test_a_kernel_of_ones_own_gives_the_formulas_answer():
    table = drawn(family="binomial")
    formula = eb.fit(FORMULA, data=table, kernel="binomial", trials=3)
    own = {
        "kernel": lambda theta, x, beta: Binomial(3, logits=theta + x @ beta),
        "shared": {"beta": eb.Shared([0.0])},
    }
    found = eb.fit(table.y, unit=table.g, x=table[["x"]], **own)
    assert found.log_likelihood == pytest.approx(formula.log_likelihood, abs=1e-3)
    assert estimates(found)["beta[0]"] == pytest.approx(estimates(formula)["x"], abs=1e-3)
    ours, theirs = (
        eb.denoise(table.y, unit=table.g, x=table[["x"]], **own),
        eb.denoise(FORMULA, data=table, kernel="binomial", trials=3),
    )
    np.testing.assert_allclose(ours.shared, theirs.shared, atol=0.02)
    np.testing.assert_allclose(ours.predict(unit=table.g, x=table[["x"]]), theirs.predict(table), atol=0.05)


def test_one_normal_prior_gives_generalised_least_squares():
    rng, owners = np.random.default_rng(0), np.repeat(np.arange(300), 4)
    design = np.column_stack([np.ones(1200), rng.normal(40, 1, 1200), rng.normal(5, 1, 300)[owners]])
    y = rng.normal(rng.normal(size=300)[owners] + design @ [0, 0.5, 1])
    post = eb.denoise(
        "y ~ a + b + (1 | g)",
        data={"y": y, "a": design[:, 1], "b": design[:, 2], "g": owners},
        se=1,
        prior="normal",
    )
    precision = np.kron(np.eye(300), np.linalg.inv(np.eye(4) + 1))
    cov = np.linalg.inv(design.T @ precision @ design)
    errors = np.sqrt(cov.diagonal())
    assert (abs(post.shared.estimate - (cov @ design.T @ precision @ y)[1:]) < 0.1 * errors[1:]).all()
    np.testing.assert_allclose(post.shared.se, errors[1:], 0.08)
    # Theta is at covariates of zero, so it is as unsure as the intercept.
    assert np.median(post.sd) == pytest.approx(np.hypot(errors[0], 0.2**0.5), 0.08)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_counts_recover_their_coefficient_and_predict_their_total(family):
    table = drawn(1, 120, family)
    post = eb.denoise(FORMULA, data=table, kernel=family)
    truth = {"x": 0.5} | ({"dispersion": 0.25} if family != "poisson" else {})
    assert (abs(post.shared.estimate - pd.Series(truth)) < 3 * post.shared.se).all()
    assert post.predict(table).sum() == pytest.approx(table.y.sum(), 0.05)
    assert post.predict(table.assign(g="new")).sum() == pytest.approx(table.y.sum(), 0.15)


def test_other_noise_learns_its_sigma(table):
    found = estimates(eb.fit(FORMULA, data=table, kernel="student_t", df=5))
    assert found["x"] == pytest.approx(0.5, abs=0.15)
    assert 0.4 < found["sigma"] < 0.9


def test_random_slopes_are_coordinates_and_predict_lines():
    rng, owners = np.random.default_rng(0), np.repeat(np.arange(60), 6)
    theta, year = rng.normal([0, 1], [1, 0.5], (60, 2)), np.tile(np.arange(6.0), 60)
    table = pl.DataFrame(
        {"y": rng.normal(theta[owners, 0] + theta[owners, 1] * year, 0.3), "year": year + 2000, "g": owners}
    )
    post = eb.denoise("y ~ year + (year | g)", data=table)
    assert list(post.shared.index) == ["sigma"]
    assert {"g", "Intercept_mean", "year_mean"} <= {*post.to_frame().columns}
    assert np.abs(post.mean[:, 1] - theta[:, 1]).mean() < 0.08
    np.testing.assert_allclose(post.predict({"year": [2006], "g": [3]}), post.mean[3] @ [1, 2006], atol=0.01)


def test_factors_offsets_and_a_shared_intercept(table):
    more = table.assign(f=np.array(["b", "a", "c"])[np.arange(len(table)) % 3])
    dummies = more.assign(b=more.f == "b", c=more.f == "c")
    coded = estimates(eb.fit("y ~ f + offset(0.5 * x) + (1 | g)", data=more))
    plain = estimates(eb.fit("I(y - x / 2) ~ b + c + (1 | g)", data=dummies))
    assert list(coded) == ["f[b]", "f[c]", "sigma"]
    np.testing.assert_allclose([*coded.values()], [*plain.values()], atol=1e-3)
    assert list(estimates(eb.fit("y ~ x + (0 + x | g)", data=table))) == ["Intercept", "sigma"]


def test_a_weight_is_so_many_units(table):
    heavy = table.g.isin(["u1", "u2", "u3"])
    doubled = pd.concat([table, table[heavy].assign(g=lambda part: part.g + " again")])
    weighted = eb.fit(FORMULA, data=table.assign(w=1 + heavy), weights="w")
    assert weighted.log_likelihood == pytest.approx(eb.fit(FORMULA, data=doubled).log_likelihood, abs=1e-3)


@pytest.mark.parametrize("backend", registry.parts("backend"))
def test_every_backend_solves_the_prior(table, fit, backend):
    found = eb.fit(FORMULA, data=table, backend=backend, tol=1e-2)
    assert fit.log_likelihood - 0.5 < found.log_likelihood < fit.log_likelihood + 1e-3


def test_results_outlive_their_rows(table, fit, post, tmp_path):
    for result in (fit, post):
        result.save(tmp_path / "model.ebm")
        loaded = eb.load(tmp_path / "model.ebm")
        assert b"u17" not in (tmp_path / "model.ebm").read_bytes()
        assert loaded.shared.equals(result.shared)
        assert pickle.loads(pickle.dumps(result)).shared.equals(result.shared)
        np.testing.assert_allclose(loaded.predict(table), result.predict(table.assign(g="new")))
    np.testing.assert_allclose(loaded.apply(table).to_frame(), post.to_frame(), atol=1e-4)


def test_a_column_or_a_kernels_own_keyword_wins(table):
    assert eb.fit("a ~ b", se=1, data={"a ~ b": table.y}).unit_model is None
    assert eb.fit(table.y, kernel=lambda theta, unit: Normal(theta, unit), unit=1.0).unit_model is None


@pytest.mark.parametrize("verb", [eb.fit, eb.denoise])
@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + (1 | g) + (1 | row)", {}, "Crossed or nested"),
        ("y ~ x + (1 | g / row)", {}, "Crossed or nested"),
        ("y ~ x", {}, "no grouping"),
        ("y ~ x + (x || g)", {}, "in place of"),
        ("y ~ x + (1 | g", {}, "Cannot read the formula"),
        ("y ~ z + (1 | g)", {}, 'No column named "z"'),
        ("y ~ open(x) + (1 | g)", {}, 'No function named "open"'),
        ("y ~ log(x) + (1 | g)", {}, r"log\(x\) is infinite or undefined"),
        ("y ~ x + I(2 * x + 1) + (1 | g)", {}, r'cannot identify "x" and "I\(2'),
        ("y ~ one + (1 | g)", {}, 'cannot identify "one"'),
        ("y ~ x + (1 | row)", {}, 'no maximum in "sigma"'),
        ("I(x > 0) ~ x + (1 | g)", {"kernel": "binomial"}, 'no maximum in "x"'),
        (FORMULA, {"kernel": "laplace"}, 'between kinks in "x"'),
        (FORMULA, {"weights": "row"}, "weights differs within a unit"),
        ("y ~ x + (1 | gap)", {}, r"gap is missing in 1 row \(row 3"),
        ("y", {"unit": "g", "shared": {"sigmas": 1}}, 'No argument of the kernel named "sigmas"'),
        (
            "y",
            {"unit": "g", "shared": {"se": eb.Shared(0, constraints.positive)}},
            "not inside its constraint",
        ),
        (
            "y",
            {"unit": "g", "kernel": lambda theta, b: Normal(theta + b.detach(), 1), "shared": {"b": 1}},
            "No gradient",
        ),
    ],
)
def test_refusals(table, verb, formula, options, message):
    more = table.assign(row=np.arange(len(table)), one=1.0, gap=table.g.where(table.index != 3))
    with pytest.raises(eb.InputError, match=message):
        verb(formula, data=more, **options)


def test_new_tables_must_be_like_the_fitted_one(table, fit):
    with pytest.raises(eb.InputError, match="x holds text"):
        fit.predict(table.assign(x="a"))
    with pytest.raises(eb.InputError, match="had unit"):
        eb.fit(table.y, unit=table.g, se=1).posterior_mean(torch.tensor(table.y.to_numpy()))


def test_a_fit_prints_its_likelihood_a_unit(fit):
    assert f"({fit.log_likelihood / 40:.7f} a unit)" in repr(fit)


@pytest.mark.parametrize("verb", [eb.fit, eb.denoise])
def test_a_dispersion_of_zero_gets_an_interval_from_zero(verb):
    shared = verb(FORMULA, data=drawn(1, family="poisson"), kernel="negative_binomial").shared
    low, high = shared.loc["dispersion"].iloc[2:]
    assert low < 1e-3
    assert 0.005 < high < 0.2


@pytest.mark.parametrize("verb", [eb.fit, eb.denoise])
def test_counts_so_large_that_theta_is_known_give_least_squares(verb):
    rng, g = np.random.default_rng(1), np.repeat(np.arange(12), 4)
    x, w, theta = rng.normal(size=48), rng.normal(size=12), rng.normal(size=12)
    data = {"y": rng.poisson(1e6 * np.exp(theta[g] + 0.5 * x)), "x": x, "w": w[g], "g": g}
    shared = verb("y ~ x + w + (1 | g)", data=data, kernel="poisson").shared
    assert shared.estimate["x"] == pytest.approx(0.5, abs=1e-3)
    line = stats.linregress(w, theta)
    ends = line.slope + line.stderr * stats.t(10).ppf([0.05, 0.95])
    np.testing.assert_allclose(shared.loc["w"].iloc[2:], ends, atol=0.7 * line.stderr)


def test_a_start_far_too_large_changes_nothing(table):
    def sigma(start):
        shared = {"s": eb.Shared(start, constraints.positive)}
        post = eb.denoise(table.y, unit=table.g, kernel=lambda theta, s: Normal(theta, s), shared=shared)
        return post.shared.estimate["s"]

    assert sigma(1e3) == pytest.approx(sigma(1.0), rel=0.01)


def test_a_missing_label_predicts_as_a_new_unit(post):
    missing, new = post.predict(pd.DataFrame({"x": [1.0, 1.0], "g": [None, "new"]}))
    assert missing == new


def test_an_error_that_grows_with_the_mean_needs_no_bounds():
    def one(theta, time, rate, added, relative):
        mean = theta * torch.exp(-rate * time)
        return Normal(mean, torch.sqrt(added**2 + (relative * mean) ** 2))

    rng, g, time = np.random.default_rng(0), np.repeat(np.arange(15), 7), np.tile(np.arange(7.0), 15)
    mean = rng.normal(10, 2, 15)[g] * np.exp(-0.5 * time)
    y = rng.normal(mean, np.hypot(0.3, 0.1 * mean))
    starts = {"rate": 1.0, "added": 1.0, "relative": 0.1}
    shared = {name: eb.Shared(start, constraints.positive) for name, start in starts.items()}
    found = eb.denoise(y, unit=g, time=time, kernel=one, shared=shared).shared
    assert (abs(found.estimate - [0.5, 0.3, 0.1]) < 3 * found.se).all()


def test_units_that_are_all_ones_do_not_draw_the_prior_far_out():
    """By chance this study has many such units, which a normal of any width would explain as well."""
    study = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "mixed_models.py"))
    table, theta = study["study"](np.random.default_rng([5025, *b"normal"]), "normal", "binomial")
    free, normal = (
        eb.denoise(study["FORMULA"], data=table, kernel="binomial", prior=prior).mean
        for prior in ("auto", "normal")
    )
    assert np.mean((free - theta) ** 2) < 1.5 * np.mean((normal - theta) ** 2)
