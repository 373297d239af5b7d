"""Ranks of the true values, from joint draws. Rank 1 is the largest."""

from collections.abc import Iterator

import numpy as np
from scipy.stats import rankdata

from empbayes._base.arrays import Array
from empbayes._base.errors import InputError
from empbayes.priors.posteriors import Posteriors

NUMBERS_AT_ONCE = 10_000_000
MAX_DRAWS = 1_000_000


def _batches(posteriors: Posteriors, draws: int, seed: int) -> Iterator[Array]:
    """Yield posterior draws in batches of shape (rows, some draws, d)."""
    if draws > MAX_DRAWS:
        raise InputError(f"{draws:,} draws are over the limit of {MAX_DRAWS:,} for ranks.")
    step = max(1, NUMBERS_AT_ONCE // (posteriors.rows * int(np.prod(posteriors.shape))))
    for start in range(0, draws, step):
        count = min(step, draws - start)
        yield posteriors.each(lambda block, rows: posteriors.draws(block, rows, count, [seed, start]), count)  # noqa: B023


def expected_ranks(posteriors: Posteriors, draws: int, seed: int) -> Array:
    """Each row's mean rank over the draws. Tied values get the average of their ranks."""
    total = sum(rankdata(-batch, axis=0).sum(axis=1) for batch in _batches(posteriors, draws, seed))
    return np.asarray(total / draws)


def top_chances(posteriors: Posteriors, k: int, draws: int, seed: int) -> Array:
    """Each row's chance of being in the top k. Tied values share the places that are left."""
    total = np.zeros((posteriors.rows, int(np.prod(posteriors.shape))))
    for batch in _batches(posteriors, draws, seed):
        bar = np.partition(batch, posteriors.rows - k, axis=0)[posteriors.rows - k]
        above, level = batch > bar, batch == bar
        total += (above + level * ((k - above.sum(axis=0)) / level.sum(axis=0))).sum(axis=1)
    return total / draws
