"""What the posteriors of a block of n rows can tell, whatever their form."""

from abc import ABC, abstractmethod

import numpy as np
from torch import Tensor

from empbayes._base.arrays import Array


class RowPosteriors(ABC):
    @property
    @abstractmethod
    def log_marginal(self) -> Tensor:
        """(n,): the log-density of each row under the prior."""

    @abstractmethod
    def moments(self) -> tuple[Array, Array]:
        """Each coordinate's mean and variance, both (n, d)."""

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
