"""A part's options are its constructor's keywords. Check those of a configuration against them."""

import inspect
import numbers
from annotationlib import Format
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from inspect import Parameter
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from empbayes._base.errors import InputError, unknown

Test = Callable[[object], bool]
SIMPLE: dict[type, tuple[str, Test]] = {
    bool: ("true or false", lambda value: isinstance(value, bool)),
    int: (
        "a whole number",
        lambda value: isinstance(value, numbers.Integral) and not isinstance(value, bool),
    ),
    float: ("a number", lambda value: isinstance(value, numbers.Real) and not isinstance(value, bool)),
    str: ("a string", lambda value: isinstance(value, str)),
    NoneType: ("None", lambda value: value is None),
}


def options_of(part: object) -> dict[str, Parameter]:
    """The options by name. A part that is already an instance has none."""
    return {p.name: p for p in _parameters(part) if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def check_options(what: str, part: object, given: Mapping[str, Any]) -> None:
    """Refuse an option that is unknown, missing, or not of its simple type. `what` names the part."""
    options = options_of(part)
    for key, value in given.items():
        if key in options:
            allowed = _allowed(options[key].annotation)
            if allowed and not any(holds(value) for _, holds in allowed):
                needs = " or ".join(words for words, _ in allowed)
                raise InputError(f"In {what}, {key} must be {needs}; got {value!r}.")
        elif not any(p.kind is p.VAR_KEYWORD for p in _parameters(part)):
            raise unknown(f"option of {what}", key, options, "Options")
    for key, option in options.items():
        if option.default is option.empty and key not in given:
            raise InputError(f'The {what} needs the option {key}. Give a table with "name" and "{key}".')


def _parameters(part: object) -> tuple[Parameter, ...]:
    return _of_class(part) if isinstance(part, type) else ()


@cache
def _of_class(part: type) -> tuple[Parameter, ...]:
    """Annotations are resolved one by one, since some may name what only a type checker imports."""
    names = getattr(inspect.getattr_static(part, "__init__"), "__globals__", {})
    parameters = []
    for parameter in inspect.signature(part, annotation_format=Format.STRING).parameters.values():
        if isinstance(parameter.annotation, str):
            with suppress(Exception):
                parameter = parameter.replace(annotation=eval(parameter.annotation, names))
        parameters.append(parameter)
    return tuple(parameters)


def _allowed(annotation: Any) -> list[tuple[str, Test]]:
    """The alternatives that an annotation allows. Empty unless all of them are simple."""
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return [(" or ".join(map(repr, members)), members.__contains__)]
    if origin in (Union, UnionType):
        each = list(map(_allowed, members))
        return [one for allowed in each for one in allowed] if all(each) else []
    return [SIMPLE[annotation]] if isinstance(annotation, type) and annotation in SIMPLE else []
