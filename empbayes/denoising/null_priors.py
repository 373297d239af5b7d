"""The conservative null priors behind a vector's sign figures, which are learned on first use."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch

from empbayes._base.arrays import Array
from empbayes._base.progress import Bar
from empbayes._base.threads import single_threaded_libraries
from empbayes.denoising.family import PriorFamily
from empbayes.denoising.work import Work
from empbayes.kernels.dataset import Dataset
from empbayes.numerics import Box
from empbayes.priors import Prior


@dataclass
class PendingNulls:
    """Holds the fitted rows until the null priors are learned, and then releases them."""

    source: tuple[PriorFamily, Dataset] | None
    box: Box
    null: Array
    is_location: bool
    device: torch.device
    threads: int | None
    seed: int
    learned: tuple[Prior, ...] = ()

    def priors(self) -> tuple[Prior, ...]:
        if (source := self.source) is not None:
            family, data = source
            with single_threaded_libraries(self.threads, self.device), closing(Bar(False, "")) as bar:
                work = Work(self.device, np.random.default_rng([self.seed, 2]), bar)
                parts = enumerate(data.coordinates())
                self.learned = tuple(self._one(family, part, axis, work) for axis, part in parts)
            self.source = None
        return self.learned

    def _one(self, family: PriorFamily, part: Dataset, axis: int, work: Work) -> Prior:
        with work.survey(part, self.null[[axis]], Box(self.box.low[[axis]], self.box.high[[axis]])) as survey:
            prior = family.learn_null(survey)
        return prior.learned_under(prior.kernel, None, self.is_location)
