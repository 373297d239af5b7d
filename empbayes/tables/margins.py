"""Rows at a table's edges that are not data: units under the header, and sums at the foot."""

import re

from empbayes._base.errors import InputError
from empbayes.tables.numbers import MISSING
from empbayes.tables.table import Table, literal, plain

TOTALS = {"total", "totals", "grand total"}
ROWS_COMPARED = 50
NUMBER = re.compile(r"[-+\u2212]?([.,]?\d[\d.,]*(e[-+]?\d+)?|inf(inity)?|nan)")
BRACKETED = re.compile(r"\(.*\)|\[.*\]")


def settle_units(table: Table, units_row: bool | None) -> None:
    """Drop the first row if it is said to hold units. If it only looks so, ask."""
    if units_row:
        table.database.execute("DELETE FROM cells WHERE rowid = (SELECT min(rowid) FROM cells)")
    elif units_row is None and (unit := _unit(table)):
        raise InputError(
            f'The row under the header looks like units: it has no number, and column "{unit[0]}" has '
            f'"{unit[1]}". Pass --units-row to skip it, or --no-units-row if it is data.'
        )


def _unit(table: Table) -> tuple[str, str] | None:
    rows = table.database.sql(f"FROM cells LIMIT {ROWS_COMPARED}").fetchall()
    columns = [[cell.strip() for cell in column] for column in [*zip(*rows, strict=True)][: len(table.names)]]
    if len(rows) < 2 or any(NUMBER.fullmatch(column[0].lower()) for column in columns):
        return None
    for name, (first, *rest) in zip(table.names, columns, strict=True):
        below = [cell.lower() for cell in rest if cell.lower() not in MISSING]
        over_numbers = first.lower() not in MISSING and all(map(NUMBER.fullmatch, below))
        bracketed = BRACKETED.fullmatch(first) and not any(map(BRACKETED.fullmatch, below))
        if below and (over_numbers or bracketed or first.lower() in ("unit", "units")):
            return name.strip(), first
    return None


def refuse_total(table: Table) -> None:
    """A spreadsheet's row of sums would pass for one more estimate."""
    database = table.database
    for last in database.sql("FROM cells WHERE rowid = (SELECT max(rowid) FROM cells)").fetchall():
        for position, cell in enumerate(last[: len(table.names)]):
            same = f"FROM cells WHERE c{position} = {literal(cell)} LIMIT 2"
            if plain(cell).rstrip(":") in TOTALS and len(database.sql(same).fetchall()) == 1:
                raise InputError(f'The last row is labelled "{cell}". Remove it, or rename it if it is data.')
