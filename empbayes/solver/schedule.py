"""The coarse-to-fine schedule: smaller problems that are solved in turn, each as the start of the next."""

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from empbayes.solver.problem import Problem
from empbayes.solver.search.base import BINNED_SHARE

# Under unequal noise, coarse bins are solved only to their own accuracy: on a line, and in more dimensions.
ROUGH = 1e-4, 0.1
PILOT_ROWS, PILOT_GAP = 10_000, 0.3  # a sample takes the place of bins for very many rows that have none


class Stage(NamedTuple):
    problem: Problem
    tol: float
    thorough: bool = False  # whether it ends with a full search


def stages(problem: Problem, tol: float, warm: bool) -> Iterator[Stage]:
    """The stages before the problem itself. A `warm` start skips the pilot sample, being better already."""
    if problem.binned is not problem:
        rough = ROUGH[problem.dimension > 1] if len(problem.widths) > 1 and problem.smooth else 0
        yield Stage(problem.binned, max(BINNED_SHARE * tol, rough), thorough=not rough)
        if problem.finely_binned is not None:
            yield Stage(problem.finely_binned, BINNED_SHARE * tol)
    elif not warm and len(problem.rows) > 10 * PILOT_ROWS:
        some = problem.rows.take(problem.rng.choice(len(problem.rows), PILOT_ROWS, replace=False))
        with closing(problem.on(some)) as pilot:
            yield Stage(pilot, PILOT_GAP)
