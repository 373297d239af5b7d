"""What the posteriors of a block of n rows can tell, whatever their form."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from empbayes._base.arrays import Array, Mask
from empbayes._base.errors import InputError
from empbayes.numerics.link import Link

TAIL, SHORTFALL_NODES = 1e-7, 48


class RowPosteriors(ABC):
    @abstractmethod
    def moments(self) -> tuple[Array, Array]:
        """Each coordinate's mean and variance, both (n, d)."""

    def mean(self) -> Array:
        """The means, (n, d). A subclass overrides this if they are quicker without the variances."""
        return self.moments()[0]

    @abstractmethod
    def cov(self) -> Array:
        """(n, d, d)."""

    @abstractmethod
    def sides(self, cuts: Array) -> Array:
        """(n, 3, d): the chances of lying below, at and above `cuts`, (n, d), each to relative accuracy."""

    @abstractmethod
    def quantile(self, level: float) -> Array:
        """(n, d)."""

    @abstractmethod
    def draws(self, count: int, rng: np.random.Generator) -> Array:
        """(n, count, d). A row's draws are independent of each other and of other rows'."""

    def shortfall(self, cuts: Array) -> Array:
        """(n, d): the mean of max(cut − theta, 0), as the integral of the distribution function."""
        low, high = self.quantile(TAIL), self.quantile(1 - TAIL)
        span = np.maximum(np.minimum(cuts, high) - low, 0)
        nodes, shares = np.polynomial.legendre.leggauss(SHORTFALL_NODES)
        below = [self.sides(low + span * (1 + node) / 2)[:, 0] for node in nodes]
        return np.asarray(span * np.tensordot(shares / 2, below, 1) + np.maximum(cuts - high, 0))

    def widened(self, covs: Array) -> RowPosteriors:
        """With independent normal errors, (n, d, d), added to any normal components."""
        return self

    def moved(self, location: Array, scale: Array, link: Link) -> RowPosteriors:
        """The posteriors of location + scale × theta on a link's real line. Both are (n or 1, d)."""
        if not link.is_identity:
            raise InputError("With bounds or counts, side information needs a prior of normals or atoms.")
        return ShiftedPosteriors(self, location, scale)


class Interleaved(RowPosteriors):
    """Several blocks as one. Each comes with the mask of its rows."""

    def __init__(self, parts: Sequence[tuple[Mask, RowPosteriors]]) -> None:
        self._parts = parts

    def _joined(self, figure: Callable[[RowPosteriors, Mask], Array]) -> Array:
        places = np.concatenate([np.flatnonzero(rows) for rows, _ in self._parts])
        return np.concatenate([figure(part, rows) for rows, part in self._parts])[np.argsort(places)]

    def moments(self) -> tuple[Array, Array]:
        table = self._joined(lambda part, _: np.stack(part.moments(), axis=1))
        return table[:, 0], table[:, 1]

    def cov(self) -> Array:
        return self._joined(lambda part, _: part.cov())

    def sides(self, cuts: Array) -> Array:
        return self._joined(lambda part, rows: part.sides(cuts[rows]))

    def shortfall(self, cuts: Array) -> Array:
        return self._joined(lambda part, rows: part.shortfall(cuts[rows]))

    def quantile(self, level: float) -> Array:
        return self._joined(lambda part, _: part.quantile(level))

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        return self._joined(lambda part, _: part.draws(count, rng))


@dataclass(frozen=True)
class ShiftedPosteriors(RowPosteriors):
    inner: RowPosteriors
    location: Array
    scale: Array

    def moments(self) -> tuple[Array, Array]:
        mean, variance = self.inner.moments()
        return self.location + self.scale * mean, self.scale**2 * variance

    def cov(self) -> Array:
        return self.inner.cov() * self.scale[:, :, None] * self.scale[:, None]

    def sides(self, cuts: Array) -> Array:
        return self.inner.sides((cuts - self.location) / self.scale)

    def quantile(self, level: float) -> Array:
        return self.location + self.scale * self.inner.quantile(level)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        return self.location[:, None] + self.scale[:, None] * self.inner.draws(count, rng)
