"""How a conditional prior's location, scale and null share follow from a row's side information."""

from dataclasses import dataclass, replace

import numpy as np

from empbayes._base.arrays import Array, Index
from empbayes._base.errors import InputError
from empbayes.data.covariates import Covariates
from empbayes.priors.terms import NOISE, Design, Terms, recoded

PARTS = "location", "scale", "null share"
MOST_LOG_ODDS = 14.0
PIECE = 1 << 14  # rows whose design matrix is formed at once

type Uncertain = tuple[Array, Array]  # a mean and a variance for each row


@dataclass(frozen=True)
class Regression:
    columns: Index
    coefficients: Array
    cov: Array
    effects: tuple[Array, ...]  # for each grouping, (2, levels + 1): means and variances, a new level's last
    lost: Array  # for each curve, the variance that a row gains by lacking it
    uses: tuple[str, ...]
    cuts: Array  # (steps, 2), as `Design.steps` takes them. Their coefficients come last

    def predict(self, design: Design) -> Uncertain:
        """The mean, and its variance."""
        x = np.hstack([design.matrix[:, self.columns], design.steps(self.cuts)])
        mean, variance = x @ self.coefficients, ((x @ self.cov) * x).sum(axis=1) + design.gaps @ self.lost
        for effects, codes in zip(self.effects, design.codes, strict=True):
            mean, variance = mean + effects[0, codes], variance + effects[1, codes]
        return mean, variance

    @classmethod
    def constant(cls, terms: Terms) -> Regression:
        """Zero for every row."""
        effects = tuple(np.zeros((2, len(group.labels) + 1)) for group in terms.groups)
        lost = np.zeros(len(terms.curves))
        return cls(np.zeros(1, np.intp), np.zeros(1), np.zeros((1, 1)), effects, lost, (), np.empty((0, 2)))

    def shifted(self, amount: float) -> Regression:
        return replace(self, coefficients=self.coefficients + amount * np.eye(1, len(self.coefficients))[0])

    def on_last_curve(self, terms: Terms) -> Regression:
        """Renumbered for terms that hold only the noise level, which is all that it uses."""
        columns = np.maximum(self.columns - (terms.span(len(terms.curves) - 1)[0] - 1), 0) * (
            self.columns > 0
        )
        return replace(
            self,
            columns=columns,
            effects=(),
            lost=self.lost[-1:][: bool(terms.noise)],
            cuts=self.cuts * [0, 1],
        )


@dataclass(frozen=True)
class Trend:
    """The regressions are of (theta − centre) / unit, on the link's real line."""

    terms: Terms
    centre: float
    unit: float
    location: Regression | None
    log_variance: Regression
    limits: tuple[float, float]  # of the log variance
    log_odds: Regression | None = None  # of the part that stays at the null
    spread: float = 1.0  # of tau

    @property
    def regressions(self) -> tuple[Regression | None, ...]:
        return self.location, self.log_variance, self.log_odds

    @property
    def uses(self) -> tuple[tuple[str, ...], ...]:
        """What each of the `PARTS` depends on."""
        return tuple(each.uses if each else () for each in self.regressions)

    def predict(self, design: Design) -> Array:
        """(3, rows): the location, scale and null log odds of new rows."""
        nothing = (np.zeros(len(design.matrix)),) * 2
        return self.joined(*(each.predict(design) if each else nothing for each in self.regressions))

    def joined(self, mean: Uncertain, log_variance: Uncertain, log_odds: Uncertain) -> Array:
        """The scale and the odds take in what is unsure about the regressions."""
        variance = np.exp((log_variance[0] + np.minimum(log_variance[1], 1) / 2).clip(*self.limits))
        scale = self.unit / self.spread * np.sqrt(variance + mean[1])
        odds = log_odds[0] / np.sqrt(1 + np.pi / 8 * log_odds[1])  # MacKay's mean of a logistic normal
        return np.stack([self.centre + self.unit * mean[0], scale, odds.clip(-MOST_LOG_ODDS, MOST_LOG_ODDS)])

    def with_odds_shifted(self, amount: float) -> Trend:
        odds = self.log_odds or Regression.constant(self.terms)
        return replace(self, log_odds=odds.shifted(amount))

    def without_covariates(self) -> Trend:
        """The same trend for rows that give no covariates, if it uses none."""
        terms = Terms((), self.terms.noise)
        location, log_variance, log_odds = (
            each and each.on_last_curve(self.terms) for each in self.regressions
        )
        assert log_variance is not None
        return replace(self, terms=terms, location=location, log_variance=log_variance, log_odds=log_odds)


@dataclass(frozen=True)
class Trends:
    """One for each coordinate."""

    each: tuple[Trend, ...]
    named: bool  # whether covariates are matched by name

    @property
    def uses(self) -> tuple[tuple[str, ...], ...]:
        """What each of the `PARTS` depends on, in any coordinate."""
        parts = zip(*(trend.uses for trend in self.each), strict=True)
        return tuple(tuple(dict.fromkeys(name for names in part for name in names)) for part in parts)

    @property
    def uses_noise(self) -> bool:
        return any(NOISE in names for names in self.uses)

    @property
    def uses_covariates(self) -> bool:
        return any({*names} - {NOISE} for names in self.uses)

    def recoded(self, covariates: Covariates | None) -> Covariates | None:
        """New rows' covariates in the form that the fitted rows' had, or None if none is used."""
        if not self.uses_covariates:
            return None
        terms = self.each[0].terms.covariates
        names = [term.name for term in terms]
        if covariates is None:
            raise InputError(f"This prior depends on covariates {names}. Give covariates= for these rows.")
        return recoded(covariates.like(tuple(names), self.named), terms)

    def new_groups(self, covariates: Covariates | None) -> dict[str, int]:
        """For each grouping in use, how many rows are in groups that the fitted rows did not have."""
        table, used = self.recoded(covariates), {name for names in self.uses for name in names}
        groupings = [c for c in table.columns if c.labels is not None and c.name in used] if table else []
        return {c.name: count for c in groupings if (count := int((c.values == len(c.labels or ())).sum()))}

    def predict(self, precisions: Array, covariates: Covariates | None) -> Array:
        """(3, rows, d), as `Trend.predict`, from errors, exposures or trials of shape (rows, d)."""
        covariates, table = self.recoded(covariates), np.empty((3, *precisions.shape))
        for start in range(0, len(precisions), PIECE):
            rows = slice(start, start + PIECE)
            piece = covariates and covariates.take(rows)
            for axis, trend in enumerate(self.each):
                table[:, rows, axis] = trend.predict(trend.terms.design(piece, precisions[rows, axis]))
        return table
