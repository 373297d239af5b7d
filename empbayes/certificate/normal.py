"""Bounds on normal likelihoods over boxes, for the certificate."""

import math

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array
from empbayes._base.errors import InputError
from empbayes.certificate.chebyshev import NODES, ORDER, lattice
from empbayes.certificate.enclosure import DEPTH, EPSILON, Enclosure, Some
from empbayes.data import Rows
from empbayes.kernels import LOG2_E, TILE_NUMBERS, bounded_exp, bounded_exp2
from empbayes.numerics import Box

MAX_DIMENSION = 3  # a box has ORDER ** d nodes
# On [-1, 1], interpolation at the nodes is off by at most this times the derivative of that order.
LOG_REMAINDER = (2 - ORDER) * math.log(2) - math.lgamma(ORDER + 1)
LOG_CRAMER = math.log(1.0865) + math.lgamma(ORDER + 1) / 2  # bounds |He(z)| exp(-z² / 4)


def normal_enclosure(rows: Rows, device: torch.device) -> Enclosure:
    if (dimension := rows.y.shape[1]) > MAX_DIMENSION:
        raise InputError(
            f"certify() works in up to {MAX_DIMENSION} dimensions, and theta has {dimension}. "
            "Use fit.gap, which comes from a search."
        )
    return (CorrelatedEnclosure if "corr" in rows.columns else DiagonalEnclosure)(rows, device)


class DiagonalEnclosure(Enclosure):
    """Independent errors. Tensors are laid out as (boxes, d, rows)."""

    def __init__(self, rows: Rows, device: torch.device) -> None:
        super().__init__(device)
        self._rows, self._condition = rows, np.ones(1)
        self._y = self.tensor(rows.y.T)
        self._inverse_se = self.tensor(1 / rows.columns["se"].T).expand_as(self._y)

    def _scaled(self, points: Tensor, rows: Some) -> Tensor:
        """Residuals, in standard errors."""
        return (points[:, :, None] - self._y[..., rows]).mul_(self._inverse_se[..., rows])

    def _distances(self, low: Tensor, high: Tensor, rows: Some) -> Tensor:
        """The smallest squared residual in each box, along each axis."""
        y = self._y[..., rows]
        nearest = y.maximum(low[:, :, None]).minimum(high[:, :, None])
        return nearest.sub_(y).mul_(self._inverse_se[..., rows]).square_()

    def _shape(self, low: Tensor, high: Tensor, rows: Some) -> tuple[Tensor, Tensor]:
        """The curvature of minus `log_prob` along each axis, and its steepest slope, in half-widths."""
        half = ((high - low) / 2)[:, :, None] * self._inverse_se[..., rows]
        slope = self._scaled(low, rows).add_(half).abs_().add_(half).mul_(half)
        return half.square_(), slope

    def log_prob(self, points: Tensor, rows: Some) -> Tensor:
        return self._scaled(points, rows).square_().sum(dim=1).mul_(-0.5)

    def log_top(self, low: Tensor, high: Tensor, rows: Some) -> Tensor:
        return self._distances(low, high, rows).sum(dim=1).mul_(-0.5)

    def log_error(self, low: Tensor, high: Tensor, rows: Some, log_top: Tensor) -> Tensor:
        """Along an axis a derivative is a Hermite function. Cramér's bound on it is the better one nearby."""
        curvature, slope = self._shape(low, high, rows)
        far = slope.square_().add_(curvature, alpha=ORDER).log_().mul_(ORDER / 2).add_(log_top[:, None])
        near = curvature.log_().mul_(ORDER / 2).add_(log_top[:, None] / 2 + LOG_CRAMER)
        return near.minimum(far).add_(LOG_REMAINDER)

    def reach(self, deficit: Array) -> Box:
        y, se = self._rows.y, self._rows.columns["se"]
        if "corr" not in self._rows.columns:
            return Box(y.min(axis=0), y.max(axis=0))
        radius = np.sqrt(2 * (deficit + DEPTH))[:, None] * np.where(np.isinf(se), 0, se)
        low, high = (y - radius).min(axis=0), (y + radius).max(axis=0)
        return Box(np.nextafter(low, -np.inf), np.nextafter(high, np.inf))

    def rounding(self, deficit: Array) -> float:
        return 8 * EPSILON * float(((self._condition + 100) * (deficit + DEPTH)).max())

    def at_nodes(self, low: Tensor, high: Tensor, rows: Tensor, log_scale: Tensor) -> Tensor:
        """Each likelihood is a product over the axes, so the sum is a product of matrices."""
        # Steps are added to the residuals, since the nodes themselves would round if theta is large.
        steps = ((high - low) / 2)[:, None] * self.tensor(1 + NODES)
        start, inverse_se = self._scaled(low[None], rows)[0], self._inverse_se[..., rows]
        squares = torch.addcmul(start[:, None], steps[:, :, None], inverse_se[:, None]).square_()
        least = self._distances(low[None], high[None], rows)[0]
        factors = bounded_exp2(squares.sub_(least[:, None]).mul_(-LOG2_E / 2))
        scale = bounded_exp(log_scale - least.sum(dim=0) / 2)
        if len(low) == 1:
            return factors[0] @ scale
        last = factors[-1].mul_(scale).T
        if len(low) == 2:
            return (factors[0] @ last).ravel()
        return torch.cat([(first * factors[1]) @ last for first in factors[0]]).ravel()


