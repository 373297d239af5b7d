"""Learn the parameters that a long table's units share, under a smooth prior, and allow for their errors."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.special import softmax, stdtrit

from empbayes import registry
from empbayes._base.arrays import Array
from empbayes._base.errors import InputError
from empbayes._base.progress import Bar
from empbayes._base.threads import single_threaded_libraries
from empbayes.data.effects import REACH
from empbayes.denoising.family import PriorFamily
from empbayes.denoising.normal_mixtures.candidates import fit_mixtures
from empbayes.denoising.work import Work
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.locating import located
from empbayes.kernels.quadrature import MAX_DIMENSION
from empbayes.kernels.units import Units
from empbayes.numerics import Box
from empbayes.priors import NormalMixturePrior, Prior
from empbayes.solver.settings import Settings
from empbayes.units.intervals import interval_end
from empbayes.units.joint import Joint, Maximum
from empbayes.units.mixture import Mixture
from empbayes.units.model import UnitModel
from empbayes.units.start import moved, started, with_units

MOST_MIXTURES, BEHIND = 3, 4.0  # the mixtures refitted with the parameters, and their most nats behind
SKEWED = 0.5  # with a larger error in its logarithm, a constrained parameter gets a profile interval
FAINT = 1e-3  # a lighter component does not count in how far the posterior means move


def with_shared(
    units: UnitModel, data: Dataset, box: Box, family: PriorFamily | Prior, work: Work
) -> tuple[UnitModel, Dataset]:
    """Their estimates are averaged over the mixtures of normals that fit, by those mixtures' evidence."""
    kernel, rows = data.kernel, data.to_fit()
    assert isinstance(kernel, Units)
    if not len(units.free):
        with data.naming_rows():
            return units, with_units(data, kernel, located(kernel, rows, box, work.device))
    if isinstance(family, Prior):
        raise InputError(
            f"{', '.join(units.labels[:5])} would be learned with the prior, so that cannot be given."
        )
    if len(box.low) > MAX_DIMENSION:
        raise InputError(
            f"With shared parameters, denoise takes a theta of at most {MAX_DIMENSION} coordinates. "
            "Use eb.fit."
        )
    units, data, ends = _learned(units, data, box, family, work)
    return units.with_ends(ends), data


def _learned(
    units: UnitModel, data: Dataset, box: Box, family: PriorFamily, work: Work
) -> tuple[UnitModel, Dataset, Array]:
    """The last is (2, p): 90% intervals of the free numbers."""
    kernel, rows, size = data.kernel, data.to_fit(), len(units.free)
    assert isinstance(kernel, Units)
    with data.naming_rows():
        start = started(units, kernel, rows, box, work.device, work.rng)
    assert start.normal is not None
    joint, starts = Joint(start.kernel, start.rows, box, work.device), [(0.0, start.normal.mixture)]
    if not family.is_one_normal:
        with work.survey(with_units(data, start.kernel, start.rows), None, box) as survey:
            fits = sorted(
                fit_mixtures(survey, np.empty((0, survey.dimension))), key=lambda fit: -fit.evidence
            )
            starts = [
                (
                    fit.evidence,
                    Mixture(*fit.components[:2], np.linalg.cholesky(fit.components.covs), survey.scales[1]),
                )
                for fit in fits[:MOST_MIXTURES]
                if fit.evidence > fits[0].evidence - BEHIND
            ]
    found = [joint.maximised(mixture, start.kernel.free, 12, 0.01) for _, mixture in starts]
    mean, cov = _averaged(found, [evidence for evidence, _ in starts], size)
    # With few units the prior's spread is unsure, which gives the estimates the tails of a t.
    cov *= (stdtrit(max(rows.weights.sum() - 2, 3), 0.95) / REACH) ** 2
    errors = np.sqrt(cov.diagonal()[:size])
    root = np.linalg.cholesky(cov[:size, :size] / errors / errors[:, None] + 1e-12 * np.eye(size))
    doubts = np.linalg.solve(root, cov[:size] / errors[:, None])
    units = replace(units, free=mean[:size], doubts=doubts)
    ends = units.free + np.outer([-REACH, REACH], errors)
    for k in np.flatnonzero(kernel.bounded & (errors > SKEWED)).tolist():
        ends[:, k] = [_profile_end(joint, found[0], k, side * errors[k]) for side in (-1, 1)]
    drift = joint.drift * (not box.limits_anything)
    kernel, rows = moved(start.kernel, start.rows, units.free, drift, box, work.device)
    return units, with_units(data, kernel, rows), ends


def _profile_end(joint: Joint, best: Maximum, k: int, error: float) -> float:
    held = np.arange(len(best.free)) == k

    def fall(reach: float) -> float:
        free = best.free + reach * error * held
        return best.value - joint.maximised(best.mixture, free, 6, 0.02, held).value

    return interval_end(fall, float(best.free[k]), error, True)


def ends_under_mixtures(units: UnitModel, data: Dataset, box: Box, settings: Settings) -> Array:
    """(2, p): 90% intervals of the free numbers."""
    work = Work(torch.device(settings.device), np.random.default_rng(settings.seed), Bar(False, ""))
    assert isinstance(data.kernel, Units)
    # From the start, since near a bound the likelihood is too flat in a logarithm for a search to leave it.
    free = units.free if units.start is None else units.start
    afresh = replace(
        data, kernel=data.kernel.at(free), rows=replace(data.rows, located=None, curvatures=None)
    )
    return _learned(units, afresh, box, registry.build("prior", "mixtures"), work)[2]


def _averaged(found: list[Maximum], evidences: list[float], size: int) -> tuple[Array, Array]:
    """The mean and covariance of the free numbers and then the prior's mean."""
    means = np.array([np.append(each.free, each.mixture.weights @ each.mixture.means) for each in found])
    covs = np.array([each.model.cov for each in found])
    volumes = np.linalg.slogdet(covs[:, :size, :size])[1] / 2
    shares = softmax(
        np.add(evidences, [each.gain for each in found]) + np.minimum(volumes, volumes.min() + 2)
    )
    lags = means - shares @ means
    return shares @ means, np.tensordot(shares, covs, 1) + (lags.T * shares) @ lags


def added_covariances(
    units: UnitModel | None, prior: Prior, data: Dataset, device: torch.device, threads: int | None
) -> Array | None:
    """(units, d, d): what the shared parameters' errors add to each posterior, on the link's real line."""
    if (
        not units
        or not units.doubts.size
        or not isinstance(prior, NormalMixturePrior)
        or not isinstance(data.kernel, Units)
    ):
        return None
    dimension = math.prod(data.theta_shape)
    moves = np.tile(units.doubts[:, -dimension:], (len(data.rows), 1, 1))
    kept = (prior.weights > FAINT) & (np.arange(len(prior)) >= prior.points)
    if data.noisy.any() and kept.any():
        mixture = Mixture(prior.weights[kept], prior.means[kept], np.linalg.cholesky(prior.covs[kept]))
        with single_threaded_libraries(threads, device), data.naming_rows():
            rows = located(data.kernel, data.select(data.noisy), prior.box, device)
            moves[data.noisy] = Joint(data.kernel, rows, prior.box, device).moves(
                mixture, units.free, units.doubts
            )
    return np.asarray(moves.mT @ moves)
