"""A smooth function of one variable, evaluated once on a lattice and interpolated ever after."""

from collections.abc import Callable

import numpy as np

from empbayes.data import Array
from empbayes.numerics import Slopes

SPACING = 0.15  # in noise widths: a sum of normal bumps is then matched to 4e-9 of its height
MAX_NODES = 2000

_POWERS = np.arange(6)
# The coefficients of x^0..x^5 in the value, slope and curvature of each of x^0..x^5.
_DERIVATIVES = np.stack([np.linalg.matrix_power(np.diag(_POWERS[1:], 1), order) for order in range(3)])
_FROM_ENDS = np.linalg.inv(np.concatenate([x**_POWERS @ _DERIVATIVES for x in (0.0, 1.0)]))


def tabulated(
    exact: Callable[[Array], Slopes], low: float, high: float, width: float
) -> Callable[[Array], Slopes]:
    """`exact` by quintic Hermite interpolation between `low` and `high`, unless that takes too many nodes."""
    step = SPACING * width
    if high - low > MAX_NODES * step or max(abs(low), abs(high)) > 1e6 * step:
        return exact
    count = int((high - low) / step) + 1
    nodes = exact(low + step * np.arange(count + 1.0)[:, None])
    units = step ** np.arange(3)
    ends = np.column_stack([nodes.value, nodes.gradient, nodes.hessian[:, 0]]) * units
    coefficients = np.concatenate([ends[:-1], ends[1:]], axis=1) @ _FROM_ENDS.T
    pieces = np.ascontiguousarray((_DERIVATIVES @ coefficients.T).transpose(2, 0, 1)) / units[:, None]

    def interpolated(points: Array) -> Slopes:
        x = (points - low) / step
        if x.min() < 0 or x.max() >= count:
            return exact(points)
        index = x[:, 0].astype(np.intp)
        parts = pieces.take(index, axis=0) @ np.vander(x[:, 0] - index, 6, increasing=True)[:, :, None]
        return Slopes(parts[:, 0, 0], parts[:, 1], parts[:, 2:], nodes.metric.take(index, axis=0))

    return interpolated
