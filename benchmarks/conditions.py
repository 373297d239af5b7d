"""Several conditions beside mashr and the oracle, on random studies with known truth.

python -m benchmarks.conditions studies [STUDIES [FIRST_SEED [KIND ...]]]    leave out mashr
python -m benchmarks.conditions mashr [STUDIES [FIRST_SEED [KIND ...]]]
python -m benchmarks.conditions correlation [STUDIES [FIRST_SEED]]
python -m benchmarks.conditions held_out FILE                                z-scores, a column a condition
"""

import itertools
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import empbayes as eb

RATE = 0.1
MASHR = """
suppressMessages(library(mashr))
setwd(commandArgs(TRUE)); set.seed(1)
read <- function(name) as.matrix(read.csv(name, header = FALSE))
write <- function(values, name) write.table(values, name, row.names = FALSE, col.names = FALSE)
y <- read("y.csv"); data <- mash_set_data(y, y * 0 + 1); began <- proc.time()[["elapsed"]]
strong <- get_significant_results(mash_1by1(data), 0.05)
strong <- head(strong, 2000); U <- cov_canonical(data)
if (length(strong) > ncol(y)) U <- c(U, cov_ed(data, cov_pca(data, min(5, ncol(y)), strong), strong))
m <- mash(data, U, verbose = FALSE)
write(proc.time()[["elapsed"]] - began, "seconds"); write(get_pm(m), "mean"); write(get_lfsr(m), "lfsr")
if (file.exists("new.csv")) {
  new <- read("new.csv"); write(mash_compute_vloglik(m, mash_set_data(new, new * 0 + 1)), "held_out")
}
"""


def mashr(y, new=None):
    """With canonical and data-driven covariances, under unit noise."""
    with tempfile.TemporaryDirectory() as folder:
        for name, values in {"y": y, "new": new}.items():
            if values is not None:
                np.savetxt(Path(folder, f"{name}.csv"), values, delimiter=",")
        Path(folder, "fit.R").write_text(MASHR)
        subprocess.run(["Rscript", Path(folder, "fit.R"), folder], capture_output=True, check=True)
        return {file.name: np.loadtxt(file) for file in Path(folder).iterdir() if not file.suffix}


