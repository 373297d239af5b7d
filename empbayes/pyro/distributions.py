"""A prior as a distribution of theta. If each row has its own prior, the batch is the rows."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import constraints

from empbayes._base.arrays import Array
from empbayes._base.errors import InputError
from empbayes.priors import Prior
from empbayes.pyro.base import Placed, broadcast, prior_draws, shaped, spread


def distribution_of(prior: Prior, dtype: torch.dtype | None, device: Any) -> Atoms | Smooth:
    if 0 < (share := prior.atom_share) < 1:
        raise InputError(
            f"This prior puts {share:.3g} of its weight on exact values and the rest on a continuum, so it "
            "has no density that NUTS or SVI could follow. Use eb.pyro.observe or eb.pyro.marginal, which "
            'take it, or learn it with prior="smooth" or null=None.'
        )
    return (Atoms if share else Smooth)(prior, dtype, device)


class OfPrior(Placed):
    def __init__(self, prior: Prior, dtype: torch.dtype | None = None, device: Any = None) -> None:
        super().__init__(prior.shape, dtype, device)
        self._prior, self._rows = prior, (prior.rows,) * (prior.rows > 1)
        self._batch_shape = torch.Size(self._rows)

    @property
    def mean(self) -> Tensor:
        return self._moment(0)

    @property
    def variance(self) -> Tensor:
        return self._moment(1)

    @torch.no_grad()
    def _moment(self, which: int) -> Tensor:
        values = self._tensor(self._prior.unobserved().moments()[which])
        return values.reshape((*self._rows, *self.event_shape)).expand(self.batch_shape + self.event_shape)

    def _require_line(self) -> None:
        if self.event_shape:
            raise NotImplementedError("cdf needs a scalar theta.")


class Smooth(OfPrior):
    """A prior with a density."""

    @cached_property
    def support(self) -> Any:
        kinds: Any = constraints
        box, support = self._prior.box, kinds.real
        if box.limits_anything:
            parts = [self._interval(low, high) for low, high in zip(box.low.T, box.high.T, strict=True)]
            support = kinds.stack(parts, -1) if self.event_shape else parts[0]
        return kinds.independent(support, 1) if self.event_shape else support

    def _interval(self, low: Array, high: Array) -> Any:
        kinds: Any = constraints
        start, end = (self._tensor(ends) if ends.ndim else float(ends) for ends in (low, high))
        if high.max() == math.inf:
            return kinds.real if low.min() == -math.inf else kinds.greater_than(start)
        return kinds.less_than(end) if low.min() == -math.inf else kinds.interval(start, end)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape, box = (*sample_shape, *self.batch_shape), self._prior.box
        theta = self._tensor(prior_draws(self._prior, shape))
        if box.limits_anything:  # rounding must not put a draw on an end
            low, high = self._tensor(box.low), self._tensor(box.high)
            theta = theta.clamp(low.nextafter(high), high.nextafter(low))
        return theta.reshape(shape + self.event_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        dtype = torch.promote_types(value.dtype, self.dtype)
        shape = broadcast(value.shape[: value.ndim - len(self.event_shape)], self._rows)
        theta = value.expand(*shape, *self.event_shape) if self._rows else value
        found = spread(self._prior, shape).log_density(theta.to(dtype).reshape(-1, self._prior.dimension))
        return self._batched(shaped(found.to(dtype), shape))

    def cdf(self, value: Tensor) -> Tensor:
        """Differentiable in the value, and not in the prior."""
        self._require_line()
        shape = broadcast(value.shape, self._rows)
        prior, cuts = spread(self._prior, shape), value.expand(shape).reshape(-1, 1)
        below = self._tensor(prior.unobserved(len(cuts)).sides(cuts.double().detach().cpu().numpy())[:, 0, 0])
        if prior.requires_grad and torch.is_grad_enabled():
            raise NotImplementedError("cdf has no gradient in a prior's parameters.")
        if value.requires_grad:
            density = prior.log_density(cuts.detach().to(self.dtype)).exp()
            below = below + density.to(self.dtype) * (cuts - cuts.detach())[:, 0].nan_to_num()
        return self._batched(below.reshape(shape))


class OneOf(constraints.Constraint):
    """The support of a set of atoms. It has no bijection to the reals, so continuous guides raise."""

    is_discrete = True

    def __init__(self, atoms: Tensor, event_dim: int) -> None:
        self.atoms, self.event_dim = atoms, event_dim

    def find(self, value: Tensor) -> tuple[Tensor, Tensor]:
        """Whether each value is an atom, and which. The atoms are sorted."""
        value = value.detach().to(self.atoms.dtype)
        if self.event_dim:
            found, index = (value[..., None, :] == self.atoms).all(dim=-1).max(dim=-1)
            return found, index
        if self.atoms.ndim > 1:  # each row has its own
            found, index = (value[..., None] == self.atoms).max(dim=-1)
            return found, index
        index = torch.searchsorted(self.atoms, value.contiguous()).clamp(max=len(self.atoms) - 1)
        return self.atoms[index] == value, index

    def check(self, value: Tensor) -> Tensor:
        return self.find(value)[0]

    def __repr__(self) -> str:
        return f"OneOf({self.atoms.shape[-1 - self.event_dim]} atoms)"


class Atoms(OfPrior):
    """A prior that Pyro can enumerate. Its values are the atoms themselves, not their indices.

    `atoms` is (k,) or (k, d), with a first axis for the rows if each has its own.
    """

    has_enumerate_support = True

    def __init__(self, prior: Prior, dtype: torch.dtype | None = None, device: Any = None) -> None:
        super().__init__(prior, dtype, device)
        points, shares = prior.as_atoms(self.device)
        points = points.to(self.dtype)
        # Atoms that the cast makes equal would be counted twice by enumeration.
        cast = points.detach().cpu().numpy()
        if self._rows:
            ordered = np.take_along_axis(cast, np.lexsort(np.moveaxis(cast, -1, 0))[..., None], axis=-2)
            if not np.diff(ordered, axis=-2).any(axis=-1).all():
                raise InputError(
                    f"Two atoms of a row are equal in {self.dtype}. "
                    "Centre the data, or give dtype=torch.float64."
                )
        else:
            _, first, labels = np.unique(cast, axis=0, return_index=True, return_inverse=True)
            places = torch.tensor(labels.ravel(), device=self.device)
            points, shares = (
                points[torch.from_numpy(first)],
                shares.new_zeros(len(first)).index_add(0, places, shares),
            )
        self._points, self._shares = points, shares  # in float64, so that faint atoms keep their chance
        self.atoms, self.weights = points.reshape(*self._rows, -1, *self.event_shape), shares.to(self.dtype)

    @property
    def support(self) -> OneOf:
        return OneOf(self.atoms, len(self.event_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        found, index = self.support.find(value)
        return self._batched(torch.where(found, self._shares.log().to(self.dtype)[index], -math.inf))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape = (*sample_shape, *self.batch_shape)
        uniform = torch.rand(shape, dtype=torch.float64, device=self.device)
        chosen = torch.searchsorted(self._shares.cumsum(0), uniform, right=True).clamp(
            max=len(self._shares) - 1
        )
        points = self._points.detach().expand(*shape, -1, -1)
        return points.take_along_dim(chosen[..., None, None], -2).reshape(shape + self.event_shape)

    def cdf(self, value: Tensor) -> Tensor:
        self._require_line()
        below = self.atoms <= value.to(self.dtype)[..., None]
        return self._batched((below * self._shares).sum(dim=-1).clamp(max=1).to(self.dtype))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """The rows' axis is kept even without `expand`, since each row has its own atoms."""
        padding = (1,) * (len(self.batch_shape) - len(self._rows))
        values = self._points.movedim(-2, 0).reshape(-1, *padding, *self._rows, *self.event_shape)
        return values.expand(-1, *self.batch_shape, *self.event_shape) if expand else values
