"""Every backend, strategy and objective. A new part joins the table by being registered."""

import itertools

import numpy as np
import pytest
from scipy import stats

import empbayes as eb
from empbayes import registry

BACKENDS = sorted(registry.parts("backend"))
TABLE = list(
    itertools.product(BACKENDS, sorted(registry.parts("atoms")), sorted(registry.parts("objective")))
)
VARIANTS = [
    *BACKENDS,
    {"name": "em", "squarem": True},
]


def sample(rows, dimension, seed=0):
    rng = np.random.default_rng(seed)
    shape = (rows, dimension) if dimension > 1 else rows
    se = rng.choice([0.7, 1, 1.4], shape)
    return {
        "y": rng.choice([0, 0, 3], shape) + rng.uniform(0, 1, shape) + se * rng.normal(size=shape),
        "se": se,
    }


def true_gap(rows, fit, points):
    y, se = (np.reshape(rows[key], (len(rows["y"]), 1, -1)) for key in ("y", "se"))
    log_p = stats.norm.logpdf(y, np.reshape(points, (len(points), -1)), se).sum(axis=2)
    return np.log(np.average(np.exp(log_p - fit.log_density()[:, None]), 0, rows.get("weights")).max())


@pytest.mark.parametrize(("backend", "strategy", "objective"), TABLE)
@pytest.mark.parametrize("dimension", [1, 2])
def test_table(backend, strategy, objective, dimension):
    rows, free = sample(120, dimension), registry.parts("atoms")[strategy].free
    atoms = (
        strategy if free else {"name": strategy, "size": 9 if (strategy, dimension) == ("grid", 2) else 60}
    )
    options = {"atoms": atoms, "objective": objective}
    if not registry.parts("backend")[backend].takes(objective, free):
        with pytest.raises(
            eb.InputError, match=r"It takes (atoms|objective) \w.*Backends that can: .*newton"
        ):
            eb.fit(**rows, backend=backend, **options)
        return
    fit, best = eb.fit(**rows, backend=backend, **options), eb.fit(**rows, **options, tol=1e-8)
    assert fit.converged
    assert -2e-8 <= fit.loss - best.loss <= fit.gap + 2e-8
    assert len(np.unique(fit.prior.points, axis=0)) == len(fit.prior.weights)


@pytest.mark.parametrize("backend", VARIANTS, ids=str)
@pytest.mark.parametrize("init", [None, "l2"])
def test_reported_gaps_are_true_with_an_outlier_and_weights(referee, backend, init):
    rows = sample(150, 1, 1) | {"weights": np.random.default_rng(0).integers(1, 50, 150)}
    rows["y"][0] = 60
    if backend == "wasserstein":
        fit = eb.fit(**rows, backend=backend, init=init)
        found = referee.gap(rows, fit.prior.atoms, fit.prior.weights)
    else:
        atoms = np.append(np.linspace(-3, 7, 50), 60)
        fit = eb.fit(**rows, backend=backend, atoms=atoms, init=init)
        found = true_gap(rows, fit, atoms)
    assert fit.converged
    assert fit.gap == pytest.approx(found, rel=1e-2, abs=1e-9)


@pytest.mark.parametrize("backend", VARIANTS, ids=str)
@pytest.mark.parametrize("y", [[1.5], [[1.5, 2]] * 3, [-1.0, 2.0]], ids=str)
def test_naming_a_backend_is_enough_on_tiny_data(backend, y):
    fit = eb.fit(y, se=1, backend=backend)
    assert fit.loss == pytest.approx(eb.fit(y, se=1).loss, abs=fit.model.tol + 1e-4)


@pytest.mark.parametrize(
    ("backend", "shortfall"), [("alm", 2e-6), ("cvxpy", 1e-5), ("vem", 3e-4), ("em", 1e-3), ("vdm", 2e-3)]
)
def test_accuracy_on_one_grid(workloads, backend, shortfall):
    rows, grid = workloads.make("spike", 800)[0], {"name": "grid", "size": 80}
    limits = {} if backend in ("alm", "cvxpy") else {"max_iter": 3000, "tol": 1e-8}
    fit = eb.fit(**rows, backend=backend, atoms=grid, **limits)
    assert abs(eb.fit(**rows, atoms=grid).loss - fit.loss) < shortfall


@pytest.mark.parametrize("atoms", ["grid", "adaptive"])
@pytest.mark.parametrize("squarem", [False, True])
def test_em_never_lowers_the_likelihood(atoms, squarem):
    backend = {"name": "em", "squarem": squarem, "particles": 40}
    fits = [eb.fit(**sample(150, 2), backend=backend, atoms=atoms, max_iter=i, tol=1e-4) for i in range(12)]
    assert (np.diff([fit.log_likelihood for fit in fits]) > 0).all()


def test_em_is_the_textbook_iteration():
    rows, atoms, weights = sample(200, 1), np.linspace(-2, 6, 30), np.full(30, 1 / 30)
    matrix = stats.norm.pdf(rows["y"][:, None], atoms, rows["se"][:, None])
    for _ in range(25):
        weights = weights * (matrix / (matrix @ weights)[:, None]).mean(axis=0)
    fit = eb.fit(**rows, backend="em", atoms=atoms, max_iter=25, tol=1e-8)
    np.testing.assert_allclose(fit.prior.weights, weights, 1e-9)


def test_squarem_needs_fewer_passes():
    plain, fast = (
        eb.fit(**sample(500, 1), backend={"name": "em", "squarem": s}, tol=1e-4) for s in (False, True)
    )
    assert 5 * fast.history[-1].iteration < plain.history[-1].iteration


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_nlp_is_a_better_start(backend):
    cold, warm = (eb.fit(**sample(500, 1), backend=backend, init=init, max_iter=0) for init in (None, "l2"))
    configured = eb.MixingModel.from_config({"backend": backend, "init": "l2", "max_iter": 0})
    assert configured.fit(**sample(500, 1)).loss == warm.loss < cold.loss


def test_a_matrix_too_large_to_store_is_refused():
    with pytest.raises(eb.InputError, match=r'over the limit.*"newton"'):
        eb.fit(**sample(10_000, 1), backend="em", atoms={"name": "grid", "size": 100_000})
