"""The NPMLE against an independent check, published values and closed forms."""

import numpy as np
import pytest
from scipy import stats

import empbayes as eb
from independent import Check, workload

SHAPES = [
    *((prior, noise) for prior in ("spike", "triangle") for noise in ("equal", "varying")),
    *((prior, "equal") for prior in ("square", "circle", "rings")),
    ("circle", "correlated"),
    ("sequence", "small"),
]


@pytest.mark.parametrize(("prior", "noise"), SHAPES)
@pytest.mark.parametrize(("rows", "seed"), [(30, 1), (1200, 2)])
def test_workloads(judged, prior, noise, rows, seed):
    judged(workload(prior, noise, rows, seed))


@pytest.mark.parametrize("prior", ["spike", "circle"])
def test_the_check_sees_a_gap_that_is_there(prior):
    rows = workload(prior, "varying", 300, 0)
    early = eb.fit(**rows, tol=1e-2)
    gap = Check(rows, early.prior.atoms, early.prior.weights).gap()
    assert gap > 1e-4
    assert gap == pytest.approx(early.certify(1e-7), abs=1e-6)


@pytest.mark.parametrize(
    ("prior", "noise", "rows"),
    [("spike", "equal", 50_000), ("triangle", "varying", 20_000), ("circle", "equal", 10_000)],
)
def test_binned_rows_lead_to_the_exact_answer(judged, prior, noise, rows):
    fit = judged(workload(prior, noise, rows, 3))
    assert fit.history[0].rows < rows == fit.history[-1].rows


def test_five_dimensions(judged):
    judged(workload("clusters", "varying", 1000, 4))


def test_a_low_maximum_beside_an_atom_in_five_dimensions(judged, workloads):
    judged(workloads.make("clusters_5d", 1000, 4)[0])


def test_near_duplicates_are_merged(judged):
    assert np.diff(judged(workload("spike", "equal", 2000, 0)).prior.atoms).min() > 0.2


def test_apogee(workloads, data):
    rows = workloads.make("apogee")[0]
    assert eb.fit(**rows).log_likelihood / len(rows["y"]) >= 3.180626


def test_woba_beats_the_published_grid_fit(judged, data):
    y, se = np.loadtxt(data / "woba.csv", delimiter=",", skiprows=1, usecols=(1, 2), encoding="utf-8").T
    assert judged({"y": y, "se": se}).log_likelihood >= 994.2705


def test_star_astrometry_with_strong_correlations(judged, data):
    table = np.loadtxt(data / "tgas_astrometry.csv", delimiter=",", skiprows=1)
    y, se, corr = table[:, 3:6], table[:, 6:9], np.tile(np.eye(3), (len(table), 1, 1))
    corr[:, [0, 0, 1], [1, 2, 2]] = corr[:, [1, 2, 2], [0, 0, 1]] = table[:, 9:]
    by_cov = judged({"y": y, "cov": corr * se[:, :, None] * se[:, None, :]})
    assert eb.fit(y, se=se, corr=corr).log_likelihood == pytest.approx(by_cov.log_likelihood, abs=2e-4)


@pytest.mark.parametrize("y", [[2.5], [2.5] * 3000, [[1.0, -2.0]], [[1.0, -2.0]] * 3000])
@pytest.mark.parametrize("objective", ["likelihood", "l2"])
def test_one_value_gives_one_atom_there(y, objective):
    fit = eb.fit(y, se=2, objective=objective)
    np.testing.assert_allclose(fit.prior.atoms, y[:1])
    assert fit.log_likelihood == pytest.approx(np.size(y) * stats.norm.logpdf(0, scale=2))


def test_two_rows_split_only_beyond_two_standard_errors():
    np.testing.assert_allclose(eb.fit([-0.9, 0.9], se=1).prior.atoms, [0], atol=1e-3)
    atoms = eb.fit([-1.5, 1.5], se=1).prior.atoms
    assert len(atoms) == 2
    np.testing.assert_allclose(atoms, 1.5 * np.tanh(1.5 * atoms), atol=1e-3)


