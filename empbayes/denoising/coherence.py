"""Keep intervals and sign figures, which come from two priors, from contradicting each other.

A row whose sign is in doubt should have the null inside its 95% interval. Where some do not, the intervals'
prior gets the least further weight beside the null that brings that about.
"""

from dataclasses import replace

import numpy as np

from empbayes._base.arrays import Array, Index
from empbayes.denoising.normal_mixtures.spikes import spike
from empbayes.denoising.survey import Survey
from empbayes.numerics.cells import cell_labels, one_of_each
from empbayes.priors.base import Prior
from empbayes.priors.normal_mixture import NormalMixturePrior
from empbayes.priors.posteriors import UnderPrior

DOUBTFUL, FAR_SIDE = 0.245, 0.026  # an lfsr of 0.25 and a tail of 0.025, with a margin for quadrature
MOST_ADDED = 1.0  # relative to the prior as it was
CELL, SLACK = 0.2, 2.0  # one row is tried first from each cell in z-score and log error, with this much slack
MOST_ROWS = 5000


def _conflicts(
    posteriors: UnderPrior, nulls: UnderPrior, null: Array, slack: float = 1.0
) -> tuple[Index, Array]:
    """The rows in conflict, and their chances of lying below, at and above the null."""
    sides, (below, at, above) = (each.sides(null)[:, :, 0] for each in (posteriors, nulls))
    narrow = np.minimum(sides[0], sides[2]) + sides[1] < FAR_SIDE * slack
    rows = np.flatnonzero(narrow & (np.minimum(below, above) + at > DOUBTFUL / slack))
    return rows, sides[:, rows]


def added_spike(
    posteriors: UnderPrior,
    nulls: UnderPrior,
    spike: Prior,
    null: Array,
    shares: Array,
    most: float = MOST_ADDED,
) -> float:
    """The least e for which prior + e × shares × spike, with a share for each row, agrees with `nulls`."""
    rows, sides = _conflicts(posteriors, nulls, null)
    if not len(rows):
        return 0.0
    main = replace(posteriors, prior=posteriors.prior.part(rows), data=posteriors.data.take(rows))
    spiked = replace(main, prior=spike)
    far, own = (
        np.where(sides[0] < sides[2], each[0], each[2]) + each[1]
        for each in (sides, spiked.sides(null)[:, :, 0])
    )
    gains = (
        shares[rows]
        * np.exp((spiked.log_marginal() - main.log_marginal()).clip(-100, 100))
        * (own - FAR_SIDE)
    )
    return float(min(((FAR_SIDE - far) / np.maximum(gains, 1e-100)).max(), most))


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
    if not isinstance(prior, NormalMixturePrior) or (null := survey.null) is None:
        return prior
    rows = survey.problem.rows
    z = ((rows.centres - null) / rows.widths).clip(-50, 50)
    cells = cell_labels(np.rint(np.hstack(np.broadcast_arrays(z, np.log(rows.widths))) / CELL))

    def both(some: Index) -> tuple[UnderPrior, UnderPrior]:
        data = survey.dataset(rows.take(some))
        return UnderPrior(prior, data, survey.problem.device), UnderPrior(
            null_prior, data, survey.problem.device
        )

    if not len(suspect := _conflicts(*both(one_of_each(cells)), null, SLACK)[0]):
        return prior
    some = np.flatnonzero(np.isin(cells, suspect))
    some, narrow = some[np.argsort(np.bincount(cells)[cells[some]], kind="stable")[:MOST_ROWS]], spike(survey)
    return with_more_spike(prior, narrow, added_spike(*both(some), narrow, null, np.ones(len(some))))
