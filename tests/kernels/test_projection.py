"""Noise that sees only some directions of theta."""

import numpy as np
import pytest
import torch
from scipy import stats

import empbayes as eb

MEAN, COV = np.array([1.0, -2, 0.5]), np.array([[2, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 3]])
NOISE = np.array([[0.5, 0.2], [0.2, 1]])
PRIORS = {
    "normals": eb.NormalMixturePrior([1], [MEAN], [COV]),
    "factors": eb.FactorMixturePrior([1], [MEAN], [np.full(3, 1e-12)], [np.linalg.cholesky(COV)]),
}


def rows(count, dimension=3, seen=2, seed=0):
    rng = np.random.default_rng(seed)
    theta = rng.choice([-2.0, 2], (count, 1)) * (-1) ** np.arange(dimension)
    theta += 0.5 * rng.normal(size=theta.shape)
    matrices = rng.normal(size=(count, seen, dimension))
    return np.matvec(matrices, theta) + rng.normal(size=(count, seen)), matrices, theta


@pytest.mark.parametrize("name", PRIORS)
def test_a_normal_prior_gives_the_kalman_update(name):
    y, matrices, _ = rows(5)
    post = PRIORS[name].posterior(y, cov=NOISE, projection=matrices)
    total = matrices @ COV @ matrices.mT + NOISE
    gain, lags = COV @ matrices.mT @ np.linalg.inv(total), y - matrices @ MEAN
    np.testing.assert_allclose(post.mean, MEAN + np.matvec(gain, lags), atol=1e-8)
    np.testing.assert_allclose(post.cov, COV - gain @ matrices @ COV, atol=1e-8)
    expected = [
        stats.multivariate_normal(cov=each).logpdf(lag) for each, lag in zip(total, lags, strict=True)
    ]
    np.testing.assert_allclose(post.log_density, expected)
    in_pyro = eb.pyro.marginal(PRIORS[name], cov=torch.tensor(NOISE), projection=torch.tensor(matrices))
    np.testing.assert_allclose(in_pyro.log_prob(torch.tensor(y)), expected)


def test_a_missing_value_is_a_row_of_the_matrix_left_out():
    y, matrices, _ = rows(4)
    gaps = np.where([True, False], y, np.nan)
    for prior in PRIORS["normals"], eb.DiscretePrior([MEAN, -MEAN], [1, 1]):
        whole = prior.posterior(gaps, cov=NOISE, projection=matrices)
        less = prior.posterior(y[:, 0], se=0.5**0.5, projection=matrices[:, :1])
        np.testing.assert_allclose(whole.mean, less.mean)
        np.testing.assert_allclose(whole.log_density, less.log_density)


def test_an_invertible_matrix_gives_the_fit_of_the_solved_rows():
    y, matrix = rows(100, 2)[0], np.array([[2, 1], [-0.5, 1.0]])
    inverse = np.linalg.inv(matrix)
    solved = eb.fit(y @ inverse.T, cov=inverse @ NOISE @ inverse.T).log_likelihood
    found = eb.fit(y, cov=NOISE, projection=matrix).log_likelihood
    assert found == pytest.approx(solved - 100 * np.log(np.linalg.det(matrix)), abs=0.01)


@pytest.mark.parametrize(("dimension", "seen"), [(2, 1), (6, 3)])
def test_denoise_covers_theta(dimension, seen):
    y, matrices, theta = rows(600, dimension, seen)
    post = eb.denoise(y, se=1, projection=matrices)
    low, high = post.interval(0.9)
    assert ((low <= theta) & (theta <= high)).mean() > 0.86
    assert ((post.mean - theta) ** 2).mean() < 0.5 * theta.var(axis=0).mean()
    assert post.plot().axes


def test_a_direction_that_no_row_sees_is_left_in_doubt():
    y, matrix = rows(200, 2)[0], np.array([[1.0, 0, 0], [0, 1, 1]])
    post, plain = (eb.denoise(y, se=1, prior="normal", **more) for more in ({"projection": matrix}, {}))
    np.testing.assert_allclose(post.mean @ matrix.T, plain.mean, atol=0.1)
    assert post.sd[:, 0].max() < 1 < 100 < post.sd[:, 1:].min()
    assert "no row sees 1 direction" in post.choice
    for more in {"bounds": (-20, 20)}, {"covariates": y[:, 0]}:
        with pytest.raises(eb.InputError, match="sees 1 direction"):
            eb.denoise(y, se=1, prior="normal", projection=matrix, **more)
    with pytest.raises(eb.InputError, match="had projection"):
        post.apply(y, se=1)
    fit = eb.fit(y, se=1, projection=matrix)
    assert fit.log_likelihood == pytest.approx(eb.fit(y, se=1).log_likelihood, abs=0.01)
    np.testing.assert_allclose(fit.prior.atoms[:, 1], fit.prior.atoms[:, 2], atol=1e-3)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"projection": np.ones(3)}, "one matrix"),
        ({"projection": np.ones((3, 3))}, r"must have shape \(2, 3\)"),
        ({"projection": np.full((2, 3), np.nan)}, "missing or infinite"),
        ({"se": 0}, "has no error"),
        ({"df": 5}, "projection"),
    ],
)
def test_bad_input_is_refused(change, fault):
    y, matrices, _ = rows(20)
    with pytest.raises(eb.InputError, match=fault):
        eb.denoise(y, **{"se": 1, "projection": matrices} | change)
