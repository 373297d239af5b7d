"""Extreme deconvolution (Bovy, Hogg and Roweis 2011): EM for normals that each have their own factors."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from empbayes._base.arrays import Array
from empbayes.denoising.multivariate.normal_fit import fit_normal
from empbayes.kernels import NormalLikelihood
from empbayes.priors import FactorMixturePrior, FactorNormal

FEWEST_ROWS = 3.0  # a normal that explains fewer rows is dropped


class Deconvolved(NamedTuple):
    sizes: Array
    normals: list[FactorNormal]
    score: float  # the log-likelihood, less a penalty for each parameter


def normals_of_groups(
    table: NormalLikelihood, shares: Tensor, overall: FactorNormal, means: int = 1
) -> tuple[Array, list[FactorNormal]]:
    """A normal for each group. With `means` of zero they all keep the overall mean."""
    shares, start = _large(table, shares), FactorNormal.diagonal(overall.mean, overall.cov.diagonal())
    normals = [fit_normal(table.weighted(share), start, "factors", 2, means) for share in shares]
    return (shares @ table.weights).cpu().numpy(), normals


def deconvolved(
    table: NormalLikelihood, sizes: Array, normals: list[FactorNormal], steps: int, means: int = 1
) -> Deconvolved:
    before = -np.inf
    for step in range(steps + 1):
        terms = FactorMixturePrior.of(sizes, normals).log_terms(table)
        value, shares = float(terms.logsumexp(dim=0) @ table.weights), terms.softmax(dim=0)
        if step == steps or value - before < 1 + 2e-3 * table.count:
            break
        large = _is_large(table, shares)
        before, sizes = value, (shares[large] @ table.weights).cpu().numpy()
        normals = [
            fit_normal(table.weighted(share), normal, "factors", 1, means)
            for share, normal, kept in zip(shares, normals, large, strict=True)
            if kept
        ]
    each = np.array([(means + normal.factors.shape[1]) * table.dimension + 2 for normal in normals])
    return Deconvolved(sizes, normals, value - float(each @ (1 + 0.25 * np.log1p(sizes))))


def _is_large(table: NormalLikelihood, shares: Tensor) -> Tensor:
    sizes = shares @ table.weights
    return sizes >= sizes.max().clamp(max=FEWEST_ROWS)


def _large(table: NormalLikelihood, shares: Tensor) -> Tensor:
    return shares[_is_large(table, shares)]
