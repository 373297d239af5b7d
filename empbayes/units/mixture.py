"""A mixture's parameters beside the shared ones, and the quadratic model of the log-likelihood in them all.

Each component's parameters come in turn, and then the p shared ones. The log weights are left free, which
subtracting the total weight times their sum's exponential allows, as in a Poisson likelihood.
"""

from typing import NamedTuple

import numpy as np

from empbayes._base.arrays import Array, Mask
from empbayes.numerics import Box

LONGEST_STEP = 3.0  # in a log weight
FLOOR = 1e-13  # of an eigenvalue of the scaled information
UNCLAIMED = 1e-8  # units; a component that holds fewer has no slope to follow
MEAN_SPREADS = 3.0  # the sd of the prior on a normal's mean, about the others'


class Mixture(NamedTuple):
    """Of atoms or, with `factors` for their covariances, of normals.

    Those have weak priors on the scale `spread`.
    """

    weights: Array
    means: Array  # (K, d)
    factors: Array | None = None  # (K, d, d), lower triangular
    spread: Array | None = None  # (d,)

    @property
    def is_sound(self) -> bool:
        wide = self.factors is None or (self.factors.diagonal(axis1=1, axis2=2) > 0).all()
        return bool(wide and np.isfinite(self.means).all())

    def _standardised(self) -> tuple[Array, Array]:
        assert self.factors is not None
        assert self.spread is not None
        lags = (self.means - self.means.mean(axis=0)) / (MEAN_SPREADS * self.spread)
        return lags, self.factors.diagonal(axis1=1, axis2=2) / self.spread

    def log_prior(self) -> float:
        """It keeps each normal from collapsing or running off. The density on scales is that of `denoise`."""
        if self.factors is None:
            return 0.0
        lags, s = self._standardised()
        return float(
            np.log(self.weights).sum() - (lags**2).sum() / 2 + (2 * np.log(s) - 1.5 * np.log1p(s**2)).sum()
        )

    def add_prior(self, gradient: Array, information: Array) -> None:
        if self.spread is None:
            return
        (lags, s), (count, dimension) = self._standardised(), self.means.shape
        lower = np.tril_indices(dimension)
        starts = np.arange(count) * (1 + dimension + len(lower[0]))
        gradient[starts] += 1 - count * self.weights
        information[starts, starts] += count * self.weights
        for axis, (entry, unit) in enumerate(
            zip(np.flatnonzero(lower[0] == lower[1]), self.spread, strict=True)
        ):
            means, scales, own = starts + 1 + axis, starts + 1 + dimension + entry, s[:, axis]
            gradient[means] -= lags[:, axis] / (MEAN_SPREADS * unit)
            information[np.ix_(means, means)] += (np.eye(count) - 1 / count) / (MEAN_SPREADS * unit) ** 2
            gradient[scales] += (2 / own - 3 * own / (1 + own**2)) / unit
            information[scales, scales] += (2 / own**2 + 3 * (1 - own**2) / (1 + own**2) ** 2) / unit**2

    def moved(self, step: Array, box: Box) -> Mixture:
        """`step` is (K, each one's parameters). Atoms stay within the box."""
        dimension, weights = (
            self.means.shape[1],
            self.weights * np.exp(step[:, 0].clip(-LONGEST_STEP, LONGEST_STEP)),
        )
        means = self.means + step[:, 1 : 1 + dimension]
        if self.factors is None:
            return Mixture(weights / weights.sum(), box.clip(means))
        factors = self.factors.copy()
        factors[:, *np.tril_indices(dimension)] += step[:, 1 + dimension :]
        return Mixture(weights / weights.sum(), means, factors, self.spread)


