"""Effects shared across conditions: covariance patterns at many scales (Urbut and others 2019).

The patterns are found in units of each condition's typical noise, so no answer depends on a column's unit.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from types import MappingProxyType

import numpy as np
import torch
from scipy.cluster.hierarchy import ward
from scipy.spatial.distance import squareform
from torch import Tensor

from empbayes._base.arrays import Array
from empbayes.denoising.multivariate.deconvolving import deconvolved, normals_of_groups
from empbayes.denoising.multivariate.survey import VectorSurvey, branch_shares
from empbayes.kernels import NormalLikelihood
from empbayes.numerics import best_weights
from empbayes.priors import FactorMixturePrior, FactorNormal, PatternPrior
from empbayes.priors.patterns import NO_EFFECT, OUTLIERS

MOST_SCALES = 12  # for each pattern; each scale is one more component to evaluate
MOST_LONE = 50  # conditions that get a pattern of their own
MOST_SCREENED = 4000  # rows, on which the scaled patterns that have no weight are found and dropped
MOST_STRONG, FEWEST_STRONG = 1000, 10  # rows with clear effects, to learn patterns from
LEARNED = 1, 2, 3, 5, 8  # the numbers of data-driven patterns that are tried
MOST_FACTORS = 6  # that each get a pattern, so that effects in blocks of conditions have their zeros
SAME_SHAPE = 0.99  # the cosine between two covariances
RELATED = {"equal": 1, "related 0.85": 0.85, "related 0.5": 0.5, "independent": 0}  # by their correlation


def fit_patterns(vectors: VectorSurvey, given: Mapping[str, Array] = MappingProxyType({})) -> PatternPrior:
    """`given` has more patterns by name, each as F where its covariance is F Fᵀ."""
    survey, few = vectors.survey, vectors.sample(MOST_SCREENED)
    centre, _, noise = survey.scales
    centre, zero = centre if survey.null is None else survey.null, np.zeros(survey.dimension)
    few = few.standardised(few.tensor(centre[None]), few.tensor(noise[None]))
    z, squares = _z_scores(few)
    named = {name: FactorNormal(zero, zero, root / noise[:, None]) for name, root in given.items()}
    named |= {name: each for name, each in _canonical(z, survey.names).items() if name not in given}
    learned = _learned(few.without_df(), z, squares)
    patterns = [*named.items(), *((_name_of(each, named) or name, each) for name, each in learned)]
    # No variance is exactly zero: a false point mass would shrink intervals to nothing.
    least = np.full(survey.dimension, (few.count * survey.dimension) ** -0.5)
    reach = float((np.abs(survey.problem.rows.centres - centre) / noise).max())
    names, normals = [NO_EFFECT], [FactorNormal.diagonal(zero, least)]
    for name, pattern in patterns:
        for scaled in _scales(pattern, reach):
            names.append(name)
            normals.append(scaled._replace(variances=scaled.variances + least))
    used = np.flatnonzero(_with_a_trace(pattern_weights(few, normals, 1), names, given))
    normals = [normals[k].stretched(noise)._replace(mean=centre) for k in used]
    return with_weights(vectors, normals, [names[k] for k in used], 1, given)


def pattern_weights(table: NormalLikelihood, normals: list[FactorNormal], pseudo_count: float) -> Array:
    """The likeliest weights, with so many more rows in the first normal."""
    terms = FactorMixturePrior.of(np.ones(len(normals)), normals).log_terms(table)
    likelihoods = (terms - terms.amax(dim=0)).clamp(min=-200).exp().cpu().numpy()
    likelihoods = np.hstack([likelihoods, np.eye(len(normals), 1) + 1e-80])
    counts = np.append(table.weights.cpu().numpy(), pseudo_count)
    weights = best_weights(likelihoods, counts / counts.sum(), 0.1 / len(table))
    return np.asarray(weights * (weights > 1e-3 / counts.sum()))


def with_weights(
    vectors: VectorSurvey,
    normals: list[FactorNormal],
    names: list[str],
    pseudo_count: float,
    listed: Collection[str] = (),
) -> PatternPrior:
    weights = _with_a_trace(pattern_weights(vectors.sample(), normals, pseudo_count), names, listed)
    used = np.flatnonzero(weights)
    prior = vectors.prior(weights[used], [normals[k] for k in used], normals[0].mean)
    return PatternPrior.named(prior, [names[k] for k in used] + [OUTLIERS] * (len(prior) - len(used)))


def _with_a_trace(weights: Array, names: list[str], listed: Collection[str]) -> Array:
    """The user's own patterns keep a trace of weight, so that the result lists them."""
    for name in listed:
        weights[names.index(name)] += 1e-15
    return weights


