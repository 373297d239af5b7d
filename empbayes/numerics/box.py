"""Limits on theta."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from empbayes._base.arrays import Array, Mask, as_floats
from empbayes._base.errors import InputError


@dataclass(frozen=True)
class Box:
    """A lower and an upper limit for each coordinate; either may be infinite."""

    low: Array
    high: Array

    @classmethod
    def check(cls, bounds: Any, dimension: int) -> Box:
        """From `(low, high)`, each None, a number, or one of those for each coordinate."""
        if bounds is None:
            return cls(np.full(dimension, -np.inf), np.full(dimension, np.inf))
        form = f"bounds must be (low, high), each None, a number or {dimension} of them; got {bounds!r}."
        bounds = bounds.tolist() if isinstance(bounds, np.ndarray) else bounds
        if not isinstance(bounds, tuple | list) or len(bounds) != 2:
            raise InputError(form)
        low, high = (as_floats("bounds", side) for side in bounds)
        if not {low.shape, high.shape} <= {(), (dimension,)}:
            raise InputError(form)
        low = np.where(np.isnan(low), -np.inf, low) * np.ones(dimension)
        high = np.where(np.isnan(high), np.inf, high) * np.ones(dimension)
        if (low >= high).any():
            raise InputError(f"bounds must have low below high in every coordinate; got {bounds!r}.")
        return cls(low, high)

    def within(self, support: Box) -> Box:
        box = Box(np.maximum(self.low, support.low), np.minimum(self.high, support.high))
        if (box.low >= box.high).any():
            raise InputError(
                f"bounds leave nothing of the kernel's support, {support.low} to {support.high}."
            )
        return box

    def clip(self, points: Array) -> Array:
        return np.minimum(np.maximum(points, self.low), self.high)

    def equals(self, other: Box) -> bool:
        return bool((self.low == other.low).all() and (self.high == other.high).all())

    @cached_property
    def limits_anything(self) -> bool:
        return bool(np.isfinite(self.low).any() or np.isfinite(self.high).any())

    def toward(self, points: Array, moves: Array) -> Array:
        """Move each point until it meets a new bound, sliding along any bound that it is already on."""
        if not self.limits_anything:
            return points + moves
        room = np.where(moves > 0, self.high, self.low) - points
        blocked = (room != 0) & (np.abs(room) < np.abs(moves))
        shares = np.divide(room, moves, out=np.ones_like(moves), where=blocked)
        share = shares.min(axis=1, keepdims=True)
        wall = np.where(moves > 0, self.high, self.low)
        return self.clip(np.where(blocked & (shares == share), wall, points + share * moves))

    def holds(self, points: Array) -> Mask:
        return np.asarray(((points >= self.low) & (points <= self.high)).all(axis=1))


def inset(box: Box, margin: float | Array) -> Box:
    """Shrink the box by the margin, and by at least one floating-point number."""
    low = np.where(np.isinf(box.low), box.low, np.maximum(box.low + margin, np.nextafter(box.low, np.inf)))
    high = np.where(
        np.isinf(box.high), box.high, np.minimum(box.high - margin, np.nextafter(box.high, -np.inf))
    )
    return Box(low, high)
