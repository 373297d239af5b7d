"""The posteriors of all rows, as blocks that are computed when they are needed and never kept."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from empbayes._base.arrays import Array, Index, Mask
from empbayes._base.errors import InputError
from empbayes._base.threads import in_parallel, single_threaded_libraries
from empbayes.kernels import Likelihood, NormalLikelihood
from empbayes.kernels.capabilities import NormalNoise
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.general import likelihood_of
from empbayes.numerics import distinct_labels, one_of_each
from empbayes.numerics.row_mixtures import RowDraws
from empbayes.numerics.row_posteriors import Interleaved, RowPosteriors
from empbayes.priors.base import Prior

BLOCK_NUMBERS = 1 << 18
TRANSFORM_DRAWS = 4000


class Posteriors(ABC):
    rows: int
    shape: tuple[int, ...]
    numbers_per_row: int
    known: Array | None = None  # (rows, d): values without error, NaN elsewhere
    device: torch.device
    threads: int | None

    @abstractmethod
    def block(self, rows: slice) -> RowPosteriors: ...

    def _joined(self, work: Callable[[slice], Any], numbers_per_row: int = 0) -> Array:
        step = max(8, BLOCK_NUMBERS // max(self.numbers_per_row, numbers_per_row))
        spans = [slice(start, min(start + step, self.rows)) for start in range(0, self.rows, step)]

        def on_span(index: int) -> Any:
            with torch.no_grad():  # it holds for one thread only
                return work(spans[index])

        joined = None
        with single_threaded_libraries(self.threads, self.device):
            for span, part in zip(spans, in_parallel(on_span, len(spans)), strict=True):
                joined = np.empty((self.rows, *part.shape[1:])) if joined is None else joined
                joined[span] = part
        assert joined is not None
        return joined

    def each(self, work: Callable[[RowPosteriors, slice], Any], numbers_per_row: int = 0) -> Array:
        """The results of `work` on every block, which have a first axis for its rows, joined."""
        return self._joined(lambda rows: work(self.block(rows), rows), numbers_per_row)

    def figure(self, work: Callable[[RowPosteriors], Any], numbers_per_row: int = 0) -> Array:
        """Like `each`, for work that gives equal rows equal results, so that repeats can be skipped."""
        return self.each(lambda block, _: work(block), numbers_per_row)

    def exactly(self, values: Array, where_known: Array | float | None = None) -> Array:
        """(rows, d) values, with those of exact coordinates replaced: by default with the value itself."""
        if self.known is None:
            return values
        return np.where(np.isnan(self.known), values, self.known if where_known is None else where_known)

    def sides(self, cuts: Array) -> Array:
        """(3, rows, d): the chances of lying below, at and above `cuts`, which broadcast to (rows, d)."""
        cuts = np.broadcast_to(cuts, (self.rows, math.prod(self.shape)))
        found = self._sides(cuts)
        known = np.full(1, np.nan) if self.known is None else self.known
        certain = np.stack([known < cuts, known == cuts, known > cuts])
        return np.where(np.isnan(known), found.swapaxes(0, 1), certain)

    def _sides(self, cuts: Array) -> Array:
        return self.each(lambda block, rows: block.sides(cuts[rows]))

    def draws(self, block: RowPosteriors, rows: slice, count: int, seed: Any) -> Array:
        """(rows, count, d)."""
        values = block.draws(count, np.random.default_rng([*np.ravel(seed), rows.start]))
        if self.known is None:
            return values
        return np.where(np.isnan(self.known[rows, None]), values, self.known[rows, None])


@dataclass
class UnderPrior(Posteriors):
    """The posterior of each row under one prior."""

    prior: Prior
    data: Dataset
    device: torch.device
    threads: int | None = None
    added: Array | None = None  # (rows, d, d): further covariance, on the real line of the prior's link

    def __post_init__(self) -> None:
        data = self.data
        data.check_prior_shape(self.prior.shape)
        self.rows, self.shape, self.known = len(data.rows), data.theta_shape, data.known
        if self.prior.rows not in (1, self.rows):
            raise InputError(f"This prior was given {self.prior.rows:,} rows, but y has {self.rows:,}.")
        self.numbers_per_row = self.prior.numbers_per_row(data.kernel)

    @cached_property
    def _distinct(self) -> tuple[UnderPrior, Index] | None:
        """Where counts repeat: the posteriors of the distinct rows, and each row's index among them."""
        rows = self.data.rows
        if not self.data.kernel.discrete or self.prior.rows > 1:
            return None
        parts = [rows.y, self.data.noisy, *(part for part in rows.columns.values() if len(part) > 1)]
        table = np.hstack([part.reshape(self.rows, -1) for part in parts])
        labels = distinct_labels(np.nan_to_num(table, nan=-np.inf))
        if self.known is not None or labels.max() >= 0.8 * self.rows - 1:
            return None
        return replace(self, data=self.data.take(one_of_each(labels))), labels

    def _repeated(self, find: Callable[[UnderPrior], Array]) -> Array | None:
        """Compute on the distinct rows. After an error, return None: a run on all rows will name the row."""
        if self._distinct is not None:
            with suppress(InputError):
                return np.asarray(find(self._distinct[0])[self._distinct[1]])
        return None

    def figure(self, work: Callable[[RowPosteriors], Any], numbers_per_row: int = 0) -> Array:
        found = self._repeated(lambda posteriors: posteriors.figure(work, numbers_per_row))
        return super().figure(work, numbers_per_row) if found is None else found

    def _sides(self, cuts: Array) -> Array:
        found = (
            self._repeated(lambda posteriors: posteriors._sides(cuts[: posteriors.rows]))
            if (cuts == cuts[0]).all()
            else None
        )
        return super()._sides(cuts) if found is None else found

    def _parts(self, rows: slice) -> Iterator[tuple[Mask, Prior, Likelihood]]:
        """The rows that have a likelihood, and then those that say nothing, if there are any of each."""
        data, seen = self.data, self.data.noisy[rows]
        if self.known is not None and self.prior.dimension > 1 and isinstance(data.kernel, NormalNoise):
            seen = seen | ~np.isnan(self.known[rows]).all(axis=1)  # an exact coordinate informs the others
        if seen.any():
            index = rows if seen.all() else rows.start + np.flatnonzero(seen)
            values = replace(data.rows.take(index), known=None if self.known is None else self.known[index])
            yield seen, self.prior.part(index), likelihood_of(data.kernel, values, self.device)
        if not seen.all():
            index = rows.start + np.flatnonzero(~seen)
            yield (
                ~seen,
                self.prior.part(index),
                NormalLikelihood.blank(len(index), self.prior.dimension, self.device),
            )

    def block(self, rows: slice) -> RowPosteriors:
        with self.data.naming_rows():
            parts = [(some, prior.update(likelihood)) for some, prior, likelihood in self._parts(rows)]
        if self.added is not None:
            parts = [(some, found.widened(self.added[rows][some])) for some, found in parts]
        return parts[0][1] if len(parts) == 1 else Interleaved(parts)

    def log_marginal(self) -> Array:
        def work(rows: slice) -> Array:
            values = np.empty(rows.stop - rows.start)
            with self.data.naming_rows():
                for some, prior, likelihood in self._parts(rows):
                    values[some] = prior.log_marginal(likelihood).cpu().numpy()
            return values

        found = self._repeated(UnderPrior.log_marginal)
        return self._joined(work) if found is None else found


