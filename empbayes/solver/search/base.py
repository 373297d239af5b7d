"""Find where the direction function is highest. That gives the gap, and the atoms worth adding."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from empbayes._base.arrays import Array, Index
from empbayes.data.sampling import weighted_order
from empbayes.numerics.cells import best_in_cells
from empbayes.priors import DiscretePrior
from empbayes.solver.objective import Iterate
from empbayes.solver.problem import Problem

AFFORDABLE_PAIRS = 10_000_000  # of a start and a row; a larger search screens its starts on a sketch first
MAX_FIRST_ATOMS = 300  # keeps the first steps cheap; later steps add the atoms that are missing
MANY_ATOMS = 150  # from here on steps are costly and some atoms lie close, so the solver is more careful
SATURATED = 230.0  # above this log height the passes may have capped a ratio, so the gap counts as infinite
BINNED_SHARE = 0.7  # bins are solved to this share of the tolerance; the rest allows for their error
LEAST_GAP = -0.3  # a local maximum with a lower gap is not tracked from one search to the next


class Peaks(NamedTuple):
    """Well separated high points of the direction function, highest first."""

    points: Array
    gaps: Array
    widths: Array  # of the noise there

    def take(self, index: Index | slice) -> Peaks:
        return Peaks(*(part[index] for part in self))

    @property
    def gap(self) -> float:
        return max(float(self.gaps[0]), 0.0) if self.gaps[0] < SATURATED else np.inf


class Search(ABC):
    def __init__(self, candidates: Array) -> None:
        self.candidates = candidates

    @abstractmethod
    def peaks(self, problem: Problem, iterate: Iterate, tol: float, final: bool) -> Peaks:
        """The peaks. A gap that is within `tol`, or `final`, comes from a full search; others may be low."""

    def some_peaks(self, problem: Problem, iterate: Iterate, tol: float) -> Peaks:
        """Enough peaks for a step, with no promise that the gap is not higher."""
        return self.peaks(problem, iterate, tol, False)

    def allowed(self, problem: Problem, prior: DiscretePrior) -> DiscretePrior:
        """The nearest prior whose atoms are allowed."""
        return DiscretePrior.collapsed(self._nearest(problem, prior.points), prior.weights)

    def _nearest(self, problem: Problem, points: Array) -> Array:
        return problem.box.clip(points)

    def first_prior(self, problem: Problem) -> DiscretePrior:
        """A coarse histogram of the rows."""
        rows, weights = problem.cells(1.0 if problem.dimension == 1 else 2.0)
        if len(rows) > MAX_FIRST_ATOMS:
            chosen = weighted_order(weights, problem.rng)[:MAX_FIRST_ATOMS]
            rows, weights = rows[chosen], weights[chosen]
        return self.allowed(problem, DiscretePrior.on(problem.centres[rows], weights))


class FixedSearch(Search):
    """Evaluates every candidate. With very many rows, it first tries those that are high on a sketch."""

    def __init__(self, candidates: Array, unit: Array) -> None:
        super().__init__(candidates)
        self._unit = unit

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.candidates / self._unit)

    def _nearest(self, problem: Problem, points: Array) -> Array:
        return np.asarray(self.candidates[self._places(points)])

    def _places(self, points: Array) -> Index:
        return np.asarray(self._tree.query(points / self._unit)[1])

    def peaks(self, problem: Problem, iterate: Iterate, tol: float, final: bool) -> Peaks:
        costly = len(self.candidates) * len(problem.rows) > 10 * AFFORDABLE_PAIRS
        if costly and not final and (sketch := iterate.sketch) is not iterate:
            hopeful = sketch.gap(sketch.heights(self.candidates)) > LEAST_GAP
            hopeful[self._places(iterate.prior.points)] = True
            if (peaks := self._among(iterate, np.flatnonzero(hopeful))).gap > tol:
                return peaks
        return self._among(iterate, np.arange(len(self.candidates)))

    def _among(self, iterate: Iterate, chosen: Index) -> Peaks:
        points = self.candidates[chosen]
        heights = iterate.heights(points)
        if len(chosen) < len(self.candidates):
            iterate.atom_heights = heights[np.searchsorted(chosen, self._places(iterate.prior.points))]
        gaps = iterate.gap(heights)
        high = np.flatnonzero(gaps >= min(gaps.max(), 0))
        high = high[best_in_cells(points[high], gaps[high], self._unit[None], self._unit, 0.5)]
        return Peaks(points[high], gaps[high], np.tile(self._unit, (len(high), 1)))
