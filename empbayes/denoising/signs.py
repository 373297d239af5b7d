"""Sign and null figures, one coordinate at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from empbayes._base.arrays import Array
from empbayes.denoising.rates import counted, running_mean
from empbayes.kernels.dataset import Dataset
from empbayes.priors import DiscretePrior, PatternPrior
from empbayes.priors.posteriors import Posteriors, UnderPrior


def sides_of_p_values(posteriors: UnderPrior, cuts: Array) -> Array:
    """As `Posteriors.sides`, for only the null's part, when that is as large as the density at p = 1 allows.

    Real p-values need not come from shifted normals, so this is all that they say of the null (Storey 2002).
    """
    data = posteriors.data
    ones = replace(
        data,
        rows=replace(data.rows, y=np.ones(len(data.rows)), located=None),
        noisy=np.ones(len(data.rows), bool),
    )
    flat = replace(posteriors, data=ones)
    if posteriors.prior.rows == 1:
        flat = replace(flat, data=ones.take(np.zeros(1, np.intp)))
    lfdr = np.exp(np.minimum(flat.log_marginal() - posteriors.log_marginal(), 0))[:, None]
    return np.stack([lfdr * (cuts > 0), lfdr * (cuts == 0), lfdr * (cuts < 0)])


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

    def doubts(self, cuts: Array) -> Array:
        """The chances of being at or below the cuts, at them, and at or above them."""
        each = zip(self._posteriors, np.split(cuts, len(self._posteriors), axis=-1), strict=True)
        found = [np.concatenate([posteriors.sides(own) for (posteriors, _), own in each], axis=2)]
        found += [sides(cuts) for sides in self._others]
        return np.asarray(np.max([[below + at, at, above + at] for below, at, above in found], axis=0))

    @cached_property
    def _doubts(self) -> Array:
        return self.doubts(self.null)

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
        return counted(self._data)[:, None]

    def running_mean(self, rates: Array) -> Array:
        return running_mean(rates, self._weights[:, 0])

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
