"""The passes over rows in memory: sums over blocks, which run on a pool of threads."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, reduce
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Index
from empbayes._base.threads import in_parallel
from empbayes.data import Rows
from empbayes.kernels import GaussTransform, Kernel, TransformsSums
from empbayes.kernels.block import WIDE_TILE, Block
from empbayes.kernels.pairwise import block_of
from empbayes.numerics import Box, Slopes, typical
from empbayes.priors import DiscretePrior
from empbayes.solver.partition import partition

type Tensors = list[Tensor]  # one number a row, for each block

THREADED_PAIRS = 300_000  # below this, waking the threads costs more than they save
FEWEST_FOR_TRANSFORM = 150  # with fewer points, a fast Gauss transform costs more than direct sums
FEWEST_IN_SINGLE = 600  # unknowns; past this, rough rows get their Gram matrix in float32
NEGLIGIBLE = 22  # a block skips points where every ratio is below the exponential of minus this
USUAL_DEFICIT = 18.0  # a marginal is seldom further below its row's peak; if it is, nothing is skipped
FLOOR = 1e-120  # the height at a point that every block skips, so that its logarithm is finite
# A Gram matrix omits a point whose diagonal entry is below this times the number of points: exact, rough.
NEGLIGIBLE_SQUARE = 1e-9, 1e-7


class BlockPasses:
    """`Passes` in memory. A block skips points too far away to matter. `rough` rows are bins or a sample."""

    def __init__(self, kernel: Kernel, rows: Rows, device: torch.device, rough: bool = False) -> None:
        self._kernel, self._rows, self._rough = kernel, len(rows), rough
        self._kept_transform: tuple[Tensors | None, GaussTransform | None] = None, None
        self._members, self._local = partition(kernel, rows, rough)
        self._local &= rows.located is not None
        self._unit = typical(rows.widths) if self._local else np.ones(1)
        self._reaches: dict[tuple[Block, int], Box | None] = {}
        self._peaks: dict[Block, Tensor] = {}
        rows = replace(rows, weights=rows.weights / rows.weights.sum())

        def block(index: int) -> Block:
            return block_of(kernel, rows.take(self._members[index]), device)

        count = len(self._members)
        self._blocks = list(
            in_parallel(block, count) if len(rows) > THREADED_PAIRS else map(block, range(count))
        )

    def _run[Result](self, work: Callable[..., Result], points: int, *per_row: Tensors) -> Iterator[Result]:
        def on_block(index: int) -> Result:
            return work(self._blocks[index], *(values[index] for values in per_row))

        if self._rows * points < THREADED_PAIRS:
            return map(on_block, range(len(self._blocks)))
        return in_parallel(on_block, len(self._blocks))

    def _peak(self, block: Block) -> Tensor:
        if block not in self._peaks:
            self._peaks[block] = block.log_peak()
        return self._peaks[block]

    def _near(self, block: Block, points: Array, log_divisor: Tensor | float) -> Index:
        """The points that matter to a block. A float `log_divisor` is a depth below each row's peak."""
        if not self._local:
            return np.arange(len(points))
        deficit = (
            log_divisor if isinstance(log_divisor, float) else float((self._peak(block) - log_divisor).amax())
        )
        key = block, 4 * math.ceil((NEGLIGIBLE + min(max(deficit, 0), 1e12)) / 4)
        if key not in self._reaches:
            self._reaches[key] = block.reach(key[1])
        box = self._reaches[key]
        return np.arange(len(points)) if box is None else np.flatnonzero(box.holds(points))

    def log_marginal(self, prior: DiscretePrior) -> Tensors:

        points, weights = prior.points[prior.weights > 0], prior.weights[prior.weights > 0]

        def work(block: Block, result: Tensor) -> Tensor:
            near = self._near(block, points, USUAL_DEFICIT)
            if 0 < len(near) < len(points):
                result.copy_(block.log_mixture(points[near], weights[near]))
                if (self._peak(block) - result).amax() <= USUAL_DEFICIT:
                    return result
            return result.copy_(block.log_mixture(points, weights))

        # Results that outlive the pass would fragment the heap if they were allocated among its temporaries.
        return list(self._run(work, len(prior), [torch.empty_like(block.shares) for block in self._blocks]))

    @cached_property
    def log_peak(self) -> Tensors:
        return [self._peak(block) for block in self._blocks]

    @property
    def zeros(self) -> Tensors:
        return [torch.zeros_like(block.shares) for block in self._blocks]

    def each(self, function: Callable[..., Tensor], *per_row: Tensors) -> Tensors:
        return [function(*values) for values in zip(*per_row, strict=True)]

    def mean(self, per_row: Tensors) -> float:
        return sum(self._run(lambda block, values: float(values @ block.shares), 0, per_row))

    def _transform(self, points: int, log_divisor: Tensors) -> GaussTransform | None:
        """The fast Gauss transform, if one pays. It is cached, since a search asks for it many times."""
        if self._kept_transform[0] is not log_divisor:
            if (
                points < FEWEST_FOR_TRANSFORM
                or not self._local
                or self._rough
                or not isinstance(self._kernel, TransformsSums)
            ):
                return None
            self._kept_transform = log_divisor, self._kernel.gauss_transform(self._blocks, log_divisor)
        return self._kept_transform[1]

    def _sums(
        self, work: Callable[..., Any], points: Array, log_divisor: Tensors, totals: list[Array]
    ) -> None:
        """Add to each total the transform's sums, and the blocks' at the other points near them."""
        transform = self._transform(len(points), log_divisor)
        covered = transform.box.holds(points) if transform else np.zeros(len(points), bool)
        all_covered = covered.all()

        def on_block(block: Block, divisor: Tensor) -> tuple[Index, Any]:
            is_member = transform is not None and block in transform.members
            near = np.empty(0, np.intp) if is_member and all_covered else self._near(block, points, divisor)
            near = near[~covered[near]] if is_member else near
            return near, work(block, points[near], divisor) if len(near) else ()

        found = self._run(on_block, len(points), log_divisor)
        if covered.any():
            found = chain([(np.flatnonzero(covered), work(transform, points[covered]))], found)
        for near, parts in found:
            for total, part in zip(totals, parts, strict=False):
                total[near] += part

    def local_maxima(self, atoms: int, least: float, log_divisor: Tensors) -> Array | None:
        transform = self._transform(atoms, log_divisor)
        return None if transform is None else transform.local_maxima(least)

    def heights(self, points: Array, log_divisor: Tensors) -> Array:
        if len(self._blocks) == 1:
            return self._blocks[0].heights(points, log_divisor[0])
        heights = np.full(len(points), FLOOR)
        self._sums(lambda block, *given: [block.heights(*given)], points, log_divisor, [heights])
        return heights

    def slopes(self, points: Array, log_divisor: Tensors, exact: bool = True) -> Slopes:

        def work(part: Block | GaussTransform, *given: Any) -> Any:
            return (
                part.slopes(*given)
                if exact or isinstance(part, GaussTransform)
                else part.rough_slopes(*given)
            )

        if len(self._blocks) == 1:
            value, gradient, hessian, precision = work(self._blocks[0], points, log_divisor[0])
        else:
            value, gradient = np.full(len(points), FLOOR), np.zeros(points.shape)
            hessian = np.zeros((*points.shape, points.shape[1]))
            precision = hessian + np.eye(points.shape[1]) * (FLOOR * self._local / self._unit**2)
            self._sums(work, points, log_divisor, [value, gradient, hessian, precision])
        return Slopes(value, gradient, hessian, precision / value[:, None, None])

    def gram(self, points: Array, directions: Array, log_divisor: Tensors) -> tuple[Array, Array]:
        movable, axes = directions.shape[:2]
        size = len(points) + movable * axes

        def work(block: Block, divisor: Tensor) -> tuple[Array, Index, Array]:
            near, heights = self._near(block, points, divisor), np.zeros(len(points))
            if not len(near):
                return heights, near, np.empty((0, 0))
            ratios = torch.cat([block.ratios(points[near[tile]], divisor) for tile in block.tiles(len(near))])
            heights[near] = (ratios @ block.shares).cpu().numpy()
            ratios *= block.shares.sqrt()
            if self._local:
                least = NEGLIGIBLE_SQUARE[self._rough] * len(points)
                large = torch.linalg.vector_norm(ratios, dim=1).square_() > least
                near, ratios = near[large.cpu().numpy()], ratios[large]
            moved = near[near < movable]
            if len(moved) and axes:
                derivatives = block.scores(points[moved], directions[moved]).mul_(ratios[: len(moved), None])
                ratios = torch.cat([ratios, derivatives.flatten(0, 1)])
                near = np.append(near, len(points) + moved[:, None] * axes + np.arange(axes))
            if self._rough and size > FEWEST_IN_SINGLE:
                # Products outside these limits would overflow, or be subnormal and slow.
                ratios = torch.nn.functional.hardshrink(ratios.float(), 1e-15).clamp_(-1e15, 1e15)
            return heights, near, _symmetric_product(ratios).cpu().numpy()

        heights, gram = np.zeros(len(points)), np.zeros((size, size))
        for part, near, products in self._run(work, size * (1 + size // 50), log_divisor):
            heights += part
            _add_at(gram, near, products)
        return heights, gram

    def matrices(self, points: Array, floor: float, single: bool) -> Iterator[tuple[Array, Array]]:

        def work(block: Block) -> tuple[Array, Array]:
            tiles = list(block.tiles(len(points), WIDE_TILE))
            top = reduce(torch.maximum, (block.log_prob(points[tile]).amax(dim=0) for tile in tiles))
            matrix = top.new_empty(len(points), len(top), dtype=torch.float32 if single else torch.float64)
            for tile in tiles:
                matrix[tile] = block.ratios(points[tile], top).clamp_(min=floor)
            return block.shares.cpu().numpy(), matrix.cpu().numpy()

        return self._run(work, len(points))

    def largest(self, per_row: Tensors, count: int) -> tuple[Index, Array]:
        scores = self.gather([v + b.shares.log() for b, v in zip(self._blocks, per_row, strict=True)])
        top = np.argpartition(-scores, min(count, self._rows) - 1)[:count]
        top = top[np.argsort(-scores[top])]
        return top, np.exp(np.minimum(scores[top], 200))

    def gather(self, per_row: Tensors) -> Array:
        gathered = np.empty((self._rows, *per_row[0].shape[1:]))
        for members, values in zip(self._members, per_row, strict=True):
            gathered[members] = values.cpu().numpy()
        return gathered


def _add_at(matrix: Array, index: Index, part: Array) -> None:
    """matrix[index × index] += part, a few rows at a time, so that the flat positions stay in the cache."""
    if len(index) == len(matrix):
        matrix += part
        return
    for start in range(0, len(index), 32):
        places = index[start : start + 32, None] * len(matrix) + index
        np.add.at(matrix.ravel(), places.ravel(), part[start : start + 32].ravel().astype(np.float64))


def _symmetric_product(matrix: Tensor, out: Tensor | None = None) -> Tensor:
    """matrix @ matrix.T. Torch has no symmetric routine, so a large one mirrors its off-diagonal block."""
    if len(matrix) < 128:
        return torch.mm(matrix, matrix.T, out=out)
    out = matrix.new_empty(len(matrix), len(matrix)) if out is None else out
    top, bottom = slice(len(matrix) // 2), slice(len(matrix) // 2, None)
    out[bottom, top] = torch.mm(matrix[top], matrix[bottom].T, out=out[top, bottom]).T
    for half in (top, bottom):
        _symmetric_product(matrix[half], out[half, half])
    return out
