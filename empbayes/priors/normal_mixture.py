"""A prior that is a mixture of normals, perhaps with points, on the link's real line."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from empbayes._base.arrays import Array, Mask, as_floats, frozen
from empbayes._base.errors import InputError
from empbayes.data.rows import Rows
from empbayes.kernels.locating import located
from empbayes.numerics import matrices as small
from empbayes.numerics.box import Box
from empbayes.numerics.link import Link
from empbayes.priors.base import DiscretePrior, Prior
from empbayes.priors.row_mixtures import RowMixtures

if TYPE_CHECKING:
    from empbayes.kernels.base import Kernel


class NormalMixturePrior(Prior):
    """`means` is (K,) with `covs` the variances, or (K, d) with `covs` (K, d, d).

    A covariance of zero is a point. With `bounds`, a bounded coordinate is the exponential or logistic
    function of that mixture.
    """

    def __init__(
        self, weights: Any, means: Any, covs: Any, bounds: Any = None, kernel: Kernel | None = None
    ) -> None:
        centres = DiscretePrior(means, weights)
        covs, self.shape, dimension = as_floats("covs", covs), centres.shape, centres.points.shape[1]
        if covs.shape != (len(centres), *self.shape, *self.shape):
            raise InputError(f"covs of shape {covs.shape} do not match means of shape {centres.atoms.shape}.")
        covs = covs.reshape(-1, dimension, dimension)
        spread = covs.any(axis=(1, 2))
        try:
            np.linalg.cholesky(covs[spread])
        except np.linalg.LinAlgError:
            raise InputError("Each of covs must be positive definite, or all zero.") from None
        order = [k for k in np.argsort(spread, kind="stable") if centres.weights[k] > 0]
        self.weights, self.means, self.covs = (
            frozen(x[order]) for x in (centres.weights, centres.points, covs)
        )
        self.points = int((~spread[order]).sum())
        self.link = bounds if isinstance(bounds, Link) else Link(Box.check(bounds, dimension))
        self.kernel = kernel

    def __len__(self) -> int:
        return len(self.weights)

    def numbers_per_row(self, kernel: Kernel) -> int:
        dimension = int(self.means.shape[1])
        return len(self) * dimension * (dimension if kernel.is_conjugate(self.link) else 60)

    def update(self, kernel: Kernel, rows: Rows, seen: Mask | None, device: torch.device) -> RowMixtures:
        if not (exact := kernel.is_conjugate(self.link)):
            rows = replace(rows, located=kernel.locate(rows) or located(kernel, rows, self.link.box, device))
        tilter, points = kernel.tilter(rows, seen, self.link, device), self.points
        means, covs = components(self.means, self.covs, device)
        log_weights = means.new_tensor(np.log(self.weights))[:, None]
        terms, centres, spreads = log_weights[:0], means[:, :0], covs[:, :, :0]
        if points < len(self):
            terms, centres, spreads = tilter.posterior(
                means[:, points:], covs[:, :, points:], log_weights[points:]
            )
        if points:
            terms = torch.cat(
                [tilter.at_points(means[:, :points]) + log_weights[:points], terms.expand(-1, len(rows))]
            )
            centres = torch.cat(
                [part.expand(-1, -1, len(rows)) for part in (means[:, :points], centres)], dim=1
            )
        return RowMixtures(terms, centres, spreads.expand(-1, -1, -1, len(rows)), self.link, exact)

    def to_pyro(self, dtype: torch.dtype | None = None, device: Any = None) -> Any:
        from empbayes.pyro.smooth import Smooth

        if self.points < len(self):
            return Smooth(self, dtype, device)
        atoms = self.link.values(self.means).reshape(-1, *self.shape)
        return DiscretePrior(atoms, self.weights).to_pyro(dtype, device)

    def __repr__(self) -> str:
        return f"NormalMixturePrior({len(self) - self.points} normals, {self.points} points)"


def components(means: Array, covs: Array, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """As a tilter takes them."""
    return small.rows_last(means[None], device), small.rows_last(covs[None], device)
