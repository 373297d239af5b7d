"""Replace the rows of each bin by one of them, or by a few points with the same low moments."""

from dataclasses import replace

import numpy as np

from empbayes._base.arrays import Array, Index
from empbayes.data.rows import Rows
from empbayes.numerics.cells import cell_labels, cell_means, one_of_each, typical

LEAST_SAVING = 2.5  # binning is worth its cost only if it divides the number of rows by this much


def matching_points(table: Array, weights: Array, labels: Index) -> tuple[Array, Array]:
    """Two weighted points for each bin and column of `table`; a bin with no more rows than that keeps them.

    They share the bin's weight, mean and covariance, and its skewness along each of their axes. For one
    column that is Gauss's two-point rule, whose error is of fourth order in the bin's width.
    """
    axes = table.shape[1]
    totals, mean = cell_means(labels, weights)

    centres = np.stack([mean(column) for column in table.T], axis=1)
    residuals = [column - centre[labels] for column, centre in zip(table.T, centres.T, strict=True)]
    crowded = np.bincount(labels) > 2 * axes
    kept = np.flatnonzero(~crowded[labels])
    points, shares = [table[kept]], [weights[kept]]
    # Under very uneven weights, skewness can put a point of almost no weight far outside its bin.
    reach = 2 * np.array([np.abs(each).max() for each in residuals])
    for axis, along in enumerate(residuals):
        square = along * along
        variance = np.maximum(mean(square), 1e-280)
        direction = np.zeros_like(centres)
        direction[:, axis] = 1
        for later in range(axis + 1, axes):  # Gram–Schmidt: a Cholesky factor for every bin at once
            direction[:, later] = mean(along * residuals[later]) / variance
            residuals[later] = residuals[later] - along * direction[labels, later]
        for offset, share in zip(*gauss_points(variance, mean(square * along), axes), strict=True):
            points.append((centres + (direction * offset[:, None]).clip(-reach, reach))[crowded])
            shares.append((totals * share)[crowded])
    used = np.concatenate(shares) > 0
    return np.concatenate(points)[used], np.concatenate(shares)[used]


def gauss_points(variance: Array, third: Array, axes: int) -> tuple[Array, Array]:
    """The offsets and shares, both (2, bins), of two points that supply these central moments on one axis."""
    lean, sides = third / variance / 2, np.array([[-1], [1]])
    half = np.sqrt(lean**2 + axes * variance)
    return lean + sides * half, (half - sides * lean) / (2 * axes * half)


def representatives(rows: Rows) -> Rows | None:
    """For any kernel: the middle row of each bin in centre and width, with the bin's weight."""
    size = 0.1 if rows.centres.shape[1] == 1 else 0.6
    keys, within = bin_keys(rows.centres, rows.widths, size)
    labels = cell_labels(keys)
    if labels.max() > len(rows) / LEAST_SAVING:
        return None
    totals, mean = cell_means(labels, rows.weights)
    astray = sum((x - mean(x)[labels]) ** 2 for x in within.T)
    order = np.argsort(-np.asarray(astray))
    return replace(rows.take(order[one_of_each(labels[order])]), weights=totals)


def bin_keys(centres: Array, widths: Array, size: float) -> tuple[Array, Array]:
    """Whole-number coordinates of bins `size` widths across, and each row's place within its own."""
    unit = typical(widths)
    # A log-likelihood changes about twice as fast with log(width) as with centre / width.
    scale = np.log(widths / unit) / (size / 2)
    position = (centres - centres[0]) / (size * unit * np.exp(np.rint(scale) * (size / 2)))
    exact = np.concatenate([position, scale + 0.5], axis=1) if len(scale) > 1 else position
    keys = np.floor(exact)
    return keys, exact - keys
