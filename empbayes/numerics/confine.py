"""The maximum of a normal likelihood within bounds. Under correlation it is not the nearest point."""

import numpy as np

from empbayes._base.arrays import Array
from empbayes.numerics.box import Box


def confined(centres: Array, precisions: Array, box: Box) -> Array:
    """By an active set: hold the coordinates that press on a wall, and solve for the others."""
    points = box.clip(centres)
    outside = np.flatnonzero((points != centres).any(axis=1))
    matrices = precisions[outside] if len(precisions) == len(centres) else precisions
    identity, best = np.eye(centres.shape[1]), points[outside]
    for _ in range(2 * len(identity) * bool(len(outside))):
        score = (matrices @ (centres[outside] - best)[:, :, None])[:, :, 0]
        free = ~np.where(score > 0, best >= box.high, best <= box.low)
        system = matrices * (free[:, :, None] & free[:, None, :])
        best = box.toward(
            best, np.linalg.solve(system + identity * (system == 0), (score * free)[..., None])[..., 0]
        )
    points[outside] = best
    return points
