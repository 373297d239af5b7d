"""A fast Gauss transform: many blocks' lattices as one, so a point's cost does not grow with the rows."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.ndimage import maximum_filter
from torch import Tensor

from empbayes.data import Array
from empbayes.kernels import Block, GaussTransform
from empbayes.numerics import Box, in_parallel
from empbayes_plugins.kernels.normal.blocks import NormalBlock
from empbayes_plugins.kernels.normal.lattice import RADIUS, Lattice, Line
from empbayes_plugins.kernels.normal.lattice_block import SLOPES, LatticeBlock

MOST_NODES, LONGEST_SIDE, NODES_PER_ROW = 4_000_000, 4000, 12  # limits on the lattice's size
POINTS = 3000  # about how many points a search evaluates, for weighing a lattice against direct sums
LEAST_SHARE = 0.9  # the transform pays only if it covers this share of the rows
COARSE, SEARCHED = 4, 2  # the strides, in nodes, for storing the metric and for listing local maxima


def lattice_transform(blocks: Sequence[Block], log_divisors: Sequence[Tensor]) -> GaussTransform | None:
    """The transform of the blocks that have a lattice, if they hold nearly all the rows."""
    divisors = {
        block: divisor
        for block, divisor in zip(blocks, log_divisors, strict=True)
        if isinstance(block, NormalBlock) and block.is_separable
    }
    if len(divisors) < len(blocks):
        return None
    rows = _rows(blocks)
    able = [block for block in divisors if isinstance(block, LatticeBlock) and block.pays(POINTS, SLOPES)]
    while _rows(able) >= LEAST_SHARE * rows:
        lines = [_covering(able, axis) for axis in range(2)]
        short, long = sorted(line.size for line in lines)
        if long <= LONGEST_SIDE and short * long <= min(MOST_NODES, NODES_PER_ROW * rows):
            break
        axis = int(lines[1].size > lines[0].size)
        able = [block for block in able if block.lines[axis].width > 2 * lines[axis].width]  # not the finest
    else:
        return None
    found = in_parallel(lambda index: able[index].lattice(divisors[able[index]], POINTS, SLOPES), len(able))
    lattices = {block: lattice for block, lattice in zip(able, found, strict=True) if lattice is not None}
    if _rows(list(lattices)) < LEAST_SHARE * rows:
        return None
    return LatticeTransform(lines, lattices, [pair for pair in divisors.items() if pair[0] not in lattices])


def _rows(blocks: Sequence[Block]) -> int:
    return sum(len(block.shares) for block in blocks)


def _covering(blocks: list[LatticeBlock], axis: int) -> Line:
    """Nodes that are fine enough for every block and span their rows, beyond which no maximum lies."""
    width = min(block.lines[axis].width for block in blocks) / math.sqrt(2)
    ends = [side[axis] for block in blocks for side in (block.extent.low, block.extent.high)]
    return Line.over(min(ends) - 2 * RADIUS * width, max(ends) + 2 * RADIUS * width, width)


class LatticeTransform(GaussTransform):
    def __init__(
        self,
        lines: list[Line],
        lattices: dict[LatticeBlock, Lattice],
        others: list[tuple[NormalBlock, Tensor]],
    ) -> None:
        self.members, self._others = frozenset(lattices), others
        ends = [(line.start + RADIUS * line.width, line.end - RADIUS * line.width) for line in lines]
        self.box = Box(*np.array(ends).T)
        parts = list(lattices.values())
        masses = parts[0].masses.new_zeros(lines[0].size, lines[1].size)
        coarse = masses[::COARSE, ::COARSE]
        weighted = masses.new_zeros(2, *coarse.shape)
        refined = in_parallel(lambda index: parts[index].refined(lines), len(parts))
        for block, (nodes, part) in zip(lattices, refined, strict=True):
            before = coarse.clone()
            masses[nodes] += part
            weighted.addcmul_(masses.new_tensor(block.precision)[:, None, None], coarse - before)
        self._lattice = Lattice(lines, masses)
        self._precisions = (weighted / coarse).cpu().numpy()
        self._precisions[:, np.isnan(self._precisions[0])] = next(iter(lattices)).precision[:, None]

    def heights(self, points: Array) -> Array:
        return self._lattice.heights(points)

    def slopes(self, points: Array) -> tuple[Array, Array, Array, Array]:
        value, gradient, hessian = self._lattice.slopes(points)
        row, column = (
            np.rint((at - line.start) / (COARSE * line.step)).astype(np.intp)
            for line, at in zip(self._lattice.lines, points.T, strict=True)
        )
        return value, gradient, hessian, (value * self._precisions[:, row, column]).T[:, :, None] * np.eye(2)

    def local_maxima(self, least: float) -> Array:
        places, others = [line.nodes[::SEARCHED] for line in self._lattice.lines], self._others
        values = self._lattice.on_grid(places)
        for part in in_parallel(
            lambda index: others[index][0].on_grid(places, others[index][1]), len(others)
        ):
            values += part
        heights = values.cpu().numpy()
        rows, columns = np.nonzero((heights > least) & (heights == maximum_filter(heights, 3)))
        return np.column_stack([places[0][rows], places[1][columns]])
