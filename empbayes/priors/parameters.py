"""A prior's numbers as tensors. Those that were given with gradients keep them."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from empbayes._base.arrays import Array, Index


class Parameters:
    """Each is a checked array, and what the user gave for it: the same numbers in any shape.

    `order` picks the components, which lie along the first axis.
    """

    def __init__(self, *pairs: tuple[Array, Any], order: Index | slice = slice(None)) -> None:
        self._pairs = [(checked, given if _has_gradient(given) else None) for checked, given in pairs]
        self._order, self._kept = order, {}  # type: ignore[var-annotated]
        self.requires_grad = any(given is not None for _, given in self._pairs)

    def on(self, device: torch.device, dtype: torch.dtype = torch.float64) -> list[Tensor]:
        if (found := self._kept.get((device, dtype))) is None:
            # Kept tensors outlive this call, and may later meet autograd.
            with torch.inference_mode(False) if not self.requires_grad else nullcontext():
                tensors = [_current(checked, given, device) for checked, given in self._pairs]
                found = [part.to(dtype) for part in self._prepared([v[self._order] for v in tensors])]
            if not self.requires_grad:
                self._kept[device, dtype] = found
        return found

    def _prepared(self, tensors: list[Tensor]) -> list[Tensor]:
        return tensors

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": {}}


class MixtureParameters(Parameters):
    """The first is the weights, which come back as the logarithms of their shares."""

    def _prepared(self, tensors: list[Tensor]) -> list[Tensor]:
        return [(tensors[0] / tensors[0].sum()).log(), *tensors[1:]]


def _current(checked: Array, given: Any, device: torch.device) -> Tensor:
    """A user's tensors are read afresh each time, as an optimiser changes them in place."""
    if given is None:
        return torch.tensor(checked, device=device)
    values = _stacked(given).to(device)
    return values.reshape(checked.shape) if values.numel() == checked.size else values.expand(checked.shape)


def _has_gradient(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return any(map(_has_gradient, given))
    return isinstance(given, Tensor) and given.requires_grad


def _stacked(given: Any) -> Tensor:
    """In float64, also from nested lists of tensors and numbers."""
    if isinstance(given, list | tuple):
        return torch.stack([_stacked(each) for each in given])
    return torch.as_tensor(given, dtype=torch.float64)
