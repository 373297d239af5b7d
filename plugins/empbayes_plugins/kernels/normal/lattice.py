"""A block in the plane whose sums over very many points pass through a lattice.

Normal noise of variance σ² is noise of σ² − τ² followed by noise of τ², and the trapezoid rule integrates
over the point between them to within e^(−2π² v / h²), for a spacing h and v = τ² (σ² − τ²) / σ². With
independent errors both steps split by coordinate. A sum over n rows and m points then takes (n + m) × side
exponentials and matrix products, in place of n × m exponentials. Every term is positive, so small values
keep their relative accuracy.
"""

import math

import numpy as np
import torch
from torch import Tensor

import empbayes as eb
from empbayes.arrays import Array
from empbayes.block import LOG2_E, bounded_exp2
from empbayes_plugins.kernels.normal.blocks import ProductBlock

SPACING = 0.45  # of the least σ, with τ² half its square: good to 5e-11
EXPONENTIAL = 70  # costs about this many operations of a large matrix product
DEPTH = 24.0  # the lattice leaves out ratios below the exponential of minus this
FAINT = 1e-12  # of a row's peak; a marginal below it may have lost its largest terms off the lattice


class LatticeBlock(ProductBlock):
    _gathered: tuple[Tensor, list[Tensor], Tensor] | None = None  # a divisor, and the rows spread by it

    def __init__(
        self, rows: eb.Rows, device: torch.device, matrices: Array, centre: Array, scale: Array
    ) -> None:
        super().__init__(rows, device, matrices, centre, scale)
        se = np.broadcast_to(rows.columns["se"], rows.y.shape).T
        self._least = se.min(axis=1)
        # In units of the least σ, about the block's centre.
        self._y = (rows.y - centre).T / self._least[:, None]
        self._variances = (se / self._least[:, None]) ** 2
        self._metric = np.diag(np.mean(se**-2.0, axis=1))
        sides = (np.ptp(self._y, axis=1) + 15 * np.sqrt(self._variances.max(axis=1) - 0.5)) / SPACING
        self._cost = 1.2 * sides.sum() + 2 * sides.prod() / EXPONENTIAL

    def _nodes(self, deficit: float) -> list[Tensor]:
        radius = np.sqrt(2 * (DEPTH + deficit) * (self._variances - 0.5))
        ends = zip((self._y - radius).min(axis=1), (self._y + radius).max(axis=1), strict=True)
        return [self.tensor(np.arange(low, high + SPACING, SPACING)) for low, high in ends]

    def _pays(self, points: int, pair: float) -> bool:
        """Against a direct sum that costs `pair` exponentials for each row and point."""
        return bool(self._cost * (len(self.shares) + 3 * points) < pair * points * len(self.shares))

    def _from_rows(self, nodes: list[Tensor]) -> list[Tensor]:
        """For each coordinate, (side, rows): the first step's density times the spacing."""
        found = []
        for line, y, variance in zip(nodes, self._y, self._variances - 0.5, strict=True):
            constant = math.log(SPACING) - 0.5 * np.log(2 * math.pi * variance) - 0.5 * y**2 / variance
            features = self.tensor(LOG2_E * np.stack([constant, y / variance, -0.5 / variance]))
            found.append(bounded_exp2(torch.linalg.vander(line, N=3) @ features))
        return found

    def _from_points(self, nodes: list[Tensor], points: Array) -> list[Tensor]:
        """For each coordinate, (points, side): the second step's density."""
        places = self.tensor(((points - self._centre) / self._least).T.copy())
        return [
            bounded_exp2((line - place[:, None]).square_().mul_(-LOG2_E)).div_(math.sqrt(math.pi) * unit)
            for line, place, unit in zip(nodes, places, self._least, strict=True)
        ]

    def log_mixture(self, points: Array, weights: Array) -> Tensor:
        if not self._pays(len(points), 1.5):
            return super().log_mixture(points, weights)
        nodes = self._nodes(6.0)
        first, second = self._from_points(nodes, points)
        across, along = self._from_rows(nodes)
        values = (((second.T * self.tensor(weights)) @ first) @ across).mul_(along).sum(dim=0).log_()
        if (values - self._log_peak).amin() < math.log(FAINT):
            return super().log_mixture(points, weights)
        return values

    def _spread(self, points: int, log_divisor: Tensor, pair: float) -> tuple[list[Tensor], Tensor] | None:
        """The lattice with the rows' shares over their divisors on it. A search asks for it many times."""
        gathered = self._gathered
        if gathered is not None and gathered[0] is log_divisor:
            return gathered[1:]
        if not self._pays(points, pair):
            return None
        deficit = float((self._log_peak - log_divisor + self.shares.sum().log()).amax())
        if deficit > -math.log(FAINT):
            return None
        nodes = self._nodes(max(deficit, 0))
        across, along = self._from_rows(nodes)
        masses = across.mul_(self.shares * (-log_divisor).exp()) @ along.T
        self._gathered = log_divisor, nodes, masses
        return nodes, masses

    def heights(self, points: Array, log_divisor: Tensor) -> Array:
        if (spread := self._spread(len(points), log_divisor, 1.3)) is None:
            return super().heights(points, log_divisor)
        first, second = self._from_points(spread[0], points)
        return (first @ spread[1]).mul_(second).sum(dim=1).cpu().numpy()

    def slopes(self, points: Array, log_divisor: Tensor) -> tuple[Array, Array, Array, Array]:
        if (spread := self._spread(len(points), log_divisor, 4.0)) is None:
            return super().slopes(points, log_divisor)
        nodes, masses = spread
        first, second = self._from_points(nodes, points)
        across, along = (torch.linalg.vander(line, N=3) for line in nodes)
        # Entry (a, b) is the moment of the nodes' a-th power in the first coordinate and b-th in the second.
        table = torch.stack([(first @ (masses * x[:, None])).mul_(second) @ along for x in across.T], dim=1)
        moments, x = table.cpu().numpy(), (points - self._centre) / self._least
        value, firsts = moments[:, 0, 0], moments[:, [1, 0], [0, 1]]
        lags = firsts - value[:, None] * x
        squares = (
            moments[:, [[2, 1], [1, 0]], [[0, 1], [1, 2]]]
            - firsts[:, :, None] * x[:, None]
            - x[:, :, None] * lags[:, None]
        )
        units = 2 / self._least
        gradient, hessian = (
            lags * units,
            (squares - value[:, None, None] * np.eye(2) / 2) * units * units[:, None],
        )
        return value, gradient, hessian, value[:, None, None] * self._metric
