"""Read a model's configuration."""

import os
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from empbayes._base.errors import InputError, unknown
from empbayes.solver.settings import Settings

SETTINGS = tuple(field.name for field in fields(Settings))
KEYS = ("kernel", "atoms", "objective", "backend", *SETTINGS)


def read(source: Mapping[str, Any] | str | os.PathLike[str], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of a TOML file or a dict, with those of `overrides` that are not None laid over them."""
    given = load(source, KEYS), load(overrides, KEYS)
    return {key: value for keys in given for key, value in keys.items() if value is not None}


def load(source: Mapping[str, Any] | str | os.PathLike[str], keys: Collection[str]) -> Mapping[str, Any]:
    if isinstance(source, str | os.PathLike):
        try:
            source = tomllib.loads(Path(source).read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise InputError(f"Cannot read the configuration {source}: {error.strerror}.") from None
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"The configuration {source} is not valid UTF-8 TOML: {error}.") from None
    if not isinstance(source, Mapping):
        raise InputError(f"A configuration is a dict or the path of a TOML file; got {source!r}.")
    for key in source:
        if key not in keys:
            raise unknown("configuration key", key, keys, "Keys")
    return source
