"""One kernel from several, each for one coordinate, with independent noise and a joint prior."""

import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Mask
from empbayes._base.errors import InputError, RowError
from empbayes.data import Rows
from empbayes.kernels.base import Kernel
from empbayes.kernels.capabilities import known_locations
from empbayes.numerics import Box


class Independent(Kernel):
    """A column is a number, one value a row, or has y's shape. Each part takes the columns that it names.

    Checked rows hold part c's own columns as "c name", with its y as "c y" and where it was seen as "c seen".
    """

    def __init__(self, parts: Sequence[Kernel]) -> None:
        self.parts, self.shape = tuple(parts), (len(parts),)
        self.is_location = all(part.is_location for part in parts)
        self.null = parts[0].null if len({part.null for part in parts}) == 1 else None
        known = {part.smooth for part in parts}
        self.smooth = False if False in known else None if None in known else True

    def parameters(self) -> list[inspect.Parameter]:
        return []

    def column_names(self) -> Collection[str]:
        return list(dict.fromkeys(name for part in self.parts for name in part.column_names()))

    def theta_box(self, dimension: int) -> Box:
        boxes = [part.theta_box(1) for part in self.parts]
        return Box(np.concatenate([box.low for box in boxes]), np.concatenate([box.high for box in boxes]))

    def columns_of(self, axis: int, columns: Mapping[str, Any], y_axes: int = 2) -> dict[str, Any]:
        """One part's share of a user's columns. Those with as many axes as y have a value for each part."""
        names, size = self.parts[axis].column_names(), len(self.parts)
        return {
            name: values[..., axis] if np.ndim(values) == y_axes and values.shape[-1] == size else values
            for name, values in columns.items()
            if name in names
        }

    def check(self, y: Array, columns: Mapping[str, Array]) -> Rows:
        if y.shape[1:] != self.shape:
            raise InputError(
                f"y has shape {y.shape}. For these kernels it must be (rows, {len(self.parts)})."
            )
        checked, known = {}, np.full(y.shape, np.nan)
        for axis, part in enumerate(self.parts):
            try:
                rows = part.check(y[:, axis], self.columns_of(axis, columns))
            except RowError as error:
                index = (error.index[0], axis)
                raise RowError(
                    error.argument, error.fault, error.advice, error.count, index, error.value
                ) from None
            if rows.known is not None:
                known[:, axis] = rows.known[:, 0]
            seen = part.noisy(rows)
            if not seen.all():  # an unseen value gets no weight, but must still be one that the part can take
                rows = rows.take(np.where(seen, np.arange(len(y)), seen.argmax()))
                checked[f"{axis} seen"] = seen.astype(np.float64)
            checked |= {f"{axis} {name}": values for name, values in {"y": rows.y, **rows.columns}.items()}
        exact = not np.isnan(known).all()
        return Rows(np.nan_to_num(y), checked, np.ones(len(y)), known if exact else None)

    def noisy(self, rows: Rows) -> Mask:
        seen = sum(rows.columns.get(f"{axis} seen", np.ones(len(rows))) for axis in range(len(self.parts)))
        return np.asarray(seen) > 0

    def _split(self, columns: Mapping[str, Any]) -> Iterator[tuple[int, Kernel, Any, Any, dict[str, Any]]]:
        """Each part with its y, where it was seen, and its own columns."""
        for axis, part in enumerate(self.parts):
            own = {name.split(" ", 1)[1]: v for name, v in columns.items() if name.startswith(f"{axis} ")}
            if isinstance(own["y"], Tensor):
                own = {name: values.reshape(1, -1) for name, values in own.items()}
            yield axis, part, own.pop("y"), own.pop("seen", None), own

    def coordinate(self, rows: Rows, axis: int) -> tuple[Kernel, Rows, Mask]:
        _, part, y, seen, own = list(self._split(rows.columns))[axis]
        return part, Rows(y, own, rows.weights), np.ones(len(y), bool) if seen is None else seen > 0

    def locate(self, rows: Rows) -> tuple[Array, Array] | None:
        centres, widths = np.empty(rows.y.shape), np.empty(rows.y.shape)
        for axis, part, y, seen, own in self._split(rows.columns):
            found = known_locations(part, Rows(y, own, rows.weights))
            if found is None:
                return None
            centres[:, axis], widths[:, axis] = found[0][:, 0], found[1][:, 0]
            if seen is not None:
                widths[seen == 0, axis] = widths[:, axis].max() + np.ptp(centres[:, axis])
        return centres, widths

    def log_prob(self, y: Tensor, theta: Tensor, **columns: Tensor) -> Tensor:
        """With the columns as a user names them, and a last axis for the coordinates."""
        terms = [
            part.log_prob(y[..., axis], theta[..., axis], **self.columns_of(axis, columns, y.ndim))
            for axis, part in enumerate(self.parts)
        ]
        return torch.stack(terms).sum(dim=0)

    def log_constant(self, y: Tensor, **columns: Tensor) -> Tensor:
        total = y.new_zeros(y.shape[:2])
        for _, part, own_y, seen, own in self._split(columns):
            if (constant := part.log_constant(own_y, **own)) is not None:
                total += _where_seen(constant, seen)
        return total

    def log_varying(self, y: Tensor, theta: Tensor, **columns: Tensor) -> Tensor:
        terms = [
            _where_seen(part.log_varying(own_y, theta[..., axis], **own), seen)
            for axis, part, own_y, seen, own in self._split(columns)
        ]
        return sum(terms[1:], terms[0])

    def derivatives(self, y: Tensor, theta: Tensor, **columns: Tensor) -> Any:
        gradient, hessian = [], []
        for axis, part, own_y, seen, own in self._split(columns):
            found = part.derivatives(own_y, theta[..., axis], **own)
            if found is None:
                return None
            gradient.append(_where_seen(found[0], seen))
            hessian.append(
                [_where_seen(found[1], seen) if b == axis else None for b in range(len(self.parts))]
            )
        return gradient, hessian

    def sample(self, theta: Array, rng: np.random.Generator, **columns: Array) -> Array:
        draws = [p.sample(theta[:, a], rng, **self.columns_of(a, columns)) for a, p in enumerate(self.parts)]
        return np.column_stack(draws)


def _where_seen(values: Tensor, seen: Tensor | None) -> Tensor:
    return values if seen is None else torch.where(seen > 0, values, 0)
