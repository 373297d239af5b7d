"""Rows in pieces. All that can be done with them is to work on each piece and combine the results."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from empbayes._base.arrays import Array
from empbayes._base.errors import RowError

type Piece = dict[str, Any]  # the data arguments of `fit`, y among them, for some of the rows

PIECE_NUMBERS = 1 << 19  # of y
MOST_LOADED = 1 << 22  # numbers. A map or a file with no more is read whole, which is faster
FAN_IN = 8  # results that are combined at each node of the tree


class Source:
    """Pieces that this process reads one at a time. `read(start, stop)` gives those rows."""

    may_load = True  # whether a model that cannot stream may have all the rows brought into memory

    def __init__(self, edges: Sequence[int], read: Callable[[int, int], Piece]) -> None:
        self.spans, self._read = list(pairwise(edges)), read

    def __len__(self) -> int:
        return self.spans[-1][1]

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def _computed(self, result: Any) -> Any:
        return result

    def _piece(self, index: int) -> Any:
        return self._read(*self.spans[index])

    def held(self) -> Source:
        """The same rows, ready to be passed over many times."""
        return self

    def total[Result](
        self, work: Callable[[Piece], Result | None], combine: Callable[[list[Result]], Result]
    ) -> Any:
        """The pieces' results, combined in a fixed tree so that timing cannot change a sum.

        A result of None is left out. Bad rows are refused by their number among all the rows.
        """

        def over(indices: range) -> Any:
            if len(indices) == 1:
                attempt = partial(_attempt, work, self.spans[indices[0]][0])
                return self._call(attempt, self._piece(indices[0]))
            step = 1
            while step * FAN_IN < len(indices):
                step *= FAN_IN
            parts = [over(indices[i : i + step]) for i in range(0, len(indices), step)]
            return self._call(partial(_combined, combine), *parts)

        result = self._computed(over(range(len(self.spans))))
        if isinstance(result, RowError):
            raise result
        return result

    def first[Result](self, work: Callable[[Piece], Result]) -> Result:
        """The work's result for the first piece."""
        result: Result = self._computed(self._call(work, self._piece(0)))
        return result

    def per_row(self, work: Callable[[Piece], Array], shape: tuple[int, ...]) -> Any:
        """A value of this shape for each row."""
        values = np.empty((len(self), *shape))
        for index, (start, stop) in enumerate(self.spans):
            with numbered_from(start):
                values[start:stop] = work(self._piece(index))
        return values


def even_edges(rows: int, width: int) -> list[int]:
    """Where to cut rows whose y has `width` numbers."""
    pieces = min(-(-rows * width // PIECE_NUMBERS), rows)
    return [rows * i // pieces for i in range(pieces + 1)]


@contextmanager
def numbered_from(start: int) -> Iterator[None]:
    """Give the bad rows of a piece their number among all the rows."""
    try:
        yield
    except RowError as error:
        raise _restated(error, error.count, start) from None


def _restated(error: RowError, count: int, shift: int = 0) -> RowError:
    index = (error.index[0] + shift, *error.index[1:])
    return RowError(error.argument, error.fault, error.advice, count, index, error.value)


def _attempt(work: Callable[[Piece], Any], start: int, piece: Piece) -> Any:
    """A fault is returned, so that the first in the rows' order is reported and not the first to be found."""
    try:
        return work(piece)
    except RowError as error:
        return _restated(error, error.count, start)


def _combined(combine: Callable[[list[Any]], Any], *results: Any) -> Any:
    if errors := [result for result in results if isinstance(result, RowError)]:
        first = errors[0]
        alike = [error for error in errors if (error.argument, error.fault) == (first.argument, first.fault)]
        return _restated(first, sum(error.count for error in alike))
    found = [result for result in results if result is not None]
    return combine(found) if found else None
