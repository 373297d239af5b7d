"""A user's table, with every cell held as it was."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

from empbayes._base.errors import InputError, unknown

OFFLINE = {"autoinstall_known_extensions": "false", "autoload_known_extensions": "false"}


@dataclass(frozen=True)
class Table:
    """The rows are in the database's `cells`, in order, in columns `c0`, `c1`, ... that follow `names`."""

    path: Path
    names: list[str]
    delimiter: str
    lines_above: int
    database: duckdb.DuckDBPyConnection
    typed: bool = False  # the columns have the file's types; otherwise all are text
    parquet: Path | bytes | None = None  # the file, or its content, if it is Parquet
    sheet: Sequence[Sequence[Any]] | None = None  # a workbook's own values, by `rowid`
    first_row: int = 0  # its place in the file, if this is a piece of one
    notes: tuple[str, ...] = ()  # what was skipped or assumed in reading it
    missing: tuple[str, ...] = ()  # the user's own words for a missing value

    def __len__(self) -> int:
        return int(self.database.sql("SELECT count(*) FROM cells").fetchall()[0][0])

    def text(self, position: int) -> str:
        """SQL for a column as text."""
        return f"coalesce(c{position}::VARCHAR, '')" if self.typed else f"c{position}"

    def has(self, name: str) -> bool:
        return plain(name) in map(plain, self.names)

    def position(self, name: str) -> int:
        """The column with exactly this name, or else the one that differs only in case and spaces."""
        exact = [i for i, own in enumerate(self.names) if own == name]
        found = exact or [i for i, own in enumerate(self.names) if plain(own) == plain(name)]
        if not found:
            raise unknown("column", name, map(str.strip, self.names), "Columns")
        if len(found) > 1:
            raise InputError(f'{self.path} has {len(found)} columns named "{name}". Rename all but one.')
        return found[0]


def connect() -> duckdb.DuckDBPyConnection:
    """A database in memory, which downloads nothing and leaves nothing on disk."""
    database = duckdb.connect(config={**OFFLINE, "temp_directory": ""})
    database.execute("SET enable_progress_bar = false")
    return database


def plain(name: str) -> str:
    """A column's name without the differences that people do not mean."""
    return " ".join((name.lstrip("# ") or name).split()).casefold()


def place(row: int) -> str:
    """A zero-based row as a message names it."""
    return f"data row {row + 1}"


def literal(text: str) -> str:
    """Text as an SQL string. Bound parameters would make DuckDB import pandas."""
    return "'" + text.replace("'", "''") + "'"
