"""Evaluate the variables and calls in a formula. Only the functions named here can be called."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from empbayes._base.arrays import Array, Index, as_floats
from empbayes._base.errors import InputError, unknown
from empbayes.data.covariates import label_of
from empbayes.data.frames import from_frame

FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    **{
        name: getattr(np, name)
        for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")
    },
    **dict.fromkeys(("I", "offset"), lambda values: values),
}
FACTORS, STANDARDISED = ("factor", "as.factor", "C"), ("scale", "center")


class Factor(NamedTuple):
    codes: Index  # each row's place in `levels`, or -1 where it is missing
    levels: list[str]


def factor_of(values: Any) -> Factor:
    """The levels are in a categorical's own order, and otherwise sorted."""
    pd = import_module("pandas")
    values = values if isinstance(getattr(values, "dtype", None), pd.CategoricalDtype) else np.asarray(values)
    codes, levels = pd.factorize(values, sort=True)
    return Factor(codes, [label_of(level) for level in levels.tolist()])


class Evaluation:
    """On one table.

    `constants` holds what `scale` and `center` took from the fitted rows, and gains any it lacks.
    """

    def __init__(self, data: Any, constants: dict[str, list[float]]) -> None:
        self._data, self.constants = data, constants

    def column(self, name: str) -> Array | Factor:
        values = from_frame(None, {"data": self._data, "The formula": name})[1]["The formula"]
        declared = str(getattr(values, "dtype", "")).lower().startswith(("categor", "enum"))
        cells = np.asarray(values)
        if (
            declared
            or cells.dtype.kind in "UST"
            or (cells.dtype == object and any(isinstance(c, str) for c in cells))
        ):
            return factor_of(values)
        return as_floats(f'Column "{name}"', cells)

    def of(self, node: Any) -> Any:
        """Numbers, a `Factor`, or a literal. `node` is one of formulae's lazy expressions."""
        match type(node).__name__:
            case "LazyValue":
                return node.value
            case "LazyVariable":
                return self.column(node.name)
            case "LazyOperator":
                return self._operated(node)
        name = node.callee.removeprefix("np.")
        if name not in (*FUNCTIONS, *FACTORS, *STANDARDISED):
            error = unknown("function", name, [*FUNCTIONS, *FACTORS, *STANDARDISED], "A formula can call")
            raise InputError(f"{error} For anything else, add a column to the table.")
        if len(node.args) != 1 or node.kwargs:
            raise InputError(f"{node} in the formula must have exactly one argument.")
        if name in FACTORS:
            return found if isinstance(found := self.of(node.args[0]), Factor) else factor_of(found)
        values = self.numbers(node.args[0])
        if name in FUNCTIONS:
            with np.errstate(all="ignore"):
                found = FUNCTIONS[name](values)
            # An undefined value must not be taken for a missing one.
            return np.where(np.isnan(found) & ~np.isnan(values), np.inf, found)
        spread = float(np.nanstd(values, ddof=1)) if name == "scale" else 1.0
        centre, spread = self.constants.setdefault(str(node), [float(np.nanmean(values)), spread or 1.0])
        return (values - centre) / spread

    def numbers(self, node: Any) -> Array:
        if isinstance(values := self.of(node), Factor | str):
            raise InputError(f"{node} in the formula holds text, where numbers are needed.")
        return np.asarray(values, np.float64)

    def _operated(self, node: Any) -> Array:
        first, second = self.of(node.args[0]), self.of(node.args[-1])
        if isinstance(first, Factor) and isinstance(second, str) and node.symbol in ("==", "!="):
            return np.asarray(np.append(node.op(np.array(first.levels), second), np.nan)[first.codes])
        parts = [self.numbers(each) for each in node.args]
        with np.errstate(all="ignore"):
            return np.asarray(np.where(np.isnan(parts[0]) | np.isnan(parts[-1]), np.nan, node.op(*parts)))
