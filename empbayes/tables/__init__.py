"""Read a user's table, take numbers and labels from it, and write it back with added columns."""

from empbayes.tables.excerpts import excerpt
from empbayes.tables.labels import holds_numbers, read_labels
from empbayes.tables.numbers import read_numbers
from empbayes.tables.reading import read_table
from empbayes.tables.table import Table
from empbayes.tables.writing import check_output, write_table

__all__ = [
    "Table",
    "check_output",
    "excerpt",
    "holds_numbers",
    "read_labels",
    "read_numbers",
    "read_table",
    "write_table",
]
