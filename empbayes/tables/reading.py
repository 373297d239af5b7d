"""Read a file of any supported kind into a `Table`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from empbayes._base.errors import InputError
from empbayes.tables import excel, packages, parquet
from empbayes.tables.delimited import load_text
from empbayes.tables.header import find_header
from empbayes.tables.margins import drop_rules, drop_summaries, settle_units
from empbayes.tables.source import decode, read_bytes
from empbayes.tables.table import Table


def read_table(
    path: Path,
    wanted: Sequence[str],
    encoding: str | None = None,
    decimal_comma: bool = False,
    sheet: str | None = None,
    units_row: bool | None = None,
    footer: int | None = None,
    missing: Sequence[str] = (),
) -> Table:
    """Read the table whose header holds the `wanted` column names. The content tells its kind."""
    content = read_bytes(path)
    notes: tuple[str, ...] = ()
    if content.startswith(excel.SIGNATURES):
        table = excel.load(path, content, wanted, sheet, footer)
    elif sheet is not None:
        raise InputError(f"{path} is not a workbook. Leave out --sheet.")
    elif content.startswith(parquet.SIGNATURE):
        table = parquet.load(path, content)
    elif start := packages.signature(content):
        table = packages.load(path, content, start, encoding)
    else:
        text, notes = decode(path, content, encoding)
        # A header of one column shows no delimiter, and takes the first of these.
        header = find_header(text, wanted, ";\t|, " if decimal_comma else ",\t;| ")
        table = load_text(path, text, header, wanted, footer)
    if table.typed and footer:
        raise InputError(f"{path} is neither text nor a workbook, so has no footer. Leave out --footer.")
    if not table.typed:
        drop_rules(table)
        settle_units(table, units_row)
    notes += table.notes + (() if table.typed or footer is not None else drop_summaries(table))
    if not len(table):
        raise InputError("The file has a header and no rows.")
    return replace(table, notes=notes, missing=tuple(missing))
