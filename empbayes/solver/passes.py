"""The passes: means over the rows, by their weights. Solvers reach the data through these alone."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

from torch import Tensor

from empbayes._base.arrays import Array, Index
from empbayes.numerics import Slopes
from empbayes.priors import DiscretePrior

# One number a row, kept wherever the rows are. Hand it back to a pass; do not look inside.
type PerRow = Any


class Passes(Protocol):
    @property
    def log_peak(self) -> PerRow:
        """Each row's highest possible log-likelihood."""

    @property
    def zeros(self) -> PerRow: ...

    def log_marginal(self, prior: DiscretePrior) -> PerRow:
        """log f_i(y_i) under the prior."""

    def each(self, function: Callable[..., Tensor], *per_row: PerRow) -> PerRow:
        """A function of per-row values, row by row."""

    def mean(self, per_row: PerRow) -> float: ...

    def heights(self, points: Array, log_divisor: PerRow) -> Array:
        """The mean of p(y_i | t) / divisor_i at each point t."""

    def slopes(self, points: Array, log_divisor: PerRow, exact: bool = True) -> Slopes:
        """The heights with their derivatives. Unless `exact`, single precision will do."""

    def gram(self, points: Array, directions: Array, log_divisor: PerRow) -> tuple[Array, Array]:
        """The heights, and the mean products of the ratios p(y_i | t) / divisor_i and their derivatives.

        `directions` is (k, r, d), for the first k points. The matrix has the points first, then the
        k * r derivatives.
        """

    def local_maxima(self, atoms: int, least: float, log_divisor: PerRow) -> Array | None:
        """Points near the heights' local maxima above `least`, if they are known without a search."""

    def largest(self, per_row: PerRow, count: int) -> tuple[Index, Array]:
        """The rows where the share times exp(value) is largest, largest first, and those products."""

    def gather(self, per_row: PerRow) -> Array:
        """The values on the host, in the rows' order. Only for rows in memory."""

    def matrices(self, points: Array, floor: float, single: bool) -> Iterator[tuple[Array, Array]]:
        """Each block's shares, and its (points, rows) likelihoods over each row's highest. In memory only."""
