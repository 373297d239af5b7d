"""Draw true values from a prior, and a noisy look at each through a kernel."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from empbayes._base.arrays import Array, as_floats, check_count, check_size, frozen
from empbayes._base.errors import InputError, unknown
from empbayes.fitting import Fit
from empbayes.fitting.rows_under_prior import RowsUnderPrior
from empbayes.kernels import Kernel
from empbayes.kernels.building import as_kernel
from empbayes.kernels.dataset import Dataset, checked_rows
from empbayes.priors import DiscretePrior
from empbayes.simulation.priors import PRIORS
from empbayes.streaming.source import Piece


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(RowsUnderPrior):
    """Rows `y` with their true values `theta`. `prior` is finely discretised where the true one is not."""

    theta: Array
    y: Array
    prior: DiscretePrior
    kernel: Kernel
    columns: Mapping[str, Array]

    @property
    def arguments(self) -> dict[str, Any]:
        """The noise, for `eb.fit(simulation.y, **simulation.arguments)`."""
        return {"kernel": self.kernel, **self.columns}

    def _own_rows(self) -> Dataset:
        return Dataset.check(self.kernel, self.y, None, self.columns)

    def _new_rows(self, arguments: Piece) -> Dataset:
        return checked_rows(self.kernel, arguments)

    def __repr__(self) -> str:
        noise = f"{type(self.kernel).__name__}({', '.join(self.columns)})"
        return f"Simulation(y of shape {self.y.shape}, noise {noise}, prior of {len(self.prior):,} atoms)"


def simulate(
    prior: str | DiscretePrior | Fit, rows: int, *, kernel: Any = None, seed: int = 0, **columns: Any
) -> Simulation:
    """Draw true values theta_i ~ prior and noisy rows y_i ~ p(. | theta_i).

    Parameters
    ----------
    prior : str, DiscretePrior or Fit
        The true prior. The error for an unknown name lists the known ones.
    rows : int
        How many rows to draw.
    kernel : optional
        As for `eb.fit`. The default is a fit's own kernel, or else the normal one.
    seed : int, default 0
        The true values depend on the prior, the rows and the seed alone, not on the noise.
    **columns : array, or function of (rng, rows) that draws one
        The noise, as for `eb.fit`. With no kernel and no columns it is se=1, or for "stars" errors that
        vary by row.

    Returns
    -------
    Simulation
        The rows `y`, their true values `theta`, the true `prior`, and the noise as `arguments`.

    Examples
    --------
    >>> import empbayes as eb
    >>> truth = eb.simulate("circle", 100, se=0.5)
    >>> truth.y.shape, truth.theta.shape
    ((100, 2), (100, 2))
    """
    check_count("rows", rows, 1)
    check_size(f"{rows:,} rows", rows)
    check_count("seed", seed, 0)
    rng = np.random.default_rng(seed)
    usual: Mapping[str, Any] = {"se": 1.0}
    if isinstance(prior, Fit):
        kernel = prior.prior.kernel if kernel is None else kernel
        prior = prior.prior
    if isinstance(prior, str):
        if prior not in PRIORS:
            raise unknown("prior", prior, PRIORS, "Priors")
        recipe = PRIORS[prior]
        theta, prior, usual = recipe.draw(rows, rng), recipe.discretised(), recipe.noise
    elif isinstance(prior, DiscretePrior):
        theta = rng.choice(prior.atoms, rows, p=prior.weights)
    else:
        raise InputError(f"prior must be a name, a DiscretePrior or a fit; got {type(prior).__name__}.")

    given = {name: values for name, values in columns.items() if values is not None}
    if kernel is None:
        kernel, given = "normal", given or dict(usual)
    kernel = as_kernel(kernel)
    noise = {}
    for name, values in given.items():
        if name not in kernel.column_names():
            raise unknown("argument", name, [*kernel.column_names(), "kernel", "seed"], "Arguments")
        noise[name] = frozen(as_floats(name, values(rng, rows) if callable(values) else values))
    return Simulation(frozen(theta), frozen(kernel.sample(theta, rng, **noise)), prior, kernel, noise)
