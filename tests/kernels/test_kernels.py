"""The built-in kernels against the referee, published values, and SciPy's densities."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import empbayes as eb


def table(data, name):
    frame = pd.read_csv(data / f"{name}.csv")
    weights = {"weights": frame["count"].to_numpy()} if "count" in frame else {}
    if "trials" in frame:
        return {
            "y": frame.successes.to_numpy(),
            "trials": frame.trials.to_numpy(),
            "kernel": "binomial",
        } | weights
    if name == "norberg":
        return {
            "y": frame.deaths.to_numpy(),
            "exposure": frame.exposure.to_numpy() / 344,
            "kernel": "poisson",
        }
    return {"y": frame.x.to_numpy(), "exposure": 1.0, "kernel": "poisson"} | weights


TABLES = [
    "butterflies",
    "shakespeare",
    "tacks",
    "surgery_nodes",
    "rat_tumours",
    "lord_cressie",
    "efron_morris",
]


@pytest.mark.parametrize("name", [*TABLES, "upworthy_clicks"])
def test_public_tables(judged, data, name):
    judged(table(data, name))


@pytest.mark.parametrize(("name", "least"), [("insurance_claims", -5340.704), ("thai_illness", -1553.811)])
def test_known_log_likelihoods(judged, data, name, least):
    assert judged(table(data, name)).log_likelihood >= least


def test_norberg_has_its_remote_atom(judged, data):
    prior = judged(table(data, "norberg")).prior
    assert 7 < prior.atoms[-1] < 9
    assert prior.weights[-1] < 0.05


def test_batting_averages_predict_the_season(data):
    frame = pd.read_csv(data / "efron_morris.csv")
    means = eb.fit(frame.successes, kernel="binomial", trials=frame.trials).posterior_mean()
    raw = frame.successes / frame.trials
    assert ((means - frame.rest_average) ** 2).sum() < 0.5 * ((raw - frame.rest_average) ** 2).sum()


@pytest.mark.parametrize("name", ["rates", "proportions"])
@pytest.mark.parametrize("rows", [40, 5000])
def test_workloads(judged, workloads, name, rows):
    judged(workloads.make(name, rows, 1)[0])


def test_counts_in_the_millions(judged):
    rng = np.random.default_rng(0)
    effort, theta = rng.integers(10**7, 10**8, 300), rng.choice([0.2, 0.2001, 0.5], 300)
    for rows in (
        {"y": rng.poisson(effort * theta), "exposure": effort, "kernel": "poisson"},
        {"y": rng.binomial(effort, theta), "trials": effort, "kernel": "binomial"},
    ):
        np.testing.assert_allclose(judged(rows).posterior_mean(), theta, atol=1e-3)


@pytest.mark.parametrize(
    ("rows", "atoms"),
    [
        ({"y": [0] * 50, "kernel": "poisson"}, [0]),
        ({"y": [0] * 50, "kernel": "negative_binomial", "dispersion": 2}, [0]),
        ({"y": [3, 9, 1], "trials": [3, 9, 1], "kernel": "binomial"}, [1]),
        ({"y": [0, 40], "trials": 40, "kernel": "binomial"}, [0, 1]),
    ],
)
def test_atoms_on_the_boundary(rows, atoms):
    fit = eb.fit(**rows)
    np.testing.assert_array_equal(fit.prior.atoms, atoms)
    assert fit.log_likelihood == pytest.approx(-len(rows["y"]) * np.log(len(atoms)), abs=1e-9)


def scalar_case(name, n, rng):
    """Rows, SciPy's log-density of them at any points, and points dense enough to hold every peak."""
    size, theta = rng.uniform(0.5, 2, n), rng.choice([0.5, 2, 6], n) * rng.uniform(0.8, 1.2, n)
    df, dispersion = rng.choice([1, 3, 30], n), rng.uniform(0.01, 1.5, n)
    columns, distribution = {
        "student_t": ({"se": size, "df": df}, lambda t: stats.t(df, t, size)),
        "laplace": ({"se": size}, lambda t: stats.laplace(t, size / 2**0.5)),
        "chi_square": ({"df": df}, lambda t: stats.chi2(df, scale=t / df)),
        "negative_binomial": (
            {"exposure": size, "dispersion": dispersion},
            lambda t: stats.nbinom(1 / dispersion, 1 / (1 + dispersion * size * t)),
        ),
    }[name]
    y = distribution(theta).rvs(random_state=rng)
    method = "logpmf" if name == "negative_binomial" else "logpdf"
    points = np.concatenate([np.geomspace(1e-9, 100, 1500), np.linspace(0.01, 10, 1500), y[y != 0]])
    if "se" in columns:
        points = np.append(points, np.linspace(-10, 0, 1000))
    return {"y": y, "kernel": name, **columns}, lambda t: getattr(distribution(t[:, None]), method)(y), points


