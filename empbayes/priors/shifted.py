"""A prior moved and stretched, the same for all rows or for each its own: theta = location + scale × tau."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Index, Mask, as_floats, frozen, refuse
from empbayes._base.errors import InputError
from empbayes.data.rows import Rows, take
from empbayes.priors.base import Prior
from empbayes.priors.row_posteriors import RowPosteriors

if TYPE_CHECKING:
    from empbayes.kernels.base import Kernel


class ShiftedPrior(Prior):
    """tau has the prior `base`. `location` and `scale` are both (rows or 1, d)."""

    def __init__(self, base: Prior, location: Any, scale: Any) -> None:
        self.base, self.shape = base, base.shape
        self.kernel, self.is_location = base.kernel, base.is_location
        location, scale = self._table("location", location), self._table("scale", scale)
        refuse(~np.isfinite(location), "location", "is not finite", "Give a number.", location)
        refuse(~((scale > 0) & (scale < np.inf)), "scale", "is not above zero", "A scale must be.", scale)
        if len(location) != len(scale) and 1 not in (len(location), len(scale)):
            raise InputError(f"location has {len(location):,} rows and scale {len(scale):,}.")
        self.location, self.scale = map(frozen, np.broadcast_arrays(location, scale))

    def _table(self, name: str, given: Any) -> Array:
        values, dimension = as_floats(name, given), math.prod(self.shape)
        if values.ndim == 0:
            return np.full((1, dimension), values)
        if values.ndim > 2 or (values.shape[-1] != dimension and (values.ndim, dimension) != (1, 1)):
            raise InputError(f"{name} has shape {values.shape}. It must be a number or (rows, {dimension}).")
        return values.reshape(-1, dimension)

    def part(self, index: Index | slice, rows: int) -> ShiftedPrior:
        if len(self.location) not in (1, rows):
            raise InputError(f"This prior was given {len(self.location):,} rows, but y has {rows:,}.")
        part = copy.copy(self)
        part.location, part.scale = take(self.location, index, rows), take(self.scale, index, rows)
        return part

    def numbers_per_row(self, kernel: Kernel) -> int:
        return self.base.numbers_per_row(kernel)

    def update(self, kernel: Kernel, rows: Rows, seen: Mask | None, device: torch.device) -> RowPosteriors:
        inner = self.base.update(kernel, standardised(rows, self.location, self.scale), seen, device)
        counted = _observed(rows, self.scale.shape[1]) & (True if seen is None else seen[:, None])
        return _Shifted(inner, self.location, self.scale, (np.log(self.scale) * counted).sum(axis=1))

    def to_pyro(self, dtype: torch.dtype | None = None, device: Any = None) -> Any:
        from empbayes.pyro.shifted import shifted

        return shifted(self, dtype, device)

    def __repr__(self) -> str:
        return f"ShiftedPrior({self.base!r}, for {len(self.location):,} row(s))"


def standardised(rows: Rows, location: Array, scale: Array) -> Rows:
    """The same rows as looks at tau. Their noise must be additive, with its size in `se`."""
    columns = dict(rows.columns)
    if "se" in columns:
        columns["se"] = columns["se"] / (scale if columns["se"].ndim == 2 else scale[:, 0])
    else:
        for axis in range(scale.shape[1]):  # one kernel for each coordinate
            if f"{axis} se" not in columns:
                raise InputError("A shifted prior takes only additive noise whose size is se.")
            columns[f"{axis} y"] = (columns[f"{axis} y"] - location[:, axis]) / scale[:, axis]
            columns[f"{axis} se"] = columns[f"{axis} se"] / scale[:, axis]
    y = ((rows.y.reshape(len(rows), -1) - location) / scale).reshape(rows.y.shape)
    return Rows(y, columns, rows.weights, None if rows.known is None else (rows.known - location) / scale)


def _observed(rows: Rows, dimension: int) -> Mask:
    """(rows or 1, d): the coordinates that a row's density is over."""
    if "se" in rows.columns:
        noisy = np.isfinite(rows.columns["se"]).reshape(-1, dimension)
        return noisy if rows.known is None else noisy | ~np.isnan(rows.known)
    seen = [rows.columns.get(f"{axis} seen", np.ones(len(rows))) for axis in range(dimension)]
    return np.column_stack(seen) > 0


@dataclass(frozen=True)
class _Shifted(RowPosteriors):
    inner: RowPosteriors
    location: Array
    scale: Array
    log_stretch: Array

    @property
    def log_marginal(self) -> Tensor:
        values = self.inner.log_marginal
        return values - values.new_tensor(self.log_stretch)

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
