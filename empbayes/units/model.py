"""How a long table is read into units, and what has been learned about the parameters that they share."""

import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from torch.distributions import constraints

from empbayes._base.arrays import Array, as_floats, offers, refuse
from empbayes._base.errors import InputError, unknown
from empbayes.data import Rows
from empbayes.data.covariates import Covariates
from empbayes.data.effects import REACH, Effects
from empbayes.data.frames import columns_of, from_frame, names_in
from empbayes.data.labels import Labels
from empbayes.kernels import Kernel
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.linear_predictor import DESIGN, OFFSET, LinearPredictor
from empbayes.kernels.regression import FIXED, RegressionUnits
from empbayes.kernels.units import Units
from empbayes.units.formula import INTERCEPT, Formula, is_formula
from empbayes.units.shared import Shared, SharedSet
from empbayes.units.table import by_unit, unit_codes


def is_long(kernel: Kernel, y: Any, arguments: Mapping[str, Any]) -> bool:
    """Whether a call has a formula, units or shared parameters.

    A kernel's own column wins over those keywords.
    """
    ours = {"unit", "shared"} - {*kernel.column_names()}
    return any(arguments.get(name) is not None for name in ours) or is_formula(y, arguments.get("data"))


class Table(NamedTuple):
    """The arguments of a call as arrays, with a row for each observation."""

    y: Any
    unit: Any
    columns: dict[str, Any]  # with the designs, the weights and the covariates
    names: tuple[
        tuple[str, ...], tuple[str, ...]
    ]  # of the formula's coefficients, and of theta's coordinates


