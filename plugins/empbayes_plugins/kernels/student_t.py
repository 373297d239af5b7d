"""Heavy-tailed noise: (y − theta) / se has Student's t distribution on `df` degrees of freedom."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from empbayes.data import Array, refuse
from empbayes.kernels import LocationKernel, check_se

NORMAL_DF = 1e8  # infinite degrees of freedom count as this many


class StudentT(LocationKernel):
    """Student's t noise with scale `se` and `df` degrees of freedom."""

    def log_constant(self, y: Tensor, se: Tensor, df: Tensor) -> Tensor:
        df = df.clamp(max=NORMAL_DF)
        ratio = torch.lgamma((df + 1) / 2) - torch.lgamma(df / 2) - 0.5 * torch.log(df / 2)
        return torch.where(df > 1e4, -0.25 / df, ratio) - se.log() - 0.5 * math.log(2 * math.pi)

    def log_varying(self, y: Tensor, theta: Tensor, se: Tensor, df: Tensor) -> Tensor:
        df = df.clamp(max=NORMAL_DF)
        return torch.log1p((y - theta).square() / (df * se**2)) * (-(df + 1) / 2)

    def derivatives(self, y: Tensor, theta: Tensor, se: Tensor, df: Tensor) -> tuple[Tensor, Tensor]:
        df, residual = df.clamp(max=NORMAL_DF), y - theta
        weight = (df + 1) / torch.addcmul(df * se**2, residual, residual)
        first = residual * weight
        return first, torch.addcmul(-weight, first, first * (2 / (df + 1)))

    def student_noise[T](self, columns: Mapping[str, T]) -> tuple[T, T]:
        return columns["se"], columns["df"]

    def check_values(self, y: Array, se: Array, df: Array) -> None:
        check_se(se)
        refuse(df <= 0, "df", "is not above zero", "Degrees of freedom must be.", df)

    def sample(self, theta: Array, rng: np.random.Generator, se: Array, df: Array) -> Array:
        return theta + se * rng.standard_t(np.minimum(df, NORMAL_DF), theta.shape)
