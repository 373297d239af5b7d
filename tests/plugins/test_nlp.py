"""The NLP estimator against a direct solve of its quadratic program."""

import numpy as np
import pytest
from scipy import optimize, stats

import empbayes as eb


def program(y, cov, points):
    """Q and b from their definitions, each row weighted by the root of its covariance's determinant."""
    lags, weights = points[:, None] - points, np.sqrt(np.linalg.det(cov))
    weights /= np.exp(np.log(weights).mean())
    distinct, labels = np.unique(cov, axis=0, return_inverse=True)
    totals = np.bincount(labels.ravel(), weights)
    q = sum(w * stats.multivariate_normal(cov=2 * s).pdf(lags) for w, s in zip(totals, distinct, strict=True))
    b = sum(
        w * stats.multivariate_normal(row, s).pdf(points) for w, row, s in zip(weights, y, cov, strict=True)
    )
    return np.reshape(q, lags.shape[:2]) / len(y), np.ravel(b) / len(y)


def loss(y, cov, prior):
    q, b = program(y, cov, prior.points)
    return prior.weights @ q @ prior.weights - 2 * b @ prior.weights


def direct_minimum(y, cov, points):
    q, b = program(y, cov, points)
    root = np.linalg.cholesky(q + 1e-12 * np.eye(len(q))).T
    design = np.vstack([root, np.full(len(q), 1e3)])
    weights = optimize.nnls(design, np.append(np.linalg.solve(root.T, b), 1e3), maxiter=100_000)[0]
    weights /= weights.sum()
    return weights @ q @ weights - 2 * b @ weights


@pytest.mark.parametrize(("rows", "varying"), [(10, False), (2000, False), (600, True)])
def test_backends_agree_with_a_direct_solve(rows, varying):
    rng = np.random.default_rng(rows)
    se = rng.choice(np.linspace(0.6, 2, 30), rows) if varying else np.ones(rows)
    y = np.where(rng.random(rows) < 0.5, 0, rng.uniform(-6, 6, rows)) + se * rng.normal(size=rows)
    problem = y[:, None], se[:, None, None] ** 2
    best = direct_minimum(*problem, np.linspace(y.min() - 1, y.max() + 1, 500)[:, None])
    for backend in ("newton", "cvxpy"):
        fit = eb.fit(y, se=se, objective="l2", backend=backend)
        assert fit.loss == pytest.approx(loss(*problem, fit.prior), rel=1e-8)
        assert fit.loss == pytest.approx(best, rel=1e-4)


@pytest.mark.parametrize("noise", ["shared", "diagonal", "correlated"])
def test_gap_in_two_dimensions_by_a_dense_search(noise):
    rng = np.random.default_rng(1)
    roots = {
        "shared": np.array([[[1, 0], [0.5, 1]]]),
        "diagonal": np.eye(2) * rng.uniform(0.9, 1.1, (8, 1, 2)),
        "correlated": np.eye(2) + rng.uniform(-0.4, 0.4, (8, 2, 2)),
    }[noise]
    root = roots[rng.integers(len(roots), size=300)]
    y, cov = (
        3.0 * rng.integers(2, size=(300, 2)) + (root @ rng.normal(size=(300, 2, 1)))[..., 0],
        root @ root.mT,
    )
    fit = eb.fit(y, cov=cov, objective="l2")
    grid = np.stack(np.meshgrid(*[np.linspace(-2, 5, 29)] * 2), -1).reshape(-1, 2)
    q, b = program(y, cov, np.vstack([fit.prior.atoms, grid]))
    weights = np.append(fit.prior.weights, np.zeros(len(grid)))
    descent = 2 * (b - q @ weights)
    assert (descent.max() - descent @ weights) / (weights @ q @ weights) < 2e-6
    assert fit.loss == pytest.approx(loss(y, cov, fit.prior), rel=1e-8)


@pytest.mark.parametrize("precise", [1e-2, 1e-4, 1e-8])
def test_one_very_precise_row_does_not_take_over(precise):
    rng = np.random.default_rng(2)
    y, se = rng.normal(size=1000) * 1.5, np.ones(1000)
    y[0], se[0] = 2.5, precise
    prior = eb.fit(y, se=se, objective="l2").prior
    without = eb.fit(y[1:], se=1, objective="l2").prior
    assert prior.weights[prior.atoms > 2].sum() < 0.1
    assert prior.mean == pytest.approx(without.mean, abs=0.05)


def test_many_rows_are_binned_first_and_finish_exactly():
    y = np.random.default_rng(3).normal(size=20_000) * 2
    fit = eb.fit(y, se=1, objective="l2")
    atoms, weights = fit.prior.atoms, fit.prior.weights
    norm = weights @ stats.norm.pdf(atoms[:, None] - atoms, scale=2**0.5) @ weights
    assert fit.history[0].rows < 20_000
    assert fit.loss == pytest.approx(norm - 2 * fit.density().mean(), rel=1e-8)


def test_mass_beyond_a_bound_does_not_escape():
    y = 2 * np.random.default_rng(0).normal(size=200)
    fits = [eb.fit(y, se=1, objective="l2", bounds=(0, None), backend=name) for name in ("newton", "cvxpy")]
    assert fits[0].prior.atoms.max() <= y.max() + 0.5
    assert fits[0].loss == pytest.approx(fits[1].loss, rel=1e-4)
