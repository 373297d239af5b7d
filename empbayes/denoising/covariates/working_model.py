"""A small mixture for one coordinate, through which the effects of side information are learned.

On the link's real line, and in the working unit, theta is location + scale × tau with tau a mixture of a few
normals. With an anchor, theta is instead near the null with some odds. Every kernel enters only through its
convolutions with normals, whose scores drive the shape and each `Channel` in turn.
"""

import copy
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import expit, log_expit

from empbayes._base.arrays import Array
from empbayes.denoising.covariates.channel import Channel, calibrated
from empbayes.denoising.covariates.noise_use import NoiseUse
from empbayes.denoising.covariates.regression import Sweeps
from empbayes.denoising.normal_mixtures.spikes import least_variance, null_pseudo_count
from empbayes.kernels.likelihood import Convolved, Likelihood
from empbayes.numerics.link import Link
from empbayes.priors.terms import Design, Terms
from empbayes.priors.trend import MOST_LOG_ODDS, Trend

LOCATION, SCALE, ODDS = range(3)  # the channels
# Nats that a term must gain. A false slope in the scale or the odds does more harm than one in the location.
TOLLS = 1.5, 3.0, 3.0
STEPS = 1.0, 1.5  # the longest, in the scale and the odds
LONGEST_BOUNDED = 1.5  # step in a log or logit
SETTLED = 0.3  # nats; fitting stops when a round gains less
PUSHES = 12  # steps toward the conservative model
MOST_GIVEN_UP, EASING = 10.0, 0.7  # nats; a null share that costs more is ruled out, so the push eases
# A curve cannot fit exactly, so each row's location is taken to be off by this many scales. Otherwise, under
# sharp residuals, the most precise rows would bend the whole curve to suit themselves.
MISFIT = 0.5
OUTLIER = -12.0  # under one normal, a row's log marginal relative to its likelihood's peak is at least this
WIDEST_ANCHOR = 0.5  # sd, in typical errors; anything wider is for the part that moves
LEAST_INFORMATION = 5.0  # in a log variance; rare events have less, and a trend in it would be noise
WIDEST_BOUNDED = 3.0  # sd; wider normals on a logarithm have huge means


class Observed(NamedTuple):
    """One coordinate of some rows, all of which have it."""

    likelihood: Likelihood
    link: Link
    weights: Array
    own: Array  # as for `Sweeps`


class Pass(NamedTuple):
    """Each is (components, rows), with the anchor first if there is one."""

    log_terms: Array  # without their weights
    scores: Array
    information: Array


