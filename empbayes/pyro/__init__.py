"""Learned priors as Pyro distributions. Importing this imports Pyro."""

from empbayes.pyro.distributions import Atoms, Smooth
from empbayes.pyro.latent_prior import sample_prior
from empbayes.pyro.marginal_distribution import Marginal
from empbayes.pyro.observing import marginal, observe

__all__ = ["Atoms", "Marginal", "Smooth", "marginal", "observe", "sample_prior"]
