"""Nonparametric empirical Bayes. Names load on first use, so that importing the package is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from empbayes import metrics as metrics
    from empbayes import pyro as pyro
    from empbayes import saving as saving
    from empbayes import sklearn as sklearn
    from empbayes import testing as testing
    from empbayes.arrays import Array as Array
    from empbayes.arrays import refuse as refuse
    from empbayes.denoising.conditional.prior import ConditionalPrior as ConditionalPrior
    from empbayes.denoising.conditional.shifted import ShiftedPrior as ShiftedPrior
    from empbayes.denoising.entry import denoise as denoise
    from empbayes.denoising.family import PriorFamily as PriorFamily
    from empbayes.denoising.model import PosteriorModel as PosteriorModel
    from empbayes.denoising.normal_mixture import NormalMixturePrior as NormalMixturePrior
    from empbayes.denoising.posterior import Posterior as Posterior
    from empbayes.denoising.structured.factor_mixture import FactorMixturePrior as FactorMixturePrior
    from empbayes.denoising.structured.product import ProductPrior as ProductPrior
    from empbayes.denoising.survey import Survey as Survey
    from empbayes.errors import ConvergenceError as ConvergenceError
    from empbayes.errors import InputError as InputError
    from empbayes.fitting import fit as fit
    from empbayes.hooks import hookimpl as hookimpl
    from empbayes.kernel import Kernel as Kernel
    from empbayes.model import MixingModel as MixingModel
    from empbayes.model import State as State
    from empbayes.objective import Iterate as Iterate
    from empbayes.objective import Objective as Objective
    from empbayes.passes import Passes as Passes
    from empbayes.passes import PerRow as PerRow
    from empbayes.prior import DiscretePrior as DiscretePrior
    from empbayes.prior import Prior as Prior
    from empbayes.problem import Problem as Problem
    from empbayes.registry import register as register
    from empbayes.result import Fit as Fit
    from empbayes.rows import Rows as Rows
    from empbayes.saving import load as load
    from empbayes.search import Peaks as Peaks
    from empbayes.simplex import minimise_on_simplex as minimise_on_simplex
    from empbayes.simulation import Simulation as Simulation
    from empbayes.simulation import simulate as simulate
    from empbayes.slopes import Slopes as Slopes
    from empbayes.strategy import AtomStrategy as AtomStrategy

_HOMES = {
    "Array": "arrays",
    "AtomStrategy": "strategy",
    "ConditionalPrior": "denoising.conditional.prior",
    "ConvergenceError": "errors",
    "DiscretePrior": "prior",
    "Fit": "result",
    "InputError": "errors",
    "Iterate": "objective",
    "Kernel": "kernel",
    "MixingModel": "model",
    "Objective": "objective",
    "Passes": "passes",
    "Peaks": "search",
    "PerRow": "passes",
    "Problem": "problem",
    "Rows": "rows",
    "ShiftedPrior": "denoising.conditional.shifted",
    "Simulation": "simulation",
    "Slopes": "slopes",
    "State": "model",
    "denoise": "denoising.entry",
    "Posterior": "denoising.posterior",
    "PosteriorModel": "denoising.model",
    "PriorFamily": "denoising.family",
    "Survey": "denoising.survey",
    "NormalMixturePrior": "denoising.normal_mixture",
    "FactorMixturePrior": "denoising.structured.factor_mixture",
    "ProductPrior": "denoising.structured.product",
    "Prior": "prior",
    "fit": "fitting",
    "hookimpl": "hooks",
    "load": "saving",
    "minimise_on_simplex": "simplex",
    "refuse": "arrays",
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
