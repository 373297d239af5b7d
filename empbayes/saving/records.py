"""The saved format's records: every type that a file can name, with its fields in order.

These names and their meaning are fixed, since old files must always open. When a class changes, adapt its
`build` and `paths` here. A new field or type needs a new version of the format, and a field also an entry in
`migrations.py`.
"""

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch

from empbayes.data.effects import Effects
from empbayes.denoising import PosteriorModel, Score
from empbayes.denoising.corrections.empirical_null import EmpiricalNull
from empbayes.denoising.corrections.from_y import Origin
from empbayes.denoising.corrections.implied_counts import ImpliedCounts, ScaledCounts
from empbayes.denoising.corrections.moderation import Moderation
from empbayes.denoising.corrections.own_noise import MovingErrors
from empbayes.denoising.corrections.reading import Reader
from empbayes.denoising.covariates.bands import Bands
from empbayes.denoising.learned import Learned
from empbayes.fitting.result import Fit, Outline
from empbayes.kernels.dataset import MAX_DIMENSION, Layout
from empbayes.kernels.independent import Independent
from empbayes.kernels.linear_predictor import LinearPredictor
from empbayes.kernels.projected import Projected
from empbayes.kernels.selection.base import Selected
from empbayes.kernels.selection.significance import Significance
from empbayes.numerics import Box, Link
from empbayes.priors import (
    ConditionalPrior,
    DiscretePrior,
    FactorMixturePrior,
    NormalMixturePrior,
    PatternPrior,
    Prior,
    ProductPrior,
    ShiftedPrior,
)
from empbayes.priors.shifted import Anchor
from empbayes.priors.terms import Curve, Levels, Terms
from empbayes.priors.trend import Regression, Trend, Trends
from empbayes.saving import checks
from empbayes.saving.kernels import NamedKernel, OwnKernel
from empbayes.solver.loop import Record as Step
from empbayes.units.formula import Formula
from empbayes.units.model import UnitModel
from empbayes.units.shared import Entry, SharedSet


class Group(NamedTuple):
    label: Any
    content: Any


class File(NamedTuple):
    content: Any  # None if there are groups
    groups: tuple[Group, ...]
    notes: Any


class Record(NamedTuple):
    cls: type
    fields: Mapping[str, str]  # each one's kind: [kind] is a list, and kind? may be null
    build: Callable[..., Any]
    holds: Callable[[Any], object]
    paths: Mapping[str, str | Callable[[Any], Any]]  # to each field that is not an attribute of that name

    def get(self, thing: Any, field: str) -> Any:
        path = self.paths.get(field, field)
        return attrgetter(path)(thing) if isinstance(path, str) else path(thing)


def _record(
    cls: type,
    fields: str,
    holds: Callable[[Any], object] = lambda _: True,
    build: Callable[..., Any] | None = None,
    **paths: str | Callable[[Any], Any],
) -> Record:
    kinds = dict(each.split(": ") for each in fields.split(", ") if each)
    return Record(cls, kinds, build or cls, holds, paths)


def _prior(
    cls: type,
    fields: str,
    holds: Callable[[Any], object] = checks.prior,
    build: Callable[..., Any] | None = None,
    **paths: str | Callable[[Any], Any],
) -> Record:
    """With the fields that every prior has."""

    def built(kernel: Any, reader: Reader | None, is_location: bool, **own: Any) -> Prior:
        prior: Prior = (build or cls)(**own)
        return prior.learned_under(kernel, reader, is_location)

    return _record(
        cls, f"kernel: kernel?, reader: reader?, is_location: flag, {fields}", holds, built, **paths
    )


def _group(label: Any, content: Any) -> Group:
    return Group(tuple(label) if isinstance(label, list) else label, content)


def _model(layout: Layout, null_priors: Any, **fields: Any) -> PosteriorModel:
    return PosteriorModel(Learned(nulls=null_priors, device=torch.device("cpu"), **fields), layout)


def _regression(columns: tuple[int, ...], **fields: Any) -> Regression:
    return Regression(np.array(columns, np.intp), **fields)


_LEARNED = ("reader", "null", "null_priors", "allows_null", "bands", "effects", "unit_model")

