"""A prior whose coordinates are independent, and the posteriors that it gives."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from empbayes._base.arrays import Array, Index
from empbayes._base.errors import InputError
from empbayes.kernels import Kernel, Likelihood, NormalLikelihood
from empbayes.kernels.gaussian import log_normal
from empbayes.numerics import Box, RowPosteriors, log_sum
from empbayes.numerics.link import Link
from empbayes.priors.base import Prior, common_rows
from empbayes.priors.normal_mixture import NormalMixturePrior
from empbayes.priors.propagation import decoupled

MOST_ATOMS = 10_000  # the most joint atoms that a product of discrete priors will enumerate


class ProductPrior(Prior):
    """`parts` has a prior of a number for each coordinate."""

    def __init__(self, parts: Sequence[Prior], kernel: Kernel | None = None) -> None:
        if not len(parts) or not all(isinstance(part, Prior) and part.shape == () for part in parts):
            raise InputError("A product needs a prior of a single number for each coordinate.")
        self.parts, self.shape, self.kernel = tuple(parts), (len(parts),), kernel
        self.requires_grad, self.rows = any(part.requires_grad for part in parts), common_rows(*parts)

    def part(self, index: Index | slice) -> ProductPrior:
        return self if self.rows == 1 else ProductPrior([p.part(index) for p in self.parts], self.kernel)

    def learned_under(self, kernel: Kernel | None, reader: Any, is_location: bool) -> Self:
        prior = super().learned_under(kernel, reader, is_location)
        if kernel is None:
            prior.parts = tuple(part.learned_under(None, None, is_location) for part in self.parts)
        return prior

    def numbers_per_row(self, kernel: Kernel) -> int:
        return len(self.parts) + max(part.numbers_per_row(kernel) for part in self.parts)

    def log_marginal(self, likelihood: Likelihood) -> Tensor:
        likelihood, correction = self._independent(likelihood)
        if isinstance(likelihood, NormalLikelihood) and self._are_normal_mixtures:
            return self._side_by_side(likelihood) + correction
        terms = [part.log_marginal(likelihood.coordinate(axis)) for axis, part in enumerate(self.parts)]
        return torch.stack(terms).sum(dim=0) + correction

    @torch.no_grad()
    def update(self, likelihood: Likelihood) -> RowPosteriors:
        return ProductPosteriors.under(self.parts, self._independent(likelihood)[0])

    def log_density(self, theta: Tensor) -> Tensor:
        if self._are_normal_mixtures:
            return super().log_density(theta)
        return torch.stack([p.log_density(x[:, None]) for p, x in zip(self.parts, theta.T, strict=True)]).sum(
            dim=0
        )

    def _independent(self, likelihood: Likelihood) -> tuple[Likelihood, Tensor | float]:
        """Approximate the rows by ones with independent errors, with a correction to their log marginals."""
        if not isinstance(likelihood, NormalLikelihood) or (covs := likelihood.covs) is None:
            return likelihood, 0.0
        if not covs.requires_grad and not covs.triu(1).any():
            return replace(likelihood, covs=None), 0.0
        if torch.is_grad_enabled():  # expectation propagation is not differentiable
            raise InputError(
                "Under correlated noise a product of priors has no marginal in closed form. Give se alone, "
                'or learn another family, such as prior="normal".'
            )
        return decoupled(likelihood, lambda rows: ProductPosteriors.under(self.parts, rows).moments())

    @cached_property
    def _are_normal_mixtures(self) -> bool:
        return all(type(part) is NormalMixturePrior and part.link.is_identity for part in self.parts)

    def _side_by_side(self, rows: NormalLikelihood) -> Tensor:
        """Every coordinate's components in one sum, which on few rows is many times faster than one each."""
        mixtures = [part for part in self.parts if isinstance(part, NormalMixturePrior)]
        each = zip(*(part.components(rows.device, rows.dtype) for part in mixtures), strict=True)
        log_weights, means, variances = (
            pad_sequence(list(values), padding_value=padding).reshape(-1, 1, len(mixtures))
            for values, padding in zip(each, (-math.inf, 0.0, 1.0), strict=True)
        )
        terms = log_normal(rows.y - means, variances + rows.variances, rows.mask, log_weights)[0]
        return log_sum(terms).sum(dim=1) + rows.offset()[0]

    @property
    def box(self) -> Box:
        return Box(*np.hstack([[part.box.low, part.box.high] for part in self.parts]))

    @property
    def atom_share(self) -> float:
        return float(np.mean([part.atom_share for part in self.parts]))

    def as_atoms(self, device: torch.device) -> tuple[Tensor, Tensor]:
        atoms, weights = zip(*(part.as_atoms(device) for part in self.parts), strict=True)
        if (count := math.prod(map(len, weights))) > MOST_ATOMS:
            raise InputError(
                f"This prior has {count:.3g} atoms, too many to enumerate. Use eb.pyro.observe, "
                "or give each coordinate its own site with prior.parts[j].to_pyro()."
            )
        places, shares = (
            torch.cartesian_prod(*map(torch.ravel, each)).reshape(count, -1) for each in (atoms, weights)
        )
        return places, shares.prod(dim=1)

    def __repr__(self) -> str:
        return f"ProductPrior({len(self.parts)} coordinates)"


class ProductPosteriors(RowPosteriors):
    """`block` gives one coordinate's posteriors, which are formed one at a time to save memory."""

    def __init__(self, block: Callable[[int], RowPosteriors], dimension: int) -> None:
        self._block, self._dimension = block, dimension

    @classmethod
    def under(cls, parts: Sequence[Prior], likelihood: Likelihood) -> ProductPosteriors:
        return cls(lambda axis: parts[axis].update(likelihood.coordinate(axis)), len(parts))

    def _blocks(self) -> Iterator[RowPosteriors]:
        return map(self._block, range(self._dimension))

    def moved(self, location: Array, scale: Array, link: Link) -> RowPosteriors:
        def block(axis: int) -> RowPosteriors:
            return self._block(axis).moved(location[:, [axis]], scale[:, [axis]], link.coordinate(axis))

        return ProductPosteriors(block, self._dimension)

    def moments(self) -> tuple[Array, Array]:
        means, variances = np.concatenate([block.moments() for block in self._blocks()], axis=2)
        return means, variances

    def cov(self) -> Array:
        return self.moments()[1][:, :, None] * np.eye(self._dimension)

    def sides(self, cuts: Array) -> Array:
        return np.concatenate([block.sides(cuts[:, [a]]) for a, block in enumerate(self._blocks())], axis=2)

    def quantile(self, level: float) -> Array:
        return np.concatenate([block.quantile(level) for block in self._blocks()], axis=1)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        return np.concatenate([block.draws(count, rng) for block in self._blocks()], axis=2)
