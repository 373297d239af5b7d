"""How a conditional prior's location and scale follow from a row's side information."""

from dataclasses import dataclass

import numpy as np

from empbayes._base.arrays import Array, Index
from empbayes._base.errors import InputError
from empbayes.data.covariates import Covariates
from empbayes.priors.terms import NOISE, Design, Terms, recoded


@dataclass(frozen=True)
class Regression:
    columns: Index
    coefficients: Array
    cov: Array
    effects: tuple[Array, ...]  # for each grouping, (2, levels + 1): means and variances, a new level's last
    lost: Array  # for each curve, the variance that a row gains by lacking it
    uses: tuple[str, ...]

    def predict(self, design: Design) -> tuple[Array, Array]:
        """The mean, and its variance."""
        x = design.matrix[:, self.columns]
        mean, variance = x @ self.coefficients, ((x @ self.cov) * x).sum(axis=1) + design.gaps @ self.lost
        for effects, codes in zip(self.effects, design.codes, strict=True):
            mean, variance = mean + effects[0, codes], variance + effects[1, codes]
        return mean, variance


@dataclass(frozen=True)
class Trend:
    """The regressions are of (y − centre) / unit."""

    terms: Terms
    centre: float
    unit: float
    location: Regression | None
    log_variance: Regression
    limits: tuple[float, float]  # of the log variance

    @property
    def uses(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """What the location depends on, and what the scale does."""
        return self.location.uses if self.location else (), self.log_variance.uses

    def predict(self, design: Design) -> Array:
        """(2, rows): the location and scale of new rows."""
        mean = self.location.predict(design) if self.location else (np.zeros(len(design.matrix)),) * 2
        return self.joined(mean, self.log_variance.predict(design))

    def joined(self, mean: tuple[Array, Array], log_variance: tuple[Array, Array]) -> Array:
        """The scale takes in what is unsure about both regressions."""
        variance = np.exp((log_variance[0] + np.minimum(log_variance[1], 1) / 2).clip(*self.limits))
        return np.stack([self.centre + self.unit * mean[0], self.unit * np.sqrt(variance + mean[1])])


PIECE = 1 << 14


@dataclass(frozen=True)
class Trends:
    """One for each coordinate."""

    each: tuple[Trend, ...]
    named: bool  # whether covariates are matched by name

    @property
    def uses(self) -> tuple[tuple[str, ...], ...]:
        """What some location depends on, and what some scale does."""
        parts = zip(*(trend.uses for trend in self.each), strict=True)
        return tuple(tuple(dict.fromkeys(name for names in part for name in names)) for part in parts)

    @property
    def uses_noise(self) -> bool:
        return any(NOISE in names for names in self.uses)

    @property
    def uses_covariates(self) -> bool:
        return any({*names} - {NOISE} for names in self.uses)

    def predict(self, se: Array, covariates: Covariates | None) -> Array:
        """(2, rows, d): locations and scales, from errors of shape (rows, d)."""
        terms = self.each[0].terms.covariates
        if self.uses_covariates:
            if covariates is None:
                names = [term.name for term in terms]
                raise InputError(
                    f"This prior depends on covariates {names}. Give covariates= for these rows."
                )
            covariates = recoded(covariates.like(tuple(term.name for term in terms), self.named), terms)
        table = np.empty((2, *se.shape))
        for start in range(0, len(se), PIECE):
            rows = slice(start, start + PIECE)
            piece = covariates.take(rows) if covariates and terms else None
            for axis, trend in enumerate(self.each):
                table[:, rows, axis] = trend.predict(trend.terms.design(piece, se[rows, axis]))
        return table
