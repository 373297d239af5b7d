"""The errors that a user can meet."""

import difflib
from collections.abc import Iterable
from typing import Any


class InputError(ValueError):
    """A refusal of the user's input. The message says what, where and what to do."""


class RowError(InputError):
    """A fault in some rows of one argument. The command rewords it with the file's own names."""

    def __init__(
        self, argument: str, fault: str, advice: str, count: int, index: tuple[int, ...], value: object = None
    ) -> None:
        self.argument, self.fault, self.advice = argument, fault, advice
        self.count, self.index, self.value = count, index, value
        place = f"row {index[0]}" + (f", coordinate {index[1]}" if len(index) == 2 else "")
        super().__init__(self.reworded(argument, place))

    def reworded(self, name: str, place: str) -> str:
        """The message, with another name for the argument and for its first bad row."""
        if self.value is not None:
            place += f", value {self.value!r}"
        where = f"{self.count:,} rows (first: {place})" if self.count > 1 else f"1 row ({place})"
        return f"{name} {self.fault} in {where}. {self.advice}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.argument, self.fault, self.advice, self.count, self.index, self.value)


class ConvergenceError(RuntimeError):
    """The solver stopped short of the gap asked for. `fit` is the best that it found."""

    def __init__(self, message: str, fit: Any) -> None:
        super().__init__(message)
        self.fit = fit  # an `eb.Fit`, which is defined in a higher layer

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.fit)


def unknown(what: str, name: object, known: Iterable[str], heading: str = "Known") -> InputError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    names = sorted(known)
    near = difflib.get_close_matches(str(name), names, n=1)
    hint = f' Did you mean "{near[0]}"?' if near else ""
    return InputError(f'No {what} named "{name}".{hint} {heading}: {", ".join(names) or "none"}.')
