"""Learn how side information moves each coordinate, from several starts."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from empbayes._base.arrays import Array, Index, Mask
from empbayes._base.progress import Bar
from empbayes.denoising.covariates.noise_use import NoiseUse
from empbayes.denoising.covariates.working_model import LOCATION, ODDS, SCALE, Observed, WorkingModel
from empbayes.denoising.work import Work
from empbayes.kernels.building import as_kernel
from empbayes.kernels.capabilities import Separable
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.general import likelihood_of
from empbayes.kernels.locating import located
from empbayes.numerics.cells import typical
from empbayes.numerics.link import Link
from empbayes.priors.terms import NOISE, Curve, Design, Terms, encodings

MOST_ROWS, ROWS_A_LEVEL = 30_000, 100
TELLING = 3.5  # a row this many spreads from the middle is always in the sample
FEWEST_FOR_A_SHAPE = 50
ANCHOR_CREDIT = 3.0  # nats, at most


class Coordinate(NamedTuple):
    """For one coordinate."""

    seen: Mask  # the rows that have it
    design: Design
    free: WorkingModel  # without an anchor
    best: WorkingModel  # which may have one


def observed(
    data: Dataset, link: Link, device: torch.device, copies: float = 1.0
) -> Iterator[tuple[Mask, Observed]]:
    """Each coordinate's likelihoods, and the rows that have it. Weights have been divided by `copies`."""
    count, dimension = len(data.rows), len(link.bounded)
    whole = None
    if dimension > 1 and not isinstance(data.kernel, Separable):
        # Normal approximations stand in for the coordinates here. The prior is then learned exactly.
        rows = located(data.kernel, data.rows, link.box, device)
        centres, widths = link.bumps(link.box.clip(rows.centres), rows.widths)
        whole = Dataset.check(as_kernel("normal"), centres, rows.weights, {"se": widths})
    for axis, part in enumerate((whole or data).coordinates()):
        own = Link.identity(1) if whole else link.coordinate(axis)
        rows = located(part.kernel, part.select(part.noisy), own.box, device)
        left_out = np.minimum(rows.weights * copies, 1)  # a weight of 3 is three rows, of which two stay in
        yield (
            np.broadcast_to(part.noisy, count),
            Observed(likelihood_of(part.kernel, rows, device), own, rows.weights, left_out),
        )


def sample(data: Dataset, link: Link, work: Work) -> tuple[Index, Dataset]:
    """Enough rows to fix the trends, with all of each small group and rare coordinate, and every outlier."""
    rows = np.flatnonzero(data.fitted)
    if len(rows) <= MOST_ROWS:
        return rows, data.take(rows)
    data = data.take(rows)
    chance = np.full(len(rows), MOST_ROWS / len(rows))
    for part in data.coordinates() if isinstance(data.kernel, Separable) else ():
        chance = np.maximum(chance, part.noisy * MOST_ROWS / max(int(part.noisy.sum()), 1))
    for column in data.covariates.columns if data.covariates else ():
        if column.labels is not None:
            codes = column.values.astype(np.intp)
            chance = np.maximum(chance, ROWS_A_LEVEL / np.bincount(codes)[codes])
    own = located(data.kernel, data.rows, link.box, work.device)
    distances = np.abs(own.centres - typical(own.centres))
    telling = (distances > TELLING * np.hypot(own.widths, typical(distances))).any(axis=1) | (
        distances > 0
    ).all(axis=1) * (typical(distances) == 0).all()
    telling &= work.rng.random(len(rows)) * telling.sum() < MOST_ROWS
    taken = np.flatnonzero(telling | (work.rng.random(len(rows)) < chance))
    # Rows taken for their y must not count for more than the others.
    weights = (data.rows.weights * np.where(telling, chance.clip(max=1), 1))[taken]
    some = data.take(taken)
    return rows[taken], replace(some, rows=replace(some.rows, weights=weights))


def fit_coordinates(
    data: Dataset, link: Link, null: Array | None, use_noise: NoiseUse, work: Work, copies: float
) -> list[Coordinate]:
    precisions, found = data.precisions(), []
    known = encodings(data.covariates) if data.covariates else ()
    for axis, (seen, rows) in enumerate(observed(data, link, work.device, copies)):
        own = precisions[seen, axis]
        terms = Terms(known, None if use_noise is NoiseUse.NEVER else Curve.learn(NOISE, np.log(own)))
        design = terms.design(data.covariates and data.covariates.take(np.flatnonzero(seen)), own)
        at = None if null is None else float(link.inverse(null)[axis])

        started = partial(_started, rows, at, terms, design, use_noise, work.bar)
        models = [_refined(started(LOCATION, SCALE), len(link.bounded))]
        if at is not None and len(link.bounded) == 1 and rows.weights.sum() >= FEWEST_FOR_A_SHAPE:
            starts = started(ODDS, SCALE, LOCATION), started(SCALE, ODDS, LOCATION)
            models.append(_refined(max(starts, key=lambda model: model.log_likelihood), 1))
        best = max(models, key=_credited) if models[1:] else models[0]
        found.append(Coordinate(seen, design, models[0], best))
    return found


def _started(
    rows: Observed, null: float | None, terms: Terms, design: Design, use: NoiseUse, bar: Bar, *order: int
) -> WorkingModel:
    """Under one normal, with the channels fitted in this order. Fitting the odds gives it an anchor."""
    bar.tick()
    model = WorkingModel(rows, null, ODDS in order)
    model.use(terms, design, use)
    if model.anchored or rows.link.bounded[0]:
        model.fit((), 12 if rows.link.bounded[0] else 4)  # for rare events, the level starts far too high
        model.fit(order[:1], 5)
    model.fit(order, 7)
    return model


def _credited(model: WorkingModel) -> float:
    """Where the rows cannot tell, an anchor is safer if it holds many of them, and else a needless risk."""
    return model.log_likelihood + ANCHOR_CREDIT * model.anchored * min(4 * model.null_share - 1, 1)


def _refined(model: WorkingModel, dimension: int) -> WorkingModel:
    """Under one normal the fit cannot miss a trend. Under the residuals' own shape it is then far sharper."""
    if len(model.rows.weights) >= FEWEST_FOR_A_SHAPE and (dimension == 1 or model.is_used):
        model.split()
        model.fit((), 3)
        model.fit((ODDS, SCALE, LOCATION) if model.anchored else (LOCATION, SCALE), 16)
    return model
