"""A prior moved and stretched for each row, as a distribution whose batch is the rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array
from empbayes._base.errors import InputError
from empbayes.numerics.box import Box
from empbayes.pyro.atoms import Atoms, Enumerable
from empbayes.pyro.base import Placed, choose
from empbayes.pyro.continuous import Continuous

if TYPE_CHECKING:
    from empbayes.priors.shifted import ShiftedPrior


def shifted(prior: ShiftedPrior, dtype: torch.dtype | None = None, device: Any = None) -> Placed:
    base = prior.base.to_pyro(dtype, device)
    location, scale = frame(prior)
    if isinstance(base, Atoms):
        return ShiftedAtoms(base, location, scale)
    if isinstance(base, Continuous):
        return Shifted(base, location, scale)
    raise InputError(f"A shifted {type(prior.base).__name__} has no Pyro form.")


def frame(prior: ShiftedPrior) -> tuple[Array, Array]:
    """The location and scale: (rows, d), or (d,) for one row, which then fits any batch."""
    return (prior.location[0], prior.scale[0]) if len(prior.scale) == 1 else (prior.location, prior.scale)


class Shifted(Continuous):
    def __init__(self, base: Continuous, location: Array, scale: Array) -> None:
        box = Box(location + scale * base.box.low, location + scale * base.box.high)
        super().__init__(tuple(base.event_shape), box, base.dtype, base.device)
        self._batch_shape = torch.Size(box.low.shape[:-1])
        self._base, self._frame = base, (location, scale)
        self._location, self._scale = self._moment(location), self._moment(scale)
        self._log_stretch = self._tensor(np.log(scale).sum(axis=-1))

    def _moments(self) -> tuple[Array, Array]:
        (mean, variance), (location, scale) = self._base._moments(), self._frame
        return location + scale * mean, scale**2 * variance

    def sample(self, sample_shape: Any = ()) -> Tensor:
        tau: Tensor = self._base.expand(self.batch_shape).sample(sample_shape)
        return self._location + self._scale * tau

    def _log_density(self, value: Tensor) -> Tensor:
        return self._base._log_density((value - self._location) / self._scale) - self._log_stretch

    def cdf(self, value: Tensor) -> Tensor:
        self._require_line()
        return self._batched(self._base.cdf((value - self._location) / self._scale))


class ShiftedAtoms(Enumerable):
    """`atoms` is (rows, k) or (rows, k, d), without the first axis for one row."""

    def __init__(self, base: Atoms, location: Array, scale: Array) -> None:
        super().__init__(tuple(base.event_shape), base.dtype, base.device)
        self._batch_shape = torch.Size(location.shape[:-1])
        self._shares, self.weights, self._log_weights = base._shares, base.weights, base._log_weights
        self._mean, self._variance = location + scale * base._mean, scale**2 * base._variance
        points = base.atoms.reshape(len(self.weights), -1).numpy(force=True)
        self._points = self._tensor(location[..., None, :] + scale[..., None, :] * points)
        self.atoms = self._points.reshape(*self.batch_shape, -1, *self.event_shape)
        # Enumeration would count twice the atoms that the cast makes equal, and rows cannot merge them apart.
        cast = self._points.numpy(force=True)
        ordered = np.take_along_axis(cast, np.lexsort(np.moveaxis(cast, -1, 0))[..., None], axis=-2)
        if not np.diff(ordered, axis=-2).any(axis=-1).all():
            raise InputError(
                f"Two atoms of a row are equal in {self.dtype}. Centre the data, or give dtype=torch.float64."
            )

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape = (*sample_shape, *self.batch_shape)
        chosen = choose(self._shares, shape)[..., None, None]
        return (
            self._points.expand(*shape, -1, -1).take_along_dim(chosen, -2).reshape(shape + self.event_shape)
        )

    def cdf(self, value: Tensor) -> Tensor:
        self._require_line()
        below = self.atoms <= value.to(self.dtype)[..., None]
        return self._batched((below * self._shares).sum(dim=-1).clamp(max=1).to(self.dtype))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """The rows' axis is kept even without `expand`, since each row has its own atoms."""
        rows = self._points.shape[:-2]
        padding = (1,) * (len(self.batch_shape) - len(rows))
        values = self._points.movedim(-2, 0).reshape(-1, *padding, *rows, *self.event_shape)
        return values.expand(-1, *self.batch_shape, *self.event_shape) if expand else values
