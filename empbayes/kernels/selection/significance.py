"""The commonest rule of selection: a row is kept if it is significant."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from empbayes._base.arrays import Array, check_number
from empbayes._base.errors import InputError


@runtime_checkable
class Tested(Protocol):
    """y is a p-value. Otherwise significance needs a standard error."""

    def z_scores(self, y: Array) -> Array:
        """The size of the normal z-score that each y stands for."""


@dataclass(frozen=True)
class Significance:
    """Significant rows are all kept, and the others only sometimes.

    Parameters
    ----------
    p : float, default 0.05
        The level of the test of y against zero.
    sides : {2, 1, -1}, default 2
        With 1 the test is one-sided and keeps positive y, and with -1 negative y.
    others : float or None, default 0
        The chance that any other row is kept. None has it learned.

    Examples
    --------
    >>> import empbayes as eb
    >>> post = eb.denoise([2.0, 2.1, -2.3, 2.6, -2.0], se=1, selection=eb.Significance(p=0.05))
    >>> bool(abs(post.mean).max() < 1)
    True
    """

    p: float = 0.05
    sides: int = 2
    others: float | None = 0

    def __post_init__(self) -> None:
        check_number("p", self.p, lambda v: 0 < v < 1, "a number between 0 and 1, such as 0.05")
        if isinstance(self.sides, bool) or self.sides not in (2, 1, -1):
            raise InputError(f"sides must be 2, 1 for positive y, or -1 for negative y; got {self.sides!r}.")
        if self.others is not None:
            check_number("others", self.others, lambda v: 0 <= v <= 1, "a chance from 0 to 1, or None")

    def critical(self, df: Array | float = np.inf) -> Array:
        """The least significant y, in standard errors."""
        tail = self.p / abs(self.sides)
        return np.asarray(np.where(np.asarray(df) > 1e7, -ndtri(tail), -stdtrit(df, tail)))

    def oriented(self, y: Array) -> Array:
        """So that larger is more significant."""
        return np.abs(y) if self.sides == 2 else self.sides * y

    def __str__(self) -> str:
        name = {2: "|z|", 1: "z", -1: "-z"}[self.sides]
        rest = f", and {self.others:.2g} of the others" if self.others else ""
        level = f"p < {self.p:.2g}" + ", one-sided" * (self.sides != 2)
        return f"rows with {name} > {float(self.critical()) + 0:.3g} ({level}){rest}"


def normal_scores(t: Array, df: Array) -> Array:
    """The z-scores that have the p-values of these t statistics."""
    with np.errstate(divide="ignore"):
        z = -np.sign(t) * ndtri(stdtr(df, -np.abs(t)))
    return np.where(np.isfinite(z), z, t)
