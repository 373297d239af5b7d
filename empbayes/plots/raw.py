"""Each row's best theta on its own, which the plots call its raw value.

The solver's centres will not do: it gives a finite one to a row whose best theta is infinite.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch

from empbayes._base.arrays import Array, Mask
from empbayes.data import Rows
from empbayes.kernels import Kernel
from empbayes.kernels.capabilities import Locates
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.evaluator import Evaluator
from empbayes.kernels.locating import located
from empbayes.kernels.projected import Projected
from empbayes.kernels.selection.base import Selected
from empbayes.kernels.units import Units
from empbayes.numerics import Box
from empbayes.plots.replicas import observed

CPU = torch.device("cpu")
STEPS, SETTLED = 40, 1e-10  # of Newton's method, and the nats that a last step promises
LONGEST, FAR = 3.0, 10.0  # in widths: a step, and where a peak must have fallen
FALL = 1e-3  # nats


class Estimates(NamedTuple):
    """Each array is (rows, d)."""

    values: Array  # NaN for a row that has none
    widths: Array  # of the likelihood
    centres: Array  # as `values`, but where the likelihood levels off if it has no peak

    @property
    def peakless(self) -> Mask:
        return np.asarray((np.isnan(self.values) & ~np.isnan(self.centres)).any(axis=1))

    def reach(self) -> Array:
        """(2, d): the range beyond which these rows can hardly tell a value from infinity."""
        some = ~np.isnan(self.values).any(axis=1)
        places, widths = (self.values[some], self.widths[some]) if some.any() else (self.centres, self.widths)
        low, high = np.nanquantile(places, [0.005, 0.995], axis=0)
        margin = (high - low) / 2 + 3 * np.nanmedian(widths, axis=0)
        return np.array([low - margin, high + margin])


def estimates(data: Dataset, box: Box) -> Estimates:
    """`box` holds the bounds that the prior was learned within."""
    shape = len(data.rows), int(np.prod(data.theta_shape))
    values, widths, centres = np.full((3, *shape), np.nan)
    if data.noisy.any():
        kernel, rows = data.kernel, data.select(data.noisy)
        if isinstance(kernel, Selected):
            rows, kernel = kernel.unselected(rows), kernel.kernel
        is_known = isinstance(kernel, Locates) and kernel.locate(rows) is not None
        rows = located(kernel, rows, box, CPU)
        centres[data.noisy], widths[data.noisy] = rows.centres, rows.widths
        values[data.noisy] = rows.centres if is_known else _peaks(kernel, rows, box)
    if not isinstance(data.kernel, Units | Projected) and (y := observed(data)).shape == shape:
        values[np.isnan(y)] = centres[np.isnan(y)] = np.nan
    if data.known is not None:
        values = np.where(np.isnan(data.known), values, data.known)
    return Estimates(values, widths, centres)


def _peaks(kernel: Kernel, rows: Rows, box: Box) -> Array:
    """NaN where the likelihood does not fall away on every side, short of an end of the kernel's support."""
    evaluator, best = Evaluator(kernel, rows, CPU), rows.centres.copy()
    directions = np.tile(np.eye(best.shape[1]), (len(best), 1, 1))
    with suppress(RuntimeError):  # a kernel may be beyond autograd
        best, directions = _climbed(evaluator, best, rows.widths, box)
    moves = FAR * directions.transpose(2, 0, 1) * rows.widths
    travel = best - rows.centres
    onward = np.where((np.abs(travel) > FAR * rows.widths).any(axis=1, keepdims=True), travel, moves[0])
    probes = box.clip(best + np.concatenate([moves, -moves, onward[None]]))
    at_end = ((probes <= evaluator.support.low) | (probes >= evaluator.support.high)).any(axis=2)
    level = _heights(evaluator, probes) > _heights(evaluator, best[None]) - FALL
    return np.where((level & ~at_end).any(axis=0)[:, None], np.nan, best)


def _heights(evaluator: Evaluator, theta: Array) -> Array:
    return evaluator.varying(theta).nan_to_num(-np.inf, np.inf, -np.inf).numpy()


def _climbed(evaluator: Evaluator, start: Array, widths: Array, box: Box) -> tuple[Array, Array]:
    """Where Newton's method ends, and the principal axes of the curvature there, in widths."""
    best, longest, dimension = start, np.full(len(start), LONGEST), start.shape[1]
    for _ in range(STEPS):
        table = evaluator.by_row(best)
        score, curvature = np.split(np.nan_to_num(table[:, 1:], posinf=0, neginf=0), [dimension], axis=1)
        curvature = curvature.reshape(len(best), -1, dimension) * widths[:, None] * widths[:, :, None]
        sizes, axes = np.linalg.eigh(curvature)
        along = np.vecmat(score * widths, axes)
        steps = along / (np.abs(sizes) + 1e-12)
        steps *= np.minimum(longest / (np.linalg.norm(steps, axis=1) + 1e-300), 1)[:, None]
        if (np.vecdot(steps, along) < SETTLED).all():
            break
        trial = box.toward(best, np.matvec(axes, steps) * widths)
        better = _heights(evaluator, trial[None])[0] > table[:, 0]
        best, longest = np.where(better[:, None], trial, best), np.where(better, 2 * longest, longest / 8)
    return best, axes
