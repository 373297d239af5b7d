"""One coordinate's location and scale, under the working model y ~ N(m(x), s(x)² + se²).

Only the first two moments are assumed. m is a regression of y, and log s² one of its Fisher scores. Where the
residuals are far from normal, m is then refined.
"""

from typing import NamedTuple

import numpy as np

from empbayes._base.arrays import Array
from empbayes.denoising.covariates.regression import Sweeps
from empbayes.denoising.covariates.sharpening import Shape
from empbayes.priors.terms import Design, Terms
from empbayes.priors.trend import Regression, Trend

MOST_SWEEPS, FEWEST_TO_SHARPEN = 25, 50
# Nats that a term must gain. A false slope in the scale does more harm than one in the location.
LOCATION_TOLL, SCALE_TOLL = 1.5, 3.0


class Looks(NamedTuple):
    """One coordinate of some rows, all observed."""

    y: Array
    se: Array
    weights: Array


class Form(NamedTuple):
    about: float | None  # a fixed location, or None to learn it
    stretches: bool  # whether the scale may vary
    forced: bool  # whether the noise level must be used


def fit_trend(terms: Terms, design: Design, looks: Looks, form: Form) -> tuple[Trend, Array]:
    """The trend, and each row's location and scale as learned without that row."""
    centre = float(np.median(looks.y)) if form.about is None else form.about
    unit = float(np.median(np.hypot(looks.y - centre, looks.se)))
    y, noise, weights = (looks.y - centre) / unit, (looks.se / unit) ** 2, looks.weights
    # No variance can be told from zero if it is below its own standard error.
    least: float = float(weights @ np.maximum(noise, np.quantile(noise, 0.05)) ** -2.0 / 2) ** -0.5
    limits = float(np.log(max(least, 1e-12))), float(np.log(max(least, 1) + (y**2).max()))
    means = Sweeps(terms, design, weights, LOCATION_TOLL, form.forced)
    toll = SCALE_TOLL if form.stretches else np.inf
    scales = Sweeps(terms, design, weights, toll, form.forced and form.about is not None)
    level = np.full(len(y), np.log(max(working_variance(y, noise, weights), least)))
    location, fitted, inflation = None, np.zeros(len(y)), np.ones(len(y))
    for _ in range(MOST_SWEEPS):
        variance, before = np.exp(level), fitted
        if form.about is None:
            location = means.sweep(y, (variance + noise) * inflation)
        fitted, unsure = means.left_out
        total = variance + noise + unsure
        squares = (y - fitted) ** 2 / total
        inflation = np.maximum(squares / outlying(squares), 1)
        share, excess = np.maximum(variance / total, 1e-30), squares / inflation - 1
        # Heavy tails make the scores noisier than a normal's, and so the evidence for a slope weaker.
        dispersion = max(np.average(excess**2, weights=weights * share**2), 2)
        log_variance = scales.sweep(level + excess / share, dispersion / share**2)
        step = (log_variance.predict(design)[0].clip(*limits) - level).clip(-1.5, 1.5)
        level += 0.8 * step
        if np.mean((share * step) ** 2 + (fitted - before) ** 2 / total) < 2e-5:
            break
    # Scores are a fair guide only near the truth, which small groups are not.
    if location is not None and len(y) >= FEWEST_TO_SHARPEN and np.mean(unsure / total) < 0.1:
        location = _sharpened(means, y, noise, np.exp(level), weights) or location
    trend = Trend(terms, centre, unit, location, log_variance, limits)
    return trend, trend.joined(means.left_out, scales.left_out)


def _sharpened(means: Sweeps, y: Array, noise: Array, variance: Array, weights: Array) -> Regression | None:
    """The location again, by Fisher scoring under the residuals' own shape. None if that is about normal."""
    location, shape, scale = None, None, np.sqrt(variance)
    for _ in range(8):
        fitted, unsure = means.left_out
        rows = (y - fitted) / scale, (noise + unsure) / variance, weights
        shape = shape or Shape.start(rows[0])
        shape.improve(*rows)
        if location is None and not shape.pays(*rows):
            break
        scores, information = shape.scores(*rows)
        location = means.sweep(fitted + scale * scores / information, variance / information)
        if np.average((means.left_out[0] - fitted) ** 2 / unsure, weights=weights) < 0.03:
            break
    return location


def outlying(squares: Array) -> float:
    """The squared z-score beyond which a row counts for no more. It is high, to spare sparse effects."""
    rank = max(len(squares) - 2 - len(squares) // 200, 0)
    return float(max(16, np.partition(squares, rank)[rank]))


def working_variance(residuals: Array, noise: Array, weights: Array) -> float:
    """The one variance that, added to each row's noise, fits the residuals."""
    variance = float(np.median(residuals**2))
    for _ in range(6):
        total = variance + noise
        squares = residuals**2 / total
        excess = np.minimum(squares, outlying(squares)) * total - noise
        variance = max(np.average(excess, weights=weights * (total.min() / total) ** 2), variance / 10)
    return variance
