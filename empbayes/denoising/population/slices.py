"""One coordinate's prior cut into slices with free weights, so that the rows can say how far it may be off.

A row's likelihood under a slice is its posterior chance of lying there over the prior's, whatever the kernel.
An interval is a figure's range over the weights that the likelihood ratio does not reject.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, ndtr, ndtri, stdtrit

from empbayes._base.arrays import Array, Index
from empbayes.numerics import em_weights
from empbayes.numerics.likelihood_set import Figure, LikelihoodSet

SLICES = 40
OUTERMOST = 0.7  # rows' worth of the prior in each end slice; finer ones would let a stray row lie anywhere
GROWTH = (
    9  # of the polynomials' degree, in the log of the rows; at 2, tail shares were covered 81% of the time
)
MADE_UP_ROWS, EM_STEPS = 2.0, 20  # an estimate starts from the prior, and is held near it by so many rows


class Cells(NamedTuple):
    """A distribution on a line, in order, as so many small cells that each is as good as a point."""

    values: Array
    masses: Array
    uppers: Array  # each cell ends here, and holds this value if it is a point mass

    def slice_ends(self, rows: float) -> Index:
        """The last cell of each slice. A point mass is a slice of its own."""
        totals = self.masses.cumsum()
        reach = -ndtri(np.clip(OUTERMOST / rows, 1e-5, 0.2))
        even = np.searchsorted(totals, ndtr(np.linspace(-reach, reach, SLICES - 1)))
        points = np.flatnonzero((self.values == self.uppers) & (self.masses > 1e-3))
        ends = np.unique(np.concatenate([even, points, points - 1, [len(totals) - 1]]))
        return np.asarray(ends[(ends >= 0) & (ends < len(totals))])


class Mixing(NamedTuple):
    """Components over the cells, with the set of their weights that fit."""

    members: Array  # (components, cells), each adding up to one
    within: LikelihoodSet


class Slices:
    """`chances`, (slices, rows), has each row's posterior chance of each slice, and `counts` its weight.

    `at_null` is a value that theta may equal exactly, with each row's likelihood there over its marginal.
    `inflation` multiplies every variance, for what else was learned from the same rows.
    """

    def __init__(
        self,
        cells: Cells,
        chances: Array,
        counts: Array,
        at_null: tuple[float, Array] | None,
        inflation: float,
    ) -> None:
        ends = cells.slice_ends(counts.sum())
        inside = np.searchsorted(ends, np.arange(len(cells.values))) == np.arange(len(ends))[:, None]
        self._shares = inside @ cells.masses
        self._members = inside * cells.masses / self._shares[:, None]
        self._ratios = chances / self._shares[:, None] + 1e-100
        self.values, self._counts, self._at_null, self._inflation = cells.values, counts, at_null, inflation
        if at_null is not None:
            self.values, self._members = (
                np.append(self.values, at_null[0]),
                np.pad(self._members, ((0, 0), (0, 1))),
            )

    @property
    def prior(self) -> Array:
        """The cells' masses as they were learned."""
        return np.asarray(self._shares @ self._members)

    @cached_property
    def estimate(self) -> Array:
        """The cells' masses after some EM, which undoes the widening that keeps rows' intervals honest."""
        shares = self._shares
        return np.asarray(
            em_weights(self._ratios, self._counts, EM_STEPS, MADE_UP_ROWS * shares, shares) @ self._members
        )

    def _mixing(self, blend: Array) -> Mixing:
        members, ratios = blend @ self._members, blend @ self._ratios
        if self._at_null is not None:
            members = np.vstack([members, np.eye(1, len(self.values), len(self.values) - 1)])
            ratios = np.vstack([ratios, self._at_null[1]])
        return Mixing(members, LikelihoodSet(ratios, self._counts))

    @cached_property
    def free(self) -> Mixing:
        """Any weights: for figures that the rows fix whatever the shape, as they do a mean."""
        return self._mixing(np.eye(len(self._shares)))

    @cached_property
    def smooth(self) -> Mixing:
        """The prior times any Bernstein polynomial in its own distribution function.

        Without smoothness no rows could say on which side of a threshold a mass lies.
        """
        degree = round(GROWTH * math.log(max(self._counts.sum(), 3)))
        ranks, edges = np.arange(1, degree + 1)[:, None], np.append(0, self._shares.cumsum()).clip(max=1)
        return self._mixing(np.diff(betainc(ranks, degree + 1 - ranks, edges), axis=1))

    def nats(self, level: float) -> float:
        """As for the mean of normal values with an unknown variance, which matters on few rows."""
        rows = float(self._counts.sum()) + MADE_UP_ROWS  # the end slices already add some width
        return self._inflation * rows / 2 * math.log1p(stdtrit(rows - 1, (1 + level) / 2) ** 2 / (rows - 1))

    def ends(self, figure: Figure, level: float, smooth: bool) -> tuple[float, float]:
        """`figure` is a function of the cells' masses."""
        members, within = self.smooth if smooth else self.free

        def of_weights(weights: Array) -> tuple[float, Array]:
            value, gradient = figure(weights @ members)
            return value, members @ gradient

        return within.ends(of_weights, self.nats(level))

    def summed(self, chances: Array, counts: Array, at_null: Array | None, moments: Array) -> Figure:
        """How far some rows' summed posterior means move with the weights of `free`.

        `moments` has those means and their variances, so that a wide slice's mean does not stand for one.
        """
        reach = 3 * np.sqrt(moments[1])
        means = (self._members @ self.values)[:, None].clip(moments[0] - reach, moments[0] + reach)
        ratios, first = chances / self._shares[:, None], float((means * chances).sum(axis=0) @ counts)
        if self._at_null is not None and at_null is not None:
            ratios, means = (
                np.vstack([ratios, at_null]),
                np.vstack([means, np.full(len(counts), self._at_null[0])]),
            )
        sums = ratios * means

        def figure(weights: Array) -> tuple[float, Array]:
            marginals = weights @ ratios + 1e-100
            each = weights @ sums / marginals
            return float(each @ counts) - first, (sums - ratios * each) @ (counts / marginals)

        return figure
