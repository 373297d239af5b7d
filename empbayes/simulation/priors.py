"""The true priors that `eb.simulate` knows by name. A new one is one more entry in `PRIORS`."""

from typing import Any

import numpy as np
from scipy import stats
from scipy.special import ndtri

from empbayes._base.arrays import Array
from empbayes.simulation.recipe import Continuous, Recipe, Shape

LINE_CELLS = 2000
CELLS_PER_RADIUS = 200
CDF_CELLS = 500
TAIL_MASS = 1e-7  # the mass beyond the cells, on each side


def point(share: float, at: float | tuple[float, ...]) -> Shape:
    return Shape(share, lambda u: np.full((len(u), *np.shape(at)), at, np.float64), (1,))


def uniform(share: float, low: float, high: float) -> Shape:
    return Shape(share, lambda u: low + (high - low) * u, (LINE_CELLS,))


def triangle(share: float, reach: float) -> Shape:
    def quantile(u: Array) -> Array:
        return np.asarray(reach * np.sign(u - 0.5) * (1 - np.sqrt(2 * np.minimum(u, 1 - u))))

    return Shape(share, quantile, (LINE_CELLS,))


def continuous(share: float, distribution: Any) -> Continuous:
    low, high = distribution.ppf(TAIL_MASS), distribution.isf(TAIL_MASS)
    return Continuous(share, distribution, np.linspace(low, high, CDF_CELLS + 1))


def circle(share: float, radius: float) -> Shape:
    def place(u: Array) -> Array:
        return np.column_stack([radius * np.cos(2 * np.pi * u), radius * np.sin(2 * np.pi * u)])

    return Shape(share, place, (round(CELLS_PER_RADIUS * radius),))


def band(share: float, corners: list[tuple[float, float]], spread: float, length: int) -> Shape:
    """Stars along a quadratic Bézier curve, thinning towards its ends, with normal scatter in magnitude."""

    def place(u: Array, v: Array) -> Array:
        t = np.arccos(1 - 2 * u) / np.pi
        along = np.column_stack([(1 - t) ** 2, 2 * t * (1 - t), t**2]) @ np.array(corners)
        return np.asarray(along + np.outer(ndtri(v), [0, spread]))

    return Shape(share, place, (length, 12))


def star_errors(rng: np.random.Generator, rows: int) -> Array:
    """A distant star is worse in both coordinates, and most in magnitude, which needs its parallax."""
    distance = rng.random((rows, 1))
    return np.hstack([0.04 * 2.5**distance, 0.25 * 4**distance])


PRIORS = {
    # Wager (2013), Tables 1 and 2.
    "spike_uniform": Recipe([point(0.5, 0), uniform(0.5, -10, 10)]),
    "triangle": Recipe([triangle(1, 4)]),
    # Sen (2022) gives rates for these two kinds, but no instance.
    "point_mass": Recipe([point(1, 0)]),
    "discrete": Recipe([point(0.15, -3), point(0.75, 0), point(0.1, 4)]),
    # For the calibration study.
    "sparse": Recipe([point(0.9, 0), continuous(0.1, stats.norm(0, 3))]),
    "heavy_tailed": Recipe([Continuous(1, stats.t(3), 3 * np.sinh(np.linspace(-5, 5, 2 * CDF_CELLS + 1)))]),
    "skewed": Recipe([continuous(1, stats.gamma(2, loc=-2, scale=1.5))]),
    "bimodal": Recipe([continuous(0.5, stats.norm(-2, 0.5)), continuous(0.5, stats.norm(2, 0.5))]),
    "normal": Recipe([continuous(1, stats.norm(0, 2))]),
    "uniform": Recipe([continuous(1, stats.uniform(-4, 8))]),
    "weak": Recipe([continuous(1, stats.norm(0, 0.5))]),
    "gamma": Recipe([continuous(1, stats.gamma(2, scale=1.5))]),  # rates
    "beta": Recipe([continuous(1, stats.beta(2, 8))]),  # proportions
    # Sen (2022), the three figures in the plane.
    "four_points": Recipe([point(0.25, (a, b)) for a in (0, 3) for b in (0, 3)]),
    "circle": Recipe([circle(1, 3)]),
    "two_circles": Recipe([circle(0.5, 3), circle(0.5, 6)]),
    # A sketch of a colour–magnitude diagram, not a model of stellar physics.
    "stars": Recipe(
        [
            band(0.62, [(-0.1, 0.0), (0.25, 4.2), (1.0, 7.0)], 0.2, 300),  # main sequence
            band(0.06, [(0.3, 2.9), (0.55, 2.7), (0.62, 2.0)], 0.15, 40),  # subgiants
            band(0.17, [(0.62, 2.0), (0.7, -1.0), (1.2, -4.0)], 0.2, 150),  # giants
            band(0.15, [(0.5, -0.7), (0.6, -0.7), (0.7, -0.6)], 0.1, 20),  # red clump
        ],
        {"se": star_errors},
    ),
}
