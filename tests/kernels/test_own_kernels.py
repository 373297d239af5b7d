"""Kernels that users write: a log-density, or a function that returns a distribution."""

import numpy as np
import pytest
import torch
import torch.distributions as dist
from scipy import stats
from torch.distributions import constraints

import empbayes as eb

RNG = np.random.default_rng(0)
SCALE = RNG.uniform(0.5, 2, 300)
THETA = RNG.choice([1.0, 4.0], 300)


def confirm(fit, density, points):
    """The gap and the likelihood, from an independent density at each of many points."""
    with np.errstate(all="ignore"):
        marginal = fit.prior.weights @ density(fit.prior.atoms[:, None])
        assert (density(points[:, None]) / marginal).mean(axis=1).max() < 1 + 2e-6
    np.testing.assert_allclose(fit.density(), marginal, 1e-6)


class Logistic(eb.Kernel):
    def log_prob(self, y, theta, scale=1.0):
        z = (y - theta) / scale
        return -z - 2 * torch.nn.functional.softplus(-z) - torch.log(torch.as_tensor(scale))


LOCATIONS = {
    "gumbel": (lambda theta, scale: dist.Gumbel(theta, scale), stats.gumbel_r),
    "cauchy": (lambda theta, scale: dist.Cauchy(theta, scale), stats.cauchy),
    "kink": (lambda theta, scale: dist.Laplace(theta, scale), stats.laplace),
    "subclass": (Logistic, stats.logistic),
}


@pytest.mark.parametrize("name", LOCATIONS)
@pytest.mark.parametrize(("shift", "unit"), [(0, 1), (1e6, 1), (0, 1e-8)])
def test_location_noise(name, shift, unit):
    kernel, noise = LOCATIONS[name]
    y = noise(THETA, SCALE).rvs(random_state=1)
    y[0] = 200
    y, scale = y * unit + shift, SCALE * unit
    points = np.append(np.linspace(-8, 15, 4000) * unit + shift, y)
    confirm(eb.fit(y, kernel=kernel, scale=scale), lambda t: noise.pdf(y, t, scale), points)


def test_an_optional_column():
    y = stats.logistic(THETA).rvs(random_state=1)
    assert eb.fit(y, kernel=Logistic).loss == pytest.approx(eb.fit(y, kernel=Logistic, scale=1).loss)


def test_noise_with_hard_edges():
    y = THETA + RNG.uniform(-1, 1, 300) * SCALE
    fit = eb.fit(y, kernel=lambda theta, half: dist.Uniform(theta - half, theta + half), half=SCALE)
    edges = np.sort(np.append(y - SCALE, y + SCALE))
    confirm(fit, lambda t: (np.abs(y - t) <= SCALE + 1e-12) / (2 * SCALE), (edges[1:] + edges[:-1]) / 2)


def test_a_second_mode():
    class Echo(eb.Kernel):
        def log_prob(self, y, theta):
            return torch.logaddexp(
                *(dist.Normal(theta + s, 0.3).log_prob(y) + np.log(w) for s, w in [(0, 0.55), (5, 0.45)])
            )

    y = np.array([0.0, 0.1, 10, 5.2, 5, -0.2])
    fit = eb.fit(y, kernel=Echo)
    points = np.linspace(-10, 15, 5000)
    confirm(fit, lambda t: 0.55 * stats.norm.pdf(y, t, 0.3) + 0.45 * stats.norm.pdf(y, t + 5, 0.3), points)


@pytest.mark.parametrize("rows", [300, 5000])
def test_an_atom_on_the_boundary(rows):
    rng = np.random.default_rng(rows)
    years = rng.uniform(0.5, 3, rows)
    y = rng.poisson(years * rng.choice([0, 20], rows))
    kernel = eb.Kernel.from_distribution(lambda rate, years: dist.Poisson(rate * years), constraints.positive)
    fit = eb.fit(y, kernel=kernel, years=years)
    assert fit.prior.atoms[0] == 0
    confirm(fit, lambda t: stats.poisson.pmf(y, t * years), np.linspace(0, 7, 700) ** 2)


def test_a_scale_over_many_decades():
    y = RNG.exponential(10.0 ** RNG.choice([-6, 0, 6], 300))
    kernel = eb.Kernel.from_distribution(lambda rate: dist.Exponential(rate), constraints.positive)
    confirm(eb.fit(y, kernel=kernel), lambda t: t * np.exp(-t * y), np.geomspace(1e-9, 1e11, 5000))


def test_a_chance_at_both_ends():
    y = RNG.binomial(8, RNG.choice([0, 0.5, 1], 300))
    kernel = eb.Kernel.from_distribution(lambda p: dist.Binomial(8, p), constraints.unit_interval)
    assert eb.fit(y, kernel=kernel).loss == pytest.approx(
        eb.fit(y, kernel="binomial", trials=8).loss, abs=1e-6
    )


def test_a_vector_parameter():
    y, cov = RNG.normal(size=(150, 2)) * 2, np.array([[1, 0.7], [0.7, 1]])
    with torch.no_grad():
        fit = eb.fit(y, kernel=lambda theta: dist.MultivariateNormal(theta, torch.tensor(cov)))
    assert fit.loss == pytest.approx(eb.fit(y, cov=cov).loss, abs=1e-6)


def test_a_vector_parameter_unlike_y():
    draws = RNG.normal(RNG.choice([0, 3], (80, 1)), RNG.choice([0.5, 2], (80, 1)), (80, 6))
    kernel = eb.Kernel.from_distribution(
        lambda theta: dist.Normal(theta[..., :1], theta[..., 1:].sqrt()),
        constraints.stack([constraints.real, constraints.positive], -1),
        shape=(2,),
    )
    summary = eb.fit(draws.mean(1), kernel="normal_mean_variance", variance=draws.var(1, ddof=1), count=6)
    np.testing.assert_allclose(
        eb.fit(draws, kernel=kernel).posterior_mean(), summary.posterior_mean(), 0.01, 0.01
    )


