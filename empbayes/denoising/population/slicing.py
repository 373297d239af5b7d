"""From the posteriors of a table's rows to the `Slices` of one coordinate."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from scipy.special import ndtr

from empbayes._base.arrays import Array, Index
from empbayes.data import Accuracy, compress
from empbayes.data.labels import Labels
from empbayes.denoising.corrections.weighing import weighed
from empbayes.denoising.population.slices import Cells, Slices
from empbayes.kernels import NormalNoise
from empbayes.kernels.building import as_kernel
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.general import likelihood_of
from empbayes.kernels.locating import located
from empbayes.numerics import RowPosteriors
from empbayes.priors import DiscretePrior, Prior
from empbayes.priors.posteriors import UnderPrior

CELLS, REACH, DRAWS = (
    600,
    4.5,
    100_000,
)  # the cells' edges are quantiles of so many draws, to this normal score
FEWEST_TO_BIN, MOST_ROWS = 1000, 20_000
MOST_POOLED = 300  # rows whose own priors stand for those of all the rows
BANDS, BLOCK, FEWEST_CELLS = 5, 2000, 4
PLAUSIBLE, BEYOND = 0.01, 4.0  # some row's likelihood ratio for the null to count; widths past the last row


def _between(posteriors: UnderPrior, edges: Array, axis: int) -> Array:
    """(edges + 1, rows): the chances of lying up to each edge from the last, along one coordinate."""

    def work(block: RowPosteriors, rows: slice) -> Array:
        shape = rows.stop - rows.start, posteriors.prior.dimension
        return np.reshape(
            [block.sides(np.full(shape, edge))[:, :2, axis].sum(axis=1) for edge in edges], (-1, shape[0])
        ).T

    return np.asarray(np.diff(posteriors.each(work), axis=1, prepend=0, append=1).T.clip(min=0))


class Slicer:
    """`null` is a value that a scalar theta may equal exactly. `doubts` is the variance of each coordinate's
    mean, if a long table's shared parameters have found it.
    """

    def __init__(self, posteriors: UnderPrior, null: Array | None, doubts: Array | None) -> None:
        self._whole, self._doubts = posteriors, doubts
        self._null = null if posteriors.prior.dimension == 1 else None
        self._slices: dict[int, Slices] = {}

    def of_rows(self, index: Index, weights: Array, most: int) -> UnderPrior:
        """Some rows, or about `most` of them evenly, with weights that add up to the same."""
        whole = self._whole
        if len(index) > most:
            places = np.searchsorted(weights.cumsum(), (np.arange(most) + 0.5) / most * weights.sum())
            kept, times = np.unique(places, return_counts=True)
            index, weights = index[kept], times * weights.sum() / most
        data = whole.data.take(index)
        data = replace(data, rows=replace(data.rows, weights=weights))
        return UnderPrior(whole.prior.part(index), data, whole.device, whole.threads)

    @cached_property
    def _fitted(self) -> tuple[Index, Array]:
        """The rows that inform the prior, in a random order, and their weights."""
        data = weighed(self._whole.data).data
        index = np.random.default_rng(0).permutation(np.flatnonzero(data.fitted))
        return index, data.rows.weights[index]

    @cached_property
    def _rows(self) -> UnderPrior:
        (index, weights), whole = self._fitted, self._whole
        if whole.prior.rows == 1 == whole.prior.dimension and len(index) > FEWEST_TO_BIN:
            data = self.of_rows(index, weights, len(index)).data
            rows = located(data.kernel, data.to_fit(), data.box(None), whole.device)
            if len(rows := compress(rows, Accuracy.COARSE, data.kernel) or rows) <= MOST_ROWS:
                data = Dataset(data.kernel, rows, data.theta_shape, np.ones(len(rows), bool), Labels())
                return UnderPrior(whole.prior, data, whole.device, whole.threads)
        # A sample is worth only as many rows as it has.
        return self.of_rows(index, weights * min(1, MOST_ROWS / len(index)), MOST_ROWS)

    def _unobserved(self, prior: Prior, rows: int) -> UnderPrior:
        blank = Dataset.check(as_kernel("normal"), np.full((rows, *prior.shape), np.nan), None, {"se": 1})
        return UnderPrior(prior, blank, self._whole.device, self._whole.threads)

    @cached_property
    def _cuts(self) -> tuple[Array, Array, Array]:
        """Places along each coordinate, (cuts, d), and the pooled prior's mass below and at each."""
        prior = self._rows.prior
        if prior.rows > 1:
            some = self.of_rows(*self._fitted, MOST_POOLED * 10)
            order = np.argsort(np.reshape(some.prior.mean, (some.rows, -1))[:, 0])
            totals = some.data.rows.weights[order].cumsum()
            evenly = (np.arange(MOST_POOLED) + 0.5) / MOST_POOLED * totals[-1]
            prior = (
                prior
                if prior.rows <= MOST_POOLED
                else some.prior.part(order[np.searchsorted(totals, evenly)])
            )
        draws = prior.sample(DRAWS // prior.rows).reshape(-1, prior.dimension)
        cuts = np.quantile(draws, ndtr(np.linspace(-REACH, REACH, CELLS)), axis=0, method="inverted_cdf")
        # No row speaks for a value far beyond them all, so the prior's faint tails count as just past them.
        rows = located(
            self._rows.data.kernel, self._rows.data.rows, self._rows.data.box(None), self._whole.device
        )
        lowest, highest = (rows.centres + side * BEYOND * rows.widths for side in (-1, 1))
        cuts = cuts.clip(
            np.minimum(lowest.min(axis=0), np.median(cuts, axis=0)),
            np.maximum(highest.max(axis=0), np.median(cuts, axis=0)),
        )
        if prior.rows == 1:
            below, at, _ = self._unobserved(prior, CELLS).sides(cuts)
            return cuts, below, at
        block, shares = (
            prior.unobserved(),
            self._rows.data.rows.weights if prior is self._rows.prior else None,
        )
        sides = [np.average(block.sides(np.tile(cut, (prior.rows, 1))), 0, shares) for cut in cuts]
        return cuts, *np.transpose(sides, (1, 0, 2))[:2]

    def _cells(self, axis: int) -> Cells:
        cuts, first = np.unique(self._cuts[0][:, axis], return_index=True)
        below, at = (part[first, axis] for part in self._cuts[1:])
        # Each cut ends two cells: the values just below it, and itself. The far tails count as at the ends.
        totals = np.maximum.accumulate(np.column_stack([below, below + at]).ravel().clip(max=1))
        totals[0], totals[-1] = 0, 1
        values = np.column_stack([(cuts + np.append(cuts[0], cuts[:-1])) / 2, cuts]).ravel()
        uppers = np.column_stack([np.nextafter(cuts, -np.inf), cuts]).ravel()
        masses = np.diff(totals, prepend=0)
        return Cells(*(part[masses > 1e-12] for part in (values, masses, uppers)))

    def chances(self, posteriors: UnderPrior, axis: int) -> tuple[Array, Array | None]:
        """Each row's chance of each slice, (slices, rows); and its null likelihood over its marginal."""
        cells, dimension = self._cells(axis), posteriors.prior.dimension
        ends = cells.slice_ends(self._rows.data.rows.weights.sum())
        chances, at_null = _between(posteriors, cells.uppers[ends[:-1]], axis), None
        if self._null is not None:
            point = replace(posteriors, prior=DiscretePrior(self._null.reshape(1, *posteriors.shape), [1]))
            at_null = point.log_marginal() - posteriors.log_marginal()
        if dimension == 1 and not (
            isinstance(posteriors.data.kernel, NormalNoise) and not posteriors.prior.box.limits_anything
        ):
            self._sharpen(posteriors, cells, ends, chances, at_null)
        return chances, None if at_null is None else np.exp(np.minimum(at_null, 200))

    def _sharpen(
        self, posteriors: UnderPrior, cells: Cells, ends: Index, chances: Array, at_null: Array | None
    ) -> None:
        """Quadrature's error of 1% adds up over many rows, so those that span many cells are summed here."""
        data, prior, starts = posteriors.data, posteriors.prior, np.append(0, ends[:-1] + 1)
        places = torch.from_numpy(
            np.append(cells.values, cells.values[0] if self._null is None else self._null)
        )
        shares, noisy = np.add.reduceat(cells.masses, starts)[:, None], np.flatnonzero(data.fitted)
        for some in np.array_split(noisy, 1 + len(noisy) // BLOCK) if len(noisy) else ():
            likelihood = likelihood_of(data.kernel, data.rows.take(some), posteriors.device)
            with torch.no_grad():
                logs = likelihood.log_prob(places[:, None, None].to(posteriors.device)).cpu().numpy()
            logs = logs - logs[:-1].max(axis=0)
            terms = np.exp(logs[:-1]) * cells.masses[:, None]
            wide = terms.sum(axis=0) > FEWEST_CELLS * terms[cells.values < cells.uppers].max(
                axis=0, initial=0
            ) * (1 if prior.rows == 1 else 3)
            sums = np.add.reduceat(terms, starts)
            if prior.rows > 1:
                sums *= (
                    _between(self._unobserved(prior.part(some), len(some)), cells.uppers[ends[:-1]], 0)
                    / shares
                )
            totals = sums.sum(axis=0) + 1e-300
            chances[:, some[wide]] = (sums / totals)[:, wide]
            if at_null is not None:
                at_null[some[wide]] = (logs[-1] - np.log(totals))[wide]

    def slices(self, axis: int) -> Slices:
        if axis not in self._slices:
            (chances, ratios), cells = self.chances(self._rows, axis), self._cells(axis)
            at_null = None
            if self._null is not None and ratios is not None and ratios.max() > PLAUSIBLE:
                at_null = float(self._null[0]), ratios
            counts = self._rows.data.rows.weights
            self._slices[axis] = Slices(cells, chances, counts, at_null, self._inflation(cells, axis))
        return self._slices[axis]

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        """The rows' posterior and prior means and variances: (rows, 2, d) each."""
        both = self._rows, self._unobserved(self._rows.prior, self._rows.rows)
        posterior, prior = (each.figure(lambda block: np.stack(block.moments(), axis=1)) for each in both)
        return posterior, prior

    def _inflation(self, cells: Cells, axis: int) -> float:
        """The slices take side information and shared parameters as known, and so trust the mean too much."""
        if self._rows.prior.rows == 1 and self._doubts is None:
            return 1.0
        weights, (posterior, prior) = self._rows.data.rows.weights, (m[:, :, axis].T for m in self._moments)
        centre = cells.masses @ cells.values
        claimed = (cells.masses @ (cells.values - centre) ** 2) ** 2 / (
            weights @ (posterior[0] - centre) ** 2
        )
        if self._doubts is not None and self._rows.prior.rows == 1:
            return max(float(self._doubts[axis] / claimed), 1.0)
        # Each band of rows with like priors must find its own location.
        information = weights * np.maximum(prior[1] - posterior[1], 1e-9 * prior[1]) / prior[1] ** 2
        bands = np.array_split(np.lexsort(prior[::-1]), min(BANDS, len(weights)))
        variance = sum(weights[band].sum() ** 2 / information[band].sum() for band in bands)
        variance = (variance + weights @ (prior[0] - centre) ** 2) / weights.sum() ** 2
        return max(float((variance + (0 if self._doubts is None else self._doubts[axis])) / claimed), 1.0)
