"""The likelihoods p(y_i | theta) of a block of rows: all that a prior needs to know about them."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import torch
from torch import Tensor

from empbayes._base.arrays import Array, Index
from empbayes.numerics import Link, RowMixtures

if TYPE_CHECKING:
    from empbayes.kernels.normal import NormalLikelihood


class Convolved(NamedTuple):
    """For K normal components and n rows."""

    log_marginal: Tensor  # (K, n)
    score: Tensor  # (d, K, n): its gradient in the component's mean
    information: Tensor  # (d, d, K, n): minus its Hessian
    hint: Any = None  # a warm start for the next call, on components that have moved a little


class Convolver(Protocol):
    """Integrates the likelihoods against normal components on a link's real line.

    The components are `means` (K, d) and `covs` (K, d, d). The first `points` of them have no spread.
    """

    def log_terms(self, means: Tensor, covs: Tensor, log_weights: Tensor, points: int = 0) -> Tensor:
        """(K, n): each component's log weight plus each row's log marginal under it. It is differentiable."""

    def convolve(self, means: Tensor, covs: Tensor, hint: Any = None) -> Convolved:
        """The log marginals with their derivatives, only as accurately as learning the components needs."""

    def posteriors(self, means: Tensor, covs: Tensor, log_weights: Tensor, points: int = 0) -> RowMixtures:
        """Bayes' rule for the mixture of the components."""


class Likelihood(ABC):
    """Theta has its coordinates on the last axis. Results have the rows on the last axis."""

    dimension: int
    device: torch.device
    dtype = torch.float64
    is_smooth = True  # whether the likelihoods are known to have neither kink nor jump
    is_log_concave = True  # on the real line of `link`

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    def link(self) -> Link:
        """From the real line to the values that theta can take."""
        return Link.identity(self.dimension)

    @abstractmethod
    def log_prob(self, theta: Tensor) -> Tensor:
        """(M, n) from theta of shape (M, n or 1, d). It is differentiable, and zero for a row not seen."""

    @abstractmethod
    def bumps(self, link: Link) -> tuple[Array, Array]:
        """The means and sds, (n, d) each, of normal approximations to the likelihoods on a link's line."""

    def curvatures(self) -> Array | None:
        """After `bumps`: their precisions, (n, d, d), up to the scale of each axis. None if diagonal."""
        return None

    @abstractmethod
    def take(self, index: Index) -> Likelihood:
        """Some of the rows. Gradients need not reach them."""

    @abstractmethod
    def coordinate(self, axis: int) -> Likelihood:
        """One coordinate on its own."""

    def as_normal(self) -> NormalLikelihood | None:
        """The same rows for the Gaussian algebra, if their noise is normal or Student's t."""
        return None

    def at_atoms(self, atoms: Tensor) -> Tensor:
        """`log_prob` at (K, d) values that all rows share."""
        return self.log_prob(atoms[:, None])

    def on_line(self, link: Link, u: Tensor) -> Tensor:
        """`log_prob` at places on a link's real line, of shape (d, M, n or 1)."""
        return self.log_prob(link.theta(u).permute(1, 2, 0))

    def convolver(self, link: Link) -> Convolver:
        from empbayes.kernels.quadrature import Quadrature

        return Quadrature(self, link)

    def shifted(self, location: Tensor, scale: Tensor | None = None, link: Link | None = None) -> Likelihood:
        """As functions of tau, where theta = location + scale × tau on a link's line, by default its own.

        Both are (n or 1, d).
        """
        return Shifted(
            self, location, torch.ones_like(location[:1]) if scale is None else scale, link or self.link
        )


class Shifted(Likelihood):
    def __init__(self, base: Likelihood, location: Tensor, scale: Tensor, link: Link) -> None:
        self._base, self._location, self._scale, self._link = base, location.double(), scale.double(), link
        self.dimension, self.device = base.dimension, base.device
        self.is_smooth, self.is_log_concave = (
            base.is_smooth,
            base.is_log_concave and link.box.equals(base.link.box),
        )

    def __len__(self) -> int:
        return len(self._base)

    @property
    def link(self) -> Link:
        return self._link

    def log_prob(self, theta: Tensor) -> Tensor:
        u = self.link.line(theta.permute(2, 0, 1))[0]
        return self._base.on_line(
            self.link, self.link.moved(u, self._location.T[:, None], self._scale.T[:, None])
        )

    def convolver(self, link: Link) -> Convolver:
        from empbayes.kernels.quadrature import Quadrature

        if isinstance(self._base, Shifted) or not link.box.equals(self.link.box):
            return Quadrature(self, link)
        # Moving the components instead is quicker, and under a kink its gradient is smoother.
        return Quadrature(self._base, link, (self._location, self._scale))

    def bumps(self, link: Link) -> tuple[Array, Array]:
        location, scale = (part.detach().cpu().numpy() for part in (self._location, self._scale))
        centres, widths = self._base.bumps(self.link)
        centres, widths = (centres - location) / scale, widths / scale
        if link.box.equals(self.link.box):
            return centres, widths
        low, middle, high = (
            self.link.values(centres + side * widths.clip(max=1e100)) for side in (-0.5, 0, 0.5)
        )
        return link.bumps(middle, high - low)

    def curvatures(self) -> Array | None:
        return self._base.curvatures()

    def as_normal(self) -> NormalLikelihood | None:
        normal = self._base.as_normal() if self.link.is_identity else None
        return None if normal is None else normal.standardised(self._location, self._scale)

    def take(self, index: Index) -> Likelihood:
        location, scale = (part[index] if len(part) > 1 else part for part in (self._location, self._scale))
        return Shifted(self._base.take(index), location, scale, self.link)

    def coordinate(self, axis: int) -> Likelihood:
        return self._base.coordinate(axis).shifted(
            self._location[:, [axis]], self._scale[:, [axis]], self.link.coordinate(axis)
        )
