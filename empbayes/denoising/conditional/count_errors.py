"""Steadier errors for rates and proportions of small counts.

An error computed from y is smallest just where y fell short, and zero at a count of zero. So each is
recomputed at the row's posterior mean under a gamma or beta prior fitted by moments.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from empbayes.arrays import Array

SMALL = 25  # when nine rows in ten have counts above this, the stated errors do as well


@dataclass(frozen=True)
class CountErrors:
    top: float  # the largest that y can be: inf for a rate, 1 or 100 for a proportion
    mean: float
    strength: float  # the prior is worth this much exposure, or so many trials
    empty: float  # the likely exposure of a row whose count is zero, which its error cannot show
    most: float  # the largest exposure seen

    @classmethod
    def learn(cls, top: float, y: Array, se: Array, weights: Array) -> CountErrors | None:
        inside = (_variance(y, top) > 0) & (se > 0)
        sizes = _variance(y[inside], top) / se[inside] ** 2
        counts = np.minimum(y, top - y)[inside] * sizes
        if inside.all() and np.quantile(counts, 0.1) > SMALL:
            return None
        size = np.full(len(y), np.median(sizes))
        size[inside], mean, strength = sizes, 0.0, float(np.median(sizes))
        for _ in range(8):
            shares = weights * size / (size + strength)
            mean = float(np.average(y, weights=shares))
            unit = float(_variance(np.array(mean), top))
            spread = np.average((y - mean) ** 2 - unit / size, weights=shares**2 / weights)
            strength = unit / max(spread, 0.02 * unit / np.median(sizes))
            # Each row with a count stands for those of its size that had none.
            log_none = np.minimum(-min(mean, top - mean) * strength * np.log1p(sizes / strength), -1e-6)
            odds = np.exp(log_none - log_none.max()) / -np.expm1(log_none)
            size[~inside] = empty = np.exp(np.average(np.log(sizes), weights=weights[inside] * odds))
        return cls(top, mean, strength, float(empty), float(sizes.max()))

    def applied(self, y: Array, se: Array) -> Array:
        """Rows that cannot be such counts keep their errors."""
        with np.errstate(all="ignore"):
            # A zero's error is often floored at about that of one count, which does show its exposure.
            floored = np.where(se * self.most > 0.3, 1 / se, self.empty)
            size = np.where(_variance(y, self.top) > 0, _variance(y, self.top) / se**2, floored)
            likely = (self.mean * self.strength + y * size) / (self.strength + size)
            errors = np.sqrt(_variance(likely, self.top) / size)
        return np.where((y >= 0) & (y <= self.top) & np.isfinite(errors) & np.isfinite(se), errors, se)


def _variance(y: Array, top: float) -> Array:
    """Of one unit of exposure."""
    return y * (1 - y / top)
