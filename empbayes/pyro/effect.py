"""A prior and a kernel together, on flat rows of tensors: the sums and draws behind a marginal."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array
from empbayes.kernels.base import Kernel
from empbayes.numerics.link import Link


@dataclass(frozen=True)
class Flat:
    """y has n rows. A column has no axes, or n rows. `offset` is the shift, in theta's shape."""

    y: Tensor
    columns: dict[str, Tensor]
    offset: Tensor | None
    frame: tuple[Tensor, ...] = ()  # the effect's own values for each row, in theta's shape

    @property
    def shift(self) -> Tensor | None:
        """As (n, d)."""
        return None if self.offset is None else self.offset.reshape(len(self.y), -1)

    @property
    def residuals(self) -> Tensor:
        """y less the shift, as (n, d), for additive noise."""
        y, shift = self.y.reshape(len(self.y), -1), self.shift
        return y if shift is None else y - shift

    def blocks(self, size: int) -> "list[Flat]":
        """Without the frame."""
        if len(self.y) <= size:
            return [self]

        def split(values: Tensor | None) -> Any:
            return repeat(values) if values is None or not values.ndim else torch.split(values, size)

        parts = zip(split(self.y), split(self.offset), *map(split, self.columns.values()), strict=False)
        return [Flat(y, dict(zip(self.columns, rest, strict=True)), offset) for y, offset, *rest in parts]

    def arrays(self, kernel: Kernel) -> tuple[Array, dict[str, Array]]:
        """As a user would give them to `fit`. A shared covariance goes once, to be factored once."""
        columns = {}
        for name, values in self.columns.items():
            shared = values.ndim == 3 and len(distinct(values)) == 1 and is_normal(kernel, values.shape[2])
            columns[name] = as_array(values[0] if shared else values)
        return as_array(self.y), columns


class Effect(ABC):
    kernel: Kernel
    shape: tuple[int, ...]  # of theta
    magnitude: float  # of the furthest of the prior's centres
    additive = True  # whether y is theta plus noise
    can_shift = True
    frame: tuple[Array, ...] = ()  # what the prior holds for each row; it comes back in `Flat`

    def noise(self, columns: dict[str, Tensor]) -> dict[str, Tensor]:
        """The user's columns in the form that the other methods take."""
        return columns

    @abstractmethod
    def log_density(self, rows: Flat) -> Tensor:
        """(n,), differentiable."""

    @abstractmethod
    def posterior_draw(self, rows: Flat, rng: np.random.Generator) -> Array:
        """One theta for each row, (n, d), before the shift."""

    @abstractmethod
    def prior_draw(self, rows: Flat, rng: np.random.Generator) -> Array:
        """One theta for each row, (n, d), after the shift. The rows' y gives only the shape."""


def is_normal(kernel: Kernel, dimension: int) -> bool:
    return kernel.is_conjugate(Link.identity(dimension))


def distinct(values: Tensor) -> Tensor:
    """A column that was spread over the rows, cut back to one row."""
    return values[:1] if values.ndim and values.stride(0) == 0 else values


def as_array(values: Tensor) -> Any:
    return values.numpy(force=True).astype(np.float64)
