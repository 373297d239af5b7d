"""Atoms on the ridgeline manifold (Ray and Lindsay 2005), which holds every atom of the NPMLE.

Under normal noise it is the points (Σ a_i S_i⁻¹)⁻¹ Σ a_i S_i⁻¹ y_i for a in the simplex, and d + 1 rows at a
time are enough to reach all of it.
"""

import numpy as np
from scipy.spatial import KDTree

import empbayes as eb
from empbayes.data import Array
from empbayes.solver import check_candidates

POOL = 2000  # the rows that are combined


class Ridgeline(eb.AtomStrategy):
    """About `size` points: some rows, and random combinations of each with d of its neighbours."""

    def __init__(self, size: int = 1000) -> None:
        self.size = check_candidates(size, 4)

    def candidates(self, problem: eb.Problem) -> Array:
        rng, pool = problem.rng, problem.sample(POOL)
        rows = problem.centres[problem.sample(self.size // 4)]
        count, others = self.size - len(rows), problem.dimension
        reach = min(len(pool), 256)
        scaled = problem.centres[pool] / problem.unit
        nearest = KDTree(scaled).query(scaled, np.arange(1, reach + 1))[1]
        # Partners' ranks are uniform in their logarithm, so that both near and far rows are combined.
        first = rng.integers(len(pool), size=(count, 1))
        ranks = np.minimum(reach ** rng.random((count, others)), reach - 1).astype(int)
        groups = pool[np.concatenate([first, nearest[first, ranks]], axis=1)]
        points = problem.geometry.pooled(problem.rows, groups, rng.dirichlet(np.ones(others + 1), count))
        return np.unique(problem.box.clip(np.concatenate([rows, points])), axis=0)
