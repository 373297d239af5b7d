"""Directions of theta that no row's projection sees, about which the rows say nothing."""

import numpy as np

from empbayes._base.errors import InputError
from empbayes.denoising.survey import Survey
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.projected import Projected
from empbayes.priors import FactorMixturePrior, NormalMixturePrior, PatternPrior, Prior

VAGUE = 100.0  # the prior's sd along them, over the size of the values that are seen


def vague_where_unseen(prior: Prior, data: Dataset, survey: Survey) -> Prior:
    """The prior was learned as if theta were zero along them, and its intervals must not say so."""
    if not isinstance(data.kernel, Projected):
        return prior
    if not (directions := data.kernel.unseen(data.select(data.fitted))).size:
        return prior
    if (
        data.covariates
        or survey.link.bounded.any()
        or not isinstance(prior, NormalMixturePrior | FactorMixturePrior)
    ):
        raise InputError(
            f"No row's projection sees {directions.shape[1]} direction(s) of theta, so nothing can be "
            "learned there from covariates, within bounds or as atoms. Take for theta only what the rows see."
        )
    centre, spread, _ = survey.scales
    factors = VAGUE * np.hypot(centre, spread).max() * np.linalg.qr(directions)[0]
    if isinstance(prior, NormalMixturePrior):
        covs = prior.covs + factors @ factors.T
        return NormalMixturePrior(prior.weights, prior.means, covs, prior.link, prior.kernel)
    normals = [normal._replace(factors=np.hstack([factors, normal.factors])) for normal in prior.normals]
    wider = FactorMixturePrior.of(prior.weights, normals, prior.kernel)
    return PatternPrior.named(wider, prior.names) if isinstance(prior, PatternPrior) else wider
