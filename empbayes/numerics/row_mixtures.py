"""The posteriors of a block of rows. Each is a mixture of normals and points, seen through a link."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array
from empbayes.numerics import matrices
from empbayes.numerics.link import Link
from empbayes.numerics.row_posteriors import RowPosteriors

ROOT_2 = math.sqrt(2)


@dataclass(frozen=True)
class RowMixtures(RowPosteriors):
    """With J components and n rows. The first `points` components have no spread."""

    log_terms: Tensor  # (J, n): each component's weight times the row's likelihood under it
    means: Tensor  # (d, J, n or 1), on the link's real line
    covs: Tensor  # (d, d, J − points, n)
    link: Link
    exact: bool = True  # false after quadrature, whose error makes precise quantiles pointless

    @classmethod
    def of_points(cls, log_terms: Tensor, points: Tensor) -> RowMixtures:
        covs = points.new_empty(len(points), len(points), 0, log_terms.shape[1])
        return cls(log_terms, points, covs, Link.identity(len(points)))

    @property
    def points(self) -> int:
        return len(self.log_terms) - self.covs.shape[2]

    @cached_property
    def weights(self) -> Tensor:
        # exp2 is quicker than exp, and many times slower where it underflows.
        powers = (self.log_terms - self.log_terms.amax(dim=0)).mul_(1 / math.log(2)).clamp_(min=-1010)
        weights = torch.threshold_(powers.exp2_(), 2.0**-1010, 0.0)
        return weights.div_(weights.sum(dim=0))

    def _spreads(self, axis: int) -> Tensor:
        return self.covs[axis, axis].clamp(min=1e-300).sqrt()

    def moments(self) -> tuple[Array, Array]:
        mean, cov = self._moments()
        return mean, cov.diagonal(axis1=1, axis2=2)

    def mean(self) -> Array:
        if self.means.shape[2] > 1 or not self.link.is_identity:
            return super().mean()
        return (self.means[:, :, 0] @ self.weights).T.cpu().numpy()

    def cov(self) -> Array:
        return self._moments()[1]

    def _moments(self) -> tuple[Array, Array]:
        means, covs, points = self.link.theta(self.means), self.covs, self.points
        if self.link.bounded.any() and covs.numel():
            # Gauss–Hermite by coordinate, keeping the correlations. Quadrature's narrow normals need few.
            nodes, shares = np.polynomial.hermite_e.hermegauss(80 if self.exact else 5)
            spreads = torch.stack([self._spreads(axis) for axis in range(len(means))])
            values = torch.stack(
                [self.link.theta(self.means[:, points:].add(spreads, alpha=z)) for z in nodes]
            )
            chances = values.new_tensor(shares / shares.sum())
            centre = torch.tensordot(chances, values, 1)
            stretch = torch.tensordot(chances, values.sub_(centre).square_(), 1).sqrt_() / spreads
            means, covs = torch.cat([means[:, :points], centre], dim=1), covs * stretch * stretch[:, None]
        mean = (means * self.weights).sum(dim=1)
        lags = means - mean[:, None]
        cov = torch.stack([(lags * (lag * self.weights)).sum(dim=1) for lag in lags])
        cov += (covs * self.weights[points:]).sum(dim=2)
        return mean.T.cpu().numpy(), cov.permute(2, 0, 1).cpu().numpy()

    def sides(self, cuts: Array) -> Array:
        return np.stack([self._sides(axis, cut) for axis, cut in enumerate(cuts.T)], axis=2)

    def _sides(self, axis: int, cut: Array) -> Array:
        line = self.link.coordinate(axis)
        at = self.weights.new_tensor(line.inverse(cut[:, None])[:, 0])
        points, weights, means = self.points, self.weights, self.means[axis]
        z = (means[points:] - at) / (ROOT_2 * self._spreads(axis))
        below, above = ((z * side).erfc_().mul_(weights[points:]).sum(dim=0) / 2 for side in (1, -1))
        fixed = [
            (weights[:points] * side(means[:points], at)).sum(dim=0)
            for side in (torch.lt, torch.eq, torch.gt)
        ]
        return torch.stack([below + fixed[0], fixed[1], above + fixed[2]], dim=1).clamp_(0, 1).cpu().numpy()

    def shortfall(self, cuts: Array) -> Array:
        if not self.link.is_identity and self.covs.numel():
            return super().shortfall(cuts)
        lags = self.weights.new_tensor(cuts.T)[:, None] - self.link.theta(self.means)
        spreads = torch.stack([self._spreads(axis) for axis in range(len(lags))])
        z = lags[:, self.points :] / spreads
        normals = spreads * (z * (-z / ROOT_2).erfc() / 2 + (-z.square() / 2).exp() / math.sqrt(2 * math.pi))
        each = torch.cat([lags[:, : self.points], normals], dim=1).clamp_(min=0)
        return (each * self.weights).sum(dim=1).T.cpu().numpy()

    def quantile(self, level: float) -> Array:
        return np.stack([self._quantile(axis, level) for axis in range(len(self.means))], axis=1)

    def _quantile(self, axis: int, level: float) -> Array:
        side = 1 if level <= 0.5 else -1  # the nearer tail is the accurate one
        means, level = side * self.means[axis].expand_as(self.log_terms), min(level, 1 - level)
        if self.points == len(means):
            found = self._lower_point(means, level * (1 - 1e-12))
        else:
            found = _lower_quantile(
                self.weights, means, self._spreads(axis), level, 1e-5 if self.exact else 1e-3
            )
        return self.link.along(axis, side * found).cpu().numpy()

    def _lower_point(self, points: Tensor, level: float) -> Tensor:
        ordered, order = points.sort(dim=0)
        reached = (self.weights.gather(0, order).cumsum(dim=0) < level).sum(dim=0)
        return ordered.gather(0, reached.clamp(max=len(points) - 1)[None])[0]

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        dimension, rows, like = len(self.means), self.weights.shape[1], self.weights
        chosen = torch.searchsorted(
            self.weights.cumsum(dim=0).T.contiguous(), like.new_tensor(rng.random((rows, count)))
        )
        chosen, row = chosen.clamp_(max=len(like) - 1), torch.arange(rows, device=like.device)[:, None]
        values = self.means.expand(-1, -1, rows)[:, chosen, row]
        if self.covs.numel():
            places = ..., (chosen - self.points).clamp(min=0), row
            few = count < self.covs.shape[2]
            factors = matrices.cholesky(self.covs[places]) if few else matrices.cholesky(self.covs)[places]
            noise = like.new_tensor(rng.standard_normal((dimension, rows, count))) * (chosen >= self.points)
            values = values + matrices.apply(factors, noise)
        return self.link.theta(values).permute(1, 2, 0).cpu().numpy()

    def moved(self, location: Array, scale: Array, link: Link) -> RowPosteriors:
        means = self.means
        if not link.box.equals(self.link.box):
            if link.is_identity or self.covs.numel():
                return super().moved(location, scale, link)
            means = means.new_tensor(link.inverse(self.link.theta(means).cpu().numpy().T).T)
        shift, stretch = (means.new_tensor(part.T[:, None]) for part in (location, scale))
        covs = self.covs * stretch * stretch[:, None]
        return RowMixtures(self.log_terms, link.moved(means, shift, stretch), covs, link, self.exact)

    def widened(self, covs: Array) -> RowMixtures:
        return replace(self, covs=self.covs + matrices.rows_last(covs, self.covs.device)[:, :, None])

    def mixed(self, other: RowMixtures, log_shares: Tensor) -> RowMixtures:
        """The posteriors under a mixture of the two priors, whose log shares are (2, n or 1)."""
        rows, both = self.log_terms.shape[1], (self, other)
        terms = [part.log_terms + share for part, share in zip(both, log_shares, strict=True)]
        means = [part.means.expand(-1, -1, rows) for part in both]
        spans = [(k, slice(both[k].points)) for k in (0, 1)] + [
            (k, slice(both[k].points, None)) for k in (0, 1)
        ]
        return RowMixtures(
            torch.cat([terms[k][span] for k, span in spans]),
            torch.cat([means[k][:, span] for k, span in spans], dim=1),
            torch.cat([self.covs, other.covs], dim=2),
            self.link,
            self.exact and other.exact,
        )


class RowDraws(RowMixtures):
    """Equally likely points, on the CPU. Their quantiles need no sorting."""

    def _lower_point(self, points: Tensor, level: float) -> Tensor:
        place = math.ceil(level * len(points)) - 1
        return torch.from_numpy(np.partition(points.numpy().T, place)[:, place])


def _lower_quantile(
    weights: Tensor, means: Tensor, spreads: Tensor, level: float, tolerance: float
) -> Tensor:
    """Newton's method on the probit scale, where one normal is a straight line, kept within a bracket."""
    points = len(means) - len(spreads)
    target = float(torch.special.ndtri(torch.tensor(level, dtype=torch.float64)))
    own = torch.cat([means[:points], means[points:] + target * spreads])
    telling = weights > 1e-14 * level
    low, high = (
        own.masked_fill(~telling, math.inf).amin(dim=0),
        own.masked_fill(~telling, -math.inf).amax(dim=0),
    )
    # Faint components are most of a quadrature's nodes, and cost as much as any.
    if not (kept := telling.any(dim=1)).all():
        weights, means, spreads = weights[kept], means[kept], spreads[kept[points:]]
        points = len(means) - len(spreads)
    mean = (weights * means).sum(dim=0)
    scale = ((weights * (means - mean) ** 2).sum(dim=0) + (weights[points:] * spreads**2).sum(dim=0)).sqrt()
    rates = (ROOT_2 * spreads).reciprocal_()
    reach = min(math.sqrt(40 - math.log(level)), 26)  # beyond it erfc is only slower

    def cdf(x: Tensor, weights: Tensor, means: Tensor, rates: Tensor) -> tuple[Tensor, Tensor]:
        """The distribution function at x, and the normals' standardised distances from x."""
        z = (means[points:] - x).mul_(rates).clamp_(-reach, reach)
        below = z.erfc().mul_(weights[points:]).sum(dim=0) / 2
        return below + (weights[:points] * (means[:points] <= x)).sum(dim=0), z

    for point, weight in zip(means[:points], weights[:points], strict=True):
        below = cdf(point, weights, means, rates)[0]
        high = torch.where(below >= level, torch.minimum(high, point), high)
        low = torch.where(below - weight < level, torch.maximum(low, point), low)
    x = (mean + target * scale).clamp(low, high)
    found, rows, unsettled = x.clone(), torch.arange(len(x), device=x.device), low < high
    for _ in range(200):
        if not (count := int(unsettled.sum())):
            break
        if count < 0.75 * len(rows):  # else picking them out costs more than it saves
            some = torch.nonzero(unsettled)[:, 0]
            rows, unsettled, x, low, high = (part[some] for part in (rows, unsettled, x, low, high))
            weights, means, rates = (
                part.gather(1, some.expand(len(part), -1)) for part in (weights, means, rates)
            )
        below, z = cdf(x, weights, means, rates)
        density = z.square_().neg_().exp_().mul_(rates).mul_(weights[points:]).sum(dim=0)
        low, high = torch.where(below < level, x, low), torch.where(below < level, high, x)
        probit = torch.special.ndtri(below.clamp(1e-300, 1 - 1e-16))
        step = x + (target - probit) * torch.exp(-0.5 * probit**2) / (density * ROOT_2)
        inside = (step >= low) & (step <= high)
        before, x = x, torch.where(unsettled, torch.where(inside, step, (low + high) / 2), x)
        found[rows] = x
        close = (inside & ((probit - target).abs() < tolerance)) | ((x - before).abs() <= 1e-15 * x.abs())
        unsettled = unsettled & ~close
    return found
