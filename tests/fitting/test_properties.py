"""What must hold for any rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import empbayes as eb

ROWS = st.lists(st.tuples(st.floats(-30, 30), st.floats(0.05, 5), st.integers(1, 4)), min_size=1, max_size=25)


@given(ROWS)
def test_no_point_beats_the_fit(rows):
    y, se, weights = np.array(rows).T
    fit = eb.fit(y, se=se, weights=weights)
    ratios = stats.norm.pdf(y, np.linspace(y.min(), y.max(), 6000)[:, None], se) / fit.density()
    assert np.average(ratios, axis=1, weights=weights).max() < 1 + 2e-6


@given(ROWS, st.sampled_from(["likelihood", "l2"]))
def test_a_weight_is_that_many_rows(rows, objective):
    y, se, weights = np.array(rows).T
    repeated = np.repeat(np.arange(len(y)), weights.astype(int))
    weighted = eb.fit(y, se=se, weights=weights, objective=objective)
    assert weighted.loss == pytest.approx(
        eb.fit(y[repeated], se=se[repeated], objective=objective).loss, 1e-5, 2e-6
    )


@given(st.lists(st.floats(-20, 20), min_size=2, max_size=30))
def test_posterior_means_keep_the_order_and_the_mean(values):
    y = np.sort(values)
    means = eb.fit(y, se=1).posterior_mean()
    assert (np.diff(means) > -1e-9).all()
    assert means.mean() == pytest.approx(y.mean(), abs=2e-3)


@pytest.mark.parametrize(
    ("shift", "scale"), [(1e8, 1), (-1e8, 1), (1e-8, 1), (0, 1e8), (0, 1e-8), (0, -1e60)]
)
@pytest.mark.parametrize("shape", [(3000,), (300, 2)])
@pytest.mark.parametrize("objective", ["likelihood", "l2"])
def test_the_answer_moves_with_the_data(shift, scale, shape, objective):
    rng = np.random.default_rng(0)
    se = rng.choice([0.8, 1.3], shape)
    y = 3.0 * rng.integers(2, size=shape) + se * rng.normal(size=shape)
    plain = eb.fit(y, se=se, objective=objective)
    moved = eb.fit(y * scale + shift, se=se * abs(scale), objective=objective)
    np.testing.assert_allclose((moved.posterior_mean() - shift) / scale, plain.posterior_mean(), atol=5e-3)
    if objective == "likelihood":
        expected = plain.log_likelihood - y.size * np.log(abs(scale))
        assert moved.log_likelihood == pytest.approx(expected, abs=2e-6 * len(y))


def test_each_coordinate_has_its_own_unit():
    y, units = np.random.default_rng(1).normal(size=(300, 2)) * 2, np.array([1e8, 1e-8])
    moved = eb.fit(y * units, se=np.ones_like(y) * units)
    np.testing.assert_allclose(moved.posterior_mean() / units, eb.fit(y, se=1).posterior_mean(), atol=5e-3)
