"""Learn the centre and spread of the null z-scores, where theory's 0 and 1 do not hold."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from empbayes._base.arrays import Array
from empbayes._base.errors import InputError

FEWEST_FOR_NULL = 100


@dataclass(frozen=True)
class EmpiricalNull:
    """The centre and spread of the null rows' z-scores, one for each coordinate."""

    centre: Array
    spread: Array

    @classmethod
    def learn(cls, y: Array, se: Array, df: Array, weights: Array) -> EmpiricalNull:
        with np.errstate(all="ignore"):
            scores = np.where(np.isinf(se), np.nan, y / se)
        return cls(*np.array([_central_t(t, own, weights) for t, own in zip(scores.T, df.T, strict=True)]).T)

    def applied(self, y: Array, se: Array) -> tuple[Array, Array]:
        return y - self.centre * np.where(np.isfinite(se), se, 0), se * self.spread


def _central_t(t: Array, df: Array, weights: Array) -> tuple[float, float]:
    """The centre and spread after which the central statistics, turned into z-scores, are N(0, 1)."""
    centre, spread = _central_normal(t, weights)
    for _ in range(3 * np.isfinite(df).any()):
        own = (t - centre) / spread
        z = -np.sign(own) * special.ndtri(special.stdtr(np.minimum(df, 1e8), -np.abs(own)).clip(1e-300))
        shift, stretch = _central_normal(z, weights)
        centre, spread = centre + shift * spread, spread * stretch
    return centre, spread


def _check_peak(x: Array, weights: Array) -> None:
    """Refuse z-scores, in units of their spread about their midhinge, whose middle is flat or hollow."""
    middle, flanks = weights @ (np.abs(x) < 0.4), weights @ (np.abs(np.abs(x) - 0.85) < 0.2)
    share, normal = middle / (middle + flanks), 0.583  # the two windows are equally long
    if share < 0.53 and share < normal - 3 * math.sqrt(0.25 / (middle + flanks)):
        raise InputError(
            'null="empirical" cannot be estimated: the z-scores have no central peak, so most rows are not '
            "null. Leave it out."
        )


def _central_normal(z: Array, weights: Array) -> tuple[float, float]:
    """Efron's (2007) estimate: a truncated normal by maximum likelihood, on a central window chosen twice."""
    z, weights = z[np.isfinite(z)], weights[np.isfinite(z)]
    if weights.sum() < FEWEST_FOR_NULL:
        raise InputError(f'null="empirical" needs at least {FEWEST_FOR_NULL} rows; got {weights.sum():g}.')
    first, centre, third = np.quantile(z, [0.25, 0.5, 0.75], weights=weights, method="inverted_cdf")
    spread, reach = (third - first) / 1.349, max(4.3 * weights.sum() ** -0.113, 1)
    if spread == 0:
        raise InputError('null="empirical" cannot be estimated: half of the z-scores are equal.')
    _check_peak((z - (first + third) / 2) / spread, weights)
    for _ in range(2):
        x = (z - centre) / spread
        inside = np.abs(x) <= reach
        moments = [np.average(x[inside] ** power, weights=weights[inside]) for power in (1, 2)]
        # The window cannot hold more null rows than it has rows, which keeps the spread finite.
        held = weights[inside].sum() / weights.sum()
        shift, log_scale = optimize.minimize(
            _window_loss,
            [0, 0],
            (*moments, reach, held),
            "Nelder-Mead",
            options={"xatol": 1e-6, "fatol": 1e-12, "initial_simplex": [[0, 0], [0.1, 0], [0, 0.1]]},
        ).x
        centre, spread = centre + shift * spread, spread * np.exp(log_scale)
    return float(centre), float(spread)


def _window_loss(parameters: Array, mean: float, square: float, reach: float, held: float) -> float:
    shift, scale = parameters[0], np.exp(parameters[1])
    mass = max(special.ndtr((reach - shift) / scale) - special.ndtr((-reach - shift) / scale), 1e-300)
    share = min(held, mass)
    inside = (square - 2 * mean * shift + shift**2) / (2 * scale**2) + np.log(scale * mass / share)
    return float(held * inside - special.xlogy(1 - held, 1 - share))
