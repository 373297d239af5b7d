"""Notes below a table, which are cut from its text before that is read."""

import csv
import re
from collections.abc import Sequence

from empbayes.tables.header import Header
from empbayes.tables.table import plain

SEARCHED_LINES = 300
WORDS = re.compile(r"\S\s+\S.*\s\S|^[-=_*#]{3,}|^#")  # a sentence, a rule or a comment


def without_footer(
    body: str, header: Header, wanted: Sequence[str], footer: int | None
) -> tuple[str, tuple[str, ...]]:
    """The rows' text, and a note if anything was cut. `footer` is the user's count of filled lines."""
    lines = body.rsplit("\n", SEARCHED_LINES + 2 * (footer or 0))
    rows = [_cells(line, header.delimiter) for line in lines]
    rows[0] = ["0"] * (len(header.names) + 1) if footer is None or len(lines) > SEARCHED_LINES else rows[0]
    filled = [index for index, cells in enumerate(rows) if any(cells)]
    if footer is None:
        start = _start_of_notes(lines, rows, header, wanted)
    else:
        start = filled[-min(footer, len(filled))] if footer and filled else len(lines)
    if not (count := sum(index >= start for index in filled)):
        return body, ()
    first = next(cell for cells in rows[start:] for cell in cells if cell)
    return "\n".join([*lines[:start], ""]), (
        f'skipped {count} line(s) below the table, from "{first[:40]}".',
    )


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line[:10_000]], delimiter=delimiter), [])]
    except csv.Error:
        return [line]


def _start_of_notes(lines: list[str], rows: list[list[str]], header: Header, wanted: Sequence[str]) -> int:
    """Notes have no number where the data do. They follow a blank line, or are lone cells of words.

    Anything less plain, such as a last row that was cut short, stays to be refused.
    """
    places = [i for i, name in enumerate(header.names) if plain(name) in map(plain, wanted)]
    start, are_lone = len(lines), True
    if header.named < 2 or header.delimiter == " ":
        return start
    for index, cells in reversed(list(enumerate(rows))):
        if not any(cells):
            start = index
            continue
        has_number = any(_is_number(cells[i]) for i in {0, *places} if i < len(cells))
        if has_number or lines[index].count('"') % 2 or sum(map(bool, cells)) >= header.named:
            break
        are_lone &= len(cells) == 1
        if are_lone and WORDS.search(cells[0]):
            start = index
    return start


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+\u2212]?[.,]?\d[\d.,]*([eE][-+]?\d+)?", cell))
