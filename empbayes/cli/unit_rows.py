"""The table that --out writes for a long table: a row for each unit."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from empbayes._base.arrays import Array, Index
from empbayes.cli import added
from empbayes.cli.data import Data
from empbayes.cli.groups import Groups, split
from empbayes.tables import check_output, excerpt, write_table


class UnitRows:
    """A unit's labels are copied from its first row. Under --by, one label in two groups is two units."""

    def __init__(self, given: Data, by: Sequence[str] | None) -> None:
        assert given.long is not None
        self._given, self._columns = given, [*(by or []), *given.long.grouping]
        self.firsts: dict[str, Index] = {
            label: rows[given.long.part(rows).firsts()] for label, rows in split(given, by).items()
        }
        self._rows = np.sort(np.concatenate([*self.firsts.values()]))
        positions = list(dict.fromkeys(map(given.table.position, self._columns)))
        self._table = excerpt(given.table, self._rows, positions)

    def check(self, path: Path) -> None:
        check_output(self._table, path, [])

    def write(self, groups: Groups, coordinates: dict[str, list[str]], path: Path) -> str:
        """`coordinates` are by group, since a random factor may have other levels in each."""
        columns: dict[str, Array] = {}
        for label, own in groups.results.items():
            where = np.searchsorted(self._rows, self.firsts[label])
            part = added.columns(coordinates[label], [(np.arange(len(where)), own.figures)], len(where))
            for name, values in part.items():
                if name not in columns:
                    columns[name] = np.full(len(self._rows), np.nan)
                columns[name][where] = values
        write_table(self._table, path, columns, self._given.numbers.decimal_comma)
        return f", with {', '.join(columns)} for each of {len(self._rows):,} units"
