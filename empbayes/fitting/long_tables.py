"""Fit a long table: learn the shared parameters, and then the prior at their values."""

import copy
import math
import time
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from empbayes import registry
from empbayes._base.errors import InputError
from empbayes._base.methods import smooth_ends
from empbayes._base.threads import single_threaded_libraries
from empbayes.fitting.profile import EXACT, Point, Profile
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.locating import located
from empbayes.kernels.quadrature import MAX_DIMENSION
from empbayes.kernels.units import Units
from empbayes.numerics import Box
from empbayes.priors import DiscretePrior
from empbayes.solver import Problem
from empbayes.solver.settings import MIN_TOL, Settings
from empbayes.solver.strategy import GivenAtoms
from empbayes.units.model import UnitModel
from empbayes.units.start import check_finite, started, with_units

if TYPE_CHECKING:
    from empbayes.fitting.model import MixingModel

SPANS = 4.0  # how far a profile is followed, in widths of the interval under a smooth prior


def _profile(model: MixingModel, box: Box) -> Profile:
    """The default backend searches, whichever then solves for the prior. A user's own atoms are kept."""
    settings, pinned = model.settings, isinstance(model.atoms, GivenAtoms)
    inner = model.from_config({"kernel": model.kernel, "atoms": model.atoms if pinned else "adaptive"})

    def solve(problem: Problem, init: DiscretePrior | None, nats: float) -> DiscretePrior:
        solver = copy.copy(inner)
        # The gap bounds what is lost, which near the optimum is more like its square.
        gap = max(
            min(math.sqrt(nats / problem.rows.weights.sum()) / 10, 1e-2) if nats > EXACT else 1e-6, MIN_TOL
        )
        solver.settings = Settings(tol=gap, max_iter=100)
        return solver.solve(problem, init).iterate.prior

    device, rng = torch.device(settings.device), np.random.default_rng(settings.seed)
    deadline = time.perf_counter() + (settings.max_seconds or math.inf)
    return Profile(solve, inner.objective, box, device, rng, pinned, deadline)


def learned(
    model: MixingModel, units: UnitModel, data: Dataset, box: Box
) -> tuple[UnitModel, Dataset, DiscretePrior | None]:
    """At the best shared parameters, with the prior that the search ended on."""
    if model.objective.is_quadratic:
        raise InputError(
            f'Objective "{registry.name_of("objective", model.objective)}" needs one density for all '
            'the rows, which units of their own sizes and designs do not have. Use "likelihood".'
        )
    settings, kernel, rows = model.settings, data.kernel, data.to_fit()
    device = torch.device(settings.device)
    assert isinstance(kernel, Units)
    with data.naming_rows():
        if not len(units.free):
            return units, with_units(data, kernel, located(kernel, rows, box, device)), None
        profile = _profile(model, box)
        start = started(units, kernel, rows, box, device, np.random.default_rng(settings.seed))
        best = profile.maximum(start)
        check_finite(units, start, best.found)
    return replace(units, free=best.kernel.free), with_units(data, best.kernel, best.rows), best.prior


def with_intervals(
    model: MixingModel, units: UnitModel, data: Dataset, prior: DiscretePrior, box: Box
) -> UnitModel:
    if not (size := len(units.free)):
        return units
    kernel, profile = data.kernel, _profile(model, box)
    assert isinstance(kernel, Units)
    with single_threaded_libraries(model.settings.threads, model.settings.device):
        best: Point = profile.ascended(
            kernel, data.to_fit(), DiscretePrior.on(prior.points, prior.weights), EXACT
        )
        if len(box.low) > MAX_DIMENSION or isinstance(model.atoms, GivenAtoms):
            return units.with_ends(profile.ends(best, np.full(size, np.inf)))
        # Atoms fit chance gaps between units, so for a unit's covariate the profile alone covered 70%.
        # Where each unit has an atom to itself, the profile is flat and says nothing.
        smooth = smooth_ends(units, data, box, model.settings)
        ends = profile.ends(best, SPANS * (smooth[1] - smooth[0]))
        ends = np.where(np.isinf(ends), units.free, ends)
        low, high = np.minimum(ends[0], smooth[0]), np.maximum(ends[1], smooth[1])
        ends = np.stack([low, high])
    return units.with_ends(ends)
