"""Write a table back with added columns, all at once or not at all."""

import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray
from xopen import xopen

from empbayes._base.errors import InputError
from empbayes._base.files import check_writable, replacing
from empbayes.tables import excel, parquet
from empbayes.tables.delimited import as_text
from empbayes.tables.kinds import typed_columns
from empbayes.tables.table import Table, literal

Columns = Mapping[str, NDArray[np.float64]]

PARQUET, EXCEL = {".parquet", ".pq"}, {".xlsx"}
COMPRESSED = {".gz", ".bz2", ".xz", ".zst"}
UNWRITTEN = {".xls", ".xlsm", ".xlsb", ".ods", ".json", ".jsonl", ".zip", ".feather", ".arrow"}
JOINED = "cells POSITIONAL JOIN added"


def check_output(table: Table, path: Path, added: Collection[str]) -> None:
    """Refuse now, before any long work, what `write_table` must not or cannot do."""
    for name in added:
        if table.has(name):
            raise InputError(f'{table.path} already has a column "{name}". Rename or remove it.')
    kind = _kind(path)
    if kind in UNWRITTEN or (kind in PARQUET | EXCEL and kind != path.suffix.lower()):
        raise InputError(
            f"Cannot write {path} in that format. Name it .csv, .tsv, .csv.gz, .parquet or .xlsx."
        )
    check_writable(path, [table.path])
    if kind in PARQUET:
        parquet.check(path, [*table.names, *added])
    if kind in EXCEL:
        excel.check(table, path, len(table.names) + len(added))


def write_table(
    table: Table, path: Path, added: Columns, decimal_comma: bool = False, numbers: Columns | None = None
) -> None:
    """Write every row and column of `table`, then the `added` columns, in the format that `path` names.

    `numbers` are the columns that were read as such. Parquet and Excel store them so.
    """
    check_output(table, path, added)
    kind, names = _kind(path), [*table.names, *added]
    if kind in PARQUET and table.parquet:
        with replacing(path) as draft:
            parquet.extend(table.parquet, draft, list(added), [added])
        return
    known = {} if table.typed or kind not in PARQUET | EXCEL else numbers or {}
    arrays = {f"n{i}": values for i, values in enumerate(added.values())}
    new = list(arrays)
    arrays |= {f"known{table.position(name)}": values for name, values in known.items()}
    table.database.register("added", {name: np.ascontiguousarray(values) for name, values in arrays.items()})
    try:
        with replacing(path) as draft:
            if kind not in PARQUET | EXCEL:
                _write_text(table, draft, names, new, decimal_comma, JOINED)
                return
            own = typed_columns(table, decimal_comma, simple=kind in EXCEL)
            own = [f"known{i}" if f"known{i}" in arrays else column for i, column in enumerate(own)]
            if kind in PARQUET:
                parquet.write(table, draft, names, own + new, JOINED)
            else:
                excel.write(draft, names, _rows(table, own, new))
    except duckdb.IOException as error:
        raise InputError(f"Cannot write {path}: {str(error).splitlines()[0]}") from None


def write_pieces(
    whole: Table, path: Path, added: list[str], pieces: Iterable[tuple[Table, Columns]], decimal_comma: bool
) -> None:
    """`write_table` for a Parquet table that is too large to hold. For text, its pieces wait on disk."""
    check_output(whole, path, added)
    if _kind(path) in PARQUET:
        with replacing(path) as draft:
            parquet.extend(whole.path, draft, added, (columns for _, columns in pieces))
        return
    own, new = [f"c{i}" for i in range(len(whole.names))], [f"n{i}" for i in range(len(added))]
    try:
        with replacing(path) as draft, tempfile.TemporaryDirectory(dir=draft.parent) as folder:
            parts: list[Path] = []
            for table, columns in pieces:
                parts.append(Path(folder, f"{len(parts)}.parquet"))
                arrays = map(np.ascontiguousarray, columns.values())
                table.database.register("added", dict(zip(new, arrays, strict=True)))
                parquet.write(table, parts[-1], own + new, own + new, JOINED)
                table.database.close()
            # With more threads, those that run ahead would hold their rows in memory.
            whole.database.execute("SET threads = 1")
            _write_text(whole, draft, whole.names + added, new, decimal_comma, parquet.scan(*parts))
    except duckdb.Error as error:
        raise InputError(f"Cannot write {path}: {str(error).splitlines()[0]}") from None


def _kind(path: Path) -> str:
    """The suffix, under that of any compression."""
    return (Path(path.stem) if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def _rows(table: Table, own: list[str], new: list[str]) -> Iterator[tuple[Any, ...]]:
    result = table.database.execute(f"SELECT cells.rowid, {', '.join(own + new)} FROM {JOINED}")
    while batch := result.fetchmany(10_000):
        for row, *values in batch:
            kept = values if table.sheet is None else table.sheet[row]
            yield *kept[: len(own)], *values[len(own) :]


def _write_text(
    table: Table, draft: Path, names: list[str], new: list[str], decimal_comma: bool, source: str
) -> None:
    delimiter = _delimiter(table, draft)
    header = as_text([names], delimiter)  # DuckDB would put a name such as #CHROM in quotes
    cells = [f"nullif({table.text(i)}, '')" for i in range(len(table.names))]
    cells += [f"replace({name}::VARCHAR, '.', ',')" if decimal_comma else f"{name}::VARCHAR" for name in new]
    compression = draft.suffix.lower() if draft.suffix.lower() in COMPRESSED else None
    text = draft.with_name(draft.name + ".text") if compression else draft
    table.database.execute(
        f"""COPY (SELECT {", ".join(cells)} FROM {source}) TO {literal(str(text))}
        (FORMAT csv, HEADER false, DELIMITER {literal(delimiter)}, PREFIX {literal(header)}, SUFFIX '\n')"""
    )
    if compression:
        with text.open("rb") as plain, xopen(draft, "wb", threads=0, format=compression[1:]) as packed:
            shutil.copyfileobj(plain, packed)


def _delimiter(table: Table, path: Path) -> str:
    """The input's own, unless the output's name promises another."""
    if _kind(path) == ".tsv":
        return "\t"
    if _kind(path) == ".csv" and table.delimiter != ";":
        return ","
    return table.delimiter
