"""What the distributions share: a dtype, a device, and batch dimensions that cost nothing."""

import copy
from typing import Any, Self

import numpy as np
import torch
from pyro.distributions.torch_distribution import TorchDistribution
from torch import Tensor

from empbayes._base.errors import InputError

NEGLIGIBLE = -60.0  # below the largest term; exp is many times slower where it underflows


class Placed(TorchDistribution):
    arg_constraints = {}  # noqa: RUF012 (torch declares it for instances)

    def __init__(self, event_shape: tuple[int, ...], dtype: torch.dtype | None, device: Any) -> None:
        self.dtype = torch.get_default_dtype() if dtype is None else dtype
        if self.dtype not in (torch.float32, torch.float64):
            raise InputError(f"dtype must be torch.float32 or torch.float64; got {dtype!r}.")
        self.device = torch.get_default_device() if device is None else torch.device(device)
        super().__init__(torch.Size(), torch.Size(event_shape))

    def expand(self, batch_shape: Any, _instance: Any = None) -> Self:
        batch_shape = torch.Size(batch_shape)
        if broadcast(self.batch_shape, batch_shape) != batch_shape:
            raise ValueError(f"Cannot expand batch shape {tuple(self.batch_shape)} to {tuple(batch_shape)}.")
        new = copy.copy(self)
        new._batch_shape = batch_shape
        return new

    def _tensor(self, values: Any) -> Tensor:
        return torch.tensor(values, dtype=self.dtype, device=self.device)

    def _batched(self, values: Tensor) -> Tensor:
        """One number for each event, spread over the batch."""
        if not self.batch_shape or values.shape == self.batch_shape:
            return values
        return values.expand(broadcast(values.shape, self.batch_shape))

    def _moment(self, values: Any) -> Tensor:
        """From (d,), or from (rows, d) if the rows differ."""
        moment = self._tensor(values).reshape(values.shape[:-1] + self.event_shape)
        return moment.expand(self.batch_shape + self.event_shape)

    def _require_line(self) -> None:
        if self.event_shape:
            raise NotImplementedError("cdf needs a scalar theta.")


def choose(weights: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Indices drawn by float64 weights, so that faint ones keep their chance."""
    uniform = torch.rand(shape, dtype=torch.float64, device=weights.device)
    return torch.searchsorted(weights.cumsum(0), uniform, right=True).clamp(max=len(weights) - 1)


def log_sum(terms: Tensor, dim: int) -> Tensor:
    """logsumexp, which on many terms is quicker without underflow."""
    if terms.numel() < 10_000:
        return terms.logsumexp(dim)
    top = terms.detach().amax(dim, keepdim=True)
    excess = torch.nn.functional.threshold(terms - top.nan_to_num(), NEGLIGIBLE, NEGLIGIBLE, inplace=True)
    return excess.exp().sum(dim).log() + top.squeeze(dim)


def shaped(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A reshape that changes nothing would still cost a step of autograd, which tells on a few rows."""
    return values if values.shape == shape else values.reshape(shape)


def broadcast(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    """Torch's own is slow, and imports SymPy."""
    distinct = {*shapes} - {()}
    return distinct.pop() if len(distinct) == 1 else np.broadcast_shapes(*distinct)