class CorrelatedEnclosure(DiagonalEnclosure):
    """The log-likelihood is minus half the squared length of `whitening` times the scaled residual."""

    def __init__(self, rows: Rows, device: torch.device) -> None:
        super().__init__(rows, device)
        values, vectors = np.linalg.eigh(rows.columns["corr"])
        self._condition = values[:, -1] / values[:, 0]
        whitening = (vectors / np.sqrt(values)[:, None]).transpose(2, 1, 0)
        self._whitening = self.tensor(whitening).expand(-1, -1, len(rows))  # (direction, axis, rows)
        nodes = lattice(rows.y.shape[1])
        products = (nodes[:, :, None] * nodes[:, None]).reshape(len(nodes), -1)
        self._powers = self.tensor(np.column_stack([np.ones(len(nodes)), nodes, products]))

    def _centred(self, low: Tensor, high: Tensor, rows: Some) -> tuple[Tensor, Tensor, Tensor]:
        """The whitening, and each box's centre and half-widths as scaled residuals."""
        half = ((high - low) / 2)[:, :, None] * self._inverse_se[..., rows]
        return self._whitening[..., rows], self._scaled(low, rows).add_(half), half

    def _shape(self, low: Tensor, high: Tensor, rows: Some) -> tuple[Tensor, Tensor]:
        whitening, centre, half = self._centred(low, high, rows)
        precision = (whitening[:, :, None] * whitening[:, None]).sum(dim=0)
        slope = _times(precision, centre).abs_().add_(_times(precision.abs(), half)).mul_(half)
        return half.square_().mul_(precision.diagonal().T), slope

    def log_prob(self, points: Tensor, rows: Some) -> Tensor:
        return _times(self._whitening[..., rows], self._scaled(points, rows)).square_().sum(dim=1) / -2

    def log_top(self, low: Tensor, high: Tensor, rows: Some) -> Tensor:
        """Bound the distance from below along each axis and in the whitened directions; use the larger."""
        whitening, centre, half = self._centred(low, high, rows)
        padded = centre.abs().add_(half).mul_(16 * EPSILON).add_(half)  # a wide box would cancel otherwise
        parts = _times(whitening, centre).abs_().sub_(_times(whitening.abs(), padded)).clamp_(min=0)
        return parts.square_().sum(dim=1).maximum(self._distances(low, high, rows).amax(dim=1)).mul_(-0.5)

    def at_nodes(self, low: Tensor, high: Tensor, rows: Tensor, log_scale: Tensor) -> Tensor:
        whitening, centre, half = self._centred(low[None], high[None], rows)
        offset, steps = _times(whitening, centre)[0], whitening * half
        constant = log_scale - offset.square().sum(dim=0) / 2
        linear, square = (steps * offset[:, None]).sum(dim=0), (steps[:, :, None] * steps[:, None]).sum(dim=0)
        features = torch.cat([constant[None], -linear, square.flatten(0, 1) / -2]).mul_(LOG2_E)
        step, total = TILE_NUMBERS // 4 // len(self._powers), low.new_zeros(len(self._powers))
        for start in range(0, len(rows), step):
            total += bounded_exp2(features[:, start : start + step].T @ self._powers.T).sum(dim=0)
        return total


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Each row's (d, d) matrix times its vector for each box."""
    product = matrices[:, 0] * vectors[:, :1]
    for axis in range(1, len(matrices)):
        product.addcmul_(matrices[:, axis], vectors[:, axis : axis + 1])
    return product
