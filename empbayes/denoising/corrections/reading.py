"""How a call's arguments become rows: the kernel, and what was learned about the stated noise."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from empbayes._base.arrays import Array, as_floats, per_row, refuse
from empbayes._base.errors import InputError
from empbayes.data.covariates import Covariates
from empbayes.denoising.corrections.correlation import matched_errors
from empbayes.denoising.corrections.empirical_null import EmpiricalNull
from empbayes.denoising.corrections.from_y import Origin, origin
from empbayes.denoising.corrections.implied_counts import ImpliedCounts
from empbayes.denoising.corrections.moderation import Moderation, variance_trend
from empbayes.denoising.corrections.own_noise import MovingErrors, own_noise
from empbayes.kernels import Kernel, NormalNoise
from empbayes.kernels.building import as_kernel
from empbayes.kernels.dataset import Dataset
from empbayes.priors.trend import Trends

ROWS_TO_NOTICE, COORDINATES_TO_NOTICE = 4000, 5


@dataclass(frozen=True)
class Reader:
    kernel: Kernel
    moderation: tuple[Moderation, ...] | None = None  # one for each coordinate
    empirical_null: EmpiricalNull | None = None
    origin: Origin | None = None  # if some errors seem computed from y
    counts: ImpliedCounts | None = None  # if the rows are read as the counts that they imply
    variance_trends: Trends | None = None  # the log of the typical error, if it follows the covariates
    slope: float = 0.0  # of log se in y, if the errors move with each row's own noise
    corr: Array | None = None  # of the noise, if it was learned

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
        noise, reader = {name: v for name, v in columns.items() if name != "covariates"}, cls(kernel)
        estimated = _has_estimated_errors(kernel, columns)
        if not (estimated or empirical):
            return reader
        data, values, se, df = _plain(kernel, y, weights, noise, keywords)
        covariates = _covariates(columns.get("covariates"), data)
        if estimated:
            reader = reader._moderating(se, df, data.rows.weights, covariates)
        if empirical:
            null = EmpiricalNull.learn(values, *reader._moderated(se, df, covariates), data.rows.weights)
            reader = replace(reader, empirical_null=null)
        return reader

    def _moderating(self, se: Array, df: Array, weights: Array, covariates: Covariates | None) -> Reader:
        trends = None
        if covariates:
            found = [variance_trend(*pair, weights, covariates) for pair in zip(se.T, df.T, strict=True)]
            trends = Trends(tuple(trend for trend, _ in found), covariates.named)
            if trends.uses_covariates:
                left_out = np.column_stack([own for _, own in found])
                se = se / np.exp(np.where(np.isnan(left_out), trends.predict(se, covariates)[0], left_out))
        moderation = tuple(Moderation.learn(*pair, weights) for pair in zip(se.T, df.T, strict=True))
        return replace(
            self, moderation=moderation, variance_trends=trends if trends and trends.uses_covariates else None
        )

    def _moderated(self, se: Array, df: Array, covariates: Covariates | None) -> tuple[Array, Array]:
        """The scale and degrees of freedom of each row's Student t."""
        if self.moderation is None:
            return se, df
        if len(self.moderation) != se.shape[1]:
            raise InputError(f"y has {se.shape[1]} coordinate(s), but the prior has {len(self.moderation)}.")
        typical = np.exp(self.variance_trends.predict(se, covariates)[0]) if self.variance_trends else 1.0
        found = [
            each.applied(*pair) for each, *pair in zip(self.moderation, (se / typical).T, df.T, strict=True)
        ]
        scale, total = np.transpose(found, (1, 2, 0))
        return scale * typical, total

    def errors(self, se: Array, df: Array | None, covariates: Covariates | None) -> Array:
        """Stated errors, (rows, d), as the corrected rows have them."""
        if self.moderation is not None:
            if df is None:
                raise InputError("These rows need df, as the fitted rows had.")
            se = self._moderated(se, _per_value(df, se.shape), covariates)[0]
        return se * self.empirical_null.spread if self.empirical_null else se

    def noticing_own_noise(self, data: Dataset) -> Reader:
        """With what rows whose theta seems linked to their errors show about errors computed from y."""
        precisions, y = data.precisions(), data.rows.y.reshape(len(data.rows), -1)
        scalar = isinstance(self.kernel, NormalNoise) and not data.theta_shape
        plain = scalar and data.rows.columns.keys() <= {"se", "df"} and not data.given & {"cov", "corr"}
        for axis in range(min(y.shape[1], COORDINATES_TO_NOTICE)):
            seen = data.fitted & np.isfinite(precisions[:, axis])
            found = own_noise(y[seen, axis], precisions[seen, axis], data.rows.weights[seen])
            if found is not None:
                return replace(self, origin=self.origin or Origin(None), slope=found.slope if plain else 0.0)
        return self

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
        return bool(
            self.moderation or self.empirical_null or self.counts or self.slope or self.corr is not None
        )

    def read(self, y: Any, weights: Any, columns: Mapping[str, Any], keywords: Iterable[str] = ()) -> Dataset:
        if self.corrects:
            given, arguments = self.corrected(y, weights, columns, keywords)
            kernel, values = as_kernel(arguments.pop("kernel")), arguments.pop("y")
            data = Dataset.check(kernel, values, given.rows.weights, arguments)
            return replace(
                data,
                labels=given.labels,
                given=data.given - {"skew", "df"} | ({"df"} if self.moderation else set()),
                covariates=given.covariates,
            )
        noise = {name: values for name, values in columns.items() if name != "covariates"}
        data = Dataset.check(self.kernel, y, weights, noise, keywords)
        return replace(data, covariates=_covariates(columns.get("covariates"), data))

    def corrected(
        self, y: Any, weights: Any, columns: Mapping[str, Any], keywords: Iterable[str] = ()
    ) -> tuple[Dataset, dict[str, Any]]:
        """The rows as given, and their y, kernel and columns after the corrections."""
        covariates, columns = (
            columns.get("covariates"),
            {n: v for n, v in columns.items() if n != "covariates"},
        )
        if self.moderation is not None and columns.get("df") is None:
            raise InputError("These rows need df, as the fitted rows had.")
        if self.counts is not None and {n for n, v in columns.items() if v is not None} != {"se"}:
            raise InputError("These rows need se alone, as the fitted rows had: it is computed from y.")
        if self.corr is not None and {"cov", "corr"} & {n for n, v in columns.items() if v is not None}:
            raise InputError("These rows take se alone: the correlation of their noise has been learned.")
        data, values, se, df = _plain(self.kernel, y, weights, columns, keywords)
        data, kernel, noise = replace(data, covariates=_covariates(covariates, data)), self.kernel, {}
        if self.counts is not None:
            data.check_prior_shape(())
            return data, self.counts.applied(values[:, 0], se[:, 0])
        if self.moderation is not None:
            se, df = self._moderated(se, df, data.covariates)
            kernel, noise = as_kernel("student_t"), {"df": df}
        if self.empirical_null is not None:
            values, se = self.empirical_null.applied(values, se)
        if self.slope:
            kernel, noise = MovingErrors(), {"df": df, "skew": np.nan_to_num(self.slope * se).clip(-1, 1)}
        if (corr := columns.get("corr") if self.corr is None else self.corr) is not None:
            kernel, se, noise = self.kernel, matched_errors(values, se, df) if noise else se, {}
        arrays = {"y": values, "se": se, **noise}
        found = {"kernel": kernel} | {n: part.reshape(-1, *data.theta_shape) for n, part in arrays.items()}
        return data, found if corr is None else found | {"corr": corr}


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
    if noise.keys() - {"corr"} != {"se"} or not isinstance(kernel, NormalNoise):
        raise InputError(
            'df, null="empirical" and corr="estimate" take the normal kernel with se, and neither cov nor a '
            "projection."
        )
    data.labels.check_order("df", columns.get("df"))
    values, se = as_floats("y", y), as_floats("se", noise["se"])
    df = as_floats("df", np.inf if columns.get("df") is None else columns["df"])
    refuse(df <= 0, "df", "is not above zero", "Degrees of freedom must be.", df)
    y, se = (np.broadcast_to(part, values.shape).reshape(len(values), -1) for part in (values, se))
    return data, y, se, _per_value(df, values.shape).reshape(y.shape)


def _per_value(df: Array, shape: tuple[int, ...]) -> Array:
    """df for each row and coordinate. One for each row serves all its coordinates."""
    return np.broadcast_to(
        df[:, None] if len(shape) == 2 and df.shape == shape[:1] else per_row("df", df, shape), shape
    )


def _covariates(given: Any, data: Dataset) -> Covariates | None:
    return None if given is None else Covariates.check(given, len(data.rows), data.labels)
