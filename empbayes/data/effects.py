"""Estimates of what all the rows share: coefficients, other parameters, and the covariates' effects."""

from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np

from empbayes._base.arrays import Array

REACH = 1.6448536269514722  # standard errors to each end of a 90% interval
SHOWN = 20


@dataclass(frozen=True)
class Effects:
    names: tuple[str, ...] = ()
    estimates: Array = field(default_factory=lambda: np.empty(0))
    errors: Array = field(default_factory=lambda: np.empty(0))  # infinite where the rows cannot tell
    ends: Array = field(default_factory=lambda: np.empty((0, 2)))  # of 90% intervals; empty if symmetric

    @property
    def intervals(self) -> Array:
        return (
            self.ends if len(self.ends) else self.estimates[:, None] + np.outer(self.errors, [-REACH, REACH])
        )

    def __add__(self, other: Effects) -> Effects:
        pairs = (
            (self.estimates, other.estimates),
            (self.errors, other.errors),
            (self.intervals, other.intervals),
        )
        return Effects(self.names + other.names, *map(np.concatenate, pairs))

    def frame(self) -> Any:
        pd = import_module("pandas")  # only now, as it is slow to import
        (low, high), unknown = self.intervals.T, np.isinf(self.intervals).all(axis=1)
        table = {
            "estimate": np.where(unknown, np.nan, self.estimates),
            "se": self.errors,
            "low": low,
            "high": high,
        }
        return pd.DataFrame(table, index=pd.Index(self.names, name="name"))

    def lines(self) -> list[str]:
        width = max(map(len, self.names[:SHOWN]), default=0)
        rows = zip(self.names[:SHOWN], self.estimates, self.intervals, strict=False)
        lines = [
            f"{name:<{width}}  {value:10.5g}  (90%: {low:.4g} to {high:.4g})"
            for name, value, (low, high) in rows
        ]
        return lines + [f"and {len(self.names) - SHOWN:,} more, in shared"] * (len(self.names) > SHOWN)
