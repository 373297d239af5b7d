"""A prior whose coordinates are independent, as a distribution."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array
from empbayes._base.errors import InputError
from empbayes.numerics.box import Box
from empbayes.priors.base import DiscretePrior
from empbayes.priors.normal_mixture import NormalMixturePrior
from empbayes.pyro.atoms import Atoms
from empbayes.pyro.base import log_sum
from empbayes.pyro.continuous import Continuous, no_density
from empbayes.pyro.smooth import Smooth

if TYPE_CHECKING:
    from empbayes.priors.product import ProductPrior

MOST_ATOMS = 10_000


def product(prior: ProductPrior, dtype: torch.dtype | None = None, device: Any = None) -> Product | Atoms:
    parts = mixtures(prior)
    if any(part.points < len(part) for part in parts):
        return Product(parts, dtype, device)
    if (count := math.prod(map(len, parts))) > MOST_ATOMS:
        raise InputError(
            f"This prior has {count:.3g} atoms, too many to enumerate. Use eb.pyro.observe, "
            "or give each coordinate its own site with prior.parts[j].to_pyro()."
        )
    atoms = np.array([*itertools.product(*(part.link.values(part.means)[:, 0] for part in parts))])
    weights = np.prod([*itertools.product(*(part.weights for part in parts))], axis=1)
    return Atoms(DiscretePrior(atoms, weights), dtype, device)


def mixtures(prior: ProductPrior) -> list[NormalMixturePrior]:
    """The parts, with atoms as normals of no spread."""
    made = {}
    for part in dict.fromkeys(prior.parts):
        if isinstance(part, DiscretePrior):
            made[id(part)] = NormalMixturePrior(part.weights, part.atoms, np.zeros(len(part)))
        elif isinstance(part, NormalMixturePrior):
            made[id(part)] = part
        else:
            raise InputError(f"In Pyro a product takes atoms or normals; got {type(part).__name__}.")
    return [made[id(part)] for part in prior.parts]


class Product(Continuous):
    def __init__(self, parts: Sequence[NormalMixturePrior], dtype: torch.dtype | None, device: Any) -> None:
        if any(part.points for part in parts):
            raise no_density(
                np.mean([part.weights[: part.points].sum() for part in parts]).item(), "null=None"
            )
        low, high = np.hstack([[part.link.box.low, part.link.box.high] for part in parts])
        super().__init__((len(parts),), Box(low, high), dtype, device)
        self._priors, self._stack = parts, Stack.of(parts)

    @cached_property
    def _parts(self) -> list[Smooth]:
        """Made when needed: a model builds its distributions at every step, mostly for `log_prob` alone."""
        made = {part: Smooth(part, self.dtype, self.device) for part in dict.fromkeys(self._priors)}
        return [made[part] for part in self._priors]

    def _moments(self) -> tuple[Array, Array]:
        means, variances = np.hstack([part._moments() for part in self._parts])
        return means, variances

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape = (*sample_shape, *self.batch_shape)
        return torch.stack([part.sample(shape) for part in self._parts], -1)

    def _log_density(self, value: Tensor) -> Tensor:
        theta = value.reshape(-1, len(self._priors)).to(torch.promote_types(value.dtype, self.dtype))
        if self._stack is not None:
            terms = self._stack.log_blurred(theta, 0.0)
        else:
            terms = torch.stack([p._log_density(x) for p, x in zip(self._parts, theta.T, strict=True)], 1)
        return terms.sum(dim=1).reshape(value.shape[: value.ndim - len(self.event_shape)])


class Stack:
    """Every coordinate's components side by side, so that one sum serves them all."""

    def __init__(self, parts: Sequence[NormalMixturePrior]) -> None:
        self._table = np.ones((3, max(map(len, parts)), 1, len(parts)))
        self._table[0] = -np.inf
        for axis, part in enumerate(parts):
            log_heights = np.log(part.weights) - math.log(2 * math.pi) / 2
            self._table[:, : len(part), 0, axis] = log_heights, part.means[:, 0], part.covs[:, 0, 0]

    @classmethod
    def of(cls, parts: Sequence[NormalMixturePrior]) -> Stack | None:
        return None if any(part.link.bent.any() for part in parts) else cls(parts)

    def log_blurred(self, y: Tensor, noise: Tensor | float) -> Tensor:
        """(n, d): each coordinate's log-density, with normal noise of this variance added."""
        log_heights, means, variances = y.new_tensor(self._table)
        variances = variances + noise
        z = (y - means) * variances.rsqrt()
        return log_sum(torch.addcmul(log_heights - variances.log() / 2, z, z, value=-0.5), 0)
