"""Significant rows under normal or Student's t noise, whose chance of being kept has a closed form."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from scipy.special import ndtr, ndtri, stdtr, stdtrit
from torch import Tensor

from empbayes._base.arrays import Array, Mask, per_row, refuse, shared
from empbayes.data import Accuracy, Rows, compress
from empbayes.data.binning import representatives
from empbayes.kernels.capabilities import NormalNoise
from empbayes.kernels.selection.base import LOG_CHANCE, Selected, without
from empbayes.kernels.selection.significance import Significance

CUT = "cut"  # a column of the checked rows: the least significant y
ROOT_2 = math.sqrt(2)
POOL_NODES, POOL_REACH = (
    1000,
    8.0,
)  # for the pool's chance: its pieces, and the errors past a cut that they span


class Significant(Selected):
    """Precise rows pass more easily, so the prior of the rows that were seen differs with their error.

    With a `pool` that is allowed for exactly: the prior is that of all the seen rows together, and the
    chance of being kept is averaged over the errors before selection. Its rows are errors in rising order.
    Its columns are se, cut, df, the share before selection, and the log of the density's constant.
    """

    rule: Significance

    @property
    def log_concave(self) -> bool:  # type: ignore[override]
        # A truncated exponential family is still one.
        return isinstance(self.kernel, NormalNoise) and self.pool is None

    def column_names(self) -> Collection[str]:
        return [name for name in self.kernel.column_names() if name not in ("cov", "corr")]

    def _cut(self, columns: Mapping[str, Array]) -> Array:
        return self.rule.critical(columns.get("df", np.inf)) * columns["se"]

    def check(self, y: Array, columns: Mapping[str, Array]) -> Rows:
        rows = self.kernel.check(y, columns)
        noisy, own = self.kernel.noisy(rows), {name: values.ravel() for name, values in rows.columns.items()}
        with np.errstate(invalid="ignore"):
            cut = shared(per_row(CUT, np.asarray(self._cut(columns)), y.shape))
        is_other = noisy & (self.rule.oriented(y) < cut - 1e-12 * np.abs(cut))
        if not self.rule.others:
            advice = (
                f"The selection keeps only {self.rule}. If others were kept too, or y was rounded, learn the "
                "prior from a table that has some, under eb.Significance(others=None) or --selected."
            )
            refuse(is_other, "y", "is not significant", advice, y)
        chances = np.where(is_other, math.log(self.rule.others or 1), 0)
        return Rows(rows.y.ravel(), own | {CUT: cut, LOG_CHANCE: shared(chances)}, rows.weights, rows.known)

    def noisy(self, rows: Rows) -> Mask:
        return super().noisy(rows) & np.isfinite(rows.columns["se"])

    def unselected(self, rows: Rows) -> Rows:
        columns = {name: v.squeeze() for name, v in without(rows.columns, CUT, LOG_CHANCE).items()}
        return replace(self.kernel.check(rows.y, columns), weights=rows.weights)

    def compress(self, rows: Rows, accuracy: Accuracy) -> Rows | None:
        if accuracy is not Accuracy.COARSE:
            return None
        if not isinstance(self.kernel, NormalNoise):
            return representatives(rows)
        plain = self.unselected(rows)
        bins = compress(replace(plain, located=(plain.y, plain.columns["se"])), accuracy, self.kernel)
        if bins is None:
            return None
        y, columns = bins.y.ravel(), {"se": bins.columns["se"].ravel()}
        cut, side = self._cut(columns), self.rule.sides
        if side != 2 and not self.rule.others:  # short of the cut, a likelihood would grow without limit
            y = side * np.maximum(side * y, cut + 1e-3 * columns["se"])
        return Rows(y, columns | {CUT: cut, LOG_CHANCE: np.zeros(1)}, bins.weights)

    def log_prob(self, y: Tensor, theta: Tensor, **columns: Tensor) -> Tensor:
        df = columns["df"].detach().cpu().numpy() if "df" in columns else np.inf
        columns[CUT] = y.new_tensor(self.rule.critical(df)) * columns["se"]
        size = y.abs() if self.rule.sides == 2 else self.rule.sides * y
        chances = y.new_ones(()).where(
            size >= columns[CUT] - 1e-12 * columns[CUT].abs(), self.rule.others or 0
        )
        return self.log_varying(y, theta, **columns) + self.log_constant(
            y, **columns | {LOG_CHANCE: chances.log()}
        )

    def log_constant(self, y: Tensor, **columns: Tensor) -> Tensor:
        own = without(columns, CUT, LOG_CHANCE)
        constant = self.kernel.log_prob(y, y, **own)
        if self.pool is not None:
            logs = np.log(columns["se"].detach().cpu().numpy())
            constant = constant + y.new_tensor(np.interp(logs, np.log(self.pool[:, 0]), self.pool[:, 4]))
        return columns[LOG_CHANCE] + constant

    def kept(self, theta: Tensor, se: Tensor, cut: Tensor, df: Tensor | None) -> Tensor:
        """The chance that a row is kept. It loses accuracy where that is tiny, as one side alone allows."""
        others, side = self.rule.others or 0.0, -1 if self.rule.sides == -1 else 1
        tails = (_as_normal((cut - side * theta) / se, df) / ROOT_2).erfc()
        if self.rule.sides == 2:
            tails = tails + (_as_normal((cut + theta) / se, df) / ROOT_2).erfc()
        return tails * ((1 - others) / 2) + others

    def kept_in_pool(self, theta: Array, pool: Array) -> Array:
        """(thetas, errors)."""
        se, cut, df = torch.tensor(pool[:, :3].T)
        is_normal = isinstance(self.kernel, NormalNoise)
        return self.kept(torch.tensor(theta[:, None]), se, cut, None if is_normal else df).numpy()

    @cached_property
    def _spline(self) -> tuple[float, float, Array]:
        """The log of the pool's chance, against asinh(theta / unit): that unit, its reach, and the cubics."""
        assert self.pool is not None
        unit = float(self.pool[0, 0])
        reach = math.asinh((np.abs(self.pool[:, 1]) + POOL_REACH * self.pool[:, 0]).max() / unit)
        places = np.linspace(-reach, reach, POOL_NODES + 1)
        logs = np.log(self.kept_in_pool(unit * np.sinh(places), self.pool) @ self.pool[:, 3])
        return unit, reach, CubicSpline(np.arange(POOL_NODES + 1), logs, bc_type="clamped").c

    def _log_pooled(self, theta: Tensor) -> Tensor:
        unit, reach, cubics = self._spline
        place = ((theta / unit).asinh() * (POOL_NODES / 2 / reach) + POOL_NODES / 2).clamp(
            0, POOL_NODES - 1e-9
        )
        first = place.detach().nan_to_num().long()
        t, (a, b, c, d) = place - first, (part[first] for part in theta.new_tensor(cubics))
        return torch.addcmul(d, (a * t + b) * t + c, t)

    def log_varying(self, y: Tensor, theta: Tensor, **columns: Tensor) -> Tensor:
        se, cut, df = columns["se"], columns[CUT], columns.get("df")
        plain = -((y - theta) / se).square() / 2
        if df is not None:
            plain = self.kernel.log_prob(y, theta, se=se, df=df) - self.kernel.log_prob(y, y, se=se, df=df)
        if self.pool is not None:
            return plain - self._log_pooled(theta)
        if self.rule.sides == 2 or self.rule.others:
            return plain - self.kept(theta, se, cut, df).log()
        y, short = self.rule.sides * y, _as_normal((cut - self.rule.sides * theta) / se, df)
        if df is not None:
            return torch.sub(plain, torch.special.log_ndtr(-short))
        # Far short of the cut, the density and the tail are both tiny, and their squares must cancel first.
        beyond, far, near = (y - cut) / se, short.clamp(min=0), short.clamp(max=0)
        tilted = -beyond * (far + beyond / 2) - (torch.special.erfcx(far / ROOT_2) / 2).log()
        return torch.where(short > 0, tilted, plain - ((near / ROOT_2).erfc() / 2).log())

    def sample(self, theta: Array, rng: np.random.Generator, **columns: Array) -> Array:
        se, cut, df, others = columns["se"], self._cut(columns), columns.get("df"), self.rule.others or 0.0
        side = -1 if self.rule.sides == -1 else 1
        cdf, quantile = (ndtr, ndtri) if df is None else (lambda x: stdtr(df, x), lambda p: stdtrit(df, p))
        theta = side * theta
        upper, lower = cdf((theta - cut) / se) + 1e-300, cdf((-cut - theta) / se) * (self.rule.sides == 2)
        # A row is kept whatever its y with the chance `others`, and else only from a tail.
        place, uniform = (
            rng.random(theta.shape) * (others + (1 - others) * (upper + lower)),
            rng.random(theta.shape),
        )
        is_upper = place < others + (1 - others) * upper
        mass = np.where(place < others, 1, np.where(is_upper, upper, lower))
        return np.asarray(side * (theta + se * np.where(is_upper, -1, 1) * quantile(uniform * mass)))


def _as_normal(t: Tensor, df: Tensor | None) -> Tensor:
    """The normal deviate with the tail of Student's t, which torch lacks, by Hill's (1970) expansion."""
    if df is None:
        return t
    df = df.clamp(min=0.6, max=1e8)
    a, ratio = df - 0.5, (t.square() / df).clamp(min=1e-30)
    logs, b = torch.log1p(ratio), 48 * a.square()
    y = (a * logs).clamp(max=60)
    stretch = 1 + ((((-0.4 * y - 3.3) * y - 24) * y - 85.5) / (0.8 * y * y + 100 + b) + y + 3) / b
    return t * (a / df * logs / ratio).sqrt() * stretch.minimum((df / a).sqrt())
