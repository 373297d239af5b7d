"""Run a backend on every combination that it claims, beside the default solver."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from empbayes import registry
from empbayes._base.arrays import Array
from empbayes._base.errors import ConvergenceError
from empbayes.fitting import MixingModel
from empbayes.registry.options import options_of
from empbayes.testing.faults import blamed, require

ROWS = 100
REFERENCE_TOL = 1e-7
GRID_SIZES = {1: 40, 2: 8}


def check_backend(backend: Any) -> None:
    """Raise `AssertionError`, saying what is wrong, unless the backend solves all that it claims to.

    It is run on small weighted samples in one and two dimensions, for each installed objective that it
    takes, on free and on fixed atoms. It must reach its `default_tol`, come that close to the default
    solver's loss, and keep to the fixed atoms and the bounds.

    Parameters
    ----------
    backend : class, instance, name, or dict of `name` and options
        The backend to check.

    Examples
    --------
    >>> import empbayes as eb
    >>> eb.testing.check_backend("vem")
    """
    with blamed("Building the backend"):
        if isinstance(backend, type):
            backend = backend()
        model = backend if isinstance(backend, MixingModel) else registry.build("backend", backend)
    objectives = [name for name in _objectives() if model.takes(name, True) or model.takes(name, False)]
    require(
        objectives,
        "The backend takes no installed objective on any atoms. See its objectives, takes_free_atoms and "
        f"takes_fixed_atoms. Objectives: {', '.join(_objectives())}.",
    )
    with blamed("Naming the backend with no atoms", "Set default_atoms to a strategy that it takes."):
        MixingModel.from_config({"backend": model, "objective": objectives[0]})
    for objective in objectives:
        for dimension in GRID_SIZES:
            for free in (True, False):
                if model.takes(objective, free):
                    _check_fit(model, objective, dimension, free)


def _objectives() -> Iterator[str]:
    """Those that can be built from their name alone."""
    for name, part in registry.parts("objective").items():
        if all(option.default is not option.empty for option in options_of(part).values()):
            yield name


def _check_fit(backend: MixingModel, objective: str, dimension: int, free: bool) -> None:
    case = f'objective "{objective}" on {"free" if free else "fixed"} atoms in {dimension} dimension(s)'
    rows, grid = _sample(dimension)
    parts = {"objective": objective, "atoms": "adaptive" if free else grid}
    with blamed(f"The backend claims {case}, but the fit"):
        try:
            fit = MixingModel.from_config({"backend": backend, **parts}).fit(**rows)
        except ConvergenceError as error:
            fit = error.fit
    tol, points = fit.model.tol, fit.prior.points
    require(
        fit.converged,
        f"With {case}, the backend stopped at a gap of {fit.gap:.2g} after {fit.history[-1].iteration} "
        f"steps, above its default_tol of {tol:g}. Fix its step, or raise default_tol or default_max_iter.",
    )
    require(
        free or (points[:, None] == grid).all(axis=2).any(axis=1).all(),
        f"With {case}, the backend moved the atoms. Keep to the candidates, or clear takes_fixed_atoms.",
    )
    require(
        (points >= rows["bounds"][0]).all(),
        f"With {case}, the backend put an atom outside the bounds. Clip its moves with problem.box.clip.",
    )
    best = MixingModel.from_config({**parts, "tol": REFERENCE_TOL}).fit(**rows)
    require(
        fit.loss - best.loss <= tol + REFERENCE_TOL,
        f"With {case}, the backend reports a gap of {fit.gap:.2g}, but its loss is "
        f"{fit.loss - best.loss:.2g} above the default solver's optimum.",
    )


def _sample(dimension: int) -> tuple[dict[str, Any], Array]:
    """Arguments of `fit`, and a grid for them."""
    rng, shape = np.random.default_rng(dimension), (ROWS, dimension)
    se = rng.choice([0.7, 1, 1.4], shape)
    y = rng.choice([0, 0, 3], shape) + se * rng.normal(size=shape)
    axes = np.meshgrid(*[np.linspace(0, 5, GRID_SIZES[dimension])] * dimension)
    rows = {"y": y, "se": se, "weights": rng.integers(1, 4, ROWS), "bounds": (0, None)}
    return rows, np.stack(axes, axis=-1).reshape(-1, dimension)