@pytest.mark.parametrize("name", ["student_t", "laplace", "chi_square", "negative_binomial"])
@pytest.mark.parametrize("n", [5, 300, 3000])
def test_gap_by_a_dense_search(name, n):
    rows, log_p, points = scalar_case(name, n, np.random.default_rng(n))
    fit = eb.fit(**rows)
    marginal = fit.prior.weights @ np.exp(
        log_p(np.maximum(fit.prior.atoms, -np.inf if "se" in rows else 1e-12))
    )
    assert fit.log_likelihood == pytest.approx(np.log(marginal).sum(), abs=1e-7 * n)
    assert (
        max((np.exp(log_p(some)) / marginal).mean(axis=1).max() for some in np.array_split(points, 20))
        < 1 + 2e-6
    )


@pytest.mark.parametrize("name", ["student_t", "laplace", "chi_square", "negative_binomial"])
@pytest.mark.parametrize("backend", ["alm", "em", "vem", "wasserstein", "cvxpy"])
def test_other_backends_take_any_kernel(name, backend):
    rows = scalar_case(name, 60, np.random.default_rng(0))[0]
    atoms = "adaptive" if backend == "wasserstein" else "exemplars"
    if (name, backend) == ("laplace", "wasserstein"):
        with pytest.raises(eb.InputError, match=r'kink.*"newton"'):
            eb.fit(**rows, backend=backend)
        return
    fit = eb.fit(**rows, backend=backend, atoms=atoms)
    assert fit.loss == pytest.approx(eb.fit(**rows, atoms=atoms).loss, abs=fit.gap + 1e-6)


def test_mean_and_variance():
    rng = np.random.default_rng(0)
    count = rng.integers(3, 12, 300)
    mean, variance = np.array([[0, 0.3], [0, 3], [3, 1]])[rng.integers(3, size=300)].T
    y, s2 = rng.normal(mean, np.sqrt(variance / count)), variance * rng.chisquare(count - 1) / (count - 1)
    fit = eb.fit(y, kernel="normal_mean_variance", variance=s2, count=count)

    def density(points):
        m, v = points.T[:, :, None]
        return stats.norm.pdf(y, m, np.sqrt(v / count)) * stats.chi2.pdf(s2, count - 1, scale=v / (count - 1))

    marginal = fit.prior.weights @ density(fit.prior.atoms)
    grid = np.stack(np.meshgrid(np.linspace(-3, 5, 130), np.geomspace(1e-3, 20, 80)), -1).reshape(-1, 2)
    assert fit.log_likelihood == pytest.approx(np.log(marginal).sum())
    assert (density(np.vstack([grid, np.column_stack([y, s2])])) / marginal).mean(axis=1).max() < 1 + 2e-6
    assert np.mean((fit.posterior_mean()[:, 1] - variance) ** 2) < 0.6 * np.mean((s2 - variance) ** 2)


def test_two_binomial_arms_with_one_missing():
    rng = np.random.default_rng(1)
    trials = rng.integers(20, 200, (200, 2))
    y = rng.binomial(trials, rng.beta(2, 20, (200, 1)) * [1, 1.2]).astype(float)
    y[3, 1] = np.nan
    fit = eb.fit(y, kernel="binomial", trials=trials)

    def mass(points):
        return np.nan_to_num(stats.binom.pmf(y, trials, points[:, None]), nan=1).prod(axis=2)

    marginal = fit.prior.weights @ mass(fit.prior.atoms)
    grid = np.stack(np.meshgrid(*[np.linspace(0, 0.75, 90) ** 2] * 2), -1).reshape(-1, 2)
    np.testing.assert_allclose(fit.density(), marginal, 1e-9)
    assert (mass(grid) / marginal).mean(axis=1).max() < 1 + 2e-6


