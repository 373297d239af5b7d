"""A prior for each noise level and value of the covariates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from empbayes._base.arrays import Array, as_floats, refuse
from empbayes._base.errors import InputError, unknown
from empbayes.data.covariates import Covariates
from empbayes.kernels import Kernel, Likelihood
from empbayes.kernels.building import as_kernel
from empbayes.kernels.capabilities import precision_column
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.independent import Independent
from empbayes.numerics import RowPosteriors
from empbayes.numerics.link import Link
from empbayes.priors.base import Prior
from empbayes.priors.normal_mixture import NormalMixturePrior
from empbayes.priors.shifted import Anchor, ShiftedPrior
from empbayes.priors.trend import Trends


class ConditionalPrior(Prior):
    """theta = location + scale × tau, where tau has the prior `base` and `trends` give the other two.

    With a `link`, that holds on its real line. With an `anchor`, the trends also give the odds that theta has
    that prior instead, which stays at the null.
    """

    def __init__(
        self, base: Prior, trends: Trends, link: Link | None = None, anchor: NormalMixturePrior | None = None
    ) -> None:
        self.base, self.trends, self.shape, self.kernel = base, trends, base.shape, base.kernel
        self.link, self.anchor = link or Link.identity(base.dimension), anchor

    @property
    def precision(self) -> str:
        """The column that gives the noise level."""
        return (self.kernel and precision_column(self.kernel)) or "se"

    def given(self, *, covariates: Any = None, **columns: Any) -> ShiftedPrior:
        """The prior of one row with this noise and these covariates or, from arrays, of each of many."""
        columns = {name: as_floats(name, values) for name, values in columns.items() if values is not None}
        names = dict.fromkeys(
            [*(self.kernel.column_names() if self.kernel else ()), "se", "cov", "corr", "df"]
        )
        for name in columns.keys() - names.keys():
            raise unknown("argument", name, [*names, "covariates"], "Arguments")
        table = None if covariates is None else Covariates.check(self._as_rows(covariates), None)
        precisions = self._precisions(columns)
        rows = max(len(precisions), 1 if table is None else table.rows)
        if table is not None and {len(precisions), table.rows} - {1, rows}:
            raise InputError(f"The noise has {len(precisions):,} rows, but covariates has {table.rows:,}.")
        precisions, table = (
            np.broadcast_to(precisions, (rows, self.dimension)),
            table and table.repeated(rows),
        )
        if self.reader and self.trends.uses_noise:
            precisions = self.reader.errors(precisions, columns.get("df"), table)
        return self.at(self.trends.predict(precisions, table))

    def _as_rows(self, covariates: Any) -> Any:
        """With several covariates, a flat list of that many values is one row."""
        count = len(self.trends.each[0].terms.covariates)
        flat = isinstance(covariates, list | tuple | np.ndarray) and np.array(covariates, object).shape
        return [list(covariates)] if count > 1 and flat == (count,) else covariates

    def _precisions(self, columns: Mapping[str, Array]) -> Array:
        """(rows or 1, d). Any column of precision is read and checked as standard errors are."""
        if isinstance(self.kernel, Independent) and self.trends.uses_noise:  # each part has its own column
            rows = max((len(values) for values in columns.values() if values.ndim), default=1)
            return Dataset.check(self.kernel, np.ones((rows, self.dimension)), None, columns).precisions()
        if isinstance(self.kernel, Independent):
            return np.ones((1, self.dimension))
        noise = {name: columns[name] for name in ("cov", "corr") if name in columns}
        noise |= {"se": columns[self.precision]} if self.precision in columns else {}
        if not noise and self.trends.uses_noise:
            raise InputError(f"This prior depends on the noise level. Give {self.precision}=.")
        if not noise:
            return np.ones((1, self.dimension))
        refuse(columns.get(self.precision, np.zeros(())) < 0, self.precision, "is negative", "It cannot be.")
        if (
            self.precision != "se"
            and noise["se"].ndim == len(self.shape) == 1
            and noise["se"].shape != self.shape
        ):
            noise["se"] = np.repeat(noise["se"][:, None], self.dimension, axis=1)
        counts = [len(v) for name, v in noise.items() if v.ndim > (len(self.shape) if name == "se" else 2)]
        y = np.zeros((max(counts, default=1), *self.shape))
        if "se" in noise and noise["se"].shape == self.shape:
            noise["se"] = np.broadcast_to(noise["se"], y.shape)
        return np.broadcast_to(as_kernel("normal").check(y, noise).columns["se"], (len(y), self.dimension))

    def for_data(self, data: Dataset) -> ShiftedPrior:
        data.check_prior_shape(self.shape)
        if self.trends.uses_noise and precision_column(data.kernel) != self.precision:
            raise InputError(f"This prior depends on {self.precision}, which this kernel does not take.")
        return self.at(self.trends.predict(data.precisions(), data.covariates))

    def at(self, frames: Array) -> ShiftedPrior:
        """The prior of rows with these locations, scales and null log odds, (3, rows, d)."""
        anchor = None if self.anchor is None else Anchor(self.anchor, frames[2, :, 0])
        prior = ShiftedPrior(self.base, frames[0], frames[1], self.link, anchor)
        return prior.learned_under(self.kernel, self.reader, self.is_location)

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
        needs = [f"{self.precision}=..."] * self.trends.uses_noise + [
            "covariates=..."
        ] * self.trends.uses_covariates
        return InputError(
            f"This prior differs from row to row. Say which rows with prior.given({', '.join(needs)})."
        )

    def __repr__(self) -> str:
        names = dict.fromkeys(name for names in self.trends.uses for name in names)
        return f"ConditionalPrior({self.base!r}, on {', '.join(names)})"
