"""The one way to replace rows by fewer weighted ones whose likelihood is nearly the same under any prior."""

from __future__ import annotations

from enum import Enum
from typing import Protocol, runtime_checkable

from empbayes.data.binning import representatives
from empbayes.data.rows import Rows


class Accuracy(Enum):
    """About how far the compressed rows' direction function may be from the true one."""

    COARSE = 1e-3  # good for a first solve, and for curvature
    FINE = 1e-6  # its optimum is at most a step from the true one
    EXACT = 1e-10  # it can take the rows' place


@runtime_checkable
class Compresses(Protocol):
    """A kernel's capability. Without it, a coarse bin is one of its rows, and there are no finer ones."""

    def compress(self, rows: Rows, accuracy: Accuracy) -> Rows | None: ...


def compress(rows: Rows, accuracy: Accuracy, kernel: object) -> Rows | None:
    """None if that would not leave far fewer rows. Unless it is to be exact, the rows must be located."""
    if isinstance(kernel, Compresses):
        return kernel.compress(rows, accuracy)
    return representatives(rows) if accuracy is Accuracy.COARSE else None
