"""Rows with normal noise, as tensors."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Mask
from empbayes._base.errors import InputError
from empbayes.data.rows import Rows

if TYPE_CHECKING:
    from empbayes.kernels.base import Kernel


@dataclass(frozen=True)
class Table:
    """What describes the noise has one row if all rows share it. An unseen value has zero variance here."""

    y: Tensor  # (n, d)
    seen: Tensor  # (n or 1, d): ones and zeros
    variances: Tensor  # (n or 1, d)
    covs: Tensor | None  # (n or 1, d, d), if the errors are correlated
    weights: Tensor

    @classmethod
    def of(cls, kernel: Kernel, rows: Rows, seen: Mask | None, device: torch.device) -> Table:
        noise = kernel.normal_noise(rows)
        if noise is None:
            raise InputError('This prior needs normal noise. For other kernels use prior="product".')
        y, (se, corr) = rows.y, noise
        if rows.known is not None:
            exact = ~np.isnan(rows.known)
            y, se = np.where(exact, rows.known, y), np.where(exact, 0, se)
        finite = np.isfinite(se) if seen is None else np.isfinite(se) & seen[:, None]
        se = np.where(finite, se, 0)
        covs = None if corr is None else torch.tensor(corr * se[:, :, None] * se[:, None], device=device)
        parts = [
            torch.tensor(part, device=device).contiguous() for part in (y, 1.0 * finite, se**2, rows.weights)
        ]
        return cls(parts[0], parts[1], parts[2], covs, parts[3])

    def __len__(self) -> int:
        return len(self.y)

    @property
    def dimension(self) -> int:
        return self.y.shape[1]

    @property
    def count(self) -> float:
        return float(self.weights.sum())

    @property
    def noises(self) -> int:
        """How many different noises there are: one, or one for each row."""
        return len(self.variances if self.covs is None else self.covs)

    def tensor(self, values: Any) -> Tensor:
        return torch.tensor(values, device=self.y.device)

    def take(self, index: Any) -> Table:
        def some(values: Tensor) -> Tensor:
            return values[index] if len(values) == len(self) else values

        covs = None if self.covs is None else some(self.covs)
        return Table(self.y[index], some(self.seen), some(self.variances), covs, self.weights[index])

    def weighted(self, shares: Tensor) -> Table:
        """The rows that have more than a trace of these shares, with their weights scaled by them."""
        return replace(self, weights=self.weights * shares).take(shares >= 0.003 * shares.max())

    def pieces(self, numbers_per_row: int) -> list[Table]:
        step = max(16, (1 << 19) // numbers_per_row)
        return [self.take(slice(start, start + step)) for start in range(0, len(self), step)]
