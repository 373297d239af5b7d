"""Bound the direction function over boxes: a polynomial for the rows that allow one, maxima for the rest."""

import math
import time
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Index
from empbayes.certificate import chebyshev
from empbayes.certificate.enclosure import Enclosure
from empbayes.kernels import bounded_exp
from empbayes.numerics import log_sum

PAIRS = 1 << 15  # pairs of a box and a row that are worked on at once
LARGEST_TERM = 100.0  # a box whose log bound is above this gets no polynomial, since the sums could be capped


class Bounds(NamedTuple):
    """Bounds on the log of the direction function over some boxes."""

    uppers: Array
    found: float  # a value that the function reaches
    axes: Index  # along which each box is best halved


class Direction:
    """D(t), the sum over the rows of exp(log_scale) times the likelihood."""

    def __init__(self, enclosure: Enclosure, log_scale: Tensor, tol: float, deadline: float) -> None:
        self._enclosure, self._log_scale, self._tol, self._deadline = enclosure, log_scale, tol, deadline
        self._log_negligible = math.log(tol / 16 / len(log_scale))

    def bound(self, lows: Array, highs: Array, found: float) -> Bounds:
        """Bound log D over each box. A bound that is already below `found + tol` is not tightened."""
        enclosure, count = self._enclosure, len(self._log_scale)
        low, high = enclosure.tensor(lows), enclosure.tensor(highs)
        step, totals, centres = max(PAIRS // len(low), 1), [], []
        # In units of exp(found): what the polynomial leaves out or may get wrong, and the axes at fault.
        slack, error, blame = low.new_zeros(len(low)), low.new_zeros(len(low)), torch.zeros_like(low)
        smooth = low.new_zeros(len(low), count, dtype=torch.bool)
        magnified = enclosure.tensor(math.log(chebyshev.LEBESGUE) * np.arange(low.shape[1], dtype=float))[
            :, None
        ]
        for start in range(0, count, step):
            rows = slice(start, start + step)
            log_top = enclosure.log_top(low, high, rows)
            tops = log_top + (self._log_scale[rows] - found)
            totals.append(log_sum(tops.T))
            matters = tops > self._log_negligible
            slack += bounded_exp(tops.clone()).masked_fill_(matters, 0).sum(dim=1)
            near = matters.any(dim=0).nonzero()[:, 0]
            if not len(near):
                continue
            log_top, tops, matters = (each.index_select(1, near) for each in (log_top, tops, matters))
            near += start
            log_scale = self._log_scale[near] - found
            centres.append(log_sum(enclosure.log_prob((low + high) / 2, near).add_(log_scale).T))
            by_axis = enclosure.log_error(low, high, near, log_top).add_(magnified)
            by_axis.nan_to_num_(nan=1e300, posinf=1e300, neginf=-1e300)
            worst = by_axis.amax(dim=1)
            shares = bounded_exp(by_axis.sub_(worst[:, None]))
            errors = shares.sum(dim=1).log_().add_(worst).add_(log_scale)
            chosen = smooth[:, near] = matters & (errors < tops)
            left = bounded_exp(errors.minimum(tops)).mul_(matters)
            slack += left.sum(dim=1)
            error += (left * chosen).sum(dim=1)
            blame += shares.mul_(left[:, None]).sum(dim=2)

        # A sum that could not be computed must not pass for a low one.
        uppers = _joined(totals).nan_to_num(nan=math.inf, posinf=math.inf).cpu().numpy()
        middles = _joined(centres).cpu().numpy() if centres else np.full(len(low), -math.inf)
        best, slacks, misfits = max(0.0, float(middles.max())), slack.cpu().numpy(), error.cpu().numpy()
        for box in np.argsort(-middles):
            if not best + self._tol < uppers[box] < LARGEST_TERM or time.monotonic() > self._deadline:
                continue
            enough, close = math.exp(best + self._tol), math.exp(best) * self._tol / 4
            if slacks[box] > close and math.exp(middles[box]) + slacks[box] > enough:
                continue  # a polynomial could not settle this box
            values = self._at_nodes(low[box], high[box], smooth[box].nonzero()[:, 0], found)
            reached, bound = chebyshev.maximum(values, enough - slacks[box], max(slacks[box], close))
            best = max(best, math.log(max(reached - misfits[box], 1)))
            uppers[box] = min(uppers[box], math.log(max(bound + slacks[box], 1)))
        return Bounds(uppers + found, best + found, blame.argmax(dim=1).cpu().numpy())

    def _at_nodes(self, low: Tensor, high: Tensor, rows: Tensor, found: float) -> Array:
        values = low.new_zeros(chebyshev.ORDER ** len(low))
        for part in rows.split(PAIRS // 4) if len(rows) else ():  # type: ignore[no-untyped-call]
            values += self._enclosure.at_nodes(low, high, part, self._log_scale[part] - found)
        return values.cpu().numpy().reshape([chebyshev.ORDER] * len(low))


def _joined(log_sums: list[Tensor]) -> Tensor:
    return reduce(torch.logaddexp, log_sums)
