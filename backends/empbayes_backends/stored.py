"""The likelihood of every row at every fixed atom, held in memory for the methods that reuse it."""

import operator
from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any

import numpy as np

import empbayes as eb
from empbayes.data import Array, Index
from empbayes.fitting import MixingModel
from empbayes.numerics import distinct_labels, in_parallel
from empbayes.priors import DiscretePrior
from empbayes.solver import Problem, State

MAX_NUMBERS = 500_000_000  # 4 GB in float64
TILE_BYTES = 1 << 22  # a tile is read from memory once for both of EM's products


class StoredMatrix:
    """L, (atoms, rows), on the host. Each row of data is scaled so that its best atom has likelihood one.

    In `single` precision the products are twice as fast, and good to about 1e-7.
    """

    def __init__(self, problem: Problem, atoms: Array, single: bool = False) -> None:
        rows = len(problem.rows)
        if rows * len(atoms) > MAX_NUMBERS:
            raise eb.InputError(
                f"This backend stores a matrix of {rows:,} rows × {len(atoms):,} atoms, over the limit of "
                f'{MAX_NUMBERS:,} numbers. Use fewer atoms, or backend "newton", which stores none.'
            )
        self.atoms, self._type = atoms, np.float32 if single else np.float64
        # Entries and weights are kept above this, so that no product is subnormal, which is slow.
        self.floor = 1e-18 if single else 1e-100
        self._tiles: list[Any] = []
        shares = []
        for block_shares, matrix in problem.passes.matrices(atoms, self.floor, single):
            pieces = -(-matrix.nbytes // TILE_BYTES)
            self._tiles += map(
                np.ascontiguousarray, np.array_split(matrix, min(pieces, matrix.shape[1]), axis=1)
            )
            shares.append(block_shares)
        self.shares: Array = np.concatenate(shares)
        edges = np.cumsum([0] + [tile.shape[1] for tile in self._tiles])
        self._spans = [slice(start, stop) for start, stop in pairwise(edges)]
        self._tile_shares = [self.shares[span].astype(self._type) for span in self._spans]

    def _each(self, work: Callable[[int], Any], atoms: int) -> Iterator[Any]:
        if atoms * len(self.shares) < 2_000_000:
            return map(work, range(len(self._tiles)))
        return in_parallel(work, len(self._tiles))

    def _sum(self, work: Callable[[int], Any], atoms: int) -> Array:
        total: Array = work(0) if len(self._tiles) == 1 else reduce(operator.add, self._each(work, atoms))
        return total

    def weights_of(self, prior: DiscretePrior, spread: float = 0.0) -> Array:
        """A prior on these atoms as a weight for each, with a share spread evenly over all of them."""
        count = len(self.atoms)
        labels = distinct_labels(np.concatenate([self.atoms, prior.points]))
        weights = np.bincount(labels[count:], prior.weights, len(labels))[labels[:count]]
        return np.asarray((1 - spread) * weights / weights.sum() + spread / count)

    def row(self, atom: int) -> Array:
        """The likelihood of every row at one atom."""
        return np.concatenate([tile[atom] for tile in self._tiles], dtype=np.float64)

    def dense(self) -> Array:
        return np.concatenate(self._tiles, axis=1)

    def mix(self, weights: Array, among: Index | slice = slice(None)) -> Array:
        """The marginals, wᵀL, from the weights of all atoms or of those `among`."""
        cast = weights.astype(self._type)
        parts = self._each(lambda i: cast @ self._tiles[i][among], len(weights))
        return np.concatenate(list(parts), dtype=np.float64)

    def mean(self, values: Array, among: Index | None = None) -> Array:
        """For each atom, or each of those `among`, the mean over rows of its likelihood times a value."""
        cast = (values * self.shares).astype(self._type)
        atoms, count = (slice(None), len(self.atoms)) if among is None else (among, len(among))
        return self._sum(lambda i: self._tiles[i][atoms] @ cast[self._spans[i]], count).astype(np.float64)

    def heights(self, weights: Array) -> Array:
        """D at every atom: `mean(1 / mix(weights))` in one pass."""
        cast, tiles, shares = weights.astype(self._type, copy=False), self._tiles, self._tile_shares
        return self._sum(lambda i: tiles[i].dot(shares[i] / cast.dot(tiles[i])), len(weights))

    def gram(self, among: Index, values: Array) -> Array:
        """For each pair of the atoms `among`, the mean over rows of both likelihoods times a value."""
        roots = np.sqrt(values * self.shares)

        def work(index: int) -> Any:
            scaled = self._tiles[index][among] * roots[self._spans[index]]
            return scaled @ scaled.T

        return self._sum(work, len(among) ** 2 // 8)


class OnMatrix(State):
    """A state that is a weight for each atom of a stored matrix."""

    def __init__(self, matrix: StoredMatrix, weights: Array) -> None:
        self.matrix, self.weights = matrix, weights

    @cached_property
    def prior(self) -> DiscretePrior:
        weights = self.weights.astype(np.float64)
        return DiscretePrior.on(self.matrix.atoms, weights * (weights > 10 * self.matrix.floor))


class FirstOrder(MixingModel):
    """A method that takes very many cheap steps on the likelihood, so that its gap is checked rarely."""

    objectives = ("likelihood",)
    default_atoms = "grid"
    default_max_iter = 200_000

    def steps_per_check(self, iteration: int) -> int:
        return max(20, iteration // 2)
