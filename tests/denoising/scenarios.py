"""Random studies with known truth, mostly of two features at once. Run this file for a table over many seeds.

python tests/denoising/scenarios.py [KIND ...] [--first 0] [-n 20]
"""

import argparse
import time
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import empbayes as eb

KINDS = {}


class Study(NamedTuple):
    arguments: dict
    theta: np.ndarray
    raw: np.ndarray


def kind(make):
    KINDS[make.__name__] = make
    return make


def between(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def rows(rng, low=1000, high=6000):
    return int(between(rng, low, high))


def bend(rng, x):
    """From 0 to 1: a line, a corner, a step or a hump in x's rank."""
    rank = stats.rankdata(rng.choice([-1, 1]) * x) / len(x)
    cut = rng.uniform(0.3, 0.7)
    shapes = rank, (rank - cut).clip(0) / (1 - cut), 1.0 * (rank > cut), 4 * rank * (1 - rank)
    return shapes[rng.integers(4)]


def residuals(rng, n):
    draws = rng.normal(size=n), rng.laplace(0, 0.7, n), rng.gamma(2, 0.7, n) - 1.4, rng.uniform(-1.7, 1.7, n)
    return draws[rng.integers(4)]


def following(rng, x):
    """Values whose location, scale or null share follows x."""
    level, tau = bend(rng, x), residuals(rng, len(x))
    real = rng.random(len(x)) < 0.03 + rng.uniform(0.4, 0.8) * level
    return [rng.uniform(1.5, 4) * level + 0.7 * tau, (0.3 + 3 * level) * tau, 3 * real * tau][rng.integers(3)]


def sparse(rng, n):
    return between(rng, 1.5, 4) * residuals(rng, n) * (rng.random(n) < rng.choice([0.1, 0.4, 1]))


def normal(rng, theta, se, **arguments):
    y = rng.normal(theta, se)
    return Study({"y": y, "se": se, **arguments}, theta, y)


def with_df(rng, study):
    df, se = rng.choice([3, 5, 10]), study.arguments["se"]
    study.arguments.update(df=df, se=se * np.sqrt(rng.chisquare(df, se.shape) / df))
    return study


@kind
def small_effects(rng):
    n = rows(rng)
    return normal(
        rng, np.where(rng.random(n) < 0.1, 3, rng.uniform(0.1, 0.4)) * rng.normal(size=n), np.ones(n)
    )


@kind
def idle_covariate(rng):
    n = rows(rng)
    covariates = {"x": rng.normal(size=n), "g": rng.choice([*"abcde"], n)}
    return normal(rng, sparse(rng, n), rng.lognormal(0, 0.7, n), covariates=covariates)


@kind
def link_and_covariate(rng):
    se, x = rng.lognormal(0, 0.7, n := rows(rng, 2000)), rng.normal(size=n)
    return normal(rng, 2 * bend(rng, se) + following(rng, x), se, covariates=x)


@kind
def link_and_df(rng):
    se = rng.lognormal(0, 0.9, rows(rng, 2000))
    return with_df(rng, normal(rng, following(rng, se), se))


@kind
def covariate_and_df(rng):
    x = rng.normal(size=rows(rng, 2000))
    se = np.exp(-0.4 * x + 0.2 * rng.normal(size=len(x)))
    return with_df(rng, normal(rng, following(rng, x), se, covariates=x))


@kind
def covariate_and_bounds(rng):
    x = rng.normal(size=rows(rng))
    theta = rng.gamma(4, 0.25, len(x)) * (0.5 + 3 * bend(rng, x))
    return normal(rng, theta, np.ones(len(x)), covariates=x, bounds=(0, None), null=None)


@kind
def nulls_on_a_bound(rng):
    x = rng.normal(size=rows(rng, 200, 3000))
    theta = rng.gamma(4, 0.8, len(x)) * (rng.random(len(x)) < 0.05 + 0.8 * bend(rng, x))
    return normal(rng, theta, np.ones(len(x)), covariates=x, bounds=(0, None))


@kind
def covariate_and_laplace(rng):
    x = rng.normal(size=rows(rng))
    y = rng.laplace(theta := following(rng, x), 0.5**0.5)
    return Study({"y": y, "se": 1.0, "kernel": "laplace", "covariates": x}, theta, y)


@kind
def covariate_and_copies(rng):
    run = np.repeat(np.arange(runs := rows(rng, 200, 600)), rng.geometric(0.1, runs))
    x = rng.normal(size=runs)
    y = rng.normal(theta := following(rng, x))[run] + 0.02 * rng.normal(size=len(run))
    return Study({"y": y, "se": 1.0, "covariates": x[run]}, theta[run], y)


@kind
def covariate_and_skew(rng):
    x, count = rng.normal(size=rows(rng, 500, 2000)), rows(rng, 60, 200)
    theta = 20 * np.exp(0.3 * bend(rng, x) + 0.1 * rng.normal(size=len(x)))
    values = rng.exponential(theta, (count, len(x)))
    return Study({"y": values.mean(0), "se": stats.sem(values), "covariates": x}, theta, values.mean(0))


@kind
def covariate_and_variances(rng):
    x, df = rng.normal(size=rows(rng)), rng.choice([3, 8])
    theta = np.exp(1.5 * bend(rng, x) + 0.4 * rng.normal(size=len(x)))
    y = theta * rng.chisquare(df, len(x)) / df
    return Study({"y": y, "kernel": "chi_square", "df": df, "covariates": x}, theta, y)


@kind
def covariate_and_zeros(rng):
    """Counts, of which some cannot be anything but zero."""
    x, exposure = rng.normal(size=(n := rows(rng))), rng.lognormal(2, 0.7, n)
    theta = rng.gamma(5, 0.1, n) * np.exp(bend(rng, x)) * (rng.random(n) < rng.uniform(0.4, 0.8))
    y = rng.poisson(theta * exposure)
    return Study({"y": y, "kernel": "poisson", "exposure": exposure, "covariates": x}, theta, y / exposure)


@kind
def covariate_and_rare_events(rng):
    x = rng.normal(size=rows(rng, 10_000, 40_000))
    theta = rng.gamma(3, 1 / 3, len(x)) * np.exp(2 * bend(rng, x))
    y = rng.poisson(theta := theta * between(rng, 100, 1000) / theta.sum())
    return Study({"y": y, "kernel": "poisson", "covariates": x}, theta, 1.0 * y)


@kind
def covariate_and_vectors(rng):
    x = rng.normal(size=rows(rng, 500, 2000))
    theta = np.outer(2 * bend(rng, x), [1, -1]) + residuals(rng, len(x))[:, None] * [1, 0.7]
    return normal(rng, theta + 0.4 * rng.normal(size=theta.shape), np.ones(theta.shape), covariates=x)


@kind
def many_groups(rng):
    group = rng.integers(count := rows(rng, 20, 800), size=(n := rows(rng)))
    theta = 1.5 * rng.normal(size=count)[group] + 0.7 * residuals(rng, n)
    return normal(rng, theta, np.ones(n), covariates=np.char.add("g", group.astype(str)))


@kind
def few_rows_with_link(rng):
    se = rng.lognormal(0, 0.8, rows(rng, 60, 500))
    return normal(rng, following(rng, se), se)


@kind
def few_rows_with_covariate(rng):
    x = rng.normal(size=rows(rng, 60, 500))
    return normal(rng, following(rng, x), np.ones(len(x)), covariates=x)


@kind
def few_trials(rng):
    trials = np.ceil(np.exp(rng.uniform(0, 6, rows(rng))))
    mean = special.expit(-1.5 + bend(rng, trials))
    y = rng.binomial(trials.astype(int), theta := rng.beta(100 * mean, 100 * (1 - mean)))
    return Study({"y": y, "kernel": "binomial", "trials": trials}, theta, y / trials)


def figures(name, seed):
    study = KINDS[name](np.random.default_rng([seed, *name.encode()]))
    post, theta = eb.denoise(**study.arguments), study.theta
    low, high = post.interval(0.9)
    found = {
        "coverage": np.mean((low <= theta) & (theta <= high)),
        "error": np.mean((post.mean - theta) ** 2) / np.mean((study.raw - theta) ** 2),
        "calls": 0,
        "false": 0,
        "incoherent": 0,
    }
    if post.has_null:
        called, (low, high) = post.svalue <= 0.1, post.interval(0.95)
        found["calls"], found["false"] = called.sum(), (called & (np.sign(post.mean) != np.sign(theta))).sum()
        found["incoherent"] = (((low > 0) | (high < 0)) & (post.lfsr > 0.25)).sum()
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("-n", type=int, default=20)
    given = parser.parse_args()
    print(f"{'':26}coverage  worst (seed)  error/raw  worst  false signs  incoherent  seconds")
    for name in given.kinds or KINDS:
        began, runs = time.perf_counter(), [figures(name, given.first + k) for k in range(given.n)]
        cover, error, calls, false, incoherent = (np.array([run[key] for run in runs]) for key in runs[0])
        print(
            f"{name:26}{cover.mean():8.3f}{cover.min():7.3f}{given.first + cover.argmin():7}"
            f"{np.median(error):11.3f}{error.max():7.3f}{np.mean(false / np.maximum(calls, 1)):13.3f}"
            f"{incoherent.sum():12}{time.perf_counter() - began:9.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
