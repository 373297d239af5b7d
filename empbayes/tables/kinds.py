"""The types that a table's own columns take in Parquet and Excel."""

from empbayes.tables.table import Table

SIMPLE = {
    "boolean",
    "float",
    "double",
    "decimal",
    "date",
    "time",
    "timestamp",
    "timestamp_ns",
    "timestamp_ms",
}


def typed_columns(table: Table, decimal_comma: bool, simple: bool) -> list[str]:
    """SQL for each column. With `simple`, a type that a spreadsheet lacks becomes text."""
    if not table.typed:
        return [_narrowed(table, f"c{i}", decimal_comma) for i in range(len(table.names))]
    kinds = [kind.id for kind in table.database.table("cells").types]
    return [
        f"c{i}" if not simple or kind in SIMPLE or kind.endswith(("int", "integer")) else f"c{i}::VARCHAR"
        for i, kind in enumerate(kinds)
    ]


def _narrowed(table: Table, cell: str, decimal_comma: bool) -> str:
    """Numbers only if every cell can be spelled again from its number, so that 007 and 1.10 stay text."""
    text = f"translate({cell}, ',.', '.,')" if decimal_comma else cell
    for kind in ("BIGINT", "DOUBLE"):
        number = f"TRY_CAST({text} AS {kind})"
        same = f"isfinite({number}) AND {number}::VARCHAR IN ({text}, {text} || '.0')"
        query = f"SELECT bool_and(coalesce({same}, false)) FROM cells WHERE {cell} <> ''"
        if table.database.sql(query).fetchall()[0][0]:
            return number
    return f"nullif({cell}, '')"
