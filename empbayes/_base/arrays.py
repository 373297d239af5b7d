"""Turn what users pass into checked float arrays."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from empbayes._base.errors import InputError, RowError

type Array = NDArray[np.float64]
type Mask = NDArray[np.bool_]
type Index = NDArray[np.intp]


MAX_NUMBERS = 1_000_000_000  # in one result


def offers(values: Any, name: str) -> bool:
    """Whether the class has this attribute. A pandas object also answers to each of its labels."""
    return hasattr(type(values), name)


def as_floats(name: str, values: Any) -> Array:
    """A float copy of a number, list, array, tensor or frame, with NaN for each missing value."""
    if offers(values, "detach"):
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values
    if isinstance(values, list | tuple) and _holds_tensors(values):
        values = [as_floats(name, value) for value in values]
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, as_floats(name, values.data))
    try:
        table = np.asarray(values)
    except ValueError:
        lengths = [np.size(row) for row in values]
        row = next((i for i, length in enumerate(lengths) if length != lengths[0]), 0)
        raise InputError(f"{name} is ragged at row {row}. Every row must have the same shape.") from None
    if table.dtype.kind in "fiub":
        return table.astype(np.float64, order="C")
    if table.dtype.kind not in "OUST":
        raise InputError(f"{name} holds {table.dtype} values. It must hold real numbers.")
    cells = [_number(cell) for cell in table.ravel().tolist()]
    bad = np.array([cell is None for cell in cells], bool).reshape(table.shape)
    refuse(bad, name, "is not a number", "Use NaN or None for a missing value.", table)
    return np.array(cells, np.float64).reshape(table.shape)


def _holds_tensors(values: Any) -> bool:
    """Only the first entry of a long list is checked. A short list may be a prior's parameters."""
    if isinstance(values, list | tuple):
        return any(map(_holds_tensors, values if len(values) <= 100 else values[:1]))
    return offers(values, "detach")


def _number(cell: Any) -> float | None:
    if cell is None or type(cell).__name__ == "NAType":
        return math.nan
    try:
        return float(cell)
    except TypeError, ValueError, OverflowError:
        return None


def refuse(bad: Mask, name: str, fault: str, advice: str, values: NDArray[Any] | None = None) -> None:
    """Raise if `bad` holds anywhere, naming the first such row. A scalar `bad` is a value shared by all."""
    if not bad.any():
        return
    index = tuple(int(i) for i in np.argwhere(bad)[0])
    value = None if values is None else np.asarray(values[index]).tolist()
    if bad.ndim == 0:
        raise InputError(f"{name} {fault}{'' if value is None else f' ({value!r})'}. {advice}")
    raise RowError(name, fault, advice, int(bad.reshape(len(bad), -1).any(axis=1).sum()), index, value)


def per_row(name: str, values: Array, shape: tuple[int, ...]) -> Array:
    """`values` in the given shape or, for a single number, as one shared row of it."""
    if values.ndim == 0:
        return np.full((1, *shape[1:]), values)
    if values.shape != shape:
        raise InputError(f"{name} has shape {values.shape}. It must be one number or have shape {shape}.")
    return values


def shared(values: Array) -> Array:
    """Collapse a column of equal rows to one row, which allows faster code paths."""
    return values[:1] if (values[-1] == values[0]).all() and (values == values[0]).all() else values


def check_number(name: str, value: Any, holds: Callable[[Any], bool], needs: str) -> None:
    """Refuse an option that is not a number for which `holds` is true."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not holds(value):
        raise InputError(f"{name} must be {needs}; got {value!r}.")


def check_count(name: str, value: Any, least: int) -> None:
    """Refuse an option that is not a whole number of at least `least`."""
    needs = f"a whole number, {least} or more"
    check_number(name, value, lambda v: isinstance(v, numbers.Integral) and int(v) >= least, needs)


def check_size(what: str, numbers: int) -> None:
    """Refuse a result that is too large, before any of it is made."""
    if numbers > MAX_NUMBERS:
        raise InputError(
            f"{what} would be over the limit of {MAX_NUMBERS:,} numbers. Ask for fewer at a time."
        )


def check_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false; got {value!r}.")


def frozen(values: Any) -> Array:
    """A read-only float copy."""
    copy = np.array(values, np.float64)
    copy.flags.writeable = False
    return copy
