"""`eb.fit`: the model, its configuration and its result."""

from empbayes.fitting.entry import fit as fit
from empbayes.fitting.model import MixingModel as MixingModel
from empbayes.fitting.result import Fit as Fit
