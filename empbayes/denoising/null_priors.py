"""The conservative null priors behind a vector's sign figures, which are learned on first use."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch

from empbayes._base.arrays import Array
from empbayes._base.progress import Bar
from empbayes._base.threads import single_threaded_libraries
from empbayes.denoising.family import PriorFamily
from empbayes.denoising.multivariate.survey import VectorSurvey, has_normal_vectors
from empbayes.denoising.multivariate.zeros import cautious_patterns
from empbayes.denoising.work import Work
from empbayes.kernels.dataset import Dataset
from empbayes.numerics import Box
from empbayes.priors import ConditionalPrior, Prior, ProductPrior


@dataclass
class PendingNulls:
    """Holds the fitted rows until the null priors are learned, and then releases them."""

    source: tuple[PriorFamily, Dataset, Prior] | None  # the last is the main prior
    box: Box
    null: Array
    is_location: bool
    device: torch.device
    threads: int | None
    seed: int
    learned: tuple[Prior, ...] = ()

    def priors(self) -> tuple[Prior, ...]:
        if (source := self.source) is not None:
            family, data, main = source
            with single_threaded_libraries(self.threads, self.device), closing(Bar(False, "")) as bar:
                work = Work(self.device, np.random.default_rng([self.seed, 2]), bar)
                self.learned = self._joint(data, main, work) or tuple(
                    self._one(family, part, axis, work) for axis, part in enumerate(data.coordinates())
                )
            self.source = None
        return self.learned

    def _joint(self, data: Dataset, main: Prior, work: Work) -> tuple[Prior, ...]:
        """One prior for all the coordinates, unless they were found or said to be independent."""
        base = main.base if isinstance(main, ConditionalPrior) else main
        with work.survey(data, self.null, self.box) as survey:
            if isinstance(base, ProductPrior) or not has_normal_vectors(survey):
                return ()
            prior = cautious_patterns(VectorSurvey.of(survey), main)
        return (prior.learned_under(prior.kernel, None, self.is_location),)

    def _one(self, family: PriorFamily, part: Dataset, axis: int, work: Work) -> Prior:
        with work.survey(part, self.null[[axis]], Box(self.box.low[[axis]], self.box.high[[axis]])) as survey:
            prior = family.learn_null(survey)
        return prior.learned_under(prior.kernel, None, self.is_location)
