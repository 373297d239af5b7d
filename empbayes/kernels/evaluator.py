"""Call a kernel's log-density on some rows, in the shapes that it expects, and check the result."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array
from empbayes._base.errors import InputError
from empbayes.data import Rows
from empbayes.numerics.box import inset

if TYPE_CHECKING:
    from empbayes.kernels.base import Kernel

TINY = 1e-100  # how far inside its support a theta on the edge is evaluated


class KernelFault(InputError):
    """A kernel failed on one row. Rows are regrouped for a solve, so its number is looked up afterwards."""

    def __init__(self, row: Rows, fault: str, advice: str) -> None:
        super().__init__(f"y = {row.y[0].tolist()} {fault}. {advice}")
        self.row, self.fault, self.advice = row, fault, advice


class Evaluator:
    """Theta comes as (points, 1 or rows, d), and results go as (points, rows)."""

    def __init__(self, kernel: Kernel, rows: Rows, device: torch.device) -> None:
        self._kernel, self._rows, self._device = kernel.on(rows, device), rows, device
        self._shape = kernel.theta_shape(rows.y)
        self._y = self._tensor(rows.y)[None]
        self._columns = {
            name: self._tensor(values).reshape(()) if values.shape == (1,) else self._tensor(values)[None]
            for name, values in rows.columns.items()
        }
        self.constant = kernel.log_constant(self._y, **self._columns)
        self.support = kernel.theta_box(math.prod(self._shape))
        self._inside = inset(self.support, TINY)

    def _tensor(self, values: Array) -> Tensor:
        return torch.tensor(values, device=self._device)

    def _theta(self, theta: Array) -> Tensor:
        """Many densities are undefined on the very edge of their support, so that is taken as a limit."""
        return torch.from_numpy(self._inside.clip(theta).reshape(*theta.shape[:2], *self._shape)).to(
            self._device
        )

    def varying(self, theta: Array) -> Tensor:
        """The log-density less its constant, in a tensor that the caller may overwrite."""
        with torch.no_grad():
            values = self._kernel.log_varying(self._y, self._theta(theta), **self._columns)
        return values.to(torch.float64, copy=self.constant is None, memory_format=torch.contiguous_format)

    def log_prob(self, theta: Tensor) -> Tensor:
        """The whole log-density, at theta that is on the device, in its own shape and inside the support."""
        values = self._kernel.log_varying(self._y, theta, **self._columns).double()
        return values if self.constant is None else values + self.constant

    def total(self, theta: Array) -> Array:
        """The whole log-density, as an array on the host."""
        return self.log_prob(self._theta(theta)).detach().cpu().numpy()

    def derivatives(self, theta: Array, second: bool) -> tuple[Tensor, list[Tensor], Any]:
        """`varying` with its gradient and, if `second`, its Hessian, as lists by coordinate."""
        point = self._theta(theta)
        given = self._kernel.derivatives(self._y, point, **self._columns)
        if given is not None:
            gradient, hessian = given if self._shape else ([given[0]], [[given[1]]])
            return self.varying(theta), gradient, hessian
        with torch.enable_grad():
            point = point.expand(-1, len(self._rows), *self._shape).requires_grad_()
            values = self._kernel.log_varying(self._y, point, **self._columns)
            gradient = _gradient(values, point, second)
            hessian = [[part.detach() for part in _gradient(row, point, False)] for row in gradient if second]
        return values.detach().to(torch.float64, copy=True), [part.detach() for part in gradient], hessian

    def by_row(self, theta: Array) -> Array:
        """`derivatives` at one theta a row, side by side: (rows, 1 + d + d × d)."""
        value, gradient, hessian = self.derivatives(theta[None], second=True)
        second = (torch.zeros_like(value) if part is None else part for row in hessian for part in row)
        parts = [part.expand_as(value)[0] for part in (value, *gradient, *second)]
        return torch.stack(parts, dim=1).cpu().numpy()

    def refuse_nan(self, values: Tensor, theta: Array) -> None:
        if math.isnan(values.sum()) or values.amax() == math.inf:
            for point, row in torch.nonzero(~(values < math.inf))[:1].tolist():
                where = np.broadcast_to(theta, (*values.shape, theta.shape[2]))[point, row].reshape(
                    self._shape
                )
                raise KernelFault(
                    self._rows.take(slice(row, row + 1)),
                    f"gives the kernel a log-density of {values[point, row]:g} at theta = {where.tolist()}",
                    "Check the row, and set the kernel's support or bounds to where it is defined.",
                )


def _gradient(values: Tensor, theta: Tensor, keep: bool) -> list[Tensor]:
    """Each value depends on its own theta alone, so one backward pass gives every gradient."""
    if values.requires_grad:
        found = torch.autograd.grad(values.sum(), theta, None, True, keep, materialize_grads=True)[0]
    else:
        found = torch.zeros_like(theta)
    return list(found.unbind(2)) if found.ndim > 2 else [found]


def is_additive(kernel: Kernel, rows: Rows, device: torch.device) -> bool:
    """Whether y is theta plus noise: as the kernel says or, on a line, as a shift of some rows shows."""
    if kernel.is_location is not None:
        return kernel.is_location
    if rows.y.ndim > 1 or kernel.theta_shape(rows.y) != () or kernel.discrete:
        return False
    few = rows.take(slice(None, None, 1 + len(rows) // 20))
    shift, theta = 0.77 * few.widths.mean(), few.centres + np.array([-0.9, 0.4])[:, None, None] * few.widths
    before = Evaluator(kernel, few, device).total(theta)
    after = Evaluator(kernel, Rows(few.y + shift, few.columns, few.weights), device).total(theta + shift)
    return bool(np.allclose(before, after, 1e-5, 1e-5))
