"""Panels that show all of a posterior's coordinates at once."""

import numpy as np
from matplotlib.axes import Axes

from empbayes._base.errors import InputError
from empbayes.plots.canvas import MODEL, PALE, PLAIN, RAW, finish, short
from empbayes.plots.view import View

MOST_NUMBERED, MOST_NAMED = 10, 60  # coordinates; more would not be legible


def _names(view: View) -> tuple[list[int], list[str]]:
    places = list(range(0, view.dimension, -(-view.dimension // MOST_NAMED)))
    return places, [short(view.theta_names[axis], 24) for axis in places]


def sharing(axes: Axes, view: View) -> None:
    if view.posterior is None or view.dimension < 2:
        raise InputError(
            '"sharing" compares the sign calls of several columns, from eb.denoise with its rows.'
        )
    shares = view.posterior.sharing()
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.figure.colorbar(image, ax=axes, label="same sign, and within a factor of 2")
    axes.set_xticks(*_names(view), rotation=90, fontsize=8, **PLAIN)
    axes.set_yticks(*_names(view), fontsize=8, **PLAIN)
    for (row, column), share in np.ndenumerate(shares) if view.dimension <= MOST_NUMBERED else ():
        text, colour = "" if np.isnan(share) else f"{share:.2f}", "white" if share > 0.6 else "black"
        axes.text(column, row, text, ha="center", va="center", fontsize=7, color=colour)
    finish(axes, "Called effects that are shared", "", "")


def row(axes: Axes, view: View) -> None:
    label, (raw, mean, low, high) = view.one_row()
    places = np.arange(view.dimension)
    axes.hlines(places, low, high, color=MODEL)
    axes.plot(mean, places, "o", color=MODEL, markersize=4, label=f"denoised, {view.level:.0%} interval")
    if np.isfinite(raw).any():
        axes.plot(raw, places, "x", color=RAW, markersize=5, label="raw")
    if view.null is not None:
        axes.vlines(view.null, places - 0.5, places + 0.5, color=PALE, zorder=0)
    axes.set_yticks(*_names(view), fontsize=8, **PLAIN)
    axes.set_ylim(view.dimension - 0.3, -0.7)
    finish(axes, short(label) + " (intervals too narrow)" * (not view.posterior), "value", "")
