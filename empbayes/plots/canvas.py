"""Figures that need no pyplot, with the colours and the text handling that all panels share."""

import io
import warnings
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure

from empbayes._base.arrays import Array

RAW, MODEL, ALERT, PALE = "#8c949c", "#1668a8", "#c8480c", "#d5d9dd"
PANEL_INCHES = 5.2, 4.2
# Between two dollar signs, Matplotlib would read a user's text as a formula.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


class Canvas(Figure):
    def savefig(self, *args: Any, **options: Any) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            super().savefig(*args, **options)

    def _repr_png_(self) -> bytes:
        """A notebook shows plain figures only after pyplot has been used."""
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def canvas(rows: int, columns: int) -> Canvas:
    return Canvas((PANEL_INCHES[0] * columns, PANEL_INCHES[1] * rows), dpi=110, layout="constrained")


def short(text: object, most: int = 32) -> str:
    line = "".join(letter if letter.isprintable() else " " for letter in str(text))
    return line if len(line) <= most else f"{line[: most - 9]}…{line[-8:]}"


def finish(axes: Axes, title: str, x: str, y: str) -> None:
    axes.set_title(title, loc="left", fontweight="bold", fontsize=11, **PLAIN)
    axes.set_xlabel(x, **PLAIN)
    axes.set_ylabel(y, **PLAIN)
    axes.spines[["top", "right"]].set_visible(False)
    if axes.get_legend_handles_labels()[0]:
        key = axes.legend(fontsize=8, frameon=False, ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.14))
        for handle in key.legend_handles:
            if isinstance(handle, PathCollection):
                handle.set(sizes=[30], alpha=0.8)


def span(values: Array) -> tuple[float, float]:
    """A range that a few wild values do not stretch."""
    values = values[np.isfinite(values)]
    if not len(values):
        return 0, 1
    least, low, high, most = np.quantile(values, [0, 0.005, 0.995, 1])
    if high > low:
        least, most = max(least, low - (high - low) / 4), min(most, high + (high - low) / 4)
    margin = 0.03 * (most - least or abs(most) * 10 or 10)
    return least - margin, most + margin
