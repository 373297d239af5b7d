"""What the posteriors of a block of n rows can tell, whatever their form."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from empbayes._base.arrays import Array, Mask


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

    def quantile(self, level: float) -> Array:
        return self._joined(lambda part, _: part.quantile(level))

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        return self._joined(lambda part, _: part.draws(count, rng))
