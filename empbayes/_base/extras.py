"""Import a library that only an extra installs."""

from importlib import import_module
from typing import Any

from empbayes._base.errors import InputError


class MissingExtra(InputError, ImportError):
    """A feature whose library is not installed."""


def optional(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError:
        raise MissingExtra(
            f'This needs the extra "{extra}". In your clone of empbayes, run: pip install ".[{extra}]"'
        ) from None
