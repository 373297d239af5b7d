"""Very many rows on a line with one error, as a few thousand with the same likelihood to rounding.

Gauss's two-point rule on bins h errors wide misses a function's mean by h⁴ / 4320 times its fourth
derivative: here about 1e-12 for the log-likelihood, and 1e-10 for the direction function.
"""

import numpy as np

import empbayes as eb
from empbayes.data import gauss_points
from empbayes.numerics import in_parallel

WIDTH = 0.01  # the h above, in standard errors
MOST_BINS = 20_000
LEAST_SAVING = 5
PIECE = 65_536


def condensed(rows: eb.Rows) -> eb.Rows | None:
    se = rows.columns["se"]
    if se.size > 1 or len(rows) < 20_000:
        return None
    y, width = rows.y[:, 0], WIDTH * float(se[0, 0])
    low, high = np.quantile(y[:: len(y) // 2000], [0.002, 0.998]) + width * np.array([-200, 200])
    if not high - low < width * min(MOST_BINS, len(y) / (2 * LEAST_SAVING)) or max(-low, high) > 1e6 * width:
        return None
    count = int((high - low) / width)

    def summed(index: int) -> tuple[eb.Array, eb.Array]:
        """Each bin's sums of powers 0 to 3 about its middle, and the rows that lie outside all bins."""
        part = slice(index * PIECE, (index + 1) * PIECE)
        places = ((y[part] - (low - width)) / width).clip(0, count + 1)
        bins = places.astype(np.intp)
        lags, terms, sums = places - bins - 0.5, rows.weights[part], []
        for _ in range(4):
            sums.append(np.bincount(bins, terms, count + 2))
            terms = terms * lags
        outside = (bins == 0) | (bins > count)
        return np.array(sums), np.stack([y[part][outside], rows.weights[part][outside]])

    sums, outside = zip(*in_parallel(summed, -(-len(y) // PIECE)), strict=True)
    totals = np.sum(sums, axis=0)[:, 1:-1]
    used = np.flatnonzero(totals[0])
    weights, (mean, square, cube) = totals[0, used], totals[1:, used] / totals[0, used]
    variance = square - mean**2
    spread = variance > 1e-9
    third = (cube - mean * (3 * square - 2 * mean**2)) * spread
    offsets, shares = gauss_points(np.where(spread, variance, 1e-30), third, 1)
    points = low + width * (used + 0.5 + mean + offsets)
    values, weights = np.hstack([[points.ravel(), (weights * shares).ravel()], *outside])
    return eb.Rows(values[weights > 0, None], rows.columns, weights[weights > 0])
