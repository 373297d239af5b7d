"""The base of every prior. All that a prior does is built on its marginal and its posterior."""

import copy
import math
from abc import ABC, abstractmethod
from typing import Any, Self

import torch
from torch import Tensor

from empbayes._base.arrays import Array, Index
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
        """(n,), at theta of shape (n, d), for a prior without point masses."""
        return self.log_marginal(NormalLikelihood.exact(theta))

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
