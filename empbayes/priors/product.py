"""A prior whose coordinates are independent, and the posteriors that it gives."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Mask
from empbayes._base.errors import InputError
from empbayes.data.labels import Labels
from empbayes.data.rows import Rows
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.normal_noise import Table
from empbayes.priors.base import Prior
from empbayes.priors.posteriors import Updated
from empbayes.priors.propagation import decoupled
from empbayes.priors.row_posteriors import RowPosteriors

if TYPE_CHECKING:
    from empbayes.kernels.base import Kernel


class ProductPrior(Prior):
    """`parts` has a prior of a number for each coordinate."""

    def __init__(self, parts: Sequence[Prior], kernel: Kernel | None = None) -> None:
        if not len(parts) or not all(isinstance(part, Prior) and part.shape == () for part in parts):
            raise InputError("A product needs a prior of a single number for each coordinate.")
        self.parts, self.shape, self.kernel = tuple(parts), (len(parts),), kernel

    def numbers_per_row(self, kernel: Kernel) -> int:
        return len(self.parts) + max(part.numbers_per_row(kernel) for part in self.parts)

    def update(self, kernel: Kernel, rows: Rows, seen: Mask | None, device: torch.device) -> RowPosteriors:
        def alone(rows: Rows, seen: Mask | None) -> ProductPosteriors:
            return ProductPosteriors(self.parts, kernel, rows, seen, device)

        noise = kernel.normal_noise(rows)
        if noise is None or noise[1] is None:
            return alone(rows, seen)

        def checked(y: Array, se: Array) -> Rows:
            return replace(kernel.check(y, {"se": se}), known=rows.known)

        table = Table.of(kernel, replace(rows, known=None), seen, device)
        y, se, correction = decoupled(table, lambda y, se: alone(checked(y, se), None).moments())
        return ProductPosteriors(self.parts, kernel, checked(y, se), None, device, correction)

    def to_pyro(self, dtype: torch.dtype | None = None, device: Any = None) -> Any:
        from empbayes.pyro.product import product

        return product(self, dtype, device)

    def __repr__(self) -> str:
        return f"ProductPrior({len(self.parts)} coordinates)"


class ProductPosteriors(RowPosteriors):
    def __init__(
        self,
        parts: Sequence[Prior],
        kernel: Kernel,
        rows: Rows,
        seen: Mask | None,
        device: torch.device,
        correction: Tensor | float = 0.0,
    ) -> None:
        whole = Dataset(kernel, rows, (len(parts),), np.ones(len(rows), bool), Labels())
        self._laws = [
            Updated(part, replace(data, theta_shape=(), noisy=data.noisy & (seen is None or seen)), device)
            for part, data in zip(parts, whole.coordinates(), strict=True)
        ]
        self._correction = correction

    def _blocks(self) -> Iterator[RowPosteriors]:
        return (law.block(slice(0, law.rows)) for law in self._laws)

    @cached_property
    def log_marginal(self) -> Tensor:
        return torch.stack([block.log_marginal for block in self._blocks()]).sum(dim=0) + self._correction

    def moments(self) -> tuple[Array, Array]:
        means, variances = np.concatenate([block.moments() for block in self._blocks()], axis=2)
        return means, variances

    def cov(self) -> Array:
        return self.moments()[1][:, :, None] * np.eye(len(self._laws))

    def sides(self, cuts: Array) -> Array:
        return np.concatenate([block.sides(cuts[:, [a]]) for a, block in enumerate(self._blocks())], axis=2)

    def quantile(self, level: float) -> Array:
        return np.concatenate([block.quantile(level) for block in self._blocks()], axis=1)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        return np.concatenate([block.draws(count, rng) for block in self._blocks()], axis=2)
