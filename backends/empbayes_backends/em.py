"""EM for the NPMLE (Laird 1978): w_j ← w_j D(a_j), and on free atoms also a_j ← the best point for its rows.

With `squarem`, one iteration extrapolates from two EM steps and then takes a third (Varadhan and Roland
2008). It falls back on the plain steps where that would lower the likelihood.
"""

from collections.abc import Callable

import numpy as np

import empbayes as eb
from empbayes.data import Array
from empbayes.registry import check_count, check_flag
from empbayes.solver import Search
from empbayes_backends.particles import FLOOR, cloud, seeded, uphill
from empbayes_backends.stored import FirstOrder, OnMatrix, StoredMatrix


class EM(FirstOrder):
    """EM: weights on fixed atoms, or at most `particles` moving atoms if they are free."""

    default_tol = 1e-3

    def __init__(self, squarem: bool = False, particles: int = 300) -> None:
        check_flag("squarem", squarem)
        check_count("particles", particles, 1)
        self.squarem, self.particles = squarem, particles

    def first_prior(self, problem: eb.Problem, search: Search) -> eb.DiscretePrior:
        if self.atoms.free:
            return cloud(problem, self.particles)
        return eb.DiscretePrior.on(search.candidates, np.ones(len(search.candidates)))

    def start(self, problem: eb.Problem, prior: eb.DiscretePrior, candidates: Array) -> eb.State:
        if self.atoms.free:
            return eb.State(seeded(prior, cloud(problem, self.particles), self.tol / 10))
        matrix = StoredMatrix(problem, candidates, single=self.tol >= 1e-4 and not self.squarem)
        return OnMatrix(matrix, matrix.weights_of(prior, self.tol / 10))

    def step(self, problem: eb.Problem, state: eb.State, peaks: eb.Peaks) -> eb.State:
        if not isinstance(state, OnMatrix):
            return eb.State(
                _squared_move(problem, state.prior) if self.squarem else _move(problem, state.prior)
            )
        matrix = state.matrix

        def update(weights: Array) -> Array:
            return np.maximum(weights * matrix.heights(weights), matrix.floor)

        if not self.squarem:
            return OnMatrix(matrix, update(state.weights))
        first = update(state.weights)
        path = np.stack([state.weights, first, update(first)])[:, :, None]
        weights = _extrapolated(
            path, 1.0, lambda x: update(x[:, 0]), lambda w: -float(matrix.shares @ np.log(matrix.mix(w)))
        )
        return OnMatrix(matrix, weights)


def _move(problem: eb.Problem, prior: eb.DiscretePrior) -> eb.DiscretePrior:
    """One EM step. The move is exact for normal noise; for other noise it is shortened until it helps."""
    iterate = problem.at(prior)
    weights = np.maximum(prior.weights * iterate.at_atoms.value, FLOOR)
    move = uphill(problem, prior.points, iterate.at_atoms)
    for share in (1, 0.25, 0.05):
        moved = eb.DiscretePrior.on(problem.box.clip(prior.points + share * move), weights)
        if problem.at(moved).loss <= iterate.loss:
            return moved
    return eb.DiscretePrior.on(prior.points, weights)


def _squared_move(problem: eb.Problem, prior: eb.DiscretePrior) -> eb.DiscretePrior:
    first = _move(problem, prior)
    path = np.stack([np.column_stack([p.weights, p.points]) for p in (prior, first, _move(problem, first))])
    scale = np.column_stack([np.ones(len(prior)), prior.weights[:, None] / problem.unit])

    def settle(table: Array) -> eb.DiscretePrior:
        return _move(problem, eb.DiscretePrior.on(problem.box.clip(table[:, 1:]), table[:, 0]))

    return _extrapolated(path, scale, settle, lambda found: problem.at(found).loss)


def _extrapolated[Found](
    path: Array, scale: Array | float, settle: Callable[[Array], Found], loss: Callable[[Found], float]
) -> Found:
    """SQUAREM from three successive tables of parameters, whose first column is the weights."""
    change, curvature = path[1] - path[0], path[2] - 2 * path[1] + path[0]
    length = float(np.linalg.norm(change * scale) / (np.linalg.norm(curvature * scale) + 1e-300))
    plain = settle(path[2])
    while 1.5 < length < 1e9:
        table = path[0] + 2 * length * change + length**2 * curvature
        table[:, 0] = np.maximum(table[:, 0], 0.1 * path[2, :, 0])
        table[:, 0] /= table[:, 0].sum()
        if loss(found := settle(table)) <= loss(plain):
            return found
        length /= 4
    return plain