def test_unlike_coordinates():
    rng = np.random.default_rng(2)
    theta = np.array([[1.0, -2], [8, 2]])[rng.integers(2, size=200)]
    y = np.column_stack([rng.poisson(3 * theta[:, 0]), rng.normal(theta[:, 1], 2)])
    fit = eb.fit(y, kernel=["poisson", "normal"], exposure=3, se=2)
    rate, mean = fit.prior.atoms.T[:, :, None]
    terms = stats.poisson.pmf(y[:, 0], 3 * rate) * stats.norm.pdf(y[:, 1], mean, 2)
    np.testing.assert_allclose(fit.density(), fit.prior.weights @ terms, 1e-9)
    assert np.mean((fit.posterior_mean() - theta) ** 2) < 0.3


TRUNCATED = {"name": "poisson", "truncated": True}


@pytest.mark.parametrize("name", ["butterflies", "shakespeare"])
def test_species_tables(data, name):
    x, count = np.loadtxt(data / f"{name}.csv", delimiter=",", skiprows=1).T
    fit = eb.fit(x, kernel=TRUNCATED, weights=count)

    def mass(rates):
        return stats.poisson.pmf(x, rates[:, None]) / -np.expm1(-rates[:, None])

    marginal = fit.prior.weights @ mass(np.maximum(fit.prior.atoms, 1e-12))
    assert fit.log_likelihood == pytest.approx(count @ np.log(marginal))
    assert np.average(mass(np.geomspace(1e-9, 120, 20_000)) / marginal, 1, count).max() < 1 + 2e-6
    good_toulmin = -count @ (-0.5) ** x
    assert fit.new_species(0.5) == pytest.approx(good_toulmin, rel=0.03)
    assert fit.unseen() == pytest.approx(count[0] ** 2 / (2 * count[1]), rel=0.1)


@pytest.mark.parametrize(
    ("name", "columns", "theta"),
    [("poisson", {}, 1.0), ("binomial", {"trials": 5}, 0.2), ("negative_binomial", {"dispersion": 0.5}, 1.0)],
)
def test_the_unseen_with_known_truth(name, columns, theta):
    y = eb.simulate(eb.DiscretePrior([theta], [1]), 200_000, kernel=name, **columns).y
    fit = eb.fit(y[y > 0], kernel={"name": name, "truncated": True}, **columns)
    # The bound is tight for one rate, but sees only 1 / (1 + dispersion) of a gamma mixture's zeros.
    assert fit.unseen() / np.sum(y == 0) == pytest.approx(1 / (1 + columns.get("dispersion", 0)), rel=0.03)
    assert fit.new_species(0) == 0 < fit.new_species(1) < np.sum(y == 0)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"y": [1, 2.5], "kernel": "poisson"}, "not a whole number.*row 1, value 2.5"),
        ({"y": [1, -2], "kernel": "poisson"}, "y is negative.*row 1"),
        ({"y": [1, 2], "kernel": "poisson", "exposure": [1, -1]}, "exposure is negative.*row 1"),
        ({"y": [1, 2], "kernel": "poisson", "exposure": [1, 0]}, "no exposure.*row 1"),
        ({"y": [1, 2], "kernel": "poisson", "exposure": [1, 2, 3]}, "exposure has shape"),
        ({"y": [1, 2], "kernel": "poisson", "exposur": 2}, 'Did you mean "exposure"'),
        ({"y": [1, 2], "kernel": "poisson", "bounds": (None, -1)}, "bounds leave nothing"),
        ({"y": [1, 0], "kernel": TRUNCATED}, "y is zero.*row 1"),
        ({"y": [1, 7], "kernel": "binomial", "trials": 5}, "above trials.*row 1"),
        ({"y": [[1, 2], [3, 7]], "kernel": "binomial", "trials": 5}, "above trials.*row 1, coordinate 1"),
        ({"y": [1, 2], "kernel": "binomial", "trials": [3, 3.5]}, "trials is not a whole number.*row 1"),
        ({"y": [1, 2], "kernel": "binomial"}, "needs trials"),
        ({"y": [1, 2], "kernel": "student_t", "se": 1, "df": [3, 0]}, "df is not above zero.*row 1"),
        ({"y": [1, 0], "kernel": "chi_square", "df": 3}, "row 1.*variance of zero"),
        ({"y": [1, 2], "kernel": "chi_square", "df": 3, "objective": "l2"}, "additive noise or counts"),
    ],
)
def test_refusals(rows, message):
    with pytest.raises(eb.InputError, match=message):
        eb.fit(**rows)


