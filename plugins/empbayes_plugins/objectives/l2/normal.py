"""The overlap of normal densities, over their heights: q(δ) = mean_i 2^(−d_i/2) exp(−δᵀ S_i⁻¹ δ / 4)."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

import empbayes as eb
from empbayes.data import Array, take
from empbayes.numerics import cell_labels, distinct_labels, one_of_each
from empbayes.solver import BlockPasses
from empbayes_plugins.kernels.normal.noise import precision
from empbayes_plugins.objectives.l2.interpolation import tabulated
from empbayes_plugins.objectives.l2.overlap import AdditiveOverlap, with_floored_errors

DIGITS = 11  # the accuracy to which q is interpolated over the standard errors


class NormalOverlap(AdditiveOverlap):
    """q is a pass like any other, over rows at zero with doubled covariances."""

    def __init__(self, kernel: eb.Kernel, rows: eb.Rows, device: torch.device) -> None:
        self.rows = rows = with_floored_errors(rows)
        noise = dict(rows.columns)
        noise["se"] = noise["se"] * np.sqrt(2)
        weights = rows.weights / rows.weights.sum() * 2 ** (-0.5 * np.isfinite(noise["se"]).sum(axis=1))
        self._total = float(weights.sum())
        self._shared = None
        if all(len(values) == 1 for values in noise.values()):
            self._shared = precision(eb.Rows(rows.y[:1], noise, weights[:1]), full=True)[0]
            return
        labels = distinct_labels(np.hstack([v.reshape(len(v), -1) for v in noise.values() if len(v) > 1]))
        noise = {name: take(values, one_of_each(labels), len(rows)) for name, values in noise.items()}
        weights = np.bincount(labels, weights).astype(float)
        if "corr" not in noise and np.isfinite(noise["se"]).all():
            # Each group spans at most a factor of 20, which keeps derivatives as accurate as values.
            log_se = np.log(noise["se"])
            labels = cell_labels(np.floor((log_se - log_se.min(axis=0)) / 3))
            order = np.argsort(labels)
            groups = np.split(order, np.cumsum(np.bincount(labels))[:-1])
            parts = [_interpolated(noise["se"][group], weights[group]) for group in groups]
            noise["se"], weights = (np.concatenate(part) for part in zip(*parts, strict=True))
        passes = BlockPasses(
            kernel, eb.Rows(np.zeros((len(weights), rows.y.shape[1])), noise, weights), device
        )
        self._passes = passes
        self._slopes: Callable[[Array], eb.Slopes] = partial(passes.slopes, log_divisor=passes.log_peak)
        self._on_line = rows.y.shape[1] == 1
        if self._on_line:
            reach = float(np.ptp(rows.y) + 4 * noise["se"].max())
            self._slopes = tabulated(self._slopes, -reach, reach, noise["se"].min())

    def at_lags(self, lags: Array, derivatives: bool) -> tuple[Array, ...]:
        if self._shared is None:
            if derivatives or self._on_line:
                return tuple(self._total * part for part in self._slopes(lags)[: 1 + 2 * derivatives])
            return (self._total * self._passes.heights(lags, self._passes.log_peak),)
        score = np.dot(lags, self._shared)
        value = self._total * np.exp(np.maximum(-0.5 * np.einsum("md,md->m", score, lags), -250))
        if not derivatives:
            return (value,)
        hessian = (score[:, :, None] * score[:, None, :] - self._shared) * value[:, None, None]
        return value, -score * value[:, None], hessian


def _interpolated(se: Array, weights: Array) -> tuple[Array, Array]:
    """A few standard errors, with signed weights, that give the same q to 11 digits.

    exp(−c / se²) is analytic and bounded where |Im log se| < π/4, so its interpolant on Chebyshev points
    converges at a known rate. The mean of that interpolant is a weighted sum over the points.
    """
    log_se = np.log(se)
    low, high = log_se.min(axis=0), log_se.max(axis=0)
    middle, half = (low + high) / 2, np.maximum((high - low) / 2, 1e-9)
    counts = np.ceil(DIGITS * np.log(10) / np.arcsinh(np.pi / 4 / half)).astype(int)
    if np.log(counts).sum() > np.log(min(len(se) / 2, 20_000)):
        return se, weights
    nodes = [np.polynomial.chebyshev.chebpts1(count) for count in counts]
    inverses = [np.linalg.inv(np.polynomial.chebyshev.chebvander(x, len(x) - 1)) for x in nodes]
    total = np.zeros((counts[:-1].prod(), counts[-1]))
    step = max(1, (1 << 20) // counts.prod()) * counts[-1]
    for start in range(0, len(se), step):
        x = (log_se[start : start + step] - middle) / half
        bases = [
            np.polynomial.chebyshev.chebvander(c, len(m) - 1) for c, m in zip(x.T, inverses, strict=True)
        ]
        product = weights[start : start + step, None]
        for basis, inverse in zip(bases[:-1], inverses, strict=False):
            product = (product[:, :, None] * (basis @ inverse)[:, None, :]).reshape(len(x), -1)
        total += product.T @ bases[-1] @ inverses[-1]
    grid = np.stack(np.meshgrid(*nodes, indexing="ij"), axis=-1).reshape(-1, len(nodes))
    return np.exp(middle + half * grid), total.ravel()
