"""The arguments that choose the kernel."""

import argparse
from collections.abc import Mapping
from typing import Any

from empbayes._base.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--kernel", metavar="NAME", help="the noise (default: normal); empbayes plugins lists the parts"
    )
    parser.add_argument("--truncated", action="store_true", help="counts of zero are never seen")


def truncated(kernel: Any) -> dict[str, Any]:
    """The kernel, given by its name or its table of options, with --truncated applied."""
    if kernel is None:
        raise InputError("--truncated is for counts. Add a kernel, such as --kernel poisson.")
    return {**(kernel if isinstance(kernel, Mapping) else {"name": kernel}), "truncated": True}
