"""`eb.denoise`: one call from rows to their posteriors."""

import math
from contextlib import closing
from typing import Any

import numpy as np
import torch

from empbayes import registry
from empbayes._base.arrays import refuse
from empbayes._base.errors import InputError
from empbayes._base.progress import Bar
from empbayes._base.threads import single_threaded_libraries
from empbayes.data.frames import from_frame
from empbayes.denoising.coherence import coherent
from empbayes.denoising.corrections.reading import Reader
from empbayes.denoising.covariates.bands import Bands
from empbayes.denoising.covariates.choosing import conditioned
from empbayes.denoising.covariates.options import noise_allowed, remarks
from empbayes.denoising.family import PriorFamily
from empbayes.denoising.learned import Learned, given, read_null
from empbayes.denoising.null_priors import PendingNulls
from empbayes.denoising.posterior import Posterior
from empbayes.denoising.survey import Survey
from empbayes.denoising.work import Work
from empbayes.fitting import Fit
from empbayes.kernels import coordinate_of, is_additive
from empbayes.kernels.building import as_kernel
from empbayes.kernels.dataset import Dataset
from empbayes.numerics import Box
from empbayes.priors import Prior
from empbayes.solver.settings import Settings

KEYWORDS = (
    "kernel",
    "prior",
    "null",
    "df",
    "weights",
    "bounds",
    "seed",
    "device",
    "threads",
    "progress",
    "covariates",
    "use_noise",
    "data",
)
MOST_WEIGHT = 1e15  # past it, rounding in the total log-likelihood would choose the prior


def denoise(
    y: Any,
    *,
    kernel: Any = "normal",
    prior: Any = "auto",
    null: Any = "auto",
    covariates: Any = None,
    use_noise: bool | None = None,
    weights: Any = None,
    bounds: Any = None,
    seed: int = 0,
    device: Any = "cpu",
    threads: int | None = None,
    progress: bool = False,
    **columns: Any,
) -> Posterior:
    """Estimate each row's true value and its uncertainty, under a prior learned from all the rows.

    Parameters
    ----------
    y, data, kernel, weights, bounds, seed, progress
        As for `eb.fit`.
    prior : name, dict or Prior, default "auto"
        A family, such as "auto", "smooth", "normal" or "clusters", or a prior to use as it is.
    null : number, None, "auto" or "empirical", default "auto"
        The value that theta may equal exactly: by default 0 for a location kernel, and none otherwise.
        None says that no value is exactly null; "empirical" learns the null z-scores' centre and spread.
    covariates : array or table, optional
        Numbers or group labels for each row, on which the prior's location and scale may depend.
    use_noise : bool, optional
        Whether they depend on the noise level too. By default they do under prior="auto", if that raises
        the held-out likelihood and the errors are neither estimated nor computed from y.
    device, threads : optional
        As for `eb.fit`. They also hold for the figures that the result computes later.
    **columns : array
        The noise, as for `eb.fit`. With `se`, `df` says that the errors are themselves estimates on that
        many degrees of freedom.

    Returns
    -------
    Posterior
        Each row's mean, interval, sign and null figures, ranks and draws.

    Examples
    --------
    >>> import empbayes as eb
    >>> post = eb.denoise(eb.simulate("sparse", 200).y, se=1)
    >>> low, high = post.interval(0.9)
    >>> post.mean.shape, bool((low <= high).all())
    ((200,), True)
    """
    settings = Settings(seed=seed, device=device, threads=threads)
    kernel = as_kernel(kernel)
    for name in {*kernel.column_names()} & {*KEYWORDS} - {"df"}:
        raise InputError(f'The kernel has a column named "{name}", which is a keyword of denoise. Rename it.')
    prior = prior.prior if isinstance(prior, Fit) else prior
    family = prior if isinstance(prior, Prior | PriorFamily) else registry.build("prior", prior)
    empirical = isinstance(null, str) and null == "empirical"
    y, columns = from_frame(y, {**columns, "weights": weights, "covariates": covariates})
    weights, covariates = columns.pop("weights"), columns.pop("covariates")
    if isinstance(covariates, str):
        raise InputError(f'covariates is the text "{covariates}". Give data= too, or a value for each row.')
    with single_threaded_libraries(threads, device):
        reader = Reader.learn(kernel, y, weights, columns, empirical, KEYWORDS)
        if isinstance(family, Prior) and family.reader and family.reader.counts and "se" in columns:
            reader = family.reader
        data = reader.read(y, weights, {**columns, "covariates": covariates}, KEYWORDS)
        dimension = math.prod(data.theta_shape)
        box = Box.check(bounds, dimension).within(data.kernel.theta_box(dimension))
        if isinstance(family, Prior):
            if bounds is not None or use_noise is not None:
                name = "use_noise shapes" if bounds is None else "bounds shape"
                raise InputError(f"{name} a prior as it is learned. A given prior has its own.")
            return given(family, reader, data, box, null, settings)
        use_noise = noise_allowed(use_noise, reader, data, box)
        reader = reader.noticing_counts(data, repair=not (use_noise or data.covariates))
        if reader.origin and reader.origin.top and not (reader.counts or use_noise) and data.exact.any():
            fault = "is zero, as for a count of zero,"
            refuse(data.exact, "se", fault, f"Such a value is not exact: {reader.origin.advice}.")
        if reader.counts is not None:
            data = reader.read(y, weights, columns, KEYWORDS)
            box = box.within(data.kernel.theta_box(dimension))
        if not use_noise and (reader.origin is not None or not family.tries_noise):
            use_noise = False
        with closing(Bar(progress, "Learning the prior: step {n}, {elapsed}")) as bar:
            work = Work(torch.device(device), np.random.default_rng(seed), bar)
            learned, own = _learn(family, reader, data, box, null, use_noise, work, settings)
        return learned.posterior(data, own)


