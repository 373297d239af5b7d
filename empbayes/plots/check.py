"""Do the rows scatter about their true values as much as their stated noise says?

Under the model, a draw from a row's posterior is as good as its true value. So y's rank among new
values of y from that draw is uniform for any kernel, and its normal score has a spread of one.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from empbayes.arrays import Array
from empbayes.plots.replicas import replicas
from empbayes.plots.view import View, draws
from empbayes.result import Fit

COPIES = 39
BANDS = 5
ROWS_A_BAND = 30
SIGMAS = 3.3  # about one false alarm in 200, over all the bands
SLACK = 1.08  # a smaller mismatch hardly matters, however sure
MEMORISED = 0.1  # atoms for each row, beyond which the residuals shrink noticeably

VERDICTS = {
    "fine": "No sign of wrong errors",
    "overstated": "The errors look too large",
    "understated": "The errors look too small",
    "uneven": "The errors look wrong for some rows",
    "absorbed": "The errors may be too small",
    "unknown": "The errors cannot be checked",
}


class Band(NamedTuple):
    """Values of similar noise level. Their scatter should lie between `low` and `high`."""

    noise: float
    scatter: float
    low: float
    high: float

    @property
    def side(self) -> int:
        return int(self.scatter > self.high) - int(self.scatter < self.low)


@dataclass(frozen=True)
class Check:
    scores: Array
    overall: Band
    bands: list[Band]
    verdict: str
    reason: str


def check(view: View) -> Check:
    rng, y = view.rng(2), view.y
    theta = draws(view.law, 1, view.seed).repeat(COPIES, axis=1)
    others = replicas(view.law.data, theta, rng)
    below, tied = (others < y[:, None]).sum(axis=1), (others == y[:, None]).sum(axis=1)
    scores = ndtri((below + (tied + 1) * rng.random(y.shape)) / (COPIES + 1))
    scores[np.isnan(y)] = np.nan

    # A band must not be chosen by y, as it would be by the width of a count's own likelihood.
    noise = _noise_levels(view)
    order = np.argsort(noise, kind="stable")
    count = int(np.clip(len(y) // ROWS_A_BAND, 1, BANDS)) if noise.max() > 1.1 * noise.min() else 1
    bands = [_band(noise[rows], scores[rows]) for rows in np.array_split(order, count)]
    overall = _band(noise, scores)
    return Check(scores[~np.isnan(scores)], overall, bands, *_verdict(view, overall, bands, order))


def _noise_levels(view: View) -> Array:
    """Each row's noise over the typical row's."""
    data = view.law.data
    if data.kernel.is_location:
        widths = np.where(np.isnan(view.estimates[0]), np.nan, view.estimates[1])
    elif (effort := getattr(data.kernel, "effort", None)) is not None:
        widths = np.broadcast_to(data.rows.columns[effort], len(data.rows))[:, None] ** -0.5
    else:
        return np.ones(len(data.rows))
    logs = np.ma.masked_invalid(np.log(widths))
    return np.asarray(np.exp((logs - np.ma.median(logs, axis=0)).mean(axis=1)))


def _band(noise: Array, scores: Array) -> Band:
    counts, excess = (~np.isnan(scores)).sum(), np.nansum(scores**2 - 1, axis=1)
    # Correlated errors make a row's scores worth fewer independent ones.
    error = np.sqrt(max(2 * counts, len(excess) * excess.var() * (scores.shape[1] > 1))) / counts
    # Wilson and Hilferty: the cube root of a mean square is nearly normal.
    low, high = np.maximum(1 - error**2 / 9 + np.array([-1, 1]) * SIGMAS * error / 3, 0) ** 1.5
    scatter = np.sqrt(np.nanmean(scores**2))
    return Band(float(np.median(noise)), float(scatter), min(low, 1 / SLACK), max(high, SLACK))


def _verdict(view: View, overall: Band, bands: list[Band], order: Array) -> tuple[str, str]:
    result, sides = view.result, {band.side for band in (overall, *bands)} - {0}
    if len(order) < ROWS_A_BAND:
        return "unknown", "There are too few rows to tell."
    if isinstance(result, Fit) and len(result.prior) > MEMORISED * len(order) and sides == {-1}:
        return "unknown", "With so many atoms the prior follows the noise. Check the result of denoise."
    if sides == {-1}:
        return "overstated", (
            "Rows scatter less than their stated errors imply, so they are shrunk too far. "
            "Check that the errors are standard errors, in the units of the values."
        )
    if sides == {1}:
        return "understated", (
            "Rows scatter more than their stated errors imply, so intervals are too narrow. "
            "Either the errors are too small, or noisy rows really do differ more."
        )
    if sides:
        return "uneven", "Rows scatter too much at some noise levels and too little at others."
    if len(bands) > 1:
        spreads = view.prior_draws[order].std(axis=1)
        precise, *_, noisy = (np.median(part, axis=0) for part in np.array_split(spreads, len(bands)))
        if (noisy > 1.5 * precise).mean() > 0.5 and precise.all():
            return "absorbed", (
                "The true values were found to vary more among noisier rows. "
                "That may be real, but errors that are too small look just the same."
            )
    return "fine", "Rows scatter as their stated errors imply. " + (
        "Mildly wrong errors can still pass."
        if len(bands) > 1
        else "With one noise level, errors that are too small look just like real differences, and pass."
    )
