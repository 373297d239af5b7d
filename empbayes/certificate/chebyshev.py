"""Polynomials on the cube [-1, 1]^d, in Chebyshev form: interpolate them, and bound their maximum."""

import math
from functools import cache, lru_cache

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from empbayes._base.arrays import Array

ORDER = 16  # nodes along each axis
NODES = -np.cos(np.linspace(0, np.pi, ORDER))
LEBESGUE = 1 + 2 / math.pi * math.log(ORDER)  # interpolation along one axis magnifies by at most this
ROUNDING = 1e-9  # of a bound, relative to the highest node
MAX_NUMBERS = 1 << 18  # in the pieces that are halved together

_FROM_VALUES = np.linalg.inv(chebvander(NODES, ORDER - 1))
# A polynomial's coefficients on the lower and on the upper half of an axis. Exact zeros keep the degree.
_HALVES = np.triu([_FROM_VALUES @ chebvander((NODES + side) / 2, ORDER - 1) for side in (-1, 1)])


@cache
def lattice(dimension: int) -> Array:
    """The nodes of the cube, (ORDER ** d, d)."""
    return np.stack(np.meshgrid(*[NODES] * dimension, indexing="ij"), axis=-1).reshape(-1, dimension)


def maximum(values: Array, enough: float, precision: float) -> tuple[float, float]:
    """A lower and an upper bound on the maximum of the interpolant of `values`.

    Pieces of the cube are halved until the upper is under `enough`, or about `precision` above the lower.
    """
    if not np.isfinite(values).all():
        return -math.inf, math.inf
    whole = values
    for _ in range(values.ndim):
        whole = np.tensordot(whole, _FROM_VALUES, (0, 1))
    found, bound, stack = float(values.max()), -math.inf, [whole[None]]
    while stack:
        pieces = stack.pop()
        if pieces.size > MAX_NUMBERS:
            stack += np.array_split(pieces, 2)
            continue
        is_linear, is_curved, curved_degrees = _terms(pieces.shape[1:])
        flat = pieces.reshape(len(pieces), -1)
        sizes = np.abs(flat)
        # Every Chebyshev polynomial lies within ±1, and the linear ones reach that together at a corner.
        linear, curved = sizes @ is_linear, sizes @ is_curved
        found = max(found, float((flat[:, 0] + np.maximum(linear - curved, 0)).max()))
        uppers = flat[:, 0] + linear + curved
        live = uppers > max(enough, found + precision)
        bound = max(bound, float(uppers.max(where=~live, initial=-math.inf)))
        if live.any():
            axis = int((live @ (sizes @ curved_degrees)).argmax())
            stack.append(_halved(pieces[live], 1 + axis, precision / (8 * ORDER * values.ndim)))
    # Dropping degrees has raised a piece by at most twice their size, an eighth of the precision in all.
    return found - precision / 4, bound


@lru_cache(maxsize=256)
def _terms(shape: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """Ones for the linear terms, ones for the higher terms, and the latter's degrees along each axis."""
    degrees = np.indices(shape, np.float64).reshape(len(shape), -1).T
    total = degrees.sum(axis=1)
    return (total == 1).astype(float), (total > 1).astype(float), degrees * (total > 1)[:, None]


def _halved(pieces: Array, axis: int, negligible: float) -> Array:
    """Both halves of each piece. Negligible high degrees are replaced by a constant that is no less."""
    turned, count = pieces.swapaxes(axis, -1), pieces.shape[axis]
    flat = turned.reshape(-1, count) @ _HALVES[:, :count, :count].mT
    sizes = np.ones(turned[0].size // count) @ np.abs(flat).reshape(2 * len(pieces), -1, count)
    kept = 1 + int(np.flatnonzero(sizes.max(axis=0) > negligible).max(initial=0))
    halves = flat.reshape(-1, *turned.shape[1:])[..., :kept]
    halves[(slice(None), *[0] * (pieces.ndim - 1))] += sizes[:, kept:].sum(axis=1)
    return np.ascontiguousarray(halves.swapaxes(axis, -1))
