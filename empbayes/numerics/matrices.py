"""Algebra on very many small matrices, whose own two axes come first. Batched LAPACK is far slower."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array


def rows_last(values: Array, device: torch.device) -> Tensor:
    """The transpose, laid out anew. As a view its short axes would be innermost, many times more slowly."""
    return torch.from_numpy(np.array(values.T, order="C")).to(device)


def product(a: Tensor, b: Tensor) -> Tensor:
    return apply(a[:, :, None], b)


def apply(matrix: Tensor, vector: Tensor) -> Tensor:
    (column, entry), *rest = zip(matrix.unbind(1), vector.unbind(), strict=True)
    total = column * entry
    for column, entry in rest:
        total.addcmul_(column, entry)
    return total


def inverted(matrix: Tensor, jitter: float = 0.0) -> tuple[Tensor, Tensor]:
    """The inverse and log-determinant of positive definite matrices, with `jitter` of each diagonal added."""
    if matrix.shape[0] == 1:
        return matrix.reciprocal(), matrix[0, 0].log()
    if matrix.requires_grad:
        return _Inverse.apply(matrix, jitter)  # type: ignore[no-any-return]
    return _swept(matrix, jitter)


def _swept(matrix: Tensor, jitter: float) -> tuple[Tensor, Tensor]:
    """Goodnight's sweep operator, which works in place on a copy."""
    matrix, pivots = matrix.clone(memory_format=torch.contiguous_format), []
    if jitter:
        matrix.diagonal().mul_(1 + jitter)
    for k, (row, column) in enumerate(zip(matrix.unbind(), matrix.unbind(1), strict=True)):
        before = row.clone()
        pivots.append(before[k])
        ratios = before / pivots[k]
        matrix.addcmul_(before.unsqueeze(1), ratios, value=-1)
        torch.reciprocal(pivots[k], out=ratios[k]).neg_()
        row.copy_(ratios)
        column.copy_(ratios)
    return matrix.neg_(), torch.stack(pivots).log_().sum(dim=0)


class _Inverse(torch.autograd.Function):
    """Autograd cannot follow the sweep, so its derivatives are given in closed form."""

    @staticmethod
    def forward(context: Any, matrix: Tensor, jitter: float) -> tuple[Tensor, Tensor]:
        inverse, log_det = _swept(matrix, jitter)
        context.save_for_backward(inverse)
        return inverse, log_det

    @staticmethod
    def backward(context: Any, by_inverse: Tensor, by_log_det: Tensor) -> tuple[Tensor, None]:
        (inverse,) = context.saved_tensors
        return by_log_det * inverse - product(product(inverse, by_inverse), inverse), None


def cholesky(matrix: Tensor) -> Tensor:
    """The lower factor. A direction with no variance gets a column of zeros."""
    if matrix.shape[0] == 1:
        return matrix.clamp(min=0).sqrt_().nan_to_num_(0, 0)
    factor = torch.zeros_like(matrix)
    for k in range(len(matrix)):
        rest = matrix[k:, k] - (factor[k:, :k] * factor[k, :k]).sum(dim=1)
        # Beside a variance of nearly zero, rounding in a covariance would be blown up.
        most = matrix.diagonal().movedim(-1, 0)[k:].sqrt()
        column = rest / rest[0].sqrt()
        factor[k:, k] = torch.where(
            (rest[0] > 1e-14 * matrix[k, k]) & (column.abs() <= 1.001 * most), column, 0
        )
    return factor
