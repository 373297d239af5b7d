"""Where a search for peaks should start, other than at the atoms and the rows."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from empbayes._base.arrays import Array
from empbayes.numerics.cells import best_in_cells
from empbayes.solver.objective import Iterate
from empbayes.solver.problem import Problem
from empbayes.solver.search.ascent import SAME_PATH, ascend
from empbayes.solver.search.base import LEAST_GAP

SPARE_PAIRS = 100_000  # pairs of a point and a row; so few cost almost nothing to evaluate
SCREENED_PAIRS, SPREAD_PAIRS = 20_000_000, 5_000_000  # budgets for ranking crossings, and for thinning them
TELLING_ROW = 0.003  # only rows that can add this much to the direction function are used in crossings
SCREENING_STEPS = 6  # of ascent on the sketch, which only has to place the maxima roughly
MARGIN, FINE_MARGIN = 0.01, 2e-6  # added to the measured error of a sketch, and of fine bins
# In three dimensions or more, a flat region has too many cells to start from each. Its maxima have wide
# basins, so a random sample of the cells is enough.
LEVEL_PAIRS, FEWEST_LEVEL = 5e8, 1000


def between_neighbours(atoms: Array, unit: Array) -> Array:
    """Midpoints of neighbouring atoms, where a flat direction function has its other peaks."""
    if atoms.shape[1] == 1:
        ordered = np.sort(atoms, axis=0)
        return (ordered[1:] + ordered[:-1]) / 2
    nearest = KDTree(atoms / unit).query(atoms / unit, [2, 3, 4])[1]
    pairs = np.column_stack([np.repeat(np.arange(len(atoms)), 3), nearest.ravel()])
    found = pairs[:, 1] < len(atoms)
    rising = np.sort(pairs[found], axis=1)
    pairs = np.unique(rising, axis=0)
    return np.asarray(atoms[pairs].mean(axis=1))


def crossings(problem: Problem, iterate: Iterate) -> Array:
    """The highest points that suit several badly fitted rows at once."""
    rows, heights = iterate.neglected_rows(1000)
    telling = heights > TELLING_ROW
    if telling.sum() < 2:
        return problem.centres[:0]
    kept = max(4 * len(iterate.prior), 400, SPARE_PAIRS // len(problem.rows))
    screened = max(4 * kept, SCREENED_PAIRS // len(problem.rows))
    points = problem.geometry.crossings(
        problem.rows.take(rows[telling]), heights[telling], screened, problem.box
    )
    if len(points) <= kept:
        return points
    judge = iterate.sketch if problem.dimension > 2 else iterate
    points = points[np.argsort(-judge.heights(points))[: max(kept, SPREAD_PAIRS // len(problem.rows))]]
    if len(points) == kept:
        return points
    # Crossings crowd around each atom. Keeping one in each cell leaves room for new local maxima.
    slopes = judge.rough_direction(points)
    return points[best_in_cells(points, slopes.value, slopes.widths, problem.unit, 0.7)[:kept]]


def screen_starts(problem: Problem, iterate: Iterate, points: Array) -> Array:
    """Choose the starts to evaluate on all the rows, by an ascent on fine bins or else on a sketch.

    Where the function is flatter than the error of that approximation, its local maxima are unreliable, so
    one start is also kept in each cell there.
    """
    fine = problem.finely_binned
    sketch, least = (iterate.sketch, MARGIN) if fine is None else (fine.at(iterate.prior), FINE_MARGIN)
    margin, slopes = min(_error(iterate, sketch) + least, -LEAST_GAP), sketch.rough_direction(points)
    values = sketch.landscape(slopes).value
    spaced = best_in_cells(
        points, values, slopes.widths, problem.unit, 0.4 if problem.dimension == 1 else 0.7
    )
    still, away = spaced[values[spaced] > -margin], np.abs(values) > margin
    most = max(FEWEST_LEVEL, int(LEVEL_PAIRS / len(problem.rows)))
    if problem.dimension > 2 and len(still) > most:
        still = problem.rng.permutation(still)
        away[still[most : 3 * most]] = True
        still = still[:most]
    away[values.argmax()] = True
    found = ascend(
        problem, sketch, points[away], slopes.take(away), SCREENING_STEPS, 1e-3 * margin, exact=False
    )
    found = found.distinct(problem.unit)
    clearance = cdist(found.points / problem.unit, iterate.prior.points / problem.unit).min(axis=1)
    is_new = clearance > SAME_PATH / 2 * (found.widths / problem.unit).min(axis=1)
    return np.concatenate([found.points[(found.gaps > -2 * margin) & is_new], points[still]])


def _error(iterate: Iterate, sketch: Iterate) -> float:
    """A bound on the error of the sketch's gaps, estimated from its error at the atoms."""
    return 4 * float(np.abs(iterate.gap(iterate.atom_heights) - sketch.gap(sketch.atom_heights)).max())
