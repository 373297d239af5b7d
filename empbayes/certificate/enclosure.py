"""What a kernel must know of its likelihoods for the gap to be proven."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array
from empbayes.certificate.chebyshev import lattice
from empbayes.kernels import bounded_exp
from empbayes.numerics import Box

type Some = slice | Tensor  # a selection of the rows

EPSILON = float(np.finfo(np.float64).eps)
DEPTH = 40.0  # a log-likelihood this far below the row's log marginal adds less to D than rounding does


class Enclosure(ABC):
    """Bounds on each row's likelihood over boxes. Each likelihood is scaled to a peak of one.

    Points and the boxes' corners are (count, d). A row's `deficit` is minus the log of its marginal.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def tensor(self, values: Array) -> Tensor:
        return torch.from_numpy(np.array(values, np.float64, order="C")).to(self.device)

    @abstractmethod
    def log_prob(self, points: Tensor, rows: Some) -> Tensor:
        """(points, rows), in a new tensor."""

    @abstractmethod
    def log_top(self, low: Tensor, high: Tensor, rows: Some) -> Tensor:
        """(boxes, rows): at least the highest `log_prob` in each box, and nearing it as the box shrinks."""

    @abstractmethod
    def log_error(self, low: Tensor, high: Tensor, rows: Some, log_top: Tensor) -> Tensor:
        """(boxes, d, rows): the most that interpolation at the nodes along one axis can be off in a box."""

    @abstractmethod
    def reach(self, deficit: Array) -> Box:
        """A finite box to search. Clipping a point to it lowers no row's ratio by over exp(-DEPTH)."""

    @abstractmethod
    def rounding(self, deficit: Array) -> float:
        """The most that a computed `log_prob` can be off, down to `DEPTH` below the row's marginal."""

    def at_nodes(self, low: Tensor, high: Tensor, rows: Tensor, log_scale: Tensor) -> Tensor:
        """The sum of the scaled likelihoods at each node of one box, whose corners are (d,)."""
        points = low + (high - low) / 2 * (1 + self.tensor(lattice(len(low))))
        return bounded_exp(self.log_prob(points, rows).add_(log_scale)).sum(dim=1)
