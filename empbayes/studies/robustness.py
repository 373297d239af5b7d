"""Wager's Theorem 2.6: under the wrong noise, the NLP converges to the true density's L2 projection."""

from itertools import product

import numpy as np
from scipy import stats
from scipy.optimize import nnls

import empbayes as eb
from empbayes._base.arrays import Array
from empbayes.studies.report import Report, panels
from empbayes.studies.run import Run

DEGREES = 3
NOISE = stats.t(DEGREES, scale=np.sqrt(1 - 2 / DEGREES))  # the variance assumed, but too sharp for the model
STEP = 0.1
GRID = np.arange(-30, 30, STEP)
ATOMS = np.arange(-12, 12, 0.02)
SUM_PENALTY = 1e3
FITS = {"NLP": "l2", "NPMLE": "likelihood"}


def study(run: Run) -> Report:
    sizes = run.size([100, 1000, 10_000, 100_000], [100, 1000])
    seeds = run.seeds(run.size(20, 2))
    prior = eb.simulate("discrete", 1).prior
    truth = NOISE.pdf(GRID[:, None] - prior.atoms) @ prior.weights
    projection = _projected(truth)

    curves: dict[tuple[str, int], list[Array]] = {key: [] for key in product(FITS, sizes)}
    for seed, rows in run.track(product(seeds, sizes)):
        rng = np.random.default_rng([seed, rows])
        y = rng.choice(prior.atoms, rows, p=prior.weights) + NOISE.rvs(rows, random_state=rng)
        for name, objective in FITS.items():
            curves[name, rows].append(eb.fit(y, se=1, objective=objective).density(GRID, se=1))

    def errors(name: str, target: Array) -> list[float]:
        return [_error(np.array(curves[name, rows]), target) for rows in sizes]

    series = {
        "NLP to projection": errors("NLP", projection),
        "NLP to truth": errors("NLP", truth),
        "NPMLE to projection": errors("NPMLE", projection),
        "NPMLE to truth": errors("NPMLE", truth),
    }
    floor = _error(projection, truth)

    figure, (left, right) = panels(f"Student-t noise on {DEGREES} degrees of freedom, fitted as normal", 1, 2)
    left.plot(GRID, truth, color="black", label="true density")
    left.plot(GRID, projection, color="0.75", linewidth=5, label="its projection")
    for name in FITS:
        left.plot(GRID, curves[name, sizes[-1]][0], linewidth=1, label=name)
    left.set(title=f"One run of {sizes[-1]:,} rows", xlim=(-7, 10), xlabel="y", ylabel="density")
    for (label, values), style in zip(series.items(), ["C0o-", "C0o--", "C1s-", "C1s--"], strict=True):
        right.loglog(sizes, values, style, markersize=4, label=label)
    right.axhline(floor, color="black", linestyle=":", label="projection to truth")
    right.set(title=f"Mean of {len(seeds)} runs", xlabel="rows", ylabel="integrated squared error")
    for panel in (left, right):
        panel.legend(fontsize="small")
    columns = {label.lower().replace(" ", "_"): values for label, values in series.items()}
    table = [
        {"rows": rows, **{name: values[i] for name, values in columns.items()}, "projection_to_truth": floor}
        for i, rows in enumerate(sizes)
    ]
    return Report(figure, table)


def _error(curves: Array, target: Array) -> float:
    return float(((curves - target) ** 2).sum(axis=-1).mean() * STEP)


def _projected(density: Array) -> Array:
    """The nearest mixture of unit normals, by least squares that share nothing with the library's solver."""
    bumps = stats.norm.pdf(GRID[:, None] - ATOMS)
    weights, _ = nnls(np.vstack([bumps, np.full(len(ATOMS), SUM_PENALTY)]), np.append(density, SUM_PENALTY))
    return np.asarray(bumps @ weights)
