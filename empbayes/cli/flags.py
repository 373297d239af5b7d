"""The arguments that name a file and its columns."""

import argparse
import csv
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from empbayes.cli import long_flags

# Listed here so that --help need not load the kernels. Any other kernel's columns work in the same way.
COLUMNS = {
    "se": "standard errors: normal, student_t, laplace",
    "var": "variances, in place of --se",
    "t": "t or z statistics, in place of --se",
    "p": "two-sided p-values, in place of --se",
    "interval": "the low and high ends of intervals, in place of --se",
    "cov": "normal: covariances, in place of --se; the upper triangle, row by row (11,12,22)",
    "corr": "normal: correlations, with --se; above the diagonal, row by row (12,13,23)",
    "df": "degrees of freedom: student_t, chi_square",
    "exposure": "poisson, negative_binomial (default: 1)",
    "trials": "binomial",
    "dispersion": "negative_binomial",
    "variance": "sample variances: normal_mean_variance",
    "count": "sample sizes: normal_mean_variance",
}


class _Column(argparse.Action):
    """Gathers the kernel's columns in `columns`, where their names cannot hide other arguments."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, flag: Any = None) -> None:
        namespace.columns = {**namespace.columns, flag[2:].replace("-", "_"): values}


def add_arguments(parser: argparse.ArgumentParser, learns: bool = True, **meanings: str) -> None:
    """`learns` is false where a saved model is applied. `meanings` rewords the help of a column."""
    parser.add_argument("file", type=Path, help="delimited text, Parquet or Excel; - is standard input")
    parser.add_argument("--y", type=_names, metavar="A[,B]", help="the columns of estimates or counts")
    if learns:
        parser.add_argument("--weights", metavar="COL", help="how many rows each row stands for")
    parser.add_argument("--by", type=_names, metavar="A[,B]", help="treat each group of rows on its own")
    parser.add_argument("--sheet", metavar="NAME", help="of a workbook (default: the one with these columns)")
    parser.add_argument("--encoding", metavar="NAME", help="if not UTF-8, UTF-16 or Windows-1252")
    parser.add_argument(
        "--units-row",
        action=argparse.BooleanOptionalAction,
        help="whether the row under the header holds units",
    )
    parser.add_argument("--decimal-comma", action="store_true", help="read 1,234 as a decimal number")
    parser.add_argument(
        "--footer",
        type=_count,
        metavar="N",
        help="how many lines at the end are not data (default: plain notes and totals)",
    )
    parser.add_argument(
        "--missing", action="append", default=[], metavar="WORD", help="a further word for a missing value"
    )
    parser.add_argument("--interval-level", type=level, metavar="P", help="of --interval (default: 0.95)")
    parser.add_argument(
        "--ratio",
        action="store_true",
        help="--y holds odds or hazard ratios, which are analysed as logarithms",
    )
    group = parser.add_argument_group(
        "the kernel's columns",
        "Each takes a column or a number for each of --y, or one for all. "
        "A plugin's kernel takes its own in the same way: see empbayes plugins.",
    )
    for name, meaning in (COLUMNS | meanings).items():
        group.add_argument(
            f"--{name}", action=_Column, dest=argparse.SUPPRESS, type=_names, metavar="C[,D]", help=meaning
        )
    long_flags.add_arguments(parser, learns)
    parser.set_defaults(columns={}, weights=None, covariates=[], groups=[])


def add_other_columns(parser: argparse.ArgumentParser, words: Sequence[str]) -> None:
    """Treat each unknown flag as a kernel's column. It is checked once the kernel is known."""
    if parser.get_default("columns") is None:
        return
    for flag in [found[1] for word in words if (found := re.match(r"(--\w[\w-]*)(=|$)", word))]:
        with suppress(argparse.ArgumentError):  # the flag is already defined
            hidden = argparse.SUPPRESS
            parser.add_argument(flag, action=_Column, dest=hidden, type=_names, nargs="?", help=hidden)


def add_limits(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--bounds",
        type=_bounds,
        metavar="LOW,HIGH",
        help="what every true value lies within; leave an end blank if it is open, as in 0,",
    )
    parser.add_argument("--threads", type=int, metavar="N", help="at most this many (default: every core)")


def _bounds(text: str) -> tuple[float, float]:
    with suppress(ValueError):
        low, high = text.split(",")
        if (ends := (float(low or "-inf"), float(high or "inf")))[0] < ends[1]:
            return ends
    raise argparse.ArgumentTypeError(f'"{text}" is not LOW,HIGH with LOW under HIGH, such as 0,1 or 0,')


def bounds_of(arguments: argparse.Namespace) -> tuple[float, ...] | None:
    """The bounds on theta, which under --ratio is a logarithm."""
    ends: tuple[float, ...] | None = arguments.bounds
    if ends is None or not arguments.ratio:
        return ends
    return tuple(math.log(end) if end > 0 else -math.inf for end in ends)


def add_covariates(parser: argparse.ArgumentParser) -> None:
    for flag, meaning in (
        ("--covariates", "columns of numbers or group names that the prior may depend on"),
        ("--groups", "the same, for columns whose numbers are names of groups"),
    ):
        parser.add_argument(flag, type=_names, action="extend", default=[], metavar="A[,B]", help=meaning)


def add_selection(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--selected",
        type=_selected,
        default=default,
        metavar="P",
        help="the table has the rows with a two-sided p under P, and a learned share of the rest; or auto, "
        f"to look for such a rule; or none (default: {default})",
    )


def selection_of(arguments: argparse.Namespace) -> dict[str, Any]:
    """The library's keyword. A kernel's own column of that name wins."""
    import empbayes as eb

    level = arguments.selected
    rule = eb.Significance(level, others=None) if isinstance(level, float) else level
    return {} if "selection" in arguments.columns else {"selection": rule}


def _selected(text: str) -> float | str | None:
    if text.lower() in ("auto", "none"):
        return "auto" if text.lower() == "auto" else None
    with suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise argparse.ArgumentTypeError(
        f'"{text}" is not a level between 0 and 1, such as 0.05, nor auto or none'
    )


def flag_of(argument: str) -> str:
    return "--" + argument.replace("_", "-")


class Names(list[str]):
    """The names between commas in `text`, which may turn out to be one name as it stands."""

    text = ""


def _names(text: str) -> list[str]:
    names = Names(name.strip() for name in next(csv.reader([text], skipinitialspace=True), None) or [""])
    if not all(names):
        raise argparse.ArgumentTypeError(f'"{text}" has an empty name')
    names.text = text.strip()
    return names


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number, zero or more')
    return int(text)


def level(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise argparse.ArgumentTypeError(f'"{text}" is not a number between 0 and 1, such as 0.9')
