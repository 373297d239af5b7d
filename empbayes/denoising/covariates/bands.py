"""Null priors for bands of the noise level, which files of format version 1 hold."""

from dataclasses import dataclass

import numpy as np
import torch

from empbayes._base.arrays import Array
from empbayes.kernels.dataset import Dataset
from empbayes.priors import Prior
from empbayes.priors.posteriors import UnderPrior


@dataclass(frozen=True)
class Bands:
    """For one coordinate. A band holds the errors up to its cut; the last has none."""

    cuts: Array
    priors: tuple[Prior, ...]

    def sides(self, data: Dataset, device: torch.device, threads: int | None, cuts: Array) -> Array:
        """As `Posteriors.sides`, with each row under its own band's prior."""
        bands = np.searchsorted(self.cuts, data.precisions()[:, 0])
        found, cuts = np.empty((3, len(bands), 1)), np.broadcast_to(cuts, (len(bands), 1))
        for band in np.unique(bands):
            rows = np.flatnonzero(bands == band)
            found[:, rows] = UnderPrior(self.priors[band], data.take(rows), device, threads).sides(cuts[rows])
        return found
