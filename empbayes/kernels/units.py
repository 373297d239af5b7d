"""The kernel of whole units, each with any number of observations under one theta.

A row of this kernel is a unit, and its y is that unit's number. The observations stay here, in order of unit,
so no unit is padded to the length of the longest.
"""

import copy
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Index, Mask
from empbayes._base.errors import InputError
from empbayes.data import Rows
from empbayes.kernels.base import Kernel
from empbayes.numerics import Link

NUMBERS_AT_ONCE = 1 << 18


class Parameters(Protocol):
    """Maps a vector of free numbers to the kernel's shared keywords."""

    @property
    def labels(self) -> list[str]: ...

    @property
    def bounded(self) -> list[bool]: ...

    def keywords(self, free: Tensor) -> dict[str, Tensor]: ...


class Gathered(NamedTuple):
    """The observations of some units, on a device.

    Each has the observations first, and then an axis of one.
    """

    y: Tensor
    columns: dict[str, Tensor]
    owners: Tensor  # (observations,): each one's place among these units
    units: int
    constant: Tensor | float = 0.0  # (1, units): a part of their log-likelihoods that is computed once

    def totals(self, values: Tensor) -> Tensor:
        """From (observations, ...) to (units, ...)."""
        return values.new_zeros(self.units, *values.shape[1:]).index_add_(0, self.owners, values)

    def spread(self, theta: Tensor) -> Tensor:
        """From (points, units or 1, ...) to (observations or 1, points, ...)."""
        theta = theta.transpose(0, 1)
        return theta if len(theta) == 1 else theta.index_select(0, self.owners)


class UnitSlopes(NamedTuple):
    """Derivatives of the units' log-likelihoods in theta's d coordinates and then the p shared parameters."""

    scores: Tensor  # (d + p, points, units)
    mixed: Tensor  # (d, d + p, points, units): second derivatives, times the weight of each pair
    shared: Tensor  # (p, p): second derivatives, weighted and summed over the pairs


