"""Newton's method on the shared parameters and a mixture at once: of atoms, or of normals.

The Hessian is Louis's (1982), from each unit's posterior over some nodes. A normal's nodes move with it, so
when a covariate is far from zero, the huge terms that it shares with the mixture's location cancel exactly.
"""

import math
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Mask
from empbayes._base.errors import InputError
from empbayes._base.threads import in_parallel
from empbayes.data import Rows
from empbayes.kernels.block import IMPOSSIBLE
from empbayes.kernels.evaluator import TINY
from empbayes.kernels.general import likelihood_of
from empbayes.kernels.locating import relocated
from empbayes.kernels.rules import hermite_rule
from empbayes.kernels.units import Units
from empbayes.numerics import Box, Link, matrices
from empbayes.numerics.box import inset
from empbayes.units.intervals import LONGEST_MOVE
from empbayes.units.mixture import Mixture, Quadratic, Slopes

BLOCK = 8192  # observations
SHARP = 0.05  # of the prior's spread; a step in the parameters can move such a likelihood by many widths
NODES = {1: 13, 2: 5, 3: 4}  # along each axis, for each normal


class Nodes(NamedTuple):
    """For K components with Q nodes each, and n units."""

    u: Tensor  # (d, K × Q, n or 1), on the link's real line
    shares: Tensor  # (K × Q, n): each unit's posterior
    log_marginal: Tensor  # (n,)
    z: Tensor | None  # (d, K, Q, n): the places within each normal, in its own standard units


def tempered(kernel: Units, step: Array) -> Array:
    """With no constrained parameter moved farther than a quadratic model can be trusted."""
    return np.where(kernel.bounded, step.clip(-LONGEST_MOVE, LONGEST_MOVE), step)


