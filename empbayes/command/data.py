"""The arguments that name a file's columns, and the arrays that they stand for."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from empbayes.errors import InputError, RowError, unknown

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from empbayes.kernel import Kernel
    from empbayes.tables import Table

# Listed here so that --help need not load the kernels. Any other kernel's columns work in the same way.
COLUMNS = {
    "se": "standard errors: normal, student_t, laplace",
    "df": "degrees of freedom: student_t, chi_square",
    "exposure": "poisson, negative_binomial (default: 1)",
    "trials": "binomial",
    "dispersion": "negative_binomial",
    "variance": "sample variances: normal_mean_variance",
    "count": "sample sizes: normal_mean_variance",
}


@dataclass(frozen=True)
class Data:
    """`arrays` holds the library's arguments; `sources` what the user called each of their coordinates."""

    table: Table
    arrays: dict[str, NDArray[np.float64]]
    sources: dict[str, list[str]]
    decimal_comma: bool
    absent: list[str]  # the kernel's columns that were not given
    covariates: dict[str, Any] = field(default_factory=dict)

    def note_skipped_lines(self) -> None:
        if above := self.table.lines_above:
            print(f"empbayes: skipped what is above the header on line {above + 1}.", file=sys.stderr)

    @contextmanager
    def own_names(self) -> Iterator[None]:
        """Reword the library's faults with the file's column names and row numbers."""
        from empbayes.tables.table import place

        try:
            yield
        except RowError as error:
            row, *coordinate = error.index
            sources = self.sources.get(error.argument, [error.argument])
            name = sources[coordinate[0]] if coordinate else " or ".join(dict.fromkeys(sources))
            raise InputError(error.reworded(name, place(row))) from None
        except InputError as error:
            named = [word for word in re.findall(r"\w+", str(error)) if word in self.absent]
            if not named:
                raise
            raise InputError(f"{error} In this command, {named[0]} is {flag_of(named[0])}.") from None


class _Column(argparse.Action):
    """Gathers the kernel's columns in `columns`, where their names cannot hide other arguments."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, flag: Any = None) -> None:
        namespace.columns = {**namespace.columns, flag[2:].replace("-", "_"): values}


def add_arguments(parser: argparse.ArgumentParser, **meanings: str) -> None:
    """`meanings` rewords the help of a column."""
    parser.add_argument("file", type=Path, help="delimited text with a header: commas, semicolons, tabs or |")
    parser.add_argument(
        "--y", required=True, type=_names, metavar="A[,B]", help="the columns of estimates or counts"
    )
    parser.add_argument("--weights", metavar="COL", help="how many rows each row stands for")
    parser.add_argument("--encoding", default="utf-8", metavar="NAME", help="the file's, if not UTF-8")
    parser.add_argument("--decimal-comma", action="store_true", help="read 1,234 as a decimal number")
    group = parser.add_argument_group(
        "the kernel's columns",
        "Each takes a column or a number for each of --y, or one for all. "
        "A plugin's kernel takes its own in the same way: see empbayes plugins.",
    )
    for name, meaning in (COLUMNS | meanings).items():
        group.add_argument(
            f"--{name}", action=_Column, dest=argparse.SUPPRESS, type=_names, metavar="C[,D]", help=meaning
        )
    parser.set_defaults(columns={})


def add_other_columns(parser: argparse.ArgumentParser, words: Sequence[str]) -> None:
    """If the parser takes columns, take each flag that it lacks for one. `load` asks the kernel about it."""
    if parser.get_default("columns") is None:
        return
    for flag in [found[1] for word in words if (found := re.match(r"(--\w[\w-]*)(=|$)", word))]:
        with suppress(argparse.ArgumentError):  # it has this one
            hidden = argparse.SUPPRESS
            parser.add_argument(flag, action=_Column, dest=hidden, type=_names, nargs="?", help=hidden)


def add_covariates(parser: argparse.ArgumentParser) -> None:
    for flag, meaning in (
        ("--covariates", "columns of numbers or group names that the prior may depend on"),
        ("--groups", "the same, for columns whose numbers are names of groups"),
    ):
        parser.add_argument(flag, type=_names, action="extend", default=[], metavar="A[,B]", help=meaning)


def load(arguments: argparse.Namespace, kernel: Kernel, also: Sequence[str] = ()) -> Data:
    """`also` names the columns that the command takes beyond the kernel's own."""
    import numpy as np

    from empbayes.tables import read_numbers, read_table

    y, given = arguments.y, _entries(arguments, kernel, also)
    entries = list(dict.fromkeys(name for names in given.values() for name in names))
    wanted = [name for name in entries if name in y or not _is_number(name)]
    groups = getattr(arguments, "groups", [])
    side = list(dict.fromkeys([*getattr(arguments, "covariates", []), *groups]))
    table = read_table(
        arguments.file, list(dict.fromkeys(wanted + side)), arguments.encoding, arguments.decimal_comma
    )
    if len(set(map(table.position, y))) < len(y):
        raise InputError("--y names the same column twice. Name each once.")
    names = list(filter(table.has, entries))
    numbers = read_numbers(table, names, arguments.decimal_comma)
    rows = len(numbers.columns[y[0]])

    def stacked(entries: list[str]) -> NDArray[np.float64]:
        columns = [numbers.columns[name] if name in names else np.full(rows, float(name)) for name in entries]
        return np.column_stack(columns) if len(columns) > 1 else columns[0]

    def source(argument: str, name: str) -> str:
        return f'Column "{name}"' if name in names else f"{flag_of(argument)} {name}"

    arrays = {argument: stacked(entries) for argument, entries in given.items()}
    sources = {argument: [source(argument, name) for name in entries] for argument, entries in given.items()}
    absent = [column for column in kernel.column_names() if column not in given]
    for name in side:
        if table.position(name) in map(table.position, y):
            raise InputError(f'Column "{name}" is in --y, so it cannot be a covariate too.')
    covariates = {name: _covariate(table, name, name in groups, numbers.decimal_comma) for name in side}
    return Data(table, arrays, sources, numbers.decimal_comma, absent, covariates)


