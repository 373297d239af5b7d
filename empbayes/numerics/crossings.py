"""Where the likelihoods of a few rows cross.

When rows have oblong noise that points different ways, a point far from all of them can suit them all.
No ascent from a row leads there, so the search must be given it as a start.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from empbayes._base.arrays import Array
from empbayes.numerics.box import Box
from empbayes.numerics.confine import confined

MOST_NUMBERS = 3e6  # caps the pairs of rows times the entries of a precision matrix
FAR = 2.0  # rows closer than this squared Mahalanobis distance are skipped: an ascent from either would do
LOWEST, FAINTEST = 0.1, 1e-4  # the least height of a crossing, and the least that each row must add to it


class Bumps(NamedTuple):
    centres: Array
    precisions: Array
    heights: Array


def crossings_of(
    centres: Array, precisions: Callable[[slice], Array], heights: Array, count: int, box: Box
) -> Array:
    """The `count` highest crossings of two normal bumps, then of three.

    `precisions` gives those of some rows.
    """
    dimension = centres.shape[1]
    most = int(MOST_NUMBERS**0.5 / dimension)
    singles = Bumps(centres[:most], precisions(slice(most)), heights[:most])
    if len(singles.precisions) == 1:
        return centres[:0]
    pairs = _crossed(singles, singles, count, np.triu(np.ones((len(singles.heights),) * 2, bool), 1))
    found = [pairs]
    if dimension > 2:
        found.append(
            _crossed(
                Bumps(*(part[: most**2 // len(singles.heights)] for part in pairs)), singles, count, np.True_
            )
        )
    return np.concatenate([confined(bumps.centres, bumps.precisions, box) for bumps in found])


def _steadied(precisions: Array) -> Array:
    return precisions + np.eye(precisions.shape[1]) * (1e-12 * precisions + 1e-290)


def _variances(bumps: Bumps) -> Array:
    """(d, bumps)."""
    return np.asarray(np.linalg.inv(_steadied(bumps.precisions)).diagonal(axis1=1, axis2=2).T)


def _crossed(first: Bumps, second: Bumps, count: int, allowed: np.ndarray | np.bool_) -> Bumps:
    # Along any one coordinate, two bumps must both reach the same place.
    slack = 2 * np.log(first.heights[:, None] * second.heights / (FAINTEST * LOWEST / 2) + 1e-300)
    allowed = allowed & (first.heights[:, None] + second.heights > LOWEST)
    for ours, theirs, here, there in zip(
        *map(_variances, (first, second)), first.centres.T, second.centres.T, strict=True
    ):
        allowed &= (there - here[:, None]) ** 2 < slack * (ours[:, None] + theirs)
    i, j = np.nonzero(allowed)
    lags, ours, theirs = (
        (second.centres[j] - first.centres[i])[:, :, None],
        first.precisions[i],
        second.precisions[j],
    )
    far = (
        np.minimum(*(np.einsum("na,nab,nb->n", lags[..., 0], each, lags[..., 0]) for each in (ours, theirs)))
        > FAR
    )
    i, j, lags, ours, theirs = (part[far] for part in (i, j, lags, ours, theirs))
    tops = first.heights[i], second.heights[j]
    heights, other = np.ones((2, len(i)))
    # Start at the mode of their product, then take one ascent step on their sum, toward the taller.
    for _ in range(2):
        share = (other / (heights + other + 1e-300))[:, None, None]
        total = (1 - share) * ours + share * theirs
        move = np.linalg.solve(_steadied(total), share * theirs @ lags)
        heights, other = (
            top * np.exp(-0.5 * np.abs(np.einsum("na,nab,nb->n", lag[..., 0], each, lag[..., 0])))
            for top, lag, each in zip(tops, (move, lags - move), (ours, theirs), strict=True)
        )
    # A crossing counts only if both bumps have a real part in it.
    merit = np.where(np.minimum(heights, other) > FAINTEST, heights + other, 0)
    best = np.argsort(-merit)[: min(count, np.count_nonzero(merit > LOWEST))]
    return Bumps(first.centres[i[best]] + move[best, :, 0], total[best], merit[best])
