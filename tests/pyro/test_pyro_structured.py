"""Factor mixtures, products and shifted priors in Pyro, against SciPy and exact posteriors."""

import pickle

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import infer
from pyro.infer.autoguide import AutoNormal
from scipy import special, stats
from torch.distributions import biject_to

import empbayes as eb
from empbayes.priors.factor_mixture import FactorMixturePrior
from empbayes.priors.product import ProductPrior

ROWS, D = 6, 4
RNG = np.random.default_rng(0)
Y, SE = RNG.normal(0, 2, (ROWS, D)), RNG.uniform(0.5, 1.5, (ROWS, D))
CORR = 0.4 + 0.6 * np.eye(D)
GAPS = np.where(np.arange(ROWS * D).reshape(ROWS, D) % 5 == 0, np.inf, SE)
LOADINGS = RNG.normal(size=(3, D, 2)) * np.array([[1, 1], [1, 0], [0, 0]])[:, None]
FACTORS = FactorMixturePrior([3, 2, 1], RNG.normal(size=(3, D)), RNG.uniform(0.2, 1, (3, D)), LOADINGS)
SMOOTH = eb.NormalMixturePrior([0.6, 0.4], [-0.5, 0.8], [0.5, 1])
WITH_NULL = eb.NormalMixturePrior([0.6, 0.3, 0.1], [0, 1, -1], [0, 1, 4])
RATE = eb.NormalMixturePrior([0.6, 0.4], [-0.5, 0.8], [0.5, 0.1], (0, None))
ATOMS = eb.DiscretePrior([2, -1, 0.5], [0.2, 0.5, 0.3])
SPARSE = ProductPrior([WITH_NULL, SMOOTH, WITH_NULL, ATOMS])
POINTS = eb.DiscretePrior(RNG.normal(size=(3, D)), [1, 2, 3])


def shifted(base, rows=ROWS):
    rng, shape = np.random.default_rng(1), (rows, *base.shape)
    return eb.ShiftedPrior(base, rng.normal(size=shape), rng.uniform(0.5, 2, shape))


PRIORS = {
    "factors": FACTORS,
    "product": SPARSE,
    "shifted factors": shifted(FACTORS),
    "factors shifted alike": shifted(FACTORS, 1),
    "shifted product": shifted(SPARSE),
    "shifted atoms": shifted(POINTS),
}
NOISES = {
    "one se": {"se": 0.8},
    "own se": {"se": SE},
    "gaps": {"se": GAPS},
    "diagonal cov": {"cov": SE[:, :, None] ** 2 * np.eye(D)},
    "one cov": {"cov": CORR},
    "own cov": {"cov": SE[:, :, None] * CORR * SE[:, None]},
    "corr with gaps": {"se": GAPS, "corr": CORR},
}


@pytest.fixture(autouse=True)
def _seeded():
    pyro.set_rng_seed(0)
    pyro.clear_param_store()


def assert_exact(prior, y, tolerance=1e-9, **noise):
    """The density and the draws of theta, under a shift that is added to y."""
    post, d = prior.posterior(y, **noise), eb.pyro.marginal(prior, dtype=torch.float64, shift=3, **noise)
    np.testing.assert_allclose(d.log_prob(torch.tensor(y + 3)), post.log_density, atol=tolerance)
    draws = d.expand((200, len(y))).sample_theta(torch.tensor(y + 3)).numpy()
    assert (abs(draws.mean(axis=0) - post.mean) < 4.5 * post.sd / 200**0.5 + 0.05).all()


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("name", PRIORS)
def test_the_marginal_agrees_with_the_posterior(name, noise):
    if "product" in name and noise in ("one cov", "own cov", "corr with gaps"):
        with pytest.raises(eb.InputError, match="correlated noise"):
            eb.pyro.marginal(PRIORS[name], **NOISES[noise]).log_prob(torch.tensor(Y))
    else:
        assert_exact(PRIORS[name], Y, **NOISES[noise])


