"""The effect of a mixture of factor models, under normal noise."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array
from empbayes.kernels.base import Kernel
from empbayes.priors.factor_mixture import FactorMixturePrior
from empbayes.pyro.effect import Effect, Flat, as_array
from empbayes.pyro.factors import Factors
from empbayes.pyro.normal_noise import NormalNoise, require_normal

BLOCK = 2**22  # numbers held at once while drawing from posteriors


class FactorEffect(Effect):
    def __init__(self, prior: FactorMixturePrior, kernel: Kernel) -> None:
        require_normal(kernel, prior.means.shape[1], "a mixture of factor models")
        self.kernel, self.shape, self.magnitude = kernel, prior.shape, float(np.abs(prior.means).max())
        self._prior = prior
        self._kept: dict[torch.device, Factors] = {}

    def _factors(self, device: torch.device) -> Factors:
        if device not in self._kept:
            with torch.inference_mode(False):  # it outlives this call, and may meet autograd
                self._kept[device] = Factors(self._prior, torch.float64, device)
        return self._kept[device]

    def log_density(self, rows: Flat) -> Tensor:
        noise = NormalNoise.of(rows, torch.float64)
        return self._factors(rows.y.device).log_blurred(rows.residuals.double(), noise)

    def posterior_draw(self, rows: Flat, rng: np.random.Generator) -> Array:
        checked = self.kernel.check(
            *replace(rows, y=rows.residuals.reshape(rows.y.shape)).arrays(self.kernel)
        )
        size = max(1, BLOCK // self._prior.numbers_per_row(self.kernel))
        blocks = (checked.take(slice(start, start + size)) for start in range(0, len(checked), size))
        posteriors = (self._prior.update(self.kernel, block, None, rows.y.device) for block in blocks)
        return np.concatenate([block.draws(1, rng)[:, 0] for block in posteriors])

    def prior_draw(self, rows: Flat, rng: np.random.Generator) -> Array:
        theta = self._factors(rows.y.device).sample((len(rows.y),)).reshape(len(rows.y), -1)
        return np.asarray(as_array(theta if rows.shift is None else theta + rows.shift))
