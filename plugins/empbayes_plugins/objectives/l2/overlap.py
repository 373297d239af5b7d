"""Inner products of noise densities: Q(s, t) = mean_i c_i ∫ p_i(y | s) p_i(y | t) dy.

The L2 objective needs them. c_i is one over the height of row i's likelihood, so that a precise row
counts no more than a vague one.
"""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from empbayes.data import Array, Rows
from empbayes.priors import DiscretePrior

FLOOR_RATIO = 20  # no standard error counts as more than this many times smaller than the rows' scale


class Overlap(ABC):
    rows: Rows  # the rows that Q describes, and that the objective must match
    by_peak = True  # whether c_i is as above; for counts, where the height depends on y, it is one

    @abstractmethod
    def heights(self, points: Array, prior: DiscretePrior) -> Array:
        """The mean of Q(t, atom) over the prior, at each point t."""

    @abstractmethod
    def slopes(self, points: Array, prior: DiscretePrior) -> tuple[Array, Array, Array]:
        """The heights with their gradients and Hessians."""

    @abstractmethod
    def gram(self, points: Array, directions: Array) -> Array:
        """Q between the points and their derivatives, laid out as by `Passes.gram`."""


class AdditiveOverlap(Overlap):
    """For additive noise, where Q(s, t) = q(s − t)."""

    PAIRS_AT_ONCE = 1 << 16

    @abstractmethod
    def at_lags(self, lags: Array, derivatives: bool) -> tuple[Array, ...]:
        """q at each of (m, d) lags and, if asked, its gradient and Hessian."""

    def _between(self, points: Array, others: Array, derivatives: bool) -> list[Array]:
        lags = (points[:, None] - others).reshape(-1, points.shape[1])
        parts = self.at_lags(lags, derivatives)
        return [part.reshape(len(points), len(others), *part.shape[1:]) for part in parts]

    def _mixed(self, points: Array, prior: DiscretePrior, derivatives: bool) -> list[Array]:
        step = max(1, self.PAIRS_AT_ONCE // prior.points.size)
        if len(points) > step:
            tiles = [
                self._mixed(points[i : i + step], prior, derivatives) for i in range(0, len(points), step)
            ]
            return [np.concatenate(part) for part in zip(*tiles, strict=True)]
        parts = self._between(-prior.points, -points, derivatives)
        return [(prior.weights @ part.reshape(len(prior), -1)).reshape(part.shape[1:]) for part in parts]

    def heights(self, points: Array, prior: DiscretePrior) -> Array:
        return self._mixed(points, prior, False)[0]

    def slopes(self, points: Array, prior: DiscretePrior) -> tuple[Array, Array, Array]:
        value, gradient, hessian = self._mixed(points, prior, True)
        return value, gradient, hessian

    def gram(self, points: Array, directions: Array) -> Array:
        movable, axes = directions.shape[:2]
        count = len(points)
        gram = np.empty((count + movable * axes,) * 2)
        step = max(1, self.PAIRS_AT_ONCE // points.size)
        for start in range(0, count, step):
            tile = slice(start, min(start + step, count))
            own = directions[tile]
            parts = self._between(points[tile], points, own.size > 0)
            gram[tile, :count] = parts[0]
            if own.size:
                rows = slice(count + start * axes, count + (start + len(own)) * axes)
                gram[rows, :count] = (own @ parts[1][: len(own)].mT).reshape(-1, count)
                curvatures = -own[:, None] @ parts[2][: len(own), :movable] @ directions.mT
                gram[rows, count:] = curvatures.transpose(0, 2, 1, 3).reshape(-1, movable * axes)
        gram[:count, count:] = gram[count:, :count].T
        return gram


def with_floored_errors(rows: Rows) -> Rows:
    """The rows with each `se` raised to a twentieth of the smaller of two scales: the median `se`, and the
    spread of the most precise tenth of the rows.

    A row far more precise than that penalises every atom's height at its own tiny scale, and the optimum
    would split each atom into hundreds.
    """
    se = rows.columns["se"]
    if se.max() <= FLOOR_RATIO * se.min():
        return rows
    floors = []
    for y, errors in zip(rows.y.reshape(len(rows), -1).T, se.reshape(len(se), -1).T, strict=True):
        seen = np.isfinite(errors)
        if len(errors) == 1 or not seen.any():
            floors.append(0.0)
            continue
        y, errors, weights = y[seen], errors[seen], rows.weights[seen]
        tenth, median = np.quantile(errors, [0.1, 0.5], weights=weights, method="inverted_cdf")
        precise = errors <= max(tenth, np.unique(errors)[:5].max())
        y, weights = y[precise], weights[precise]
        spread = np.average((y - np.average(y, weights=weights)) ** 2 + errors[precise] ** 2, weights=weights)
        floors.append(min(median, np.sqrt(spread)) / FLOOR_RATIO)
    columns = {**rows.columns, "se": np.maximum(se, np.reshape(floors, se.shape[1:]))}
    return replace(rows, columns=columns, located=(rows.centres, np.maximum(rows.widths, floors)))
