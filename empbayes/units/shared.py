"""Parameters of a kernel that every row shares, and that are learned with the prior."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch.distributions import constraints

from empbayes._base.arrays import Array, as_floats
from empbayes._base.errors import InputError
from empbayes.kernels.support import support_box
from empbayes.numerics import Link


@dataclass(frozen=True)
class Shared:
    """A parameter to learn. It reaches the kernel as a keyword, in a tensor of the same shape as `value`.

    Parameters
    ----------
    value : number or array
        Where the search for it starts.
    constraint : torch constraint, default `constraints.real`
        An interval for each entry, such as `constraints.positive`.

    Examples
    --------
    >>> import empbayes as eb
    >>> from torch.distributions import Normal, constraints
    >>> sigma = eb.Shared(1.0, constraints.positive)
    >>> y, unit = [0.9, 1.1, 4.9, 5.1], ["a", "a", "b", "b"]
    >>> fit = eb.fit(y, unit=unit, kernel=lambda theta, sigma: Normal(theta, sigma), shared={"sigma": sigma})
    >>> round(float(fit.shared.estimate["sigma"]), 3)
    0.1
    """

    value: Any
    constraint: Any = constraints.real


class Entry(NamedTuple):
    name: str  # in results
    keyword: str  # of the kernel
    shape: tuple[int, ...]
    link: Link  # from free numbers to its entries

    @property
    def labels(self) -> list[str]:
        return [f"{self.name}{list(index) if index else ''}" for index in np.ndindex(self.shape)]


@dataclass(frozen=True)
class SharedSet:
    """The entries, laid end to end in one vector of free numbers."""

    entries: tuple[Entry, ...] = ()

    @classmethod
    def check(cls, given: Any, keywords: Mapping[str, str]) -> tuple[SharedSet, Array]:
        """From a user's dict, with the free numbers to start from. `keywords` renames some for the kernel."""
        if not isinstance(given, Mapping):
            raise InputError(f'shared must be a dict, such as {{"sigma": eb.Shared(1.0)}}; got {given!r}.')
        entries, starts = [], [np.empty(0)]
        for name, each in given.items():
            each = each if isinstance(each, Shared) else Shared(each)
            value = as_floats(f'shared["{name}"]', each.value)
            link = Link(support_box(each.constraint, value.size))
            if not value.size or not ((value.ravel() > link.box.low) & (value.ravel() < link.box.high)).all():
                raise InputError(
                    f'shared["{name}"] starts at {each.value!r}, which is not inside its constraint.'
                )
            entries.append(Entry(name, keywords.get(name, name), value.shape, link))
            starts.append(link.inverse(value.ravel()))
        return cls(tuple(entries)), np.concatenate(starts)

    @property
    def labels(self) -> list[str]:
        return [label for entry in self.entries for label in entry.labels]

    def _spans(self) -> list[tuple[Entry, slice]]:
        ends = np.cumsum([0, *(math.prod(entry.shape) for entry in self.entries)]).tolist()
        return [(entry, slice(a, b)) for entry, a, b in zip(self.entries, ends, ends[1:], strict=False)]

    def keywords(self, free: Tensor) -> dict[str, Tensor]:
        """Any further axes of `free` are kept, after each entry's own."""
        return {
            entry.keyword: entry.link.theta(free[span]).reshape((*entry.shape, *free.shape[1:]))
            for entry, span in self._spans()
        }

    def values(self, free: Array) -> Array:
        """The entries themselves, along the last axis."""
        return np.concatenate(
            [free[..., :0], *(e.link.values(free[..., span]) for e, span in self._spans())], -1
        )

    @property
    def bounded(self) -> list[bool]:
        return [bool(each) for entry in self.entries for each in entry.link.bounded]