class Units(Kernel):
    """Unit i has the observations from `edges[i]` up to `edges[i + 1]`. `free` sets the shared parameters."""

    is_location = discrete = False

    def __init__(
        self,
        kernel: Kernel,
        observations: Rows,
        edges: Index,
        shape: tuple[int, ...],
        shared: Parameters,
        free: Any,
    ) -> None:
        self.kernel, self.observations, self.edges, self.shared, self.free = (
            kernel,
            observations,
            edges,
            shared,
            free,
        )
        self.shape, self.support, self.theta_names = shape, kernel.support, kernel.theta_names
        self.smooth, self.log_concave, self.resolution = (
            kernel.smooth or None,
            kernel.log_concave,
            kernel.resolution,
        )
        self._gathered: Gathered | None = None

    @property
    def bounded(self) -> Mask:
        """Which free numbers stand for constrained parameters. Any coefficients come first."""
        own = self.shared.bounded
        return np.array([False] * (len(self.free) - len(own)) + own, bool)

    @classmethod
    def for_prediction(cls, kernel: Kernel, shape: tuple[int, ...], shared: Parameters, free: Array) -> Self:
        """With no observations of its own."""
        y = np.empty((0, *(shape if kernel.shape is None else ())))
        return cls(kernel, Rows(y, {}, np.empty(0)), np.zeros(1, np.intp), shape, shared, free)

    def at(self, free: Array) -> Self:
        """With other values of the shared parameters."""
        other = copy.copy(self)
        other.free = free
        return other

    def on(self, rows: Rows, device: torch.device) -> Self:
        other = copy.copy(self)
        other._gathered = self._gather(rows.y.astype(np.intp), device)
        return other

    def theta_box(self, dimension: int) -> Any:
        return self.kernel.theta_box(dimension)

    def sizes(self, rows: Rows) -> Index:
        """The number of observations of each of these units."""
        return np.diff(self.edges)[rows.y.astype(np.intp)]

    def numbers_in_a_row(self, rows: Rows) -> int:
        return max(math.ceil(self.sizes(rows).mean()), 1) * int(self.observations.y[0].size)

    def noisy(self, rows: Rows) -> Mask:
        return self.sizes(rows) > 0

    def _gather(self, units: Index, device: torch.device) -> Gathered:
        counts = self.edges[units + 1] - self.edges[units]
        owners = np.repeat(np.arange(len(units)), counts)
        some = self.observations.take(
            np.arange(len(owners)) + (self.edges[units] - counts.cumsum() + counts)[owners]
        )
        y, *columns = (
            torch.tensor(values, device=device)[:, None] for values in (some.y, *some.columns.values())
        )
        named = {
            name: v.reshape(()) if v.shape == (1, 1) else v
            for name, v in zip(some.columns, columns, strict=True)
        }
        return Gathered(y, named, torch.tensor(owners, device=device), len(units))

    def _observed(self, y: Tensor) -> Gathered:
        return self._gathered or self._gather(y.cpu().numpy().ravel().astype(np.intp), y.device)

    def log_prob(self, y: Tensor, theta: Tensor) -> Tensor:
        return self.log_varying(y, theta.transpose(0, 1)).T

    def log_varying(self, y: Tensor, theta: Tensor) -> Tensor:
        seen = self._observed(y)
        free, step = seen.y.new_tensor(self.free), max(NUMBERS_AT_ONCE // max(seen.y.numel(), 1), 1)
        parts = [self._totals(seen, part, free) for part in torch.split(theta, step)]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def _totals(self, seen: Gathered, theta: Tensor, free: Tensor) -> Tensor:
        """(points, units)."""
        return seen.totals(self._each(seen, theta, free)).T + seen.constant

    def _each(self, seen: Gathered, theta: Tensor, free: Tensor) -> Tensor:
        """(observations, points)."""
        own = seen.spread(theta.reshape(*theta.shape[:2], *self.kernel.theta_shape(self.observations.y)))
        return summed(
            self.kernel.log_prob(seen.y, own, **seen.columns, **self.shared.keywords(free)),
            seen.y,
            len(theta),
        )

    def slopes(self, u: Tensor, link: Link, weights: Tensor) -> UnitSlopes:
        """After `on`: at u on a link's line, (d, points, units or 1), with a weight for each pair.

        The gradient is linear in the weights, so one more backward pass gives both its terms and its own
        slopes.
        """
        assert self._gathered is not None
        with torch.enable_grad():
            u, weights = (part.clone().requires_grad_() for part in (u.expand(-1, *weights.shape), weights))
            free = u.new_tensor(self.free).requires_grad_()
            total = (weights * self._totals(self._gathered, link.theta(u).permute(1, 2, 0), free)).sum()
            by_u, by_free = torch.autograd.grad(total, (u, free), create_graph=True, materialize_grads=True)
            found = [
                torch.autograd.grad(part, (weights, u, free), retain_graph=True, materialize_grads=True)
                if part.requires_grad
                else (0 * weights, 0 * u, 0 * free)
                for part in (*by_u.sum(dim=(1, 2)), *by_free)
            ]
        scores, mixed, shared = (
            torch.stack(parts).detach().nan_to_num_(0, 0, 0) for parts in zip(*found, strict=True)
        )
        return UnitSlopes(scores, mixed.transpose(0, 1), shared[len(u) :])

    def means(self, columns: Mapping[str, Tensor], theta: Tensor) -> Tensor:
        """The mean of y, (observations, points, ...), from columns and theta as `Gathered` has them."""
        own = theta.reshape(*theta.shape[:2], *self.kernel.theta_shape(self.observations.y))
        return self.kernel.mean(own, **columns, **self.shared.keywords(theta.new_tensor(self.free)))


def summed(values: Any, y: Tensor, points: int) -> Tensor:
    """A kernel's log-densities as (observations, points)."""
    if not isinstance(values, Tensor) or values.shape[:2] != (len(y), points):
        got = f"shape {tuple(values.shape)}" if isinstance(values, Tensor) else type(values).__name__
        raise InputError(
            f"The kernel returned {got}. It must return a tensor of (rows, atoms) = {len(y), points}."
        )
    return (values.flatten(2).sum(dim=2) if values.ndim > 2 else values).double()
