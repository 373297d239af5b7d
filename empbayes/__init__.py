"""Nonparametric empirical Bayes. Names load on first use, so that importing the package is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from empbayes import metrics as metrics
    from empbayes import pyro as pyro
    from empbayes import saving as saving
    from empbayes import sklearn as sklearn
    from empbayes import testing as testing
    from empbayes._base.arrays import Array as Array
    from empbayes._base.arrays import refuse as refuse
    from empbayes._base.errors import ConvergenceError as ConvergenceError
    from empbayes._base.errors import InputError as InputError
    from empbayes.data.rows import Rows as Rows
    from empbayes.denoising.entry import denoise as denoise
    from empbayes.denoising.family import PriorFamily as PriorFamily
    from empbayes.denoising.model import PosteriorModel as PosteriorModel
    from empbayes.denoising.posterior import Posterior as Posterior
    from empbayes.denoising.survey import Survey as Survey
    from empbayes.fitting.entry import fit as fit
    from empbayes.fitting.model import MixingModel as MixingModel
    from empbayes.fitting.result import Fit as Fit
    from empbayes.kernels.base import Kernel as Kernel
    from empbayes.numerics.simplex import minimise_on_simplex as minimise_on_simplex
    from empbayes.numerics.slopes import Slopes as Slopes
    from empbayes.priors.base import Prior as Prior
    from empbayes.priors.conditional import ConditionalPrior as ConditionalPrior
    from empbayes.priors.discrete import DiscretePrior as DiscretePrior
    from empbayes.priors.factor_mixture import FactorMixturePrior as FactorMixturePrior
    from empbayes.priors.normal_mixture import NormalMixturePrior as NormalMixturePrior
    from empbayes.priors.product import ProductPrior as ProductPrior
    from empbayes.priors.shifted import ShiftedPrior as ShiftedPrior
    from empbayes.registry import register as register
    from empbayes.registry.hooks import hookimpl as hookimpl
    from empbayes.saving import load as load
    from empbayes.simulation import Simulation as Simulation
    from empbayes.simulation import simulate as simulate
    from empbayes.solver.method import State as State
    from empbayes.solver.objective import Iterate as Iterate
    from empbayes.solver.objective import Objective as Objective
    from empbayes.solver.passes import Passes as Passes
    from empbayes.solver.passes import PerRow as PerRow
    from empbayes.solver.problem import Problem as Problem
    from empbayes.solver.search.base import Peaks as Peaks
    from empbayes.solver.strategy import AtomStrategy as AtomStrategy

_HOMES = {
    "Array": "_base.arrays",
    "AtomStrategy": "solver.strategy",
    "ConditionalPrior": "priors.conditional",
    "ConvergenceError": "_base.errors",
    "DiscretePrior": "priors.discrete",
    "Fit": "fitting.result",
    "InputError": "_base.errors",
    "Iterate": "solver.objective",
    "Kernel": "kernels.base",
    "MixingModel": "fitting.model",
    "Objective": "solver.objective",
    "Passes": "solver.passes",
    "Peaks": "solver.search.base",
    "PerRow": "solver.passes",
    "Problem": "solver.problem",
    "Rows": "data.rows",
    "ShiftedPrior": "priors.shifted",
    "Simulation": "simulation",
    "Slopes": "numerics.slopes",
    "State": "solver.method",
    "denoise": "denoising.entry",
    "Posterior": "denoising.posterior",
    "PosteriorModel": "denoising.model",
    "PriorFamily": "denoising.family",
    "Survey": "denoising.survey",
    "NormalMixturePrior": "priors.normal_mixture",
    "FactorMixturePrior": "priors.factor_mixture",
    "ProductPrior": "priors.product",
    "Prior": "priors.base",
    "fit": "fitting.entry",
    "hookimpl": "registry.hooks",
    "load": "saving",
    "minimise_on_simplex": "numerics.simplex",
    "refuse": "_base.arrays",
    "register": "registry",
    "simulate": "simulation",
}
_MODULES = ("metrics", "pyro", "saving", "sklearn", "testing")

if not TYPE_CHECKING:
    __all__ = sorted({*_HOMES, *_MODULES} - {"sklearn"})  # an extra must not break `import *`

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return import_module(f"empbayes.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'empbayes' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"empbayes.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
