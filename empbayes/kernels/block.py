"""A block: a few thousand rows on the device, ready to be evaluated at any points."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Mask
from empbayes.numerics import Box

LOG2_E = 1 / math.log(2)
# Ratios are held within 2^±400: squares stay finite, and exp2 is many times slower where it underflows.
LOG2_LIMIT = 400.0
IMPOSSIBLE = -1e13  # replaces a log-likelihood of minus infinity, so that sums stay finite
TILE_NUMBERS, WIDE_TILE = 1 << 18, 1 << 20  # numbers worked on at once, so that they stay in the cache

_SCRATCH = threading.local()


class Block(ABC):
    """The heavy arithmetic of one kernel. Tensors are laid out as (points, rows)."""

    numbers_per_pair = 1

    def __init__(self, shares: Array, device: torch.device) -> None:
        self.device = device
        self.shares = self.tensor(shares)

    def tensor(self, values: Array) -> Tensor:
        return torch.from_numpy(values if values.flags.writeable else values.copy()).to(self.device)

    def tiles(self, points: int, numbers: int = TILE_NUMBERS) -> Iterator[slice]:
        """Runs of points whose arithmetic fits in the cache."""
        step = max(1, numbers // (len(self.shares) * self.numbers_per_pair))
        return (slice(start, start + step) for start in range(0, points, step))

    def scratch(self, points: int, rows: int | None = None, dtype: torch.dtype = torch.float64) -> Tensor:
        """This thread's space for one tile. Fresh memory costs more in page faults than the arithmetic."""
        size, held = points * (rows or len(self.shares)), vars(_SCRATCH).get(str(dtype))
        if held is None or held.device != self.shares.device or len(held) < size:
            held = vars(_SCRATCH)[str(dtype)] = self.shares.new_empty(max(size, TILE_NUMBERS), dtype=dtype)
        return held[:size].view(points, -1)

    @abstractmethod
    def log_prob(self, points: Array) -> Tensor:
        """log p(y_i | t), in a new tensor."""

    @abstractmethod
    def log_peak(self) -> Tensor:
        """Each row's log p(y_i | t) at its own best t."""

    def reach(self, depth: float) -> Box | None:
        """A box outside which every row's log-likelihood is over `depth` below its peak, if one is known."""
        return None

    def log_mixture(self, points: Array, weights: Array) -> Tensor:
        """log Σ_t weight_t p(y_i | t)."""
        log_weights, parts = self.tensor(np.log(weights))[:, None], []
        for tile in self.tiles(len(points), WIDE_TILE):
            terms = self.log_prob(points[tile]).add_(log_weights[tile])
            top = terms.amax(dim=0)
            parts.append(bounded_exp(terms.sub_(top)).sum(dim=0).log_().add_(top))
        return reduce(torch.logaddexp, parts)

    def ratios(self, points: Array, log_divisor: Tensor) -> Tensor:
        """p(y_i | t) / divisor_i."""
        return bounded_exp(self.log_prob(points).sub_(log_divisor))

    def heights(self, points: Array, log_divisor: Tensor) -> Array:
        """The ratios' weighted sum over the rows: this block's part of the direction function."""
        sums = [self.ratios(points[tile], log_divisor) @ self.shares for tile in self.tiles(len(points))]
        return to_host(sums)

    @abstractmethod
    def slopes(self, points: Array, log_divisor: Tensor) -> tuple[Array, Array, Array, Array]:
        """The heights, their gradients and Hessians, and the rows' precisions summed in the same way."""

    def rough_slopes(self, points: Array, log_divisor: Tensor) -> tuple[Array, Array, Array, Array]:
        """`slopes` to about six digits, if that is quicker."""
        return self.slopes(points, log_divisor)

    @abstractmethod
    def scores(self, points: Array, directions: Array) -> Tensor:
        """The derivative of log p(y_i | t) along each of a point's directions: (points, directions, rows)."""


def is_impossible(log_marginals: Array) -> Mask:
    """Where a marginal is `IMPOSSIBLE`, give or take the log weights that were added to it."""
    return abs(log_marginals - IMPOSSIBLE) < 1e3


def bounded_exp(values: Tensor) -> Tensor:
    """exp, in place."""
    return bounded_exp2(values.mul_(LOG2_E))


def bounded_exp2(values: Tensor) -> Tensor:
    return values.clamp_(-LOG2_LIMIT, LOG2_LIMIT).exp2_()


def to_host(tiles: list[Tensor]) -> Array:
    """The tiles' results as one array on the host."""
    return (tiles[0] if len(tiles) == 1 else torch.cat(tiles)).cpu().numpy()
