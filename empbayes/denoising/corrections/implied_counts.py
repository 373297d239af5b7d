"""Read rates and proportions of small counts as those counts.

An error computed from y is smallest just where y fell short, and zero at a count of zero. No prior makes
normal noise of that size cover, so the formula is run backwards to the count and its exposure.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor
from torch.distributions import constraints

from empbayes._base.arrays import Array, refuse
from empbayes.kernels import CountKernel, deviance, poisson_peak

SMALL = 20  # when nine rows in ten have counts above this, the stated errors do as well


class ScaledCounts(CountKernel):
    """Counts with mean exposure × theta: Poisson if `top` is infinite, else out of exposure × top trials.

    A count of none or all does not show its exposure. That is then gamma distributed about the stated one,
    with the squared coefficient of variation `vagueness`.
    """

    effort = "exposure"

    def __init__(self, top: float, vagueness: float) -> None:
        super().__init__()
        self.top, self.vagueness, self._capped = top, vagueness, math.isfinite(top)
        if self._capped:
            self.support = constraints.interval(0.0, top)  # type: ignore[no-untyped-call]

    def _failures(self, y: Tensor, exposure: Tensor) -> Tensor:
        return (exposure * self.top).round() - y

    def log_constant(self, y: Tensor, exposure: Tensor) -> Tensor:
        if not self._capped:
            return poisson_peak(y)
        failures = self._failures(y, exposure)
        return poisson_peak(y) + poisson_peak(failures) - poisson_peak(y + failures)

    def _at_an_end(self, y: Tensor, exposure: Tensor) -> Tensor:
        return (y == 0) | (self._failures(y, exposure) == 0)

    def log_mass(self, y: Tensor, theta: Tensor, exposure: Tensor) -> Tensor:
        plain = self._plain_mass(y, theta, exposure)
        averaged = (-self.vagueness * plain).log1p() / -self.vagueness
        return averaged.where(self._at_an_end(y, exposure), plain)

    def _plain_mass(self, y: Tensor, theta: Tensor, exposure: Tensor) -> Tensor:
        rest = deviance(self._failures(y, exposure), self.top - theta, exposure) if self._capped else 0
        return deviance(y, theta, exposure) + rest

    def log_zero(self, theta: Tensor, exposure: Tensor) -> Tensor:
        return exposure * (self.top * (-theta / self.top).log1p() if self._capped else -theta)

    def mass_derivatives(self, y: Tensor, theta: Tensor, exposure: Tensor) -> tuple[Tensor, Tensor]:
        first, second = y / theta - exposure, -y / theta**2
        if self._capped:
            down = self._failures(y, exposure) / (self.top - theta)
            first, second = y / theta - down, second - down / (self.top - theta)
        vagueness = self._at_an_end(y, exposure).to(y.dtype) * self.vagueness
        damping = 1 - vagueness * self._plain_mass(y, theta, exposure).clamp(min=-1e300)
        return first / damping, second / damping + vagueness * (first / damping) ** 2

    def variance(self, mean: Array, exposure: Array) -> Array:
        return mean * (1 - mean / (exposure * self.top))

    def draw(self, theta: Array, rng: np.random.Generator, exposure: Array) -> Any:
        if self._capped:
            return rng.binomial(np.rint(exposure * self.top).astype(np.int64), theta / self.top)
        return rng.poisson(exposure * theta)


@dataclass(frozen=True)
class ImpliedCounts:
    top: float  # the largest that y can be: inf for a rate, 1 or 100 for a proportion
    less: int  # 1 if a proportion's error has n − 1 under its root
    exposure: float  # the mean over all rows
    vagueness: float

    @classmethod
    def learn(cls, top: float, less: int, y: Array, se: Array, weights: Array) -> ImpliedCounts | None:
        inside = (_variance(y, top) > 0) & (se > 0)
        sizes = _variance(y[inside], top) / se[inside] ** 2 + less / top
        small = np.quantile(np.minimum(y, top - y)[inside] * sizes, 0.1) <= SMALL
        if (inside.all() and not small) or y.min() < 0 or y.max() > top:
            return None
        size, strength = np.full(len(y), np.median(sizes)), float(np.median(sizes))
        size[inside] = sizes
        for _ in range(20):  # a gamma prior by moments, for the chance of a zero at each exposure
            shares = weights * size / (size + strength)
            mean = np.average(y, weights=shares)
            unit = _variance(mean, top)
            spread = np.average((y - mean) ** 2 - unit / size, weights=shares**2 / weights)
            strength = unit / max(spread, 0.02 * unit / np.median(sizes))
            # Each row with a count stands for those of its size that had none.
            log_none = np.minimum(-min(mean, top - mean) * strength * np.log1p(sizes / strength), -1e-6)
            odds = np.exp(log_none - log_none.max()) / -np.expm1(log_none)
            size[~inside] = np.exp(np.average(np.log(sizes), weights=weights[inside] * odds))
        everyone = weights[inside] / -np.expm1(log_none)
        exposure = np.average(sizes, weights=everyone)
        gap = np.log(exposure) - np.average(np.log(sizes), weights=everyone)
        vagueness = 12 * gap / (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap))  # about the likeliest gamma's
        return cls(top, less, float(exposure), max(float(vagueness), 1e-6))

    def applied(self, y: Array, se: Array) -> dict[str, Any]:
        """The kernel, and its y and exposure."""
        advice = f"The fitted rows were {'rates' if math.isinf(self.top) else 'proportions'}. Check that row."
        refuse((y < 0) | (y > self.top), "y", f"is not between 0 and {self.top:g}", advice, y)
        inside = _variance(y, self.top) > 0
        refuse(inside & (se == 0), "se", "is zero where the count is not", advice, se)
        with np.errstate(all="ignore"):
            size = np.where(inside, _variance(y, self.top) / se**2 + self.less / self.top, self.exposure)
        if math.isfinite(self.top):
            size = np.maximum(np.rint(size * self.top), 1) / self.top
        counts = np.where(np.isfinite(se), np.rint(y * size), np.nan)
        # Rounded figures blur the count, but must not move the rate.
        if math.isinf(self.top):
            size = np.divide(counts, y, out=size, where=counts > 0)
        return {"kernel": ScaledCounts(self.top, self.vagueness), "y": counts, "exposure": size}


def _variance(y: Any, top: float) -> Any:
    """Of one unit of exposure."""
    return y * (1 - y / top)
