"""Columns as text: the names of rows and of groups."""

import numpy as np
from numpy.typing import NDArray

from empbayes.tables.numbers import as_number, is_missing, tidied
from empbayes.tables.table import Table

SAMPLE = 1000


def read_labels(table: Table, position: int) -> NDArray[np.object_]:
    query = f"SELECT trim({table.text(position)}) AS label FROM cells"
    return np.asarray(table.database.sql(query).fetchnumpy()["label"], object)


def holds_numbers(table: Table, position: int) -> bool:
    """Whether most cells are numbers, so that a stray word among them is a fault and not a name."""
    number = as_number(f"replace({tidied('cell')}, ',', '.')")
    sample = f"SELECT {table.text(position)} AS cell FROM cells WHERE rowid % {1 + len(table) // SAMPLE} = 0"
    query = (
        f"SELECT 2 * count({number}) > count(*) FROM ({sample}) WHERE NOT {is_missing('cell', table.missing)}"
    )
    return bool(table.database.sql(query).fetchall()[0][0])
