"""What is minimised over priors."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from empbayes._base.arrays import Array, Index
from empbayes.numerics import Box, Slopes
from empbayes.priors import DiscretePrior
from empbayes.registry.kinds import Part

if TYPE_CHECKING:
    from empbayes.solver.problem import Problem

HEAVY = 1e-4  # the weight of an atom whose slopes are always taken in double precision


class Objective(Part, ABC):
    """A convex loss of the prior."""

    part_kind = "objective"
    is_quadratic = False
    overhang = 0.0  # how far beyond the rows, in noise widths, the best atoms may lie
    fewest_to_bin = 1000  # with fewer rows, binning them costs more than it saves

    def limits(self, bounds: Box, centres: Array, unit: Array) -> Box:
        """The box that atoms must keep to, given the user's bounds and the rows' best values."""
        return bounds

    @abstractmethod
    def bind(self, problem: Problem) -> Callable[[DiscretePrior], Iterate]:
        """Do the work that depends on the rows alone, and return what evaluates a prior on them."""


class Iterate(ABC):
    """The objective at one prior.

    Its direction function h(t) is how fast the loss falls as mass is added at t, in units that leave h
    near one. A prior is optimal when h is nowhere above its mean over the prior's own atoms.
    """

    prior: DiscretePrior
    loss: float
    mean_log_likelihood: float | None = None  # if the objective has it at hand
    _is_exact_at_atoms = False

    @abstractmethod
    def direction(self, points: Array) -> Slopes:
        """h with its derivatives."""

    @abstractmethod
    def quadratic(self, points: Array, directions: Array) -> tuple[Array, Array]:
        """h at the points, and the loss's Hessian in the same units, laid out as by `Passes.gram`."""

    @property
    def sketch(self) -> Iterate:
        """The same prior on far fewer rows, good enough for the Hessian and for screening starts."""
        return self

    @cached_property
    def atom_heights(self) -> Array:
        return self.at_atoms.value if "at_atoms" in vars(self) else self.heights(self.prior.points)

    def rough_direction(self, points: Array) -> Slopes:
        """`direction` to about six digits, if that is quicker."""
        return self.direction(points)

    def heights(self, points: Array) -> Array:
        """h alone."""
        return self.direction(points).value

    @property
    def rounding(self) -> float:
        """A change in the loss too small to mean anything."""
        return 1e-13 * abs(self.loss)

    @cached_property
    def at_atoms(self) -> Slopes:
        return self.direction(self.prior.points)

    def at_atoms_and(self, others: Array, exact: bool) -> Slopes:
        """h at the atoms and then at other points, in one pass. It leaves the former in `at_atoms`.

        Unless `exact`, only the heavy atoms get double precision, since a step needs every digit there.
        """
        atoms = self.prior.points
        if self._is_exact_at_atoms:
            parts = [self.at_atoms, *([self.direction(others)] if len(others) else [])]
            return Slopes(*map(np.concatenate, zip(*parts, strict=True)))
        slopes = (self.direction if exact else self.rough_direction)(np.concatenate([atoms, others]))
        if not exact:
            heavy = np.flatnonzero(self.prior.weights > HEAVY)
            for part, precise in zip(slopes, self.direction(atoms[heavy]), strict=True):
                part[heavy] = precise
        self.at_atoms, self._is_exact_at_atoms = slopes.take(slice(len(atoms))), exact
        return slopes

    def gap(self, heights: Array) -> Array:
        """The gap that these values of h would mean if they were the highest."""
        return np.asarray(heights - self.prior.weights @ self.at_atoms.value)

    def landscape(self, slopes: Slopes) -> Slopes:
        """h on the scale of the gap, which is the function that the search maximises."""
        return slopes._replace(value=self.gap(slopes.value))

    def local_maxima(self, least: float) -> Array | None:
        """Points near every peak with a gap above `least`, if they can be had without a search."""
        return None

    def neglected_rows(self, count: int) -> tuple[Index, Array]:
        """The worst-fitted rows, and the most that each can add to h. An objective need not supply them."""
        return np.empty(0, np.intp), np.empty(0)

    def rebalanced(self, points: Array, gaps: Array) -> DiscretePrior:
        """A better prior if this one is too far from the optimum for a quadratic model; else this one."""
        return self.prior
