"""Normal noise in any dimension: y ~ N(theta, S), with S known for each row.

Checked rows have y and `se` as (rows, d), and `corr` if the errors are correlated. A coordinate that says
nothing about theta has an infinite `se`, and so zero precision.
"""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

import empbayes as eb
from empbayes.data import Accuracy, Array, Index, Mask, shared
from empbayes.kernels import Block, GaussTransform, Region
from empbayes.numerics import Box, confined, crossings_of
from empbayes_plugins.kernels.normal.bins import binned, finely_binned
from empbayes_plugins.kernels.normal.choosing import normal_block
from empbayes_plugins.kernels.normal.condensing import condensed
from empbayes_plugins.kernels.normal.gauss_transform import lattice_transform
from empbayes_plugins.kernels.normal.noise import check_noise, precision


class Normal(eb.Kernel):
    """Normal noise: `se`, `se` with `corr`, or `cov`."""

    discrete = False
    nuisance = "se", "sigma"
    smooth = interpolates = is_location = log_concave = True

    def log_prob(self, y: Tensor, theta: Tensor, se: Tensor) -> Tensor:
        """One coordinate. The blocks hold the faster and multivariate forms."""
        return -0.5 * ((y - theta) / se) ** 2 - (se * math.sqrt(2 * math.pi)).log().nan_to_num(posinf=0.0)

    def column_names(self) -> Collection[str]:
        return "se", "cov", "corr"

    def check(self, y: Array, columns: Mapping[str, Array]) -> eb.Rows:
        return check_noise(y, columns)

    def noisy(self, rows: eb.Rows) -> Mask:
        return np.broadcast_to(np.isfinite(rows.columns["se"]).any(axis=1), len(rows))

    def locate(self, rows: eb.Rows) -> tuple[Array, Array]:
        widths = rows.columns["se"]
        if "corr" in rows.columns:
            widths = widths / np.sqrt(np.linalg.inv(rows.columns["corr"]).diagonal(axis1=1, axis2=2))
        unseen = np.isinf(widths)
        if unseen.any():
            seen = np.where(unseen, 0, widths).max(axis=0)
            widths = np.where(unseen, np.where(seen > 0, seen, 1), widths)
        return rows.y, widths

    def sample(self, theta: Array, rng: np.random.Generator, **columns: Array) -> Array:
        checked = check_noise(theta, columns)
        noise, known = checked.columns, np.nan if checked.known is None else checked.known
        errors = rng.normal(size=(len(theta), noise["se"].shape[1]))
        if "corr" in noise:
            errors = (np.linalg.cholesky(noise["corr"]) @ errors[:, :, None])[:, :, 0]
        errors *= np.where(np.isinf(noise["se"]), np.nan, noise["se"])
        return theta + np.where(np.isnan(known), errors, 0).reshape(theta.shape)

    def confine(self, rows: eb.Rows, centres: Array, bounds: Box) -> Array:
        if "corr" in rows.columns and bounds.limits_anything:
            return confined(centres, precision(rows), bounds)
        return bounds.clip(centres)

    def region(self, rows: eb.Rows, bounds: Box) -> Region:
        """Soloff, Guntuboyina and Sen: the hull for proportional covariances, the box for diagonal ones."""
        se, corr = rows.columns["se"], rows.columns.get("corr")
        same_shape = np.isfinite(se).all() and np.allclose(se / se[:, :1], se[0] / se[0, 0], 1e-9, 0)
        if (
            same_shape
            and (corr is None or np.allclose(corr, corr[0], 0, 1e-9))
            and bounds.holds(rows.y).all()
        ):
            return Region(within_hull=True)
        if corr is None:
            return Region()
        # At an atom some row's likelihood is at least 1 / n of its peak.
        reach = np.sqrt(2 * np.log(len(rows) + 1)) * np.where(np.isfinite(se), se, 0)
        return Region(beyond=Box((rows.y - reach).min(axis=0), (rows.y + reach).max(axis=0)))

    def pooled(self, rows: eb.Rows, groups: Index, shares: Array) -> Array:
        y, dimension = rows.y[groups], rows.y.shape[1]
        matrices = precision(rows.take(groups.ravel()), full=True)
        matrices = np.broadcast_to(matrices, (groups.size, dimension, dimension)).reshape(*y.shape, dimension)
        total = np.einsum("mg,mgab->mab", shares, matrices)
        score = np.einsum("mg,mgab,mgb->ma", shares, matrices, y - y[:, :1])
        move = np.linalg.solve(total + np.eye(dimension) * (total == 0), score[:, :, None])
        return np.asarray(y[:, 0] + move[:, :, 0])

    def crossings(self, rows: eb.Rows, heights: Array, count: int, bounds: Box) -> Array:
        return crossings_of(
            rows.y, lambda some: precision(rows.take(some), full=True), heights, count, bounds
        )

    def compress(self, rows: eb.Rows, accuracy: Accuracy) -> eb.Rows | None:
        return {Accuracy.COARSE: binned, Accuracy.FINE: finely_binned, Accuracy.EXACT: condensed}[accuracy](
            rows
        )

    def block(self, rows: eb.Rows, device: torch.device) -> Block:
        return normal_block(rows, device)

    def gauss_transform(
        self, blocks: Sequence[Block], log_divisors: Sequence[Tensor]
    ) -> GaussTransform | None:
        return lattice_transform(blocks, log_divisors)

    def normal_noise(self, rows: eb.Rows) -> tuple[Array, Array | None]:
        return rows.columns["se"], rows.columns.get("corr")

    def coordinate(self, rows: eb.Rows, axis: int) -> tuple[eb.Kernel, eb.Rows, Mask]:
        own = eb.Rows(rows.y[:, [axis]], {"se": shared(rows.columns["se"][:, [axis]])}, rows.weights)
        return self, own, self.noisy(own)
