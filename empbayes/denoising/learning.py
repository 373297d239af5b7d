"""From checked rows to posteriors: correct the stated noise, learn one prior, and try side information."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from empbayes import registry
from empbayes._base.arrays import refuse
from empbayes._base.errors import InputError
from empbayes.data.effects import Effects
from empbayes.denoising.coherence import coherent
from empbayes.denoising.corrections.correlation import first_estimate
from empbayes.denoising.corrections.pooled_errors import error_pool
from empbayes.denoising.corrections.reading import Reader
from empbayes.denoising.corrections.weighing import Weighed, has_stated_errors, weighed
from empbayes.denoising.covariates.choosing import SideInformation
from empbayes.denoising.covariates.noise_use import NoiseUse
from empbayes.denoising.covariates.score_test import is_linked
from empbayes.denoising.family import PriorFamily
from empbayes.denoising.learned import Learned, read_null
from empbayes.denoising.multivariate.noise_correlation import learned_correlation
from empbayes.denoising.multivariate.survey import VectorSurvey
from empbayes.denoising.multivariate.unseen import vague_where_unseen
from empbayes.denoising.null_priors import PendingNulls
from empbayes.denoising.posterior import Posterior
from empbayes.denoising.remarks import remarks
from empbayes.denoising.survey import Survey
from empbayes.denoising.work import Work
from empbayes.kernels.capabilities import NormalNoise, coordinate_of, precision_column
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.evaluator import is_additive
from empbayes.kernels.selection.base import Selected
from empbayes.numerics.box import Box
from empbayes.numerics.link import Link
from empbayes.priors.base import Prior
from empbayes.solver.settings import Settings
from empbayes.units.model import UnitModel

MOST_WEIGHT = 1e15  # past it, rounding in the total log-likelihood would choose the prior
FEWEST_FOR_SIDE_INFORMATION = 10  # rows; three if the noise level is asked for


class Request(NamedTuple):
    """What the user asked for."""

    family: PriorFamily
    box: Box
    null: Any
    use_noise: bool | None
    settings: Settings
    estimates_corr: bool = False


def learn(
    request: Request, reader: Reader, data: Dataset, read: Callable[[Reader], Dataset], work: Work
) -> Posterior:
    """`read` gives the rows again under another reader."""
    if (total := data.rows.weights[data.fitted].sum()) > MOST_WEIGHT:
        raise InputError(
            f"The weights add up to {total:.3g}, and denoise takes at most {MOST_WEIGHT:g}. A weight counts "
            "as that many rows, so scale them to the number of rows that were observed."
        )
    forced = bool(request.use_noise)
    if forced and precision_column(data.kernel) is None:
        raise InputError("use_noise=True needs a column of precision. Name one in the kernel's `precision`.")
    if request.estimates_corr:
        reader = _with_correlation(reader, data, read, work)
        data = read(reader)
    # Under df, correlated noise gets errors that grow with y, which a prior must not follow.
    is_matched = reader.moderation is not None and "corr" in data.given
    if forced and is_matched:
        raise InputError("With df and corr, the errors that are used depend on y. Leave out use_noise.")
    # A prior that follows side information needs each row's own chance of being kept.
    pool = None if forced or data.covariates else error_pool(data)
    if pool is not None and isinstance(chosen := reader.kernel, Selected):
        reader = replace(reader, kernel=Selected(chosen.kernel, chosen.rule, chosen.effects, pool))
        data, request = read(reader), request._replace(use_noise=False)
    reader = reader.noticing_counts(data, repair=not forced)
    if reader.counts is not None:
        data = read(reader)
        request = request._replace(box=request.box.within(data.kernel.theta_box(1)))
    elif reader.origin and reader.origin.top and not forced and data.exact.any():
        fault = "is zero, as for a count of zero,"
        refuse(data.exact, "se", fault, f"Such a value is not exact: {reader.origin.advice}.")
    rows, tried = weighed(data), request.use_noise is None and request.family.tries_noise
    with data.naming_rows():
        wanted = (tried or has_stated_errors(data)) and reader.counts is None and not is_matched
        linked = wanted and is_linked(rows.data, Link(request.box), work.device)
    if linked and has_stated_errors(data):
        reader = reader.noticing_own_noise(rows.data)
        if forced:
            reader = replace(reader, slope=0.0)
        elif reader.slope:
            data = read(reader)
            rows = rows._replace(data=replace(data, rows=replace(data.rows, weights=rows.data.rows.weights)))
    # Covariates can hide a link to precision that the score test would otherwise have found.
    use_noise = NoiseUse.FORCED if forced else NoiseUse.NEVER
    if tried and reader.origin is None and not is_matched and (linked or data.covariates):
        use_noise = NoiseUse.SCALE_ONLY if reader.variance_trends else NoiseUse.TRIED
    learned, own = _learned(request, reader, rows, use_noise, work)
    return replace(learned.posterior(data, *own), is_fitted=True)


def _with_correlation(reader: Reader, data: Dataset, read: Callable[[Reader], Dataset], work: Work) -> Reader:
    if not isinstance(reader.kernel, NormalNoise) or data.given & {"cov", "projection"}:
        raise InputError('corr="estimate" takes the normal kernel with se, and neither cov nor a projection.')
    if (dimension := math.prod(data.theta_shape)) < 2:
        raise InputError('corr="estimate" needs y with at least two columns.')
    first = first_estimate(weighed(read(replace(reader, corr=np.eye(dimension)))).data)
    data = weighed(read(replace(reader, corr=first))).data
    # Without a null the patterns are about the rows' own centre, so a common mean cannot pass for noise.
    with work.survey(data, None) as survey:
        return replace(reader, corr=learned_correlation(VectorSurvey.of(survey), first))


def learn_units(request: Request, units: UnitModel, data: Dataset, work: Work) -> Posterior:
    """For a long table, whose shared parameters have been learned."""
    if request.use_noise:
        raise InputError(
            "use_noise=True needs one column of precision for each row, which units do not have."
        )
    learned, own = _learned(request, Reader(units.kernel), Weighed(data), NoiseUse.NEVER, work)

    def described(prior: Prior) -> Prior:
        return prior.learned_under(units.observation, None, bool(units.observation.is_location))

    nulls = learned.null_priors and tuple(map(described, learned.null_priors))
    learned = replace(learned, prior=described(learned.prior), nulls=nulls, unit_model=units)
    return replace(learned.posterior(data, *own), is_fitted=True)


def _learned(
    request: Request, reader: Reader, rows: Weighed, use_noise: NoiseUse, work: Work
) -> tuple[Learned, tuple[Prior | None, Prior | None]]:
    """With the fitted rows' own priors, if they differ from those of new rows like them."""
    (family, box, null, _, settings, _), data = request, rows.data
    nulls: tuple[Prior, ...] | PendingNulls | None = None
    found, effects = None, Effects()
    with work.problem(data, box) as problem:
        is_location = is_additive(problem.kernel, problem.rows, problem.device)
        value, exact = read_null(null, data, box, is_location, reader)
        point = value if exact else None
        if point is not None and len(point) > 1:
            coordinate_of(data.kernel, data.rows.take(slice(1)), 0)  # a kernel that cannot must say so now
        survey = Survey(problem, data.theta_shape, point, work.bar, data.theta_names)
        chosen, scores = family.selected(survey)
        prior, choice = chosen.learn(survey)
        prior = vague_where_unseen(prior, data, survey)
        enough = data.fitted.sum() >= (3 if request.use_noise else FEWEST_FOR_SIDE_INFORMATION)
        # Rows that all point to one value, such as counts of zero, would send any trend off to infinity.
        differ = (np.ptp(problem.centres, axis=0) > 1e-6 * problem.rows.widths.min(axis=0)).any()
        if enough and differ and (use_noise is not NoiseUse.NEVER or data.covariates):
            # Its own generator leaves the plain prior the same whether or not side information was tried.
            aside = work._replace(rng=np.random.default_rng([settings.seed, 1]))
            side = SideInformation(data, survey, use_noise, aside, rows.copies)
            found, compared = side.prior(family, prior)
            scores, effects = (*(found.scores if found else scores), *compared), side.effects()
        if found is not None:
            prior, choice = found.prior, found.choice
            nulls = nulls if found.null_prior is None else (found.null_prior,)
        elif point is not None and len(point) == 1:
            nulls = (family.learn_null(survey),)
            prior = coherent(prior, nulls[0], survey) if chosen.has_spike else prior
    if point is not None and len(point) > 1:
        nulls = PendingNulls(
            (family, data, prior), box, point, is_location, work.device, settings.threads, settings.seed
        )

    def described(prior: Prior) -> Prior:
        corrections = reader if reader.corrects and prior.shape == data.theta_shape else None
        return prior.learned_under(prior.kernel, corrections, is_location)

    prior, nulls = described(prior), tuple(map(described, nulls)) if isinstance(nulls, tuple) else nulls
    notes = remarks(found and found.prior.trends, reader, rows, request.use_noise)
    choice = "; ".join([f"{registry.name_of('prior', family)}: {choice}", *notes])
    learned = Learned(
        reader,
        prior,
        choice,
        value,
        nulls,
        work.device,
        exact,
        scores,
        threads=settings.threads,
        effects=effects,
    )
    return learned, found.own if found else (None, None)
