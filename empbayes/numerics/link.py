"""Map each coordinate of theta from the whole real line: as itself, by its logarithm, or by its logit."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Mask
from empbayes.numerics.box import Box

WALL = 800.0  # far enough out that the map gives the end of the support exactly
STRETCHED = 20.0  # beyond this a logarithm or logit is as good as on its bound, and a scale does not move it
LARGEST = 230.0  # the cap on a logarithm, so that theta stays below about 1e100
WIDEST_BUMP = 1.5  # the sd given to a likelihood that is flat toward a bound


@dataclass(frozen=True)
class Link:
    box: Box
    null: Array | None = None  # a theta that must survive the round trip exactly

    @staticmethod
    @cache
    def identity(dimension: int) -> Link:
        return Link(Box.check(None, dimension))

    @cached_property
    def bounded(self) -> Mask:
        """The coordinates that have a limit, and so a logarithm or a logit."""
        return np.isfinite(self.box.low) | np.isfinite(self.box.high)

    @property
    def is_identity(self) -> bool:
        return not self.box.limits_anything

    def coordinate(self, axis: int) -> Link:
        return Link(Box(self.box.low[[axis]], self.box.high[[axis]]))

    def is_bound(self, u: Array) -> bool:
        """Whether a scalar's place on the line is an end of its support."""
        return bool(self.bounded[0] and abs(u[0]) >= WALL)

    def along(self, axis: int, u: Tensor) -> Tensor:
        """One coordinate of theta."""
        theta = self._mapped(axis, u)
        if self.null is None or not self.bounded[axis]:
            return theta
        return torch.where(u == float(self.inverse(self.null)[axis]), float(self.null[axis]), theta)

    def _mapped(self, axis: int, u: Tensor) -> Tensor:
        low, high = float(self.box.low[axis]), float(self.box.high[axis])
        if high == np.inf:
            return u if low == -np.inf else low + u.clamp(max=LARGEST).exp()
        return high - (-u).clamp(max=LARGEST).exp() if low == -np.inf else low + (high - low) * u.sigmoid()

    def theta(self, u: Tensor) -> Tensor:
        """Map u to theta, with the coordinates on the first axis."""
        if not self.bounded.any():
            return u
        return self.along(0, u) if len(u) == 1 else torch.stack([self.along(*pair) for pair in enumerate(u)])

    def line(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """`inverse` for tensors with the coordinates on the first axis, and the log of its Jacobian."""
        lines, stretches, tiny = [], [], torch.finfo(theta.dtype).tiny
        for x, low, high in zip(theta.unbind(), self.box.low.tolist(), self.box.high.tolist(), strict=True):
            above = (x - low).clamp(min=tiny).log() if low > -np.inf else None
            below = (high - x).clamp(min=tiny).log() if high < np.inf else None
            if above is not None and below is not None:
                line, stretch = above - below, above + below - math.log(high - low)
            elif above is not None:
                line = stretch = above
            else:
                line, stretch = (x, torch.zeros_like(x)) if below is None else (-below, below)
            lines.append(line)
            stretches.append(stretch.masked_fill(x.detach().clamp(low, high) != x, np.inf))
        return torch.stack(lines), -sum(stretches[1:], stretches[0])

    def values(self, u: Array) -> Array:
        """Map an array of u to theta, with the coordinates on the last axis."""
        return self.theta(torch.tensor(u.T)).numpy().T

    def moved(self, u: Tensor, location: Tensor, scale: Tensor) -> Tensor:
        """location + scale × u, with the coordinates on the first axis. The ends of the support stay put."""
        if not self.bounded.any():
            return torch.addcmul(location, scale, u)
        bounded = torch.tensor(self.bounded, device=u.device).view(-1, *[1] * (u.ndim - 1))
        stretched = u + location + (scale - 1) * u.where(~bounded, u.clamp(-STRETCHED, STRETCHED))
        return stretched.where(~bounded | (u.abs() < WALL), u)

    def inverse(self, theta: Array) -> Array:
        """Map theta to u, with the coordinates on the last axis. It is infinite outside the support."""
        low, high = self.box.low, self.box.high
        with np.errstate(all="ignore"):
            u = np.where(np.isinf(low), 0, np.log(theta - low)) - np.where(
                np.isinf(high), 0, np.log(high - theta)
            )
        u = np.where(theta < low, -np.inf, np.where(theta > high, np.inf, u.clip(-WALL, WALL)))
        return np.where(self.bounded, u, theta)

    def bumps(self, centres: Array, widths: Array) -> tuple[Array, Array]:
        """Carry normal approximations in theta over to the real line, and return their means and sds."""
        if not self.bounded.any():
            return centres, np.broadcast_to(widths, centres.shape)
        low, high = self.box.low, self.box.high
        margin = np.minimum(0.5 * widths, 0.25 * (high - low))
        centres = np.minimum(np.maximum(centres, low + margin), high - margin)
        stretched = np.minimum(widths * (1 / (centres - low) + 1 / (high - centres)), WIDEST_BUMP)
        return self.inverse(centres), np.where(self.bounded, stretched, widths)
