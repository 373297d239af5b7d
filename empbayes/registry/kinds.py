"""The kinds of part, and what counts as one."""

import inspect
from typing import Any, NamedTuple

import empbayes as eb
from empbayes._base.errors import InputError


class Kind(NamedTuple):
    hook: str
    base: str  # a public name, looked up late because the base classes import the registry
    noun: str


KINDS = {
    "kernel": Kind("empbayes_kernels", "Kernel", "kernel"),
    "atoms": Kind("empbayes_atoms", "AtomStrategy", "atom strategy"),
    "objective": Kind("empbayes_objectives", "Objective", "objective"),
    "backend": Kind("empbayes_backends", "MixingModel", "backend"),
    "prior": Kind("empbayes_priors", "PriorFamily", "prior family"),
}


def kind_of(part: object) -> str:
    """The kind whose base class the part has. A function is a kernel."""
    cls = part if isinstance(part, type) else type(part)
    for kind, row in KINDS.items():
        if issubclass(cls, getattr(eb, row.base)):
            return kind
    if _is_function(part):
        return "kernel"
    bases = ", ".join(f"eb.{row.base}" for row in KINDS.values())
    raise InputError(
        f"{part!r} is not a part. Give a subclass of {bases}, or a function that returns a distribution."
    )


def checked(kind: str, name: object, part: Any) -> Any:
    """The part as it is kept: a class or, for a kernel, perhaps an instance."""
    row = KINDS[kind]
    if not isinstance(name, str) or not name:
        raise InputError(f"The name of a part must be a string, and not empty; got {name!r}.")
    if kind == "kernel" and isinstance(part, eb.Kernel):
        return part
    if kind == "kernel" and _is_function(part):
        return eb.Kernel.from_distribution(part)
    if not (isinstance(part, type) and issubclass(part, getattr(eb, row.base))):
        raise InputError(f'The {row.noun} "{name}" must be a subclass of eb.{row.base}; got {part!r}.')
    if inspect.isabstract(part):
        lacking = ", ".join(sorted(vars(part)["__abstractmethods__"]))
        raise InputError(f'The {row.noun} "{name}" must define {lacking}.')
    return part


def _is_function(part: object) -> bool:
    return callable(part) and not isinstance(part, type)
