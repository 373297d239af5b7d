"""Bayes' rule for a prior of atoms: marginal densities and posterior means of any rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from empbayes._base.arrays import Array
from empbayes._base.errors import InputError
from empbayes._base.threads import single_threaded_libraries
from empbayes.data.frames import from_frame
from empbayes.kernels.block import is_impossible
from empbayes.kernels.dataset import Dataset
from empbayes.priors.base import DiscretePrior
from empbayes.solver.passes import Passes
from empbayes.streaming.arguments import source_of

if TYPE_CHECKING:
    from empbayes.streaming.bayes import PiecewiseBayes


class Bayes:
    def __init__(self, data: Dataset, device: str | torch.device = "cpu", threads: int | None = None) -> None:
        self.data, self.device, self.threads, self._passes = data, device, threads, None
        if data.noisy.any():
            rows = data.select(data.noisy)
            with single_threaded_libraries(self.threads, self.device):
                self._passes = Passes(
                    data.kernel, replace(rows, weights=np.ones(len(rows))), torch.device(device)
                )

    def posterior_mean(self, prior: DiscretePrior) -> Array:
        """The prior's mean for a row that says nothing, and its own value for an exact one."""
        self.data.check_prior_shape(prior.shape)
        data = self.data
        means = np.tile(prior.mean.reshape(-1), (len(data.rows), 1))
        if self._passes is not None:
            with single_threaded_libraries(self.threads, self.device), data.naming_rows():
                means[data.noisy] = self._passes.posterior_mean(prior, prior.points)
        if data.known is not None:
            means = np.where(np.isnan(data.known), means, data.known)
        return means.reshape(-1, *data.theta_shape)

    def log_density(self, prior: DiscretePrior) -> Array:
        """NaN for a row that is missing or exact."""
        self.data.check_prior_shape(prior.shape)
        values = np.full(len(self.data.rows), np.nan)
        if self._passes is not None:
            with single_threaded_libraries(self.threads, self.device), self.data.naming_rows():
                values[self.data.noisy] = self._passes.gather(self._passes.log_marginal(prior))
        values[is_impossible(values)] = -np.inf
        values[self.data.exact] = np.nan
        return values


class RowsUnderPrior(ABC):
    """Some rows with a prior. Each method serves those rows, or new ones given with their noise."""

    prior: DiscretePrior

    @abstractmethod
    def _bayes(self, y: Any, columns: Mapping[str, Any]) -> Bayes:
        """For its own rows if `y` is None."""

    def _checked(self, y: Any, columns: Mapping[str, Any]) -> Bayes | PiecewiseBayes:
        if y is None and columns:
            raise InputError(f"{', '.join(columns)} was given without y. Pass the new rows too.")
        if (source := source_of({"y": y, **columns})) is None:
            return self._bayes(*from_frame(y, columns))
        from empbayes.streaming.bayes import for_new_rows

        return for_new_rows(source, lambda piece: self._bayes(*from_frame(piece.pop("y"), piece)))

    def posterior_mean(self, y: Any = None, **columns: Any) -> Array:
        """E[theta | y]. For Dask rows this and the densities are lazy Dask arrays."""
        return self._checked(y, columns).posterior_mean(self.prior)

    def log_density(self, y: Any = None, **columns: Any) -> Array:
        """The log marginal density. NaN for a row that has none."""
        return self._checked(y, columns).log_density(self.prior)

    def density(self, y: Any = None, **columns: Any) -> Array:
        return np.exp(self.log_density(y, **columns))
