"""What the tables add to bare DuckDB on a large CSV, and how soon --help returns.

python -m benchmarks.tables [ROWS]
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import numpy as np

from empbayes.tables import read_numbers, read_table, write_table

REPEATS = 5


def bare(source: Path, out: Path) -> tuple[float, float]:
    start = time.perf_counter()
    database = duckdb.connect()
    database.execute(f"CREATE TABLE cells AS FROM read_csv('{source}', all_varchar = true)")
    columns = database.sql("SELECT y::DOUBLE AS y, se::DOUBLE AS se FROM cells").fetchnumpy()
    read = time.perf_counter()
    database.register("added", {"y_mean": columns["y"] / 3})
    database.execute(f"COPY (FROM cells POSITIONAL JOIN added) TO '{out}'")
    return read - start, time.perf_counter() - read


def ours(source: Path, out: Path) -> tuple[float, float]:
    start = time.perf_counter()
    table = read_table(source, ["y", "se"])
    columns = read_numbers(table, ["y", "se"]).columns
    read = time.perf_counter()
    write_table(table, out, {"y_mean": columns["y"] / 3})
    return read - start, time.perf_counter() - read


def process(*words: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *words], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def least(*runs: Callable[[], object]) -> np.ndarray:
    """The runs take turns, so that other work on the machine slows them alike."""
    return np.min([[run() for run in runs] for _ in range(REPEATS)], axis=0)


def main(rows: int) -> None:
    rng = np.random.default_rng(0)
    database = duckdb.connect()
    database.register(
        "drawn", {"i": np.arange(rows), "y": rng.normal(size=rows), "se": rng.uniform(1, 2, rows)}
    )
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "in.csv"), Path(folder, "out.csv")
        for quoting, option in {"plain": "", "quoted": "(FORCE_QUOTE (id))"}.items():
            database.execute(f"COPY (SELECT 'row' || i AS id, y, se FROM drawn) TO '{source}' {option}")
            theirs, own = least(lambda: bare(source, out), lambda: ours(source, out))
            print(
                f"{rows:,} rows, {quoting}: read {own[0]:.2f} s and write {own[1]:.2f} s; DuckDB alone "
                f"{theirs[0]:.2f} s and {theirs[1]:.2f} s; ratio {own.sum() / theirs.sum():.2f}"
            )
    usage, torch = least(lambda: process("-m", "empbayes", "--help"), lambda: process("-c", "import torch"))
    print(f"--help {usage:.3f} s; import torch {torch:.2f} s; ratio {usage / torch:.2f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
