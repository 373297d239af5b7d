"""Wager's remark (2013, section 1) that the NLP's prior is as good as a kernel deconvolution estimate.

One estimate is atoms and the other a signed density, so both are judged by ∫ |estimated − true distribution
function|, which between priors is the 1-Wasserstein distance. The kernel estimate divides the empirical
characteristic function by the noise's, under the taper and cut-off that the truth shows to be best.
The NLP has no such tuning, so it is also shown with its own characteristic function filtered the same way.
"""

from itertools import product

import numpy as np

import empbayes as eb
from empbayes._base.arrays import Array
from empbayes.studies.report import Report, panels
from empbayes.studies.run import Run

ROWS = 2000
PRIORS = {"spike_uniform": 12, "triangle": 6}  # how far from zero each is drawn
STEP, FREQUENCY_STEP = 0.02, 0.05
GRID = np.arange(-16, 16, STEP) + STEP / 2
FREQUENCIES = np.arange(0, 12, FREQUENCY_STEP) + FREQUENCY_STEP / 2
CUTOFFS = np.geomspace(0.5, 12, 60)
TAPERS = {"sinc": 0, "(1-t^2)^3": 3}  # the power of 1 − t²


def study(run: Run) -> Report:
    seeds = run.seeds(run.size(50, 2))
    title = f"The prior's distribution function: {len(seeds)} runs of {ROWS:,} rows"
    figure, axes = panels(title, len(PRIORS), 4, sharey=True)
    table = []
    for row, (prior, reach) in zip(axes, PRIORS.items(), strict=True):
        samples = [eb.simulate(prior, ROWS, seed=seed) for seed in seeds]
        truth = _distribution(samples[0].prior)
        exact, binned, spectra, deconvolved = [], [], [], []
        for sample in run.track(samples):
            nlp = eb.fit(sample.y, se=1, objective="l2").prior
            exact.append(_distribution(nlp))
            binned.append(_distribution(eb.fit(sample.y, se=1, objective="l2", backend="cvxpy").prior))
            spectra.append(_waves(nlp.atoms) @ nlp.weights)
            deconvolved.append(_waves(sample.y).mean(axis=1) * np.exp(FREQUENCIES**2 / 2))
        estimates = [
            ("NLP", np.array(exact)),
            ("NLP by the paper's binned QP", np.array(binned)),
            _best_filtered("NLP", np.array(spectra), truth),
            _best_filtered("kernel", np.array(deconvolved), truth),
        ]
        for panel, (name, curves) in zip(row, estimates, strict=True):
            errors = _errors(curves, truth)
            table.append(
                {
                    "prior": prior,
                    "estimator": name,
                    "mean_w1": float(errors.mean()),
                    "its_se": float(errors.std(ddof=1) / np.sqrt(len(errors))),
                    "negative_mass": float(np.maximum(-np.diff(curves), 0).sum(axis=1).mean()),
                }
            )
            panel.plot(GRID, curves.T, color="C0", alpha=0.25, linewidth=0.7)
            panel.plot(GRID, truth, color="black", linewidth=1.5, label=f"true: {prior}")
            panel.set(title=name, xlim=(-reach, reach), xlabel="θ")
        row[0].legend(loc="upper left")
    return Report(figure, table)


def _distribution(prior: eb.DiscretePrior) -> Array:
    return np.asarray((prior.atoms <= GRID[:, None]) @ prior.weights)


def _errors(curves: Array, truth: Array) -> Array:
    return np.asarray(np.abs(curves - truth).sum(axis=1) * STEP)


def _waves(points: Array) -> Array:
    return np.asarray(np.exp(1j * np.outer(FREQUENCIES, points)))


def _best_filtered(name: str, spectra: Array, truth: Array) -> tuple[str, Array]:
    """Each run's distribution function, by Gil-Pelaez inversion of its characteristic function."""
    waves = _waves(-GRID) * (FREQUENCY_STEP / np.pi / FREQUENCIES[:, None])

    def curves(taper: str, cutoff: float) -> Array:
        kept = np.searchsorted(FREQUENCIES, cutoff)
        weights = (1 - (FREQUENCIES[:kept] / cutoff) ** 2) ** TAPERS[taper]
        return np.asarray(0.5 - (spectra[:, :kept] * weights @ waves[:kept]).imag)

    taper, cutoff = min(product(TAPERS, CUTOFFS), key=lambda pair: _errors(curves(*pair), truth).mean())
    return f"{name}, {taper} to frequency {cutoff:.1f}", curves(taper, cutoff)
