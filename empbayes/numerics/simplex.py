"""Minimise a convex quadratic over the simplex: the corrective step of the Newton solver."""

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import nnls

from empbayes._base.arrays import Array, Mask

SMALL = 200  # up to here SciPy's compiled active set beats any warm start
RIDGE = 1e-13  # added to the scaled diagonal, since nearly equal atoms make the Hessian singular


def minimise_on_simplex(hessian: Array, descent: Array, start: Array, guess: Array | None = None) -> Array:
    """The weights w ≥ 0 with sum one that minimise ½ (w − start)ᵀ H (w − start) − descentᵀ (w − start).

    `guess` is an optional warm start that may be nearer to the solution than `start`.
    """
    diagonal = np.maximum(hessian.diagonal(), 1e-100)
    descent = descent - descent @ start
    # On the simplex w − start = (I − start 1ᵀ) w, so the quadratic is ½ wᵀ M w for the M below, plus a
    # constant. Its minimiser is, up to scale, that of ½ xᵀ M x − 1ᵀ x over x ≥ 0.
    linear = hessian @ start + descent
    centred = hessian - linear[:, None] - linear
    scale = diagonal**-0.5
    ridge, lift = RIDGE, 2 * start @ linear + 1
    while True:
        matrix = (centred + lift) * scale * scale[:, None]
        matrix.flat[:: len(start) + 1] += ridge
        factor, failed = lapack.dpotrf(matrix)
        if not failed:
            break
        ridge, lift = 30 * ridge, 4 * lift
    # Scaled so that x = start solves it at the optimum, which makes the ridge a proximal term.
    target = scale * (lift - start @ linear) + ridge * start / scale
    guess = start if guess is None else guess
    solution = _by_block_pivots(matrix, target, start / scale, guess / scale) if len(start) > SMALL else None
    if solution is None:
        solution = nnls(factor, lapack.dtrtrs(factor, target, trans=1)[0], maxiter=30 * len(start))[0]
    weights = solution * scale
    return np.asarray(weights / weights.sum())


def _by_block_pivots(matrix: Array, target: Array, start: Array, guess: Array) -> Array | None:
    """An active set that frees and fixes many weights at once. It may stop near the minimum, or give up."""
    best, lowest = None, 0.5 * start @ matrix @ start - target @ start
    first = lowest
    current, free, share = guess, guess > 0, 1.0
    for _ in range(12):
        slack = target - matrix @ current
        wanting = np.flatnonzero(~free & (slack > 1e-11 * np.abs(target)))
        if best is not None and not len(wanting):
            break
        trial_free = free.copy()
        trial_free[wanting[np.argsort(-slack[wanting])][: int(np.ceil(share * len(wanting)))]] = True
        trial = _positive_solution(matrix, target, trial_free, current)
        value = -0.5 * target @ trial
        if value < lowest:
            settled = lowest - value < 0.01 * (first - value)
            best, lowest, current, free = trial, value, trial, trial > 0
            if settled:
                break
        elif best is not None:
            break
        else:
            share /= 4
    return best


def _positive_solution(matrix: Array, target: Array, free: Mask, current: Array) -> Array:
    """Solve on the free weights, and fix at zero those that turn negative first, until none does."""
    current = current.copy()
    while True:
        index = np.flatnonzero(free)
        solution = lapack.dposv(matrix[np.ix_(index, index)].T, target[index], overwrite_a=True)[1]
        negative = solution <= 0
        if not negative.any():
            current[:] = 0
            current[index] = solution
            return current
        held = current[index[negative]]
        reached = held / (held - solution[negative] + 1e-300)
        free[index[negative][reached <= np.median(reached)] if negative.sum() > 4 else index[negative]] = (
            False
        )
