"""`by=`: a model for each group of rows, and one result for them all."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from importlib import import_module
from typing import Any, cast

import numpy as np

from empbayes._base.arrays import Array, Index, offers
from empbayes._base.errors import InputError, RowError
from empbayes.data.frames import asks_for_corr, from_frame, names_in, refuse_dask
from empbayes.data.labels import Labels
from empbayes.denoising.config import KEYS, taken
from empbayes.denoising.posterior import Posterior
from empbayes.units.table import unit_codes

PER_ROW = ("mean", "sd", "cov", "log_density", "lfsr", "lfsr_any", "svalue", "lfdr", "qvalue")


@dataclass(frozen=True, eq=False, repr=False)
class GroupedPosterior:
    """Each row's figures, in the rows' order. Those of `PER_ROW` are attributes, as in a `Posterior`."""

    groups: dict[Any, Posterior]  # in order of first appearance
    _rows: dict[Any, Index]
    _labels: Labels

    def _joined(self, figure: Callable[[Posterior, Index], Array], axis: int = 0) -> Array:
        parts = [figure(self.groups[label], rows) for label, rows in self._rows.items()]
        order = np.argsort(np.concatenate(list(self._rows.values())))
        return np.concatenate(parts, axis).take(order, axis)

    def __getattr__(self, name: str) -> Array:
        if name in PER_ROW:
            return self._joined(lambda post, _: getattr(post, name))
        if hasattr(Posterior, name) and not name.startswith("_"):
            raise AttributeError(f"Each group has its own {name}: use groups[label].{name}.")
        raise AttributeError(name)

    def quantile(self, level: Any) -> Array:
        return self._joined(lambda post, _: post.quantile(level), np.ndim(level))

    def interval(self, level: float = 0.9) -> tuple[Array, Array]:
        low, high = self._joined(lambda post, _: np.stack(post.interval(level)), 1)
        return low, high

    def prob(self, above: Any = None, below: Any = None) -> Array:
        def own(cuts: Any, post: Posterior, rows: Index) -> Any:
            if np.ndim(cuts) < post.mean.ndim:
                return cuts
            if len(cuts) != (count := sum(map(len, self._rows.values()))):
                raise InputError(f"A threshold has {len(cuts):,} values, for {count:,} rows.")
            return np.asarray(cuts)[rows]

        return self._joined(lambda post, rows: post.prob(own(above, post, rows), own(below, post, rows)))

    def figures(self, level: float = 0.9) -> dict[str, Array]:
        """The figures that every group has."""
        found = {post: post.figures(level) for post in self.groups.values()}
        names = [name for name in next(iter(found.values())) if all(name in own for own in found.values())]

        def joined(name: str) -> Array:
            return self._joined(lambda post, _: found[post][name])

        return {name: joined(name) for name in names}

    def to_frame(self, level: float = 0.9) -> Any:
        return self._labels.frame(self.figures(level), next(iter(self.groups.values())).data.theta_names)

    def __repr__(self) -> str:
        return "\n\n".join(f"{label}\n{post}" for label, post in self.groups.items())


def by_groups[Verb: Callable[..., Any]](verb: Verb) -> Verb:
    @wraps(verb)
    def grouped(y: Any, **keywords: Any) -> Any:
        if (by := taken(keywords, "by")) is None:
            return verb(y, **keywords)
        if keywords.get("unit") is not None or (isinstance(y, str) and "~" in y):
            raise InputError("by= gives a result for each row, and a long table one for each unit. Split it.")
        options = {name: keywords.pop(name) for name in (*KEYS, "progress") if name in keywords}
        refuse_dask({"by": by})
        if keywords.get("data") is not None and (names := names_in(by)):
            by = from_frame(names[0], {"data": keywords["data"], "covariates": names})[1]["covariates"]
        if asks_for_corr(keywords):
            options["corr"] = keywords.pop("corr")
        y, columns = from_frame(y, keywords)
        labels = Labels.of(y)
        for name, values in {**columns, "by": by}.items():
            labels.check_order(name, values)
        rows = _members(by, count := len(y))
        found = {}
        for label, own in rows.items():
            try:
                found[label] = verb(_part(y, own, count), **_part(columns, own, count), **options)
            except RowError as error:
                index = (int(own[error.index[0]]), *error.index[1:])
                fault = RowError(error.argument, error.fault, error.advice, error.count, index, error.value)
                raise InputError(f"In group {label!r}: {fault}") from None
            except InputError as error:
                raise InputError(f"In group {label!r}: {error}") from None
        return GroupedPosterior(found, rows, labels)

    return cast("Verb", grouped)


def _members(by: Any, count: int) -> dict[Any, Index]:
    parts = by if isinstance(by, Mapping) else {"by": by}
    if any(np.shape(part) != (count,) for part in parts.values()) or not count:
        raise InputError(f"by must have one label for each of {count:,} rows, or name columns of data=.")
    codes, labels = unit_codes(parts, count, lenient=True)
    order = np.argsort(codes, kind="stable")
    blank = import_module("pandas").isna
    keys = [None if not isinstance(label, tuple) and blank(label) else label for label in labels.tolist()]
    return dict(zip(keys, np.split(order, np.cumsum(np.bincount(codes))[:-1]), strict=True))


def _part(values: Any, rows: Index, count: int) -> Any:
    """Some rows of an argument. What all rows share stays whole."""
    if isinstance(values, Mapping):
        return {name: _part(column, rows, count) for name, column in values.items()}
    if isinstance(values, list | tuple):
        return [values[row] for row in rows] if len(values) == count else values
    if tuple(getattr(values, "shape", ()))[:1] != (count,):
        return values
    return values.iloc[rows] if offers(values, "iloc") else values[rows]
