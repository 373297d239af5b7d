"""Bounds on the likelihood of a count, which has one peak and is analytic inside its support."""

import math

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array
from empbayes.certificate.chebyshev import ORDER
from empbayes.certificate.enclosure import DEPTH, EPSILON, Enclosure, Some
from empbayes.data import Rows
from empbayes.kernels import CountKernel
from empbayes.numerics import Box

RHO = 5.0  # the sum of the Bernstein ellipse's semi-axes, in half-widths of the interval
LOG_DECAY = math.log(4 / (RHO - 1)) - (ORDER - 1) * math.log(RHO)
TINY = 1e-150  # replaces a rate of zero, where the formulas would give 0 × infinity


class CountEnclosure(Enclosure):
    def __init__(self, kernel: CountKernel, rows: Rows, device: torch.device) -> None:
        super().__init__(device)
        self._kernel, self._rows, self._end = kernel, rows, float(kernel.theta_box(1).high[0])
        self._y = self.tensor(rows.y)
        self._columns = {name: self.tensor(v).expand(len(rows)) for name, v in rows.columns.items()}
        self._modes = self._y / self._columns[kernel.effort]
        self._zero_at_start, self._zero_at_end = self._y > int(kernel.truncated), self._modes < self._end
        if kernel.truncated:
            self._modes = self._truncated_modes()
        self._peaks = torch.zeros_like(self._y)
        self._peaks = self.log_prob(self._modes[None], slice(None))[0]

    def _truncated_modes(self) -> Tensor:
        """In an exponential family the likelihood peaks where the mean, which rises with theta, is y."""
        low, high = torch.zeros_like(self._modes), self._modes
        for _ in range(64):
            middle = (low + high) / 2
            below = middle < self._modes * -self._kernel.log_zero(middle, **self._columns).expm1()
            low, high = middle.where(below, low), high.where(below, middle)
        return high * self._zero_at_start

    def _take(self, rows: Some) -> dict[str, Tensor]:
        return {name: values[rows] for name, values in self._columns.items()}

    def log_prob(self, points: Tensor, rows: Some) -> Tensor:
        """`points` may also be (count, rows), with a theta for each row."""
        inside = points.clamp(TINY, self._end * (1 - EPSILON / 2))
        values = self._kernel.log_varying(self._y[rows], inside, **self._take(rows)) - self._peaks[rows]
        at_start, at_end = points < TINY, points >= self._end
        impossible = (at_start & self._zero_at_start[rows]) | (at_end & self._zero_at_end[rows])
        return values.masked_fill_(impossible, -math.inf)

    def log_top(self, low: Tensor, high: Tensor, rows: Some) -> Tensor:
        return self.log_prob(self._modes[rows].clamp(low, high), rows)

    def log_error(self, low: Tensor, high: Tensor, rows: Some, log_top: Tensor) -> Tensor:
        """Bernstein's bound, from the largest modulus on a rectangle around the ellipse."""
        half, kernel, y, columns = (high - low) / 2, self._kernel, self._y[rows], self._take(rows)
        margin, height = half * ((RHO + 1 / RHO) / 2 - 1), half * (RHO - 1 / RHO) / 2
        left, right = low - margin, high + margin
        modulus = self.log_top(left, right, rows) + kernel.log_growth(y, left, right, height, **columns)
        if kernel.truncated:
            # |1 − P(0)| is at least 1 − |P(0)|, and that falls furthest short on the left.
            log_zero = kernel.log_zero(left, **columns)
            grown = log_zero + kernel.log_growth(torch.zeros_like(y), left, right, height, **columns)
            modulus += (-log_zero.expm1()).log() - (-grown.clamp(max=0).expm1()).log()
        analytic = (left > TINY) & (right < self._end)
        return (modulus + LOG_DECAY).where(analytic, math.inf)[:, None]

    def reach(self, deficit: Array) -> Box:
        return Box(np.array([float(self._modes.min())]), np.array([float(self._modes.max())]))

    def rounding(self, deficit: Array) -> float:
        y, effort = self._rows.y, self._rows.columns[self._kernel.effort]
        failures = 10 * effort * self._end if math.isfinite(self._end) else 0
        terms = y * (20 + np.abs(np.log(effort)) + np.log1p(y)) + failures
        return 4 * EPSILON * float((terms + 100 * (deficit + DEPTH)).max())
