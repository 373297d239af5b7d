"""Check a user's rows, and sort those that inform the prior from those that cannot."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from empbayes._base.arrays import Array, Index, Mask, as_floats, per_row, refuse
from empbayes._base.errors import InputError, unknown
from empbayes.data import Rows
from empbayes.data.collapsing import collapsed
from empbayes.data.covariates import Covariates
from empbayes.data.frames import from_frame, refuse_dask
from empbayes.data.labels import Labels
from empbayes.kernels.base import Kernel
from empbayes.kernels.capabilities import Separable, coordinate_of, precision_column
from empbayes.kernels.evaluator import KernelFault
from empbayes.kernels.projected import Projected, with_projection
from empbayes.kernels.units import Units
from empbayes.numerics import Box

MAX_DIMENSION = 200


@dataclass(frozen=True)
class Layout:
    """How some rows were described, without their values."""

    names: tuple[str, ...] | None  # of y's columns
    given: tuple[str, ...]  # the noise columns
    covariates: bool

    def check_like(self, new: Layout) -> None:
        """Refuse new rows whose columns do not match those of the fitted rows."""
        Labels(columns=self.names).check_columns("y", Labels(columns=new.names))
        for name in sorted({*self.given} - {*new.given, "se", "cov", "corr"}):
            raise InputError(f"The fitted rows had {name}, so new rows need it too.")
        if new.covariates and not self.covariates:
            raise InputError("The fitted rows had no covariates, so new rows take none.")


@dataclass(frozen=True)
class Dataset:
    """Every row that the user gave, in order."""

    kernel: Kernel
    rows: Rows
    theta_shape: tuple[int, ...]
    noisy: Mask  # the row has a likelihood
    labels: Labels
    given: frozenset[str] = frozenset()  # the columns that the user named
    covariates: Covariates | None = None

    @classmethod
    def check(
        cls, kernel: Kernel, y: Any, weights: Any, columns: Mapping[str, Any], keywords: Iterable[str] = ()
    ) -> Dataset:
        """`keywords` are the caller's own, to suggest for a misspelt name."""
        refuse_dask({"y": y, **columns, "weights": weights})
        labels = Labels.of(y)
        for name, values in {**columns, "weights": weights}.items():
            labels.check_order(name, values)
        y = as_floats("y", y)
        if y.ndim not in (1, 2):
            raise InputError(f"y has shape {y.shape}. It must be (rows,) or (rows, coordinates).")
        if y.size == 0:
            raise InputError(f"y has no {'coordinates' if len(y) else 'rows'}. At least one is needed.")
        kernel = with_projection(kernel, columns)
        if (dimension := math.prod(kernel.theta_shape(y))) > MAX_DIMENSION:
            raise InputError(f"y has {dimension:,} coordinates, over the limit of {MAX_DIMENSION}.")
        kernel = kernel.for_data(y)
        names = kernel.column_names()
        takes_any = kernel.takes_any_column()
        for name, values in columns.items():
            if values is not None and name not in names and not takes_any:
                raise unknown("argument", name, [*names, *keywords], "Arguments")
        given = {name: as_floats(name, values) for name, values in columns.items() if values is not None}
        infinite = np.isinf(y)
        if infinite.any() and np.shape(given.get("se", 0.0)) in ((), y.shape):
            y = np.where(infinite & np.isinf(given.get("se", 0.0)), np.nan, y)
            infinite = np.isinf(y)
        refuse(infinite, "y", "is infinite", "Use NaN for a missing value.", y)
        rows = kernel.check(y, given)
        noisy = kernel.noisy(rows)
        if weights is not None:
            rows = replace(rows, weights=_weights(weights, noisy))
        return cls(kernel, rows, kernel.theta_shape(y), noisy, labels, frozenset(given))

    @property
    def known(self) -> Array | None:
        """(rows, d): theta where it was observed without error, else NaN."""
        return self.rows.known

    @property
    def theta_names(self) -> Sequence[Any] | None:
        """The kernel's own, or else those of y's columns if theta has one coordinate for each."""
        columns = self.labels.columns
        alike = len(columns or ()) == math.prod(self.theta_shape) and not isinstance(self.kernel, Projected)
        return self.kernel.theta_names or (columns if alike else None)

    @property
    def exact(self) -> Mask:
        """Rows with zero error in some coordinate."""
        if self.known is None:
            return np.zeros(len(self.rows), bool)
        return np.asarray(~np.isnan(self.known).all(axis=1))

    @cached_property
    def fitted(self) -> Mask:
        """The rows that a fit uses."""
        return self.noisy & ~self.exact & (self.rows.weights > 0)

    def select(self, mask: Mask) -> Rows:
        return self.rows if mask.all() else self.rows.take(mask)

    def take(self, index: Index) -> Dataset:
        """Some of the rows, without their labels."""
        rows = replace(self.rows.take(index), known=None if self.known is None else self.known[index])
        return Dataset(
            self.kernel,
            rows,
            self.theta_shape,
            self.noisy[index],
            Labels(),
            self.given,
            self.covariates and self.covariates.take(index),
        )

    def check_prior_shape(self, shape: tuple[int, ...]) -> None:
        if math.prod(self.theta_shape) != math.prod(shape):
            if isinstance(self.kernel, Projected):
                raise InputError(
                    f"projection has {self.kernel.dimension} column(s), but the prior's theta has "
                    f"{math.prod(shape)} coordinate(s). It needs a column for each."
                )
            given, needed = (", ".join(["rows", *map(str, each)]) for each in (self.theta_shape, shape))
            raise InputError(f"y has shape ({given}), but the prior needs shape ({needed}).")

    @property
    def layout(self) -> Layout:
        names = self.labels.columns and tuple(map(str, self.labels.columns))
        return Layout(names, tuple(sorted(self.given)), self.covariates is not None)

    def to_fit(self) -> Rows:
        """The rows that a prior is learned from, with repeats collapsed."""
        if not self.fitted.any():
            raise nothing_left(self.left_out())
        rows = collapsed(self.select(self.fitted))
        check_coordinates(self.kernel, rows)
        return self.kernel.pinned(rows) if isinstance(self.kernel, Projected) else rows

    def coordinates(self) -> list[Dataset]:
        """Each coordinate of theta as a data set of its own."""
        if math.prod(self.theta_shape) == 1:
            return [self]
        parts = []
        for axis in range(self.theta_shape[0]):
            kernel, rows, seen = coordinate_of(self.kernel, self.rows, axis)
            known = None if self.known is None else self.known[:, [axis]]
            parts.append(
                Dataset(kernel, replace(rows, known=known), (), seen, self.labels, covariates=self.covariates)
            )
        return parts

    def precisions(self) -> Array:
        """(rows, d): each row's error, exposure or trials. It is infinite where there is no likelihood."""
        shape, name = (len(self.rows), math.prod(self.theta_shape)), precision_column(self.kernel)
        if (column := self.rows.columns.get(name or "")) is not None and column[0].size in (1, shape[1]):
            values = np.broadcast_to(column.reshape(len(column), -1), shape)
            return np.where(np.isfinite(values) & self.noisy[:, None], values, np.inf)
        if shape[1] > 1 and isinstance(self.kernel, Separable):
            return np.hstack([part.precisions() for part in self.coordinates()])
        return np.full(shape, np.inf)

    def box(self, bounds: Any) -> Box:
        """A user's bounds on theta, within the kernel's support."""
        dimension = math.prod(self.theta_shape)
        return Box.check(bounds, dimension).within(self.kernel.theta_box(dimension))

    @contextmanager
    def naming_rows(self) -> Iterator[None]:
        """Give a kernel's fault the number of the row that it arose in."""
        try:
            yield
        except KernelFault as fault:
            same, rows = np.ones(len(self.rows), bool), self.rows
            if isinstance(self.kernel, Units):
                place, labels = int(fault.row.y[0]), self.labels.index
                name = "A unit" if labels is None else f"Unit {labels[place]}"
                refuse(rows.y == place, name, fault.fault, fault.advice)
            for ours, theirs in zip(
                (rows.y, *rows.columns.values()), (fault.row.y, *fault.row.columns.values()), strict=True
            ):
                same &= (ours == theirs).reshape(len(ours), -1).all(axis=1)
            refuse(same, "y", fault.fault, fault.advice, rows.y)
            raise InputError(str(fault)) from None

    def left_out(self) -> dict[str, int]:
        """How many rows a fit leaves out, by cause."""
        exact = self.exact
        return {
            "missing or with infinite error": int((~self.noisy & ~exact).sum()),
            "with zero error": int(exact.sum()),
            "with zero weight": int((self.noisy & ~exact & (self.rows.weights == 0)).sum()),
        }


