"""The effect of a prior whose coordinates are independent, under noise that is independent too."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array
from empbayes._base.errors import InputError
from empbayes.kernels.base import Kernel
from empbayes.kernels.independent import Independent
from empbayes.priors.base import DiscretePrior
from empbayes.priors.product import ProductPrior
from empbayes.pyro.effect import Effect, Flat, is_normal
from empbayes.pyro.mixture_effect import MixtureEffect
from empbayes.pyro.normal_noise import NormalNoise
from empbayes.pyro.product import Stack, mixtures

DEPENDENT = (
    "Under {} a product of priors has no marginal in closed form. Give {}, "
    'or learn another family, such as prior="normal".'
)


class ProductEffect(Effect):
    def __init__(self, prior: ProductPrior, kernel: Kernel) -> None:
        parts = mixtures(prior)
        self._normal = is_normal(kernel, len(parts))
        if not self._normal and not isinstance(kernel, Independent):
            raise InputError(DEPENDENT.format("this kernel", "a list of kernels, one for each coordinate"))
        kernels = kernel.parts if isinstance(kernel, Independent) else [kernel] * len(parts)
        pairs = zip(prior.parts, parts, kernels, strict=True)
        # Atoms go as they are, since the kernel's support then gives them their link.
        self._parts = [MixtureEffect(a if isinstance(a, DiscretePrior) else b, own) for a, b, own in pairs]
        self._stack = Stack.of(parts) if self._normal else None
        self.kernel, self.shape = kernel, prior.shape
        self.magnitude = max(part.magnitude for part in self._parts)
        self.additive = all(part.additive for part in self._parts)
        self.can_shift = all(part.can_shift for part in self._parts)

    def noise(self, columns: dict[str, Tensor]) -> dict[str, Tensor]:
        if not self._normal or set(columns) not in ({"cov"}, {"se", "corr"}):
            return columns
        name, dimension = "cov" if "cov" in columns else "corr", len(self._parts)
        matrix = columns[name]
        if matrix.shape[-2:] != (dimension, dimension):
            raise InputError(f"{name} has shape {tuple(matrix.shape)}. It must end in {(dimension,) * 2}.")
        if matrix.triu(1).any() or matrix.tril(-1).any() or matrix.requires_grad:
            raise InputError(DEPENDENT.format("correlated noise", "se alone"))
        return {"se": columns.get("se", 1) * matrix.diagonal(dim1=-2, dim2=-1).sqrt()}

    def _coordinates(self, rows: Flat) -> Iterator[tuple[MixtureEffect, Flat]]:
        y, shift = rows.y.reshape(len(rows.y), -1), rows.shift
        for axis, part in enumerate(self._parts):
            names = part.kernel.column_names()
            columns = {n: v[:, axis] if v.ndim > 1 else v for n, v in rows.columns.items() if n in names}
            yield part, Flat(y[:, axis], columns, None if shift is None else shift[:, axis])

    def log_density(self, rows: Flat) -> Tensor:
        if self._stack is None:
            return torch.stack([part.log_density(own) for part, own in self._coordinates(rows)]).sum(dim=0)
        noise = NormalNoise.of(rows, rows.y.dtype)
        return self._stack.log_blurred(rows.residuals, noise.variances).where(noise.seen, 0).sum(dim=1)

    def posterior_draw(self, rows: Flat, rng: np.random.Generator) -> Array:
        return np.hstack([part.posterior_draw(own, rng) for part, own in self._coordinates(rows)])

    def prior_draw(self, rows: Flat, rng: np.random.Generator) -> Array:
        return np.hstack([part.prior_draw(own, rng) for part, own in self._coordinates(rows)])
