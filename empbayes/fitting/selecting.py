"""From `selection=` and some rows to the kernel that allows for it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from empbayes._base.arrays import Array
from empbayes._base.errors import InputError
from empbayes.fitting.cliffs import find_cliff, learn_others
from empbayes.kernels import Kernel, NormalNoise, StudentNoise
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.projected import Projected
from empbayes.kernels.selection.base import Selected
from empbayes.kernels.selection.significance import Significance, Tested, normal_scores

NOT_FOR_UNITS = (
    "A long table takes no selection: a unit is in it if any observation of it was kept, and the table does "
    "not say how many were not."
)


def is_auto(selection: Any) -> bool:
    """Refuses what is no selection at all."""
    if isinstance(selection, str) and selection == "auto":
        return True
    if isinstance(selection, type) or not (
        selection is None or isinstance(selection, Significance) or callable(selection)
    ):
        raise InputError(
            f'selection must be eb.Significance(...), a function of a row, "auto" or None; got {selection!r}.'
        )
    return False


def selected(kernel: Kernel, selection: Any, rows: Callable[[], Dataset]) -> Kernel:
    """`rows` gives them under `kernel`, and is called only if need be."""
    looks = is_auto(selection)
    if selection is None:
        return kernel
    if not looks and not (isinstance(selection, Significance) and selection.others is None):
        return Selected(kernel, selection)
    if (z := _z_scores(data := rows())) is None:
        if looks:
            return kernel
        raise InputError(
            "others can be learned only from one estimate with a standard error, or one p-value, a row."
        )
    weights, is_size = data.rows.weights[data.fitted], isinstance(kernel, Tested)
    df = float(np.quantile(data.select(data.fitted).columns.get("df", np.inf), 0.1, method="lower"))
    cliff = find_cliff(z, weights, is_size, df) if looks else learn_others(z, weights, selection, is_size)
    return kernel if cliff is None else Selected(kernel, cliff.rule, cliff.effects)


def _z_scores(data: Dataset) -> Array | None:
    """Of the fitted rows, or None if they have none."""
    kernel = data.kernel
    if data.theta_shape or isinstance(kernel, Projected) or not data.fitted.any():
        return None
    rows = data.select(data.fitted)
    if isinstance(kernel, Tested):
        return kernel.z_scores(rows.y)
    if not isinstance(kernel, NormalNoise | StudentNoise) or "se" not in data.given:
        return None
    z = (rows.y / rows.columns["se"]).ravel()
    df = rows.columns.get("df")
    return z if df is None else normal_scores(z, df)
