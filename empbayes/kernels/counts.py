"""The base for kernels of counts, and their truncation at zero."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy.special import ndtr
from torch import Tensor
from torch.distributions import constraints

from empbayes._base.arrays import Array, Mask, check_flag, refuse
from empbayes.data import Rows
from empbayes.kernels.scalar import ScalarKernel

MODEST_COUNT = 1e4  # below it, the plain Poisson formula loses few digits to cancellation


class CountKernel(ScalarKernel):
    """With `truncated`, a row is in the table only because its count was not zero, as for species or words.

    The prior is then that of the rows seen.
    """

    support: Any = constraints.nonnegative
    discrete = True
    effort: str  # the column of sampling effort, such as exposure or trials

    def __init__(self, truncated: bool = False) -> None:
        check_flag("truncated", truncated)
        self.precision = self.effort
        self.truncated, self.unimodal, self.log_concave = truncated, not truncated, not truncated

    @abstractmethod
    def log_mass(self, y: Tensor, theta: Tensor, *args: Any, **columns: Any) -> Tensor:
        """The part of the untruncated log-probability that `log_constant` leaves."""

    @abstractmethod
    def log_zero(self, theta: Tensor, *args: Any, **columns: Any) -> Tensor:
        """log P(y = 0), accurate as that nears one."""

    @abstractmethod
    def mass_derivatives(
        self, y: Tensor, theta: Tensor, *args: Any, **columns: Any
    ) -> tuple[Tensor, Tensor]: ...

    @abstractmethod
    def variance(self, mean: Array, *args: Any, **columns: Any) -> Array:
        """The variance of a count with this mean."""

    @abstractmethod
    def draw(self, theta: Array, rng: np.random.Generator, *args: Any, **columns: Any) -> Any:
        """Draw counts without the truncation."""

    def log_growth(
        self, y: Tensor, low: Tensor, high: Tensor, v: Tensor, *args: Any, **columns: Any
    ) -> Tensor:
        """The most that `log_mass`'s real part rises from x to x + iu, for low ≤ x ≤ high and |u| ≤ v.

        A kernel that gives it can be certified. It must be an exponential family with mean effort × theta.
        """
        raise NotImplementedError

    def log_varying(self, y: Tensor, theta: Tensor, **columns: Tensor) -> Tensor:
        values = self.log_mass(y, theta, **columns)
        if self.truncated:
            return torch.where(y > 0, values - torch.log(-self.log_zero(theta, **columns).expm1()), -np.inf)
        return values

    def derivatives(self, y: Tensor, theta: Tensor, **columns: Tensor) -> tuple[Tensor, Tensor] | None:
        return None if self.truncated else self.mass_derivatives(y, theta, **columns)

    def check_values(self, y: Array, **columns: Array) -> None:
        check_counts("y", y)
        effort = columns[self.effort]
        refuse(
            (effort < 0) | np.isinf(effort),
            self.effort,
            "is negative or infinite",
            "It must be zero or more.",
            effort,
        )
        if (effort == 0).any():
            refuse((effort == 0) & (y > 0), "y", f"is above zero with no {self.effort}", "Check that row.", y)
        if self.truncated:
            refuse(y == 0, "y", "is zero", "A truncated kernel takes only counts of one or more.", y)

    def noisy(self, rows: Rows) -> Mask:
        noisy, effort = super().noisy(rows), rows.columns[self.effort]
        return noisy if effort.all() else np.asarray(noisy & (effort != 0))

    def locate(self, rows: Rows) -> tuple[Array, Array]:
        effort = rows.columns[self.effort]
        # Under truncation, the likelihood of a count of one is highest as the rate goes to zero.
        y = np.where(rows.y == 1, 0, rows.y) if self.truncated else rows.y
        width = np.sqrt(np.minimum(self.variance(y, **rows.columns), (y / 2) ** 2 + y) + 1)
        return (y / effort)[:, None], (width / effort)[:, None]

    def outcomes(self, rows: Rows, noise: Mapping[str, Array]) -> tuple[Array, Array]:
        effort = float(noise[self.effort][0])
        mean = (rows.centres + rows.widths).max() * effort
        spread = float(np.sqrt(self.variance(np.minimum([mean], self.most(noise) / 2), **noise)[0]))
        top = min(mean + (12 + 20 * (spread**2 > mean)) * spread + 12, self.most(noise))
        if top < 400 or top == self.most(noise) < 4000:
            return np.arange(int(top) + 1.0), np.ones(int(top) + 1)
        # Beyond the first counts the terms are smooth, so a sum over them is an integral, to many digits.
        return _counts_then_integral(top, self.most(noise))

    def mean(self, theta: Tensor, **columns: Tensor) -> Tensor:
        filled = {self.effort: theta.new_ones(())} | columns
        mean = theta * filled[self.effort]
        return mean / -self.log_zero(theta, **filled).expm1() if self.truncated else mean

    def most(self, noise: Mapping[str, Array]) -> float:
        """The largest possible count."""
        return np.inf

    @property
    def is_certifiable(self) -> bool:
        return type(self).log_growth is not CountKernel.log_growth

    def sample(self, theta: Array, rng: np.random.Generator, **columns: Array) -> Array:
        y = np.asarray(self.draw(theta, rng, **columns), np.float64)
        for _ in range(10_000 * self.truncated):
            if y.all():
                break
            y = np.where(y == 0, self.draw(theta, rng, **columns), y)
        return np.where((y == 0) & self.truncated, 1, y)


def _counts_then_integral(top: float, most: float) -> tuple[Array, Array]:
    """Every count near an end, and beyond them nodes a third of a Poisson deviation apart.

    A smooth step hands over from one to the other, so that the trapezoid rule keeps its accuracy.
    """

    def share(y: Array) -> Array:
        return np.asarray(ndtr((np.minimum(y, most - y) - 150) / 20))

    counts = np.arange(300.0)
    if np.isfinite(most):
        counts, step = np.append(counts, most - counts), 1 / (6 * most**0.5)
        angles = np.arange(step, np.pi / 2, step)
        nodes, lengths = most * np.sin(angles) ** 2, most * np.sin(2 * angles) * step
    else:
        roots = np.arange(1, top**0.5 + 1, 1 / 6)
        nodes, lengths = roots**2, roots / 3
    inner = (np.minimum(nodes, most - nodes) > 20) & (nodes < top + 300)
    nodes, lengths = nodes[inner], lengths[inner]
    return np.append(counts, nodes), np.append(1 - share(counts), lengths * share(nodes))


def check_counts(name: str, values: Array) -> None:
    # In pieces, because on a million rows fresh memory for the temporaries would take most of a fit's time.
    pieces = np.array_split(values.ravel(), 1 + values.size // 50_000)
    if all((np.abs(np.floor(piece)) == piece).all() and piece.max() <= 2.0**53 for piece in pieces):
        return
    advice = "A count must be a whole number, zero or more."
    refuse(values < 0, name, "is negative", advice, values)
    refuse(values > np.floor(values), name, "is not a whole number", advice, values)
    refuse(values > 2.0**53, name, "is too large to be an exact count", "Use the normal kernel.", values)


def deviance(count: Tensor, rate: Tensor, exposure: Tensor) -> Tensor:
    """The Poisson log-probability less its highest value. Nothing large cancels, even in the millions."""
    scale = count.clamp(min=1)
    if count.max() < MODEST_COUNT:  # then a sum of products is accurate, and takes no logarithm of a pair
        offset = count * ((exposure / scale).log() + 1)
        return torch.addcmul(torch.addcmul(offset, count, rate.log()), exposure, rate, value=-1)
    ratio = rate * (exposure / scale)
    return torch.addcmul(count * ratio.log(), scale, ratio - count / scale, value=-1)


def power_growth(power: Tensor, x: Tensor, v: Tensor) -> Tensor:
    """log |(x + iv) ** power / x ** power|."""
    return power / 2 * (v / x).square().log1p()


def poisson_peak(count: Tensor) -> Tensor:
    """The Poisson log-probability of a count when its mean equals that count."""
    series = -0.5 * torch.log(2 * np.pi * count.clamp(min=1)) - 1 / (12 * count.clamp(min=1))
    return torch.where(count > 1000, series, torch.xlogy(count, count) - count - torch.lgamma(count + 1))
