"""Nodes for integrating, over y and on average over the rows' noise, a function of two marginal densities."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from empbayes._base.arrays import Array, Index
from empbayes._base.errors import InputError
from empbayes.fitting.rows_under_prior import log_densities, of_rows
from empbayes.kernels import Kernel
from empbayes.kernels.capabilities import known_locations
from empbayes.kernels.dataset import Dataset
from empbayes.priors import DiscretePrior

STEP = 0.25  # in noise widths; the trapezoid rule converges geometrically for a smooth kernel
REACHES = 8, 32  # noise widths beyond the atoms; correlated errors need the second
MOST_NODES, MOST_PAIRS = 1_000_000, 500_000_000
LOST_MASS = 1e-9


class Nodes(NamedTuple):
    """The integral of h(f, g) is the sum of weight * h(f, g)."""

    log_f: Array
    log_g: Array
    log_weight: Array


class Marginals:
    """The densities f and g of y under two priors, for each row of noise in `columns`."""

    def __init__(
        self, kernel: Kernel, f: DiscretePrior, g: DiscretePrior, columns: Mapping[str, Array]
    ) -> None:
        self._kernel, self._priors, self._columns = kernel, (f, g), columns
        self._theta_shape = f.atoms.shape[1:]
        self._rows = max((len(values) for values in columns.values() if values.ndim), default=1)
        self._per_row = [name for name, values in columns.items() if values.shape[:1] == (self._rows,)]
        self._checked(self._rows, columns)  # so that a refusal names the user's own row
        if self._accepts(self._rows + 1):  # a matrix shared by all rows, such as one covariance
            self._rows, self._per_row = 1, []

    def nodes(self, draws: int, rng: np.random.Generator) -> Nodes:
        """A grid if it is small and holds all the mass of both densities, else random draws."""
        for reach in REACHES:
            nodes = self._grid(reach)
            if nodes is None:
                break
            masses = np.exp(np.stack([nodes.log_f, nodes.log_g]) + nodes.log_weight).sum(axis=1)
            if (np.abs(masses - 1) < LOST_MASS).all():
                return nodes
        return self._drawn(draws, rng)

    def _grid(self, reach: float) -> Nodes | None:
        rows, shares = self._distinct()
        data = self._checked(len(rows), self._noise(rows))
        if not data.fitted.all():
            return None
        atoms = np.concatenate([prior.points for prior in self._priors])
        located = known_locations(data.kernel, data.rows)
        if located is None or self._kernel.discrete or data.rows.y[0].size != atoms.shape[1]:
            return None
        widths = np.broadcast_to(located[1], (len(rows), atoms.shape[1]))
        low, span = atoms.min(axis=0) - reach * widths, np.ptp(atoms, axis=0) + 2 * reach * widths
        sizes = np.ceil((span / widths).max(axis=0) / STEP)
        if np.log(sizes).sum() > np.log(min(MOST_NODES, MOST_PAIRS / len(atoms)) / len(rows)):
            return None
        cells = (np.indices(sizes.astype(int).tolist()).reshape(len(sizes), -1).T + 0.5) / sizes
        y = (low[:, None] + span[:, None] * cells).reshape(-1, *self._theta_shape)
        try:
            log_f, log_g = self._log_densities(y, self._noise(rows.repeat(len(cells))))
        except InputError:  # y is not on the real line: counts, say
            return None
        return Nodes(log_f, log_g, (np.log(shares) + np.log(span / sizes).sum(axis=1)).repeat(len(cells)))

    def _drawn(self, draws: int, rng: np.random.Generator) -> Nodes:
        """Draws from (f + g) / 2. The weighted terms are then bounded, and small where f is near g."""
        atoms = np.concatenate([prior.points for prior in self._priors]).reshape(-1, *self._theta_shape)
        theta = rng.choice(atoms, draws, p=np.concatenate([prior.weights for prior in self._priors]) / 2)
        noise = self._noise(np.resize(rng.permutation(self._rows), draws))
        log_f, log_g = self._log_densities(self._kernel.sample(theta, rng, **noise), noise)
        used = ~np.isnan(log_f)
        if not used.any():
            raise InputError("No row has a density: every error is zero, infinite or missing.")
        log_f, log_g = log_f[used], log_g[used]
        return Nodes(log_f, log_g, np.log(2 / used.sum()) - np.logaddexp(log_f, log_g))

    def _distinct(self) -> tuple[Index, Array]:
        """One row for each distinct noise, and its share of the rows."""
        parts = [self._columns[name].reshape(self._rows, -1) for name in self._per_row]
        table = np.column_stack([np.zeros(self._rows), *parts])
        _, rows, counts = np.unique(table, axis=0, return_index=True, return_counts=True)
        return rows, counts / self._rows

    def _noise(self, rows: Index) -> dict[str, Array]:
        return {**self._columns, **{name: self._columns[name][rows] for name in self._per_row}}

    def _checked(self, rows: int, noise: Mapping[str, Array]) -> Dataset:
        """The noise alone matters, so y is a placeholder that the kernel allows."""
        missing = self._kernel.discrete  # no one count suits both truncation and zero trials
        return Dataset.check(
            self._kernel, np.full((rows, *self._theta_shape), np.nan if missing else 1), None, noise
        )

    def _accepts(self, rows: int) -> bool:
        try:
            self._checked(rows, self._columns)
        except InputError:
            return False
        return True

    def _log_densities(self, y: Array, noise: Mapping[str, Array]) -> tuple[Array, Array]:
        data = Dataset.check(self._kernel, y, None, noise)
        return of_rows(log_densities, self._priors[0], data), of_rows(log_densities, self._priors[1], data)
