"""Workbooks: read with calamine, written with XlsxWriter."""

import datetime as dt
import io
import math
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

from empbayes._base.errors import InputError, unknown
from empbayes.tables.delimited import as_text, load_text
from empbayes.tables.header import SEARCHED_LINES, Header, find_header
from empbayes.tables.table import Table

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
OPEN_DOCUMENT = b"vnd.oasis.opendocument"
MAX_ROWS, MAX_COLUMNS, MAX_CHARACTERS = 1_048_575, 16_384, 32_767
EXACT_INTEGERS = 10**15
TIME_FORMATS = {
    dt.datetime: "yyyy-mm-dd hh:mm:ss",
    dt.date: "yyyy-mm-dd",
    dt.time: "hh:mm:ss",
    dt.timedelta: "[h]:mm:ss",
}


def load(path: Path, content: bytes, wanted: Sequence[str], sheet: str | None, footer: int | None) -> Table:
    """The named sheet, or else the only one that has the wanted columns."""
    found: dict[str, tuple[Header, list[list[Any]]]] = {}
    faults = []
    for name, rows in _sheets(path, content, sheet).items():
        # A header is found by lines, so each row must be one.
        top = ([" ".join(_spelled(cell).splitlines()) for cell in row] for row in rows[:SEARCHED_LINES])
        try:
            found[name] = find_header(as_text(top), wanted, ","), rows
        except InputError as error:
            faults.append((not rows, f'Sheet "{name}": {error}'))
    if not found:
        raise InputError(min(faults, key=lambda fault: fault[0], default=(True, f"{path} has no sheet."))[1])
    if len(found) > 1:
        raise InputError(f"Several sheets have these columns: {', '.join(found)}. Choose one with --sheet.")
    [(header, rows)] = found.values()
    names, body = [*map(_spelled, rows[header.lines_above])], rows[header.lines_through :]
    text = as_text([_spelled(cell).replace("\r", "") for cell in row] for row in body)
    return replace(
        load_text(path, text, replace(header, names=names, lines_through=0), wanted, footer), sheet=body
    )


def _sheets(path: Path, content: bytes, sheet: str | None) -> dict[str, list[list[Any]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        if sheet is not None and sheet not in book.sheet_names:
            raise unknown("sheet", sheet, book.sheet_names, "Sheets")
        merged = OPEN_DOCUMENT not in content[:100]  # calamine cannot list those of an .ods file
        names = book.sheet_names if sheet is None else [sheet]
        return {name: _values(book.get_sheet_by_name(name, load_merged_cells=merged)) for name in names}
    except CalamineError as error:
        raise InputError(f"Cannot read {path} as a workbook: {error}.") from None


def _values(sheet: Any) -> list[list[Any]]:
    """A cell merged over several rows, such as a group's name, is the value of each."""
    rows: list[list[Any]] = sheet.to_python()
    top, left = sheet.start or (0, 0)
    for (first, column), (last, right) in sheet.merged_cell_ranges or []:
        if column == right and 0 <= first - top < len(rows) and 0 <= column - left < len(rows[0]):
            for row in rows[first - top : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    return rows


def _spelled(value: object) -> str:
    """A workbook holds the whole number 7 as 7.0."""
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def check(table: Table, path: Path, width: int) -> None:
    lengths = ", ".join(f"max(length({table.text(i)}))" for i in range(len(table.names)))
    longest = max(table.database.sql(f"SELECT {lengths} FROM cells").fetchall()[0])
    for count, limit, what in (
        (len(table), MAX_ROWS, "rows"),
        (width, MAX_COLUMNS, "columns"),
        (longest, MAX_CHARACTERS, "characters in a cell"),
    ):
        if count > limit:
            raise InputError(
                f"Cannot write {path}: Excel holds {limit:,} {what}, and this needs {count:,}. "
                "Write CSV or Parquet."
            )


def write(draft: Path, names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    with tempfile.TemporaryDirectory() as folder:
        book = Workbook(draft, {"constant_memory": True, "tmpdir": folder, "use_zip64": True})
        sheet = book.add_worksheet()
        formats = {kind: book.add_format({"num_format": code}) for kind, code in TIME_FORMATS.items()}
        sheet.freeze_panes(1, 0)
        for column, name in enumerate(names):
            sheet.write_string(0, column, name)
        for row, values in enumerate(rows, 1):
            for column, value in enumerate(values):
                if isinstance(value, bool):
                    sheet.write_boolean(row, column, value)
                elif _fits_a_number(value):
                    sheet.write_number(row, column, value)
                elif type(value) in formats and getattr(value, "year", 1900) >= 1900:
                    sheet.write_datetime(row, column, value, formats[type(value)])
                elif value is not None and value != "":
                    sheet.write_string(row, column, str(value))  # never taken for a formula or a link
        try:
            book.close()
        except FileCreateError as error:
            raise OSError(str(error)) from None


def _fits_a_number(value: object) -> bool:
    """Excel has no infinity, and would round a long identifier."""
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, int | Decimal) and -EXACT_INTEGERS < value < EXACT_INTEGERS
