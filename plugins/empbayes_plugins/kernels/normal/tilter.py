"""Bayes' rule for normal noise and normal components, in closed form."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

import empbayes as eb
from empbayes._base.arrays import Mask
from empbayes.kernels.quadrature import Tilted, Tilter
from empbayes.numerics import matrices as small
from empbayes_plugins.kernels.normal.noise import SE_RANGE

UNSEEN = 1e100  # the standard error that stands for an infinite one


class NormalTilter(Tilter):
    def __init__(self, rows: eb.Rows, seen: Mask | None, device: torch.device) -> None:
        y, se = rows.y, rows.columns["se"]
        if rows.known is not None:
            exact = ~np.isnan(rows.known)
            y, se = np.where(exact, rows.known, y), np.where(exact, SE_RANGE[0], se)
        se = se if seen is None else np.where(seen[:, None], se, np.inf)
        unseen, se = np.isinf(se), np.minimum(se, UNSEEN)
        noise = rows.columns.get("corr", np.eye(se.shape[1])) * se[:, :, None] * se[:, None]
        self._noise = small.rows_last(noise, device)[:, :, None]
        self._y = small.rows_last(y, device)[:, None]
        self._constant = torch.tensor(
            np.where(unseen, math.log(UNSEEN), -0.5 * math.log(2 * math.pi)).sum(axis=1), device=device
        )

    def tilt(self, means: Tensor, covs: Tensor, hint: Any = None) -> Tilted:
        inverse, log_det = small.inverted(covs + self._noise)
        residual = self._y - means
        pull = small.apply(inverse, residual)
        log_marginal = torch.add(
            self._constant, small.apply(pull[None], residual)[0].add_(log_det), alpha=-0.5
        )
        return Tilted(log_marginal, pull, inverse.expand(-1, -1, -1, pull.shape[2]))

    def at_points(self, points: Tensor) -> Tensor:
        return self.tilt(points, points.new_zeros(len(points), *points.shape)).log_marginal

    def posterior(self, means: Tensor, covs: Tensor, log_weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        log_marginal, pull, inverse, _ = self.tilt(means, covs)
        # As a product, the covariance does not cancel when either factor is much the wider.
        cov = small.product(small.product(covs, inverse), self._noise)
        cov = cov if len(cov) == 1 else (cov + cov.transpose(0, 1)) / 2
        return log_marginal + log_weights, means + small.apply(covs, pull), cov
