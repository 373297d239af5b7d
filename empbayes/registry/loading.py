"""Ask each plugin for its parts, one plugin at a time, so that a broken one costs only its own."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import pluggy

from empbayes._base.errors import InputError, unknown
from empbayes.registry import hooks
from empbayes.registry.kinds import KINDS, checked

FAILURES = Exception, SystemExit


@dataclass
class Plugin:
    package: str  # as a user would know it
    source: str  # where it is defined
    parts: dict[tuple[str, str], Any] = field(default_factory=dict)  # by kind and name
    faults: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.package} ({self.source})"

    def read(self, namespace: object) -> None:
        """Call the hooks of a module or object."""
        manager = pluggy.PluginManager("empbayes")
        manager.add_hookspecs(hooks)
        try:
            manager.register(namespace, self.source)
        except FAILURES as error:
            self.faults.append(f"Its hooks cannot be read: {_cause(error)}.")
            return
        kinds = {row.hook: kind for kind, row in KINDS.items()}
        callers = manager.get_hookcallers(namespace) or []
        if not callers:
            self.faults.append("It has no hooks. Mark each with @eb.hookimpl.")
        for caller in callers:
            if caller.name in kinds:
                self._call(kinds[caller.name], caller)
            elif not all(hook.optionalhook for hook in caller.get_hookimpls()):
                self.faults.append(str(unknown("hook", caller.name, kinds, "Hooks")))

    def _call(self, kind: str, hook: pluggy.HookCaller) -> None:
        try:
            answers = hook() or [None]  # pluggy drops the None of a forgotten `return`
        except FAILURES as error:
            self.faults.append(f"{hook.name} raised {_cause(error)}.")
            return
        for answer in answers:
            if not isinstance(answer, Mapping):
                self.faults.append(f"{hook.name} must return a dict from names to parts; got {answer!r}.")
                continue
            for name, part in answer.items():
                try:
                    self.parts[kind, name] = checked(kind, name, part)
                except InputError as error:
                    self.faults.append(str(error))
                except FAILURES as error:
                    self.faults.append(f'Reading "{name}" raised {_cause(error)}.')


@cache
def installed() -> tuple[Plugin, ...]:
    """The plugins in the entry-point group, working or not."""
    return tuple(sorted(map(_load, entry_points(group="empbayes")), key=str))


def _load(entry: EntryPoint) -> Plugin:
    plugin = Plugin(entry.dist.name if entry.dist else entry.name, entry.value)
    try:
        namespace = entry.load()
    except FAILURES as error:
        plugin.faults.append(f"Importing it raised {_cause(error)}.")
    else:
        plugin.read(namespace)
    return plugin


def _cause(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split()).rstrip(".:")
