"""Bayes' rule for a prior of atoms: marginal densities and posterior means of any rows."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from empbayes.arrays import Array
from empbayes.block import is_impossible
from empbayes.dataset import Dataset
from empbayes.errors import InputError
from empbayes.frames import from_frame
from empbayes.passes import Passes
from empbayes.prior import DiscretePrior
from empbayes.threads import single_threaded_libraries


class Bayes:
    def __init__(self, data: Dataset, device: str | torch.device = "cpu") -> None:
        self._data, self._passes = data, None
        if data.noisy.any():
            rows = data.select(data.noisy)
            with single_threaded_libraries():
                self._passes = Passes(
                    data.kernel, replace(rows, weights=np.ones(len(rows))), torch.device(device)
                )

    def posterior_mean(self, prior: DiscretePrior) -> Array:
        """The prior's mean for a row that says nothing, and its own value for an exact one."""
        self._data.check_prior_shape(prior.shape)
        data = self._data
        means = np.tile(prior.mean.reshape(-1), (len(data.rows), 1))
        if self._passes is not None:
            with single_threaded_libraries(), data.naming_rows():
                means[data.noisy] = self._passes.posterior_mean(prior, prior.points)
        if data.known is not None:
            means = np.where(np.isnan(data.known), means, data.known)
        return means.reshape(-1, *data.theta_shape)

    def log_density(self, prior: DiscretePrior) -> Array:
        """NaN for a row that is missing or exact."""
        self._data.check_prior_shape(prior.shape)
        values = np.full(len(self._data.rows), np.nan)
        if self._passes is not None:
            with single_threaded_libraries(), self._data.naming_rows():
                values[self._data.noisy] = self._passes.gather(self._passes.log_marginal(prior))
        values[is_impossible(values)] = -np.inf
        values[self._data.exact] = np.nan
        return values


class RowsUnderPrior(ABC):
    """Some rows with a prior. Each method serves those rows, or new ones given with their noise."""

    prior: DiscretePrior

    @abstractmethod
    def _bayes(self, y: Any, columns: Mapping[str, Any]) -> Bayes:
        """For its own rows if `y` is None."""

    def _checked(self, y: Any, columns: Mapping[str, Any]) -> Bayes:
        if y is None and columns:
            raise InputError(f"{', '.join(columns)} was given without y. Pass the new rows too.")
        return self._bayes(*from_frame(y, columns))

    def posterior_mean(self, y: Any = None, **columns: Any) -> Array:
        """E[theta | y]."""
        return self._checked(y, columns).posterior_mean(self.prior)

    def log_density(self, y: Any = None, **columns: Any) -> Array:
        """The log marginal density. NaN for a row that has none."""
        return self._checked(y, columns).log_density(self.prior)

    def density(self, y: Any = None, **columns: Any) -> Array:
        return np.exp(self.log_density(y, **columns))
