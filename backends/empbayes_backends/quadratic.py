"""The loss's quadratic model around a prior, over its weights, new atoms' weights, and its atoms' moves.

Moving atom j by δ changes the mixture by u · ∇p with u = w δ. To second order it also adds
−½ uᵀ ∇²h u / w to the loss, where h is the direction function. With both, a step is Newton's.
"""

import numpy as np

from empbayes.data import Array
from empbayes.numerics import Axes, minimise_on_simplex
from empbayes.priors import DiscretePrior
from empbayes.solver import MANY_ATOMS, Iterate, Peaks, Problem
from empbayes_backends.elimination import Elimination
from empbayes_backends.merging import merged

MAX_MOVES = 2500  # unknowns in the atoms' moves; past this each atom moves along one line only
FEWEST_SKETCHED = 200  # unknowns; with fewer, exact curvature costs less than a search
MAX_MOVE = 0.7  # in noise widths; the quadratic model is not trusted further
ATTEMPTS = 3  # solves of the model in one step, with more ridge on the long moves each time
# A ridge of this × curvature × move² imitates the loss's quartic term: on a line, and in more dimensions.
QUARTIC = 0.3, 2.0
MISFIT = 0.2  # the model is solved again if its estimated error is over this share of the step's gain
# Atoms within NEAR noise widths are merged. Among many, a merge may cost at most this share of the gain.
NEAR, MERGING_COST = 0.2, 0.05


