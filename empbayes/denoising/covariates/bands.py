"""Cautious priors for bands of the noise level.

Where noisy rows are null more often than precise ones, one null share, learned mostly from the precise, would
call too many of them. A scale cannot show that, so each band gets a share of its own.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from empbayes._base.arrays import Array
from empbayes.denoising.family import PriorFamily
from empbayes.denoising.work import Work
from empbayes.kernels.dataset import Dataset
from empbayes.priors import Prior
from empbayes.priors.conditional import values_and_errors
from empbayes.priors.posteriors import UnderPrior

MOST_BANDS, ROWS_A_BAND = 4, 100


@dataclass(frozen=True)
class Bands:
    """For one coordinate. A band holds the errors up to its cut; the last has none."""

    cuts: Array
    priors: tuple[Prior, ...]

    @classmethod
    def learn(cls, family: PriorFamily, data: Dataset, null: Array, work: Work) -> Bands | None:
        rows = np.flatnonzero(data.fitted)
        se, count = values_and_errors(data)[1][rows, 0], min(len(rows) // ROWS_A_BAND, MOST_BANDS)
        cuts = np.unique(np.quantile(se, np.arange(1, count) / max(count, 1), method="inverted_cdf"))
        cuts = cuts[cuts < se.max()]
        if not len(cuts):
            return None
        bands, priors = np.searchsorted(cuts, se), []
        for band in range(len(cuts) + 1):
            with work.survey(data.take(rows[bands == band]), null) as survey:
                priors.append(family.learn_null(survey))
        return cls(cuts, tuple(priors))

    def sides(self, data: Dataset, device: torch.device, threads: int | None, null: Array) -> Array:
        """As `Posteriors.sides`, with each row under its own band's prior."""
        bands = np.searchsorted(self.cuts, values_and_errors(data)[1][:, 0])
        found = np.empty((3, len(bands), 1))
        for band in np.unique(bands):
            rows = np.flatnonzero(bands == band)
            found[:, rows] = UnderPrior(self.priors[band], data.take(rows), device, threads).sides(null)
        return found
