"""The ratios of many blocks, summed over their rows once and then cheap to read anywhere."""

from abc import ABC, abstractmethod

from empbayes._base.arrays import Array
from empbayes.kernels.block import Block
from empbayes.numerics.box import Box


class GaussTransform(ABC):
    members: frozenset[Block]  # the blocks that it stands for
    box: Box  # and where

    @abstractmethod
    def heights(self, points: Array) -> Array:
        """The total of the members' `Block.heights`."""

    @abstractmethod
    def slopes(self, points: Array) -> tuple[Array, Array, Array, Array]:
        """The total of the members' `Block.slopes`."""

    @abstractmethod
    def local_maxima(self, least: float) -> Array:
        """Points near the local maxima above `least`, of the heights of all the blocks, members or not."""
