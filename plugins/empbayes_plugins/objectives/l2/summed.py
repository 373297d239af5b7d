"""The overlap of any additive or count noise on a line, as a sum over values of y."""

from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import torch

import empbayes as eb
from empbayes.data import Array, Rows, matching_points
from empbayes.kernels import CountKernel, Evaluator, is_additive
from empbayes.numerics import cell_labels, distinct_labels, one_of_each
from empbayes.priors import DiscretePrior
from empbayes.solver import BlockPasses, PerRow
from empbayes_plugins.objectives.l2.overlap import Overlap, with_floored_errors

if TYPE_CHECKING:
    from empbayes.kernels import Kernel

MAX_NODES = 3_000_000
FEW_SETTINGS = 30  # with more distinct values of the noise columns, they are binned
NOISE_BIN = 0.15  # in the logarithm of a column
STEP, KINKED_STEP = 0.2, 0.02  # in noise widths


class SummedOverlap(Overlap):
    """Q is computed as a pass over synthetic rows: each setting of the noise with each node in y."""

    def __init__(self, kernel: Kernel, rows: Rows, device: torch.device) -> None:
        on_line = rows.y.ndim == 1 and kernel.theta_shape(rows.y) == ()
        self.by_peak = on_line and is_additive(kernel, rows, device)
        counts = on_line and kernel.discrete is not False and bool((rows.y == np.abs(np.rint(rows.y))).all())
        if not (self.by_peak or counts):
            raise eb.InputError(
                'Objective "l2" takes normal noise or, on a line, additive noise or counts. Use "likelihood".'
            )
        self.rows = rows = with_floored_errors(rows) if self.by_peak and "se" in rows.columns else rows
        settings, parts, size = _settings(rows), [], 0
        for index in range(len(settings)):
            noise = settings.take(slice(index, index + 1))
            if self.by_peak:
                y, lengths = _nodes(kernel, rows, noise, device)
            else:
                y, lengths = (
                    kernel.outcomes(rows, noise.columns)
                    if isinstance(kernel, CountKernel)
                    else _plain_counts(rows)
                )
            if (size := size + len(y)) > MAX_NODES:
                raise eb.InputError(
                    f'Objective "l2" needs over {MAX_NODES:,} values of y for these rows. Use "likelihood".'
                )
            parts.append((np.full(len(y), index), y, lengths * noise.weights))
        which, y, weights = map(np.concatenate, zip(*parts, strict=True))
        self._total = float(weights.sum())
        located = np.zeros((len(y), 1)), rows.widths.min(axis=0, keepdims=True)
        self._passes = BlockPasses(
            kernel, Rows(y, settings.take(which).columns, weights, None, located), device
        )
        self._divisor = lru_cache(maxsize=4)(self._one_over_marginal)

    def _one_over_marginal(self, prior: DiscretePrior) -> PerRow:
        return self._passes.each(torch.neg, self._passes.log_marginal(prior))

    def heights(self, points: Array, prior: DiscretePrior) -> Array:
        return self._total * self._passes.heights(points, self._divisor(prior))

    def slopes(self, points: Array, prior: DiscretePrior) -> tuple[Array, Array, Array]:
        value, gradient, hessian, _ = self._passes.slopes(points, self._divisor(prior))
        return self._total * value, self._total * gradient, self._total * hessian

    def gram(self, points: Array, directions: Array) -> Array:
        # The products are scaled to be near one, since the pass drops those that are far smaller.
        scale = float(
            np.sqrt(self.heights(points[:1], DiscretePrior.on(points[:1], np.ones(1)))[0] / self._total)
        )
        divisor = self._passes.each(lambda zero: zero + np.log(scale), self._passes.zeros)
        return self._total * scale**2 * self._passes.gram(points, directions, divisor)[1]


def _settings(rows: Rows) -> Rows:
    """The distinct settings of the noise with their shares or, if they are many, Gauss points among them."""
    varying = {name: values for name, values in rows.columns.items() if len(values) > 1}
    shares = rows.weights / rows.weights.sum()
    table = np.column_stack([*varying.values()]) if varying else np.zeros((len(rows), 1))
    labels = distinct_labels(table)
    table, shares = table[one_of_each(labels)], np.bincount(labels, shares).astype(np.float64)
    if len(table) > FEW_SETTINGS and (table > 0).all() and (table != np.rint(table)).any(axis=0).all():
        table, shares = matching_points(
            np.log(table), shares, cell_labels(np.floor(np.log(table) / NOISE_BIN))
        )
        table = np.exp(table)
    columns: Mapping[str, Array] = {**rows.columns, **dict(zip(varying, table.T, strict=False))}
    return Rows(np.zeros(len(table)), columns, shares)


def _nodes(kernel: Kernel, rows: Rows, noise: Rows, device: torch.device) -> tuple[Array, Array]:
    """A trapezoid rule for additive noise, over its height: even across the rows, then ever wider."""
    lags = np.append(
        0, np.outer([-1, 1], np.geomspace(rows.widths.min() / 100, rows.widths.max() * 100, 600))
    )
    offset = float((rows.y - rows.centres[:, 0]).mean())
    shape = Evaluator(kernel, noise, device).total(-(lags + offset)[:, None, None])[:, 0]
    shape = np.nan_to_num(shape, nan=-np.inf, neginf=-np.inf)
    at = np.sort(lags[shape > shape.max() - 0.5])
    width = (at[-1] - at[0]) / 2
    alone = Rows(np.zeros(1), noise.columns, np.ones(1))
    close = np.linspace(at[0], at[-1], 2001)
    peak = max(Evaluator(kernel, alone, device).total(-(close + offset)[:, None, None]).max(), shape.max())
    half, middle = np.ptp(rows.y) / 2 + 8 * width, (rows.y.max() + rows.y.min()) / 2
    step = (STEP if kernel.smooth is not False else KINKED_STEP) * width
    u = step * np.arange(-(count := int(min((half + 40 * width) / step, MAX_NODES))), count + 1)
    up, down = (np.exp((side * u - half) / (2 * width)) for side in (1, -1))
    return middle + u + 2 * width * (up - down), step * (1 + up + down) * np.exp(-peak)


def _plain_counts(rows: Rows) -> tuple[Array, Array]:
    y = np.arange(min(4 * rows.y.max() + 100, MAX_NODES + 1))
    return y, np.ones(len(y))
