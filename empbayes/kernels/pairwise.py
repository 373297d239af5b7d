"""The block of any kernel: its log-density and derivatives at every pair of a point and a row."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array
from empbayes.data import Rows
from empbayes.kernels.block import IMPOSSIBLE, LOG2_E, Block, bounded_exp2, to_host
from empbayes.kernels.capabilities import FastSums
from empbayes.kernels.evaluator import Evaluator
from empbayes.numerics.box import Box, inset
from empbayes.numerics.matrices import apply

if TYPE_CHECKING:
    from empbayes.kernels.base import Kernel

# On the edge of the support, derivatives are differences of huge terms. They are taken this many widths in.
MARGIN = 1e-7


class PairwiseBlock(Block):
    def __init__(self, kernel: Kernel, rows: Rows, device: torch.device) -> None:
        super().__init__(rows.weights, device)
        self._rows, self._evaluator = rows, Evaluator(kernel, rows, device)
        self._unimodal = kernel.unimodal
        self.numbers_per_pair = 2 * kernel.numbers_in_a_row(rows)

    def _log_prob(self, theta: Array) -> Tensor:
        values = self._evaluator.varying(theta)
        if self._evaluator.constant is not None:  # a closed form, whose rows have been checked
            return values.add_(self._evaluator.constant)
        self._evaluator.refuse_nan(values, theta)
        return values

    def log_prob(self, points: Array) -> Tensor:
        tiles = [self._log_prob(points[tile, None]) for tile in self.tiles(len(points))]
        values, support = tiles[0] if len(tiles) == 1 else torch.cat(tiles), self._evaluator.support
        # The support's edge is evaluated just inside it. A likelihood still falling steeply there is zero.
        edge = np.flatnonzero(((points == support.low) | (points == support.high)).any(axis=1))
        if len(edge):
            further_in = inset(support, 1e-60 + 1e-13 * np.abs(points[edge])).clip(points[edge])
            at = torch.from_numpy(edge)
            plunging = values[at] < self._log_prob(further_in[:, None]) - 5
            values[at] = values[at].masked_fill(plunging, IMPOSSIBLE)
        return values.nan_to_num_(neginf=IMPOSSIBLE)

    def ratios(self, points: Array, log_divisor: Tensor) -> Tensor:
        return self._ratios(points[:, None], self._evaluator.varying(points[:, None]), log_divisor)

    def _ratios(self, theta: Array, varying: Tensor, log_divisor: Tensor) -> Tensor:
        if self._evaluator.constant is None:
            self._evaluator.refuse_nan(varying, theta)
        else:
            log_divisor = log_divisor - self._evaluator.constant
        return bounded_exp2(torch.add(-LOG2_E * log_divisor, varying, alpha=LOG2_E, out=varying))

    def log_peak(self) -> Tensor:
        return self._log_prob(self._rows.centres[None])[0]

    @cached_property
    def _envelope(self) -> tuple[Array, Array]:
        """Points ever further below and above the rows, and the least fall of any row's likelihood there."""
        centres, steps = self._rows.centres, np.median(self._rows.widths) * 2 * 1.25 ** np.arange(20)
        points = np.concatenate([centres.min() - steps, centres.max() + steps])
        falls = (self.log_peak() - self.log_prob(points[:, None])).amin(dim=1)
        return points.reshape(2, -1), falls.cpu().numpy().reshape(2, -1)

    def reach(self, depth: float) -> Box | None:
        if not self._unimodal or self._rows.located is None or self._rows.centres.shape[1] > 1:
            return None
        points, falls = self._envelope
        low, high = points[0, falls[0] > depth], points[1, falls[1] > depth]
        return Box(low.max(initial=-np.inf, keepdims=True), high.min(initial=np.inf, keepdims=True))

    @cached_property
    def _inside(self) -> Box:
        return inset(self._evaluator.support, MARGIN * self._rows.widths.min(axis=0))

    @cached_property
    def _centres(self) -> Tensor:
        return self.tensor(self._rows.centres.T.copy())

    @cached_property
    def _precisions(self) -> Tensor:
        """(d × d, rows) or, if only the widths are known, (d, rows or 1)."""
        full = self._rows.curvatures
        return self.tensor(
            (self._rows.widths**-2.0 if full is None else full.reshape(len(full), -1)).T.copy()
        )

    def _metric(self, points: Array, terms: Tensor) -> list[Tensor]:
        """A row constrains theta less far out in its tail, which matters for heavy tails."""
        lags = self.tensor(points).T[:, :, None] - self._centres[:, None]
        if self._rows.curvatures is None:
            squares = self._precisions.reciprocal()[:, None]
            return list(
                torch.div(terms, torch.addcmul(squares, lags, lags, value=0.5, out=lags), out=lags)
                @ self.shares
            )
        matrices = self._precisions.view(len(lags), len(lags), 1, -1)
        distances = (apply(matrices, lags) * lags).sum(dim=0).abs_()
        return list(self._precisions @ (terms * self.shares / (1 + distances / 2)).T)

    def slopes(self, points: Array, log_divisor: Tensor) -> tuple[Array, Array, Array, Array]:
        inside = self._inside.clip(points)
        sums = to_host([self._sums(inside[tile], log_divisor) for tile in self.tiles(len(points))])
        dimension = points.shape[1]
        value, gradient, precision, upper = np.split(
            sums, np.cumsum([1, dimension, len(self._precisions)]), axis=1
        )
        hessian = np.empty((len(points), dimension, dimension))
        first, second = np.triu_indices(dimension)
        hessian[:, first, second] = hessian[:, second, first] = upper
        value = np.maximum(value[:, 0] + ((points - inside) * gradient).sum(axis=1), 0.5 * value[:, 0])
        if self._rows.curvatures is None:
            return value, gradient, hessian, precision[:, :, None] * np.eye(dimension)
        return value, gradient, hessian, precision.reshape(hessian.shape)

    def _sums(self, points: Array, log_divisor: Tensor) -> Tensor:
        varying, scores, curvatures = self._evaluator.derivatives(points[:, None], second=True)
        terms = self._ratios(points[:, None], varying, log_divisor)
        # A ratio at its floor counts as zero, however large its derivatives are so far in the tail.
        real = torch.threshold(terms, 1e-120, 0.0)

        def total(values: Tensor) -> Tensor:
            return (values * real).nan_to_num_(0, 0, 0) @ self.shares

        sums = [terms @ self.shares, *(total(score) for score in scores), *self._metric(points, terms)]
        for a, b in zip(*np.triu_indices(len(scores)), strict=True):
            pair = scores[a], scores[b]
            sums.append(
                total(
                    torch.mul(*pair) if curvatures[a][b] is None else torch.addcmul(curvatures[a][b], *pair)
                )
            )
        return torch.stack(sums, dim=1)

    def scores(self, points: Array, directions: Array) -> Tensor:
        inside, along, tiles = self._inside.clip(points), self.tensor(directions), []
        for tile in self.tiles(len(points)):
            scores = self._evaluator.derivatives(inside[tile, None], second=False)[1]
            gradient = torch.stack([score.expand(-1, len(self.shares)) for score in scores], dim=1)
            gradient = gradient.nan_to_num_(0, 0, 0).clamp_(-1e100, 1e100)
            tiles.append(along[tile] * gradient if len(scores) == 1 else along[tile] @ gradient)
        return torch.cat(tiles)


def block_of(kernel: Kernel, rows: Rows, device: torch.device) -> Block:
    return kernel.block(rows, device) if isinstance(kernel, FastSums) else PairwiseBlock(kernel, rows, device)
