"""Fit one normal to rows with their own noise, by scoring steps that are each followed by shrinkage.

With p a row's score and W the mean information, Σ + W⁻¹ (mean(p pᵀ) − W) W⁻¹ is unbiased for the covariance
under shared noise, whatever Σ it starts from. Unequal noise rescales each entry of that step.
"""

from typing import NamedTuple

import numpy as np
import torch

from empbayes._base.arrays import Array
from empbayes._base.threads import in_parallel
from empbayes.denoising.multivariate.covariance import Estimate, Form, shrunk
from empbayes.kernels import NormalLikelihood, inverted, pair_cost
from empbayes.priors import FactorNormal

MAX_STEPS = 20


class Sums(NamedTuple):
    """Sums over the rows, under one normal."""

    log_likelihood: Array
    score: Array
    outer_scores: Array  # outer products
    information: Array
    diagonals: Array  # outer products of the information's diagonal


def summed(table: NormalLikelihood, normal: FactorNormal) -> Sums:
    pieces = table.pieces(pair_cost(table, normal.factors.shape[1]))

    def work(index: int) -> list[Array]:
        convolution, weights = normal.convolution(pieces[index]), pieces[index].weights
        score, (information, diagonal) = convolution.score[0], convolution.total_information(weights)
        pairs = (diagonal.T * (weights if len(diagonal) > 1 else weights.sum())) @ diagonal
        found = (
            convolution.log_marginal[0] @ weights,
            weights @ score,
            (score.T * weights) @ score,
            information,
            pairs,
        )
        return [part.cpu().numpy() for part in found]

    return Sums(*(np.sum(parts, axis=0) for parts in zip(*in_parallel(work, len(pieces)), strict=True)))


def stepped(
    normal: FactorNormal, sums: Sums, count: float, form: Form, means: int = 1, length: float = 1
) -> FactorNormal:
    """Take one scoring step. `means` counts the means fitted to these rows; zero fixes the mean."""
    cov, dimension = normal.cov, len(normal.mean)
    # A coordinate that no row has gets a small pseudo-observation that agrees with the normal.
    own = sums.information.diagonal()
    unseen = own < 1e-9 / cov.diagonal()
    trace = np.diag(unseen * 0.5 / cov.diagonal())
    information, outer_scores = (sums.information + trace) / count, sums.outer_scores + trace
    marginal = inverted(torch.from_numpy(information))[0].numpy()
    if means:
        outer_scores = outer_scores - np.outer(sums.score, sums.score) / count
    own = information.diagonal()
    unequal = np.maximum(sums.diagonals / count / own / own[:, None], 0.1 + 0.9 * np.eye(dimension))
    pairs = max((unequal.sum() - unequal.trace()) / (dimension * (dimension - 1)), 1)
    free = max(count - means * pairs, 0.5)
    change = marginal @ (outer_scores / free - information) @ marginal / unequal
    noise = _definite(marginal - cov, np.sqrt(marginal.diagonal()))
    estimate = Estimate(cov + length * change, noise, free * pairs, free * unequal.diagonal(), count)
    start = cov.diagonal() if form == "full" else normal.variances
    variances, factors = shrunk(estimate, form, start)
    return FactorNormal(
        normal.mean + length * bool(means) * (marginal @ sums.score) / count, variances, factors
    )


def fit_normal(
    table: NormalLikelihood, normal: FactorNormal, form: Form, steps: int = MAX_STEPS, means: int = 1
) -> FactorNormal:
    """The first step brings the normal into this form. Later ones are kept only if they fit better."""
    count = table.count
    normal = stepped(normal, summed(table, normal), count, form, means)
    if steps == 1 or table.noises == 1:
        return normal
    sums, length = summed(table, normal), 1.0
    for _ in range(steps - 1):
        trial = stepped(normal, sums, count, form, means, length)
        found = summed(table, trial)
        gain = float(found.log_likelihood - sums.log_likelihood)
        if gain > 0:
            normal, sums = trial, found
        else:
            length /= 2
        if abs(gain) < 0.5 + 1e-3 * len(table) or length < 0.2:
            break
    return normal


def widened(table: NormalLikelihood, normal: FactorNormal, spread: Array) -> FactorNormal:
    """Widen a normal by the leave-one-out uncertainty of its mean, whose prior has the sd `spread`."""
    seen = table.seen if table.projection is None else table.y.new_ones(1, table.dimension)
    rows = (table.weights @ seen.expand(len(table), -1)).cpu().numpy()
    left = np.sqrt(np.maximum(1 - 1 / (rows + 1e-300), 0))
    information = summed(table, FactorNormal.diagonal(normal.mean, normal.variances)).information
    of_mean = information * left * left[:, None] + np.diag(spread**-2.0)
    factors = normal.factors * np.sqrt(1 + 1 / max(table.count - 1, 1))
    if table.is_diagonal:
        return FactorNormal(normal.mean, normal.variances + 1 / of_mean.diagonal(), factors)
    unsure = _definite(inverted(torch.from_numpy(of_mean))[0].numpy(), of_mean.diagonal() ** -0.5)
    return FactorNormal(normal.mean, normal.variances, np.hstack([factors, np.linalg.cholesky(unsure)]))


def _definite(matrix: Array, scales: Array) -> Array:
    """Remove the negative eigenvalues that rounding may have left."""
    values, vectors = np.linalg.eigh(matrix / scales / scales[:, None])
    vectors = vectors * scales[:, None]
    return np.asarray(vectors * np.maximum(values, 1e-10 * max(values[-1], 1)) @ vectors.T)
