"""From a noisy estimate of the true values' covariance to one that predicts new rows well.

The estimate plus the typical noise is treated as a sample covariance. It is whitened by a diagonal fit plus
that noise, and its eigenvalues are shrunk: those above the Marchenko–Pastur edge by the spiked model's
formulas (Donoho, Gavish and Johnstone 2018), or all of them by Ledoit and Wolf's (2022) rule.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from empbayes._base.arrays import Array

type Form = Literal["isotropic", "diagonal", "factors", "full"]

ROUNDS = 25  # the most alternations between the factors and the variances
MARGIN = 1.5  # Tracy–Widom units above the edge, which noise alone passes about one time in a hundred
MOST_COORDINATES_PER_ROW = 0.7  # for a full covariance; beyond it only factors can be learned


class Estimate(NamedTuple):
    cov: Array  # unbiased, so perhaps not positive definite
    noise: Array  # (d, d): the typical noise
    rows: float  # the effective number of rows for a covariance
    rows_each: Array  # (d,): the effective number for each variance
    total: float  # the effective number for a mean


class _Spectrum(NamedTuple):
    """The estimate plus the noise is loadings diag(values) loadingsᵀ, largest first."""

    values: Array
    loadings: Array
    duals: Array  # the inverse transpose of the loadings
    rank: int  # how many eigenvalues are above the noise


def shrunk(estimate: Estimate, form: Form, start: Array) -> tuple[Array, Array]:
    """Variances and factors. The search for the variances begins at `start`."""
    variances, dimension = start, len(start)
    for _ in range(ROUNDS):
        spectrum = _spectrum(estimate, variances, form in ("factors", "full"))
        before, variances = variances, _variances(estimate, spectrum, variances, form == "isotropic")
        if (
            np.abs(variances - before) < 0.1 * estimate.rows**-0.5 * (before + estimate.noise.diagonal())
        ).all():
            break
    values, loadings, duals, rank = spectrum
    ratio = dimension / estimate.rows
    if form == "full" and dimension < MOST_COORDINATES_PER_ROW * min(estimate.rows, estimate.total - 1):
        whitened = np.diag(_quadratic_inverse(values, ratio)) - duals.T @ estimate.noise @ duals
        values, vectors = np.linalg.eigh(whitened)
        values = _positive(values, np.full(dimension, 1 / estimate.rows))
        least = (estimate.rows * dimension) ** -0.5 / np.linalg.inv(estimate.noise).diagonal()
        return least, loadings @ vectors * np.sqrt(values)
    shifted = values[:rank] + 1 - ratio
    spikes = (shifted + np.sqrt(np.maximum(shifted**2 - 4 * values[:rank], 0))) / 2 - 1
    aligned = np.maximum(1 - ratio / spikes**2, 0) / (1 + ratio / spikes)
    # What a factor's direction misses is still true variance, spread over all other directions.
    missed = spikes @ (1 - aligned) / (dimension - rank) * (before + estimate.noise.diagonal())
    return variances + missed, loadings[:, :rank] * np.sqrt(spikes * aligned)


def _spectrum(estimate: Estimate, variances: Array, with_factors: bool) -> _Spectrum:
    lower = np.linalg.cholesky(estimate.noise + np.diag(variances))
    scales = lower.diagonal()
    unit = lower / scales[:, None]
    whiten = np.linalg.inv(unit) / scales
    values, vectors = np.linalg.eigh(whiten @ (estimate.cov + estimate.noise) @ whiten.T)
    dimension, rows = len(values), estimate.rows
    root = math.sqrt(dimension / rows)
    edge = 1 + 2 * root + dimension / min(rows, estimate.total)
    edge += MARGIN * (1 + root) * (rows**-0.5 + dimension**-0.5) ** (1 / 3) / math.sqrt(rows)
    rank = min(int((values > edge).sum()), dimension - 1, int(estimate.total / 2)) * with_factors
    return _Spectrum(values[::-1], lower @ vectors[:, ::-1], whiten.T @ vectors[:, ::-1], rank)


def _variances(estimate: Estimate, spectrum: _Spectrum, variances: Array, equal: bool) -> Array:
    """One Fisher scoring step on the variances that the factors leave, shrunk toward a common value."""
    rank = spectrum.rank
    rest = spectrum.duals[:, rank:]
    excess = spectrum.values[rank:] / (1 - rank / max(estimate.total, 1)) - 1
    precision = rest @ rest.T
    own = np.maximum(precision.diagonal(), 0.05 * (spectrum.duals**2).sum(axis=1))
    # Coordinates that the noise or the factors tie together share one step.
    tied = np.maximum((precision**2 / own / own[:, None]).sum(axis=1), 1)
    found = variances + (rest**2 @ excess) / (own**2 * tied)
    errors = np.sqrt(2 / estimate.rows_each) / own
    if equal:
        return _positive(*toward_common(found, errors / np.sqrt(tied), equal))
    unit = estimate.noise.diagonal()  # so that no answer depends on a coordinate's own unit
    return _positive(*toward_common(found / unit, errors / unit)) * unit


def _positive(values: Array, unsure: Array) -> Array:
    """Approximate the mean of a normal truncated at zero, so that an uncertain variance stays positive."""
    values = np.maximum(values, -3 * np.sqrt(unsure))
    return np.asarray((values + np.sqrt(values**2 + 2 * unsure)) / 2)


def toward_common(values: Array, errors: Array, equal: bool = False) -> tuple[Array, Array]:
    """James and Stein's shrinkage to the weighted mean, all the way if `equal`, and the variances left."""
    information = (errors.min() / errors) ** 2
    common = float(np.average(values, weights=information))
    apart = (((values - common) / errors) ** 2).sum()
    kept = 0.0 if equal else max(1 - (len(values) - 1 + math.sqrt(len(values))) / (apart + 1e-300), 0)
    return common + kept * (values - common), errors.min() ** 2 / information.sum() + kept * errors**2


def _quadratic_inverse(values: Array, ratio: float) -> Array:
    inverse = 1 / np.maximum(values, 0.5 * (1 - math.sqrt(ratio)) ** 2)
    width = (ratio**2 / len(values)) ** 0.35
    lags = inverse - inverse[:, None]
    kernel = inverse / (lags**2 + (width * inverse) ** 2)
    real, imaginary = (kernel * lags).mean(axis=1), (kernel * width * inverse).mean(axis=1)
    return np.asarray(1 / (inverse * ((1 - ratio + ratio * real) ** 2 + (ratio * imaginary) ** 2)))
