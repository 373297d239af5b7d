"""The posteriors of a block of rows. Each is a mixture of normals and points, seen through a link."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from empbayes.arrays import Array
from empbayes.box import Box
from empbayes.denoising import small
from empbayes.denoising.link import Link
from empbayes.denoising.row_posteriors import RowPosteriors

ROOT_2 = math.sqrt(2)


@dataclass(frozen=True)
class RowMixtures(RowPosteriors):
    """With J components and n rows. The first `points` components have no spread."""

    log_terms: Tensor  # (J, n): each component's weight times the row's likelihood under it
    means: Tensor  # (d, J, n or 1), on the link's real line
    covs: Tensor  # (d, d, J − points, n)
    link: Link

    @classmethod
    def of_points(cls, log_terms: Tensor, points: Tensor) -> "RowMixtures":
        covs = points.new_empty(len(points), len(points), 0, log_terms.shape[1])
        return cls(log_terms, points, covs, Link.identity(len(points)))

    @property
    def points(self) -> int:
        return len(self.log_terms) - self.covs.shape[2]

    @cached_property
    def log_marginal(self) -> Tensor:
        return self.log_terms.logsumexp(dim=0)

    @cached_property
    def weights(self) -> Tensor:
        excess = self.log_terms - self.log_terms.amax(dim=0)
        # exp is many times slower where it underflows.
        weights = excess.clamp(min=-700).exp_().masked_fill_(excess < -700, 0)
        return weights.div_(weights.sum(dim=0))

    def _spreads(self, axis: int) -> Tensor:
        return self.covs[axis, axis].clamp(min=1e-300).sqrt()

    def moments(self) -> tuple[Array, Array]:
        mean, cov = self._moments()
        return mean, cov.diagonal(axis1=1, axis2=2)

    def cov(self) -> Array:
        return self._moments()[1]

    def _moments(self) -> tuple[Array, Array]:
        means, covs, points = self.link.theta(self.means), self.covs, self.points
        if self.link.bent.any() and covs.numel():
            # Gauss–Hermite for each coordinate; the correlations carry over.
            nodes, shares = np.polynomial.hermite_e.hermegauss(5)
            spreads = torch.stack([self._spreads(axis) for axis in range(len(means))])
            values = torch.stack(
                [self.link.theta(self.means[:, points:] + z * spreads) for z in nodes], dim=-1
            )
            centre = values @ values.new_tensor(shares / shares.sum())
            stretch = (
                (values - centre[..., None]) ** 2 @ values.new_tensor(shares / shares.sum())
            ).sqrt() / spreads
            means, covs = torch.cat([means[:, :points], centre], dim=1), covs * stretch * stretch[:, None]
        mean = (means * self.weights).sum(dim=1)
        lags = means - mean[:, None]
        cov = torch.stack([(lags * (lag * self.weights)).sum(dim=1) for lag in lags])
        cov += (covs * self.weights[points:]).sum(dim=2)
        return mean.T.cpu().numpy(), cov.permute(2, 0, 1).cpu().numpy()

    def sides(self, cuts: Array) -> Array:
        return np.stack([self._sides(axis, cut) for axis, cut in enumerate(cuts.T)], axis=2)

    def _sides(self, axis: int, cut: Array) -> Array:
        line = Link(Box(self.link.box.low[[axis]], self.link.box.high[[axis]]))
        at = self.weights.new_tensor(line.inverse(cut[:, None])[:, 0])
        points, weights, means = self.points, self.weights, self.means[axis]
        z = (means[points:] - at) / (ROOT_2 * self._spreads(axis))
        below, above = ((z * side).erfc_().mul_(weights[points:]).sum(dim=0) / 2 for side in (1, -1))
        fixed = [
            (weights[:points] * side(means[:points], at)).sum(dim=0)
            for side in (torch.lt, torch.eq, torch.gt)
        ]
        return torch.stack([below + fixed[0], fixed[1], above + fixed[2]], dim=1).clamp_(0, 1).cpu().numpy()

    def quantile(self, level: float) -> Array:
        return np.stack([self._quantile(axis, level) for axis in range(len(self.means))], axis=1)

    def _quantile(self, axis: int, level: float) -> Array:
        side = 1 if level <= 0.5 else -1  # the nearer tail is the accurate one
        means, level = side * self.means[axis].expand_as(self.weights), min(level, 1 - level)
        if self.points == len(means):
            ordered, order = means.sort(dim=0)
            reached = (self.weights.gather(0, order).cumsum(dim=0) < level * (1 - 1e-12)).sum(dim=0)
            found = ordered.gather(0, reached.clamp(max=len(means) - 1)[None])[0]
        else:
            found = _lower_quantile(self.weights, means, self._spreads(axis), level)
        return self.link.along(axis, side * found).cpu().numpy()

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        dimension, rows, like = len(self.means), self.weights.shape[1], self.weights
        chosen = torch.searchsorted(
            self.weights.cumsum(dim=0).T.contiguous(), like.new_tensor(rng.random((rows, count)))
        )
        chosen, row = chosen.clamp_(max=len(like) - 1), torch.arange(rows, device=like.device)[:, None]
        values = self.means.expand(-1, -1, rows)[:, chosen, row]
        if self.covs.numel():
            factors = small.cholesky(self.covs)[:, :, (chosen - self.points).clamp(min=0), row]
            noise = like.new_tensor(rng.standard_normal((dimension, rows, count))) * (chosen >= self.points)
            values = values + small.apply(factors, noise)
        return self.link.theta(values).permute(1, 2, 0).cpu().numpy()


def _lower_quantile(weights: Tensor, means: Tensor, spreads: Tensor, level: float) -> Tensor:
    """Newton's method on the probit scale, where one normal is a straight line, kept within a bracket."""
    points = len(means) - len(spreads)
    target = float(torch.special.ndtri(torch.tensor(level, dtype=torch.float64)))
    own = torch.cat([means[:points], means[points:] + target * spreads])
    telling = weights > 1e-14 * level
    low, high = (
        own.masked_fill(~telling, math.inf).amin(dim=0),
        own.masked_fill(~telling, -math.inf).amax(dim=0),
    )
    mean = (weights * means).sum(dim=0)
    scale = ((weights * (means - mean) ** 2).sum(dim=0) + (weights[points:] * spreads**2).sum(dim=0)).sqrt()
    rates = 1 / (ROOT_2 * spreads)

    def cdf(x: Tensor, weights: Tensor, means: Tensor, rates: Tensor) -> tuple[Tensor, Tensor]:
        z = (means[points:] - x).mul_(rates).clamp_(-26, 26)
        below = (z.erfc().mul_(weights[points:])).sum(dim=0) / 2 + (
            weights[:points] * (means[:points] <= x)
        ).sum(dim=0)
        return below, z.square_().neg_().exp_().mul_(rates).mul_(weights[points:]).sum(dim=0) / math.sqrt(
            math.pi
        )

    for point, weight in zip(means[:points], weights[:points], strict=True):
        below = cdf(point, weights, means, rates)[0]
        high = torch.where(below >= level, torch.minimum(high, point), high)
        low = torch.where(below - weight < level, torch.maximum(low, point), low)
    found = (mean + target * scale).clamp(low, high)
    rows = torch.nonzero(low < high)[:, 0]
    for _ in range(200):
        if not len(rows):
            break
        x = found[rows]
        below, density = cdf(x, weights[:, rows], means[:, rows], rates[:, rows])
        low[rows], high[rows] = (
            torch.where(below < level, x, low[rows]),
            torch.where(below < level, high[rows], x),
        )
        probit = torch.special.ndtri(below.clamp(1e-300, 1 - 1e-16))
        step = x + (target - probit) * torch.exp(-0.5 * probit**2) / (density * math.sqrt(2 * math.pi))
        inside = (step >= low[rows]) & (step <= high[rows])
        found[rows] = torch.where(inside, step, (low[rows] + high[rows]) / 2)
        settled = (inside & ((probit - target).abs() < 1e-5)) | ((found[rows] - x).abs() <= 1e-15 * x.abs())
        rows = rows[~settled]
    return found
