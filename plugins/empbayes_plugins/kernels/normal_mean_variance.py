"""A row is the mean y and sample `variance` of `count` normal draws. Theta is (mean, variance)."""

import math
from typing import Any

import numpy as np
from torch import Tensor
from torch.distributions import constraints

import empbayes as eb
from empbayes.data import Array, refuse
from empbayes.kernels import ScalarKernel, check_counts, require_positive
from empbayes_plugins.kernels.chi_square import ChiSquare, relative_width

_VARIANCE = ChiSquare()


class NormalMeanVariance(ScalarKernel):
    """A joint prior over mean and variance, from each row's mean, sample `variance` and `count`."""

    shape = (2,)
    precision = "count"
    theta_names = ("mean", "variance")
    support = constraints.stack([constraints.real, constraints.positive], -1)  # type: ignore[no-untyped-call]

    def for_data(self, y: Array) -> eb.Kernel:
        if y.ndim > 1:
            raise eb.InputError(
                f"y has shape {y.shape}. It must hold one mean a row; give variance and count apart."
            )
        return self

    def log_constant(self, y: Tensor, variance: Tensor, count: Tensor) -> Tensor:
        return _VARIANCE.log_constant(variance, count - 1) + 0.5 * (count / (2 * math.pi)).log()

    def log_varying(self, y: Tensor, theta: Tensor, variance: Tensor, count: Tensor) -> Tensor:
        mean, spread = theta.unbind(-1)
        of_mean = (y - mean).square() * (-0.5 * count) / spread - 0.5 * spread.log()
        return of_mean + _VARIANCE.log_varying(variance, spread, count - 1)

    def derivatives(self, y: Tensor, theta: Tensor, variance: Tensor, count: Tensor) -> Any:
        mean, spread = theta.unbind(-1)
        residual, precision = y - mean, count / spread
        score = residual * precision
        squares = residual * score + (count - 1) * variance / spread
        cross = score / -spread
        gradient = [score, (squares - count) / (2 * spread)]
        return gradient, [[-precision, cross], [cross, (count / 2 - squares) / spread**2]]

    def check_values(self, y: Array, variance: Array, count: Array) -> None:
        require_positive(
            "variance", variance, "A sample variance of zero has an unbounded likelihood: mark it as missing."
        )
        check_counts("count", count)
        refuse(count < 2, "count", "is below 2", "A sample variance takes two draws or more.", count)

    def locate(self, rows: eb.Rows) -> tuple[Array, Array]:
        count = rows.columns["count"]
        best = np.broadcast_to(rows.columns["variance"] * (count - 1) / count, len(rows))
        widths = np.column_stack([np.sqrt(best / count), best * relative_width(count)])
        return np.column_stack([rows.y, best]), widths
