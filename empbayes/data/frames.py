"""`data=frame`: arguments that name the columns of a pandas or Polars table, or of a dict."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from empbayes._base.arrays import Array, as_floats, offers
from empbayes._base.errors import InputError, unknown


def from_frame(y: Any, arguments: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """y and the per-row arguments, with each name replaced by its column of `arguments["data"]`."""
    refuse_dask({"y": y, **arguments})
    given = dict(arguments)
    if asks_for_corr(given):
        raise InputError(
            'corr="estimate" is for eb.denoise, on a row for each unit. Elsewhere give its noise_corr as '
            "corr, or leave corr out where apply has it already."
        )
    data = given.pop("data", None)
    if data is None:
        for argument, value in {"y": y, **given}.items():
            if names_in(value) and not _is_number(names_in(value)[0]) and argument != "covariates":
                raise InputError(f"{argument} is {value!r}, which looks like a name. Give data= too.")
        return y, given
    _check_table(data)
    data = data.collect() if offers(data, "collect") else data
    y = _selected(data, "y", y)
    for argument, value in given.items():
        given[argument] = _selected(data, argument, value)
        if argument in ("cov", "corr") and names_in(value):
            entries = as_floats(argument, given[argument])
            given[argument] = matrices(
                argument, entries.reshape(len(entries), -1), math.prod(np.shape(y)[1:])
            )
    return y, given


def asks_for_corr(arguments: Mapping[str, Any]) -> bool:
    """Whether the noise's correlation is to be learned. A column of that name wins."""
    corr = arguments.get("corr")
    return isinstance(corr, str) and corr == "estimate" and corr not in columns_of(arguments.get("data"))


def columns_of(data: Any) -> list[Any]:
    """The names of a table's columns, or none if it is no table."""
    return list(data if isinstance(data, Mapping) else data.columns if offers(data, "columns") else ())


def named_columns(data: Any, arguments: Mapping[str, Any]) -> list[str]:
    """The columns of `data` that the arguments name."""
    _check_table(data)
    return list(dict.fromkeys(name for pair in arguments.items() for name in _present(data, *pair)))


def is_dask(values: Any) -> bool:
    return hasattr(type(values), "__dask_graph__") and type(values).__module__.startswith("dask")


def leaves(arguments: Mapping[str, Any]) -> list[Any]:
    """The arguments, with the columns of each dict in its place."""
    groups = [value.values() if isinstance(value, Mapping) else [value] for value in arguments.values()]
    return [value for group in groups for value in group]


def refuse_dask(arguments: Mapping[str, Any]) -> None:
    if any(map(is_dask, leaves(arguments))):
        raise InputError(
            "This would bring every row of a Dask collection into memory. eb.fit and its posterior_mean "
            "leave them where they are. Otherwise pass rows that fit, with .compute(): denoise a sample, "
            "and give each partition to that posterior's apply."
        )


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


def _check_table(data: Any) -> None:
    if not (isinstance(data, Mapping) or offers(data, "columns")):
        raise InputError(f"data must be a pandas or Polars DataFrame, or a dict; got {type(data).__name__}.")


def _present(data: Any, argument: str, value: Any) -> list[str]:
    names, present = names_in(value), columns_of(data)
    for name in names:
        if name not in present:
            raise InputError(f"{argument}: {unknown('column', name, map(str, present), 'Columns')}")
        if present.count(name) > 1:
            raise InputError(f'{argument}: data has several columns named "{name}". Rename them.')
    return names


def _selected(data: Any, argument: str, value: Any) -> Any:
    names = _present(data, argument, value)
    if not names or (isinstance(value, str) and argument != "covariates"):
        return data[value] if names else value
    if argument == "covariates":
        return {name: data[name] for name in names}
    labelled = not isinstance(data, Mapping) and len({*names}) == len(names)
    return data[names] if labelled else np.column_stack([data[name] for name in names])


def names_in(value: Any) -> list[str]:
    if isinstance(value, str):
        return [value]
    return list(value) if isinstance(value, list | tuple) and all(isinstance(v, str) for v in value) else []


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
