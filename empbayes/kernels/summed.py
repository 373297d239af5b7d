"""The likelihoods of units, as sums over those of their observations, with any gradients that those carry."""

import copy
from typing import Self

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Index
from empbayes.data import Rows
from empbayes.kernels.base import Kernel
from empbayes.kernels.lattice import SharedNodes
from empbayes.kernels.likelihood import Convolver, Likelihood
from empbayes.kernels.locating import located
from empbayes.numerics import Link


class Summed(Likelihood):
    """`owners` has the unit of each observation, from 0 up to `count`."""

    def __init__(self, observations: Likelihood, owners: Index, count: int) -> None:
        self._each, self._places, self._count = observations, owners, count
        self.dimension, self.device = observations.dimension, observations.device
        self.is_smooth, self.is_log_concave = observations.is_smooth, observations.is_log_concave
        self._owners = torch.tensor(owners, device=self.device)
        self._curvatures: Array | None = None

    def __len__(self) -> int:
        return self._count

    @property
    def link(self) -> Link:
        return self._each.link

    def log_prob(self, theta: Tensor) -> Tensor:
        values = self._each.log_prob(theta if theta.shape[1] == 1 else theta[:, self._owners]).T
        return values.new_zeros(self._count, len(theta)).index_add(0, self._owners, values).T

    def bumps(self, link: Link) -> tuple[Array, Array]:
        rows = Rows(np.arange(self._count, dtype=np.float64), {}, np.ones(self._count))
        rows = located(_OnLine(self, link), rows, Link.identity(self.dimension).box, self.device)
        self._curvatures = rows.curvatures
        return rows.centres, rows.widths

    def curvatures(self) -> Array | None:
        return self._curvatures

    def take(self, index: Index) -> Summed:
        places = np.full(self._count, -1)
        places[index] = np.arange(len(index))
        kept = np.flatnonzero(places[self._places] >= 0)
        return Summed(self._each.take(kept), places[self._places[kept]], len(index))

    def coordinate(self, axis: int) -> Summed:
        return Summed(self._each.coordinate(axis), self._places, self._count)

    def convolver(self, link: Link) -> Convolver:
        return SharedNodes(self, link) if self.dimension == 1 and self.is_smooth else super().convolver(link)


class _OnLine(Kernel):
    """A likelihood on a link's line as a kernel, whose y is the row's number, so that it can be located."""

    def __init__(self, likelihood: Likelihood, link: Link) -> None:
        self._likelihood, self._link, self.shape = likelihood, link, (likelihood.dimension,)

    def on(self, rows: Rows, device: torch.device) -> Self:
        other = copy.copy(self)
        other._likelihood = self._likelihood.take(rows.y.astype(np.intp))
        return other

    def start(self, rows: Rows) -> Array | None:
        return np.zeros((len(rows), self._likelihood.dimension)) if self._likelihood.is_log_concave else None

    def log_prob(self, y: Tensor, theta: Tensor) -> Tensor:
        return self._likelihood.on_line(self._link, theta.permute(2, 1, 0)).T
