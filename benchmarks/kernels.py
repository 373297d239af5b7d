"""Workloads for the other kernels, and mixsqp on a grid of the same likelihood."""

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from empbayes.kernels.building import as_kernel

SCRIPT = """
read <- function(name) readBin(name, "double", file.size(name) / 8)
for (name in commandArgs(TRUE)) assign(name, read(name))
library(mixsqp)
seconds <- system.time({
  L <- sapply(atoms, function(theta) DENSITY)
  used <- colSums(L) > 0
  weights <- numeric(length(atoms))
  weights[used] <- mixsqp(L[, used], control = list(verbose = FALSE))$x
})[["elapsed"]]
writeBin(c(seconds, weights), "out")
"""


def gumbel(theta: Any, scale: Any) -> Any:
    from torch.distributions import Gumbel

    return Gumbel(theta, scale)


@dataclass(frozen=True)
class Workload:
    kernel: Any
    prior: tuple[Any, ...]  # a method of NumPy's generator, and its arguments
    columns: dict[str, Any]  # a number, or the ends of a uniform draw
    density: str  # in R
    effort: str | None = None  # the column that y is divided by, for the grid's range


SIZES = (0.5, 2.0)
WORKLOADS = {
    "student_t": Workload(
        "student_t", ("triangular", -4, 0, 4), {"se": SIZES, "df": 5}, "dt((y - theta) / se, df) / se"
    ),
    "laplace": Workload(
        "laplace", ("triangular", -4, 0, 4), {"se": SIZES}, "exp(-sqrt(2) * abs(y - theta) / se) / se"
    ),
    "poisson": Workload(
        "poisson", ("gamma", 2, 1.5), {"exposure": (0.5, 5.0)}, "dpois(y, exposure * theta)", "exposure"
    ),
    "binomial": Workload(
        "binomial", ("beta", 2, 10), {"trials": (5, 5000)}, "dbinom(y, trials, theta)", "trials"
    ),
    "negative_binomial": Workload(
        "negative_binomial",
        ("gamma", 2, 1.5),
        {"exposure": (0.5, 5.0), "dispersion": 0.2},
        "dnbinom(y, size = 1 / dispersion, mu = exposure * theta)",
        "exposure",
    ),
    "chi_square": Workload(
        "chi_square", ("gamma", 2, 1.5), {"df": (3, 20)}, "dchisq(df * y / theta, df) / theta"
    ),
    "own_gumbel": Workload(
        gumbel,
        ("triangular", -4, 0, 4),
        {"scale": SIZES},
        "exp((theta - y) / scale - exp((theta - y) / scale))",
    ),
    "plain_counts": Workload("poisson", ("gamma", 2, 1.5), {}, "dpois(y, theta)"),
}


def make(name: str, rows: int, seed: int = 0) -> dict[str, Any]:

    workload, rng = WORKLOADS[name], np.random.default_rng(seed)
    theta = getattr(rng, workload.prior[0])(*workload.prior[1:], rows)
    columns: dict[str, Any] = dict(workload.columns)
    for column, ends in columns.items():
        if isinstance(ends, tuple):
            columns[column] = (
                rng.integers(*ends, rows) if isinstance(ends[0], int) else rng.uniform(*ends, rows)
            )
    y = as_kernel(workload.kernel).sample(theta, rng, **columns)
    return {"y": y, "kernel": workload.kernel, **columns}


def mixsqp(name: str, data: dict[str, Any], grid: int) -> tuple[float, Any, Any]:
    """Seconds, atoms and weights. The time covers the likelihood matrix and the solve."""
    workload = WORKLOADS[name]
    estimates = data["y"] / data.get(workload.effort or "", 1)
    arrays = {key: values for key, values in data.items() if key != "kernel"}
    arrays["atoms"] = np.linspace(estimates.min(), estimates.max(), grid)
    with tempfile.TemporaryDirectory() as folder:
        for key, values in arrays.items():
            np.asarray(values, np.float64).tofile(Path(folder, key))
        Path(folder, "run.R").write_text(SCRIPT.replace("DENSITY", workload.density))
        subprocess.run(["Rscript", "run.R", *arrays], cwd=folder, check=True, capture_output=True)
        out = np.fromfile(Path(folder, "out"))
    return float(out[0]), arrays["atoms"], out[1:] / out[1:].sum()
