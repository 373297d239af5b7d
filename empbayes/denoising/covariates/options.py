"""What `covariates` and `use_noise` may be combined with, and what to say about their use."""

from typing import Any

import numpy as np

from empbayes import registry
from empbayes._base.errors import InputError
from empbayes.denoising.corrections.reading import Reader
from empbayes.kernels import NormalNoise
from empbayes.kernels.dataset import Dataset
from empbayes.numerics import Box
from empbayes.priors.trend import Trends


def noise_allowed(use_noise: Any, reader: Reader, data: Dataset, box: Box) -> bool | None:
    """Refuse what cannot be done. None leaves the noise level's use to the rows."""
    if not isinstance(use_noise, bool | np.bool_ | None):
        raise InputError(f"use_noise must be True, False or None; got {use_noise!r}.")
    asked = "covariates" if data.covariates else "use_noise=True" if use_noise else None
    if not isinstance(reader.kernel, NormalNoise):
        if asked:
            name = registry.name_of("kernel", reader.kernel)
            raise InputError(
                f'Kernel "{name}" does not take {asked}: only normal noise does. '
                "Denoise each group on its own, or give estimates with se."
            )
        return False
    if box.limits_anything:
        if asked:
            raise InputError(
                f"bounds and {asked} cannot be combined: a shifted prior would cross the bounds."
            )
        return False
    if reader.moderation is not None:
        if use_noise:
            raise InputError("use_noise=True takes known errors, not ones estimated on df. Leave out one.")
        return False
    return None if use_noise is None else bool(use_noise)


def remarks(trends: Trends | None, reader: Reader, data: Dataset, use_noise: bool | None) -> list[str]:
    """On side information that was not used, or should not have been."""
    found = []
    if data.covariates and not (trends and trends.uses_covariates):
        found.append("the covariates did not help, and are not used")
    if use_noise and not (trends and trends.uses_noise):
        found.append("the noise level does not vary enough to be used")
    if reader.origin is not None:
        effect = (
            "intervals that use the noise level are too narrow"
            if use_noise
            else "the noise level is not used"
        )
        found.append(f"the errors seem computed from y, so {effect}: {reader.origin.advice}")
    return found
