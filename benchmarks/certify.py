"""Time `fit.certify()` beside the fit: `python -m benchmarks.certify [NAME[:ROWS] ...]` prints a table."""

import importlib.util
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import empbayes as eb

WORKLOADS = Path(__file__).resolve().parents[2] / "shared" / "check" / "workloads.py"
CASES = (
    "apogee",
    "spike_varying:10000",
    "spike_varying:100000",
    "rates:10000",
    "proportions:10000",
    "circle_correlated:10000",
    "blob_3d:2000",
    "needles_3d:60",
)
MAX_SECONDS = 30


def make(name: str, count: int | None) -> dict[str, Any]:
    rng, size = np.random.default_rng(0), (count or 100, 3)
    if name == "blob_3d":
        se = rng.uniform(0.5, 2, size)
        return {"y": rng.normal(size=size) + se * rng.normal(size=size), "se": se}
    if name == "needles_3d":  # errors from 0.003 to 3 within a row, in random directions
        root = np.linalg.qr(rng.normal(size=(*size, 3)))[0] * 3 * 10 ** rng.uniform(-3, 0, size)[:, None]
        y = rng.normal(size=size) + np.einsum("nij,nj->ni", root, rng.normal(size=size))
        return {"y": y, "cov": root @ root.mT}
    spec = importlib.util.spec_from_file_location("workloads", WORKLOADS)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return dict(module.make(name, count)[0])


def main(cases: list[str]) -> None:
    eb.fit([0.0, 3.0], se=1).certify()  # so that imports are not timed
    print("| Workload | Rows | Atoms | Fit | `gap` | `certify()` | Bound |\n|---|---|---|---|---|---|---|")
    for case in cases or CASES:
        name, _, count = case.partition(":")
        rows, start = make(name, int(count) if count else None), time.perf_counter()
        fit, fitted = eb.fit(**rows), time.perf_counter()
        bound, proven = fit.certify(max_seconds=MAX_SECONDS), time.perf_counter()
        print(
            f"| `{name}` | {len(rows['y']):,} | {len(fit.prior)} | {fitted - start:.2f} s | {fit.gap:.1e} "
            f"| {proven - fitted:.2f} s | {bound:.1e} |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
