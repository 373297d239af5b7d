"""Pyro's inference on learned priors, against exact posteriors."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import infer
from pyro.infer.autoguide import AutoNormal
from pyro.ops.stats import effective_sample_size

import empbayes as eb

ATOMS = eb.DiscretePrior([2, -1, 0.5], [0.2, 0.5, 0.3])
WITH_NULL = eb.NormalMixturePrior([0.6, 0.4], [0, 0.8], [0, 1])
Y = torch.tensor([-0.4, 0.7, 2.0])


@pytest.fixture(autouse=True)
def _seeded():
    pyro.set_rng_seed(0)
    pyro.clear_param_store()


def latent(prior, noise, y):
    def model():
        with pyro.plate("rows", len(y)):
            theta = pyro.sample("theta", prior.to_pyro())
            pyro.sample("y", noise(theta), obs=y)
        return theta

    return model


def normal(theta):
    return dist.Normal(theta, 0.8)


def nuts(model, site):
    chain = infer.MCMC(infer.NUTS(model), num_samples=400, warmup_steps=100, disable_progbar=True)
    chain.run()
    return chain.get_samples()[site]


def assert_moments(draws, mean, sd):
    """Within four Monte Carlo errors."""
    draws = draws.double()
    for values, expected in ((draws, mean), ((draws - torch.tensor(mean)) ** 2, sd**2)):
        error = values.std(0) / effective_sample_size(values[None]).clamp(max=len(draws)).sqrt()
        assert ((values.mean(0) - torch.tensor(expected)).abs() < 4 * error).all()


@pytest.mark.parametrize(
    ("y", "options", "noise"),
    [
        (Y, {"se": 0.8}, normal),
        (torch.tensor([0.0, 6]), {"kernel": "poisson"}, dist.Poisson),
        (torch.tensor([0.0, 6]), {"kernel": "binomial", "trials": 9}, lambda p: dist.Binomial(9, p)),
        (torch.tensor([[0.5, 2]]), {"se": 0.8}, lambda theta: normal(theta).to_event(1)),
    ],
    ids=["normal", "poisson", "binomial", "plane"],
)
def test_nuts_on_a_learned_smooth_prior(y, options, noise):
    past = noise(dist.Beta(2, 3).sample((300, *y.shape[1:])) * (1 if "trials" in options else 6)).sample()
    prior = eb.denoise(past.numpy(), prior="smooth", **options).prior
    exact = prior.posterior(y.numpy(), **options)
    assert_moments(nuts(latent(prior, noise, y), "theta"), exact.mean, exact.sd)


def test_enumeration_gives_the_exact_evidence_and_posterior():
    model = infer.config_enumerate(latent(ATOMS, normal, Y))
    loss = infer.TraceEnum_ELBO(max_plate_nesting=1).loss(model, lambda: None)
    joint = normal(torch.tensor(ATOMS.atoms)).log_prob(Y[:, None]).exp() * torch.tensor(ATOMS.weights)
    assert -loss == pytest.approx(joint.sum(1).log().sum().item(), rel=1e-5)

    model = infer.config_enumerate(latent(ATOMS, normal, Y.repeat(3000)))
    exact = ATOMS.posterior(Y.numpy(), se=0.8)
    assert_moments(infer.infer_discrete(model, first_available_dim=-2)().reshape(-1, 3), exact.mean, exact.sd)


def test_enumeration_in_a_plane():
    prior, y = eb.DiscretePrior([[0, 1], [1, -1], [0, 2]], [0.2, 0.5, 0.3]), torch.tensor([[0.5, 0.5]])
    model = infer.config_enumerate(latent(prior, lambda theta: normal(theta).to_event(1), y))
    loss = infer.TraceEnum_ELBO(max_plate_nesting=1).loss(model, lambda: None)
    assert -loss == pytest.approx(eb.pyro.marginal(prior, se=0.8).log_prob(y).item(), rel=1e-5)

    @infer.infer_discrete(first_available_dim=-2)
    @infer.config_enumerate
    def by_index(d):
        with pyro.plate("rows", 3000):
            theta = d.atoms[pyro.sample("index", dist.Categorical(d.weights))]
            pyro.sample("y", normal(theta).to_event(1), obs=y)
        return theta

    exact = prior.posterior(y.numpy(), se=0.8)
    assert_moments(by_index(prior.to_pyro()), exact.mean[0], exact.sd[0])


def test_a_continuous_guide_on_atoms_raises():
    with pytest.raises(ValueError, match="discrete sample site"):
        AutoNormal(latent(ATOMS, normal, Y))()


def test_nuts_and_svi_through_the_marginal():
    y = eb.pyro.marginal(WITH_NULL, se=0.5, shift=1.0).sample((40,))

    def model():
        shift = pyro.sample("shift", dist.Normal(0, 2))
        with pyro.plate("rows", len(y)):
            eb.pyro.observe("theta", WITH_NULL, y, se=0.5, shift=shift)

    grid = torch.linspace(-1, 3, 801).double()
    lags = y - grid[:, None]
    each = (
        0.6 * dist.Normal(0, 0.5).log_prob(lags).exp()
        + 0.4 * dist.Normal(0.8, 1.25**0.5).log_prob(lags).exp()
    )
    shares = (each.log().sum(1) - grid**2 / 8).softmax(0).numpy()
    mean = shares @ grid.numpy()
    sd = (shares @ (grid.numpy() - mean) ** 2) ** 0.5
    assert_moments(nuts(model, "shift"), mean, sd)

    guide = AutoNormal(model)
    elbo = infer.Trace_ELBO(num_particles=32, vectorize_particles=True, max_plate_nesting=1)
    svi = infer.SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.99}), elbo)
    for _ in range(400):
        svi.step()
    assert guide.locs.shift.item() == pytest.approx(mean, abs=0.1 * sd)
    assert guide.scales.shift.item() == pytest.approx(sd, rel=0.1)


@pytest.mark.parametrize(
    ("prior", "y", "options", "unshifted_y", "unshifted"),
    [
        (ATOMS, Y, {"se": 0.8}, Y - 0.5, {}),
        (WITH_NULL, Y, {"se": 0.8}, Y - 0.5, {}),
        (WITH_NULL, Y, {"kernel": "laplace", "se": 0.8}, Y - 0.5, {}),
        (
            eb.NormalMixturePrior([0.3, 0.7], [0, 0.8], [0, 1], (0, None)),
            torch.tensor([0.0, 2, 5]),
            {"kernel": "poisson"},
            torch.tensor([0.0, 2, 5]),
            {"exposure": np.exp(0.5)},
        ),
    ],
    ids=["atoms", "null", "laplace", "poisson"],
)
def test_predictive_gives_posterior_values(prior, y, options, unshifted_y, unshifted):
    def model():
        shift = pyro.sample("shift", dist.Normal(0, 2))
        with pyro.plate("rows", len(y)):
            eb.pyro.observe("theta", prior, y, shift=shift, **options)

    draws = infer.Predictive(model, {"shift": torch.full((2000,), 0.5)}, parallel=True)()["theta"]
    exact = prior.posterior(unshifted_y.numpy(), **options, **unshifted)
    assert_moments(draws.reshape(2000, 3), exact.mean, exact.sd)


@pytest.mark.parametrize("parallel", [False, True])
def test_draws_differ_and_follow_the_seed(parallel):
    def model():
        with pyro.plate("rows", 3):
            eb.pyro.observe("theta", WITH_NULL, Y + 9, se=1)

    def draws():
        pyro.set_rng_seed(1)
        return infer.Predictive(model, num_samples=4, parallel=parallel)()["theta"]

    assert len(draws().unique()) == 12
    assert torch.equal(draws(), draws())