RECORDS = {
    "file": _record(
        File,
        "content: content?, groups: [group], notes: json",
        lambda file: (
            len(dict(file.groups)) == len(file.groups) and (file.content is None) == bool(file.groups)
        ),
    ),
    "group": _record(Group, "label: json, content: content", build=_group),
    "fit": _record(
        Fit,
        "prior: discrete, log_likelihood: number, history: [step], outline: outline, unit_model: unit_model?",
        checks.fit,
    ),
    "step": _record(
        Step, "iteration: count, seconds: number, loss: number, gap: number, atoms: count, rows: count"
    ),
    "outline": _record(
        Outline,
        "kernel: text, objective: text, backend: text, atoms: text, tol: number, rows: count, "
        "weight: number, left_out: [text], layout: layout",
    ),
    "layout": _record(Layout, "names: [text]?, given: [text], covariates: flag"),
    "model": _record(
        PosteriorModel,
        "reader: reader, prior: prior, choice: text, null: vector?, null_priors: [prior]?, "
        "allows_null: flag, scores: [score], bands: bands?, layout: layout, effects: effects, "
        "unit_model: unit_model?",
        checks.model,
        _model,
        **{name: f"learned.{name}" for name in _LEARNED},
    ),
    "score": _record(Score, "name: text, difference: number, error: number, rows: count"),
    "effects": _record(
        Effects, "names: [text], estimates: vector, errors: vector, ends: matrix", checks.effects
    ),
    "unit_model": _record(
        UnitModel,
        "kernel: kernel, formula: formula?, arguments: json, shared: [shared], free: vector, "
        "coefficients: [text], theta_names: [text], effects: effects, doubts: matrix",
        checks.unit_model,
        lambda shared, **fields: UnitModel(shared=SharedSet(shared), **fields),
        shared="shared.entries",
    ),
    "formula": _record(Formula, "text: text, levels: json, constants: json", checks.formula),
    "shared": _record(Entry, "name: text, keyword: text, shape: [count], link: link", checks.entry),
    "bands": _record(Bands, "cuts: vector, priors: [prior]", checks.bands),
    "discrete": _prior(DiscretePrior, "atoms: array, weights: vector"),
    "normal_mixture": _prior(
        NormalMixturePrior,
        "weights: vector, means: array, covs: array, link: link",
        checks.normal_mixture,
        lambda link, **fields: NormalMixturePrior(bounds=link, **fields),
        means=lambda prior: prior.means.reshape(-1, *prior.shape),
        covs=lambda prior: prior.covs.reshape(-1, *prior.shape * 2),
    ),
    "link": _record(
        Link,
        "low: vector, high: vector, null: vector?",
        checks.link,
        lambda low, high, null: Link(Box(low, high), null),
        low="box.low",
        high="box.high",
    ),
    "factor_mixture": _prior(
        FactorMixturePrior, "weights: vector, means: matrix, variances: matrix, factors: array"
    ),
    "patterns": _prior(
        PatternPrior,
        "weights: vector, means: matrix, variances: matrix, factors: array, names: [text], zeros: array?",
    ),
    "product": _prior(ProductPrior, "parts: [prior]"),
    "shifted": _prior(
        ShiftedPrior,
        "base: prior, location: matrix, scale: matrix, link: link?, anchor: anchor?",
        checks.moved,
    ),
    "anchor": _record(Anchor, "prior: normal_mixture, log_odds: vector"),
    "conditional": _prior(
        ConditionalPrior,
        "base: prior, trends: [trend], named: flag, link: link?, anchor: normal_mixture?",
        checks.conditional,
        lambda trends, named, **fields: ConditionalPrior(trends=Trends(trends, named), **fields),
        trends="trends.each",
        named="trends.named",
    ),
    "trends": _record(Trends, "each: [trend], named: flag", checks.trends),
    "trend": _record(
        Trend,
        "covariates: [term], noise: curve?, centre: number, unit: number, location: regression?, "
        "log_variance: regression, limits: [number], log_odds: regression?, spread: number",
        checks.trend,
        lambda covariates, noise, **fields: Trend(Terms(covariates, noise), **fields),
        covariates="terms.covariates",
        noise="terms.noise",
    ),
    "curve": _record(
        Curve,
        "name: text, knots: vector, ranks: vector, centre: number, spread: number, by_rank: number",
        checks.curve,
    ),
    "levels": _record(Levels, "name: text, labels: [text]"),
    "regression": _record(
        Regression,
        "columns: [count], coefficients: vector, cov: matrix, effects: [matrix], lost: vector, "
        "uses: [text], cuts: matrix",
        build=_regression,
    ),
    "reader": _record(
        Reader,
        "kernel: kernel, moderation: [moderation]?, empirical_null: empirical_null?, origin: origin?, "
        "counts: implied_counts?, variance_trends: trends?, slope: number, corr: matrix?",
        checks.reader,
    ),
    "moderation": _record(
        Moderation,
        "df: number, variance: number, lattice: vector, weights: vector, least: number",
        checks.moderation,
    ),
    "empirical_null": _record(EmpiricalNull, "centre: vector, spread: vector", checks.empirical_null),
    "origin": _record(Origin, "kernel: text?, top: number?, less: count"),
    "implied_counts": _record(
        ImpliedCounts, "top: number, less: count, exposure: number, vagueness: number", checks.implied_counts
    ),
    "named_kernel": _record(
        NamedKernel, "name: text, options: json", lambda kernel: isinstance(kernel.options, dict)
    ),
    "own_kernel": _record(OwnKernel, "number: count, name: text, columns: [text]"),
    "independent": _record(Independent, "parts: [kernel]", lambda kernel: kernel.parts),
    "scaled_counts": _record(ScaledCounts, "top: number, vagueness: number", checks.scaled_counts),
    "moving_errors": _record(MovingErrors, ""),
    "selected": _record(
        Selected, "kernel: kernel, rule: significance, effects: effects, pool: matrix?", checks.selected
    ),
    "significance": _record(
        Significance,
        "p: number, sides: number, others: number",
        build=lambda p, sides, others: Significance(p, int(sides) if sides in (2, 1, -1) else 0, others),
    ),
    "projected": _record(Projected, "kernel: kernel, dimension: count", checks.projected),
    "linear_predictor": _record(
        LinearPredictor,
        "kernel: kernel, dimension: count",
        lambda kernel: 0 < kernel.dimension <= MAX_DIMENSION,
    ),
}

_PRIORS = ("discrete", "normal_mixture", "factor_mixture", "patterns", "product", "shifted", "conditional")
UNIONS = {
    "content": ("fit", "model", *_PRIORS),
    "prior": _PRIORS,
    "kernel": (
        "named_kernel",
        "own_kernel",
        "independent",
        "scaled_counts",
        "moving_errors",
        "linear_predictor",
        "projected",
        "selected",
    ),
    "term": ("curve", "levels"),
}
