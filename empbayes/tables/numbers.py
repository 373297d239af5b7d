"""Turn columns of text into numbers: missing spellings become NaN, and any other text is refused."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from empbayes._base.errors import InputError, RowError
from empbayes.tables.table import Table, literal, place

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "none", "missing", ".", "-", "--", "?")
WORDS_SHOWN = 5
EXACT = ("double", "bigint", "integer", "smallint", "tinyint")
DECIMAL_COMMA = r"[-+]?\d*,\d+([eE][-+]?\d+)?"
MAYBE_THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}"


@dataclass(frozen=True)
class Numbers:
    columns: dict[str, NDArray[np.float64]]
    decimal_comma: bool


def read_numbers(table: Table, names: Sequence[str], decimal_comma: bool = False) -> Numbers:
    """The named columns. They share one decimal mark: a comma if the caller or some cell settles it so."""
    columns = {} if decimal_comma or table.missing else _plain_columns(table, names)
    others = [name for name in names if name not in columns]
    decimal_comma = decimal_comma or any(_shows_decimal_comma(table, name) for name in others)
    for name in names if decimal_comma else others:
        columns[name] = _column(table, name, decimal_comma)
    return Numbers({name: columns[name] for name in names}, decimal_comma)


def _plain_columns(table: Table, names: Sequence[str]) -> dict[str, NDArray[np.float64]]:
    """Those in which every cell is a number as it stands. Most are, and one scan reads them all."""
    casts = [f"{_plain(table, table.position(name))} AS n{i}" for i, name in enumerate(names)]
    found = table.database.sql(f"SELECT {', '.join(casts)} FROM cells").fetchnumpy().values()
    pairs = zip(names, found, strict=True)
    return {name: np.asarray(values, np.float64) for name, values in pairs if not np.ma.is_masked(values)}


def _plain(table: Table, position: int) -> str:
    """A float goes by way of its text, so that 0.1 stays 0.1. Doubles and whole numbers need not."""
    if table.typed and table.database.sql("FROM cells").types[position].id in EXACT:
        return f"coalesce(c{position}::DOUBLE, 'nan'::DOUBLE)"
    return as_number(table.text(position))


def _shows_decimal_comma(table: Table, name: str) -> bool:
    cell = table.text(table.position(name))
    query = f"""FROM (SELECT {tidied(cell)} AS text FROM cells WHERE contains({cell}, ','))
        WHERE text SIMILAR TO '{DECIMAL_COMMA}' AND text NOT SIMILAR TO '{MAYBE_THOUSANDS}' LIMIT 1"""
    return bool(table.database.sql(query).fetchall())


def _column(table: Table, name: str, decimal_comma: bool) -> NDArray[np.float64]:
    position = table.position(name)
    cell = table.text(position)
    # Swapping the marks makes a point fail as a comma otherwise does: 1.234 may be over a thousand.
    text = f"translate({cell}, ',.', '.,')" if decimal_comma else cell
    query = f"""SELECT CASE
            WHEN number IS NOT NULL AND {not table.missing} THEN number
            WHEN {is_missing("cell", table.missing)} THEN 'nan'::DOUBLE
            ELSE {as_number(tidied("text"))}
        END AS value FROM (SELECT {cell} AS cell, {text} AS text, {as_number(text)} AS number FROM cells)"""
    values = table.database.sql(query).fetchnumpy()["value"]
    bad = np.flatnonzero(np.ma.getmaskarray(values)).tolist()
    if bad:
        cells = (
            table.database.sql(f"SELECT {cell} FROM cells LIMIT {bad[-1] + 1}").fetchnumpy().popitem()[1][bad]
        )
        words = list(dict.fromkeys(map(str, cells)))
        fault = RowError(
            name, "is not a number", _advice(words, decimal_comma), len(bad), (bad[0],), words[0][:40]
        )
        where = place(table.first_row + bad[0])
        raise InputError(fault.reworded(f'Column "{table.names[position].strip()}"', where))
    return np.asarray(values, np.float64)


def as_number(text: str) -> str:
    """SQL for the number that some text spells, or NULL. DuckDB alone would take 1_0 for 10."""
    return f"CASE WHEN NOT contains({text}, '_') THEN TRY_CAST({text} AS DOUBLE) END"


def is_missing(text: str, own: Sequence[str] = ()) -> str:
    words = [*map(literal, MISSING), *(f"lower({tidied(literal(word))})" for word in own)]
    return f"lower({tidied(text)}) IN ({', '.join(words)})"


def tidied(cell: str) -> str:
    """Without padding, and with a word processor's minus sign or dash as a plain one."""
    return f"trim(translate({cell}, '\u2212\u2013\u2014\u00a0\u202f\t', '---   '))"


def _advice(words: list[str], decimal_comma: bool) -> str:
    cell = words[0]
    if decimal_comma and "." in cell:
        return "Other cells have a decimal comma. Use one decimal mark, and no thousands separators."
    if not decimal_comma and "," in cell:
        return "Remove thousands separators, or pass --decimal-comma if the comma is the decimal mark."
    flags = " ".join(f'--missing "{word.strip()[:40]}"' for word in words[:WORDS_SHOWN])
    return f"Write a plain number, or leave the cell empty. If such cells are missing values, pass {flags}."
