"""Whether a loaded record's fields are in range and fit together, where its constructor does not ask."""

import math
from typing import Any

import numpy as np

from empbayes._base.errors import InputError
from empbayes.data.effects import Effects
from empbayes.denoising import PosteriorModel
from empbayes.denoising.corrections.empirical_null import EmpiricalNull
from empbayes.denoising.corrections.implied_counts import ImpliedCounts, ScaledCounts
from empbayes.denoising.corrections.moderation import Moderation
from empbayes.denoising.corrections.reading import Reader
from empbayes.denoising.covariates.bands import Bands
from empbayes.fitting import Fit
from empbayes.kernels import NormalNoise
from empbayes.kernels.dataset import MAX_DIMENSION
from empbayes.kernels.projected import Projected
from empbayes.kernels.selection.base import Selected
from empbayes.numerics import Link
from empbayes.priors import ConditionalPrior, NormalMixturePrior, Prior, ShiftedPrior
from empbayes.priors.shifted import Anchor
from empbayes.priors.terms import Curve, Levels, Terms
from empbayes.priors.trend import Regression, Trend, Trends
from empbayes.units.formula import Formula
from empbayes.units.model import UnitModel
from empbayes.units.shared import Entry


def need(condition: object, fault: str) -> None:
    if not condition:
        raise InputError(fault)


def _finite(*parts: Any) -> bool:
    return all(np.isfinite(part).all() for part in parts)


def fit(fit: Fit) -> bool:
    return (
        bool(fit.history)
        and fit.outline.weight > 0
        and fit.prior.kernel is not None
        and _suits(fit.unit_model, fit.prior)
    )


def model(model: PosteriorModel) -> bool:
    learned, dimension = model.learned, math.prod(model.prior.shape)
    null, nulls = learned.null, learned.null_priors
    if not _suits(learned.unit_model, model.prior):
        return False
    if null is None:
        return nulls is None and learned.bands is None
    shaped = nulls is None or [each.dimension for each in nulls] in ([1] * dimension, [dimension])
    return null.shape == (dimension,) and _finite(null) and shaped and (not learned.bands or dimension == 1)


def prior(prior: Prior) -> bool:
    dimension, null = math.prod(prior.shape), prior.reader and prior.reader.empirical_null
    return dimension > 0 and (not null or len(null.centre) == dimension)


def normal_mixture(mixture: NormalMixturePrior) -> bool:
    return prior(mixture) and _finite(mixture.covs) and mixture.link.box.low.shape == mixture.means.shape[1:]


def moved(whole: ShiftedPrior | ConditionalPrior) -> bool:
    anchor = whole.anchor.prior if isinstance(whole.anchor, Anchor) else whole.anchor
    anchored = anchor is None or (anchor.dimension == 1 and anchor.shape == whole.shape)
    return prior(whole) and anchored and whole.link.box.low.shape == (whole.dimension,)


def conditional(whole: ConditionalPrior) -> bool:
    return moved(whole) and trends(whole.trends) and len(whole.trends.each) == whole.dimension


def trends(trends: Trends) -> bool:
    coded = {
        tuple(term.labels if isinstance(term, Levels) else None for term in trend.terms.covariates)
        for trend in trends.each
    }
    return len(coded) == 1 and trends.uses_covariates == bool(coded.pop())


def effects(effects: Effects) -> bool:
    shaped = len(effects.names) == len(effects.estimates) == len(effects.errors)
    shaped &= effects.ends.shape in ((0, 2), (len(effects.names), 2))
    return shaped and bool((effects.errors >= 0).all())


def unit_model(model: UnitModel) -> bool:
    size, named = len(model.free), isinstance(model.arguments, dict)
    shaped = size == len(model.coefficients) + len(model.shared.bounded) and len(model.doubts) in (0, size)
    return (
        named
        and shaped
        and bool(model.formula) == bool(model.theta_names)
        and _finite(model.free, model.doubts)
    )


