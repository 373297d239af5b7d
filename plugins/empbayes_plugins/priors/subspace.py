"""Any shape within the strongest few directions, and a normal outside them."""

import numpy as np
import torch

import empbayes as eb
from empbayes.denoising import MOST_FREE_COORDINATES, MOST_ROWS, VectorSurvey, blended, fit_mixtures
from empbayes.kernels import as_kernel, inverted, pair_cost, times
from empbayes.numerics import Box
from empbayes.priors import FactorNormal
from empbayes.registry import check_count
from empbayes_plugins.priors.structured import Structured

MOST_DIRECTIONS = 3  # by default; in more, few mixtures can be told from a normal


class Subspace(Structured):
    """The smooth prior inside a learned subspace of at most `dimension` directions."""

    def __init__(self, dimension: int = MOST_DIRECTIONS) -> None:
        check_count("dimension", dimension, 1)
        if dimension > MOST_FREE_COORDINATES:
            raise eb.InputError(f"dimension must be at most {MOST_FREE_COORDINATES}; got {dimension}.")
        self.dimension = dimension

    def applies(self, survey: eb.Survey) -> bool:
        return bool(VectorSurvey.of(survey).normal("factors").factors.size)

    def of_vectors(self, vectors: VectorSurvey) -> tuple[eb.Prior, str]:
        plain = vectors.normal("factors")
        normal = vectors.widened(plain)
        inside, rest = np.split(normal.factors, [min(self.dimension, plain.factors.shape[1])], axis=1)
        if not inside.size:
            return vectors.prior(np.ones(1), [normal]), "one normal, as no direction stands out"
        inner = _within(vectors, inside, normal._replace(factors=rest))
        mixture = blended(inner, fit_mixtures(inner, np.empty((0, inner.dimension))))[0]
        normals = [
            FactorNormal(normal.mean + inside @ mean, normal.variances, np.hstack([inside @ root, rest]))
            for mean, root in zip(mixture.means, np.linalg.cholesky(mixture.covs), strict=True)
        ]
        choice = f"a smooth prior in {inner.dimension} direction{'s' * (inner.dimension > 1)}, normal outside"
        return vectors.prior(mixture.weights, normals), choice


def _within(vectors: VectorSurvey, directions: eb.Array, outside: FactorNormal) -> eb.Survey:
    """Each row's estimate of its place in the subspace, and that estimate's covariance."""
    table, count = vectors.trimmed(MOST_ROWS), directions.shape[1]
    basis, places, covs = table.tensor(directions), [], []
    for piece in table.pieces(pair_cost(table, count + outside.factors.shape[1])):
        convolution = outside.convolution(piece)
        cov = inverted(convolution.along(basis) + 1e-4 * table.tensor(np.eye(count)))[0]
        places.append(times(cov, convolution.score[0] @ basis))
        covs.append(cov.expand(len(piece), -1, -1))
    kernel = as_kernel("normal")
    rows = kernel.check(torch.cat(places).cpu().numpy(), {"cov": torch.cat(covs).cpu().numpy()})
    rows = eb.Rows(rows.y, rows.columns, table.weights.cpu().numpy())
    return vectors.survey.another(kernel, rows, Box.check(None, count), (count,), None)
