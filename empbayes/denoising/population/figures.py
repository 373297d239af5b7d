"""`post.population`: figures of the distribution of true values, each with an interval."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from empbayes._base.arrays import Array, Index, as_floats, check_number
from empbayes._base.errors import InputError
from empbayes.denoising.population.slices import Slices
from empbayes.denoising.population.slicing import Slicer
from empbayes.numerics.likelihood_set import Figure, linear, ratio

MOST_SUMMED = 2000  # rows that stand for the chosen ones, in how their total depends on the prior


class Estimate(NamedTuple):
    """A figure and the ends of its interval. For a vector theta, each has a value for each coordinate."""

    estimate: Any
    low: Any
    high: Any

    @classmethod
    def of(cls, table: Array, shape: tuple[int, ...]) -> Estimate:
        """From (3, d). The interval comes from another method than the estimate, which is kept inside it."""
        estimate, low, high = table + 0.0
        parts = estimate.clip(low, high), low, high
        return cls(*(part.reshape(shape) if shape else float(part[0]) for part in parts))

    def __format__(self, layout: str) -> str:
        """By default, with the decimals that give the interval's width two digits."""
        texts = []
        for values in np.reshape(self, (3, -1)).T:
            width = values[2] - values[1]
            own = layout or (
                f"z.{max(1 - math.floor(math.log10(width)), 0)}f" if 1e-6 < width < 1e9 else ".6g"
            )
            texts.append("{} ({} to {})".format(*(format(value, own) for value in values)))
        return ", ".join(texts)

    def __str__(self) -> str:
        return format(self)


class Power(NamedTuple):
    """What a two-sided test of a true value from the population would find (Gelman and Carlin 2014)."""

    power: Estimate  # the chance that it is significant
    right_sign: Estimate  # the chance that it then has the true value's sign
    exaggeration: Estimate  # the mean size of significant estimates, over that of their true values


def check_level(level: float) -> None:
    check_number("level", level, lambda v: 0 < v < 1, "a number between 0 and 1, such as 0.9")


