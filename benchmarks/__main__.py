"""Run the chosen cases and print their table."""

import argparse
import os
import platform
import sys

from benchmarks import measure
from benchmarks.cases import CASES, SURVEYS, Case
from benchmarks.measure import Measure

HEADINGS = [
    "Case",
    "Rows",
    "mixsqp's grid",
    "Time",
    "mixsqp's",
    "Speed-up",
    "Mean log-likelihood",
    "mixsqp's",
    "Peak memory",
    "mixsqp's",
]


def main() -> None:
    known = {case.name: case for case in CASES + SURVEYS}
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Time empbayes beside mixsqp.")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(known)}")
    parser.add_argument("--no-peer", action="store_true", help="time empbayes alone")
    arguments = parser.parse_args()
    for name in arguments.cases:
        if name not in known:
            parser.error(f"no case named {name}; there are {', '.join(known)}")
    if not measure.CHECK.is_dir():
        print(f"Skipped: the workloads and the referee are not in {measure.CHECK}.", file=sys.stderr)
        return
    with_peer = not arguments.no_peer and measure.has_mixsqp()
    if not with_peer and not arguments.no_peer:
        print(
            "Skipped mixsqp: it needs Rscript on PATH with mixsqp (conda-forge: r-mixsqp).", file=sys.stderr
        )

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    print(f"{cores} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}\n")
    _print_row(HEADINGS)
    _print_row(["---"] + ["--:"] * (len(HEADINGS) - 1))
    for case in map(known.__getitem__, arguments.cases or [case.name for case in CASES]):
        ours = measure.ours(case)
        peer = measure.mixsqp(case.workload, case.rows, case.grid) if with_peer and case.grid else None
        _print_row(_cells(case, ours, peer))


def _cells(case: Case, ours: Measure, peer: Measure | None) -> list[str]:
    time, score, memory = _figures(ours)
    peer_time, peer_score, peer_memory = _figures(peer) if peer else ("", "", "")
    grid = " × ".join([str(case.grid)] * ours.dimension) if peer else ""
    ratio = f"{peer.seconds / ours.seconds:,.0f}x" if peer else ""
    name, rows = f"`{case.name}`", f"{ours.rows:,}"
    return [name, rows, grid, time, peer_time, ratio, score, peer_score, memory, peer_memory]


def _figures(run: Measure) -> tuple[str, str, str]:
    time = f"{run.seconds:.2f} s" if run.seconds >= 1 else f"{run.seconds * 1e3:.1f} ms"
    return time, f"{run.mean_log_likelihood:.7f}", f"{run.peak_bytes / 1e6:,.0f} MB"


def _print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
