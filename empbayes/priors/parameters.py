"""A prior's numbers as tensors. Those that were given with gradients keep them."""

from __future__ import annotations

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
        self._values = [_tracked(checked, given) for checked, given in pairs]
        self._order, self._kept = order, {}  # type: ignore[var-annotated]
        self.requires_grad = any(isinstance(values, Tensor) for values in self._values)

    def on(self, device: torch.device, dtype: torch.dtype = torch.float64) -> list[Tensor]:
        if (found := self._kept.get((device, dtype))) is None:
            # Kept tensors outlive this call, and may later meet autograd.
            with torch.inference_mode(False) if not self.requires_grad else nullcontext():
                tensors = [
                    v.to(device) if isinstance(v, Tensor) else torch.tensor(v, device=device)
                    for v in self._values
                ]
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


def _tracked(checked: Array, given: Any) -> Array | Tensor:
    if not _has_gradient(given):
        return checked
    values = _stacked(given)
    return values.reshape(checked.shape) if values.numel() == checked.size else values.expand(checked.shape)


def _has_gradient(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return any(map(_has_gradient, given))
    return isinstance(given, Tensor) and given.requires_grad


def _stacked(given: Any) -> Tensor:
    """A float64 copy, also of nested lists of tensors and numbers."""
    if isinstance(given, list | tuple):
        return torch.stack([_stacked(each) for each in given])
    return torch.as_tensor(given, dtype=torch.float64).clone()
