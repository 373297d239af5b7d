"""Do the rows scatter about their true values as much as their stated noise says?

Under the model, a draw from a row's posterior is as good as its true value. So y's rank among new
values of y from that draw is uniform for any kernel, and its normal score has a spread of one.
So has the score among values of y from the prior. A prior can widen to make up for small errors, but
not by the right amount at every noise level, so that second score is taken in bands of noise level.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from empbayes._base.arrays import Array, Index
from empbayes.denoising.corrections.correlation import looks_correlated
from empbayes.fitting import Fit
from empbayes.plots.replicas import replicas
from empbayes.plots.view import View, draws

COPIES = 39
BANDS = 5
ROWS_A_BAND = 30
SIGMAS = 3.3  # about one false alarm in 1,000 for each band
SLACK = 1.08  # a smaller mismatch hardly matters, however sure
MEMORISED = 0.1  # effective atoms for each row, beyond which the residuals shrink noticeably

VERDICTS = {
    "fine": "No sign of wrong errors",
    "overstated": "The errors look too large",
    "understated": "The errors look too small",
    "uneven": "The errors look wrong for some rows",
    "correlated": "The columns' noise looks correlated",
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
    theta = draws(view.posteriors, 1, rng).repeat(COPIES, axis=1)
    residuals = _scores(y, replicas(view.posteriors.data, theta, rng), rng)
    spreads = _scores(y, view.predicted.reshape(len(y), -1, y.shape[1]), rng)
    noise = _noise_levels(view)
    order = np.argsort(noise, kind="stable")
    count = int(np.clip(len(y) // ROWS_A_BAND, 1, BANDS)) if noise.max() > 1.1 * noise.min() else 1
    overall = _band(noise, residuals)
    parts = np.array_split(order, count)
    bands = [_band(noise[rows], spreads[rows]) for rows in parts] if count > 1 else [overall]
    return Check(residuals[~np.isnan(y)], overall, bands, *_verdict(view, overall, bands, order))


def _scores(y: Array, others: Array, rng: np.random.Generator) -> Array:
    """Ties and the place within a rank are settled at random, which makes these exactly normal."""
    below, tied = (others < y[:, None]).sum(axis=1), (others == y[:, None]).sum(axis=1)
    ranks = (below + (tied + 1) * rng.random(y.shape)) / (others.shape[1] + 1)
    return np.asarray(np.where(np.isnan(y), np.nan, ndtri(ranks)))


def _noise_levels(view: View) -> Array:
    """Each row's noise over the typical row's. It must not depend on y, as a count's own width does."""
    data = view.posteriors.data
    if data.kernel.is_location:
        widths = np.where(np.isnan(view.estimates.values), np.nan, view.estimates.widths)
    elif (effort := getattr(data.kernel, "effort", None)) and not view.implied_counts:
        widths = np.broadcast_to(data.rows.columns[effort], len(data.rows))[:, None] ** -0.5
    else:
        return np.ones(len(data.rows))
    logs = np.log(widths[:, ~np.isnan(widths).all(axis=0)])
    return np.asarray(np.exp(np.nanmean(logs - np.nanmedian(logs, axis=0), axis=1)))


def _band(noise: Array, scores: Array) -> Band:
    counts, excess = (~np.isnan(scores)).sum(), np.nansum(scores**2 - 1, axis=1)
    # Correlated errors make a row's scores worth fewer independent ones.
    error = np.sqrt(max(2 * counts, len(excess) * excess.var() * (scores.shape[1] > 1))) / counts
    # Wilson and Hilferty: the cube root of a mean square is nearly normal.
    low, high = np.maximum(1 - error**2 / 9 + np.array([-1, 1]) * SIGMAS * error / 3, 0) ** 1.5
    scatter = np.sqrt(np.nanmean(scores**2))
    return Band(float(np.median(noise)), float(scatter), min(low, 1 / SLACK), max(high, SLACK))


def _verdict(view: View, overall: Band, bands: list[Band], order: Index) -> tuple[str, str]:
    result, sides = view.result, {overall.side} - {0}
    if not sides and len(bands) > 1:
        # Small errors make the prior too wide for precise rows, and too narrow for noisy ones.
        sides = {-bands[0].side, bands[-1].side} - {0} or ({-1, 1} if any(b.side for b in bands) else set())
    if len(order) < ROWS_A_BAND:
        return "unknown", "There are too few rows to tell."
    if looks_correlated(view.data):
        return "correlated", (
            "Each column scatters as its errors imply, but the columns move together more than true values "
            "alone could make them, as when they come from the same donors or users. That is taken for "
            'shared effects, and makes false calls. Denoise with corr="estimate", or --corr estimate.'
        )
    rows = max(len(order), int(view.data.fitted.sum()))
    if isinstance(result, Fit) and 1 / (result.prior.weights**2).sum() > MEMORISED * rows and sides == {-1}:
        return "unknown", "With so many atoms the prior follows the noise. Check the result of denoise."
    if sides == {-1}:
        return "overstated", (
            "Rows scatter less than their stated errors imply, so they may be shrunk too far. "
            + ("Check how the errors were found." if overall.side else "Or precise rows really differ more.")
        )
    if sides == {1}:
        return "understated", (
            "Rows scatter more than their stated errors imply, so intervals may be too narrow. "
            + ("Check how the errors were found." if overall.side else "Or noisy rows really differ more.")
        )
    if sides:
        return "uneven", "At some noise levels, rows do not spread as the model expects."
    if len(bands) > 1:
        spreads = view.prior_draws[order].std(axis=1)
        precise, *_, noisy = (np.median(part, axis=0) for part in np.array_split(spreads, len(bands)))
        if (noisy > 1.5 * precise).mean() > 0.5 and precise.all():
            return "absorbed", (
                "The true values were found to vary more among noisier rows. "
                "That may be real, but errors that are too small look just the same."
            )
    return "fine", "Rows scatter as their stated errors imply. " + (
        "Wrong errors can still pass where the true values vary much more than the noise."
        if len(bands) > 1
        else "With one noise level this is a weak check: errors that are too small pass as real differences."
    )