@dataclass(frozen=True)
class UnitModel:
    """`free` holds the formula's coefficients, then the other shared parameters on their real lines."""

    kernel: Kernel  # of one observation
    formula: Formula | None
    arguments: Mapping[str, Any]  # names and numbers, which new tables need not repeat; None for an array
    shared: SharedSet
    free: Array
    coefficients: tuple[str, ...] = ()
    theta_names: tuple[str, ...] = ()
    effects: Effects = field(default_factory=Effects)
    # (p, p + d): moves of `free` and of the prior's mean, whose squares add up to their covariance.
    doubts: Array = field(default_factory=lambda: np.empty((0, 0)))
    start: Array | None = None  # where the search for `free` began; not saved

    @classmethod
    def learn(
        cls, kernel: Kernel, y: Any, given: Mapping[str, Any], keywords: Iterable[str]
    ) -> tuple[UnitModel, Dataset]:
        """The model that a call describes, at its starting values, and the call's units."""
        given = {name: value for name, value in given.items() if value is not None}
        shared = {} if "shared" in kernel.column_names() else given.pop("shared", {})
        formula = Formula(y) if is_formula(y, given.get("data")) else None
        if "covariates" in given and "covariates" not in keywords:
            raise unknown("argument", "covariates", [*kernel.column_names(), *keywords], "Arguments")
        if "df" in given and "df" not in kernel.column_names():
            raise InputError('A long table takes no df. Leave out se to learn it, or use kernel="student_t".')
        if formula and "unit" in given and "unit" not in kernel.column_names():
            raise InputError("The formula names the units, as in (1 | unit). Leave out unit=.")
        kept = {n: v for n, v in {"y": y, **given}.items() if names_in(v) or isinstance(v, numbers.Real)}
        plain = {name: np.asarray(v).tolist() for name, v in kept.items() if name != "weights"}
        plain |= dict.fromkeys(given.keys() - {"data", "shared", "weights", *plain})
        model = cls(kernel, formula, plain, SharedSet(), np.empty(0))
        table, (column, name) = model.table(y, given), kernel.nuisance or ("", "")
        if (
            name
            and isinstance(shared, Mapping)
            and not {column, "cov"} & {*given}
            and not {column, name} & {*shared}
        ):
            spread = float(np.nanstd(as_floats("y", table.y))) if kernel.is_location else 0.5
            shared = {**shared, name: Shared(spread if spread > 0 else 1.0, constraints.positive)}
        found, start = SharedSet.check(shared, {name: column})
        _check_names(kernel, found, given, formula is not None)
        free = np.append(np.zeros(len(table.names[0])), start)
        model = replace(
            model,
            shared=found,
            free=free,
            start=free,
            coefficients=table.names[0],
            theta_names=table.names[1],
        )
        return model, model.units(table, keywords)

    @property
    def labels(self) -> tuple[str, ...]:
        return (*self.coefficients, *self.shared.labels)

    @property
    def observation(self) -> Kernel:
        """The kernel of one observation, for the prior's theta."""
        return LinearPredictor(self.kernel, len(self.theta_names)) if self.formula else self.kernel

    def values(self, free: Array) -> Array:
        """The shared parameters themselves, along the last axis."""
        count = len(self.coefficients)
        return np.concatenate([free[..., :count], self.shared.values(free[..., count:])], axis=-1)

    def with_ends(self, ends: Array) -> UnitModel:
        """From 90% intervals of the free numbers, (2, p)."""
        low, high = np.sort(self.values(ends), axis=0)
        high = np.where(np.isinf(ends[1]) & (high > 1e90), np.inf, high)  # the link stops short of infinity
        errors, intervals = (high - low) / (2 * REACH), np.column_stack([low, high])
        return replace(self, effects=Effects(self.labels, self.values(self.free), errors, intervals))

    def read(self, y: Any, given: Mapping[str, Any]) -> Dataset:
        """The units of a new table. It may stand in the place of y."""
        if isinstance(y, Mapping) or (offers(y, "columns") and "data" not in given and "y" in self.arguments):
            y, given = None, {**given, "data": y}
        if y is None and "y" not in self.arguments:
            raise InputError("The fitted rows were not named columns of a table, so give y and unit= again.")
        return self.units(self.table(self.arguments["y"] if y is None else y, given), ())

    def table(self, y: Any, given: Mapping[str, Any], lenient: bool = False) -> Table:
        """With y None, the table is read without it.

        If `lenient`, it may also lack the units, and any effort.
        """
        data = given.get("data")
        present, effort = columns_of(data), getattr(self.kernel, "effort", None)
        spare, recalled = {"unit", effort, "covariates"} if lenient else set(), {}
        for name, value in self.arguments.items():
            lacking = value is None or not {*names_in(value)} <= {*present}
            if name == "y" or given.get(name) is not None or (lacking and name in spare):
                continue
            if value is None or (lacking and data is None):
                raise InputError(f"The fitted rows had {name}, so new rows need it too.")
            recalled[name] = value
        if self.formula and data is None:
            raise InputError("A formula names the columns of a table. Give data= too.")
        values, columns = from_frame(None if self.formula else y, {**given} | recalled)
        if self.formula is None:
            unit = None if "unit" in self.kernel.column_names() else columns.pop("unit", None)
            return Table(values, unit, columns, ((), ()))
        grouping = self.formula.parsed.grouping
        rows = len(data[present[0]]) if present else 0  # type: ignore[index]
        fixed, random, offset = self.formula.designs(data, rows)
        if y is not None:
            y, trials = self.formula.response(data)
            columns |= {} if trials is None else {"trials": trials}
        columns |= {effort: 1} if effort and effort not in columns else {}
        columns[FIXED] = np.reshape(list(fixed.values()), (len(fixed), rows)).T
        columns |= {} if offset is None else {OFFSET: offset}
        if list(random) != [INTERCEPT]:
            columns[DESIGN] = (
                np.column_stack(list(random.values())) if len(random) > 1 else next(iter(random.values()))
            )
        names = tuple(fixed), tuple(random)
        if lenient and not {*grouping} <= {*present}:
            return Table(y, None, columns, names)
        unit = from_frame(None, {"data": data, "covariates": grouping})[1]["covariates"]
        return Table(y, unit if len(grouping) > 1 else unit[grouping[0]], columns, names)

    def units(self, table: Table, keywords: Iterable[str]) -> Dataset:
        columns = dict(table.columns)
        weights, covariates, fixed = (columns.pop(name, None) for name in ("weights", "covariates", FIXED))
        seen = self._observations(table.y, weights, columns, keywords)
        rows, noisy = seen.rows, seen.noisy
        if fixed is not None:
            rows, noisy = (
                replace(rows, columns={**rows.columns, FIXED: fixed}),
                noisy & ~np.isnan(fixed).any(axis=1),
            )
        seen.labels.check_order("unit", table.unit)
        owners, index = unit_codes(table.unit, len(rows), seen.labels.index)
        order = np.flatnonzero(noisy)[np.argsort(owners[noisy], kind="stable")]
        edges = np.append(0, np.bincount(owners[order], minlength=len(index)).cumsum())
        kind = RegressionUnits if self.formula else Units
        kernel = kind(seen.kernel, rows.take(order), edges, seen.theta_shape, self.shared, self.free)
        kernel.theta_names = self.theta_names if len(self.theta_names) > 1 else kernel.theta_names
        # A unit is represented by its first observation that is not missing.
        firsts = np.unique(owners, return_index=True)[1]
        filled = np.diff(edges) > 0
        starts = edges[:-1][filled]
        firsts[filled] = order[starts]
        varies = noisy & (rows.weights != rows.weights[firsts][owners])
        refuse(varies, "weights", "differs within a unit", "A weight counts whole units.", rows.weights)
        units = Rows(np.arange(len(index), dtype=np.float64), {}, rows.weights[firsts])
        side = (
            None if covariates is None else by_unit(Covariates.check(covariates, len(rows)), firsts, owners)
        )
        labels = Labels(index, None, seen.labels.polars or Labels.of(table.unit).polars)
        return Dataset(kernel, units, seen.theta_shape, kernel.noisy(units), labels, covariates=side)

    def _observations(
        self, y: Any, weights: Any, columns: dict[str, Any], keywords: Iterable[str]
    ) -> Dataset:
        """The kernel checks its rows with the shared parameters among their columns, and then loses those."""
        if columns.keys() & {"cov", "corr"}:
            raise InputError(
                "A long table takes se, and neither cov nor corr. Pool each unit's estimates first."
            )
        values, kernel = self.shared.values(self.free[len(self.coefficients) :]), self.observation
        if any(entry.shape for entry in self.shared.entries):
            return _plainly_checked(kernel, y, weights, columns)
        ours = {entry.keyword: value for entry, value in zip(self.shared.entries, values, strict=True)}
        data = Dataset.check(kernel, y, weights, columns | ours, keywords)
        refuse(data.exact, "se", "is zero", "In a long table, each observation needs some noise.")
        if kernel is not data.kernel and ours:
            raise InputError(
                "Shared parameters under a built-in kernel need one number for each observation."
            )
        rows = replace(data.rows, columns={n: v for n, v in data.rows.columns.items() if n not in ours})
        return replace(data, rows=rows)


