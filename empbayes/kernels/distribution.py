"""A kernel from a function that returns a torch or Pyro distribution."""

import inspect
import math
import threading
from annotationlib import Format
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, TransformedDistribution

from empbayes._base.arrays import Array, check_number, refuse
from empbayes._base.errors import InputError
from empbayes.data import Rows
from empbayes.kernels.base import Kernel

_SAMPLING = threading.Lock()  # torch's distributions draw from the one global generator


class DistributionKernel(Kernel):
    def __init__(
        self,
        function: Callable[..., Any],
        support: Any,
        shape: tuple[int, ...] | None,
        resolution: float | None,
    ) -> None:
        if resolution is not None:
            check_number("resolution", resolution, lambda v: 0 < v < math.inf, "a number above zero")
        self.function, self.support, self.resolution = function, support, resolution
        self.shape = (shape,) if isinstance(shape, int) else shape

    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function, annotation_format=Format.STRING).parameters.values())[1:]

    def _distribution(self, theta: Tensor, columns: Mapping[str, Tensor]) -> Any:
        try:
            distribution = self.function(theta, **columns)
        except ValueError as error:
            cause = str(error).partition("\n")[0].rstrip(":")
            raise InputError(
                f"The kernel's distribution refused its parameters: {cause}. Check the columns, "
                "and say which theta are allowed: eb.Kernel.from_distribution(fn, support=...)."
            ) from error
        if not hasattr(distribution, "log_prob"):
            raise InputError(
                f"The kernel's function returned {type(distribution).__name__}, not a distribution. "
                "For a log-density, subclass eb.Kernel."
            )
        return distribution

    def log_prob(self, y: Tensor, theta: Tensor, **columns: Tensor) -> Tensor:
        distribution = self._distribution(theta, columns)
        _stop_validating(distribution)
        values: Tensor = distribution.log_prob(y)
        try:
            possible = _possible(distribution, y)
        except NotImplementedError:
            return values
        return values if possible.all() else values.masked_fill(~possible, -math.inf)

    def check(self, y: Array, columns: Mapping[str, Array]) -> Rows:
        """Also find the row, if some column breaks a constraint of the distribution."""
        rows = super().check(y, columns)
        shape = self.theta_shape(y)
        box = self.theta_box(math.prod(shape))
        middle = box.clip(
            np.where(np.isinf(box.high), box.low + 1, box.high - np.minimum(box.high - box.low, 2) / 2)
        )
        theta = torch.tensor(np.where(np.isinf(middle), 1.0, middle)).reshape(1, 1, *shape)

        def accepted(index: Any) -> bool:
            part = {name: torch.tensor(v)[:, None] for name, v in rows.take(index).columns.items()}
            try:
                self._distribution(theta, part)
            except InputError:
                return False
            return True

        suspects = np.flatnonzero(self.noisy(rows))
        if len(suspects) > 1 and not accepted(suspects) and any(accepted(suspects[[i]]) for i in (0, -1)):
            while len(suspects) > 1:
                first, second = np.array_split(suspects, 2)
                suspects = second if accepted(first) else first
            varying = " or ".join(name for name, values in rows.columns.items() if len(values) > 1)
            bad = np.arange(len(y)) == suspects[0]
            refuse(bad, varying, "is refused by the kernel's distribution", "Check its constraints.")
        return rows

    def mean(self, theta: Tensor, **columns: Tensor) -> Tensor:
        try:
            values: Tensor = self._distribution(theta, columns).mean
        except NotImplementedError:
            raise InputError("This kernel cannot predict: its distribution has no mean.") from None
        return values

    def sample(self, theta: Array, rng: np.random.Generator, **columns: Array) -> Array:
        tensors = {name: torch.tensor(values, dtype=torch.float64) for name, values in columns.items()}
        with _SAMPLING, torch.random.fork_rng([]):
            torch.default_generator.manual_seed(int(rng.integers(2**63)))
            return np.asarray(self._distribution(torch.tensor(theta), tensors).sample().numpy(), np.float64)


def _possible(distribution: Any, y: Tensor) -> Tensor:
    """A transformed distribution's support is its last transform's whole range, so ask its base too."""
    possible: Tensor = distribution.support.check(y)
    if type(distribution).log_prob is not TransformedDistribution.log_prob:
        return possible
    for transform in reversed(distribution.transforms):
        y = transform.inv(y)
    inner = _possible(distribution.base_dist, y)
    return possible & (inner.flatten(possible.ndim).all(dim=-1) if inner.ndim > possible.ndim else inner)


def _stop_validating(distribution: Any) -> None:
    """A y outside the support at one theta is no error: its likelihood there is zero."""
    distribution._validate_args = False
    for part in vars(distribution).values():
        if isinstance(part, Distribution):
            _stop_validating(part)
