"""Read what a user passes as `covariates` into named columns of numbers or of group labels."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from empbayes._base.arrays import Array, Index, as_floats, offers, refuse
from empbayes._base.errors import InputError
from empbayes.data.labels import Labels

MISSING = ""  # the label of a missing group


@dataclass(frozen=True)
class Column:
    """Numbers with NaN where missing or, for a group, each row's position in `labels`."""

    name: str
    values: Array
    labels: tuple[str, ...] | None = None

    def as_group(self) -> Column:
        return self if self.labels is not None else _group(self.name, self.values.tolist())

    def as_numbers(self) -> Array:
        if self.labels is None:
            return self.values
        cells = np.array([label or None for label in self.labels], object)[self.values.astype(np.intp)]
        return as_floats(title(self.name), cells)


@dataclass(frozen=True)
class Covariates:
    columns: tuple[Column, ...]
    named: bool  # whether the names are the user's, and not positions

    @classmethod
    def check(cls, given: Any, rows: int | None, labels: Labels | None = None) -> Covariates:
        """Read and check a user's covariates. A single value applies to every row."""
        parts, named = _split(given)
        if not parts:
            raise InputError("covariates has no columns. Give some, or leave it out.")
        for name, part in parts if labels else []:
            Labels(labels and labels.index).check_order(title(name), part)
        columns = [_column(name, part) for name, part in parts]
        rows = rows or max(len(column.values) for column in columns)
        for column in columns:
            if len(column.values) not in (1, rows) or not rows:
                raise InputError(
                    f"{title(column.name)} has {len(column.values):,} values for {rows:,} rows. "
                    "Give one for each row, with a column for each covariate."
                )
        return cls(tuple(columns), named).repeated(rows)

    @property
    def rows(self) -> int:
        return len(self.columns[0].values)

    def repeated(self, rows: int) -> Covariates:
        columns = (Column(c.name, np.broadcast_to(c.values, rows), c.labels) for c in self.columns)
        return Covariates(tuple(columns), self.named)

    def take(self, index: Index | slice) -> Covariates:
        return Covariates(tuple(Column(c.name, c.values[index], c.labels) for c in self.columns), self.named)

    def like(self, names: tuple[str, ...], named: bool) -> Covariates:
        """In the order of the fitted rows' columns: by name if both have names, else by position."""
        own = {column.name: column for column in self.columns}
        if named and self.named and own.keys() >= {*names}:
            return Covariates(tuple(own[name] for name in names), True)
        if len(self.columns) != len(names) or (named and self.named):
            raise InputError(f"covariates has the columns {list(own)}. The fitted rows had {list(names)}.")
        return self


def title(name: str) -> str:
    return f'Covariate "{name}"'


def _split(given: Any) -> tuple[list[tuple[str, Any]], bool]:
    if isinstance(given, Mapping) or offers(given, "columns"):
        keys = list(given if isinstance(given, Mapping) else given.columns)
        if len(set(map(str, keys))) < len(keys):
            raise InputError("covariates has two columns of the same name. Rename one.")
        return [(str(key), given[key]) for key in keys], True
    if offers(given, "detach"):
        given = as_floats("covariates", given)
    if isinstance(given, list | tuple):
        given = np.array(given, object)  # so that numbers beside text stay numbers
    if not isinstance(given, np.ndarray) or given.ndim < 2:
        name = getattr(given, "name", None)
        return ([(name, given)], True) if name and isinstance(name, str) else ([("0", given)], False)
    if given.ndim > 2:
        raise InputError(f"covariates has shape {given.shape}. It must be (rows,) or (rows, columns).")
    return [(str(index), column) for index, column in enumerate(given.T)], False


def _column(name: str, given: Any) -> Column:
    declared = str(getattr(given, "dtype", "")).lower().startswith(("categor", "enum"))
    if offers(given, "detach") or (np.ma.isMaskedArray(given) and given.dtype.kind in "fiub"):
        given = as_floats(title(name), given)
    cells = np.atleast_1d(np.asarray(given, object if isinstance(given, list | tuple) else None))
    if cells.ndim > 1 or (cells.size and isinstance(cells[0], list | tuple | np.ndarray)):
        raise InputError(f"{title(name)} must have one number or label for each row.")
    if cells.dtype.kind in "mM":
        raise InputError(f"{title(name)} holds dates or durations. Turn them into numbers, such as days.")
    text = cells.dtype.kind in "UST" or (cells.dtype.kind == "O" and any(isinstance(c, str) for c in cells))
    if declared or text:
        return _group(name, cells.tolist())
    values = as_floats(title(name), cells)
    refuse(np.isinf(values), title(name), "is infinite", "Use NaN for a missing value.", values)
    return Column(name, values)


def _group(name: str, cells: list[Any]) -> Column:
    positions: dict[str, int] = {}
    labels = (cell if isinstance(cell, str) else label_of(cell) for cell in cells)
    codes = [positions.setdefault(label, len(positions)) for label in labels]
    return Column(name, np.array(codes, np.float64), tuple(positions))


def label_of(cell: Any) -> str:
    if cell is None or type(cell).__name__ == "NAType" or cell != cell:
        return MISSING
    # A missing value turns a column of whole numbers into floats, which must still name the same groups.
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def matched(label: str, known: Collection[str]) -> str:
    """The known label that it stands for, or else itself. Tools write 1 as 1.0 beside a blank cell."""
    whole = re.fullmatch(r"(-?\d+)(\.0+)?", label)
    forms = (whole[1], f"{whole[1]}.0") if whole else ()
    return next((form for form in (label, *forms) if form in known), label)
