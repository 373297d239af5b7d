"""Decide by held-out likelihood whether the prior depends on side information, and learn it if so."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from empbayes._base.arrays import Array, Index
from empbayes.data import Rows
from empbayes.denoising.covariates.gate import linked
from empbayes.denoising.covariates.offers import Offer, offers
from empbayes.denoising.covariates.trend import Looks
from empbayes.denoising.cross_validation import ENOUGH_SCORED, Candidate, Score, cross_validate
from empbayes.denoising.family import PriorFamily
from empbayes.denoising.work import Work
from empbayes.kernels.dataset import Dataset
from empbayes.priors import ShiftedPrior
from empbayes.priors.conditional import ConditionalPrior, values_and_errors
from empbayes.priors.posteriors import UnderPrior

PLAIN = "one prior for all"
GATE_ROWS = 4000
FEWEST_ROWS = 10
# A row that moved its own prior by less than this many scales is treated as a new one, as `apply` would.
HARMLESS = 0.15


class Conditioned(NamedTuple):
    prior: ConditionalPrior
    own: ShiftedPrior  # of the fitted rows
    choice: str
    scores: tuple[Score, ...]  # the family's own, on the standardised rows


class _Entry(NamedTuple):
    """A contender: the rows as looks at tau."""

    data: Dataset
    null: Array | None
    log_stretch: Array


def conditioned(
    family: PriorFamily,
    plain: PriorFamily,
    data: Dataset,
    null: Array | None,
    use_noise: bool | None,
    work: Work,
) -> tuple[Conditioned | None, tuple[Score, ...]]:
    """None if one prior serves all rows as well. `plain` is what `family` chose for the rows as given."""
    varies = "se" in data.rows.columns and len(data.rows.columns["se"]) > 1
    noise = use_noise is True or (use_noise is None and varies)
    if not (noise or data.covariates) or data.fitted.sum() < (3 if use_noise else FEWEST_ROWS):
        return None, ()
    if not (use_noise or data.covariates or linked(_some(data, work.rng))):
        return None, ()
    found = {offer.name: offer for offer in offers(data, noise, bool(use_noise), null, work.rng)}
    if not found:
        return None, ()
    # Every row in the race is scored under trends that were learned without it.
    sample = data.take(next(iter(found.values())).rows)
    entries = {name: _entry(sample, offer) for name, offer in found.items()}
    if not (use_noise and any(offer.trends.uses_noise for offer in found.values())):
        entries = {PLAIN: _Entry(sample, null, np.zeros(len(sample.rows)))} | entries
    candidates = {name: _candidate(plain, entry, work) for name, entry in entries.items()}
    enough = len(sample.rows) if data.theta_shape == () else ENOUGH_SCORED
    scores = cross_validate(candidates, sample.rows.weights, work.rng, enough_rows=enough)
    best = scores[0].name
    result = None if best == PLAIN else _learned(family, found[best], entries[best], data, work)
    return result, scores if len(scores) > 1 else ()


def _some(data: Dataset, rng: np.random.Generator) -> list[Looks]:
    rows = np.flatnonzero(data.fitted)
    few = data.take(rows if len(rows) <= GATE_ROWS else rng.choice(rows, GATE_ROWS, replace=False))
    y, se = values_and_errors(few)
    seen = np.isfinite(se)
    return [Looks(y[at, axis], se[at, axis], few.rows.weights[at]) for axis, at in enumerate(seen.T)]


def _entry(data: Dataset, offer: Offer) -> _Entry:
    location, scale = offer.left_out
    log_stretch = (np.log(scale) * np.isfinite(values_and_errors(data)[1])).sum(axis=1)
    data = replace(data, rows=standardised(data.rows, location, scale))
    null = np.zeros(scale.shape[1]) if offer.keeps_null else None
    return _Entry(data, null, log_stretch)


def _candidate(family: PriorFamily, entry: _Entry, work: Work) -> Candidate:
    def held_out(train: Index, test: Index) -> Array | None:
        data = entry.data.take(train)
        if np.isinf(values_and_errors(data)[1]).all(axis=0).any():
            return None
        with work.survey(data, entry.null) as survey:
            prior = family.sketch(survey)
        return UnderPrior(prior, entry.data.take(test), work.device).log_marginal() - entry.log_stretch[test]

    return held_out


def _learned(family: PriorFamily, offer: Offer, entry: _Entry, data: Dataset, work: Work) -> Conditioned:
    as_new = offer.trends.predict(values_and_errors(data)[1], data.covariates)
    left_out = as_new.copy()
    left_out[:, offer.rows] = offer.left_out
    with work.survey(replace(data, rows=standardised(data.rows, *left_out)), entry.null) as survey:
        chosen, scores = family.selected(survey)
        base, choice = chosen.learn(survey)
    base = base.learned_under(base.kernel, None, True)
    moved = (np.abs(left_out - as_new) > HARMLESS * left_out[1]).any(axis=0)
    own = ShiftedPrior(base, *np.where(moved, left_out, as_new))
    parts = [
        f"{part} from {_listed(names)}"
        for part, names in zip(("location", "scale"), offer.trends.uses, strict=True)
        if names
    ]
    choice = f"{choice}; {'; '.join(parts)}"
    return Conditioned(ConditionalPrior(base, offer.trends), own, choice, scores)


def _listed(names: tuple[str, ...]) -> str:
    shown = [f"covariate {name}" if name.isdigit() else name for name in names]
    return ", ".join(shown if len(shown) < 6 else [*shown[:4], f"{len(shown) - 4} more"])


def standardised(rows: Rows, location: Array, scale: Array) -> Rows:
    """The same rows as looks at tau. Their noise must be additive, with its size in `se`."""
    columns = dict(rows.columns)
    if "se" in columns:
        columns["se"] = columns["se"] / (scale if columns["se"].ndim == 2 else scale[:, 0])
    for axis in range(0 if "se" in columns else scale.shape[1]):  # one kernel for each coordinate
        columns[f"{axis} y"] = (columns[f"{axis} y"] - location[:, axis]) / scale[:, axis]
        columns[f"{axis} se"] = columns[f"{axis} se"] / scale[:, axis]
    y = ((rows.y.reshape(len(rows), -1) - location) / scale).reshape(rows.y.shape)
    return Rows(y, columns, rows.weights, None if rows.known is None else (rows.known - location) / scale)
