"""Users' kernels with correlated coordinates, modes at infinity and kinks, against known answers."""

import numpy as np
import pytest
import torch
import torch.distributions as dist
from torch.distributions import constraints

import empbayes as eb


class Line(eb.Kernel):
    shape = (2,)

    def log_prob(self, y, theta, x):
        return dist.Normal(theta[..., :1] + theta[..., 1:] * x, 1.0).log_prob(y)


def lines(first, rows=150):
    """Each row's points, and the same rows as least-squares estimates with their covariance."""
    rng, x = np.random.default_rng(first), first + np.arange(10.0)
    slope = rng.choice([-0.3, 0.3], rows) + 0.1 * rng.normal(size=rows)
    theta = np.column_stack([rng.normal(size=rows) - slope * x.mean(), slope])
    design = np.column_stack([np.ones(10), x])
    y = rng.normal(theta @ design.T)
    estimates = np.linalg.lstsq(design, y.T)[0].T
    cov = np.linalg.inv(design.T @ design)
    constant = -((y - estimates @ design.T) ** 2).sum() / 2 + rows * (
        np.log(np.linalg.det(cov)) / 2 - 4 * np.log(2 * np.pi)
    )
    return (
        theta,
        {"y": y, "x": np.tile(x, (rows, 1)), "kernel": Line},
        {"y": estimates, "cov": (cov + cov.T) / 2},
        constant,
    )


@pytest.mark.parametrize("first", [0, 40, 2000])
def test_an_intercept_and_a_slope_match_the_normal_kernel(first):
    theta, own, normal, constant = lines(first)
    assert eb.fit(**own).log_likelihood == pytest.approx(eb.fit(**normal).log_likelihood + constant, abs=1e-3)
    post, exact = eb.denoise(**own, prior="normal"), eb.denoise(**normal, prior="normal", null=None)
    assert (np.abs(post.mean - exact.mean) / exact.sd).max() < 0.1
    low, high = eb.denoise(**own).interval(0.9)
    assert np.mean((low < theta) & (theta < high)) > 0.84


def test_a_negative_parallax_is_an_ordinary_row(tmp_path):
    rng = np.random.default_rng(0)
    distance = rng.lognormal(0.7, 0.6, 400)
    y = rng.normal(1 / distance, 0.3)
    kernel = eb.Kernel.from_distribution(lambda d: dist.Normal(1 / d, 0.3), support=constraints.positive)
    exact = eb.fit(y, se=0.3, bounds=(0, None))
    assert (y < 0).sum() > 10
    assert eb.fit(y, kernel=kernel).log_likelihood == pytest.approx(exact.log_likelihood, abs=1e-3)
    post = eb.denoise(y, kernel=kernel)
    low, high = post.interval(0.9)
    assert np.mean((low < distance) & (distance < high)) > 0.85
    post.report(tmp_path / "report.html")
    assert eb.denoise(y, kernel=kernel, bounds=(0.1, 50)).plot().axes


def test_censored_times_match_the_poisson_kernel():
    class Censored(eb.Kernel):
        def log_prob(self, y, theta, seen):
            return -seen * theta - y * (-theta).exp()

    rng = np.random.default_rng(0)
    time = np.where(rng.random(300) < 0.4, np.inf, rng.exponential(size=300))
    y, seen = time.clip(max=4), 1.0 * (time < 4)
    exact = eb.fit(seen, kernel="poisson", exposure=y).log_likelihood - seen @ np.log(y)
    fit = eb.fit(y, kernel=Censored, seen=seen)
    assert fit.log_likelihood == pytest.approx(exact, abs=1e-3)
    assert fit.prior.weights[fit.prior.atoms > 3].sum() == pytest.approx(0.4, abs=0.1)


def test_a_kink_in_a_plane_gets_free_atoms():
    class Lagged(eb.Kernel):
        shape = (2,)

        def log_prob(self, y, theta, t):
            return dist.Normal(theta[..., :1] * torch.relu(t - theta[..., 1:]), 0.3).log_prob(y)

    rng, t = np.random.default_rng(0), np.arange(6.0)
    y = rng.normal(rng.uniform(0.5, 2, (40, 1)) * (t - rng.uniform(0.5, 3, (40, 1))).clip(0), 0.3)
    rows = {"y": y, "t": np.tile(t, (40, 1)), "kernel": Lagged, "bounds": ([0, 0], [3, 4])}
    fit, grid = eb.fit(**rows), eb.fit(**rows, atoms={"name": "grid", "size": 200})
    assert fit.converged
    assert grid.log_likelihood - 1e-4 < fit.log_likelihood < grid.log_likelihood + 0.3
