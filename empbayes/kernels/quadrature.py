"""The one quadrature: any likelihood, integrated against normal components.

Each pair of a row and a component gets its own nodes, which are moved and scaled until they match its
posterior. Learning, posteriors and marginals differ only in how many nodes they then use. Inside this file
the components' own axes come first: means are (d, K, n or 1) and covariances (d, d, K, n or 1).
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from empbayes._base.errors import InputError
from empbayes.kernels.block import IMPOSSIBLE
from empbayes.kernels.likelihood import Convolved, Likelihood
from empbayes.kernels.rules import Rule, hermite_rule, panels, sinh_rule
from empbayes.numerics import Link, RowMixtures, log_sum, matrices
from empbayes.numerics.link import WIDEST_BUMP

MAX_DIMENSION = 3  # the nodes grow as a power of the dimension
ADAPTATIONS = 8  # the most times that the nodes are placed for one integral
DRIFT = 0.1  # in posterior sds; while learning, nodes that are off by less are kept
# On a line, the number of nodes and their range before sinh: for learning, for kinks, and for posteriors.
ROUGH_LINE, KINKED_LINE, FINE_LINE = (15, 2.8), (39, 2.85), (59, 2.9)
ROUGH_NODES, FINE_NODES = 4, {2: 7, 3: 5}  # nodes along each axis in more dimensions, for the same uses
MARGINAL_RULES = {1: (49, 3.4), 2: (17, 2.6), 3: (11, 2.3)}  # gradients need the tails
FEW_ROWS = 50  # so few distinct rows may each stand for very many
OVERFLOWN = -1e30  # a log-likelihood below this has overflowed
WIDEST_SINGLE = 3.0  # sd; under a wider normal a zero count gives a sharp edge, which only panels resolve
# Where panels end, in standard deviations to each side of a peak.
COMPONENT_EDGES = 1.5, 3, 5, 8
POSTERIOR_EDGES = 1, 2, 3.5, 5.5, 9, 16, 30
LIKELIHOOD_EDGES = 1, 2, 4, 9, 24, 72, 240, 1e3, 6e3, 5e4


class Nodes(NamedTuple):
    """Each pair's nodes are centre + factor z, for the z of a rule."""

    centre: Tensor  # (d, K, n)
    factor: Tensor  # (d, d, K, n)
    log_masses: Tensor  # (Q, K, n): the likelihood at each node, times its volume in z


class Integrals(NamedTuple):
    """Integrals of each pair's posterior, with the rows on the last axis."""

    log_marginal: Tensor
    mean: Tensor
    cov: Tensor
    misfit: Tensor  # (n,): whether a row's nodes were too far from its posteriors to trust
    drifted: Tensor  # (n,): whether they are far enough to be moved before their next use
    shares: Tensor  # (Q, K, n), up to a factor for each pair


