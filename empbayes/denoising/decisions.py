"""Choose rows so that few of them are chosen wrongly."""

from typing import Any

import numpy as np

from empbayes._base.arrays import Array, Index, Mask
from empbayes._base.errors import InputError
from empbayes.kernels.dataset import Dataset


def counted(data: Dataset) -> Array:
    """Each row's weight in an error rate: zero if it has no data, and next to zero if it has no weight."""
    return np.asarray(np.maximum(data.rows.weights, 1e-100) * (data.noisy | data.exact))


def running_mean(rates: Array, weights: Array) -> Array:
    """For each row, the mean rate among the rows whose rate is no higher; for a row of no weight, one."""
    means, rows = np.ones(rates.shape), np.flatnonzero(weights)
    for column, result in zip(rates.T, means.T, strict=True):
        order = rows[np.argsort(column[rows])]
        ordered = column[order]
        running = np.cumsum(ordered * weights[order]) / np.cumsum(weights[order])
        result[order] = np.minimum(running[np.searchsorted(ordered, ordered, "right") - 1], ordered)
    return means


def chosen_rows(chosen: Any, rows: int) -> Index:
    """From a mask or from row numbers."""
    values: Mask = np.asarray(chosen)
    if values.dtype == bool and values.shape == (rows,):
        return np.flatnonzero(values)
    if values.ndim == 1 and (not values.size or values.dtype.kind in "iu"):
        index = values.astype(np.intp)
        if ((index >= 0) & (index < rows)).all() and len(np.unique(index)) == len(index):
            return index
    raise InputError(
        f"chosen must be True or False for each of the {rows:,} rows, or distinct row numbers from 0; got "
        f"{values.dtype} values of shape {values.shape}."
    )
