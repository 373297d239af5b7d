"""`eb.denoise`: one call from rows to their posteriors."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from empbayes import config, registry
from empbayes.box import Box
from empbayes.dataset import Dataset
from empbayes.denoising.family import PriorFamily
from empbayes.denoising.learned import Learned, given, read_null
from empbayes.denoising.posterior import Posterior
from empbayes.denoising.reading import Reader
from empbayes.denoising.survey import Survey
from empbayes.errors import InputError
from empbayes.noise.quadrature import is_additive
from empbayes.prior import Prior
from empbayes.problem import Problem
from empbayes.progress import Bar
from empbayes.result import Fit
from empbayes.settings import Settings
from empbayes.threads import single_threaded_libraries

KEYWORDS = ("kernel", "prior", "null", "df", "weights", "bounds", "seed", "device", "progress")


def denoise(
    y: Any,
    *,
    kernel: Any = "normal",
    prior: Any = "auto",
    null: Any = "auto",
    weights: Any = None,
    bounds: Any = None,
    seed: int = 0,
    device: Any = "cpu",
    progress: bool = False,
    **columns: Any,
) -> Posterior:
    """Each row's true value and how sure it is, under a prior learned from all the rows.

    y, kernel, weights, bounds and the noise are as for `eb.fit`. With `se`, `df` says that the errors are
    themselves estimates on that many degrees of freedom.
    prior: a family ("auto", "smooth", "unimodal", "normal" or "discrete"), or a prior to use as it is.
    null: the value that theta may equal exactly; by default 0 for a location kernel, and none otherwise.
        None says that no value is exactly null; "empirical" learns the null z-scores' centre and spread.
    """
    settings = Settings(seed=seed, device=device)
    kernel = config.part("kernel", kernel)
    for name in {*kernel.column_names()} & {*KEYWORDS} - {"df"}:
        raise InputError(f'The kernel has a column named "{name}", which is a keyword of denoise. Rename it.')
    prior = prior.prior if isinstance(prior, Fit) else prior
    family = prior if isinstance(prior, Prior | PriorFamily) else registry.build("prior", prior)
    reader = Reader.learn(
        kernel, y, weights, columns, isinstance(null, str) and null == "empirical", KEYWORDS
    )
    data = reader.read(y, weights, columns, KEYWORDS)
    dimension = math.prod(data.theta_shape)
    box = Box.check(bounds, dimension).within(data.kernel.theta_box(dimension))
    where = torch.device(settings.device)
    if isinstance(family, Prior):
        if bounds is not None:
            raise InputError("bounds shape a prior as it is learned. A given prior has its own.")
        return given(family, reader, data, box, null, where)
    with (
        single_threaded_libraries(),
        closing(Bar(progress, "Learning the prior: step {n}, {elapsed}")) as bar,
    ):
        learned = _learn(family, reader, data, box, null, _Work(where, np.random.default_rng(seed), bar))
    return learned.posterior(data)


class _Work(NamedTuple):
    device: torch.device
    rng: np.random.Generator
    bar: Bar

    @contextmanager
    def problem(self, data: Dataset, box: Box) -> Iterator[Problem]:
        likelihood = config.part("objective", "likelihood")
        with (
            data.naming_rows(),
            closing(Problem(data.kernel, likelihood, data.to_fit(), box, self.device, self.rng)) as problem,
        ):
            yield problem


def _learn(family: PriorFamily, reader: Reader, data: Dataset, box: Box, null: Any, work: _Work) -> Learned:
    with work.problem(data, box) as problem:
        is_location = _is_location(problem)
        value, exact = read_null(null, data, box, is_location)
        parts = data.coordinates() if exact else []
        survey = Survey(problem, data.theta_shape, value if exact else None, work.bar)
        chosen, scores = family.narrowed(survey)
        prior, choice = chosen.learn(survey)
        null_priors = [family.learn_null(survey)] if len(parts) == 1 else []
    if len(parts) > 1 and value is not None:
        for axis, part in enumerate(parts):
            with work.problem(part, Box(box.low[[axis]], box.high[[axis]])) as problem:
                null_priors.append(family.learn_null(Survey(problem, (), value[[axis]], work.bar)))
    for each in (prior, *null_priors):
        each.is_location = is_location
        each.reader = reader if reader.corrects and each.shape == data.theta_shape else None
    choice = f"{registry.name_of('prior', family)}: {choice}"
    return Learned(reader, prior, choice, value, tuple(null_priors) or None, work.device, exact, scores)


def _is_location(problem: Problem) -> bool:
    kernel, rows = problem.kernel, problem.rows
    if kernel.is_location is not None:
        return kernel.is_location
    on_line = rows.y.ndim == 1 and kernel.theta_shape(rows.y) == ()
    return on_line and not kernel.discrete and is_additive(kernel, rows, problem.device)
