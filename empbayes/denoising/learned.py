"""Everything that `denoise` learns, and that new rows need. It holds no rows."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from empbayes import config
from empbayes.arrays import Array, as_floats
from empbayes.box import Box
from empbayes.dataset import Dataset
from empbayes.denoising.law import Updated
from empbayes.denoising.posterior import Posterior
from empbayes.denoising.race import Score
from empbayes.denoising.reading import Reader
from empbayes.denoising.signs import Signs
from empbayes.errors import InputError, unknown
from empbayes.prior import Prior
from empbayes.settings import Settings


@dataclass(frozen=True)
class Learned:
    reader: Reader
    prior: Prior
    choice: str
    null: Array | None  # what signs are taken against
    null_priors: tuple[Prior, ...] | None  # one for each coordinate; None if `prior` serves
    device: torch.device
    allows_null: bool  # whether theta may equal `null` exactly
    scores: tuple[Score, ...] = ()

    def posterior(self, data: Dataset) -> Posterior:
        law = Updated(self.prior, data, self.device)
        laws = [law]
        if self.null_priors is not None:
            laws = [
                Updated(p, part, self.device)
                for p, part in zip(self.null_priors, data.coordinates(), strict=True)
            ]
        return Posterior(
            self, data, law, None if self.null is None else Signs(laws, self.null, data.rows.weights)
        )


def read_null(null: Any, data: Dataset, box: Box, is_location: bool) -> tuple[Array | None, bool]:
    """The value that signs are taken against, if any, and whether theta may equal it exactly."""
    dimension = math.prod(data.theta_shape)
    if isinstance(null, str) and null not in ("auto", "empirical"):
        raise unknown("null", null, ["auto", "empirical"], "Give a number, None, or one of")
    if null is None or isinstance(null, str):
        zero = np.zeros(dimension)
        return (zero, null is not None) if is_location and box.holds(zero[None])[0] else (None, False)
    value = as_floats("null", null)
    if value.shape not in ((), (dimension,)) or not np.isfinite(value).all():
        raise InputError(
            f"null must be a number, or one for each of theta's {dimension} coordinates; got {null!r}."
        )
    value = value * np.ones(dimension)
    if not box.holds(value[None])[0]:
        raise InputError(f"null={null!r} is not a value that theta can take.")
    return value, True


def under(prior: Prior, y: Any, kernel: Any, null: Any, device: Any, columns: dict[str, Any]) -> Posterior:
    """Exact Bayes under a given prior."""
    if isinstance(null, str) and null == "empirical":
        raise InputError('null="empirical" is learned with the prior. Use eb.denoise without one.')
    reader = prior.reader
    if reader is None or kernel is not None:
        reader = Reader(config.part("kernel", kernel or prior.kernel or "normal"))
    data = reader.read(y, None, columns, ("kernel", "null", "device"))
    box = data.kernel.theta_box(math.prod(data.theta_shape))
    return given(prior, reader, data, box, null, torch.device(Settings(device=device).device))


def given(
    prior: Prior, reader: Reader, data: Dataset, box: Box, null: Any, device: torch.device
) -> Posterior:
    value, exact = read_null(null, data, box, bool(data.kernel.is_location or prior.is_location))
    return Learned(reader, prior, "as given", value, None, device, exact).posterior(data)
