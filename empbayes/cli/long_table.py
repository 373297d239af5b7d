"""A file's columns as the frame that the library reads a long table from."""

import argparse
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np

from empbayes._base.arrays import Index
from empbayes._base.errors import InputError
from empbayes.tables import Table, holds_numbers, read_labels, read_numbers
from empbayes.units.expressions import FACTORS
from empbayes.units.formula import Formula
from empbayes.units.model import UnitModel

TRUTHS = {"true": 1.0, "false": 0.0, "": math.nan}  # as numbers, so that a model from pandas agrees


@dataclass(frozen=True)
class LongTable:
    """Arguments go to the library as names of columns, so that a saved model knows them in Python too."""

    frame: dict[str, Any]
    named: dict[str, Any]
    grouping: list[str]

    def part(self, rows: Index) -> LongTable:
        return replace(self, frame={name: values[rows] for name, values in self.frame.items()})

    def firsts(self) -> Index:
        """Each unit's first row, in the order of the results."""
        labels = import_module("pandas").DataFrame({name: self.frame[name] for name in self.grouping})
        return np.flatnonzero(~labels.duplicated())


class Reading:
    """Which columns a long table needs beyond those of its other flags, and which of them are text."""

    def __init__(self, arguments: argparse.Namespace, saved: UnitModel | None) -> None:
        self._saved = saved and saved.formula
        self._formula = None if arguments.formula is None else Formula(arguments.formula)
        self.grouping = self._formula.parsed.grouping if self._formula else [arguments.unit]
        self.columns = self._formula.columns if self._formula else self.grouping
        self.outcome = ""  # as a message names it
        self._terms: list[str] = []
        if self._formula:
            response = self._formula.parsed.response
            self._terms = [str(node) for node in self._formula.parsed.nodes]
            self.outcome = f'Column "{response}"' if str(response) in self.columns else str(response)

    def numbers(self, table: Table, decimal_comma: bool) -> list[str]:
        return [name for name in self.columns if self._is_numbers(table, name, decimal_comma)]

    def _is_numbers(self, table: Table, name: str, decimal_comma: bool) -> bool:
        uses = [term for term in self._terms if re.search(rf"(?<!\w){re.escape(name)}(?![\w(])", term)]
        factors = [term for term in uses if term in [f"{call}({name})" for call in FACTORS]]
        if name in self.grouping and uses == factors:
            return False
        # A new file's cells must not change what kind of column it is.
        if self._saved and name in self._terms:
            return name not in self._saved.factors and not _is_truth(read_labels(table, table.position(name)))
        if uses != factors:
            return holds_numbers(table, table.position(name))
        try:  # numbers give the levels their order, if every cell is one
            read_numbers(table, [name], decimal_comma)
        except InputError:
            return False
        return True

    def table(self, table: Table, read: Mapping[str, Any], named: dict[str, Any]) -> LongTable:
        """`read` holds the columns that are read already. The rest are text, and None where empty."""
        frame: dict[str, Any]
        frame = {name: read_labels(table, table.position(name)) for name in self.columns if name not in read}
        for name in {*frame} & {*self._terms} - {
            *self.grouping,
            *(self._saved.factors if self._saved else ()),
        }:
            if _is_truth(frame[name]):
                frame[name] = np.array([TRUTHS[cell.lower()] for cell in frame[name]])
        frame = {
            name: np.where(values == "", np.array(None), values) if values.dtype == object else values
            for name, values in {**frame, **read}.items()
        }
        own = {"y": self._formula.text} if self._formula else {"unit": self.grouping[0]}
        return LongTable(frame, named | own, self.grouping)


def _is_truth(cells: Any) -> bool:
    return all(cell.lower() in TRUTHS for cell in cells)


def unit_summary(units: int, shared: Any) -> dict[str, Any]:
    """What --json adds for a long table."""
    table = {
        name: {key: value if math.isfinite(value) else None for key, value in row.items()}
        for name, row in shared.iterrows()
    }
    return {"units": units, "shared": table}
