"""A quick form of the random studies: each kind must keep its promises on a few draws."""

import numpy as np
import pytest
from scenarios import KINDS, figures

BY_QUADRATURE = "df", "laplace", "events", "zeros", "skew", "bound", "bounds", "trials"  # slow, so drawn once
MANY_COORDINATES = ("covariate_and_vectors",)  # their sign figures allow for more nulls than their intervals


@pytest.mark.parametrize("name", KINDS)
def test_a_kind_of_study_keeps_its_promises(name):
    runs = [figures(name, seed) for seed in range(1 if name.endswith(BY_QUADRATURE) else 2)]
    coverage, error, calls, false, incoherent = (np.array([run[key] for run in runs]) for key in runs[0])
    assert coverage.mean() > 0.85
    assert error.max() < 1
    assert false.sum() <= 0.1 * calls.sum() + np.sqrt(calls.sum())
    assert name in MANY_COORDINATES or not incoherent.any()
