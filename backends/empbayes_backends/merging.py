"""Merge atoms that the data cannot tell apart."""

import numpy as np
from scipy.spatial.distance import cdist

from empbayes.data import Array
from empbayes.priors import DiscretePrior


def merged(points: Array, weights: Array, metric: Array, unit: Array, near: Array | float) -> DiscretePrior:
    """Replace mutual nearest neighbours that are within `near` noise widths by their weighted mean.

    `metric` is the precision of the noise around each point, and `unit` its typical width. Where each
    point has its own `near`, a pair takes the larger.
    """
    used = weights > 0
    points, weights, metric = points[used], weights[used], metric[used]
    own, scaled = np.arange(len(points)), points / unit
    distances = cdist(scaled, scaled, "sqeuclidean")
    distances[own, own] = np.inf
    other = distances.argmin(axis=1)
    near = np.broadcast_to(near, used.shape)[used]
    lag = points[other] - points
    close = np.einsum("ma,mab,mb->m", lag, metric, lag) < np.maximum(near, near[other]) ** 2
    for first in np.flatnonzero(close & close[other] & (other[other] == own) & (own < other)):
        second = other[first]
        weights[first] += weights[second]
        points[first] += lag[first] * (weights[second] / weights[first])
        weights[second] = 0
    return DiscretePrior.on(points, weights)
