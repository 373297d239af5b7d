"""The NPMLE with shared parameters: their maximum, and intervals from their profile likelihood.

A solve of the prior alternates with Newton steps on the parameters and the atoms together (Wang 2010). The
likelihood is concave in the prior but not in the parameters, so the search starts again where it may have
other maxima.
"""

import math
import time
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch

from empbayes._base.arrays import Array, Mask
from empbayes.data import Rows
from empbayes.kernels.units import Units
from empbayes.numerics import Box, Link
from empbayes.priors import DiscretePrior
from empbayes.solver import Objective, Problem
from empbayes.units.intervals import interval_end
from empbayes.units.joint import Joint, Maximum, tempered
from empbayes.units.mixture import Mixture
from empbayes.units.start import Start, moved

ROUNDS, STEPS = 60, 4  # the most solves of the prior in one ascent, and the Newton steps after each
HELD_ROUNDS = 8  # the same for a point on a profile, which may creep along a ridge for ever
EXACT, ROUGH = 2e-5, 0.02  # nats; an ascent ends once a round gains less
STRAY = 10.0  # widths of a likelihood
FINEST = 1e-7  # nats a unit; a smaller gain is within the prior's own tolerance
MANY_UNITS = 1500  # with twice as many, there are no restarts, and the first solve is on this many
BETWEEN = 0.3  # with a smaller share of its information from within units, a direction may have other maxima
MOST_RESTARTS = 30
RESTART_OBSERVATIONS = 100_000  # fewer restarts are made on a large table, where rival maxima are rare

# The number is the nats by which the prior may fall short.
type Solve = Callable[[Problem, DiscretePrior | None, float], DiscretePrior]


class Point(NamedTuple):
    """The best prior at some values of the shared parameters."""

    kernel: Units
    rows: Rows
    prior: DiscretePrior
    found: Maximum


def _covering(init: DiscretePrior, problem: Problem) -> DiscretePrior | None:
    """Sharp likelihoods can move right off the last atoms. Such units get their own, unless they are many."""
    rows = problem.rows
    misses = np.abs(rows.centres[:, None] - init.points) / rows.widths[:, None]
    strays = problem.box.clip(rows.centres[misses.max(axis=2).min(axis=1) > STRAY])
    if len(strays) > len(init):
        return None
    weights = np.append(init.weights, np.full(len(strays), 1 / len(rows)))
    return DiscretePrior.on(np.vstack([init.points, strays]), weights / weights.sum())


