"""The numbers behind the plots, the same for a fit and a posterior, from a bounded sample of the rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from empbayes._base.arrays import Array, Index, check_count, check_number
from empbayes._base.errors import InputError, unknown
from empbayes.denoising import Posterior, PosteriorModel
from empbayes.denoising.population.figures import Population
from empbayes.fitting import Fit
from empbayes.kernels.building import as_kernel
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.units import Units
from empbayes.numerics import Box
from empbayes.plots.observations import Observations
from empbayes.plots.raw import Estimates, estimates
from empbayes.plots.replicas import observed, replicas
from empbayes.priors import ConditionalPrior, DiscretePrior, Prior
from empbayes.priors.posteriors import UnderPrior

type Result = Fit | Posterior | PosteriorModel

SAMPLED = 20_000  # values, over all coordinates
FEWEST_ROWS = 500
DRAWN = 200_000
MOST_TOP = 100
CPU = torch.device("cpu")


class Top(NamedTuple):
    """The rows furthest from the null, in one coordinate."""

    rows: Index
    labels: list[str]
    raw: Array
    mean: Array
    low: Array
    high: Array


def rows_of(result: Result) -> Dataset | None:
    """None for a model that was loaded from a file."""
    try:
        return None if isinstance(result, PosteriorModel) else result.data
    except InputError:
        return None


@dataclass
class View:
    result: Result
    names: Sequence[Any] | None = None
    row_labels: Any = None
    coordinates: Any = None
    top: int = 20
    level: float = 0.9
    seed: int = 0
    row: Any = None

    def __post_init__(self) -> None:
        check_count("seed", self.seed, 0)
        check_count("top", self.top, 1)
        check_number("top", self.top, lambda v: v <= MOST_TOP, f"at most {MOST_TOP}")
        check_number("level", self.level, lambda v: 0 < v < 1, "a number between 0 and 1, such as 0.9")
        result = self.result
        self.posterior = result if isinstance(result, Posterior) else None
        self.transformed = bool(self.posterior and self.posterior._transforms)
        self.dimension = math.prod(self.posterior._posteriors.shape if self.posterior else result.prior.shape)
        self.implied_counts = bool(self.posterior and self.posterior.learned.reader.counts)
        self.rows = rows_of(result)
        self.unit_model = result.unit_model if isinstance(result, Fit) else result.learned.unit_model
        self.noun = "unit" if self.unit_model else "row"  # what each result belongs to
        if self.rows and self.row_labels is not None and len(self.row_labels) != len(self.rows.rows):
            raise InputError(
                f"There are {len(self.row_labels):,} row_labels for {len(self.rows.rows):,} {self.noun}s."
            )

    @property
    def data(self) -> Dataset:
        if self.rows is None:
            raise InputError(
                'This plot needs rows, and a loaded model holds none. Plot "prior", or give it rows.'
            )
        return self.rows

    def rng(self, purpose: int) -> np.random.Generator:
        """A stream for each purpose, so that a plot is the same alone and in an overview."""
        return np.random.default_rng([self.seed, purpose])

    def y_names(self, count: int) -> list[str]:
        given = self.rows.labels.columns if self.names is None and self.rows else self.names
        if (units := self.unit_model) and units.formula:  # `names` are then theta's
            given = str(units.formula.parsed.response)
        elif units and given is None:
            given = units.arguments.get("y")
        given = [given] if isinstance(given, str) else given
        if given is not None and len(given) == count:
            return [str(name) for name in given]
        return [f"coordinate {axis}" for axis in range(count)] if count > 1 else ["value"]

    @cached_property
    def theta_names(self) -> list[str]:
        if self.transformed:
            return [f"transformed value {axis}" for axis in range(self.dimension)]
        units = self.unit_model
        if units and units.formula:
            given = [self.names] if isinstance(self.names, str) else list(self.names or ())
            return [*map(str, given if len(given) == self.dimension else units.theta_names)]
        kernel = units.kernel if units else self.rows.kernel if self.rows else self.result.prior.kernel
        names = list((kernel and kernel.theta_names) or self.y_names(self.dimension))
        effort = getattr(kernel, "effort", None)
        if units and not (kernel and (kernel.theta_names or kernel.is_location or effort)):
            # Under a user's kernel, theta need not be on the scale of y.
            return names if self.names is not None or self.dimension > 1 else ["theta"]
        given_columns = units.arguments if units else self.rows.given if self.rows else ()
        if effort in given_columns and not self.implied_counts:
            return [f"{name} ÷ {effort}" for name in names]
        return names

    @cached_property
    def axes(self) -> list[int]:
        """The one or two coordinates shown: by default, those that are most signal and least noise."""
        if self.coordinates is not None:
            chosen = self.coordinates if isinstance(self.coordinates, list | tuple) else [self.coordinates]
            if len(chosen) not in (1, 2):
                raise InputError(f"coordinates must name one or two, by name or number; got {len(chosen)}.")
            return [self._axis(each) for each in chosen]
        if self.dimension <= 2 or self.transformed or not self.has_sample:
            return list(range(min(self.dimension, 2)))
        mean, variance = self.moments
        spread = mean.var(axis=0)
        return [int(a) for a in np.argsort(-spread / (spread + variance.mean(axis=0) + 1e-300))[:2]]

    def _axis(self, name: Any) -> int:
        if isinstance(name, int | np.integer) and 0 <= name < self.dimension:
            return int(name)
        if str(name) not in self.theta_names:
            raise unknown("coordinate", name, self.theta_names, "Give its number from 0, or one of")
        return self.theta_names.index(str(name))

    @property
    def has_sample(self) -> bool:
        return self.rows is not None and bool(self.rows.fitted.any())

    @cached_property
    def index(self) -> Index:
        """Rows in proportion to their weights. With few rows and whole weights, that many of each."""
        if not self.data.fitted.any():
            raise InputError("This plot needs rows with noise, and all of these are missing or exact.")
        rng = self.rng(0)
        order = rng.permutation(np.flatnonzero(self.data.fitted))
        weights = self.data.rows.weights[order]
        shares = weights / weights.sum()
        worth = max(weights.sum(), 1 / (shares**2).sum())
        count = round(min(worth, max(SAMPLED // self.dimension, FEWEST_ROWS)))
        return order[
            np.searchsorted(shares.cumsum()[:-1], (np.arange(count) + rng.uniform(0.1, 0.9)) / count)
        ]

    def _posteriors(self, index: Index) -> UnderPrior:
        posteriors = self.posterior._posteriors if self.posterior else None
        prior, added = self.result.prior, None
        if isinstance(posteriors, UnderPrior):
            prior, added = posteriors.prior, None if posteriors.added is None else posteriors.added[index]
        return UnderPrior(prior.part(index), self.data.take(index), CPU, added=added)

    @cached_property
    def posteriors(self) -> UnderPrior:
        """The posteriors of the sampled rows."""
        return self._posteriors(self.index)

    @cached_property
    def y(self) -> Array:
        return self._observations.y if self.unit_model else observed(self.posteriors.data)

    @cached_property
    def _observations(self) -> Observations:
        kernel = self.data.kernel
        assert isinstance(kernel, Units)
        most = max(SAMPLED // kernel.observations.y[0].size, FEWEST_ROWS)
        return Observations(kernel, self.index, most, self.rng(4))

    @cached_property
    def bounds(self) -> Box:
        """The limits on theta that the prior was learned within."""
        result, support = self.result, self.data.kernel.theta_box(math.prod(self.data.theta_shape))
        if isinstance(result, Fit):
            return result.bounds or support
        if link := getattr(result.prior, "link", None):
            return Box(np.maximum(link.box.low, support.low), np.minimum(link.box.high, support.high))
        return support

    @cached_property
    def estimates(self) -> Estimates:
        return self._estimates(self.posteriors.data)

    def _estimates(self, data: Dataset) -> Estimates:
        try:
            return estimates(data, self.bounds)
        except InputError:
            if not isinstance(prior := self.result.prior, DiscretePrior):
                raise
            # A kernel may need bounds, which a posterior's atoms do not record. Their own range serves.
            return estimates(data, prior.box)

    @cached_property
    def reach(self) -> Array:
        """(2, d): limits for the axes. An atom beyond them may stand for infinity, and lie anywhere."""
        may_be_far = isinstance(self.result.prior, DiscretePrior) and self.has_sample and not self.transformed
        if may_be_far and self.estimates.peakless.any():
            reach, bounds = self.estimates.reach(), np.array([self.bounds.low, self.bounds.high])
            # An atom on a bound close by is drawn where it is.
            return np.where(np.abs(bounds - reach) < reach[1] - reach[0], bounds, reach)
        return np.outer([-np.inf, np.inf], np.ones(self.dimension))

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        return _moments(self.posteriors)

    @property
    def population(self) -> Population | None:
        """For a posterior of one number, with rows to learn from."""
        post = self.posterior
        return post.population if post and post.has_population and self.dimension == 1 else None

    @cached_property
    def prior_draws(self) -> Array:
        """(rows, copies, d): each sampled row's own prior. Without rows, a conditional prior's base."""
        prior: Prior = self.result.prior
        rows = 1
        if self.has_sample:
            prior, rows = self.posteriors.prior, self.posteriors.rows
        elif isinstance(prior, ConditionalPrior):
            prior = prior.base
        # The prior is the posterior of a row with a flat likelihood.
        nothing = np.full((rows, *prior.shape), np.nan)
        blank = Dataset.check(as_kernel("normal"), nothing, None, {"se": 1})
        drawn = DRAWN // (1 + self.dimension // 10)
        return draws(UnderPrior(prior, blank, CPU), max(drawn // rows, 19), self.rng(3))

    @cached_property
    def predicted(self) -> Array:
        """Values of y that the fitted model gives for rows like these."""
        if self.unit_model:
            return self._observations.replicas(self.prior_draws, max(DRAWN // self.y.size, 10), self.rng(1))
        return replicas(self.posteriors.data, self.prior_draws, self.rng(1)).reshape(-1, self.y.shape[1])

    @cached_property
    def means(self) -> Array:
        """The posterior mean of every row, (rows, d)."""
        rows, result = len(self.data.rows), self.result
        assert not isinstance(result, PosteriorModel)
        mean = result.mean if isinstance(result, Posterior) else result.posterior_mean()
        return mean.reshape(rows, -1)

    @property
    def null(self) -> Array | None:
        signs = self.posterior._signs if self.posterior else None
        return None if signs is None else signs.null

    @cached_property
    def leaders(self) -> Top:
        axis, null = self.axes[0], self.null
        distance = np.abs(self.means[:, axis] - (0 if null is None else null[axis]))
        rows = np.sort(np.argpartition(-distance, min(self.top, len(distance)) - 1)[: self.top])
        rows = rows[np.argsort(-self.means[rows, axis], kind="stable")]
        if self.posterior and self.transformed:
            raw = np.full(len(rows), np.nan)
            low, high = (
                end.reshape(self.means.shape)[rows, axis] for end in self.posterior.interval(self.level)
            )
        else:
            posteriors = self._posteriors(rows)
            raw = self._estimates(posteriors.data).values[:, axis]
            low, high = (_quantile(posteriors, (1 + side * self.level) / 2)[:, axis] for side in (-1, 1))
        return Top(rows, [*map(self._label, rows.tolist())], raw, self.means[rows, axis], low, high)

    @property
    def _labels(self) -> Any:
        return self.data.labels.index if self.row_labels is None else self.row_labels

    def _label(self, row: int) -> str:
        label = f"row {row}" if (labels := self._labels) is None else getattr(labels, "iloc", labels)[row]
        return " / ".join(map(str, label)) if isinstance(label, tuple) else str(label)

    def one_row(self) -> tuple[str, list[Array]]:
        """The label of `row`, by default the top one; and its raw values, means, and intervals' ends."""
        wanted, count = self.leaders.rows[0] if self.row is None else self.row, len(self.data.rows)
        labels = [] if self._labels is None or self.row is None else list(self._labels)
        if wanted in labels:
            wanted = labels.index(wanted)
        elif isinstance(wanted, bool) or not isinstance(wanted, int | np.integer) or not 0 <= wanted < count:
            raise InputError(
                f"There is no row {wanted!r}. Give its label, or its number from 0 to {count - 1:,}."
            )
        one = self._posteriors(np.array([wanted]))
        ends = [_quantile(one, (1 + side * self.level) / 2)[0] for side in (-1, 1)]
        return self._label(int(wanted)), [self._estimates(one.data).values[0], self.means[wanted], *ends]


def draws(posteriors: UnderPrior, count: int, rng: np.random.Generator) -> Array:
    """(rows, count, d)."""
    seed = rng.integers(2**32)
    return posteriors.each(lambda block, rows: posteriors.draws(block, rows, count, seed), count)


def _moments(posteriors: UnderPrior) -> tuple[Array, Array]:
    table = posteriors.each(lambda block, _: np.stack(block.moments(), axis=1))
    return table[:, 0], table[:, 1]


def _quantile(posteriors: UnderPrior, level: float) -> Array:
    return posteriors.exactly(posteriors.each(lambda block, _: block.quantile(level)))
