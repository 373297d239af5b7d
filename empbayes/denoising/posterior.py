"""The posterior of every row."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from empbayes._base.arrays import (
    Array,
    Mask,
    as_floats,
    check_count,
    check_number,
    check_size,
    frozen,
    refuse,
)
from empbayes._base.errors import InputError
from empbayes._base.methods import Plottable
from empbayes.denoising import decisions
from empbayes.denoising.model import Applicable, PosteriorModel
from empbayes.denoising.population.figures import Estimate, Population
from empbayes.denoising.population.slicing import Slicer
from empbayes.denoising.signs import Signs
from empbayes.kernels.dataset import Dataset, Layout
from empbayes.numerics import RowPosteriors
from empbayes.priors import ConditionalPrior, DiscretePrior
from empbayes.priors.posteriors import Posteriors, Transformed, UnderPrior
from empbayes.units.prediction import unit_labels

if TYPE_CHECKING:
    from empbayes.denoising.learned import Learned


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Applicable, Plottable):
    """Figures are computed on demand, in blocks. Each has theta's shape for every row."""

    learned: Learned
    data: Dataset
    _posteriors: Posteriors
    _signs: Signs | None
    _transforms: tuple[tuple[Callable[[Array], Any], float | None, int], ...] = ()
    is_fitted: bool = False  # whether the prior was learned from these rows

    @property
    def layout(self) -> Layout:
        return self.data.layout

    def without_rows(self) -> PosteriorModel:
        """The learned model without its rows, which is what `save` writes."""
        if self._transforms:
            raise InputError(
                "A transformed posterior cannot be saved, since its function is code. "
                "Save the posterior before its transform, and transform what that gives for new rows."
            )
        return PosteriorModel(self.learned.settled(), self.layout)

    @property
    def new_groups(self) -> dict[str, int]:
        """For each grouping that the model uses, how many of these rows are in groups new to it."""
        counts: dict[str, int] = {}
        prior = self.learned.prior
        for trends in (
            self.learned.reader.variance_trends,
            isinstance(prior, ConditionalPrior) and prior.trends,
        ):
            counts |= trends.new_groups(self.data.covariates) if trends else {}
        return counts

    @property
    def units(self) -> Any:
        """The labels of a long table's units, in order of first appearance. Results have a row for each."""
        return unit_labels(self.learned.unit_model, self.data)

    @property
    def _known_units(self) -> Dataset:
        return self.data

    def _shaped(self, values: Array) -> Array:
        return values.reshape(-1, *self._posteriors.shape)

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return self._exact_moments(self._posteriors.figure(lambda block: np.stack(block.moments(), axis=1)))

    def _exact_moments(self, table: Array) -> tuple[Array, Array]:
        return frozen(self._posteriors.exactly(table[:, 0])), frozen(
            self._posteriors.exactly(table[:, 1], 0.0)
        )

    @property
    def mean(self) -> Array:
        return self._shaped(self._moments[0])

    @cached_property
    def cov(self) -> Array:
        """(rows, d, d); for a scalar theta, the variances."""
        posteriors = self._posteriors
        size = math.prod(posteriors.shape) ** 2
        check_size(f"cov for {posteriors.rows:,} rows", posteriors.rows * size)
        cov = posteriors.figure(lambda block: block.cov(), size)
        if posteriors.known is not None:
            cov *= np.isnan(posteriors.known[:, None]) * np.isnan(posteriors.known[:, :, None])
        cov.flags.writeable = False
        return cov.reshape(-1, *posteriors.shape * 2)

    @property
    def sd(self) -> Array:
        return self._shaped(np.sqrt(self._moments[1]))

    @cached_property
    def log_density(self) -> Array:
        """The log marginal density of each row's y under `prior`. On held-out rows, higher is better."""
        if not isinstance(self._posteriors, UnderPrior):
            raise InputError("log_density belongs to the posterior before its transform.")
        return frozen(self._posteriors.log_marginal())

    def quantile(self, level: Any) -> Array:
        """Each row's posterior quantile. Several levels add a first axis."""
        levels, posteriors = as_floats("level", level), self._posteriors
        refuse(~((levels > 0) & (levels < 1)), "level", "is not between 0 and 1", "Give a chance.", levels)
        if not levels.size:
            raise InputError("quantile needs at least one level.")
        check_size(
            f"{levels.size:,} quantiles of {posteriors.rows:,} rows",
            levels.size * posteriors.rows * math.prod(posteriors.shape),
        )
        # Forming the blocks costs more than their moments, which are nearly always wanted too.
        lacking = "_moments" not in vars(self)

        def work(block: RowPosteriors) -> Array:
            return np.stack(
                [*map(block.quantile, levels.flat), *(block.moments() if lacking else ())], axis=1
            )

        table, moments = np.split(posteriors.figure(work), [levels.size], axis=1)
        if lacking:
            vars(self)["_moments"] = self._exact_moments(moments)
        return posteriors.exactly(table.swapaxes(0, 1)).reshape(*levels.shape, -1, *posteriors.shape)

    def interval(self, level: float = 0.9) -> tuple[Array, Array]:
        """The equal-tailed interval of each coordinate."""
        check_number("level", level, lambda v: 0 < v < 1, "a number between 0 and 1, such as 0.9")
        low, high = self.quantile([(1 - level) / 2, (1 + level) / 2])
        return low, high

    def prob(self, above: Any = None, below: Any = None) -> Array:
        """The chance of lying strictly above one value, below another, or between them."""
        if above is None and below is None:
            raise InputError("prob needs above=, below= or both.")
        low = None if above is None else self._posteriors.sides(self._cuts("above", above))
        high = None if below is None else self._posteriors.sides(self._cuts("below", below))
        if low is None or high is None:
            return self._shaped(low[2] if low is not None else np.asarray(high)[0])
        # Of the two ways to subtract, the one with the smaller terms is the accurate one.
        return self._shaped(
            np.where(low[2] < high[0], low[2] - high[2] - high[1], high[0] - low[0] - low[1]).clip(0, 1)
        )

    def _cuts(self, name: str, values: Any) -> Array:
        cuts, posteriors = as_floats(name, values), self._posteriors
        refuse(np.isnan(cuts), name, "is missing", "Give a number.")
        if cuts.shape not in ((), posteriors.shape, (posteriors.rows, *posteriors.shape)):
            raise InputError(
                f"{name} has shape {cuts.shape}. It must be a number, or shaped as theta or the means."
            )
        return np.broadcast_to(cuts, (posteriors.rows, *posteriors.shape)).reshape(posteriors.rows, -1)

    def sample(self, draws: int = 1, seed: int = 0) -> Array:
        """Draws from each row's posterior, of shape (draws, *mean.shape)."""
        check_count("draws", draws, 1)
        check_count("seed", seed, 0)
        posteriors = self._posteriors
        check_size(
            f"{draws:,} draws of {posteriors.rows:,} rows",
            draws * posteriors.rows * math.prod(posteriors.shape),
        )
        table = posteriors.each(lambda block, rows: posteriors.draws(block, rows, draws, seed), draws)
        return table.swapaxes(0, 1).reshape(draws, -1, *posteriors.shape)

    @property
    def has_null(self) -> bool:
        """Whether there is a value to take signs against."""
        return self._signs is not None

    @property
    def has_exact_null(self) -> bool:
        """Whether theta was allowed to equal that value, so that `lfdr` and `qvalue` say anything."""
        return self.has_null and not self._transforms and self.learned.allows_null

    @property
    def _null(self) -> Signs:
        if self._signs is None:
            raise InputError("Sign and null figures need a null value, and there is none here. Give null=.")
        return self._signs

    @property
    def lfsr(self) -> Array:
        """The chance that the likelier sign is wrong, or the value null."""
        return self._shaped(self._null.lfsr.copy())

    @property
    def lfsr_any(self) -> Array:
        """(rows,): each row's least `lfsr`, which bounds the chance that none of its signs is right."""
        return np.asarray(self._null.lfsr.min(axis=1))

    def sharing(self, factor: float = 2, lfsr: float = 0.05) -> Array:
        """For each pair of coordinates, the share of the effects called in either that are alike in both.

        Parameters
        ----------
        factor : float, default 2
            Alike effects have one sign, and means within this factor. Infinity compares signs alone.
        lfsr : float, default 0.05
            An effect is called if its `lfsr` is below this.

        Returns
        -------
        array
            (d, d), with NaN for a pair that has no calls.

        Examples
        --------
        >>> import empbayes as eb
        >>> y = [[4, 5, -4], [0, 0, 0], [-6, -5, 5]] * 20
        >>> eb.DiscretePrior([[4, 4, -4], [0, 0, 0], [-5, -5, 5]], [1, 1, 1]).posterior(y, se=1).sharing()[0]
        array([1., 1., 0.])
        """
        check_number("factor", factor, lambda v: v > 1, "a number above 1, such as 2")
        check_number("lfsr", lfsr, lambda v: 0 < v <= 1, "a number between 0 and 1, such as 0.05")
        return self._null.sharing(self._moments[0], factor, lfsr)

    @property
    def svalue(self) -> Array:
        """The mean `lfsr` of this row and of all rows with a lower one."""
        return self._shaped(self._null.running_mean(self._null.lfsr))

    @property
    def lfdr(self) -> Array:
        """An upper bound on the chance that the value is exactly null."""
        return self._shaped(self._exact_null.lfdr.copy())

    @property
    def qvalue(self) -> Array:
        """The mean `lfdr` of this row and of all rows with a lower one. It is an upper bound too."""
        return self._shaped(self._exact_null.running_mean(self._null.lfdr))

    @property
    def null_share(self) -> Any:
        """An upper bound on the share of rows that are exactly null."""
        return self._exact_null.null_share.reshape(self._posteriors.shape)[()]

    @property
    def lfdr_bound(self) -> Array:
        """Wager's min(1, φ / f): the null density of y over its fitted density."""
        return self._shaped(self._exact_null.density_ratio())

    @property
    def _exact_null(self) -> Signs:
        if self._transforms:
            raise InputError(
                "A transformed posterior has signs, lfsr and svalue, but no bound on exact nulls."
            )
        return self._null

    def expected_rank(self, draws: int = 1000, seed: int = 0) -> Array:
        """Each row's mean rank among the true values, where 1 is the largest."""
        from empbayes.denoising.ranking import expected_ranks

        check_count("draws", draws, 1)
        check_count("seed", seed, 0)
        return self._shaped(expected_ranks(self._posteriors, draws, seed))

    def prob_top(self, k: int, draws: int = 1000, seed: int = 0) -> Array:
        """Each row's chance of being among the k largest true values."""
        from empbayes.denoising.ranking import top_chances

        check_count("draws", draws, 1)
        check_count("k", k, 1)
        check_count("seed", seed, 0)
        return self._shaped(top_chances(self._posteriors, min(k, self._posteriors.rows), draws, seed))

    @property
    def has_population(self) -> bool:
        return self.is_fitted and not isinstance(getattr(self.prior, "base", self.prior), DiscretePrior)

    @cached_property
    def population(self) -> Population:
        """The distribution of the true values: its mean, spread, shares and more, each with an interval."""
        if not isinstance(self._posteriors, UnderPrior):
            raise InputError("Take the population before the transform, and give the function to its expect.")
        if not self.is_fitted:
            raise InputError(
                "The population's intervals need the rows that the prior was learned from, and this prior "
                "was given or applied. Use that result's population, or prior.mean and the like."
            )
        if not self.has_population:
            raise InputError(
                "A prior of atoms is too sure for intervals of the population or of a total. Use the default "
                "prior, or fit.confidence."
            )
        learned, units = self.learned, self.learned.unit_model
        doubts = (
            (units.doubts[:, -self.prior.dimension :] ** 2).sum(axis=0)
            if units and units.doubts.size
            else None
        )
        slicer = Slicer(self._posteriors, learned.null if learned.allows_null else None, doubts)
        return Population(slicer, self._posteriors.shape, learned.null)

    def total(self, chosen: Any, level: float = 0.9) -> Estimate:
        """The sum of some rows' true values, with an interval that allows for the prior's own error.

        Parameters
        ----------
        chosen : array
            A mask, or row numbers. The rows may have been chosen by their y. A row of weight 3 counts thrice.
        level : float, default 0.9

        Examples
        --------
        >>> import empbayes as eb
        >>> y = eb.simulate("sparse", 500).y
        >>> bool(eb.denoise(y, se=1).total(y > 2).estimate < y[y > 2].sum())
        True
        """
        return decisions.total(self, chosen, level)

    def select(
        self, above: Any = None, below: Any = None, top: float | None = None, fdr: float = 0.1
    ) -> Mask:
        """The most rows that can be said to meet one condition, with a share of about `fdr` wrong at most.

        Parameters
        ----------
        above, below : number or array, optional
            The true value lies strictly beyond this.
        top : float, optional
            The true value is in this share of the table's largest, such as 0.05.
        fdr : float, default 0.1

        Returns
        -------
        array of bool
            In the shape of `mean`. Each coordinate is judged on its own.

        Examples
        --------
        >>> import empbayes as eb
        >>> eb.DiscretePrior([0, 5], [0.9, 0.1]).posterior([0.3, 5.2], se=1).select(above=1).tolist()
        [False, True]
        """
        return decisions.select(self, above, below, top, fdr)

    def expected_loss(self, threshold: Any = 0) -> Array:
        """Each row's mean of max(threshold − theta, 0): what acting on it, as by shipping it, may lose."""
        cuts, posteriors = self._cuts("threshold", threshold), self._posteriors
        refuse(np.isinf(as_floats("threshold", threshold)), "threshold", "is infinite", "Give a number.")
        found = posteriors.each(lambda block, rows: block.shortfall(cuts[rows].copy()))
        known = None if posteriors.known is None else np.maximum(cuts - posteriors.known, 0)
        return self._shaped(posteriors.exactly(found, known))

    def transform(
        self, function: Callable[[Array], Any], null: float | None = 0.0, seed: int = 0
    ) -> Posterior:
        """The posterior of a function of theta, which gets an array with one theta on each row."""
        check_count("seed", seed, 0)
        posteriors = Transformed(self._posteriors, function, seed)
        signs = None
        if null is not None:
            check_number("null", null, math.isfinite, "a number or None")
            signs = Signs([posteriors], np.full(math.prod(posteriors.shape), float(null)), self.data)
        return Posterior(
            self.learned, self.data, posteriors, signs, (*self._transforms, (function, null, seed))
        )

    def apply(self, y: Any = None, **columns: Any) -> Posterior:
        """The posteriors of new rows, under the same learned prior."""
        posterior = super().apply(y, **columns)
        for step in self._transforms:
            posterior = posterior.transform(*step)
        return posterior

    def figures(self, level: float = 0.9) -> dict[str, Array]:
        """The usual figures by name: mean, sd, low, high and, given a null, lfsr, svalue, lfdr and qvalue."""
        low, high = self.interval(level)
        names = ["lfsr", "svalue", "lfdr", "qvalue"][: 2 * self.has_null + 2 * self.has_exact_null]
        return {"mean": self.mean, "sd": self.sd, "low": low, "high": high} | {
            n: getattr(self, n) for n in names
        }

    def to_frame(self, level: float = 0.9) -> Any:
        """`figures` as a table with y's index and column names: Polars for Polars input, else pandas."""
        names = None if self._transforms else self.data.theta_names
        frame = self.data.labels.frame(self.figures(level), names)
        if (
            self.learned.unit_model is not None and self.data.labels.polars
        ):  # which has no index for the labels
            frame = frame.with_columns(
                **{str(n): self.units.get_level_values(k).to_numpy() for k, n in enumerate(self.units.names)}
            )
        return frame

    def __repr__(self) -> str:
        from empbayes.denoising.summary import summary

        return summary(self, self._posteriors.rows, bool(self._transforms))
