"""The normal log-likelihood on a block: as one matrix product where that is accurate, else by residuals."""

from collections.abc import Iterator
from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor

import empbayes as eb
from empbayes.data import Array, Index
from empbayes.kernels import LOG2_E, TILE_NUMBERS, Block, bounded_exp, bounded_exp2, to_host
from empbayes.numerics import Box
from empbayes.solver import runs
from empbayes_plugins.kernels.normal.noise import log_height

KEPT_FEATURES = 3  # up to here the products of every two features are small enough to keep
SINGLE_FEATURES = 6  # with fewer, float32 saves nothing
LOG2_SINGLE, SINGLE_CANCELLATION = 60.0, 2000.0  # the limits in float32 of an exponent, and of its terms


class NormalBlock(Block):
    def __init__(self, rows: eb.Rows, device: torch.device) -> None:
        super().__init__(rows.weights, device)
        self._rows = rows
        self._log_peak = self.tensor(log_height(rows)).expand(len(rows))

    def log_peak(self) -> Tensor:
        return self._log_peak

    def reach(self, depth: float) -> Box:
        radius = np.sqrt(2 * depth) * self._rows.columns["se"]
        return Box((self._rows.y - radius).min(axis=0), (self._rows.y + radius).max(axis=0))

    @property
    def is_separable(self) -> bool:
        """Whether the rows are in a plane, with independent errors."""
        return self._rows.y.shape[1] == 2 and "corr" not in self._rows.columns

    def on_grid(self, places: list[Array], log_divisor: Tensor) -> Tensor:
        """The heights of separable rows at every pair of places."""
        y, se = (
            self.tensor(part.T.copy()) for part in np.broadcast_arrays(self._rows.y, self._rows.columns["se"])
        )
        scales = self.shares * bounded_exp(self._log_peak - log_divisor)
        heights = scales.new_zeros(len(places[0]), len(places[1]))
        for run in runs(len(scales)):
            lags = [
                (self.tensor(at.copy())[:, None] - y[axis, run]).div_(se[axis, run])
                for axis, at in enumerate(places)
            ]
            across, along = (bounded_exp2(each.square_().mul_(-LOG2_E / 2)) for each in lags)
            heights.addmm_(across.mul_(scales[run]), along.T)
        return heights


