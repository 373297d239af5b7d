"""What the distributions share: a dtype, a device, and batch dimensions that cost nothing."""

import copy
import math
from typing import Any, Self

import numpy as np
import torch
from pyro.distributions.torch_distribution import TorchDistribution
from torch import Tensor

from empbayes._base.arrays import Array, as_floats
from empbayes._base.errors import InputError
from empbayes.priors import Prior


class Placed(TorchDistribution):
    arg_constraints = {}  # noqa: RUF012 (torch declares it for instances)

    def __init__(self, event_shape: tuple[int, ...], dtype: torch.dtype | None, device: Any) -> None:
        self.dtype = torch.get_default_dtype() if dtype is None else dtype
        if self.dtype not in (torch.float32, torch.float64):
            raise InputError(f"dtype must be torch.float32 or torch.float64; got {dtype!r}.")
        self.device = torch.get_default_device() if device is None else torch.device(device)
        super().__init__(torch.Size(), torch.Size(event_shape))

    def expand(self, batch_shape: Any, _instance: Any = None) -> Self:  # type: ignore[override]
        batch_shape = torch.Size(batch_shape)
        if broadcast(self.batch_shape, batch_shape) != batch_shape:
            raise ValueError(f"Cannot expand batch shape {tuple(self.batch_shape)} to {tuple(batch_shape)}.")
        new = copy.copy(self)
        new._batch_shape = batch_shape
        return new

    def as_tensor(self, name: str, values: Any) -> Tensor:
        if isinstance(values, Tensor):
            placed = values.dtype == self.dtype and values.device == self.device
            return values if placed else values.to(self.device, self.dtype)
        return self._tensor(as_floats(name, values))

    def _tensor(self, values: Any) -> Tensor:
        return torch.tensor(values, dtype=self.dtype, device=self.device)

    def _batched(self, values: Tensor) -> Tensor:
        """One number for each event, spread over the batch."""
        if not self.batch_shape or values.shape == self.batch_shape:
            return values
        return values.expand(broadcast(values.shape, self.batch_shape))


def shaped(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Reshape only if needed. Even a trivial reshape costs a step of autograd, which shows on few rows."""
    return values if values.shape == shape else values.reshape(shape)


def broadcast(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    """Broadcast shapes. Torch's own function is slow, and imports SymPy."""
    distinct = {*shapes} - {()}
    return distinct.pop() if len(distinct) == 1 else np.broadcast_shapes(*distinct)


def generator() -> np.random.Generator:
    """A NumPy generator seeded from torch's, so that `pyro.set_rng_seed` governs it."""
    return np.random.default_rng(int(torch.randint(2**62, (), device="cpu")))


@torch.no_grad()
def prior_draws(prior: Prior, shape: tuple[int, ...]) -> Array:
    """(*shape, d). If each row has its own prior, the rows are the last of those axes."""
    draws = prior.unobserved().draws(math.prod(shape) // prior.rows, generator())
    return draws.swapaxes(0, 1).reshape(*shape, prior.dimension)


@torch.no_grad()
def spread(prior: Prior, shape: tuple[int, ...]) -> Prior:
    """The prior of each row of a batch, once that is flattened."""
    if prior.rows == 1 or tuple(shape) == (prior.rows,):
        return prior
    return prior.part(np.broadcast_to(np.arange(prior.rows), shape).ravel())