def test_other_kernels_go_a_coordinate_at_a_time():
    assert_exact(shifted(WITH_NULL), Y[:, 0], 1e-2, kernel="student_t", se=SE[:, 0], df=5)
    assert_exact(ProductPrior([SMOOTH, ATOMS]), Y[:, :2], 1e-2, kernel="student_t", se=SE[:, :2], df=5)
    counts, noise = np.array([[0.0, 3], [7, 1]]), {"kernel": "poisson", "exposure": SE[:2, :2]}
    prior = ProductPrior([RATE, eb.DiscretePrior([1, 4], [1, 1])])
    found = eb.pyro.marginal(prior, **noise).log_prob(torch.tensor(counts))
    np.testing.assert_allclose(found, prior.posterior(counts, **noise).log_density, atol=1e-2)


def test_factors_agree_with_scipy():
    covs = FACTORS.variances[:, :, None] * np.eye(D) + LOADINGS @ LOADINGS.mT
    for d, noise in ((FACTORS.to_pyro(), 0), (eb.pyro.marginal(FACTORS, cov=CORR), CORR)):
        terms = [
            stats.multivariate_normal(m, c + noise).logpdf(Y)
            for m, c in zip(FACTORS.means, covs, strict=True)
        ]
        expected = special.logsumexp(terms, axis=0, b=FACTORS.weights[:, None])
        np.testing.assert_allclose(d.log_prob(torch.tensor(Y).float()), expected, rtol=1e-6)


def test_a_faint_wide_factor_holds_in_float32():
    along, across = np.ones(64) / 8, np.resize([1, -1], 64) / 8
    prior = FactorMixturePrior(
        [1, 1e-9], np.zeros((2, 64)), np.ones((2, 64)), np.outer([0, 4e6], along)[..., None]
    )
    y = torch.tensor(2**22 * along + 8 * across).float()
    for d, rest in ((prior.to_pyro(), 1), (eb.pyro.marginal(prior, se=1), 2)):
        sds = np.sqrt([16e12 + rest, *[rest] * 63])
        expected = np.log(1e-9) + stats.norm.logpdf([2**22, 8, *[0] * 62], 0, sds).sum()
        assert d.log_prob(y).item() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    "base", [SMOOTH, RATE, ATOMS, POINTS, FACTORS, ProductPrior([SMOOTH, RATE])], ids=lambda p: repr(p)[:12]
)
def test_each_row_of_a_shifted_prior_is_its_own_distribution(base):
    prior = shifted(base)
    d = pickle.loads(pickle.dumps(prior.to_pyro(torch.float64)))
    assert (d.batch_shape, d.event_shape) == ((ROWS,), base.shape)
    with pyro.plate("copies", 2000, dim=-2), pyro.plate("rows", ROWS):
        draws = pyro.sample("theta", d)
    assert d.support.check(draws).all()
    assert ((draws.mean(0) - d.mean).abs() < 4.5 * (d.variance / 2000).sqrt()).all()
    for row in (0, ROWS - 1):
        own = prior.part(slice(row, row + 1)).to_pyro(torch.float64)
        torch.testing.assert_close(d.log_prob(draws)[:, row], own.log_prob(draws[:, row]))
        torch.testing.assert_close(d.variance[row], own.variance)
        if not base.shape:
            torch.testing.assert_close(d.cdf(draws)[:, row], own.cdf(draws[:, row]))
    if not d.support.is_discrete:
        assert d.log_prob(biject_to(d.support)(torch.tensor(-3.0).expand(d.shape()))).isfinite().all()


def latent(prior, y):
    def model():
        with pyro.plate("rows", len(y)):
            theta = pyro.sample("theta", prior.to_pyro())
            pyro.sample("y", dist.Normal(theta, 0.8).to_event(len(prior.shape)), obs=torch.tensor(y).float())
        return theta

    return model


@pytest.mark.parametrize("base", [ATOMS, POINTS], ids=["line", "space"])
def test_shifted_atoms_are_enumerated(base):
    prior, y = shifted(base), Y if base.shape else Y[:, 0]
    model = infer.config_enumerate(latent(prior, y))
    loss = infer.TraceEnum_ELBO(max_plate_nesting=1).loss(model, lambda: None)
    assert -loss == pytest.approx(prior.posterior(y, se=0.8).log_density.sum(), rel=1e-5)
    with pytest.raises(ValueError, match="discrete"):
        AutoNormal(latent(prior, y))()


