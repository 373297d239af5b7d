"""Bin normal rows by their values and their noise."""

from dataclasses import replace

import numpy as np

import empbayes as eb
from empbayes.data import LEAST_SAVING, Array, Index, bin_keys, matching_points
from empbayes.numerics import cell_labels, typical

BIN_SIZES = {1: 0.08, 2: 0.5}  # in standard errors, by how many things vary between rows
WIDE_BIN, WIDEST_BIN = 0.6, 0.9  # in standard errors, where more than two things vary between rows
MANY_ROWS, MOST_BINS = 500_000, 20_000  # in a plane, past either of these the widest bins are used
FEWEST_FOR_FINE, FINE_BIN = 50_000, 0.1  # such bins miss the direction function by about 5e-7


def binned(rows: eb.Rows) -> eb.Rows | None:
    widths, dimension = rows.widths, rows.y.shape[1]
    varying = dimension * (1 + (len(widths) > 1))
    if dimension == 2 and len(widths) > 1:
        labels = _in_plane(rows, widths)
    else:
        labels = _labels(rows, widths, BIN_SIZES.get(varying, WIDE_BIN))
    if labels.max() > len(rows) / LEAST_SAVING:
        return None
    return _matched(rows, labels) if varying in BIN_SIZES else _averaged(rows, labels, typical(widths))


def finely_binned(rows: eb.Rows) -> eb.Rows | None:
    """Fine bins, for many rows on a line with unequal errors."""
    if rows.y.shape[1] > 1 or len(rows.widths) < FEWEST_FOR_FINE:
        return None
    return _matched(rows, _labels(rows, rows.widths, FINE_BIN))


def _matched(rows: eb.Rows, labels: Index) -> eb.Rows | None:
    se, dimension = rows.columns["se"], rows.y.shape[1]
    table = rows.y if len(se) == 1 else np.concatenate([rows.y, np.log(se)], axis=1)
    table, weights = matching_points(table, rows.weights, labels)
    noise = {} if len(se) == 1 else {"se": np.exp(table[:, dimension:])}
    columns = {**rows.columns, **noise}
    return eb.Rows(table[:, :dimension], columns, weights) if len(table) < len(rows) / LEAST_SAVING else None


def _averaged(rows: eb.Rows, labels: Index, unit: Array) -> eb.Rows:
    """Average each bin. Its error is weighted toward its precise rows, which hold most of the curvature."""
    sharpness = (unit / rows.columns["se"]).clip(1e-60, 1e60) ** 4
    bins = replace(rows, columns={**rows.columns, "sharpness": sharpness}).averaged(labels)
    columns = dict(bins.columns)
    sharp = unit * columns.pop("sharpness") ** -0.25
    return replace(bins, columns=columns | {"se": np.where(np.isinf(columns["se"]), np.inf, sharp)})


def _in_plane(rows: eb.Rows, widths: Array) -> Index:
    """With unequal noise, bins supply only a start and curvature. If they are many, wider ones will do."""
    if len(rows) < MANY_ROWS:
        labels = _labels(rows, widths, WIDE_BIN)
        if labels.max() <= min(len(rows) / LEAST_SAVING, MOST_BINS):
            return labels
    return _labels(rows, widths, WIDEST_BIN)


def _labels(rows: eb.Rows, widths: Array, size: float) -> Index:
    se, corr = rows.columns["se"], rows.columns.get("corr")
    keys = [bin_keys(rows.y, widths, size)[0]]
    if len(se) > 1 and np.isinf(se).any():
        keys.append(np.isinf(se).astype(np.float64))
    if corr is not None and len(corr) > 1:
        keys.append(np.rint(np.arctanh(corr[:, *np.triu_indices(rows.y.shape[1], 1)]) / (size / 2)))
    return cell_labels(np.concatenate(keys, axis=1))
