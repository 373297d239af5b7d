"""A prior of atoms as a discrete distribution that Pyro can enumerate."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import constraints

from empbayes._base.arrays import Array
from empbayes.priors.base import DiscretePrior
from empbayes.pyro.base import Placed, choose


class OneOf(constraints.Constraint):
    """Being discrete, with no bijection, it makes continuous guides raise."""

    is_discrete = True

    def __init__(self, atoms: Tensor, event_dim: int) -> None:
        self.atoms, self.event_dim = atoms, event_dim

    def find(self, value: Tensor) -> tuple[Tensor, Tensor]:
        """Whether each value is an atom, and which. The atoms are sorted."""
        value = value.detach().to(self.atoms.dtype)
        if self.event_dim:
            found, index = (value[..., None, :] == self.atoms).all(dim=-1).max(dim=-1)
            return found, index
        if self.atoms.ndim > 1:  # each row has its own
            found, index = (value[..., None] == self.atoms).max(dim=-1)
            return found, index
        index = torch.searchsorted(self.atoms, value.contiguous()).clamp(max=len(self.atoms) - 1)
        return self.atoms[index] == value, index

    def check(self, value: Tensor) -> Tensor:
        return self.find(value)[0]

    def __repr__(self) -> str:
        return f"OneOf({self.atoms.shape[-1 - self.event_dim]} atoms)"


class Enumerable(Placed):
    """A distribution on a few `atoms`."""

    has_enumerate_support = True
    atoms: Tensor
    _log_weights: Tensor
    _mean: Array
    _variance: Array

    @property
    def support(self) -> OneOf:
        return OneOf(self.atoms, len(self.event_shape))

    @property
    def mean(self) -> Tensor:
        return self._moment(self._mean)

    @property
    def variance(self) -> Tensor:
        return self._moment(self._variance)

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        found, index = self.support.find(value)
        return self._batched(torch.where(found, self._log_weights[index], -math.inf))


class Atoms(Enumerable):
    """The same atoms for every row. Its values are the atoms themselves, not their indices."""

    def __init__(self, prior: DiscretePrior, dtype: torch.dtype | None = None, device: Any = None) -> None:
        super().__init__(prior.shape, dtype, device)
        # Atoms that the cast makes equal would be counted twice by enumeration.
        used = prior.weights > 0
        cast: Any = prior.points[used].astype(np.float32 if self.dtype == torch.float32 else np.float64)
        points, labels = np.unique(cast, axis=0, return_inverse=True)
        weights = np.bincount(labels.ravel(), prior.weights[used])
        self.atoms = self._tensor(points).reshape(-1, *prior.shape)
        self._shares = torch.tensor(weights, device=self.device)
        self.weights = self._shares.to(self.dtype)
        self._log_weights = self._shares.log().to(self.dtype)
        self._mean = weights @ points
        self._variance = weights @ (points - self._mean) ** 2

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.atoms[choose(self._shares, (*sample_shape, *self.batch_shape))].clone()

    def cdf(self, value: Tensor) -> Tensor:
        self._require_line()
        below = torch.searchsorted(self.atoms, value.to(self.dtype).contiguous(), right=True)
        totals = torch.cat([self._shares.new_zeros(1), self._shares.cumsum(0)]).clamp(max=1)
        return self._batched(totals[below].to(self.dtype))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        values = self.atoms.reshape(-1, *(1,) * len(self.batch_shape), *self.event_shape)
        return values.expand(-1, *self.batch_shape, *self.event_shape) if expand else values
