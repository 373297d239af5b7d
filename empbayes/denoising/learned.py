"""Everything that `denoise` learns and new rows need. After `settled`, it holds no rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from empbayes._base.arrays import Array, as_floats
from empbayes._base.errors import InputError, unknown
from empbayes.data.effects import Effects
from empbayes.data.frames import from_frame
from empbayes.denoising.corrections.reading import Reader
from empbayes.denoising.covariates.bands import Bands
from empbayes.denoising.cross_validation import Score
from empbayes.denoising.long_tables import added_covariances
from empbayes.denoising.null_priors import PendingNulls
from empbayes.denoising.posterior import Posterior
from empbayes.denoising.signs import Signs, sides_of_p_values
from empbayes.kernels.building import as_kernel
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.projected import Projected
from empbayes.kernels.selection.significance import Tested
from empbayes.numerics import Box
from empbayes.priors import ConditionalPrior, PatternPrior, Prior
from empbayes.priors.posteriors import Posteriors, UnderPrior
from empbayes.solver.settings import Settings
from empbayes.units.model import UnitModel


@dataclass(frozen=True)
class Learned:
    reader: Reader
    prior: Prior
    choice: str
    null: Array | None  # what signs are taken against
    nulls: tuple[Prior, ...] | PendingNulls | None  # joint, or by coordinate; None if `prior` serves
    device: torch.device
    allows_null: bool  # whether theta may equal `null` exactly
    scores: tuple[Score, ...] = ()
    bands: Bands | None = None  # more null priors, which only saved models have
    threads: int | None = None
    effects: Effects = field(default_factory=Effects)
    unit_model: UnitModel | None = None  # for a long table

    @property
    def null_priors(self) -> tuple[Prior, ...] | None:
        return self.nulls.priors() if isinstance(self.nulls, PendingNulls) else self.nulls

    @property
    def pending(self) -> bool:
        """Whether the null priors are yet to be learned."""
        return isinstance(self.nulls, PendingNulls) and not self.nulls.learned

    def settled(self) -> Learned:
        """A copy with the null priors learned, so that it no longer refers to the rows."""
        return replace(self, nulls=self.null_priors)

    def posterior(self, data: Dataset, own: Prior | None = None, own_null: Prior | None = None) -> Posterior:
        """The posteriors of some rows. The last two are the leave-one-out priors of the fitted rows."""
        prior = self.prior.for_data(data) if own is None else own
        added = added_covariances(self.unit_model, prior, data, self.device, self.threads)
        posteriors = UnderPrior(prior, data, self.device, self.threads, added)
        if self.null is None:
            return Posterior(self, data, posteriors, None)
        if self.nulls is None:
            return Posterior(self, data, posteriors, Signs([posteriors], self.null, data))
        # A null prior that ignores side information or other coordinates must not be surer than the main one.
        ignores = isinstance(self.prior, ConditionalPrior) and not (
            isinstance(self.nulls, tuple) and isinstance(self.nulls[0], ConditionalPrior)
        )
        # That of patterns is the main prior with more caution, so there it never is.
        differs = len(self.null) > 2 and not isinstance(self.prior, PatternPrior)
        others: list[Callable[[Array], Array]] = [posteriors.sides] if ignores or differs else []
        if isinstance(data.kernel, Tested) and not self.null.any():
            others.append(partial(sides_of_p_values, posteriors))
        if self.bands is not None:
            others.append(partial(self.bands.sides, data, self.device, self.threads))
        return Posterior(
            self,
            data,
            posteriors,
            Signs(partial(self._null_posteriors, data, own_null), self.null, data, others),
        )

    def _null_posteriors(self, data: Dataset, own: Prior | None) -> list[Posteriors]:
        priors = self.null_priors or ()
        pairs = zip(priors, data.coordinates() if len(priors) > 1 else [data], strict=True)
        return [
            UnderPrior(prior.for_data(part) if own is None else own, part, self.device, self.threads)
            for prior, part in pairs
        ]


def read_null(
    null: Any, data: Dataset, box: Box, is_location: bool, reader: Reader
) -> tuple[Array | None, bool]:
    """The value that signs are taken against, if any, and whether theta may equal it exactly."""
    dimension = math.prod(data.theta_shape)
    is_mixed = isinstance(
        data.kernel, Projected
    )  # then no value of y shows one coordinate to be exactly null
    if isinstance(null, str) and null not in ("auto", "empirical"):
        raise unknown("null", null, ["auto", "empirical"], "Give a number, None, or one of")
    if null is None or isinstance(null, str):
        zero = np.zeros(dimension)
        if reader.counts is not None:  # signs as for any estimate with an error, but a count has no null
            return zero, False
        if (own := data.kernel.null) is not None and box.holds(zero[None] + own)[0]:
            return zero + own, null is not None
        if (is_location or is_mixed) and box.holds(zero[None])[0]:
            return zero, null is not None and not is_mixed
        return None, False
    value = as_floats("null", null)
    if value.shape not in ((), (dimension,)) or not np.isfinite(value).all():
        raise InputError(
            f"null must be a number, or one for each of theta's {dimension} coordinates; got {null!r}."
        )
    value = value * np.ones(dimension)
    if not box.holds(value[None])[0]:
        raise InputError(f"null={null!r} is not a value that theta can take.")
    return value, not is_mixed


def under(prior: Prior, y: Any, kernel: Any, null: Any, device: Any, columns: dict[str, Any]) -> Posterior:
    """Exact Bayes under a given prior."""
    if isinstance(null, str) and null == "empirical":
        raise InputError('null="empirical" is learned with the prior. Use eb.denoise without one.')
    (y, columns), reader = from_frame(y, columns), prior.reader
    if reader is None or kernel is not None:
        reader = Reader(as_kernel(kernel or prior.kernel or "normal"))
    data = reader.read(y, None, columns, ("kernel", "null", "device", "covariates"))
    box = data.kernel.theta_box(math.prod(data.theta_shape))
    return given(prior, reader, data, box, null, Settings(device=device))


def given(
    prior: Prior,
    reader: Reader,
    data: Dataset,
    box: Box,
    null: Any,
    settings: Settings,
    units: UnitModel | None = None,
) -> Posterior:
    value, exact = read_null(null, data, box, bool(data.kernel.is_location or prior.is_location), reader)
    device = torch.device(settings.device)
    learned = Learned(
        reader, prior, "as given", value, None, device, exact, threads=settings.threads, unit_model=units
    )
    return learned.posterior(data)