def formula(formula: Formula) -> bool:
    if not isinstance(formula.levels, dict) or not isinstance(formula.constants, dict):
        return False
    levels = all(
        isinstance(each, list) and all(isinstance(v, str) for v in each) for each in formula.levels.values()
    )
    pairs = all(np.asarray(each, float).shape == (2,) for each in formula.constants.values())
    return levels and pairs and bool(formula.parsed)


def entry(entry: Entry) -> bool:
    return math.prod(entry.shape) == len(entry.link.box.low)


def _suits(units: UnitModel | None, prior: Prior) -> bool:
    if units is None:
        return True
    doubted = not units.doubts.size or units.doubts.shape[1] == len(units.free) + prior.dimension
    return doubted and len(units.theta_names) in (0, prior.dimension)


def reader(reader: Reader) -> bool:
    trends, moderation = reader.variance_trends, reader.moderation
    matched = trends is None or len(trends.each) == len(moderation or ())
    corr = np.eye(1) if reader.corr is None else reader.corr
    square = 0 < len(corr) == corr.shape[1] and _finite(corr)
    return moderation != () and matched and math.isfinite(reader.slope) and square


def selected(kernel: Selected) -> bool:
    if (pool := kernel.pool) is None:
        return True
    return len(pool) > 0 and pool.shape[1] == 5 and _finite(pool) and bool((pool[:, [0, 2, 3]] > 0).all())


def projected(kernel: Projected) -> bool:
    return isinstance(kernel.kernel, NormalNoise) and 0 < kernel.dimension <= MAX_DIMENSION


def link(link: Link) -> bool:
    low, high = link.box.low, link.box.high
    shaped = low.shape == high.shape and (link.null is None or link.null.shape == low.shape)
    return shaped and bool((low < high).all())


def bands(bands: Bands) -> bool:
    return [math.prod(each.shape) for each in bands.priors] == [1] * (len(bands.cuts) + 1)


def curve(curve: Curve) -> bool:
    ordered = 0 < len(curve.knots) == len(curve.ranks) and bool((curve.knots[1:] > curve.knots[:-1]).all())
    return (
        ordered and _finite(curve.knots, curve.ranks, curve.centre, curve.spread) and 0 <= curve.by_rank <= 1
    )


def trend(trend: Trend) -> bool:
    fitting = all(_regresses_on(each, trend.terms) for each in trend.regressions if each)
    return (
        fitting
        and len(trend.limits) == 2
        and _finite(trend.centre, trend.unit, trend.limits, trend.spread)
        and trend.spread > 0
    )


def _regresses_on(regression: Regression, terms: Terms) -> bool:
    count, curves = len(regression.columns) + len(regression.cuts), len(terms.curves)
    parts = regression.coefficients, regression.cov, regression.lost, *regression.effects
    shapes = [(count,), (count, count), (curves,), *((2, len(group.labels) + 1) for group in terms.groups)]
    inside = regression.columns.max(initial=0) <= terms.logarithm(curves - 1)[0]
    stepped = regression.cuts.shape[1] == 2 and np.isin(regression.cuts[:, 0], range(curves)).all()
    return bool(inside and stepped) and [part.shape for part in parts] == shapes and _finite(*parts)


def moderation(moderation: Moderation) -> bool:
    lattice, weights = moderation.lattice, moderation.weights
    shaped = lattice.shape == weights.shape and len(lattice) != 1 and bool((weights >= 0).all())
    return shaped and moderation.df >= 0 and moderation.variance > 0 and _finite(lattice, weights)


def empirical_null(null: EmpiricalNull) -> bool:
    shaped = null.centre.shape == null.spread.shape and len(null.centre) > 0
    return shaped and _finite(null.centre, null.spread) and bool((null.spread > 0).all())


def scaled_counts(counts: ScaledCounts | ImpliedCounts) -> bool:
    return counts.top in (1, 100, math.inf) and 0 < counts.vagueness < math.inf


def implied_counts(counts: ImpliedCounts) -> bool:
    return scaled_counts(counts) and counts.less <= 1 and 0 < counts.exposure < math.inf
