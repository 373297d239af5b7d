"""Eliminate the unconstrained unknowns of a quadratic, which leaves its Schur complement in the rest."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack

from empbayes.data import Array, Index


class Elimination:
    """For a matrix A and columns C: `shift` is Cᵀ A⁻¹ C, and `solve(x)` is A⁻¹ C x.

    Raises `LinAlgError` unless A is positive definite. A is overwritten.
    """

    def __init__(self, matrix: Array, columns: Array) -> None:
        self._factor, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True, clean=False)
        if failed:
            raise np.linalg.LinAlgError
        self._half = self._forward(columns)
        self.shift = self._first_shift = self._half.T @ self._half
        self._change: tuple[Array, Array] | None = None

    def _forward(self, columns: Array) -> Array:
        return np.asarray(lapack.dtrtrs(self._factor, columns, lower=True)[0])

    def add_ridge(self, index: Index, amounts: Array) -> None:
        """Add to these diagonal entries of the original A, by a low-rank Woodbury update."""
        roots = np.zeros((len(self._half), len(index)), order="F")
        roots[index, np.arange(len(index))] = np.sqrt(amounts)
        half = self._forward(roots)
        mixed = half.T @ self._half
        core = cho_factor(half.T @ half + np.eye(len(index)), check_finite=False)
        self._change = half, cho_solve(core, mixed, check_finite=False)
        self.shift = self._first_shift - mixed.T @ self._change[1]

    def solve(self, vector: Array) -> Array:
        half = self._half @ vector
        if self._change is not None:
            half -= self._change[0] @ (self._change[1] @ vector)
        return np.asarray(lapack.dtrtrs(self._factor, half, lower=True, trans=1)[0])