class Population:
    """The distribution that the table's rows were drawn from, after any selection.

    Each method takes `level`, by default 0.9, and returns an `Estimate` whose interval allows for the error
    in the learned prior.

    Examples
    --------
    >>> import numpy as np
    >>> import empbayes as eb
    >>> y = np.random.default_rng(0).normal(2, 2**0.5, 500)
    >>> spread = eb.denoise(y, se=1).population.sd()
    >>> spread.low < 1 < spread.high
    True
    """

    def __init__(self, slicer: Slicer, shape: tuple[int, ...], null: Array | None) -> None:
        self._slicer, self._shape, self._dimension = slicer, shape, int(np.prod(shape))
        self._null = np.zeros(self._dimension) if null is None else null

    def _each(self, work: Callable[[Slices, int], tuple[float, float, float]], level: float) -> Estimate:
        check_level(level)
        found = np.array([work(self._slicer.slices(axis), axis) for axis in range(self._dimension)]).T
        return Estimate.of(found, self._shape)

    def _of(self, figure: Callable[[Array, int], Figure], level: float, smooth: bool) -> Estimate:
        """`figure` gets a coordinate's values, and gives a function of their masses."""

        def work(slices: Slices, axis: int) -> tuple[float, float, float]:
            own = figure(slices.values, axis)
            return own(slices.estimate)[0], *slices.ends(own, level, smooth)

        return self._each(work, level)

    def _per_coordinate(self, name: str, given: Any) -> Array:
        values = as_floats(name, given)
        if values.shape not in ((), self._shape) or np.isnan(values).any():
            raise InputError(f"{name} must be a number, or one for each coordinate of theta; got {given!r}.")
        return values * np.ones(self._dimension)

    def mean(self, level: float = 0.9) -> Estimate:
        """The mean of the true values."""
        return self._of(lambda values, _: linear(values), level, False)

    def sd(self, level: float = 0.9) -> Estimate:
        """Their standard deviation, which is tau in a meta-analysis."""

        def variance(values: Array, _: int) -> Figure:
            def figure(masses: Array) -> tuple[float, Array]:
                squares = (values - masses @ values) ** 2
                return float(masses @ squares), squares

            return figure

        return Estimate.of(
            np.reshape(self._of(variance, level, False), (3, -1)).clip(min=0) ** 0.5, self._shape
        )

    def prob(self, above: Any = None, below: Any = None, level: float = 0.9) -> Estimate:
        """The share that lie strictly above one value, below another, or between them."""
        if above is None and below is None:
            raise InputError("prob needs above=, below= or both.")
        low = self._per_coordinate("above", -np.inf if above is None else above)
        high = self._per_coordinate("below", np.inf if below is None else below)
        found = self._of(
            lambda values, a: linear(1.0 * ((values > low[a]) & (values < high[a]))), level, True
        )
        return Estimate.of(np.reshape(found, (3, -1)).clip(0, 1), self._shape)

    def quantile(self, p: float, level: float = 0.9) -> Estimate:
        """The value that a share `p` of them lie at or below."""
        check_number("p", p, lambda v: 0 < v < 1, "a number between 0 and 1, such as 0.9")

        def work(slices: Slices, _: int) -> tuple[float, float, float]:
            places = np.unique(slices.values)

            def first(share: Callable[[Figure], float]) -> float:
                """The least place whose share at or below it reaches p."""
                low, high = 0, len(places) - 1
                while low < high:
                    middle = (low + high) // 2
                    reached = share(linear(1.0 * (slices.values <= places[middle]))) >= p
                    low, high = (low, middle) if reached else (middle + 1, high)
                return float(places[low])

            return (
                first(lambda figure: figure(slices.estimate)[0]),
                first(lambda figure: slices.ends(figure, level, True)[1]),
                first(lambda figure: slices.ends(figure, level, True)[0]),
            )

        return self._each(work, level)

    def expect(self, function: Callable[[Array], Any], level: float = 0.9) -> Estimate:
        """The mean of a function, which gets an array of values of one coordinate at a time."""

        def figure(values: Array, _: int) -> Figure:
            with np.errstate(all="ignore"):
                found = np.asarray(function(values.copy()), np.float64)
            if found.shape != values.shape or not np.isfinite(found).all():
                raise InputError(
                    "The function must give a finite number for each value in an array, as `np.abs` does. "
                    f"Here they run from {values.min():.4g} to {values.max():.4g}."
                )
            return linear(found)

        return self._of(figure, level, True)

    def power(self, se: Any, p: float = 0.05, level: float = 0.9) -> Power:
        """Of a new test with normal noise `se`, at the two-sided significance `p`, against the null."""
        check_number("p", p, lambda v: 0 < v < 1, "a number between 0 and 1, such as 0.05")
        errors, cut = self._per_coordinate("se", se), -ndtri(p / 2)
        if not ((errors > 0) & (errors < np.inf)).all():
            raise InputError(f"se must be above zero and finite; got {se!r}.")

        def figures(values: Array, axis: int) -> list[Figure]:
            size = np.abs(values - self._null[axis]) / errors[axis]
            right, wrong = ndtr(size - cut), ndtr(-size - cut)
            heights = (np.exp(-((size - cut) ** 2) / 2) + np.exp(-((size + cut) ** 2) / 2)) / np.sqrt(
                2 * np.pi
            )
            significant = right + wrong
            seen = heights + size * (right - wrong)
            return [
                linear(significant),
                ratio(right * (size > 0), significant),
                ratio(seen, size * significant),
            ]

        return Power(*(self._of(lambda *both, k=k: figures(*both)[k], level, True) for k in range(3)))

    def prediction_interval(self, level: float = 0.9) -> tuple[Any, Any]:
        """(low, high) for the true value of one more row, such as the next study of a meta-analysis."""

        def work(slices: Slices, _: int) -> tuple[float, float, float]:
            order = np.argsort(slices.values)
            ends = np.searchsorted(slices.prior[order].cumsum(), [(1 - level) / 2, (1 + level) / 2])
            low, high = slices.values[order[np.minimum(ends, len(order) - 1)]]
            return low, low, high

        return self._each(work, level)[1:]

    def _moves(self, index: Index, weights: Array, level: float) -> Array:
        """(2, d): how far some rows' summed posterior means can move with the prior."""
        rows, found = self._slicer.of_rows(index, weights, MOST_SUMMED), []
        moments = rows.figure(lambda block: np.stack(block.moments(), axis=1))
        for axis in range(self._dimension):
            slices, (chances, at_null) = self._slicer.slices(axis), self._slicer.chances(rows, axis)
            figure = slices.summed(chances, rows.data.rows.weights, at_null, moments[:, :, axis].T)
            found.append(slices.free.within.ends(figure, slices.nats(level)))
        return np.transpose(found)

    def __repr__(self) -> str:
        return "Population: see mean, sd, prob, quantile, expect, power and prediction_interval"
