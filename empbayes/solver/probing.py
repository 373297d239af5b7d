"""Probe a few rows' likelihoods for what would mislead a gradient ascent: kinks and second modes."""

from typing import TYPE_CHECKING

import numpy as np

from empbayes._base.arrays import Array
from empbayes.data import Rows
from empbayes.kernels import Evaluator
from empbayes.kernels.locating import profile
from empbayes.numerics.box import inset

if TYPE_CHECKING:
    from empbayes.solver.problem import Problem

FAR_ROWS, LIMIT_REACHED = 200, 1e-9  # the rows tried, and the least gain in log-likelihood that counts
FAR_REACHES = 2, 5, 10, 30, 1e2, 1e3, 1e4, 1e6, 1e8  # in widths


def is_smooth(problem: Problem) -> bool:
    """A smooth function's second differences fall 16-fold with a quarter of the step; a kink's, 4-fold."""
    rows, evaluator = _probed(problem)
    low, high = (problem.box.clip(rows.centres + side * 4 * rows.widths) for side in (-1, 1))
    for axis in range(problem.dimension):
        values = profile(evaluator, rows.centres, axis)(np.linspace(low[:, axis], high[:, axis], 4001))
        density = np.exp(values - values.max(axis=0))
        # The ends are left out: a likelihood such as a square root may be steep against a wall.
        fine, coarse = (np.abs(np.diff(density[200:-200:step], 2, axis=0)).max(axis=0) for step in (1, 4))
        if (fine > 0.11 * coarse + 1e-9).any():
            return False
    return has_gradients(problem, 1.0)


def _probed(problem: Problem) -> tuple[Rows, Evaluator]:
    rows = problem.rows.take(np.unique(np.linspace(0, len(problem.rows) - 1, 16).astype(np.intp)))
    return rows, Evaluator(problem.kernel, rows, problem.device)


def has_gradients(problem: Problem, share: float = 0.9) -> bool:
    """Whether autograd is right at this share of some points. It misses any term computed outside torch."""
    (rows, evaluator), box = _probed(problem), problem.box
    centres, widths = rows.centres, rows.widths
    theta = inset(box, 0.1 * widths).clip(centres + np.array([-0.7, 0.6])[:, None, None] * widths)
    try:
        gradient = evaluator.derivatives(theta, second=False)[1]
    except RuntimeError:
        return False
    for axis, claimed in enumerate(gradient):
        step = 1e-3 * widths * (np.arange(len(gradient)) == axis)
        rise = (evaluator.varying(theta + step) - evaluator.varying(theta - step)).cpu().numpy() / 2e-3
        wrong = np.abs(rise - claimed.cpu().numpy() * widths[:, axis]) > 0.01 * (1 + np.abs(rise))
        if 1 - wrong.mean() < share:
            return False
    return True


def far_points(problem: Problem) -> Array:
    """Where some rows' likelihoods, which still rise beyond their centres, have all but reached their limits.

    An atom there stands for one at infinity.
    """
    rows = problem.rows.take(problem.sample(FAR_ROWS))
    evaluator, lags = (
        Evaluator(problem.kernel, rows, problem.device),
        rows.centres - rows.centres.mean(axis=0),
    )
    lags = np.where(lags.any(axis=1, keepdims=True), lags, 1)
    steps = lags / np.abs(lags / rows.widths).max(axis=1, keepdims=True)
    found, at_centres = [], evaluator.total(rows.centres[None])[0]
    for side in (1, -1):
        point, value, rising = rows.centres, at_centres, np.ones(len(rows), bool)
        for reach in FAR_REACHES:
            trial = np.where(rising[:, None], problem.box.clip(rows.centres + side * reach * steps), point)
            further = evaluator.total(trial[None])[0]
            if not (rising := further > value + LIMIT_REACHED).any():
                break
            point, value = np.where(rising[:, None], trial, point), np.where(rising, further, value)
        far = np.flatnonzero(value > at_centres)
        found.append(point[far[:: 1 + len(far) // (1 if problem.dimension == 1 else 10)]])
        found.append(point[far[np.argsort(-np.abs(point[far] / problem.unit).max(axis=1))[:1]]])
    return np.concatenate(found)


def second_modes(problem: Problem) -> Array:
    """On a line, the points where some row's likelihood has a local maximum other than its highest."""
    rows = problem.rows.take(problem.sample(1000))
    reach = np.ptp(problem.centres) + 30 * problem.widths.max()
    low, high = problem.box.clip(np.array([[problem.centres.min() - reach], [problem.centres.max() + reach]]))
    lattice = np.linspace(low, high, int(np.clip((high - low)[0] / (0.5 * rows.widths.min()), 16, 2000)))
    values = profile(Evaluator(problem.kernel, rows, problem.device), rows.centres, 0)(lattice)
    padded = np.pad(values, ((1, 1), (0, 0)), constant_values=-np.inf)
    is_mode = (values > np.maximum(padded[2:], padded[:-2])) & (values > values.max(axis=0) - 15)
    elsewhere = np.abs(lattice - rows.centres.T) > rows.widths.T + (lattice[1] - lattice[0])
    return np.asarray(lattice[(is_mode & elsewhere).any(axis=1)])