def test_infer_discrete_picks_each_rows_own_atom():
    prior, y = shifted(ATOMS), Y[:, 0]
    model = infer.infer_discrete(infer.config_enumerate(latent(prior, y)), -2, temperature=0)
    atoms = prior.location + prior.scale * ATOMS.atoms
    best = (stats.norm.pdf(y[:, None], atoms, 0.8) * ATOMS.weights).argmax(axis=1)
    np.testing.assert_allclose(model(), atoms[range(ROWS), best], rtol=1e-5)


@pytest.mark.parametrize("base", [FACTORS, ProductPrior([SMOOTH] * D)], ids=["factors", "product"])
def test_nuts_finds_the_posterior(base):
    prior = shifted(base, 2)
    chain = infer.MCMC(infer.NUTS(latent(prior, Y[:2]), max_tree_depth=3), 80, 30, disable_progbar=True)
    chain.run()
    post = prior.posterior(Y[:2], se=0.8)
    assert (abs(chain.get_samples()["theta"].mean(0).numpy() - post.mean) < 0.6 * post.sd).all()


@pytest.mark.parametrize("base", [FACTORS, SPARSE], ids=["factors", "product"])
def test_svi_learns_the_noise_around_an_observed_effect(base):
    prior = shifted(base, 300)
    y = eb.pyro.marginal(prior, se=2).sample()

    def model():
        se = pyro.sample("se", dist.LogNormal(0.0, 1.0))
        with pyro.plate("rows", len(y)):
            eb.pyro.observe("theta", prior, y, se=se[..., None])

    guide = infer.autoguide.AutoDelta(model)
    svi = infer.SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.15, "lrd": 0.95}), infer.Trace_ELBO())
    for _ in range(60):
        svi.step()
    assert guide.median()["se"].item() == pytest.approx(2, rel=0.15)
    assert infer.Predictive(model, guide=guide, num_samples=2, parallel=True)()["theta"].shape == (2, 300, D)


def linked_rows():
    rng = np.random.default_rng(0)
    se, x = rng.uniform(0.3, 1.5, 300), rng.normal(size=300)
    return 3 * np.log(se) + 2 * x + rng.normal(0, np.hypot(se, 0.5)), se, x


@pytest.mark.parametrize("null", [None, "empirical"])
def test_a_conditional_prior_is_given_the_marginals_own_rows(null):
    y, se, x = linked_rows()
    post = eb.denoise(y, se=se, covariates=x, use_noise=True, prior="normal", null=null)
    rows = post.corrected(y, se=se) if null else {"y": y, "se": se}
    value = torch.tensor(rows.pop("y"))
    d = eb.pyro.marginal(post.prior, covariates=torch.tensor(x), dtype=torch.float64, **rows)
    np.testing.assert_allclose(d.log_prob(value), post.apply(y, se=se, covariates=x).log_density, atol=1e-9)


def test_noise_is_learned_only_if_the_prior_does_not_depend_on_it():
    (y, se, x), learned = linked_rows(), torch.tensor(1.0, requires_grad=True)
    free, tied = (
        eb.denoise(y, se=se, covariates=x, use_noise=use, prior="normal").prior for use in (False, True)
    )
    assert eb.pyro.marginal(free, se=learned, covariates=x).log_prob(y).requires_grad
    with pytest.raises(eb.InputError, match="se is being learned"):
        eb.pyro.marginal(tied, se=learned, covariates=x)


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (SPARSE.to_pyro, "eb.pyro.observe"),
        (shifted(WITH_NULL).to_pyro, "eb.pyro.observe"),
        (ProductPrior([ATOMS] * 20).to_pyro, "too many to enumerate"),
        (eb.ShiftedPrior(ATOMS, [0, 1e9], 1).to_pyro, "float64"),
        (
            lambda: eb.pyro.marginal(FACTORS, kernel="laplace", se=1).log_prob(torch.tensor(Y)),
            "needs normal or Student",
        ),
        (
            lambda: eb.pyro.marginal(eb.ShiftedPrior(RATE, 1, 2), kernel="poisson").log_prob(torch.ones(2)),
            "shifted along the whole line",
        ),
        (lambda: eb.pyro.marginal(shifted(SMOOTH), se=[1, 1]), "rows of shapes"),
        (lambda: eb.pyro.marginal(FACTORS).log_prob(Y), "needs se"),
        (lambda: eb.pyro.marginal(SPARSE, se=-1).log_prob(Y), "negative"),
    ],
)
def test_refusals(work, message):
    with pytest.raises(eb.InputError, match=message):
        work()
