"""How far a figure can go among the mixtures whose log-likelihood is within some nats of the highest.

The set is convex in the weights. Maximising the log-likelihood plus a multiple of the figure's gradient gives
a point on its edge, and duality turns a near miss into a correction that errs on the wide side.
"""

from collections.abc import Callable

import numpy as np

from empbayes._base.arrays import Array
from empbayes.numerics.weights import best_weights

type Figure = Callable[[Array], tuple[float, Array]]  # from weights to its value and gradient

MOST_ROUNDS, MOST_TURNS = 30, 12
SETTLED = 0.01  # the search ends once a turn adds this share of the way gone
NATS = 0.01  # how far from its maximum each solve may stop
NEAR = 0.1  # the edge counts as reached within this share of the nats allowed
FLOOR = 1e-100  # of a row's likelihood, under its highest


def linear(values: Array) -> Figure:
    return lambda weights: (float(values @ weights), values)


def ratio(above: Array, below: Array) -> Figure:
    def figure(weights: Array) -> tuple[float, Array]:
        total = max(float(below @ weights), 1e-300)
        value = float(above @ weights) / total
        return value, (above - value * below) / total

    return figure


class LikelihoodSet:
    """`likelihoods` is (components, rows), in order along a line and on any scale for each row.

    `counts` has the rows' weights.
    """

    def __init__(self, likelihoods: Array, counts: Array, start: Array | None = None) -> None:
        self._likelihoods = np.maximum(likelihoods / (likelihoods.max(axis=0) + 1e-300), FLOOR)
        self._total, self._shares = float(counts.sum()), counts / counts.sum()
        self._tol = max(NATS / self._total, 1e-11)
        self.best = self._solved(start, None)
        self.highest = self._log_likelihood(self.best)

    def _solved(self, start: Array | None, bonus: Array | None) -> Array:
        return best_weights(self._likelihoods, self._shares, self._tol, start, bonus, in_order=True)

    def _log_likelihood(self, weights: Array) -> float:
        return self._total * float(self._shares @ np.log(weights @ self._likelihoods))

    def ends(self, figure: Figure, nats: float) -> tuple[float, float]:
        return self._end(figure, nats, -1), self._end(figure, nats, 1)

    def _end(self, figure: Figure, nats: float, side: int) -> float:
        """Go to the edge along the gradient, and again from there. For a ratio, Dinkelbach's method."""
        weights, (first, gradient) = self.best, figure(self.best)
        end, reached, price = first, side * first, 0.0
        for _ in range(MOST_TURNS):
            lags = side * (gradient - gradient @ weights)
            if not lags.max() > 0:
                break
            if not price:  # the multiple that would reach the edge if each row's component were known
                price = np.sqrt(nats / 2) / (
                    np.sqrt(lags**2 @ weights / self._total) + lags.max() / self._total
                )
            weights, price, rest = self._edge(lags, nats, weights, price)
            before, (value, turned) = end, figure(weights)
            # What a turn lacks counts only once the gradient has settled.
            reached = max(reached, side * value + min(rest, 0))
            end = side * max(reached, side * value + rest)
            if np.allclose(turned, gradient, 1e-9, 0) or abs(end - before) <= SETTLED * abs(end - first):
                break
            gradient = turned
        return float(end)

    def _edge(self, lags: Array, nats: float, weights: Array, price: float) -> tuple[Array, float, float]:
        """Weights with about the set's largest mean of `lags`, their multiple, and what they lack."""
        low, high, spent = 0.0, np.inf, 0.0
        for _ in range(MOST_ROUNDS):
            weights = self._solved(weights, price / self._total * lags)
            spent, left = max(self.highest - self._log_likelihood(weights), 0), lags.max() - lags @ weights
            if abs(spent - nats) < NEAR * nats or (spent < nats and left <= 1e-9 * np.ptp(lags)):
                break
            low, high = (price, high) if spent < nats else (low, price)
            guess = price * np.clip(np.sqrt(nats / (spent + 1e-12)), 0.1, 10)
            price = (
                guess
                if low * 1.1 < guess < high / 1.1 or not 0 < low < high < np.inf
                else np.sqrt(low * high)
            )
        return weights, price, float(min((nats - spent) / price, left))
