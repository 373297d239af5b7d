"""Long tables and latent priors in Pyro, against the library's own figures and closed forms."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoDelta, init_to_median
from scipy import special, stats

import empbayes as eb

RNG = np.random.default_rng(0)
UNIT = RNG.permutation(np.repeat(np.arange(30), RNG.integers(1, 8, 30)))
X = RNG.normal(size=len(UNIT))
SMOOTH = eb.NormalMixturePrior([0.6, 0.39, 0.01], [-1.0, 1.5, 0.0], [1.0, 0.01, 30.0])
GRID = np.linspace(-40, 40, 16001)
MASSES = stats.norm.pdf(GRID[:, None], SMOOTH.means.T, np.sqrt(SMOOTH.covs.ravel())) @ SMOOTH.weights / 200


def by_grid(each):
    """The log marginal, from each observation's log-likelihood on the grid."""
    return special.logsumexp(np.eye(30)[UNIT].T @ each.clip(-1e9), b=MASSES, axis=1).sum()


@pytest.mark.parametrize("trials", [1, 5000])
def test_binomial_units_and_their_gradient(trials):
    y = RNG.binomial(trials, special.expit(RNG.normal(size=30)[UNIT] + X))
    chances = eb.NormalMixturePrior(SMOOTH.weights, SMOOTH.means[:, 0], SMOOTH.covs.ravel(), bounds=(0, 1))
    beta = torch.tensor(0.98, dtype=torch.float64, requires_grad=True)
    found = eb.pyro.marginal(
        chances, kernel="binomial", trials=trials, shift=beta * torch.tensor(X), unit=UNIT
    ).log_prob(y)
    exact = [
        by_grid(stats.binom.logpmf(y[:, None], trials, special.expit(GRID + b * X[:, None])))
        for b in (0.9799, 0.9801)
    ]
    assert found.item() == pytest.approx(np.mean(exact), abs=2e-3)
    assert torch.autograd.grad(found, beta)[0] == pytest.approx((exact[1] - exact[0]) / 2e-4, rel=0.01)


@pytest.mark.parametrize(("kernel", "law"), [("normal", stats.norm), ("laplace", stats.laplace)])
def test_additive_noise_with_a_batch_of_shifts(kernel, law):
    y, shifts = RNG.normal(size=len(UNIT)), torch.tensor(np.outer([0, 0.5], X))
    found = eb.pyro.marginal(SMOOTH, kernel=kernel, se=0.8, shift=shifts, unit=UNIT)
    exact = [by_grid(law.logpdf(y[:, None], GRID + s[:, None], 0.8 / law.std())) for s in shifts.numpy()]
    np.testing.assert_allclose(found.log_prob(y), exact, atol=0.05 if kernel == "laplace" else 1e-6)
    assert found.sample((3,)).shape == (3, 2, len(UNIT))


def test_a_formulas_prior_gives_its_own_likelihood_and_posteriors():
    y = RNG.poisson(np.exp(RNG.normal(size=30)[UNIT] + 0.3 * X))
    post = eb.denoise("y ~ x + (1 | g)", data={"y": y, "x": X, "g": UNIT}, kernel="poisson")
    options = {
        "kernel": "poisson",
        "shift": torch.tensor(post.shared.estimate["x"] * X),
        "unit": torch.tensor(UNIT),
    }
    assert eb.pyro.marginal(post.prior, **options).log_prob(y) == pytest.approx(
        post.log_density.sum(), abs=0.01
    )
    draws = Predictive(lambda: eb.pyro.observe("theta", post.prior, y, **options), num_samples=30)()["theta"]
    assert (abs(draws.reshape(30, 30).mean(0)[post.units].numpy() - post.mean) < post.sd).all()
    with pytest.raises(eb.InputError, match="out of the plate"), pyro.plate("units", 30):
        eb.pyro.observe("theta", post.prior, y, **options)


def test_nuts_finds_a_coefficient_far_from_the_origin():
    rng = np.random.default_rng(1)
    x = rng.normal(5, 1, 150)
    y = rng.normal(x + rng.normal(size=150), 0.5)
    like, x, y = eb.denoise(y, se=0.5, prior="normal").prior, torch.tensor(x), torch.tensor(y)

    def model():
        beta = pyro.sample("beta", dist.Normal(0.0, 5.0))
        g = eb.pyro.sample_prior("g", like=like, components=1)
        with pyro.plate("rows", 150):
            eb.pyro.observe("theta", g, y, se=0.5, shift=beta * x)

    pyro.set_rng_seed(0)
    chain = MCMC(
        NUTS(model, full_mass=True, max_tree_depth=5, init_strategy=init_to_median),
        80,
        80,
        disable_progbar=True,
    )
    chain.run()
    draws, line = chain.get_samples()["beta"], stats.linregress(x, y)
    assert draws.mean() == pytest.approx(line.slope, abs=line.stderr)
    assert 0.5 < draws.std() / line.stderr < 1.6


@pytest.mark.parametrize(
    "like",
    [
        SMOOTH,
        eb.DiscretePrior([-1, 0, 2], [1, 2, 1]),
        eb.NormalMixturePrior([1, 1], [[0, 0], [1, 1]], [np.eye(2)] * 2),
        eb.ProductPrior([SMOOTH, eb.NormalMixturePrior([1, 3], [0.0, 1.0], [0.0, 1.0])]),
        eb.FactorMixturePrior([1], [[0, 0]], [[1, 1]], [[[1], [1]]]),
    ],
    ids=repr,
)
def test_every_kind_of_prior_moves_to_the_rows(like):
    y = torch.tensor(np.random.default_rng(0).normal(3, 1.5, (50, *like.shape)))

    def model():
        g = eb.pyro.sample_prior("g", like)
        with pyro.plate("rows", 50):
            eb.pyro.observe("theta", g, y, se=1.0)
        return g

    pyro.clear_param_store()
    pyro.set_rng_seed(0)
    svi = SVI(model, guide := AutoDelta(model), pyro.optim.Adam({"lr": 0.15}), Trace_ELBO())
    for _ in range(50):
        svi.step()
    with torch.no_grad():
        found = eb.pyro.marginal(pyro.condition(model, guide.median())(), se=1.0).log_prob(y).sum()
    assert found > stats.norm.logpdf(y, 3, 1.5).sum() - 12
