"""The Gaussian algebra: n rows with normal noise S, under K normal components N(mean, Σ).

A row's marginal covariance is V = Σ + S. The information about the mean is V⁻¹, and the score is
V⁻¹ (y − mean). With Σ = diag(variances) + F Fᵀ and independent errors, Woodbury's identity makes the cost
d r² for r factors. Otherwise it is d³. Noise that all rows share is factorised once, by broadcasting.
`log_marginal` is differentiable in the rows and the components.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from empbayes.numerics import matrices

if TYPE_CHECKING:
    from empbayes.kernels.normal import NormalLikelihood

LOG_2_PI = math.log(2 * math.pi)
JITTER = 1e-13  # of each diagonal entry, so that rounding cannot make a matrix singular
MOST_SWEPT = 20  # coordinates; up to here many matrices are inverted faster together than by LAPACK
MOST_MULTIPLIED = 5  # and up to here they are multiplied faster too
NEARLY_NORMAL = 30  # degrees of freedom, from which one step finds a value's precision


class LeftOut(NamedTuple):
    """Each value of y, as the rest of its row predicts it under each component: (K, n or 1, d).

    Where a value is not seen, they are finite and mean nothing.
    """

    residual: Tensor  # the value less its prediction
    variance: Tensor  # of that residual
    noise_mean: Tensor  # of the value's own error, which others that are correlated with it tell of
    noise_variance: Tensor
    log_correction: Tensor  # to the residual's normal density, for errors that are not normal


class Convolution(ABC):
    """The Gaussian convolution of every pair of a component and a row."""

    log_marginal: Tensor  # (K, n), plus the log weights if they were given
    score: Tensor  # (K, n, d)

    @property
    @abstractmethod
    def means(self) -> Tensor:
        """The posterior means, (K, n, d)."""

    @abstractmethod
    def variances(self) -> Tensor:
        """The posterior variances, (K, n or 1, d)."""

    @abstractmethod
    def root(self) -> tuple[Tensor, Tensor]:
        """The posteriors' covariances as diag(first) + second secondᵀ."""

    @abstractmethod
    def total_information(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """For the first component: the rows' weighted sum of V⁻¹, and each row's diagonal of it."""

    @abstractmethod
    def along(self, directions: Tensor) -> Tensor:
        """For the first component: Bᵀ V⁻¹ B, (n or 1, q, q), for the columns B."""

    @abstractmethod
    def left_out(self) -> LeftOut:
        """It comes from the score and the information, without a new solve for each coordinate."""


def convolved(
    rows: NormalLikelihood,
    means: Tensor,
    variances: Tensor,
    factors: Tensor,
    log_weights: Tensor | None = None,
) -> Convolution:
    """Convolve the rows with components given as (K, d), (K, d) and (K, d, r)."""
    if rows.is_diagonal:
        form = LowRank if rows.df is None else _under_student_noise
        return form(rows, means[:, None], variances[:, None], factors, log_weights)
    covs = torch.diag_embed(variances) + factors @ factors.mT
    return dense(rows, means[:, None], covs[:, None], log_weights)


def dense(rows: NormalLikelihood, means: Tensor, covs: Tensor, log_weights: Tensor | None) -> Dense:
    return (Dense if rows.projection is None else Projected)(rows, means, covs, log_weights)


def _under_student_noise(
    rows: NormalLikelihood, means: Tensor, variances: Tensor, factors: Tensor, log_weights: Tensor | None
) -> LowRank:
    """A t is a normal with a random precision. Laplace's method integrates out each value's own.

    The result is exact where a component is a point, and elsewhere its error is of order 1 / df².
    """
    df = rows.df
    assert df is not None
    found = LowRank(rows, means, variances, factors, log_weights)
    for _ in range(1 if df.min() >= NEARLY_NORMAL else 3):
        share, error = found.noise * found.diagonal, found.noise * found.score
        precision = (df + share) / (df + error.square() / rows.variances)
        noise = rows.variances / precision * (1 + 2 * (1 - share) / df)
        found = LowRank(rows, means, variances, factors, log_weights, noise)
    found.log_correction = df / 2 * (precision.log() - precision + 1) - share.square() / (2 * df + 1 / 3)
    found.log_marginal = found.log_marginal + found.log_correction.sum(dim=2)
    return found


def pair_cost(rows: NormalLikelihood, rank: int) -> int:
    """About how many numbers one row and one component take."""
    return rows.dimension * (1 if rows.noises == 1 else 1 + rank if rows.is_diagonal else rows.dimension)


def log_normal(
    lags: Tensor, variances: Tensor, seen: Tensor | None, offset: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """By coordinate: `offset` + log(√(2π) N(lag; 0, variance)), the score and the precision."""
    precision, log_variances = _precision(variances, seen)
    score = precision * lags
    return (
        torch.addcmul(torch.add(offset, log_variances, alpha=-0.5), lags, score, value=-0.5),
        score,
        precision,
    )


def _precision(variances: Tensor, seen: Tensor | None) -> tuple[Tensor, Tensor]:
    """The precisions and the log variances. Both are zero where a value is not seen."""
    if seen is None:
        return variances.reciprocal(), variances.log()
    return seen / variances, variances.log() * seen


def inverted(covs: Tensor) -> tuple[Tensor, Tensor]:
    """The inverses and log-determinants of positive definite matrices, whose scales may differ widely."""
    size = covs.shape[-1]
    if size <= 3 or (size <= MOST_SWEPT and covs.numel() >= 5 * size**3):
        inverse, log_det = matrices.inverted(covs.movedim((-2, -1), (0, 1)), JITTER)
        return inverse.movedim((0, 1), (-2, -1)), log_det
    scales = covs.diagonal(dim1=-2, dim2=-1).rsqrt()
    unit = covs * scales[..., None] * scales[..., None, :]
    unit.diagonal(dim1=-2, dim2=-1).add_(JITTER)
    # Learned noise may take extreme values. Returning NaN then loses one step, and not the whole run.
    lower, failed = torch.linalg.cholesky_ex(unit, check_errors=not unit.requires_grad)
    lower = lower.masked_fill(failed[..., None, None] > 0, math.nan) if unit.requires_grad else lower
    half = torch.linalg.solve_triangular(lower, torch.diag_embed(scales), upper=False)
    return half.mT @ half, -2 * half.diagonal(dim1=-2, dim2=-1).log().sum(dim=-1)


def inverted_where_seen(covs: Tensor, seen: Tensor | None) -> tuple[Tensor, Tensor]:
    """`inverted` on the rows and columns that are seen, with zeros elsewhere."""
    if seen is None:
        return inverted(covs)
    both = seen[..., None] * seen[..., None, :]
    inverse, log_det = inverted(covs * both + torch.diag_embed(1 - seen))
    return inverse * both, log_det


def times(factors: Tensor, vectors: Tensor) -> Tensor:
    """Matrices (..., n or 1, a, b) times vectors (..., n, b)."""
    if factors.shape[-3] == 1:
        shared = factors.squeeze(-3)
        return (shared @ vectors.mT).mT if vectors.stride(-2) == 1 else vectors @ shared.mT
    if factors.stride(-3) == 1:  # as `inverted` leaves many small ones
        columns = vectors.movedim(-1, 0).contiguous()
        return matrices.apply(factors.movedim((-2, -1), (0, 1)), columns).movedim(0, -1)
    return (factors * vectors[..., None, :]).sum(dim=-1)


def _dot(lags: Tensor, score: Tensor) -> Tensor:
    """Sum over the coordinates. To save memory, `lags` is overwritten unless autograd needs it."""
    return (lags * score if score.requires_grad else lags.mul_(score)).sum(dim=-1)


def _for_each_noise(weights: Tensor, noises: int) -> Tensor:
    return weights if noises > 1 else weights.sum()[None]


class LowRank(Convolution):
    """Independent errors. `means` and `variances` are (K, n or 1, d), and `factors` is (K, d, r).

    `noise`, (K, n, d), takes the place of the rows' variances.
    """

    def __init__(
        self,
        rows: NormalLikelihood,
        means: Tensor,
        variances: Tensor,
        factors: Tensor | None = None,
        log_weights: Tensor | None = None,
        noise: Tensor | None = None,
    ) -> None:
        self._rows, self._own, self._centres = rows, variances, means
        self.noise = rows.variances if noise is None else noise
        self.log_correction: Tensor | None = None
        self._factors = factors if factors is not None and factors.shape[2] else None
        total, lags, offset = variances + self.noise, rows.y - means, rows.offset(log_weights)
        if rows.dimension == 1 and self._factors is None:
            terms, self.score, self.precision = log_normal(lags, total, rows.mask, offset.unsqueeze(-1))
            self.log_marginal = terms.squeeze(-1)
            return
        self.precision, log_variances = _precision(total, rows.mask)
        deviance = log_variances.sum(dim=2)
        if self._factors is not None:
            lags, of_factors = self._without_factors(lags, self._factors)
            deviance = deviance + of_factors
        self.score = self.precision * lags
        self.log_marginal = torch.add(offset, deviance + _dot(lags, self.score), alpha=-0.5)

    def _without_factors(self, lags: Tensor, factors: Tensor) -> tuple[Tensor, Tensor]:
        """What the factors leave of the lags, and their own part of the deviance."""
        rank, self._pairs = factors.shape[2], None
        if self.precision.shape[1] > rank:
            # With many noises, sums over the coordinates become one matrix product with the factors' pairs.
            self._pairs = (factors.mT[:, :, None] * factors.mT[:, None]).flatten(1, 2)  # (K, r², d)
            inner = torch.unflatten((self._pairs @ self.precision.mT).mT, 2, (rank, rank))
        else:
            inner = self._scaled @ factors[:, None]
        inner.diagonal(dim1=2, dim2=3).add_(1)
        self._inner, log_det = inverted(inner)  # the posterior covariance of the latent factors
        latent = times(self._inner, (factors.mT @ (self.precision * lags).mT).mT)
        self._explained = latent @ factors.mT
        return lags - self._explained if latent.requires_grad else lags.sub_(
            self._explained
        ), log_det + latent.square().sum(dim=2)

    @cached_property
    def _scaled(self) -> Tensor:
        """(K, n or 1, r, d)."""
        assert self._factors is not None
        return self.precision[:, :, None] * self._factors.mT.contiguous()[:, None]

    @cached_property
    def means(self) -> Tensor:
        centres = self._centres if self._factors is None else self._centres + self._explained
        return torch.addcmul(centres, self._own, self.score)

    @cached_property
    def _kept(self) -> Tensor:
        """How much of a coordinate's posterior comes from the prior."""
        kept = self.noise * self.precision
        return kept if self._rows.mask is None else kept + (1 - self._rows.seen)

    @cached_property
    def _leverage(self) -> Tensor:
        """The diagonal of the factors' posterior covariance."""
        if self._factors is None:
            return torch.zeros_like(self._own)
        if self._pairs is not None:
            return (self._inner.flatten(2) @ self._pairs).clamp_(min=0)
        turned = self._factors.mT
        spread = (self._inner.flatten(1, 2) @ turned).reshape(self._scaled.shape)
        return (spread * turned[:, None]).sum(dim=2).clamp_(min=0)

    @cached_property
    def diagonal(self) -> Tensor:
        """That of V⁻¹."""
        return (self.precision * (1 - self.precision * self._leverage)).clamp(min=0)

    def left_out(self) -> LeftOut:
        variance, zero = _variance(self.diagonal), self.score.new_zeros(())
        correction = zero if self.log_correction is None else self.log_correction
        return LeftOut(self.score * variance, variance, zero, self._rows.variances, correction)

    def variances(self) -> Tensor:
        return self._kept * (self._own if self._factors is None else self._own + self._kept * self._leverage)

    def root(self) -> tuple[Tensor, Tensor]:
        own = self._kept * self._own
        if self._factors is None:
            return own, own[..., None][..., :0]
        return own, self._kept[..., None] * self._factors[:, None] @ _root(self._inner)

    def total_information(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        precision = self.precision[0]
        weights = _for_each_noise(weights, len(precision))
        total = torch.diag(weights @ precision)
        if self._factors is not None:
            scaled, inner = self._scaled[0], (self._inner[0] * weights[:, None, None]).contiguous()
            total -= scaled.flatten(0, 1).T @ (inner @ scaled).flatten(0, 1)
        return total, self.diagonal[0]

    def along(self, directions: Tensor) -> Tensor:
        found = (self.precision[0, :, None] * directions.T) @ directions
        if self._factors is not None:
            crossed = self._scaled[0] @ directions
            found = found - crossed.mT @ self._inner[0] @ crossed
        return found


class Dense(Convolution):
    """Any errors. `means` is (K, n or 1, d), and `covs` is (K, n or 1, d, d)."""

    def __init__(
        self, rows: NormalLikelihood, means: Tensor, covs: Tensor, log_weights: Tensor | None = None
    ) -> None:
        self._rows, self._centres, self._prior = rows, means, covs
        self.information, log_det = inverted_where_seen(covs + rows.covariances, rows.mask)
        lags = rows.y - means
        self.score = times(self.information, lags)
        self.log_marginal = torch.add(rows.offset(log_weights), log_det + _dot(lags, self.score), alpha=-0.5)

    @cached_property
    def means(self) -> Tensor:
        return self._centres + times(self._prior, self.score)

    def covs(self) -> Tensor:
        """The posterior covariances, as Σ V⁻¹ S, so that nothing cancels if Σ or S is much the wider."""
        prior, noise, unseen = self._prior, self._rows.covariances, None
        if self._rows.mask is not None:
            unseen = prior * (1 - self._rows.seen[:, None])
            noise = noise * self._rows.seen[:, None] - unseen
        if self._rows.dimension <= MOST_MULTIPLIED:
            prior, middle, noise = (
                part.movedim((-2, -1), (0, 1))
                for part in (prior, self.information, noise[None] if unseen is None else noise)
            )
            covs = matrices.product(matrices.product(prior, middle), noise).movedim((0, 1), (-2, -1))
        else:
            covs = prior @ self.information @ noise
        covs = covs if unseen is None else covs + unseen
        return (covs + covs.mT) / 2

    def variances(self) -> Tensor:
        return self.covs().diagonal(dim1=2, dim2=3).clamp(min=0)

    def root(self) -> tuple[Tensor, Tensor]:
        covs = self.covs()
        return torch.zeros_like(covs[..., 0]), _root(covs)

    def total_information(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        each = self.information[0]
        return torch.tensordot(_for_each_noise(weights, len(each)), each, 1), each.diagonal(dim1=1, dim2=2)

    def along(self, directions: Tensor) -> Tensor:
        return directions.T @ self.information[0] @ directions

    def left_out(self) -> LeftOut:
        noise, variance = self._rows.covariances, _variance(self.information.diagonal(dim1=2, dim2=3))
        gain, residual = noise @ self.information, self.score * variance
        own = gain.diagonal(dim1=2, dim2=3)
        left = self._rows.variances - (gain * noise).sum(dim=3) + own.square() * variance
        mean = times(noise[None], self.score) - own * residual
        return LeftOut(
            residual, variance, mean, left.maximum(JITTER * self._rows.variances), own.new_zeros(())
        )


class Projected(Dense):
    """y is A theta plus noise, so V = A Σ Aᵀ + S. The score and information are carried back by Aᵀ."""

    def __init__(
        self, rows: NormalLikelihood, means: Tensor, covs: Tensor, log_weights: Tensor | None = None
    ) -> None:
        assert rows.projection is not None
        projection, self._rows, self._centres, self._prior = rows.projection, rows, means, covs
        inverse, log_det = inverted_where_seen(
            projection @ covs @ projection.mT + rows.covariances, rows.mask
        )
        lags = rows.y - (projection * means[:, :, None]).sum(dim=3)
        score, self._back = times(inverse, lags), projection.mT @ inverse
        self.score, self.information = times(self._back, lags), self._back @ projection
        self.log_marginal = torch.add(rows.offset(log_weights), log_det + _dot(lags, score), alpha=-0.5)

    def covs(self) -> Tensor:
        """In Joseph's form, which rounding cannot make indefinite."""
        gain, identity = self._prior @ self._back, torch.eye(self._rows.dimension).to(self._prior)
        kept = identity - self._prior @ self.information
        covs = kept @ self._prior @ kept.mT + gain @ self._rows.covariances @ gain.mT
        return (covs + covs.mT) / 2


def _variance(information: Tensor) -> Tensor:
    return information.where(information > 0, 1).reciprocal()


def _root(covs: Tensor) -> Tensor:
    """R with R Rᵀ = covs, which may be singular."""
    scales = covs.diagonal(dim1=-2, dim2=-1).clamp(min=1e-300).sqrt()
    values, vectors = torch.linalg.eigh((covs / scales[..., None] / scales[..., None, :]).clamp(-1, 1))
    return torch.mul(vectors, scales[..., None] * values.clamp(min=0).sqrt()[..., None, :])
