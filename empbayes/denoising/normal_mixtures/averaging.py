"""Average fitted mixtures by their evidence, and each normal over the uncertainty in its parameters."""

import math

import numpy as np
from scipy.special import softmax

from empbayes._base.arrays import Array
from empbayes.denoising.normal_mixtures.candidates import fit_mixtures
from empbayes.denoising.normal_mixtures.merging import merges
from empbayes.denoising.normal_mixtures.mixture_fit import Components, Fitted, MixtureFit, log_scale_prior
from empbayes.denoising.survey import Survey
from empbayes.priors import NormalMixturePrior

LEAST_SHARE = 0.02  # a mixture with less than this share of the best one's evidence is left out
STRETCHES = np.array([-2.0, -1, 0, 1, 2])  # of a normal's log scale, in its standard errors
# A mean's variance counts twice: once for itself, and once because each row has drawn the mean toward it.
UNSURE = 2.0
ALIKE = 0.02  # two normals are merged if that loses less than this, for each unit of the lighter's weight
NULL_PSEUDO_COUNT = 1.2  # times the root of the rows, which raises the null share by about its standard error


def averaged(survey: Survey, fits: list[Fitted]) -> tuple[NormalMixturePrior, list[tuple[float, Fitted]]]:
    """The prior, and the mixtures in it with their shares, largest first."""
    mixture, members = blended(survey, fits)
    return survey.prior(*mixture), members


def blended(survey: Survey, fits: list[Fitted]) -> tuple[Components, list[tuple[float, Fitted]]]:
    """`averaged` as bare components, in which a point mass is a normal with zero covariance."""
    shares = softmax([fit.evidence for fit in fits])
    members = [(shares[k], fits[k]) for k in np.argsort(-shares) if shares[k] > LEAST_SHARE * shares.max()]
    members = [(share / sum(s for s, _ in members), fit) for share, fit in members]
    at_points: dict[tuple[float, ...], float] = {}
    parts = []
    for share, fit in members:
        for point, weight in zip(map(tuple, fit.points), fit.components.weights, strict=False):
            at_points[point] = at_points.get(point, 0) + share * weight
        normals = _widened(survey, fit)
        parts.append(normals._replace(weights=share * normals.weights))
    mixture = Components(*map(np.concatenate, zip(*parts, strict=True)))
    for loss, merged in merges(
        mixture, (0.2 * survey.rows.widths.min(axis=0) * ~survey.link.bounded) ** 2, relative=True
    ):
        if loss > ALIKE:
            break
        mixture = merged
    points = np.array(list(at_points)).reshape(-1, survey.dimension)
    weights = np.append(list(at_points.values()), mixture.weights)
    covs = np.concatenate([np.zeros((len(points), *mixture.covs.shape[1:])), mixture.covs])
    return Components(weights, np.concatenate([points, mixture.means]), covs), members


def _widened(survey: Survey, fit: Fitted) -> Components:
    """Each normal at several scales, weighted by their posterior, and widened by its mean's own variance."""
    weights, means, covs = fit.components
    weights, rows, spread = weights[len(fit.points) :], survey.rows.weights, survey.scales[1]
    count, dimension = len(means), survey.dimension
    if not count:
        return Components(weights, means, covs)
    each = survey.convolve(means, covs).information.cpu().numpy()
    learned = np.einsum("abkn,kba->kn", each, covs).clip(0) / dimension
    error = (2 * dimension * (learned * fit.shares) ** 2 @ rows + 2) ** -0.5
    stretches = np.exp(STRETCHES[:, None] * error)
    covs = (covs * stretches[:, :, None, None] ** 2).reshape(-1, dimension, dimension)
    means, weights, shares = (
        np.concatenate([part] * len(STRETCHES)) for part in (means, weights, fit.shares)
    )
    convolved = survey.convolve(means, covs)
    own = weights[:, None] * np.exp((convolved.log_marginal.cpu().numpy() - fit.log_marginal).clip(-100, 100))
    marginal = np.maximum(1 - shares, 0) + own
    information = np.einsum("abkn,kn->kab", convolved.information.cpu().numpy(), (own / marginal) ** 2 * rows)
    values, vectors = np.linalg.eigh(information * spread * spread[:, None])
    values = np.maximum(values, 0) + 0.5
    unsure = (vectors / values[:, None]) @ vectors.mT * spread * spread[:, None]
    sizes = np.linalg.cholesky(covs).diagonal(axis1=1, axis2=2) / spread
    log_posterior = np.log(marginal) @ rows + (log_scale_prior(sizes) - 0.5 * np.log(values)).sum(axis=1)
    odds = softmax(log_posterior.reshape(-1, count), axis=0).ravel()
    kept = odds > 0.01
    odds = (odds * kept).reshape(-1, count)
    return Components(
        (weights * (odds / odds.sum(axis=0)).ravel())[kept], means[kept], (covs + UNSURE * unsure)[kept]
    )


def spike_points(survey: Survey) -> Array:
    """Where theta may have a point mass: the null, or else any end of its support that is a row's mode."""
    if survey.null is not None:
        return survey.link.inverse(survey.null[None])
    centres, box = survey.problem.box.clip(survey.rows.centres), survey.problem.box
    ends = [
        end
        for end in (box.low, box.high)
        if (np.abs(centres - end) < 1e-6 * survey.rows.widths).all(axis=1).any()
    ]
    return survey.link.inverse(np.reshape(ends, (-1, survey.dimension)))


def null_pseudo_count(survey: Survey) -> float:
    return 1 + min(NULL_PSEUDO_COUNT * math.sqrt(survey.count), survey.count / 10)


def conservative_null_prior(survey: Survey, fits: list[Fitted] | None = None) -> NormalMixturePrior:
    """A prior with a point mass at the null, whose share is as large as the data allow.

    Nothing can tell the null from values very near it, so sign and null figures must assume the worst.
    """
    points = spike_points(survey)
    fits = fits or fit_mixtures(survey, points)
    best = max(fit.evidence for fit in fits)
    pushed = [
        MixtureFit(survey, points, len(fit.components.means), null_pseudo_count(survey)).fitted(
            fit.components
        )
        for fit in fits
        if fit.evidence > best - 6
    ]
    return averaged(survey, pushed)[0]


def described(members: list[tuple[float, Fitted]]) -> str:
    """What was chosen, and why, in a line."""
    share, best = members[0]
    normals, points = len(best.components.means), len(best.points)
    parts = [f"{best.components.weights[:points].sum():.0%} point mass"] * bool(points)
    parts += [f"{normals} normal{'s' * (normals > 1)}"] * bool(normals)
    others = f", averaged with {len(members) - 1} more" * (len(members) > 1)
    return f"{' and '.join(parts)}, which had {share:.0%} of the evidence{others}"
