"""From the arguments of a call to their checked rows, and to the ordinary problem on them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from empbayes.data import Accuracy, compress
from empbayes.data.collapsing import collapsed
from empbayes.kernels import Kernel
from empbayes.kernels.capabilities import known_locations
from empbayes.kernels.dataset import Dataset, checked_rows
from empbayes.numerics import Box
from empbayes.numerics.box import inset
from empbayes.solver.objective import Objective
from empbayes.solver.problem import Problem
from empbayes.solver.strategy import AtomStrategy


@dataclass(frozen=True)
class Setup:
    """Everything but the rows that a `Problem` needs. It is small, so each Dask task carries a copy."""

    kernel: Kernel
    objective: Objective
    atoms: AtomStrategy
    bounds: Any
    device: torch.device
    seed: int
    keywords: tuple[str, ...]

    def check(self, arguments: Mapping[str, Any]) -> Dataset:
        return checked_rows(self.kernel, arguments, self.keywords)

    def box(self, data: Dataset) -> Box:
        box = data.box(self.bounds)
        if known_locations(data.kernel, replace(data.rows.take(slice(1)), located=None)) is not None:
            return box
        if len(box.low) > 1 and self.atoms.free:
            # A density may be undefined in a corner, as where two rates meet, so atoms stay just inside.
            return inset(box, np.nan_to_num(1e-9 * (box.high - box.low), posinf=0))
        return self.atoms.reach(box)

    @contextmanager
    def problem(self, data: Dataset, whole: bool = False) -> Iterator[Problem]:
        """Build the problem. Only the `whole` data, not a piece, is checked for having enough to fit."""
        rows = data.to_fit() if whole else collapsed(data.select(data.fitted))
        count = len(rows)
        # Rows are not compressed under fixed atoms, which may be the rows themselves.
        if self.atoms.free and not self.objective.is_quadratic:
            rows = compress(rows, Accuracy.EXACT, data.kernel) or rows
        rng = np.random.default_rng(self.seed)
        with data.naming_rows():
            problem = Problem(data.kernel, self.objective, rows, self.box(data), self.device, rng)
            problem.count = count
            try:
                yield problem
            finally:
                problem.close()
