"""Pieces as Dask tasks. A task needs nothing but its piece, so a lost worker's are simply run again."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from empbayes._base.arrays import Array, offers
from empbayes._base.extras import optional
from empbayes._base.threads import single_threaded_libraries
from empbayes.data.frames import is_dask
from empbayes.streaming.arguments import Key, Shared, row_count
from empbayes.streaming.source import Piece, Source, even_edges, numbered_from

dask, da = optional("dask", "dask"), optional("dask.array", "dask")


class DaskSource(Source):
    """`pieces` are delayed. They run on the current client's cluster, or else on Dask's local scheduler."""

    may_load = False

    def __init__(self, edges: Sequence[int], pieces: Sequence[Any]) -> None:
        self._edges, self.spans, self._pieces = edges, list(pairwise(edges)), pieces

    @classmethod
    def reading(cls, edges: Sequence[int], read: Callable[[int, int], Piece]) -> DaskSource:
        return cls(edges, [_task(read, *span) for span in pairwise(edges)])

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return _task(function, *arguments)

    def _computed(self, result: Any) -> Any:
        return result.compute(optimize_graph=False)

    def _piece(self, index: int) -> Any:
        return self._pieces[index]

    def held(self) -> Source:
        """Workers keep their pieces, and spill them if they must. A local scheduler could not."""
        if not hasattr(getattr(dask.base.get_scheduler(), "__self__", None), "scheduler_info"):
            return self
        return DaskSource(self._edges, dask.persist(*self._pieces, optimize_graph=False))

    def per_row(self, work: Callable[[Piece], Array], shape: tuple[int, ...]) -> Any:
        """A lazy Dask array."""
        chunks = [
            da.from_delayed(_task(partial(_numbered, work, start), piece), (stop - start, *shape), np.float64)
            for (start, stop), piece in zip(self.spans, self._pieces, strict=True)
        ]
        return da.concatenate(chunks)


def from_collections(shared: Shared, given: Mapping[Key, Any]) -> DaskSource:
    """Every array is cut where the first Dask one is, and again where its chunks are large."""
    arrays = {key: _as_array(values) for key, values in given.items()}
    row_count(arrays)
    lead = next(arrays[key] for key, values in given.items() if is_dask(values))
    width = math.prod(lead.shape[1:])
    sizes = [b - a for size in lead.chunks[0] if size for a, b in pairwise(even_edges(size, width or 1))]
    cut = [array.rechunk((tuple(sizes), *array.shape[1:])).to_delayed().ravel() for array in arrays.values()]
    assemble = partial(_assembled, shared, {key: _labeller(values) for key, values in given.items()})
    return DaskSource([0, *accumulate(sizes)], [_task(assemble, *parts) for parts in zip(*cut, strict=True)])


def _as_array(values: Any) -> Any:
    if not is_dask(values):
        return da.from_array(np.asanyarray(values), chunks=-1, name=False)
    if offers(values, "to_dask_array"):
        return values.to_dask_array(lengths=True)
    return values.copy().compute_chunk_sizes() if np.isnan(values.shape).any() else values


def _labeller(values: Any) -> Callable[[Any], Any]:
    """What gives a chunk its column names back."""
    if offers(values, "columns") and values.ndim == 2:
        return partial(import_module("pandas").DataFrame, columns=list(values.columns), copy=False)
    if hasattr(values, "index") and hasattr(values, "name"):
        return partial(import_module("pandas").Series, name=values.name, copy=False)
    return np.asanyarray


def _assembled(shared: Shared, labellers: Mapping[Key, Callable[[Any], Any]], *parts: Any) -> Piece:
    pairs = zip(labellers.items(), parts, strict=True)
    return shared.with_rows({key: label(part) for (key, label), part in pairs})


def _numbered(work: Callable[[Piece], Array], start: int, piece: Piece) -> Array:
    with numbered_from(start):
        return work(piece)


class _Task:
    """Hides a function's bound values from Dask, which would search and hash them."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        with single_threaded_libraries(1):  # a worker runs a task on each of its own threads
            return self._function(*arguments)


def _task(function: Callable[..., Any], *arguments: Any) -> Any:
    return dask.delayed(_Task(function), name="empbayes", pure=False)(*arguments)
