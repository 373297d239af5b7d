"""Score one posterior against the true values."""

import numpy as np

import empbayes as eb
from empbayes._base.arrays import Array

LEVEL = 0.9
RATE = 0.1
CELL = 0.1  # a fifth of the smallest error


def oracle(truth: eb.Simulation) -> eb.Posterior:
    """Bayes under the true prior, its atoms merged within cells for speed. An atom at zero stays alone."""
    atoms, weights = truth.prior.atoms, truth.prior.weights
    cells = np.unique(np.sign(atoms) * np.ceil(abs(atoms) / CELL), return_inverse=True)[1]
    masses = np.bincount(cells, weights)
    merged = eb.DiscretePrior(np.bincount(cells, weights * atoms) / masses, masses)
    return merged.posterior(truth.y, **truth.arguments)


def squared_error(estimate: Array, theta: Array) -> float:
    return float(((estimate - theta) ** 2).mean())


def accuracy(post: eb.Posterior, theta: Array) -> dict[str, float]:
    """The interval score is the width, plus each miss times 2 / (1 − level). Lower is better."""
    low, high = post.interval(LEVEL)
    miss = np.maximum(low - theta, 0) + np.maximum(theta - high, 0)
    return {
        "coverage": float((miss == 0).mean()),
        "squared error": squared_error(post.mean, theta),
        "interval score": float((high - low + 2 / (1 - LEVEL) * miss).mean()),
    }


def calls(post: eb.Posterior, theta: Array) -> dict[str, float]:
    """Counts of right and wrong calls. A row's called sign is the likelier one by `post.prob`."""
    signed, discovered = post.svalue <= RATE, post.qvalue <= RATE
    right = np.sign(post.prob(above=0) - post.prob(below=0)) * theta > 0
    return {
        "true signs": float((signed & right).sum()),
        "false signs": float((signed & ~right).sum()),
        "true discoveries": float((discovered & (theta != 0)).sum()),
        "false discoveries": float((discovered & (theta == 0)).sum()),
    }