def _covariate(table: Table, name: str, is_group: bool, decimal_comma: bool) -> Any:
    """Numbers if most cells are, so that a stray word among them is refused. Otherwise labels."""
    import numpy as np

    from empbayes.tables import read_numbers
    from empbayes.tables.numbers import MISSING

    cell = f"c{table.position(name)}"
    query = f"SELECT coalesce(trim({cell}), '') AS label FROM cells"
    labels = np.asarray(table.database.sql(query).fetchnumpy()["label"], object)
    some = [label for label in labels[:: 1 + len(labels) // 1000] if label.lower() not in MISSING]
    if is_group or 2 * sum(_is_number(label.replace(",", ".")) for label in some) <= len(some):
        return labels
    try:
        return read_numbers(table, [name], decimal_comma).columns[name]
    except InputError as error:
        raise InputError(f"{error} If the column names groups, give it to --groups.") from None


def flag_of(argument: str) -> str:
    return "--" + argument.replace("_", "-")


def _entries(arguments: argparse.Namespace, kernel: Kernel, also: Sequence[str]) -> dict[str, list[str]]:
    """For each of the library's arguments, the column or number that gives each coordinate."""
    from empbayes.registry import name_of

    y, own, name = arguments.y, [*kernel.column_names(), *also], name_of("kernel", kernel)
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in kernel.parameters())
    given = {"y": y}
    for column, entries in arguments.columns.items():
        flag = flag_of(column)
        if column in COLUMNS and column not in own and not takes_any:
            takes = ", ".join(map(flag_of, own)) or "no columns"
            raise InputError(f'Kernel "{name}" does not take {flag}. It takes {takes}; or change --kernel.')
        if column not in own and not takes_any:
            options = vars(arguments).keys() - {"file", "run", "columns"}
            raise unknown("option", flag, map(flag_of, [*own, *options]), f'With kernel "{name}"')
        if entries is None:
            raise InputError(f"{flag} needs a column or a number.")
        if len(entries) not in (1, len(y)):
            raise InputError(
                f"{flag} has {len(entries)} entries and --y has {len(y)}. Give one each, or one for all."
            )
        given[column] = entries * (len(y) // len(entries))
    return given if arguments.weights is None else {**given, "weights": [arguments.weights.strip()]}


def _names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not all(names):
        raise argparse.ArgumentTypeError(f'"{text}" has an empty name')
    return names


def _is_number(text: str) -> bool:
    try:
        return abs(float(text)) < float("inf")
    except ValueError:
        return False
