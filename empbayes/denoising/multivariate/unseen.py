"""Directions of theta that no row's projection sees, about which the rows say nothing."""

import numpy as np

from empbayes.denoising.survey import Survey
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.projected import Projected
from empbayes.priors import FactorMixturePrior, NormalMixturePrior, PatternPrior, Prior

VAGUE = 100.0  # the prior's sd along them, over the size of the values that are seen


def vague_where_unseen(prior: Prior, data: Dataset, survey: Survey) -> Prior:
    """The prior was learned as if theta were zero along them, and its intervals must not say so."""
    if not isinstance(data.kernel, Projected) or not survey.link.is_identity:
        return prior
    directions, (centre, spread, _) = data.kernel.unseen(data.select(data.fitted)), survey.scales
    if not directions.size:
        return prior
    factors = VAGUE * np.hypot(centre, spread).max() * np.linalg.qr(directions)[0]
    if isinstance(prior, NormalMixturePrior):
        covs = prior.covs + factors @ factors.T
        return NormalMixturePrior(prior.weights, prior.means, covs, prior.link, prior.kernel)
    if isinstance(prior, FactorMixturePrior):
        normals = [normal._replace(factors=np.hstack([factors, normal.factors])) for normal in prior.normals]
        wider = FactorMixturePrior.of(prior.weights, normals, prior.kernel)
        return PatternPrior.named(wider, prior.names) if isinstance(prior, PatternPrior) else wider
    return prior
