"""Nonparametric empirical Bayes. Names load on first use, so that importing the package is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from empbayes import metrics as metrics
    from empbayes import pyro as pyro
    from empbayes import saving as saving
    from empbayes import sklearn as sklearn
    from empbayes import testing as testing
    from empbayes._base.errors import ConvergenceError as ConvergenceError
    from empbayes._base.errors import InputError as InputError
    from empbayes.data import Array as Array
    from empbayes.data import Rows as Rows
    from empbayes.data import refuse as refuse
    from empbayes.data.standard_errors import standard_error as standard_error
    from empbayes.denoising import Posterior as Posterior
    from empbayes.denoising import PosteriorModel as PosteriorModel
    from empbayes.denoising import PriorFamily as PriorFamily
    from empbayes.denoising import Survey as Survey
    from empbayes.denoising import denoise as denoise
    from empbayes.denoising.groups import GroupedPosterior as GroupedPosterior
    from empbayes.denoising.population.figures import Estimate as Estimate
    from empbayes.denoising.population.figures import Population as Population
    from empbayes.fitting import Fit as Fit
    from empbayes.fitting import MixingModel as MixingModel
    from empbayes.fitting import fit as fit
    from empbayes.kernels import Kernel as Kernel
    from empbayes.kernels.selection.significance import Significance as Significance
    from empbayes.numerics import Slopes as Slopes
    from empbayes.numerics import minimise_on_simplex as minimise_on_simplex
    from empbayes.priors import ConditionalPrior as ConditionalPrior
    from empbayes.priors import DiscretePrior as DiscretePrior
    from empbayes.priors import FactorMixturePrior as FactorMixturePrior
    from empbayes.priors import NormalMixturePrior as NormalMixturePrior
    from empbayes.priors import Prior as Prior
    from empbayes.priors import ProductPrior as ProductPrior
    from empbayes.priors import ShiftedPrior as ShiftedPrior
    from empbayes.registry import register as register
    from empbayes.registry.hooks import hookimpl as hookimpl
    from empbayes.saving import load as load
    from empbayes.simulation import Simulation as Simulation
    from empbayes.simulation import simulate as simulate
    from empbayes.solver import AtomStrategy as AtomStrategy
    from empbayes.solver import Iterate as Iterate
    from empbayes.solver import Objective as Objective
    from empbayes.solver import Passes as Passes
    from empbayes.solver import Peaks as Peaks
    from empbayes.solver import PerRow as PerRow
    from empbayes.solver import Problem as Problem
    from empbayes.solver import State as State
    from empbayes.units.shared import Shared as Shared

_NAMES = {
    "_base.errors": "ConvergenceError InputError",
    "numerics": "Slopes minimise_on_simplex",
    "data": "Array Rows refuse",
    "registry": "register",
    "registry.hooks": "hookimpl",
    "kernels": "Kernel",
    "kernels.selection.significance": "Significance",
    "data.standard_errors": "standard_error",
    "denoising.groups": "GroupedPosterior",
    "denoising.population.figures": "Estimate Population",
    "priors": "Prior DiscretePrior NormalMixturePrior FactorMixturePrior ProductPrior "
    "ShiftedPrior ConditionalPrior",
    "units.shared": "Shared",
    "solver": "AtomStrategy Iterate Objective Passes Peaks PerRow Problem State",
    "fitting": "Fit MixingModel fit",
    "denoising": "Posterior PosteriorModel PriorFamily Survey denoise",
    "saving": "load",
    "simulation": "Simulation simulate",
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names.split()}
_MODULES = "metrics", "pyro", "saving", "sklearn", "testing"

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
