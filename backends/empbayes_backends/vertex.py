"""What the two vertex methods share: a state that keeps its marginals, and an exact line search."""

import numpy as np

import empbayes as eb
from empbayes.data import Array
from empbayes_backends.stored import FirstOrder, OnMatrix, StoredMatrix


class WithMarginals(OnMatrix):
    def __init__(self, matrix: StoredMatrix, weights: Array, marginals: Array) -> None:
        super().__init__(matrix, weights)
        self.marginals = marginals


class VertexMethod(FirstOrder):
    takes_free_atoms = False

    def start(self, problem: eb.Problem, prior: eb.DiscretePrior, candidates: Array) -> WithMarginals:
        matrix = StoredMatrix(problem, candidates)
        weights = matrix.weights_of(prior)
        return WithMarginals(matrix, weights, matrix.mix(weights))


def best_step(state: WithMarginals, change: Array) -> float:
    """The α in [0, 1] that maximises mean log(f + α change), by Newton's method within a bracket."""
    shares, marginals = state.matrix.shares, state.marginals
    if shares @ (change / np.maximum(marginals + change, 1e-150)) >= 0:
        return 1.0
    step, low, high = 0.0, 0.0, 1.0
    for _ in range(100):
        ratio = change / (marginals + step * change)
        slope = float(shares @ ratio)
        low, high = (step, high) if slope > 0 else (low, step)
        following = step + slope / float(shares @ (ratio * ratio))
        if abs(following - step) <= 1e-3 * step:
            break
        # Near a row that the prior all but rules out, Newton's method only doubles the step.
        crawling = step > 0 and following > 1.5 * step
        step = following if low < following < high and not crawling else (max(low, 1e-6 * high) * high) ** 0.5
    return step
