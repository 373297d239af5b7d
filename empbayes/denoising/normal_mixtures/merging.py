"""Merge the most alike normals of a mixture, keeping its moments (Runnalls 2007)."""

from collections.abc import Iterator

import numpy as np

from empbayes._base.arrays import Array
from empbayes.denoising.normal_mixtures.mixture_fit import Components


def merges(mixture: Components, blur: Array, relative: bool = False) -> Iterator[tuple[float, Components]]:
    """The mixture with one normal fewer each time, and the bound on what that merge lost.

    Likeness is judged after adding the variances `blur`. A `relative` loss is per unit of the lighter normal.
    """
    weights, means, covs = (part.copy() for part in mixture)
    extra = np.diag(blur)

    def joined(k: int, others: slice) -> Components:
        total = weights[k] + weights[others]
        share, lag = (weights[others] / total)[:, None], means[others] - means[k]
        between = (share * (1 - share) * lag)[:, :, None] * lag[:, None]
        return Components(
            total, means[k] + share * lag, covs[k] + share[:, :, None] * (covs[others] - covs[k]) + between
        )

    def log_det(matrices: Array) -> Array:
        return (
            np.log(matrices[:, 0, 0] + blur)
            if len(blur) == 1
            else np.asarray(np.linalg.slogdet(matrices + extra)[1])
        )

    def losses(k: int) -> Array:
        both = joined(k, slice(None))
        loss = 0.5 * (both.weights * log_det(both.covs) - weights * own - weights[k] * own[k])
        loss = loss / np.minimum(weights, weights[k]) if relative else loss
        return np.asarray(np.where(alive & (np.arange(len(weights)) != k), loss, np.inf))

    alive, own = np.ones(len(weights), bool), log_det(covs)
    table = np.array([losses(k) for k in range(len(weights))])
    while alive.sum() > 1:
        kept, gone = divmod(int(table.argmin()), len(weights))
        loss, new = float(table[kept, gone]), joined(kept, slice(gone, gone + 1))
        weights[kept], means[kept], covs[kept], own[kept] = *(part[0] for part in new), log_det(new.covs)[0]
        alive[gone] = False
        table[gone] = table[:, gone] = np.inf
        table[kept] = table[:, kept] = losses(kept)
        yield loss, Components(weights[alive], means[alive], covs[alive])
