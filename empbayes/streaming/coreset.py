"""The coreset: a bounded set of weighted rows that approximates all of them, built a piece at a time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from empbayes.data import Accuracy, compress, sampled
from empbayes.data.collapsing import collapsed
from empbayes.data.rows import Rows, joined
from empbayes.kernels import Kernel
from empbayes.kernels.capabilities import known_locations
from empbayes.numerics.cells import cell_coordinates, cell_labels, typical

MOST_ROWS = 50_000  # bounds the memory and the work of a coreset, however many rows are streamed


class Coreset(NamedTuple):
    rows: Rows
    is_sample: bool = False  # whether it was sampled, so that some rows have no representative nearby


def coreset_of(kernel: Kernel, rows: Rows, seed: int) -> Coreset:
    """Bin rows that have centres and widths, and then sample the bins if they are still too many."""
    if rows.located and (binned := compress(rows, Accuracy.COARSE, kernel)) is not None:
        rows = replace(binned, located=known_locations(kernel, binned))
    if len(rows) <= MOST_ROWS:
        return Coreset(rows)
    return Coreset(_sampled(rows, np.random.default_rng([seed, len(rows)])), is_sample=True)


def merged(kernel: Kernel, parts: Sequence[Coreset], seed: int) -> Coreset:
    """Each binning adds its error, so bins are binned again only when they have become too many."""
    rows = joined([part.rows for part in parts])
    whole = Coreset(rows) if len(rows) <= MOST_ROWS else coreset_of(kernel, rows, seed)
    return Coreset(whole.rows, any(part.is_sample for part in (whole, *parts)))


def distinct(rows: Rows) -> Rows:
    """Collapse the repeats that counts leave across pieces. Centres and widths are found again later."""
    return collapsed(replace(rows, located=None))


def _sampled(rows: Rows, rng: np.random.Generator) -> Rows:
    """Most draws go evenly to the occupied cells, so that a lone row is always kept."""
    needs = rows.weights
    if rows.located:
        for size in 1.5 ** np.arange(20):
            labels = cell_labels(cell_coordinates(rows.centres, rows.widths, typical(rows.widths), size))
            if labels.max() < MOST_ROWS // 2:
                break
        needs = rows.weights / np.bincount(labels, rows.weights)[labels]
    return sampled(rows, needs, MOST_ROWS, rng.random(len(rows)))
