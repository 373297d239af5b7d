"""Laplace noise whose standard deviation is `se`, so that its scale is se / √2."""

import math

import numpy as np
from torch import Tensor

from empbayes.data import Array
from empbayes.kernels import LocationKernel, check_se

ROOT_2 = math.sqrt(2)


class Laplace(LocationKernel):
    """Laplace noise with standard deviation `se`."""

    smooth = False

    def log_constant(self, y: Tensor, se: Tensor) -> Tensor:
        return -(ROOT_2 * se).log()

    def log_varying(self, y: Tensor, theta: Tensor, se: Tensor) -> Tensor:
        return (y - theta).abs_().mul_(-ROOT_2 / se)

    def check_values(self, y: Array, se: Array) -> None:
        check_se(se)

    def sample(self, theta: Array, rng: np.random.Generator, se: Array) -> Array:
        return rng.laplace(theta, se / ROOT_2)
