"""Overdispersed counts: y has mean m = exposure × theta and variance m + dispersion × m²."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from empbayes.data import Array, refuse
from empbayes.kernels import CountKernel, power_growth

LEAST_DISPERSION = 1e-7  # the log-gamma terms cancel below it, so less counts as this much


class NegativeBinomial(CountKernel):
    """Counts with rate theta for each unit of `exposure`, and a known `dispersion`."""

    effort = "exposure"
    nuisance = "dispersion", "dispersion"

    def log_constant(self, y: Tensor, dispersion: Tensor, exposure: Any = 1.0) -> Tensor:
        size = _size(dispersion)
        return torch.lgamma(y + size) - torch.lgamma(size) - torch.lgamma(y + 1)

    def log_mass(self, y: Tensor, theta: Tensor, dispersion: Tensor, exposure: Tensor) -> Tensor:
        size = _size(dispersion)
        odds = theta * (exposure / size)
        return torch.addcmul(-size * odds.log1p(), y, odds.reciprocal().log1p(), value=-1)

    def log_zero(self, theta: Tensor, dispersion: Tensor, exposure: Tensor) -> Tensor:
        return -_size(dispersion) * (theta * (exposure / _size(dispersion))).log1p()

    def mass_derivatives(
        self, y: Tensor, theta: Tensor, dispersion: Tensor, exposure: Tensor
    ) -> tuple[Tensor, Tensor]:
        size = _size(dispersion)
        shifted = theta + size / exposure
        up, down = y / theta, (y + size) / shifted
        return up - down, down / shifted - up / theta

    def log_growth(
        self, y: Tensor, low: Tensor, high: Tensor, v: Tensor, dispersion: Tensor, exposure: Tensor
    ) -> Tensor:
        # This bounds (t / (t + shift)) ** y. The factor (t + shift) ** -size only shrinks off the real line.
        return power_growth(y, low, v) - power_growth(y, low + _size(dispersion) / exposure, v)

    def variance(self, mean: Array, dispersion: Array, exposure: Array) -> Array:
        return mean + dispersion * mean**2

    def check_values(self, y: Array, **columns: Array) -> None:
        values = columns["dispersion"]
        refuse(
            (values < 0) | np.isinf(values),
            "dispersion",
            "is negative or infinite",
            "It must be zero or more.",
            values,
        )
        super().check_values(y, **columns)

    def draw(self, theta: Array, rng: np.random.Generator, dispersion: Array, exposure: Any = 1.0) -> Any:
        size = 1 / np.maximum(dispersion, LEAST_DISPERSION)
        return rng.poisson(rng.gamma(size, exposure * theta / size))


def _size(dispersion: Tensor) -> Tensor:
    return 1 / dispersion.clamp(min=LEAST_DISPERSION)
