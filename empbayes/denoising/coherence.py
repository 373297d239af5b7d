"""Keep intervals and sign figures, which come from two priors, from contradicting each other.

A row whose sign is in doubt should have the null inside its 95% interval. Where some do not, the intervals'
prior gets the least further weight on its spike that brings that about.
"""

from dataclasses import replace

import numpy as np

from empbayes._base.arrays import Array
from empbayes.denoising.normal_mixtures.spikes import spike
from empbayes.denoising.survey import Survey
from empbayes.numerics.cells import distinct_labels, one_of_each
from empbayes.priors.base import Prior
from empbayes.priors.normal_mixture import NormalMixturePrior
from empbayes.priors.posteriors import UnderPrior

DOUBTFUL, FAR_SIDE = 0.235, 0.027  # an lfsr of 0.25 and a tail of 0.025, with a margin for the rows not tried
MOST_ADDED = 1.0  # relative to the prior as it was
CELL = 0.1  # in z-score and log error; one row stands for all in a cell


def added_spike(posteriors: UnderPrior, nulls: UnderPrior, spike: Prior, null: Array, shares: Array) -> float:
    """The least e for which prior + e × shares × spike, with a share for each row, agrees with `nulls`."""
    sides = posteriors.sides(null)[:, :, 0]
    side = np.where(sides[0] < sides[2], 0, 2), np.arange(sides.shape[1])
    lacking = FAR_SIDE - sides[side] - sides[1]
    below, at, above = nulls.sides(null)[:, :, 0]
    rows = np.flatnonzero((lacking > 0) & (np.minimum(below, above) + at > DOUBTFUL))
    if not len(rows):
        return 0.0
    main = replace(posteriors, prior=posteriors.prior.part(rows), data=posteriors.data.take(rows))
    spiked = replace(main, prior=spike)
    own = spiked.sides(null)[:, :, 0]
    ratios = shares[rows] * np.exp((spiked.log_marginal() - main.log_marginal()).clip(-100, 100))
    gains = ratios * (own[side[0][rows], np.arange(len(rows))] + own[1] - FAR_SIDE)
    return float(min((lacking[rows] / np.maximum(gains, 1e-100)).max(), MOST_ADDED))


def with_more_spike(prior: NormalMixturePrior, spike: NormalMixturePrior, added: float) -> NormalMixturePrior:
    if not added:
        return prior
    means, covs = (np.append(*pair) for pair in ((prior.means, spike.means), (prior.covs, spike.covs)))
    weights = np.append(prior.weights, added)
    return NormalMixturePrior(
        weights, means.reshape(-1, *prior.shape), covs.reshape(-1, *prior.shape * 2), prior.link, prior.kernel
    )


def coherent(prior: Prior, null_prior: Prior, survey: Survey) -> Prior:
    """For one prior for all the rows."""
    if not isinstance(prior, NormalMixturePrior) or survey.null is None:
        return prior
    rows, narrow = survey.problem.rows, spike(survey)
    z = ((rows.centres - survey.null) / rows.widths)[:, 0]
    near = np.flatnonzero(np.abs(z) < 8)
    cells = np.rint(z[near] / CELL) + 200 * np.rint(
        np.log(np.broadcast_to(rows.widths[:, 0], z.shape)[near]) / (2 * CELL)
    )
    if not len(near):
        return prior
    data = survey.dataset(rows.take(near[one_of_each(distinct_labels(cells[:, None]))]))
    posteriors, nulls = (UnderPrior(each, data, survey.problem.device) for each in (prior, null_prior))
    return with_more_spike(
        prior, narrow, added_spike(posteriors, nulls, narrow, survey.null, np.ones(len(data.rows)))
    )
