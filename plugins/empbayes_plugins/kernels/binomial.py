"""Counts of successes: y ~ Binomial(trials, theta)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import constraints

from empbayes.data import Array, refuse
from empbayes.kernels import CountKernel, check_counts, deviance, poisson_peak, power_growth


class Binomial(CountKernel):
    """Successes in a number of `trials`, each with chance theta.

    Successes and failures are two Poisson counts given their sum, which keeps huge counts accurate.
    """

    support = constraints.unit_interval
    effort = "trials"

    def log_constant(self, y: Tensor, trials: Tensor) -> Tensor:
        return poisson_peak(y) + poisson_peak(trials - y) - poisson_peak(trials)

    def log_mass(self, y: Tensor, theta: Tensor, trials: Tensor) -> Tensor:
        return deviance(y, theta, trials) + deviance(trials - y, 1 - theta, trials)

    def log_zero(self, theta: Tensor, trials: Tensor) -> Tensor:
        return trials * (-theta).log1p()

    def mass_derivatives(self, y: Tensor, theta: Tensor, trials: Tensor) -> tuple[Tensor, Tensor]:
        up, down, failures = 1 / theta, 1 / (1 - theta), trials - y
        return (y * up).addcmul_(failures, -down), (y * -(up**2)).addcmul_(failures, -(down**2))

    def on_line(self, y: Tensor, u: Tensor, trials: Tensor) -> Tensor | None:
        if self.truncated:
            return None
        # The plain form is much quicker, but would underflow.
        log_chance = u.sigmoid().log() if u.min() > -300 else torch.nn.functional.logsigmoid(u)
        return ((y - trials) * u).addcmul_(trials, log_chance)

    def line_derivatives(self, y: Tensor, u: Tensor, trials: Tensor) -> tuple[Tensor, Tensor]:
        chance = u.sigmoid()
        return torch.addcmul(y, trials, chance, value=-1), (chance - 1).mul_(chance).mul_(trials)

    def log_growth(self, y: Tensor, low: Tensor, high: Tensor, v: Tensor, trials: Tensor) -> Tensor:
        return power_growth(y, low, v) + power_growth(trials - y, 1 - high, v)

    def variance(self, mean: Array, trials: Array) -> Array:
        return mean * (1 - mean / trials)

    def most(self, noise: Mapping[str, Array]) -> float:
        return float(noise["trials"][0])

    def check_values(self, y: Array, **columns: Array) -> None:
        check_counts("trials", columns["trials"])
        refuse(y > columns["trials"], "y", "is above trials", "Successes cannot outnumber trials.", y)
        super().check_values(y, **columns)

    def draw(self, theta: Array, rng: np.random.Generator, trials: Array) -> Any:
        return rng.binomial(np.asarray(trials, np.int64), theta)
