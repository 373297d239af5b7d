"""First values for the shared parameters, and the checks that they can be learned at all."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from empbayes._base.arrays import Array, Mask
from empbayes._base.errors import InputError
from empbayes.data import Rows
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.evaluator import Evaluator
from empbayes.kernels.locating import located, relocated
from empbayes.kernels.quadrature import MAX_DIMENSION
from empbayes.kernels.units import Units
from empbayes.numerics import Box, Link
from empbayes.units.joint import Joint, Maximum
from empbayes.units.mixture import Mixture, Slopes
from empbayes.units.model import UnitModel

MOST_UNITS = 2000  # for the one normal, which only has to bring the parameters near
ALIASED, VANISHED = 1e-11, 1e-4  # shares of information: left by the other terms, and left at the maximum
SHRINKING = (
    6.0  # how far a constrained parameter is moved along its logarithm, to see if the likelihood soars
)


class Start(NamedTuple):
    kernel: Units
    rows: Rows  # located at the kernel's free numbers
    normal: Maximum | None  # the best one normal, if theta has few enough coordinates for quadrature
    information: Array  # as `Quadratic.complete`, at the starting values


def moved(
    kernel: Units, rows: Rows, free: Array, drift: Array, box: Box, device: torch.device, smooth: bool = False
) -> tuple[Units, Rows]:
    """The kernel at other values of the free numbers, and the rows located there.

    `smooth` vouches for a kernel that does not say so itself.
    """
    start, kernel = rows.centres + drift @ (free - kernel.free), kernel.at(free)
    if kernel.smooth or smooth or len(box.low) > 1:
        return kernel, relocated(kernel, rows, start, box, device, None if kernel.smooth else rows.widths)
    return kernel, located(kernel, replace(rows, located=None), box, device)


def with_units(data: Dataset, kernel: Units, rows: Rows) -> Dataset:
    """The data under this kernel.

    Every unit is located: as in `rows` or, if it is not fitted, like the first.
    """
    places = np.zeros(len(data.rows), np.intp)
    places[rows.y.astype(np.intp)] = np.arange(len(rows))
    like = rows.take(places)
    return replace(
        data, kernel=kernel, rows=replace(data.rows, located=like.located, curvatures=like.curvatures)
    )


def started(
    model: UnitModel, kernel: Units, rows: Rows, box: Box, device: torch.device, rng: np.random.Generator
) -> Start:
    """Fit one atom, which ignores the units, and then one normal."""
    rows = located(kernel, rows, box, device)
    joint, one = Joint(kernel, rows, box, device), Mixture(np.ones(1), np.median(rows.centres, axis=0)[None])
    first = joint.maximised(one, kernel.free, 0, 0)
    _check_gradients(model, joint, first)
    _check_curved(model, joint, first)
    information = _check_identified(model, first)
    pooled = joint.maximised(one, kernel.free, 50, 1e-7 if _counts(model, kernel) else 0.01)
    check_finite(model, Start(kernel, rows, None, information), pooled)
    kernel, rows = moved(kernel, rows, pooled.free, joint.drift, box, device)
    _check_bounded(model, kernel, rows, box, device)
    if len(box.low) > MAX_DIMENSION:
        return Start(kernel, rows, None, information)
    few = rows if len(rows) <= MOST_UNITS else rows.take(np.sort(rng.choice(len(rows), MOST_UNITS, False)))
    joint = Joint(kernel, few, box, device)
    normal = joint.maximised(_one_normal(few, Link(box)), kernel.free, 30, 2e-3)
    drift = joint.drift * (not box.limits_anything)
    start = Start(*moved(kernel, rows, normal.free, drift, box, device), normal, information)
    check_finite(model, start, normal)
    return start


def _one_normal(rows: Rows, link: Link) -> Mixture:
    """About as wide as the units' own best values are spread."""
    centres, widths = link.bumps(rows.centres, rows.widths)
    middle, usual = np.median(centres, axis=0), np.median(widths, axis=0)
    lags = centres - middle
    lags /= np.maximum(np.abs(lags / (np.quantile(np.abs(lags), 0.9, axis=0) + usual)).max(axis=1) / 2, 1)[
        :, None
    ]
    cov = lags.T @ lags / len(lags) + np.diag(0.1 * usual**2)
    return Mixture(
        np.ones(1), middle[None], np.linalg.cholesky(cov)[None], np.sqrt(cov.diagonal() + usual**2)
    )


def _counts(model: UnitModel, kernel: Units) -> bool:
    """Whether y is a count, whose likelihood is bounded. Only then can a coefficient run off to infinity."""
    if kernel.kernel.discrete is not None:
        return kernel.kernel.discrete
    return not any(model.shared.bounded) and bool((kernel.observations.y % 1 == 0).all())


