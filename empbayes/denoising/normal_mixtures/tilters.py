"""The same components against many rows, in blocks that fit the cache and that threads can share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from empbayes._base.threads import in_parallel
from empbayes.kernels.quadrature import Tilted, Tilter


class Tilters:
    """One for each block of rows, in order."""

    def __init__(self, blocks: Sequence[Tilter]) -> None:
        self._blocks = blocks

    def at_points(self, points: Tensor) -> Tensor:
        return torch.cat([block.at_points(points) for block in self._blocks], dim=1)

    def tilt(self, means: Tensor, covs: Tensor, hint: Any = None) -> Tilted:
        def work(index: int) -> Tilted:
            return self._blocks[index].tilt(means, covs, hint and hint[index])

        log_marginals, pulls, stiffnesses, hints = zip(*in_parallel(work, len(self._blocks)), strict=True)
        return Tilted(torch.cat(log_marginals, -1), torch.cat(pulls, -1), torch.cat(stiffnesses, -1), hints)
