"""Match the observations of a long table to their units."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np

from empbayes._base.arrays import Index, offers, refuse
from empbayes._base.errors import InputError
from empbayes.data.covariates import Covariates


def unit_codes(unit: Any, rows: int, index: Any = None, lenient: bool = False) -> tuple[Index, Any]:
    """Each row's unit, and a pandas index of their labels in order of first appearance.

    By default rows are units. If `lenient`, a missing label is one more label.
    """
    pd = import_module("pandas")
    if unit is None:
        return np.arange(rows), pd.RangeIndex(rows) if index is None else index
    parts = {name: np.asarray(part) for name, part in unit.items()} if isinstance(unit, Mapping) else None
    parts = parts or {
        getattr(unit, "name", None) or "unit": np.asarray(unit.cpu() if offers(unit, "cpu") else unit)
    }
    for name, labels in parts.items():
        if labels.shape != (rows,):
            raise InputError(
                f"unit has shape {labels.shape}. It must have one label for each of {rows:,} rows."
            )
        blank = labels == "" if labels.dtype.kind in "OUT" and not pd.isna(labels).any() else pd.isna(labels)
        advice = "Every observation needs its unit. Leave out those that have none."
        refuse(blank & (not lenient), name, "is missing", advice)
    whole = pd.MultiIndex.from_arrays([*parts.values()]) if len(parts) > 1 else pd.Index(labels)
    codes, found = whole.factorize(use_na_sentinel=False)
    return codes, found.set_names([*parts])


def by_unit(covariates: Covariates, firsts: Index, owners: Index) -> Covariates:
    for column in covariates.columns:
        own = column.values[firsts][owners]
        varies = (column.values != own) & ~(np.isnan(own) & np.isnan(column.values))
        refuse(varies, f'Covariate "{column.name}"', "differs within a unit", "Make it a term of a formula.")
    return covariates.take(firsts)
