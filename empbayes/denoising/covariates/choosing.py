"""Learn a prior that depends on side information, and keep it if it predicts left-out rows better."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from empbayes._base.arrays import Array
from empbayes.data.effects import Effects
from empbayes.denoising.coherence import MOST_ADDED, added_spike, with_more_spike
from empbayes.denoising.covariates.effects import effects_of
from empbayes.denoising.covariates.learning import fit_coordinates, sample
from empbayes.denoising.covariates.noise_use import NoiseUse
from empbayes.denoising.covariates.working_model import WorkingModel
from empbayes.denoising.cross_validation import Score
from empbayes.denoising.family import PriorFamily
from empbayes.denoising.normal_mixtures.spikes import CLEAR, FILLED, MADE_UP, UNSEEN
from empbayes.denoising.survey import Survey
from empbayes.denoising.work import Work
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.framed import framed
from empbayes.priors.base import Prior
from empbayes.priors.conditional import ConditionalPrior
from empbayes.priors.normal_mixture import NormalMixturePrior
from empbayes.priors.posteriors import UnderPrior
from empbayes.priors.shifted import ShiftedPrior
from empbayes.priors.terms import NOISE
from empbayes.priors.trend import PARTS, Trends

PLAIN = "one prior for all"
# A row that moved its own prior by less than this many scales is treated as a new one, as `apply` would.
HARMLESS = 0.15


class Conditioned(NamedTuple):
    prior: ConditionalPrior
    null_prior: ConditionalPrior | None  # for a scalar with a null
    own: tuple[Prior, Prior | None]  # the same two, for the fitted rows
    choice: str
    scores: tuple[Score, ...]  # the family's own, on the standardised rows


class SideInformation:
    """The effects of covariates and of precision on some rows, whose weights were divided by `copies`."""

    def __init__(self, data: Dataset, survey: Survey, use_noise: NoiseUse, work: Work, copies: float) -> None:
        self._data, self._survey, self._work, self._copies = data, survey, work, copies
        self._link, self._forced = survey.link, use_noise is NoiseUse.FORCED
        self._rows, self._sample = sample(data, self._link, work)
        self._coordinates = fit_coordinates(self._sample, self._link, survey.null, use_noise, work, copies)
        self._for_signs = self._coordinates[0].best
        if (
            use_noise is NoiseUse.SCALE_ONLY
            and survey.dimension == 1
            and NOISE in self._for_signs.result()[0].uses[1]
        ):
            self._for_signs = fit_coordinates(
                self._sample, self._link, survey.null, NoiseUse.NEVER, work, copies
            )[0].best

    def effects(self) -> Effects:
        names = self._data.theta_names or range(len(self._coordinates))
        return effects_of(self._coordinates, list(names) if self._data.theta_shape else None)

    def prior(self, family: PriorFamily, plain: Prior) -> tuple[Conditioned | None, tuple[Score, ...]]:
        """None if `plain` serves as well. Also the comparison of the two."""
        scalar = self._survey.dimension == 1
        models = [each.best if family.has_spike and scalar else each.free for each in self._coordinates]
        if not any(model.is_used for model in models):
            return None, ()
        found = self._learned(family, models)
        score = self._compared(found.own[0].part(self._rows), plain)
        name = " and ".join(part for part, names in zip(PARTS, found.prior.trends.uses, strict=True) if names)
        if self._forced and found.prior.trends.uses_noise:
            return found, ()
        # Each term has earned its evidence, and only `plain` is scored on its own rows, so it loses a tie.
        if score.difference > -score.error:
            return found, (Score(name, 0, 0, score.rows), score._replace(difference=-score.difference))
        return None, (Score(PLAIN, 0, 0, score.rows), score._replace(name=name))

    def _compared(self, own: Prior, plain: Prior) -> Score:
        data, weights = self._sample, self._sample.rows.weights
        ours, theirs = (UnderPrior(prior, data, self._work.device).log_marginal() for prior in (own, plain))
        mean = np.average(ours - theirs, weights=weights)
        error = math.sqrt(weights @ (ours - theirs - mean) ** 2) / float(weights.sum())
        return Score(PLAIN, float(mean), error, len(weights))

    def _frames(self, models: list[WorkingModel]) -> tuple[Trends, Array, Array]:
        """The trends; every row's frame as learned without it; and the frames that the fitted rows get."""
        data, results = self._data, [model.result() for model in models]
        trends = Trends(tuple(trend for trend, _ in results), bool(data.covariates and data.covariates.named))
        if not trends.uses_covariates:
            trends = Trends(tuple(trend.without_covariates() for trend in trends.each), False)
        as_new = trends.predict(data.precisions(), data.covariates)
        left_out = as_new.copy()
        for axis, (coordinate, (_, frames)) in enumerate(zip(self._coordinates, results, strict=True)):
            left_out[:, self._rows[coordinate.seen], axis] = frames
        units = np.stack(
            [left_out[1] * [trend.spread for trend in trends.each], left_out[1], 2 + 0 * left_out[1]]
        )
        return (
            trends,
            left_out,
            np.where((np.abs(left_out - as_new) > HARMLESS * units).any(axis=0), left_out, as_new),
        )

    def _learned(self, family: PriorFamily, models: list[WorkingModel]) -> Conditioned:
        trends, left_out, own = self._frames(models)
        anchor = (
            self._anchor(models[0].anchor_variance + MADE_UP * models[0].least)
            if models[0].anchored
            else None
        )
        weights = self._data.rows.weights
        if anchor is not None:
            rough = ConditionalPrior(self._working_prior(models[0]), trends, self._link, anchor).at(left_out)
            weights = weights * self._not_anchored(rough)
        base, choice, scores = self._base(family, trends, left_out, weights)
        prior = self._described(ConditionalPrior(base, trends, self._link, anchor))
        uses = (
            f"{part} from {_listed(names)}" for part, names in zip(PARTS, trends.uses, strict=True) if names
        )
        choice = "; ".join([choice, *uses])
        if self._survey.null is None or self._survey.dimension > 1:
            return Conditioned(prior, None, (prior.at(own), None), choice, scores)
        pushed = self._for_signs.conservative()
        null_trends, _, null_own = self._frames([pushed])
        null_prior = self._described(
            ConditionalPrior(self._working_prior(pushed), null_trends, self._link, self._null_anchor())
        )
        if family.has_spike and isinstance(base, NormalMixturePrior):
            prior, own = self._coherent(prior, own, null_prior.at(null_own), pushed)
        return Conditioned(prior, null_prior, (prior.at(own), null_prior.at(null_own)), choice, scores)

    def _described(self, prior: ConditionalPrior) -> ConditionalPrior:
        return prior.learned_under(self._data.kernel, None, False)

    def _anchor(self, variance: float) -> NormalMixturePrior:
        assert self._survey.null is not None
        point = self._link.inverse(self._survey.null)
        return NormalMixturePrior([1], point, [0 if self._link.is_bound(point) else variance], self._link)

    def _null_anchor(self) -> NormalMixturePrior:
        """A point. Small effects that the rows clearly show beside it keep a share, as in a plain prior."""
        model, point = self._for_signs, self._anchor(0)
        if not model.anchored or model.anchor_variance <= CLEAR**2 * model.least:
            return point
        return with_more_spike(point, self._anchor(model.anchor_variance), FILLED / (1 - FILLED))

    def _working_prior(self, model: WorkingModel) -> NormalMixturePrior:
        """The working model's own tau, with faint wide normals that keep an outlier from being shrunk."""
        spread, bounded = model.spread, self._link.bounded[0]
        factors = np.array([3.0] if bounded else [4, 40, 4e3, 4e6])
        weights = np.append(
            model.shares, 0.05 / (model.rows.weights.sum() + 10) * (factors[0] / factors) ** 3
        )
        variances = np.append(
            model.variances * spread**2, np.minimum(factors * spread, 2 if bounded else np.inf) ** 2
        )
        shape = self._data.theta_shape
        means = np.append(model.means * spread, 0 * factors)
        return NormalMixturePrior(
            weights, means.reshape(-1, *shape), variances.reshape(-1, *shape * 2), self._link
        )

    def _not_anchored(self, prior: ShiftedPrior) -> Array:
        """Each row's posterior chance of being in the part that moves."""
        assert prior.anchor is not None
        whole, anchored = (
            UnderPrior(each, self._data, self._work.device).log_marginal()
            for each in (prior, prior.anchor.prior)
        )
        return np.asarray(np.maximum(1 - prior.null_share * np.exp((anchored - whole).clip(-100, 100)), 1e-9))

    def _base(
        self, family: PriorFamily, trends: Trends, frames: Array, weights: Array
    ) -> tuple[Prior, str, tuple[Score, ...]]:
        """tau's prior, from any family."""
        data, null, link = self._data, self._survey.null, self._link
        kernel, rows = framed(data.kernel, replace(data.rows, weights=weights), link, frames[0], frames[1])
        # Where only the scale varies, and about the null, tau may be exactly zero.
        about_null = null is not None and link.is_identity and (frames[0] == null).all()
        spiked = family.has_spike and self._survey.dimension == 1
        tau = replace(data, kernel=kernel, rows=replace(rows, known=data.known), covariates=None)
        with self._work.survey(
            tau, np.zeros(len(trends.each)) if about_null and not spiked else None, link.box
        ) as survey:
            chosen, scores = family.selected(survey)
            base, choice = chosen.learn(survey)
        return (
            base.learned_under(data.kernel if kernel is data.kernel else None, None, kernel is data.kernel),
            choice,
            scores,
        )

    def _coherent(
        self, prior: ConditionalPrior, own: Array, null_prior: ShiftedPrior, pushed: WorkingModel
    ) -> tuple[ConditionalPrior, Array]:
        """Raise the anchor's odds toward the null prior's, then add the spike that signs still call for."""
        assert null_prior.anchor is not None
        if prior.anchor is not None:
            room = max(float(np.expm1(np.median(null_prior.anchor.log_odds - own[2, :, 0]))), 0)
            added = self._needed(prior.at(own), null_prior, prior.anchor, room)
            prior, own = self._with_anchor(prior, own, prior.anchor, math.log1p(added))
        spike, main = self._anchor(UNSEEN**2 * pushed.least), prior.at(own)
        most = MOST_ADDED / (main.null_share.mean() if main.anchor else 1)
        if not (added := self._needed(main, null_prior, spike, most)):
            return prior, own
        if prior.anchor is None:
            return self._with_anchor(prior, own, spike, math.log(added))
        return self._with_anchor(prior, own, with_more_spike(prior.anchor, spike, added), math.log1p(added))

    def _needed(self, main: ShiftedPrior, null_prior: Prior, part: Prior, most: float) -> float:
        """How much of `part` to add, as a multiple of each row's anchor or else of its whole prior."""
        assert self._survey.null is not None
        shares = np.broadcast_to(main.null_share if main.anchor else 1.0, main.rows)[self._rows]
        posteriors, nulls = (
            UnderPrior(each.part(self._rows), self._sample, self._work.device) for each in (main, null_prior)
        )
        return added_spike(posteriors, nulls, part, self._survey.null, shares, most)

    def _with_anchor(
        self, prior: ConditionalPrior, own: Array, anchor: NormalMixturePrior, shift: float
    ) -> tuple[ConditionalPrior, Array]:
        """With another anchor, and its log odds shifted."""
        trends = replace(prior.trends, each=(prior.trends.each[0].with_odds_shifted(shift),))
        moved = own + np.array([0, 0, shift])[:, None, None]
        return self._described(ConditionalPrior(prior.base, trends, self._link, anchor)), moved


def _listed(names: tuple[str, ...]) -> str:
    shown = [f"covariate {name}" if name.isdigit() else name for name in names]
    return ", ".join(shown if len(shown) < 6 else [*shown[:4], f"{len(shown) - 4} more"])
