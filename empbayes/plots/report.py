"""One HTML page that holds everything it shows, and runs nothing."""

import base64
import os
from collections.abc import Mapping, Sequence
from functools import partial
from html import escape
from typing import Any

import numpy as np

from empbayes._base.files import replacing
from empbayes.plots import layout
from empbayes.plots.canvas import Canvas
from empbayes.plots.check import VERDICTS, check
from empbayes.plots.notebook import as_html
from empbayes.plots.view import Result, View
from empbayes.plots.wording import caption, findings, has_signs, number

POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
PREMISES = {
    "row": "Each row is a noisy measurement of a true value.",
    "unit": "Each unit has a true value, which its observations measure with noise.",
}
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1d2329; background: white; max-width: 66rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { border-bottom: 1px solid #d5d9dd; margin-top: 2rem }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr)); gap: 1.5rem }
figure { margin: 0; break-inside: avoid } figure.check { grid-column: 1 / -1 } img { max-width: 100% }
figcaption, .note { color: #4d565f; font-size: .9rem }
.verdict { border-left: 4px solid #c8480c; background: #fdf1ea; padding: .6rem 1rem }
.verdict.fine, .verdict.unknown { border-color: #1668a8; background: #edf4fa }
.wide { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .8rem; text-align: right; border-bottom: 1px solid #e6e9ec }
tr > :first-child { text-align: left; max-width: 24rem } details { margin-top: 1.5rem }
"""


def write_report(
    thing: Result | Mapping[Any, Result],
    path: str | os.PathLike[str],
    title: str | None = None,
    names: Sequence[str] | None = None,
    row_labels: Any = None,
) -> None:
    """`thing` is a result, or one for each group. `row_labels` is then by group too."""
    with replacing(path) as draft:
        if isinstance(thing, Mapping):
            body = _groups(thing, names, row_labels or {})
            view = View(next(iter(thing.values())))
        else:
            body = _section(view := View(thing, names, row_labels), "h2", pictures=True)
        heading = escape(title or "Empirical Bayes report")
        page = (
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
            f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            f"<title>{heading}</title><style>{STYLE}</style></head>\n<body><h1>{heading}</h1>\n"
            f"<p>{PREMISES[view.noun]} Together, the {view.noun}s show how true values are spread, and that "
            f"sharpens the estimate for each one.</p>\n{body}</body></html>\n"
        )
        draft.write_text(page, encoding="utf-8", errors="replace")


def _groups(groups: Mapping[Any, Result], names: Sequence[str] | None, labels: Mapping[Any, Any]) -> str:
    pictured = layout.pictured(groups)
    parts = [f"<p>There are {len(groups):,} groups, each fitted on its own.</p>"]
    if len(pictured) < len(groups):
        noun = View(groups[pictured[0]]).noun
        parts.append(f"<p>The {len(pictured)} largest come first, with plots and top {noun}s.</p>")
    for label in [*pictured, *(label for label in groups if label not in pictured)]:
        view = View(groups[label], names, labels.get(label))
        parts += [f"<h2>{escape(str(label))}</h2>", _section(view, "h3", label in pictured)]
    return "\n".join(parts)


def _section(view: View, tag: str, pictures: bool) -> str:
    kinds = layout.kinds(view)
    items = "".join(f"<li>{escape(line)}</li>" for line in findings(view))
    parts = [f"<{tag}>Summary</{tag}>" * pictures, f"<ul>{items}</ul>"]
    if found := check(view) if "check" in kinds else None:
        text = f"<strong>{VERDICTS[found.verdict]}.</strong> {found.reason}"
        parts.append(f'<p class="verdict {found.verdict}">{text}</p>')
    if view.unit_model and len(shared := view.result.shared):
        parts += [f"<{tag}>Shared parameters</{tag}>", _shared_table(shared)]
    if pictures:
        kinds += ["sharing", "row"] * (view.dimension > 2 and has_signs(view) and not view.transformed)
        figures = [_figure(view, layout.single(view, kind), kind) for kind in kinds if kind != "check"]
        figures += [_figure(view, layout.check_figure(found), "check")] if found else []
        parts += [f"<{tag}>Plots</{tag}>", _notes(view), f'<div class="plots">{"".join(figures)}</div>']
        if view.rows is not None:
            parts += [f"<{tag}>Top {view.noun}s</{tag}>", _table(view)]
    parts.append(
        f'<details><summary>The model</summary><div class="wide">{as_html(view.result)}</div></details>'
    )
    return "\n".join(parts)


def _notes(view: View) -> str:
    notes = []
    if view.dimension > 2 and not view.transformed:
        notes.append(f"Of the {view.dimension} coordinates, the two with the clearest signal are shown.")
    if view.has_sample and len(view.index) < view.data.fitted.sum():
        notes.append(
            f"Plots use {len(view.index):,} {view.noun}s drawn at random. "
            f"The top {view.noun}s are from all of them."
        )
    return f'<p class="note">{" ".join(notes)}</p>' if notes else ""


def _figure(view: View, figure: Canvas, kind: str) -> str:
    source = "data:image/png;base64," + base64.b64encode(figure._repr_png_()).decode()
    return (
        f'<figure class="{kind}"><img src="{source}" alt="Plot: {kind}">'
        f"<figcaption>{caption(view, kind)}</figcaption></figure>"
    )


def _table(view: View) -> str:
    top, axis = view.leaders, view.axes[0]
    text = partial(number, detail=np.median(top.high - top.low) if view.posterior else np.ptp(top.mean))
    columns = {
        view.noun.title(): top.labels,
        "Raw": [*map(text, top.raw)],
        "Denoised": [*map(text, top.mean)],
    }
    if view.posterior:
        ends = zip(top.low, top.high, strict=True)
        columns[f"{view.level:.0%} interval"] = [f"{text(low)} to {text(high)}" for low, high in ends]
        if has_signs(view):
            doubts = view.posterior.lfsr.reshape(view.means.shape)[top.rows, axis]
            columns["Chance of no effect, or the other sign, at most"] = [
                f"{p:.1%}" if p >= 0.001 else "under 0.1%" for p in doubts
            ]
    null = number(0 if view.null is None else view.null[axis])
    note = f"The {view.noun}s whose denoised {view.theta_names[axis]} is furthest from {null}."
    return _as_table(columns, note, "top")


def _shared_table(shared: Any) -> str:
    def text(values: Any) -> list[str]:
        return [number(value, error) for value, error in zip(values, shared.se, strict=True)]

    columns = {
        "Name": [*map(str, shared.index)],
        "Estimate": text(shared.estimate),
        "Standard error": text(shared.se),
        "90% interval": [
            f"{low} to {high}" for low, high in zip(text(shared.low), text(shared.high), strict=True)
        ],
    }
    return _as_table(columns, "These are the same for every unit, and are learned with the prior.", "shared")


def _as_table(columns: Mapping[str, list[str]], note: str, kind: str) -> str:
    head = "".join(f"<th>{name}</th>" for name in columns)
    rows = "".join(
        f"<tr>{''.join(f'<td>{escape(cell)}</td>' for cell in row)}</tr>"
        for row in zip(*columns.values(), strict=True)
    )
    return (
        f'<p class="note">{escape(note)}</p><div class="wide">'
        f'<table class="{kind}"><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table></div>'
    )
