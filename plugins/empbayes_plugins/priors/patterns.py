"""Effects shared across conditions: covariance patterns at many scales (Urbut and others 2019)."""

import math

import numpy as np
import torch
from scipy.cluster.hierarchy import ward
from scipy.spatial.distance import squareform

import empbayes as eb
from empbayes.data import Array
from empbayes.denoising import VectorSurvey, branch_shares, deconvolved, normals_of_groups
from empbayes.kernels import NormalLikelihood
from empbayes.numerics import best_weights
from empbayes.priors import FactorMixturePrior, FactorNormal
from empbayes_plugins.priors.structured import Structured
from empbayes_plugins.priors.unimodal import Unimodal

MOST_SCALES = 12  # for each pattern; each scale is one more component to evaluate
MOST_LONE = 50  # conditions that get a pattern of their own
MOST_ROWS = 10_000
LEARNED = 1, 2, 3, 5, 8  # the numbers of data-driven patterns that are tried


class Patterns(Structured):
    """Normals about the null: no effect, independent, equal or related effects, one condition, or learned."""

    on_a_line = Unimodal

    def of_vectors(self, vectors: VectorSurvey) -> tuple[eb.Prior, str]:
        survey = vectors.survey
        table, (centre, spread, noise) = vectors.whole.take(slice(MOST_ROWS)), survey.scales
        centre = centre if survey.null is None else survey.null
        z = table.seen * (table.y - table.tensor(centre)) / table.variances.sqrt().clamp(min=1e-300)
        patterns = [*_canonical(centre, spread, noise, z), *_learned(table, centre, z)]
        # No variance is exactly zero: a false point mass would shrink intervals to nothing.
        least = noise**2 * (table.count * survey.dimension) ** -0.5
        reach = float((table.seen * (table.y - table.tensor(centre)) / table.tensor(noise)).abs().max())
        normals = [FactorNormal.diagonal(centre, least)]
        for pattern in patterns:
            relative = pattern.cov.diagonal() / noise**2
            # The smallest scale is one that all conditions together can just tell from none.
            low = 0.7 * math.sqrt(relative.max() / relative.sum()) ** 0.5
            high = max(reach / 2, low)
            for scale in np.geomspace(low, high, min(2 + int(1.5 * math.log2(high / low)), MOST_SCALES)):
                stretch = scale / math.sqrt(relative.max())
                normals.append(
                    FactorNormal(centre, least + stretch**2 * pattern.variances, stretch * pattern.factors)
                )
        terms = FactorMixturePrior.of(np.ones(len(normals)), normals).log_terms(table)
        likelihoods = (terms - terms.amax(dim=0)).clamp(min=-200).exp().cpu().numpy()
        weights = best_weights(likelihoods, table.weights.cpu().numpy() / table.count, 1 / len(table))
        used = np.flatnonzero(weights > 1e-8)
        choice = f"{len(used)} scaled patterns; {weights[0]:.0%} of rows have about no effect"
        return vectors.prior(weights[used], [normals[k] for k in used]), choice


def _canonical(centre: Array, spread: Array, noise: Array, z: torch.Tensor) -> list[FactorNormal]:
    dimension = len(centre)
    # Conditions share a unit unless their spreads say otherwise.
    unit = np.ones(dimension) if spread.max() < 4 * spread.min() else spread
    related = [
        FactorNormal(centre, (1 - r) * unit**2, math.sqrt(r) * unit[:, None]) for r in (0, 0.5, 0.85, 1)
    ]
    largest, where = z.abs().max(dim=1)
    strong = where[largest > math.sqrt(2 * math.log(20 * dimension))].cpu().numpy()
    counts = np.bincount(strong, minlength=dimension)
    lone = [axis for axis in np.argsort(-counts)[:MOST_LONE] if counts[axis]]
    return related + [FactorNormal.diagonal(centre, noise**2 * np.eye(dimension)[axis]) for axis in lone]


def _learned(table: NormalLikelihood, centre: Array, z: torch.Tensor) -> list[FactorNormal]:
    """Normals about the centre, fitted to the rows with clear effects and started from their directions."""
    seen = table.seen.sum(dim=1)
    strong = torch.nonzero((z**2).sum(dim=1) > seen + 3 * (2 * seen).sqrt())[:1000, 0]
    if len(strong) < 10:
        return []
    table, directions = table.take(strong), torch.nn.functional.normalize(z[strong].clamp(-1e100, 1e100))
    overall = FactorNormal.diagonal(
        centre, ((table.y - table.tensor(centre)) ** 2).mean(dim=0).cpu().numpy() + 1e-300
    )
    apart = (1 - (directions @ directions.T) ** 2).clamp(min=0).sqrt().cpu().numpy()
    tree, fits = ward(squareform(apart, checks=False)), []
    for count in LEARNED:
        fits.append(
            deconvolved(table, *normals_of_groups(table, branch_shares(table, tree, count), overall, 0), 4, 0)
        )
        if len(fits) > 1 and fits[-1].score < fits[-2].score:
            break
    normals = max(fits, key=lambda fit: fit.score).normals
    # Strong rows were picked partly for their noise, so each pattern also enters without its diagonal.
    return normals + [n._replace(variances=0 * n.variances) for n in normals if n.factors.any()]
