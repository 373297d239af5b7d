"""Posterior means and marginal densities of rows in memory or in a source, under a prior of atoms."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from empbayes._base.arrays import Array
from empbayes._base.errors import InputError
from empbayes.kernels import Kernel
from empbayes.kernels.block import is_impossible
from empbayes.kernels.building import as_kernel
from empbayes.kernels.dataset import Dataset, checked_rows
from empbayes.priors import DiscretePrior, Prior
from empbayes.priors.posteriors import UnderPrior
from empbayes.solver.settings import Settings
from empbayes.streaming.arguments import first_row, source_of
from empbayes.streaming.source import Piece, Source

type Figure = Callable[[UnderPrior], Array]


def posterior_means(posteriors: UnderPrior) -> Array:
    """The prior's mean for a row that says nothing, and its own value for an exact one."""
    return posteriors.exactly(posteriors.figure(lambda block: block.mean())).reshape(-1, *posteriors.shape)


def log_densities(posteriors: UnderPrior) -> Array:
    """NaN for a row that is missing or exact."""
    values, data = posteriors.log_marginal(), posteriors.data
    values[is_impossible(values)] = -np.inf
    values[~data.noisy | data.exact] = np.nan
    return values


def of_rows(figure: Figure, prior: Prior, data: Dataset, settings: Settings | None = None) -> Array:
    device, threads = (settings.device, settings.threads) if settings else ("cpu", None)
    return figure(UnderPrior(prior, data, torch.device(device), threads))


class RowsUnderPrior(ABC):
    """Some rows with a prior. Each method serves those rows, or new ones given with their noise."""

    prior: DiscretePrior

    @abstractmethod
    def _own_rows(self) -> Dataset | Source: ...

    @abstractmethod
    def _new_rows(self, arguments: Piece) -> Dataset: ...

    @property
    def _settings(self) -> Settings | None:
        return None

    def _figure(self, figure: Figure, y: Any, columns: Mapping[str, Any]) -> Array:
        columns = {name: values for name, values in columns.items() if values is not None}
        arguments, kernel, shape = {"y": y, **columns}, self.prior.kernel, self.prior.shape
        if "weights" in columns:
            raise InputError("weights do not change a row's posterior or density. Leave them out.")
        if y is None and columns:
            raise InputError(f"{', '.join(columns)} was given without y. Pass the new rows too.")
        rows = self._own_rows() if y is None else source_of(arguments) or self._new_rows(arguments)
        if isinstance(rows, Dataset):
            return of_rows(figure, self.prior, rows, self._settings)
        if y is not None:  # one row shows whether they are of the wrong kind, before any long work
            first = self._new_rows(rows.first(first_row))
            kernel, shape = first.kernel, first.theta_shape
        work = partial(_of_piece, figure, self.prior, as_kernel(kernel), self._settings)
        values: Array = rows.per_row(work, shape if figure is posterior_means else ())
        return values

    def posterior_mean(self, y: Any = None, **columns: Any) -> Array:
        """E[theta | y]. For Dask rows this and the densities are lazy Dask arrays."""
        return self._figure(posterior_means, y, columns)

    def log_density(self, y: Any = None, **columns: Any) -> Array:
        """The log marginal density. NaN for a row that has none."""
        return self._figure(log_densities, y, columns)

    def density(self, y: Any = None, **columns: Any) -> Array:
        return np.exp(self.log_density(y, **columns))


def _of_piece(figure: Figure, prior: Prior, kernel: Kernel, settings: Settings | None, piece: Piece) -> Array:
    return of_rows(figure, prior, checked_rows(kernel, piece), settings)
