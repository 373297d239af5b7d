"""`eb.fit`: one call from rows to a fitted prior."""

from typing import Any

from empbayes.fitting.config import KEYS
from empbayes.fitting.model import MixingModel
from empbayes.fitting.result import Fit


def fit(y: Any, **arguments: Any) -> Fit:
    """Learn the distribution G of the true values behind noisy rows y_i ~ p(. | theta_i), theta_i ~ G.

    Data:
        y: (n,) or (n, d).
        se, cov, corr: the normal kernel's noise. `se` is a number or has y's shape; `cov` and `corr`
            are (d, d) or (n, d, d).
        Any other keyword is a per-row column of the kernel, such as `exposure` or `trials`.
        data: a table. y, the noise and weights may then name its columns.
        Large memory maps, and Dask arrays and frames, are read a piece at a time.
        weights: a weight of 3 is three such rows.
        bounds: (low, high) limits on theta; each is None, a number or one for each coordinate.
    Model, each a name, a dict of `name` and options, or an instance:
        kernel ("normal"), objective ("likelihood" or "l2"), backend ("newton"), and atoms
        ("adaptive", "grid", "exemplars", "ridgeline" or an array).
    Solve:
        tol: the gap to reach. max_iter, max_seconds: stop early, and return the fit as it stands.
        init: an earlier fit or prior to start from, or "l2". seed, device, threads, progress.

    Raises `InputError` for bad input, and `ConvergenceError` if the gap is not reached.
    """
    init = arguments.pop("init", None)
    model = MixingModel.from_config({key: arguments.pop(key) for key in KEYS if key in arguments})
    return model.fit(y, init=init, **arguments)
