"""Scores for the location under a rough mixture of normals.

Where the residuals are sparse, clustered or heavy-tailed, they fix a trend far better than least squares.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from empbayes._base.arrays import Array

MOST_ROWS, STEPS = 3000, 25
WIDEST = 1e6  # a variance; that of a component with no rows would grow without end
LEAST_GAIN = 1.25  # in information, over least squares


@dataclass
class Shape:
    """Each field is (components, 1). Residuals and their noise variances come in units of the scale."""

    shares: Array
    means: Array
    variances: Array

    @classmethod
    def start(cls, residuals: Array) -> Shape:
        low, middle, high = np.quantile(residuals, [0.15, 0.5, 0.85])
        columns = [[0.25, 0.4, 0.25, 0.1], [low, middle, high, middle], [0.2, 0.1, 0.2, 5]]
        return cls(*np.array(columns)[:, :, None])

    def _parts(self, residuals: Array, noise: Array) -> tuple[Array, Array, Array]:
        total = self.variances + noise
        scores_in_mean = (residuals - self.means) / total
        terms = np.log(self.shares) - (scores_in_mean**2 * total + np.log(total)) / 2
        chances = np.exp(np.maximum(terms - terms.max(axis=0), -100))
        return chances / chances.sum(axis=0), scores_in_mean, total

    def improve(self, residuals: Array, noise: Array, weights: Array, most: int = MOST_ROWS) -> None:
        """EM for the shares, with scoring steps for the rest, which EM would move too slowly."""
        rows = slice(None, None, 1 + len(residuals) // most)
        for _ in range(STEPS):
            chances, scores_in_mean, total = self._parts(residuals[rows], noise[rows])
            chances *= weights[rows]
            counts, score, precision, excess, information = (
                (chances * part).sum(axis=1, keepdims=True)
                for part in (1, scores_in_mean, 1 / total, scores_in_mean**2 - 1 / total, total**-2)
            )
            self.shares, self.means = (counts + 1) / (counts + 1).sum(), self.means + score / precision
            # No narrower than the rows can show, or a component would fit a few of them.
            least = np.sqrt(2 / information)
            self.variances = np.minimum(np.maximum(self.variances + excess / information, least), WIDEST)

    def scores(self, residuals: Array, noise: Array, weights: Array) -> tuple[Array, Array]:
        """Each row's score, and the information expected at its noise level."""
        chances, scores_in_mean, _ = self._parts(residuals, noise)
        scores, place = (chances * scores_in_mean).sum(axis=0), np.log(noise)
        cuts = np.quantile(place, np.linspace(0, 1, min(3 + len(place) // 100, 12))[1:-1])
        bins = np.unique(np.searchsorted(cuts, place), return_inverse=True)[1]
        centres, gains = (
            np.bincount(bins, weights * part) / np.bincount(bins, weights)
            for part in (place, scores**2 * (1 + noise))
        )
        return scores, np.interp(place, centres, np.maximum(gains, 0.1)) / (1 + noise)

    def pays(self, residuals: Array, noise: Array, weights: Array) -> bool:
        """Whether the scores beat least squares, whose variance may be above the working model's."""
        information = self.scores(residuals, noise, weights)[1]
        plain = (weights @ (1 / (1 + noise))) ** 2 / (weights @ (residuals / (1 + noise)) ** 2 + 1e-300)
        return bool(weights @ information > LEAST_GAIN * plain)
