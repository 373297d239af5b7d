"""Significant rows under normal or Student's t noise, whose chance of being kept has a closed form."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import torch
from scipy.special import ndtr, ndtri, stdtr, stdtrit
from torch import Tensor

from empbayes._base.arrays import Array, Mask, per_row, refuse, shared
from empbayes.data import Accuracy, Rows, compress
from empbayes.data.binning import representatives
from empbayes.kernels.capabilities import NormalNoise
from empbayes.kernels.selection.base import LOG_CHANCE, Selected, without
from empbayes.kernels.selection.significance import Significance

CUT = "cut"  # a column: the least significant y, if the test did not use the errors that the kernel has
ROOT_2 = math.sqrt(2)


class Significant(Selected):
    rule: Significance

    @property
    def log_concave(self) -> bool:  # type: ignore[override]
        return isinstance(self.kernel, NormalNoise)  # a truncated exponential family is still one

    def column_names(self) -> Collection[str]:
        return (*without(dict.fromkeys(self.kernel.column_names()), "cov", "corr"), CUT)

    def _cut(self, columns: Mapping[str, Array]) -> Array:
        return (
            columns[CUT] if CUT in columns else self.rule.critical(columns.get("df", np.inf)) * columns["se"]
        )

    def check(self, y: Array, columns: Mapping[str, Array]) -> Rows:
        rows = self.kernel.check(y, without(columns, CUT))
        noisy, own = self.kernel.noisy(rows), {name: values.ravel() for name, values in rows.columns.items()}
        with np.errstate(invalid="ignore"):
            cut = shared(per_row(CUT, np.asarray(self._cut(columns)), y.shape))
        is_other = noisy & (self.rule.oriented(y) < cut - 1e-12 * np.abs(cut))
        if not self.rule.others:
            advice = (
                f"The selection keeps only {self.rule}. If some others were kept too, or y was rounded, give "
                "eb.Significance(others=None)."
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
        if not isinstance(self.kernel, NormalNoise) or not np.allclose(
            rows.columns[CUT], self._cut(without(rows.columns, CUT)), atol=0
        ):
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
        if CUT not in columns:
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
        constant = self.kernel.log_constant(y, **own) if "df" in own else self.kernel.log_prob(y, y, **own)
        return columns[LOG_CHANCE] + (0 if constant is None else constant)

    def log_varying(self, y: Tensor, theta: Tensor, **columns: Tensor) -> Tensor:
        se, cut, df = columns["se"], columns[CUT], columns.get("df")
        sides, others = self.rule.sides, self.rule.others or 0.0
        if sides == -1:
            y, theta = -y, -theta
        plain = (
            -((y - theta) / se).square() / 2
            if df is None
            else self.kernel.log_varying(y, theta, se=se, df=df)
        )
        short = _as_normal((cut - theta) / se, df)
        if sides == 2 or others:
            tails = (short / ROOT_2).erfc()
            if sides == 2:
                tails = tails + (_as_normal((cut + theta) / se, df) / ROOT_2).erfc()
            return plain - (tails * ((1 - others) / 2) + others).log()
        if df is not None:
            return plain - torch.special.log_ndtr(-short)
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
    """The normal deviate with the tail of Student's t, by Hill's (1970) expansion, since torch lacks that tail."""
    if df is None:
        return t
    df = df.clamp(min=0.6, max=1e8)
    a, ratio = df - 0.5, (t.square() / df).clamp(min=1e-30)
    logs, b = torch.log1p(ratio), 48 * a.square()
    y = (a * logs).clamp(max=60)
    stretch = 1 + ((((-0.4 * y - 3.3) * y - 24) * y - 85.5) / (0.8 * y * y + 100 + b) + y + 3) / b
    return t * (a / df * logs / ratio).sqrt() * stretch.minimum((df / a).sqrt())
