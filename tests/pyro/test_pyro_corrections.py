"""Rows that a marginal must not take as they stand."""

import numpy as np
import pytest
import torch
from pyro import poutine

import empbayes as eb

PRIOR = eb.NormalMixturePrior([0.5, 0.5], [0, 2], [1, 0.5])
Y = torch.tensor([0.0, 1, 2, 5])


@pytest.mark.parametrize(("options", "columns"), [({"null": "empirical"}, {}), ({}, {"df": 3})])
def test_corrected_rows_give_the_same_posterior_everywhere(options, columns):
    rng = np.random.default_rng(0)
    y = np.append(rng.normal(1, 2, 180), rng.normal(12, 1, 20))
    noise = {"se": np.sqrt(rng.chisquare(3, 200) / 3) if columns else 1.0, **columns}
    post = eb.denoise(y, prior="normal", **noise, **options)
    np.testing.assert_allclose(post.prior.posterior(y, **noise).mean, post.mean)
    with pytest.raises(eb.InputError, match=r"post\.corrected"):
        eb.pyro.marginal(post.prior, **noise)
    rows = post.corrected(y, **noise)
    value = torch.tensor(rows.pop("y"))
    torch.manual_seed(0)
    draws = eb.pyro.marginal(post.prior, **rows).expand([50, 200]).sample_theta(value).numpy()
    assert np.mean(((draws.mean(axis=0) - post.mean) / post.sd) ** 2) == pytest.approx(1 / 50, rel=0.4)


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"se": 1.0, "shift": 1.7e9}, 1.7e9 + np.arange(4.0), "too small for float32"),
        ({"se": 1e-24}, 1e-24 * np.arange(4.0), "too small for float32"),
        (
            {"se": 1.0, "shift": torch.tensor([0, np.nan, 0, 0], requires_grad=True)},
            Y,
            "shift is missing.*row 1",
        ),
        ({"se": torch.tensor([1, 1, np.nan, 1], requires_grad=True)}, Y, "se is missing.*row 2"),
        ({"se": torch.tensor([0.0, 1, -1, 1], requires_grad=True)}, Y, "se is negative.*row 2"),
    ],
)
def test_refusals(options, y, message):
    with pytest.raises(eb.InputError, match=message):
        eb.pyro.marginal(PRIOR, **options).log_prob(y)


def test_a_prior_too_far_out_for_float32_is_refused():
    with pytest.raises(eb.InputError, match="float64"):
        eb.pyro.marginal(eb.NormalMixturePrior([1], [1.7e9], [100]), se=1.0).log_prob(np.array([1.7e9 + 20]))


def test_an_empty_group_adds_nothing():
    assert eb.pyro.marginal(PRIOR, se=1.0).log_prob(Y[:0]).sum() == 0
    trace = poutine.trace(eb.pyro.observe).get_trace("theta", PRIOR, Y[:0], se=1.0)
    assert trace.nodes["theta"]["value"].shape == (0,)


def test_whole_numbers_are_values_too():
    assert PRIOR.to_pyro().cdf(torch.tensor(1)) == PRIOR.to_pyro().cdf(torch.tensor(1.0))
