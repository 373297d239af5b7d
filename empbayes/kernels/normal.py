"""The likelihoods of rows with normal noise, whose integrals against normal components are closed forms."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Mask
from empbayes._base.errors import InputError
from empbayes.data import Rows
from empbayes.kernels.base import Kernel
from empbayes.kernels.capabilities import NormalNoise
from empbayes.kernels.gaussian import LOG_2_PI, MOST_MULTIPLIED, Dense, LowRank, dense, times
from empbayes.kernels.likelihood import Convolved, Convolver, Likelihood
from empbayes.kernels.pairwise import block_of
from empbayes.kernels.quadrature import Quadrature
from empbayes.kernels.scalar import SE_RANGE
from empbayes.numerics import Link, RowMixtures

EXACT = SE_RANGE[0] ** 2  # the variance that represents an error of zero


@dataclass(frozen=True)
class NormalLikelihood(Likelihood):
    """Each field that describes the noise has a single row if all rows share it.

    With a `projection`, y and its noise have m coordinates of their own in the place of theta's d.
    """

    y: Tensor  # (n, d)
    variances: Tensor  # (n or 1, d), and one where a value is not seen
    mask: Tensor | None = None  # (n or 1, d): ones where a value is seen, else zeros. None if all are
    covs: Tensor | None = None  # (n or 1, d, d), if the errors are correlated
    given_weights: Tensor | None = None
    log_jacobian: Tensor | None = None  # (n or 1,), if y has been rescaled
    source: tuple[Kernel, Rows] | None = None  # the checked rows, unless these were derived from them
    df: Tensor | None = None  # (n or 1, d), if the errors are Student's t. Only `convolved` allows for it
    projection: Tensor | None = None  # (n or 1, m, d), if y is this times theta, plus noise

    @classmethod
    def of(
        cls, kernel: Kernel, rows: Rows, device: torch.device, seen: Mask | None = None
    ) -> NormalLikelihood:
        """Build it from checked rows. The likelihood is flat for a row that is not `seen`."""
        assert isinstance(kernel, NormalNoise)
        return replace(cls.of_arrays(rows, *kernel.normal_noise(rows), device, seen), source=(kernel, rows))

    @classmethod
    def of_arrays(
        cls, rows: Rows, se: Array, corr: Array | None, device: torch.device, seen: Mask | None = None
    ) -> NormalLikelihood:
        y = rows.y
        if rows.known is not None:
            exact = ~np.isnan(rows.known)
            y, se = np.where(exact, rows.known, y), np.where(exact, SE_RANGE[0], se)
        finite = np.isfinite(se) if seen is None else np.isfinite(se) & seen[:, None]

        def placed(values: Any) -> Tensor:
            """In few dimensions, arithmetic is many times faster with the rows innermost."""
            few = y.shape[1] <= MOST_MULTIPLIED
            return torch.from_numpy(np.array(values, order="F" if few else "C")).to(device)

        se, mask = (se, None) if finite.all() else (np.where(finite, se, 1), placed(1.0 * finite))
        covs = None if corr is None else placed(corr * se[:, :, None] * se[:, None])
        return cls(placed(y), placed(se**2), mask, covs, placed(rows.weights))

    @classmethod
    def of_tensors(cls, y: Tensor, columns: Mapping[str, Tensor]) -> NormalLikelihood:
        """From a user's columns, each a number or with a first axis for the rows. Gradients reach them."""
        check_normal_columns(columns)
        y = y.unsqueeze(1) if y.ndim == 1 else y
        dimension, given = y.shape[1], {name: _one_if_shared(values) for name, values in columns.items()}
        covs = given["cov"].expand(len(given["cov"]), dimension, dimension) if "cov" in given else None
        sizes = given["se"] if covs is None else covs.diagonal(dim1=1, dim2=2)
        sizes = sizes.unsqueeze(1) if sizes.ndim == 1 else sizes
        sizes, seen = sizes if sizes.shape[1] == dimension else sizes.expand(-1, dimension), None
        if sizes.max().item() == math.inf:
            seen = ~sizes.isinf()
            sizes = sizes.where(seen, 1)
        if "corr" in given:
            covs = given["corr"] * sizes[:, :, None] * sizes[:, None]
        if covs is not None and seen is not None:
            covs = covs.where(seen[:, :, None] & seen[:, None], 0)
        variances = sizes if "cov" in given else sizes * sizes
        return cls(y, variances, None if seen is None else seen.to(y.dtype), covs if dimension > 1 else None)

    @classmethod
    def exact(cls, theta: Tensor) -> NormalLikelihood:
        """Rows that show theta, (n, d), without error. Their marginal is the prior's density."""
        few = 1 < theta.shape[1] <= MOST_MULTIPLIED
        return cls(theta.T.contiguous().T if few else theta, theta.new_zeros(1, theta.shape[1]))

    @classmethod
    def blank(cls, rows: int, dimension: int, device: torch.device) -> NormalLikelihood:
        """Rows with a flat likelihood, whose posterior is the prior."""
        zeros = torch.zeros(1, dimension, dtype=torch.float64, device=device)
        return cls(zeros.expand(rows, -1), zeros + 1, zeros)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def dimension(self) -> int:  # type: ignore[override]
        return self.y.shape[1] if self.projection is None else self.projection.shape[2]

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self.y.device

    @property
    def dtype(self) -> torch.dtype:  # type: ignore[override]
        return self.y.dtype

    @cached_property
    def seen(self) -> Tensor:
        return torch.ones_like(self.variances) if self.mask is None else self.mask

    @cached_property
    def weights(self) -> Tensor:
        return self.y.new_ones(len(self)) if self.given_weights is None else self.given_weights

    @property
    def count(self) -> float:
        return float(self.weights.sum())

    @property
    def noises(self) -> int:
        """How many different noises there are: one, or one for each row."""
        if self.df is not None:
            return len(self)
        parts = self.variances, self.covs, self.projection
        return max(len(part) for part in parts if part is not None)

    @property
    def is_diagonal(self) -> bool:
        """Whether each value of y tells of one coordinate of theta, with an independent error."""
        return self.covs is None and self.projection is None

    def as_normal(self) -> NormalLikelihood:
        return self

    def without_df(self) -> NormalLikelihood:
        """Student's t errors as normal ones of about their variance."""
        if self.df is None:
            return self
        return replace(self, variances=self.variances * (1 + 2 / self.df), df=None)

    @cached_property
    def covariances(self) -> Tensor:
        if self.covs is not None:
            return self.covs
        identity = torch.eye(self.y.shape[1], dtype=self.dtype, device=self.device)
        return (identity[:, :, None] * self.variances.T).permute(2, 0, 1)

    def offset(self, log_weights: Tensor | None = None) -> Tensor:
        """The constants of the rows' log densities, plus those of K components: (K or 1, n or 1)."""
        constant = -0.5 * LOG_2_PI * (self.y.shape[1] if self.mask is None else self.mask.sum(dim=1))
        offset = (self.y.new_zeros(1) if log_weights is None else log_weights).unsqueeze(1) + constant
        return offset if self.log_jacobian is None else offset + self.log_jacobian

    def tensor(self, values: Any) -> Tensor:
        return torch.tensor(values, device=self.device)

    def _mapped(self, change: Callable[[Tensor], Tensor]) -> NormalLikelihood:
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        changed: dict[str, Any] = {name: change(v) for name, v in parts.items() if isinstance(v, Tensor)}
        return NormalLikelihood(**changed)

    def double(self) -> NormalLikelihood:
        return self if self.dtype == torch.float64 else self._mapped(Tensor.double)

    def take(self, index: Any) -> NormalLikelihood:
        return self._mapped(lambda values: values[index] if len(values) == len(self) else values)

    def weighted(self, shares: Tensor) -> NormalLikelihood:
        """Scale the weights by these shares, and drop the rows whose share is negligible."""
        return replace(self, given_weights=self.weights * shares).take(shares >= 0.003 * shares.max())

    def pieces(self, numbers_per_row: int) -> list[NormalLikelihood]:
        """Runs of rows whose arithmetic fits in the cache."""
        step = max(16, (1 << 19) // numbers_per_row)
        return (
            [self]
            if len(self) <= step
            else [self.take(slice(i, i + step)) for i in range(0, len(self), step)]
        )

    def coordinate(self, axis: int) -> NormalLikelihood:
        own = slice(axis, axis + 1)
        mask = None if self.mask is None else self.mask[:, own]
        # The first coordinate carries the whole Jacobian, so that the coordinates' marginals add up.
        jacobian = self.log_jacobian if axis == 0 else None
        return NormalLikelihood(
            self.y[:, own], self.variances[:, own], mask, None, self.given_weights, jacobian
        )

    def shifted(self, location: Tensor, scale: Tensor | None = None, link: Link | None = None) -> Likelihood:
        if link is None or link.is_identity or not (self.mask is None or self.mask.any()):
            return self.standardised(location, scale)
        return Likelihood.shifted(self._without_exact().double(), location, scale, link)

    def standardised(self, location: Tensor, scale: Tensor | None = None) -> NormalLikelihood:
        """`shifted`, for a theta without bounds."""
        if (projection := self.projection) is not None:
            stretched = projection if scale is None else projection * scale[:, None]
            seen = times(projection, location.expand(len(self), -1))
            return replace(self, y=self.y - seen, projection=stretched)
        if scale is None:
            return replace(self, y=self.y - location, source=None)
        log_jacobian = -(scale.log() * self.seen).sum(dim=1)
        return NormalLikelihood(
            (self.y - location) / scale,
            self.variances.where(self.variances == EXACT, self.variances / scale**2),
            self.mask if self.mask is None or len(scale) == 1 else self.mask.expand(len(scale), -1),
            None if self.covs is None else self.covs / scale[:, :, None] / scale[:, None],
            self.given_weights,
            log_jacobian if self.log_jacobian is None else log_jacobian + self.log_jacobian,
            df=self.df,
        )

    def _without_exact(self) -> NormalLikelihood:
        """Atoms and quadrature nodes would all miss a value that has no error, so it counts as not seen."""
        noisy = self.variances != EXACT
        return self if noisy.all() else replace(self, mask=self.seen * noisy)

    def log_prob(self, theta: Tensor) -> Tensor:
        nothing = theta.new_zeros(1, 1, 1)
        found = LowRank(self, theta, nothing) if self.covs is None else Dense(self, theta, nothing[None])
        return found.log_marginal

    def at_atoms(self, atoms: Tensor) -> Tensor:
        if self.source is None or atoms.requires_grad:
            return self._without_exact().log_prob(atoms[:, None])
        values = block_of(*self.source, self.device).log_prob(atoms.cpu().numpy())
        return values if self.mask is None else values.masked_fill_(self.mask.sum(dim=1) == 0, 0)

    def bumps(self, link: Link) -> tuple[Array, Array]:
        y, variances, seen = (part.detach().cpu().numpy() for part in (self.y, self.variances, self.seen))
        centres, widths = link.bumps(y.astype(np.float64), np.sqrt(variances, dtype=np.float64))
        return centres, np.where(seen > 0, widths, np.inf)

    def convolver(self, link: Link) -> Convolver:
        if link.is_identity or not (self.mask is None or self.mask.any()):
            return ClosedForm(self, link)
        return Quadrature(self._without_exact().double(), link)


def check_normal_columns(names: Collection[str]) -> None:
    if set(names) not in ({"se"}, {"se", "corr"}, {"cov"}):
        given = " and ".join(names) or "none of them"
        raise InputError(f"Normal noise needs se, or se with corr, or cov; got {given}.")


def _one_if_shared(values: Tensor) -> Tensor:
    """A number, or a column that was spread over the rows, as one row."""
    if not values.ndim:
        return values.unsqueeze(0)
    # A leaf that was spread before it asked for gradients needs one for each row.
    return values[:1] if values.stride(0) == 0 and not (values.is_leaf and values.requires_grad) else values


class ClosedForm:
    """The `Convolver` of normal noise."""

    def __init__(self, rows: NormalLikelihood, link: Link) -> None:
        self._rows, self._link = rows, link

    def _convolution(self, means: Tensor, covs: Tensor, log_weights: Tensor | None = None) -> LowRank | Dense:
        if self._rows.dimension > 1 or self._rows.projection is not None:
            return dense(self._rows, means.unsqueeze(1), covs.unsqueeze(1), log_weights)
        return LowRank(self._rows, means.unsqueeze(1), covs, None, log_weights)

    def log_terms(self, means: Tensor, covs: Tensor, log_weights: Tensor, points: int = 0) -> Tensor:
        return self._convolution(means, covs, log_weights).log_marginal

    def convolve(self, means: Tensor, covs: Tensor, hint: Any = None) -> Convolved:
        found = self._convolution(means, covs)
        information = found.information if isinstance(found, Dense) else found.precision.unsqueeze(3)
        information = information.permute(2, 3, 0, 1).expand(-1, -1, -1, len(self._rows))
        return Convolved(found.log_marginal, found.score.permute(2, 0, 1), information)

    def posteriors(self, means: Tensor, covs: Tensor, log_weights: Tensor, points: int = 0) -> RowMixtures:
        found = self._convolution(means, covs, log_weights)
        spreads = found.covs() if isinstance(found, Dense) else found.variances().unsqueeze(3)
        spreads = spreads[points:].permute(2, 3, 0, 1).contiguous().expand(-1, -1, -1, len(self._rows))
        centres = found.means.permute(2, 0, 1).contiguous()
        return RowMixtures(found.log_marginal, centres, spreads, self._link)