class Profile:
    """If `pinned`, the atoms are the user's own and do not move."""

    def __init__(
        self,
        solve: Solve,
        objective: Objective,
        box: Box,
        device: torch.device,
        rng: np.random.Generator,
        pinned: bool,
        deadline: float = math.inf,
    ) -> None:
        self._solve, self._objective, self._box, self._device, self._rng = solve, objective, box, device, rng
        self._pinned, self._deadline = pinned, deadline
        self._smooth: tuple[bool, bool] | None = None

    def _solved(self, kernel: Units, rows: Rows, init: DiscretePrior | None, nats: float) -> DiscretePrior:
        with closing(Problem(kernel, self._objective, rows, self._box, self._device, self._rng)) as problem:
            problem.smooth, problem.movable = self._smooth = self._smooth or (problem.smooth, problem.movable)
            return self._solve(problem, None if init is None else _covering(init, problem), nats)

    def _moved(self, kernel: Units, rows: Rows, free: Array, drift: Array) -> tuple[Units, Rows]:
        return moved(
            kernel, rows, free, drift, self._box, self._device, bool(self._smooth and self._smooth[0])
        )

    @property
    def _still(self) -> bool:
        """Whether Newton's method must leave the atoms where they are."""
        return self._pinned or not (self._smooth and self._smooth[1])

    def ascended(
        self, kernel: Units, rows: Rows, init: DiscretePrior | None, nats: float, held: Mask | None = None
    ) -> Point:
        """Until a round gains less than `nats`."""
        gain = math.inf
        for _ in range(ROUNDS if held is None else HELD_ROUNDS):
            # While the parameters are far off, a rough prior serves as well.
            loose = min(max(gain / 10, nats), 1.0) if gain > ROUGH else nats
            prior, joint = (
                self._solved(kernel, rows, init, loose),
                Joint(kernel, rows, self._box, self._device),
            )
            enough = max(nats, FINEST * rows.weights.sum())
            found = joint.maximised(
                Mixture(prior.weights, prior.points), kernel.free, STEPS, enough / 4, held, self._still
            )
            if ((gain := found.gain) < enough and loose == nats) or time.perf_counter() > self._deadline:
                break
            init = DiscretePrior.collapsed(found.mixture.means, found.mixture.weights)
            if found.free is not kernel.free:
                kernel, rows = self._moved(kernel, rows, found.free, joint.drift)
        return Point(kernel, rows, prior, found)

    def _from(self, point: Point, free: Array, nats: float, held: Mask | None = None) -> Point:
        drift = point.found.model.drift
        atoms = point.prior.points + drift @ (free - point.kernel.free)
        kernel, rows = self._moved(point.kernel, point.rows, free, drift)
        return self.ascended(kernel, rows, DiscretePrior.on(atoms, point.prior.weights), nats, held)

    def maximum(self, start: Start) -> Point:
        if len(start.rows) > 2 * MANY_UNITS:
            return self._of_many(start.kernel, start.rows)
        jumps = self._jumps(start)
        points = [self.ascended(start.kernel, start.rows, None, ROUGH if len(jumps) else EXACT)]
        for jump in jumps:
            if time.perf_counter() < self._deadline:
                points.append(self._from(points[0], start.kernel.free + tempered(start.kernel, jump), ROUGH))
        if not len(jumps):
            return points[0]
        points.sort(key=lambda point: -point.found.value)
        rivals: list[Point] = []
        for point in points[:6]:
            new = all(abs(point.found.value - other.found.value) > ROUGH for other in rivals)
            rivals += [point] * (new and point.found.value > points[0].found.value - 5 * ROUGH)
        finished = (self._from(point, point.found.free, EXACT) for point in rivals)
        return max(finished, key=lambda point: point.found.value)

    def _of_many(self, kernel: Units, rows: Rows) -> Point:
        """A sample places the atoms.

        The exact solve is left to the caller, since it hardly moves the parameters.
        """
        some, prior = rows.take(np.sort(self._rng.choice(len(rows), MANY_UNITS, False))), None
        for _ in range(ROUNDS):
            prior = self._solved(kernel, some, prior, ROUGH / 10 if some is rows else 1.0)
            joint, is_last = Joint(kernel, rows, self._box, self._device), some is rows
            found = joint.maximised(
                Mixture(prior.weights, prior.points), kernel.free, STEPS, ROUGH / 20, None, self._still
            )
            kernel, rows = self._moved(kernel, rows, found.free, joint.drift)
            some, prior = rows, DiscretePrior.collapsed(found.mixture.means, found.mixture.weights)
            if (is_last and found.gain < ROUGH + FINEST * len(rows)) or time.perf_counter() > self._deadline:
                break
        assert prior is not None
        return Point(kernel, rows, prior, found)

    def _jumps(self, start: Start) -> Array:
        """Moves from the start along the directions that only differences between units inform."""
        size = len(start.kernel.free)
        budget = min(MOST_RESTARTS, RESTART_OBSERVATIONS // len(start.kernel.observations))
        if start.normal is None or not budget:
            return np.empty((0, size))
        values, vectors = np.linalg.eigh(start.normal.model.cov[:size, :size])
        root = vectors * np.sqrt(np.abs(values))
        shares, axes = np.linalg.eigh(root.T @ self._within(start) @ root)
        if not (count := int((shares < BETWEEN).sum())):
            return np.empty((0, size))
        normals = self._rng.normal(size=(min(2 * count**2, budget) // 2, count))
        normals = np.full((1, 1), 1.0) if count == 1 else normals
        return np.asarray(1.5 * np.vstack([normals, -normals]) @ (root @ axes[:, :count]).T)

    def _within(self, start: Start) -> Array:
        """The free numbers' information if each unit had a theta of its own to estimate."""
        rows, dimension = start.rows, len(self._box.low)
        weights, u = (
            torch.tensor(part, device=self._device) for part in (rows.weights[None], rows.centres.T[:, None])
        )
        found = start.kernel.on(rows, self._device).slopes(u, Link.identity(dimension), weights)
        own, across = np.split(-found.mixed[:, :, 0].permute(2, 0, 1).cpu().numpy(), [dimension], axis=2)
        explained = (across.mT @ np.linalg.pinv(own, hermitian=True) @ across).sum(axis=0)
        return np.asarray(-found.shared.cpu().numpy() - explained)

    def ends(self, best: Point, spans: Array) -> Array:
        """(2, p): each free number's 90% interval. An end that is not within its span is infinite.

        One that the deadline cuts off is Wald's.
        """
        cov = best.found.model.cov[: len(spans), : len(spans)]
        sizes = np.sqrt(cov.diagonal())
        errors = cov * (np.minimum(spans / 3, sizes) / sizes**2)[:, None]
        return np.array(
            [[self._end(best, side * e, k, spans[k]) for k, e in enumerate(errors)] for side in (-1, 1)]
        )

    def _end(self, best: Point, error: Array, k: int, span: float) -> float:
        held, free = np.arange(len(error)) == k, best.kernel.free

        def fall(reach: float) -> float:
            if reach * abs(error[k]) > span:
                return 0.0
            if time.perf_counter() > self._deadline:
                return reach**2 / 2
            move = np.where(held, reach * error, tempered(best.kernel, reach * error))
            return best.found.value - self._from(best, free + move, ROUGH, held).found.value

        return interval_end(fall, float(free[k]), float(error[k]), bool(best.kernel.bounded[k]))
