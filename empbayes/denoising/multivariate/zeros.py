"""The cautious joint prior behind the sign and null figures of several conditions.

It is a mixture of patterns with the share of rows that have no effect pushed up. Each pattern and condition
then gets chances for the forms of `PatternPrior`, by EM on each value's likelihood given the rest of its row.
EM starts near the null and stops early, so an effect that the rows do not clearly show stays null.
"""

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Index
from empbayes.denoising.multivariate.patterns import fit_patterns, with_weights
from empbayes.denoising.multivariate.survey import VectorSurvey
from empbayes.denoising.normal_mixtures.spikes import null_pseudo_count
from empbayes.kernels import NormalLikelihood, pair_cost
from empbayes.priors import PatternPrior, Prior
from empbayes.priors.patterns import FORMS, OUTLIERS

MOST_VALUES = 60_000  # rows × conditions, though never under `FEWEST_ROWS`
FEWEST_ROWS = 1000
STEPS = 50  # at 300, effects in blocks get 14% false signs at a nominal 10%
START = 0.05, 0.25, 0.7  # the forms' chances: the normal, its sparse form, and the null
PSEUDO_COUNTS = 0.0, 0.0, 1.0  # for each pattern and condition, so that one with few rows stays in doubt


def cautious_patterns(vectors: VectorSurvey, main: Prior) -> PatternPrior:
    """The patterns of `main` serve, if it has any."""
    prior = main if isinstance(main, PatternPrior) else fit_patterns(vectors)
    count = len(prior) - prior.names.count(OUTLIERS)
    table = vectors.sample(max(MOST_VALUES // prior.dimension, FEWEST_ROWS))
    pseudo_count = null_pseudo_count(table.count)
    prior = with_weights(vectors, prior.normals[:count], list(prior.names[:count]), pseudo_count)
    names, groups = np.unique(prior.names, return_inverse=True)
    variances = prior.variances + (prior.factors**2).sum(axis=2)
    chances = np.tile(START, (len(names), prior.dimension, 1))
    for group, own in enumerate(chances):
        # Such a variance is only the floor that every component has.
        own[variances[groups == group].max(axis=0) < 2 * variances[0]] = np.eye(FORMS)[-1]
    likelihoods = torch.cat(
        [_likelihoods(prior, piece, groups) for piece in table.pieces(pair_cost(table, len(prior)))], dim=1
    )
    return PatternPrior.named(prior, prior.names, _fitted(likelihoods, table.weights, chances)[groups])


def _likelihoods(prior: PatternPrior, table: NormalLikelihood, groups: Index) -> Tensor:
    """(d, n, patterns × 3), each row on a scale of its own."""
    top = prior.log_terms(table).amax(dim=0)
    sums = top.new_zeros(FORMS, int(groups.max()) + 1, len(table), prior.dimension)
    for some, forms in prior.forms(table):
        weights = (forms.log_marginal - top).clamp_(min=-700).exp_()[:, :, None]
        sums.index_add_(1, table.tensor(groups[some]), weights * forms.ratios())
    sums = sums.permute(3, 2, 1, 0).flatten(2)
    return (sums / sums.amax(dim=2, keepdim=True)).clamp_(min=1e-15).float()


def _fitted(likelihoods: Tensor, weights: Tensor, start: Array) -> Array:
    chances, pseudo_counts = (
        likelihoods.new_tensor(start).transpose(0, 1),
        likelihoods.new_tensor(PSEUDO_COUNTS),
    )
    weights, likelihoods = weights.float()[:, None], likelihoods.contiguous()
    for _ in range(STEPS):
        marginals = likelihoods @ chances.flatten(1)[:, :, None]
        counts = ((weights / marginals).mT @ likelihoods).view_as(chances) * chances + pseudo_counts
        chances = (counts / counts.sum(dim=2, keepdim=True)).clamp_(min=1e-12)
    found = chances.transpose(0, 1).double()
    return np.asarray((found / found.sum(dim=2, keepdim=True)).cpu().numpy())
