"""A mixture of normals in many dimensions, each with a few factors, and the posteriors that it gives."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Index, as_floats, frozen, refuse
from empbayes._base.errors import InputError
from empbayes.kernels import Kernel, Likelihood, NormalLikelihood
from empbayes.kernels.gaussian import Convolution, convolved, pair_cost
from empbayes.numerics import Link, RowMixtures, RowPosteriors, log_sum
from empbayes.priors.base import Prior
from empbayes.priors.discrete import DiscretePrior
from empbayes.priors.normal_mixture import NormalMixturePrior
from empbayes.priors.parameters import MixtureParameters

NUMBERS_AT_ONCE = 1 << 19


class FactorNormal(NamedTuple):
    """N(mean, diag(variances) + factors factorsᵀ)."""

    mean: Array
    variances: Array
    factors: Array  # (d, r)

    @classmethod
    def diagonal(cls, mean: Array, variances: Array) -> FactorNormal:
        return cls(mean, variances, np.zeros((len(mean), 0)))

    def stretched(self, scale: Array | float) -> FactorNormal:
        """About its mean, by a number or one for each coordinate."""
        return FactorNormal(self.mean, self.variances * scale**2, (self.factors.T * scale).T)

    @property
    def cov(self) -> Array:
        return np.asarray(np.diag(self.variances) + self.factors @ self.factors.T)

    def convolution(self, table: NormalLikelihood) -> Convolution:
        return convolved(table, *(table.tensor(part[None]) for part in self))


class FactorMixturePrior(Prior):
    """Component k is N(means[k], diag(variances[k]) + factors[k] factors[k]ᵀ).

    `means` and `variances` are (K, d), and `factors` is (K, d, r), with any columns of zeros last. It takes
    normal or Student's t noise.
    """

    is_location = True

    def __init__(
        self, weights: Any, means: Any, variances: Any, factors: Any = None, kernel: Kernel | None = None
    ) -> None:
        centres, given = DiscretePrior(means, weights), (weights, means, variances, factors)
        variances = as_floats("variances", variances)
        size = centres.atoms.shape
        factors = np.zeros((*size, 0)) if factors is None else as_floats("factors", factors)
        if len(size) != 2 or variances.shape != size or factors.shape[:-1] != size:
            raise InputError(
                f"means {size}, variances {variances.shape} and factors {factors.shape} must have the shapes "
                "(K, d), (K, d) and (K, d, r)."
            )
        refuse(~((variances > 0) & (variances < np.inf)), "variances", "is not above zero", "It must be.")
        refuse(~np.isfinite(factors), "factors", "is not finite", "It must be.")
        used = centres.weights > 0
        parts = centres.weights, centres.atoms, variances, factors
        self.weights, self.means, self.variances, self.factors = (frozen(part[used]) for part in parts)
        self._parameters = MixtureParameters(*zip(parts, given, strict=True), order=np.flatnonzero(used))
        self.shape, self.kernel, self.requires_grad = centres.shape, kernel, self._parameters.requires_grad

    @classmethod
    def of(
        cls, weights: Array, normals: Sequence[FactorNormal], kernel: Kernel | None = None
    ) -> FactorMixturePrior:
        factors = np.zeros((len(normals), len(normals[0].mean), max(n.factors.shape[1] for n in normals)))
        for padded, normal in zip(factors, normals, strict=True):
            padded[:, : normal.factors.shape[1]] = normal.factors
        return cls(weights, [n.mean for n in normals], [n.variances for n in normals], factors, kernel)

    @property
    def normals(self) -> list[FactorNormal]:
        parts = zip(self.means, self.variances, self.factors, self.ranks, strict=True)
        return [FactorNormal(mean, variances, factors[:, :rank]) for mean, variances, factors, rank in parts]

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def ranks(self) -> Index:
        if self.requires_grad:  # a column of zeros still has derivatives
            return np.full(len(self), self.factors.shape[2])
        columns = np.arange(1, self.factors.shape[2] + 1)
        return np.asarray((self.factors.any(axis=1) * columns).max(axis=1, initial=0))

    def convolutions(self, table: NormalLikelihood) -> Iterator[tuple[Index, Convolution]]:
        """A few components of equal rank at a time, and their places."""
        log_weights, means, variances, factors = self._parameters.on(table.device)
        for rank in np.unique(self.ranks).tolist():
            same = np.flatnonzero(self.ranks == rank)
            step = max(1, NUMBERS_AT_ONCE // (len(table) * pair_cost(table, rank)))
            for some in np.split(same, range(step, len(same), step)):
                at = some.tolist()
                yield (
                    some,
                    convolved(table, means[at], variances[at], factors[at, :, :rank], log_weights[at]),
                )

    def log_terms(self, table: NormalLikelihood) -> Tensor:
        """(K, n): each component's weight times each row's likelihood under it, as logarithms."""
        by_piece = [
            torch.cat([found.log_marginal for _, found in self.convolutions(piece)])
            for piece in table.pieces(pair_cost(table, int(self.ranks.max())))
        ]
        places = np.argsort(np.argsort(self.ranks, kind="stable"))
        return torch.cat(by_piece, dim=1)[places]

    def log_marginal(self, likelihood: Likelihood) -> Tensor:
        return log_sum(self.log_terms(normal_form(likelihood)))

    def numbers_per_row(self, kernel: Kernel) -> int:
        return self.means.size

    def update(self, likelihood: Likelihood) -> RowPosteriors:
        return FactorPosteriors(self, normal_form(likelihood))

    def coordinate(self, axis: int) -> NormalMixturePrior:
        """The marginal of one coordinate."""
        variances = self.variances[:, axis] + (self.factors[:, axis] ** 2).sum(axis=1)
        return NormalMixturePrior(self.weights, self.means[:, axis], variances)

    def __repr__(self) -> str:
        return f"FactorMixturePrior({len(self)} normals in {self.shape[0]} dimensions)"


def normal_form(likelihood: Likelihood) -> NormalLikelihood:
    """In float64: wide factors beside small variances need more than float32."""
    if (normal := likelihood.as_normal()) is None:
        raise InputError(
            'This prior needs normal or Student\'s t noise. For other kernels use prior="product".'
        )
    return normal.double()


class FactorPosteriors(RowPosteriors):
    def __init__(self, prior: FactorMixturePrior, table: NormalLikelihood) -> None:
        self._prior, self._table = prior, table

    @cached_property
    def _parts(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each component's posterior chance, (K, n), and its means and variances, (K, n, d)."""
        prior, table = self._prior, self._table
        terms = table.y.new_empty(len(prior), len(table))
        means, variances = table.y.new_empty(2, len(prior), len(table), table.dimension)
        for some, found in prior.convolutions(table):
            terms[some], means[some] = found.log_marginal, found.means
            variances[some] = found.variances().expand_as(found.means)
        return terms.softmax(dim=0), means, variances

    def _flat(self, least: float) -> RowMixtures:
        """Every coordinate of every row as a row of its own, without the components that never matter."""
        used = self._parts[0].amax(dim=1) > least
        chances, means, variances = (part[used] for part in self._parts)
        terms = chances.log()[:, :, None].expand_as(means).flatten(1)
        return RowMixtures(terms, means.flatten(1)[None], variances.flatten(1)[None, None], Link.identity(1))

    def _lags(self) -> tuple[Tensor, Tensor]:
        chances, means, _ = self._parts
        mean = (chances[:, :, None] * means).sum(dim=0)
        return mean, means - mean

    def moments(self) -> tuple[Array, Array]:
        (chances, _, variances), (mean, lags) = self._parts, self._lags()
        return mean.cpu().numpy(), (chances[:, :, None] * (variances + lags**2)).sum(dim=0).cpu().numpy()

    def cov(self) -> Array:
        chances, lags = self._parts[0], self._lags()[1]
        total = (chances[:, :, None] * lags).permute(1, 2, 0) @ lags.transpose(0, 1)
        for some, found in self._prior.convolutions(self._table):
            for chance, own, root in zip(chances[some], *found.root(), strict=True):
                total += chance[:, None, None] * (torch.diag_embed(own) + root @ root.mT)
        return total.cpu().numpy()

    def sides(self, cuts: Array) -> Array:
        return self._flat(0).sides(cuts.reshape(-1, 1)).reshape(*cuts.shape, 3).swapaxes(1, 2)

    def shortfall(self, cuts: Array) -> Array:
        return self._flat(0).shortfall(cuts.reshape(-1, 1)).reshape(cuts.shape)

    def quantile(self, level: float) -> Array:
        return self._flat(1e-9 * min(level, 1 - level)).quantile(level).reshape(len(self._table), -1)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        table, (chances, means, _) = self._table, self._parts
        uniform = table.tensor(rng.random((len(table), count)))
        chosen = torch.searchsorted(chances.cumsum(dim=0).T.contiguous(), uniform).clamp_(max=len(means) - 1)
        values = means[chosen, torch.arange(len(table), device=chosen.device)[:, None]]
        for some, found in self._prior.convolutions(table):
            for index, own, root in zip(some, *found.root(), strict=True):
                wanted = chosen == index
                rows = torch.nonzero(wanted.any(dim=1))[:, 0]
                own, root = (own, root) if len(own) == 1 else (own[rows], root[rows])
                apart, together = (
                    table.tensor(rng.standard_normal((len(rows), count, size))) for size in root.shape[1:]
                )
                values[rows] += wanted[rows, :, None] * (own.sqrt()[:, None] * apart + together @ root.mT)
        return values.cpu().numpy()
