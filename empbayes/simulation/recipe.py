"""A true prior as a mixture of shapes. One description gives both its exact draws and its atoms."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from empbayes._base.arrays import Array
from empbayes.priors import DiscretePrior


@dataclass(frozen=True)
class Shape:
    """The distribution of `place(u, v, ...)` for independent uniforms, each cut into so many `cells`."""

    share: float
    place: Callable[..., Array]
    cells: tuple[int, ...]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.place(*rng.random((len(self.cells), count)))

    def atoms(self) -> Array:
        """Equally likely points, one in the middle of each cell."""
        axes = [(np.arange(count) + 0.5) / count for count in self.cells]
        return self.place(*(axis.ravel() for axis in np.meshgrid(*axes)))

    def weights(self) -> Array:
        count = math.prod(self.cells)
        return np.full(count, self.share / count)


@dataclass(frozen=True)
class Continuous:
    """A SciPy distribution, cut at `edges`. Equally likely cells would leave its tails without atoms."""

    share: float
    distribution: Any
    edges: Array

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return np.asarray(self.distribution.rvs(count, random_state=rng))

    def atoms(self) -> Array:
        return (self.edges[:-1] + self.edges[1:]) / 2

    def weights(self) -> Array:
        masses = np.diff(self.distribution.cdf(self.edges))
        return np.asarray(self.share * masses / masses.sum())


@dataclass(frozen=True)
class Recipe:
    """`noise` holds the columns used when the caller names no kernel and gives none."""

    shapes: Sequence[Shape | Continuous]
    noise: Mapping[str, Any] = field(default_factory=lambda: {"se": 1.0})

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        counts = rng.multinomial(count, [shape.share for shape in self.shapes]).tolist()
        parts = [shape.draw(size, rng) for shape, size in zip(self.shapes, counts, strict=True)]
        return rng.permutation(np.concatenate(parts))

    def discretised(self) -> DiscretePrior:
        atoms = np.concatenate([shape.atoms() for shape in self.shapes])
        return DiscretePrior(atoms, np.concatenate([shape.weights() for shape in self.shapes]))
