"""The population's intervals, `select` and `fit.confidence`, on random studies with known truth.

python -m benchmarks.decisions population [STUDIES [FIRST_SEED]]
python -m benchmarks.decisions metafor [STUDIES [FIRST_SEED]]
python -m benchmarks.decisions confidence [STUDIES [FIRST_SEED]]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats

import empbayes as eb

SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "heavy tails": lambda rng, n: rng.standard_t(5, n) / 1.3,
    "skewed": lambda rng, n: rng.gamma(2, size=n) / 1.4 - 1,
    "two humps": lambda rng, n: rng.choice([-1, 1], n) + 0.2 * rng.normal(size=n),
    "mostly zero": lambda rng, n: rng.normal(0.5, 1.5, n) * (rng.random(n) < 0.3),
    "three points": lambda rng, n: rng.choice([-1.0, 0.3, 1.5], n),
}
METAFOR = """
suppressMessages(library(metafor))
for (file in commandArgs(TRUE)) {
  d <- read.csv(file, header = FALSE)
  m <- rma(d[[1]], sei = d[[2]], level = 90, control = list(stepadj = 0.5, maxiter = 999))
  cat(m$ci.lb, m$ci.ub, confint(m, level = 90)$random["tau", 2:3], "\\n")
}
"""


def study(shape, seed, rows=(30, 10_000)):
    """y, its errors, its true values, and a million more values from their distribution."""
    rng = np.random.default_rng([seed, *shape.encode()])
    n, scale = (np.exp(rng.uniform(*np.log(limits))) for limits in (rows, (0.7, 4)))
    theta, se = scale * SHAPES[shape](rng, round(n)), rng.lognormal(0, rng.choice([0, 0.3, 0.6]), round(n))
    return rng.normal(theta, se), se, theta, scale * SHAPES[shape](rng, 1_000_000)


def holds(interval, value):
    return interval[-2] <= value <= interval[-1]


def show(name, values):
    print("|", name, "|", " | ".join(f"{value:.3f}" for value in values), "|", flush=True)


def population(count=50, first=0):
    print("| True values | Mean | Sd | Tail share | Total | False among `above=` | Among `top=` |")
    every = []
    for shape in SHAPES:
        for seed in range(int(first), int(first) + int(count)):
            y, se, theta, many = study(shape, seed)
            post, chosen = eb.denoise(y, se=se), y > np.quantile(y, 0.8)
            bar, whole = [0, 0.5, 1][seed % 3] * many.std(), post.population
            found = whole.mean(), whole.sd(), whole.prob(above=bar), post.total(chosen)
            truths = many.mean(), many.std(), (many > bar).mean(), theta[chosen].sum()
            wrong = theta <= bar, theta < np.sort(theta)[-round(0.1 * len(y))]
            picks = post.select(above=bar), post.select(top=0.1)
            rates = [
                (each & pick).sum() / max(pick.sum(), 1) for each, pick in zip(wrong, picks, strict=True)
            ]
            every.append([*map(holds, found, truths, strict=True), *rates])
        show(shape, np.mean(every[-int(count) :], axis=0))
    show("all", np.mean(every, axis=0))


def metafor(count=100, first=0):
    print("| Rows | Mean covered | Sd covered | metafor's | | Width over metafor's: mean | Sd |")
    for rows in (5, 30), (30, 300):
        drawn = [study("normal", seed, rows) for seed in range(int(first), int(first) + int(count))]
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, f"{k}.csv") for k in range(len(drawn))]
            for file, (y, se, *_) in zip(files, drawn, strict=True):
                np.savetxt(file, np.column_stack([y, se]), delimiter=",")
            Path(folder, "fit.R").write_text(METAFOR)
            words = ["Rscript", Path(folder, "fit.R"), *files]
            lines = subprocess.run(words, capture_output=True, text=True, check=True).stdout.splitlines()
        covers, widths = [], []
        for (y, se, _, many), line in zip(drawn, lines, strict=True):
            whole = eb.denoise(y, se=se).population
            ends = np.vstack([whole.mean()[1:], whole.sd()[1:], np.array(line.split(), float).reshape(2, 2)])
            covers.append([*map(holds, ends, [many.mean(), many.std()] * 2, strict=True)])
            widths.append(np.diff(ends)[:, 0] * len(y) ** 0.5 / np.hypot(many.std(), 1))
        widths = np.mean(widths, axis=0)
        show(f"{rows[0]} to {rows[1]}", [*np.mean(covers, axis=0), *(widths[:2] / widths[2:])])


def confidence(count=50, first=0):
    print("| True values | Tail share | Posterior mean at y = 2 | Chance of a positive value at y = 1 |")
    for shape in SHAPES:
        runs = []
        for seed in range(int(first), int(first) + int(count)):
            y, se, _, many = study(shape, seed)
            fit, many = eb.fit(y, se=se), many[:200_000]
            found = [fit.confidence(lambda theta: theta > 1)]
            truths = [(many > 1).mean()]
            for function, value in (lambda theta: theta, 2), (lambda theta: theta > 0, 1):
                found.append(fit.confidence(function, given={"y": value, "se": 1}))
                truths.append(np.average(function(many), weights=stats.norm.pdf(value - many)))
            runs.append([*map(holds, found, truths, strict=True)])
        show(shape, np.mean(runs, axis=0))


if __name__ == "__main__":
    {"population": population, "metafor": metafor, "confidence": confidence}[sys.argv[1]](*sys.argv[2:])
