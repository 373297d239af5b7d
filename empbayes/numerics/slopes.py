"""A function of theta with its first two derivatives, and the axes along which to move."""

from typing import NamedTuple

import numpy as np

from empbayes._base.arrays import Array, Index, Mask
from empbayes.numerics.box import Box


class Slopes(NamedTuple):
    """At m points. `metric` is the precision of the rows that matter there: it makes distances unit-free."""

    value: Array  # (m,)
    gradient: Array  # (m, d)
    hessian: Array  # (m, d, d)
    metric: Array  # (m, d, d)

    def take(self, index: Index | Mask | slice) -> Slopes:
        return Slopes(*(part[index] for part in self))

    def log(self) -> Slopes:
        """The slopes of the function's logarithm."""
        gradient = self.gradient / self.value[:, None]
        hessian = self.hessian / self.value[:, None, None] - gradient[:, :, None] * gradient[:, None, :]
        return Slopes(np.log(self.value), gradient, hessian, self.metric)

    @property
    def widths(self) -> Array:
        """The size of the noise along each coordinate, (m, d)."""
        return np.asarray(self.metric.diagonal(axis1=1, axis2=2) ** -0.5)


class Axes(NamedTuple):
    """The Hessian's principal axes at each point, one noise width long, and the derivatives along them."""

    directions: Array  # (m, axes, d)
    slope: Array  # (m, axes)
    curvature: Array  # (m, axes)

    @classmethod
    def at(cls, points: Array, slopes: Slopes, box: Box) -> Axes:
        """A coordinate that presses against the box is held still."""
        _, gradient, hessian, metric = slopes
        held = np.where(gradient > 0, points >= box.high, points <= box.low)
        if points.shape[1] == 1:
            unit = ~held / np.sqrt(metric[:, 0])
            return cls(unit[:, :, None], gradient * unit, hessian[:, 0] * unit**2)
        coupled = ~held[:, :, None] & ~held[:, None, :]
        # The ridge keeps the factor finite where no row constrains some direction.
        metric = metric * (coupled + np.eye(points.shape[1]) * (held[:, :, None] + 1e-12))
        whiten = np.linalg.inv(np.linalg.cholesky(metric)) * ~held[:, None, :]
        curvature, turn = np.linalg.eigh(whiten @ hessian @ whiten.mT)
        directions = turn.mT @ whiten
        return cls(directions, (directions @ gradient[:, :, None])[:, :, 0], curvature)

    def offset(self, lengths: Array) -> Array:
        """The move in theta that goes the given length along each axis."""
        return np.asarray((lengths[:, None, :] @ self.directions)[:, 0])