def _named(model: UnitModel, direction: Array) -> str:
    """The parameters that take part in a direction, which is in units of their own information."""
    names = [
        f'"{model.labels[k]}"' for k in np.flatnonzero(np.abs(direction) > 0.2 * np.abs(direction).max())
    ]
    return " and ".join(names if len(names) < 6 else [*names[:4], f"{len(names) - 4} more"])


def _check_gradients(model: UnitModel, joint: Joint, at: Maximum) -> None:
    for k, name in list(enumerate(model.labels))[len(model.coefficients) :]:
        step = 1e-6 * (1e-3 + abs(at.free[k])) * np.eye(len(at.free))[k]
        rise = np.subtract(*(joint.log_likelihood(at.mixture, at.free + side * step) for side in (1, -1)))
        claimed = 2 * step[k] * at.slopes.gradient[k - len(at.free)]
        if abs(rise - claimed) > 0.05 * max(abs(rise), abs(claimed)) + 1e-12 * abs(at.value):
            raise InputError(
                f'No gradient reaches "{name}". The kernel must use it through torch, not NumPy.'
            )


def _check_curved(model: UnitModel, joint: Joint, at: Maximum) -> None:
    """Refuse a parameter that moves a kink, as a Laplace's location does: it has a slope but no curvature."""
    size = len(at.free)

    def straight(slopes: Slopes) -> Mask:
        return np.asarray((slopes.complete.diagonal()[-size:] == 0) & (slopes.squares[-size:] > 0))

    if (found := straight(at.slopes)).any():
        found &= straight(joint.slopes(at.mixture, at.free + 1e-3))
    if found.any():
        raise InputError(
            f"The log-likelihood is straight between kinks in {_named(model, found * 1.0)}, so it has no "
            'curvature to give an error. Use a smooth kernel, such as "student_t".'
        )


def _check_identified(model: UnitModel, at: Maximum) -> Array:
    """Returns the information that later checks compare with."""
    raw, apart = at.model.complete
    # A likelihood can be flat in one parameter until another has left its start, so its scores count too.
    squares = at.slopes.squares[-len(raw) :]
    scale = np.sqrt(np.maximum(np.abs(raw.diagonal()), 1e-3 * squares)) + 1e-150
    values, vectors = np.linalg.eigh(apart / scale / scale[:, None])
    if abs(values[weakest := np.abs(values).argmin()]) < ALIASED:
        raise InputError(
            f"The data cannot identify {_named(model, vectors[:, weakest])}: some change there leaves "
            "the likelihood as it is, or is undone by a shift of theta. Leave out a term."
        )
    return np.asarray((vectors * np.abs(values)) @ vectors.T * scale * scale[:, None])


def _check_bounded(model: UnitModel, kernel: Units, rows: Rows, box: Box, device: torch.device) -> None:
    """Refuse a scale that can shrink to nothing, since each unit's own theta fits it exactly."""
    first = len(model.coefficients)
    few = rows.take(np.argsort(-kernel.sizes(rows), kind="stable")[:200])
    for k in first + np.flatnonzero(model.shared.bounded) if not kernel.kernel.discrete else ():
        for side in (-1, 1):
            if _soars(kernel, few, side * SHRINKING / 2 * np.eye(len(kernel.free))[k], box, device):
                raise InputError(
                    f'The likelihood has no maximum in "{model.labels[k]}": theta alone fits each '
                    "unit exactly, as with one observation a unit. Give its value, or more observations."
                )


def _soars(kernel: Units, rows: Rows, step: Array, box: Box, device: torch.device) -> bool:
    """Whether the units' highest log-likelihoods still rise steadily between one such step and two."""
    peaks = []
    try:
        for _ in range(2):
            kernel, rows = moved(
                kernel, rows, kernel.free + step, np.zeros((len(box.low), len(step))), box, device
            )
            peaks.append(Evaluator(kernel, rows, device).total(rows.centres[None]).mean())
    except InputError:  # so far out, the likelihoods may be too flat to locate
        return False
    return bool(peaks[1] - peaks[0] > SHRINKING / 8)


def check_finite(model: UnitModel, start: Start, found: Maximum) -> None:
    """Refuse coefficients that ran off to infinity, where their information vanishes."""
    unbounded = np.flatnonzero(~start.kernel.bounded)
    if not len(unbounded) or not _counts(model, start.kernel):
        return
    before, after = (
        part[np.ix_(unbounded, unbounded)] for part in (start.information, found.model.complete[1])
    )
    whiten = np.linalg.inv(np.linalg.cholesky(before))
    values, vectors = np.linalg.eigh(whiten @ after @ whiten.T)
    if abs(values[weakest := np.abs(values).argmin()]) < VANISHED * np.abs(values).max(initial=1):
        direction = np.zeros(len(model.free))
        direction[unbounded] = (whiten.T @ vectors[:, weakest]) * np.sqrt(before.diagonal())
        raise InputError(
            f"The likelihood has no maximum in {_named(model, direction)}: it keeps rising toward "
            "infinity, as when a term separates the outcomes. Leave out that term, or pool its rare levels."
        )
