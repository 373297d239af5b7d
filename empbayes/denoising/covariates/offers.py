"""The ways in which a prior might depend on side information, each fitted to the rows."""

from typing import NamedTuple

import numpy as np

from empbayes._base.arrays import Array, Index
from empbayes.denoising.covariates.trend import Form, Looks, fit_trend
from empbayes.kernels.dataset import Dataset
from empbayes.priors.conditional import values_and_errors
from empbayes.priors.terms import NOISE, Curve, Terms, encodings
from empbayes.priors.trend import Trends

MOST_ROWS, ROWS_A_LEVEL = 30_000, 100


class Offer(NamedTuple):
    name: str
    trends: Trends
    keeps_null: bool  # whether the location is the null, so that tau may be exactly zero
    rows: Index  # those that the trends were fitted to
    left_out: Array  # (2, those rows, d): locations and scales, each learned without its own row


def offers(
    data: Dataset, noise: bool, forced: bool, null: Array | None, rng: np.random.Generator
) -> list[Offer]:
    """Simplest first, and only those that depend on something."""
    rows = _sample(data, rng)
    y, se = (part[rows] for part in values_and_errors(data))
    weights, covariates = data.rows.weights[rows], data.covariates

    def fitted(name: str, about: Array | None, stretches: bool, with_covariates: bool = True) -> Offer:
        table = covariates.take(rows) if covariates and with_covariates else None
        known = encodings(table) if table else ()
        trends, left_out = [], np.empty((2, *y.shape))
        for axis in range(y.shape[1]):
            seen = np.isfinite(se[:, axis])
            looks = Looks(y[seen, axis], se[seen, axis], weights[seen])
            terms = Terms(known, Curve.learn(NOISE, np.log(looks.se)) if noise else None)
            form = Form(None if about is None else float(about[axis]), stretches, forced)
            design = terms.design(table and table.take(np.flatnonzero(seen)), looks.se)
            trend, left_out[:, seen, axis] = fit_trend(terms, design, looks, form)
            unseen = terms.design(table and table.take(np.flatnonzero(~seen)), se[~seen, axis])
            left_out[:, ~seen, axis] = trend.predict(unseen)
            trends.append(trend)
        found = Trends(tuple(trends), bool(table and table.named))
        if table and not found.uses_covariates:
            return fitted(name, about, stretches, False)
        return Offer(name, found, about is not None, rows, left_out)

    both = fitted("location and scale", None, True)
    found = [both._replace(name="location")]
    if both.trends.uses[1]:
        found = [fitted("location", None, False), both]
    if null is not None:
        # Far from the null a scale about it only mimics a location, so then it must earn its place.
        precise = se <= np.median(se[np.isfinite(se)])
        near = np.mean(np.abs(y - null)[precise] < 2 * se[precise]) > 0.25
        found.insert(0 if near else len(found), fitted("scale", null, True))
    return [offer for offer in found if any(offer.trends.uses)]


def _sample(data: Dataset, rng: np.random.Generator) -> Index:
    """Enough rows to fix the trends, with all of each small group and of each rare coordinate."""
    rows = np.flatnonzero(data.fitted)
    if len(rows) <= MOST_ROWS:
        return rows
    seen = np.isfinite(values_and_errors(data)[1][rows])
    chance = (seen * (MOST_ROWS / np.maximum(seen.sum(axis=0), 1))).max(axis=1)
    for column in data.covariates.columns if data.covariates else ():
        if column.labels is not None:
            codes = column.values[rows].astype(np.intp)
            chance = np.maximum(chance, ROWS_A_LEVEL / np.bincount(codes)[codes])
    return np.asarray(rows[rng.random(len(rows)) < chance])
