"""Integrate a likelihood against normal components, differentiably."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array
from empbayes.kernels.quadrature import Tilter
from empbayes.numerics import matrices as small

# Where panels end, in standard deviations to each side of a peak.
COMPONENT_EDGES = 1.5, 3, 5, 8
POSTERIOR_EDGES = 1, 2, 3.5, 5.5, 9, 16, 30
LIKELIHOOD_EDGES = 1, 2, 4, 9, 24, 72, 240, 1e3, 6e3, 5e4
NODES, LENGTHS = np.polynomial.legendre.leggauss(5)
# By dimension: the nodes along an axis, and their reach before sinh.
GRIDS = {1: (49, 3.4), 2: (17, 2.6), 3: (11, 2.3)}


def integrated(
    log_likelihood: Callable[[Tensor], Tensor],
    tilter: Tilter,
    means: Tensor,
    covs: Tensor,
    bumps: tuple[Array, Array],
    one_peak: bool,
) -> Tensor:
    """(K, n), for components as a tilter takes them and a likelihood from (d, M, n) to (M, n).

    `bumps` are the likelihoods' centres and widths. `one_peak` says that each posterior is one smooth peak.
    The nodes carry no gradient: the derivative of the integral is the integral of the derivative.
    """
    with torch.no_grad():
        _, centre, cov, misfit, *_ = tilter.tilt(
            means.detach(), covs, tilter.tilt(means.detach(), covs).hint
        ).hint[0]
        if len(means) == 1 and (not one_peak or misfit.any()):
            peak, width = (means.new_tensor(part.T) for part in bumps)
            u, log_volumes = _panels(
                _edges(centre[0], cov[0, 0].sqrt(), POSTERIOR_EDGES),
                _edges(means[0], covs[0, 0].sqrt(), COMPONENT_EDGES),
                _edges(peak, width, LIKELIHOOD_EDGES),
            )
        else:
            u, log_volumes = _grid(centre, small.cholesky(cov))
    inverse, log_det = small.inverted(2 * math.pi * covs)
    lags = u - means[:, None]
    terms = log_volumes - math.pi * (lags * small.apply(inverse[:, :, None], lags)).sum(dim=0)
    terms = terms + log_likelihood(u.flatten(1, 2)).reshape(terms.shape)
    return terms.clamp(min=-1e300).logsumexp(dim=0) - 0.5 * log_det


def _edges(centre: Tensor, width: Tensor, steps: tuple[float, ...]) -> Tensor:
    return centre + width * centre.new_tensor([*steps, 0, *(-step for step in steps)])[:, None, None]


def _panels(*edges: Tensor) -> tuple[Tensor, Tensor]:
    """Gauss–Legendre between all the edges: it follows a kink, and both peaks of a heavy-tailed outlier."""
    ends = torch.cat([part.expand(-1, *edges[0].shape[1:]) for part in edges]).sort(dim=0).values
    half = ends.diff(dim=0) / 2
    nodes, lengths = (ends.new_tensor(part)[:, None, None, None] for part in (NODES, LENGTHS))
    return (ends[:-1] + half * (1 + nodes)).flatten(0, 1)[None], (half.log() + lengths.log()).flatten(0, 1)


def _grid(centre: Tensor, factor: Tensor) -> tuple[Tensor, Tensor]:
    """Nodes around each posterior that spread as sinh, for skewed and heavy tails."""
    count, reach = GRIDS[len(centre)]
    t, step = np.linspace(-reach, reach, count, retstep=True)
    index = np.indices((count,) * len(centre)).reshape(len(centre), -1, 1, 1)
    u = centre[:, None] + small.apply(factor[:, :, None], centre.new_tensor(np.sinh(t)[index]))
    log_volumes = centre.new_tensor(np.log(step * np.cosh(t))[index].sum(axis=0))
    return u, log_volumes + factor.diagonal().log().sum(dim=-1)
