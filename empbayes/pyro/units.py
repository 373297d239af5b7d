"""The distribution of all the observations in a long table, with each unit's theta summed out."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import constraints

from empbayes._base.arrays import refuse
from empbayes._base.errors import InputError, unknown
from empbayes.kernels import Kernel, Likelihood, NormalLikelihood, NormalNoise
from empbayes.kernels.general import as_arrays, likelihood_of_tensors
from empbayes.kernels.linear_predictor import DESIGN, OFFSET, LinearPredictor
from empbayes.kernels.summed import Summed
from empbayes.numerics import Link
from empbayes.priors import Prior
from empbayes.pyro.base import Placed, broadcast, generator, prior_draws
from empbayes.units.table import unit_codes

SHIFT = "shift"


class UnitsMarginal(Placed):
    """One event holds every observation.

    Axes of the shift or a column before the observations' are batch axes.
    """

    def __init__(
        self,
        prior: Prior,
        kernel: Kernel,
        unit: Any,
        columns: Mapping[str, Any],
        event_shape: tuple[int, ...],
        column_dims: Mapping[str, int],
        dtype: torch.dtype | None,
        device: Any,
    ) -> None:
        self._owners, labels = unit_codes(unit, len(unit))
        if labels.dtype.kind in "iu" and labels.min() == 0 and labels.max() == len(labels) - 1:
            self._owners = labels.to_numpy()[self._owners]  # an index keeps its own order
        super().__init__((len(unit), *event_shape), dtype, device)
        self._prior, self._kernel, self._count = prior, kernel, len(labels)
        if prior.rows not in (1, self._count):
            raise InputError(
                f"This prior was given {prior.rows:,} rows, but there are {self._count:,} units."
            )
        names = [*kernel.column_names(), SHIFT]
        for name in columns:
            if name not in names and not kernel.takes_any_column():
                raise unknown("argument", name, [*names, "kernel", "unit"], "Arguments")
        is_linear = isinstance(kernel, LinearPredictor)
        dims = {DESIGN: len(prior.shape), SHIFT: 0 if is_linear else len(prior.shape)} | {**column_dims}
        self._columns = {
            name: self._column(name, v, dims.get(name, len(event_shape))) for name, v in columns.items()
        }
        self._batch_shape = self._own_shape = torch.Size(
            broadcast(*(shape for _, shape in self._columns.values()))
        )
        self.requires_grad = prior.requires_grad or any(v.requires_grad for v, _ in self._columns.values())

    def _column(self, name: str, given: Any, dims: int) -> tuple[Tensor, torch.Size]:
        """A number, or a tensor with an axis for the observations; and its batch shape."""
        values, rows = self.as_tensor(name, given), self.event_shape[0]
        if not values.ndim:
            return values, torch.Size()
        values = values[(None,) * max(dims + 1 - values.ndim, 0)]
        if values.shape[axis := values.ndim - dims - 1] not in (1, rows):
            raise InputError(f"{name} has shape {tuple(values.shape)}, but unit has {rows:,} observations.")
        return values.expand(*values.shape[:axis], rows, *values.shape[axis + 1 :]), values.shape[:axis]

    @property
    def support(self) -> Any:
        kinds: Any = constraints
        return kinds.dependent(is_discrete=bool(self._kernel.discrete), event_dim=len(self.event_shape))

    def _each(self, shape: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], dict[str, Tensor]]]:
        """The columns at each place in a batch."""
        for index in np.ndindex(shape):
            yield (
                index,
                {
                    name: v.expand(*shape, *v.shape[len(own) :])[index] if own else v
                    for name, (v, own) in self._columns.items()
                },
            )

    def _values(self, value: Any, batch_shape: tuple[int, ...]) -> tuple[Tensor, tuple[int, ...]]:
        value, cut = self.as_tensor("y", value), -len(self.event_shape)
        if value.shape[cut:] != self.event_shape:
            raise InputError(
                f"y has shape {tuple(value.shape)}, but with this unit it must be {tuple(self.event_shape)}."
            )
        shape = tuple(broadcast(value.shape[:cut], batch_shape))
        return value.expand((*shape, *self.event_shape)), shape

    def _likelihood(self, y: Tensor, columns: dict[str, Tensor]) -> tuple[Likelihood, Tensor | float]:
        """That of the units, and any constant that it leaves out."""
        kernel, shift = self._kernel, columns.pop(SHIFT, None)
        if self._validate_args:
            self._check(y, columns, shift)
        inner = kernel.kernel if isinstance(kernel, LinearPredictor) else kernel
        if isinstance(inner, NormalNoise) and y.ndim == 1 and columns.keys() == {"se"}:
            return self._pooled(y.double() - (0 if shift is None else shift.double()), columns["se"].double())
        if shift is not None and inner is not kernel:
            columns[OFFSET], shift = columns.get(OFFSET, 0) + shift, None
        each = likelihood_of_tensors(kernel, y.double(), {name: v.double() for name, v in columns.items()})
        each = (
            each
            if shift is None
            else each.shifted(shift.expand(len(y), *self._prior.shape).reshape(len(y), -1))
        )
        return Summed(each, self._owners, self._count), 0.0

    def _pooled(self, y: Tensor, se: Tensor) -> tuple[Likelihood, Tensor]:
        """Under normal noise, a unit's weighted mean says all that its observations do about theta."""
        owners, weights = torch.tensor(self._owners, device=y.device), se.expand_as(y) ** -2
        precisions, sums = y.new_zeros(2, self._count).index_add(
            1, owners, torch.stack([weights, weights * y])
        )
        means, lost = sums / precisions, (len(y) - self._count) * math.log(2 * math.pi)
        constant = (weights.log() - weights * (y - means[owners]) ** 2).sum() - precisions.log().sum() - lost
        return NormalLikelihood.of_tensors(means, {"se": precisions.rsqrt()}), constant / 2

    def _check(self, y: Tensor, columns: Mapping[str, Tensor], shift: Tensor | None) -> None:
        advice, values = "Leave those rows out of the model.", y.detach().cpu().numpy().astype(np.float64)
        refuse(~np.isfinite(values), "y", "is missing or infinite", advice, values)
        if shift is not None and not shift.requires_grad:
            refuse(shift.isnan().cpu().numpy(), SHIFT, "is missing", advice)
        # Learned columns may take extreme values, which should lose one step and not the whole run.
        if not any(each.requires_grad for each in columns.values()):
            self._kernel.check(values, arrays := as_arrays(self._kernel, columns))
            for name, each in arrays.items():
                refuse(np.isnan(each), name, "is missing", advice, each)

    def log_prob(self, value: Tensor) -> Tensor:
        (value, shape), totals = self._values(value, self._own_shape), []
        for index, columns in self._each(shape):
            likelihood, constant = self._likelihood(value[index], columns)
            totals.append(self._prior.log_marginal(likelihood).sum() + constant)
        return self._batched(torch.stack(totals).reshape(shape).to(self.dtype))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape, prior, drawn = (*sample_shape, *self.batch_shape), self._prior, []
        for _, columns in self._each(shape):
            theta, arrays = prior_draws(prior, (self._count,))[self._owners], as_arrays(self._kernel, columns)
            if (shift := arrays.pop(SHIFT, None)) is not None and isinstance(self._kernel, LinearPredictor):
                arrays[OFFSET] = arrays.get(OFFSET, 0) + shift
            elif shift is not None:
                link = Link(self._kernel.theta_box(prior.dimension))
                theta = link.values(
                    link.inverse(theta) + (shift.reshape(len(theta), -1) if shift.ndim else shift)
                )
            drawn.append(self._kernel.sample(theta.reshape(-1, *prior.shape), generator(), **arrays))
        return self._tensor(np.array(drawn)).reshape((*shape, *self.event_shape))

    @torch.no_grad()
    def sample_theta(self, value: Tensor) -> Tensor:
        """One draw from the posterior of each unit's theta, before the shift."""
        (value, shape), rng = self._values(value, self.batch_shape), generator()
        draws = [
            self._prior.update(self._likelihood(value[at], own)[0]).draws(1, rng)
            for at, own in self._each(shape)
        ]
        return self._tensor(np.array(draws)).reshape((*shape, self._count, *self._prior.shape))
