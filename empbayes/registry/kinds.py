"""The kinds of part, and what counts as one."""

import inspect
from typing import Any, ClassVar, NamedTuple

from empbayes._base.errors import InputError


class Part:
    """The base of every part's base class. It lets the registry tell a kind without importing its layer."""

    part_kind: ClassVar[str]


class Kind(NamedTuple):
    hook: str
    base: str  # the public name of its base class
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
    if (kind := _kind(part)) is None:
        bases = ", ".join(f"eb.{row.base}" for row in KINDS.values())
        raise InputError(
            f"{part!r} is not a part. Give a subclass of {bases}, or a function that returns a distribution."
        )
    return kind


def checked(kind: str, name: object, part: Any) -> Any:
    """The part, if it is a complete class of that kind. A kernel may also be an instance or a function."""
    row = KINDS[kind]
    if not isinstance(name, str) or not name:
        raise InputError(f"The name of a part must be a string, and not empty; got {name!r}.")
    if _kind(part) != kind or not (kind == "kernel" or isinstance(part, type)):
        raise InputError(f'The {row.noun} "{name}" must be a subclass of eb.{row.base}; got {part!r}.')
    if inspect.isabstract(part):
        lacking = ", ".join(sorted(vars(part)["__abstractmethods__"]))
        raise InputError(f'The {row.noun} "{name}" must define {lacking}.')
    return part


def _kind(part: object) -> str | None:
    cls = part if isinstance(part, type) else type(part)
    if issubclass(cls, Part):
        return cls.part_kind
    return "kernel" if callable(part) and not isinstance(part, type) else None
