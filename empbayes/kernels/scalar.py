"""Bases for kernels of one number, written in closed form."""

import inspect
from abc import abstractmethod
from annotationlib import Format
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from empbayes._base.arrays import Array, Mask, per_row, refuse, shared
from empbayes.data import Rows
from empbayes.kernels.base import Kernel
from empbayes.kernels.independent import Independent

SE_RANGE = 1e-70, 1e70  # fourth powers of their inverses must stay finite


class ScalarKernel(Kernel):
    """A subclass writes `log_constant` and `log_varying`; the first names the columns.

    Rows of several coordinates get one copy of the kernel for each.
    """

    smooth: bool | None = True
    discrete: bool | None = False
    is_location: bool | None = False

    @abstractmethod
    def log_constant(self, y: Tensor, *args: Any, **columns: Any) -> Tensor: ...

    def log_prob(self, y: Tensor, theta: Tensor, **columns: Tensor) -> Tensor:
        filled = {
            p.name: y.new_tensor(p.default) for p in self.parameters() if p.default is not p.empty
        } | columns
        return self.log_constant(y, **filled) + self.log_varying(y, theta, **filled)

    def parameters(self) -> list[inspect.Parameter]:
        return list(
            inspect.signature(self.log_constant, annotation_format=Format.STRING).parameters.values()
        )[1:]

    def for_data(self, y: Array) -> Kernel:
        return self if y.ndim == 1 else Independent([self] * y.shape[1])

    def check(self, y: Array, columns: Mapping[str, Array]) -> Rows:
        defaults = {
            p.name: np.asarray(p.default, float) for p in self.parameters() if p.default is not p.empty
        }
        given = defaults | dict(columns)
        for name, values in given.items():
            per_row(name, values, y.shape)
        rows = super().check(y, given)
        self.check_values(y, **given)
        return replace(rows, columns={name: shared(values) for name, values in rows.columns.items()})

    @abstractmethod
    def check_values(self, y: Array, *args: Any, **columns: Any) -> None:
        """Refuse bad values. A column is a number or one for each row, and NaN is a missing value."""


class LocationKernel(ScalarKernel):
    """y is theta plus noise whose size is `se`. An error of zero is exact, and an infinite one is missing."""

    is_location = True
    nuisance = "se", "sigma"

    def check(self, y: Array, columns: Mapping[str, Array]) -> Rows:
        rows = super().check(y, columns)
        se = rows.columns["se"]
        known = np.where(se == 0, y, np.nan)[:, None] if (se == 0).any() else None
        se = np.where((se == 0) | np.isinf(se), np.nan, se)
        return replace(rows, columns={**rows.columns, "se": se}, known=known)

    def locate(self, rows: Rows) -> tuple[Array, Array]:
        return rows.y[:, None], rows.columns["se"][:, None]


def require_positive(name: str, values: Array, advice: str) -> None:
    refuse((values <= 0) | np.isinf(values), name, "is not a finite number above zero", advice, values)


def check_se(se: Array) -> None:
    refuse(se < 0, "se", "is negative", "A standard error must be zero or more.", se)
    advice = "Rescale the data, or use 0 for an exact value and inf for an unknown one."
    refuse(se_out_of_range(se), "se", "is beyond 1e±70", advice, se)


def se_out_of_range(se: Array) -> Mask:
    return ((se > 0) & (se < SE_RANGE[0])) | ((se > SE_RANGE[1]) & (se < np.inf))
