"""`empbayes plugins`: every installed part, with its package, columns and options."""

import argparse
import json
from typing import Any

from empbayes._base.errors import InputError

HELP = "List the installed parts, with their options and packages."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The listing takes none."""


def run(arguments: argparse.Namespace) -> None:
    from empbayes import registry

    rows, clashes = [["kind", "name", "package", "columns", "options"]], []
    for kind in registry.HOOKS:
        for name, claims in sorted(registry.claims(kind).items()):
            for part, plugin in claims:
                columns = _columns(part) if kind == "kernel" else ""
                rows.append([kind, name, plugin.package, columns, _options(part)])
            if len(claims) > 1:
                clashes.append(str(registry.clash(kind, name)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths, strict=False)).rstrip())
    for fault in registry.broken():
        print(f"\n{fault}")
    if clashes:
        raise InputError(" ".join(clashes))


def _columns(part: Any) -> str:
    from empbayes.kernels.building import as_kernel

    try:
        return ", ".join(as_kernel(part).column_names())
    except Exception:  # it needs options, or its constructor is at fault: neither should end the listing
        return "(known once built)"


def _options(part: Any) -> str:
    from empbayes.registry.options import options_of

    return ", ".join(
        f"{name} (required)" if option.default is option.empty else f"{name}={_as_toml(option.default)}"
        for name, option in options_of(part).items()
    )


def _as_toml(default: object) -> str:
    if default is None:
        return "unset"
    return json.dumps(default) if isinstance(default, bool | str) else repr(default)
