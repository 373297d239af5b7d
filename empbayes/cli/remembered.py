"""The flags that a saved model keeps, so that `apply` needs none."""

import argparse
from typing import TYPE_CHECKING, Any

from empbayes._base.errors import InputError
from empbayes.cli.columns import SPREADS

if TYPE_CHECKING:
    from empbayes.cli.data import Data
    from empbayes.units.model import UnitModel

LISTS = ("y", "by", "covariates", "groups")
LEVEL = 0.9
SCALES = "ratio", "interval_level"  # how the columns are to be read, if that was said


def notes(arguments: argparse.Namespace, given: Data) -> dict[str, Any]:
    flags: dict[str, Any] = {name: getattr(arguments, name) or [] for name in LISTS}
    # In a new file, a column of group names may happen to hold mostly numbers.
    flags["groups"] = [name for name, values in given.covariates.items() if values.dtype == object]
    flags |= {name: value for name in SCALES if (value := getattr(arguments, name))}
    return {"flags": flags | {"columns": arguments.columns, "level": getattr(arguments, "level", LEVEL)}}


def recall(arguments: argparse.Namespace, notes: Any, units: UnitModel | None = None) -> None:
    """Fill in the flags that were not given. A model saved from Python may have any notes, or none."""
    flags: Any = notes.get("flags") if isinstance(notes, dict) else None
    if not _is_sound(flags):
        flags = (
            {name: [] for name in LISTS}
            | {"columns": {}, "level": LEVEL}
            | (_flags_of(units) if units else {})
        )
    _recall_units(arguments, units)
    for place, name in enumerate(arguments.y or []):
        if name in flags["y"] and flags["y"].index(name) != place:
            raise InputError(f"--y is in another order than the model's. Give {','.join(flags['y'])}.")
    for name in ("y", "by", "level"):
        setattr(arguments, name, getattr(arguments, name) or flags[name])
    arguments.ratio |= flags.get("ratio") is True
    if not arguments.columns.keys() & SPREADS and isinstance(flags.get("interval_level"), float):
        arguments.interval_level = arguments.interval_level or flags["interval_level"]
    if not arguments.covariates and not arguments.groups:
        arguments.covariates, arguments.groups = flags["covariates"], flags["groups"]
    replaced = set(SPREADS) if arguments.columns.keys() & SPREADS else set()
    replaced |= {"corr"} if "cov" in arguments.columns else set()
    kept = {name: entries for name, entries in flags["columns"].items() if name not in replaced}
    arguments.columns = kept | arguments.columns
    if not arguments.y and arguments.formula is None:
        raise InputError(
            f"{arguments.model} does not name its columns. Give --y, and the noise, such as --se."
        )


def _flags_of(units: UnitModel) -> dict[str, Any]:
    """The flags that stand for the names and numbers in a call from Python."""
    columns = {
        name: [str(entry) for entry in (value if isinstance(value, list | tuple) else [value])]
        for name, value in units.arguments.items()
        if name != "unit" or name in units.kernel.column_names()
    }
    y, covariates = columns.pop("y", []), columns.pop("covariates", [])
    return {"y": [] if units.formula else y, "covariates": covariates, "columns": columns}


def _recall_units(arguments: argparse.Namespace, units: UnitModel | None) -> None:
    if units is None:
        if arguments.unit is not None:
            raise InputError(f"{arguments.model} was not fitted to a long table. Leave out --unit.")
    elif units.formula:
        if arguments.y or arguments.unit is not None:
            raise InputError(
                f'{arguments.model} has the formula "{units.formula.text}", which names its columns. '
                "Leave out --y and --unit."
            )
        arguments.formula = units.formula.text
    elif arguments.unit is None and "unit" not in units.kernel.column_names():
        if not isinstance(unit := units.arguments.get("unit"), str):
            raise InputError(f"{arguments.model} does not name its column of units. Give --unit.")
        arguments.unit = unit


def _is_sound(flags: Any) -> bool:
    if not isinstance(flags, dict) or not isinstance(flags.get("columns"), dict):
        return False
    lists = [*map(flags.get, LISTS), *flags["columns"].values()]
    named = all(isinstance(each, list) and all(isinstance(name, str) for name in each) for each in lists)
    return named and isinstance(flags.get("level"), float)
