"""Sign and null figures, one coordinate at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from empbayes._base.arrays import Array
from empbayes.kernels.dataset import Dataset
from empbayes.priors import DiscretePrior, PatternPrior
from empbayes.priors.posteriors import Posteriors, UnderPrior


class Signs:
    """Takes joint posteriors, or those of each coordinate, or a function giving them. Arrays are (rows, d).

    `others` are like `Posteriors.sides` under other priors. Each error rate is the largest under any of them.
    """

    def __init__(
        self,
        posteriors: Sequence[Posteriors] | Callable[[], Sequence[Posteriors]],
        null: Array,
        data: Dataset,
        others: Sequence[Callable[[Array], Array]] = (),
    ) -> None:
        self._source, self.null, self._data, self._others = posteriors, null, data, others

    @cached_property
    def _posteriors(self) -> list[tuple[Posteriors, Array]]:
        posteriors = self._source() if callable(self._source) else self._source
        return list(zip(posteriors, np.split(self.null, len(posteriors)), strict=True))

    @cached_property
    def _doubts(self) -> Array:
        """The chances of being at or below the null, at it, and at or above it."""
        found = [np.concatenate([posteriors.sides(null) for posteriors, null in self._posteriors], axis=2)]
        found += [sides(self.null) for sides in self._others]
        return np.asarray(np.max([[below + at, at, above + at] for below, at, above in found], axis=0))

    @cached_property
    def lfsr(self) -> Array:
        return np.asarray(np.minimum(self._doubts[::2].min(axis=0), 1))

    @property
    def lfdr(self) -> Array:
        return np.asarray(self._doubts[1])

    @property
    def null_share(self) -> Array:
        return np.asarray(
            (self.lfdr * self._weights).sum(axis=0) / np.maximum(self._weights.sum(axis=0), 1e-300)
        )

    @cached_property
    def _weights(self) -> Array:
        """(rows, 1): zero for a row that has no data, and next to zero for one that has no weight."""
        return np.asarray(
            np.maximum(self._data.rows.weights, 1e-100) * (self._data.noisy | self._data.exact)
        )[:, None]

    def running_mean(self, rates: Array) -> Array:
        """For each row, the mean rate among the rows whose rate is no higher; for a row with no data, one."""
        means, rows = np.ones(rates.shape), np.flatnonzero(self._weights)
        for column, result in zip(rates.T, means.T, strict=True):
            order = rows[np.argsort(column[rows])]
            ordered, weights = column[order], self._weights[order, 0]
            running = np.cumsum(ordered * weights) / np.cumsum(weights)
            result[order] = np.minimum(running[np.searchsorted(ordered, ordered, "right") - 1], ordered)
        return means

    def sharing(self, means: Array, factor: float, lfsr: float) -> Array:
        """As mashr's get_pairwise_sharing, with the rows' weights."""
        some = (self.lfsr < lfsr).any(axis=1)
        called, effects, weights = self.lfsr[some] < lfsr, means[some] - self.null, self._weights[some, 0]
        shares = np.empty((len(self.null),) * 2)
        with np.errstate(all="ignore"):
            for axis, share in enumerate(shares):
                ratios, either = effects / effects[:, [axis]], called | called[:, [axis]]
                alike = either & (ratios > 1 / factor) & (ratios < factor)
                share[:] = (weights @ alike) / (weights @ either)
        return shares

    def _marginals(self) -> Iterator[tuple[UnderPrior, Array]]:
        """A joint prior with zeros is split, since a whole row's ratio would not bound any one value's."""
        for posteriors, null in self._posteriors:
            assert isinstance(posteriors, UnderPrior)
            if not isinstance(prior := posteriors.prior, PatternPrior):
                yield posteriors, null
                continue
            for axis, part in enumerate(posteriors.data.coordinates()):
                yield replace(posteriors, prior=prior.coordinate(axis), data=part), null[[axis]]

    def density_ratio(self) -> Array:
        """min(1, p(y | null) / f(y)), a bound on the local false discovery rate at any null share."""
        ratios = []
        for posteriors, null in self._marginals():
            point = replace(posteriors, prior=DiscretePrior(null.reshape(1, *posteriors.shape), [1]))
            ratio = np.exp(np.minimum(point.log_marginal() - posteriors.log_marginal(), 0))[
                :, None
            ] * np.ones(len(null))
            ratios.append(posteriors.exactly(ratio, 1.0 * (posteriors.known == null)))
        return np.concatenate(ratios, axis=1)