class _Unchecked(Kernel):
    """Stands in for a kernel whose own check cannot take an array that all rows share."""

    def __init__(self, shape: tuple[int, ...] | None) -> None:
        self.shape = shape

    def log_prob(self, y: Any, theta: Any, **columns: Any) -> Any:
        raise NotImplementedError


def _plainly_checked(kernel: Kernel, y: Any, weights: Any, columns: Mapping[str, Any]) -> Dataset:
    return replace(Dataset.check(_Unchecked(kernel.shape), y, weights, columns), kernel=kernel)


def _check_names(kernel: Kernel, shared: SharedSet, given: Mapping[str, Any], is_formula: bool) -> None:
    for entry in shared.entries:
        if entry.keyword not in kernel.column_names() and not kernel.takes_any_column():
            raise unknown("argument of the kernel", entry.name, kernel.column_names(), "It takes")
        if entry.keyword in given:
            raise InputError(f'"{entry.keyword}" is both shared and given. Keep one.')
        if entry.shape and is_formula:
            raise InputError(f'Beside a formula, shared["{entry.name}"] must be one number.')
    known = {*given, *(entry.keyword for entry in shared.entries)}
    for p in kernel.parameters() if any(entry.shape for entry in shared.entries) else ():
        if p.name in kernel.column_names() and p.name not in known and p.default is p.empty:
            raise InputError(f"This kernel needs {p.name}: a number, or one for each row.")
