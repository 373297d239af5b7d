"""Read a file of any supported kind into a `Table`."""

from collections.abc import Sequence
from pathlib import Path

from empbayes._base.errors import InputError
from empbayes.tables import excel, parquet
from empbayes.tables.delimited import load_text
from empbayes.tables.header import find_header
from empbayes.tables.margins import refuse_total, settle_units
from empbayes.tables.source import decode, read_bytes
from empbayes.tables.table import Table


def read_table(
    path: Path,
    wanted: Sequence[str],
    encoding: str | None = None,
    decimal_comma: bool = False,
    sheet: str | None = None,
    units_row: bool | None = None,
) -> Table:
    """Read the table whose header holds the `wanted` column names. The content tells its kind."""
    content = read_bytes(path)
    if content.startswith(excel.SIGNATURES):
        table = excel.load(path, content, wanted, sheet)
    elif sheet is not None:
        raise InputError(f"{path} is not a workbook. Leave out --sheet.")
    elif content.startswith(parquet.SIGNATURE):
        table = parquet.load(path, content)
    else:
        text = decode(path, content, encoding)
        # A header of one column shows no delimiter, and takes the first of these.
        header = find_header(text, wanted, ";\t|, " if decimal_comma else ",\t;| ")
        table = load_text(path, text, header, wanted)
    if not table.typed:
        settle_units(table, units_row)
        refuse_total(table)
    if not len(table):
        raise InputError("The file has a header and no rows.")
    return table