class Quadrature:
    """The `Convolver` of any likelihood."""

    def __init__(
        self, likelihood: Likelihood, link: Link, frame: tuple[Tensor, Tensor] | None = None
    ) -> None:
        """`frame` is a location and a scale, (n or 1, d), applied to the components for each row."""
        self._likelihood, self._link, self._dimension = likelihood, link, likelihood.dimension
        self._frame = frame and tuple(part.T[:, None] for part in frame)

    def _own_axes_first(self, means: Tensor, covs: Tensor) -> tuple[Tensor, Tensor]:
        means, covs = (
            means.double().T.contiguous()[..., None],
            covs.double().permute(1, 2, 0).contiguous()[..., None],
        )
        if self._frame is None:
            return means, covs
        location, scale = self._frame
        return self._link.moved(means, location, scale), covs * scale * scale[:, None]

    @cached_property
    def _bumps(self) -> tuple[Tensor, Tensor]:
        """The likelihoods' centres, (d, 1, n), and precisions, (d, d, 1, n)."""
        if self._dimension > MAX_DIMENSION:
            raise InputError(
                f'With this noise, smooth priors take {MAX_DIMENSION} coordinates at most. Try "discrete".'
            )
        (centres, widths), device = self._likelihood.bumps(self._link), self._likelihood.device
        curvatures = self._likelihood.curvatures()
        shapes = np.eye(self._dimension)[None] if curvatures is None else curvatures
        scales = 1 / (np.broadcast_to(widths, centres.shape) * np.sqrt(shapes.diagonal(axis1=1, axis2=2)))
        precision = shapes * scales[:, None] * scales[..., None]
        return matrices.rows_last(centres, device)[:, None], matrices.rows_last(precision, device)[:, :, None]

    @cached_property
    def _needs_care(self) -> bool:
        """Whether there is a kink, or rows so nearly flat that the rough rule's bias would outweigh them.

        Among 100,000 counts of zero, an error of 1e-4 in each is worth ten events.
        """
        flat = self._link.bounded.any() and (self._bumps[1] <= 1.01 * WIDEST_BUMP**-2).double().mean() > 0.9
        return bool(flat or len(self._likelihood) < FEW_ROWS or not self._likelihood.is_smooth)

    def _rule(self, line: tuple[int, float], nodes: int) -> Rule:
        dimension, device = self._dimension, self._likelihood.device
        return sinh_rule(1, *line, device) if dimension == 1 else hermite_rule(dimension, nodes, device)

    def _log_likelihood(self, u: Tensor, some: Tensor | None = None) -> Tensor:
        """At u of shape (d, ..., n or 1), for all the rows or for some."""
        likelihood = self._likelihood if some is None else self._likelihood.take(some.cpu().numpy())
        return likelihood.on_line(self._link, u.flatten(1, -2)).reshape(*u.shape[1:-1], -1)

    def _first_guess(self, means: Tensor, covs: Tensor) -> tuple[Tensor, Tensor]:
        """The product of two normals or, as under heavy tails, either alone if that explains more."""
        (centres, precision), inverse = self._bumps, matrices.inverted(covs)[0]
        cov = matrices.inverted(inverse + precision)[0]
        mean = means + matrices.apply(cov, matrices.apply(precision, centres - means))
        guesses = torch.stack([mean, means.expand_as(mean), centres.expand_as(mean)], dim=1)
        heights = self._log_likelihood(guesses) - 0.5 * _squares(guesses - means[:, None], inverse)
        heights[0] += 1
        best = heights.nan_to_num_(IMPOSSIBLE).max(dim=0).indices
        return guesses.gather(1, best.expand(len(mean), 1, -1, -1))[:, 0], torch.where(best == 1, covs, cov)

    def _placed(self, mean: Tensor, cov: Tensor, rule: Rule, some: Tensor | None = None) -> Nodes:
        if some is not None:
            mean, cov = mean[..., some], cov[..., some]
        factor = matrices.cholesky(cov)
        values = self._log_likelihood(_points(mean, factor, rule.nodes), some)
        return Nodes(
            mean,
            factor,
            values.nan_to_num_(IMPOSSIBLE, None, IMPOSSIBLE).add_(rule.log_volumes[:, None, None]),
        )

    def _integrate(self, means: Tensor, covs: Tensor, nodes: Nodes, rule: Rule) -> tuple[Integrals, Nodes]:
        prior = matrices.inverted(covs)
        found = _integrals(nodes, means, *prior, rule)
        for _ in range(ADAPTATIONS - 1):
            if not found.misfit.any():
                break
            some = _few(found.misfit)
            moved = self._placed(found.mean, found.cov, rule, some)
            own, inverse, log_det = (
                p if some is None or p.shape[-1] == 1 else p[..., some] for p in (means, *prior)
            )
            found, nodes = (
                _put(found, some, _integrals(moved, own, inverse, log_det, rule)),
                _put(nodes, some, moved),
            )
        return found, nodes

    @torch.no_grad()
    def _adapted(self, means: Tensor, covs: Tensor, hint: Any = None) -> tuple[Integrals, Nodes]:
        """Integrate by the rough rule. Given an earlier result as `hint`, only drifted rows get new nodes."""
        rule = self._rule(KINKED_LINE if self._needs_care else ROUGH_LINE, ROUGH_NODES)
        if hint is None:
            return self._integrate(means, covs, self._placed(*self._first_guess(means, covs), rule), rule)
        before, nodes = hint
        if before.drifted.any():
            some = _few(before.drifted)
            nodes = _put(nodes, some, self._placed(before.mean, before.cov, rule, some))
        return self._integrate(means, covs, nodes, rule)

    def convolve(self, means: Tensor, covs: Tensor, hint: Any = None) -> Convolved:
        means, covs = self._own_axes_first(means, covs)
        found, nodes = self._adapted(means, covs, hint)
        inverse = matrices.inverted(covs)[0]
        information = inverse - matrices.product(matrices.product(inverse, found.cov), inverse)
        score = matrices.apply(inverse, found.mean - means)
        if self._frame is not None:
            score, information = (
                score * self._frame[1],
                information * self._frame[1] * self._frame[1][:, None],
            )
        return Convolved(found.log_marginal, score, information, (found, nodes))

    def log_terms(self, means: Tensor, covs: Tensor, log_weights: Tensor, points: int = 0) -> Tensor:
        """The nodes carry no gradient: the derivative of the integral is the integral of the derivative."""
        means, covs = self._own_axes_first(means, covs)
        parts = [self._log_likelihood(means[:, :points])] if points else []
        if points < means.shape[1]:
            means, covs = means[:, points:], covs[:, :, points:]
            u, log_volumes = self._marginal_nodes(means.detach(), covs.detach())
            inverse, log_det = matrices.inverted(covs)
            values = self._log_likelihood(u)
            if values.requires_grad and (lost := ~(values > OVERFLOWN)).any():
                # Their weight is zero, but their derivatives may be infinite, and the product would be NaN.
                best = u.gather(1, values.detach().nan_to_num(-math.inf).argmax(dim=0).expand_as(u[:, :1]))
                values = self._log_likelihood(torch.where(lost, best, u)).masked_fill(lost, -math.inf)
            terms = values + torch.add(log_volumes, _squares(u - means[:, None], inverse), alpha=-0.5)
            parts.append(log_sum(terms.clamp(min=-1e300)) - 0.5 * log_det)
        return torch.cat(parts) + log_weights[:, None]

    def _marginal_nodes(self, means: Tensor, covs: Tensor) -> tuple[Tensor, Tensor]:
        found, dimension = self._adapted(means, covs, self._adapted(means, covs))[0], self._dimension
        if dimension == 1 and not (self._has_one_mode(covs) and not found.misfit.any()):
            centres, precision = self._bumps
            u, log_volumes = panels(
                [
                    (found.mean[0], found.cov[0, 0].sqrt(), POSTERIOR_EDGES),
                    (means[0], covs[0, 0].sqrt(), COMPONENT_EDGES),
                    (centres[0], precision[0, 0].rsqrt().nan_to_num_(posinf=1.0), LIKELIHOOD_EDGES),
                ]
            )
            return u[None], log_volumes
        rule = sinh_rule(dimension, *MARGINAL_RULES[dimension], means.device)
        factor = matrices.cholesky(found.cov)
        log_volumes = rule.log_volumes[:, None, None] + factor.diagonal().log().sum(dim=-1)
        return _points(found.mean, factor, rule.nodes), log_volumes

    def _has_one_mode(self, covs: Tensor) -> bool:
        concave = self._likelihood.is_log_concave and self._link.box.equals(self._likelihood.link.box)
        return concave and bool((covs <= WIDEST_SINGLE**2).all())

    def posteriors(self, means: Tensor, covs: Tensor, log_weights: Tensor, points: int = 0) -> RowMixtures:
        fixed = means[:points].T[:, :, None]
        (means, covs), rows = self._own_axes_first(means, covs), len(self._likelihood)
        terms, centres, spreads = log_weights.new_empty(0, rows), fixed[:, :0], covs[:, :, :0]
        if points < len(log_weights):
            terms, centres, spreads = self._normals(
                means[:, points:], covs[:, :, points:], log_weights[points:, None]
            )
            if self._frame is not None:
                location, scale = self._frame
                centres, spreads = (centres - location) / scale, spreads / scale / scale[:, None]
        if points:
            terms = torch.cat([self._log_likelihood(means[:, :points]) + log_weights[:points, None], terms])
            centres = torch.cat([part.expand(-1, -1, rows) for part in (fixed, centres)], dim=1)
        return RowMixtures(terms, centres, spreads.expand(-1, -1, -1, rows), self._link, exact=False)

    def _normals(self, means: Tensor, covs: Tensor, log_weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The log terms, means and covariances of normals that make up each row's posterior."""
        mean, cov = self._first_guess(means, covs)
        for rule in (
            self._rule(ROUGH_LINE, ROUGH_NODES),
            self._rule(FINE_LINE, FINE_NODES.get(self._dimension, 0)),
        ):
            found, nodes = self._integrate(means, covs, self._placed(mean, cov, rule), rule)
            log_marginal, mean, cov = found[:3]
        if self._dimension > 1:
            return log_marginal + log_weights, mean, cov
        # On a line each node becomes a narrow normal, moved toward the mean to preserve the variance.
        squares = (0.55 * math.sqrt(2 * math.pi) * rule.log_volumes.exp()) ** 2
        factor, total = nodes.factor[0, 0], found.shares.sum(dim=0)
        room = cov[0, 0] * total / (factor**2 * torch.tensordot(squares, found.shares, 1))
        blur = squares[:, None, None] * (factor**2 * (0.5 * room).clamp(max=1))
        drawn_in = (1 - (1 / room).clamp(max=0.5)).sqrt()
        places = _points(mean + (nodes.centre - mean) * drawn_in, nodes.factor * drawn_in, rule.nodes)
        terms = found.shares.log_().add_(log_marginal + log_weights - total.log())
        return terms.flatten(0, 1), places.flatten(1, 2), blur.flatten(0, 1)[None, None]


def _squares(lags: Tensor, inverse: Tensor) -> Tensor:
    """Squared Mahalanobis distances, from lags of shape (d, Q, K, n)."""
    return matrices.apply(lags[None], matrices.apply(inverse[:, :, None], lags))[0]


def _points(centre: Tensor, factor: Tensor, z: Tensor) -> Tensor:
    """The nodes centre + factor z, of shape (d, Q, K, n)."""
    return matrices.apply(factor[:, :, None], z[:, :, None, None]).add_(centre[:, None])


def _integrals(nodes: Nodes, means: Tensor, inverse: Tensor, log_det: Tensor, rule: Rule) -> Integrals:
    """A normal's logarithm is quadratic in z, so it and the moments are products with the powers of z."""
    (centre, factor, log_masses), powers = nodes, rule.powers
    dimension, pairs, turned = len(centre), centre.shape[1:], factor.transpose(0, 1)
    lag = centre - means
    slope, curvature = (
        matrices.apply(inverse, lag),
        matrices.product(turned, matrices.product(inverse, factor)),
    )
    rates = torch.cat([matrices.apply(turned, slope), 0.5 * curvature.flatten(0, 1)])
    terms = torch.addmm(log_masses.flatten(1), powers[1:].T, rates.flatten(1), alpha=-1)
    top = terms.amax(dim=0)
    shares = terms.sub_(top).clamp_(min=-700).exp_()
    sums = (powers @ shares).view(-1, *pairs)
    shift, squares = torch.split(sums[1:] / sums[0], [dimension, dimension**2])
    spread = squares.view(dimension, dimension, *pairs) - shift[:, None] * shift
    log_marginal = top.view(pairs) + sums[0].log() + factor.diagonal().log().sum(dim=-1)
    log_marginal -= 0.5 * (matrices.apply(slope[None], lag)[0] + log_det)

    variances = spread.diagonal().movedim(-1, 0)
    # `off` is one when the nodes are a whole sd away, or their variance is wrong by a factor of 2.5.
    off = torch.maximum(shift.abs(), (torch.maximum(variances, 1 / variances.abs()) - 1) / 1.5).amax(dim=0)
    behind = log_marginal.amax(dim=0) - log_marginal
    misfit, drifted = ((off > 1) & (behind < 12)).any(dim=0), ((off > DRIFT) & (behind < 30)).any(dim=0)
    # If one node takes all the mass, the variance is near zero. The floor keeps the next nodes apart.
    variances.clamp_(min=0.02)
    cov = matrices.product(matrices.product(factor, spread), turned)
    mean = centre + matrices.apply(factor, shift)
    return Integrals(log_marginal, mean, cov, misfit, drifted, shares.view(-1, *pairs))


def _few(wanted: Tensor) -> Tensor | None:
    """The indices of the wanted rows, or None if selecting them would cost more than taking all."""
    some = torch.nonzero(wanted)[:, 0]
    return some if len(some) < len(wanted) / 2 - 20 else None


def _put[Parts: (Nodes, Integrals)](whole: Parts, some: Tensor | None, new: Parts) -> Parts:
    if some is None:
        return new
    return type(whole)(*(old.index_copy(-1, some, part) for old, part in zip(whole, new, strict=True)))
