"""Atoms anywhere in parameter space, found by ascending the direction function from the rows."""

import numpy as np

import empbayes as eb
from empbayes.data import Array
from empbayes.kernels import Locates
from empbayes.solver import far_points, second_modes


class Adaptive(eb.AtomStrategy):
    """No grid. The search starts from one row in each occupied cell, a fraction of the noise wide."""

    free = True

    def candidates(self, problem: eb.Problem) -> Array:
        problem = problem.binned
        starts = problem.centres[problem.cells(0.4 if problem.dimension == 1 else 0.7)[0]]
        if isinstance(problem.kernel, Locates):
            return starts
        has_more = problem.dimension == 1 and not problem.kernel.log_concave
        return np.concatenate([starts, far_points(problem), *([second_modes(problem)] if has_more else [])])
