"""Branch and bound on the direction function, for any kernel that has an enclosure."""

import math
import time
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Index, Mask
from empbayes._base.threads import in_parallel
from empbayes.certificate import chebyshev
from empbayes.certificate.bounding import PAIRS, Bounds, Direction
from empbayes.certificate.enclosure import EPSILON, Enclosure
from empbayes.numerics import Box
from empbayes.priors import DiscretePrior

TASKS = 16  # in a round; fixed, so that the result does not depend on the number of cores
MAX_GROUP = 64  # boxes in a task


class Bracket(NamedTuple):
    """The gap lies between these. Only `upper` allows for rounding."""

    lower: float
    upper: float


class Boxes(NamedTuple):
    lows: Array
    highs: Array
    uppers: Array  # of log D

    def take(self, index: Index | Mask) -> Boxes:
        return Boxes(*(part[index] for part in self))

    def joined(self, other: Boxes) -> Boxes:
        return Boxes(*map(np.concatenate, zip(self, other, strict=True)))


def bracket(
    enclosure: Enclosure, weights: Array, prior: DiscretePrior, bounds: Box, tol: float, seconds: float
) -> Bracket:
    """Halve the boxes with the highest bounds until none is over `tol` above a value that D reaches."""
    deadline = time.monotonic() + seconds
    deficit = -_log_marginal(enclosure, len(weights), prior).cpu().numpy()
    allowance = _allowance(enclosure, deficit, len(bounds.low))
    if allowance == math.inf:
        return Bracket(0.0, math.inf)
    tol = max(tol, allowance)
    log_scale = enclosure.tensor(np.log(weights) - np.log(weights.sum()) + deficit)
    direction, reach = Direction(enclosure, log_scale, tol, deadline), enclosure.reach(deficit)
    queue = Boxes(bounds.clip(reach.low)[None], bounds.clip(reach.high)[None], np.full(1, math.inf))
    group, found, settled = min(max(PAIRS // len(weights), 1), MAX_GROUP), 0.0, 0.0
    while len(queue.uppers):
        order = np.argsort(-queue.uppers, kind="stable")
        boxes, queue = queue.take(order[: TASKS * group]), queue.take(order[TASKS * group :])
        uppers, found, axes = _bound(direction, boxes, found, group)
        halves, whole = _halved(boxes._replace(uppers=np.minimum(boxes.uppers, uppers)), axes)
        queue = queue.joined(halves)
        done = (queue.uppers <= found + tol) | (time.monotonic() > deadline)
        settled = float(np.concatenate([[settled], queue.uppers[done], whole.uppers]).max())
        queue = queue.take(~done)
    return Bracket(found, settled + allowance)


def _log_marginal(enclosure: Enclosure, count: int, prior: DiscretePrior) -> Tensor:
    used = prior.weights > 0
    points, log_weights = enclosure.tensor(prior.points[used]), enclosure.tensor(prior.weights[used]).log()
    step, result = max(4 * PAIRS // len(points), 1), points.new_empty(count)

    def work(index: int) -> None:
        rows = slice(index * step, (index + 1) * step)
        terms = enclosure.log_prob(points, rows).add_(log_weights[:, None])
        top = terms.amax(dim=0)
        # Dropping the terms that would underflow, and be slow, can only raise D.
        ratios = torch.threshold(terms.sub_(top).clamp_(min=-101).exp_(), math.exp(-100), 0.0)
        result[rows] = ratios.sum(dim=0).log_().add_(top)

    list(in_parallel(work, -(-count // step)))
    return result


def _allowance(enclosure: Enclosure, deficit: Array, dimension: int) -> float:
    """The most that rounding can understate log sup D. It is infinite if the prior rules out a row."""
    if not np.isfinite(deficit).all():
        return math.inf
    # An error counts once in the marginals and once in the maxima, and interpolation magnifies it.
    each = enclosure.rounding(deficit) + EPSILON * len(deficit)
    share = (2 + chebyshev.LEBESGUE**dimension) * each + chebyshev.ROUNDING
    return -math.log1p(-share) if share < 1 else math.inf


def _bound(direction: Direction, boxes: Boxes, found: float, group: int) -> Bounds:
    def work(index: int) -> Bounds:
        part = slice(index * group, (index + 1) * group)
        return direction.bound(boxes.lows[part], boxes.highs[part], found)

    uppers, founds, axes = zip(*in_parallel(work, -(-len(boxes.lows) // group)), strict=True)
    return Bounds(np.concatenate(uppers), max(founds), np.concatenate(axes))


def _halved(boxes: Boxes, axes: Index) -> tuple[Boxes, Boxes]:
    """The halves, and the boxes that are too thin to have any."""
    middles = (boxes.lows + boxes.highs) / 2
    cut = (np.arange(middles.shape[1]) == axes[:, None]) & (boxes.lows < middles) & (middles < boxes.highs)
    lower = boxes._replace(highs=np.where(cut, middles, boxes.highs))
    upper = boxes._replace(lows=np.where(cut, middles, boxes.lows))
    wide = np.asarray(cut.any(axis=1))
    return lower.take(wide).joined(upper.take(wide)), boxes.take(~wide)
