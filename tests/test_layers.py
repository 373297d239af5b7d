"""The built-in parts use only what a plugin's author may. import-linter checks the layers themselves."""

import ast
import re
from importlib import import_module
from pathlib import Path

import empbayes as eb

ROOT = Path(__file__).resolve().parent.parent


def listed():
    """The manual's table of what each package offers to plugins."""
    rows = re.findall(r"^\| `(empbayes\.\w+)` \|(.*)\|$", (ROOT / "docs/plugins.md").read_text("utf-8"), re.M)
    pairs = [(package, name) for package, cells in rows for name in re.findall(r"`(\w+)`", cells)]
    assert pairs
    return set(pairs)


def test_every_listed_name_exists():
    assert [pair for pair in listed() if not hasattr(import_module(pair[0]), pair[1])] == []


def test_built_in_parts_use_only_listed_names():
    used = set()
    for file in [*ROOT.glob("backends/**/*.py"), *ROOT.glob("plugins/**/*.py")]:
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "empbayes":
                used |= {(node.module, alias.name) for alias in node.names}
            elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "eb":
                assert node.attr in eb.__all__, file
    assert len(used) > 50
    assert used - listed() == set()
