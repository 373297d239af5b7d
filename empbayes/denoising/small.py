"""Algebra on very many small matrices, whose own two axes come first. Batched LAPACK is far slower."""

import torch
from torch import Tensor


def product(a: Tensor, b: Tensor) -> Tensor:
    return a * b if len(b) == 1 else sum((a[:, k, None] * b[k] for k in range(1, len(b))), a[:, :1] * b[0])


def apply(matrix: Tensor, vector: Tensor) -> Tensor:
    return product(matrix, vector[:, None])[:, 0]


def inverted(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The inverse and log-determinant of positive definite matrices, by Gauss–Jordan elimination."""
    if len(matrix) == 1:
        return 1 / matrix, matrix[0, 0].log()
    log_det = matrix.new_zeros(())
    for k in range(len(matrix)):
        pivot, column = matrix[k, k], matrix[:, k]
        row = matrix[k] / pivot
        log_det = log_det + pivot.log()
        matrix = matrix - column[:, None] * row
        matrix[k], matrix[:, k] = row, -column / pivot
        matrix[k, k] = 1 / pivot
    return matrix, log_det


def cholesky(matrix: Tensor) -> Tensor:
    """The lower factor. A direction with no variance gets a column of zeros."""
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
