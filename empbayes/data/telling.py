"""Sample rows so that the few which stand out are all kept, each with the weight that it stands for."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc, ndtr

from empbayes._base.arrays import Array, Index
from empbayes.data.rows import Rows
from empbayes.numerics import typical

LEADING = 3  # directions of the rows' covariance, along which small effects in many coordinates add up
BY_CHANCE, MOST_TELLING = 0.05, 0.25  # of a sample: the rows sure to be kept if none stands out, and at most
CLIP = 4.0  # in robust sds, so that the rows which stand out do not hide themselves in the covariance


class Telling:
    """`expected` is how many rows would lie as far out as each one, if all were from one normal."""

    def __init__(self, rows: Rows, rng: np.random.Generator) -> None:
        self._rows, self._offset = rows, rng.random()
        z = (rows.centres - typical(rows.centres)) / rows.widths
        z = (z / np.maximum(1.48 * typical(np.abs(z)), 1)).clip(-1e50, 1e50)
        clipped, dimension = z.clip(-CLIP, CLIP), z.shape[1]
        values, vectors = np.linalg.eigh(clipped.T @ clipped / len(z))
        white = z @ (vectors / np.sqrt(np.maximum(values, 0.01)))
        squares = np.vecdot(white, white)
        along, alone = np.abs(white[:, -LEADING:]).max(axis=1), np.abs(z).max(axis=1)
        chances = [chdtrc(dimension, squares), 2 * LEADING * ndtr(-along), 2 * dimension * ndtr(-alone)]
        self.expected: Array = len(z) * np.min(chances, axis=0)
        self.order: Index = np.lexsort([-squares, self.expected])

    @property
    def outlying(self) -> int:
        """How many rows lie so far out that chance would give none in 19 tables of 20."""
        return int((self.expected < 0.05).sum())

    def sample(self, count: int) -> Rows:
        """About `count` rows, those that stand out most first. Their weights add up as those of all do."""
        rows, order = self._rows, self.order
        if len(rows) <= count:
            return rows.take(order)
        ranks, weights = np.arange(1, len(rows) + 1), rows.weights[order]
        telling = BY_CHANCE * count / (self.expected[order] + 1e-9)
        telling = np.minimum(telling, (MOST_TELLING * count / ranks) ** 2)
        low, high = 0.0, count / weights.min()
        for _ in range(60):
            scale = np.sqrt(low * high) if low else count / weights.sum() / 4
            chances = np.maximum(telling, scale * weights).clip(max=1)
            if abs(excess := chances.sum() - count) < 0.01 * count:
                break
            low, high = (low, scale) if excess > 0 else (scale, high)
        # Taken evenly along that order, the sample's spread is very nearly that of all the rows.
        taken = np.diff(np.floor(self._offset + chances.cumsum()), prepend=0) > 0
        return replace(rows.take(order[taken]), weights=weights[taken] / chances[taken])
