"""Every prior has one differentiable marginal and one posterior, which all the interfaces share."""

import numpy as np
import pyro
import pytest
import torch
from pyro.infer import Predictive
from scipy import stats

import empbayes as eb
from empbayes.kernels import likelihood_of_tensors
from empbayes.numerics import Box, RowMixtures
from empbayes_plugins.kernels.normal import Normal

Y, PAIRS, COUNTS = (torch.tensor(v).double() for v in ([-1.0, 0.3, 2.5], [[-1, 0.2], [2, 1.5]], [0, 3, 11]))
WEIGHTS, MEANS, VARIANCES = [0.3, 0.7], [-0.5, 1.0], [0.4, 0.2]
CENTRES, ROOTS = [[-0.5, 0.0], [1.0, 1.0]], [[[0.7, 0], [0.2, 0.5]], [[0.4, 0], [-0.3, 0.6]]]


def mixture(weights, means, variances, bounds=None):
    return eb.NormalMixturePrior(weights, means, variances, bounds)


def plane(weights, means, roots):
    return eb.NormalMixturePrior(weights, means, roots @ roots.mT)


def product(weights, means, variances):
    return eb.ProductPrior([mixture(weights, means, variances), eb.DiscretePrior(means, weights)])


LINE, CORRELATED = (WEIGHTS, MEANS, VARIANCES), {"cov": [[1.0, 0.3], [0.3, 0.5]]}
FACTORS = WEIGHTS, CENTRES, [[0.3, 0.2], [0.1, 0.4]], ROOTS
# How a prior is built, from what, and the rows that it meets.
CASES = {
    "atoms": (eb.DiscretePrior, (MEANS, WEIGHTS), Y, {"se": 0.7}),
    "atoms of counts": (eb.DiscretePrior, ([0.5, 6.0], WEIGHTS), COUNTS, {"kernel": "poisson"}),
    "mixture": (mixture, LINE, Y, {"se": 0.7}),
    "from a list": (lambda a, b: mixture(WEIGHTS, [a, 1.0], [0.4, b]), (-0.5, 0.2), Y, {"se": 0.7}),
    "heavy tails": (mixture, LINE, Y, {"kernel": "student_t", "se": 0.7, "df": 4}),
    "rates": (lambda *parts: mixture(*parts, (0, None)), LINE, COUNTS, {"kernel": "poisson"}),
    "plane": (plane, (WEIGHTS, CENTRES, ROOTS), PAIRS, CORRELATED),
    "factors": (eb.FactorMixturePrior, FACTORS, PAIRS, {"se": 0.7}),
    "correlated factors": (eb.FactorMixturePrior, FACTORS, PAIRS, CORRELATED),
    "product": (product, LINE, PAIRS, {"se": 0.7}),
    "product of mixtures": (lambda *parts: eb.ProductPrior([mixture(*parts)] * 2), LINE, PAIRS, {"se": 0.7}),
    "shifted": (
        lambda *frame: eb.ShiftedPrior(mixture(*LINE), *frame),
        ([0.1, 0.2, -1], 1.5),
        Y,
        {"se": 0.7},
    ),
}


def leaves(values):
    return [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in values]