def _name_of(pattern: FactorNormal, named: Mapping[str, FactorNormal]) -> str | None:
    """That of the first pattern that has all but the same shape."""
    cov = pattern.cov / np.linalg.norm(pattern.cov)
    alike = (n for n, each in named.items() if np.vdot(cov, each.cov) > SAME_SHAPE * np.linalg.norm(each.cov))
    return next(alike, None)


def _z_scores(table: NormalLikelihood) -> tuple[Tensor, Tensor]:
    """Against no effect: each condition's z-score, and how far their joint chi-square is above its mean."""
    table = table.without_df()
    no_effect = FactorNormal.diagonal(*np.zeros((2, table.dimension)))
    found, peak = (no_effect.convolution(replace(table, y=y)) for y in (table.y, 0 * table.y))
    z = table.seen * table.y / table.variances.sqrt()
    if table.projection is not None:
        z = found.score[0] / (found.total_information(table.weights)[1].sqrt() + 1e-300)
    squares, seen = 2 * (peak.log_marginal[0] - found.log_marginal[0]), table.seen.sum(dim=1)
    return z.clamp(-1e100, 1e100), (squares - seen) / (2 * seen).sqrt()


def _scales(pattern: FactorNormal, reach: float) -> list[FactorNormal]:
    """From a scale that all conditions together can just tell from none, to one that holds the largest y."""
    variances = pattern.variances + (pattern.factors**2).sum(axis=1)
    low = 0.7 * (variances.max() / variances.sum()) ** 0.25
    high = max(reach / 2, low)
    scales = np.geomspace(low, high, min(2 + int(1.5 * math.log2(high / low)), MOST_SCALES))
    return [pattern.stretched(scale / math.sqrt(variances.max())) for scale in scales]


def _canonical(z: Tensor, names: list[str]) -> dict[str, FactorNormal]:
    dimension = len(names)
    zero, one = np.zeros(dimension), np.ones(dimension)
    patterns = {n: FactorNormal(zero, (1 - r) * one, math.sqrt(r) * one[:, None]) for n, r in RELATED.items()}
    largest, where = z.abs().max(dim=1)
    strong = where[largest > math.sqrt(2 * math.log(20 * dimension))].cpu().numpy()
    counts = np.bincount(strong, minlength=dimension)
    lone = [axis for axis in np.argsort(-counts, kind="stable")[:MOST_LONE] if counts[axis]]
    return patterns | {f"only {names[a]}": FactorNormal.diagonal(zero, np.eye(dimension)[a]) for a in lone}


def _learned(table: NormalLikelihood, z: Tensor, squares: Tensor) -> list[tuple[str, FactorNormal]]:
    """Normals about zero, fitted to the rows with clear effects and started from their directions."""
    strong = torch.nonzero(squares > 3)[:, 0]
    if len(strong) < FEWEST_STRONG:
        return []
    strong = strong[squares[strong].argsort(descending=True, stable=True)]
    strong = strong[torch.linspace(0, len(strong) - 1, min(len(strong), MOST_STRONG)).round().long()]
    table, z = table.take(strong), z[strong]
    table = table.weighted(torch.full_like(table.weights, min(1, len(table) / table.count)))
    overall = FactorNormal.diagonal(np.zeros(z.shape[1]), z.square().mean(dim=0).cpu().numpy() + 1e-300)
    directions = torch.nn.functional.normalize(z)
    apart = (1 - (directions @ directions.T) ** 2).clamp(min=0).sqrt().cpu().numpy()
    tree, fits = ward(squareform(apart, checks=False)), []
    for count in LEARNED:
        start = normals_of_groups(table, branch_shares(table, tree, count), overall, 0)
        fits.append(deconvolved(table, *start, 4, 0))
        if len(fits) > 1 and fits[-1].score < fits[-2].score:
            break
    best = max(fits, key=lambda fit: fit.score)
    patterns = [(f"learned {n}", best.normals[k]) for n, k in enumerate(np.argsort(-best.sizes), 1)]
    zero = overall.mean
    for number, loadings in enumerate(_varimax(fits[0].normals[0].factors).T, 1):
        patterns.append((f"factor {number}", FactorNormal(zero, zero, loadings[:, None])))
    # Strong rows were picked partly for their noise, so each pattern also enters without its diagonal.
    return patterns + [
        (name, n._replace(variances=0 * n.variances))
        for name, n in patterns
        if n.factors.any() and n.variances.any()
    ]


def _varimax(factors: Array) -> Array:
    """The leading factors, if several, turned so that each loads on few conditions (Kaiser 1958)."""
    if factors.shape[1] < 2:
        return factors[:, :0]
    factors = turned = factors[:, :MOST_FACTORS]
    for _ in range(50):
        left, _, right = np.linalg.svd(factors.T @ (turned**3 - turned * (turned**2).mean(axis=0)))
        turned = factors @ left @ right
    return turned
