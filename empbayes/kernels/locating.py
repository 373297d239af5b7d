"""Find each row's best theta, and the width of its likelihood, from the log-density alone."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from empbayes._base.arrays import Array, Mask
from empbayes._base.errors import InputError
from empbayes._base.threads import in_parallel
from empbayes.data import Rows
from empbayes.kernels.capabilities import Starts, known_locations
from empbayes.kernels.curvature import Modes, modes
from empbayes.kernels.evaluator import Evaluator, KernelFault
from empbayes.numerics import Box, typical

if TYPE_CHECKING:
    from empbayes.kernels.base import Kernel

CHUNK = 8192
SWEEPS = 3  # the most rounds of coordinate ascent for a vector theta, before Newton's method takes over
MAX_RUNGS = 100_000
# Trial distances from zero or a bound: half decades near one, and coarser out to any physical unit.
RUNGS = 10.0 ** np.unique(
    np.concatenate([np.arange(-4, 4, 0.5), np.arange(-12, 12, 1.0), np.arange(-60, 61, 4.0)])
)
REPEATS, RIVAL = 7, 30.0  # so many peaks within so many nats of the best make a likelihood periodic
FLAT, TIE = 1e-9, 1e-13  # differences in log-likelihood that count as flat, and as rounding
ASK_BOUNDS = "Give bounds=(low, high) for theta."

Profile = Callable[[Array], Array]  # (points, 1 or rows) values of one coordinate, to (points, rows)


def located(kernel: Kernel, rows: Rows, box: Box, device: torch.device) -> Rows:
    """The rows with their centres and widths: the kernel's own, or else from a search within the box."""
    if known := known_locations(kernel, rows):
        return replace(rows, located=known)
    if isinstance(kernel, Starts) and (start := kernel.start(rows)) is not None:
        return relocated(kernel, rows, start, box, device)
    centres, widths = _searched(kernel, rows, box, device)
    if centres.shape[1] > 1:
        # A search along the axes crawls where they are correlated. Without autograd it is all that there is.
        with suppress(RuntimeError):
            return relocated(kernel, rows, centres, box, device, widths)
    return replace(rows, located=(centres, widths))


