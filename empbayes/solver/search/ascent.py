"""Maximise the direction function from many starts at once, by Newton's method in a trust region."""

from typing import NamedTuple

import numpy as np

from empbayes._base.arrays import Array, Mask
from empbayes.numerics import Axes, Slopes
from empbayes.numerics.cells import best_in_cells
from empbayes.solver.objective import Iterate
from empbayes.solver.problem import Problem

MAX_STEPS = 60  # of one ascent; a safeguard, since each stops when its predicted gain is negligible
FIRST_REACH = 0.5  # the first radius of the trust region; all distances here are in noise widths
NEIGHBOURLY = 0.6  # on a line, a start is dropped if a higher one lies within this distance uphill
SAME_PATH = 0.1  # two ascents this close will reach the same maximum, so only the higher continues


class Ascents(NamedTuple):
    """`gaps` are values that the direction function takes, never predictions."""

    points: Array
    gaps: Array
    widths: Array
    onward: Array  # the next trial point of each ascent

    def distinct(self, unit: Array) -> Ascents:
        """Keep the highest point in each neighbourhood, and sort them from the highest."""
        best = best_in_cells(self.points, self.gaps, self.widths, unit, 0.5)
        return Ascents(*(part[best] for part in self))


def ascend(
    problem: Problem, iterate: Iterate, points: Array, slopes: Slopes, steps: int, tol: float, exact: bool
) -> Ascents:
    """Ascend from each point to a local maximum. Once a gap above `tol` is found, stop after `steps` steps.

    An ascent that is stopped near its maximum takes one more Newton step, without evaluating the result.
    """
    slopes = iterate.landscape(slopes)
    reach = np.full(len(points), FIRST_REACH)
    finished = []
    for step in range(MAX_STEPS + 1):
        axes = Axes.at(points, slopes, problem.box)
        # The tiny offset moves a point off a saddle, where the gradient vanishes.
        slope = axes.slope + 1e-30
        least = np.abs(slope) / reach[:, None]
        curvature = np.maximum(-axes.curvature, least)
        lengths = slope / curvature
        stride = np.abs(lengths).max(axis=1)
        trial = problem.box.toward(points, axes.offset(lengths))
        gaps, widths = slopes.value, slopes.widths
        in_sight = stride < 0.6 * reach
        if step == MAX_STEPS or (step >= steps and gaps.max() > tol):
            finished.append(Ascents(np.where(in_sight[:, None], trial, points), gaps, widths, trial))
            break

        gain = (lengths * (slope + 0.5 * axes.curvature * lengths)).sum(axis=1)
        done = (gain < 1e-3 * tol) | (in_sight & (gain < np.where(gaps > 0, 1e-3, -0.1) * gaps))
        finished.append(Ascents(points[done], gaps[done], widths[done], trial[done]))
        if step == 0 and points.shape[1] == 1:
            moving = ~done & ~_below_a_neighbour(
                points[:, 0], slopes, in_sight & (gaps + gain > 0), trial[:, 0]
            )
        else:
            moving = ~done
        if not moving.any():
            break
        best = best_in_cells(
            trial,
            np.where(done, np.inf, np.where(moving, gaps + gain, -np.inf)),
            widths,
            problem.unit,
            SAME_PATH,
        )
        going = best[moving[best]]
        if not len(going):
            break

        points, slopes, trial, stride = points[going], slopes.take(going), trial[going], stride[going]
        reached = iterate.landscape(iterate.direction(trial) if exact else iterate.rough_direction(trial))
        rose = reached.value > slopes.value
        longer = np.maximum(reach[going], 1.5 * stride)
        reach = np.where(rose, longer, 0.3 * stride)
        for kept, new in zip((points, *slopes), (trial, *reached), strict=True):
            kept[rose] = new[rose]
    return _joined(finished)


def _joined(parts: list[Ascents]) -> Ascents:
    return parts[0] if len(parts) == 1 else Ascents(*map(np.concatenate, zip(*parts, strict=True)))


def _below_a_neighbour(points: Array, slopes: Slopes, hopeful: Mask, trial: Array) -> Mask:
    """On a line, the starts that would pass a higher start nearby before they reach a local maximum."""
    order = np.argsort(points)
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    uphill = order.take(rank + np.where(trial > points, 1, -1), mode="clip")
    distance, stride = np.abs(points[uphill] - points), np.abs(trial - points)
    close = distance < NEIGHBOURLY * slopes.widths[:, 0]
    return np.asarray(close & (slopes.value[uphill] > slopes.value) & ~(hopeful & (stride < 0.5 * distance)))
