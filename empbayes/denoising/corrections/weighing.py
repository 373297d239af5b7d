"""The weights that rows have while the prior is learned. Their own posteriors are not affected."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from empbayes.data.wild import GULF, is_wild
from empbayes.denoising.corrections.near_copies import design_effect
from empbayes.kernels.capabilities import NormalNoise, precision_column
from empbayes.kernels.dataset import Dataset
from empbayes.numerics.cells import typical

HEAVY_DF = 4  # with fewer, the noise leaves too much fine detail to be told from copies at low frequencies


class Weighed(NamedTuple):
    data: Dataset
    copies: float = 1.0  # the design effect, by which every weight has been divided
    wild: int = 0  # rows that were left out as placeholders


def weighed(data: Dataset) -> Weighed:
    """Leave out placeholders, and count near copies once. Only estimates with errors can show either."""
    if not has_stated_errors(data) or not data.fitted.any():
        return Weighed(data)
    y, se, wild = data.rows.y.reshape(len(data.rows), -1), data.precisions(), np.zeros(len(data.rows), bool)
    seen = np.isfinite(se) & data.fitted[:, None]
    for values, errors, rows in zip(y.T, se.T, seen.T, strict=True):
        if rows.any():
            values, errors = (values, errors) if rows.all() else (values[rows], errors[rows])
            noise = float(typical(errors))
            wild[rows] |= is_wild(values, noise) | (errors > GULF**2 * noise)
    axis = seen.sum(axis=0).argmax()
    rows, df = seen[:, axis] & ~wild, data.rows.columns.get("df")
    is_normal = isinstance(data.kernel, NormalNoise) or (df is not None and typical(df) >= HEAVY_DF)
    copies = design_effect(y[rows, axis], se[rows, axis], bool(is_normal))
    if (copies == 1 and not wild.any()) or (wild | ~data.fitted).all():
        return Weighed(data)
    weights = data.rows.weights * ~wild / copies
    return Weighed(replace(data, rows=replace(data.rows, weights=weights)), copies, int(wild.sum()))


def has_stated_errors(data: Dataset) -> bool:
    """Whether the rows are estimates of theta itself, with standard errors."""
    alike = data.rows.y[0].size == int(np.prod(data.theta_shape))
    return alike and precision_column(data.kernel) == "se" and data.kernel.is_location is not False