@pytest.mark.parametrize("dimension", [1, 2])
@pytest.mark.parametrize("rows", [200, 5000])
def test_outlier_a_million_errors_away(judged, dimension, rows):
    y = np.random.default_rng(0).normal(size=(rows, dimension)) * 1.5
    y[7] = 1e6
    fit = judged({"y": y, "se": 1.0})
    np.testing.assert_allclose(fit.prior.atoms[-1], 1e6)
    assert fit.prior.weights[-1] == pytest.approx(1 / rows, rel=1e-5)


@pytest.mark.parametrize("shape", [(600,), (300, 2)])
def test_errors_over_six_orders_of_magnitude(judged, shape):
    rng = np.random.default_rng(1)
    se = 10 ** rng.uniform(-3, 3, shape)
    judged({"y": rng.normal(size=shape) + se * rng.normal(size=shape), "se": se})


def test_a_peak_among_needles_is_not_crowded_out_by_the_atoms():
    rng = np.random.default_rng(7)
    se = 10 ** rng.uniform(-3, 3, (300, 2))
    assert eb.fit(rng.normal(size=se.shape) + se * rng.normal(size=se.shape), se=se).certify() < 2e-6


@pytest.mark.parametrize("signs", [[1], [1, -1]])
def test_correlations_of_0_996(judged, signs):
    rng = np.random.default_rng(2)
    cov = np.eye(2) + 0.996 * rng.choice(signs, 400)[:, None, None] * (1 - np.eye(2))
    noise = (np.linalg.cholesky(cov) @ rng.normal(size=(400, 2, 1)))[:, :, 0]
    judged({"y": 2.0 * rng.integers(2, size=(400, 2)) + noise, "cov": cov if len(signs) > 1 else cov[0]})