class Transformed(Posteriors):
    """The posteriors of a function of theta, estimated from draws."""

    def __init__(self, posteriors: Posteriors, function: Callable[[Array], Any], seed: int) -> None:
        self._posteriors, self._function, self._seed = posteriors, function, seed
        self.device, self.threads = posteriors.device, posteriors.threads
        self.rows, self.numbers_per_row = posteriors.rows, max(posteriors.numbers_per_row, TRANSFORM_DRAWS)
        with single_threaded_libraries(self.threads, self.device):
            self.shape = self._values(slice(0, 1)).shape[2:]

    def _values(self, rows: slice) -> Array:
        draws = self._posteriors.draws(self._posteriors.block(rows), rows, TRANSFORM_DRAWS, self._seed)
        count = len(draws) * TRANSFORM_DRAWS
        values = np.asarray(self._function(draws.reshape(count, *self._posteriors.shape)), np.float64)
        if values.shape[:1] != (count,) or values.ndim > 2:
            raise InputError(
                f"The function returned shape {values.shape} for {count:,} values of theta. It must return "
                "one number or vector for each, as `lambda theta: theta[..., 1] - theta[..., 0]` does."
            )
        values = values.reshape(len(draws), TRANSFORM_DRAWS, *values.shape[1:])
        for row in np.flatnonzero(np.isnan(values).reshape(len(values), -1).any(axis=1))[:1]:
            raise InputError(f"The function returned NaN for a possible theta of row {rows.start + row}.")
        return values

    def block(self, rows: slice) -> RowPosteriors:
        values = torch.from_numpy(self._values(rows)).reshape(rows.stop - rows.start, TRANSFORM_DRAWS, -1)
        return RowDraws.of_points(values.new_zeros(TRANSFORM_DRAWS, len(values)), values.permute(2, 1, 0))
