"""Estimates as tables report them: ratios, and t, p or an interval in the place of a standard error."""

import argparse
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from empbayes._base.errors import InputError
from empbayes.cli.columns import TESTS, stand_ins
from empbayes.cli.long_flags import is_long

if TYPE_CHECKING:
    from empbayes._base.arrays import Array
    from empbayes.kernels.base import Kernel

LOGARITHMS = "the ratios were analysed as logarithms. --out has ratios; other figures are of the logarithms."


def to_errors(
    arguments: argparse.Namespace, kernel: Kernel, arrays: dict[str, Any], sources: dict[str, list[str]]
) -> None:
    """Turn `arrays` into those that the library takes, and name the columns behind them in `sources`."""
    import numpy as np

    from empbayes._base.arrays import refuse
    from empbayes.data.standard_errors import standard_error

    test = next((name for name in TESTS if name in arrays and name in stand_ins(kernel)), None)
    if arguments.interval_level is not None and test != "interval":
        raise InputError("--interval-level goes with --interval. --level sets the output's intervals.")
    if (test or arguments.ratio) and (is_long(arguments) or "se" not in kernel.column_names()):
        raise InputError(f"--{test or 'ratio'} is for a table of estimates with errors, one a row.")
    for name in ["y", *["interval"] * (test == "interval")] if arguments.ratio else ():
        refuse(arrays[name] <= 0, name, "is not above zero", "A ratio must be.", arrays[name])
        arrays[name] = np.log(arrays[name])
    if test is None:
        return
    values, y = arrays.pop(test), arrays["y"]
    if test == "interval":
        values = values[:, ::2].reshape(y.shape), values[:, 1::2].reshape(y.shape)
        sources["high"] = sources[test][1::2]
        outside = ((y < values[0]) | (y > values[1])) & (values[0] <= values[1])
        refuse(outside, "y", "lies outside its interval", "Check that they are on one scale.")
    level = arguments.interval_level or 0.95
    arrays["se"] = standard_error(y, df=arrays.get("df"), level=level, **{test: values})
    sources["se"] = sources[test][:: 1 + (test == "interval")]


def as_ratios(figures: Mapping[str, Array]) -> dict[str, Array]:
    """The mean becomes a geometric one. The sd stays that of the logarithm, and is named so."""
    import numpy as np

    return {
        "log_sd" if name == "sd" else name: np.exp(values) if name in ("mean", "low", "high") else values
        for name, values in figures.items()
    }
