"""A prior moved and stretched, the same for all rows or for each its own: theta = location + scale × tau."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import expit, log_expit
from torch import Tensor

from empbayes._base.arrays import Array, Index, as_floats, frozen, refuse
from empbayes._base.errors import InputError
from empbayes.data import take
from empbayes.kernels import Kernel, Likelihood
from empbayes.numerics import Box, RowPosteriors
from empbayes.numerics.link import Link
from empbayes.numerics.row_mixtures import RowMixtures
from empbayes.priors.base import Prior, common_rows
from empbayes.priors.normal_mixture import NormalMixturePrior
from empbayes.priors.parameters import Parameters


class Anchor(NamedTuple):
    """A part of a scalar prior that stays at the null while the rest moves."""

    prior: NormalMixturePrior
    log_odds: Array  # (rows or 1,), of being in this part


class ShiftedPrior(Prior):
    """tau has the prior `base`. `location` and `scale` are both (rows or 1, d).

    With a `link`, they act on the logarithm or logit of tau, and give that of theta.
    """

    def __init__(
        self, base: Prior, location: Any, scale: Any, link: Link | None = None, anchor: Anchor | None = None
    ) -> None:
        self.base, self.shape, self.anchor = base, base.shape, anchor
        self.link = link or Link.identity(base.dimension)
        self.kernel, self.is_location = base.kernel, base.is_location
        given = location, scale
        location, scale = self._table("location", location), self._table("scale", scale)
        refuse(~np.isfinite(location), "location", "is not finite", "Give a number.", location)
        refuse(~((scale > 0) & (scale < np.inf)), "scale", "is not above zero", "A scale must be.", scale)
        self.rows = common_rows(base, location, scale, *(anchor or ()))
        self._parameters = Parameters((location, given[0]), (scale, given[1]))
        self.location, self.scale = map(frozen, np.broadcast_arrays(location, scale))
        self.requires_grad = base.requires_grad or self._parameters.requires_grad

    def _table(self, name: str, given: Any) -> Array:
        values, dimension = as_floats(name, given), math.prod(self.shape)
        if values.ndim == 0:
            return np.full((1, dimension), values)
        if values.ndim > 2 or (values.shape[-1] != dimension and (values.ndim, dimension) != (1, 1)):
            raise InputError(f"{name} has shape {values.shape}. It must be a number or (rows, {dimension}).")
        return values.reshape(-1, dimension)

    @property
    def null_share(self) -> Array:
        """(rows or 1,): the weight of the part that stays at the null."""
        return np.asarray(expit(self.anchor.log_odds)) if self.anchor else np.zeros(1)

    def part(self, index: Index | slice) -> ShiftedPrior:
        if self.rows == 1:
            return self
        location, scale = (v[index] if len(v) > 1 else v for v in self._frame(torch.device("cpu")))
        anchor = self.anchor and self.anchor._replace(log_odds=take(self.anchor.log_odds, index, self.rows))
        return ShiftedPrior(self.base.part(index), location, scale, self.link, anchor)

    def _frame(self, device: torch.device, dtype: torch.dtype = torch.float64) -> list[Tensor]:
        return list(torch.broadcast_tensors(*self._parameters.on(device, dtype)))  # type: ignore[no-untyped-call]

    def _shifted(self, likelihood: Likelihood) -> Likelihood:
        if self.link.is_identity and not likelihood.link.is_identity:
            raise InputError(
                "This prior is shifted along the whole line, which this kernel's theta is not on."
            )
        location, scale = self._frame(likelihood.device, likelihood.dtype)
        return likelihood.shifted(location, scale, self.link)

    def _log_shares(self, like: Tensor) -> Tensor:
        """(2, rows or 1): of the anchored part, and of the rest."""
        assert self.anchor is not None
        return like.new_tensor(log_expit(np.outer([1, -1], self.anchor.log_odds)))

    def _mixed(self, anchored: Callable[[Prior], Tensor], moved: Tensor) -> Tensor:
        if self.anchor is None:
            return moved
        return (torch.stack([anchored(self.anchor.prior), moved]) + self._log_shares(moved)).logsumexp(0)

    def numbers_per_row(self, kernel: Kernel) -> int:
        return self.base.numbers_per_row(kernel) + (
            self.anchor.prior.numbers_per_row(kernel) if self.anchor else 0
        )

    def log_marginal(self, likelihood: Likelihood) -> Tensor:
        moved = self.base.log_marginal(self._shifted(likelihood))
        return self._mixed(lambda prior: prior.log_marginal(likelihood), moved)

    def update(self, likelihood: Likelihood) -> RowPosteriors:
        location, scale = (values.detach().numpy() for values in self._frame(torch.device("cpu")))
        moved = self.base.update(self._shifted(likelihood)).moved(location, scale, self.link)
        if self.anchor is None:
            return moved
        assert isinstance(moved, RowMixtures)
        return self.anchor.prior.update(likelihood).mixed(moved, self._log_shares(moved.log_terms))

    def log_density(self, theta: Tensor) -> Tensor:
        (location, scale), link = self._frame(theta.device, theta.dtype), self.link
        u, outer = link.line(theta.T)
        tau = link.theta((u - location.T) / scale.T)
        moved = self.base.log_density(tau.T) - scale.log().sum(dim=1) + outer - link.line(tau)[1]
        return self._mixed(lambda prior: prior.log_density(theta), moved)

    @property
    def box(self) -> Box:
        if self.anchor or not self.link.is_identity:
            return self.link.box
        low, high = (self.location + self.scale * end for end in (self.base.box.low, self.base.box.high))
        return Box(low[0], high[0]) if self.rows == 1 else Box(low, high)

    @property
    def atom_share(self) -> float:
        anchored = float(self.null_share.mean())
        return (1 - anchored) * self.base.atom_share + (
            anchored * self.anchor.prior.atom_share if self.anchor else 0
        )

    def as_atoms(self, device: torch.device) -> tuple[Tensor, Tensor]:
        (atoms, weights), link = self.base.as_atoms(device), self.link
        location, scale = (part.T[:, :, None] for part in self._frame(device))
        u = link.moved(link.line(atoms.reshape(-1, *atoms.shape[-2:]).movedim(2, 0))[0], location, scale)
        return link.theta(u).movedim(0, 2).squeeze(0), weights

    def __repr__(self) -> str:
        return f"ShiftedPrior({self.base!r}, for {self.rows:,} row(s))"
