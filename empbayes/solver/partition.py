"""Cut rows into blocks. Where the data span many noise widths, a block holds neighbours."""

from itertools import pairwise

import numpy as np

from empbayes._base.arrays import Array, Index
from empbayes._base.threads import in_parallel
from empbayes.data import Rows
from empbayes.kernels import Kernel
from empbayes.kernels.capabilities import known_locations
from empbayes.numerics import cell_labels, typical

SMALL_BLOCK, LARGE_BLOCK, LARGEST_BLOCK = 2048, 8192, 16384  # rows; small blocks skip more but cost more
COMPACT_SPAN, COMPACT_VOLUME = 60.0, 300.0  # in noise widths; within them most atoms matter to every row
# With this many rows in a plane, blocks hold classes of errors within this ratio, for the Gauss transform.
FEWEST_FOR_CLASSES, CLASS_RATIO, CLASS_BLOCK = 40_000, 1.6, 16384
RUN, RARE = 2048, 256  # the most rows in a part of a block, and the fewest in a class
RADIUS = 6.0, 3.0  # how many of its own widths a row reaches: an exact row, then a rough one


def partition(kernel: Kernel, rows: Rows, rough: bool = False) -> tuple[list[Index | slice], bool]:
    """The members of each block, and whether they are neighbours.

    Blocks depend on the rows alone, so results do not vary with the machine. `rough` rows serve mainly
    for Gram matrices, which want blocks as compact as can be.
    """
    if (each := kernel.numbers_in_a_row(rows) // rows.y[0].size) > 1:  # units, with that many observations
        step = max(LARGE_BLOCK // each, 1)
        return [slice(start, start + step) for start in range(0, len(rows), step)], False
    if len(rows) <= 2 * SMALL_BLOCK:
        return [slice(None)], False
    dimension = 1
    if located := known_locations(kernel, rows):
        centres, widths = (np.ascontiguousarray(part.T) / typical(located[1])[:, None] for part in located)
        spans, dimension = np.ptp(centres, axis=1), len(centres)
        if spans.max() > COMPACT_SPAN or np.log1p(spans).sum() > np.log(COMPACT_VOLUME):
            members = np.arange(len(rows))
            if not rough and widths.shape == (2, len(rows)) and len(rows) >= FEWEST_FOR_CLASSES:
                return _in_classes(centres, widths), True
            # Splitting on both ends of each row's range keeps noisy rows apart from precise ones.
            reach = RADIUS[rough] * widths
            positions = (
                centres if widths.shape[1] == 1 else np.concatenate([centres - reach, centres + reach])
            )
            bulk = np.ptp(np.quantile(centres[:, :: 1 + len(rows) // 1000], [0.05, 0.95], axis=1), axis=0)
            # If only a few rows lie far out, small blocks would skip little, and cost more to run.
            parts = 32 if np.log1p(bulk).sum() > np.log(COMPACT_VOLUME) else 3
            size = SMALL_BLOCK if rough else int(np.clip(len(rows) // parts, SMALL_BLOCK, LARGE_BLOCK))
            return list(_halved(positions, members, size)), True
    largest = max(LARGEST_BLOCK // dimension, SMALL_BLOCK)
    edges = np.linspace(0, len(rows), 2 * -(-len(rows) // (2 * largest)) + 1).astype(int)
    return [slice(start, stop) for start, stop in pairwise(edges)], False


def runs(rows: int, start: int = 0) -> list[slice]:
    """Split a block into runs of rows. In a block of one noise class, each run holds neighbours."""
    if rows <= RUN:
        return [slice(start, start + rows)]
    return runs(rows // 2, start) + runs(rows - rows // 2, start + rows // 2)


def _in_classes(centres: Array, widths: Array) -> list[Index | slice]:
    blocks = [part for each in _by_width(widths) for part in _halved(centres, each, CLASS_BLOCK)]
    return list(in_parallel(lambda index: np.concatenate(_halved(centres, blocks[index], RUN)), len(blocks)))


def _by_width(widths: Array) -> list[Index]:
    """Group rows by similar noise, pooling the rare classes. In a plane, such groups sum far faster."""
    labels = cell_labels(np.rint(np.log(widths.T) / np.log(CLASS_RATIO)))
    labels = np.where(np.bincount(labels)[labels] < RARE, 0, labels + 1)
    order = np.argsort(labels.astype(np.min_scalar_type(labels.max())), kind="stable")
    return [part for part in np.split(order, np.cumsum(np.bincount(labels))) if len(part)]


def _halved(positions: Array, members: Index, size: int) -> list[Index]:
    if len(members) <= size:
        return [members]
    sample = positions[:, members[:: len(members) // 256]]
    middle = len(members) // 2
    along = positions[int(sample.std(axis=1).argmax()), members]
    members = members[np.argpartition(along, middle)]
    return _halved(positions, members[:middle], size) + _halved(positions, members[middle:], size)
