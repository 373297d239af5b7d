"""A block in the plane, with independent errors, whose sums over very many points pass through a lattice.

Both steps of the noise split by coordinate. A sum over n rows and m points then takes (n + m) × side
exponentials and matrix products, in place of n × m exponentials.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from empbayes.data import Array
from empbayes.kernels import LOG2_E, bounded_exp2
from empbayes.numerics import Box
from empbayes.solver import runs
from empbayes_plugins.kernels.normal.blocks import ProductBlock
from empbayes_plugins.kernels.normal.lattice import Lattice, Line

# Costs are in units of one exponential.
OPERATIONS, LOOKUP = 70, 600  # matrix operations that cost one unit; the cost of one lattice lookup
HEIGHTS, MIXTURE, SLOPES = 1.3, 1.5, 4.0  # of each direct sum, for a row and a point
MOST_NODES = 400_000
FIRST_RADIUS = 7.0  # in the first step's widths
FAINT = -12.0  # a log marginal this far below its row's peak may have lost terms off the lattice
TALL = 3.0  # if a row's weighted log ratio peaks above this, its tails off the lattice are not negligible


class LatticeBlock(ProductBlock):
    _kept: tuple[Tensor, Lattice] | None = None  # the last divisor, and the lattice that was built for it

    @cached_property
    def precision(self) -> Array:
        """The rows' mean precision in each coordinate."""
        return np.asarray(np.mean(self._rows.columns["se"] ** -2.0, axis=0))

    @cached_property
    def extent(self) -> Box:
        return self.reach(0)

    def _first_step(self) -> tuple[Array, Array]:
        """τ, and the sds √(σ² − τ²) of the noise's first step, (rows, 2)."""
        se = self._rows.columns["se"]
        last = se.min(axis=0) / math.sqrt(2)
        return last, np.sqrt(se**2 - last**2)

    def _ends(self) -> tuple[Array, Array]:
        """How far each row's first step goes, (2, rows)."""
        radius = FIRST_RADIUS * self._first_step()[1]
        return (self._rows.y - radius).T, (self._rows.y + radius).T

    @cached_property
    def lines(self) -> list[Line]:
        ends = zip(*self._ends(), self._first_step()[0], strict=True)
        return [Line.over(low.min(), high.max(), width) for low, high, width in ends]

    @cached_property
    def _layout(self) -> list[list[slice]]:
        """Each run of rows, with the nodes that it reaches in either coordinate."""
        ends = list(zip(self.lines, *self._ends(), strict=True))
        return [
            [run, *(line.between(low[run].min(), high[run].max()) for line, low, high in ends)]
            for run in runs(len(self.shares))
        ]

    @cached_property
    def _cost(self) -> float:
        """The cost of summing the rows onto the lattice, or of reading them back."""
        if self.lines[0].size * self.lines[1].size > MOST_NODES:
            return math.inf
        rows, across, along = np.array([[each.stop - each.start for each in part] for part in self._layout]).T
        return float(rows @ (1.2 * (across + along) + 2 * across * along / OPERATIONS))

    def pays(self, points: int, pair: float) -> bool:
        """Whether the lattice beats a direct sum that costs `pair` for each row and point."""
        return points > 30 and self._cost + LOOKUP * points < pair * points * len(self.shares)

    @cached_property
    def _factors(self) -> list[tuple[Tensor, Tensor]]:
        """For each coordinate, (nodes, 3) and (3, rows), whose product is log₂ of the first step's masses."""
        found = []
        for line, y, width in zip(self.lines, self._rows.y.T, self._first_step()[1].T, strict=True):
            middle = line.size // 2
            y, variance = (y - line.start) / line.step - middle, (width / line.step) ** 2
            constant = -0.5 * np.log(2 * math.pi * variance) - 0.5 * y**2 / variance
            features = LOG2_E * np.stack(np.broadcast_arrays(constant, y / variance, -0.5 / variance))
            powers = np.vander(np.arange(line.size, dtype=np.float64) - middle, 3, increasing=True)
            found.append((self.tensor(powers), self.tensor(features)))
        return found

    def _runs(self) -> Iterator[tuple[slice, tuple[slice, slice], list[Tensor]]]:
        """Yield each run, its nodes, and a buffer with its masses along both axes and room for a product."""
        for run, *nodes in self._layout:
            across, along = (each.stop - each.start for each in nodes)
            space = self.scratch(across + 2 * along, run.stop - run.start)
            parts = list(space.tensor_split([across, across + along]))
            for (powers, features), each, part in zip(self._factors, nodes, parts, strict=False):
                torch.mm(powers[each], features[:, run], out=part)
            bounded_exp2(space[: across + along])
            yield run, (nodes[0], nodes[1]), parts

    def log_mixture(self, points: Array, weights: Array) -> Tensor:
        # Once a search has used the lattice, the next will too, and the exponentials can serve both.
        spreads = self._kept is not None
        if not self.pays(len(points), SLOPES if spreads else MIXTURE):
            return super().log_mixture(points, weights)
        lines = self.lines
        first, second = (line.bumps(at, self.shares) for line, at in zip(lines, points.T, strict=True))
        smoothed = (first.T * self.tensor(weights)) @ second
        values, masses = torch.empty_like(self.shares), torch.zeros_like(smoothed)
        for run, nodes, (across, along, room) in self._runs():
            torch.sum(torch.mm(smoothed[nodes].T, across, out=room).mul_(along), dim=0, out=values[run])
            if spreads:
                masses[nodes].addmm_(across.mul_(self.shares[run] / values[run]), along.T)
        faint = (values.log_() - self._log_peak < FAINT).nonzero()[:, 0]
        if len(faint):
            rows = self._rows.take(faint.cpu().numpy())
            direct = ProductBlock(rows, self.device, rows.columns["se"] ** -2.0, self._centre, self._scale)
            exact = direct.log_mixture(points, weights)
            spreads &= bool((values[faint] - exact).abs().amax() < 1e-8)
            values[faint] = exact
        if spreads:
            self._kept = values, Lattice(lines, masses)
        return values

    def lattice(self, log_divisor: Tensor, points: int, pair: float) -> Lattice | None:
        """The rows' ratios summed by their shares, unless direct sums at so many points are better."""
        kept = self._kept
        if kept is None or not (kept[0] is log_divisor or torch.equal(kept[0], log_divisor)):
            if not self.pays(points, pair):
                return None
            kept = log_divisor, self._spread(log_divisor)
        self._kept = log_divisor, kept[1]
        return None if (self._log_peak - log_divisor + self.shares.abs().log_()).amax() > TALL else kept[1]

    def _spread(self, log_divisor: Tensor) -> Lattice:
        # A very light row's ratio alone may overflow, and an overlap's shares have either sign.
        lines, scales = self.lines, (self.shares.abs().log_() - log_divisor).exp_().copysign_(self.shares)
        masses = scales.new_zeros(lines[0].size, lines[1].size)
        for run, nodes, (across, along, _) in self._runs():
            masses[nodes].addmm_(across.mul_(scales[run]), along.T)
        return Lattice(lines, masses)

    def heights(self, points: Array, log_divisor: Tensor) -> Array:
        if (lattice := self.lattice(log_divisor, len(points), HEIGHTS)) is None:
            return super().heights(points, log_divisor)
        return lattice.heights(points)

    def slopes(self, points: Array, log_divisor: Tensor) -> tuple[Array, Array, Array, Array]:
        return self._lattice_slopes(points, log_divisor) or super().slopes(points, log_divisor)

    def rough_slopes(self, points: Array, log_divisor: Tensor) -> tuple[Array, Array, Array, Array]:
        return self._lattice_slopes(points, log_divisor) or super().rough_slopes(points, log_divisor)

    def _lattice_slopes(self, points: Array, log_divisor: Tensor) -> tuple[Array, Array, Array, Array] | None:
        if (lattice := self.lattice(log_divisor, len(points), SLOPES)) is None:
            return None
        value, gradient, hessian = lattice.slopes(points)
        return value, gradient, hessian, value[:, None, None] * np.diag(self.precision)
