"""The arguments that make a file a long table, with a row for each observation of a unit."""

import argparse
from typing import TYPE_CHECKING

from empbayes._base.errors import InputError

if TYPE_CHECKING:
    from empbayes.kernels.base import Kernel


def add_arguments(parser: argparse.ArgumentParser, learns: bool = True) -> None:
    group = parser.add_argument_group("long tables", "Each unit has several rows, and gets one result.")
    if learns:
        group.add_argument(
            "--formula", metavar="TEXT", help='in place of --y, as in lme4: "y ~ x + (1 | subject)"'
        )
    group.add_argument("--unit", metavar="COL", help="with --y: the column that names each row's unit")
    parser.set_defaults(formula=None)


def give_way(arguments: argparse.Namespace, kernel: Kernel) -> None:
    """A kernel's own column of the same name wins over either flag."""
    for name in ("formula", "unit"):
        if name in kernel.column_names() and (text := getattr(arguments, name)) is not None:
            arguments.columns = {**arguments.columns, name: [part.strip() for part in text.split(",")]}
            setattr(arguments, name, None)


def settle(arguments: argparse.Namespace, kernel: Kernel) -> None:
    """Refuse flags that conflict. Under a formula, `y` becomes an empty list."""
    give_way(arguments, kernel)
    if arguments.formula is None:
        if not arguments.y:
            raise InputError("Give --y, the columns of estimates or counts, or else --formula.")
        return
    if arguments.y:
        raise InputError("--formula names the outcome, left of its ~. Leave out --y.")
    if arguments.unit is not None:
        raise InputError("--formula names the units, as in (1 | subject). Leave out --unit.")
    if "~" not in arguments.formula:
        raise InputError('--formula has no ~. Put it in quotes, as in --formula "y ~ x + (1 | subject)".')
    arguments.y = []


def is_long(arguments: argparse.Namespace) -> bool:
    return arguments.formula is not None or arguments.unit is not None
