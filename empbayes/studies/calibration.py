"""Does `denoise` keep its promises? Each figure, from data with known truth, beside its target."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

import empbayes as eb
from empbayes.studies import calibration_cases as design
from empbayes.studies.calibration_cases import Case
from empbayes.studies.calibration_scores import RATE, accuracy, calls, oracle, squared_error
from empbayes.studies.report import Report, panels
from empbayes.studies.run import Run

Scores = Mapping[str, float]
MOST_FALSE = 0.115
PANELS = {
    "coverage": ("coverage",),
    "squared error and interval score": ("squared error", "interval score"),
    "false calls": ("false", "runs"),
    "true calls": ("true",),
}


class Finding(NamedTuple):
    figure: str
    value: float
    must_be: str
    target: float
    beside: float | None = None  # the oracle's or the raw values' figure; for a rate, the calls a run

    @property
    def passes(self) -> bool:
        return self.value >= self.target if self.must_be == "at least" else self.value <= self.target


def study(run: Run) -> Report:
    table = []
    for case in run.track(design.cases(run)):
        for finding in CHECKS[case.check](case, run.seeds(case.runs)):
            noise = f"{case.noise}, {design.DF} df" if case.check == "estimated" else case.noise
            where = {"prior": case.prior, "noise": noise, "rows": case.rows, "runs": case.runs}
            table.append({**where, **finding._asdict(), "result": "pass" if finding.passes else "FAIL"})
    return Report(_figure(table), table)


def _against_oracle(case: Case, seeds: list[int]) -> Iterator[Finding]:
    runs, oracle_runs, unspiked_runs = [], [], []
    for truth in map(case.simulate, seeds):
        post = eb.denoise(truth.y, **truth.arguments)
        known = oracle(truth)
        runs.append(accuracy(post, truth.theta) | calls(post, truth.theta))
        oracle_runs.append(accuracy(known, truth.theta) | calls(known, truth.theta))
        if case.prior in design.NEVER_NULL:
            unspiked_runs.append(calls(eb.denoise(truth.y, **truth.arguments, null=None), truth.theta))
    ours, best = _mean(runs), _mean(oracle_runs)

    def relative(name: str, must_be: str, factor: float, slack: float = 0) -> Finding:
        return Finding(name, ours[name], must_be, factor * best[name] + slack, best[name])

    yield Finding("coverage", ours["coverage"], "at least", 0.87, best["coverage"])
    # Where most values are exactly null, intervals must also allow for small effects that look the same.
    mostly_null = case.prior in design.MOSTLY_NULL
    yield relative("squared error", "at most", 1.07 if mostly_null else 1.03, 0.005)
    if case.prior not in design.WHOLLY_DISCRETE:
        yield relative("interval score", "at most", 1.35 if mostly_null else 1.1)
    if case.prior != design.ALL_NULL:
        yield from _false_rates(case, ours)
    if mostly_null:
        yield relative("true signs", "at least", 0.9)
        yield relative("true discoveries", "at least", 0.9)
    if unspiked_runs:
        unspiked, found = _mean(unspiked_runs), best["true signs"]
        yield _false_rate("false sign rate, null=None", unspiked, "signs")
        yield Finding("true signs, null=None", unspiked["true signs"], "at least", 0.9 * found, found)


def _all_null(case: Case, seeds: list[int]) -> Iterator[Finding]:
    posts = (eb.denoise(truth.y, **truth.arguments) for truth in map(case.simulate, seeds))
    yield _runs_that_call([bool(min(post.svalue.min(), post.qvalue.min()) <= RATE) for post in posts])


def _estimated_errors(case: Case, seeds: list[int]) -> Iterator[Finding]:
    runs = []
    for seed in seeds:
        truth = case.simulate(seed)
        ratios = np.random.default_rng([seed, 1]).chisquare(design.DF, case.rows) / design.DF
        post = eb.denoise(truth.y, se=truth.columns["se"] * np.sqrt(ratios), df=design.DF)
        runs.append(calls(post, truth.theta))
    if case.prior == design.ALL_NULL:
        yield _runs_that_call([any(run.values()) for run in runs])
    else:
        yield from _false_rates(case, _mean(runs))


def _against_raw(case: Case, seeds: list[int]) -> Iterator[Finding]:
    runs = []
    for truth in map(case.simulate, seeds):
        raw = truth.y / truth.columns.get("exposure", truth.columns.get("trials", 1.0))
        post = eb.denoise(truth.y, **truth.arguments)
        runs.append(accuracy(post, truth.theta) | {"raw": squared_error(raw, truth.theta)})
    ours = _mean(runs)
    yield Finding("coverage", ours["coverage"], "at least", 0.85)
    yield Finding(
        "squared error against raw", ours["squared error"], "at most", 1.02 * ours["raw"], ours["raw"]
    )


CHECKS: dict[str, Callable[[Case, list[int]], Iterator[Finding]]] = {
    "oracle": _against_oracle,
    "all_null": _all_null,
    "estimated": _estimated_errors,
    "raw": _against_raw,
}


def _mean(runs: Sequence[Scores]) -> Scores:
    return {name: float(np.mean([run[name] for run in runs])) for name in runs[0]}


def _false_rates(case: Case, scores: Scores) -> Iterator[Finding]:
    yield _false_rate("false sign rate", scores, "signs")
    if case.prior not in design.NEVER_NULL:
        yield _false_rate("false discovery rate", scores, "discoveries")


def _false_rate(figure: str, scores: Scores, kind: str) -> Finding:
    """Pooled over the runs, so that runs which call nothing do not dilute it."""
    made = scores[f"true {kind}"] + scores[f"false {kind}"]
    return Finding(figure, scores[f"false {kind}"] / made if made else 0.0, "at most", MOST_FALSE, made)


def _runs_that_call(called: Sequence[bool]) -> Finding:
    return Finding("runs that call anything", float(np.mean(called)), "at most", 0.1)


def _figure(table: Sequence[Mapping[str, Any]]) -> Figure:
    passed = sum(row["result"] == "pass" for row in table)
    figure, axes = panels(f"Each figure over its target: {passed} of {len(table)} pass", 1, len(PANELS))
    priors = list(dict.fromkeys(row["prior"] for row in table))
    for panel, (title, starts) in zip(axes, PANELS.items(), strict=True):
        rows = [row for row in table if row["figure"].startswith(starts) and row["target"] > 0]
        panel.scatter(
            [row["value"] / row["target"] for row in rows],
            [priors.index(row["prior"]) for row in rows],
            c=["C0" if row["result"] == "pass" else "C3" for row in rows],
            alpha=0.7,
        )
        panel.axvline(1, color="black", linestyle=":", linewidth=1)
        panel.set_yticks(range(len(priors)), priors)
        panel.set(title=title, xlabel="value / target", ylim=(len(priors) - 0.5, -0.5))
        panel.label_outer()
    return figure
