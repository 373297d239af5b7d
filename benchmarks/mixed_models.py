"""Long tables beside lme4: calibration on simulated studies, and speed.

python -m benchmarks.mixed_models calibration [STUDIES [FIRST_SEED]]
python -m benchmarks.mixed_models nuts [STUDIES [FIRST_SEED]]
python -m benchmarks.mixed_models speed [FOLDER with toenail.csv and contraception.csv]
"""

import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyro
import torch
from pyro.infer import MCMC, NUTS
from pyro.infer.autoguide import init_to_median
from scipy.special import expit

import empbayes as eb

FORMULA, COEFFICIENTS = "y ~ within + between + (1 | unit)", {"within": 0.5, "between": -0.3}
EFFECTS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.exponential(size=n) - 1,
    "two humps": lambda rng, n: rng.choice([-0.95, 0.95], n) + 0.3 * rng.normal(size=n),
}
FAMILIES = {"normal": "gaussian", "binomial": "binomial", "poisson": "poisson"}
LME4 = """
suppressMessages(library(lme4))
words <- commandArgs(TRUE)
for (file in words[-(1:2)]) {
  d <- read.csv(file); f <- as.formula(words[1]); seconds <- c()
  for (k in 1:(if (length(words) == 3 && nrow(d) < 1e4) 5 else 1)) seconds[k] <- system.time(
    m <- suppressWarnings(suppressMessages(if (words[2] == "gaussian") lmer(f, d) else glmer(f, d, words[2])))
  )[["elapsed"]]
  cat(median(seconds), coef(m)[[1]][, 1], "\\n")
}
"""


def lme4(formula, kernel, tables):
    """For each table, lme4's time and then each unit's intercept."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{k}.csv") for k in range(len(tables))]
        for table, file in zip(tables, files, strict=True):
            table.to_csv(file, index=False)
        Path(folder, "fit.R").write_text(LME4)
        words = ["Rscript", Path(folder, "fit.R"), formula, FAMILIES[kernel], *files]
        lines = subprocess.run(words, capture_output=True, text=True, check=True).stdout.splitlines()
    return [np.array(line.split(), float) for line in lines]


def study(rng, effects, kernel, units=None, each=None):
    """Both covariates are far from zero. One varies within a unit, and one only between units."""
    units = units or int(rng.integers(60, 250))
    owners = np.repeat(np.arange(units), each or rng.integers(2, 11, units))
    within, between = rng.normal(3, 1, len(owners)), rng.normal(2, 1, units)[owners]
    theta = (0.8 if kernel == "poisson" else 1.5) * EFFECTS[effects](rng, units) - 0.9
    u = theta[owners] + COEFFICIENTS["within"] * within + COEFFICIENTS["between"] * between
    draw = {
        "normal": rng.normal,
        "binomial": lambda u: rng.binomial(1, expit(u)),
        "poisson": lambda u: rng.poisson(np.exp(u + 1)),
    }
    table = pd.DataFrame({"y": draw[kernel](u), "within": within, "between": between, "unit": owners})
    return table, theta + (kernel == "poisson")


def covered(shared):
    return [shared.low[name] <= value <= shared.high[name] for name, value in COEFFICIENTS.items()]


def calibration(studies=400, first=0):
    """`fit` takes longest to find its intervals, so it gets one study in five."""
    print("| Effects | Units | `denoise`'s coefficients | `fit`'s | Error over lme4's |", *FAMILIES)
    for effects in EFFECTS:
        runs, fits, errors = [], [], np.zeros((len(FAMILIES), 2))
        for index, kernel in enumerate(FAMILIES):
            seeds = range(int(first) + index, int(first) + int(studies), len(FAMILIES))
            drawn = [
                study(np.random.default_rng([seed, *effects.encode()]), effects, kernel) for seed in seeds
            ]
            for (table, theta), theirs in zip(
                drawn, lme4(FORMULA, kernel, [t for t, _ in drawn]), strict=True
            ):
                post = eb.denoise(FORMULA, data=table, kernel=kernel)
                low, high = post.interval(0.9)
                runs.append([np.mean((low <= theta) & (theta <= high)), *covered(post.shared)])
                errors[index] += [np.mean((means - theta) ** 2) for means in (post.mean, theirs[1:])]
                if len(runs) % 5 == 0:
                    fits.append(covered(eb.fit(FORMULA, data=table, kernel=kernel).shared))
        (units, *ours), each = np.mean(runs, axis=0), errors[:, 0] / errors[:, 1]
        cells = [units], ours, np.mean(fits, axis=0), [np.divide(*errors.sum(axis=0))], each
        print(
            "|",
            effects,
            *("| " + ", ".join(f"{value:.3f}" for value in cell) for cell in cells),
            "|",
            flush=True,
        )


def nuts(studies=40, first=0):
    """The prior is centred on the units' raw means, which know nothing of the coefficients."""
    torch.set_default_dtype(torch.float64)
    runs = []
    for seed in range(int(first), int(first) + int(studies)):
        table = study(np.random.default_rng(seed), ["skewed", "two humps"][seed % 2], "normal", 80, 4)[0]
        x, y = torch.tensor(table[[*COEFFICIENTS]].to_numpy()), torch.tensor(table.y.to_numpy())
        like = eb.denoise("y", unit="unit", se=1, data=table, prior="smooth", null=None).prior
        pyro.set_rng_seed(seed)
        sampler = NUTS(
            partial(regression, like, x, y, table.unit),
            full_mass=True,
            max_tree_depth=6,
            init_strategy=init_to_median,
        )
        chain = MCMC(sampler, 150, 150, disable_progbar=True)
        chain.run()
        low, high = np.quantile(chain.get_samples()["beta"], [0.05, 0.95], axis=0)
        runs.append((low < [*COEFFICIENTS.values()]) & (high > [*COEFFICIENTS.values()]))
        print(len(runs), "studies; covered, within and between:", np.mean(runs, axis=0).round(3), flush=True)