def shared(rng, n, d):
    """In all conditions alike, nearly alike, in half of them, or in one."""
    size, own = rng.normal(size=(n, 1)), rng.normal(size=(n, d))
    forms = [size + 0 * own, 0.9 * size + 0.45 * own, size * (np.arange(d) < d // 2), size * np.eye(d)[0]]
    return np.choose(rng.choice(4, (n, 1), p=rng.dirichlet([3, 1, 1, 0.5])), forms)


def opposite(rng, n, d):
    signs = rng.choice([-1, 0, 1], (2, d), p=[0.4, 0.2, 0.4])
    return rng.normal(size=(n, 1)) * signs[rng.integers(2, size=n)]


def courses(rng, n, d):
    """A smooth curve that starts at some time, with no effect before."""
    times = np.linspace(0, 1, d)
    cov = np.exp(-(((times[:, None] - times) / rng.uniform(0.3, 1)) ** 2))
    return rng.multivariate_normal(np.zeros(d), cov, n) * (times >= rng.choice([0, 0.3, 0.6], (n, 1)))


def blocks(rng, n, d):
    count = rng.integers(2, 5)
    sizes = rng.normal(size=(n, count)) * (rng.random((n, count)) < 0.5)
    return sizes[:, np.arange(d) % count]


def independent(rng, n, d):
    return rng.normal(size=(n, d)) * (rng.random((n, d)) < rng.choice([0.2, 0.5, 1]))


def patchy(rng, n, d):
    """One effect, in a different few conditions for each row."""
    return rng.normal(size=(n, 1)) * (rng.random((n, d)) < rng.uniform(0.5, 0.9))


KINDS = {make.__name__: make for make in (shared, opposite, courses, blocks, independent, patchy)}


def study(kind, seed, rows=(1000, 6000)):
    rng = np.random.default_rng([seed, *kind.encode()])
    n, d = (round(np.exp(rng.uniform(*np.log(limits)))) for limits in (rows, (4, 16)))
    theta = KINDS[kind](rng, n, d) * rng.uniform(1.2, 3) * (rng.random((n, 1)) < rng.uniform(0.1, 0.5))
    return theta + rng.normal(size=theta.shape), theta


def scored(theta, mean, lfsr):
    """Right calls, the share of calls that are false, and the squared error."""
    order = np.argsort(lfsr, axis=0)
    called = np.take_along_axis(lfsr, order, 0).cumsum(axis=0) <= RATE * np.arange(1, len(lfsr) + 1)[:, None]
    right = np.take_along_axis(np.sign(mean) == np.sign(theta), order, 0)[called]
    return right.sum(), (~right).sum() / max(len(right), 1), np.mean((mean - theta) ** 2)


def studies(count=8, first=0, *kinds, peer=False):
    print("| Effects | Cover | Right calls | False signs | Error | Seconds |", "and mashr's" * peer)
    for kind in kinds or KINDS:
        runs = []
        for seed in range(int(first), int(first) + int(count)):
            (y, theta), began = study(kind, seed), time.perf_counter()
            post = eb.denoise(y, se=1)
            run = [*scored(theta, post.mean, post.lfsr), time.perf_counter() - began]
            if peer:
                theirs = mashr(y)
                run += [*scored(theta, theirs["mean"], theirs["lfsr"]), theirs["seconds"]]
            low, high = post.interval(0.9)
            runs.append([np.mean((low <= theta) & (theta <= high)), *run])
        print(f"| {kind}", *(f"{value:.4g}" for value in np.mean(runs, axis=0)), sep=" | ", flush=True)


def correlation(count=20, first=0):
    print(
        "| Correlation | Real rows | Largest error: mean | Worst | Runs with calls | False signs | Noticed |"
    )
    for rho, share in itertools.product((0.3, 0.8), (0, 0.1)):
        runs = []
        for seed in range(int(first), int(first) + int(count)):
            rng = np.random.default_rng([seed, round(10 * rho), round(10 * share)])
            n, d = rng.integers(3000, 10_000), rng.integers(3, 11)
            corr = rho + (1 - rho) * np.eye(d)
            theta = shared(rng, n, d) * rng.uniform(1.2, 3) * (rng.random((n, 1)) < share)
            y = theta + rng.multivariate_normal(np.zeros(d), corr, n)
            post = eb.denoise(y, se=1, corr="estimate")
            noticed = "correlated" in eb.denoise(y, se=1, prior="isotropic").choice
            calls, false = (post.svalue <= RATE).any(), scored(theta, post.mean, post.lfsr)[1]
            runs.append([np.abs(post.noise_corr - corr).max(), calls, false, noticed])
        error, *rest = np.mean(runs, axis=0)
        cells = rho, share, error, np.max(runs, axis=0)[0], *rest
        print("|", " | ".join(f"{value:.3g}" for value in cells), "|", flush=True)


def held_out(file):
    """The mean log-likelihood of the odd rows, after learning from the even ones."""
    z = pd.read_csv(file).select_dtypes("number").to_numpy()
    ours, theirs = (
        eb.denoise(z[::2], se=1).apply(z[1::2], se=1).log_density,
        mashr(z[::2], z[1::2])["held_out"],
    )
    error = np.std(ours - theirs) / len(ours) ** 0.5
    print(
        f"{ours.mean():.2f} against mashr's {theirs.mean():.2f}; the difference has an error of {error:.2f}"
    )


if __name__ == "__main__":
    job, *arguments = sys.argv[1:]
    jobs = {"studies": studies, "mashr": partial(studies, peer=True), "correlation": correlation}
    (jobs | {"held_out": held_out})[job](*arguments)