def _learn(
    family: PriorFamily,
    reader: Reader,
    data: Dataset,
    box: Box,
    null: Any,
    use_noise: bool | None,
    work: Work,
    settings: Settings,
) -> tuple[Learned, Prior | None]:
    """With the fitted rows' own prior, if it differs from that of new rows like them."""
    nulls: tuple[Prior, ...] | PendingNulls | None = None
    bands, seed, threads = None, settings.seed, settings.threads
    if (total := data.rows.weights[data.fitted].sum()) > MOST_WEIGHT:
        raise InputError(
            f"The weights add up to {total:.3g}, and denoise takes at most {MOST_WEIGHT:g}. A weight counts "
            "as that many rows, so scale them to the number of rows that were observed."
        )
    with work.problem(data, box) as problem:
        is_location = is_additive(problem.kernel, problem.rows, problem.device)
        value, exact = read_null(null, data, box, is_location, reader)
        point = value if exact else None
        if point is not None and len(point) > 1:
            coordinate_of(data.kernel, data.rows.take(slice(1)), 0)  # a kernel that cannot must say so now
            nulls = PendingNulls((family, data), box, point, is_location, work.device, threads, seed)
        survey = Survey(problem, data.theta_shape, point, work.bar)
        chosen, scores = family.selected(survey)
        # Its own generator leaves the plain prior the same whether or not side information was tried.
        aside = work._replace(rng=np.random.default_rng([seed, 1]))
        found, side_scores = conditioned(family, chosen, data, point, use_noise, aside)
        prior, choice = chosen.learn(survey) if found is None else (found.prior, found.choice)
        if point is not None and len(point) == 1:
            nulls = (family.learn_null(survey),)
            prior = coherent(prior, nulls[0], survey) if chosen.has_spike else prior
            if found and found.prior.trends.uses_noise:
                bands = Bands.learn(family, data, point, aside)

    def described(prior: Prior) -> Prior:
        corrections = reader if reader.corrects and prior.shape == data.theta_shape else None
        return prior.learned_under(prior.kernel, corrections, is_location)

    prior, nulls = described(prior), tuple(map(described, nulls)) if isinstance(nulls, tuple) else nulls
    trends = found and found.prior.trends
    choice = "; ".join(
        [f"{registry.name_of('prior', family)}: {choice}", *remarks(trends, reader, data, use_noise)]
    )
    scores = (*(scores if found is None else found.scores), *side_scores)
    learned = Learned(reader, prior, choice, value, nulls, work.device, exact, scores, bands, threads)
    return learned, found and found.own
