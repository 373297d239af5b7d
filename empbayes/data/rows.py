"""Rows as kernels and passes see them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from empbayes._base.arrays import Array, Index, Mask, shared
from empbayes.numerics.cells import cell_means


@dataclass(frozen=True)
class Rows:
    """Observations, their noise and their weights. A column of length one is shared by all rows."""

    y: Array
    columns: Mapping[str, Array]
    weights: Array
    known: Array | None = None  # (rows, d): theta where a user's row has it without error, else NaN
    located: tuple[Array, Array] | None = None  # the centres and widths, once a fit has found them
    curvatures: Array | None = None  # (rows, d, d): the information at the centres, if a search found those

    def __len__(self) -> int:
        return len(self.y)

    @property
    def centres(self) -> Array:
        """Each row's best theta, (rows, d)."""
        assert self.located is not None
        return self.located[0]

    @property
    def widths(self) -> Array:
        """The width of each row's likelihood there, along each axis with the others held, (rows or 1, d)."""
        assert self.located is not None
        return self.located[1]

    def take(self, index: Index | Mask | slice) -> Rows:
        columns = {name: take(values, index, len(self)) for name, values in self.columns.items()}
        located = self.located and (self.centres[index], take(self.widths, index, len(self)))
        curvatures = None if self.curvatures is None else self.curvatures[index]
        return Rows(self.y[index], columns, self.weights[index], None, located, curvatures)

    def averaged(self, labels: Index) -> Rows:
        """One row for each label 0, 1, ...: its rows' weighted mean, with their total weight."""
        totals, of_column = cell_means(labels, self.weights)

        def mean(values: Array) -> Array:
            if len(values) < len(self):
                return values
            sums = [of_column(column) for column in values.reshape(len(self), -1).T]
            return np.stack(sums, axis=1).reshape(len(totals), *values.shape[1:])

        return Rows(mean(self.y), {name: mean(values) for name, values in self.columns.items()}, totals)


def take(values: Array, index: Index | Mask | slice, rows: int) -> Array:
    """Some rows of a column that may be shared."""
    return values[index] if len(values) == rows > 1 else values


def joined(parts: Sequence[Rows]) -> Rows:
    def stacked(columns: Sequence[Array]) -> Array:
        pairs = zip(parts, columns, strict=True)
        return np.concatenate([np.broadcast_to(each, (len(part), *each.shape[1:])) for part, each in pairs])

    # A kernel may leave out a column that changes nothing in a piece, such as unit correlations.
    examples = {name: values for part in parts for name, values in part.columns.items()}
    columns = {
        name: shared(stacked([part.columns.get(name, _unit(example)) for part in parts]))
        for name, example in examples.items()
    }
    located = None
    if all(part.located for part in parts):
        located = stacked([part.centres for part in parts]), shared(stacked([part.widths for part in parts]))
    found = [part.curvatures for part in parts if part.curvatures is not None]
    curvatures = stacked(found) if len(found) == len(parts) else None
    y, weights = stacked([part.y for part in parts]), stacked([part.weights for part in parts])
    return Rows(y, columns, weights, None, located, curvatures)


def _unit(column: Array) -> Array:
    return np.eye(column.shape[1])[None] if column.ndim == 3 else np.ones((1, *column.shape[1:]))
