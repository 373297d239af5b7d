"""Fully corrective Frank–Wolfe with Newton steps, for any convex objective.

Each step adds the peaks of the direction function and minimises a quadratic model of the loss over all
the weights. Free atoms also move within that model, which makes the last steps converge quadratically.
"""

import numpy as np
from scipy.spatial import KDTree

import empbayes as eb
from empbayes.data import Array
from empbayes.numerics import best_weights, minimise_on_simplex
from empbayes.solver import MANY_ATOMS, ON_AN_ATOM, Search
from empbayes_backends.merging import merged
from empbayes_backends.quadratic import QuadraticModel

MAX_ATOMS = 10_000  # the Hessian is dense, so its memory grows with the square of this
# Idle steps before giving up, and before using the exact Hessian. Steps for very light rows all look idle.
MAX_IDLE, SKETCH_IDLE = 24, 4
HIGHEST = 50  # this many peaks are added even beside an atom, which may need to split
LEAST_DAMPING = 1e-4  # among many atoms, it keeps a step short along nearly flat directions
LATTICE_STEPS, LATTICE_CELLS = 4, 50  # lattice points in each noise width, and the most widths
LATTICE_ROWS = 100  # so few rows, as in a table of counts, start from their optimum on a lattice


class Damped(eb.State):
    def __init__(
        self, prior: eb.DiscretePrior, damping: float = 0.1, idle: int = 0, gap: float = np.inf
    ) -> None:
        super().__init__(prior)
        self.damping = damping
        self.idle = idle  # consecutive steps that lowered neither the loss nor the gap
        self.gap = gap  # the lowest gap during those steps


class Newton(eb.MixingModel):
    """The default: exact, with nothing to tune."""

    bins_first = True
    default_max_iter = 300

    def first_prior(self, problem: eb.Problem, search: Search) -> eb.DiscretePrior:
        prior = search.first_prior(problem)
        if not (
            self.atoms.free and problem.dimension == 1 and len(prior) <= LATTICE_CELLS and problem.smooth
        ):
            return prior
        if self.objective.is_quadratic or len(problem.rows) <= LATTICE_ROWS:
            return _from_lattice(problem, prior)
        return prior

    def start(self, problem: eb.Problem, prior: eb.DiscretePrior, candidates: Array) -> Damped:
        return Damped(prior)

    def step(self, problem: eb.Problem, state: Damped, peaks: eb.Peaks) -> Damped | None:
        new = peaks.take(np.flatnonzero(peaks.gaps > 0.1 * self.tol)[: max(len(state.prior) // 2, 100)])
        iterate = problem.at(problem.at(state.prior).rebalanced(new.points, new.gaps))
        if len(iterate.prior) > MAX_ATOMS:
            return None
        if len(iterate.prior) > len(state.prior) + 0.25 * len(new.gaps):
            return Damped(iterate.prior, state.damping)
        movable = self.atoms.free and problem.movable
        iterate = _against_walls(problem, iterate) if movable else iterate
        if movable and state.idle == 0 and len(iterate.prior) >= MANY_ATOMS:
            new = _apart(new, iterate.prior.points, problem.unit)
        model = QuadraticModel(problem, iterate, new, movable, sketch=state.idle < SKETCH_IDLE)
        prior, damping = None, state.damping
        # Among many atoms some direction is always nearly flat, and a step would follow it too far.
        least = LEAST_DAMPING if len(iterate.prior) >= MANY_ATOMS else 0
        # Merging can undo a step's gain for ever, so every other idle step leaves the atoms where they are.
        for attempt in range(3 if movable and state.idle % 2 == 0 else 0):
            prior = model.with_moves(
                max(damping * min(peaks.gap, 1) ** 0.75, least * 30**attempt), merge=state.idle == 0
            )
            damping *= 8 if prior is None else 0.25
            if prior is not None:
                break
        prior = prior or model.without_moves()
        if prior is None or state.idle == MAX_IDLE:
            return None
        gained = problem.at(prior).loss < iterate.loss - 10 * iterate.rounding or peaks.gap < 0.7 * state.gap
        if gained:
            return Damped(prior, min(damping, 100), 0, peaks.gap)
        return Damped(prior, min(damping, 100), state.idle + 1, min(peaks.gap, state.gap))


def _apart(peaks: eb.Peaks, atoms: Array, unit: Array) -> eb.Peaks:
    """Drop the peaks that an atom is about to move to, except the highest, where it may need to split."""
    nearest = atoms[KDTree(atoms / unit).query(peaks.points / unit)[1]]
    distances = np.linalg.norm((peaks.points - nearest) / peaks.widths, axis=1)
    return peaks.take(np.flatnonzero((distances > ON_AN_ATOM) | (np.arange(len(distances)) < HIGHEST)))


def _against_walls(problem: eb.Problem, iterate: eb.Iterate) -> eb.Iterate:
    """Move atoms that are about to reach a bound onto it, where the quadratic model can hold them."""
    box, points = problem.box, iterate.prior.points
    if not box.limits_anything:
        return iterate
    slopes = iterate.at_atoms
    wall = np.where(slopes.gradient > 0, box.high, box.low)
    distance = np.abs(wall - points) / slopes.widths
    close = (distance > 0) & (distance < np.minimum(np.abs(slopes.gradient) * slopes.widths, 0.1))
    if not close.any():
        return iterate
    moved = problem.at(eb.DiscretePrior.collapsed(np.where(close, wall, points), iterate.prior.weights))
    return moved if moved.loss <= iterate.loss else iterate


def _from_lattice(problem: eb.Problem, histogram: eb.DiscretePrior) -> eb.DiscretePrior:
    """Start from the optimum on a lattice: merge its neighbouring atoms, then take two Newton steps."""
    order = np.argsort(histogram.points[:, 0])
    ends = histogram.points[order, 0]
    places = np.arange(0, len(ends) - 0.99, 1 / LATTICE_STEPS)
    points, start = np.interp(places, np.arange(len(ends)), ends)[:, None], np.zeros(len(places))
    if problem.objective.is_quadratic:
        start[::LATTICE_STEPS] = histogram.weights[order]
        heights, hessian = problem.at(histogram).quadratic(points, np.empty((0, 0, 1)))
        weights = minimise_on_simplex(hessian, heights, start)
    else:
        ((shares, likelihoods),) = problem.passes.matrices(points, 1e-100, single=False)
        weights = best_weights(likelihoods, shares, 1e-7)
    rows = (
        np.argsort(problem.centres[:, 0])
        if len(problem.rows) <= LATTICE_ROWS
        else problem.widths.argmin(axis=0)
    )
    widths = np.interp(
        points, problem.centres[rows, 0], np.broadcast_to(problem.widths, problem.centres.shape)[rows, 0]
    )
    prior = merged(points, weights, widths[:, :, None] ** -2, problem.unit, 2 / LATTICE_STEPS)
    nothing_new = eb.Peaks(points[:0], start[:0], points[:0])
    for _ in range(2):
        prior = QuadraticModel(problem, problem.at(prior), nothing_new, True).with_moves(1e-4) or prior
    return prior
