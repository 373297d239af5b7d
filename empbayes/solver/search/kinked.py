"""The search on a line when the likelihood has kinks or jumps, where Newton's method does not apply.

Peaks then sit on the kinks, which are mostly the rows' own best values. The search splits, at those values,
every interval that might hold something higher than the best so far.
"""

from functools import lru_cache

import numpy as np

from empbayes._base.arrays import Array
from empbayes.numerics.cells import best_in_cells
from empbayes.solver.objective import Iterate
from empbayes.solver.problem import Problem
from empbayes.solver.search.base import LEAST_GAP, Peaks, Search

FEW_PAIRS = 4_000_000  # with at most this many pairs of a kink and a row, every kink is evaluated
QUARTERS = np.array([0.25, 0.5, 0.75])


class ZoomSearch(Search):
    def __init__(self, candidates: Array) -> None:
        super().__init__(candidates)
        self._kinks = lru_cache(maxsize=1)(_kinks)

    def peaks(self, problem: Problem, iterate: Iterate, tol: float, final: bool) -> Peaks:
        kinks, curvatures = self._kinks(problem)
        neglected = problem.centres[iterate.neglected_rows(max(len(iterate.prior) // 2, 20))[0], 0]
        every = kinks if len(kinks) * len(problem.rows) <= FEW_PAIRS else kinks[[0, -1]]
        new = np.unique(np.concatenate([self.candidates[:, 0], iterate.prior.points[:, 0], neglected, every]))
        anywhere = problem.kernel.smooth is None  # a user's kernel may have kinks away from its best theta
        if anywhere:
            parts = int(np.clip(5 * FEW_PAIRS // (len(new) * len(problem.rows)), 1, 16))
            new = np.interp(np.arange((len(new) - 1) * parts + 1) / parts, np.arange(len(new)), new)
        points, gaps = new[:0], new[:0]
        for _ in range(40):
            points, gaps = np.append(points, new), np.append(gaps, iterate.gap(iterate.heights(new[:, None])))
            order = np.argsort(points)
            points, gaps = points[order], gaps[order]
            # Until the end is near, the peaks need only be roughly placed.
            best = gaps.max()
            bar = 0.9 * tol if best <= 0.9 * tol else best * (1.005 if final or best <= tol else 1.5)
            new = np.setdiff1d(
                _splits(points, np.maximum(gaps, -30), bar, kinks, curvatures, anywhere), points
            )
            if not len(new):
                break
        padded = np.pad(gaps, 1, constant_values=-np.inf)
        neighbours, least = np.maximum(padded[2:], padded[:-2]), min(LEAST_GAP, float(gaps.max()))
        high = np.flatnonzero((gaps >= neighbours) & (gaps >= least))
        unit = np.minimum(problem.widths.min(axis=0), problem.unit)
        high = high[best_in_cells(points[high, None], gaps[high], unit[None], unit, 0.05)]
        return Peaks(points[high, None], gaps[high], np.tile(unit, (len(high), 1)))


def _kinks(problem: Problem) -> tuple[Array, Array]:
    """The rows' distinct best values, in order, and the running sum of their inverse squared widths."""
    kinks, rows = np.unique(problem.centres[:, 0], return_index=True)
    widths = np.broadcast_to(problem.widths[:, 0], len(problem.rows))[rows]
    return kinks, np.append(0, np.cumsum(widths**-2.0))


def _splits(points: Array, gaps: Array, bar: float, kinks: Array, curvatures: Array, anywhere: bool) -> Array:
    """New points in each interval where its neighbours' slopes or unseen kinks allow a rise above `bar`."""
    if len(points) < 2:
        return points[:0]
    lengths = np.diff(points)
    turns = np.pad(-np.diff(np.diff(gaps) / lengths), 1, constant_values=np.nan)
    before, after = turns[:-1], turns[1:]
    first, last = np.searchsorted(kinks, points[:-1], "right"), np.searchsorted(kinks, points[1:])
    count = last - first
    # Between kinks the upward curvature is at most 1 / width². Many kinks in an interval average out.
    hidden = (
        lengths**2
        / 4
        * (curvatures[last] - curvatures[first])
        / np.maximum(count, 1)
        * np.minimum(1, 3 / np.sqrt(count + 1e-9))
    )
    with_kinks = lengths * np.nan_to_num(np.fmax(np.abs(before), np.abs(after))) / 2 + hidden
    without = lengths * np.nan_to_num(np.fmin(before, after), nan=np.inf, posinf=1e100).clip(0)
    hopes = np.maximum(gaps[1:], gaps[:-1]) + np.where(
        count > 0, with_kinks, np.maximum(without, anywhere * with_kinks)
    )
    split = np.flatnonzero((hopes > bar) & (lengths > 1e-13 * np.abs(points[1:])))
    on_kinks = kinks.take((first[split, None] + count[split, None] * QUARTERS).astype(np.intp), mode="clip")
    evenly = points[split, None] + lengths[split, None] * QUARTERS
    return np.asarray(np.where(count[split, None] > 0, on_kinks, evenly)).ravel()
