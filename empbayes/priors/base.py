"""What every prior can do, and the prior that is a finite set of atoms."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from empbayes._base.arrays import Array, Index, Mask, as_floats, frozen, refuse
from empbayes._base.errors import InputError
from empbayes._base.saveable import Saveable
from empbayes.data.frames import from_frame
from empbayes.data.rows import Rows
from empbayes.numerics.cells import distinct_labels, one_of_each
from empbayes.priors.row_mixtures import RowMixtures
from empbayes.priors.row_posteriors import RowPosteriors

if TYPE_CHECKING:
    from empbayes.denoising.corrections.reading import Reader
    from empbayes.denoising.posterior import Posterior
    from empbayes.kernels.base import Kernel
    from empbayes.kernels.dataset import Dataset


class Prior(Saveable, ABC):
    """A distribution of theta."""

    shape: tuple[int, ...]  # of theta
    kernel: Kernel | None = None  # the noise that it was learned under, and the default for its posteriors
    reader: Reader | None = None  # corrections to the stated noise that it was learned under, if any
    is_location = False  # whether that noise was found to be additive

    @abstractmethod
    def update(self, kernel: Kernel, rows: Rows, seen: Mask | None, device: torch.device) -> RowPosteriors:
        """The posteriors of a block of rows. A row that is not `seen` says nothing."""

    @abstractmethod
    def numbers_per_row(self, kernel: Kernel) -> int:
        """About how much memory one row's posterior takes."""

    def posterior(
        self, y: Any, *, kernel: Any = None, null: Any = "auto", device: Any = "cpu", **columns: Any
    ) -> Posterior:
        """Exact Bayes for these rows. Signs are taken against `null`."""
        from empbayes.denoising.learned import under

        y, columns = from_frame(y, columns)
        return under(self, y, kernel, null, device, columns)

    def to_pyro(self, dtype: torch.dtype | None = None, device: Any = None) -> Any:
        """A Pyro distribution over theta, by default with torch's dtype and device."""
        raise InputError(f"{type(self).__name__} has no Pyro form.")

    def given(self, **conditions: Any) -> Prior:
        """The prior for rows with this noise or these covariates: itself, if it depends on neither."""
        return self

    def for_data(self, data: Dataset) -> Prior:
        """`given`, for checked rows."""
        return self

    def part(self, index: Index | slice, rows: int) -> Prior:
        """The prior of some among `rows` rows: itself, unless each row has its own."""
        return self


class DiscretePrior(Prior):
    """`atoms` is (k,) for a scalar theta, else (k, d). `weights` is (k,) and sums to one."""

    def __init__(self, atoms: Any, weights: Any, kernel: Kernel | None = None) -> None:
        self.kernel = kernel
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

    @classmethod
    def on(cls, points: Array, weights: Array) -> DiscretePrior:
        """The prior on those of a solver's points that have weight."""
        used, prior = weights > 0, cls.__new__(cls)
        prior._atoms, prior._weights = frozen(points[used]), frozen(weights[used] / weights[used].sum())
        return prior

    @classmethod
    def collapsed(cls, points: Array, weights: Array) -> DiscretePrior:
        """The same, where points may repeat."""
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

    @property
    def mean(self) -> Array:
        return np.asarray(self._weights @ self._atoms)

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self._atoms.shape[1:]

    def numbers_per_row(self, kernel: Kernel) -> int:
        return self._atoms.size

    def update(self, kernel: Kernel, rows: Rows, seen: Mask | None, device: torch.device) -> RowMixtures:
        block = kernel.block(rows, device)
        terms = block.log_prob(self.points)
        if seen is not None:
            terms.masked_fill_(~torch.tensor(seen, device=device), 0)
        terms += block.tensor(self._weights).log()[:, None]
        return RowMixtures.of_points(terms, block.tensor(self.points.T[:, :, None]))

    def to_pyro(self, dtype: torch.dtype | None = None, device: Any = None) -> Any:
        from empbayes.pyro.atoms import Atoms

        return Atoms(self, dtype, device)

    def __len__(self) -> int:
        return len(self._weights)

    def __repr__(self) -> str:
        return f"DiscretePrior(atoms={self._atoms!r}, weights={self._weights!r})"
