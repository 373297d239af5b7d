"""Bayes' rule for each pair of a row and a normal component of a prior, under any kernel."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Mask
from empbayes._base.errors import InputError
from empbayes.data.rows import Rows
from empbayes.kernels.block import IMPOSSIBLE
from empbayes.kernels.likelihood import Evaluator
from empbayes.numerics import matrices as small
from empbayes.numerics.link import Link

if TYPE_CHECKING:
    from empbayes.kernels.base import Kernel

MAX_DIMENSION = 3
ADAPTATIONS = 8
DRIFT = 0.1


class Tilted(NamedTuple):
    """For K components and n rows."""

    log_marginal: Tensor  # (K, n)
    pull: Tensor  # (d, K, n): its gradient in the component's mean
    stiffness: Tensor  # (d, d, K, n): minus its Hessian
    hint: Any = None  # a head start for the same components, a little moved


class Tilter(ABC):
    """Components come as means (d, K, 1) and covariances (d, d, K, 1), on the link's real line."""

    @abstractmethod
    def at_points(self, points: Tensor) -> Tensor:
        """The log-likelihood, (K, n), at components with no spread."""

    @abstractmethod
    def tilt(self, means: Tensor, covs: Tensor, hint: Any = None) -> Tilted: ...

    @abstractmethod
    def posterior(self, means: Tensor, covs: Tensor, log_weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The terms, means and covariances of normals that make up each row's posterior."""


class Nodes(NamedTuple):
    """Each pair's nodes are centre + factor z, for the z of a rule."""

    centre: Tensor  # (d, K, n)
    factor: Tensor  # (d, d, K, n)
    log_masses: Tensor  # (Q, K, n): the likelihood at each node, times its volume in z


class Integrals(NamedTuple):
    """Of each pair's posterior, with the rows on the last axis."""

    log_marginal: Tensor
    mean: Tensor
    cov: Tensor
    misfit: Tensor  # (n,): whether a row's nodes were too far from its posteriors to trust
    drifted: Tensor  # (n,): whether they are far enough to be moved before their next use
    shares: Tensor  # (Q, K, n), up to a factor for each pair


Parts = TypeVar("Parts", Nodes, Integrals)


class QuadratureTilter(Tilter):
    """Nodes for each pair, moved and scaled until they match its posterior.

    The hint holds the nodes and their likelihoods, so only rows whose posteriors have moved cost new ones.
    """

    def __init__(
        self, kernel: Kernel, rows: Rows, seen: Mask | None, link: Link, device: torch.device
    ) -> None:
        self._dimension = rows.centres.shape[1]
        if self._dimension > MAX_DIMENSION:
            raise InputError(
                f'With this noise, smooth priors take {MAX_DIMENSION} coordinates at most. Try "discrete".'
            )
        self._kernel, self._rows, self._link, self._device = kernel, rows, link, device
        self._evaluator, self._step = Evaluator(kernel, rows, device), 0.4 if kernel.smooth else 0.15
        self._unseen = None if seen is None else torch.tensor(~seen, device=device)
        centres, widths = link.bumps(rows.centres, rows.widths)
        self._centres = small.rows_last(centres, device)[:, None]
        precision = widths**-2.0 * (1 if seen is None else seen[:, None])
        self._precision = small.rows_last(np.eye(self._dimension) * precision[:, None], device)[:, :, None]

    def _log_likelihood(self, u: Tensor, some: Tensor | None = None) -> Tensor:
        """At u of shape (d, ..., n or 1), for all the rows or for some."""
        evaluator, unseen = self._evaluator, self._unseen
        if some is not None:
            evaluator = Evaluator(self._kernel, self._rows.take(some.cpu().numpy()), self._device)
            unseen = None if unseen is None else unseen[some]
        theta = self._link.theta(u).flatten(1, -2).permute(1, 2, 0)
        values = evaluator.total(theta).nan_to_num_(IMPOSSIBLE, None, IMPOSSIBLE)
        values = values if unseen is None else values.masked_fill_(unseen, 0)
        return values.reshape(*u.shape[1:-1], -1)

    def at_points(self, points: Tensor) -> Tensor:
        return self._log_likelihood(points)

    def _first_guess(self, means: Tensor, covs: Tensor) -> tuple[Tensor, Tensor]:
        """The product of two normals or, as under heavy tails, either alone if that explains more."""
        inverse = small.inverted(covs)[0]
        cov = small.inverted(inverse + self._precision)[0]
        mean = means + small.apply(cov, small.apply(self._precision, self._centres - means))
        guesses = torch.stack([mean, means.expand_as(mean), self._centres.expand_as(mean)], dim=1)
        lags = guesses - means[:, None]
        heights = self._log_likelihood(guesses) - 0.5 * (lags * small.apply(inverse[:, :, None], lags)).sum(
            dim=0
        )
        heights[0] += 1
        best = heights.max(dim=0).indices
        return guesses.gather(1, best.expand(len(mean), 1, -1, -1))[:, 0], torch.where(best == 1, covs, cov)

    def _placed(self, mean: Tensor, cov: Tensor, step: float, some: Tensor | None = None) -> Nodes:
        if some is not None:
            mean, cov = mean[..., some], cov[..., some]
        factor, (z, log_lengths, _) = small.cholesky(cov), _rule(self._dimension, step, self._device)
        values = self._log_likelihood(_points(mean, factor, z), some)
        return Nodes(mean, factor, values.add_(log_lengths[:, None, None]))

    def _integrate(self, means: Tensor, covs: Tensor, nodes: Nodes, step: float) -> tuple[Integrals, Nodes]:
        prior, powers = small.inverted(covs), _rule(self._dimension, step, self._device)[2]
        found = _integrals(nodes, means, *prior, powers)
        for _ in range(ADAPTATIONS - 1):
            if not found.misfit.any():
                break
            some = _few(found.misfit)
            moved = self._placed(found.mean, found.cov, step, some)
            own = means if some is None or means.shape[-1] == 1 else means[..., some]
            found, nodes = _put(found, some, _integrals(moved, own, *prior, powers)), _put(nodes, some, moved)
        return found, nodes

    def tilt(self, means: Tensor, covs: Tensor, hint: Any = None) -> Tilted:
        if hint is None:
            nodes = self._placed(*self._first_guess(means, covs), self._step)
        else:
            before, nodes = hint
            if before.drifted.any():
                some = _few(before.drifted)
                nodes = _put(nodes, some, self._placed(before.mean, before.cov, self._step, some))
        found, nodes = self._integrate(means, covs, nodes, self._step)
        inverse = small.inverted(covs)[0]
        stiffness = inverse - small.product(small.product(inverse, found.cov), inverse)
        return Tilted(found.log_marginal, small.apply(inverse, found.mean - means), stiffness, (found, nodes))

    def posterior(self, means: Tensor, covs: Tensor, log_weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mean, cov = self._first_guess(means, covs)
        for step in (0.4, 0.1):
            found, nodes = self._integrate(means, covs, self._placed(mean, cov, step), step)
            log_marginal, mean, cov = found[:3]
        if self._dimension > 1:
            return log_marginal + log_weights, mean, cov
        # On a line each node is kept as a narrow normal, drawn in so that the variance stays right.
        z, log_lengths, _ = _rule(1, step, self._device)
        squares = (0.55 * math.sqrt(2 * math.pi) * log_lengths.exp()) ** 2
        factor, total = nodes.factor[0, 0], found.shares.sum(dim=0)
        room = cov[0, 0] * total / (factor**2 * torch.tensordot(squares, found.shares, 1))
        blur = squares[:, None, None] * (factor**2 * (0.5 * room).clamp(max=1))
        drawn_in = (1 - (1 / room).clamp(max=0.5)).sqrt()
        places = _points(mean + (nodes.centre - mean) * drawn_in, nodes.factor * drawn_in, z)
        terms = found.shares.log_().add_(log_marginal + log_weights - total.log())
        return terms.flatten(0, 1), places.flatten(1, 2), blur.flatten(0, 1)[None, None]


def _points(centre: Tensor, factor: Tensor, z: Tensor) -> Tensor:
    """(d, Q, K, n)."""
    return small.apply(factor[:, :, None], z[:, :, None, None]).add_(centre[:, None])


def _integrals(nodes: Nodes, means: Tensor, inverse: Tensor, log_det: Tensor, powers: Tensor) -> Integrals:
    """A normal's logarithm is quadratic in z, so it and the moments are products with the powers of z."""
    centre, factor, log_masses = nodes
    dimension, pairs, turned = len(centre), centre.shape[1:], factor.transpose(0, 1)
    lag = centre - means
    pull, bend = small.apply(inverse, lag), small.product(turned, small.product(inverse, factor))
    rates = torch.cat([small.apply(turned, pull), 0.5 * bend.flatten(0, 1)])
    terms = torch.addmm(log_masses.flatten(1), powers[1:].T, rates.flatten(1), alpha=-1)
    top = terms.amax(dim=0)
    shares = terms.sub_(top).clamp_(min=-700).exp_()
    sums = (powers @ shares).view(-1, *pairs)
    shift, squares = torch.split(sums[1:] / sums[0], [dimension, dimension**2])
    spread = squares.view(dimension, dimension, *pairs) - shift[:, None] * shift
    log_marginal = top.view(pairs) + sums[0].log() + factor.diagonal().log().sum(dim=-1)
    log_marginal -= 0.5 * (small.apply(pull[None], lag)[0] + log_det)

    variances = spread.diagonal().movedim(-1, 0)
    # At one, the nodes are a whole sd off, or their variance is wrong by a factor of 2.5.
    off = torch.maximum(shift.abs(), (torch.maximum(variances, 1 / variances.abs()) - 1) / 1.5).amax(dim=0)
    behind = log_marginal.amax(dim=0) - log_marginal
    misfit, drifted = ((off > 1) & (behind < 12)).any(dim=0), ((off > DRIFT) & (behind < 30)).any(dim=0)
    # Nodes that all but one miss the posterior say only which way to go.
    variances.clamp_(min=0.02)
    cov = small.product(small.product(factor, spread), turned)
    mean = centre + small.apply(factor, shift)
    return Integrals(log_marginal, mean, cov, misfit, drifted, shares.view(-1, *pairs))


def _few(wanted: Tensor) -> Tensor | None:
    """The places of these rows; None if picking them out would cost more than taking all."""
    some = torch.nonzero(wanted)[:, 0]
    return some if len(some) < len(wanted) / 2 - 20 else None


def _put(whole: Parts, some: Tensor | None, new: Parts) -> Parts:
    if some is None:
        return new
    return type(whole)(*(old.index_copy(-1, some, part) for old, part in zip(whole, new, strict=True)))


@cache
def _rule(dimension: int, step: float, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Nodes (d, Q) for a density near the standard normal, their log volumes over (2π)^(d/2), and powers.

    On a line they spread as sinh, which follows skewed and heavy tails. Otherwise they are Gauss–Hermite's.
    The powers are of degree zero, one and two: (1 + d + d², Q).
    """
    if dimension == 1:
        t = step * np.arange(-(count := round(2.9 / step)), count + 1)
        z, log_volumes = np.sinh(t)[None], np.log(step * np.cosh(t) / math.sqrt(2 * math.pi))
    else:
        nodes, shares = np.polynomial.hermite_e.hermegauss(
            (4 if step > 0.3 else 7) - (dimension > 2 and step < 0.3) * 2
        )
        index = np.indices((len(nodes),) * dimension).reshape(dimension, -1)
        z, log_volumes = nodes[index], (np.log(shares / shares.sum()) + nodes**2 / 2)[index].sum(axis=0)
    powers = np.vstack([np.ones(z.shape[1]), z, *(z[:, None] * z)])
    with torch.inference_mode(False):  # they outlive this call
        placed = partial(torch.tensor, device=device)
        return placed(z), placed(log_volumes), placed(powers)
