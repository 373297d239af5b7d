"""A mixture of normals, seen through its link, as a continuous distribution."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array
from empbayes.priors.normal_mixture import NormalMixturePrior
from empbayes.pyro.base import choose, log_sum
from empbayes.pyro.continuous import Continuous, mixed_moments, no_density


class Smooth(Continuous):
    def __init__(
        self, prior: NormalMixturePrior, dtype: torch.dtype | None = None, device: Any = None
    ) -> None:
        if prior.points:
            raise no_density(prior.weights[: prior.points].sum(), 'prior="smooth"')
        super().__init__(prior.shape, prior.link.box, dtype, device)
        self._link, self._mixture = prior.link, (prior.weights, prior.means, prior.covs)
        self._limits = list(zip(prior.link.box.low.tolist(), prior.link.box.high.tolist(), strict=True))
        self._bent = bool(prior.link.bent.any())
        # Factored in float64: the faintest weights and widest variances are beyond float32.
        factors = np.linalg.cholesky(prior.covs)
        log_volumes = np.log(factors.diagonal(axis1=1, axis2=2) * math.sqrt(2 * math.pi)).sum(axis=1)
        self._log_heights = self._tensor(np.log(prior.weights) - log_volumes)[:, None]
        self._weights = torch.tensor(prior.weights, device=self.device)
        self._means, self._factors = self._tensor(prior.means[..., None]), self._tensor(factors)
        self._whiteners = self._tensor(np.linalg.inv(factors))

    def _moments(self) -> tuple[Array, Array]:
        weights, means, covs = self._mixture
        means, variances = means.copy(), covs.diagonal(axis1=1, axis2=2).copy()
        for axis in np.flatnonzero(self._link.bent):
            z = np.linspace(-30, 30, 6001)
            shares = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum()
            u = means[:, [axis]] + np.sqrt(variances[:, [axis]]) * z
            values = self._link.along(int(axis), torch.from_numpy(u)).numpy()
            means[:, axis] = values @ shares
            variances[:, axis] = (values - means[:, [axis]]) ** 2 @ shares
        return mixed_moments(weights, means, variances)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape = (*sample_shape, *self.batch_shape)
        chosen = choose(self._weights, (math.prod(shape),))
        means = self._means[chosen]
        u = (means + self._factors[chosen] @ torch.randn_like(means))[..., 0]
        if self._bent:  # rounding must not put a draw on an end
            low, high = self._tensor(self._limits).T
            u = self._link.theta(u.T).T.clamp(low.nextafter(high), high.nextafter(low))
        return u.reshape(shape + self.event_shape)

    def _unbent(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """From theta, (d, n), to the real line, with the log of the stretch."""
        lines, stretch, tiny = [], theta.new_zeros(theta.shape[1]), torch.finfo(theta.dtype).tiny
        for x, (low, high) in zip(theta, self._limits, strict=True):
            if low == -math.inf and high == math.inf:
                lines.append(x)
                continue
            above = (x - low).clamp(min=tiny).log() if low > -math.inf else 0.0
            below = (high - x).clamp(min=tiny).log() if high < math.inf else 0.0
            lines.append(torch.as_tensor(above - below))
            stretch = stretch - above - below + (math.log(high - low) if high - low < math.inf else 0.0)
            stretch = stretch.masked_fill((x < low) | (x > high), -math.inf)
        return torch.stack(lines), stretch

    def _log_density(self, value: Tensor) -> Tensor:
        u, stretch = value.reshape(-1, len(self._limits)).T, None
        if self._bent:
            u, stretch = self._unbent(u)
        if len(u) == 1:
            z = (u - self._means[:, 0]) * self._whiteners[:, 0]
            terms = torch.addcmul(self._log_heights, z, z, value=-0.5)
        else:
            lags = u - self._means
            z = self._whiteners.to(lags.dtype) @ lags
            terms = torch.add(self._log_heights, (z * z).sum(dim=1), alpha=-0.5)
        total = log_sum(terms, 0)
        total = total if stretch is None else total + stretch
        return total.reshape(value.shape[: value.ndim - len(self.event_shape)])

    def cdf(self, value: Tensor) -> Tensor:
        self._require_line()
        value = value if value.is_floating_point() else value.to(self.dtype)
        u = self._unbent(value.reshape(1, -1))[0]
        z = (self._means[:, 0] - u) * self._whiteners[:, 0] / math.sqrt(2)
        total = (self._weights.to(z.dtype) @ z.erfc() / 2).clamp(max=1)
        return self._batched(total.reshape(value.shape))
