"""The weights of highest likelihood for a small matrix that is already at hand."""

import numpy as np

from empbayes._base.arrays import Array
from empbayes.numerics.simplex import minimise_on_simplex


def best_weights(likelihoods: Array, shares: Array, tol: float) -> Array:
    """Maximise by the Newton solver's corrective step. `likelihoods` is (components, rows), and positive."""
    weights = em_weights(likelihoods, shares, 5)
    for _ in range(100):
        marginals = weights @ likelihoods
        ratios = likelihoods / marginals
        heights = ratios @ shares
        if heights.max() < 1 + tol:
            break
        # Only atoms that have weight, or whose gradient asks for some, enter the model.
        used = np.flatnonzero((weights > 0) | (heights > 1))
        ratios, start = ratios[used], weights[used]
        move = minimise_on_simplex((ratios * shares) @ ratios.T, heights[used], start) - start
        change = move @ ratios
        # A Newton step can at most double a small marginal, so none may fall by more than half.
        step = min(1, 0.5 / max(-change.min(), 1e-300))
        while shares @ np.log1p(step * change) < 0 and step > 1e-9:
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
