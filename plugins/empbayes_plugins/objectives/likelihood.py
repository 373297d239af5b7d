"""The NPMLE: maximise mean_i log f_i(y_i) over priors (Kiefer and Wolfowitz 1956).

The direction function is D(t) = mean_i p_i(y_i | t) / f_i(y_i). By Jensen's inequality no prior beats
the current one by more than log sup D a row.
"""

from collections.abc import Callable
from contextlib import closing
from functools import cached_property, partial

import numpy as np
import torch
from scipy.spatial import KDTree

import empbayes as eb
from empbayes.data import Array, Index, sampled

# A sampled sketch needs more rows as the prior gains atoms, and as more rows are fitted badly.
FEWEST_SKETCHED, ROWS_PER_ATOM, ROWS_PER_NEED = 10_000, 50, 20
UNBINNED = 0.01  # a row that can add this much to the direction function is kept out of the bins
UNEVEN = 1e-6  # weights count as very uneven if the lightest is below this share of the mean
FAR_OUT = 0.6  # past this |log D|, Newton's model of the logarithm misleads


class Likelihood(eb.Objective):
    def bind(self, problem: eb.Problem) -> Callable[[eb.DiscretePrior], eb.Iterate]:
        return partial(LikelihoodIterate, problem)


class LikelihoodIterate(eb.Iterate):
    def __init__(self, problem: eb.Problem, prior: eb.DiscretePrior) -> None:
        self.prior, self._problem, self._passes = prior, problem, problem.passes
        self.log_marginal = self._passes.log_marginal(prior)
        self.mean_log_likelihood = self._passes.mean(self.log_marginal)
        self.loss = -self.mean_log_likelihood

    @property
    def sketch(self) -> eb.Iterate:
        # Near a kink, curvature rests on the few rows beside it.
        return (self._problem.has_sketch and self._problem.smooth and self._smaller) or self

    @cached_property
    def _smaller(self) -> eb.Iterate | None:
        problem = self._problem
        if problem.binned is problem:
            return self._sample()
        return (
            problem.binned if problem.dimension == 1 else problem.binned_apart(self._influential_rows)
        ).at(self.prior)

    def _influential_rows(self) -> Index:
        """The rows that each hold much of a light atom's curvature, which their bin's mean would lose."""
        rows, needs = self.neglected_rows(len(self._problem.binned.rows) // 4)
        return rows[needs > UNBINNED]

    def _sample(self) -> eb.Iterate | None:
        problem, passes = self._problem, self._passes
        count = max(FEWEST_SKETCHED, ROWS_PER_ATOM * len(self.prior))
        if len(problem.rows) < 2 * count:
            return None
        # A row can add to D at most its share times its peak over its marginal.
        deficits = passes.gather(passes.each(torch.sub, passes.log_peak, self.log_marginal))
        needs = np.minimum(
            problem.rows.weights / problem.rows.weights.sum() * np.exp(deficits.clip(max=100)), 1
        )
        count = int(min(max(ROWS_PER_NEED * needs.sum(), count), len(needs) / 2))
        with closing(problem.on(sampled(problem.rows, needs, count, problem.draws))) as sample:
            return LikelihoodIterate(sample, self.prior)

    def direction(self, points: Array) -> eb.Slopes:
        return self._passes.slopes(points, self.log_marginal)

    def rough_direction(self, points: Array) -> eb.Slopes:
        return self._passes.slopes(points, self.log_marginal, exact=False)

    def heights(self, points: Array) -> Array:
        return self._passes.heights(points, self.log_marginal)

    def quadratic(self, points: Array, directions: Array) -> tuple[Array, Array]:
        return self._passes.gram(points, directions, self.log_marginal)

    @property
    def rounding(self) -> float:
        return 1e-13 * (10 + abs(self.loss))

    def gap(self, heights: Array) -> Array:
        return np.log(heights)

    def landscape(self, slopes: eb.Slopes) -> eb.Slopes:
        return slopes.log()

    def local_maxima(self, least: float) -> Array | None:
        return self._passes.local_maxima(len(self.prior), np.exp(least), self.log_marginal)

    def neglected_rows(self, count: int) -> tuple[Index, Array]:
        passes = self._passes
        return passes.largest(passes.each(torch.sub, passes.log_peak, self.log_marginal), count)

    def rebalanced(self, points: Array, gaps: Array) -> eb.DiscretePrior:
        """Seed the high peaks with one row's weight and take an EM step, which is exact for a lone atom."""
        high, weights = points[gaps > FAR_OUT], self._problem.rows.weights
        if not len(high):
            heights = self.atom_heights
            return self.prior if np.abs(np.log(heights)).max() < FAR_OUT else _em_step(self.prior, heights)
        atoms = np.concatenate([self.prior.points, high])
        usual, lightest = 1 / len(weights), weights.min() / weights.sum()
        shares = [np.full(len(high), usual), np.full(len(high), 0.1 * lightest)]
        if lightest < UNEVEN * usual:  # a seed of mean weight would take over light rows far away
            unit = self._problem.unit
            nearest = KDTree(self._problem.centres / unit).query(high / unit)[1]
            shares[0] = weights[nearest] / weights.sum()
        for share in shares:
            seeds = share.clip(1e-200, 0.1 / len(high))
            seeded = eb.DiscretePrior.on(atoms, np.append(self.prior.weights, seeds))
            prior = _em_step(seeded, self._problem.at(seeded).heights(atoms))
            if self._problem.at(prior).loss < self.loss + self.rounding:
                return prior
        return self.prior


def _em_step(prior: eb.DiscretePrior, heights: Array) -> eb.DiscretePrior:
    return eb.DiscretePrior.collapsed(prior.points, prior.weights * heights * (heights > 1e-12))
