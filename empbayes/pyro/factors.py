"""A mixture of normals whose covariances are diagonal plus low rank, alone or under normal noise."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array
from empbayes.numerics.box import Box
from empbayes.pyro.base import choose, log_sum
from empbayes.pyro.continuous import Continuous, mixed_moments
from empbayes.pyro.normal_noise import NormalNoise

if TYPE_CHECKING:
    from empbayes.priors.factor_mixture import FactorMixturePrior


class Factors(Continuous):
    """It works in float64 whatever its dtype: wide factors beside small variances are beyond float32."""

    def __init__(
        self, prior: FactorMixturePrior, dtype: torch.dtype | None = None, device: Any = None
    ) -> None:
        super().__init__(prior.shape, Box.check(None, prior.means.shape[1]), dtype, device)
        self._prior = prior
        parts = prior.weights, prior.means, prior.variances, prior.factors
        self._weights, self._means, self._variances, self._factors = (
            torch.tensor(part, device=self.device) for part in parts
        )
        # Components go by rank, so that none pays for its unused columns.
        self._groups, ranks = [], prior.ranks
        for rank in np.unique(ranks):
            own = ranks == rank
            group = np.log(parts[0][own]), parts[1][own], parts[2][own], parts[3][own, :, :rank]
            self._groups.append([torch.tensor(part[:, None], device=self.device) for part in group])
        nothing = torch.zeros_like(self._means[:1])
        self._exact = NormalNoise(nothing, nothing == 0)

    def _moments(self) -> tuple[Array, Array]:
        prior = self._prior
        return mixed_moments(prior.weights, prior.means, prior.variances + (prior.factors**2).sum(axis=2))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape = (*sample_shape, *self.batch_shape)
        chosen = choose(self._weights, (math.prod(shape),))
        theta = self._means[chosen]
        theta += self._variances[chosen].sqrt() * torch.randn_like(theta)
        for factor in self._factors.unbind(dim=2):
            theta += factor[chosen] * torch.randn_like(theta[:, :1])
        return theta.to(self.dtype).reshape(shape + self.event_shape)

    def _log_density(self, value: Tensor) -> Tensor:
        total = self.log_blurred(value.reshape(-1, self._means.shape[1]).double(), self._exact)
        shape = value.shape[: value.ndim - len(self.event_shape)]
        return total.to(torch.promote_types(value.dtype, self.dtype)).reshape(shape)

    def log_blurred(self, y: Tensor, noise: NormalNoise) -> Tensor:
        """The log-density of theta plus noise at y, (n, d), in float64."""
        terms = [
            log_weights + _log_normals(y - means, variances, factors[:, 0], noise)
            for log_weights, means, variances, factors in self._groups
        ]
        return log_sum(torch.cat(terms), 0)


def _log_normals(lags: Tensor, variances: Tensor, factors: Tensor, noise: NormalNoise) -> Tensor:
    """(K, n), from lags (K, n, d), variances (K, 1, d) and factors (K, d, r), by Woodbury's identity.

    Torch's LowRankMultivariateNormal would copy the factors for every row, and subtracts two large squares.
    """
    if noise.cov is None:
        total = variances + noise.variances
        precision, log_dets = noise.seen / total, total.log()
    else:
        root = _root(noise.cov + torch.diag_embed(variances))
        log_dets = 2 * root.diagonal(dim1=2, dim2=3).log()

    def weighed(x: Tensor) -> Tensor:
        return x * precision if noise.cov is None else _solved(root, x * noise.seen)

    constant = ((log_dets + math.log(2 * math.pi)) * noise.seen).sum(dim=2)
    if rank := factors.shape[2]:
        if noise.cov is None:
            inner = torch.einsum("kmd,kda,kdb->kmab", precision, factors, factors)
        else:
            seen = factors[:, None] * noise.seen[..., None]
            inner = seen.mT @ torch.cholesky_solve(seen, root)
        inner = _root(inner + torch.eye(rank, dtype=inner.dtype, device=inner.device))
        scores = _solved(inner, weighed(lags) @ factors)
        lags = torch.baddbmm(lags, scores, factors.mT, alpha=-1)
        constant = constant + 2 * inner.diagonal(dim1=2, dim2=3).log().sum(dim=2) + (scores**2).sum(dim=2)
    return -0.5 * (constant + (lags * weighed(lags)).sum(dim=2))


def _root(matrices: Tensor) -> Tensor:
    """Where a learned noise has gone wild this is NaN, which costs a step and not the run."""
    root, failed = torch.linalg.cholesky_ex(matrices)
    return torch.where(failed[..., None, None] > 0, math.nan, root)


def _solved(root: Tensor, x: Tensor) -> Tensor:
    """With roots (K, n or 1, a, a) and x (K, n, a). A shared root takes all the rows in one solve."""
    if root.shape[1] == 1:
        return torch.cholesky_solve(x.mT, root[:, 0]).mT
    return torch.cholesky_solve(x[..., None], root)[..., 0]