@pytest.mark.parametrize("case", CASES)
def test_gradients_reach_a_priors_parameters(case):
    build, values, y, noise = CASES[case]

    def log_prob(*parameters):
        return eb.pyro.marginal(build(*parameters), dtype=torch.float64, **noise).log_prob(y)

    assert torch.autograd.gradcheck(log_prob, leaves(values), atol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_pyro_and_denoise_share_the_marginal(case):
    build, values, y, noise = CASES[case]
    prior = build(*leaves(values))
    found = eb.pyro.marginal(prior, dtype=torch.float64, **noise).log_prob(y).detach()
    np.testing.assert_allclose(prior.posterior(y, **noise).log_density, found, rtol=1e-10)


@pytest.mark.parametrize("case", ["mixture", "rates", "plane", "factors", "product of mixtures", "shifted"])
def test_gradients_reach_them_from_the_density_too(case):
    build, values, y, _ = CASES[case]
    assert torch.autograd.gradcheck(
        lambda *parts: build(*parts).to_pyro(y.dtype).log_prob(y + 2), leaves(values)
    )


def test_gradients_reach_a_kernels_own_parameter():
    def log_prob(scale):
        kernel = eb.Kernel.from_distribution(lambda theta: torch.distributions.Gumbel(theta, scale))
        return mixture(*LINE).log_marginal(likelihood_of_tensors(kernel, Y, {}))

    assert torch.autograd.gradcheck(log_prob, leaves([0.8]), atol=1e-5)


class Lattice(eb.Prior):
    """A gamma prior of a user's own, as weights on a fine lattice."""

    shape, box = (), Box(np.zeros(1), np.full(1, np.inf))

    def __init__(self, concentration):
        self.atoms = torch.linspace(0.005, 39.995, 4000, dtype=torch.float64)[:, None]
        self.log_weights = ((concentration - 1) * self.atoms.log() - self.atoms).log_softmax(0)

    def log_marginal(self, likelihood):
        return (likelihood.at_atoms(self.atoms) + self.log_weights).logsumexp(0)

    def update(self, likelihood):
        return RowMixtures.of_points(
            likelihood.at_atoms(self.atoms) + self.log_weights, self.atoms.T[..., None]
        )


def test_a_prior_of_ones_own_works_everywhere():
    (concentration,) = leaves([3.0])
    prior, shift = Lattice(concentration), torch.tensor(np.log(2))
    post = eb.denoise(COUNTS, kernel="poisson", prior=prior)
    np.testing.assert_allclose(post.mean, (COUNTS + 3) / 2, rtol=1e-5)
    found = eb.pyro.marginal(prior, kernel="poisson", shift=shift).log_prob(COUNTS)
    np.testing.assert_allclose(found.detach(), stats.nbinom.logpmf(COUNTS, 3, 1 / 3), atol=1e-4)
    exact = torch.distributions.NegativeBinomial(concentration, torch.tensor(2 / 3)).log_prob(COUNTS)
    slopes = [torch.autograd.grad(each.sum(), concentration)[0] for each in (found, exact)]
    torch.testing.assert_close(*slopes, atol=1e-3, rtol=0)
    pyro.set_rng_seed(0)
    draws = Predictive(lambda: eb.pyro.observe("rate", prior, COUNTS, kernel="poisson"), num_samples=400)()
    np.testing.assert_allclose(draws["rate"].reshape(400, 3).mean(0), (COUNTS + 3) / 2, atol=0.3)


def test_learning_leaves_the_familys_prior_as_it_was_built():
    built = mixture(*LINE)

    class Fixed(eb.PriorFamily):
        def learn(self, survey):
            return built, "fixed"

    assert eb.denoise(Y, se=1, df=4, prior=Fixed()).prior.reader is not None
    assert (built.reader, built.is_location) == (None, False)


class Empty(Normal):
    pass


@pytest.mark.parametrize(
    "options",
    [{}, {"df": 4}, {"null": "empirical"}, {"covariates": np.arange(300.0)}, {"bounds": (-1, None)}],
    ids=str,
)
def test_an_empty_subclass_of_a_kernel_behaves_as_its_parent(options):
    rng = np.random.default_rng(0)
    rows = {"y": rng.normal(np.linspace(0, 3, 300), 1.5), "se": rng.uniform(0.5, 2, 300), **options}
    ours, theirs = (eb.denoise(**rows, kernel=kernel).figures() for kernel in (Empty, "normal"))
    np.testing.assert_equal(ours, theirs)


def test_a_prior_follows_the_tensors_that_an_optimiser_changes():
    mean = torch.zeros(1, requires_grad=True)
    prior, optimiser = mixture([1.0], mean, [1.0]), torch.optim.SGD([mean], lr=0.3)
    for _ in range(40):
        optimiser.zero_grad()
        eb.pyro.marginal(prior, se=1.0, dtype=torch.float64).log_prob(Y).sum().neg().backward()
        optimiser.step()
    assert mean.item() == pytest.approx(Y.mean().item(), abs=1e-5)


def test_priors_built_from_tensors_can_be_sampled():
    means = torch.tensor([[3.0, 3.0]], requires_grad=True)
    factor = eb.FactorMixturePrior([1.0], means, [[1, 1]])
    for prior in (factor, eb.ProductPrior([mixture([1.0], means[:, 0], [1.0])] * 2)):
        np.testing.assert_allclose(prior.to_pyro().mean, 3)
        np.testing.assert_allclose(prior.to_pyro().sample((4000,)).mean(dim=0), 3, atol=0.1)


def test_nested_priors_for_each_row_take_missing_rows():
    unit = mixture([1.0], [0.0], [1.0])
    moved = eb.ShiftedPrior(unit, [0, 1, 2.0], 1)
    mean = eb.ProductPrior([moved, unit]).posterior([[1, 1], [np.nan, np.nan], [2, 2]], se=1).mean
    np.testing.assert_allclose(mean, [[0.5, 0.5], [1, 0], [2, 1]])
    twice = eb.ShiftedPrior(moved, [0, 1, 2.0], 1).posterior([1, np.nan, 2], se=1).mean
    np.testing.assert_allclose(twice, [0.5, 2, 3])


def test_each_row_of_a_spread_error_gets_its_own_gradient():
    se = torch.ones(1, dtype=torch.float64).expand(3).requires_grad_()
    eb.pyro.marginal(mixture([1.0], [0.0], [1.0]), se=se).log_prob(Y).sum().backward()
    np.testing.assert_allclose(se.grad, (Y**2 / 2 - 1) / 2)


@pytest.mark.filterwarnings("ignore")
def test_a_loaded_fit_can_be_simulated_and_scored(tmp_path):
    fit = eb.fit(Y.numpy(), se=1)
    fit.save(tmp_path / "fit.npz")
    loaded = eb.load(tmp_path / "fit.npz")
    np.testing.assert_array_equal(eb.simulate(loaded, 5, se=1).y, eb.simulate(fit, 5, se=1).y)
    assert eb.metrics.squared_hellinger(loaded, fit, se=1) == pytest.approx(0, abs=1e-9)
    np.testing.assert_allclose(loaded.posterior_mean(Y, se=1, weights=None), fit.posterior_mean())