def relocated(
    kernel: Kernel, rows: Rows, start: Array, box: Box, device: torch.device, widths: Array | None = None
) -> Rows:
    """`located` by Newton's method, from a start for each row."""
    chunks = np.array_split(np.arange(len(rows)), -(-len(rows) // CHUNK))

    def work(index: int) -> Modes:
        some = chunks[index]
        evaluator = Evaluator(kernel, rows.take(some), device)
        return modes(evaluator, start[some], box, None if widths is None else widths[some])

    found = Modes(*map(np.concatenate, zip(*in_parallel(work, len(chunks)), strict=True)))
    spans = box.high - box.low
    widest = np.minimum(kernel.resolution or np.inf, spans)
    widths = np.minimum(found.widths, widest)
    return replace(
        rows, located=(found.centres, widths), curvatures=found.curvatures if start.shape[1] > 1 else None
    )


def _searched(kernel: Kernel, rows: Rows, box: Box, device: torch.device) -> tuple[Array, Array]:
    def work(index: int) -> tuple[Array, Array]:
        return _locate(kernel, rows.take(slice(index * CHUNK, (index + 1) * CHUNK)), box, device)

    centres, widths = map(np.concatenate, zip(*in_parallel(work, -(-len(rows) // CHUNK)), strict=True))
    for column, width in zip(centres.T, widths.T, strict=True):
        flat = np.isinf(width)
        if flat.all():
            raise InputError(
                "No row's likelihood changes with theta, at any value tried. If the kernel has fine detail, "
                f"set its resolution. {ASK_BOUNDS}"
            )
        column[flat], width[flat] = typical(column[~flat]), width[~flat].max()
    return centres, np.minimum(widths, kernel.resolution or np.inf)


def profile(evaluator: Evaluator, centres: Array, coordinate: int) -> Profile:
    """The log-likelihood along one coordinate, with the others at each row's centre."""

    def along(values: Array) -> Array:
        theta = values[:, :, None]
        if centres.shape[1] > 1:
            theta = np.where(np.arange(centres.shape[1]) == coordinate, theta, centres)
        try:
            # Far out a density may overflow into NaN. Where that matters, the passes refuse it.
            return evaluator.varying(theta).nan_to_num_(-math.inf, math.inf, -math.inf).cpu().numpy()
        except InputError:  # or its parameters may round into invalid ones
            far = np.abs(values) > 1e6 * (np.abs(centres[:, coordinate]).max() + 1)
            if not far.any():
                raise
            return np.where(far, -np.inf, along(np.where(far, centres[:, coordinate], values)))

    return along


def _locate(kernel: Kernel, rows: Rows, box: Box, device: torch.device) -> tuple[Array, Array]:
    evaluator, dimension = Evaluator(kernel, rows, device), len(box.low)
    guess = rows.y.reshape(len(rows), -1)
    guess = guess if guess.shape[1] == dimension else np.tile(guess.mean(axis=1, keepdims=True), dimension)
    low, high = np.where(np.isinf(box.low), np.minimum(box.high - 2, -1), box.low), box.high
    inside = (low + np.where(np.isinf(high), low + 2, high)) / 2
    centres, widths = np.where((guess > box.low) & (guess < high), guess, inside), np.empty(guess.shape)
    ladders = [_ladder(*walls, kernel.resolution) for walls in zip(box.low, high, strict=True)]
    for _ in range(SWEEPS if dimension > 1 else 1):
        before = centres.copy()
        for axis, ladder in enumerate(ladders):
            along, walls = profile(evaluator, centres, axis), (box.low[axis], high[axis])
            centres[:, axis], best, endless, faults = _maximise(along, ladder, centres[:, axis], walls)
            if np.isinf(best).any():
                evaluator.refuse_nan(evaluator.varying(centres[None]), centres[None])
            for (fault, advice), bad in faults.items():
                for row in np.flatnonzero(bad)[:1]:
                    raise KernelFault(rows.take(slice(row, row + 1)), fault, advice)
            widths[:, axis] = _width(along, centres[:, axis], best, walls)
            if endless.any():
                edge, width = _edge(along, ladder, best, endless)
                centres[endless != 0, axis], widths[endless != 0, axis] = (
                    edge[endless != 0],
                    width[endless != 0],
                )
        if (np.abs(centres - before) < 0.01 * widths).all():
            break
    return centres, widths


def _ladder(low: float, high: float, resolution: float | None) -> Array:
    """Trial points at every scale from zero and from each bound, and evenly spaced between two bounds."""
    parts = [RUNGS, -RUNGS, low + RUNGS, high - RUNGS, np.array([0, low, high])]
    if math.isfinite(high - low):
        count = 64 if resolution is None else max((high - low) / resolution, 64)
        if count > MAX_RUNGS:
            raise InputError(
                f"The bounds span over {MAX_RUNGS:,} times the kernel's resolution. Narrow them."
            )
        parts.append(np.linspace(low, high, int(count) + 1))
    points = np.concatenate(parts)
    return np.unique(points[np.isfinite(points) & (points >= low) & (points <= high)])


def _maximise(
    along: Profile, ladder: Array, guess: Array, walls: tuple[float, float]
) -> tuple[Array, Array, Array, dict[tuple[str, str], Mask]]:
    """Refine the best trial point or guess by golden-section search. On a plateau, take the upper end.

    The third result is zero unless a row's best theta is infinite. It is then how far the log-likelihood
    falls from there, with the sign of that infinity.
    """
    best, centre = along(guess[None])[0], guess.copy()
    ends = along(ladder[[0, -1], None])
    worst, peaks, recent = best.copy(), np.full((REPEATS, len(best)), -np.inf), ends[:0]
    for start in range(0, len(ladder), 32):
        values = along(ladder[start : start + 32, None])
        top = values.max(axis=0)
        rung = ladder[start + len(values) - 1 - (values[::-1] >= top - TIE).argmax(axis=0)]
        centre = np.where((top > best + TIE) | ((top > best - TIE) & (rung > centre)), rung, centre)
        best, worst = np.maximum(best, top), np.minimum(worst, values.min(axis=0))
        recent = np.concatenate([recent[-2:], values])
        is_peak = recent[1:-1] > np.maximum(recent[2:], recent[:-2]) + 1e-3
        peaks = np.sort(np.concatenate([peaks, np.where(is_peak, recent[1:-1], -np.inf)]), axis=0)[-REPEATS:]

    left = ladder[np.maximum(np.searchsorted(ladder, centre) - 1, 0)]
    right = ladder[np.minimum(np.searchsorted(ladder, centre, "right"), len(ladder) - 1)]
    at_left, at_right = along(np.stack([left, right]))
    for _ in range(300):
        level = np.minimum(at_left, at_right) >= best - FLAT
        if (level | (right - left <= 4 * np.spacing(np.abs(centre)))).all():
            break
        upward = right - centre > centre - left
        probe = centre + 0.382 * (np.where(upward, right, left) - centre)
        value = along(probe[None])[0]
        better = value > best + np.where(upward, -TIE, TIE)
        edge, at_edge = np.where(better, centre, probe), np.where(better, best, value)
        moves_left = better == upward
        left, at_left = np.where(moves_left, edge, left), np.where(moves_left, at_edge, at_left)
        right, at_right = np.where(moves_left, right, edge), np.where(moves_left, at_right, at_edge)
        centre, best = np.where(better, probe, centre), np.maximum(value, best)

    informative, open_ends = worst < best - FLAT, np.isinf(walls)
    # A likelihood that still rises steeply in the last step to a bound has no maximum there.
    soaring = (ends > along(ladder[[1, -2], None]) + 10) & (ends >= best)
    repeats = peaks[0] > best - RIVAL
    faults = {
        (
            "is impossible at every theta tried",
            f"Check the row, or set the kernel's resolution. {ASK_BOUNDS}",
        ): best == -np.inf,
        ("has a likelihood that grows without limit", ASK_BOUNDS): (best == np.inf) | soaring.any(axis=0),
        ("has a likelihood that repeats as theta grows", ASK_BOUNDS): repeats & open_ends.any(),
    }
    below, above = informative & open_ends[:, None] & (ends >= best - FLAT)
    fall = np.subtract(best, worst, out=np.zeros(len(best)), where=informative)
    return centre, best, np.where(above, fall, np.where(below, -fall, 0)), faults


def _edge(along: Profile, ladder: Array, best: Array, endless: Array) -> tuple[Array, Array]:
    """For a likelihood that is highest at infinity: the mode and width of a normal that falls like it."""
    falls = np.minimum(0.8 * np.abs(endless), 2) * np.array([[1 / 16], [1]])  # at a half and at two widths
    places = np.arange(len(ladder), dtype=np.float64)
    flat = np.where(endless > 0, places[-1], 0) * np.ones((2, 1))
    steep = places[-1] - flat
    for _ in range(45):
        middle = (flat + steep) / 2
        fallen = along(np.interp(middle, places, ladder)) < best - falls
        flat, steep = np.where(fallen, flat, middle), np.where(fallen, middle, steep)
    near, far = np.interp(flat, places, ladder)
    width = np.abs(near - far) / 1.5
    # A jump has no width.
    return near, np.where(width > 1e-6 * np.abs(near), width, np.abs(near) + (near == 0))


def _width(along: Profile, centre: Array, best: Array, walls: tuple[float, float]) -> Array:
    """The distance over which the log-likelihood falls by ½, by bisection. Infinite for a flat row."""
    sides = np.array([[-1.0], [1.0]])
    low, high = np.full((2, len(centre)), -230.0), np.full((2, len(centre)), 230.0)
    for _ in range(13):
        middle = (low + high) / 2
        fallen = along(np.clip(centre + sides * np.exp(middle), *walls)) < best - 0.5
        low, high = np.where(fallen, low, middle), np.where(fallen, middle, high)
    near, far = np.sort(np.where(high < 230, np.exp(high), np.inf), axis=0)
    # One side falls at once where the likelihood jumps, and then the other gives its scale.
    jumps = near < 1e-6 * np.where(np.isinf(far), np.abs(centre), far)
    return np.asarray(np.where(jumps & np.isfinite(far), far / 2, near).clip(max=walls[1] - walls[0]))
