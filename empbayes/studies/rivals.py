"""The two density estimators that Wager (2013, section 4) sets against the NLP and the NPMLE."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.optimize import minimize

from empbayes._base.arrays import Array

type Density = Callable[[Array], Array]

COMPONENTS, STARTS = 3, 5
EM_STEPS, EM_TOL = 1000, 1e-7
DEGREE = 6  # 7 degrees of freedom
BIN_WIDTH = 0.01
MARGIN = 4  # of empty bins, which keep the polynomial from turning up just beyond the data


def gaussian_mixture(y: Array, rng: np.random.Generator) -> Density:
    """Three normals, each with variance at least 1: the best of five runs of EM."""
    spread = np.quantile(y, (np.arange(COMPONENTS) + 0.5) / COMPONENTS)
    starts = [spread, *rng.choice(y, (STARTS - 1, COMPONENTS))]
    _, parameters = max((_em(y, means) for means in starts), key=lambda found: found[0])
    return lambda x: np.asarray(_components(x, *parameters).sum(axis=0))


def _components(y: Array, shares: Array, means: Array, variances: Array) -> Array:
    heights = shares / np.sqrt(2 * np.pi * variances)
    return np.asarray(heights[:, None] * np.exp((y - means[:, None]) ** 2 / (-2 * variances[:, None])))


def _em(y: Array, means: Array) -> tuple[float, tuple[Array, Array, Array]]:
    shares = np.full(COMPONENTS, 1 / COMPONENTS)
    variances = np.geomspace(1, max(y.var(), 1), COMPONENTS)
    score, squares = -np.inf, y**2
    for _ in range(EM_STEPS):
        joint = _components(y, shares, means, variances)
        marginal = joint.sum(axis=0)
        previous, score = score, float(np.log(marginal).mean())
        if score - previous < EM_TOL:
            break
        joint /= marginal
        totals = joint.sum(axis=1)
        shares, means = totals / len(y), joint @ y / totals
        variances = np.maximum(joint @ squares / totals - means**2, 1)
    return score, (shares, means, variances)


def poisson_regression(y: Array) -> Density:
    """The exponential of a polynomial, fitted to the histogram's counts. Zero beyond the histogram."""
    low, high = y.min() - MARGIN, y.max() + MARGIN
    counts, edges = np.histogram(y, round((high - low) / BIN_WIDTH), (low, high))
    exposure = len(y) * (edges[1] - edges[0])

    def basis(x: Array) -> Array:
        return np.asarray(legvander(2 * (np.clip(x, low, high) - low) / (high - low) - 1, DEGREE))

    design = basis((edges[1:] + edges[:-1]) / 2)

    def expected(coefficients: Array) -> Array:
        return np.asarray(exposure * np.exp(design @ coefficients))

    coefficients = minimize(
        lambda c: expected(c).sum() - counts @ design @ c,
        -np.log(high - low) * np.eye(DEGREE + 1)[0],
        jac=lambda c: (expected(c) - counts) @ design,
        hess=lambda c: design.T * expected(c) @ design,
        method="trust-exact",
    ).x
    return lambda x: np.where((x >= low) & (x <= high), np.exp(basis(x) @ coefficients), 0)
