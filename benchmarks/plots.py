"""Time the plots, and count the verdicts of their check: `python -m benchmarks.plots [time | check]`."""

import sys
import tempfile
import time
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np

import empbayes as eb
from empbayes._base.arrays import Array
from empbayes.plots import save_plot
from empbayes.plots.check import check
from empbayes.plots.view import View

SEEDS, ROWS, MANY = 10, 2000, 1_000_000


def true_values(shape: str, rows: int, rng: np.random.Generator) -> Array:
    if shape == "sparse":
        return rng.normal(0, 3, rows) * (rng.random(rows) < 0.2)
    return rng.normal(0, {"narrow": 1, "wide": 3}[shape], rows)


def verdicts() -> None:
    for shape, equal, stated in product(("sparse", "narrow", "wide"), (True, False), (1, 2, 0.5)):
        found: Counter[str] = Counter()
        for seed in range(SEEDS):
            rng = np.random.default_rng(seed)
            se = 1.0 if equal else rng.uniform(0.3, 2, ROWS)
            y = true_values(shape, ROWS, rng) + se * rng.normal(size=ROWS)
            found[check(View(eb.denoise(y, se=stated * se))).verdict] += 1
        print(f"{shape:<8}{'equal' if equal else 'unequal':<9}stated ×{stated:<5}{dict(found)}", flush=True)


def times(folder: Path) -> None:
    rng = np.random.default_rng(0)
    se, exposure = rng.uniform(0.3, 2, MANY), rng.uniform(1, 20, MANY)
    y = true_values("sparse", MANY, rng) + se * rng.normal(size=MANY)
    pairs = 3.0 * rng.integers(2, size=(MANY, 2)) + rng.normal(size=(MANY, 2))
    cases = {
        "line": lambda: eb.denoise(y, se=se),
        "plane": lambda: eb.denoise(pairs, se=1),
        "counts": lambda: eb.fit(
            rng.poisson(exposure * rng.gamma(2, 0.3, MANY)), kernel="poisson", exposure=exposure
        ),
    }
    for name, learn in cases.items():
        marks = [time.perf_counter()]
        result = learn()
        getattr(result, "mean", None)  # a posterior computes and keeps these on first use
        marks.append(time.perf_counter())
        save_plot(result, folder / f"{name}.png")
        marks.append(time.perf_counter())
        result.report(page := folder / f"{name}.html")
        marks.append(time.perf_counter())
        seconds = "learning {:.1f} s, overview {:.1f} s, report {:.1f} s".format(*np.diff(marks))
        print(f"{name:<8}{seconds} and {page.stat().st_size / 1e3:.0f} kB", flush=True)


if __name__ == "__main__":
    if "check" not in sys.argv:
        with tempfile.TemporaryDirectory() as scratch:
            times(Path(scratch))
    if "time" not in sys.argv:
        verdicts()
