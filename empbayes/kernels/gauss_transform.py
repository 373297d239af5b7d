"""The fast Gauss transform: many blocks' likelihood ratios, summed once and then cheap to evaluate."""

from abc import ABC, abstractmethod

from empbayes._base.arrays import Array
from empbayes.kernels.block import Block
from empbayes.numerics import Box


class GaussTransform(ABC):
    members: frozenset[Block]  # the blocks that it sums
    box: Box  # the region in which it is valid

    @abstractmethod
    def heights(self, points: Array) -> Array:
        """The total of the members' `Block.heights`."""

    @abstractmethod
    def slopes(self, points: Array) -> tuple[Array, Array, Array, Array]:
        """The total of the members' `Block.slopes`."""

    @abstractmethod
    def local_maxima(self, least: float) -> Array:
        """Points near the local maxima above `least` of the sum over all blocks, members or not."""
