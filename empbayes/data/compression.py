"""The one way to replace rows by fewer weighted ones whose likelihood is nearly the same under any prior."""

from enum import Enum
from typing import Protocol, runtime_checkable

from empbayes.data.binning import representatives
from empbayes.data.rows import Rows


class Accuracy(Enum):
    """About how far the compressed rows' direction function may be from the true one."""

    COARSE = 1e-3  # good for a first solve, and for curvature
    FINE = 1e-6  # the optimum on these rows is at most a step from the true one
    EXACT = 1e-10  # these rows can replace the true ones


@runtime_checkable
class Compresses(Protocol):
    """A kernel's capability. Without it, a coarse bin is one of its rows, and there are no finer ones."""

    def compress(self, rows: Rows, accuracy: Accuracy) -> Rows | None: ...


def compress(rows: Rows, accuracy: Accuracy, kernel: object) -> Rows | None:
    """Return far fewer rows, or None. Except for `EXACT`, the rows must have centres and widths."""
    if isinstance(kernel, Compresses):
        return kernel.compress(rows, accuracy)
    return representatives(rows) if accuracy is Accuracy.COARSE else None
