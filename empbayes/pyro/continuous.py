"""What the priors with a density share."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import constraints

from empbayes._base.arrays import Array
from empbayes._base.errors import InputError
from empbayes.numerics.box import Box
from empbayes.pyro.base import Placed


class Continuous(Placed, ABC):
    """The ends of `box` are (d,), or (rows, d) if the rows differ."""

    def __init__(self, shape: tuple[int, ...], box: Box, dtype: torch.dtype | None, device: Any) -> None:
        super().__init__(shape, dtype, device)
        kinds: Any = constraints
        self.box, self._support = box, kinds.real
        if np.isfinite([box.low, box.high]).any():
            parts = [self._interval(low, high) for low, high in zip(box.low.T, box.high.T, strict=True)]
            self._support = kinds.stack(parts, -1) if shape else parts[0]
        if shape:
            self._support = kinds.independent(self._support, 1)

    def _interval(self, low: Array, high: Array) -> Any:
        kinds: Any = constraints
        start, end = (self._tensor(ends) if ends.ndim else float(ends) for ends in (low, high))
        if high.max() == math.inf:
            return kinds.real if low.min() == -math.inf else kinds.greater_than(start)
        return kinds.less_than(end) if low.min() == -math.inf else kinds.interval(start, end)

    @property
    def support(self) -> Any:
        return self._support

    @property
    def mean(self) -> Tensor:
        return self._moment(self._moments()[0])

    @property
    def variance(self) -> Tensor:
        return self._moment(self._moments()[1])

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return self._batched(self._log_density(value if value.is_floating_point() else value.to(self.dtype)))

    @abstractmethod
    def _moments(self) -> tuple[Array, Array]:
        """Each coordinate's mean and variance."""

    @abstractmethod
    def _log_density(self, value: Tensor) -> Tensor:
        """Of valid floats."""


def mixed_moments(weights: Array, means: Array, variances: Array) -> tuple[Array, Array]:
    mean = weights @ means
    return mean, weights @ (variances + (means - mean) ** 2)


def no_density(share: float, remedy: str) -> InputError:
    return InputError(
        f"This prior puts {share:.3g} of its weight on exact values "
        "and the rest on a continuum, so it has no density that NUTS or SVI could follow. Use "
        f"eb.pyro.observe or eb.pyro.marginal, which take it, or learn it with {remedy}."
    )
