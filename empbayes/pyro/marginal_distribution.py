"""The distribution of y, with theta summed out."""

from collections.abc import Iterator, Mapping
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import constraints

from empbayes._base.arrays import refuse
from empbayes._base.errors import InputError, unknown
from empbayes.kernels import Kernel, Likelihood, NormalLikelihood, NormalNoise
from empbayes.kernels.block import IMPOSSIBLE
from empbayes.kernels.general import as_arrays, likelihood_of, likelihood_of_tensors
from empbayes.numerics import Link
from empbayes.priors import Prior
from empbayes.priors.posteriors import BLOCK_NUMBERS
from empbayes.pyro.base import Placed, broadcast, generator, prior_draws, shaped, spread

WILD = 1e30  # a learned column beyond this size, or below its inverse, is not checked
FINEST = 1e-6  # the least error, as a share of y, that float32 can tell from rounding


class Flat(NamedTuple):
    """y has n rows. A column has no axes, or n rows."""

    y: Tensor
    columns: dict[str, Tensor]
    shift: Tensor | None  # (n, d)


class Marginal(Placed):
    """Made by `eb.pyro.marginal`. Its batch shape is that of the columns and the shift, broadcast."""

    def __init__(
        self,
        prior: Prior,
        kernel: Kernel,
        columns: Mapping[str, Any],
        shift: Any,
        event_shape: tuple[int, ...],
        column_dims: Mapping[str, int],
        dtype: torch.dtype | None,
        device: Any,
    ) -> None:
        super().__init__(event_shape, dtype, device)
        self._prior, self._kernel, names = prior, kernel, kernel.column_names()
        self._columns: dict[str, tuple[Tensor, torch.Size]] = {}  # each with the shape of one row's value
        for name in columns:
            if name not in names and not kernel.takes_any_column():
                raise unknown("argument", name, [*names, "shift", "kernel"], "Arguments")
        for name, values in columns.items():
            tensor = self.as_tensor(name, values)
            if name in column_dims:
                self._columns[name] = tensor, tensor.shape[max(0, tensor.ndim - column_dims[name]) :]
            else:
                is_matrix = name in ("cov", "corr") and isinstance(kernel, NormalNoise)
                self._columns[name] = _shaped(
                    name, tensor, (prior.dimension,) * 2 if is_matrix else event_shape
                )
        self._shift = None if shift is None else _shaped("shift", self.as_tensor("shift", shift), prior.shape)
        given = [*self._columns.values(), *([self._shift] if self._shift else [])]
        shapes = [values.shape[: max(0, values.ndim - len(own))] for values, own in given]
        shapes += [torch.Size([prior.rows])] * (prior.rows > 1)
        try:
            self._batch_shape = self._own_shape = torch.Size(broadcast(*shapes))
        except ValueError:
            parts = "columns, prior" if prior.rows > 1 else "columns"
            raise InputError(f"The {parts} and shift have rows of shapes {[*map(tuple, shapes)]}.") from None
        self.requires_grad = prior.requires_grad or any(values.requires_grad for values, _ in given)

    @property
    def _is_additive(self) -> bool:
        if self._kernel.is_location is not None:
            return self._kernel.is_location
        return self._prior.is_location

    @property
    def support(self) -> Any:
        kinds: Any = constraints
        if self._kernel.discrete:
            return kinds.independent(kinds.nonnegative_integer, len(self.event_shape))
        if self._is_additive:
            return kinds.independent(kinds.real, len(self.event_shape))
        # The support depends on the kernel, so no guide may assume one.
        return kinds.dependent(is_discrete=False, event_dim=len(self.event_shape))

    def _shape(self, value: Tensor, batch_shape: tuple[int, ...]) -> tuple[int, ...]:
        cut = value.ndim - len(self.event_shape)
        if cut >= 0 and value.shape[cut:] == self.event_shape:
            try:
                return broadcast(value.shape[:cut], batch_shape)
            except ValueError:
                pass
        raise InputError(
            f"y has shape {tuple(value.shape)}, which does not fit rows of shape {tuple(batch_shape)} "
            f"with values of shape {tuple(self.event_shape)}."
        )

    def _flat(self, value: Tensor, shape: tuple[int, ...]) -> Flat:
        def flat(values: Tensor, own: tuple[int, ...]) -> Tensor:
            if len(shape) == 1 and values.shape == (*shape, *own):
                return values
            return values.expand((*shape, *own)).reshape(-1, *own)

        columns = {name: flat(v, own) if v.ndim else v for name, (v, own) in self._columns.items()}
        y = flat(value, self.event_shape)
        return Flat(y, columns, None if self._shift is None else flat(*self._shift).reshape(len(y), -1))

    def _blocks(self, rows: Flat, shape: tuple[int, ...]) -> Iterator[tuple[Prior, Flat]]:
        """Runs of rows whose arithmetic fits in the cache, each with its prior."""
        prior, size = (
            spread(self._prior, shape),
            max(16, BLOCK_NUMBERS // self._prior.numbers_per_row(self._kernel)),
        )
        if len(rows.y) <= size:
            yield prior, rows
            return
        split = [
            repeat(values) if values is None or not values.ndim else torch.split(values, size)
            for values in (rows.y, rows.shift, *rows.columns.values())
        ]
        for index, (y, shift, *columns) in enumerate(zip(*split, strict=False)):
            block = Flat(y, dict(zip(rows.columns, columns, strict=True)), shift)
            yield prior.part(slice(index * size, (index + 1) * size)), block

    def _check(self, rows: Flat) -> None:
        y, columns = rows.y.detach().cpu().numpy().astype(np.float64), as_arrays(self._kernel, rows.columns)
        if self._is_additive and columns.keys() == {"se"}:  # the usual case, in one sweep
            size = (
                np.abs(y)
                if rows.shift is None
                else np.abs(y) + np.abs(rows.shift.detach().cpu().numpy()).reshape(y.shape)
            )
            if ((FINEST * size + 1e-18 < columns["se"]) & (columns["se"] < WILD)).all():
                return
        refuse(~np.isfinite(y), "y", "is missing or infinite", "Leave those rows out of the model.", y)
        # Learned columns may take extreme values, which should lose one step and not the whole run.
        learned = [np.abs(columns[name]) for name, values in rows.columns.items() if values.requires_grad]
        if any((size > WILD).any() or not (size > 1 / WILD).any() for size in learned):
            return
        if (
            rows.shift is not None
            and (missing := rows.shift.isnan()).any()
            and not (rows.shift.requires_grad and missing.all())
        ):
            refuse(missing.cpu().numpy(), "shift", "is missing", "Leave those rows out of the model.")
        checked = self._kernel.check(y, columns)
        for name, values in columns.items():
            refuse(np.isnan(values), name, "is missing", "Leave those rows out of the model.", values)
        if checked.known is not None:
            refuse(~np.isnan(checked.known), "y", "has no error", "A marginal needs some noise in each row.")
        if self.dtype == torch.float32 and "se" in columns and not rows.columns["se"].requires_grad:
            advice = "Centre and rescale the data, or give dtype=torch.float64."
            # Far beyond the prior's own values the density is smooth, and rounding does no harm.
            mean, variance = self._prior.unobserved().moments()
            size = np.abs(y).clip(
                max=np.inf if rows.shift is not None else (abs(mean) + 10 * variance**0.5).max()
            )
            refuse(columns["se"] < FINEST * size + 1e-18, "se", "is too small for float32", advice)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self.as_tensor("y", value)
        shape = self._shape(value, self._own_shape)
        if 0 in shape:
            return value.new_zeros(shape)
        rows = self._flat(value, shape)
        if self._validate_args:
            self._check(rows)
        parts = [
            prior.log_marginal(_shifted(likelihood_of_tensors(self._kernel, block.y, block.columns), block))
            for prior, block in self._blocks(rows, shape)
        ]
        found = parts[0] if len(parts) == 1 else torch.cat(parts)
        return self._batched(shaped(found if found.dtype == self.dtype else found.to(self.dtype), shape))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape, prior = (*sample_shape, *self.batch_shape), self._prior
        rows, theta = (
            self._flat(self._tensor(0.0), shape),
            prior_draws(prior, shape).reshape(-1, prior.dimension),
        )
        if rows.shift is not None:
            link = Link(self._kernel.theta_box(prior.dimension))
            theta = link.values(link.inverse(theta) + rows.shift.detach().cpu().numpy())
        y = self._kernel.sample(
            theta.reshape(-1, *prior.shape), generator(), **as_arrays(self._kernel, rows.columns)
        )
        return self._tensor(y).reshape((*shape, *self.event_shape))

    @torch.no_grad()
    def sample_theta(self, value: Tensor) -> Tensor:
        """One draw from the posterior of each row's theta, before the shift."""
        shape, rng, draws = self._shape(value, self.batch_shape), generator(), []
        if 0 in shape:
            return value.new_zeros((*shape, *self._prior.shape), dtype=self.dtype)
        rows = self._flat(value.to(self.dtype), shape)
        self._check(rows)
        for prior, block in self._blocks(rows, shape):
            checked = self._kernel.check(
                block.y.double().cpu().numpy(), as_arrays(self._kernel, block.columns)
            )
            likelihood = _shifted(likelihood_of(self._kernel, checked, self.device), block)
            draws.append(
                theta := torch.tensor(prior.update(likelihood).draws(1, rng)[:, 0], device=self.device)
            )
            if (
                not isinstance(likelihood, NormalLikelihood)
                and likelihood.log_prob(theta[None]).min() < IMPOSSIBLE / 2
            ):
                raise InputError("A row of y is impossible under this prior, so it has no posterior.")
        return torch.cat(draws).to(self.dtype).reshape((*shape, *self._prior.shape))


def _shifted(likelihood: Likelihood, rows: Flat) -> Likelihood:
    return likelihood if rows.shift is None else likelihood.shifted(rows.shift)


def _shaped(name: str, values: Tensor, own: tuple[int, ...]) -> tuple[Tensor, torch.Size]:
    if own and any(
        size not in (1, wanted) for size, wanted in zip(values.shape[::-1], own[::-1], strict=False)
    ):
        raise InputError(f"{name} has shape {tuple(values.shape)}. It must end in {tuple(own)}, or in 1.")
    return values, torch.Size(own)
