"""Average fitted mixtures by their evidence, and each normal over the uncertainty in its parameters."""

import numpy as np
from scipy.special import softmax

from empbayes.denoising.normal_mixtures.candidates import is_large
from empbayes.denoising.normal_mixtures.merging import merges
from empbayes.denoising.normal_mixtures.mixture_fit import Components, Fitted, hyperprior
from empbayes.denoising.survey import Survey
from empbayes.priors import NormalMixturePrior

LEAST_SHARE = 0.02  # a mixture with less than this share of the best one's evidence is left out
STRETCHES = np.array([-2.0, -1, 0, 1, 2])  # of a normal's log scale, in its standard errors
# A mean's variance counts twice: once for itself, and once because each row has drawn the mean toward it.
UNSURE = 2.0
ALIKE = 0.02  # two normals are merged if that loses less than this, for each unit of the lighter's weight

type Blend = tuple[Components, list[tuple[float, Fitted]]]


def averaged(survey: Survey, fits: list[Fitted]) -> tuple[NormalMixturePrior, list[tuple[float, Fitted]]]:
    """The prior, and the mixtures in it with their shares, largest first."""
    mixture, members = blended(survey, fits)
    return survey.prior(*mixture), members


def blended(survey: Survey, fits: list[Fitted]) -> Blend:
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
    weights, rows = weights[len(fit.points) :], survey.rows.weights
    count, dimension = len(means), survey.dimension
    if not count:
        return Components(weights, means, covs)
    above = hyperprior(survey, count)
    spread = above.spread
    each = survey.convolve(means, covs).information.cpu().numpy()
    learned = np.einsum("abkn,kba->kn", each, covs).clip(0) / dimension
    error = (2 * dimension * (learned * fit.shares) ** 2 @ rows + 2) ** -0.5
    steps = np.zeros(1) if is_large(survey, count) else STRETCHES
    stretches = np.exp(steps[:, None] * error)
    covs = (covs * stretches[:, :, None, None] ** 2).reshape(-1, dimension, dimension)
    means, weights, shares = (np.concatenate([part] * len(steps)) for part in (means, weights, fit.shares))
    convolved = survey.convolve(means, covs)
    own = weights[:, None] * np.exp((convolved.log_marginal.cpu().numpy() - fit.log_marginal).clip(-100, 100))
    marginal = np.maximum(1 - shares, 0) + own
    information = np.einsum("abkn,kn->kab", convolved.information.cpu().numpy(), (own / marginal) ** 2 * rows)
    values, vectors = np.linalg.eigh(information * spread * spread[:, None])
    values = np.maximum(values, 0) + 0.5
    unsure = (vectors / values[:, None]) @ vectors.mT * spread * spread[:, None]
    sizes = np.linalg.cholesky(covs).diagonal(axis1=1, axis2=2) / spread
    log_posterior = np.log(marginal) @ rows + (above.log_scale(sizes) - 0.5 * np.log(values)).sum(axis=1)
    odds = softmax(log_posterior.reshape(-1, count), axis=0).ravel()
    kept = odds > 0.01
    odds = (odds * kept).reshape(-1, count)
    return Components(
        (weights * (odds / odds.sum(axis=0)).ravel())[kept], means[kept], (covs + UNSURE * unsure)[kept]
    )


def described(members: list[tuple[float, Fitted]]) -> str:
    """What was chosen, and why, in a line."""
    share, best = members[0]
    normals = len(best.components.means)
    others = f", averaged with {len(members) - 1} more" * (len(members) > 1)
    return f"{normals} normal{'s' * (normals > 1)}, which had {share:.0%} of the evidence{others}"
