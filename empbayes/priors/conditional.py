"""A prior for each noise level and value of the covariates."""

from typing import Any

import numpy as np
from torch import Tensor

from empbayes._base.arrays import Array, as_floats
from empbayes._base.errors import InputError, unknown
from empbayes.data.covariates import Covariates
from empbayes.kernels import Kernel, Likelihood
from empbayes.kernels.building import as_kernel
from empbayes.kernels.dataset import Dataset
from empbayes.numerics import RowPosteriors
from empbayes.priors.base import Prior
from empbayes.priors.shifted import ShiftedPrior
from empbayes.priors.trend import Trends


class ConditionalPrior(Prior):
    """theta = location + scale × tau, where tau has the prior `base` and `trends` give the other two."""

    def __init__(self, base: Prior, trends: Trends) -> None:
        self.base, self.trends, self.shape, self.kernel = base, trends, base.shape, base.kernel

    def given(
        self, *, se: Any = None, cov: Any = None, corr: Any = None, covariates: Any = None, **others: Any
    ) -> ShiftedPrior:
        """The prior of one row with this noise and these covariates or, from arrays, of each of many."""
        for name in others.keys() - {"df"}:
            raise unknown("argument", name, ["se", "cov", "corr", "covariates"], "Arguments")
        table = None if covariates is None else Covariates.check(self._as_rows(covariates), None)
        errors = np.ones((1, len(self.trends.each)))
        if se is not None or cov is not None:
            errors = self._errors({"se": se, "cov": cov, "corr": corr})
        elif self.trends.uses_noise:
            raise InputError("This prior depends on the noise level. Give se= or cov=.")
        rows = max(len(errors), 1 if table is None else table.rows)
        if table is not None and {len(errors), table.rows} - {1, rows}:
            raise InputError(f"The noise has {len(errors):,} rows, but covariates has {table.rows:,}.")
        return self._shifted(np.broadcast_to(errors, (rows, errors.shape[1])), table and table.repeated(rows))

    def _as_rows(self, covariates: Any) -> Any:
        """With several covariates, a flat list of that many values is one row."""
        count = len(self.trends.each[0].terms.covariates)
        flat = isinstance(covariates, list | tuple | np.ndarray) and np.array(covariates, object).shape
        return [list(covariates)] if count > 1 and flat == (count,) else covariates

    def _errors(self, given: dict[str, Any]) -> Array:
        noise = {name: as_floats(name, values) for name, values in given.items() if values is not None}
        counts = [len(v) for name, v in noise.items() if v.ndim > (len(self.shape) if name == "se" else 2)]
        y = np.zeros((max(counts, default=1), *self.shape))
        if "se" in noise and noise["se"].shape == self.shape:
            noise["se"] = np.broadcast_to(noise["se"], y.shape)
        checked = as_kernel("normal").check(y, noise).columns["se"]
        errors = np.broadcast_to(checked, (len(y), checked.shape[1]))
        null = self.reader and self.reader.empirical_null
        return errors * null.spread if null else errors

    def for_data(self, data: Dataset) -> ShiftedPrior:
        data.check_prior_shape(self.shape)
        return self._shifted(values_and_errors(data)[1], data.covariates)

    def _shifted(self, se: Array, covariates: Covariates | None) -> ShiftedPrior:
        prior = ShiftedPrior(self.base, *self.trends.predict(se, covariates))
        return prior.learned_under(prior.kernel, self.reader, self.is_location)

    def numbers_per_row(self, kernel: Kernel) -> int:
        return self.base.numbers_per_row(kernel)

    def log_marginal(self, likelihood: Likelihood) -> Tensor:
        raise self._indefinite()

    def update(self, likelihood: Likelihood) -> RowPosteriors:
        raise self._indefinite()

    @property
    def atom_share(self) -> float:
        raise self._indefinite()

    def _indefinite(self) -> InputError:
        needs = ["se=..."] * self.trends.uses_noise + ["covariates=..."] * self.trends.uses_covariates
        return InputError(
            f"This prior differs from row to row. Say which rows with prior.given({', '.join(needs)})."
        )

    def __repr__(self) -> str:
        names = dict.fromkeys(name for names in self.trends.uses for name in names)
        return f"ConditionalPrior({self.base!r}, on {', '.join(names)})"


def values_and_errors(data: Dataset) -> tuple[Array, Array]:
    """y and se, both (rows, d). The error is infinite where a coordinate has no likelihood."""
    rows, count = data.rows, len(data.rows)
    if "se" in rows.columns:
        se = rows.columns["se"].reshape(len(rows.columns["se"]), -1)
        y = rows.y.reshape(count, -1)
        return y, np.where(np.isfinite(se) & data.noisy[:, None], se, np.inf)
    if "0 se" not in rows.columns:
        raise InputError("This prior was learned under normal noise, and takes only noise whose size is se.")
    parts = [values_and_errors(part) for part in data.coordinates()]
    return np.hstack([y for y, _ in parts]), np.hstack([se for _, se in parts])
