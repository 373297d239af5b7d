"""The base of every prior. All that a prior does is built on its marginal and its posterior."""

import copy
import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Index, as_floats, check_count, check_size, refuse
from empbayes._base.errors import InputError
from empbayes._base.methods import PriorMethods
from empbayes.kernels import Kernel, Likelihood, NormalLikelihood
from empbayes.kernels.dataset import Dataset
from empbayes.numerics import Box, Link, RowPosteriors

QUADRATURE_NUMBERS = 60  # for each row, component and coordinate


class Prior(PriorMethods, ABC):
    """A distribution of theta. It does not change once it is built.

    A subclass sets `shape`, and writes `log_marginal` and `update`. It then serves `denoise`, `posterior` and
    Pyro. One with limits overrides `box`, and one with point masses `atom_share` and `as_atoms`.
    """

    shape: tuple[int, ...]  # of theta
    kernel: Kernel | None = None  # the noise that it was learned under, and the default for its posteriors
    reader: Any = None  # the corrections to the stated noise that it was learned under, if any
    is_location = False  # whether that noise was found to be additive
    requires_grad = False  # whether it was built from tensors that require gradients
    rows = 1  # how many rows have a prior of their own

    @abstractmethod
    def log_marginal(self, likelihood: Likelihood) -> Tensor:
        """(n,): log ∫ p(y_i | theta) dG(theta), differentiable in the prior and in the likelihood."""

    @abstractmethod
    def update(self, likelihood: Likelihood) -> RowPosteriors:
        """The rows' posteriors."""

    def log_density(self, theta: Tensor) -> Tensor:
        """(n,), at theta of shape (n, d), leaving out any point masses."""
        return self.log_marginal(NormalLikelihood.exact(theta))

    def unobserved(self, rows: int | None = None) -> RowPosteriors:
        """The prior itself, as the posterior of rows with a flat likelihood."""
        with torch.no_grad():
            return self.update(NormalLikelihood.blank(rows or self.rows, self.dimension, torch.device("cpu")))

    def _shaped(self, values: Array, copies: int = 1) -> Any:
        """From a first axis for its rows, which a prior for all rows drops."""
        return values.reshape((self.rows,) * (self.rows > 1) + self.shape * copies)[()]

    @cached_property
    def mean(self) -> Any:
        """In theta's shape. A prior that differs by row has a first axis for the rows, here and below."""
        return self._shaped(self.unobserved().mean())

    @cached_property
    def sd(self) -> Any:
        return self._shaped(np.sqrt(self.unobserved().moments()[1]))

    @cached_property
    def cov(self) -> Any:
        """(d, d); for a scalar theta, the variance."""
        return self._shaped(self.unobserved().cov(), 2)

    def _places(self, t: Any) -> tuple[Array, tuple[int, ...]]:
        """Values of theta as (n, d), one for each row if the prior differs by row; and their shape."""
        values = as_floats("t", t)
        refuse(np.isnan(values), "t", "is missing", "Give a number.")
        own = (self.rows,) * (self.rows > 1) + self.shape
        try:
            values = np.broadcast_to(values, own if self.rows > 1 else np.broadcast_shapes(values.shape, own))
        except ValueError:
            raise InputError(f"t has shape {values.shape}. It must be a number, or end in {own}.") from None
        return values.reshape(-1, self.dimension).copy(), values.shape

    def cdf(self, t: Any) -> Any:
        """The chance that each coordinate of theta is at most t."""
        places, shape = self._places(t)
        sides = self.unobserved(len(places)).sides(places) if len(places) else np.empty((0, 3))
        return np.minimum(sides[:, 0] + sides[:, 1], 1).reshape(shape)[()]

    def quantile(self, p: Any) -> Any:
        """Of each coordinate. Several chances add a first axis."""
        levels, block = as_floats("p", p), self.unobserved()
        refuse(~((levels > 0) & (levels < 1)), "p", "is not between 0 and 1", "Give a chance.", levels)
        found = np.array([self._shaped(block.quantile(level)) for level in levels.flat])
        return found.reshape(levels.shape + found.shape[1:])[()]

    def density(self, t: Any) -> Any:
        """At values of theta. It leaves out any point masses, whose shares `cdf` shows as jumps."""
        places, shape = self._places(t)
        with torch.no_grad():
            found = self.log_density(torch.from_numpy(places)).exp().numpy() if len(places) else places
        found = np.where(np.isinf(places).any(axis=1), 0, found.ravel())
        return found.reshape(shape[: len(shape) - len(self.shape)])[()]

    def sample(self, n: int, seed: int = 0) -> Array:
        """n independent draws, along a first axis."""
        check_count("n", n, 1)
        check_count("seed", seed, 0)
        check_size(f"{n:,} draws", n * self.rows * self.dimension)
        draws = self.unobserved().draws(n, np.random.default_rng(seed)).swapaxes(0, 1)
        return draws.reshape(n, *(self.rows,) * (self.rows > 1), *self.shape)

    @property
    def dimension(self) -> int:
        return math.prod(self.shape)

    @property
    def box(self) -> Box:
        """Limits that hold all its weight: (d,), or (rows, d) if each row has its own."""
        return Link.identity(self.dimension).box

    @property
    def atom_share(self) -> float:
        """How much of its weight is on point masses."""
        return 0.0

    def as_atoms(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """For a wholly discrete prior: the atoms, (k, d) or (rows, k, d), and their weights, in float64."""
        raise NotImplementedError

    def numbers_per_row(self, kernel: Kernel) -> int:
        """About how much memory one row's posterior takes, which sets the size of a block of rows."""
        return QUADRATURE_NUMBERS * self.dimension

    def given(self, **conditions: Any) -> Prior:
        """The prior for rows with this noise or these covariates: itself, if it depends on neither."""
        return self

    def for_data(self, data: Dataset) -> Prior:
        """`given`, for checked rows."""
        return self

    def part(self, index: Index | slice) -> Prior:
        """The prior of some of its `rows`."""
        return self

    def learned_under(self, kernel: Kernel | None, reader: Any, is_location: bool) -> Self:
        """A copy that remembers how its rows were described."""
        prior = copy.copy(self)
        prior.kernel, prior.reader, prior.is_location = kernel, reader, is_location
        return prior


def common_rows(*parts: Prior | Array) -> int:
    """How many rows some priors, or tables of their parameters, are for. One row serves for all."""
    counts = {part.rows if isinstance(part, Prior) else len(part) for part in parts} - {1}
    if len(counts) > 1:
        raise InputError(f"The parts of this prior are for different numbers of rows: {sorted(counts)}.")
    return max(counts, default=1)
