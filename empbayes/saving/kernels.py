"""A file holds no code: a registered kernel goes by its name and options, and any other is passed again."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch.distributions.constraints import Constraint

from empbayes import registry
from empbayes._base.errors import InputError
from empbayes.denoising.corrections.implied_counts import ScaledCounts
from empbayes.denoising.corrections.own_noise import MovingErrors
from empbayes.kernels import Kernel
from empbayes.kernels.building import as_kernel
from empbayes.kernels.independent import Independent
from empbayes.kernels.linear_predictor import LinearPredictor
from empbayes.kernels.projected import Projected
from empbayes.kernels.selection.base import Selected
from empbayes.kernels.selection.significance import Significance
from empbayes.kernels.units import Units
from empbayes.registry.options import options_of


class NamedKernel(NamedTuple):
    name: str
    options: dict[str, Any]


class OwnKernel(NamedTuple):
    number: int  # which of the file's own kernels
    name: str  # for messages only
    columns: tuple[str, ...]


class KernelNeeded(InputError):
    """The file is sound, but the caller's `kernel` does not suit it."""


class Kernels:
    """The kernels of one file. `own` are the different ones that have no name, in order of appearance."""

    def __init__(self, own: Iterable[Kernel] = ()) -> None:
        self.own = list(own)
        self._offered: list[Any] = []
        self._stood_for: list[NamedKernel | OwnKernel] = []
        self._built: list[NamedKernel] = []

    @classmethod
    def given(cls, spec: Any) -> Kernels:
        kernels = cls()
        if spec is not None:
            kernels._offered = [kernels.described(each) for each in _leaves(as_kernel(spec))]
        return kernels

    def described(self, kernel: Kernel) -> Any:
        """The record that represents a kernel in the file."""
        if isinstance(kernel, Units):  # it holds the rows
            return self.described(kernel.kernel)
        if isinstance(kernel, Selected):
            if not isinstance(kernel.rule, Significance):
                raise InputError(
                    "A selection by a function cannot be saved, since a file holds no code. Use pickle, or "
                    "eb.Significance if that is the rule."
                )
            return Selected(kernel.kernel, kernel.rule, kernel.effects, kernel.pool)
        if type(kernel) in (Independent, ScaledCounts, MovingErrors, LinearPredictor, Projected):
            return kernel
        if (named := _named(kernel)) is not None:
            return named
        if not any(_alike(kernel, each) for each in self.own):
            self.own.append(kernel)
        number = next(index for index, each in enumerate(self.own) if _alike(kernel, each))
        name = getattr(getattr(kernel, "function", None), "__name__", type(kernel).__name__)
        return OwnKernel(number, name, _columns(kernel))

    def resolved(self, saved: NamedKernel | OwnKernel) -> Kernel:
        if isinstance(saved, NamedKernel) and saved.name in registry.parts("kernel"):
            self._built.append(saved)
            return as_kernel({**saved.options, "name": saved.name})
        if saved not in self._stood_for:
            self._stood_for.append(saved)
        if (index := self._stood_for.index(saved)) >= len(self.own):
            cause = "your own" if isinstance(saved, OwnKernel) else "not installed here"
            how = "all of them as a list, in order" if index else "it again"
            raise KernelNeeded(
                f"its kernel {saved.name!r:.80} is {cause}, and a file holds no code. "
                f"{'Pass' if isinstance(saved, OwnKernel) else 'Install its plugin, or pass'} {how}: "
                "eb.load(path, kernel=...)."
            )
        if isinstance(saved, OwnKernel) and saved.columns != (columns := _columns(self.own[index])):
            raise KernelNeeded(
                f"its kernel {saved.name!r:.80} had the columns {list(saved.columns)}, but the one given has "
                f"{list(columns)}. Pass the kernel that it was learned under."
            )
        return self.own[index]

    def check_wanted(self) -> None:
        """Refuse a kernel that was given but would be ignored."""
        strange = any(isinstance(each, NamedKernel) and each not in self._built for each in self._offered)
        if strange or len(self.own) > len(self._stood_for):
            raise KernelNeeded(
                "it was not learned under the kernel given. Leave out what it does not ask for."
            )


def _leaves(kernel: Kernel) -> Iterator[Kernel]:
    if type(kernel) is Independent:
        for part in kernel.parts:
            yield from _leaves(part)
    else:
        yield kernel


def _columns(kernel: Kernel) -> tuple[str, ...]:
    return tuple(sorted(kernel.column_names()))


def _named(kernel: Kernel) -> NamedKernel | None:
    """None unless the registry builds the same kernel from the attributes named as its options."""
    name = registry.name_of("kernel", kernel)
    options = {key: getattr(kernel, key, ...) for key in options_of(registry.parts("kernel").get(name))}
    options = {key: v.item() if isinstance(v, np.generic) else v for key, v in options.items()}
    if all(v is None or isinstance(v, str | int) or _is_finite(v) for v in options.values()):
        with suppress(InputError):
            if _alike(as_kernel({**options, "name": name}), kernel):
                return NamedKernel(name, options)
    return None


def _is_finite(value: Any) -> bool:
    return isinstance(value, float) and math.isfinite(value)


def _alike(first: object, second: object) -> bool:
    """An attribute that only one has is taken to be a cache."""
    ours, theirs = vars(first), vars(second)
    return type(first) is type(second) and all(_same(ours[k], theirs[k]) for k in ours.keys() & theirs.keys())


def _same(first: Any, second: Any) -> bool:
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, np.ndarray | Tensor):
        return bool(first.tolist() == second.tolist())
    if isinstance(first, Constraint):  # it has no equality of its own
        return _alike(first, second)
    try:
        return bool(first == second)
    except ValueError, RuntimeError:  # arrays within have no one truth value
        return False
