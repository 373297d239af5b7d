"""`eb.pyro.sample_prior`: a prior whose own parameters are latent sites."""

from functools import lru_cache
from typing import Any

import numpy as np
import pyro
import torch
from torch import Tensor

from empbayes._base.arrays import Array, check_count
from empbayes._base.errors import InputError
from empbayes.denoising.normal_mixtures.merging import merges
from empbayes.denoising.normal_mixtures.mixture_fit import Components
from empbayes.kernels.building import as_kernel
from empbayes.numerics import Link
from empbayes.priors import (
    ConditionalPrior,
    DiscretePrior,
    NormalMixturePrior,
    Prior,
    ProductPrior,
    ShiftedPrior,
)

dist: Any = pyro.distributions  # whose classes have no annotations

FAINT = 2e-3  # a lighter normal only guards against outliers, which the sites' own freedom now does
# The sites' priors. The location's has heavy tails, since a covariate far from zero moves it a long way.
LOCATION_SCALE, LOG_SCALE_SD, OFFSET_SD, LOG_SPREAD_SD = 3.0, 1.0, 0.5, 0.5
LARGEST = 1e8  # a diverging chain may propose anything, and must lose only that step
FAR = 12.0  # an atom on a bound starts from this logarithm or logit


def sample_prior(name: str, like: Prior, *, components: int = 3) -> Prior:
    """A prior whose location, scale and shape are latent, so that its uncertainty reaches a model.

    Parameters
    ----------
    name : str
        The sites are "{name}_location" and "{name}_scale" and, for a mixture, "{name}_weights",
        "{name}_offsets" and "{name}_spreads". They are in units of `like`, so they suit any scale of data.
    like : Prior
        What they are centred on, such as `post.prior`. Their own priors are weak.
    components : int, default 3
        A mixture of normals is first merged down to this many.

    Returns
    -------
    Prior
        For `observe`, `marginal` or `to_pyro`.

    Examples
    --------
    >>> import pyro
    >>> import empbayes as eb
    >>> with pyro.poutine.trace() as tracer:
    ...     g = eb.pyro.sample_prior("g", like=eb.NormalMixturePrior([1], [0.0], [4.0]))
    >>> tracer.trace.stochastic_nodes
    ['g_location', 'g_scale']
    """
    check_count("components", components, 1)
    prior: Prior
    match like:
        case NormalMixturePrior():
            prior = _normals(name, like, components)
        case DiscretePrior():
            prior = _atoms(name, like)
        case ProductPrior():
            parts = [
                sample_prior(f"{name}_{k}", each, components=components) for k, each in enumerate(like.parts)
            ]
            prior = ProductPrior(parts)
        case ConditionalPrior():
            prior = ConditionalPrior(
                sample_prior(name, like.base, components=components), like.trends, like.link, like.anchor
            )
        case Prior() if not like.box.limits_anything and like.rows == 1:
            mean, variance = (part[0] for part in like.unobserved().moments())
            centre, scale = _frame(name, mean, np.diag(np.sqrt(variance)))
            prior = ShiftedPrior(like, (centre - scale * centre.new_tensor(mean))[None], scale[None])
        case _:
            raise InputError(f"like must be one prior for all rows, such as post.prior; got {like!r:.80}.")
    return prior.learned_under(like.kernel, like.reader, like.is_location)


def _site(name: str, distribution: Any, *shape: int) -> Tensor:
    value = pyro.sample(name, distribution.expand(shape).to_event(len(shape)) if shape else distribution)
    wanted = shape or distribution.event_shape
    if value.numel() != np.prod(wanted):
        raise InputError(
            "A prior has no batch axes. Call sample_prior outside every plate, without vectorised particles."
        )
    found: Tensor = value.reshape(wanted).double().nan_to_num().clamp(-LARGEST, LARGEST)
    return found


def _frame(name: str, mean: Array, factor: Array) -> tuple[Tensor, Tensor]:
    """The new mean, and a factor for each coordinate's scale."""
    location = _site(f"{name}_location", dist.Cauchy(0.0, LOCATION_SCALE), len(mean))
    scale = _site(f"{name}_scale", dist.LogNormal(0.0, LOG_SCALE_SD), len(mean)).clamp(min=1 / LARGEST)
    return location.new_tensor(mean) + location.new_tensor(factor) @ location, scale


