"""A prior moved and stretched, the same for all rows or for each its own: theta = location + scale × tau."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Index, as_floats, frozen, refuse
from empbayes._base.errors import InputError
from empbayes.kernels import Kernel, Likelihood
from empbayes.numerics import Box, RowPosteriors
from empbayes.priors.base import Prior, common_rows
from empbayes.priors.parameters import Parameters


class ShiftedPrior(Prior):
    """tau has the prior `base`. `location` and `scale` are both (rows or 1, d)."""

    def __init__(self, base: Prior, location: Any, scale: Any) -> None:
        self.base, self.shape = base, base.shape
        self.kernel, self.is_location = base.kernel, base.is_location
        given = location, scale
        location, scale = self._table("location", location), self._table("scale", scale)
        refuse(~np.isfinite(location), "location", "is not finite", "Give a number.", location)
        refuse(~((scale > 0) & (scale < np.inf)), "scale", "is not above zero", "A scale must be.", scale)
        self.rows = common_rows(base, location, scale)
        self._parameters = Parameters((location, given[0]), (scale, given[1]))
        self.location, self.scale = map(frozen, np.broadcast_arrays(location, scale))
        self.requires_grad = base.requires_grad or self._parameters.requires_grad

    def _table(self, name: str, given: Any) -> Array:
        values, dimension = as_floats(name, given), math.prod(self.shape)
        if values.ndim == 0:
            return np.full((1, dimension), values)
        if values.ndim > 2 or (values.shape[-1] != dimension and (values.ndim, dimension) != (1, 1)):
            raise InputError(f"{name} has shape {values.shape}. It must be a number or (rows, {dimension}).")
        return values.reshape(-1, dimension)

    def part(self, index: Index | slice) -> ShiftedPrior:
        if self.rows == 1:
            return self
        frame = (values[index] if len(values) > 1 else values for values in self._frame(torch.device("cpu")))
        return ShiftedPrior(self.base.part(index), *frame)

    def _frame(self, device: torch.device, dtype: torch.dtype = torch.float64) -> list[Tensor]:
        return list(torch.broadcast_tensors(*self._parameters.on(device, dtype)))  # type: ignore[no-untyped-call]

    def _shifted(self, likelihood: Likelihood) -> Likelihood:
        if not likelihood.link.is_identity:
            raise InputError("A shifted prior takes only additive noise whose size is se.")
        return likelihood.shifted(*self._frame(likelihood.device, likelihood.dtype))

    def numbers_per_row(self, kernel: Kernel) -> int:
        return self.base.numbers_per_row(kernel)

    def log_marginal(self, likelihood: Likelihood) -> Tensor:
        return self.base.log_marginal(self._shifted(likelihood))

    def update(self, likelihood: Likelihood) -> RowPosteriors:
        location, scale = (values.detach().numpy() for values in self._frame(torch.device("cpu")))
        return ShiftedPosteriors(self.base.update(self._shifted(likelihood)), location, scale)

    def log_density(self, theta: Tensor) -> Tensor:
        location, scale = self._frame(theta.device, theta.dtype)
        return self.base.log_density((theta - location) / scale) - scale.log().sum(dim=1)

    @property
    def box(self) -> Box:
        low, high = (self.location + self.scale * end for end in (self.base.box.low, self.base.box.high))
        return Box(low[0], high[0]) if self.rows == 1 else Box(low, high)

    @property
    def atom_share(self) -> float:
        return self.base.atom_share

    def as_atoms(self, device: torch.device) -> tuple[Tensor, Tensor]:
        (atoms, weights), (location, scale) = self.base.as_atoms(device), self._frame(device)
        return (location[:, None] + scale[:, None] * atoms).squeeze(0), weights

    def __repr__(self) -> str:
        return f"ShiftedPrior({self.base!r}, for {self.rows:,} row(s))"


@dataclass(frozen=True)
class ShiftedPosteriors(RowPosteriors):
    inner: RowPosteriors
    location: Array
    scale: Array

    def moments(self) -> tuple[Array, Array]:
        mean, variance = self.inner.moments()
        return self.location + self.scale * mean, self.scale**2 * variance

    def cov(self) -> Array:
        return self.inner.cov() * self.scale[:, :, None] * self.scale[:, None]

    def sides(self, cuts: Array) -> Array:
        return self.inner.sides((cuts - self.location) / self.scale)

    def quantile(self, level: float) -> Array:
        return self.location + self.scale * self.inner.quantile(level)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        return self.location[:, None] + self.scale[:, None] * self.inner.draws(count, rng)
