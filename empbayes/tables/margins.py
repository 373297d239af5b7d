"""Rows at a table's edges that are not data: units and rules under the header, and sums at the foot."""

import re

from empbayes._base.errors import InputError
from empbayes.tables.numbers import MISSING, as_number
from empbayes.tables.table import Table, literal, plain

SUMMARIES = dict.fromkeys(["total", "totals", "grand total", "sum"], "sum") | {
    "average": "avg",
    "mean": "avg",
}
MOST_SUMMARIES = 3
RULE = re.compile(r"[-=_:+]+")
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


def drop_rules(table: Table) -> None:
    """A line of dashes among the first two rows. Two dashes alone may be a missing value."""
    for rowid, *cells in table.database.sql("SELECT rowid, * FROM cells LIMIT 2").fetchall():
        filled = [cell.strip() for cell in cells if cell and cell.strip()]
        if any(len(cell) > 2 for cell in filled) and all(map(RULE.fullmatch, filled)):
            table.database.execute(f"DELETE FROM cells WHERE rowid = {rowid}")


def drop_summaries(table: Table) -> tuple[str, ...]:
    """A spreadsheet's total or average would pass for one more estimate. Returns a note for each."""
    database = table.database
    last = database.sql(f"SELECT rowid, * FROM cells ORDER BY rowid DESC LIMIT {MOST_SUMMARIES}").fetchall()
    found = []
    for rowid, *cells in last:
        labels = [
            cell
            for position, cell in enumerate(cells[: len(table.names)])
            if _word(cell) in SUMMARIES
            and len(database.sql(f"FROM cells WHERE c{position} = {literal(cell)} LIMIT 2").fetchall()) == 1
        ]
        if not labels:
            break
        found.append((rowid, labels[0], cells))
    for _, label, cells in found:
        if not any(
            _sums_up(table, i, cells[i], SUMMARIES[_word(label)], found[-1][0])
            for i in range(len(table.names))
        ):
            raise InputError(
                f'A last row is labelled "{label}", but does not sum up the rows above. Skip the last '
                "lines with --footer N, or pass --footer 0 if they are data."
            )
    if found:
        database.execute(f"DELETE FROM cells WHERE rowid >= {found[-1][0]}")
    return tuple(f'skipped the row labelled "{label}" below the table.' for _, label, _ in reversed(found))


def _word(cell: str) -> str:
    return plain(cell).rstrip(":")


def _sums_up(table: Table, position: int, cell: str, function: str, end: int) -> bool:
    """Whether the cell is that function of its column above row `end`, to the digits that it shows."""
    text = cell.strip().replace(",", ".")
    if not re.fullmatch(r"[-+]?\d*\.?\d+", text):
        return False
    number = as_number(f"replace(c{position}, ',', '.')")
    [(value,)] = table.database.sql(f"SELECT {function}({number}) FROM cells WHERE rowid < {end}").fetchall()
    step = 10.0 ** -len(text.partition(".")[2])
    return value is not None and abs(value - float(text)) <= 0.51 * step + 1e-9 * abs(value)
