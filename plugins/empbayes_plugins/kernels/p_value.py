"""P-values alone: y is the two-sided p-value of a normal z-score whose mean has the size theta."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor
from torch.distributions import constraints

import empbayes as eb
from empbayes.data import Accuracy, Array, refuse, representatives
from empbayes.kernels import ScalarKernel

LEAST = 1e-300
ROUNDED = 0.001  # the coarsest step that p-values are taken to have been rounded to


def _sizes(y: Tensor) -> Tensor:
    return -torch.special.ndtri(y.clamp(min=LEAST) / 2)  # type: ignore[no-any-return]


class PValue(ScalarKernel):
    """P-values, which are uniform where theta is zero. Theta is the size of the mean z-score."""

    support = constraints.nonnegative
    null = 0.0
    unimodal = True

    def log_constant(self, y: Tensor) -> Tensor:
        return _sizes(y).square() / 2 - math.log(2)

    def log_varying(self, y: Tensor, theta: Tensor) -> Tensor:
        z = _sizes(y)
        return torch.log1p((theta * (-2 * z)).exp()) - (theta - z).square() / 2

    def derivatives(self, y: Tensor, theta: Tensor) -> tuple[Tensor, Tensor]:
        z = _sizes(y)
        mean = z * (theta * z).tanh()
        return mean - theta, z * z - mean * mean - 1

    def check(self, y: Array, columns: Mapping[str, Array]) -> eb.Rows:
        """A zero was rounded or has underflowed, so it counts as half the least p-value above it."""
        return super().check(np.where(y == 0, y.min(where=y > 0, initial=ROUNDED) / 2, y), columns)

    def check_values(self, y: Array) -> None:
        refuse((y < 0) | (y > 1), "y", "is not between 0 and 1", "A p-value must be.", y)

    def z_scores(self, y: Array) -> Array:
        return np.asarray(-ndtri(np.maximum(y, LEAST) / 2))

    def locate(self, rows: eb.Rows) -> tuple[Array, Array]:
        z = mode = self.z_scores(rows.y)[:, None]
        for _ in range(200):
            mode = z * np.tanh(z * mode)
        return mode * (z > 1), np.ones((1, 1))

    def compress(self, rows: eb.Rows, accuracy: Accuracy) -> eb.Rows | None:
        """By z-score, since all p-values over a third have the same mode."""
        if accuracy is not Accuracy.COARSE:
            return None
        bins = representatives(replace(rows, located=(self.z_scores(rows.y)[:, None], np.ones((1, 1)))))
        return None if bins is None else replace(bins, located=None)

    def sample(self, theta: Array, rng: np.random.Generator) -> Array:
        return np.asarray(2 * ndtr(-np.abs(rng.normal(theta))))
