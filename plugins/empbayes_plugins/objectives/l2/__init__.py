"""The NLP estimator: minimise ‖f‖² − 2 mean_i f(y_i) over priors (Wager 2013).

With row-specific noise both terms of row i are divided by the height of its likelihood, which under
normal noise is det(S_i)^-½ up to a constant. Otherwise one precise row would take most of the prior.
The loss is wᵀQw − 2 bᵀw in the weights, and the gap is the Frank–Wolfe gap over ‖f‖², so it has no unit.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

import empbayes as eb
from empbayes.data import Array
from empbayes.kernels import NormalNoise
from empbayes.numerics import Box
from empbayes.solver import BlockPasses
from empbayes_plugins.objectives.l2.interpolation import tabulated
from empbayes_plugins.objectives.l2.normal import NormalOverlap
from empbayes_plugins.objectives.l2.overlap import Overlap
from empbayes_plugins.objectives.l2.summed import SummedOverlap


class L2(eb.Objective):
    is_quadratic = True
    overhang = 0.5
    fewest_to_bin = 8000

    def limits(self, bounds: Box, centres: Array, unit: Array) -> Box:
        """Under bounds, keep atoms near the rows. Mass that fits no row would otherwise go to infinity."""
        if not bounds.limits_anything:
            return bounds
        low, high = centres.min(axis=0) - self.overhang * unit, centres.max(axis=0) + self.overhang * unit
        return Box(np.maximum(bounds.low, low), np.minimum(bounds.high, high))

    def bind(self, problem: eb.Problem) -> Callable[[eb.DiscretePrior], eb.Iterate]:
        kernel = problem.kernel
        form = NormalOverlap if isinstance(kernel, NormalNoise) else SummedOverlap
        overlap = form(kernel, problem.rows, problem.device)
        passes = (
            problem.passes
            if overlap.rows is problem.rows
            else BlockPasses(kernel, overlap.rows, problem.device)
        )
        divisor = passes.log_peak if overlap.by_peak else passes.zeros
        match: Callable[[Array], eb.Slopes] = partial(passes.slopes, log_divisor=divisor)
        if problem.dimension == 1 and kernel.interpolates:
            margin = 2 * problem.widths.max()
            low, high = problem.centres.min() - margin, problem.centres.max() + margin
            match = tabulated(match, low, high, overlap.rows.widths.min())
        # The typical height restores the paper's own scale when all rows share their noise.
        height = math.exp(min(passes.mean(divisor), 600))
        return partial(L2Iterate, match, overlap, height)


class L2Iterate(eb.Iterate):
    """`match` is b(t), and `overlap` is Q."""

    def __init__(
        self, match: Callable[[Array], eb.Slopes], overlap: Overlap, height: float, prior: eb.DiscretePrior
    ) -> None:
        self.prior, self._match, self._overlap = prior, match, overlap
        matched = float(prior.weights @ match(prior.points).value)
        norm = float(prior.weights @ overlap.heights(prior.points, prior))
        self.loss = height * (norm - 2 * matched)
        self._factor = 2 / norm
        self._level = self._factor * (matched - norm)

    def direction(self, points: Array) -> eb.Slopes:
        match, fitted = self._match(points), self._overlap.slopes(points, self.prior)
        value, gradient, hessian = (self._factor * (a - b) for a, b in zip(match, fitted, strict=False))
        return eb.Slopes(value, gradient, hessian, match.metric)

    def heights(self, points: Array) -> Array:
        return self._factor * (self._match(points).value - self._overlap.heights(points, self.prior))

    def quadratic(self, points: Array, directions: Array) -> tuple[Array, Array]:
        return self.heights(points), self._factor * self._overlap.gram(points, directions)

    def gap(self, heights: Array) -> Array:
        return heights - self._level
