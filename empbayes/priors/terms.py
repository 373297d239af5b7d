"""Turn covariates and noise levels into the columns of a regression."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from empbayes._base.arrays import Array, Index, Mask
from empbayes.data.covariates import Column, Covariates, matched
from empbayes.data.wild import GULF, is_wild

NOISE = "the noise level"
WAVES = np.arange(1, 9)
KNOTS = np.linspace(0, 1, 33)
ONE_LEVEL = 0.05  # log errors within this range differ only by rounding, or by what moderation has left
BY_RANK = 0.9  # the rest lets a long tail bend
REACH = 0.25  # how far a straight line goes on beyond the fitted rows, as a share of their range


@dataclass(frozen=True)
class Curve:
    """A number's columns: whether it is missing, a straight line, and slow waves for what bends."""

    name: str
    knots: Array  # its distinct quantiles
    ranks: Array
    centre: float
    spread: float
    by_rank: float = BY_RANK  # how far the waves follow the rank, and not the value

    @classmethod
    def learn(cls, name: str, values: Array) -> Curve:
        values = values[np.isfinite(values)]
        values = values[~is_wild(values, 0.0)] if len(values) else np.zeros(1)
        knots, labels = np.unique(np.quantile(values, KNOTS, method="inverted_cdf"), return_inverse=True)
        varies = np.ptp(knots) > (ONE_LEVEL if name == NOISE else 0)
        ranks = np.bincount(labels, KNOTS) / np.bincount(labels)
        return cls(name, knots, ranks, float(values.mean()), float(values.std()) if varies else 0.0)

    def tamed(self, values: Array) -> Array:
        """With placeholders, such as a fill value, taken as missing. A constant has no steps to find."""
        if not self.spread:
            return np.where(np.isfinite(values), self.centre, np.nan)
        reach = GULF * np.ptp(self.knots) or np.inf
        return np.asarray(np.where(np.abs(values - self.centre) > reach, np.nan, values))

    def columns(self, values: Array) -> Array:
        table, gaps = np.zeros((len(values), 2 + len(WAVES))), ~np.isfinite(values)
        low, high = self.knots[[0, -1]]
        x = np.where(gaps, self.centre, values).clip(low - REACH * (high - low), high + REACH * (high - low))
        if self.spread:
            table[:, 1] = (x - self.centre) / self.spread
        if self.spread and len(self.knots) > 2:
            places = self.by_rank * self.ranks + (1 - self.by_rank) * (self.knots - low) / (high - low)
            place = np.interp(x, self.knots, places)
            table[:, 2:] = np.cos(np.pi * place[:, None] * WAVES) / WAVES**1.5
        table[gaps] = np.eye(table.shape[1])[0]
        return table

    def logarithm(self, values: Array) -> Array:
        """(rows, 1): the standardised logarithm of a positive number with a wide range, or else zero."""
        if (
            self.name == NOISE
            or len(self.knots) < 4
            or self.knots[0] < 0
            or self.knots[-1] < 5 * self.knots[0]
        ):
            return np.zeros((len(values), 1))
        knots = np.maximum(self.knots, self.knots[0] or self.knots[1] / 2)
        logs = np.log(values.clip(knots[0], (1 + REACH) * knots[-1]))
        return np.asarray(np.nan_to_num((logs - np.log(knots).mean()) / np.log(knots).std())[:, None])


@dataclass(frozen=True)
class Levels:
    name: str
    labels: tuple[str, ...]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {label: position for position, label in enumerate(self.labels)}

    def recoded(self, column: Column) -> Column:
        """With positions in these labels. One past the last is any new label."""
        column, new = column.as_group(), len(self.labels)
        known = np.array(
            [self._positions.get(matched(label, self._positions), new) for label in column.labels or ()],
            float,
        )
        return Column(self.name, known[column.values.astype(np.intp)], self.labels)


class Block(NamedTuple):
    """Columns whose coefficients share one variance."""

    name: str
    columns: Index
    straight: bool = False