class QuadraticModel:
    def __init__(
        self, problem: Problem, iterate: Iterate, new: Peaks, movable: bool, sketch: bool = False
    ) -> None:
        self._problem, self._iterate = problem, iterate
        atoms = iterate.prior.points
        self._points = np.concatenate([atoms, new.points])
        self._weights = np.concatenate([iterate.prior.weights, np.zeros(len(new.points))])
        directions = np.empty((0, 0, problem.dimension))
        if movable:
            new_metric = np.eye(problem.dimension) / new.widths[:, None] ** 2
            self._metric = np.concatenate([iterate.at_atoms.metric, new_metric])
            self._axes = Axes.at(atoms, iterate.at_atoms, problem.box)
            if atoms.size > MAX_MOVES and problem.dimension > 1:
                self._axes = _along_newton_line(self._axes)
            directions = self._axes.directions
        # A Hessian from fewer rows costs only a little of the step's gain, but the gradient must be exact.
        pays = problem.binned is not problem or len(self._points) + directions[:, :, 0].size > FEWEST_SKETCHED
        curved = iterate.sketch if sketch and pays else iterate
        self._heights, self._hessian = curved.quadratic(self._points, directions)
        if curved is not iterate:
            fresh = iterate.heights(new.points) if len(new.points) else np.empty(0)
            self._heights = np.append(iterate.atom_heights, fresh)

    def with_moves(self, damping: float, merge: bool = True) -> DiscretePrior | None:
        """The model's minimum, or None if the loss is no lower there. Damping shortens the moves."""
        try:
            weights, lengths, gain = self._minimum(damping)
        except np.linalg.LinAlgError:
            return None
        old = len(lengths)
        near = np.full(len(weights), NEAR if merge else 1e-5)
        if old >= MANY_ATOMS:  # some close pairs are then real, and merging them would undo the step
            curvature = self._hessian.diagonal()[: len(weights)] * weights**2
            near = np.minimum(near, (MERGING_COST * gain / (curvature + 1e-300)) ** 0.25)
        for distances in (near, np.minimum(near, NEAR / 20)) if merge else (near,):
            prior = self._reached(weights, lengths, distances)
            if self._is_better(prior):
                return prior
            if len(prior) == np.count_nonzero(weights):
                break
        return None

    def _minimum(self, damping: float) -> tuple[Array, Array, float]:
        """The new weights, each old atom's move along its axes, and the first-order fall in the loss."""
        count, old = len(self._points), len(self._iterate.prior)
        hessian, axes, start = self._hessian, self._axes, self._weights
        first = (np.abs(axes.curvature) + (damping + 1e-12)) / start[:old, None]
        matrix, own = hessian[count:, count:].copy(), hessian.diagonal()[count:].reshape(old, -1)
        matrix.flat[:: len(matrix) + 1] += first.ravel()
        # The moves are unconstrained, so eliminating them leaves a smaller problem in the weights.
        free = Elimination(matrix, np.concatenate([hessian[:count, count:], axes.slope.reshape(1, -1)]).T)
        quartic = QUARTIC[self._problem.dimension > 1]
        weights, added = start, np.zeros_like(first)
        for attempt in range(ATTEMPTS):
            reduced = hessian[:count, :count] - free.shift[:-1, :-1]
            weights = minimise_on_simplex(reduced, self._heights - free.shift[-1, :-1], start, weights)
            moves, carriers = free.solve(np.append(start - weights, 1)).reshape(old, -1), weights[:old, None]
            lengths = (moves / (carriers + 1e-300)).clip(-MAX_MOVE, MAX_MOVE) * (carriers > 0)
            # The model leaves out the fourth power of a long move, and an atom that loses its weight cannot
            # carry its move at all. Where either matters, hold those atoms back and solve again.
            squares = ((moves / np.maximum(carriers, start[:old, None] / 2)) ** 2).sum(axis=1, keepdims=True)
            quartic_ridge, ridge = quartic * own * squares, first + added
            lost = own * (moves - lengths * carriers) ** 2
            errors = (lost + np.maximum(quartic_ridge - added, 0) * moves**2).sum(axis=1)
            gain = max(self._heights @ (weights - start) + (axes.slope * moves).sum(), 0)
            if errors.sum() <= MISFIT * gain or attempt == ATTEMPTS - 1:
                break
            # More ridge shortens a move, which then needs less ridge. The two balance at this cube root.
            wanted = np.minimum(quartic_ridge, np.cbrt(quartic_ridge) * np.cbrt(ridge) ** 2)
            excess = np.abs(moves).max(axis=1, keepdims=True) / (
                MAX_MOVE * carriers + 1e-4 * start[:old, None]
            )
            wanted = np.where(excess > 1, (ridge + 0.01 * own) * 3 * excess, wanted)
            order = np.argsort(errors)
            held = order[np.cumsum(errors[order]) > MISFIT * gain / 10]
            added[held] = np.maximum(added, wanted)[held]
            free.add_ridge(np.flatnonzero(added), added[added != 0])
        return weights, lengths, gain

    def _reached(self, weights: Array, lengths: Array, near: Array | float) -> DiscretePrior:
        points, old = self._points.copy(), len(lengths)
        points[:old] = self._problem.box.toward(points[:old], self._axes.offset(lengths))
        return merged(points, weights, self._metric, self._problem.unit, near)

    def without_moves(self) -> DiscretePrior | None:
        """The step in the weights alone, halved until it lowers the loss."""
        count, start = len(self._points), self._weights
        weights = minimise_on_simplex(self._hessian[:count, :count], self._heights, start)
        for halvings in range(30):
            prior = DiscretePrior.collapsed(self._points, start + (weights - start) / 2**halvings)
            if self._is_better(prior):
                return prior
        return None

    def _is_better(self, prior: DiscretePrior) -> bool:
        return self._problem.at(prior).loss < self._iterate.loss + self._iterate.rounding


def _along_newton_line(axes: Axes) -> Axes:
    """Reduce each atom's axes to one: roughly its Newton direction if the other atoms stood still."""
    line = axes.slope / (0.3 + 0.7 * np.abs(axes.curvature))
    line /= np.maximum(np.linalg.norm(line, axis=1, keepdims=True), 1e-300)
    slope, curvature = (line * axes.slope).sum(axis=1), (line**2 * np.abs(axes.curvature)).sum(axis=1)
    return Axes(axes.offset(line)[:, None], slope[:, None], -curvature[:, None])
