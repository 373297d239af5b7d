"""`eb.pyro.marginal` and `eb.pyro.observe`: a learned random effect in a model, without a latent site."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pyro
import torch
from pyro.poutine.runtime import get_plates
from torch import Tensor

from empbayes._base.errors import InputError
from empbayes.kernels import Kernel
from empbayes.kernels.building import as_kernel
from empbayes.kernels.independent import Independent
from empbayes.kernels.linear_predictor import LinearPredictor
from empbayes.kernels.projected import PROJECTION, Projected, with_projection
from empbayes.priors import Prior
from empbayes.pyro.marginal_distribution import Marginal
from empbayes.pyro.units import UnitsMarginal

PARTICLES = "num_particles_vectorized", "_num_predictive_samples"  # the plates that Pyro itself adds


def marginal(
    prior: Prior,
    *,
    kernel: Any = None,
    shift: Any = None,
    covariates: Any = None,
    unit: Any = None,
    event_shape: tuple[int, ...] | None = None,
    column_dims: Mapping[str, int] | None = None,
    dtype: torch.dtype | None = None,
    device: Any = None,
    **columns: Any,
) -> Marginal | UnitsMarginal:
    """The distribution of y with theta summed out, differentiable in the columns and the shift.

    Parameters
    ----------
    prior : Prior
        The distribution of theta, such as `fit.prior`.
    kernel : optional
        The default is the kernel that the prior was learned under.
    shift : tensor, optional
        Added to theta; for a rate to its logarithm, and for a proportion to its logit.
    covariates : optional
        For a prior that depends on them. With the noise, they determine each row's prior.
    unit : array or tensor, optional
        A label for each observation. Those with the same label share one theta, and all form one event.
    event_shape : tuple of int, optional
        The shape of one row of y: by default theta's, or a number if the kernel sets theta's shape.
    column_dims : dict, optional
        How many last axes of a column belong to one row, where that differs from y.
    dtype, device : optional
        By default those of the first float tensor among the shift and the columns, or else torch's.
    **columns : tensor or array
        The noise, as for `eb.fit`, but broadcast as in torch.

    Returns
    -------
    Marginal
        A Pyro distribution, whose batch shape is that of the columns and the shift.

    Examples
    --------
    >>> import torch
    >>> import empbayes as eb
    >>> prior = eb.DiscretePrior([0, 3], [0.9, 0.1])
    >>> eb.pyro.marginal(prior, se=1.0).log_prob(torch.tensor([0.2, 2.5])).shape
    torch.Size([2])
    """
    if not isinstance(prior, Prior):
        raise InputError(f"prior must be a prior, such as fit.prior; got {type(prior).__name__}.")
    if kernel is None and prior.reader is not None:
        raise InputError(
            "This prior was learned after correcting the rows, as by df, an empirical null or corr. "
            "Do the same: eb.pyro.observe(name, post.prior, **post.corrected(y, se=...))."
        )
    event_shape = event_shape if event_shape is None else tuple(event_shape)
    columns = {name: values for name, values in columns.items() if values is not None}
    if unit is not None and "unit" in as_kernel(kernel or prior.kernel or "normal").column_names():
        columns["unit"], unit = unit, None
    prior = _definite(prior, covariates, columns)
    if PROJECTION in columns or isinstance(prior.kernel, Projected):
        kernel = with_projection(as_kernel(kernel or prior.kernel or "normal"), columns)
        if isinstance(kernel, Projected):
            event_shape = np.shape(columns[PROJECTION])[-2:-1] if event_shape is None else event_shape
            column_dims = dict.fromkeys((PROJECTION, "cov", "corr"), 2) | {**(column_dims or {})}
    # A model is run thousands of times, mostly with a prior and a kernel that it has met before.
    known = not prior.requires_grad and prior.rows == 1 and (kernel is None or isinstance(kernel, str))
    kernel, event_shape = (_remembered if known else _paired)(prior, kernel, event_shape)
    for values in (shift, *columns.values()):
        if isinstance(values, Tensor) and values.is_floating_point():
            dtype, device = dtype or values.dtype, values.device if device is None else device
    if unit is not None:
        columns |= {} if shift is None else {"shift": shift}
        return UnitsMarginal(prior, kernel, unit, columns, event_shape, column_dims or {}, dtype, device)
    return Marginal(prior, kernel, columns, shift, event_shape, column_dims or {}, dtype, device)


def observe(name: str, prior: Prior, y: Any, **options: Any) -> Tensor:
    """Observe y under `marginal(prior, **options)` in a Pyro model, and record a posterior draw of theta.

    Parameters
    ----------
    name : str
        The site of theta. That of y is "{name}_y". Theta is not drawn while gradients are being taken,
        since nothing would read it.
    prior, **options
        As for `marginal`.
    y : tensor, array or None
        The rows. If it is None, they are drawn.

    Returns
    -------
    Tensor
        The rows y. Theta is not returned, because a likelihood that used it would be wrong.

    Examples
    --------
    >>> import pyro
    >>> import empbayes as eb
    >>> prior = eb.DiscretePrior([0, 3], [0.9, 0.1])
    >>> with pyro.poutine.trace() as tracer, pyro.plate("rows", 2):
    ...     y = eb.pyro.observe("effect", prior, [0.1, 2.9], se=0.1)
    >>> tracer.trace.nodes["effect"]["value"].tolist()
    [0.0, 3.0]
    """
    if isinstance(y, Tensor):
        options = {"device": y.device, "dtype": y.dtype if y.is_floating_point() else None} | options
    if (
        options.get(PROJECTION) is not None
        and np.ndim(y) == 1
        and np.shape(options[PROJECTION])[-2:-1] == (1,)
    ):
        options = {"event_shape": ()} | options  # a number for each row
    distribution = marginal(prior, **options)
    is_long = isinstance(distribution, UnitsMarginal)
    for plate in get_plates() if is_long else ():
        if plate.dim is not None and plate.size > 1 and plate.name not in PARTICLES:
            raise InputError(
                f'With unit=, one site holds every observation. Move it out of the plate "{plate.name}".'
            )
    value = pyro.sample(f"{name}_y", distribution, obs=None if y is None else distribution.as_tensor("y", y))
    if not (torch.is_grad_enabled() and (distribution.requires_grad or value.requires_grad)):
        plates = [(p.size, *(1,) * (-p.dim - 1)) for p in get_plates() if p.dim is not None]
        theta = distribution.expand(np.broadcast_shapes(distribution.batch_shape, *plates)).sample_theta(
            value
        )
        pyro.deterministic(name, theta, event_dim=len(prior.shape) + is_long)
    return value


def _definite(prior: Prior, covariates: Any, columns: Mapping[str, Any]) -> Prior:
    """A prior that depends on the noise or on covariates, for these rows."""
    if type(prior).given is Prior.given:
        return prior
    prior = prior.learned_under(prior.kernel, None, prior.is_location)  # these rows are corrected already
    conditions = {"covariates": covariates, **columns}
    learned = [name for name, v in conditions.items() if isinstance(v, Tensor) and v.requires_grad]
    # No gradient passes through `given`, so the prior must not depend on a column that is being learned.
    try:
        return prior.given(**{name: v for name, v in conditions.items() if name not in learned})
    except InputError as error:
        if not learned:
            raise
        raise InputError(
            f"{learned[0]} is being learned, so the prior cannot depend on it. Pass prior.given(...) "
            f"at fixed values. Without {learned[0]}: {error}"
        ) from None


def _paired(prior: Prior, kernel: Any, event_shape: tuple[int, ...] | None) -> tuple[Kernel, tuple[int, ...]]:
    """The kernel that serves the prior, and the shape of a row of y."""
    kernel = as_kernel(kernel or prior.kernel or "normal")
    if (
        isinstance(prior.kernel, LinearPredictor)
        and not isinstance(kernel, LinearPredictor)
        and kernel.is_location is not None
    ):
        kernel = LinearPredictor(kernel, prior.dimension)  # a formula's theta is on the link's scale
    if event_shape is None:
        event_shape = prior.shape if kernel.shape is None or isinstance(kernel, Independent) else ()
    kernel = kernel.for_data(row := np.zeros((1, *event_shape)))
    if kernel.theta_shape(row) != prior.shape:
        raise InputError(
            f"The kernel's theta has shape {kernel.theta_shape(row)}; the prior's, {prior.shape}."
        )
    support, own = kernel.theta_box(prior.dimension), prior.box
    if support.limits_anything and not support.holds(np.vstack([own.low, own.high])).all():
        raise InputError(
            "The prior has weight outside the kernel's support. Give the kernel it is for, or learn it with "
            "this kernel or within that support, as with bounds=(0, 1)."
        )
    return kernel, event_shape


_remembered = lru_cache(maxsize=8)(_paired)