class ProductBlock(NormalBlock):
    """log p = constant_i + F_i · φ(x), where x is theta about the block's centre and in its units.

    F_i holds 1, the row's P y and, where rows differ, its precision's entries. φ(x) is linear and quadratic
    in x to match. Every derivative of a sum over rows then follows from the sums of F_i F_iᵀ.
    """

    def __init__(
        self, rows: eb.Rows, device: torch.device, matrices: Array, centre: Array, scale: Array
    ) -> None:
        super().__init__(rows, device)
        self._centre, self._scale = centre, np.where(scale > 0, scale, 1)
        y = (rows.y - centre) * self._scale
        dimension, shared = y.shape[1], len(matrices) == 1
        if matrices.ndim == 2:
            matrices = matrices / self._scale**2
            score, entries, basis = matrices * y, matrices, _diagonal_basis(dimension)
        else:
            matrices = matrices / self._scale / self._scale[:, None]
            score = (matrices @ y[:, :, None])[:, :, 0]
            entries, basis = matrices[:, *_pairs(dimension)], _symmetric_basis(dimension)
        features = [np.ones((1, len(y))), score.T] + ([] if shared else [entries.T])
        self._features = self.tensor(np.concatenate(features))
        self._constant = self._log_peak - 0.5 * self.tensor(np.einsum("nd,nd->n", score, y))
        # The precision is Σ_f F_f curvature_f, and the gradient of φ_f is linear_f − curvature_f x.
        count = len(self._features)
        self._linear = np.eye(count, dimension, -1)
        self._curvature = np.zeros((count, dimension, dimension))
        if shared:
            self._curvature[0] = np.tensordot(entries[0], basis, 1)
        else:
            self._curvature[1 + dimension :] = basis
        self._kept_products: Tensor | None = None

    def _expand(self, points: Array) -> tuple[Array, Array]:
        """φ, (points, features), and its gradient, (points, features, d)."""
        x = (points - self._centre) * self._scale
        quadratic = (x @ self._curvature.reshape(-1, x.shape[1]).T).reshape(len(x), *self._linear.shape)
        return np.einsum("mfd,md->mf", self._linear - 0.5 * quadratic, x), self._linear - quadratic

    def log_prob(self, points: Array) -> Tensor:
        return (self.tensor(self._expand(points)[0]) @ self._features).add_(self._constant)

    def _exponents(
        self, expanded: Array, log_divisor: Tensor, numbers: int
    ) -> Iterator[tuple[slice, Tensor]]:
        """Yield log₂ of the ratios by tiles, in one reused buffer. The divisor is one more feature."""
        phi = self.tensor(LOG2_E * np.concatenate([expanded, np.ones((len(expanded), 1))], axis=1))
        features = torch.cat([self._features, (self._constant - log_divisor)[None]])
        for tile in self.tiles(len(phi), numbers):
            yield tile, torch.mm(phi[tile], features, out=self.scratch(len(phi[tile])))

    def _ratios(self, expanded: Array, log_divisor: Tensor) -> Iterator[tuple[slice, Tensor]]:
        for tile, exponents in self._exponents(expanded, log_divisor, TILE_NUMBERS):
            yield tile, bounded_exp2(exponents)

    def _sums(self, expanded: Array, log_divisor: Tensor, table: Tensor) -> Array:
        return to_host([ratios @ table for _, ratios in self._ratios(expanded, log_divisor)])

    def log_mixture(self, points: Array, weights: Array) -> Tensor:
        """Each term is divided by its row's peak, so none overflows and no maximum is needed."""
        total, shares = torch.zeros_like(self.shares), self.tensor(weights)
        for tile, terms in self._ratios(self._expand(points)[0], self._log_peak):
            total.addmv_(terms.T, shares[tile])
        return (
            total.log_().add_(self._log_peak)
            if total.amin() > 1e-100
            else super().log_mixture(points, weights)
        )

    def heights(self, points: Array, log_divisor: Tensor) -> Array:
        return self._sums(self._expand(points)[0], log_divisor, self.shares)

    def slopes(self, points: Array, log_divisor: Tensor) -> tuple[Array, Array, Array, Array]:
        expanded, gradients = self._expand(points)
        return self._from_moments(self._sums(expanded, log_divisor, self._products().T), gradients)

    def rough_slopes(self, points: Array, log_divisor: Tensor) -> tuple[Array, Array, Array, Array]:
        """The exponents in float64, since they cancel, and the rest in float32."""
        if not self._suits_single or (self._log_peak - log_divisor).amax() * LOG2_E > LOG2_SINGLE:
            return self.slopes(points, log_divisor)
        expanded, gradients = self._expand(points)
        top, features = self.shares.amax(), self._features.float()
        table, sums = _products(features * (self.shares / top).float(), features), []
        for _, exponents in self._exponents(expanded, log_divisor, 2 * TILE_NUMBERS):
            ratios = self.scratch(len(exponents), dtype=torch.float32).copy_(exponents)
            sums.append((table @ ratios.clamp_(min=-LOG2_SINGLE).exp2_().T).T)
        return self._from_moments(to_host(sums).astype(np.float64) * float(top), gradients)

    @cached_property
    def _suits_single(self) -> bool:
        wide = len(self._features) >= SINGLE_FEATURES
        return wide and bool((self._log_peak - self._constant).amax() < SINGLE_CANCELLATION)

    def _from_moments(self, sums: Array, gradients: Array) -> tuple[Array, Array, Array, Array]:
        count, dimension = self._linear.shape
        moments = sums[:, _pair_positions(count)]
        mixed = moments @ gradients
        metric = (moments[:, 0] @ self._curvature.reshape(count, -1)).reshape(-1, dimension, dimension)
        square = self._scale * self._scale[:, None]
        hessian = (gradients.mT @ mixed - metric) * square
        return moments[:, 0, 0], mixed[:, 0] * self._scale, hessian, metric * square

    def _products(self) -> Tensor:
        if self._kept_products is not None:
            return self._kept_products
        products = _products(self._features * self.shares, self._features)
        self._kept_products = products if len(self._features) <= KEPT_FEATURES else None
        return products

    def scores(self, points: Array, directions: Array) -> Tensor:
        return self.tensor((directions * self._scale) @ self._expand(points)[1].mT) @ self._features


