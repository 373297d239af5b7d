"""The Wasserstein–Fisher–Rao particle flow (Yan, Wang and Rigollet, arXiv:2301.01766).

Each iteration moves the particles, a ← a + η ∇D(a), and then reweights them, w ← w (1 + η (D(a) − 1)).
The gradient is taken in the noise's own metric, so that η has no unit, and is scaled down where D is above
one, so that a neglected row cannot fling a particle past itself.
"""

import numpy as np

import empbayes as eb
from empbayes.data import Array
from empbayes.registry import check_count, check_number
from empbayes.solver import Search
from empbayes_backends.particles import FLOOR, cloud, seeded, uphill
from empbayes_backends.stored import FirstOrder


class Wasserstein(FirstOrder):
    """A gradient flow of at most `particles` weighted particles, with step `step_size`."""

    takes_fixed_atoms = False
    default_atoms = "adaptive"
    default_tol = 3e-3
    default_max_iter = 20_000

    def __init__(self, particles: int = 300, step_size: float = 1.0) -> None:
        check_count("particles", particles, 1)
        check_number("step_size", step_size, lambda v: 0 < v <= 1, "a number above 0 and at most 1")
        self.particles, self.step_size = particles, step_size

    def first_prior(self, problem: eb.Problem, search: Search) -> eb.DiscretePrior:
        return cloud(problem, self.particles)

    def start(self, problem: eb.Problem, prior: eb.DiscretePrior, candidates: Array) -> eb.State:
        return eb.State(seeded(prior, cloud(problem, self.particles), self.tol / 10))

    def step(self, problem: eb.Problem, state: eb.State, peaks: eb.Peaks) -> eb.State:
        points, weights = state.prior.points, state.prior.weights
        slopes = problem.at(state.prior).at_atoms
        move = uphill(problem, points, slopes) * np.minimum(slopes.value, 1)[:, None]
        # The step is halved where it would lower the likelihood, as it can when the metric fits badly.
        for size in self.step_size / 2 ** np.arange(6):
            moved = problem.at(eb.DiscretePrior.on(problem.box.clip(points + size * move), weights))
            if moved.loss <= problem.at(state.prior).loss:
                break
        points = moved.prior.points
        weights = weights * (1 + self.step_size * (moved.heights(points) - 1))
        return eb.State(eb.DiscretePrior.on(points, np.maximum(weights, FLOOR)))
