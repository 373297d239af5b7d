"""A weighted sample that stands for all the rows."""

from dataclasses import replace

import numpy as np

from empbayes._base.arrays import Array, Index
from empbayes.data.rows import Rows
from empbayes.numerics import typical


def sampled(rows: Rows, needs: Array, count: int, uniform: Array) -> Rows:
    """About `count` rows, a third chosen by their weight and precision, and the rest by their `needs`.

    Each is weighted by its inverse inclusion probability. `uniform` has a draw for each row, so that
    similar needs give nearly the same sample.
    """
    chances = np.zeros(len(rows))
    # The finest detail of a prior shows only in the most precise rows.
    sharpness = (np.minimum(typical(rows.widths) / rows.widths, 10) ** 4).mean(axis=1)
    for measure, budget in ((rows.weights * sharpness, count / 3), (needs, 2 * count / 3)):
        scale = budget / measure.sum()
        for _ in range(4):  # rows that are sure to be taken leave their surplus to the others
            sure = measure * scale >= 1
            scale = max(scale, (budget - sure.sum()) / (measure.sum(where=~sure) + 1e-300))
        chances += measure * scale
    taken = np.flatnonzero(uniform < chances)
    return replace(rows.take(taken), weights=rows.weights[taken] / np.minimum(chances[taken], 1))


def weighted_order(weights: Array, rng: np.random.Generator) -> Index:
    """The order in which rows are drawn, without replacement and with chances set by their weights."""
    with np.errstate(over="ignore"):
        return np.argsort(-weights / rng.exponential(size=len(weights)))