def regression(like, x, y, unit):
    beta = pyro.sample("beta", pyro.distributions.Normal(0.0, 5.0).expand([2]).to_event(1))
    g = eb.pyro.sample_prior("g", like, components=2)
    eb.pyro.observe("theta", g, y, se=1.0, shift=(x - x.mean(dim=0)) @ beta, unit=unit)


def timed(formula, table, calls):
    times = []
    for _ in range(calls):
        began = time.perf_counter()
        eb.fit(formula, data=table, kernel="binomial")
        times.append(time.perf_counter() - began)
    return np.median(times)


def speed(folder=None):
    real = {
        "toenail": "severe ~ terbinafine * month + (1 | patient)",
        "contraception": "use ~ I(age / 10) + I((age / 10)^2) + urban + factor(children) + (1 | district)",
    }
    jobs = {name: (f, pd.read_csv(Path(folder, f"{name}.csv"))) for name, f in real.items()} if folder else {}
    rng = np.random.default_rng(0)
    jobs["10,000 units of 8"] = FORMULA, study(rng, "skewed", "binomial", 10_000, 8)[0]
    print("| Table | `fit` | `glmer` | Speed-up |\n|---|--:|--:|--:|")
    for name, (formula, table) in jobs.items():
        ours, theirs = timed(formula, table, 5), lme4(formula, "binomial", [table])[0][0]
        print(f"| {name} | {ours:.2f} s | {theirs:.2f} s | {theirs / ours:.1f}x |", flush=True)
    seconds = timed(FORMULA, study(rng, "skewed", "binomial", 125_000, 8)[0], 1)
    print(
        f"| 125,000 units of 8 | {seconds:.1f} s, in "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB | | |"
    )


if __name__ == "__main__":
    {"calibration": calibration, "nuts": nuts, "speed": speed}[sys.argv[1]](*sys.argv[2:])
