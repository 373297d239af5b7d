"""`eb.fit`: one call from rows to a fitted prior."""

from typing import Any

from empbayes.fitting.config import KEYS
from empbayes.fitting.model import MixingModel
from empbayes.fitting.result import Fit


def fit(y: Any, **arguments: Any) -> Fit:
    """Learn the distribution G of the true values behind noisy rows y_i ~ p(. | theta_i), theta_i ~ G.

    Parameters
    ----------
    y : array of shape (n,) or (n, d)
        The rows. Large memory maps, and Dask arrays and frames, are read a piece at a time.
        For a long table it may be a formula, such as "deaths ~ treated + (1 | centre)", with `data`.
    unit : array of shape (n,), optional
        Rows with the same label are observations of one theta. Results then have a row for each unit.
    shared : dict of `eb.Shared`, optional
        Keywords of the kernel that all rows share, and that are learned with the prior.
    se, cov, corr : array, optional
        The normal kernel's noise. `se` is a number or has y's shape; the others are (d, d) or (n, d, d).
    data : table, optional
        With it, y, the noise and the weights may be the names of its columns.
    weights : array of shape (n,), optional
        A weight of 3 is three such rows.
    bounds : (low, high), optional
        Limits on theta. Each is None, a number, or one number for each coordinate.
    selection : `eb.Significance`, function or "auto", optional
        How the rows came to be in the table. A function gives a row's chance of that, from y and its columns.
    kernel, objective, backend : name, dict of `name` and options, or instance
        The noise ("normal"), the loss ("likelihood", or else "l2") and the solver ("newton").
    atoms : the same, or an array
        Where atoms may go: "adaptive", "grid", "exemplars" or "ridgeline". The backend sets the default.
    tol : float, optional
        The gap to reach.
    max_iter, max_seconds : number, optional
        Stop early, and return the fit as it stands.
    init : Fit, DiscretePrior or "l2", optional
        Where to start.
    seed, device, threads, progress : optional
        The random seed, the torch device, the most threads to use, and whether to show a progress bar.
    **columns : array
        Any other keyword is a per-row column of the kernel, such as `exposure` or `trials`.

    Returns
    -------
    Fit
        The prior, with its log-likelihood, its gap and the rows' posterior means.

    Raises
    ------
    InputError
        If the input is bad.
    ConvergenceError
        If the gap is not reached, and no limit of yours stopped the fit.

    Examples
    --------
    >>> import empbayes as eb
    >>> fit = eb.fit([-0.3, 0.1, 0.2, 7.8, 8.2], se=1)
    >>> fit.converged, round(fit.posterior_mean()[-1])
    (True, 8)
    """
    init = arguments.pop("init", None)
    model = MixingModel.from_config({key: arguments.pop(key) for key in KEYS if key in arguments})
    return model.fit(y, init=init, **arguments)
