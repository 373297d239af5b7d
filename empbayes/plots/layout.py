"""Which panels a result has, and how they share a figure."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from empbayes._base.errors import InputError, unknown
from empbayes.fitting import Fit
from empbayes.plots import conditions, panels
from empbayes.plots.canvas import PLAIN, Canvas, canvas, short
from empbayes.plots.check import Check, check
from empbayes.plots.view import Result, View, rows_of

MOST_GROUPS = 6
PANELS = {
    "data": panels.data,
    "prior": panels.prior,
    "shrinkage": panels.shrinkage,
    "intervals": panels.intervals,
    "convergence": panels.convergence,
    "sharing": conditions.sharing,
    "row": conditions.row,
}


def kinds(view: View) -> list[str]:
    """The kinds of plot that an overview shows."""
    if view.transformed:
        return ["intervals"]
    found = ["prior"]
    if view.has_sample:
        found = ["prior", "shrinkage"]
        with suppress(InputError):  # the kernel may have no way to simulate
            if len(view.predicted):
                found = ["data", *found] if view.unit_model else ["data", *found, "check"]
    return found + ["intervals"] * bool(view.posterior) + ["convergence"] * isinstance(view.result, Fit)


def single(view: View, kind: str) -> Canvas:
    if kind not in (*PANELS, "check"):
        raise unknown("plot", kind, [*PANELS, "check"], "Plots")
    if view.transformed and kind != "intervals":
        raise InputError(f'A transformed posterior has only "intervals". Plot "{kind}" before the transform.')
    if kind == "convergence" and not isinstance(view.result, Fit):
        raise InputError("A posterior averages many fits, so it has no one history. Plot that of eb.fit.")
    if kind == "check" and view.unit_model:
        raise InputError(
            '"check" tests the stated error of rows that each have their own true value, and a unit has '
            'many observations of one. Plot "data" to compare them with the model.'
        )
    if kind == "check":
        return check_figure(check(view))
    figure = canvas(1, 1)
    if kind == "intervals":
        figure.set_figheight(max(figure.get_figheight(), 0.2 * len(view.leaders.rows)))
    if kind in ("sharing", "row"):
        side = 0.15 * min(view.dimension, conditions.MOST_NAMED) + 1.5
        figure.set_size_inches(
            max(figure.get_figwidth(), (side + 1) * (kind == "sharing")), max(figure.get_figheight(), side)
        )
    PANELS[kind](figure.subplots(), view)
    return figure


def check_figure(found: Check) -> Canvas:
    figure = canvas(1, 2)
    _check_panels(figure.subplots(1, 2), found)
    return figure


def _check_panels(pair: Sequence[Any], found: Check) -> None:
    panels.residuals(pair[0], found)
    panels.scatter(pair[1], found)


def overview(view: View) -> Canvas:
    shown = kinds(view)
    shape = (2, 3) if "check" in shown else (2, 2) if len(shown) == 4 else (1, len(shown))
    figure = canvas(*shape)
    places = list(figure.subplots(*shape, squeeze=False).flat)
    if "check" in shown:
        shown.remove("check")
        _check_panels(places[-2:], check(view))
    for axes, kind in zip(places, shown, strict=False):
        PANELS[kind](axes, view)
    if view.dimension > 2:
        figure.suptitle(f"Showing {len(view.axes)} of {view.dimension} coordinates", fontsize=10)
    return figure


def pictured(groups: Mapping[Any, Result]) -> list[Any]:
    """The labels of the largest groups, in their given order."""
    if not groups:
        raise InputError("There are no groups to show.")
    sizes = {label: len(data.rows) if (data := rows_of(each)) else 0 for label, each in groups.items()}
    largest = sorted(groups, key=lambda label: -sizes[label])[:MOST_GROUPS]
    return [label for label in groups if label in largest]


def by_group(groups: Mapping[Any, Result], names: Sequence[str] | None) -> Canvas:
    labels = pictured(groups)
    figure = canvas(len(labels), 3)
    for label, strip in zip(labels, figure.subfigures(len(labels), squeeze=False).flat, strict=True):
        view = View(groups[label], names)
        shown = kinds(view)[:3]
        strip.suptitle(short(label, 80), fontsize=14, **PLAIN)
        for axes, kind in zip(strip.subplots(1, len(shown), squeeze=False).flat, shown, strict=True):
            PANELS[kind](axes, view)
    if len(labels) < len(groups):
        figure.suptitle(f"The {len(labels)} largest of {len(groups):,} groups")
    return figure
