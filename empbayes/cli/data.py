"""The arrays that a file's columns stand for."""

import argparse
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from empbayes._base.errors import InputError, RowError
from empbayes.cli.columns import MATRICES, as_argument, entries_of
from empbayes.cli.flags import Names, flag_of
from empbayes.cli.long_flags import is_long
from empbayes.cli.reported import to_errors

if TYPE_CHECKING:
    from empbayes._base.arrays import Array, Index
    from empbayes.cli.long_table import LongTable, Reading
    from empbayes.kernels.base import Kernel
    from empbayes.tables import Table
    from empbayes.tables.numbers import Numbers
    from empbayes.units.model import UnitModel


@dataclass(frozen=True)
class Data:
    """`arrays` holds the library's arguments; `sources` what the user called each of their coordinates."""

    table: Table
    numbers: Numbers
    rows: Index  # the table's rows that the arrays hold
    arrays: dict[str, Any]
    covariates: dict[str, Any]
    sources: dict[str, list[str]]
    absent: list[str]  # the kernel's columns that were not given
    long: LongTable | None = None

    @property
    def call(self) -> dict[str, Any]:
        """The keywords that give these rows to the library."""
        if self.long:
            return self.arrays | self.long.named | {"data": self.long.frame}
        return self.arrays | ({"covariates": self.covariates} if self.covariates else {})

    def part(self, rows: Index) -> Data:
        arrays = {name: values[rows] for name, values in self.arrays.items()}
        covariates = {name: values[rows] for name, values in self.covariates.items()}
        long = self.long and self.long.part(rows)
        return replace(self, rows=self.rows[rows], arrays=arrays, covariates=covariates, long=long)

    @contextmanager
    def own_names(self) -> Iterator[None]:
        """Reword the library's faults with the file's column names and row numbers."""
        from empbayes.kernels.evaluator import KernelFault
        from empbayes.tables.table import place

        try:
            yield
        except RowError as error:
            row, *coordinate = error.index
            if self.long and isinstance(error.__context__, KernelFault):  # the kernel's rows are units
                first = self.long.firsts()[row]
                label = " / ".join(str(self.long.frame[name][first]) for name in self.long.grouping)
                where = place(int(self.rows[first]))
                raise InputError(f'Unit "{label}", from {where}, {error.fault}. {error.advice}') from None
            sources = self.sources.get(error.argument, [error.argument])
            whole = not coordinate or error.argument in MATRICES
            name = " or ".join(dict.fromkeys(sources)) if whole else sources[coordinate[0]]
            raise InputError(error.reworded(name, place(int(self.rows[row])))) from None
        except InputError as error:
            named = [word for word in re.findall(r"\w+", str(error)) if word in self.absent]
            if not named:
                raise
            raise InputError(f"{error} In this command, {named[0]} is {flag_of(named[0])}.") from None


def load(
    arguments: argparse.Namespace,
    kernel: Kernel,
    also: Sequence[str] = (),
    table: Table | None = None,
    saved: UnitModel | None = None,
) -> Data:
    """`also` names the columns that the command takes beyond the kernel's own. `table` replaces the file."""
    try:
        return _load(arguments, kernel, also, table, saved)
    except InputError:
        if not _rejoined(arguments):
            raise
    return _load(arguments, kernel, also, table, saved)


def _rejoined(arguments: argparse.Namespace) -> bool:
    """Take a flag's text for one name, commas and all, wherever the file has a column of that name."""
    changed = False
    for names in arguments.y, arguments.by, *arguments.columns.values():
        if isinstance(names, Names) and len(names) > 1:
            with suppress(InputError):
                table = _read(arguments, [names.text])
                if len(table.names) > 1 and table.has(names.text):
                    names[:], changed = [names.text], True
    return changed