class Joint:
    """The likelihood of some units, which are located at `kernel.free`.

    Atoms are in theta, and normals on a link.
    """

    def __init__(self, kernel: Units, rows: Rows, box: Box, device: torch.device) -> None:
        self.rows, self.box, self._device, self._origin = rows, box, device, kernel.free
        self.drift = np.zeros((len(box.low), len(kernel.free)))  # of the best thetas, with each free number
        totals = kernel.sizes(rows).cumsum()
        cuts = np.flatnonzero(np.diff(totals // BLOCK)) + 1
        parts = [rows.take(some) for some in np.split(np.arange(len(rows)), cuts)]
        self._blocks = [(kernel.on(part, device), part) for part in parts]

    def _tensor(self, values: Array) -> Tensor:
        return torch.tensor(values, device=self._device)

    def _link(self, mixture: Mixture) -> Link:
        return Link.identity(len(self.box.low)) if mixture.factors is None else Link(self.box)

    def _nodes(self, kernel: Units, rows: Rows, mixture: Mixture) -> Nodes:
        link, log_weights, z = self._link(mixture), self._tensor(np.log(mixture.weights))[:, None], None
        if mixture.factors is None:
            u = self._tensor(inset(kernel.theta_box(len(self.box.low)), TINY).clip(mixture.means)).T[
                :, :, None
            ]
        else:
            u, z, log_volumes = self._placed(kernel, rows, mixture, link)
            log_weights = (log_weights[:, None] + log_volumes).flatten(0, 1)
        with torch.no_grad():
            theta = link.theta(u).permute(1, 2, 0)
            terms = kernel.log_varying(u, theta).nan_to_num(IMPOSSIBLE, None, IMPOSSIBLE) + log_weights
        return Nodes(u, terms.softmax(dim=0), terms.logsumexp(dim=0), z)

    def _placed(
        self, kernel: Units, rows: Rows, mixture: Mixture, link: Link
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Gauss–Hermite nodes on each posterior under each normal, and the prior's log mass at each."""
        assert mixture.factors is not None
        if link.is_identity:
            rows = replace(
                rows, located=(rows.centres + self.drift @ (kernel.free - self._origin), rows.widths)
            )
        if (
            mixture.spread is not None
            and (link.bumps(rows.centres, rows.widths)[1] < SHARP * mixture.spread).any()
        ):
            widths = None if kernel.smooth else rows.widths
            rows = relocated(kernel, rows, rows.centres, self.box, self._device, widths)
        means, factors = self._tensor(mixture.means), self._tensor(mixture.factors)
        found = (
            likelihood_of(kernel, rows, self._device).convolver(link).convolve(means, factors @ factors.mT)
        )
        factor, dimension = factors.permute(1, 2, 0)[..., None], means.shape[1]
        turned = factor.transpose(0, 1)
        learned = matrices.product(matrices.product(turned, found.information), factor)
        spread = matrices.cholesky(torch.eye(dimension).to(learned)[:, :, None, None] * (1 + 1e-13) - learned)
        spread.diagonal().clamp_(min=1e-7)
        rule = hermite_rule(dimension, NODES[dimension], self._device)
        z = matrices.apply(spread[:, :, :, None], rule.nodes[:, None, :, None])
        z += matrices.apply(turned, found.score)[:, :, None]
        log_volumes = (
            rule.log_volumes[:, None]
            + spread.diagonal().log().sum(dim=-1)[:, None]
            - z.square().sum(dim=0) / 2
        )
        u = matrices.apply(factor[..., None], z) + means.T[:, :, None, None]
        return u.flatten(1, 2), z, log_volumes

    def log_likelihood(self, mixture: Mixture, free: Array) -> float:
        def work(index: int) -> float:
            kernel, rows = self._blocks[index]
            return float(
                self._nodes(kernel.at(free), rows, mixture).log_marginal.cpu().numpy() @ rows.weights
            )

        return sum(in_parallel(work, len(self._blocks)))

    def slopes(self, mixture: Mixture, free: Array) -> Slopes:
        def work(index: int) -> tuple[Array, ...]:
            kernel, rows = self._blocks[index]
            return tuple(part.cpu().numpy() for part in self._sums(kernel.at(free), rows, mixture))

        parts = zip(*in_parallel(work, len(self._blocks)), strict=True)
        value, gradient, outer, squares, curvatures, shared = (np.sum(part, axis=0) for part in parts)
        total = self.rows.weights.sum()
        return Slopes.assembled(float(value), gradient, outer, squares, curvatures, shared, mixture, total)

    def _sums(self, kernel: Units, rows: Rows, mixture: Mixture) -> tuple[Tensor, ...]:
        """A component has C parameters: its log weight, its mean and any factor's lower triangle."""
        nodes, weights, (count, dimension) = (
            self._nodes(kernel, rows, mixture),
            self._tensor(rows.weights),
            mixture.means.shape,
        )
        held = torch.threshold(nodes.shares, 1e-100, 0.0)
        found = kernel.slopes(nodes.u, self._link(mixture), held * weights)
        held = held.view(count, -1, len(rows))
        scores, mixed = (
            (found.scores.view(-1, *held.shape) * (held > 0)),
            found.mixed.reshape(dimension, -1, *held.shape),
        )
        # A parameter moves one coordinate of theta, at the rate of one or of one of the z.
        axes, ones = [*range(dimension)], torch.ones_like(held)
        rates = ones.expand(dimension, -1, -1, -1)
        if nodes.z is not None:
            lower = np.tril_indices(dimension)
            axes, rates = axes + lower[0].tolist(), torch.cat([rates, nodes.z[lower[1].tolist()]])
        each = torch.cat([ones[None], scores[axes] * rates, scores[dimension:]])  # (C + p, K, Q, n)
        by_unit, own = (each * held).sum(dim=2), 1 + len(axes)
        by_unit = torch.cat([by_unit[:own].transpose(0, 1).flatten(0, 1), by_unit[own:].sum(dim=1)])
        flat = (each * (held * weights).sqrt()).flatten(2).transpose(0, 1)
        within = torch.einsum("abkqn,akqn,bkqn->kab", mixed[axes][:, axes], rates, rates)
        across = torch.einsum("abkqn,akqn->kab", mixed[axes, dimension:], rates)
        return (
            nodes.log_marginal @ weights,
            by_unit @ weights,
            (by_unit * weights) @ by_unit.T,
            flat @ flat.mT,
            torch.cat([within, across], dim=2),
            found.shared,
        )

    def moves(self, mixture: Mixture, free: Array, doubts: Array) -> Array:
        """(units, moves, d): how far each posterior mean goes on the link's line, for each of `doubts`."""

        def work(index: int) -> Array:
            kernel, rows = self._blocks[index]
            nodes = self._nodes(kernel := kernel.at(free), rows, mixture)
            held, dimension = torch.threshold(nodes.shares, 1e-100, 0.0), len(nodes.u)
            scores = kernel.slopes(nodes.u, self._link(mixture), held).scores
            along = torch.tensordot(self._tensor(np.roll(doubts, dimension, axis=1)), scores * held, 1)
            lags = nodes.u - (nodes.u * held).sum(dim=1, keepdim=True)
            found: Array = torch.einsum("jmn,amn->nja", along, lags).cpu().numpy()
            return found + doubts[:, -dimension:]

        return np.concatenate(list(in_parallel(work, len(self._blocks))))

    def _tried(self, mixture: Mixture, step: Array, free: Array) -> float:
        """A step too wild to evaluate is one to shorten, and no fault of the data."""
        if mixture.is_sound and (tempered(self._blocks[0][0], step) == step).all():
            with suppress(InputError):
                return self.log_likelihood(mixture, free + step) + mixture.log_prior()
        return -math.inf

    def maximised(
        self,
        mixture: Mixture,
        free: Array,
        steps: int,
        settled: float,
        held: Mask | None = None,
        pinned: bool = False,
    ) -> Maximum:
        """`held` marks free numbers that stay as they are. If `pinned`, so do the atoms."""
        damping, first = 0.0, math.nan
        for step in range(steps + 1):
            slopes = self.slopes(mixture, free)
            model = slopes.model(mixture, self.box, held, pinned)
            first, self.drift = first if step else model.value, model.drift
            if step == steps or model.promise(damping) < settled:
                break
            for _ in range(12):
                trial = model.step(damping)
                value = self._tried(*trial, free)
                # A quadrature's own error can hide a gain so small.
                if value > model.value - 0.01 * (
                    mixture.factors is not None and model.promise(damping) < 0.1
                ):
                    break
                damping = max(20 * damping, model.least_damping)
            else:
                break
            mixture, free, damping = trial[0], free + trial[1], damping / 20
        return Maximum(mixture, free, model.value, model.value - first, slopes, model)


class Maximum(NamedTuple):
    mixture: Mixture
    free: Array
    value: float  # the log-likelihood, plus that of a weak prior on any normals
    gain: float
    slopes: Slopes
    model: Quadratic
