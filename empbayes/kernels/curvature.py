"""Each row's mode and full curvature, by Newton's method.

A row may have no mode: its best theta can be infinite, or it may say nothing along some direction. So each is
drawn toward the others by a Cauchy penalty, which moves a row that does have one by a tenth of its width at
most.
"""

from typing import NamedTuple

import numpy as np

from empbayes._base.arrays import Array
from empbayes.kernels.evaluator import Evaluator
from empbayes.numerics import Box
from empbayes.numerics.box import inset

PENALTY = 0.05  # its precision near the centre, over that of a typical row
MAX_STEPS, SETTLED = 60, 1e-3  # a row has settled once a step promises fewer nats than this
POOLED_STEPS = 2  # the penalty is set anew this many times, and then held, or flat rows would drag it outward
LONGEST = 4.0  # in typical widths; the first limit on a step, which grows while steps succeed


class Modes(NamedTuple):
    centres: Array  # (rows, d)
    curvatures: Array  # (rows, d, d), positive definite

    @property
    def widths(self) -> Array:
        return np.asarray(self.curvatures.diagonal(axis1=1, axis2=2) ** -0.5)


def modes(evaluator: Evaluator, start: Array, box: Box, widths: Array | None = None) -> Modes:
    """`widths`, from a search along each axis, replace a curvature that disagrees with them, as at a kink."""
    box = inset(box, 1e-9 * (1 if widths is None else np.median(widths, axis=0)))
    centres, reach = box.clip(start), np.full(len(start), LONGEST)
    value, score, own = _slopes(evaluator, centres)
    if widths is not None:
        ratios = own.diagonal(axis1=1, axis2=2) * widths**2
        if ((ratios < 0.01) | (ratios > 100)).any(axis=1).mean() > 0.8:
            return Modes(start, np.eye(start.shape[1]) / widths[:, None] ** 2)
    for step in range(MAX_STEPS):
        if step <= POOLED_STEPS:
            middle, typical = _pooled(centres, score, own)
            middle = box.clip(middle)
        lags = centres - middle
        distance = PENALTY * _squares(lags, typical)
        share = PENALTY / (1 + distance)
        curvatures, slope = own + share[:, None, None] * typical, score - share[:, None] * (lags @ typical)
        curvatures += 1e-280 * np.eye(len(typical))
        free = ~np.where(slope > 0, centres >= box.high, centres <= box.low)
        system = curvatures * ((free[:, :, None] & free[:, None]) | np.eye(len(typical), dtype=bool))
        move = np.linalg.solve(system, (slope * free)[:, :, None])[:, :, 0]
        length = np.sqrt(_squares(move, typical)) + 1e-300
        move *= np.minimum(reach / length, 1)[:, None]
        if not (going := np.vecdot(move, slope) > SETTLED).any():
            break
        trial = np.where(going[:, None], box.toward(centres, move), centres)
        found = _slopes(evaluator, trial)
        gain = (
            found[0]
            - value
            + 0.5 * np.log((1 + distance) / (1 + PENALTY * _squares(trial - middle, typical)))
        )
        better = gain > 0
        reach = np.where(better, 4 * reach, 0.25 * np.minimum(reach, length))
        for kept, new in zip((centres, value, score, own), (trial, *found), strict=True):
            kept[better] = new[better]
    return Modes(centres, curvatures)


def _squares(lags: Array, matrix: Array) -> Array:
    return np.asarray(np.abs(np.vecdot(lags @ matrix, lags)))


def _slopes(evaluator: Evaluator, centres: Array) -> tuple[Array, Array, Array]:
    """The log-likelihood, the score, and the information with any negative part turned over."""
    table = evaluator.by_row(centres)
    sound, dimension = np.abs(table).max(axis=1) < 1e150, centres.shape[1]
    table[~sound] = 0
    own = -table[:, 1 + dimension :].reshape(-1, dimension, dimension)
    if dimension == 1:
        own = np.abs(own)
    else:
        scale = np.sqrt(np.abs(own.diagonal(axis1=1, axis2=2)).mean(axis=0)) + 1e-150
        values, vectors = np.linalg.eigh(own / scale / scale[:, None])
        own = (vectors * np.abs(values)[:, None]) @ vectors.mT * scale * scale[:, None]
    return np.where(sound, table[:, 0], -1e300), table[:, 1 : 1 + dimension], own


def _pooled(centres: Array, score: Array, own: Array) -> tuple[Array, Array]:
    """The rows' common mode, and their typical information. No row counts for more than the median one."""
    diagonals = own.diagonal(axis1=1, axis2=2)
    sizes = (diagonals / (diagonals.mean(axis=0) + 1e-300)).sum(axis=1) + 1e-300
    shares = np.minimum(np.quantile(sizes, 0.75) / sizes, 1) / len(sizes)
    typical = np.tensordot(shares, own, 1)
    typical += np.diag(1e-12 * typical.diagonal() + 1e-200)
    first = np.median(centres, axis=0)
    pull = shares @ ((own @ (centres - first)[:, :, None])[:, :, 0] + score)
    return first + np.linalg.solve(typical, pull), typical
