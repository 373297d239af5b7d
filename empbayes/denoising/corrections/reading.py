"""How a call's arguments become rows: the kernel, and what was learned about the stated noise."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from empbayes._base.arrays import Array, as_floats, per_row, refuse
from empbayes._base.errors import InputError
from empbayes.data.covariates import Covariates
from empbayes.denoising.corrections.empirical_null import EmpiricalNull
from empbayes.denoising.corrections.from_y import Origin, origin
from empbayes.denoising.corrections.implied_counts import ImpliedCounts
from empbayes.denoising.corrections.moderation import Moderation
from empbayes.kernels import Kernel, NormalNoise
from empbayes.kernels.building import as_kernel
from empbayes.kernels.dataset import Dataset

ROWS_TO_NOTICE = 4000


@dataclass(frozen=True)
class Reader:
    kernel: Kernel
    moderation: tuple[Moderation, ...] | None = None  # one for each coordinate
    empirical_null: EmpiricalNull | None = None
    origin: Origin | None = None  # if some errors seem computed from y
    counts: ImpliedCounts | None = None  # if the rows are read as the counts that they imply

    @classmethod
    def learn(
        cls,
        kernel: Kernel,
        y: Any,
        weights: Any,
        columns: Mapping[str, Any],
        empirical: bool,
        keywords: Iterable[str],
    ) -> Reader:
        estimated = _has_estimated_errors(kernel, columns)
        if not (estimated or empirical):
            return cls(kernel)
        if estimated and empirical:
            raise InputError(
                'null="empirical" takes no df. Turn the t statistics into z-scores, and give se=1.'
            )
        data, values, se, df = _plain(kernel, y, weights, columns, keywords)
        if estimated:
            return cls(
                kernel,
                tuple(Moderation.learn(*pair, data.rows.weights) for pair in zip(se.T, df.T, strict=True)),
            )
        return cls(kernel, None, EmpiricalNull.learn(values, se, data.rows.weights))

    def noticing_counts(self, data: Dataset, repair: bool) -> Reader:
        """With what the rows show about errors computed from y and, if `repair`, about small counts."""
        if self.corrects or not isinstance(self.kernel, NormalNoise):
            return self
        if len(data.rows.columns["se"]) == 1:
            return self
        count = len(data.rows)
        # The same rows whatever the seed, and no stride, which could fall in step with their order.
        few = data.take(np.random.default_rng(0).choice(count, min(count, ROWS_TO_NOTICE), replace=False))
        y, se, weights = few.rows.y, few.rows.columns["se"], few.rows.weights
        if few.known is not None:
            exact = ~np.isnan(few.known)
            y, se = np.where(exact, few.known, y), np.where(exact, 0, se)
        for values, errors in zip(y.T, se.T, strict=True):
            seen = np.isfinite(errors) & (weights > 0)
            if (found := origin(values[seen & (errors > 0)], errors[seen & (errors > 0)])) is None:
                continue
            plain = repair and data.given == {"se"} and not data.theta_shape
            if not plain or not found.top or not _could_be_counts(data, found.top):
                return replace(self, origin=found)
            counts = ImpliedCounts.learn(found.top, found.less, values[seen], errors[seen], weights[seen])
            return replace(self, origin=found, counts=counts)
        return self

    @property
    def corrects(self) -> bool:
        return any(each is not None for each in (self.moderation, self.empirical_null, self.counts))

    def read(self, y: Any, weights: Any, columns: Mapping[str, Any], keywords: Iterable[str] = ()) -> Dataset:
        noise = dict(columns)
        covariates = noise.pop("covariates", None)
        data = self._read(y, weights, noise, keywords)
        if covariates is None:
            return data
        return replace(data, covariates=Covariates.check(covariates, len(data.rows), data.labels))

    def _read(self, y: Any, weights: Any, columns: Mapping[str, Any], keywords: Iterable[str]) -> Dataset:
        if not self.corrects:
            return Dataset.check(self.kernel, y, weights, columns, keywords)
        data, arguments = self.corrected(y, weights, columns, keywords)
        kernel, values = as_kernel(arguments.pop("kernel")), arguments.pop("y")
        return replace(Dataset.check(kernel, values, data.rows.weights, arguments), labels=data.labels)

    def corrected(
        self, y: Any, weights: Any, columns: Mapping[str, Any], keywords: Iterable[str] = ()
    ) -> tuple[Dataset, dict[str, Any]]:
        """The rows as given, and their y, kernel and columns after the corrections."""
        if self.moderation is not None and columns.get("df") is None:
            raise InputError("These rows need df, as the fitted rows had.")
        if self.counts is not None and {n for n, v in columns.items() if v is not None} != {"se"}:
            raise InputError("These rows need se alone, as the fitted rows had: it is computed from y.")
        data, values, se, df = _plain(self.kernel, y, weights, columns, keywords)
        kernel, noise = self.kernel, {}
        if self.counts is not None:
            data.check_prior_shape(())
            return data, self.counts.applied(values[:, 0], se[:, 0])
        if self.moderation is not None:
            if len(self.moderation) != se.shape[1]:
                raise InputError(
                    f"y has {se.shape[1]} coordinate(s), but the prior has {len(self.moderation)}."
                )
            found = [each.applied(*pair) for each, *pair in zip(self.moderation, se.T, df.T, strict=True)]
            kernel, (se, noise["df"]) = as_kernel("student_t"), np.transpose(found, (1, 2, 0))
        if self.empirical_null is not None:
            values, se = self.empirical_null.applied(values, se)
        arrays = {"y": values, "se": se, **noise}
        return data, {"kernel": kernel} | {
            name: part.reshape(-1, *data.theta_shape) for name, part in arrays.items()
        }


def _could_be_counts(data: Dataset, top: float) -> bool:
    """Whether every row is in range, and has an error unless it counts none or all."""
    y, exact = data.rows.y[data.noisy], np.empty(0) if data.known is None else data.known[data.exact]
    return bool(y.min() >= 0 and y.max() <= top and np.isin(exact, (0, top)).all())


def _has_estimated_errors(kernel: Kernel, columns: Mapping[str, Any]) -> bool:
    return columns.get("df") is not None and isinstance(kernel, NormalNoise)


def _plain(
    kernel: Kernel, y: Any, weights: Any, columns: Mapping[str, Any], keywords: Iterable[str]
) -> tuple[Dataset, Array, Array, Array]:
    """The checked rows, and their y, se and df as (rows, d)."""
    noise = {name: values for name, values in columns.items() if name != "df" and values is not None}
    data = Dataset.check(kernel, y, weights, noise, keywords)
    if set(noise) != {"se"} or not isinstance(kernel, NormalNoise):
        raise InputError('df and null="empirical" take the normal kernel with se, and neither cov nor corr.')
    data.labels.check_order("df", columns.get("df"))
    values, se = as_floats("y", y), as_floats("se", noise["se"])
    df = as_floats("df", np.inf if columns.get("df") is None else columns["df"])
    refuse(df <= 0, "df", "is not above zero", "Degrees of freedom must be.", df)
    df = df[:, None] if values.ndim == 2 and df.shape == values.shape[:1] else per_row("df", df, values.shape)
    y, se, df = (np.broadcast_to(part, values.shape).reshape(len(values), -1) for part in (values, se, df))
    return data, y, se, df