def test_rows_that_say_nothing_get_the_prior():
    fit = eb.fit([1, 4, 0, np.nan], kernel="binomial", trials=[5, 5, 0, 5])
    np.testing.assert_allclose(fit.posterior_mean()[2:], fit.prior.mean)
    fit = eb.fit([1, 4, 7, 9], kernel="student_t", se=[1, 1, 0, np.inf], df=np.inf)
    np.testing.assert_allclose(
        fit.posterior_mean(), [*eb.fit([1, 4], se=1).posterior_mean(), 7, 2.5], atol=1e-3
    )


def test_repeated_rows_are_collapsed():
    y = np.random.default_rng(3).poisson(3, 50_000)
    assert eb.fit(y, kernel="poisson").history[-1].rows == len(np.unique(y))
    assert eb.fit(y, kernel="binomial", trials=30 + y % 2).history[-1].rows == len(np.unique(y))


@pytest.mark.parametrize("name", ["student_t", "laplace", "poisson", "binomial", "large counts"])
def test_nlp_against_its_definition(name):
    rng = np.random.default_rng(4)
    size = rng.integers(1, 3, 200) if name == "laplace" else rng.uniform(1, 2, 200)
    trials, theta = (size * 3).astype(int) * 5, rng.choice([0.2, 0.7], 200)
    line = np.sinh(np.linspace(-9, 9, 8001))
    columns, noise, values = {
        "student_t": ({"se": size / 9, "df": 3}, lambda t: stats.t(3, t, size / 9), line),
        "laplace": (
            {"se": size / 9},
            lambda t: stats.laplace(t, size / 9 / 2**0.5),
            np.linspace(-3, 4, 7001),
        ),
        "poisson": ({"exposure": 9 * size}, lambda t: stats.poisson(9 * size * t), np.arange(90)),
        "large counts": ({"exposure": 900 * size}, lambda t: stats.poisson(900 * size * t), np.arange(2000)),
        "binomial": ({"trials": trials}, lambda t: stats.binom(trials, t), np.arange(31)),
    }[name]
    y, additive = noise(theta).rvs(random_state=rng), "se" in columns
    kernel = "poisson" if name == "large counts" else name
    atoms = {"atoms": np.linspace(0, 1, 12)} if name == "laplace" else {}
    fit = eb.fit(y, kernel=kernel, objective="l2", **columns, **atoms)

    def marginal(x):
        pairs = zip(fit.prior.atoms, fit.prior.weights, strict=True)
        return sum(w * (noise(t).pdf(x) if additive else noise(t).pmf(x)) for t, w in pairs)

    squares = marginal(values[:, None]) ** 2
    norms = np.trapezoid(squares, values, axis=0) if additive else squares.sum(axis=0)
    weights = size / np.exp(np.log(size).mean()) if additive else 1
    assert fit.loss == pytest.approx(np.mean(weights * (norms - 2 * marginal(y))), rel=1e-4)
    assert fit.prior.mean == pytest.approx(theta.mean(), abs=0.06)


def test_the_default_grid_follows_skewed_counts():
    rng = np.random.default_rng(0)
    y = rng.poisson(np.exp(2 + 2 * rng.normal(size=300)))
    assert eb.fit(y, kernel="poisson", atoms="grid").loss == pytest.approx(
        eb.fit(y, kernel="poisson").loss, abs=3e-3
    )


def test_the_particle_flow_settles_on_rare_events():
    rng = np.random.default_rng(2)
    trials = rng.integers(10, 10**6, 200)
    y = rng.binomial(trials, rng.beta(0.3, 300, 200))
    assert eb.fit(y, kernel="binomial", trials=trials, backend="wasserstein", max_iter=2000).converged


def test_what_cannot_happen_has_no_likelihood():
    assert eb.fit([0, 0], kernel="poisson").log_density([0, 3]).tolist() == [pytest.approx(0), -np.inf]
    assert eb.fit([4], kernel="binomial", trials=4).log_density([3], trials=4) == -np.inf
    with pytest.raises(eb.InputError, match=r"impossible at every atom.*row 1"):
        eb.fit([0, 3, 5], kernel="poisson", atoms=[0.0])


def test_new_rows_need_the_exposure_that_the_fit_had():
    with pytest.raises(eb.InputError, match="had exposure"):
        eb.fit([3, 9], kernel="poisson", exposure=10).posterior_mean([5])


def test_only_singletons_leave_many_unseen():
    assert eb.fit([1], weights=[100], kernel=TRUNCATED).unseen() == pytest.approx(100 * 99 / 2)
