"""The search for the local maxima of a smooth direction function, when atoms may go anywhere.

Most checks make a quick search, which only has to find enough new atoms for a step. A gap within the
tolerance is reported only after a full search.
"""

import numpy as np
from scipy.spatial.distance import cdist

from empbayes._base.arrays import Array
from empbayes.solver.objective import Iterate
from empbayes.solver.problem import Problem
from empbayes.solver.search.ascent import MAX_STEPS, ascend
from empbayes.solver.search.base import AFFORDABLE_PAIRS, BINNED_SHARE, LEAST_GAP, MANY_ATOMS, Peaks, Search
from empbayes.solver.search.starts import SPARE_PAIRS, between_neighbours, crossings, screen_starts

MAX_STARTS = 12_000  # with more candidates, a full search takes this many and adds the worst-fitted rows
LOOSE = 5e-5  # single precision will do for a tolerance this large
FAR = 1e-3  # single precision will also do while the gap is this large
SKETCH_ERROR = 3e-3  # in three dimensions or more, a sample of the rows cannot show maxima lower than this
ON_AN_ATOM = 0.15  # in noise widths; a point this close would ascend to the atom
FULL_STEPS = 3  # the ascent steps of a full search, once it has found a gap above the tolerance


class FreeSearch(Search):
    """Ascends from the atoms, the candidates, the rows that fit worst, and the last search's maxima."""

    def __init__(self, candidates: Array, rng: np.random.Generator) -> None:
        super().__init__(rng.permutation(candidates))
        self._followed = Peaks(candidates[:0], np.empty(0), candidates[:0])
        self._next = 0  # the candidate that the next quick search begins with
        self._gap = np.inf  # of the last quick search
        self._optimal: Iterate | None = None  # the last iterate that a full search found optimal

    def peaks(self, problem: Problem, iterate: Iterate, tol: float, final: bool) -> Peaks:
        if final or self._is_small(problem):
            return self._full(problem, iterate, MAX_STEPS if final else 0, tol, final)
        peaks = self.some_peaks(problem, iterate, tol)
        if peaks.gap > tol or self._is_optimal_on_bins(problem, iterate, tol):
            return peaks
        return self._full(problem, iterate, FULL_STEPS, tol)

    def _is_small(self, problem: Problem) -> bool:
        """Whether a full search costs no more than a quick one."""
        cheap = len(self.candidates) <= 4 * (SPARE_PAIRS // len(problem.rows))
        return cheap and problem.dimension == 1 and problem.binned is problem

    def some_peaks(self, problem: Problem, iterate: Iterate, tol: float) -> Peaks:
        if self._is_small(problem):
            return self._full(problem, iterate, 0, tol)
        atoms, exact = iterate.prior.points, tol < LOOSE and self._gap < FAR
        count, starts, steps = max(len(atoms), SPARE_PAIRS // len(problem.rows), 16), [], 0
        if (listed := iterate.local_maxima(LEAST_GAP)) is not None:
            starts, steps, self._followed = (
                [problem.box.clip(listed)],
                FULL_STEPS,
                self._followed.take(slice(0)),
            )
            if self._gap < FAR:  # the list may lack the lowest maxima, and the narrowest
                starts += [between_neighbours(atoms, problem.unit), _worst_rows(problem, iterate, len(atoms))]
        elif problem.binned is not problem:
            pass  # the solve on the bins has placed the atoms already
        elif iterate.sketch is iterate:
            starts = [self._some_candidates(count), _worst_rows(problem, iterate, count // 2)]
            steps = 0 if problem.is_compressed and len(atoms) >= MANY_ATOMS else 1
        elif problem.dimension <= 2 or self._gap >= SKETCH_ERROR:
            points = np.concatenate([self._some_candidates(count), _worst_rows(problem, iterate, 2 * count)])
            starts = [self._unvisited(problem, iterate, screen_starts(problem, iterate, points))]
        peaks = self._ascend(problem, iterate, starts, steps, tol, exact)
        self._gap = peaks.gap
        return peaks

    def _unvisited(self, problem: Problem, iterate: Iterate, points: Array) -> Array:
        """The first few points that are not near an atom or a maximum that is already tracked."""
        known = np.concatenate([iterate.prior.points, self._followed.points])
        clearance = cdist(points / problem.unit, known / problem.unit).min(axis=1)
        return np.asarray(points[clearance > 2 * ON_AN_ATOM][: len(iterate.prior) // 4 + 16])

    def _is_optimal_on_bins(self, problem: Problem, iterate: Iterate, tol: float) -> bool:
        """Whether bins agree with the rows at every atom, and a full search on them finds nothing.

        That spares streamed rows the many passes of a full search.
        """
        if (bins := problem.finely_binned or problem.binned) is problem:
            return False
        binned = bins.at(iterate.prior)
        exact, near = iterate.landscape(iterate.at_atoms), binned.landscape(binned.at_atoms)
        slopes = (exact.gradient - near.gradient) * exact.widths
        if max(np.abs(exact.value - near.value).max(), np.abs(slopes).max()) > (1 - BINNED_SHARE) * tol:
            return False
        tol *= BINNED_SHARE
        return self._optimal is binned or self._full(bins, binned, 0, tol).gap <= tol

    def _full(self, problem: Problem, iterate: Iterate, steps: int, tol: float, final: bool = False) -> Peaks:
        peaks = self._ascend(problem, iterate, self._all_starts(problem, iterate), steps, tol, tol < LOOSE)
        if tol >= LOOSE and (peaks.gap <= tol or final):
            peaks = _in_double_precision(peaks, iterate)
        self._optimal = iterate if peaks.gap <= tol else None
        return peaks

    def _all_starts(self, problem: Problem, iterate: Iterate) -> list[Array]:
        starts = [self._some_candidates(MAX_STARTS)]
        between = between_neighbours(iterate.prior.points, problem.unit)
        if len(self.candidates) > MAX_STARTS:
            starts.append(_worst_rows(problem, iterate, MAX_STARTS // 2))
        if problem.dimension > 1:
            starts.append(crossings(problem, iterate))
        is_costly = problem.finely_binned or sum(map(len, starts)) * len(problem.rows) > AFFORDABLE_PAIRS
        if (listed := iterate.local_maxima(LEAST_GAP)) is not None:
            starts.append(problem.box.clip(listed))
        elif is_costly and iterate.sketch is not iterate:
            if problem.finely_binned is not None:  # nothing coarser can judge the low maxima between atoms
                starts, between = [*starts, between], between[:0]
            starts = [screen_starts(problem, iterate, np.concatenate(starts))]
        return [*starts, between]

    def _some_candidates(self, count: int) -> Array:
        """The next few, in rotation."""
        if count >= len(self.candidates):
            return self.candidates
        self._next += count
        return self.candidates.take(np.arange(self._next - count, self._next), axis=0, mode="wrap")

    def _ascend(
        self, problem: Problem, iterate: Iterate, starts: list[Array], steps: int, tol: float, exact: bool
    ) -> Peaks:
        atoms, unit, followed = iterate.prior.points, problem.unit, self._followed
        clearance = cdist(followed.points / unit, atoms / unit).min(axis=1)
        apart = clearance > ON_AN_ATOM * (followed.widths / unit).min(axis=1)
        points = np.concatenate([atoms, followed.points[apart], *starts])
        slopes = iterate.at_atoms_and(points[len(atoms) :], exact)
        best = ascend(problem, iterate, points, slopes, steps, tol, exact).distinct(unit)
        hopeful = np.flatnonzero(best.gaps > LEAST_GAP)[
            : (3 if len(atoms) < MANY_ATOMS else 2) * len(atoms) + 16
        ]
        self._followed = Peaks(best.onward, best.gaps, best.widths).take(hopeful)
        return Peaks(best.points, best.gaps, best.widths)


def _worst_rows(problem: Problem, iterate: Iterate, count: int) -> Array:
    return problem.centres[iterate.neglected_rows(count)[0]]


def _in_double_precision(peaks: Peaks, iterate: Iterate) -> Peaks:
    """Recompute in double precision the gaps that might be the highest."""
    gaps, top = peaks.gaps.copy(), peaks.gaps >= peaks.gaps[0] - LOOSE / 2
    gaps[top] = iterate.gap(iterate.heights(peaks.points[top]))
    return peaks._replace(gaps=gaps).take(np.argsort(-gaps))
