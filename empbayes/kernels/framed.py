"""A kernel seen from each row's own location and scale, so that one prior can be learned for all the rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Mask
from empbayes.data.rows import Rows
from empbayes.kernels.base import Kernel
from empbayes.kernels.capabilities import NormalNoise, Separable, coordinate_of
from empbayes.kernels.evaluator import TINY
from empbayes.kernels.independent import Independent
from empbayes.kernels.locating import located
from empbayes.kernels.scalar import LocationKernel
from empbayes.numerics.box import Box, inset
from empbayes.numerics.link import STRETCHED, Link

LOCATION, SCALE = "frame location", "frame scale"  # two more columns, both (rows, d)


class Framed(Kernel):
    """The kernel of tau, where theta = location + scale × tau on the link's real line."""

    is_location = False

    def __init__(self, kernel: Kernel, link: Link) -> None:
        self.kernel, self.link = kernel, link
        self.shape, self.smooth, self.discrete = kernel.shape, kernel.smooth, False

    def theta_box(self, dimension: int) -> Box:
        return self.link.box

    def unframed(self, rows: Rows) -> Rows:
        return Rows(rows.y, _own(rows.columns), rows.weights)

    def log_prob(self, y: Tensor, theta: Tensor, **columns: Tensor) -> Tensor:
        return self.kernel.log_prob(y, self._theta(theta, columns), **_own(columns))

    def log_constant(self, y: Tensor, **columns: Tensor) -> Tensor | None:
        return self.kernel.log_constant(y, **_own(columns))

    def log_varying(self, y: Tensor, theta: Tensor, **columns: Tensor) -> Tensor:
        return self.kernel.log_varying(y, self._theta(theta, columns), **_own(columns))

    def _theta(self, tau: Tensor, columns: Mapping[str, Tensor]) -> Tensor:
        u = self.link.line(tau.reshape(*tau.shape[:2], -1).movedim(2, 0))[0]
        location, scale = (columns[name].movedim(2, 0) for name in (LOCATION, SCALE))
        theta, inside = (
            self.link.theta(self.link.moved(u, location, scale)).movedim(0, 2),
            inset(self.link.box, TINY),
        )
        theta = theta.clamp(theta.new_tensor(inside.low), theta.new_tensor(inside.high))
        return theta.reshape(*theta.shape[:2], *tau.shape[2:])

    def locate(self, rows: Rows) -> tuple[Array, Array]:
        link, box, location, scale = self.link, self.link.box, rows.columns[LOCATION], rows.columns[SCALE]
        own = located(self.kernel, self.unframed(rows), box, torch.device("cpu"))
        centres, widths = link.bumps(box.clip(own.centres), own.widths)
        centres, widths = (centres - location) / scale, widths / scale
        centres = np.where(link.bounded, centres.clip(-STRETCHED, STRETCHED), centres)
        widths = np.where(link.bounded, widths.clip(max=3), widths)
        low, middle, high = (link.values(centres + side * widths) for side in (-0.5, 0, 0.5))
        on_bound = (own.centres <= box.low) | (own.centres >= box.high)
        return np.where(on_bound, box.clip(own.centres), middle), np.maximum(
            high - low, 1e-12 * np.abs(middle)
        )


class SeparableFramed(Framed):
    def coordinate(self, rows: Rows, axis: int) -> tuple[Kernel, Rows, Mask]:
        kernel, own, seen = coordinate_of(self.kernel, self.unframed(rows), axis)
        frame = {name: rows.columns[name][:, [axis]] for name in (LOCATION, SCALE)}
        return (
            SeparableFramed(kernel, self.link.coordinate(axis)),
            replace(own, columns={**own.columns, **frame}),
            seen,
        )


def _own(columns: Mapping[str, Any]) -> dict[str, Any]:
    return {name: values for name, values in columns.items() if name not in (LOCATION, SCALE)}


def framed(kernel: Kernel, rows: Rows, link: Link, location: Array, scale: Array) -> tuple[Kernel, Rows]:
    """The same rows as observations of tau. Under additive noise they are simply standardised."""
    columns, parts = dict(rows.columns), kernel.parts if isinstance(kernel, Independent) else [kernel]
    if not (link.is_identity and all(isinstance(part, NormalNoise | LocationKernel) for part in parts)):
        frame = SeparableFramed if isinstance(kernel, Separable) else Framed
        return frame(kernel, link), Rows(rows.y, columns | {LOCATION: location, SCALE: scale}, rows.weights)
    for axis in range(len(parts)):
        prefix, own = (f"{axis} ", [axis]) if isinstance(kernel, Independent) else ("", slice(None))
        for name, shift in ((f"{prefix}se", 0), (f"{prefix}y", location[:, own])):
            if name in columns:
                values = (columns[name].reshape(len(columns[name]), -1) - shift) / scale[:, own]
                columns[name] = values.reshape(-1, *columns[name].shape[1:])
    y = ((rows.y.reshape(len(rows), -1) - location) / scale).reshape(rows.y.shape)
    return kernel, Rows(y, columns, rows.weights)