def _mixture(name: str, parts: Components) -> tuple[Tensor, Tensor, Tensor]:
    """The weights and means, and the matrix that stretches the whole about its mean."""
    weights, (count, dimension) = parts.weights / parts.weights.sum(), parts.means.shape
    lags = parts.means - (mean := weights @ parts.means)
    cov = (lags.T * weights) @ lags + np.tensordot(weights, parts.covs, 1)
    factor = np.linalg.cholesky(cov + np.diag(1e-12 * cov.diagonal() + (cov.diagonal() == 0)))
    centre, scale = _frame(name, mean, factor)
    turn = torch.diag(scale)
    if dimension > 1:
        turn = turn + _site(f"{name}_slant", dist.Normal(0.0, OFFSET_SD), dimension, dimension).tril(-1)
    stretch, shares = (
        centre.new_tensor(factor) @ turn @ centre.new_tensor(np.linalg.inv(factor)),
        centre.new_ones(1),
    )
    places = centre.new_tensor(lags)
    if count > 1:
        concentration = torch.tensor(1 + count * weights, dtype=torch.get_default_dtype())
        shares = _site(f"{name}_weights", dist.Dirichlet(concentration)).clamp(min=1e-12)
        places = places + _site(
            f"{name}_offsets", dist.Normal(0.0, OFFSET_SD), count, dimension
        ) @ centre.new_tensor(factor.T)
    # The location is the mixture's mean whatever its shape, which spares a sampler a narrow ridge.
    return shares, centre + (places - shares @ places) @ stretch.T, stretch


@lru_cache(maxsize=8)
def _merged(like: NormalMixturePrior, count: int) -> Components:
    kept = (np.arange(len(like)) >= like.points) & (like.weights >= min(FAINT, like.weights.max()))
    mixture = Components(like.weights[kept], like.means[kept], like.covs[kept])
    for _, fewer in merges(mixture, np.zeros(like.dimension)) if kept.sum() > count else ():
        if len((mixture := fewer).weights) <= count:
            break
    return mixture


def _normals(name: str, like: NormalMixturePrior, count: int) -> NormalMixturePrior:
    """Point masses stay where they are, with a latent share."""
    if like.points == len(like):
        raise InputError("like has only point masses. Give it as an eb.DiscretePrior.")
    parts = _merged(like, count)
    weights, means, stretch = _mixture(name, parts)
    factors = stretch @ means.new_tensor(np.linalg.cholesky(parts.covs))
    if len(weights) > 1:
        spreads = _site(f"{name}_spreads", dist.LogNormal(0.0, LOG_SPREAD_SD), len(weights))
        factors = factors * spreads.clamp(min=1 / LARGEST)[:, None, None]
    covs = factors @ factors.mT * (1 + 1e-10 * torch.eye(like.dimension).to(means))
    if points := like.points:
        given = np.append(like.weights[:points], like.weights[points:].sum())
        shares = _site(
            f"{name}_points", dist.Dirichlet(torch.tensor(1 + 2 * given, dtype=torch.get_default_dtype()))
        )
        weights = torch.cat([shares[:-1], shares[-1] * weights]).clamp(min=1e-12)
        means = torch.cat([means.new_tensor(like.means[:points]), means])
        covs = torch.cat([covs.new_zeros(points, *covs.shape[1:]), covs])
    return NormalMixturePrior(
        weights, means.reshape(-1, *like.shape), covs.reshape(-1, *like.shape * 2), like.link
    )


def _atoms(name: str, like: DiscretePrior) -> DiscretePrior:
    link = Link(as_kernel(like.kernel or "normal").theta_box(like.dimension))
    line = link.inverse(like.points)
    line = np.where(link.bounded, line.clip(-FAR, FAR), line)
    weights, means, _ = _mixture(
        name, Components(like.weights, line, np.zeros((len(line), like.dimension, like.dimension)))
    )
    return DiscretePrior(link.theta(means.T).T.reshape(-1, *like.shape), weights)
