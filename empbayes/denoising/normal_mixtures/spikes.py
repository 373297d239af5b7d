"""The null's part in two mixtures: the conservative one behind sign figures, and the intervals' prior.

No data can tell a point mass from a narrow normal. Sign and null figures must assume that it is a point, and
as heavy as the data allow. Intervals must not, or they would shrink to nothing.
"""

import math

import numpy as np
from scipy.special import expit, logsumexp

from empbayes._base.arrays import Array
from empbayes.denoising.normal_mixtures.averaging import Blend, blended
from empbayes.denoising.normal_mixtures.candidates import fit_mixtures, refitted
from empbayes.denoising.normal_mixtures.mixture_fit import Components
from empbayes.denoising.survey import Survey
from empbayes.priors.normal_mixture import NormalMixturePrior

NULL_PSEUDO_COUNT = 1.2  # times the root of the rows, which raises the null share by about its standard error
SPIKED_SHARE = 0.3  # of the intervals' prior; at 0.5, small effects are covered 2% less often
FILLED = 0.3  # the share of the rest of the conservative prior that comes from the smooth one
CLEAR = 2.5  # a component is clearly no point at this many times the least sd that shows
MADE_UP = 0.5  # the variance added beside a spike, over the least that shows
UNSEEN = 0.25  # a spike's sd, over the least that the rows could tell from zero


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


def null_pseudo_count(count: float) -> float:
    return 1 + min(NULL_PSEUDO_COUNT * math.sqrt(count), count / 10)


def least_variance(widths: Array, weights: Array) -> float:
    """The least variance that rows with likelihoods of these widths can tell from zero."""
    least = widths.min()
    return float(least**2 * (weights @ (least / widths) ** 4 / 2) ** -0.5)


def _conservative(survey: Survey) -> Blend:
    def work() -> Blend:
        points, pseudo_count = spike_points(survey), null_pseudo_count(survey.count)
        fits = fit_mixtures(survey, points)
        best = max(fit.evidence for fit in fits)
        pushed = [refitted(survey, fit, pseudo_count) for fit in fits if fit.evidence > best - 6]
        return blended(survey, pushed)

    found: Blend = survey.remembered("conservative", work)
    return found


def conservative_null_prior(survey: Survey) -> NormalMixturePrior:
    """A prior with a point mass at the null, whose share is as large as the data allow.

    Growing, the point empties the space beside it, and a precise row there would have nothing else to explain
    it. So the rest of the prior takes in those components of the smooth one that are clearly not a point.
    """
    pushed, smooth = _conservative(survey)[0], smooth_mixture(survey)[0]
    squares = (smooth.means[:, 0] - pushed.means[0, 0]) ** 2 + smooth.covs[:, 0, 0]
    clear = smooth.weights * (squares > CLEAR**2 * _least_variance(survey))
    if not clear.any():
        return survey.prior(*pushed)
    weights = np.append(pushed.weights[:1], (1 - FILLED) * pushed.weights[1:])
    weights = np.append(weights, FILLED * pushed.weights[1:].sum() * clear / clear.sum())
    return survey.prior(weights, *map(np.concatenate, zip(pushed[1:], smooth[1:], strict=True)))


def smooth_mixture(survey: Survey) -> Blend:
    """The average of the mixtures without points."""
    found: Blend = survey.remembered(
        "smooth", lambda: blended(survey, fit_mixtures(survey, np.empty((0, survey.dimension))))
    )
    return found


def _least_variance(survey: Survey) -> float:
    assert survey.null is not None
    widths = survey.link.bumps(np.broadcast_to(survey.null, (len(survey.rows), 1)), survey.rows.widths)[1]
    return least_variance(widths[:, 0], survey.rows.weights)


def spiked_mixture(survey: Survey) -> tuple[Components, float]:
    """The smooth mixture, blended on a line with a spiked one. Also the spikes' weight."""
    smooth = smooth_mixture(survey)[0]
    if survey.dimension > 1 or not len(points := spike_points(survey)):
        return smooth, 0.0
    if survey.null is None:
        pointed, fits = fit_mixtures(survey, points), fit_mixtures(survey, points[:0])
        odds = logsumexp([fit.evidence for fit in pointed]) - logsumexp([fit.evidence for fit in fits])
        spiked, share = blended(survey, pointed)[0], SPIKED_SHARE * expit(odds)
        if share * spiked.weights[: len(points)].sum() * survey.count < 1:
            return smooth, 0.0  # points that hold not even one row would only cost the prior its density
    else:
        spiked, share, least = _near_the_null(survey), SPIKED_SHARE, _least_variance(survey)
        # The spike would narrow the intervals of small effects, so the normals beside it make up for that.
        beside = np.exp(-((smooth.means - points) ** 2) / (2 * least))[:, :, None]
        smooth = smooth._replace(covs=smooth.covs + MADE_UP * least * beside)
    weights = np.append(share * spiked.weights, (1 - share) * smooth.weights)
    kept = weights > 1e-3 / survey.count
    both = (weights, *map(np.concatenate, zip(spiked[1:], smooth[1:], strict=True)))
    return Components(*(part[kept] for part in both)), float((weights * kept)[: len(points)].sum())


def _near_the_null(survey: Survey) -> Components:
    """The conservative mixture, with a narrow normal for its point and the weight that the rows give it."""
    (weights, means, covs), members = _conservative(survey)
    held = [share * (1 - fit.shares.sum(axis=0)) @ survey.rows.weights for share, fit in members]
    at_null = max(sum(held) / survey.count, 0)
    rest = weights[1:] * (1 - at_null) / (weights[1:].sum() or 1)
    return Components(np.append(at_null, rest), means, np.concatenate([spike(survey).covs, covs[1:]]))


def spike(survey: Survey) -> NormalMixturePrior:
    """What stands for the null in the intervals' prior. On a bound it has one side, and stays a point."""
    point = spike_points(survey)[0]
    on_bound = survey.link.is_bound(point)
    return NormalMixturePrior(
        [1], point, [0 if on_bound else UNSEEN**2 * _least_variance(survey)], survey.link
    )
