"""What a table of counts truncated at zero says about the species, or words, that were never seen."""

import math

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import check_number
from empbayes._base.errors import InputError
from empbayes.data.collapsing import collapsed
from empbayes.kernels import CountKernel
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.evaluator import TINY
from empbayes.priors import DiscretePrior


class Sightings:
    """Sums over the observed rows, with each term averaged over their fitted prior."""

    def __init__(self, data: Dataset, prior: DiscretePrior) -> None:
        kernel = data.kernel
        if not isinstance(kernel, CountKernel) or not kernel.truncated:
            raise InputError(
                'This needs one column of counts and a kernel like {"name": "poisson", "truncated": True}.'
            )
        rows = collapsed(data.select(data.fitted))
        self._kernel, self._weights = kernel, torch.tensor(rows.weights)
        self._columns = {name: torch.tensor(values)[:, None] for name, values in rows.columns.items()}
        self._theta = torch.tensor(np.clip(prior.atoms, TINY, np.nextafter(kernel.theta_box(1).high, 0)))[
            None
        ]
        self._shares = torch.tensor(prior.weights)

    def _total(self, per_row: Tensor) -> float:
        return float((self._weights * per_row).sum())

    def unseen(self) -> float:
        """Chao's (1987) bound on the fitted frequencies. By Cauchy–Schwarz it holds for every mixture."""
        kernel, columns = self._kernel, self._columns
        once, twice = (
            kernel.log_prob(self._theta.new_full((1, 1), y), self._theta, **columns).exp() @ self._shares
            for y in (1, 2)
        )
        trials = columns[kernel.effort][:, 0] if math.isfinite(kernel.theta_box(1).high[0]) else math.inf
        if not (self._total(twice) > 1e-50):
            singles = self._total(once)  # with no second sighting, the bound's usual finite form
            return singles * (singles - 1) / 2
        return self._total((once**2 / (2 * twice) * (1 - 1 / trials)).nan_to_num(0, 0))

    def new_species(self, effort: float) -> float:
        check_number("effort", effort, lambda v: 0 <= v < math.inf, "a number, zero or more")
        kernel, columns = self._kernel, self._columns
        now = kernel.log_zero(self._theta, **columns)
        later = kernel.log_zero(
            self._theta, **columns | {kernel.effort: columns[kernel.effort] * (1 + effort)}
        )
        return self._total((now.exp() * (later - now).expm1() / now.expm1()) @ self._shares)
