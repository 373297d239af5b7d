"""The semismooth Newton augmented Lagrangian method (Zhang, Cui, Sen and Toh, arXiv:2208.07514).

It solves the NPMLE's dual on fixed atoms,

    minimise −mean log u   subject to   mean_i L_ji v_i ≤ 1 for every atom j,   u = v,

whose multipliers are the weights x and the marginals y. One iteration minimises the augmented Lagrangian over
u in closed form and over v by semismooth Newton steps, and then updates the multipliers. The generalised
Hessian is diagonal plus a term in only those atoms that have weight, so by Woodbury's identity each Newton
system is as small as the support.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

import empbayes as eb
from empbayes.data import Array
from empbayes_backends.stored import OnMatrix, StoredMatrix

FIRST_PENALTY, GROWTH, MAX_PENALTY = 1.0, 4.0, 1e6  # a growing penalty speeds up the multipliers
ROW_PENALTY = 30.0  # the penalty on u = v, relative to that on the other constraint
NEWTON_STEPS = 60  # the most in one iteration


class Multipliers(OnMatrix):
    def __init__(
        self, matrix: StoredMatrix, weights: Array, marginals: Array, dual: Array, penalty: float
    ) -> None:
        super().__init__(matrix, weights)
        self.marginals, self.dual, self.penalty = marginals, dual, penalty


class Point(NamedTuple):
    """The augmented Lagrangian at a dual point v, and the multipliers that it would give."""

    value: float
    dual: Array
    heights: Array
    weights: Array
    marginals: Array


class AugmentedLagrangian(eb.MixingModel):
    """A second-order method for many fixed atoms, of which few will have weight."""

    objectives = ("likelihood",)
    takes_free_atoms = False
    default_atoms = "grid"
    default_max_iter = 100

    def start(self, problem: eb.Problem, prior: eb.DiscretePrior, candidates: Array) -> Multipliers:
        matrix = StoredMatrix(problem, candidates)
        weights = matrix.weights_of(prior)
        # No optimal marginal is below its row's share. That floor protects rows that the start fits badly.
        marginals = np.maximum(matrix.mix(weights), matrix.shares)
        return Multipliers(matrix, weights, marginals, 1 / marginals, FIRST_PENALTY / len(candidates))

    def step(self, problem: eb.Problem, state: Multipliers, peaks: eb.Peaks) -> Multipliers | None:
        matrix, penalty = state.matrix, state.penalty
        row_penalty = ROW_PENALTY * (1 + penalty) * state.marginals**2

        def at(dual: Array, heights: Array) -> Point:
            weights = np.maximum(state.weights + penalty * (heights - 1), 0)
            linear = state.marginals - row_penalty * dual
            root = np.sqrt(linear * linear + 4 * row_penalty)
            marginals = np.where(linear > 0, (root + linear) / 2, 2 * row_penalty / (root + np.abs(linear)))
            rows = np.log(marginals) + marginals**2 / (2 * row_penalty)
            return Point(
                weights @ weights / (2 * penalty) + matrix.shares @ rows, dual, heights, weights, marginals
            )

        point = at(state.dual, matrix.mean(state.dual))
        accuracy = 0.03 * min(peaks.gap, 1)
        for _ in range(NEWTON_STEPS):
            active = np.flatnonzero(point.weights)
            residual = matrix.mix(point.weights[active], active) - point.marginals
            if np.abs(residual / point.marginals).max() < accuracy:
                break
            inverse = 1 / point.marginals**2 + 1 / row_penalty
            system = matrix.gram(active, inverse) + np.eye(len(active)) / penalty
            projected = matrix.mean(residual * inverse, active)
            correction = linalg.cho_solve(linalg.cho_factor(system), projected) if len(active) else projected
            direction = inverse * (matrix.mix(correction, active) - residual)
            rise, slope = matrix.mean(direction), float(matrix.shares @ (residual * direction))
            for step in 0.5 ** np.arange(40):
                trial = at(point.dual + step * direction, point.heights + step * rise)
                if trial.value <= point.value + 1e-4 * step * slope + 1e-14 * abs(point.value):
                    break
            point = trial
        if not point.weights.any():
            return None
        return Multipliers(
            matrix, point.weights, point.marginals, point.dual, min(GROWTH * penalty, MAX_PENALTY)
        )
