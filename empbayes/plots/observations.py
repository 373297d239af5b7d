"""The observations of a long table's units, and what else the fitted model could have given."""

import numpy as np
import torch

from empbayes._base.arrays import Array, Index
from empbayes.data.labels import Labels
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.linear_predictor import DESIGN, OFFSET
from empbayes.kernels.regression import FIXED, RegressionUnits
from empbayes.kernels.units import Units
from empbayes.plots.replicas import observed, replicas, simulated

LARGEST_PREDICTOR = 30.0  # a log rate or logit beyond this is off any plot, and would overflow a sampler


class Observations:
    """At most `most` observations, drawn evenly from those of the given units."""

    def __init__(self, kernel: Units, units: Index, most: int, rng: np.random.Generator) -> None:
        counts = np.diff(kernel.edges)[units]
        ends = counts.cumsum()
        places = rng.choice(int(ends[-1]), min(most, int(ends[-1])), replace=False)
        self._kernel, self._owners = kernel, np.searchsorted(ends, places, "right")
        self._rows = kernel.observations.take(places + (kernel.edges[units + 1] - ends)[self._owners])
        self._plain = None  # the rows as an ordinary table, where nothing is shared
        if not isinstance(kernel, RegressionUnits) and not len(kernel.free):
            shape = kernel.kernel.theta_shape(self._rows.y)
            self._plain = Dataset(kernel.kernel, self._rows, shape, np.ones(len(places), bool), Labels())
        self.y = observed(self._plain) if self._plain else self._rows.y.reshape(len(places), -1)

    def replicas(self, draws: Array, copies: int, rng: np.random.Generator) -> Array:
        """New values of y, (observations × copies, its coordinates), from the units' (units, draws, d)."""
        kernel, rows = self._kernel, self._rows
        theta = draws[self._owners[:, None], rng.integers(draws.shape[1], size=(len(rows), copies))]
        if self._plain:
            return replicas(self._plain, theta, rng).reshape(-1, self.y.shape[1])
        own, columns, free = kernel.kernel, dict(rows.columns), np.asarray(kernel.free)
        theta = theta.reshape(len(rows), copies, *own.theta_shape(rows.y))
        if isinstance(kernel, RegressionUnits):
            fixed, design, link = columns.pop(FIXED), columns.pop(DESIGN, None), kernel.kernel.link
            coefficients, free = np.split(free, [fixed.shape[1]])
            shift = (fixed @ coefficients + columns.pop(OFFSET, 0))[:, None]
            u = kernel.kernel.predictor(theta, None if design is None else design[:, None], shift)
            u = u if link.is_identity else u.clip(-LARGEST_PREDICTOR, LARGEST_PREDICTOR)
            own, theta = kernel.kernel.kernel, link.along(0, torch.tensor(u)).numpy()
        shared = {name: v.numpy() for name, v in kernel.shared.keywords(torch.tensor(free)).items()}
        return simulated(own, rows.y, theta, columns, shared, rng).reshape(-1, self.y.shape[1])
