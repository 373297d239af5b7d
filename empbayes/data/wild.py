"""Find values that are no measurement but a placeholder, such as the fill value 9.97e36."""

import numpy as np

from empbayes._base.arrays import Array, Mask

GULF = 1e5  # a wild value is this many times further from the median than any ordinary one


def is_wild(values: Array, noise: float) -> Mask:
    """Among finite values, those of a minority that a gulf sets apart. `noise` is the least spread."""
    distances = np.abs(values - np.median(values[:: 1 + len(values) // 1000]))
    some = distances[:: 1 + len(values) // 1000]
    usual = noise + (np.quantile(some[some > 0], 0.5, method="lower") if some.any() else 0)
    far = np.sort(distances[distances > usual]) if distances.max() > GULF * usual > 0 else distances[:0]
    gulfs = far[far > GULF * np.append(usual, far)[:-1]]
    return np.asarray(distances >= gulfs.min(initial=np.inf))
