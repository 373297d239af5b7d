"""Fits of rows that stay on disk or on workers: memory, time, and what a pass costs on a cluster.

python -m benchmarks.streaming {map,parquet,cluster} [ROWS] [FOLDER]

The memory figures need Linux.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np

PIECE = 500_000
FIT_MAP = """
import sys, numpy as np, empbayes as eb
fit = eb.fit(np.load(sys.argv[1], mmap_mode="r"), se=1)
print(f"{fit}\\nlog-likelihood {fit.log_likelihood!r}")
np.savez(sys.argv[2], atoms=fit.prior.atoms, weights=fit.prior.weights)
"""


def spike(index: int, rows: int = PIECE) -> np.ndarray:
    """Four true values in five are zero, the rest N(0, 9); the noise is N(0, 1)."""
    rng = np.random.default_rng(index)
    return 3 * rng.normal(size=rows) * (rng.random(rows) < 0.2) + rng.normal(size=rows)


def measure(label: str, *words: object) -> None:
    start, child = time.perf_counter(), subprocess.Popen([sys.executable, *map(str, words)])
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    seconds, peak = time.perf_counter() - start, usage.ru_maxrss / 1e3
    print(f"{label}: exit {child.returncode}, {seconds:.1f} s, peak resident {peak:.0f} MB", flush=True)


def from_map(rows: int, folder: Path) -> None:
    path, saved = folder / "y.npy", folder / "prior.npz"
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (rows,)})
        for index in range(rows // PIECE):
            file.write(spike(index).tobytes())
    measure("memory map", "-c", FIT_MAP, path, saved)
    total, prior = 0.0, dict(np.load(saved))
    for index in range(rows // PIECE):
        for y in np.split(spike(index), 250):
            total += np.log(prior["weights"] @ np.exp(-0.5 * (y - prior["atoms"][:, None]) ** 2)).sum()
    print(f"by NumPy alone {float(total - rows * np.log(2 * np.pi) / 2)!r}")


def from_parquet(rows: int, folder: Path) -> None:
    path, normal = folder / "rows.parquet", "sqrt(-2 * ln(1 - random())) * cos(2 * pi() * random())"
    y = f"3 * {normal} * (random() < 0.2)::INT + {normal}"
    with duckdb.connect(config={"threads": 1}) as database:
        database.execute("SELECT setseed(0)")
        database.execute(f"COPY (SELECT range AS id, {y} AS y FROM range({rows})) TO '{path}'")
    words = "-m", "empbayes", "fit", path, "--y", "y", "--se", "1", "--json"
    measure("Parquet with --out", *words, "--out", folder / "out.parquet")


def on_cluster(rows: int, folder: Path) -> None:
    """Tiny pieces show what a pass costs beyond its arithmetic. Bytes are all those on the loopback."""
    import dask
    import dask.array as da
    import psutil
    from distributed import Client, LocalCluster

    import empbayes as eb
    from empbayes.streaming.source import Source

    passes, total = [], Source.total

    def clock() -> np.ndarray:
        sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        return np.array([time.perf_counter(), sent, time.process_time()])

    def counted(*arguments: object) -> object:
        before, result = clock(), total(*arguments)
        passes.append(clock() - before)
        return result

    Source.total = counted
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": scheduler}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        print("rows a piece, pieces, passes; then for the first pass and the median later one, per piece:")
        print("ms, kB, and ms of CPU in the client and scheduler")
        for size, count in [(1000, 4), (1000, rows // PIECE), (1000, 400), (PIECE, rows // PIECE)]:
            chunks = [da.from_delayed(dask.delayed(spike)(i, size), (size,), float) for i in range(count)]
            passes.clear()
            fit = eb.fit(da.concatenate(chunks), se=1)
            first, later = (x * [1e3, 1e-3, 1e3] / count for x in (passes[0], np.median(passes[1:], axis=0)))
            print(size, count, len(passes), first.round(1), later.round(1), f"gap {fit.gap:.1e}", flush=True)


if __name__ == "__main__":
    kind, count, place = [*sys.argv[1:], None, None][:3]
    run = {"map": from_map, "parquet": from_parquet, "cluster": on_cluster}[kind]
    with tempfile.TemporaryDirectory(dir=place) as scratch:
        run(max(int(float(count or 1e7)) // PIECE, 1) * PIECE, Path(scratch))