def nothing_left(left_out: Mapping[str, int]) -> InputError:
    causes = ", ".join(f"{count} {cause}" for cause, count in left_out.items() if count)
    return InputError(f"No rows are left to fit: {causes}.")


def check_coordinates(kernel: Kernel, rows: Rows) -> None:
    """Refuse a coordinate that no row has, since nothing could be learned about it."""
    dimension = math.prod(kernel.theta_shape(rows.y))
    for axis in range(dimension) if dimension > 1 and isinstance(kernel, Separable) else ():
        if not coordinate_of(kernel, rows, axis)[2].any():
            raise InputError(
                f"Coordinate {axis} (counting from 0) is missing in every fitted row. Leave it out."
            )


def _weights(weights: Any, noisy: Mask) -> Array:
    rows = len(noisy)
    values = as_floats("weights", weights)
    shaped = per_row("weights", values, (rows,))
    if values.ndim:
        values = shaped = np.where(np.isnan(values) & ~noisy, 0, values)
    advice = "A weight must be a finite number, zero or more."
    refuse(~np.isfinite(values), "weights", "is not finite", advice, values)
    refuse(values < 0, "weights", "is negative", advice, values)
    shaped = shaped * np.ones(rows)
    with np.errstate(over="ignore"):
        check_total_weight(shaped.sum())
    return shaped


def check_total_weight(total: float) -> None:
    if total == np.inf:
        raise InputError("The weights add up to over 1.8e308. Divide them all by one number.")


def checked_rows(kernel: Kernel, arguments: Mapping[str, Any], keywords: tuple[str, ...] = ()) -> Dataset:
    """From the data arguments of a call, y among them."""
    y, columns = from_frame(
        arguments["y"], {name: values for name, values in arguments.items() if name != "y"}
    )
    return Dataset.check(kernel, y, columns.pop("weights", None), columns, keywords)
