"""Wager (2013), Tables 1 and 2: four estimates of the density of y, over repeated samples."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

import empbayes as eb
from empbayes._base.arrays import Array
from empbayes.studies.report import Report, panels
from empbayes.studies.rivals import Density, gaussian_mixture, poisson_regression
from empbayes.studies.run import Run

ROWS = 2000
STEP = 0.05
TAIL = 1e-3  # the true mass of the two tails together

ESTIMATORS: dict[str, Callable[[Array, np.random.Generator], Density]] = {
    "NLP": lambda y, rng: partial(eb.fit(y, se=1, objective="l2").density, se=1),
    "NPMLE": lambda y, rng: partial(eb.fit(y, se=1).density, se=1),
    "Gaussian mixture": gaussian_mixture,
    "Poisson regression": lambda y, rng: poisson_regression(y),
}


def table1(run: Run) -> Report:
    return _compare(run, "spike_uniform", "Half at 0, half uniform on [−10, 10]")


def table2(run: Run) -> Report:
    return _compare(run, "triangle", "Triangle prior on [−4, 4]")


def _compare(run: Run, prior: str, title: str) -> Report:
    samples = [eb.simulate(prior, ROWS, seed=seed) for seed in run.seeds(run.size(50, 2))]
    reach = samples[0].prior.atoms.max()
    grid = np.arange(-3 * reach, 3 * reach, STEP)
    truth = samples[0].density(grid, se=1)
    below = np.cumsum(truth) * STEP
    tails = np.minimum(below, 1 - below) < TAIL / 2

    rng = np.random.default_rng(run.seed)
    curves: dict[str, list[Array]] = {name: [] for name in ESTIMATORS}
    seconds: dict[str, list[float]] = {name: [] for name in ESTIMATORS}
    for sample in run.track(samples):
        for name, estimator in ESTIMATORS.items():
            start = time.perf_counter()
            density = estimator(sample.y, rng)
            seconds[name].append(time.perf_counter() - start)
            curves[name].append(density(grid))

    figure, axes = panels(f"{title}: {len(samples)} runs of {ROWS:,} rows", 2, 2, sharex=True, sharey=True)
    table = []
    for panel, name in zip(axes.flat, ESTIMATORS, strict=True):
        fitted = np.array(curves[name])
        errors = ((fitted - truth) ** 2).sum(axis=1) * STEP
        table.append(
            {
                "estimator": name,
                "mean_ise": float(errors.mean()),
                "its_se": float(errors.std(ddof=1) / np.sqrt(len(errors))),
                "tail_mass_ratio": float(np.median(fitted[:, tails].sum(axis=1)) / truth[tails].sum()),
                "median_seconds": float(np.median(seconds[name])),
            }
        )
        panel.semilogy(grid, fitted.T, color="C0", alpha=0.3, linewidth=0.7)
        panel.semilogy(grid, truth, color="black", linewidth=2, label="true density")
        panel.set(title=name, xlim=(-reach - 4, reach + 4), ylim=(1e-5, 0.5), xlabel="y", ylabel="density")
        panel.label_outer()
    axes[0, 0].legend(loc="lower center")
    return Report(figure, table)
