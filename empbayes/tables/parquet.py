"""Parquet files, whose columns keep their types."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import duckdb

from empbayes.errors import InputError
from empbayes.tables.table import Table, connect, literal

SIGNATURE = b"PAR1\x15"  # the magic number and the first byte of a page header, which no text has


def load(path: Path, content: bytes) -> Table:
    database = connect()
    with tempfile.TemporaryDirectory() as folder:
        # DuckDB sees only this copy: it would take the user's path for a glob or a URL.
        copy = Path(folder, "rows.parquet")
        copy.write_bytes(content)
        source = f"read_parquet({literal(str(copy))}, hive_partitioning = false)"
        try:
            names = database.sql(f"FROM {source}").columns
            aliases = ", ".join(f"c{i}" for i in range(len(names)))
            database.execute(f"CREATE TABLE cells AS FROM {source} AS file({aliases})")
            schema = database.sql(f"SELECT name FROM parquet_schema({literal(str(copy))})").fetchall()[1:]
        except duckdb.Error as error:
            cause = str(error).splitlines()[0].replace(str(copy), str(path))
            raise InputError(f"Cannot read {path} as Parquet: {cause}") from None
    if len(schema) == len(names):  # nothing is nested. DuckDB renames columns that differ only in case
        names = [name for (name,) in schema]
    return Table(path, names, ",", 0, database, typed=True)


def check(path: Path, names: Sequence[str]) -> None:
    folded = [name.lower() for name in _named(names)]
    for name, key in zip(names, folded, strict=True):
        if folded.count(key) > 1:
            raise InputError(f'Cannot write {path}: several columns are named "{name}". Write CSV or Excel.')


def write(table: Table, draft: Path, names: Sequence[str], columns: Sequence[str], source: str) -> None:
    quoted = ['"' + name.replace('"', '""') + '"' for name in _named(names)]
    selected = ", ".join(f"{column} AS {name}" for column, name in zip(columns, quoted, strict=True))
    table.database.execute(
        f"COPY (SELECT {selected} FROM {source}) TO {literal(str(draft))} (FORMAT parquet)"
    )


def _named(names: Sequence[str]) -> list[str]:
    return [name or f"column{i}" for i, name in enumerate(names, 1)]
