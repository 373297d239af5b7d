"""The built-in kernels, atom strategies, objectives and prior families, registered as any plugin would be."""

import empbayes as eb
from empbayes_plugins.atoms.adaptive import Adaptive
from empbayes_plugins.atoms.exemplars import Exemplars
from empbayes_plugins.atoms.grid import Grid
from empbayes_plugins.atoms.ridgeline import Ridgeline
from empbayes_plugins.kernels.binomial import Binomial
from empbayes_plugins.kernels.chi_square import ChiSquare
from empbayes_plugins.kernels.laplace import Laplace
from empbayes_plugins.kernels.negative_binomial import NegativeBinomial
from empbayes_plugins.kernels.normal import Normal
from empbayes_plugins.kernels.normal_mean_variance import NormalMeanVariance
from empbayes_plugins.kernels.p_value import PValue
from empbayes_plugins.kernels.poisson import Poisson
from empbayes_plugins.kernels.student_t import StudentT
from empbayes_plugins.objectives.l2 import L2
from empbayes_plugins.objectives.likelihood import Likelihood
from empbayes_plugins.priors.auto import Auto
from empbayes_plugins.priors.clusters import Clusters
from empbayes_plugins.priors.deconvolution import Deconvolution
from empbayes_plugins.priors.discrete import Discrete
from empbayes_plugins.priors.mixtures import Mixtures
from empbayes_plugins.priors.normal import Factors, Isotropic, NormalFamily
from empbayes_plugins.priors.patterns import Patterns
from empbayes_plugins.priors.product import Product
from empbayes_plugins.priors.smooth import Smooth
from empbayes_plugins.priors.subspace import Subspace
from empbayes_plugins.priors.unimodal import Unimodal


@eb.hookimpl
def empbayes_kernels() -> dict[str, type[eb.Kernel]]:
    return {
        "normal": Normal,
        "student_t": StudentT,
        "laplace": Laplace,
        "poisson": Poisson,
        "binomial": Binomial,
        "negative_binomial": NegativeBinomial,
        "chi_square": ChiSquare,
        "normal_mean_variance": NormalMeanVariance,
        "p_value": PValue,
    }


@eb.hookimpl
def empbayes_atoms() -> dict[str, type[eb.AtomStrategy]]:
    return {"adaptive": Adaptive, "grid": Grid, "exemplars": Exemplars, "ridgeline": Ridgeline}


@eb.hookimpl
def empbayes_objectives() -> dict[str, type[eb.Objective]]:
    return {"likelihood": Likelihood, "l2": L2}


@eb.hookimpl
def empbayes_priors() -> dict[str, type[eb.PriorFamily]]:
    return {
        "auto": Auto,
        "mixtures": Mixtures,
        "smooth": Smooth,
        "unimodal": Unimodal,
        "normal": NormalFamily,
        "discrete": Discrete,
        "isotropic": Isotropic,
        "factors": Factors,
        "clusters": Clusters,
        "deconvolution": Deconvolution,
        "subspace": Subspace,
        "product": Product,
        "patterns": Patterns,
    }
