"""Atoms on a regular grid, kept to where the theory says that they can lie."""

from dataclasses import replace

import numpy as np
from scipy.spatial import ConvexHull, QhullError

import empbayes as eb
from empbayes.data import Array, Mask
from empbayes.registry import check_count
from empbayes.solver import MAX_CANDIDATES, BlockPasses

LEAST_SIZE = {1: 300, 2: 32}  # the default points along each axis, by dimension
WIDEST_SPACING = 1.0  # in typical noise widths; a coarser grid could miss a row's likelihood
HULL_DIMENSIONS = (2, 3)  # on a line the hull is the box, and in more dimensions it has too many faces


class Grid(eb.AtomStrategy):
    """`size` points across the data in each coordinate; by default, at most a noise width apart."""

    def __init__(self, size: int | None = None) -> None:
        if size is not None:
            check_count("size", size, 2)
        self.size = size

    def candidates(self, problem: eb.Problem) -> Array:
        region, clip = problem.geometry.region(problem.rows, problem.box), problem.box.clip
        if self.size is None and not problem.kernel.is_location and len(problem.widths) > 1:
            return _following_the_noise(problem)
        low, high = problem.centres.min(axis=0), problem.centres.max(axis=0)
        overhang = problem.objective.overhang * problem.unit * (high > low)
        if region.beyond is not None:
            overhang = np.maximum(overhang, problem.unit - (high - low) / 2)
        low, high = clip(low - overhang), clip(high + overhang)
        needed = np.ceil((high - low) / (WIDEST_SPACING * problem.unit)) + 1
        sizes = np.where(high > low, self.size or np.maximum(needed, LEAST_SIZE.get(len(low), 2)), 1)
        step = np.where(sizes > 1, (high - low) / np.maximum(sizes - 1, 1), problem.unit)
        below = above = np.zeros(len(low))
        if region.beyond is not None:
            below = np.maximum(np.ceil((low - clip(region.beyond.low)) / step), 0)
            above = np.maximum(np.ceil((clip(region.beyond.high) - high) / step), 0)
        points = clip(_lattice(low - below * step, high + above * step, sizes + below + above))
        if region.beyond is not None:
            points = np.unique(points, axis=0)
            return points[((points >= low) & (points <= high)).all(axis=1) | _near_a_row(problem, points)]
        if region.within_hull and len(low) in HULL_DIMENSIONS and not overhang.any():
            return points[_near_hull((problem.centres - low) / step, (points - low) / step)]
        return points


def _following_the_noise(problem: eb.Problem) -> Array:
    """Where the noise grows with theta, as for counts, points are evenly spaced in noise widths."""
    lines = []
    for centres, widths in zip(problem.centres.T, problem.widths.T, strict=True):
        order = np.argsort(centres)
        steps = np.diff(centres[order]) / np.sqrt(widths[order][1:] * widths[order][:-1])
        lines.append((np.append(0, np.cumsum(steps)), centres[order]))
    lengths = np.array([distances[-1] for distances, _ in lines])
    sizes = np.maximum(np.ceil(lengths / WIDEST_SPACING) + 1, LEAST_SIZE.get(len(lines), 2))
    even = _lattice(0 * lengths, lengths, np.where(lengths > 0, sizes, 1))
    return np.unique(
        np.column_stack([np.interp(x, *line) for x, line in zip(even.T, lines, strict=True)]), axis=0
    )


def _lattice(low: Array, high: Array, sizes: Array) -> Array:
    if np.log(sizes).sum() > np.log(MAX_CANDIDATES) + 1e-9:
        raise eb.InputError(
            f"A grid of {' × '.join(f'{size:,.0f}' for size in sizes)} points is over the limit of "
            f'{MAX_CANDIDATES:,}. Use atoms="adaptive", which needs no grid.'
        )
    axes = [np.linspace(a, b, int(size)) for a, b, size in zip(low, high, sizes, strict=True)]
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def _near_hull(rows: Array, points: Array) -> Mask:
    """The corners of every unit cell that touches the rows' convex hull."""
    near = np.ones(len(points), bool)
    try:
        faces = ConvexHull(rows).equations
    except QhullError:  # too few rows, or all in one plane
        return near
    for *normal, offset in faces:
        near &= points @ normal + offset <= np.abs(normal).sum()
    return near


def _near_a_row(problem: eb.Problem, points: Array) -> Mask:
    """At an atom of the NPMLE, the rows' likelihoods over their peaks sum to one or more."""
    rows = replace(problem.rows, weights=np.ones(len(problem.rows)))
    passes = BlockPasses(problem.kernel, rows, problem.device)
    return passes.heights(points, passes.log_peak) * len(rows) > 0.1
