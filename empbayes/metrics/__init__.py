"""How far an estimate is from the truth: the losses of Sen (2022) and of Wager (2013).

Each takes fits, priors or simulations. The noise is a simulation's own, unless it is given as to `eb.fit`.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from empbayes._base.arrays import as_floats, check_count
from empbayes._base.errors import InputError
from empbayes._base.extras import optional
from empbayes.fitting import Fit
from empbayes.fitting.rows_under_prior import of_rows, posterior_means
from empbayes.kernels import Kernel
from empbayes.kernels.building import as_kernel
from empbayes.kernels.dataset import Dataset
from empbayes.metrics.integration import Marginals, Nodes
from empbayes.priors import DiscretePrior
from empbayes.simulation import Simulation

__all__ = ["integrated_squared_error", "regret", "squared_hellinger", "wasserstein"]

Source = Fit | DiscretePrior | Simulation  # a plain union, which isinstance takes

DRAWS = 200_000
MOST_COUPLED_PAIRS = 50_000_000  # the transport solver holds several matrices of this size


def squared_hellinger(
    a: Source, b: Source, *, kernel: Any = None, draws: int = DRAWS, seed: int = 0, **columns: Any
) -> float:
    """The squared Hellinger distance between the marginals f_i and g_i of y_i under two priors.

    Parameters
    ----------
    a, b : Fit, DiscretePrior or Simulation
        The two priors.
    kernel, **columns : optional
        The noise, as for `eb.fit`. The default is a simulation's own.
    draws, seed : int, optional
        The integral is by quadrature where that is cheap and exact, and else from `draws` random rows.

    Returns
    -------
    float
        The mean over rows of ∫ (√f_i − √g_i)², from 0 to 2.

    Examples
    --------
    >>> import empbayes as eb
    >>> a, b = eb.DiscretePrior([0], [1]), eb.DiscretePrior([2], [1])
    >>> round(eb.metrics.squared_hellinger(a, b, se=1), 2)
    0.79
    """
    log_f, log_g, log_weight = _nodes(a, b, kernel, draws, seed, columns)
    return float(np.sum((np.exp((log_f + log_weight) / 2) - np.exp((log_g + log_weight) / 2)) ** 2))


def integrated_squared_error(
    a: Source, b: Source, *, kernel: Any = None, draws: int = DRAWS, seed: int = 0, **columns: Any
) -> float:
    """The squared L2 distance between the marginals f_i and g_i of y_i under two priors.

    Parameters
    ----------
    a, b, kernel, draws, seed, **columns
        As for `squared_hellinger`, which is computed in the same way.

    Returns
    -------
    float
        The mean over rows of ∫ (f_i − g_i)².

    Examples
    --------
    >>> import empbayes as eb
    >>> a, b = eb.DiscretePrior([0], [1]), eb.DiscretePrior([2], [1])
    >>> round(eb.metrics.integrated_squared_error(a, b, se=1), 2)
    0.36
    """
    log_f, log_g, log_weight = _nodes(a, b, kernel, draws, seed, columns)
    return float(np.sum((np.exp(log_f + log_weight / 2) - np.exp(log_g + log_weight / 2)) ** 2))


def wasserstein(a: Source, b: Source) -> float:
    """The Wasserstein distance W₂ between two priors. It needs the extra "metrics".

    Parameters
    ----------
    a, b : Fit, DiscretePrior or Simulation
        The two priors.

    Returns
    -------
    float
        The root of the least E‖U − V‖² over all couplings of U ~ a and V ~ b.

    Examples
    --------
    >>> import empbayes as eb
    >>> round(eb.metrics.wasserstein(eb.DiscretePrior([0], [1]), eb.DiscretePrior([2], [1])), 2)
    2.0
    """
    ot = optional("ot", "metrics")
    from scipy.spatial.distance import cdist

    first, second = _priors(a, b)
    weights = first.weights.copy(), second.weights.copy()  # POT needs them writable
    if first.points.shape[1] == 1:
        return math.sqrt(ot.wasserstein_1d(first.points[:, 0], second.points[:, 0], *weights, p=2))
    if len(first) * len(second) > MOST_COUPLED_PAIRS:
        raise InputError(
            f"Priors of {len(first):,} and {len(second):,} atoms make over {MOST_COUPLED_PAIRS:,} pairs to "
            "couple. Use a sample of one's atoms."
        )
    costs = cdist(first.points, second.points, "sqeuclidean")
    scale = costs.max() or 1.0  # the solver's tolerances are absolute
    return math.sqrt(scale * ot.emd2(*weights, costs / scale, numItermax=10**9))


def regret(estimate: Any, truth: Source, y: Any = None, *, kernel: Any = None, **columns: Any) -> float:
    """The mean squared distance of some estimates from the posterior means under the true prior.

    Parameters
    ----------
    estimate : Fit, DiscretePrior or array
        A prior, whose posterior means are the estimates, or one estimate for each row.
    truth : Fit, DiscretePrior or Simulation
        The true prior.
    y, kernel, **columns : optional
        The rows and their noise, as for `eb.fit`. By default they are the simulation's, or else the fit's.

    Returns
    -------
    float
        The mean over rows of ‖estimate_i − E[theta | y_i]‖².

    Examples
    --------
    >>> import empbayes as eb
    >>> truth = eb.simulate("discrete", 200)
    >>> eb.metrics.regret(eb.fit(truth.y, se=1), truth) < eb.metrics.regret(truth.y, truth)
    True
    """
    true_prior = _prior(truth)
    kernel = _kernel(kernel, truth, estimate)
    if y is not None:
        data = Dataset.check(kernel, y, None, columns)
    elif columns:
        raise InputError(f"{', '.join(columns)} was given without y. Pass the rows too.")
    elif isinstance(truth, Simulation):
        data = Dataset.check(kernel, truth.y, None, truth.columns)
    elif fits := [source for source in (estimate, truth) if isinstance(source, Fit)]:
        data = fits[0].data
    else:
        raise InputError("regret needs rows. Pass y with its noise, a fit, or a simulation as the truth.")
    oracle = of_rows(posterior_means, true_prior, data)
    if isinstance(estimate, Source):
        means = of_rows(posterior_means, _prior(estimate), data)
    else:
        means = as_floats("estimate", estimate)
    if means.shape != oracle.shape:
        raise InputError(f"estimate has shape {means.shape}. These rows need shape {oracle.shape}.")
    squares = ((means - oracle) ** 2).reshape(len(oracle), -1).sum(axis=1)
    return float(np.average(squares, weights=data.rows.weights))


def _nodes(a: Source, b: Source, kernel: Any, draws: int, seed: int, columns: Mapping[str, Any]) -> Nodes:
    check_count("draws", draws, 1)
    check_count("seed", seed, 0)
    priors = _priors(a, b)
    noise = {name: as_floats(name, values) for name, values in columns.items() if values is not None}
    if not noise:
        noise = next((dict(source.columns) for source in (b, a) if isinstance(source, Simulation)), {})
    return Marginals(_kernel(kernel, b, a), *priors, noise).nodes(draws, np.random.default_rng(seed))


def _prior(source: object) -> DiscretePrior:
    if not isinstance(source, Source):
        raise InputError(f"A metric compares fits, priors or simulations; got {type(source).__name__}.")
    return source if isinstance(source, DiscretePrior) else source.prior


def _priors(a: Source, b: Source) -> tuple[DiscretePrior, DiscretePrior]:
    first, second = _prior(a), _prior(b)
    if first.points.shape[1] != second.points.shape[1]:
        counts = f"{first.points.shape[1]} and {second.points.shape[1]}"
        raise InputError(f"The priors have {counts} coordinates. They must have the same number.")
    return first, second


def _kernel(given: Any, *sources: object) -> Kernel:
    """The one given, or else a simulation's, or else a fit's, or else the normal one."""
    simulated = [source.kernel for source in sources if isinstance(source, Simulation)]
    fitted = [source.prior.kernel for source in sources if isinstance(source, Fit)]
    kernel: Kernel = as_kernel([*simulated, *fitted, "normal"][0] if given is None else given)
    return kernel
