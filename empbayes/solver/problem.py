"""One set of rows, with everything that a solver may ask of them."""

from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np
import torch

from empbayes._base.arrays import Array, Index
from empbayes.data import Accuracy, compress
from empbayes.data.rows import Rows, joined
from empbayes.data.sampling import weighted_order
from empbayes.kernels import Kernel
from empbayes.kernels.capabilities import geometry_of
from empbayes.kernels.locating import located
from empbayes.numerics import Box
from empbayes.numerics.cells import cell_coordinates, cell_labels, distinct_labels, one_of_each, typical
from empbayes.priors import DiscretePrior
from empbayes.solver.block_passes import BlockPasses
from empbayes.solver.objective import Iterate, Objective
from empbayes.solver.passes import Passes
from empbayes.solver.probing import has_gradients, is_smooth


class Problem:
    is_compressed = False
    has_sketch = True  # whether fewer rows may supply curvature and a first search
    finely_binned: Problem | None = None  # the same problem on bins finer than those of `binned`
    _apart: Problem | None = None

    def __init__(
        self,
        kernel: Kernel,
        objective: Objective,
        rows: Rows,
        box: Box,
        device: torch.device,
        rng: np.random.Generator,
    ) -> None:
        rows, self.geometry = located(kernel, rows, box, device), geometry_of(kernel)
        self.kernel, self.objective, self.rows = kernel, objective, rows
        self.device, self.rng = device, rng
        self.count = len(rows)  # the rows that the passes represent exactly, which may be more than are held
        centres, self.widths = rows.centres, rows.widths
        self.centres = self.geometry.confine(rows, centres, box)
        self.dimension = centres.shape[1]
        self.unit = typical(self.widths)
        self.bounds = box  # the user's; the objective may keep its own atoms closer
        self.box = objective.limits(box, self.centres, self.unit)

    @cached_property
    def smooth(self) -> bool:
        """Whether the likelihood has the derivatives that Newton's method needs."""
        return is_smooth(self) if self.kernel.smooth is None else self.kernel.smooth

    @cached_property
    def movable(self) -> bool:
        """Whether Newton's method should move the atoms.

        In several dimensions it helps even between kinks.
        """
        return self.smooth or (self.dimension > 1 and has_gradients(self))

    @cached_property
    def passes(self) -> Passes:
        return BlockPasses(self.kernel, self.rows, self.device, self.is_compressed)

    @cached_property
    def at(self) -> Callable[[DiscretePrior], Iterate]:
        """The objective at a prior. The last few are remembered, so the loop and a solver share them."""
        return lru_cache(maxsize=4)(self.objective.bind(self))

    @cached_property
    def binned(self) -> Problem:
        """The same problem on far fewer rows; itself if the kernel cannot bin them."""
        rows = self._compressed(self.rows) if len(self.rows) >= self.objective.fewest_to_bin else None
        return self if rows is None else self.on(rows)

    def _compressed(self, rows: Rows) -> Rows | None:
        return compress(rows, Accuracy.COARSE, self.kernel)

    def bin_twice(self) -> None:
        """For a solver that ends on these rows: find fine bins, and make `binned` from those."""
        if (rows := compress(self.rows, Accuracy.FINE, self.kernel)) is None:
            return
        fine = self.on(rows)
        if (coarse := self._compressed(fine.rows)) is not None:
            self.finely_binned = fine
            self.binned = fine.binned = self.on(coarse)

    def binned_apart(self, singles: Callable[[], Index]) -> Problem:
        """Like `binned`, but some rows stay as they are. They are chosen once, on the first call."""
        if self._apart is None:
            alone = np.zeros(len(self.rows), bool)
            alone[singles()] = True
            bins = self._compressed(self.rows.take(~alone)) if alone.any() else None
            self._apart = self.binned if bins is None else self.on(joined([bins, self.rows.take(alone)]))
        return self._apart

    @cached_property
    def draws(self) -> Array:
        """A uniform number for each row."""
        return self.rng.random(len(self.rows))

    def on(self, rows: Rows) -> Problem:
        """The same problem on bins or a sample of these rows."""
        problem = Problem(self.kernel, self.objective, rows, self.box, self.device, self.rng)
        problem.binned, problem.box, problem.smooth = problem, self.box, self.smooth
        problem.is_compressed = True
        return problem

    def cells(self, size: float) -> tuple[Index, Array]:
        """One row from each occupied cell of `size` noise widths, and the weight in that cell."""
        labels = cell_labels(cell_coordinates(self.centres, self.widths, self.unit, size))
        return one_of_each(labels), np.bincount(labels, self.rows.weights).astype(np.float64)

    def sample(self, count: int) -> Index:
        """At most `count` rows with distinct centres. Up to half cover the cells; the rest are random."""
        distinct = one_of_each(distinct_labels(self.centres))
        if len(distinct) <= count:
            return distinct
        size = 1.0
        while len(covering := self.cells(size)[0]) > max(count // 2, 1) and size < 1e3:
            size *= 1.5
        drawn = weighted_order(self.rows.weights, self.rng)
        rows = np.concatenate([covering if size < 1e3 else covering[:0], drawn])
        return rows[np.sort(np.unique(distinct_labels(self.centres[rows]), return_index=True)[1])[:count]]

    def close(self) -> None:
        """Free the blocks now. The caches refer back to the problem, so they would wait for the collector."""
        if self.__dict__.get("binned", self) is not self:
            self.binned.close()
        for smaller in filter(None, (self.finely_binned, self._apart)):
            smaller.close()
        for name in ("passes", "at", "binned", "finely_binned", "_apart"):
            self.__dict__.pop(name, None)