class ResidualBlock(NormalBlock):
    """From y − theta itself: slower, and exact however far apart the rows are."""

    def __init__(self, rows: eb.Rows, device: torch.device, matrices: Array) -> None:
        super().__init__(rows, device)
        self.numbers_per_pair = rows.y.shape[1]
        self._y = self.tensor(np.ascontiguousarray(rows.y.T))
        self._precision = self.tensor(np.ascontiguousarray(np.moveaxis(matrices, 0, -1)))

    def _evaluate(self, points: Array) -> tuple[Tensor, Tensor]:
        """log p, (points, rows), and its gradient, (points, d, rows)."""
        residual = self._y - self.tensor(points)[:, :, None]
        if self._precision.ndim == 2:
            score = residual * self._precision
        else:
            score = torch.einsum("abn,mbn->man", self._precision, residual)
        return torch.add(self._log_peak, residual.mul_(score).sum(dim=1), alpha=-0.5), score

    def log_prob(self, points: Array) -> Tensor:
        return self._evaluate(points)[0]

    def slopes(self, points: Array, log_divisor: Tensor) -> tuple[Array, Array, Array, Array]:
        entries = self._precision.flatten(0, -2).expand(-1, len(self.shares))
        tiles = []
        for tile in self.tiles(len(points)):
            log_prob, score = self._evaluate(points[tile])
            terms = bounded_exp2(log_prob.sub_(log_divisor).mul_(LOG2_E))
            # A ratio at its floor counts as zero, whatever the size of its score.
            weighted = score * (torch.threshold(terms, 1e-120, 0.0) * self.shares)[:, None]
            terms *= self.shares
            tiles.append((terms.sum(dim=1), weighted.sum(dim=2), weighted @ score.mT, terms @ entries.T))
        value, gradient, outer, metric = (to_host(list(part)) for part in zip(*tiles, strict=True))
        if self._precision.ndim == 2:
            metric = metric[:, :, None] * np.eye(points.shape[1])
        metric = metric.reshape(outer.shape)
        return value, gradient, outer - metric, metric

    def scores(self, points: Array, directions: Array) -> Tensor:
        along = self.tensor(directions)
        return torch.cat([along[tile] @ self._evaluate(points[tile])[1] for tile in self.tiles(len(points))])


def _products(weighted: Tensor, features: Tensor) -> Tensor:
    products, start = features.new_empty(len(_pairs(len(features))[0]), features.shape[1]), 0
    for index, first in enumerate(weighted):
        torch.mul(first, features[index:], out=products[start : (start := start + len(features) - index)])
    return products


@cache
def _pairs(count: int) -> tuple[Index, Index]:
    return np.triu_indices(count)


@cache
def _pair_positions(count: int) -> Index:
    """Where each entry of a symmetric matrix lies in its upper triangle, read row by row."""
    positions = np.zeros((count, count), np.intp)
    positions[_pairs(count)] = np.arange(count * (count + 1) // 2)
    return np.maximum(positions, positions.T)


@cache
def _symmetric_basis(dimension: int) -> Array:
    entries = np.arange(dimension * (dimension + 1) // 2)
    return np.asarray(_pair_positions(dimension) == entries[:, None, None], np.float64)


@cache
def _diagonal_basis(dimension: int) -> Array:
    return np.eye(dimension)[:, :, None] * np.eye(dimension)
