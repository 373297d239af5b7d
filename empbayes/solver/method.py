"""What the loop needs of a backend."""

from typing import Any, Protocol

from empbayes._base.arrays import Array
from empbayes.priors import DiscretePrior
from empbayes.solver.problem import Problem
from empbayes.solver.search.base import Peaks, Search
from empbayes.solver.settings import Settings


class State:
    """What a solver carries from step to step. A backend that needs more than the prior subclasses it."""

    def __init__(self, prior: DiscretePrior) -> None:
        self._prior = prior

    @property
    def prior(self) -> DiscretePrior:
        return self._prior


class Method(Protocol):
    """`MixingModel` says what each of these means."""

    settings: Settings
    bins_first: bool
    default_max_iter: int

    @property
    def tol(self) -> float: ...

    def first_prior(self, problem: Problem, search: Search) -> DiscretePrior: ...

    def start(self, problem: Problem, prior: DiscretePrior, candidates: Array) -> State: ...

    def step(self, problem: Problem, state: Any, peaks: Peaks) -> State | None: ...

    def steps_per_check(self, iteration: int) -> int: ...
