"""The search for the peaks of a smooth direction function, when atoms may go anywhere."""

import numpy as np
from scipy.spatial.distance import cdist

from empbayes._base.arrays import Array
from empbayes.numerics.slopes import Slopes
from empbayes.solver.objective import Iterate
from empbayes.solver.problem import Problem
from empbayes.solver.search.ascent import MAX_STEPS, climb
from empbayes.solver.search.base import AFFORDABLE_PAIRS, BINNED_SHARE, LOST_CAUSE, MANY_ATOMS, Peaks, Search
from empbayes.solver.search.starts import (
    SPARE_PAIRS,
    between_neighbours,
    crossings,
    screened,
)

MAX_STARTS = 12_000
LOOSE, FAR = 5e-5, 1e-3  # six digits will do for such a tolerance, or while the gap is this large
FIRST_SWEEP = 0.003  # the gap at which a full search first pays
HEAVY = 1e-4  # an atom's weight
SPARSE_ROWS = 10_000
SHOULDERS = np.array([-0.8, -0.4, 0.4, 0.8])  # in noise widths
ON_AN_ATOM = 0.15


class FreeSearch(Search):
    """Climbs from the atoms, the candidates, the rows that fit worst, and the last search's peaks."""

    def __init__(self, candidates: Array, rng: np.random.Generator) -> None:
        super().__init__(rng.permutation(candidates))
        self._followed, self._followed_widths = candidates[:0], candidates[:0]
        self._next, self._gap = 0, np.inf
        self._searched: Iterate | None = None  # the last to get a full search

    def peaks(self, problem: Problem, iterate: Iterate, tol: float, final: bool) -> Peaks:
        if final or self._is_small(problem):
            return self._everywhere(problem, iterate, MAX_STEPS if final else 0, tol)
        if (summits := iterate.summits(LOST_CAUSE)) is not None:
            peaks = self._from_summits(problem, iterate, summits, tol)
            return peaks if peaks.gap > tol else self._everywhere(problem, iterate, 3, tol)
        peaks = self.some_peaks(problem, iterate, tol)
        if problem.binned is not problem and peaks.gap <= tol and self._bins_vouch(problem, iterate, tol):
            return peaks
        return peaks if peaks.gap > tol else self._everywhere(problem, iterate, 3, tol)

    def _is_small(self, problem: Problem) -> bool:
        cheap = len(self.candidates) <= 4 * (SPARE_PAIRS // len(problem.rows))
        return cheap and problem.dimension == 1 and problem.binned is problem

    def some_peaks(self, problem: Problem, iterate: Iterate, tol: float) -> Peaks:
        if self._is_small(problem):
            return self._everywhere(problem, iterate, 0, tol)
        atoms = iterate.prior.points
        count = max(len(atoms), SPARE_PAIRS // len(problem.rows), 16)
        starts, steps = [], 0
        if problem.binned is not problem:
            pass
        elif iterate.sketch is iterate:
            starts += [self._some_candidates(count), problem.centres[iterate.neglected_rows(count // 2)[0]]]
            steps = 0 if problem.is_stand_in and len(atoms) >= MANY_ATOMS else 1
        elif problem.dimension > 2 and self._gap < FIRST_SWEEP:
            starts = []  # the peaks are now far lower than the sketch's error
        else:
            needy = 2 * count if problem.dimension > 2 else count // 2
            starts += [self._some_candidates(count), problem.centres[iterate.neglected_rows(needy)[0]]]
            starts = [self._unvisited(problem, iterate, screened(problem, iterate, np.concatenate(starts)))]
        exact = tol < LOOSE and self._gap < FAR
        peaks = self._climb(problem, iterate, starts, steps, tol, exact)
        self._gap = peaks.gap
        return peaks

    def _from_summits(self, problem: Problem, iterate: Iterate, summits: Array, tol: float) -> Peaks:
        atoms, starts = iterate.prior.points, [problem.box.clip(summits)]
        if self._gap < FAR:  # the list may lack the lowest peaks, and the narrowest
            starts += [
                between_neighbours(atoms, problem.unit),
                problem.centres[iterate.neglected_rows(len(atoms))[0]],
            ]
        self._followed, self._followed_widths = atoms[:0], atoms[:0]
        peaks = self._climb(problem, iterate, starts, 3, tol)
        self._gap = peaks.gap
        return peaks

    def _unvisited(self, problem: Problem, iterate: Iterate, points: Array) -> Array:
        """The first few that are not where the search will look anyway."""
        known = np.concatenate([iterate.prior.points, self._followed])
        clearance = cdist(points / problem.unit, known / problem.unit).min(axis=1)
        return np.asarray(points[clearance > 2 * ON_AN_ATOM][: len(iterate.prior) // 4 + 16])

    def _bins_vouch(self, problem: Problem, iterate: Iterate, tol: float) -> bool:
        """Whether a full search of the binned rows found nothing, and they are as good as the rows."""
        bins = problem.finely_binned or problem.binned
        stand_in = bins.at(iterate.prior)
        exact, near = iterate.landscape(iterate.at_atoms), stand_in.landscape(stand_in.at_atoms)
        tilt = (exact.gradient - near.gradient) * exact.widths
        if max(np.abs(exact.value - near.value).max(), np.abs(tilt).max()) > (1 - BINNED_SHARE) * tol:
            return False
        tol *= BINNED_SHARE
        return self._searched is stand_in or self._everywhere(bins, stand_in, 0, tol).gap <= tol

    def _everywhere(self, problem: Problem, iterate: Iterate, steps: int, tol: float) -> Peaks:
        starts = [self._all_starts(problem, iterate), between_neighbours(iterate.prior.points, problem.unit)]
        peaks = self._climb(problem, iterate, starts, steps, tol, tol < LOOSE)
        if peaks.gap <= tol and problem.dimension == 1 and len(problem.rows) < SPARSE_ROWS:
            # A low peak can hide on an atom's shoulder, where no row starts.
            shoulders = iterate.prior.points + SHOULDERS[:, None, None] * iterate.at_atoms.widths
            beside = self._climb(problem, iterate, [problem.box.clip(shoulders.reshape(-1, 1))], 0, tol)
            peaks = max(peaks, beside, key=lambda found: found.gap)
        if tol >= LOOSE and (peaks.gap <= tol or steps == MAX_STEPS):
            peaks = _made_exact(peaks, iterate)
        self._searched = iterate if peaks.gap <= tol else None
        return peaks

    def _all_starts(self, problem: Problem, iterate: Iterate) -> Array:
        starts = [self._some_candidates(MAX_STARTS)]
        if len(self.candidates) > MAX_STARTS:
            starts.append(problem.centres[iterate.neglected_rows(MAX_STARTS // 2)[0]])
        if problem.dimension > 1:
            starts.append(crossings(problem, iterate))
        if (summits := iterate.summits(LOST_CAUSE)) is not None:
            starts.append(problem.box.clip(summits))
        elif iterate.sketch is not iterate and sum(map(len, starts)) * len(problem.rows) > AFFORDABLE_PAIRS:
            return screened(problem, iterate, np.concatenate(starts))
        return np.concatenate(starts)

    def _some_candidates(self, count: int) -> Array:
        """The next few, in rotation."""
        if count >= len(self.candidates):
            return self.candidates
        self._next += count
        return self.candidates.take(np.arange(self._next - count, self._next), axis=0, mode="wrap")

    def _climb(
        self,
        problem: Problem,
        iterate: Iterate,
        starts: list[Array],
        steps: int,
        tol: float,
        exact: bool = True,
    ) -> Peaks:
        atoms, unit = iterate.prior.points, problem.unit
        clearance = cdist(self._followed / unit, atoms / unit).min(axis=1)
        followed = self._followed[clearance > ON_AN_ATOM * (self._followed_widths / unit).min(axis=1)]
        points = np.concatenate([atoms, followed, *starts])
        slopes = iterate.direction(points) if exact else _glance(iterate, points)
        iterate.at_atoms = slopes.take(slice(len(atoms)))
        best = climb(problem, iterate, points, slopes, steps, tol, exact).distinct(unit)
        hopeful = np.flatnonzero(best.gaps > LOST_CAUSE)[
            : (3 if len(atoms) < MANY_ATOMS else 2) * len(atoms) + 16
        ]
        self._followed, self._followed_widths = best.onward[hopeful], best.widths[hopeful]
        return Peaks(best.points, best.gaps, best.widths)


def _glance(iterate: Iterate, points: Array) -> Slopes:
    """A step needs every digit at the heavy ones."""
    slopes, heavy = iterate.glance(points), np.flatnonzero(iterate.prior.weights > HEAVY)
    for part, exact in zip(slopes, iterate.direction(points[heavy]), strict=True):
        part[heavy] = exact
    return slopes


def _made_exact(peaks: Peaks, iterate: Iterate) -> Peaks:
    """With every digit of the gaps that might be the highest."""
    gaps, top = peaks.gaps.copy(), peaks.gaps >= peaks.gaps[0] - LOOSE / 2
    gaps[top] = iterate.gap(iterate.heights(peaks.points[top]))
    return peaks._replace(gaps=gaps).take(np.argsort(-gaps))