class Design(NamedTuple):
    matrix: Array  # (rows, columns): ones, each curve's own columns, and then each one's logarithm
    numbers: Array  # (rows, curves), NaN where missing
    codes: tuple[Index, ...]  # for each of the groups

    @property
    def gaps(self) -> Mask:
        return np.isnan(self.numbers)

    def steps(self, cuts: Array) -> Array:
        """A column for each row of `cuts`, a curve's index and a value: whether the number is above it."""
        return np.asarray(1.0 * (self.numbers[:, cuts[:, 0].astype(np.intp)] > cuts[:, 1]))


@dataclass(frozen=True)
class Terms:
    """For one coordinate of theta. A noise level is the last of the curves."""

    covariates: tuple[Curve | Levels, ...]
    noise: Curve | None

    @cached_property
    def curves(self) -> list[Curve]:
        return [term for term in (*self.covariates, self.noise) if isinstance(term, Curve)]

    @cached_property
    def groups(self) -> list[Levels]:
        return [term for term in self.covariates if isinstance(term, Levels)]

    def span(self, curve: int) -> Index:
        return 1 + curve * (2 + len(WAVES)) + np.arange(2 + len(WAVES))

    def logarithm(self, curve: int) -> Index:
        return np.array([1 + len(self.curves) * (2 + len(WAVES)) + curve])

    @cached_property
    def blocks(self) -> list[Block]:
        """Straight lines first, so that waves get only what those leave."""
        spans = [(curve.name, self.span(index)) for index, curve in enumerate(self.curves)]
        lines = [Block(name, span[1:2], True) for name, span in spans]
        # Many weak covariates can earn their place together where none does alone.
        plain = [line.columns for line in lines if line.name != NOISE]
        joint = [Block("the covariates", np.concatenate(plain))] if len(plain) > 2 else []
        rest = [Block(name, part) for name, span in spans for part in (span[:1], span[2:])]
        logs = [Block(curve.name, self.logarithm(index)) for index, curve in enumerate(self.curves)]
        return lines + joint + logs + rest

    def design(self, covariates: Covariates | None, se: Array) -> Design:
        """`covariates` are as `recoded` returns them, and `se` is any column of precision."""
        columns = covariates.columns if covariates else ()
        numbers = [column.values for column in columns if column.labels is None]
        if self.noise is not None:
            numbers.append(np.log(np.where(se > 0, se, np.nan)))
        numbers = [curve.tamed(values) for curve, values in zip(self.curves, numbers, strict=True)]
        parts = [curve.columns(values) for curve, values in zip(self.curves, numbers, strict=True)]
        parts += [curve.logarithm(values) for curve, values in zip(self.curves, numbers, strict=True)]
        table = np.reshape(numbers, (len(numbers), len(se))).T
        codes = tuple(column.values.astype(np.intp) for column in columns if column.labels is not None)
        return Design(
            np.hstack([np.ones((len(se), 1)), *parts]), np.where(np.isfinite(table), table, np.nan), codes
        )

    def without_noise(self, design: Design) -> Design:
        """The same columns, with those of the noise level made constant."""
        matrix, numbers = design.matrix.copy(), design.numbers.copy()
        matrix[:, self.span(len(self.curves) - 1)], numbers[:, -1] = 0, 0
        return design._replace(matrix=matrix, numbers=numbers)


def encodings(covariates: Covariates) -> tuple[Curve | Levels, ...]:
    return tuple(
        Curve.learn(c.name, c.values) if c.labels is None else Levels(c.name, c.labels)
        for c in covariates.columns
    )


def recoded(covariates: Covariates, terms: tuple[Curve | Levels, ...]) -> Covariates:
    """New rows' columns, each of the kind that the fitted rows' was."""
    columns = (
        term.recoded(column) if isinstance(term, Levels) else Column(term.name, column.as_numbers())
        for term, column in zip(terms, covariates.columns, strict=True)
    )
    return Covariates(tuple(columns), covariates.named)
