"""Bayes' rule for n rows with normal noise S, under K normals N(mean, Σ) with Σ = diag(variances) + F Fᵀ.

V = Σ + S is a row's marginal covariance, V⁻¹ its stiffness and V⁻¹ (y − mean) its pull. Under independent
errors Woodbury's identity makes the cost d r² for r factors; correlated errors cost d³. Noise that all rows
share is factorised once, by broadcasting.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property

import torch
from torch import Tensor

from empbayes.kernels.normal_noise import Table
from empbayes.numerics import matrices as small

LOG_2_PI = math.log(2 * math.pi)
JITTER = 1e-13
MOST_SWEPT = 20  # coordinates


class Solved(ABC):
    log_marginal: Tensor  # (K, n)
    pull: Tensor  # (K, n, d)
    means: Tensor  # (K, n, d), of the posteriors

    @abstractmethod
    def variances(self) -> Tensor:
        """(K, n or 1, d), of the posteriors."""

    @abstractmethod
    def root(self) -> tuple[Tensor, Tensor]:
        """The posteriors' covariances as diag(first) + second secondᵀ."""

    @abstractmethod
    def stiffness(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """For the first normal: the rows' weighted sum of V⁻¹, and each row's diagonal of it."""

    @abstractmethod
    def along(self, directions: Tensor) -> Tensor:
        """For the first normal: Bᵀ V⁻¹ B, (n or 1, q, q), for the columns B."""


def solve(table: Table, means: Tensor, variances: Tensor, factors: Tensor) -> Solved:
    """From (K, d), (K, d) and (K, d, r)."""
    return (LowRank if table.covs is None else Dense)(table, means, variances, factors)


def cost(table: Table, rank: int) -> int:
    """About how many numbers one row and one normal take."""
    return table.dimension * (1 if table.noises == 1 else 1 + rank if table.covs is None else table.dimension)


def times(matrices: Tensor, vectors: Tensor) -> Tensor:
    """(..., n or 1, a, b) with (..., n, b)."""
    if matrices.shape[-3] == 1:
        return vectors @ matrices[..., 0, :, :].mT
    if matrices.stride(-3) == 1:  # as `inverted` leaves many small ones
        columns = vectors.movedim(-1, 0).contiguous()
        return small.apply(matrices.movedim((-2, -1), (0, 1)), columns).movedim(0, -1)
    return (matrices * vectors[..., None, :]).sum(dim=-1)


def inverted(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """The inverses and log-determinants of positive definite matrices, whose scales may differ widely."""
    size = matrices.shape[-1]
    if size <= MOST_SWEPT and matrices.numel() >= 5 * size**3:  # many small ones, where LAPACK is slow
        sweep = matrices.movedim((-2, -1), (0, 1)).clone(memory_format=torch.contiguous_format)
        sweep.diagonal().mul_(1 + JITTER)
        inverse, log_det = small.inverted(sweep)
        return inverse.movedim((0, 1), (-2, -1)), log_det
    scales = matrices.diagonal(dim1=-2, dim2=-1).rsqrt()
    unit = matrices * scales[..., None] * scales[..., None, :]
    unit.diagonal(dim1=-2, dim2=-1).add_(JITTER)
    lower = torch.linalg.cholesky(unit)
    half = torch.linalg.solve_triangular(lower, torch.diag_embed(scales), upper=False)
    return half.mT @ half, -2 * half.diagonal(dim1=-2, dim2=-1).log().sum(dim=-1)


def inverted_where_seen(matrices: Tensor, seen: Tensor) -> tuple[Tensor, Tensor]:
    """Of the rows and columns that are seen, with zeros elsewhere. The log-determinant is of 2π times it."""
    if not seen.all():
        both = seen[..., None] * seen[..., None, :]
        inverse, log_det = inverted(matrices * both + torch.diag_embed(1 - seen))
        return inverse * both, log_det + LOG_2_PI * seen.sum(dim=-1)
    inverse, log_det = inverted(matrices)
    return inverse, log_det + LOG_2_PI * seen.shape[-1]


def _summed(weights: Tensor, rows: int) -> Tensor:
    return weights if rows > 1 else weights.sum()[None]


class LowRank(Solved):
    def __init__(self, table: Table, means: Tensor, variances: Tensor, factors: Tensor) -> None:
        self._table, self._own, self._factors = table, variances[:, None], factors
        total = self._own + table.variances
        self._precision = table.seen / total
        log_det = torch.linalg.vecdot(total.log_(), table.seen) + LOG_2_PI * table.seen.sum(dim=1)
        self._centres, lags = means[:, None], table.y - means[:, None]
        rank = factors.shape[2]
        # With many noises, sums over the coordinates become one matrix product with the factors' pairs.
        self._pairs = None
        if rank:
            if table.noises > rank:
                self._pairs = (factors.mT[:, :, None] * factors.mT[:, None]).flatten(1, 2)  # (K, r², d)
                inner = torch.unflatten((self._pairs @ self._precision.mT).mT, 2, (rank, rank))
            else:
                inner = self._scaled @ factors[:, None]
            inner.diagonal(dim1=2, dim2=3).add_(1)
            self._inner, inner_log_det = inverted(inner)  # the covariance of the factors' scores
            scores = times(self._inner, (factors.mT @ (self._precision * lags).mT).mT)
            self._explained = scores @ factors.mT
            lags -= self._explained
            log_det = log_det + inner_log_det + scores.square().sum(dim=2)
        self.pull = self._precision * lags
        self.log_marginal = -0.5 * (log_det + lags.mul_(self.pull).sum(dim=2))

    @cached_property
    def _scaled(self) -> Tensor:
        """(K, n or 1, r, d)."""
        return self._precision[:, :, None] * self._factors.mT.contiguous()[:, None]

    @cached_property
    def means(self) -> Tensor:  # type: ignore[override]
        centres = self._centres + self._explained if self._factors.shape[2] else self._centres
        return centres + self._own * self.pull

    @cached_property
    def _kept(self) -> Tensor:
        """How much of a coordinate's posterior comes from the prior."""
        return self._table.variances * self._precision + (1 - self._table.seen)

    @cached_property
    def _leverage(self) -> Tensor:
        """The diagonal of the factors' posterior covariance."""
        if not self._factors.shape[2]:
            return torch.zeros_like(self._own)
        if self._pairs is not None:
            return (self._inner.flatten(2) @ self._pairs).clamp_(min=0)
        turned = self._factors.mT
        spread = (self._inner.flatten(1, 2) @ turned).reshape(self._scaled.shape)
        return (spread * turned[:, None]).sum(dim=2).clamp_(min=0)

    def variances(self) -> Tensor:
        return self._kept * (self._own + self._kept * self._leverage)

    def root(self) -> tuple[Tensor, Tensor]:
        factors = self._kept[..., None] * self._factors[:, None]
        return self._kept * self._own, factors @ _root(self._inner) if factors.shape[3] else factors

    def stiffness(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        precision = self._precision[0]
        weights = _summed(weights, len(precision))
        total = torch.diag(weights @ precision)
        if self._factors.shape[2]:
            scaled, inner = self._scaled[0], (self._inner[0] * weights[:, None, None]).contiguous()
            total -= scaled.flatten(0, 1).T @ (inner @ scaled).flatten(0, 1)
        return total, (precision * (1 - precision * self._leverage[0])).clamp_(min=0)

    def along(self, directions: Tensor) -> Tensor:
        found = (self._precision[0, :, None] * directions.T) @ directions
        if self._factors.shape[2]:
            crossed = self._scaled[0] @ directions
            found = found - crossed.mT @ self._inner[0] @ crossed
        return found


class Dense(Solved):
    def __init__(self, table: Table, means: Tensor, variances: Tensor, factors: Tensor) -> None:
        assert table.covs is not None
        self._table, self._noise, self._centres = table, table.covs, means[:, None]
        self._prior = (torch.diag_embed(variances) + factors @ factors.mT)[:, None]
        self.inverse, log_det = inverted_where_seen(self._prior + self._noise, table.seen)
        lags = table.y - self._centres
        self.pull = times(self.inverse, lags)
        self.log_marginal = -0.5 * (log_det + (self.pull * lags).sum(dim=2))

    @cached_property
    def means(self) -> Tensor:  # type: ignore[override]
        return self._centres + times(self._prior, self.pull)

    def _covs(self) -> Tensor:
        # As Σ V⁻¹ S, a seen column does not cancel when either of Σ and S is much the wider.
        unseen = self._prior * (1 - self._table.seen[:, None])
        return self._prior @ self.inverse @ (self._noise - unseen) + unseen

    def variances(self) -> Tensor:
        return self._covs().diagonal(dim1=2, dim2=3).clamp(min=0)

    def root(self) -> tuple[Tensor, Tensor]:
        covs = self._covs()
        return torch.zeros_like(covs[..., 0]), _root((covs + covs.mT) / 2)

    def stiffness(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        inverse = self.inverse[0]
        return torch.tensordot(_summed(weights, len(inverse)), inverse, 1), inverse.diagonal(dim1=1, dim2=2)

    def along(self, directions: Tensor) -> Tensor:
        return directions.T @ self.inverse[0] @ directions


def _root(covs: Tensor) -> Tensor:
    """R with R Rᵀ = covs, which may be singular."""
    scales = covs.diagonal(dim1=-2, dim2=-1).clamp(min=1e-300).sqrt()
    values, vectors = torch.linalg.eigh((covs / scales[..., None] / scales[..., None, :]).clamp(-1, 1))
    return torch.mul(vectors, scales[..., None] * values.clamp(min=0).sqrt()[..., None, :])
