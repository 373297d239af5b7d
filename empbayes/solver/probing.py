"""Probe a few rows' likelihoods for what would mislead a gradient ascent: kinks and second modes."""

from typing import TYPE_CHECKING

import numpy as np

from empbayes._base.arrays import Array
from empbayes.kernels import Evaluator
from empbayes.kernels.locating import profile
from empbayes.numerics.box import Box, inset

if TYPE_CHECKING:
    from empbayes.solver.problem import Problem


def is_smooth(problem: Problem) -> bool:
    """A smooth function's second differences fall 16-fold with a quarter of the step; a kink's, 4-fold."""
    rows = problem.rows.take(np.unique(np.linspace(0, len(problem.rows) - 1, 16).astype(np.intp)))
    evaluator = Evaluator(problem.kernel, rows, problem.device)
    low, high = (problem.box.clip(rows.centres + side * 4 * rows.widths) for side in (-1, 1))
    for axis in range(problem.dimension):
        values = profile(evaluator, rows.centres, axis)(np.linspace(low[:, axis], high[:, axis], 4001))
        density = np.exp(values - values.max(axis=0))
        # The ends are left out: a likelihood such as a square root may be steep against a wall.
        fine, coarse = (np.abs(np.diff(density[200:-200:step], 2, axis=0)).max(axis=0) for step in (1, 4))
        if (fine > 0.11 * coarse + 1e-9).any():
            return False
    return _gradients_are_right(evaluator, rows.centres, rows.widths, problem.box)


def _gradients_are_right(evaluator: Evaluator, centres: Array, widths: Array, box: Box) -> bool:
    """Autograd misses any term that was computed outside torch."""
    theta = inset(box, 0.1 * widths).clip(centres + np.array([-0.7, 0.6])[:, None, None] * widths)
    try:
        gradient = evaluator.derivatives(theta, second=False)[1]
    except RuntimeError:
        return False
    for axis, claimed in enumerate(gradient):
        step = 1e-3 * widths * (np.arange(len(gradient)) == axis)
        rise = (evaluator.varying(theta + step) - evaluator.varying(theta - step)).cpu().numpy() / 2e-3
        if (np.abs(rise - claimed.cpu().numpy() * widths[:, axis]) > 0.01 * (1 + np.abs(rise))).any():
            return False
    return True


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
