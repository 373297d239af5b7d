"""The prior that is a finite set of atoms."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, as_floats, frozen, refuse
from empbayes._base.errors import InputError
from empbayes.kernels import Kernel, Likelihood
from empbayes.numerics import Box, RowMixtures, distinct_labels, log_sum, one_of_each
from empbayes.priors.base import Prior
from empbayes.priors.parameters import MixtureParameters


class DiscretePrior(Prior):
    """`atoms` is (k,) for a scalar theta, else (k, d). `weights` is (k,) and sums to one."""

    def __init__(self, atoms: Any, weights: Any, kernel: Kernel | None = None) -> None:
        self.kernel, given = kernel, (weights, atoms)
        atoms, weights = as_floats("atoms", atoms), as_floats("weights", weights)
        if atoms.ndim not in (1, 2) or weights.shape != atoms.shape[:1]:
            raise InputError(f"atoms of shape {atoms.shape} do not match weights of shape {weights.shape}.")
        refuse(~np.isfinite(atoms), "atoms", "is not finite", "An atom must be a finite number.", atoms)
        valid = (weights >= 0) & (weights < np.inf)
        refuse(~valid, "weights", "is negative or not finite", "A weight must be zero or more.", weights)
        if not weights.any():
            raise InputError("weights are all zero. A prior needs an atom with some weight.")
        # Dividing again by a total that is one but for rounding would change a loaded prior's last bits.
        total = weights.sum()
        self._atoms, self._weights = frozen(atoms), frozen(weights / (1 if abs(total - 1) < 1e-14 else total))
        self._parameters = self._as_parameters(*given)
        self.requires_grad = self._parameters.requires_grad

    @classmethod
    def on(cls, points: Array, weights: Array) -> DiscretePrior:
        """The prior on those of a solver's points that have weight."""
        used, prior = weights > 0, cls.__new__(cls)
        prior._atoms, prior._weights = frozen(points[used]), frozen(weights[used] / weights[used].sum())
        return prior

    @classmethod
    def collapsed(cls, points: Array, weights: Array) -> DiscretePrior:
        """Like `on`, but repeated points are merged."""
        labels = distinct_labels(points)
        return cls.on(points[one_of_each(labels)], np.bincount(labels, weights).astype(np.float64))

    @property
    def atoms(self) -> Array:
        return self._atoms

    @property
    def weights(self) -> Array:
        return self._weights

    @cached_property
    def points(self) -> Array:
        """The atoms as (k, d), also for a scalar theta."""
        return self._atoms.reshape(len(self), -1)

    def log_density(self, theta: Tensor) -> Tensor:
        return theta.new_full((len(theta),), -np.inf)

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self._atoms.shape[1:]

    def numbers_per_row(self, kernel: Kernel) -> int:
        return self._atoms.size

    def _as_parameters(self, weights: Any = None, atoms: Any = None) -> MixtureParameters:
        return MixtureParameters(
            (self._weights, weights), (self.points, atoms), order=np.flatnonzero(self._weights)
        )

    @cached_property
    def _parameters(self) -> MixtureParameters:
        return self._as_parameters()

    def _log_terms(self, likelihood: Likelihood) -> tuple[Tensor, Tensor]:
        log_weights, atoms = self._parameters.on(likelihood.device, likelihood.dtype)
        return likelihood.at_atoms(atoms) + log_weights[:, None], atoms

    def log_marginal(self, likelihood: Likelihood) -> Tensor:
        return log_sum(self._log_terms(likelihood)[0])

    def update(self, likelihood: Likelihood) -> RowMixtures:
        terms, atoms = self._log_terms(likelihood)
        return RowMixtures.of_points(terms, atoms.T[:, :, None])

    @property
    def box(self) -> Box:
        used = self.points[self._weights > 0]
        return Box(used.min(axis=0), used.max(axis=0))

    @property
    def atom_share(self) -> float:
        return 1.0

    def as_atoms(self, device: torch.device) -> tuple[Tensor, Tensor]:
        log_weights, atoms = self._parameters.on(device)
        return atoms, log_weights.exp()

    def __len__(self) -> int:
        return len(self._weights)

    def __repr__(self) -> str:
        return f"DiscretePrior(atoms={self._atoms!r}, weights={self._weights!r})"
