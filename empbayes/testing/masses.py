"""Where a density over one number has its mass, found with no knowledge of its place or scale."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from empbayes._base.arrays import Array

OFFSETS = np.outer([-1, 1], np.append(0, np.logspace(-30, 30, 6001))).ravel()
CELL_ERROR = 1e-5
MAX_CELLS = 1_000_000
MAX_COUNT = 1 << 24


class Masses(NamedTuple):
    points: Array
    tops: Array  # the upper end of each point's cell
    mass: Array

    @property
    def total(self) -> float:
        return float(self.mass.sum())

    def quantiles(self, levels: Array) -> Array:
        return self.points[np.searchsorted(self.mass.cumsum(), levels * self.total)]

    def distance(self, draws: Array) -> float:
        """Kolmogorov's, between the draws and this distribution."""
        below = np.searchsorted(np.sort(draws), self.tops, side="right") / len(draws)
        return float(np.abs(below - self.mass.cumsum() / self.total).max())


def summed(log_density: Callable[[Array], Array], accepts: Callable[[float], bool], inside: float) -> Masses:
    """Over the counts that are accepted, of which `inside` is one."""
    size = max(1024, 2 * int(min(abs(inside), MAX_COUNT)))
    while True:
        counts = _accepted(np.arange(size, dtype=np.float64), accepts, inside)
        mass = _exp(log_density(counts))
        passed = mass[counts >= 0.75 * size].sum() < 1e-7 * mass.sum()  # the bulk is behind
        if passed or size >= MAX_COUNT or counts[-1] < size - 1 or mass.sum() > 2:
            return Masses(counts, counts, mass)
        size *= 4


def integrated(
    log_density: Callable[[Array], Array], accepts: Callable[[float], bool], anchors: Array
) -> Masses:
    """By the midpoint rule, on cells that widen away from the anchors. The first anchor is accepted."""
    edges = _accepted(np.unique(anchors[:, None] + OFFSETS), accepts, anchors[0])
    for _ in range(4):  # each round comes a hundred times closer to a peak that the cells are too wide for
        mode = edges[np.argmax(log_density(edges))]
        edges = np.union1d(edges, (mode + OFFSETS).clip(edges[0], edges[-1]))
    heights = _exp(log_density(edges))
    while True:
        middles, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
        # Splitting where the density changes closes in on peaks and jumps.
        rough = np.abs(np.diff(heights)) * widths > CELL_ERROR
        cells = np.flatnonzero(rough & (middles > edges[:-1]) & (middles < edges[1:]))
        if not len(cells) or len(edges) + len(cells) > MAX_CELLS:
            return Masses(middles, edges[1:], _exp(log_density(middles)) * widths)
        edges = np.insert(edges, cells + 1, middles[cells])
        heights = np.insert(heights, cells + 1, _exp(log_density(middles[cells])))


def _exp(values: Array) -> Array:
    """Capped, so that a density that blows up still has a total to report."""
    return np.exp(np.minimum(values, 200))


def _accepted(points: Array, accepts: Callable[[float], bool], inside: float) -> Array:
    """The run of sorted points around `inside` that are accepted, by bisection."""
    middle = min(int(np.searchsorted(points, inside)), len(points) - 1)
    ends = []
    for bad in (-1, len(points)):
        good = middle
        while abs(bad - good) > 1:
            trial = (good + bad) // 2
            good, bad = (trial, bad) if accepts(points[trial]) else (good, trial)
        ends.append(good)
    return points[ends[0] : ends[1] + 1]
