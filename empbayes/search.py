"""Find where the direction function is highest. That gives the gap, and the atoms worth adding."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from empbayes.arrays import Array, Index
from empbayes.cells import best_in_cells
from empbayes.climbing import MAX_STEPS, climb
from empbayes.objective import Iterate
from empbayes.prior import DiscretePrior
from empbayes.problem import Problem
from empbayes.rows import Rows

MAX_STARTS = 12_000
SPARE_PAIRS = 100_000  # work so small that a search may as well do it
SCREENED_PAIRS = 20_000_000
AFFORDABLE_PAIRS = 10_000_000
FLAT = 0.03  # below this gap, peaks are too low for a sketch of the rows to show
SETTLED = 1e-3  # nats of the lightest row
SPARSE_ROWS = 10_000
MANY_ATOMS = 150
SHOULDERS = np.array([-0.8, -0.4, 0.4, 0.8])  # in noise widths
MAX_FIRST_ATOMS = 300
SATURATED = 230.0  # past this the passes may have capped a ratio, so no finite gap is known
SCREENING_STEPS = 6
BINNED_SHARE = 0.7  # of the tolerance; the rest is left for the error of the bins
TELLING_ROW = 0.003  # the least part of a peak that one row must be able to supply to be crossed
ON_AN_ATOM = 0.15
LOST_CAUSE = -0.3  # a peak this far down is not followed from one round to the next


class Peaks(NamedTuple):
    """Well separated high points of the direction function, highest first."""

    points: Array
    gaps: Array
    widths: Array  # of the noise there

    def take(self, index: Index) -> "Peaks":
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

    def allowed(self, problem: Problem, prior: DiscretePrior) -> DiscretePrior:
        """The nearest prior whose atoms are allowed."""
        return DiscretePrior.collapsed(self._nearest(problem, prior.points), prior.weights)

    def _nearest(self, problem: Problem, points: Array) -> Array:
        return problem.box.clip(points)

    def first_prior(self, problem: Problem) -> DiscretePrior:
        """A coarse histogram of the rows."""
        rows, weights = problem.cells(1.0 if problem.dimension == 1 else 2.0)
        if len(rows) > MAX_FIRST_ATOMS:
            chosen = np.argsort(problem.rng.exponential(size=len(rows)) / weights)[:MAX_FIRST_ATOMS]
            rows, weights = rows[chosen], weights[chosen]
        return self.allowed(problem, DiscretePrior.on(problem.centres[rows], weights))


class FixedSearch(Search):
    """Looks at every candidate; on very many rows, first at those that a sketch of them favours."""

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
            hopeful = sketch.gap(sketch.heights(self.candidates)) > LOST_CAUSE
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


class FreeSearch(Search):
    """Climbs from the atoms, the candidates, the rows that fit worst, and the last search's peaks."""

    def __init__(self, candidates: Array, rng: np.random.Generator) -> None:
        super().__init__(rng.permutation(candidates))
        self._followed, self._followed_widths = candidates[:0], candidates[:0]
        self._worthwhile: tuple[Rows | None, float, Array] = None, 0.0, candidates[:0]
        self._next, self._rounds, self._gap, self._sweep = 0, 0, np.inf, FLAT / 10
        self._searched: Iterate | None = None  # the last to get a full search

    def peaks(self, problem: Problem, iterate: Iterate, tol: float, final: bool) -> Peaks:
        spare = SPARE_PAIRS // len(problem.rows)
        if final or (
            problem.dimension == 1 and len(self.candidates) <= 4 * spare and problem.binned is problem
        ):
            return self._everywhere(problem, iterate, MAX_STEPS if final else 0, tol)
        if (summits := iterate.summits(LOST_CAUSE)) is not None:
            self._followed, self._followed_widths = summits[:0], summits[:0]
            peaks = self._climb(problem, iterate, [problem.box.clip(summits)], 2, tol)
            return peaks if peaks.gap > tol else self._everywhere(problem, iterate, 3, tol)
        peaks = self._quickly(problem, iterate, max(len(iterate.prior), spare, 16), tol)
        if problem.binned is not problem and peaks.gap <= tol and self._bins_vouch(problem, iterate, tol):
            return peaks
        self._gap = peaks.gap
        if len(iterate.prior) >= MANY_ATOMS and tol < peaks.gap < self._sweep:
            # Peaks that are found early are climbed together with the rest.
            self._sweep = peaks.gap / 100
            return self._everywhere(problem, iterate, 3, tol)
        return peaks if peaks.gap > tol else self._everywhere(problem, iterate, 3, tol)

    def _quickly(self, problem: Problem, iterate: Iterate, count: int, tol: float) -> Peaks:
        atoms = iterate.prior.points
        # With many atoms a step costs far more than a search, and a peak found late costs several steps.
        self._rounds += 1
        wide = len(atoms) >= MANY_ATOMS and self._gap < FLAT and self._rounds % 2 == 0
        between = [_between_neighbours(atoms, problem.unit)] if wide else []
        if problem.binned is not problem:
            neglected = [problem.centres[iterate.neglected_rows(count // 4)[0]]] if wide else []
            return self._climb(problem, iterate, between + neglected, 0, tol)
        starts = [
            self._some_candidates(count),
            problem.centres[iterate.neglected_rows(count // 2)[0]],
            *between,
        ]
        if iterate.sketch is iterate:
            return self._climb(problem, iterate, starts, 1, tol)
        return self._climb(problem, iterate, [_screened(problem, iterate, starts, False)], 0, tol)

    def _bins_vouch(self, problem: Problem, iterate: Iterate, tol: float) -> bool:
        """Whether a full search of the binned rows found nothing, and they are as good as the rows."""
        stand_in = problem.binned.at(iterate.prior)
        exact, near = iterate.landscape(iterate.at_atoms), stand_in.landscape(stand_in.at_atoms)
        tilt = (exact.gradient - near.gradient) * exact.widths
        if max(np.abs(exact.value - near.value).max(), np.abs(tilt).max()) > (1 - BINNED_SHARE) * tol:
            return False
        tol *= BINNED_SHARE
        return self._searched is stand_in or self._everywhere(problem.binned, stand_in, 0, tol).gap <= tol

    def _everywhere(self, problem: Problem, iterate: Iterate, steps: int, tol: float) -> Peaks:
        between = _between_neighbours(iterate.prior.points, problem.unit)
        rows, loss, starts = self._worthwhile
        # No row's marginal can have moved by more than a few percent, so hopeless starts still are.
        if (
            rows is not problem.rows
            or abs(iterate.loss - loss) > SETTLED * rows.weights.min() / rows.weights.sum()
        ):
            starts = self._all_starts(problem, iterate)
            self._worthwhile = problem.rows, iterate.loss, starts
        peaks = self._climb(problem, iterate, [starts, between], steps, tol)
        if peaks.gap <= tol and problem.dimension == 1 and len(problem.rows) < SPARSE_ROWS:
            # A low peak can hide on an atom's shoulder, where no row starts.
            shoulders = iterate.prior.points + SHOULDERS[:, None, None] * iterate.at_atoms.widths
            beside = self._climb(problem, iterate, [problem.box.clip(shoulders.reshape(-1, 1))], 0, tol)
            peaks = max(peaks, beside, key=lambda found: found.gap)
        self._searched = iterate if peaks.gap <= tol else None
        return peaks

    def _all_starts(self, problem: Problem, iterate: Iterate) -> Array:
        starts = [self._some_candidates(MAX_STARTS)]
        if len(self.candidates) > MAX_STARTS:
            starts.append(problem.centres[iterate.neglected_rows(MAX_STARTS // 2)[0]])
        if problem.dimension > 1:
            starts.append(_crossings(problem, iterate))
        if (summits := iterate.summits(LOST_CAUSE)) is not None:
            starts.append(problem.box.clip(summits))
        elif iterate.sketch is not iterate and sum(map(len, starts)) * len(problem.rows) > AFFORDABLE_PAIRS:
            return _screened(problem, iterate, starts, True)
        return np.concatenate(starts)

    def _some_candidates(self, count: int) -> Array:
        """The next few, in rotation."""
        if count >= len(self.candidates):
            return self.candidates
        self._next += count
        return self.candidates.take(np.arange(self._next - count, self._next), axis=0, mode="wrap")

    def _climb(
        self, problem: Problem, iterate: Iterate, starts: list[Array], steps: int, tol: float
    ) -> Peaks:
        atoms, unit = iterate.prior.points, problem.unit
        clearance = cdist(self._followed / unit, atoms / unit).min(axis=1)
        followed = self._followed[clearance > ON_AN_ATOM * (self._followed_widths / unit).min(axis=1)]
        points = np.concatenate([atoms, followed, *starts])
        slopes = iterate.direction(points)
        iterate.at_atoms = slopes.take(slice(len(atoms)))
        climbers = climb(problem, iterate, points, slopes, steps, tol)
        best = best_in_cells(climbers.points, climbers.gaps, climbers.widths, unit, 0.5)
        # Where a look is dear, only peaks near the top are followed, and full searches find the rest.
        floor = LOST_CAUSE
        if len(atoms) * len(problem.rows) > AFFORDABLE_PAIRS / 10 and iterate.sketch is not iterate:
            floor = max(LOST_CAUSE, -2 * abs(climbers.gaps.max()) - FLAT)
        hopeful = best[climbers.gaps[best] > floor][: (3 if len(atoms) < MANY_ATOMS else 2) * len(atoms) + 16]
        self._followed, self._followed_widths = climbers.onward[hopeful], climbers.widths[hopeful]
        return Peaks(climbers.points[best], climbers.gaps[best], climbers.widths[best])


def _screened(problem: Problem, iterate: Iterate, starts: list[Array], thorough: bool) -> Array:
    """The starts worth a look on all the rows, judged by a climb on their sketch.

    Where the function is flatter than the sketch's error, its summits say nothing, so starts stay put too.
    """
    sketch, points = iterate.sketch, np.concatenate(starts)
    slopes = sketch.direction(points)
    values, widths = sketch.landscape(slopes).value, slopes.widths
    exact, near = iterate.landscape(iterate.at_atoms), sketch.landscape(sketch.at_atoms)
    margin = min(4 * np.abs(exact.value - near.value).max() + 0.01, -LOST_CAUSE)
    spaced = best_in_cells(points, values, widths, problem.unit, 0.4 if problem.dimension == 1 else 0.7)
    level = points[spaced[values[spaced] > -margin]]
    away = np.abs(values) > margin if thorough else np.ones(len(points), bool)
    away[values.argmax()] = True
    steps = SCREENING_STEPS if thorough else 2
    found = climb(problem, sketch, points[away], slopes.take(away), steps, 1e-3 * margin)
    best = best_in_cells(found.points, found.gaps, found.widths, problem.unit, 0.5)
    if not thorough:
        return np.asarray(found.points[best[found.gaps[best] > -margin / 2][: len(exact.value) // 2 + 16]])
    return np.concatenate([found.points[best[found.gaps[best] > -2 * margin]], level])


def _between_neighbours(atoms: Array, unit: Array) -> Array:
    """Midpoints of neighbouring atoms, where a flat direction function has its other peaks."""
    if atoms.shape[1] == 1:
        ordered = np.sort(atoms, axis=0)
        return (ordered[1:] + ordered[:-1]) / 2
    nearest = KDTree(atoms / unit).query(atoms / unit, [2, 3, 4])[1]
    pairs = np.column_stack([np.repeat(np.arange(len(atoms)), 3), nearest.ravel()])
    pairs = np.unique(np.sort(pairs[pairs[:, 1] < len(atoms)], axis=1), axis=0)
    return np.asarray(atoms[pairs].mean(axis=1))


def _crossings(problem: Problem, iterate: Iterate) -> Array:
    rows, heights = iterate.neglected_rows(1000)
    telling = heights > TELLING_ROW
    if telling.sum() < 2:
        return problem.centres[:0]
    kept = max(4 * len(iterate.prior), 400, SPARE_PAIRS // len(problem.rows))
    screened = max(4 * kept, SCREENED_PAIRS // len(problem.rows))
    points = problem.kernel.crossings(
        problem.rows.take(rows[telling]), heights[telling], screened, problem.box
    )
    if len(points) <= kept:
        return points
    return points[np.argsort(-iterate.heights(points))[:kept]]
