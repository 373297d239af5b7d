"""Counts of events: y ~ Poisson(exposure × theta)."""

from typing import Any

import numpy as np
from torch import Tensor

from empbayes.data import Array
from empbayes.kernels import CountKernel, deviance, poisson_peak, power_growth

LARGEST = 200.0  # the cap on a log rate, which keeps the rate's square finite


class Poisson(CountKernel):
    """Counts with rate theta for each unit of `exposure`."""

    effort = "exposure"

    def log_constant(self, y: Tensor, exposure: Any = 1.0) -> Tensor:
        return poisson_peak(y)

    def log_mass(self, y: Tensor, theta: Tensor, exposure: Tensor) -> Tensor:
        return deviance(y, theta, exposure)

    def log_zero(self, theta: Tensor, exposure: Tensor) -> Tensor:
        return -exposure * theta

    def mass_derivatives(self, y: Tensor, theta: Tensor, exposure: Tensor) -> tuple[Tensor, Tensor]:
        ratio = y / theta
        return ratio - exposure, ratio / -theta

    def on_line(self, y: Tensor, u: Tensor, exposure: Any = 1.0) -> Tensor | None:
        if self.truncated:
            return None
        return (y * u).sub_(u.clamp(max=LARGEST).exp() * exposure)

    def line_derivatives(self, y: Tensor, u: Tensor, exposure: Any = 1.0) -> tuple[Tensor, Tensor]:
        mean = u.clamp(max=LARGEST).exp_().mul_(exposure)
        return y - mean, -mean

    def log_growth(self, y: Tensor, low: Tensor, high: Tensor, v: Tensor, exposure: Tensor) -> Tensor:
        return power_growth(y, low, v)

    def variance(self, mean: Array, exposure: Array) -> Array:
        return mean

    def draw(self, theta: Array, rng: np.random.Generator, exposure: Any = 1.0) -> Any:
        return rng.poisson(exposure * theta)