class Slopes(NamedTuple):
    value: float
    gradient: Array
    information: Array
    complete: Array  # the information if each unit's component and theta were known
    squares: Array  # the diagonal of the same, from squared scores, which is never negative

    @classmethod
    def assembled(
        cls,
        value: float,
        gradient: Array,
        outer: Array,
        squares: Array,
        curvatures: Array,
        shared: Array,
        mixture: Mixture,
        total: float,
    ) -> Slopes:
        """`squares` is (K, C + p, C + p), `curvatures` (K, C − 1, C − 1 + p), and `shared` (p, p)."""
        count, own, size = len(squares), curvatures.shape[1] + 1, len(gradient)
        second, complete = np.zeros((2, size, size))
        for k in range(count):
            places = np.append(k * own + np.arange(own), np.arange(count * own, size))
            second[np.ix_(places, places)] += squares[k]
            complete[np.ix_(places[1:own], places[1:])] = -curvatures[k]
            complete[np.ix_(places[own:], places[1:own])] = -curvatures[k, :, own - 1 :].T
        complete[count * own :, count * own :] = -shared
        weights = np.arange(count) * own
        complete[weights, weights] = total * mixture.weights
        gradient[weights] -= total * mixture.weights
        return cls(value, gradient, complete - second + outer, complete, second.diagonal())

    def model(self, mixture: Mixture, box: Box, held: Mask | None, pinned: bool) -> Quadratic:
        return Quadratic(self, mixture, box, held, pinned)


class Quadratic:
    """A shared parameter carries the mixture along by `drift`, which undoes its effect on a typical unit."""

    def __init__(self, slopes: Slopes, mixture: Mixture, box: Box, held: Mask | None, pinned: bool) -> None:
        self._mixture, self._box, (count, dimension) = mixture, box, mixture.means.shape
        own = 1 + dimension + (0 if mixture.factors is None else dimension * (dimension + 1) // 2)
        self._first, size = count * own, len(slopes.gradient)
        self._means = means = (np.arange(count) * own + 1)[:, None] + np.arange(dimension)
        gradient, information = slopes.gradient.copy(), slopes.information.copy()
        mixture.add_prior(gradient, information)
        self.value, moving = slopes.value + mixture.log_prior(), np.ones(size, bool)
        if mixture.factors is None:
            moving[means] = ((mixture.means > box.low) & (mixture.means < box.high)) & (not pinned)
        moving[self._first :] = True if held is None else ~held

        pooled = slopes.complete[means[:, :, None], means[:, None]].sum(axis=0)
        across = slopes.complete[means, self._first :].sum(axis=0)
        scale = np.sqrt(np.abs(pooled.diagonal())) + 1e-150
        self._drift = (
            -np.linalg.lstsq(pooled / scale / scale[:, None], across / scale[:, None])[0] / scale[:, None]
        )
        self.drift = self._drift * moving[means].all()
        moving[means] &= slopes.squares[means[:, :1] - 1] > UNCLAIMED
        self._turn = np.eye(size)
        self._turn[means, self._first :] = self.drift
        self._complete, self._raw = pooled, slopes.complete[self._first :, self._first :]
        self._turn = self._turn[:, moving]
        complete = np.abs(((slopes.complete @ self._turn) * self._turn).sum(axis=0))
        information = self._turn.T @ information @ self._turn
        sizes = np.maximum(complete, np.abs(information.diagonal())) + 1e-14 * slopes.squares[moving] + 1e-280
        self._turn /= np.sqrt(sizes)
        values, vectors = np.linalg.eigh(information / np.sqrt(sizes) / np.sqrt(sizes)[:, None])
        self._values, self._axes = np.maximum(np.abs(values), FLOOR), self._turn @ vectors
        self._slopes = gradient @ self._axes

    @property
    def least_damping(self) -> float:
        """One that about halves the step."""
        lengths = np.abs(self._slopes / self._values)
        return float(self._values[lengths.argmax()])

    def promise(self, damping: float) -> float:
        return float((self._slopes**2 / (self._values + damping)).sum() / 2)

    def step(self, damping: float) -> tuple[Mixture, Array]:
        """The new mixture, and the change in the free numbers."""
        step = self._axes @ (self._slopes / (self._values + damping))
        table = step[: self._first].reshape(len(self._means), -1)
        return self._mixture.moved(table, self._box), step[self._first :]

    @property
    def cov(self) -> Array:
        """Of the free numbers and then the mixture's mean, with all else profiled out."""
        weights, axes = self._mixture.weights, self._axes
        lags = self._mixture.means - weights @ self._mixture.means
        mean = np.tensordot(weights, axes[self._means], 1) + (lags.T * weights) @ axes[self._means[:, 0] - 1]
        both = np.vstack([axes[self._first :], mean])
        return np.asarray((both / self._values) @ both.T)

    @property
    def complete(self) -> tuple[Array, Array]:
        """The free numbers' information if each theta were known: whole, and less that of a common shift."""
        return self._raw, self._raw - self._drift.T @ self._complete @ self._drift
