"""Group points into cells whose size follows the local noise."""

from collections.abc import Callable
from functools import cache

import numpy as np

from empbayes._base.arrays import Array, Index


def cell_coordinates(points: Array, widths: Array, unit: Array, size: float) -> Array:
    """Whole-number coordinates in cells of about `size` widths: each point's scale, then its position."""
    scale = np.rint(np.log2(widths / unit))
    # The odd shift keeps round numbers, where peaks often lie, off the cells' walls.
    position = np.floor((points - points[0]) / (np.exp2(scale) * (size * unit)) + 0.4142)
    return position if len(scale) < len(points) else np.concatenate([scale, position], axis=1)


def cell_labels(coordinates: Array) -> Index:
    """Labels 0, 1, ... for the distinct rows of a table of whole numbers."""
    columns = np.ascontiguousarray(coordinates.T)
    low = columns.min(axis=1)
    spans = columns.max(axis=1) - low + 1
    if np.log(spans).sum() > np.log(8 * len(coordinates) + 1024):
        return distinct_labels(coordinates)
    keys = (np.cumprod(spans) / spans @ (columns - low[:, None])).astype(np.intp)
    return np.asarray((np.cumsum(np.bincount(keys) > 0) - 1)[keys])


def distinct_labels(table: Array) -> Index:
    """Labels 0, 1, ... for the distinct rows of any table, by a 64-bit hash."""
    bits = (table + 0.0).view(np.uint64)
    bits = (bits ^ (bits >> 32)) * _multipliers(table.shape[1])
    bits = (bits ^ (bits >> 29)) @ _multipliers(table.shape[1])
    return np.unique(bits, return_inverse=True)[1]


@cache
def _multipliers(count: int) -> np.ndarray[tuple[int], np.dtype[np.uint64]]:
    return np.random.default_rng(0).integers(2**64, size=count, dtype=np.uint64) | np.uint64(1)


def one_of_each(labels: Index) -> Index:
    """The index of one member of each label."""
    members = np.empty(labels.max() + 1, np.intp)
    members[labels] = np.arange(len(labels))
    return members


def best_in_cells(points: Array, heights: Array, widths: Array, unit: Array, size: float) -> Index:
    """The index of the highest point in each cell, highest first."""
    order = np.argsort(-heights)
    if len(order) < 2:
        return order
    keys = cell_coordinates(points, widths, unit, size)[order]
    grouped = np.lexsort(keys.T)
    keys = keys[grouped]
    first = np.ones(len(keys), bool)
    first[1:] = (keys[1:] != keys[:-1]).any(axis=1)
    return order[np.sort(grouped[first])]


def typical(values: Array) -> Array:
    """A median of each column, from a few hundred evenly spaced rows."""
    sample = np.sort(values[:: 1 + len(values) // 512], axis=0)
    return np.asarray(sample[(len(sample) - 1) // 2])


def cell_means(labels: Index, weights: Array) -> tuple[Array, Callable[[Array], Array]]:
    """Each label's total weight, and a function that gives each label's weighted mean of a column."""
    totals = np.bincount(labels, weights).astype(np.float64)
    within = weights / totals[labels]
    return totals, lambda values: np.bincount(labels, within * values).astype(np.float64)
