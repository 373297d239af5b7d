"""Read a model's configuration, and build the parts that it names."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from empbayes import registry
from empbayes._base.errors import InputError, unknown
from empbayes.kernels.base import Kernel
from empbayes.kernels.independent import Independent
from empbayes.solver.objective import Objective
from empbayes.solver.settings import Settings
from empbayes.solver.strategy import AtomStrategy, GivenAtoms

SETTINGS = tuple(field.name for field in fields(Settings))
KEYS = ("kernel", "atoms", "objective", "backend", *SETTINGS)


def read(source: Mapping[str, Any] | str | os.PathLike[str], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of a TOML file or a dict, with those of `overrides` that are not None laid over them."""
    if isinstance(source, str | os.PathLike):
        try:
            source = tomllib.loads(Path(source).read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise InputError(f"Cannot read the configuration {source}: {error.strerror}.") from None
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"The configuration {source} is not valid UTF-8 TOML: {error}.") from None
    if not isinstance(source, Mapping):
        raise InputError(f"A configuration is a dict or the path of a TOML file; got {source!r}.")
    for key in (*source, *overrides):
        if key not in KEYS:
            raise unknown("configuration key", key, KEYS, "Keys")
    return {key: value for given in (source, overrides) for key, value in given.items() if value is not None}


def part(kind: str, spec: Any) -> Any:
    """A kernel, objective or atom strategy from an instance, a class, a name or a table."""
    base = {"kernel": Kernel, "objective": Objective, "atoms": AtomStrategy}[kind]
    if isinstance(spec, type) and issubclass(spec, base):
        return spec()
    if isinstance(spec, base):
        return spec
    if kind == "kernel" and isinstance(spec, list | tuple):
        return Independent([part(kind, each) for each in spec])
    if kind == "kernel" and callable(spec):
        return Kernel.from_distribution(spec)
    if kind == "atoms" and not isinstance(spec, str | Mapping):
        return GivenAtoms(spec)
    return registry.build(kind, spec)
