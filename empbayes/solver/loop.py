"""The one iteration loop. It owns the gap, the history, the limits and the progress bar."""

import math
import time
from typing import NamedTuple

from empbayes._base.progress import GapBar
from empbayes.priors import DiscretePrior
from empbayes.solver.method import Method
from empbayes.solver.objective import Iterate
from empbayes.solver.problem import Problem
from empbayes.solver.schedule import stages
from empbayes.solver.search.base import Search

NEAR = 1e-4  # a warm start with a gap this small skips the binned stages, which would make it worse


class Record(NamedTuple):
    """One check of the solver's progress. `rows` is smaller while it works on binned rows."""

    iteration: int
    seconds: float
    loss: float
    gap: float
    atoms: int
    rows: int


class Solved(NamedTuple):
    iterate: Iterate
    history: tuple[Record, ...]
    stopped_by_user: bool


class Loop:
    def __init__(self, model: Method, search: Search, bar: GapBar) -> None:
        self._model, self._search, self._bar = model, search, bar
        self._began = time.perf_counter()
        self._iteration = 0
        self.history: list[Record] = []

    def run(self, problem: Problem, init: DiscretePrior | None) -> Iterate:
        """Solve, and leave the result's gap on all the rows in the last record."""
        model, search = self._model, self._search
        prior = model.first_prior(problem.binned, search) if init is None else search.allowed(problem, init)
        warm = init is not None
        near = (
            warm
            and problem.binned is not problem
            and search.peaks(problem, problem.at(prior), NEAR, False).gap <= NEAR
        )
        for stage in stages(problem, model.tol, warm) if model.bins_first and not near else ():
            prior = self._solve(stage.problem, prior, stage.tol, stage.thorough).prior
        return self._solve(problem, prior, model.tol)

    def stopped_by_user(self) -> bool:
        """Whether a limit that the user set has been reached."""
        limits = self._model.settings
        if limits.max_iter is not None and self._iteration >= limits.max_iter:
            return True
        return time.perf_counter() - self._began >= (limits.max_seconds or math.inf)

    def _solve(self, problem: Problem, prior: DiscretePrior, tol: float, thorough: bool = True) -> Iterate:
        model = self._model
        limit = model.settings.max_iter if model.settings.max_iter is not None else model.default_max_iter
        state, stuck = model.start(problem, prior, self._search.candidates), False
        while True:
            iterate = problem.at(state.prior)
            last = stuck or self._iteration >= limit or self.stopped_by_user()
            search = self._search
            peaks = (
                search.peaks(problem, iterate, tol, last)
                if thorough
                else search.some_peaks(problem, iterate, model.tol)
            )
            self._record(problem, iterate, peaks.gap)
            if last or peaks.gap <= tol:
                return iterate
            for _ in range(min(model.steps_per_check(self._iteration), limit - self._iteration)):
                following = model.step(problem, state, peaks)
                stuck = following is None
                if following is None:
                    break
                state = following
                self._iteration += 1
                if self.stopped_by_user():
                    break

    def _record(self, problem: Problem, iterate: Iterate, gap: float) -> None:
        seconds = time.perf_counter() - self._began
        size = len(iterate.prior), problem.count
        self.history.append(Record(self._iteration, seconds, iterate.loss, gap, *size))
        self._bar.show(gap, len(iterate.prior))
