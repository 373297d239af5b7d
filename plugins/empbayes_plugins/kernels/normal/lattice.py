"""A function in the plane, held as equal normal bumps on a lattice.

Normal noise of variance σ² is noise of σ² − τ² followed by noise of τ², and the trapezoid rule integrates
over the point between them to within 2 e^(−2π² v / h²), for a spacing h and v = τ² (σ² − τ²) / σ². So any
sum of bumps with σ² ≥ 2τ² in both coordinates is such a function, and a point needs only the nodes near it.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from empbayes.data import Array
from empbayes.kernels import LOG2_E, LOG2_LIMIT, bounded_exp2, to_host

SPACING = 0.66  # of τ: good to 3e-10 for the narrowest bumps
RADIUS = 7.5  # a bump is negligible beyond this many of its widths
WINDOW = 2 * math.ceil(RADIUS / SPACING)
POINTS_AT_ONCE = 256


class Line(NamedTuple):
    """The nodes of one coordinate."""

    start: float
    width: float  # τ
    size: int

    @classmethod
    def over(cls, low: float, high: float, width: float) -> Line:
        return cls(low, width, max(math.ceil((high - low) / (SPACING * width)) + 1, WINDOW))

    @property
    def step(self) -> float:
        return SPACING * self.width

    @property
    def end(self) -> float:
        return self.start + self.step * (self.size - 1)

    @property
    def nodes(self) -> Array:
        return self.start + self.step * np.arange(self.size)

    def between(self, low: float, high: float) -> slice:
        first, last = (np.clip((end - self.start) / self.step, 0, self.size) for end in (low, high))
        return slice(int(first), min(math.ceil(last) + 1, self.size))

    def bumps(self, places: Array, like: Tensor, width: float | None = None) -> Tensor:
        """(places, nodes): the density at each place of a normal about each node, by default of width τ."""
        width = width or self.width
        nodes = torch.arange(self.size, dtype=like.dtype, device=like.device) * (self.step / width)
        return _density(like.new_tensor((places - self.start) / width)[:, None] - nodes, width)


class Lattice(NamedTuple):
    lines: list[Line]
    masses: Tensor

    def on_grid(self, places: list[Array]) -> Tensor:
        """The function at every pair of places."""
        across, along = (line.bumps(at, self.masses) for line, at in zip(self.lines, places, strict=True))
        return across @ self.masses @ along.T

    def refined(self, lines: list[Line]) -> tuple[tuple[slice, slice], Tensor]:
        """The same function on a lattice √2 or more times as fine: the nodes it covers, and their masses."""
        parts, bumps = [], []
        for own, fine in zip(self.lines, lines, strict=True):
            parts.append(fine.between(own.start, own.end))
            width = math.sqrt(own.width**2 - fine.width**2)
            # About the line's own start, since far from zero the nodes' coordinates would be rounded.
            places = fine._replace(start=fine.start - own.start).nodes[parts[-1]]
            bumps.append(own._replace(start=0.0).bumps(places, self.masses, width).mul_(fine.step))
        return (parts[0], parts[1]), torch.linalg.multi_dot([bumps[0], self.masses, bumps[1].T])

    def _derivatives(self, points: Array, orders: int) -> Array:
        """(points, orders, orders): the derivatives of each order in the first and the second coordinate."""
        windows, tiles = self.masses.unfold(0, WINDOW, 1).unfold(1, WINDOW, 1), []
        for start in range(0, len(points), POINTS_AT_ONCE):
            places = points[start : start + POINTS_AT_ONCE].T
            (rows, across), (columns, along) = (
                self._nearby(line, at, orders) for line, at in zip(self.lines, places, strict=True)
            )
            tiles.append(across @ windows[rows, columns] @ along.mT)
        table = to_host(tiles)
        table[:, 0, 0] += 2**-LOG2_LIMIT  # as in direct sums, no height is quite zero
        return table

    def heights(self, points: Array) -> Array:
        return self._derivatives(points, 1)[:, 0, 0]

    def _nearby(self, line: Line, places: Array, orders: int) -> tuple[Tensor, Tensor]:
        """The first node of each place's window, and (places, orders, window): its bumps' derivatives."""
        steps = self.masses.new_tensor((places - line.start) / line.step)
        first = (steps.floor() - (WINDOW // 2 - 1)).clamp_(0, line.size - WINDOW)
        lags = ((first - steps)[:, None] + torch.arange(WINDOW, device=first.device)) * SPACING
        bumps = _density(lags.clone(), line.width)
        if orders == 1:
            return first.long(), bumps[:, None]
        slopes, curvatures = bumps * lags / line.width, bumps * (lags.square() - 1) / line.width**2
        return first.long(), torch.stack([bumps, slopes, curvatures], dim=1)

    def slopes(self, points: Array) -> tuple[Array, Array, Array]:
        table = self._derivatives(points, 3)
        return table[:, 0, 0], table[:, [1, 0], [0, 1]], table[:, [[2, 1], [1, 0]], [[0, 1], [1, 2]]]


def _density(lags: Tensor, width: float) -> Tensor:
    """In place, from lags in widths."""
    return bounded_exp2(lags.square_().mul_(-LOG2_E / 2)).div_(math.sqrt(2 * math.pi) * width)
