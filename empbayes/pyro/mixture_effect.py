"""The effect of a prior of atoms or normals, under any kernel."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array
from empbayes._base.errors import InputError
from empbayes.data.rows import Rows
from empbayes.kernels.base import Kernel
from empbayes.kernels.block import IMPOSSIBLE
from empbayes.kernels.likelihood import TINY, inset
from empbayes.kernels.locating import located
from empbayes.kernels.quadrature import Tilter
from empbayes.numerics.link import Link
from empbayes.priors.base import DiscretePrior
from empbayes.priors.normal_mixture import NormalMixturePrior, components
from empbayes.priors.row_mixtures import RowMixtures
from empbayes.pyro.base import choose, log_sum, shaped
from empbayes.pyro.effect import Effect, Flat, as_array
from empbayes.pyro.quadrature import integrated

BLOCK_PAIRS = 1 << 12  # of a row and a normal
WIDEST = 3.0  # sd


class MixtureEffect(Effect):
    """Components are the prior's points and then its normals. A shift acts on the real line of the kernel."""

    def __init__(self, prior: DiscretePrior | NormalMixturePrior, kernel: Kernel) -> None:
        self.kernel, self.shape = kernel, prior.shape
        if isinstance(prior, DiscretePrior):
            used, dimension = prior.weights > 0, prior.points.shape[1]
            self.weights, self.points = prior.weights[used], prior.points[used]
            self.means, self.covs = self.points[:0], np.empty((0, dimension, dimension))
            self.link = Link(kernel.theta_box(dimension))
        else:
            self.weights, self.link = prior.weights, prior.link
            self.points = prior.link.values(prior.means[: prior.points]) if prior.points else prior.means[:0]
            self.means, self.covs = prior.means[prior.points :], prior.covs[prior.points :]
        self.line = Link(kernel.theta_box(self.points.shape[1]))
        own, allowed = self.link.box, self.line.box
        if self.line.bent.any() and not allowed.holds(np.vstack([own.low, own.high, self.points])).all():
            raise InputError("The prior has weight outside the kernel's support. Give the kernel it is for.")
        self.conjugate = kernel.is_conjugate(self.link)
        self.additive = bool(kernel.is_location or prior.is_location) and not self.line.bent.any()
        # Under a kink the gradient is smoother if the shift moves the prior, so y moves only if it must.
        self.moves_y = self.additive and (self.conjugate or bool(self.link.bent.any()))
        same_link = bool(((own.low == allowed.low) & (own.high == allowed.high)).all())
        self.can_shift = self.moves_y or same_link
        # Under a far wider normal, a count of zero makes a wall that only the panels resolve.
        self._one_peak = kernel.log_concave and same_link and bool((self.covs <= WIDEST**2).all())
        self.magnitude = float(np.abs(np.vstack([self.points, self.link.values(self.means)])).max())
        self._bounded = bool(self.line.bent.any())
        self._kept: dict[Any, list[Tensor]] = {}

    def _components(self, like: Tensor) -> list[Tensor]:
        """The means, covariances and log weights of points and normals alike."""
        if (key := (like.dtype, like.device)) not in self._kept:
            covs = np.concatenate([np.zeros((len(self.points), *self.covs.shape[1:])), self.covs])
            parts = np.concatenate([self.points, self.means]), covs, np.log(self.weights)
            with torch.inference_mode(False):  # they outlive this call, and may meet autograd
                self._kept[key] = [like.new_tensor(part[:, None]) for part in parts]
        return self._kept[key]

    def _moved(self, rows: Flat) -> Flat:
        if rows.offset is None or not self.moves_y:
            return rows
        return Flat(rows.y - shaped(rows.offset, rows.y.shape), rows.columns, None)

    @cached_property
    def _inside(self) -> Array:
        box = inset(self.line.box, TINY)
        return np.stack([box.low, box.high])

    def _log_likelihood(self, rows: Flat, theta: Tensor, covs: Tensor | None = None) -> Tensor:
        """(M, n), at theta of shape (M, n or 1, d)."""
        if self._bounded:
            theta = theta.clamp(*theta.new_tensor(self._inside))
        columns = {name: values[None] if values.ndim else values for name, values in rows.columns.items()}
        theta = theta if self.shape else theta[..., 0]
        return self.kernel.log_blurred(rows.y[None], theta, covs, **columns)

    def _on_line(self, rows: Flat, link: Link, u: Tensor) -> Tensor:
        return self._log_likelihood(rows, link.theta(u).permute(1, 2, 0))

    def _checked(self, rows: Flat) -> Rows:
        checked = self.kernel.check(*rows.arrays(self.kernel))
        found = self.kernel.locate(checked) or located(self.kernel, checked, self.link.box, rows.y.device)
        return replace(checked, located=found)

    def _tilting(self, rows: Flat, checked: Rows) -> tuple[Tilter, Tensor, Tensor]:
        means, covs = components(self.means, self.covs, rows.y.device)
        means = means if rows.shift is None else means + rows.shift.T[:, None]
        return self.kernel.tilter(checked, None, self.link, rows.y.device), means, covs

    def _blocks(self, rows: Flat) -> list[Flat]:
        """Quadrature holds hundreds of numbers for a row, which are quick only while they fit the cache."""
        if self.conjugate or not len(self.means):
            return [rows]
        return rows.blocks(max(16, BLOCK_PAIRS // self.means.size))

    def _log_terms(self, rows: Flat, with_normals: bool = True) -> Tensor:
        """(K, n): each component's weight times the row's likelihood under it."""
        if self.conjugate and rows.shift is None:
            means, covs, log_weights = self._components(rows.y)
            if not with_normals:
                means, covs, log_weights = (part[: len(self.points)] for part in (means, covs, log_weights))
            return self._log_likelihood(rows, means, covs).add_(log_weights)
        # Counts and quadrature cancel large numbers, which float32 cannot.
        shift = None if rows.shift is None else rows.shift.double()
        rows = Flat(rows.y.double(), {name: v.double() for name, v in rows.columns.items()}, shift)
        tensor, parts = rows.y.new_tensor, []
        if len(self.points) and shift is None:
            parts.append(self._log_likelihood(rows, tensor(self.points[:, None])))
        elif len(self.points) and shift is not None:
            u = tensor(self.line.inverse(self.points).T[..., None]) + shift.T[:, None]
            parts.append(self._on_line(rows, self.line, u))
        if len(self.means) and with_normals:
            likelihood, checked = partial(self._on_line, rows, self.link), self._checked(rows)
            bumps = self.link.bumps(checked.centres, checked.widths)
            parts.append(integrated(likelihood, *self._tilting(rows, checked), bumps, self._one_peak))
        terms = torch.cat(parts)
        return terms + tensor(np.log(self.weights)[: len(terms), None])

    def log_density(self, rows: Flat) -> Tensor:
        parts = [log_sum(self._log_terms(block), 0) for block in self._blocks(self._moved(rows))]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def posterior_draw(self, rows: Flat, rng: np.random.Generator) -> Array:
        return np.concatenate([self._drawn(block, rng) for block in self._blocks(self._moved(rows))])

    def _drawn(self, rows: Flat, rng: np.random.Generator) -> Array:
        """First a point or the normals together, and then a value from those."""
        count, theta = len(self.points), np.empty((len(rows.y), self.points.shape[1]))
        terms = as_array(self._log_terms(rows, False)) if count else np.empty((0, len(theta)))
        if len(self.means):
            tilter, means, covs = self._tilting(rows, self._checked(rows))
            own, centres, spreads = tilter.posterior(
                means, covs, means.new_tensor(np.log(self.weights[count:, None]))
            )
            smooth = RowMixtures(
                own, centres, spreads.expand(-1, -1, -1, len(theta)), Link.identity(len(means))
            )
            total = log_sum(own, 0)
            terms = np.vstack([terms, as_array(total.where(total > IMPOSSIBLE / 2, -np.inf))])
        if not np.isfinite(terms.max(axis=0)).all():
            raise InputError("A row of y is impossible under this prior, so it has no posterior.")
        if len(self.means):
            u = smooth.draws(1, rng)[:, 0]
            theta = self.link.values(u if rows.shift is None else u - as_array(rows.shift))
        chosen = (terms + rng.gumbel(size=terms.shape)).argmax(axis=0)
        theta[chosen < count] = self.points[chosen[chosen < count]]
        return theta

    def prior_draw(self, rows: Flat, rng: np.random.Generator) -> Array:
        count = len(self.points)
        chosen = choose(torch.tensor(self.weights), (len(rows.y),)).cpu().numpy() - count
        theta, normal = np.empty((len(chosen), self.points.shape[1])), chosen >= 0
        noise = rng.standard_normal((normal.sum(), theta.shape[1], 1))
        lags = (np.linalg.cholesky(self.covs)[chosen[normal]] @ noise)[..., 0]
        theta[normal] = self.link.values(self.means[chosen[normal]] + lags)
        theta[~normal] = self.points[chosen[~normal] + count]
        if rows.shift is not None:
            theta = self.line.values(self.line.inverse(theta) + as_array(rows.shift))
        return theta
