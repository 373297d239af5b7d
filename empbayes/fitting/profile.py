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
from empbayes.data.effects import REACH
from empbayes.kernels.units import Units
from empbayes.numerics import Box, Link
from empbayes.priors import DiscretePrior
from empbayes.solver import Objective, Problem
from empbayes.units.joint import Joint, Maximum
from empbayes.units.mixture import Mixture
from empbayes.units.start import Start, moved

ROUNDS, STEPS = 60, 4  # the most solves of the prior in one ascent, and the Newton steps after each
EXACT, ROUGH = 2e-5, 0.02  # nats; an ascent ends once a round gains less
FINEST = 1e-7  # nats a unit; a smaller gain is within the prior's own tolerance
MANY_UNITS = 1500  # with twice as many, there are no restarts, and the first solve is on this many
BETWEEN = (
    0.3  # a direction with less than this share of its information from within units may have other maxima
)
MOST_RESTARTS, RESTART_OBSERVATIONS = (
    30,
    100_000,
)  # fewer are made on a large table, where rival maxima are rare

type Solve = Callable[
    [Problem, DiscretePrior | None, float], DiscretePrior
]  # with the nats that it may fall short


class Point(NamedTuple):
    """The best prior at some values of the shared parameters."""

    kernel: Units
    rows: Rows
    prior: DiscretePrior
    found: Maximum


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
            return self._solve(problem, init, nats)

    @property
    def _still(self) -> bool:
        """Whether Newton's method must leave the atoms where they are."""
        return self._pinned or not (self._smooth and self._smooth[1])

    def ascended(
        self, kernel: Units, rows: Rows, init: DiscretePrior | None, nats: float, held: Mask | None = None
    ) -> Point:
        """Until a round gains less than `nats`."""
        gain = math.inf
        for _ in range(ROUNDS):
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
                kernel, rows = moved(kernel, rows, found.free, joint.drift, self._box, self._device)
        return Point(kernel, rows, prior, found)

    def _from(self, point: Point, free: Array, nats: float, held: Mask | None = None) -> Point:
        drift = point.found.model.drift
        atoms = point.prior.points + drift @ (free - point.kernel.free)
        kernel, rows = moved(point.kernel, point.rows, free, drift, self._box, self._device)
        return self.ascended(kernel, rows, DiscretePrior.on(atoms, point.prior.weights), nats, held)

    def maximum(self, start: Start) -> Point:
        if len(start.rows) > 2 * MANY_UNITS:
            return self._of_many(start.kernel, start.rows)
        jumps = self._jumps(start)
        points = [self.ascended(start.kernel, start.rows, None, ROUGH if len(jumps) else EXACT)]
        for jump in jumps:
            if time.perf_counter() < self._deadline:
                points.append(self._from(points[0], start.kernel.free + jump, ROUGH))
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
            kernel, rows = moved(kernel, rows, found.free, joint.drift, self._box, self._device)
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

    def ends(self, best: Point, cov: Array) -> Array:
        """(2, p): where each free number's profile has fallen by what a 90% interval allows.

        `cov` is a first guess.
        """
        size = len(best.kernel.free)
        return np.array(
            [
                [self._end(best, cov[k] / math.sqrt(cov[k, k]) * side, k) for k in range(size)]
                for side in (-1, 1)
            ]
        )

    def _end(self, best: Point, error: Array, k: int) -> float:
        """The root of twice the fall is nearly linear, so a secant finds the end in a step or two."""
        held, free, reach = np.arange(len(error)) == k, best.kernel.free, REACH
        inside, outside = (0.0, 0.0), (math.inf, math.inf)
        for _ in range(8):
            found = self._from(best, free + reach * error, ROUGH, held).found
            root = math.sqrt(2 * max(best.found.value - found.value, 1e-9))
            if abs(root - REACH) < 0.06 * REACH:
                return float(free[k] + reach * REACH / root * error[k])
            inside, outside = ((reach, root), outside) if root < REACH else (inside, (reach, root))
            if outside[0] == math.inf:
                reach *= min(1.02 * REACH / root, 3)
            else:
                share = (REACH - inside[1]) / (outside[1] - inside[1])
                reach = inside[0] + min(max(share, 0.1), 0.9) * (outside[0] - inside[0])
        return float(free[k] + (reach if outside[0] < math.inf else math.inf) * error[k])
