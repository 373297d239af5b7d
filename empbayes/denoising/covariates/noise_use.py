"""How far a prior may follow the noise level."""

from enum import Enum, auto


class NoiseUse(Enum):
    NEVER = auto()
    # Once covariates have predicted the estimated errors, what is left comes from the same replicates as y.
    # One stray replicate then moves y and its error together, which looks like a shift or a real effect.
    SCALE_ONLY = auto()  # and not in the prior behind sign figures
    TRIED = auto()  # each term is kept if it earns its evidence
    FORCED = auto()  # the location follows it whatever the evidence
