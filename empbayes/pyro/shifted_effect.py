"""The effect of a prior moved and stretched for each row: that of its base, on standardised rows."""

import numpy as np
from torch import Tensor

from empbayes._base.arrays import Array
from empbayes._base.errors import InputError
from empbayes.priors.shifted import ShiftedPrior
from empbayes.pyro.effect import Effect, Flat, as_array, distinct
from empbayes.pyro.shifted import frame


class ShiftedEffect(Effect):
    def __init__(self, prior: ShiftedPrior, base: Effect) -> None:
        if not base.additive or base.frame or "se" not in base.kernel.column_names():
            raise InputError("A shifted prior takes only additive noise whose size is se, and one shift.")
        self._base, self.kernel, self.shape = base, base.kernel, base.shape
        self.frame = tuple(values.reshape(values.shape[:-1] + self.shape) for values in frame(prior))
        self.magnitude = float((np.abs(prior.location) + prior.scale * base.magnitude).max())

    def noise(self, columns: dict[str, Tensor]) -> dict[str, Tensor]:
        return self._base.noise(columns)

    def _standardised(self, rows: Flat) -> Flat:
        (location, scale), columns, count = rows.frame, dict(rows.columns), len(rows.y)
        y = (rows.residuals.reshape(rows.y.shape) - location) / scale
        # Noise that all rows share stays shared, so that the base factors it once.
        scale = distinct(scale)
        if "se" in columns:
            columns["se"] = (distinct(columns["se"]) / scale).expand(y.shape)
        if "cov" in columns:
            scale = scale.reshape(len(scale), -1, 1)
            columns["cov"] = (distinct(columns["cov"]) / scale / scale.mT).expand(count, -1, -1)
        return Flat(y, columns, None)

    def _placed(self, rows: Flat, tau: Array) -> Array:
        location, scale = (as_array(values).reshape(tau.shape) for values in rows.frame)
        return np.asarray(location + scale * tau)

    def log_density(self, rows: Flat) -> Tensor:
        own, count = self._standardised(rows), len(rows.y)
        total, stretch = self._base.log_density(own), rows.frame[1].reshape(count, -1).log()
        sizes = own.columns["se"] if "se" in own.columns else own.columns["cov"].diagonal(dim1=1, dim2=2)
        return total - stretch.masked_fill(sizes.reshape(count, -1).isinf(), 0).sum(dim=1)

    def posterior_draw(self, rows: Flat, rng: np.random.Generator) -> Array:
        return self._placed(rows, self._base.posterior_draw(self._standardised(rows), rng))

    def prior_draw(self, rows: Flat, rng: np.random.Generator) -> Array:
        theta = self._placed(rows, self._base.prior_draw(Flat(rows.y, {}, None), rng))
        return theta if rows.shift is None else np.asarray(theta + as_array(rows.shift))
