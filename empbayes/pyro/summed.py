"""The distribution of y, with theta summed out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import constraints

from empbayes._base.arrays import as_floats, refuse
from empbayes._base.errors import InputError, unknown
from empbayes.pyro.base import Placed, broadcast, shaped
from empbayes.pyro.effect import Effect, Flat

WILD = 1e30
FINEST = 1e-6  # the least error, as a share of y, that float32 can tell from rounding


class Marginal(Placed):
    """Made by `eb.pyro.marginal`. Its batch shape is that of the columns and the shift, broadcast."""

    def __init__(
        self,
        effect: Effect,
        columns: Mapping[str, Any],
        shift: Any,
        event_shape: tuple[int, ...],
        column_dims: Mapping[str, int],
        dtype: torch.dtype | None,
        device: Any,
    ) -> None:
        super().__init__(event_shape, dtype, device)
        if shift is not None and not effect.can_shift:
            raise InputError("Under this kernel a shift takes atoms, or a prior learned without bounds.")
        self._effect, kernel, names = effect, effect.kernel, effect.kernel.column_names()
        self._columns: dict[str, tuple[Tensor, torch.Size]] = {}  # each with the shape of one row's value
        for name in columns:
            if name not in names and not any(p.kind is p.VAR_KEYWORD for p in kernel.parameters()):
                raise unknown("argument", name, [*names, "shift", "kernel"], "Arguments")
        for name, tensor in effect.noise({n: self.as_tensor(n, v) for n, v in columns.items()}).items():
            if name in column_dims:
                self._columns[name] = tensor, tensor.shape[max(0, tensor.ndim - column_dims[name]) :]
            else:
                self._columns[name] = _shaped(name, tensor, kernel.column_shape(name, event_shape))
        self._shift = (
            None if shift is None else _shaped("shift", self.as_tensor("shift", shift), effect.shape)
        )
        self._frame = [(self._tensor(values), torch.Size(effect.shape)) for values in effect.frame]
        given = [*self._columns.values(), *self._frame, *([self._shift] if self._shift else [])]
        shapes = [values.shape[: max(0, values.ndim - len(own))] for values, own in given]
        try:
            self._batch_shape = self._own_shape = torch.Size(broadcast(*shapes))
        except ValueError:
            parts = "columns, prior" if self._frame else "columns"
            raise InputError(f"The {parts} and shift have rows of shapes {[*map(tuple, shapes)]}.") from None
        self.requires_grad = any(values.requires_grad for values, _ in given)

    def as_tensor(self, name: str, values: Any) -> Tensor:
        if isinstance(values, Tensor):
            placed = values.dtype == self.dtype and values.device == self.device
            return values if placed else values.to(self.device, self.dtype)
        return self._tensor(as_floats(name, values))

    @property
    def support(self) -> Any:
        kinds: Any = constraints
        if self._effect.kernel.discrete:
            return kinds.independent(kinds.nonnegative_integer, len(self.event_shape))
        if self._effect.additive:
            return kinds.independent(kinds.real, len(self.event_shape))
        # Only the kernel knows, and a guide must not guess.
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
        def spread(values: Tensor, own: tuple[int, ...]) -> Tensor:
            if len(shape) == 1 and values.shape == (*shape, *own):
                return values
            return values.expand((*shape, *own)).reshape(-1, *own)

        columns = {name: spread(v, own) if v.ndim else v for name, (v, own) in self._columns.items()}
        y = spread(value, self.event_shape)
        offset = None if self._shift is None else spread(*self._shift)
        return Flat(y, columns, offset, tuple(spread(*part) for part in self._frame))

    def _check(self, rows: Flat) -> None:
        y, columns = rows.arrays(self._effect.kernel)
        if self._effect.additive and columns.keys() == {"se"}:  # the usual case, in one sweep
            size = np.abs(y) if rows.offset is None else np.abs(y) + np.abs(rows.offset.numpy(force=True))
            if ((FINEST * size + 1e-18 < columns["se"]) & (columns["se"] < WILD)).all():
                return
        refuse(~np.isfinite(y), "y", "is missing or infinite", "Leave those rows out of the model.", y)
        # What is learned may pass through wild values, which must cost a step and not the run.
        learned = [np.abs(columns[name]) for name, values in rows.columns.items() if values.requires_grad]
        if any((size > WILD).any() or not (size > 1 / WILD).any() for size in learned):
            return
        if (
            rows.offset is not None
            and (missing := rows.offset.isnan()).any()
            and not (rows.offset.requires_grad and missing.all())
        ):
            refuse(missing.cpu().numpy(), "shift", "is missing", "Leave those rows out of the model.")
        checked = self._effect.kernel.check(y, columns)
        for name, values in columns.items():
            refuse(np.isnan(values), name, "is missing", "Leave those rows out of the model.", values)
        if checked.known is not None:
            refuse(~np.isnan(checked.known), "y", "has no error", "A marginal needs some noise in each row.")
        if self.dtype == torch.float32 and "se" in columns and not rows.columns["se"].requires_grad:
            advice = "Centre and rescale the data, or give dtype=torch.float64."
            # Far beyond the prior's components the density is smooth, and rounding does no harm.
            size = np.abs(y) if rows.offset is not None else np.minimum(np.abs(y), self._effect.magnitude)
            refuse(columns["se"] < FINEST * size + 1e-18, "se", "is too small for float32", advice)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self.as_tensor("y", value)
        shape = self._shape(value, self._own_shape)
        if 0 in shape:
            return value.new_zeros(shape)
        rows = self._flat(value, shape)
        if self._validate_args:
            self._check(rows)
        found = self._effect.log_density(rows)
        return self._batched(shaped(found if found.dtype == self.dtype else found.to(self.dtype), shape))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape = (*sample_shape, *self.batch_shape)
        rows, rng = self._flat(self._tensor(0.0), shape), _generator()
        theta = self._effect.prior_draw(rows, rng).reshape(-1, *self._effect.shape)
        y = self._effect.kernel.sample(theta, rng, **rows.arrays(self._effect.kernel)[1])
        return self._tensor(y).reshape((*shape, *self.event_shape))

    def sample_theta(self, value: Tensor) -> Tensor:
        """One draw from the posterior of each row's theta, before the shift."""
        shape = self._shape(value, self.batch_shape)
        if 0 in shape:
            return value.new_zeros((*shape, *self._effect.shape), dtype=self.dtype)
        with torch.no_grad():
            rows = self._flat(value.to(self.dtype), shape)
            self._check(rows)
            theta = self._effect.posterior_draw(rows, _generator())
        return self._tensor(theta).reshape((*shape, *self._effect.shape))


def _generator() -> np.random.Generator:
    """Seeded from torch's, so that `pyro.set_rng_seed` governs it."""
    return np.random.default_rng(int(torch.randint(2**62, ())))


def _shaped(name: str, values: Tensor, own: tuple[int, ...]) -> tuple[Tensor, torch.Size]:
    if own and any(
        size not in (1, wanted) for size, wanted in zip(values.shape[::-1], own[::-1], strict=False)
    ):
        raise InputError(f"{name} has shape {tuple(values.shape)}. It must end in {tuple(own)}, or in 1.")
    return values, torch.Size(own)
