"""A prior that is a mixture of normals, perhaps with points, on the link's real line."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Mask, as_floats, frozen
from empbayes._base.errors import InputError
from empbayes.kernels import Kernel, Likelihood, NormalLikelihood
from empbayes.kernels.capabilities import is_conjugate
from empbayes.numerics import Box, Link, RowMixtures, log_sum
from empbayes.priors.base import QUADRATURE_NUMBERS, Prior
from empbayes.priors.discrete import DiscretePrior
from empbayes.priors.parameters import MixtureParameters


class NormalMixturePrior(Prior):
    """`means` is (K,) with `covs` the variances, or (K, d) with `covs` (K, d, d).

    A covariance of zero is a point. With `bounds`, a bounded coordinate is the exponential or logistic
    function of that mixture.
    """

    def __init__(
        self, weights: Any, means: Any, covs: Any, bounds: Any = None, kernel: Kernel | None = None
    ) -> None:
        centres, given = DiscretePrior(means, weights), covs
        covs, self.shape, dimension = as_floats("covs", covs), centres.shape, centres.points.shape[1]
        if covs.shape != (len(centres), *self.shape, *self.shape):
            raise InputError(f"covs of shape {covs.shape} do not match means of shape {centres.atoms.shape}.")
        covs = covs.reshape(-1, dimension, dimension)
        spread = covs.any(axis=(1, 2))
        _check_covariances(covs, spread)
        order = np.array([k for k in np.argsort(spread, kind="stable") if centres.weights[k] > 0])
        self._parameters = MixtureParameters(
            (centres.weights, weights), (centres.points, means), (covs, given), order=order
        )
        self.weights, self.means, self.covs = (
            frozen(x[order]) for x in (centres.weights, centres.points, covs)
        )
        self.points = int((~spread[order]).sum())
        self.link = bounds if isinstance(bounds, Link) else Link(Box.check(bounds, dimension))
        self.kernel, self.requires_grad = kernel, self._parameters.requires_grad

    def __len__(self) -> int:
        return len(self.weights)

    def numbers_per_row(self, kernel: Kernel) -> int:
        return (
            len(self)
            * self.dimension
            * (self.dimension if is_conjugate(kernel, self.link) else QUADRATURE_NUMBERS)
        )

    def log_marginal(self, likelihood: Likelihood) -> Tensor:
        return self._log_marginal(likelihood, self.link)

    def _log_marginal(self, likelihood: Likelihood, link: Link) -> Tensor:
        log_weights, means, covs = self._parameters.on(likelihood.device, likelihood.dtype)
        return log_sum(likelihood.convolver(link).log_terms(means, covs, log_weights, self.points))

    def update(self, likelihood: Likelihood) -> RowMixtures:
        log_weights, means, covs = self._parameters.on(likelihood.device)
        return likelihood.convolver(self.link).posteriors(means, covs, log_weights, self.points)

    def log_density(self, theta: Tensor) -> Tensor:
        if self.points == len(self):
            return theta.new_full((len(theta),), -np.inf)
        if first := self.points:
            means, covs = self.means[first:].reshape(-1, *self.shape), self.covs[first:]
            rest = NormalMixturePrior(
                self.weights[first:], means, covs.reshape(-1, *self.shape * 2), self.link
            )
            return rest.log_density(theta) + float(np.log(self.weights[first:].sum()))
        if self.link.is_identity:
            return super().log_density(theta)
        u, log_jacobian = self.link.line(theta.T)
        return self._log_marginal(NormalLikelihood.exact(u.T), Link.identity(self.dimension)) + log_jacobian

    def components(self, device: torch.device, dtype: torch.dtype) -> list[Tensor]:
        """The log weights, means and covariances, with any gradients that they were given with."""
        return self._parameters.on(device, dtype)

    @property
    def box(self) -> Box:
        return self.link.box

    @property
    def atom_share(self) -> float:
        return 1.0 if self.points == len(self) else float(self.weights[: self.points].sum())

    def as_atoms(self, device: torch.device) -> tuple[Tensor, Tensor]:
        log_weights, means, _ = self._parameters.on(device)
        return self.link.theta(means.T).T, log_weights.exp()

    def __repr__(self) -> str:
        return f"NormalMixturePrior({len(self) - self.points} normals, {self.points} points)"


def _check_covariances(covs: Array, spread: Mask) -> None:
    def need(good: Mask, fault: str) -> None:
        for index in np.flatnonzero(~good)[:1]:
            raise InputError(
                f"covs[{index}] {fault}. Each must be symmetric and positive definite, or all zero."
            )

    need(np.isfinite(covs).all(axis=(1, 2)), "has an entry that is missing or infinite")
    variances = covs.diagonal(axis1=1, axis2=2)
    need((variances > 0).all(axis=1) | ~spread, "has a variance that is not above zero")
    sds = np.sqrt(np.where(variances > 0, variances, 1))
    corr = covs / sds[:, :, None] / sds[:, None]
    need((np.abs(corr - corr.mT) < 1e-5).all(axis=(1, 2)), "is not symmetric")
    need((np.linalg.eigvalsh(corr)[:, 0] > 0) | ~spread, "is not positive definite")
