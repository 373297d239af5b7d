"""Standard errors from what tables report in their place."""

from typing import Any

import numpy as np
from scipy.special import stdtrit

from empbayes._base.arrays import Array, as_floats, check_number, refuse
from empbayes._base.errors import InputError
from empbayes.data.labels import Labels


def standard_error(
    y: Any = None, *, t: Any = None, p: Any = None, interval: Any = None, level: float = 0.95, df: Any = None
) -> Array:
    """Standard errors from t or z statistics, from p-values, or from intervals.

    Parameters
    ----------
    y : array
        The estimates. An interval does not need them.
    t : array, optional
        y over its standard error. Its sign does not matter.
    p : array, optional
        Two-sided p-values, against zero.
    interval : (low, high), optional
        The ends of symmetric intervals. For a ratio, give their logarithms.
    level : float, default 0.95
        That of the intervals.
    df : number or array, optional
        The degrees of freedom behind the p-values or intervals. Without them the test is a normal one.

    Returns
    -------
    array
        NaN, for a missing row, where the figures say nothing of the error: a y or t of 0, or a p of 1.

    Examples
    --------
    >>> import empbayes as eb
    >>> eb.standard_error([3.92, -1.0], p=[0.05, 0.3173]).round(2)
    array([2., 1.])
    """
    if sum(each is not None for each in (t, p, interval)) != 1:
        raise InputError("standard_error needs just one of t=, p= and interval=.")
    if interval is None and y is None:
        raise InputError(f"With {'p' if t is None else 't'}=, standard_error needs the estimates y too.")
    if interval is not None and (not hasattr(interval, "__len__") or len(interval) != 2):
        raise InputError("interval must be a pair, (low, high), of numbers or of arrays.")
    named = (
        {"y": y, "t": t, "p": p} if interval is None else dict(zip(("low", "high"), interval, strict=True))
    )
    first, second, freedom = _alike(
        {n: v for n, v in named.items() if v is not None} | {"df": np.inf if df is None else df}
    )
    refuse(freedom <= 0, "df", "is not above zero", "Degrees of freedom must be.", freedom)
    if interval is not None:
        check_number("level", level, lambda v: 0 < v < 1, "a number between 0 and 1, such as 0.95")
        refuse(second < first, "high", "is below low", "Give the ends in the order (low, high).", second)
        return np.asarray((second - first) / 2 / stdtrit(freedom, (1 + level) / 2))
    if p is not None:
        advice = "One that was rounded to 0 hides the error: give t or an interval, or mark it as missing."
        refuse((second <= 0) | (second > 1), "p", "is not above 0 and at most 1", advice, second)
        second = stdtrit(freedom, second / 2)
    with np.errstate(all="ignore"):
        return np.where((first == 0) | (second == 0), np.nan, np.abs(first / second))


def _alike(named: dict[str, Any]) -> list[Array]:
    labels, arrays = Labels.of(next(iter(named.values()))), []
    for name, values in named.items():
        labels.check_order(name, values)
        arrays.append(as_floats(name, values))
    if len({each.shape for each in arrays} - {()}) > 1:
        shapes = ", ".join(
            f"{name} {each.shape}" for name, each in zip(named, arrays, strict=True) if each.ndim
        )
        raise InputError(f"The shapes differ: {shapes}. Each must be a number, or have the same shape.")
    return list(np.broadcast_arrays(*arrays))
