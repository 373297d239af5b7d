"""A scalar kernel whose parameter is linear in theta on its link's scale, as in a GLM."""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Mask, per_row
from empbayes._base.errors import InputError
from empbayes.data import Rows
from empbayes.kernels.base import Kernel
from empbayes.kernels.evaluator import TINY
from empbayes.numerics import Link
from empbayes.numerics.box import inset

DESIGN, OFFSET = "design", "offset"  # two more columns: (rows, d) and (rows,)


@runtime_checkable
class OnLine(Protocol):
    """A scalar kernel's capability. Without it, these come from `log_prob` and autograd."""

    def on_line(self, y: Tensor, u: Tensor, *args: Any, **columns: Any) -> Tensor | None:
        """`log_prob` where theta's logarithm or logit is u, less any term free of u.

        None if it has no such form.
        """

    def line_derivatives(self, y: Tensor, u: Tensor, *args: Any, **columns: Any) -> tuple[Tensor, Tensor]:
        """Its first and second derivatives in u."""


class LinearPredictor(Kernel):
    """link(the inner kernel's theta) = design · theta + offset. Without a design, theta is an intercept."""

    is_location = False

    def __init__(self, kernel: Kernel, dimension: int = 1) -> None:
        if kernel.shape not in (None, ()):
            raise InputError("A linear predictor needs a kernel whose theta is one number.")
        self.kernel, self.dimension, self.link = kernel, dimension, Link(kernel.theta_box(1))
        self.shape = (dimension,) * (dimension > 1)
        self.smooth, self.discrete, self.log_concave = (
            kernel.smooth or None,
            kernel.discrete,
            kernel.log_concave,
        )

    def parameters(self) -> list[inspect.Parameter]:
        own = (
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in (DESIGN, OFFSET)
        )
        return [*self.kernel.parameters(), *own]

    def column_names(self) -> Collection[str]:
        return [*self.kernel.column_names(), DESIGN, OFFSET]

    def check(self, y: Array, columns: Mapping[str, Array]) -> Rows:
        if y.ndim > 1:
            raise InputError(f"y has shape {y.shape}. A linear predictor takes one number for each row.")
        if self.shape and DESIGN not in columns:
            raise InputError(f"This kernel needs design: {self.dimension} numbers for each row.")
        rows = self.kernel.check(y, _inner(columns))
        inner = {
            name: values.reshape(-1) if values[0].size == 1 else values
            for name, values in rows.columns.items()
        }
        shapes = {DESIGN: (len(y), *(self.shape or ())), OFFSET: y.shape}
        own = {name: per_row(name, columns[name], shapes[name]) for name in shapes.keys() & columns.keys()}
        if rows.known is not None:
            raise InputError(
                "An error of zero leaves a linear predictor no likelihood. Give errors above zero."
            )
        return replace(
            rows, y=np.where(self.kernel.noisy(rows), rows.y.reshape(-1), np.nan), columns=inner | own
        )

    def noisy(self, rows: Rows) -> Mask:
        return Kernel.noisy(self, rows)

    def predictor(self, theta: Any, design: Any = None, offset: Any = None) -> Any:
        if design is not None:
            theta = (
                sum(theta[..., k] * design[..., k] for k in range(self.dimension))
                if self.shape
                else theta * design
            )
        return theta if offset is None else theta + offset

    def log_prob(self, y: Tensor, theta: Tensor, **columns: Tensor) -> Tensor:
        u = self.predictor(theta, columns.get(DESIGN), columns.get(OFFSET))
        return self.at_predictor(y, u, _inner(columns))

    def at_predictor(self, y: Tensor, u: Tensor, columns: Mapping[str, Tensor]) -> Tensor:
        if isinstance(self.kernel, OnLine) and (values := self.kernel.on_line(y, u, **columns)) is not None:
            return values + self.line_constant(y, columns)
        return self._through_link(y, u, columns)

    def line_constant(self, y: Tensor, columns: Mapping[str, Tensor]) -> Tensor:
        """What the inner kernel's `on_line` leaves out."""
        assert isinstance(self.kernel, OnLine)
        line = self.kernel.on_line(y, zeros := torch.zeros_like(y), **columns)
        assert line is not None
        return self._through_link(y, zeros, columns) - line

    def _through_link(self, y: Tensor, u: Tensor, columns: Mapping[str, Tensor]) -> Tensor:
        theta = self.link.along(0, u)
        if not self.link.is_identity:
            inside = inset(self.link.box, TINY)
            theta = theta.clamp(float(inside.low[0]), float(inside.high[0]))
        return self.kernel.log_prob(y, theta, **columns)

    def sample(self, theta: Array, rng: np.random.Generator, **columns: Array) -> Array:
        u = self.predictor(theta, columns.get(DESIGN), columns.get(OFFSET))
        return self.kernel.sample(self.link.along(0, torch.tensor(u)).numpy(), rng, **_inner(columns))

    def mean(self, theta: Tensor, **columns: Tensor) -> Tensor:
        u = self.predictor(theta, columns.get(DESIGN), columns.get(OFFSET))
        return self.kernel.mean(self.link.along(0, u), **_inner(columns))


def _inner[Values](columns: Mapping[str, Values]) -> dict[str, Values]:
    return {name: values for name, values in columns.items() if name not in (DESIGN, OFFSET)}
