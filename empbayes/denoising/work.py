"""What every step of learning a prior shares."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np
import torch

from empbayes import registry
from empbayes._base.arrays import Array
from empbayes._base.progress import Bar
from empbayes.denoising.survey import Survey
from empbayes.kernels.dataset import Dataset
from empbayes.numerics import Box
from empbayes.solver import Problem


class Work(NamedTuple):
    device: torch.device
    rng: np.random.Generator
    bar: Bar

    @contextmanager
    def problem(self, data: Dataset, box: Box) -> Iterator[Problem]:
        likelihood = registry.build("objective", "likelihood")
        with (
            data.naming_rows(),
            closing(Problem(data.kernel, likelihood, data.to_fit(), box, self.device, self.rng)) as problem,
        ):
            yield problem

    @contextmanager
    def survey(self, data: Dataset, null: Array | None, box: Box | None = None) -> Iterator[Survey]:
        with self.problem(data, box or data.kernel.theta_box(math.prod(data.theta_shape))) as problem:
            yield Survey(problem, data.theta_shape, null, self.bar, data.theta_names)
