"""The search in several dimensions when the likelihood has kinks, where Newton's method stalls.

Gradients only bring the starts near, and it can do without them. Each start is a small evolution strategy: it
tries random steps shaped by the nearest row's curvature, and lengthens them while they succeed.
"""

import numpy as np
from scipy.spatial.distance import cdist

from empbayes._base.arrays import Array
from empbayes.numerics.cells import best_in_cells
from empbayes.solver.objective import Iterate
from empbayes.solver.problem import Problem
from empbayes.solver.search.ascent import ascend
from empbayes.solver.search.base import LEAST_GAP, Peaks, Search
from empbayes.solver.search.starts import between_neighbours, crossings

TRIALS = 3  # steps tried from each point in a round, for each coordinate
QUICK_ROUNDS, FULL_ROUNDS = 8, 40
QUICK_STARTS, FULL_STARTS = 50, 1000  # of the candidates


class StochasticSearch(Search):
    def __init__(self, candidates: Array, rng: np.random.Generator) -> None:
        super().__init__(candidates)
        self._rng, self._followed = rng, candidates[:0]

    def peaks(self, problem: Problem, iterate: Iterate, tol: float, final: bool) -> Peaks:
        if not final and (peaks := self.some_peaks(problem, iterate, tol)).gap > tol:
            return peaks
        between = between_neighbours(iterate.prior.points, problem.unit)
        starts = [self._rng.permutation(self.candidates)[:FULL_STARTS], between, crossings(problem, iterate)]
        return self._ascend(problem, iterate, np.concatenate(starts), FULL_ROUNDS, tol)

    def some_peaks(self, problem: Problem, iterate: Iterate, tol: float) -> Peaks:
        starts = self._rng.permutation(self.candidates)[:QUICK_STARTS]
        return self._ascend(problem, iterate, starts, QUICK_ROUNDS, tol)

    def _ascend(self, problem: Problem, iterate: Iterate, starts: Array, rounds: int, tol: float) -> Peaks:
        points, dimension = np.concatenate([iterate.prior.points, self._followed]), problem.dimension
        starts = starts[
            best_in_cells(starts, iterate.heights(starts), problem.unit[None], problem.unit, 1.0)[
                : 3 * rounds
            ]
        ]
        points, size = np.concatenate([points, starts]), 0.5
        if problem.movable:  # Newton's method goes most of the way, and stalls only at a kink
            found = ascend(
                problem, iterate, points, iterate.direction(points), rounds // 4, tol, True
            ).distinct(problem.unit)
            points, size = found.points[: 2 * len(iterate.prior) + 16], 0.03
        sizes, factors = np.full(len(points), size), _shapes(problem, points)
        gaps = iterate.gap(iterate.heights(points))
        last = np.zeros(points.shape)
        for _ in range(rounds):
            # A point stops once its steps are too short to matter, or to make up what it lacks.
            going = np.flatnonzero((sizes > 0.1 * tol) & (gaps + 10 * sizes > min(gaps.max(), 0)))
            if not len(going):
                break
            steps = self._rng.normal(size=(len(going), TRIALS * dimension, dimension)) @ factors[going].mT
            steps *= sizes[going, None, None] / np.sqrt(dimension)
            # A kink is often across one axis, and a ridge goes on as it went.
            steps[:, :dimension] *= self._rng.random((len(going), dimension, dimension)) < 0.6
            steps[:, -1] = 2 * last[going]
            trials = problem.box.clip(points[going, None] + steps)
            heights = iterate.gap(iterate.heights(trials.reshape(-1, dimension))).reshape(len(going), -1)
            rose, best = (
                heights.max(axis=1) > gaps[going],
                trials[np.arange(len(going)), heights.argmax(axis=1)],
            )
            sizes[going] *= np.where(rose, 1.2, 0.4)
            moved = going[rose]
            last[moved] = 0.5 * last[moved] + best[rose] - points[moved]
            points[moved], gaps[moved] = best[rose], heights.max(axis=1)[rose]
        high = best_in_cells(points, gaps, problem.unit[None], problem.unit, 0.3)
        self._followed = points[high[gaps[high] > LEAST_GAP][: 2 * len(iterate.prior) + 16]]
        return Peaks(points[high], gaps[high], np.tile(problem.unit, (len(high), 1)))


def _shapes(problem: Problem, points: Array) -> Array:
    """(points, d, d): a factor of the inverse curvature of the row nearest to each point."""
    rows = problem.rows.take(slice(None, None, 1 + len(problem.rows) // 500))
    nearest = cdist(points / problem.unit, rows.centres / problem.unit).argmin(axis=1)
    if rows.curvatures is None:
        return np.eye(problem.dimension) * np.broadcast_to(rows.widths, rows.centres.shape)[nearest, None]
    walls = np.diag(10 / (problem.box.high - problem.box.low) ** 2)
    return np.asarray(np.linalg.inv(np.linalg.cholesky(rows.curvatures + walls)).mT[nearest])
