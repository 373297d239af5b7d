"""One way in which side information moves a prior: its location, its log variance or its null log odds."""

import copy
from dataclasses import replace

import numpy as np

from empbayes._base.arrays import Array
from empbayes.denoising.covariates.regression import Sweeps
from empbayes.priors.trend import Regression, Uncertain

OUTLYING = 16.0  # no row's squared score counts as more than this many times its information
ROWS_A_BIN, MOST_BINS = 150, 12


class Channel:
    """Each row's value, as learned without that row. It is fitted by Fisher scoring on a `Sweeps`.

    Only differences between rows are learned here. `shift` sets the level, which goes with the prior's shape.
    """

    def __init__(self, sweeps: Sweeps, weights: Array, longest_step: float) -> None:
        self._sweeps, self._weights, self._longest = sweeps, weights, longest_step
        self.values, self.unsure = np.zeros(len(weights)), np.zeros(len(weights))
        self.responses = self.values, self.unsure  # the last working responses, and their information
        self._fitted = Regression.constant(sweeps.terms)
        self._shifted = 0.0  # since the last sweep

    @property
    def is_used(self) -> bool:
        return bool(self._fitted.uses)

    def arrived(self) -> Channel:
        """A copy whose values are those of its regression, which shortened steps lag behind."""
        other = copy.copy(self)
        other._sweeps, other.values = self._sweeps.copy(), self.result()[1][0]
        return other

    def shift(self, amount: float) -> None:
        self.values, self._shifted = self.values + amount, self._shifted + amount

    def update(self, scores: Array, information: Array, included: Array | float, pace: float) -> float:
        """Take a share `pace` of a step, and return about the nats that it gains.

        `included` is taken off each row's variance, 1 / information, as the channel's own uncertainty is.
        """
        weights = self._weights * information
        responses = self.values + scores / information - self._weights @ scores / weights.sum()
        self.responses, self._shifted = (responses, information), 0.0
        self._fitted = self._sweeps.sweep(
            responses, np.maximum(1 / information - included, 0.02 / information)
        )
        if self.is_used:
            values, self.unsure = self._sweeps.left_out
        else:
            values, self.unsure = np.full(len(scores), self._fitted.coefficients[0]), np.zeros(len(scores))
        step = values - self.values
        self.values = (
            self.values + pace * step.clip(-self._longest, self._longest) if self.is_used else values
        )
        return float(weights @ step**2 / 2)

    def result(self) -> tuple[Regression, Uncertain]:
        """The regression, and each row's value under it as learned without that row."""
        fitted = self._fitted.shifted(self._shifted)
        if not self.is_used:
            return replace(fitted, cov=0 * fitted.cov), (self.values, self.unsure)
        values, unsure = self._sweeps.left_out
        return fitted, (values + self._shifted, unsure)


def calibrated(scores: Array, guess: Array, weights: Array) -> Array:
    """Each row's information: a guess, rescaled so that it matches the squared scores of rows like it.

    The evidence for a term is then right even where the working model is not.
    """
    guess = np.maximum(guess, 1e-12 * guess.max() + 1e-300)
    place, count = np.log(guess), min(1 + len(guess) // ROWS_A_BIN, MOST_BINS)
    some = place[:: 1 + len(place) // 1000]
    bins = np.searchsorted(np.unique(np.quantile(some, np.arange(1, count) / count)), place)
    totals = np.bincount(bins, weights)
    filled = totals > 0
    centres, guessed, found = (
        np.bincount(bins, weights * part)[filled] for part in (place, guess, scores**2)
    )
    made_up = 10 * guessed / totals[filled]  # ten rows that agree with the guess
    ratios = np.maximum((found + made_up) / (guessed + made_up), 0.2)
    return np.asarray(
        np.maximum(guess * np.interp(place, centres / totals[filled], ratios), scores**2 / OUTLYING)
    )
