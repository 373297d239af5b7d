"""A kernel from a function that returns a torch or Pyro distribution."""

import inspect
import math
import threading
from annotationlib import Format
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, TransformedDistribution, constraints

from empbayes._base.arrays import Array, check_number, refuse
from empbayes._base.errors import InputError
from empbayes.data import Rows
from empbayes.kernels.base import Kernel

_SAMPLING = threading.Lock()  # torch's distributions draw from the one global generator
# Just short of where the exponential of theta, of a difference or two, or one less a sigmoid rounds to zero.
LIMITS = (512.0, 256.0, 128.0, 32.0)
STEEP = 1e6  # a parameter that changes this many times over as theta is halved is exponential in it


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
        except NotImplementedError as error:
            if "total_count" not in str(error):
                raise
            raise InputError(
                "A Multinomial cannot take a column as its total_count. Leave that argument out: "
                "each row's total is the sum of its counts."
            ) from error
        except ValueError as error:
            if (distribution := self._at_limit(theta, columns)) is None:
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

    def _at_limit(self, theta: Tensor, columns: Mapping[str, Tensor]) -> Any:
        """The distribution with theta held short of where a parameter rounds to zero or infinity.

        A logit that far out stands for an infinite one. The result is None for any other kind of refusal.
        """

        def within(limits: Tensor) -> Any:
            try:
                return self.function(theta.clamp(-limits, limits), **columns)
            except ValueError:
                return None

        for limit in LIMITS:
            limits = theta.new_full(theta.shape[2:], limit)
            if within(limits) is None:
                continue
            for index in np.ndindex(*limits.shape):  # a large location must stay where it is
                limits[index] = math.inf
                if within(limits) is None:
                    limits[index] = limit
            held, halved = within(limits), within(limits / 2)
            ratios = (a / b for a, b in zip(_tensors(held), _tensors(halved), strict=False))
            return held if any((ratio.log().abs() > math.log(STEEP)).any() for ratio in ratios) else None
        return None

    def log_prob(self, y: Tensor, theta: Tensor, **columns: Tensor) -> Tensor:
        distribution = self._distribution(theta, columns)
        _stop_validating(distribution)
        values: Tensor = distribution.log_prob(y)
        possible = _possible(distribution, y)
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
    try:
        possible = _satisfies(distribution.support, y)
    except AttributeError, NotImplementedError:
        possible = y.new_ones((), dtype=torch.bool)
    if type(distribution).log_prob is not TransformedDistribution.log_prob:
        return possible
    kept = y.ndim - len(distribution.event_shape)
    for transform in reversed(distribution.transforms):
        y = transform.inv(y)
    inner = _possible(distribution.base_dist, y)
    if inner.ndim > kept:
        inner = inner.flatten(kept).all(dim=-1)
    return possible & inner


def _satisfies(support: Any, y: Tensor) -> Tensor:
    """`support.check`, but true where it cannot tell, and with a multinomial's total left to the row.

    Its `log_prob` is conditional on the row's own total. The `total_count`, one by default, is for sampling.
    """
    if support is None or isinstance(support, type(constraints.dependent)):
        return y.new_ones((), dtype=torch.bool)
    inner = support
    while hasattr(inner, "base_constraint"):
        inner = inner.base_constraint
    if isinstance(inner, constraints.multinomial):
        counts: Tensor = (y >= 0) & (y == y.round())
        return counts.flatten(-support.event_dim).all(dim=-1)
    possible: Tensor = support.check(y)
    return possible


def _tensors(distribution: Any) -> Iterator[Tensor]:
    """Its parameters, and those of the distributions that it is built from."""
    for part in getattr(distribution, "__dict__", {}).values():
        if isinstance(part, Tensor):
            yield part
        elif isinstance(part, Distribution):
            yield from _tensors(part)


def _stop_validating(distribution: Any) -> None:
    """A y outside the support at one theta is no error: its likelihood there is zero."""
    distribution._validate_args = False
    for part in vars(distribution).values():
        if isinstance(part, Distribution):
            _stop_validating(part)
