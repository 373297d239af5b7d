"""Distributions of theta, and their posteriors."""

from empbayes.priors.base import Prior as Prior
from empbayes.priors.conditional import ConditionalPrior as ConditionalPrior
from empbayes.priors.discrete import DiscretePrior as DiscretePrior
from empbayes.priors.factor_mixture import FactorMixturePrior as FactorMixturePrior
from empbayes.priors.factor_mixture import FactorNormal as FactorNormal
from empbayes.priors.normal_mixture import NormalMixturePrior as NormalMixturePrior
from empbayes.priors.patterns import NO_EFFECT as NO_EFFECT
from empbayes.priors.patterns import OUTLIERS as OUTLIERS
from empbayes.priors.patterns import PatternPrior as PatternPrior
from empbayes.priors.product import ProductPrior as ProductPrior
from empbayes.priors.shifted import ShiftedPrior as ShiftedPrior
