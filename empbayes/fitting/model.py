"""The abstract mixing model: everything around a solve, once for all backends."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from empbayes import registry
from empbayes._base.arrays import Array
from empbayes._base.errors import ConvergenceError, InputError
from empbayes._base.progress import GapBar
from empbayes._base.threads import single_threaded_libraries
from empbayes.fitting import config, long_tables
from empbayes.fitting.result import Fit, Outline
from empbayes.fitting.selecting import NOT_FOR_UNITS, selected
from empbayes.kernels import Kernel
from empbayes.kernels.block import is_impossible
from empbayes.kernels.building import as_kernel
from empbayes.kernels.dataset import Dataset, Layout, checked_rows
from empbayes.kernels.evaluator import KernelFault
from empbayes.kernels.selection.base import plain_kernel
from empbayes.priors import DiscretePrior
from empbayes.registry.kinds import Part
from empbayes.solver import Objective, Problem, State
from empbayes.solver.loop import Loop, Solved
from empbayes.solver.search.base import FixedSearch, Peaks, Search
from empbayes.solver.search.free import FreeSearch
from empbayes.solver.search.kinked import ZoomSearch
from empbayes.solver.search.stochastic import StochasticSearch
from empbayes.solver.settings import Settings
from empbayes.solver.setup import Setup
from empbayes.solver.strategy import AtomStrategy, GivenAtoms
from empbayes.streaming.arguments import source_of
from empbayes.streaming.first_pass import FirstPass
from empbayes.streaming.problem import StreamedProblem, naming_rows
from empbayes.streaming.source import Source
from empbayes.units.model import UnitModel, is_long

KEYWORDS = (*config.KEYS, "weights", "bounds", "progress", "data")
SUSPECT = -1e3  # a mean log-likelihood below this may hide an impossible row


class MixingModel(Part, ABC):
    """A kernel, an atom strategy and an objective. A backend is a subclass that says how to step.

    A backend's constructor takes its own options and nothing else; `from_config` supplies the parts.
    """

    part_kind = "backend"
    kernel: Kernel
    atoms: AtomStrategy
    objective: Objective
    settings: Settings

    objectives: tuple[str, ...] | None = None  # the names it solves; None for any
    takes_free_atoms = True
    takes_fixed_atoms = True
    default_atoms = "adaptive"
    default_max_iter = 1000
    bins_first = False  # whether to solve binned rows first, as a warm start
    default_tol = 1e-6  # a gap that the method can reach

    def first_prior(self, problem: Problem, search: Search) -> DiscretePrior:
        """Where to begin when the user gives no `init`."""
        return search.first_prior(problem)

    def start(self, problem: Problem, prior: DiscretePrior, candidates: Array) -> State:
        return State(prior)

    @abstractmethod
    def step(self, problem: Problem, state: Any, peaks: Peaks) -> State | None:
        """One iteration, or None if the method can do no more. `peaks` is from the last check."""

    def steps_per_check(self, iteration: int) -> int:
        """How many steps to take before the gap is measured again."""
        return 1

    @property
    def tol(self) -> float:
        return self.settings.tol or self.default_tol

    @property
    def streams(self) -> bool:
        """Whether the model needs only a few passes over the rows, so that they can be streamed."""
        return self.bins_first and not self.objective.is_quadratic

    @staticmethod
    def from_config(source: Mapping[str, Any] | str | os.PathLike[str], **overrides: Any) -> MixingModel:
        """The model that a TOML file or a dict describes. Keywords override its keys."""
        keys = config.read(source, overrides)
        backend = keys.get("backend", "newton")
        model: MixingModel = (
            copy.copy(backend) if isinstance(backend, MixingModel) else registry.build("backend", backend)
        )
        model.kernel = as_kernel(keys.get("kernel", "normal"))
        model.objective = registry.build("objective", keys.get("objective", "likelihood"))
        atoms = keys.get("atoms", model.default_atoms)
        named = isinstance(atoms, str | Mapping | type | AtomStrategy)
        model.atoms = registry.build("atoms", atoms) if named else GivenAtoms(atoms)
        model.settings = Settings(**{key: keys[key] for key in config.SETTINGS if key in keys})
        for name in {*model.kernel.column_names()} & {"y", *KEYWORDS}:
            raise InputError(f'The kernel has a column named "{name}", which is a keyword of fit. Rename it.')
        model._check_combination()
        return model

    @classmethod
    def takes(cls, objective: str, free: bool) -> bool:
        """Whether the backend solves that objective, on free or on fixed atoms."""
        known = cls.objectives is None or objective in cls.objectives
        return known and (cls.takes_free_atoms if free else cls.takes_fixed_atoms)

    def _check_combination(self) -> None:
        objective, free = registry.name_of("objective", self.objective), self.atoms.free
        if self.takes(objective, free):
            return
        installed: Mapping[str, Any] = registry.parts("backend")
        others = sorted(name for name, backend in installed.items() if backend.takes(objective, free))
        strategies: Mapping[str, Any] = registry.parts("atoms")
        atoms = sorted(name for name, part in strategies.items() if self.takes(objective, part.free))
        own = f"atoms {', '.join(atoms)}" if atoms else f"objective {', '.join(self.objectives or ())}"
        raise InputError(
            f'Backend "{registry.name_of("backend", self)}" cannot solve objective "{objective}" on '
            f"{'free' if free else 'fixed'} atoms. It takes {own}. Backends that can: {', '.join(others)}."
        )

    def fit(
        self,
        y: Any,
        *,
        weights: Any = None,
        bounds: Any = None,
        init: Fit | DiscretePrior | str | None = None,
        progress: bool = False,
        selection: Any = None,
        **columns: Any,
    ) -> Fit:
        """Learn the prior from the rows. `columns` describe their noise, as the kernel names them."""
        for key in columns.keys() & config.KEYS:
            raise InputError(f'"{key}" belongs to the model. Give it to from_config, not to its fit.')
        settings, arguments = self.settings, {"y": y, **columns, "weights": weights}
        if "selection" in self.kernel.column_names():
            arguments["selection"] = selection
        elif selection is not None:
            if is_long(self.kernel, y, arguments):
                raise InputError(NOT_FOR_UNITS)
            model = copy.copy(self)
            model.kernel = selected(
                self.kernel, selection, lambda: checked_rows(self.kernel, arguments, KEYWORDS)
            )
            return model.fit(y, weights=weights, bounds=bounds, init=init, progress=progress, **columns)
        device = torch.device(settings.device)
        setup = Setup(self.kernel, self.objective, self.atoms, bounds, device, settings.seed, KEYWORDS)
        long = is_long(self.kernel, y, arguments)
        source = None if long else source_of(arguments)
        if source is not None and not self.streams and not source.may_load:
            raise InputError(
                'Rows on a cluster need backend "newton" and objective "likelihood". For another, bring '
                "rows that fit into memory, as with .compute()."
            )
        with single_threaded_libraries(settings.threads, device):
            if long:
                fit, stopped_by_user = self._fit_long(arguments, setup, init, progress)
            elif source is not None and self.streams:
                fit, stopped_by_user = self._fit_streamed(source, setup, init, progress)
            else:
                fit, stopped_by_user = self._fit_in_memory(setup.check(arguments), setup, init, progress)
        if not fit.converged and not stopped_by_user:
            raise ConvergenceError(
                f'Backend "{registry.name_of("backend", self)}" stopped at a gap of {fit.gap:.2g}, above '
                f"tol={self.tol:g}. Try a larger tol, or another backend.",
                fit,
            )
        return fit

    def _fit_in_memory(self, data: Dataset, setup: Setup, init: object, progress: bool) -> tuple[Fit, bool]:
        with setup.problem(data, whole=True) as problem:
            if self.bins_first:
                problem.bin_twice()
            iterate, history, stopped_by_user = self.solve(problem, self._warm_start(init, problem), progress)
            mean = iterate.mean_log_likelihood
            if mean is None or mean < SUSPECT:
                mean = _mean_log_likelihood(iterate.prior, problem)
            weight = float(problem.rows.weights.sum())
        prior = self._shown(iterate.prior, data.theta_shape)
        outline = self._outline(int(data.fitted.sum()), weight, data.left_out(), data.layout)
        return Fit(prior, mean * weight, history, outline, self, data, problem.bounds), stopped_by_user

    def _fit_long(
        self, arguments: dict[str, Any], setup: Setup, init: object, progress: bool
    ) -> tuple[Fit, bool]:
        units, data = UnitModel.learn(
            self.kernel, arguments.pop("y"), arguments, (*KEYWORDS, "unit", "shared")
        )
        units, data, found = long_tables.learned(self, units, data, setup.box(data))
        # Another backend starts afresh, so that the prior is its own work.
        init = found if init is None and self.bins_first else init
        fit, stopped_by_user = self._fit_in_memory(data, setup, init, progress)
        prior = DiscretePrior(fit.prior.atoms, fit.prior.weights, units.observation)
        return replace(fit, prior=prior, unit_model=units), stopped_by_user

    def _fit_streamed(self, source: Source, setup: Setup, init: object, progress: bool) -> tuple[Fit, bool]:
        held = source.held()
        first_pass = FirstPass.take(held, setup)
        with naming_rows(held, setup), closing(StreamedProblem(held, setup, first_pass)) as problem:
            iterate, history, stopped_by_user = self.solve(problem, self._warm_start(init, problem), progress)
            passes = problem.passes
            if (mean := passes.mean(passes.log_marginal(iterate.prior))) < SUSPECT:
                passes.over_pieces(partial(_mean_log_likelihood, iterate.prior), sum)
        prior = self._shown(iterate.prior, first_pass.theta_shape)
        outline = self._outline(first_pass.rows, first_pass.weight, first_pass.left_out, first_pass.layout)
        return Fit(
            prior, mean * first_pass.weight, history, outline, self, source, first_pass.box
        ), stopped_by_user

    def _shown(self, prior: DiscretePrior, shape: tuple[int, ...]) -> DiscretePrior:
        """A solver's prior, in order and in theta's own shape."""
        order = np.lexsort(prior.points.T[::-1])
        return DiscretePrior(prior.points[order].reshape(-1, *shape), prior.weights[order], self.kernel)

    def _outline(self, rows: int, weight: float, left_out: Mapping[str, int], layout: Layout) -> Outline:
        parts = {
            "kernel": plain_kernel(self.kernel),
            "objective": self.objective,
            "backend": self,
            "atoms": self.atoms,
        }
        kernel, objective, backend, atoms = (registry.name_of(kind, part) for kind, part in parts.items())
        causes = tuple(f"{count:,} {cause}" for cause, count in left_out.items() if count)
        return Outline(kernel, objective, backend, atoms, self.tol, rows, weight, causes, layout)

    def solve(self, problem: Problem, init: DiscretePrior | None = None, progress: bool = False) -> Solved:
        """Run the loop on rows that are already checked."""
        with closing(GapBar(self.tol, progress)) as bar:
            loop = Loop(self, self._search(problem), bar)
            return Solved(loop.run(problem, init), tuple(loop.history), loop.stopped_by_user())

    def _search(self, problem: Problem) -> Search:
        candidates = self.atoms.candidates(problem)
        if not self.atoms.free:
            return FixedSearch(candidates, problem.unit)
        if problem.smooth:
            return FreeSearch(candidates, problem.rng)
        return ZoomSearch(candidates) if problem.dimension == 1 else StochasticSearch(candidates, problem.rng)

    def _warm_start(self, init: object, problem: Problem) -> DiscretePrior | None:
        init = self.settings.init if init is None else init
        if isinstance(init, str):
            return self._rough_fit(init, problem.binned)
        prior = init.prior if isinstance(init, Fit) else init
        if prior is None:
            return None
        if not isinstance(prior, DiscretePrior):
            raise InputError(f'init must be an earlier fit, its prior, or "l2"; got {type(init).__name__}.')
        if (given := prior.points.shape[1]) != problem.dimension:
            raise InputError(f"init has {given} coordinate(s), but theta has {problem.dimension}.")
        return prior

    def _rough_fit(self, objective: str, problem: Problem) -> DiscretePrior:
        """A warm start from a few steps of the default backend on another objective."""
        model = MixingModel.from_config({"kernel": problem.kernel, "objective": objective, "max_iter": 8})
        other = Problem(
            problem.kernel, model.objective, problem.rows, problem.box, problem.device, problem.rng
        )
        with closing(other):
            return model.solve(other).iterate.prior


def _mean_log_likelihood(prior: DiscretePrior, problem: Problem) -> float:
    passes = problem.passes
    log_marginal = passes.log_marginal(prior)
    mean = passes.mean(log_marginal)
    if mean < SUSPECT and not problem.objective.is_quadratic:
        for row in np.flatnonzero(is_impossible(passes.gather(log_marginal)))[:1]:
            fault = "is impossible at every atom"
            raise KernelFault(problem.rows.take(slice(row, row + 1)), fault, "Add atoms that can explain it.")
    return mean
