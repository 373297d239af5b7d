"""Some rows and columns of a table, as a table of their own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from empbayes._base.arrays import Index
from empbayes.tables.table import Table


def excerpt(table: Table, rows: Index, positions: Sequence[int]) -> Table:
    """The cells keep their spelling and their types, and the rows their order."""
    chosen = np.zeros(len(table), bool)
    chosen[rows] = True
    # A temporary table is seen by its own connection alone, where it hides the whole one.
    database = table.database.cursor()
    database.register("chosen", {"wanted": chosen})
    source = "FROM memory.main.cells AS whole POSITIONAL JOIN chosen WHERE wanted"
    sheet = None
    if table.sheet is not None:
        places = database.sql(f"SELECT whole.rowid {source}").fetchall()
        sheet = [[table.sheet[row][position] for position in positions] for (row,) in places]
    cells = ", ".join(f"c{position} AS c{place}" for place, position in enumerate(positions))
    database.execute(f"CREATE TEMPORARY TABLE cells AS SELECT {cells} {source}")
    names = [table.names[i] for i in positions]
    return replace(table, names=names, database=database, parquet=None, sheet=sheet)
