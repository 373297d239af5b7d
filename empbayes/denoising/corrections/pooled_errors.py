"""Learn the distribution of the errors before selection, if theta did not depend on them then.

It and the prior take turns, as in Turnbull's (1976) estimate from truncated data: a seen error stands for as
many rows as one over its chance of being kept.
"""

import math

import numpy as np
import torch

from empbayes._base.arrays import Array, Index
from empbayes.data import Accuracy, Rows, compress
from empbayes.fitting.confidence import node_grid
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.general import likelihood_of
from empbayes.kernels.selection.significant import CUT, Significant
from empbayes.numerics import Box, best_weights

STEP, MOST_ERRORS = 0.05, 150  # errors are grouped on this step in their logarithm, or into so many groups
MOST_TURNS, SETTLED = 40, 0.02  # nats
BANDS, NATS_A_BAND = 3, 4.0  # a prior for each band of errors must gain so much a band, and more on many rows
MOST_NODES, MOST_ROWS = 120, 5000


def error_pool(data: Dataset) -> Array | None:
    """For `Significant.pool`. None if all errors are alike, or theta clearly depends on them."""
    kernel = data.kernel
    if not isinstance(kernel, Significant) or not (kernel.rule.sides == 2 or kernel.rule.others):
        return None  # with one side alone, the chance of being kept has no floor to divide by
    rows = data.to_fit()
    if np.ptp(np.log(rows.columns["se"])) < STEP:
        return None
    rows = _few(kernel, rows)
    groups, pool = _grouped(rows)
    nodes = node_grid(_at_y(rows), Box.check(None, 1), MOST_NODES)
    nodes = np.union1d(nodes[np.abs(nodes) < 2 * np.abs(rows.y).max()], 0)
    logs = likelihood_of(kernel, rows, torch.device("cpu")).log_prob(torch.tensor(nodes[:, None, None]))
    truncated = (logs - logs.amax(dim=0)).exp().numpy() + 1e-100
    kept, total = kernel.kept_in_pool(nodes, pool), rows.weights.sum()
    plain, seen = truncated * kept[:, groups], pool[:, 3] / total
    shares, weights, height = seen, None, -math.inf
    for _ in range(MOST_TURNS):
        pooled = kept @ shares
        weights = best_weights(
            plain / pooled[:, None], rows.weights / total, SETTLED / total, weights, in_order=True
        )
        chances = (weights / pooled) @ kept
        before, height = height, rows.weights @ np.log((weights / pooled) @ plain / chances[groups])
        if height - before < SETTLED:
            break
        shares = seen / chances / (seen / chances).sum()
    apart = sum(_highest(truncated[:, band], rows.weights[band]) for band in _bands(rows))
    if apart - height > (BANDS - 1) * (NATS_A_BAND + math.log(max(total, 1)) / 2):
        return None
    return np.column_stack([pool[:, :3], shares, -np.log(chances)])


def _at_y(rows: Rows) -> Rows:
    return Rows(rows.y, rows.columns, rows.weights, located=(rows.y[:, None], rows.columns["se"][:, None]))


def _few(kernel: Significant, rows: Rows) -> Rows:
    rows = compress(_at_y(rows), Accuracy.COARSE, kernel) or rows
    return rows.take(slice(None, None, 1 + len(rows) // MOST_ROWS))


def _grouped(rows: Rows) -> tuple[Index, Array]:
    """Each row's group, and the groups' mean se, cut and df, and total weight."""
    logs = np.log(rows.columns["se"])
    groups = np.unique(np.floor(logs / max(STEP, np.ptp(logs) / MOST_ERRORS)), return_inverse=True)[1]
    totals = np.bincount(groups, rows.weights)
    columns = rows.columns["se"], rows.columns[CUT], np.minimum(rows.columns.get("df", np.inf), 1e8)
    return groups, np.column_stack(
        [*(np.bincount(groups, rows.weights * each) / totals for each in columns), totals]
    )


def _bands(rows: Rows) -> list[Index]:
    order = np.argsort(rows.columns["se"])
    ends = np.searchsorted(rows.weights[order].cumsum(), np.arange(1, BANDS) / BANDS * rows.weights.sum())
    return [band for band in np.split(order, ends) if len(band)]


def _highest(likelihoods: Array, counts: Array) -> float:
    weights = best_weights(likelihoods, counts / counts.sum(), SETTLED / counts.sum(), in_order=True)
    return float(counts @ np.log(weights @ likelihoods))
