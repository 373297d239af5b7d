"""True priors in many dimensions, each with a plain fit that is told its structure."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.optimize import minimize_scalar

import empbayes as eb
from empbayes._base.arrays import Array

type Noise = dict[str, Any]  # se, or cov
TINY = 1e-9


class Shape(NamedTuple):
    theta: Array
    prior: eb.Prior
    told: Callable[[Array, Noise], eb.Prior]


def _se(y: Array, noise: Noise) -> Array:
    se = noise["se"] if "se" in noise else np.sqrt(noise["cov"].diagonal(axis1=-2, axis2=-1))
    return np.broadcast_to(se, y.shape)


def _weighted(y: Array, noise: Noise, basis: Array) -> tuple[Array, Array]:
    """Each row's Bᵀ S⁻¹ B and Bᵀ S⁻¹ y."""
    scaled = (
        np.linalg.solve(noise["cov"], basis) if "cov" in noise else basis / _se(y, noise)[:, :, None] ** 2
    )
    return basis.T @ scaled, (scaled * y[:, :, None]).sum(axis=1)


def _normals(rng: Generator, rows: int, prior: eb.FactorMixturePrior) -> Array:
    labels = rng.choice(len(prior), rows, p=prior.weights)
    theta = prior.means[labels] + np.sqrt(prior.variances[labels]) * rng.normal(size=(rows, *prior.shape))
    for label, factors in enumerate(prior.factors):
        theta[labels == label] += rng.normal(size=((labels == label).sum(), factors.shape[1])) @ factors.T
    return np.asarray(theta)


def gaussian(rng: Generator, rows: int, dimension: int, sd: float = 1.0) -> Shape:
    """Told: one variance, by maximum likelihood."""

    def normal(mean: Array, variance: float) -> eb.FactorMixturePrior:
        return eb.FactorMixturePrior([1], [mean], np.full((1, dimension), variance))

    def told(y: Array, noise: Noise) -> eb.Prior:
        lags, variances = (y - y.mean(axis=0))[:5000] ** 2, _se(y, noise)[:5000] ** 2
        best = minimize_scalar(
            lambda v: (np.log(v + variances) + lags / (v + variances)).sum(), bounds=(0, 99)
        )
        return normal(y.mean(axis=0), best.x)

    prior = normal(np.zeros(dimension), sd**2)
    return Shape(_normals(rng, rows, prior), prior, told)


def correlated(rng: Generator, rows: int, dimension: int) -> Shape:
    """A normal whose variances fall off as 1 / rank. Told: the sample covariance less the mean noise."""
    turn = np.linalg.qr(rng.normal(size=(dimension, dimension)))[0]

    def normal(mean: Array, factors: Array) -> eb.FactorMixturePrior:
        return eb.FactorMixturePrior([1], [mean], np.full((1, dimension), TINY), [factors])

    def told(y: Array, noise: Noise) -> eb.Prior:
        mean_noise = (
            noise["cov"].mean(axis=0) if "cov" in noise else np.diag((_se(y, noise) ** 2).mean(axis=0))
        )
        values, vectors = np.linalg.eigh(np.cov(y.T) - mean_noise)
        return normal(y.mean(axis=0), vectors * np.sqrt(values.clip(TINY)))

    prior = normal(np.zeros(dimension), turn * np.sqrt(10 / np.arange(1, dimension + 1)))
    return Shape(_normals(rng, rows, prior), prior, told)


def clusters(rng: Generator, rows: int, dimension: int, count: int = 10, spread: float = 1.0) -> Shape:
    """Told: their number, and the true centres for EM to start from."""
    prior = eb.DiscretePrior(rng.normal(0, spread, (count, dimension)), np.ones(count))

    def told(y: Array, noise: Noise) -> eb.Prior:
        precision = np.linalg.inv(noise["cov"]) if "cov" in noise else _se(y, noise) ** -2.0
        full = precision.ndim == 3
        score = (precision @ y[:, :, None])[:, :, 0] if full else precision * y
        centres, sizes = prior.atoms, prior.weights
        for _ in range(10):
            squares = centres[:, :, None] * centres[:, None] if full else centres**2
            terms = score @ centres.T - 0.5 * precision.reshape(rows, -1) @ squares.reshape(count, -1).T
            shares = sizes * np.exp(terms - terms.max(axis=1, keepdims=True)) + TINY
            shares /= shares.sum(axis=1, keepdims=True)
            total, sums, sizes = np.tensordot(shares.T, precision, 1), shares.T @ score, shares.sum(axis=0)
            centres = np.linalg.solve(total, sums[:, :, None])[:, :, 0] if full else sums / total
        return eb.DiscretePrior(centres, sizes)

    return Shape(prior.atoms[rng.integers(count, size=rows)], prior, told)


