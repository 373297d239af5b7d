"""Match the column flags to the kernel's arguments."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from empbayes._base.errors import InputError, unknown
from empbayes.cli.flags import COLUMNS, flag_of

if TYPE_CHECKING:
    from empbayes._base.arrays import Array
    from empbayes.kernels.base import Kernel

MATRICES = ("cov", "corr")
TESTS = ("t", "p", "interval")  # which give a standard error
SPREADS = ("se", "var", "cov", *TESTS)  # ways to say the same thing


def entries_of(arguments: argparse.Namespace, kernel: Kernel, also: Sequence[str]) -> dict[str, list[str]]:
    """For each of the library's arguments, the column or number that gives each coordinate."""
    from empbayes.registry import name_of

    y, own, name = arguments.y, [*kernel.column_names(), *also], name_of("kernel", kernel)
    own += stand_ins(kernel)
    takes_any = kernel.takes_any_column()
    ways = ["se", "cov", *stand_ins(kernel)]
    spreads = [
        flag_of(column)
        for column in SPREADS
        if column in arguments.columns and column in ways and column in own
    ]
    if len(spreads) > 1:
        raise InputError(f"{' and '.join(spreads)} both give the noise. Keep one.")
    given, width = {"y": y} if y else {}, len(y) or 1  # a formula has one outcome, and no --y
    for column, entries in arguments.columns.items():
        flag = flag_of(column)
        if column in COLUMNS and column not in own and not takes_any:
            takes = (
                ", ".join(flag_of(each) for each in own if each not in TESTS or each not in ways)
                or "no columns"
            )
            raise InputError(f'Kernel "{name}" does not take {flag}. It takes {takes}; or change --kernel.')
        if column not in own and not takes_any:
            options = vars(arguments).keys() - {"file", "model", "run", "columns"}
            raise unknown("option", flag, map(flag_of, [*own, *options]), f'With kernel "{name}"')
        if entries is None:
            raise InputError(f"{flag} needs a column or a number.")
        if column == "corr" and entries == ["estimate"]:
            raise InputError("--corr estimate is for denoise, whose saved model keeps what it learned.")
        if column in MATRICES:
            given[column] = entries
            continue
        if column == "interval" and column in ways:
            if len(entries) != 2 * width:
                raise InputError(f"--interval needs LOW,HIGH for each of --y; got {len(entries)} entries.")
            given[column] = entries
            continue
        if len(entries) > 1 and not y:
            raise InputError(f"{flag} has {len(entries)} entries. With --formula, give one.")
        if len(entries) not in (1, width):
            raise InputError(
                f"{flag} has {len(entries)} entries and --y has {len(y)}. Give one each, or one for all."
            )
        given[column] = entries * (width // len(entries))
    return given if arguments.weights is None else {**given, "weights": [arguments.weights.strip()]}


def as_argument(kernel: Kernel, name: str, values: Array, dimension: int) -> tuple[str, Array]:
    """A flag's numbers in the form that the library takes."""
    import numpy as np

    from empbayes._base.arrays import refuse
    from empbayes.data.frames import matrices

    if name == "var" and name in stand_ins(kernel):
        refuse(values < 0, name, "is negative", "A variance must be zero or more.", values)
        return "se", np.sqrt(values)
    if name in MATRICES:
        return name, matrices(name, values.reshape(len(values), -1), dimension)
    return name, values


def stand_ins(kernel: Kernel) -> list[str]:
    """The flags that can take the place of --se. A kernel's own column of such a name wins."""
    names = kernel.column_names()
    return [name for name in ("var", *TESTS) if "se" in names and name not in names]
