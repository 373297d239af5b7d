"""Measure one solver on one case, in a process of its own so that the peak memory is its own."""

import multiprocessing
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from benchmarks import kernels
from benchmarks.cases import Case

CHECK = Path(__file__).resolve().parents[2] / "shared" / "check"
SIMULATED = "simulate:"  # a workload named so is a prior of `eb.simulate`; any other is the referee's
FEWEST_CALLS, MOST_CALLS, ENOUGH_SECONDS = 3, 25, 2.0
LONG_SECONDS = 15.0  # a first call this long is the only one


@dataclass(frozen=True)
class Measure:
    rows: int
    dimension: int
    seconds: float
    peak_bytes: int
    mean_log_likelihood: float


def ours(case: Case) -> Measure:
    """The median of several calls, after one that pays for the imports."""
    return _in_new_process(_ours, case)


@cache
def mixsqp(workload: str, rows: int | None, grid: int) -> Measure:
    """One run, timed inside R from the rows to the weights."""
    return _in_new_process(_mixsqp, workload, rows, grid)


def has_mixsqp() -> bool:
    if not shutil.which("Rscript"):
        return False
    return subprocess.run(["Rscript", "-e", "library(mixsqp)"], capture_output=True).returncode == 0


def _in_new_process(function: Callable[..., Measure], *arguments: Any) -> Measure:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _find_check) as pool:
        return pool.submit(function, *arguments).result()


def _find_check() -> None:
    sys.dont_write_bytecode = True
    sys.path.append(str(CHECK))


def _data(workload: str, rows: int | None) -> dict[str, Any]:
    if workload in kernels.WORKLOADS:
        return kernels.make(workload, rows or 0)
    if not workload.startswith(SIMULATED):
        import workloads

        return workloads.make(workload, rows)[0]

    import empbayes as eb

    simulation = eb.simulate(workload.removeprefix(SIMULATED), rows)
    return {"y": simulation.y, **simulation.columns}


def _ours(case: Case) -> Measure:
    import empbayes as eb

    data = _data(case.workload, case.rows)
    start = time.perf_counter()
    prior = eb.fit(**data, **case.options).prior
    first = time.perf_counter() - start
    if first > LONG_SECONDS:
        return _judged(data, prior.atoms, prior.weights, first, resource.RUSAGE_SELF)
    times: list[float] = []
    while len(times) < FEWEST_CALLS or (len(times) < MOST_CALLS and sum(times) < ENOUGH_SECONDS):
        start = time.perf_counter()
        eb.fit(**data, **case.options)
        times.append(time.perf_counter() - start)
    return _judged(data, prior.atoms, prior.weights, statistics.median(times), resource.RUSAGE_SELF)


def _mixsqp(workload: str, rows: int | None, grid: int) -> Measure:
    import peer

    data = _data(workload, rows)
    run = partial(kernels.mixsqp, workload) if workload in kernels.WORKLOADS else peer.mixsqp
    seconds, atoms, weights = run(data, grid)
    return _judged(data, atoms, weights, seconds, resource.RUSAGE_CHILDREN)


def _judged(data: dict[str, Any], atoms: Any, weights: Any, seconds: float, whose: int) -> Measure:
    # Read before the referee adds its own memory. Linux counts in kilobytes, macOS in bytes.
    peak = resource.getrusage(whose).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    import referee

    y, used = data["y"], weights > 0
    if "kernel" in data:  # the referee knows few kernels, so the library scores both priors
        import empbayes as eb

        given = eb.DiscretePrior(atoms[used], weights[used])
        score = eb.fit(**data, atoms=given.atoms, init=given, max_iter=0).log_likelihood / len(y)
    else:
        score = referee.mean_log_likelihood(data, atoms[used], weights[used])
    return Measure(len(y), y[0].size, seconds, peak, score)
