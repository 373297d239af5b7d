"""Parquet files, whose columns keep their types."""

import glob
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb

from empbayes._base.errors import InputError
from empbayes.tables.table import Table, connect, literal

SIGNATURE = b"PAR1\x15"  # the magic number and the first byte of a page header, which no text has
BATCH_ROWS = 131_072


def load(path: Path, content: bytes) -> Table:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "rows.parquet")
        copy.write_bytes(content)
        return replace(_table(path, copy, "TABLE"), parquet=content)


def is_plain_file(path: Path) -> bool:
    """Whether it is Parquet that can be read where it lies: not packed, and not a pipe."""
    try:
        if str(path) == "-" or not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(SIGNATURE)) == SIGNATURE
    except OSError:
        return False


def view(path: Path, rows: range | None = None) -> Table:
    """A table, or some of its rows, whose cells stay in the file until they are asked for."""
    if rows is None:
        return _table(path, path, "VIEW")
    within = f"file_row_number >= {rows.start} AND file_row_number < {rows.stop}"
    return replace(_table(path, path, "VIEW", within), first_row=rows.start)


def scan(*files: Path) -> str:
    """SQL for the files' rows. DuckDB would take a path as it stands for a glob or a URL."""
    return f"read_parquet([{', '.join(map(_exactly, files))}], hive_partitioning = false)"


def _exactly(file: Path) -> str:
    return literal(glob.escape(str(file.absolute())))


@contextmanager
def naming_faults(path: Path, file: Path | None = None) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        cause = str(error).splitlines()[0].replace(str(file or path), str(path))
        raise InputError(f"Cannot read {path} as Parquet: {cause}") from None


def _table(path: Path, file: Path, kind: str, within: str = "true") -> Table:
    database = connect()
    with naming_faults(path, file):
        names = database.sql(f"FROM {scan(file)}").columns
        aliases = ", ".join(f"c{i}" for i in range(len(names)))
        database.execute(f"CREATE {kind} cells AS FROM {scan(file)} AS file({aliases}) WHERE {within}")
        schema = database.sql(f"SELECT name FROM parquet_schema({_exactly(file)})").fetchall()[1:]
    if len(schema) == len(names):  # nothing is nested. DuckDB renames columns that differ only in case
        names = [name for (name,) in schema]
    return Table(path, names, ",", 0, database, typed=True, parquet=file)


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


def extend(
    source: Path | bytes, draft: Path, added: Sequence[str], pieces: Iterable[Mapping[str, Any]]
) -> None:
    """Copy a file with columns of numbers added, which come a run of rows at a time.

    Arrow copies it, since DuckDB has no types for durations, categories, time zones or wide decimals.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    with (
        pa.BufferReader(source) if isinstance(source, bytes) else pa.OSFile(str(source)) as content,
        pq.ParquetFile(content, pre_buffer=False, buffer_size=1 << 20) as file,
        draft.open("wb") as out,
    ):
        own = file.schema_arrow
        schema = pa.schema([*own, *(pa.field(name, pa.float64()) for name in added)], own.metadata)
        batches = file.iter_batches(BATCH_ROWS)
        rows: Any = []
        with pq.ParquetWriter(out, schema) as writer:
            for piece in pieces:
                new = [pa.array(values, pa.float64(), from_pandas=True) for values in piece.values()]
                while left := len(new[0]):
                    rows = rows if len(rows) else next(batches)
                    count = min(left, len(rows))
                    columns = [part[:count] for part in (*rows.columns, *new)]
                    writer.write_batch(pa.record_batch(columns, schema=schema))
                    rows, new = rows[count:], [part[count:] for part in new]


def _named(names: Sequence[str]) -> list[str]:
    return [name or f"column{i}" for i, name in enumerate(names, 1)]
