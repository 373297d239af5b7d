"""Collapse repeated rows into one, with their total weight."""

import numpy as np

from empbayes._base.arrays import Array
from empbayes.data.rows import Rows
from empbayes.numerics import distinct_labels, one_of_each

SAMPLE, PIECE, MOST_TALLIED = 2000, 50_000, 10_000  # rows probed, rows tallied at once, and the top count


def collapsed(rows: Rows) -> Rows:
    parts = [rows.y, *(values for values in rows.columns.values() if len(values) > 1)]
    # Repeats among a few evenly spaced rows show whether hashing them all would pay.
    step = 1 + len(rows) // SAMPLE
    few = np.hstack([part[::step].reshape(-(-len(rows) // step), -1) for part in parts])
    if len(np.unique(few[:, 0])) == len(few) or distinct_labels(few).max() + 1 == len(few):
        return rows
    if few.shape[1] == 1 and (totals := _tallies(rows)) is not None:
        seen = np.flatnonzero(totals)
        return Rows(seen.astype(np.float64).reshape(-1, *rows.y.shape[1:]), rows.columns, totals[seen])
    labels = distinct_labels(np.hstack([part.reshape(len(rows), -1) for part in parts]))
    distinct = rows.take(one_of_each(labels))
    return Rows(distinct.y, distinct.columns, np.bincount(labels, rows.weights).astype(np.float64))


def _tallies(rows: Rows) -> Array | None:
    """The weight of each small count, in pieces that stay in the cache. None if y is not such counts."""
    totals = np.zeros(MOST_TALLIED)
    for start in range(0, len(rows), PIECE):
        y = rows.y[start : start + PIECE].ravel()
        if y.min() < 0 or y.max() >= MOST_TALLIED or ((counts := y.astype(np.intp)) != y).any():
            return None
        found = np.bincount(counts, rows.weights[start : start + PIECE])
        totals[: len(found)] += found
    return totals