def _load(
    arguments: argparse.Namespace,
    kernel: Kernel,
    also: Sequence[str],
    table: Table | None,
    saved: UnitModel | None,
) -> Data:
    import numpy as np

    from empbayes.cli.long_table import Reading
    from empbayes.tables import read_numbers

    y, given = arguments.y, entries_of(arguments, kernel, also)
    long = Reading(arguments, saved) if is_long(arguments) else None
    entries = list(dict.fromkeys(name for names in given.values() for name in names))
    side = list(dict.fromkeys([*arguments.covariates, *arguments.groups]))
    if table is None:
        wanted = [name for name in entries if name in y or not _is_number(name)]
        table = _table(arguments, wanted + side + (long.columns if long else []))
    if len(set(map(table.position, y))) < len(y):
        raise InputError("--y names the same column twice. Name each once.")
    for name in [*side, *(arguments.by or [])]:
        if table.position(name) in map(table.position, y):
            raise InputError(f'Column "{name}" is in --y, so it cannot be a covariate or a group too.')
    if arguments.unit is not None and table.position(arguments.unit) in map(table.position, y):
        raise InputError(f'Column "{arguments.unit}" is in --y, so it cannot name the units too.')
    names = [name for name in entries if table.has(name) or not _is_number(name)]
    names += (
        [name for name in long.numbers(table, arguments.decimal_comma) if name not in names] if long else []
    )
    numbers, rows = read_numbers(table, names, arguments.decimal_comma), len(table)

    def stacked(entries: list[str]) -> Array:
        columns = [numbers.columns[name] if name in names else np.full(rows, float(name)) for name in entries]
        return np.column_stack(columns) if len(columns) > 1 else columns[0]

    def source(argument: str, name: str) -> str:
        return f'Column "{name}"' if name in names else f"{flag_of(argument)} {name}"

    sources = {argument: [source(argument, name) for name in entries] for argument, entries in given.items()}
    absent = [column for column in kernel.column_names() if column not in given]
    covariates = {n: _covariate(table, n, n in arguments.groups, numbers.decimal_comma) for n in side}
    data = Data(table, numbers, table.first_row + np.arange(rows), {}, covariates, sources, absent)
    with data.own_names():
        for flag, columns in given.items():
            argument, data.arrays[argument] = as_argument(kernel, flag, stacked(columns), len(y) or 1)
            sources[argument] = sources[flag]
        to_errors(arguments, kernel, data.arrays, sources)
    return _as_long(data, long, given) if long else data


def _as_long(data: Data, reading: Reading, given: dict[str, list[str]]) -> Data:
    named: dict[str, Any] = {"covariates": list(data.covariates)} if data.covariates else {}
    for argument, entries in given.items():
        if argument not in data.arrays or argument in MATRICES:  # its values are not the file's own
            continue
        if all(name in data.numbers.columns for name in entries):
            named[argument] = entries if len(entries) > 1 else entries[0]
        elif len(set(entries)) == 1:
            named[argument] = float(entries[0])
    long = reading.table(data.table, data.covariates | data.numbers.columns, named)
    sources = {name: [f'Column "{name}"'] for name in reading.columns}
    sources |= {"unit": sources[long.grouping[0]], "y": [reading.outcome]}
    return replace(data, sources=sources | data.sources, long=long)


def _table(arguments: argparse.Namespace, wanted: list[str]) -> Table:
    label = getattr(arguments, "label", None)
    return _read(
        arguments, list(dict.fromkeys([*wanted, *(arguments.by or []), *([label] if label else [])]))
    )


def _read(arguments: argparse.Namespace, wanted: list[str]) -> Table:
    from empbayes.tables import read_table

    names = "encoding", "decimal_comma", "sheet", "units_row", "footer", "missing"
    return read_table(arguments.file, wanted, **{name: getattr(arguments, name) for name in names})


def _covariate(table: Table, name: str, is_group: bool, decimal_comma: bool) -> Any:
    from empbayes.tables import holds_numbers, read_labels, read_numbers

    if is_group or not holds_numbers(table, table.position(name)):
        return read_labels(table, table.position(name))
    try:
        return read_numbers(table, [name], decimal_comma).columns[name]
    except InputError as error:
        raise InputError(f"{error} If the column names groups, give it to --groups.") from None


def _is_number(text: str) -> bool:
    try:
        return abs(float(text)) < float("inf")
    except ValueError:
        return False
