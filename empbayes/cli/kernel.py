"""The arguments that choose the kernel."""

import argparse
import runpy
from collections.abc import Mapping
from typing import Any

from empbayes._base.errors import InputError, unknown


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--kernel",
        metavar="NAME",
        help="the noise: normal (default), one in empbayes plugins, or file.py:Name",
    )
    parser.add_argument("--truncated", action="store_true", help="counts of zero are never seen")


def loaded(text: str | None) -> Any:
    """What --kernel stands for: a name as it is, or the class or function that file.py:Name defines."""
    file, colon, name = (text or "").rpartition(":")
    if not colon or not file.endswith(".py"):
        return text
    try:
        defined = runpy.run_path(file)
    except Exception as error:  # the user's own code may fail in any way
        raise InputError(f"Cannot run {file}: {type(error).__name__}: {error}") from None
    if name not in defined:
        raise unknown("kernel", name, [key for key in defined if not key.startswith("_")], f"{file} has")
    return defined[name]


def truncated(kernel: Any) -> dict[str, Any]:
    """The kernel, given by its name or its table of options, with --truncated applied."""
    if kernel is None:
        raise InputError("--truncated is for counts. Add a kernel, such as --kernel poisson.")
    return {**(kernel if isinstance(kernel, Mapping) else {"name": kernel}), "truncated": True}
