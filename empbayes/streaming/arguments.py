"""Tell whether the arguments of a call are to be streamed, and cut them into pieces."""

import math
import mmap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from empbayes._base.errors import InputError
from empbayes.data.frames import is_dask, leaves, named_columns, names_in
from empbayes.streaming import source
from empbayes.streaming.source import Piece, Source

Key = tuple[str, ...]  # an argument, or "data" and one of its columns


@dataclass(frozen=True)
class Shared:
    """The arguments that are the same for every piece."""

    arguments: Piece

    def with_rows(self, parts: Mapping[Key, Any]) -> Piece:
        piece = dict(self.arguments)
        for (argument, *column), values in parts.items():
            piece[argument] = {**piece.get(argument, {}), column[0]: values} if column else values
        return piece


def source_of(arguments: Piece) -> Source | None:
    """None for rows that are in memory, or few enough to be put there."""
    if isinstance(arguments["y"], Source):
        return arguments["y"]
    if not any(is_dask(values) or _is_large_map(values) for values in leaves(arguments)):
        return None
    shared, arrays = _split(arguments)
    if any(map(is_dask, arrays.values())):
        from empbayes.streaming.cluster import from_collections

        return from_collections(shared, arrays)
    if not any(map(_is_large_map, arrays.values())):
        return None
    y = arrays.get(("y",), next(iter(arrays.values())))

    def read(start: int, stop: int) -> Piece:
        return shared.with_rows({key: _copied(values, start, stop) for key, values in arrays.items()})

    return Source(source.even_edges(row_count(arrays), math.prod(np.shape(y)[1:])), read)


def row_count(arrays: Mapping[Key, Any]) -> int:
    (first, rows), *others = ((key[-1], len(values)) for key, values in arrays.items())
    for name, count in others:
        if count != rows:
            raise InputError(f"{name} has {count:,} rows and {first} has {rows:,}. They must be as many.")
    if not rows:
        raise InputError("y has no rows. At least one is needed.")
    return rows


def has_rows(name: str, values: Any) -> bool:
    """Whether an argument has an entry for each row."""
    if isinstance(values, list | tuple):
        axes = 0 if names_in(values) else 1 + np.ndim(values[0] if values else 0)
    else:
        axes = len(getattr(values, "shape", ())) if not hasattr(values, "ndim") else values.ndim
    return axes > (2 if name in ("cov", "corr") else 0)


def _split(arguments: Piece) -> tuple[Shared, dict[Key, Any]]:
    shared, data = dict(arguments), arguments.get("data")
    arrays: dict[Key, Any] = {}
    for name, values in arguments.items():
        if name != "data" and has_rows(name, values):
            arrays[name,] = shared.pop(name)
        elif name != "data" and is_dask(values):
            shared[name] = values.compute()
    if data is not None:
        names = named_columns(shared.pop("data"), shared)
        if is_dask(data) and names:  # as one array, or a shuffled frame's columns could part ways
            arrays["data",] = data[names]
        else:
            arrays |= {("data", name): data[name] for name in names}
    return Shared(shared), arrays


def _is_large_map(values: Any) -> bool:
    return _map_of(values) is not None and values.size > source.MOST_LOADED


def _map_of(values: Any) -> Any:
    """The `numpy.memmap` that an array is, or is a view of."""
    while isinstance(values, np.ndarray) and not isinstance(values.base, mmap.mmap):
        values = values.base
    return values if isinstance(values, np.memmap) else None


def _copied(values: Any, start: int, stop: int) -> Any:
    part, mapped = getattr(values, "iloc", values)[start:stop], _map_of(values)
    # Pages that were read count as this process's memory until they are released. Those of a copy-on-write
    # map must stay, since they may hold the user's changes.
    if mapped is not None and mapped.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        part = part.copy()
        mapped.base.madvise(mmap.MADV_DONTNEED)
    return part


def first_row(piece: Piece) -> Piece:
    def first(name: str, values: Any) -> Any:
        if isinstance(values, dict):
            return {column: part[:1] for column, part in values.items()}
        return values[:1] if has_rows(name, values) else values

    return {name: first(name, values) for name, values in piece.items()}