class WorkingModel:
    """`null` is on the link's real line. If `anchored`, a part of the prior stays there."""

    def __init__(self, rows: Observed, null: float | None = None, anchored: bool = False) -> None:
        self.rows, self.null, self.anchored, weights = rows, null, anchored, rows.weights
        centres, widths = (part[:, 0] for part in rows.likelihood.bumps(rows.link))
        self._centres, self._widths = centres, np.broadcast_to(widths, centres.shape)
        centre, variance = moments(centres, self._widths**2, weights)
        self.least = least_variance(self._widths, weights)
        variance = max(variance, self.least)
        inside = null is not None and not rows.link.is_bound(np.array([null]))
        near = inside and null is not None and (centre - null) ** 2 < variance + np.median(widths) ** 2
        self.centre, self.unit = null if near and null is not None else centre, math.sqrt(variance)
        self.shares, self.means, self.variances = (
            np.ones(1),
            np.array([(centre - self.centre) / self.unit]),
            np.ones(1),
        )
        self.anchor_variance = self.least if inside else 0.0
        self._limits = (
            math.log(max(self.least / variance, 1e-12) / 4),
            math.log(2 + np.ptp(centres) ** 2 / variance),
        )
        self._widest_anchor = self.least + (WIDEST_ANCHOR * float(np.median(widths))) ** 2
        self._hints: list[Any] = [None, None]
        self._anchor = rows.likelihood.convolver(rows.link)
        peaks = rows.likelihood.on_line(rows.link, self._tensor(centres[None, None]))[0].cpu().numpy()
        self._floor = peaks + np.log(self._widths / (self._widths + self.unit)) + OUTLIER
        self._pseudo_count, self._pace = 1.0, 1.0
        self.use(Terms((), None), Terms((), None).design(None, weights))
        if anchored:
            self.log_variance.shift(math.log(2))

    def use(self, terms: Terms, design: Design, noise: NoiseUse = NoiseUse.TRIED) -> None:
        """Set the side information."""
        self.terms, (_, _, weights, own) = terms, self.rows

        steps = (LONGEST_BOUNDED / self.unit if self.rows.link.bounded[0] else np.inf, *STEPS)

        def channel(index: int, design: Design, forced: bool = False) -> Channel:
            return Channel(Sweeps(terms, design, weights, own, TOLLS[index], forced), weights, steps[index])

        guarded = terms.without_noise(design) if noise is NoiseUse.SCALE_ONLY else design
        self.location = channel(LOCATION, guarded, noise is NoiseUse.FORCED)
        self.log_variance, self.log_odds = channel(SCALE, design), channel(ODDS, guarded)
        self.channels = self.location, self.log_variance, self.log_odds

    @property
    def is_used(self) -> bool:
        return any(channel.is_used for channel in self.channels)

    @property
    def null_share(self) -> float:
        return float(np.average(expit(self.log_odds.values), weights=self.rows.weights)) * self.anchored

    @property
    def spread(self) -> float:
        """The sd of the final tau. On a logarithm or logit it is theta's own, as the families expect."""
        return self.unit * float(self._frame()[1].mean()) if self.rows.link.bounded[0] else 1.0

    def _tensor(self, values: Any) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float64, device=self.rows.likelihood.device)

    def _frame(self) -> tuple[Array, Array]:
        """Each row's own variance in the working unit, and its scale, which takes in the location's error."""
        variance = np.exp(self.log_variance.values.clip(*self._limits))
        return variance, np.sqrt(variance + self.location.unsure)

    def _pass(self) -> Pass:
        likelihood, link, _, _ = self.rows
        location, scale = self.centre + self.unit * self.location.values, self.unit * self._frame()[1]
        moved = likelihood.shifted(self._tensor(location[:, None]), self._tensor(scale[:, None]), link)
        found = [
            moved.convolver(link).convolve(
                self._tensor(self.means[:, None]), self._tensor(self.variances[:, None, None]), self._hints[0]
            )
        ]
        if self.anchored:
            means, covs = self._tensor([[self.null]]), self._tensor([[[self.anchor_variance]]])
            if self.anchor_variance:
                found.append(self._anchor.convolve(means, covs, self._hints[1]))
            else:
                at_null = self._anchor.log_terms(means, covs, self._tensor([0.0]), 1)
                found.append(
                    Convolved(at_null, 0 * found[0].score[:, :1], 0 * found[0].information[:, :, :1])
                )
        self._hints[: len(found)] = [each.hint for each in found]
        tables = ((each.log_marginal, each.score[0], each.information[0, 0]) for each in reversed(found))
        return Pass(*(torch.cat(parts).cpu().numpy() for parts in zip(*tables, strict=True)))

    def _posterior(self, found: Pass) -> Array:
        """Each component's chance for each row. It sets `log_marginal`."""
        terms, first = found.log_terms.copy(), int(self.anchored)
        terms[first:] += np.log(self.shares)[:, None]
        if self.anchored:
            odds = self.log_odds.values.clip(-MOST_LOG_ODDS, MOST_LOG_ODDS)
            terms[0] += odds
            terms += log_expit(-odds)
        floor = self._floor + (2 * OUTLIER if len(self.shares) > 1 else 0)
        top = np.maximum(terms.max(axis=0), floor)
        chances = np.exp(np.maximum(terms - top, -100))
        total = chances.sum(axis=0) + np.exp(np.maximum(floor - top, -100))
        self.log_marginal = top + np.log(total)
        return np.asarray(chances / total)

    @property
    def log_likelihood(self) -> float:
        """Of each row under effects that were learned without it."""
        self._posterior(self._pass())
        return float(self.rows.weights @ self.log_marginal)

    def _reweigh(self, chances: Array, steps: int) -> None:
        """EM for the shares and the level of the odds."""
        weights, first = self.rows.weights, int(self.anchored)
        for _ in range(steps):
            counts, before = chances @ weights, self.shares
            self.shares = (counts[first:] + 0.5) / (counts[first:] + 0.5).sum()
            factors = self.shares / before
            if self.anchored:
                odds = np.exp(self.log_odds.values.clip(-MOST_LOG_ODDS, MOST_LOG_ODDS))
                expected = (weights @ (odds / (1 + odds))) / (weights @ (1 / (1 + odds)))
                change = (counts[0] + self._pseudo_count) / (counts[1:].sum() + 1) / expected
                self.log_odds.shift(math.log(change))
                factors = np.append(change, factors)
            if steps > 1:
                chances = chances * factors[:, None]
                chances /= chances.sum(axis=0)

    def _reshape(self, found: Pass, chances: Array) -> None:
        """A scoring step for each normal. Its variance stays as large as the rows allow."""
        held, first = chances * self.rows.weights, int(self.anchored)
        usable = np.maximum(found.information, 0)
        variances = np.append([self.anchor_variance][:first], self.variances)
        units = np.append([self.unit**2][:first], np.ones(len(self.means)))
        floor = 0.1 / (variances + 1e-300)
        error = 2 / (np.vecdot(held, usable**2) + np.minimum(floor, 1e100) ** 2)
        best = variances + error / 2 * np.vecdot(held, found.scores**2 - found.information)
        variances = ((best + np.sqrt(best**2 + 2 * np.minimum(error, units**2))) / 2).clip(
            variances / 4, variances * 4
        )
        means = self.means + (np.vecdot(held, found.scores) / (np.vecdot(held, usable) + floor))[first:]
        if self.anchored:
            self.anchor_variance = min(float(variances[0]), self._widest_anchor)
        self.means, self.variances = means, variances[first:]
        if self.rows.link.bounded[0]:
            widest = (WIDEST_BOUNDED / self.unit / self._frame()[1].mean()) ** 2
            self.variances = np.minimum(self.variances, widest)

    def _standardise(self) -> None:
        """Give tau a mean square of one and, where the location varies, a mean of zero."""
        if self.location.is_used:
            mean = self.shares @ self.means
            self.location.shift(mean * float(self._frame()[1].mean()))
            self.means = self.means - mean
        square = self.shares @ (self.means**2 + self.variances)
        self.log_variance.shift(math.log(square))
        self.means, self.variances = self.means / math.sqrt(square), self.variances / square

    def scores(self, index: int, found: Pass, chances: Array) -> tuple[Array, Array]:
        """Each row's score for one channel, and its information."""
        first, (variance, scale), weights = int(self.anchored), self._frame(), self.rows.weights
        own, slopes, curvatures = chances[first:], found.scores[first:], found.information[first:]
        # The share of a row's variance that comes from tau, and not from its noise.
        seen = 1 / (1 + (self._widths / (self.unit * scale)) ** 2)
        if self.rows.link.bounded[0]:  # the width of a likelihood that is flat toward a bound says nothing
            mean = np.maximum(self.shares @ curvatures, 0)
            seen = (mean / (1 + mean * (1 - self.shares @ self.variances))).clip(1e-12, 1)
        null = expit(self.log_odds.values) if self.anchored else 0.0
        if index == LOCATION:
            scores, guess = (own * slopes).sum(axis=0) / scale, (1 - null) * seen / scale**2
        elif index == SCALE:
            each = self.means[:, None] * slopes + self.variances[:, None] * (slopes**2 - curvatures)
            part = variance / scale**2
            scores, guess = (own * each).sum(axis=0) * part / 2, (1 - null) * (seen * part) ** 2 / 2
            if self.rows.link.bounded[0] and weights @ guess < LEAST_INFORMATION:
                scores = 0 * scores
        else:
            scores, guess = chances[0] - null * chances.sum(axis=0), null * (1 - null) * seen
        information = calibrated(scores, guess, weights)
        # Where the odds or the scale run off, so does their information, and a real term would be dropped.
        least = (
            0.01 * (seen if index == ODDS else np.average(information, weights=weights)) * (index != LOCATION)
        )
        return scores, np.maximum(information, least)

    def plain_scores(self) -> list[tuple[Array, Array]]:
        """`scores` for the location, for the scale and, in a mixture, for each normal's share."""
        found = self._pass()
        chances = self._posterior(found)
        pairs = [self.scores(index, found, chances) for index in (LOCATION, SCALE)]
        for scores in chances - self.shares[:, None] * chances.sum(axis=0) if len(self.shares) > 1 else ():
            pairs.append(
                (
                    scores,
                    calibrated(
                        scores, pairs[0][1] * np.mean(scores**2) / pairs[0][1].mean(), self.rows.weights
                    ),
                )
            )
        return pairs

    def step(self, index: int | None, reweighings: int = 1) -> float:
        """Improve the shape and one channel. Returns about the nats that the channel gained."""
        found = self._pass()
        chances, gain = self._posterior(found), 0.0
        if index is not None:
            included = self.location.unsure - MISFIT**2 * self._frame()[0] if index == LOCATION else 0.0
            gain = self.channels[index].update(*self.scores(index, found, chances), included, self._pace)
        # Until the location has settled, the residuals that the scores describe are out of date.
        if index != LOCATION or gain < 0.02 * self.rows.weights.sum():
            self._reshape(found, chances)
            self._reweigh(chances, reweighings)
            self._standardise()
        return gain

    def fit(self, channels: tuple[int, ...], rounds: int) -> None:
        """Steps can overshoot, or lose a term that runs off to infinity, so the best round is kept."""
        rows, before, best = len(self._centres), -np.inf, (-np.inf, self)
        slack = 3 + 1e-3 * rows
        for turn in range(rounds):
            # A channel with no term is tried again only now and then.
            due = [index for index in channels if turn % 3 == 0 or self.channels[index].is_used]
            was = [channel.values for channel in self.channels]
            start, gain = self._arrived(), self.step(due[0] if due else None)
            now = float(self.rows.weights @ self.log_marginal)
            gain += sum(map(self.step, due[1:]))
            if channels:
                lags = any(
                    np.abs(a.values - b).max() > 0.05 for a, b in zip(start.channels, was, strict=True)
                )
                best = max(best, (start.log_likelihood if lags else now, start), key=lambda pair: pair[0])
            if gain + abs(now - before) < SETTLED * (1 + 1e-4 * rows) and (turn % 3 == 0 or not channels):
                break
            if now < before - slack:
                self._pace = max(self._pace / 2, 0.2)
            before = now
        if channels and (last := self._arrived()).is_used | best[1].is_used:
            vars(self).update(
                vars(last if last.log_likelihood > best[0] - slack else best[1]), _pace=self._pace
            )

    def _arrived(self) -> WorkingModel:
        model = copy.copy(self)
        model.location, model.log_variance, model.log_odds = (each.arrived() for each in self.channels)
        model.channels, model._hints = (model.location, model.log_variance, model.log_odds), [None, None]
        return model

    def split(self) -> None:
        """From one normal to four: three along the residuals, and a wide one."""
        found = self._pass()
        chances, mean, variance = self._posterior(found)[-1], self.means[0], self.variances[0]
        means, weights = mean + variance * found.scores[-1], chances * self.rows.weights + 1e-300
        means = mean + (means - mean) * math.sqrt(
            variance / (np.average((means - mean) ** 2, weights=weights) + 1e-300)
        )
        low, middle, high = np.quantile(means, [0.15, 0.5, 0.85], weights=weights, method="inverted_cdf")
        self.shares, self.means = np.array([0.25, 0.4, 0.25, 0.1]), np.array([low, middle, high, middle])
        self.variances, self._hints[0] = variance * np.array([0.2, 0.1, 0.2, 5]), None

    def conservative(self) -> WorkingModel:
        """The same effects, with a point for the anchor and as large a share for it as the rows allow."""
        model = self._arrived()
        model.anchored, model.anchor_variance = True, 0.0
        model._pseudo_count = null_pseudo_count(self.rows.weights.sum())
        if not self.anchored:
            model.log_odds.shift(-2.0)
        least = self.log_likelihood - MOST_GIVEN_UP
        for push in range(PUSHES):
            model.step(None, 15)
            if push >= PUSHES // 3 and self.rows.weights @ model.log_marginal < least:
                model._pseudo_count = 1 + (model._pseudo_count - 1) * EASING
        return model

    def result(self) -> tuple[Trend, Array]:
        """The trend, and each row's location, scale and null log odds as learned without that row."""
        (location, mean), (log_variance, variance) = self.location.result(), self.log_variance.result()
        log_odds, odds = self.log_odds.result() if self.anchored else (None, (0 * mean[0], 0 * mean[0]))
        centre = self.centre + (0 if self.location.is_used else self.unit * mean[0][0])
        mean = mean if self.location.is_used else (0 * mean[0], mean[1])
        trend = Trend(
            self.terms,
            float(centre),
            self.unit,
            location if self.location.is_used else None,
            log_variance,
            self._limits,
            log_odds,
            self.spread,
        )
        return trend, trend.joined(mean, variance, odds)


def moments(values: Array, noise: Array, weights: Array, steps: int = 6) -> tuple[float, float]:
    """A robust mean, and the one variance that, added to each row's noise, fits the residuals."""
    centre = float(np.median(values))
    variance = float(np.median((values - centre) ** 2))
    rank = max(len(values) - 2 - len(values) // 200, 0)
    for _ in range(steps):
        total = variance + noise
        # Rows far out count for no more than the limit. It is high, to spare sparse effects.
        reach = np.sqrt(total * max(16, np.partition((values - centre) ** 2 / total, rank)[rank]))
        residuals, precision = (values - centre).clip(-reach, reach), total.min() / total
        centre += np.average(residuals, weights=weights * precision)
        variance = max(np.average(residuals**2 - noise, weights=weights * precision**2), variance / 10)
    return centre, variance
