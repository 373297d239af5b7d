"""The noise: log p(y | theta), and what the solver needs to know about it."""

import inspect
from abc import ABC, abstractmethod
from annotationlib import Format
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import constraints

from empbayes._base.arrays import Array, Mask, per_row
from empbayes._base.errors import InputError
from empbayes.data import Rows
from empbayes.kernels.support import support_box
from empbayes.numerics import Box
from empbayes.registry.kinds import Part


class Kernel(Part, ABC):
    """Only `log_prob` is required. For more speed a kernel may also have any of the `capabilities`."""

    part_kind = "kernel"

    support: Any = constraints.real  # of theta: a torch constraint that is a box
    shape: tuple[int, ...] | None = None  # of theta; by default that of a row of y
    theta_names: tuple[str, ...] | None = None
    resolution: float | None = None  # the finest detail of a likelihood in theta, if a search cannot tell
    precision: str | None = None  # the column that sets a row's precision, if not se, exposure or trials
    nuisance: tuple[str, str] | None = None  # a positive column, and its name when a long table must learn it
    null: float | None = None  # what theta may equal exactly by default, if y is not theta plus noise
    discrete: bool | None = None  # whether y is a count
    is_location: bool | None = None  # whether y is theta plus noise; None to have it tested
    smooth: bool | None = None  # whether the likelihood has neither kink nor jump; None to have it tested
    unimodal = False  # whether the likelihood only falls away from its mode, so far atoms can be skipped
    log_concave = False  # whether it is log-concave in the log or logit of theta, so fewer nodes will do
    interpolates = False  # whether it is as smooth in theta as a normal density of its width

    @staticmethod
    def from_distribution(
        function: Callable[..., Any],
        support: Any = constraints.real,
        shape: tuple[int, ...] | None = None,
        resolution: float | None = None,
    ) -> Kernel:
        """The kernel whose y has the torch or Pyro distribution `function(theta, **columns)`."""
        from empbayes.kernels.distribution import DistributionKernel

        return DistributionKernel(function, support, shape, resolution)

    @abstractmethod
    def log_prob(self, y: Tensor, theta: Tensor, *args: Any, **columns: Any) -> Tensor:
        """log p(y | theta), from tensors that broadcast to (rows, atoms). Further axes are summed."""

    def log_constant(self, y: Tensor, *args: Any, **columns: Any) -> Tensor | None:
        """A part of `log_prob` that is free of theta, to be computed once. `log_varying` is then the rest."""
        return None

    def log_varying(self, y: Tensor, theta: Tensor, *args: Any, **columns: Any) -> Tensor:
        """`log_prob` minus `log_constant`, from tensors that broadcast to (atoms, rows)."""
        return by_atoms(self, y, theta, columns)

    def derivatives(self, y: Tensor, theta: Tensor, *args: Any, **columns: Any) -> Any:
        """The first and second derivatives of `log_prob` in theta, or None to leave them to autograd.

        For a vector theta they are a list of tensors and a list of such lists, with None for a zero.
        """
        return None

    def sample(self, theta: Array, rng: np.random.Generator, *args: Any, **columns: Any) -> Array:
        """One noisy y for each true value, with the columns as a user would give them to `fit`."""
        raise InputError(f"Kernel {type(self).__name__} cannot be simulated: it has no sample method.")

    def mean(self, theta: Tensor, *args: Any, **columns: Any) -> Tensor:
        """The mean of y, from tensors as for `log_prob`. Predictions need it."""
        if self.is_location:
            return theta
        raise InputError(f"Kernel {type(self).__name__} cannot predict: it has no mean method.")

    def parameters(self) -> list[inspect.Parameter]:
        """The columns, as the arguments of a function."""
        return list(inspect.signature(self.log_prob, annotation_format=Format.STRING).parameters.values())[2:]

    def column_names(self) -> Collection[str]:
        """The per-row columns that a user may give."""
        return [p.name for p in self.parameters() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]

    def takes_any_column(self) -> bool:
        return any(p.kind is p.VAR_KEYWORD for p in self.parameters())

    def for_data(self, y: Array) -> Kernel:
        """The kernel that serves rows of this shape."""
        return self

    def on(self, rows: Rows, device: torch.device) -> Kernel:
        """The kernel made ready for many calls on just these rows."""
        return self

    def theta_shape(self, y: Array | Tensor) -> tuple[int, ...]:
        return tuple(y.shape[1:]) if self.shape is None else self.shape

    def numbers_in_a_row(self, rows: Rows) -> int:
        """About how many values of y there are to each of these rows, which sets the size of a block."""
        return int(rows.y[0].size)

    def theta_box(self, dimension: int) -> Box:
        return support_box(self.support, dimension)

    def check(self, y: Array, columns: Mapping[str, Array]) -> Rows:
        """Refuse bad rows, and put the rest in the form that the other methods take."""
        for parameter in self.parameters():
            name = parameter.name
            if name in self.column_names() and name not in columns and parameter.default is parameter.empty:
                raise InputError(f"This kernel needs {name}: a number, or one for each row.")
        shaped = {
            name: per_row(name, values, (len(y), *values.shape[1:])) for name, values in columns.items()
        }
        return Rows(y, shaped, np.ones(len(y)))

    def noisy(self, rows: Rows) -> Mask:
        """The rows that have a likelihood: by default, those with nothing missing."""
        missing = np.zeros(len(rows), bool)
        for values in (rows.y, *rows.columns.values()):
            if (gaps := np.isnan(values)).any():
                missing |= gaps.reshape(len(gaps), -1).any(axis=1)
        return ~missing


def by_atoms(kernel: Kernel, y: Tensor, theta: Tensor, columns: Mapping[str, Tensor]) -> Tensor:
    """Call `log_prob` on tensors that broadcast to (atoms, rows), the library's own order."""
    turned = {name: values.transpose(0, 1) if values.ndim else values for name, values in columns.items()}
    values = kernel.log_prob(y.transpose(0, 1), theta.transpose(0, 1), **turned)
    expected = y.shape[1], theta.shape[0]
    if not isinstance(values, Tensor) or values.shape[:2] != expected:
        got = f"shape {tuple(values.shape)}" if isinstance(values, Tensor) else type(values).__name__
        raise InputError(f"The kernel returned {got}. It must return a tensor of (rows, atoms) = {expected}.")
    return (values.flatten(2).sum(dim=2) if values.ndim > 2 else values).T
