"""Find the cliff that selection leaves in the z-scores, and learn its height.

Whatever the prior, z-scores are a mixture of unit normals, whose log density curves down by one at most.
Counts in three windows screen each usual threshold against that. One that stands out is then tested by the
likelihood ratio of the NPMLE of the z-scores' means, with and without selection.

The z-scores of t statistics are narrower where there is an effect, which can pass for a cliff. So
there the rule must also beat mixtures that have unit normals on the scale of t.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.special import ndtr, ndtri, stdtrit, xlogy

from empbayes._base.arrays import Array
from empbayes.data.effects import REACH, Effects
from empbayes.kernels.selection.significance import Significance
from empbayes.numerics import best_weights, em_weights

LEVELS = 0.1, 0.05, 0.01, 0.005, 0.001, 1e-5, 5e-8
USUAL = [Significance(p) for p in LEVELS] + [
    Significance(p, side) for side in (1, -1) for p in (0.5, 0.1, 0.05, 0.025, 0.01, 0.005)
]
WINDOWS = np.array([0.3, 0.6, 1.0])  # their widths, in z
SCREEN, DECISIVE = 3.5, 7.0  # nats
OWN_TOLL, OTHERS_TOLL = (
    3.0,
    1.0,
)  # nats: for a threshold at the table's own least z-score; for learning others
MOST_TESTED, FEWEST_ROWS, FARTHEST = 5, 10, 30.0
CELL, SPAN = 0.1, 8.0  # z-scores are counted in cells of this width, to this far from the threshold
LEAST_OTHERS, EM_STEPS = 1e-6, 10
LOW_CLIFF, NEAR, SHARP = 0.3, 3, 3.0  # with more others, counts in so many cells must step by so many errors
FEW_DF, LARGE_SAMPLES = 3.0, 4.0  # p-values may be of t-tests on so few, unless the threshold is over this z
MOST_GROUPS = 20  # of cells, in the test of fit


class Cliff(NamedTuple):
    rule: Significance
    effects: Effects  # `others`, if it was learned


def find_cliff(z: Array, weights: Array, is_size: bool = False, df: float = np.inf) -> Cliff | None:
    """The likeliest selection, if the evidence for it is decisive. `is_size` says that z has no sign."""
    if len(z) < FEWEST_ROWS or weights.sum() < FEWEST_ROWS:
        return None
    ordered, totals = (
        np.sort(z),
        np.append(0, (weights if np.ptp(weights) == 0 else weights[np.argsort(z)]).cumsum()),
    )
    least = {2: np.abs(z).min(), 1: ordered[0], -1: -ordered[-1]}
    middle = {
        2: np.median(np.abs(z[:: 1 + len(z) // 1000])),
        1: ordered[len(z) // 2],
        -1: -ordered[len(z) // 2],
    }
    own = [
        Significance(float(abs(sides) * ndtr(1e-9 - edge)), sides)
        for sides, edge in least.items()
        if 0.01 < edge < FARTHEST and middle[sides] > edge + CELL  # a pile of ties is no cliff
    ]
    usual, own = ([rule for rule in each if rule.sides == 2 or not is_size] for each in (USUAL, own))
    rules = usual + own
    gains = _screened(ordered, totals, rules)
    tested = [
        (_Counts(z, weights, rules[index], is_size), OWN_TOLL * (index >= len(usual)))
        for index in np.argsort(-gains, kind="stable")[:MOST_TESTED].tolist()
        if gains[index] > SCREEN
    ]
    if not tested:
        return None
    # The least z-score always fits a little better than a usual level just under it, so here it pays twice.
    best, toll = max(tested, key=lambda pair: pair[0].gain - 2 * pair[1] - OTHERS_TOLL * pair[0].has_others)
    dispersion = best.dispersion()
    needed = DECISIVE * dispersion + toll
    if best.gain <= needed or not best.is_sharp(dispersion):
        return None
    df = FEW_DF if is_size and best.rule.critical() < LARGE_SAMPLES else df
    if np.isfinite(df) and _Counts(z, weights, best.rule, is_size, df).gain <= needed:
        return None
    return best.cliff(False)


def learn_others(z: Array, weights: Array, rule: Significance, is_size: bool = False) -> Cliff:
    return _Counts(z, weights, rule, is_size).cliff(True)


def _screened(ordered: Array, totals: Array, rules: list[Significance]) -> Array:
    """For each rule, the most nats that the bound on curvature costs the counts in its windows."""
    sides, levels = np.array([(rule.sides, rule.p) for rule in rules]).T[:, :, None, None]
    edges = -ndtri(levels / np.abs(sides)) + WINDOWS[:, None] * np.arange(-1, 3)
    above, below = (totals[np.searchsorted(ordered, side * edges)] for side in (1, -1))
    counts = np.diff(above) * (sides != -1) - np.diff(below) * (sides != 1)
    short, past, further = np.moveaxis(counts, 2, 0)
    # The likeliest means within the bound are the counts plus x × (1, −2, 1), for the root x of a quadratic.
    room = np.exp(WINDOWS**2)
    a, b, c = 4 - room, 4 * past + room * (short + further), past**2 - room * short * further
    x = np.maximum(2 * c / (b + np.sqrt(np.abs(b**2 - 4 * a * c)) + 1e-300), 0)
    gains = (xlogy(counts, counts) - xlogy(counts, counts + x[:, :, None] * [1, -2, 1])).sum(axis=2)
    return np.asarray(np.where((sides[:, 0] == 2) & (edges[:, :, 0] < 0), 0, gains).max(axis=1))


class _Counts:
    """The z-scores in cells that end at a rule's threshold, under mixtures of unit normals."""

    def __init__(
        self, z: Array, weights: Array, rule: Significance, is_size: bool, df: float = np.inf
    ) -> None:
        z, cut, self.rule = -z if rule.sides == -1 else z, float(rule.critical()), rule
        edges = cut + CELL * np.arange(-round((abs(cut) + SPAN) / CELL), round(SPAN / CELL))
        if rule.sides == 2:
            edges = np.concatenate([-edges[edges > 0][::-1], [0], edges[edges > 0]])
        edges = np.concatenate([[-np.inf], edges, [np.inf]])
        cells = np.searchsorted(edges, z + 1e-11 * np.sign(z), "right") - 1
        self._counts = np.bincount(cells, weights, len(edges) - 1)
        lags = edges - np.arange(edges[1] - 3, edges[-2] + 4, 0.25)[:, None]
        if np.isfinite(df):
            t = np.sign(edges) * np.abs(stdtrit(df, ndtr(-np.abs(edges)).clip(1e-100))).clip(max=1e100)
            t[[0, -1]] = -np.inf, np.inf
            lags = np.vstack([lags, t - t[1:-1, None]])
        self._chances = np.where(lags[:, 1:] > 0, -np.diff(ndtr(-lags)), np.diff(ndtr(lags)))
        if is_size:
            self._chances = (self._chances + self._chances[:, ::-1]) * (edges[1:] > 0)
        self._is_other = (edges[:-1] < cut - 1e-9) & ((edges[1:] > 1e-9 - cut) | (rule.sides != 2))
        self._weights: Array | None = None
        self.has_others, flat = bool(self._counts[self._is_other].any()), self._height(0.0)
        self._best, self._lowest = -np.inf, float(np.log(LEAST_OTHERS * rule.p))
        if self.has_others:
            limits, options = (self._lowest, 0), {"xatol": 0.003}
            self._best = optimize.minimize_scalar(
                lambda x: -self._height(x), bounds=limits, options=options
            ).x
        self._top = self._height(self._best)
        self.gain = self._top - flat  # nats, over no selection

    def _fitted(self, others: float) -> Array:
        """Each cell's chance under the likeliest mixture."""
        chances, seen = self._chances * np.where(self._is_other, others, 1), self._counts > 0
        chances /= chances.sum(axis=1, keepdims=True) + 1e-300
        total = self._counts.sum()
        likelihoods = np.maximum(chances[:, seen], 1e-30)
        shares = self._counts[seen] / total
        # With a little of every atom, EM makes sure that no cell starts with next to no chance.
        start = None if self._weights is None else 0.99 * self._weights + 0.01 / len(likelihoods)
        start = em_weights(likelihoods, shares, EM_STEPS, start=start)
        self._weights = best_weights(likelihoods, shares, 0.02 / total, start, in_order=True)
        return np.asarray(self._weights @ chances + 1e-30)

    def _height(self, log_others: float) -> float:
        return float(self._counts @ np.log(self._fitted(np.exp(log_others))))

    def dispersion(self) -> float:
        """Pearson's, if the fit is clearly bad, as where rows are near copies or errors are overstated."""
        total, chances = self._counts.sum(), self._fitted(np.exp(self._best))
        count = int(np.clip(total / 8, 3, MOST_GROUPS))
        groups = np.minimum((chances.cumsum() - chances / 2) * count, count - 1).astype(np.intp)
        seen, expected = (np.bincount(groups, each) for each in (self._counts, total * chances))
        squares = float(((seen - expected) ** 2 / (expected + 1e-9)).sum())
        return 2 * squares / count if squares > count + 2 * count**0.5 else 1.0

    def is_sharp(self, dispersion: float) -> bool:
        """A low cliff must be a step in the counts beside it, since noise that is not normal can mimic one.

        At zero it is not trusted at all: counts that tie put a heap there.
        """
        if self._best < np.log(LOW_CLIFF):
            return True
        if not self.rule.critical() > 0:
            return False
        first = int(np.flatnonzero(self._is_other)[-1]) + 1
        counts = self._counts + self._counts[::-1] * (self.rule.sides == 2)
        near = counts[first - 2 * NEAR : first + 2 * NEAR].reshape(4, NEAR).sum(axis=1) + 0.5
        contrast = np.array([1, -3, 3, -1])  # zero for any log density that is a parabola
        return bool(contrast @ np.log(near) > SHARP * np.sqrt(dispersion * contrast**2 @ (1 / near)))

    def cliff(self, always_learned: bool) -> Cliff:
        rule = replace(self.rule, others=float(np.exp(self._best)))
        if not (self.has_others or always_learned):
            return Cliff(rule, Effects())

        def end(limit: float) -> float:
            def fall(log_others: float) -> float:
                return self._top - self._height(log_others) - REACH**2 / 2

            if fall(limit) < 0:
                return float(limit == 0)
            return float(np.exp(optimize.brentq(fall, max(self._best, self._lowest), limit, xtol=0.003)))

        low, high = end(self._lowest), end(0.0)
        numbers = np.exp([self._best]), np.array([(high - low) / (2 * REACH)]), np.array([[low, high]])
        return Cliff(rule, Effects(("others",), *numbers))
