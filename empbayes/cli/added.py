"""The columns that a command adds to the user's table."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from empbayes._base.arrays import Array, Index
    from empbayes.kernels.base import Kernel


def column_names(coordinates: Sequence[str], figures: Iterable[str]) -> list[str]:
    """Each figure gets a column for each coordinate of theta."""
    return [f"{coordinate}_{figure}" for coordinate in coordinates for figure in figures]


def columns(
    coordinates: Sequence[str], parts: Sequence[tuple[Index, Mapping[str, Array]]], rows: int
) -> dict[str, Array]:
    """The groups' figures, each in its own rows. Rows that have none are NaN."""
    import numpy as np

    figures = list(dict.fromkeys(figure for _, own in parts for figure in own))
    table = np.full((len(coordinates), len(figures), rows), np.nan)
    for where, own in parts:
        for figure, values in own.items():
            table[:, figures.index(figure), where] = values.reshape(len(where), -1).T
    return dict(zip(column_names(coordinates, figures), table.reshape(-1, rows), strict=True))


def coordinate_names(kernel: Kernel, y_names: list[str], y: Array) -> list[str]:
    """Theta's coordinates go by y's names where they match, and otherwise by the kernel's or by number."""
    kernel = kernel.for_data(y)
    names, size = kernel.theta_names, math.prod(kernel.theta_shape(y))
    if names is None and size == len(y_names):
        return y_names
    return [f"{'_'.join(y_names)}_{name}" for name in names or range(1, size + 1)]
