"""The simulated data on which `denoise` is held to its promises."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import empbayes as eb
from empbayes._base.arrays import Array
from empbayes.studies.run import Run

ROWS = 2000
DF = 4
RUNS = {"weak": 80}  # it gives so few calls that over 20 runs a false rate has a standard error of 0.01
ALL_NULL = "point_mass"
MOSTLY_NULL = "sparse", "discrete"
NEVER_NULL = "heavy_tailed", "skewed", "bimodal", "normal", "uniform", "weak"
WHOLLY_DISCRETE = ALL_NULL, "discrete"
PRIORS = ALL_NULL, *MOSTLY_NULL, "spike_uniform", *NEVER_NULL
ESTIMATED = ALL_NULL, *MOSTLY_NULL, "spike_uniform", "weak"  # where a false call is likeliest
KNOWN_NOISES = "equal", "unequal"
FEW_ROWS = {8: 200, 30: 100, 200: 40}  # the runs at each size
FEW_ROWS_CASES = ("normal", "equal"), ("weak", "unequal"), ("sparse", "unequal"), ("heavy_tailed", "equal")
OTHER_CASES = ("gamma", "poisson"), ("beta", "binomial"), ("circle", "equal"), ("four_points", "equal")


def _half_to_double(rng: np.random.Generator, rows: int) -> Array:
    return rng.uniform(0.5, 2, rows)


NOISES: dict[str, Mapping[str, Any]] = {
    "equal": {"se": 1.0},
    "unequal": {"se": _half_to_double},
    "poisson": {"kernel": "poisson", "exposure": _half_to_double},
    "binomial": {"kernel": "binomial", "trials": lambda rng, rows: rng.integers(5, 51, rows)},
}


@dataclass(frozen=True)
class Case:
    """`check` names what is measured. Under "estimated", the stated errors are estimates of the true ones."""

    check: str
    prior: str
    noise: str
    rows: int
    runs: int

    def simulate(self, seed: int) -> eb.Simulation:
        return eb.simulate(self.prior, self.rows, seed=seed, **NOISES[self.noise])


def cases(run: Run) -> list[Case]:
    if run.quick:
        return [
            Case("oracle", "sparse", "unequal", 500, 1),
            Case("oracle", "normal", "equal", 500, 1),
            Case("all_null", ALL_NULL, "equal", 200, 2),
            Case("estimated", "sparse", "unequal", 200, 1),
            Case("raw", "normal", "equal", 8, 3),
            *(Case("raw", prior, noise, 100, 1) for prior, noise in OTHER_CASES[:3]),
        ]
    return [
        *(
            Case("oracle", prior, noise, ROWS, RUNS.get(prior, 20))
            for prior in PRIORS
            for noise in KNOWN_NOISES
        ),
        *(Case("all_null", ALL_NULL, noise, ROWS, 200) for noise in KNOWN_NOISES),
        *(Case("estimated", prior, noise, ROWS, 5) for prior in ESTIMATED for noise in KNOWN_NOISES),
        *(Case("raw", *pair, rows, runs) for rows, runs in FEW_ROWS.items() for pair in FEW_ROWS_CASES),
        *(Case("raw", prior, noise, ROWS, 5) for prior, noise in OTHER_CASES),
    ]
