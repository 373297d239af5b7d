"""Atoms on the rows themselves (Lashkari and Golland 2007)."""

import empbayes as eb
from empbayes.data import Array
from empbayes.solver import check_candidates


class Exemplars(eb.AtomStrategy):
    """The distinct rows or, if there are more than `size`, a sample that still covers the remote ones."""

    def __init__(self, size: int = 1000) -> None:
        self.size = check_candidates(size, 1)

    def candidates(self, problem: eb.Problem) -> Array:
        return problem.centres[problem.sample(self.size)]