def test_atom_outside_the_bounding_box(judged):
    y, cov = np.array([[-1.0, 0], [1, 0]]), np.array([[[1, 0.99], [0.99, 1]], [[1, -0.99], [-0.99, 1]]])
    np.testing.assert_allclose(judged({"y": y, "cov": cov}).prior.atoms, [[0, 0.99]], atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_peaks_where_needles_cross_are_found(seed):
    """Each row is precise in one coordinate only, so the best atoms lie far from every row."""
    rng = np.random.default_rng(seed)
    se = np.where(np.arange(2) == rng.integers(2, size=(80, 1)), 0.01, 3.0)
    y = rng.normal(size=(80, 2)) * 3 + se * rng.normal(size=(80, 2))
    fit = eb.fit(y, se=se)
    crossings = np.stack(np.meshgrid(*y.T), axis=-1).reshape(-1, 1, 2)
    assert (stats.norm.pdf(y, crossings, se).prod(axis=2) / fit.density()).mean(axis=1).max() < 1 + 2e-6


def test_weights_over_many_orders_of_magnitude(judged):
    rng = np.random.default_rng(3)
    judged({"y": rng.normal(size=300) * 6, "se": 1.0, "weights": 10 ** rng.uniform(-6, 6, 300)})


@pytest.mark.parametrize("shape", [(500, 1), (300, 2)])
@pytest.mark.parametrize("kind", ["far rows", "responsibilities"])
def test_rows_with_next_to_no_weight(judged, kind, shape):
    y = np.random.default_rng(0).normal(size=shape) * 8
    y[:5] = y[:5] / 4 + (60 if kind == "far rows" else 0)
    weights = np.where(y[:, 0] > 50, 1e-30, 1) if kind == "far rows" else np.exp(-0.5 * y[:, 0] ** 2)
    judged({"y": y.squeeze(), "se": 1.0, "weights": weights})


def test_a_light_row_out_of_reach_leaves_the_likelihood_alone():
    y = np.random.default_rng(1).normal(size=300)
    fit = eb.fit([*y, 1e8], se=1, weights=[*np.ones(300), 1e-300], bounds=(-3, 3))
    assert fit.log_likelihood == pytest.approx(eb.fit(y, se=1, bounds=(-3, 3)).log_likelihood, abs=1e-3)


@pytest.mark.parametrize("coordinates", [1, 2])
@pytest.mark.parametrize(("unit", "weight"), [(1e68, 1e300), (1e-68, 1e-300)])
def test_the_size_of_the_weights_does_not_matter_in_any_units(unit, weight, coordinates):
    rng = np.random.default_rng(0)
    y, se = rng.normal(size=(5000, coordinates)), rng.uniform(0.8, 1.2, (5000, coordinates))
    scaled = eb.fit(y * unit, se=se * unit, weights=weight)
    assert scaled.loss - coordinates * np.log(unit) == pytest.approx(eb.fit(y, se=se).loss, abs=1e-6)


def test_data_thousands_of_errors_wide(judged):
    judged({"y": np.random.default_rng(4).uniform(0, 1500, 1500), "se": 1.0})


@pytest.mark.parametrize("bounds", [(0, None), (-1, 1), (None, -20), ([0, None], [None, 1])])
def test_bounds_match_a_dense_grid_within_them(bounds):
    dimension = 2 if isinstance(bounds[0], list) else 1
    y = np.random.default_rng(5).normal(size=(300, dimension)) * 2
    fit = eb.fit(y, se=1, bounds=bounds)
    low, high = (np.array(side, float) * np.ones(dimension) for side in bounds)
    low, high = np.nan_to_num(low, nan=-25 if dimension == 1 else -8), np.nan_to_num(high, nan=8)
    assert ((low <= fit.prior.atoms) & (fit.prior.atoms <= high)).all()
    grid = np.stack(np.meshgrid(*np.linspace(low, high, 4000 if dimension == 1 else 120).T), -1)
    log_p = stats.norm.logpdf(y[:, None], grid.reshape(-1, dimension)).sum(axis=2)
    assert np.exp(log_p - fit.log_density()[:, None]).mean(axis=0).max() < 1 + 2e-6


def test_fixed_atoms_are_optimal_among_themselves():
    y, atoms = np.random.default_rng(6).normal(size=500) * 2, np.linspace(-6, 6, 200)
    fit = eb.fit(y, se=1, atoms=atoms)
    assert np.isin(fit.prior.atoms, atoms).all()
    heights = (stats.norm.pdf(y[:, None], atoms) / fit.density()[:, None]).mean(axis=0)
    assert np.log(heights.max()) == pytest.approx(fit.gap, abs=1e-9)
    assert fit.gap <= 1e-6


@pytest.mark.parametrize(("prior", "noise"), [("spike", "varying"), ("circle", "equal")])
def test_default_grid_is_close_to_no_grid(prior, noise):
    rows = workload(prior, noise, 3000, 0)
    shortfall = (eb.fit(**rows).log_likelihood - eb.fit(**rows, atoms="grid").log_likelihood) / 3000
    assert -1e-6 < shortfall < 1e-3


@pytest.mark.parametrize("seed", range(12))
def test_bounds_under_correlated_noise(seed):
    rng = np.random.default_rng(seed)
    rows, rho = rng.choice([3, 20, 60]), rng.choice([0.7, 0.95, -0.95])
    y, se = rng.normal(size=(rows, 2)) * 1.5, rng.choice([0.3, 1, 2], (rows, 2))
    corr = np.array([[1, rho], [rho, 1]])
    fit = eb.fit(y, se=se, corr=corr, bounds=(0, None))
    axis = np.linspace(0, 6, 150) ** 2
    grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 1, 2)
    log_p = stats.multivariate_normal(cov=corr).logpdf((y - grid) / se) - np.log(se).sum(axis=1)
    assert np.exp(log_p - fit.log_density()).mean(axis=1).max() < 1 + 2e-6
