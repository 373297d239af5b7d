"""Sign and null figures, one coordinate at a time."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from empbayes.arrays import Array
from empbayes.denoising.law import Law, Updated
from empbayes.prior import DiscretePrior


class Signs:
    """From one law for all the coordinates, or one for each. Arrays are (rows, d)."""

    def __init__(self, laws: Sequence[Law], null: Array, weights: Array) -> None:
        self._laws, self.null, self._weights = laws, null, weights
        self._nulls = np.split(null, len(laws))

    @cached_property
    def _sides(self) -> Array:
        return np.concatenate(
            [law.sides(null) for law, null in zip(self._laws, self._nulls, strict=True)], axis=2
        )

    @cached_property
    def lfsr(self) -> Array:
        below, at, above = self._sides
        return np.asarray(np.minimum(np.minimum(below, above) + at, 1))

    @property
    def lfdr(self) -> Array:
        return np.asarray(self._sides[1])

    @property
    def null_share(self) -> Array:
        return np.asarray(np.average(self.lfdr, axis=0, weights=self._weights))

    def running_mean(self, rates: Array) -> Array:
        """For each row, the mean rate among the rows whose rate is no higher."""
        means = np.empty(rates.shape)
        weights = np.maximum(self._weights, 1e-100)
        for column, result in zip(rates.T, means.T, strict=True):
            order = np.argsort(column)
            ordered = column[order]
            running = np.cumsum(ordered * weights[order]) / np.cumsum(weights[order])
            result[order] = np.minimum(running[np.searchsorted(ordered, ordered, "right") - 1], ordered)
        return means

    def density_ratio(self) -> Array:
        """min(1, p(y | null) / f(y)), a bound on the local false discovery rate at any null share."""
        ratios = []
        for law, null in zip(self._laws, self._nulls, strict=True):
            assert isinstance(law, Updated)
            point = Updated(
                DiscretePrior(null.reshape(1, *law.shape), [1]), law.data, torch.device(law.device)
            )
            ratio = np.exp(np.minimum(point.log_marginal() - law.log_marginal(), 0))[:, None] * np.ones(
                len(null)
            )
            ratios.append(law.exactly(ratio, 1.0 * (law.known == null)))
        return np.concatenate(ratios, axis=1)
