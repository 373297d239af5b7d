"""Load delimited text into a `Table`, refusing rows that do not match the header."""

import csv
import io
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np

from empbayes._base.errors import InputError
from empbayes.tables.footers import without_footer
from empbayes.tables.header import Header
from empbayes.tables.table import Table, connect, literal, place, plain

RAGGED_ADVICE = "Give every row one cell a column, and put quotes around a cell that holds the delimiter."
SPARE_CELLS, FOOT = 4, 30
ROW_NAMES = "the header is one cell short, so the first cell of each row was taken for its name."


def load_text(
    path: Path, text: str, header: Header, wanted: Sequence[str], footer: int | None = None
) -> Table:
    """`footer` counts the lines at the end that are not data. By default, plain notes are found."""
    body = "".join(text.split("\n", header.lines_through)[header.lines_through :])
    database, (body, notes) = connect(), without_footer(body, header, wanted, footer)
    _load(database, _tabbed(body, header), header)
    _drop_blank_rows(database, header, wanted)
    if _has_row_names(database, header):
        header, notes = replace(header, names=["", *header.names]), (*notes, ROW_NAMES)
    width = _checked_width(database, header)
    return Table(path, header.names[:width], _delimiter(header), header.lines_above, database, notes=notes)


def as_text(rows: Iterable[Iterable[object]], delimiter: str = ",") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _delimiter(header: Header) -> str:
    """Spaces are replaced by tabs, since DuckDB would read a run of spaces as empty cells."""
    return header.delimiter.replace(" ", "\t")


def _tabbed(body: str, header: Header) -> str:
    if header.delimiter != " ":
        return body
    lines = (line.strip() + "\n" for line in body.split("\n"))
    rows = csv.reader(lines, delimiter=" ", skipinitialspace=True, strict=True)
    try:
        return as_text(rows, _delimiter(header))
    except csv.Error as error:
        raise InputError(f"Line {rows.line_num + header.lines_through} has a stray quote: {error}.") from None


def _load(database: duckdb.DuckDBPyConnection, body: str, header: Header) -> None:
    """Fill `cells`, with spare columns. An empty cell is '', and one that the row lacks is NULL."""
    quoted = '"' in body
    # DuckDB pads short rows in parallel only if no cell can hold a line end.
    columns = {f"c{i}": "VARCHAR" for i in range(len(header.names) + SPARE_CELLS)}
    with tempfile.TemporaryDirectory() as folder:
        # DuckDB sees only this copy: it would take the user's path for a glob or a URL.
        copy = Path(folder, "rows.csv")
        # DuckDB silently drops all that follows an unclosed quote, unless it meets one more.
        copy.write_bytes((body + '\n"end"\n' * quoted).encode())
        try:
            database.execute(
                f"""CREATE TABLE cells AS FROM read_csv(
                    {literal(str(copy))}, columns = {columns}, delim = {literal(_delimiter(header))},
                    all_varchar = true, auto_detect = false, header = false, hive_partitioning = false,
                    quote = '"', escape = '"', nullstr = chr(0), null_padding = true,
                    parallel = {not quoted})"""
            )
        except duckdb.Error as error:
            raise _unreadable(str(error), header) from None
    if quoted:
        database.execute("DELETE FROM cells WHERE rowid = (SELECT max(rowid) FROM cells)")


def _unreadable(message: str, header: Header) -> InputError:
    line = re.search(r"Error on Line: (\d+)", message)
    where = f"Line {int(line[1]) + header.lines_through}" if line else "A line"
    if "Expected Number of Columns" in message:
        return InputError(f"{where} has more cells than the header's {len(header.names)}. {RAGGED_ADVICE}")
    if "Maximum line size" in message:
        return InputError(f"{where} is too long to be a row. Look there for a quote that is never closed.")
    if "unterminated quote" in message:
        return InputError(f'{where} has a stray quote. Close it, and write a quote inside quotes as "".')
    return InputError(f"{where} cannot be read: {message.splitlines()[0]}")


def _drop_blank_rows(database: duckdb.DuckDBPyConnection, header: Header, wanted: Sequence[str]) -> None:
    width = len(header.names)
    blank = f"NOT list_bool_or([{', '.join(map(_filled, range(width + SPARE_CELLS)))}])"
    if set(map(plain, header.names)) <= set(map(plain, wanted)):
        # With no other column to mark it, a row of bare delimiters is how missing values are saved.
        blank += f" AND c{width - 1} IS NULL"
    # The first test is cheap, and spares nearly every row the rest.
    first = f"coalesce(c0 < '!', true) AND coalesce(c{width - 1} < '!', true)"
    database.execute(f"DELETE FROM cells WHERE CASE WHEN {first} THEN {blank} ELSE false END")


def _has_row_names(database: duckdb.DuckDBPyConnection, header: Header) -> bool:
    """Whether every row has one cell more than the header, and a first cell of its own, as R writes them.

    Decimal commas can do that too, so between commas the header must also be in R's quotes.
    """
    width = len(header.names)
    if header.delimiter == "," and not header.quoted:
        return False
    if not database.sql(f"FROM (FROM cells LIMIT 1) WHERE c{width} IS NOT NULL").fetchall():
        return False
    even = f"bool_and(c{width} IS NOT NULL AND c{width + 1} IS NULL) AND bool_or({_filled(width)})"
    return bool(database.sql(f"SELECT {even} AND count(DISTINCT c0) = count(*) FROM cells").fetchall()[0][0])


def _checked_width(database: duckdb.DuckDBPyConnection, header: Header) -> int:
    """The number of columns, less the empty ones that trailing delimiters make."""
    width = len(header.names)
    named = max(i for i, name in enumerate(header.names) if name.strip()) + 1
    uneven = f"FROM cells WHERE c{width - 1} IS NULL OR c{width} IS NOT NULL LIMIT 1"
    if named == width and not database.sql(uneven).fetchall():
        return width
    spare = range(named, len(database.table("cells").columns))
    count = f"list_count([{', '.join(f'c{i}' for i in range(spare.stop))}])"
    last = " ".join(f"WHEN {_filled(i)} THEN {i + 1}" for i in reversed(spare))
    rows = database.sql(f"SELECT {count} AS cells, CASE {last} ELSE {named} END AS used FROM cells")
    cells, used = rows.fetchnumpy().values()
    if not len(cells):
        return width
    kept = min(used.max(), width)
    # Trailing delimiters on only some rows may be cells that an unquoted delimiter pushed along.
    ragged = np.flatnonzero((cells < kept) | (used > width) | (cells > max(width, cells.min())))
    if len(ragged):
        row, found = ragged[0], cells[ragged[0]]
        fault = f"{place(int(row))} has {found}"
        if found < kept:
            fault += f' (none for column "{header.names[found].strip()}")'
        advice = RAGGED_ADVICE if width > 1 else "Pass --decimal-comma if the comma is the decimal mark."
        if row >= len(cells) - FOOT:
            advice += " If the last lines are notes, skip them with --footer N."
        raise InputError(f"The header has {width} cell{'s' * (width > 1)}, but {fault}. {advice}")
    return int(kept)


def _filled(column: int) -> str:
    return f"coalesce(c{column} >= '!' OR trim(c{column}, ' ' || chr(9)) <> '', false)"
