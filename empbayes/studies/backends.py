"""Gap against time for every installed backend, on one grid and with free atoms where it takes them."""

from typing import Any

import empbayes as eb
from empbayes import registry
from empbayes._base.extras import MissingExtra
from empbayes.studies.report import Report, panels
from empbayes.studies.run import Run

TOL = 1e-6
FLOOR = 1e-8  # a gap of zero has no place on a log scale
NO_LIMIT = 10**9  # time stops the slow methods, not their own default number of steps


def study(run: Run) -> Report:
    truth = eb.simulate("circle", run.size(2000, 100), seed=run.seed)
    side, seconds = run.size((20, 10.0), (6, 0.05))
    atoms = {"grid": {"name": "grid", "size": side}, "adaptive": "adaptive"}
    installed: dict[str, Any] = dict(sorted(registry.parts("backend").items()))
    entries = [
        (name, kind)
        for kind in atoms
        for name, backend in installed.items()
        if backend.takes("likelihood", kind == "adaptive")
    ]

    title = f"A circle, {len(truth.y):,} rows: on a {side} × {side} grid (solid) and free atoms (dashed)"
    figure, panel = panels(title, 1, 1)
    table = []
    for name, kind in run.track(entries):
        options = {"backend": name, "atoms": atoms[kind], "tol": TOL, "seed": run.seed, **truth.arguments}
        try:
            _fit(truth.y[:20], **options, max_iter=1)  # pays for the backend's imports
        except MissingExtra:
            continue
        fit = _fit(truth.y, **options, max_iter=NO_LIMIT, max_seconds=seconds)
        last = fit.history[-1]
        table.append(
            {
                "backend": name,
                "atoms": kind,
                "converged": "yes" if fit.converged else "no",
                "iterations": last.iteration,
                "seconds": last.seconds,
                "gap": fit.gap,
                "mean_log_likelihood": f"{fit.log_likelihood / len(truth.y):.7f}",
            }
        )
        panel.loglog(
            [record.seconds for record in fit.history],
            [max(record.gap, FLOOR) for record in fit.history],
            "o-" if kind == "grid" else "s--",
            color=f"C{list(installed).index(name)}",
            drawstyle="steps-post",  # a slope would credit a one-step solver with gaps that it never had
            linewidth=1.2,
            markevery=[-1],
            label=f"{name}, {kind}",
        )
    panel.axhline(TOL, color="black", linestyle=":", linewidth=1)
    panel.set(xlabel="seconds", ylabel="gap over the allowed atoms")
    figure.legend(loc="outside right center", fontsize="small")
    return Report(figure, table)


def _fit(y: Any, **options: Any) -> eb.Fit:
    """A backend that stalls still has a curve to show."""
    try:
        return eb.fit(y, **options)
    except eb.ConvergenceError as error:
        best: eb.Fit = error.fit
        return best
