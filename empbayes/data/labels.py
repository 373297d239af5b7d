"""The row and column labels of a user's data frame or series."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from empbayes._base.arrays import offers
from empbayes._base.errors import InputError


@dataclass(frozen=True)
class Labels:
    """Values are matched by position. Labels serve to catch the same ones in another order."""

    index: Any = None  # pandas only
    columns: tuple[Any, ...] | None = None
    polars: bool = False

    @classmethod
    def of(cls, values: Any) -> Labels:
        index, name = getattr(values, "index", None), values.name if offers(values, "name") else None
        columns = values.columns if offers(values, "columns") else [name] if name else None
        index = index if hasattr(index, "equals") else None
        return cls(
            index, None if columns is None else tuple(columns), type(values).__module__.startswith("polars")
        )

    def frame(self, figures: Mapping[str, Any], names: Sequence[Any] | None) -> Any:
        """A table of figures, which get each coordinate's name in front if there are several."""
        table = dict(figures)
        first = next(iter(figures.values()))
        if first.ndim > 1:
            names = names if names and len(names) == first.shape[1] else range(first.shape[1])
            table = {
                f"{name}_{key}": part[:, axis]
                for axis, name in enumerate(names)
                for key, part in figures.items()
            }
        if self.polars:
            return import_module("polars").DataFrame(table)
        return import_module("pandas").DataFrame(table, index=self.index)

    def check_order(self, name: str, values: Any) -> None:
        """Refuse another argument whose labels show the same rows or columns in another order."""
        other = Labels.of(values)
        self.check_columns(name, other)
        if self.index is None or other.index is None or self.index.equals(other.index):
            return
        if len(self.index) == len(other.index) and self.index.isin(other.index).all():
            raise InputError(f"{name} has y's rows in another order. Align them, as with .loc[y.index].")

    def check_columns(self, name: str, other: Labels) -> None:
        ours, theirs = self.columns, other.columns
        if ours and theirs and ours != theirs and set(ours) == set(theirs):
            raise InputError(f"{name} has the columns {list(theirs)}. Put them in the order {list(ours)}.")
