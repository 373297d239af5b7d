"""Error rates over the rows that are surest."""

import numpy as np

from empbayes._base.arrays import Array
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