def _curve(rng: Generator, rows: int, dimension: int, points: Array) -> Shape:
    """Told: the subspace's dimension, for principal components and then the NPMLE."""
    basis = np.linalg.qr(rng.normal(size=(dimension, points.shape[1])))[0]
    prior = eb.DiscretePrior(points @ basis.T, np.ones(len(points)))

    def told(y: Array, noise: Noise) -> eb.Prior:
        mean, excess = y.mean(axis=0), np.cov(y.T) - np.diag((_se(y, noise) ** 2).mean(axis=0))
        found = np.linalg.eigh(excess)[1][:, -points.shape[1] :]
        some = {name: part[:5000] if np.ndim(part) else part for name, part in noise.items()}
        precision, score = _weighted(y[:5000] - mean, some, found)
        cov = np.linalg.inv(precision)
        inside = eb.fit((cov @ score[:, :, None])[:, :, 0], cov=cov, tol=1e-3).prior
        return eb.DiscretePrior(mean + inside.points @ found.T, inside.weights)

    return Shape(prior.atoms[rng.integers(len(points), size=rows)], prior, told)


def circle(rng: Generator, rows: int, dimension: int, radius: float = 3.0) -> Shape:
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    return _curve(rng, rows, dimension, radius * np.column_stack([np.cos(angles), np.sin(angles)]))


def helix(rng: Generator, rows: int, dimension: int) -> Shape:
    turns = np.linspace(-5, 5, 200)
    return _curve(rng, rows, dimension, np.column_stack([4 * np.cos(turns), 4 * np.sin(turns), 1.5 * turns]))


def sparse(rng: Generator, rows: int, dimension: int, share: float = 0.1, slab: bool = False) -> Shape:
    """Each value is 0, or else 3 or, with `slab`, N(0, 3²). Told: the NPMLE of all the values together."""
    part = eb.NormalMixturePrior([1 - share, share], [0, 0 if slab else 3], [0, 9 if slab else 0])
    size = rows, dimension

    def told(y: Array, noise: Noise) -> eb.Prior:
        pooled = eb.fit(y.ravel()[:200_000], se=_se(y, noise).ravel()[:200_000], tol=1e-4)
        return eb.ProductPrior([pooled.prior] * dimension)

    theta = np.where(rng.random(size) < share, 3 * rng.normal(size=size) if slab else 3.0, 0)
    return Shape(theta, eb.ProductPrior([part] * dimension), told)


def _known(rng: Generator, rows: int, prior: eb.FactorMixturePrior, family: Any) -> Shape:
    return Shape(
        _normals(rng, rows, prior), prior, lambda y, noise: eb.denoise(y, **noise, prior=family).prior
    )


def streaks(rng: Generator, rows: int, dimension: int) -> Shape:
    """Three normals, each long in two directions of its own. Told: our family, and their number."""
    factors = 3 * np.linalg.qr(rng.normal(size=(3, dimension, 2)))[0]
    means = rng.normal(0, 4 / dimension**0.5, (3, dimension))
    prior = eb.FactorMixturePrior([5, 3, 2], means, np.full(means.shape, 0.05), factors)
    return _known(rng, rows, prior, {"name": "deconvolution", "count": 3})


def shared_effects(rng: Generator, rows: int, dimension: int) -> Shape:
    """Effects in no condition, in all, in half or in the first alone. Told: our family."""
    reach = np.arange(dimension) < np.array([[0], [dimension], [dimension // 2], [1]])
    zeros = np.zeros(reach.shape)
    prior = eb.FactorMixturePrior([6, 2, 1, 1], zeros, zeros + TINY, 2.5 * reach[:, :, None])
    return _known(rng, rows, prior, "patterns")


def observed(rng: Generator, theta: Array, kind: str) -> tuple[Array, Noise]:
    """With `unit` errors, errors that vary by `value` or by `row`, or `correlated` ones."""
    rows, dimension = theta.shape
    errors = rng.normal(size=theta.shape)
    if kind == "correlated":
        turns = np.linalg.qr(rng.normal(size=(rows, dimension, dimension)))[0]
        root = turns * rng.uniform(0.5, 1.5, (rows, 1, dimension))
        return theta + (root @ errors[:, :, None])[:, :, 0], {"cov": root @ root.mT}
    if kind == "unit":
        return theta + errors, {"se": 1.0}
    se = rng.uniform(0.5, 2, theta.shape) if kind == "value" else rng.lognormal(0, 0.5, (rows, 1))
    return theta + se * errors, {"se": np.broadcast_to(se, theta.shape)}
