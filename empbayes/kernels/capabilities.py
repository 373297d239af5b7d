"""What a kernel may offer beyond its log-density. It has a capability if it has that protocol's methods.

The core asks for these with `isinstance`, and has a slower way that works without each one.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Index, Mask
from empbayes._base.errors import InputError
from empbayes.data import Rows
from empbayes.kernels.base import Kernel
from empbayes.kernels.block import Block
from empbayes.kernels.gauss_transform import GaussTransform
from empbayes.numerics import Box, Link, crossings_of


@runtime_checkable
class Locates(Protocol):
    """The kernel knows each row's mode. Otherwise that is found by a numerical search."""

    def locate(self, rows: Rows) -> tuple[Array, Array] | None:
        """Each row's best theta, (rows, d), and its likelihood's width there. None if they are not known."""


@runtime_checkable
class Starts(Protocol):
    """The kernel's likelihoods are smooth with one mode, so that Newton's method alone can find it."""

    def start(self, rows: Rows) -> Array | None:
        """A theta for each row, (rows, d), from which to begin. None if the whole search is needed."""


@runtime_checkable
class Separable(Protocol):
    """The kernel splits by coordinate, as product priors and a null for each coordinate need."""

    def coordinate(self, rows: Rows, axis: int) -> tuple[Kernel, Rows, Mask]:
        """One coordinate's own kernel and rows, and which of those rows have a likelihood."""


@runtime_checkable
class NormalNoise(Protocol):
    """y is theta plus normal noise, given as `se`, as `se` with `corr`, or as `cov`.

    Normal priors then have closed forms, `df` moderates the errors, and a fit can be certified.
    """

    def normal_noise(self, rows: Rows) -> tuple[Array, Array | None]:
        """The standard errors, (rows or 1, d) and infinite where unseen, and any correlations."""


@runtime_checkable
class StudentNoise(Protocol):
    """y is theta plus Student's t noise. The priors for many coordinates take it, as they do normal noise."""

    def student_noise[T](self, columns: Mapping[str, T]) -> tuple[T, T]:
        """The scale and the degrees of freedom."""


@runtime_checkable
class ProjectedNoise(Protocol):
    """y is `projection` times theta, plus normal noise. Normal priors then have closed forms."""

    def projected_noise(self, rows: Rows) -> tuple[Array, Array | None, Array]:
        """As `NormalNoise.normal_noise`, and then the matrices, (rows or 1, y's coordinates, d)."""


@runtime_checkable
class FastSums(Protocol):
    """The kernel has its own `Block`. Otherwise `log_prob` is called on every pair of a row and a point."""

    def block(self, rows: Rows, device: torch.device) -> Block:
        """The rows on the device. Their weights are their shares of the whole."""


@runtime_checkable
class TransformsSums(Protocol):
    """The kernel has a fast Gauss transform. Otherwise each point costs a sum over the rows."""

    def gauss_transform(
        self, blocks: Sequence[Block], log_divisors: Sequence[Tensor]
    ) -> GaussTransform | None:
        """Most of the blocks' ratios as one function, if that is far cheaper to read at many points."""


class Region(NamedTuple):
    within_hull: bool = False  # of the rows' best values
    beyond: Box | None = None  # a larger box, if the atoms can leave that of the rows


@runtime_checkable
class Geometry(Protocol):
    """Where the NPMLE's atoms can lie. Without it, each likelihood is taken to be normal."""

    def confine(self, rows: Rows, centres: Array, bounds: Box) -> Array:
        """Each row's best theta within the bounds, given its best without them."""

    def region(self, rows: Rows, bounds: Box) -> Region:
        """A region that holds every atom."""

    def pooled(self, rows: Rows, groups: Index, shares: Array) -> Array:
        """About the best theta for each group of rows, their log-likelihoods weighted by `shares`."""

    def crossings(self, rows: Rows, heights: Array, count: int, bounds: Box) -> Array:
        """Points far from any one row that suit several, for the search to start from."""


class Approximate(Geometry):
    """That of normal likelihoods with the rows' curvatures or, failing those, their widths."""

    def confine(self, rows: Rows, centres: Array, bounds: Box) -> Array:
        return bounds.clip(centres)

    def region(self, rows: Rows, bounds: Box) -> Region:
        return Region()

    def pooled(self, rows: Rows, groups: Index, shares: Array) -> Array:
        if rows.curvatures is not None:
            matrices, first = shares[:, :, None, None] * rows.curvatures[groups], rows.centres[groups[:, 0]]
            score = np.einsum("mgab,mgb->ma", matrices, rows.centres[groups] - first[:, None])
            return np.asarray(first + np.linalg.solve(matrices.sum(axis=1), score[:, :, None])[:, :, 0])
        precisions = shares[:, :, None] / np.broadcast_to(rows.widths, rows.centres.shape)[groups] ** 2
        return np.asarray((precisions * rows.centres[groups]).sum(axis=1) / precisions.sum(axis=1))

    def crossings(self, rows: Rows, heights: Array, count: int, bounds: Box) -> Array:
        if rows.curvatures is not None:
            return crossings_of(rows.centres, rows.curvatures.__getitem__, heights, count, bounds)
        pairs = np.column_stack(np.triu_indices(min(len(rows), int((2 * count) ** 0.5)), 1))
        return bounds.clip(self.pooled(rows, pairs, np.full(pairs.shape, 0.5)))


def geometry_of(kernel: Kernel) -> Geometry:
    return kernel if isinstance(kernel, Geometry) else Approximate()


def known_locations(kernel: Kernel, rows: Rows) -> tuple[Array, Array] | None:
    """The rows' modes and widths, if they can be had without a search."""
    return rows.located or (kernel.locate(rows) if isinstance(kernel, Locates) else None)


def coordinate_of(kernel: Kernel, rows: Rows, axis: int) -> tuple[Kernel, Rows, Mask]:
    if not isinstance(kernel, Separable):
        raise InputError(
            "This kernel cannot take theta one coordinate at a time, "
            "as an exact null and a product prior need."
        )
    return kernel.coordinate(rows, axis)


def is_conjugate(kernel: Kernel, link: Link) -> bool:
    """Whether normal components on this link have closed forms."""
    return link.is_identity and isinstance(kernel, NormalNoise | ProjectedNoise)


def precision_column(kernel: Kernel) -> str | None:
    """The column that says how precise a row is, on which a prior may depend."""
    usual = (name for name in ("se", "exposure", "trials") if name in kernel.column_names())
    return kernel.precision or next(usual, None)
