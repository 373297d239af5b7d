"""The rows that a prior is learned from, with the work that prior families share."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Mask
from empbayes._base.errors import InputError
from empbayes._base.progress import Bar
from empbayes._base.threads import in_parallel
from empbayes.data import Rows
from empbayes.data.labels import Labels
from empbayes.data.telling import Telling
from empbayes.fitting import MixingModel
from empbayes.kernels import Kernel
from empbayes.kernels.capabilities import NormalNoise, coordinate_of, is_conjugate
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.general import likelihood_of
from empbayes.kernels.likelihood import Convolved, Convolver
from empbayes.numerics import Box, Link, typical
from empbayes.priors import DiscretePrior, NormalMixturePrior, Prior
from empbayes.priors.posteriors import UnderPrior
from empbayes.solver import Problem

MOST_ROWS = 10_000  # in two dimensions or more; beyond it a smooth prior gains little
MOST_FOR_ATOMS = 2000  # rows for the rough NPMLE in two dimensions or more; it only supplies starts
FEWEST_OUTLYING, OUTLYING_WEIGHT = 5, 100  # so many telling rows keep up to this total weight in a sample
MOST_CELLS = 500  # rows that fill more cells are precise enough to serve as their own prior
FEW_SEEN = 20  # a coordinate that fewer rows have counts as rare
FAR, OPEN_SHARE = 30.0, 0.05  # so many spreads out stand for infinity, where such a share of rows matters
BLOCK_ROWS = 2500  # rows in a block of quadrature, so that it fits in the cache


class Survey:
    """`null` is the value that theta may equal exactly, (d,), or None."""

    def __init__(
        self, problem: Problem, shape: tuple[int, ...], null: Array | None, bar: Bar, names: Any = None
    ) -> None:
        self.problem, self.shape, self.null, self.bar = problem, shape, null, bar
        self.link, self.dimension = Link(problem.box, null), problem.dimension
        self.names = [str(name) for name in names or range(self.dimension)]  # of theta's coordinates
        self._memory: dict[Any, Any] = {}

    def another(
        self, kernel: Kernel, rows: Rows, box: Box, shape: tuple[int, ...], null: Array | None
    ) -> Survey:
        """A survey of other rows, with the same device, generator and progress bar."""
        ours = self.problem
        return Survey(
            Problem(kernel, ours.objective, rows, box, ours.device, ours.rng), shape, null, self.bar
        )

    def on(self, rows: Rows) -> Survey:
        """A survey of some of the rows."""
        survey = self.another(self.problem.kernel, rows, self.problem.bounds, self.shape, self.null)
        survey.names = self.names
        return survey

    def coordinate(self, axis: int) -> Survey:
        """A survey of one coordinate, in the rows that have it."""
        kernel, rows, seen = coordinate_of(self.problem.kernel, self.problem.rows, axis)
        box = self.problem.bounds
        if not seen.any():
            raise InputError(f"Coordinate {axis} (counting from 0) is in too few rows. Leave it out.")
        null = None if self.null is None else self.null[[axis]]
        return self.another(kernel, rows.take(seen), Box(box.low[[axis]], box.high[[axis]]), (), null)

    def log_density(self, prior: Prior, rows: Rows) -> Array:
        """The log marginal density, under a prior, of other rows with the same kernel."""
        return UnderPrior(prior, self.dataset(rows), self.problem.device).log_marginal()

    def dataset(self, rows: Rows) -> Dataset:
        return Dataset(self.problem.kernel, rows, self.shape, np.ones(len(rows), bool), Labels())

    def remembered(self, key: Any, work: Callable[[], Any]) -> Any:
        if key not in self._memory:
            self._memory[key] = work()
        return self._memory[key]

    @cached_property
    def rows(self) -> Rows:
        """On a line, bins that stand for all the rows. Otherwise the rows, or a sample of them."""
        if self.dimension == 1:
            return self.problem.binned.rows
        rows, total = self.at_most(MOST_ROWS), self.problem.rows.weights.sum()
        if len(rows) == len(self.problem.rows) or self.telling.outlying < FEWEST_OUTLYING:
            return rows
        # Scaled down with the rest, a few telling rows would leave their part of the prior to its own prior.
        least = min(OUTLYING_WEIGHT / self.telling.outlying, 1) * total
        return replace(rows, weights=rows.weights * max(least / rows.weights.sum(), 1))

    @cached_property
    def telling(self) -> Telling:
        return Telling(self.problem.rows, self.problem.rng)

    def at_most(self, count: int) -> Rows:
        """A sample that keeps the telling rows. Its weights add up to no more rows than it is worth."""
        if len(self.problem.rows) <= count:
            return self.problem.rows
        rows = self.telling.sample(count)
        shares = rows.weights / rows.weights.sum()
        return replace(rows, weights=shares * min(rows.weights.sum(), 1 / (shares @ shares)))

    @cached_property
    def count(self) -> float:
        return float(self.rows.weights.sum())

    @cached_property
    def rare(self) -> Array:
        """For each coordinate that only a few of the rows have, one over their number; else zero."""
        kernel, rows = self.problem.kernel, self.rows
        if not isinstance(kernel, NormalNoise):
            return np.zeros(self.dimension)
        seen = np.broadcast_to(np.isfinite(kernel.normal_noise(rows)[0]), rows.y.shape).sum(axis=0)
        return np.asarray((seen < min(FEW_SEEN, len(rows) / 2)) / np.maximum(seen, 1))

    @cached_property
    def _convolvers(self) -> list[Convolver]:
        """Quadrature is done in blocks, which fit in the cache and which threads can share."""
        kernel, rows = self.problem.kernel, self.rows
        count = 1 if is_conjugate(kernel, self.link) else max(round(len(rows) / BLOCK_ROWS), 1)
        blocks = map(rows.take, np.array_split(np.arange(len(rows)), count)) if count > 1 else [rows]
        return [likelihood_of(kernel, block, self.problem.device).convolver(self.link) for block in blocks]

    def _tensor(self, values: Array) -> Tensor:
        return torch.from_numpy(np.array(values)).to(self.problem.device)

    def convolve(self, means: Array, covs: Array, hint: Any = None) -> Convolved:
        """Convolve `rows` with normals, (K, d) and (K, d, d), on the link's real line."""
        blocks, parts = self._convolvers, (self._tensor(means), self._tensor(covs))
        if len(blocks) == 1:
            return blocks[0].convolve(*parts, hint)
        found = in_parallel(lambda index: blocks[index].convolve(*parts, hint and hint[index]), len(blocks))
        log_marginals, scores, informations, hints = zip(*found, strict=True)
        return Convolved(
            torch.cat(log_marginals, -1), torch.cat(scores, -1), torch.cat(informations, -1), hints
        )

    def at_points(self, points: Array) -> Tensor:
        """The log-likelihoods of `rows`, (points, rows), at points on the link's real line."""

        def work() -> Tensor:
            parts = map(
                self._tensor, (points, np.zeros((*points.shape, self.dimension)), np.zeros(len(points)))
            )
            means, covs, log_weights = parts
            return torch.cat(
                [block.log_terms(means, covs, log_weights, len(points)) for block in self._convolvers], dim=1
            )

        if not len(points):
            return self._tensor(np.empty((0, len(self.rows))))
        found: Tensor = self.remembered(("points", points.tobytes()), work)
        return found

    @cached_property
    def scales(self) -> tuple[Array, Array, Array]:
        """On the link's real line: the rows' centre, their spread, and their typical noise."""
        centres, widths = self.link.bumps(self.problem.box.clip(self.rows.centres), self.rows.widths)
        weights = self.rows.weights[:, None] * _informative(centres, widths, self.rows.weights)
        options: dict[str, Any] = {"axis": 0, "weights": weights, "method": "inverted_cdf"}
        levels = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
        # Taken from both ends, so that mirrored rows get the mirrored answer.
        rising, falling = (side * np.quantile(side * centres, levels[::side], **options) for side in (1, -1))
        low, first, centre, third, high = (rising + falling) / 2
        noise = np.quantile(widths, 0.5, **options)
        # An outlier among a few rows must not set the scale, so the quartiles cap it.
        spread = np.maximum(np.minimum((high - low) / 3.3, 10 * (third - first + noise)), noise)
        return centre, np.where(self.link.bounded, np.minimum(spread, 1.5), spread), noise

    @cached_property
    def open_ended(self) -> bool:
        """Whether a fair share of the rows are likelier toward an infinite theta than at the rows' centre."""
        if self.link.bounded.all() or is_conjugate(self.problem.kernel, self.link):
            return False
        centre, spread, _ = self.scales
        steps = np.diag(FAR * spread)[~self.link.bounded]
        found = self.at_points(np.vstack([centre, centre + steps, centre - steps])).cpu().numpy()
        return bool((found[1:].max(axis=0) > found[0]) @ self.rows.weights > OPEN_SHARE * self.count)

    @cached_property
    def atoms(self) -> tuple[DiscretePrior, float]:
        """A rough NPMLE, and a log-likelihood of `rows` that no prior exceeds."""
        problem = (
            self.problem.binned if self.dimension == 1 else self.problem.on(self.at_most(MOST_FOR_ATOMS))
        )
        if len((cells := problem.cells(2.0))[0]) > (MOST_CELLS if self.dimension < 3 else MOST_CELLS // 5):
            # The rows are precise enough to stand for their prior, and its NPMLE would have as many atoms.
            size = 2.0
            while len(cells[0]) > MOST_CELLS // 2 and size < 1e150:
                size *= max(1.5, (len(cells[0]) / MOST_CELLS) ** (1 / self.dimension))
                cells = problem.cells(size)
            return DiscretePrior.on(problem.centres[cells[0]], cells[1]), np.inf
        free = problem.smooth or self.dimension == 1
        tol = float(np.clip(1 / self.count, 1e-6, 1e-3)) if self.dimension == 1 else 1e-2
        settings = {
            "kernel": problem.kernel,
            "tol": tol,
            "max_iter": 12,
            "atoms": "adaptive" if free else "exemplars",
        }
        iterate, history, _ = MixingModel.from_config(settings).solve(problem)
        whole = len(problem.rows) == len(self.rows) and free
        return iterate.prior, self.count * (history[-1].gap - iterate.loss) if whole else np.inf

    def noise_near(self, points: Array) -> Array:
        """The width of the noise around points in theta."""
        rows = self.rows.take(slice(None, None, 1 + len(self.rows) // 500))
        if not self.link.bounded.any() or len(rows.widths) == 1:
            return np.broadcast_to(typical(rows.widths), points.shape)
        distances = (((points[:, None] - rows.centres) / rows.widths) ** 2).sum(axis=2)
        return np.asarray(rows.widths[(distances + 2 * np.log(rows.widths).sum(axis=1)).argmin(axis=1)])

    @property
    def defensive_components(self) -> tuple[Array, Array, Array]:
        """The weights, centre and sds of faint wide normals, which keep an outlier from being shrunk."""
        centre, spread, _ = self.scales
        factors = np.array([3.0] if self.link.bounded.all() else [4, 40, 4e3, 4e6])[:, None]
        spreads = np.where(self.link.bounded, np.minimum(3 * spread, 2), factors * spread)
        return 0.05 / (self.count + 10) * (factors[0, 0] / factors[:, 0]) ** 3, centre, spreads

    def prior(self, weights: Array, means: Array, covs: Array) -> NormalMixturePrior:
        """The prior made of these components and the defensive ones."""
        faint, centre, spreads = self.defensive_components
        means = np.concatenate([means, np.tile(centre, (len(faint), 1))]).reshape(-1, *self.shape)
        covs = np.concatenate([covs, np.eye(self.dimension) * spreads[:, None] ** 2])
        weights = np.concatenate([weights / weights.sum(), faint])
        return NormalMixturePrior(
            weights, means, covs.reshape(-1, *self.shape * 2), self.link, self.problem.kernel
        )


def _informative(centres: Array, widths: Array, weights: Array) -> Mask:
    """Exclude rows whose error is far above the spread of the most precise rows: they show only noise."""
    limit = np.quantile(widths, 0.1, axis=0, weights=weights, method="inverted_cdf")
    precise = widths <= np.maximum(limit, np.sort(widths, axis=0)[:5].max(axis=0))
    spread = np.sqrt(centres.var(axis=0, where=precise) + (widths**2).mean(axis=0, where=precise))
    return np.asarray(precise | (widths < 5 * spread))
