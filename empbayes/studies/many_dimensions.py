"""Sen's (2022) open problem, 1,000 rows in 20 dimensions, and other sizes, noises and shapes around it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import empbayes as eb
from empbayes.studies import shapes
from empbayes.studies.report import Report, panels
from empbayes.studies.run import Run

SHAPES: dict[str, Callable[..., shapes.Shape]] = {
    "gaussian": shapes.gaussian,
    "weak gaussian": partial(shapes.gaussian, sd=0.3),
    "correlated": shapes.correlated,
    "clusters": shapes.clusters,
    "3 close clusters": partial(shapes.clusters, count=3, spread=0.5),
    "40 clusters": partial(shapes.clusters, count=40, spread=2),
    "circle": shapes.circle,
    "wide circle": partial(shapes.circle, radius=8),
    "helix": shapes.helix,
    "sparse": shapes.sparse,
    "slab": partial(shapes.sparse, share=0.2, slab=True),
    "streaks": shapes.streaks,
    "shared effects": shapes.shared_effects,
}
OVER_ORACLE = {"gaussian": 1.05, "sparse": 1.2, "circle": 1.3, "clusters": 2.0}
COVERAGE = 0.85


class Case(NamedTuple):
    shape: str
    dimension: int = 20
    rows: int = 1000
    noise: str = "unit"


HEADLINE = [Case(shape) for shape in OVER_ORACLE]
AROUND = [
    *(
        Case(shape, *setting)
        for shape in OVER_ORACLE
        for setting in [
            (5, 200, "unit"),
            (5, 1000, "value"),
            (20, 200, "row"),
            (20, 1000, "value"),
            (10, 1000, "correlated"),
            (100, 200, "unit"),
            (100, 1000, "value"),
            (20, 100_000, "unit"),
        ]
    ),
    *(
        Case(shape, *setting)
        for shape in SHAPES
        if shape not in OVER_ORACLE
        for setting in [(20, 1000, "unit"), (8, 2000, "row"), (50, 500, "value")]
    ),
]


def measured(case: Case, seed: int) -> dict[str, Any]:
    """Squared errors for each coordinate, and the default's coverage and choice."""
    rng = np.random.default_rng(seed)
    shape = SHAPES[case.shape](rng, case.rows, case.dimension)
    y, noise = shapes.observed(rng, shape.theta, case.noise)
    default = eb.denoise(y, **noise)
    low, high = default.interval(0.9)
    posteriors = {
        "default": default,
        "oracle": shape.prior.posterior(y, **noise),
        "told": shape.told(y, noise).posterior(y, **noise),
        **{name: eb.denoise(y, **noise, prior=name) for name in ("isotropic", "normal")},
    }
    errors = {name: float(((each.mean - shape.theta) ** 2).mean()) for name, each in posteriors.items()}
    covered = float(((low <= shape.theta) & (shape.theta <= high)).mean())
    return {**errors, "coverage": covered, "choice": default.scores[0].name}


def summary(case: Case, runs: list[dict[str, Any]]) -> dict[str, Any]:
    choices = [run["choice"] for run in runs]
    means = {name: float(np.mean([run[name] for run in runs])) for name in runs[0] if name != "choice"}
    error = means["default"]
    met = (
        error <= 1.15 * means["told"] + 0.005
        and error <= 1.02 * min(means["isotropic"], means["normal"])
        and means["coverage"] >= COVERAGE
        and (case not in HEADLINE or error <= OVER_ORACLE[case.shape] * means["oracle"])
    )
    verdict = {"choice": max(choices, key=choices.count), "targets": "met" if met else "MISSED"}
    return {**case._asdict(), **means, **verdict}


def study(run: Run) -> Report:
    repeats = dict.fromkeys(HEADLINE, 20) | {case: 1 if case.rows > 10_000 else 3 for case in AROUND}
    repeats = run.size(repeats, {Case("clusters", 8, 200): 1})
    table = [
        summary(case, [measured(case, seed) for seed in run.seeds(repeats[case])])
        for case in run.track(repeats)
    ]
    figure, (left, right) = panels("Squared error for each coordinate, in many dimensions", 1, 2)
    first = table[: len(HEADLINE)]
    for place, name in enumerate(["isotropic", "normal", "default", "oracle"]):
        left.bar(np.arange(len(first)) + 0.2 * (place - 1.5), [row[name] for row in first], 0.2, label=name)
    left.set_xticks(range(len(first)), [row["shape"] for row in first])
    left.set(title=f"{first[0]['rows']:,} rows in {first[0]['dimension']} dimensions", ylim=(0, 0.7))
    left.legend(fontsize="small", ncols=2)
    line = np.geomspace(1e-3, 1.5)
    right.loglog([row["told"] for row in table], [row["default"] for row in table], ".", label="each case")
    right.loglog(line, 1.15 * line + 0.005, "k:", label="target")
    right.set(xlabel="a fit that is told the structure", ylabel="default", title="Every case")
    right.legend(fontsize="small")
    return Report(figure, table)