def test_nlp_matches_the_built_in_kernels():
    y, counts = THETA + RNG.normal(size=300), RNG.poisson(THETA)
    own = eb.fit(y, kernel=lambda theta: dist.Normal(theta, 1.0), objective="l2")
    assert own.loss == pytest.approx(eb.fit(y, se=1, objective="l2").loss, rel=1e-5)
    own = eb.fit(
        counts, kernel=eb.Kernel.from_distribution(dist.Poisson, constraints.positive), objective="l2"
    )
    assert own.loss == pytest.approx(eb.fit(counts, kernel="poisson", objective="l2").loss, rel=1e-5)


def test_atoms_go_to_infinity_with_or_without_bounds():
    y = RNG.binomial(5, RNG.beta(1, 1, 100))

    def kernel(logit):
        return dist.Binomial(5, logits=logit)

    for bounds in (None, (-20, 20)):
        fit = eb.fit(y, kernel=kernel, bounds=bounds)
        assert fit.loss == pytest.approx(eb.fit(y, kernel="binomial", trials=5).loss, abs=2e-6)


def test_a_periodic_kernel_needs_bounds():
    y = RNG.vonmises(RNG.choice([-1, 2], 100), 4)

    def kernel(angle):
        return dist.VonMises(angle, torch.tensor(4.0, dtype=torch.float64))

    with pytest.raises(eb.InputError, match="bounds="):
        eb.fit(y, kernel=kernel)
    fit = eb.fit(y, kernel=kernel, bounds=(-np.pi, np.pi))
    confirm(fit, lambda t: stats.vonmises.pdf(y, 4, t), np.linspace(-np.pi, np.pi, 2000))


def test_resolution_settles_detail_too_fine_to_find():
    class Window(eb.Kernel):
        def log_prob(self, y, theta):
            return torch.where((y - 2 * theta).abs() < 0.01, np.log(50), -np.inf)

    with pytest.raises(eb.InputError, match="resolution"):
        eb.fit([3.3, 7.7], kernel=Window, bounds=(0, 10))
    Window.resolution = 0.004
    np.testing.assert_allclose(
        eb.fit([3.3, 7.7], kernel=Window, bounds=(0, 10)).prior.atoms, [1.65, 3.85], atol=0.006
    )


class Broken(eb.Kernel):
    def __init__(self, formula):
        self.formula = formula

    def log_prob(self, y, theta):
        return self.formula(y, theta)


Y = [1.0, 2.0, -3.0, 4.0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kernel": Broken(lambda y, t: y.log() - (y - t) ** 2)}, r"log-density of nan.*row 2, value -3"),
        ({"kernel": Broken(lambda y, t: -((y - t) ** 2).sum())}, r"returned shape \(\)"),
        ({"kernel": Broken(lambda y, t: 0 * y * t)}, "No row's likelihood changes"),
        ({"kernel": lambda theta: theta}, "not a distribution"),
        ({"kernel": lambda theta: dist.Exponential(theta)}, "support="),
        (
            {"kernel": eb.Kernel.from_distribution(lambda t: dist.Exponential(t), constraints.positive)},
            "impossible.*row 2",
        ),
        (
            {"kernel": eb.Kernel.from_distribution(lambda t: dist.Normal(t, 1), constraints.simplex)},
            "not an interval",
        ),
        ({"kernel": lambda t, scale: dist.Normal(t, scale)}, "needs scale"),
        ({"kernel": lambda t, scale: dist.Normal(t, scale), "scael": 1}, 'Did you mean "scale"'),
        (
            {"kernel": lambda t, scale: dist.Normal(t, scale), "scale": [1, 1, -1, 1]},
            "scale is refused.*row 2",
        ),
        ({"kernel": lambda t, scale: dist.Normal(t, scale), "scale": [1, 1]}, "scale has shape"),
        ({"kernel": lambda t, weights: dist.Normal(t, weights)}, '"weights", which is a keyword of fit'),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(eb.InputError, match=message):
        eb.fit(Y, **arguments)


def test_a_shifted_distribution_keeps_its_support():
    def kernel(start):
        return dist.TransformedDistribution(dist.Exponential(1.0), [dist.AffineTransform(start, 1.0)])

    y = np.array([1.0, 2, 3, 9])
    confirm(
        eb.fit(y, kernel=kernel),
        lambda t: stats.expon.pdf(y + 1e-12, t),
        np.append(y, np.linspace(-5, 12, 999)),
    )


@pytest.mark.parametrize("seed", [0, 1])
def test_kinks_away_from_the_mode(seed):
    rng = np.random.default_rng(seed)
    y = rng.choice([0, 5], 200) + rng.normal(size=200) * 1.5
    fit = eb.fit(y, kernel=Broken(lambda y, t: (0.75 * (1 - (y - t) ** 2).clamp(min=0)).log()))
    confirm(fit, lambda t: 0.75 * (1 - (y - t) ** 2).clip(0), np.linspace(-6, 12, 40_000))


@pytest.mark.parametrize("plain", [lambda x: x.numpy(), lambda x: x.detach().numpy()])
def test_a_density_from_outside_torch(plain):
    y = THETA + stats.norm.rvs(size=300, random_state=0)
    fit = eb.fit(y, kernel=Broken(lambda y, t: torch.as_tensor(stats.norm.logpdf(plain(y), plain(t)))))
    assert fit.loss == pytest.approx(eb.fit(y, se=1).loss, abs=1e-6)
    confirm(fit, lambda t: stats.norm.pdf(y, t), np.linspace(-3, 8, 10_000))
