"""The vertex exchange method (Böhning 1985): move weight from the atom of lowest D to the highest point."""

import numpy as np

import empbayes as eb
from empbayes_backends.vertex import VertexMethod, WithMarginals, best_step


class VertexExchange(VertexMethod):
    """Pairwise Frank–Wolfe, with an exact line search."""

    default_tol = 1e-3

    def step(self, problem: eb.Problem, state: WithMarginals, peaks: eb.Peaks) -> WithMarginals | None:
        matrix = state.matrix
        heights = matrix.mean(1 / state.marginals)
        best, worst = int(heights.argmax()), int(np.where(state.weights > 0, heights, np.inf).argmin())
        if heights[best] <= heights[worst]:
            return None
        change = state.weights[worst] * (matrix.row(best) - matrix.row(worst))
        step = best_step(state, change)
        weights = state.weights.copy()
        weights[best] += step * weights[worst]
        weights[worst] *= 1 - step
        # Emptying an atom can cancel most of a marginal's digits, so the marginals are then recomputed.
        return WithMarginals(
            matrix, weights, state.marginals + step * change if step < 1 else matrix.mix(weights)
        )
