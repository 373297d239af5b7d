"""Plots of a fit or a posterior. Matplotlib is imported only when one is drawn."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from empbayes._base.errors import InputError, unknown
from empbayes._base.files import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from empbayes.plots.view import Result

SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
OPTIONS = ("names", "row_labels", "coordinates", "top", "level", "seed", "row")


def plot(result: Result, kind: str | None = None, **options: Any) -> Figure:
    """An overview, or one `kind`: data, prior, shrinkage, intervals, check, convergence, sharing or row."""
    from empbayes.plots import layout
    from empbayes.plots.view import View

    for name in options.keys() - OPTIONS:
        raise unknown("plot option", name, OPTIONS, "Options")
    view = View(result, **options)
    return layout.overview(view) if kind is None else layout.single(view, kind)


def check_path(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() not in SUFFIXES:
        raise InputError(f"Cannot write a picture to {path}. End its name with one of {', '.join(SUFFIXES)}.")


def save_plot(
    thing: Result | Mapping[Any, Result], path: str | os.PathLike[str], names: Sequence[str] | None = None
) -> None:
    """Write the overview of one result, or a strip for each of the largest groups."""
    from empbayes.plots import layout

    check_path(path)
    figure = layout.by_group(thing, names) if isinstance(thing, Mapping) else plot(thing, names=names)
    with replacing(path) as draft:
        figure.savefig(draft)
