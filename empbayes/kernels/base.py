"""The noise: log p(y | theta), and what the solver needs to know about it."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import constraints

from empbayes._base.arrays import Array, Index, Mask, per_row
from empbayes._base.errors import InputError
from empbayes.data.binning import representatives
from empbayes.data.rows import Rows
from empbayes.kernels.block import Block
from empbayes.kernels.gauss_transform import Field
from empbayes.kernels.pairwise import PairwiseBlock
from empbayes.kernels.quadrature import QuadratureTilter, Tilter
from empbayes.kernels.summed import SummedOverlap
from empbayes.kernels.support import support_box
from empbayes.numerics.box import Box
from empbayes.numerics.link import Link

if TYPE_CHECKING:
    from empbayes.certificate.enclosure import Enclosure
    from empbayes.kernels.overlap import Overlap


class Region(NamedTuple):
    within_hull: bool = False  # of the rows' best values
    beyond: Box | None = None  # a larger box, if the atoms can leave that of the rows


class Kernel(ABC):
    """Only `log_prob` is required. Every other method has a default that a kernel may improve on."""

    support: Any = constraints.real  # of theta: a torch constraint that is a box
    shape: tuple[int, ...] | None = None  # of theta; by default that of a row of y
    theta_names: tuple[str, ...] | None = None
    resolution: float | None = None  # the finest detail of a likelihood in theta, if a search cannot tell
    discrete: bool | None = None  # whether y is a count
    is_location: bool | None = None  # whether y is theta plus noise; None to have it tested
    smooth: bool | None = None  # whether the likelihood has neither kink nor jump; None to have it tested
    unimodal = (
        False  # whether the likelihood only falls away from its best theta, so far atoms can be skipped
    )
    log_concave = False  # whether it is so in the logarithm or logit of theta, which spares nodes
    interpolates = False  # whether it is as smooth in theta as a normal bump of its width

    @staticmethod
    def from_distribution(
        function: Callable[..., Any],
        support: Any = constraints.real,
        shape: tuple[int, ...] | None = None,
        resolution: float | None = None,
    ) -> Kernel:
        """The kernel whose y has the torch or Pyro distribution `function(theta, **columns)`."""
        from empbayes.kernels.distribution import DistributionKernel

        return DistributionKernel(function, support, shape, resolution)

    @abstractmethod
    def log_prob(self, y: Tensor, theta: Tensor, *args: Any, **columns: Any) -> Tensor:
        """log p(y | theta), from tensors that broadcast to (rows, atoms). Further axes are summed."""

    def log_constant(self, y: Tensor, *args: Any, **columns: Any) -> Tensor | None:
        """A part of `log_prob` that is free of theta, to be computed once. `log_varying` is then the rest."""
        return None

    def log_varying(self, y: Tensor, theta: Tensor, *args: Any, **columns: Any) -> Tensor:
        """The passes' way in, with tensors that broadcast to (atoms, rows)."""
        turned = {name: values.transpose(0, 1) if values.ndim else values for name, values in columns.items()}
        values = self.log_prob(y.transpose(0, 1), theta.transpose(0, 1), **turned)
        expected = y.shape[1], theta.shape[0]
        if not isinstance(values, Tensor) or values.shape[:2] != expected:
            got = f"shape {tuple(values.shape)}" if isinstance(values, Tensor) else type(values).__name__
            raise InputError(
                f"The kernel returned {got}. It must return a tensor of (rows, atoms) = {expected}."
            )
        return (values.flatten(2).sum(dim=2) if values.ndim > 2 else values).T

    def derivatives(self, y: Tensor, theta: Tensor, *args: Any, **columns: Any) -> Any:
        """The first and second derivatives of `log_prob` in theta, or None to leave them to autograd.

        For a vector theta they are a list of tensors and a list of such lists, with None for a zero.
        """
        return None

    def sample(self, theta: Array, rng: np.random.Generator, *args: Any, **columns: Any) -> Array:
        """One noisy y for each true value, with the columns as a user would give them to `fit`."""
        raise InputError(f"Kernel {type(self).__name__} cannot be simulated: it has no sample method.")

    def parameters(self) -> list[inspect.Parameter]:
        """The columns, as the arguments of a function."""
        return list(inspect.signature(self.log_prob).parameters.values())[2:]

    def column_names(self) -> Collection[str]:
        """The per-row columns that a user may give."""
        return [p.name for p in self.parameters() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]

    def for_data(self, y: Array) -> Kernel:
        """The kernel that serves rows of this shape."""
        return self

    def theta_shape(self, y: Array) -> tuple[int, ...]:
        return y.shape[1:] if self.shape is None else self.shape

    def theta_box(self, dimension: int) -> Box:
        return support_box(self.support, dimension)

    def check(self, y: Array, columns: Mapping[str, Array]) -> Rows:
        """Refuse bad rows, and put the rest in the form that the other methods take."""
        for parameter in self.parameters():
            name = parameter.name
            if name in self.column_names() and name not in columns and parameter.default is parameter.empty:
                raise InputError(f"This kernel needs {name}: a number, or one for each row.")
        shaped = {
            name: per_row(name, values, (len(y), *values.shape[1:])) for name, values in columns.items()
        }
        return Rows(y, shaped, np.ones(len(y)))

    def check_together(self, rows: Rows) -> None:  # noqa: B027
        """Refuse rows that are each valid, but from which no prior can be learned."""

    def noisy(self, rows: Rows) -> Mask:
        """The rows that have a likelihood: by default, those with nothing missing."""
        missing = np.zeros(len(rows), bool)
        for values in (rows.y, *rows.columns.values()):
            if (gaps := np.isnan(values)).any():
                missing |= gaps.reshape(len(gaps), -1).any(axis=1)
        return ~missing

    def forgetting(self, rows: Rows, missing: Mask) -> Rows:
        """Checked rows, with some marked as missing."""
        return replace(rows, y=np.where(missing, np.nan, rows.y))

    def locate(self, rows: Rows) -> tuple[Array, Array] | None:
        """Each row's best theta, (rows, d), and its likelihood's width there. None to search for them."""
        return None

    def confine(self, rows: Rows, centres: Array, bounds: Box) -> Array:
        """Each row's best theta within the bounds, given its best without them."""
        return bounds.clip(centres)

    def region(self, rows: Rows, bounds: Box) -> Region:
        """Where the NPMLE's atoms can lie. By default, the box around the rows' best values."""
        return Region()

    def pooled(self, rows: Rows, groups: Index, shares: Array) -> Array:
        """About the best theta for each group of rows, their log-likelihoods weighted by `shares`."""
        pull = shares[:, :, None] / np.broadcast_to(rows.widths, rows.centres.shape)[groups] ** 2
        return np.asarray((pull * rows.centres[groups]).sum(axis=1) / pull.sum(axis=1))

    def crossings(self, rows: Rows, heights: Array, count: int, bounds: Box) -> Array:
        """Points far from any one row that suit several, for the search to start from.

        By default, each takes every coordinate from whichever of two rows has it more precisely.
        """
        pairs = np.column_stack(np.triu_indices(min(len(rows), int((2 * count) ** 0.5)), 1))
        return bounds.clip(self.pooled(rows, pairs, np.full(pairs.shape, 0.5)))

    def condensed(self, rows: Rows) -> Rows:
        """Fewer rows, if there are some whose likelihood is the same to rounding."""
        return rows

    def binned(self, rows: Rows) -> Rows | None:
        """Far fewer rows with nearly the same likelihood, to solve first. None if there are none."""
        return representatives(rows)

    def finely_binned(self, rows: Rows) -> Rows | None:
        """Rows between these and their bins, if the bins' answer is several steps from the exact one."""
        return None

    def block(self, rows: Rows, device: torch.device) -> Block:
        """The rows on the device. Their weights are their shares of the whole."""
        return PairwiseBlock(self, rows, device)

    def field(self, blocks: Sequence[Block], log_divisors: Sequence[Tensor]) -> Field | None:
        """Most of the blocks' ratios as one function, if that is far cheaper to read at many points."""
        return None

    def enclosure(self, rows: Rows, device: torch.device) -> Enclosure:
        """Proven bounds on the rows' likelihoods over boxes, for `Fit.certify`."""
        raise InputError(
            "certify() has no bounds for this kernel. It takes normal noise in up to three dimensions, and "
            "poisson, binomial or negative_binomial counts in one. Use fit.gap, which comes from a search."
        )

    def is_conjugate(self, link: Link) -> bool:
        """Whether `tilter` has a closed form for normals seen through this link."""
        return False

    def normal_noise(self, rows: Rows) -> tuple[Array, Array | None] | None:
        """If the noise is normal: its standard errors, infinite where unseen, and any correlations."""
        return None

    def tilter(self, rows: Rows, seen: Mask | None, link: Link, device: torch.device) -> Tilter:
        """Bayes' rule for these rows under normal components."""
        return QuadratureTilter(self, rows, seen, link, device)

    def log_blurred(self, y: Tensor, theta: Tensor, covs: Tensor | None, /, **columns: Tensor) -> Tensor:
        """The whole log-density, differentiable, from tensors that broadcast to (atoms, rows).

        A conjugate kernel also takes `covs`, (atoms, 1, d, d), and integrates over a normal around theta.
        """
        turned = {name: values.transpose(0, 1) if values.ndim else values for name, values in columns.items()}
        values = self.log_prob(y.transpose(0, 1), theta.transpose(0, 1), **turned)
        return (values.flatten(2).sum(dim=2) if values.ndim > 2 else values).T

    def column_shape(self, name: str, y_shape: tuple[int, ...]) -> tuple[int, ...]:
        """Of one row's value in a column, given that of one row's y."""
        return y_shape

    def coordinate(self, rows: Rows, axis: int) -> tuple[Kernel, Rows]:
        """One coordinate of the rows, with its own kernel."""
        raise InputError("This kernel cannot take theta one coordinate at a time, so it has no exact null.")

    def overlap(self, rows: Rows, device: torch.device) -> Overlap:
        """The inner products of the noise densities, for the L2 objective."""
        return SummedOverlap(self, rows, device)

    def outcomes(self, rows: Rows, noise: Mapping[str, Array]) -> tuple[Array, Array] | None:
        """For counts: values of y, and how many each stands for, that hold all the probability.

        They must serve one setting of the columns, `noise`, at any theta that the rows allow.
        """
        return None
