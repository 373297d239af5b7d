"""`data=frame`: arguments that name the columns of a pandas or Polars table, or of a dict."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from empbayes.arrays import Array, as_floats
from empbayes.errors import InputError, unknown


def from_frame(y: Any, arguments: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """y and the per-row arguments, with each name replaced by its column of `arguments["data"]`."""
    given = dict(arguments)
    data = given.pop("data", None)
    if data is None:
        for argument, value in {"y": y, **given}.items():
            if _names(value) and not _is_number(_names(value)[0]) and argument != "covariates":
                raise InputError(f"{argument} is {value!r}, which looks like a name. Give data= too.")
        return y, given
    if not (isinstance(data, Mapping) or hasattr(data, "columns")):
        raise InputError(f"data must be a pandas or Polars DataFrame, or a dict; got {type(data).__name__}.")
    data = data.collect() if hasattr(data, "collect") else data
    y = _selected(data, "y", y)
    for argument, value in given.items():
        given[argument] = _selected(data, argument, value)
        if argument in ("cov", "corr") and _names(value):
            entries = as_floats(argument, given[argument])
            given[argument] = matrices(
                argument, entries.reshape(len(entries), -1), math.prod(np.shape(y)[1:])
            )
    return y, given


def matrices(argument: str, entries: Array, dimension: int) -> Array:
    """(rows, d, d) from each row's upper triangle, read row by row. That of "corr" has no diagonal."""
    upper = np.triu_indices(dimension, int(argument == "corr"))
    if entries.shape[1] != len(upper[0]):
        order = ", ".join(f"({i + 1},{j + 1})" for i, j in list(zip(*upper, strict=True))[:6])
        raise InputError(
            f"{argument} has {entries.shape[1]} columns. For {dimension} coordinates it needs "
            f"{len(upper[0])}: the upper triangle, row by row ({order}{', ...' * (len(upper[0]) > 6)})."
        )
    found = np.tile(np.eye(dimension), (len(entries), 1, 1))
    found[:, *upper] = found[:, *upper[::-1]] = entries
    return found


def _selected(data: Any, argument: str, value: Any) -> Any:
    names, present = _names(value), list(data if isinstance(data, Mapping) else data.columns)
    for name in names:
        if name not in present:
            raise InputError(f"{argument}: {unknown('column', name, map(str, present), 'Columns')}")
        if present.count(name) > 1:
            raise InputError(f'{argument}: data has several columns named "{name}". Rename them.')
    if not names or (isinstance(value, str) and argument != "covariates"):
        return data[value] if names else value
    if argument == "covariates":
        return {name: data[name] for name in names}
    labelled = not isinstance(data, Mapping) and len({*names}) == len(names)
    return data[names] if labelled else np.column_stack([data[name] for name in names])


def _names(value: Any) -> list[str]:
    if isinstance(value, str):
        return [value]
    return list(value) if isinstance(value, list | tuple) and all(isinstance(v, str) for v in value) else []


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
