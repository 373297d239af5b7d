"""Sample variances: df × y / theta has the chi-square distribution on `df` degrees of freedom."""

import numpy as np
import torch
from torch import Tensor
from torch.distributions import constraints

import empbayes as eb
from empbayes.data import Array
from empbayes.kernels import ScalarKernel, require_positive


class ChiSquare(ScalarKernel):
    """Sample variances on `df` degrees of freedom, whose true variance is theta."""

    precision = "df"
    support = constraints.positive
    unimodal = log_concave = True

    def log_constant(self, y: Tensor, df: Tensor) -> Tensor:
        half = df / 2
        return half * (half.log() - 1) - torch.lgamma(half) - y.log()

    def log_varying(self, y: Tensor, theta: Tensor, df: Tensor) -> Tensor:
        ratio = y / theta
        return (ratio.log() - (ratio - 1)) * (df / 2)

    def derivatives(self, y: Tensor, theta: Tensor, df: Tensor) -> tuple[Tensor, Tensor]:
        ratio, scale = y / theta, df / 2 / theta
        return (ratio - 1) * scale, (1 - 2 * ratio) * (scale / theta)

    def mean(self, theta: Tensor, **columns: Tensor) -> Tensor:
        return theta

    def check_values(self, y: Array, df: Array) -> None:
        require_positive("y", y, "A sample variance of zero has an unbounded likelihood: mark it as missing.")
        require_positive("df", df, "Degrees of freedom must be.")

    def locate(self, rows: eb.Rows) -> tuple[Array, Array]:
        return rows.y[:, None], (rows.y * relative_width(rows.columns["df"]))[:, None]

    def sample(self, theta: Array, rng: np.random.Generator, df: Array) -> Array:
        return theta * rng.chisquare(df, theta.shape) / df


def relative_width(df: Array) -> Array:
    """The relative width of a variance's likelihood, on its steeper side."""
    return np.asarray(np.sqrt(2 / (df + 4)))
