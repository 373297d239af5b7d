"""A mixture of named patterns of effects about a null, in which single effects may also be exactly null.

A pattern that fits most of a row can be wrong about one condition in it, where there is no effect at all. So
for sign figures each value is judged against three forms of the normal that the rest of its row predicts for
it: that normal, one that has its mean and variance but puts part of its mass on the null, and the null.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Index, as_floats, frozen
from empbayes._base.errors import InputError
from empbayes.kernels import Kernel, Likelihood, NormalLikelihood
from empbayes.kernels.gaussian import Convolution
from empbayes.numerics import RowPosteriors
from empbayes.priors.factor_mixture import FactorMixturePrior, FactorPosteriors, normal_form

NO_EFFECT, OUTLIERS = "null", "outliers"
SPARSE = 0.85  # of the most mass that can be on the null, at a given mean and variance
FORMS = 3
LOG_LIMIT = 600.0


class PatternPrior(FactorMixturePrior):
    """A `FactorMixturePrior` whose components share one mean, the null, and have `names`.

    `zeros`, (K, d, 3), has the chances of the three forms. They count in sign and null figures alone.
    """

    def __init__(
        self,
        weights: Any,
        means: Any,
        variances: Any,
        factors: Any,
        names: Sequence[str],
        zeros: Any = None,
        kernel: Kernel | None = None,
    ) -> None:
        super().__init__(weights, means, variances, factors, kernel)
        self.names, self.zeros = tuple(names), None if zeros is None else frozen(as_floats("zeros", zeros))
        if len(self.names) != len(self) or (self.means != self.means[0]).any():
            raise InputError("Each component of patterns needs a name, some weight, and the same mean.")
        if self.zeros is not None and not _are_chances(self.zeros, (*self.means.shape, FORMS)):
            raise InputError(f"zeros must hold {FORMS} chances for each component and coordinate.")

    @classmethod
    def named(cls, prior: FactorMixturePrior, names: Sequence[str], zeros: Any = None) -> PatternPrior:
        return cls(prior.weights, prior.means, prior.variances, prior.factors, names, zeros, prior.kernel)

    @property
    def shares(self) -> dict[str, float]:
        """Each pattern's weight over all its scales, largest first."""
        totals = {name: float(self.weights[np.equal(self.names, name)].sum()) for name in self.names}
        return dict(sorted(totals.items(), key=lambda pair: -pair[1]))

    def update(self, likelihood: Likelihood) -> RowPosteriors:
        return (FactorPosteriors if self.zeros is None else _WithZeros)(self, normal_form(likelihood))

    def forms(self, table: NormalLikelihood) -> Iterator[tuple[Index, Forms]]:
        """A few components at a time, and their places."""
        null = table.tensor(self.means[0])
        for some, found in self.convolutions(table):
            yield some, _forms(table, found, null)

    def __repr__(self) -> str:
        return f"PatternPrior({len(set(self.names))} patterns in {self.shape[0]} dimensions)"


def _are_chances(values: Array, shape: tuple[int, ...]) -> bool:
    return values.shape == shape and bool((values >= 0).all() and np.allclose(values.sum(axis=-1), 1))


class Forms(NamedTuple):
    """For K components and n rows. Likelihoods are of each value, over that under the normal: (K, n, d)."""

    log_marginal: Tensor  # (K, n), with the components' weights
    at_null: Tensor  # the likelihood there
    null_share: Tensor  # of the sparse form
    off_null: Tensor  # the likelihood of the rest of that form, times its share
    normal: tuple[Tensor, Tensor]  # the posterior's means, from the null, and its variances
    sparse: tuple[Tensor, Tensor]  # the same, off the null

    def ratios(self) -> Tensor:
        """(3, K, n, d): each form's likelihood."""
        sparse = torch.addcmul(self.off_null, self.null_share, self.at_null)
        return torch.stack([torch.ones_like(sparse), sparse, self.at_null])


def _forms(table: NormalLikelihood, found: Convolution, null: Tensor) -> Forms:
    residual, total, noise_mean, noise, correction = found.left_out()
    means, variances = found.means - null, found.variances().expand_as(residual)
    y, seen = table.y - null - noise_mean, table.seen > 0
    base = correction - (residual.square() / total + total.log()) / 2

    def ratio(log_density: Tensor) -> Tensor:
        return (log_density - base).clamp_(-LOG_LIMIT, LOG_LIMIT).exp_().where(seen, 1)

    at_null = -y.square() / (2 * noise)
    if (df := table.df) is not None:
        at_null = -(df + 1) / 2 * torch.log1p(-2 * at_null / df) - 1 / (4 * df)
    at_null, noise = ratio(at_null - noise.log() / 2), noise if df is None else noise * (1 + 2 / df)
    # What the rest of the row says of this true value. With no y of its own, that is the posterior.
    centre, spread = (y - residual).where(seen, means), (total - noise).clamp(min=0).where(seen, variances)
    square = spread + centre.square()
    share = SPARSE * spread / (square + 1e-300)
    mean = centre / (1 - share)
    variance = (square / (1 - share) - mean.square()).clamp_(min=0)
    lag, both = y - mean, variance + noise
    off_null, gain = (1 - share) * ratio(-(lag.square() / both + both.log()) / 2), variance / both * seen
    sparse = torch.addcmul(mean, gain, lag), (1 - gain) * variance
    return Forms(found.log_marginal, at_null, share, off_null, (means, variances), sparse)


class _WithZeros(FactorPosteriors):
    def sides(self, cuts: Array) -> Array:
        prior, table = self._prior, self._table
        assert isinstance(prior, PatternPrior)
        assert prior.zeros is not None
        at = table.tensor(cuts - prior.means[0])
        sums, top = at.new_zeros(3, *at.shape), at.new_full((len(at), 1), -math.inf)
        for some, forms in prior.forms(table):
            # The sums so far are kept on the scale of the likeliest component so far.
            before, top = top, top.maximum(forms.log_marginal.amax(dim=0)[:, None])
            sums *= (before - top).exp()
            weights = (forms.log_marginal[:, :, None] - top).clamp_(min=-LOG_LIMIT - 100).exp_()
            normal, sparse, null = table.tensor(prior.zeros[some]).movedim(2, 0)[:, :, None]
            for mass, (mean, variance) in (normal, forms.normal), (sparse * forms.off_null, forms.sparse):
                z, half = (mean - at) * (2 * variance + 1e-300).rsqrt(), weights / 2 * mass
                sums[0] += (z.erfc() * half).sum(dim=0)
                sums[2] += (z.neg_().erfc_() * half).sum(dim=0)
            on_null = (weights * (null + sparse * forms.null_share) * forms.at_null).sum(dim=0)
            sums += on_null * torch.stack([at > 0, at == 0, at < 0])
        return (sums / sums.sum(dim=0)).transpose(0, 1).cpu().numpy()
