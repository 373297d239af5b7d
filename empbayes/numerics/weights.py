"""The weights of highest likelihood for a small matrix that is already at hand."""

import numpy as np

from empbayes._base.arrays import Array
from empbayes.numerics.simplex import minimise_on_simplex


def best_weights(
    likelihoods: Array,
    shares: Array,
    tol: float,
    start: Array | None = None,
    bonus: Array | None = None,
    in_order: bool = False,
) -> Array:
    """Maximise by the Newton solver's corrective step. `likelihoods` is (components, rows), and positive.

    `bonus` times the weights is added to the mean log-likelihood. If the components are `in_order` along
    a line, only the peaks among them enter a step, which keeps it small.
    """
    weights = em_weights(likelihoods, shares, 5) if start is None else start.copy()
    bonus = np.zeros(len(weights)) if bonus is None else bonus
    for _ in range(100):
        marginals = weights @ likelihoods
        heights = likelihoods @ (shares / marginals) + (bonus - bonus @ weights)
        if heights.max() < 1 + tol:
            break
        # Only atoms that have weight, or whose gradient asks for some, enter the model.
        wanted = heights > 1
        if in_order:
            wanted[1:] &= heights[1:] >= heights[:-1]
            wanted[:-1] &= heights[:-1] > heights[1:]
        used = np.flatnonzero((weights > 0) | wanted)
        ratios, start = likelihoods[used] / marginals, weights[used]
        # Adding one changes no move on the simplex, and gives a scale to a component that no row suits.
        move = minimise_on_simplex((ratios * shares) @ ratios.T + 1, heights[used], start) - start
        change = move @ ratios
        # A Newton step can at most double a small marginal, so none may fall by more than half.
        step = min(1, 0.5 / max(-change.min(), 1e-300))
        gain = bonus[used] @ move
        while shares @ np.log1p(step * change) + step * gain < 0 and step > 1e-9:
            step /= 2
        weights[used] = np.maximum(start + step * move, 0)
    return weights


def em_weights(
    likelihoods: Array,
    counts: Array,
    steps: int,
    pseudo_counts: Array | float = 0.0,
    start: Array | None = None,
) -> Array:
    """A few steps of EM under a Dirichlet prior. Stopping early keeps the weights smooth."""
    weights = np.ones(len(likelihoods)) if start is None else start
    for _ in range(steps):
        weights = weights * (likelihoods @ (counts / (weights @ likelihoods))) + pseudo_counts
        weights /= weights.sum()
    return weights
