"""The Pyro distributions, as distributions."""

import pickle
import subprocess
import sys

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import integrate, stats

import empbayes as eb
from empbayes.priors.factor_mixture import FactorMixturePrior
from empbayes.priors.product import ProductPrior

COVS = [[[0.5, 0.2], [0.2, 0.3]], [[0.2, -0.1], [-0.1, 0.4]]]


def line(bounds=None, first=0.3, kernel=None):
    return eb.NormalMixturePrior([0.6, 0.4], [-0.5, 0.8], [first, 0.1], bounds, kernel)


def plane(bounds=None):
    return eb.NormalMixturePrior([0.3, 0.7], [[-1, 0], [1, 0.5]], COVS, bounds)


ATOMS = eb.DiscretePrior([2, -1, 0.5], [0.2, 0.5, 0.3])
PLANE_ATOMS = eb.DiscretePrior([[0, 1], [2, -1], [0, 3]], [0.3, 0.4, 0.3])
FACTORS = FactorMixturePrior([0.3, 0.7], [[-1, 0], [1, 0.5]], [[0.3, 0.2]] * 2, [[[0.8], [-0.5]], [[0], [0]]])
SPARSE = ProductPrior([line(first=0), ATOMS])
POSITIVE, UNIT = (0, None), (0, 1)
WHOLE = np.linspace(-9, 9, 301)
Y = torch.zeros(3)
COUNTS = np.arange(200.0)


def marginal(prior, **options):
    return lambda **where: eb.pyro.marginal(prior, **options, **where)


# Each distribution, with a grid for each coordinate that holds its mass; None for its atoms.
CASES = {
    "atoms": (ATOMS.to_pyro, None),
    "atoms in a plane": (PLANE_ATOMS.to_pyro, None),
    "only points": (eb.NormalMixturePrior([1, 3], [0, 1], [0, 0], POSITIVE).to_pyro, None),
    "smooth": (line().to_pyro, [WHOLE]),
    "rate": (line(POSITIVE).to_pyro, [np.geomspace(1e-3, 50, 2000)]),
    "negative": (line((None, 0)).to_pyro, [-np.geomspace(50, 1e-3, 2000)]),
    "interval": (line((1, 3)).to_pyro, [np.linspace(1, 3, 2000)]),
    "plane": (plane().to_pyro, [WHOLE, WHOLE]),
    "half plane": (plane(([None, 0], None)).to_pyro, [WHOLE, np.geomspace(1e-2, 60, 600)]),
    "factors": (FACTORS.to_pyro, [WHOLE, WHOLE]),
    "product": (ProductPrior([line(), eb.NormalMixturePrior([1], [1], [2])]).to_pyro, [WHOLE, WHOLE]),
    "product with a rate": (
        ProductPrior([line(), line(POSITIVE)]).to_pyro,
        [WHOLE, np.geomspace(1e-2, 60, 600)],
    ),
    "product of atoms": (ProductPrior([ATOMS, ATOMS]).to_pyro, None),
    "shifted": (eb.ShiftedPrior(line(), 1, 1.5).to_pyro, [WHOLE]),
    "shifted interval": (eb.ShiftedPrior(line(UNIT), 1, 2).to_pyro, [np.linspace(1, 3, 2000)]),
    "shifted factors": (eb.ShiftedPrior(FACTORS, [1, -1], [0.7, 1.5]).to_pyro, [WHOLE, WHOLE]),
    "shifted atoms": (eb.ShiftedPrior(ATOMS, 0.1, 0.3).to_pyro, None),
    "shifted atoms in a plane": (eb.ShiftedPrior(PLANE_ATOMS, [1, -1], [0.7, 1.5]).to_pyro, None),
    "marginal of factors": (marginal(FACTORS, cov=COVS[0], shift=[1, -1]), [WHOLE, WHOLE]),
    "marginal of a product": (marginal(SPARSE, se=[0.5, 0.7], shift=[1, -1]), [WHOLE, WHOLE]),
    "marginal, shifted": (marginal(eb.ShiftedPrior(line(first=0), 1, 1.5), se=0.7, shift=-2), [WHOLE]),
    "marginal of atoms": (marginal(ATOMS, se=0.7, shift=0.5), [WHOLE]),
    "marginal with a null": (marginal(line(first=0), se=0.7), [WHOLE]),
    "marginal in a plane": (marginal(plane(), cov=COVS[0], shift=[1, -1]), [WHOLE, WHOLE]),
    "marginal of t": (marginal(line(first=0), kernel="student_t", se=0.3, df=9, shift=1), [WHOLE]),
    "marginal of counts": (marginal(line(POSITIVE, 0), kernel="poisson", exposure=2, shift=0.4), [COUNTS]),
    "marginal of successes": (marginal(line(UNIT), kernel="binomial", trials=9, shift=-1), [COUNTS[:10]]),
}


@pytest.fixture(autouse=True)
def _seeded():
    pyro.set_rng_seed(0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("case", CASES)
def test_every_distribution(case, dtype):
    make, grids = CASES[case]
    d = pickle.loads(pickle.dumps(make(dtype=dtype)))
    event, summed = tuple(d.event_shape), case.startswith("marginal")

    wide = d.expand((4, 3))
    draws = wide.sample((2,))
    assert (d.batch_shape, d.sample().shape, draws.shape) == ((), event, (2, 4, 3, *event))
    assert d.log_prob(draws).shape == wide.log_prob(draws).shape == (2, 4, 3)
    assert wide.log_prob(draws[0, 0, 0]).shape == (4, 3)
    assert draws.dtype == wide.log_prob(draws).dtype == dtype
    assert wide.support.check(draws).all()
    with pyro.plate("rows", 5):
        assert pyro.sample("x", d).shape == (5, *event)

    if grids is None:
        values, volumes = d.enumerate_support(), 1.0
        assert wide.enumerate_support(expand=False).shape == (len(values), 1, 1, *event)
        assert wide.enumerate_support().shape == (len(values), 4, 3, *event)
    else:
        values = torch.tensor(np.stack(np.meshgrid(*grids), -1).reshape(-1, *event), dtype=dtype)
        volumes = np.prod(np.meshgrid(*map(np.gradient, grids)), axis=0).ravel()
    masses = d.log_prob(values).double().exp().numpy() * volumes
    assert masses.sum() == pytest.approx(1, abs=1e-4)

    mean = masses @ values.numpy()
    variance = masses @ (values.numpy() - mean) ** 2
    many = d.sample((40_000,)).double().numpy()
    assert (abs(many.mean(0) - mean) < 4 * many.std(0) / 200).all()
    assert (abs(many.var(0) - variance) < 4 * ((many - mean) ** 2).std(0) / 200).all()
    if not summed:
        assert wide.mean.shape == wide.variance.shape == (4, 3, *event)
        np.testing.assert_allclose(d.mean, mean, rtol=1e-3, atol=1e-5)
        np.testing.assert_allclose(d.variance, variance, rtol=1e-3)
    if not summed and not event:
        below = masses.cumsum() - (0 if grids is None else masses / 2)
        np.testing.assert_allclose(d.cdf(values), below, atol=1e-3)

    if not d.support.is_discrete:
        at = draws[0, 0].clone().requires_grad_()
        exact = make(dtype=torch.float64).log_prob
        assert torch.autograd.gradcheck(exact, at.detach().double().requires_grad_())
        found, expected = (torch.autograd.grad(f(at).sum(), at)[0] for f in (d.log_prob, exact))
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("prior", "kernel", "y", "columns"),
    [
        (line(first=0), "normal", [0.1, 2], {"se": [0.5, 1], "shift": [0.3, -1]}),
        (line(POSITIVE), "normal", [0.1, 2], {"se": [0.5, 0.01], "shift": [0.3, -1]}),
        (plane(), "normal", [[0.1, 2]], {"se": [0.5, 1], "shift": [0.3, -1]}),
        (line(first=0), "student_t", [0.1, 2], {"se": [0.5, 0.01], "df": 5, "shift": [0.3, -1]}),
        (FACTORS, "normal", [[0.1, 2], [1, 0]], {"se": [0.5, 1], "shift": [0.3, -1]}),
        (FACTORS, "normal", [[0.1, 2], [1, 0]], {"se": [[0.5, 1], [2, np.inf]]}),
        (SPARSE, "normal", [[0.1, 2], [1, 0]], {"se": [0.5, 1], "shift": [0.3, -1]}),
        (eb.ShiftedPrior(FACTORS, [1, 0], [2, 3]), "normal", [[0.1, 2], [1, 0]], {"se": 0.5, "shift": 1}),
        (ATOMS, "laplace", [0.1, 2], {"se": [0.5, 1], "shift": [0.3, -1]}),
        (line(POSITIVE, 0), "poisson", [0, 900], {"exposure": [1, 500], "shift": [0.3, -1]}),
        (line(POSITIVE), "negative_binomial", [0, 9], {"dispersion": 0.4, "shift": 0.2}),
    ],
)
def test_the_marginal_is_differentiable_in_its_noise_and_shift(prior, kernel, y, columns):
    def log_prob(*values):
        d = eb.pyro.marginal(prior, kernel=kernel, **dict(zip(columns, values, strict=True)))
        return d.log_prob(torch.tensor(y, dtype=torch.float64))

    inputs = [torch.tensor(v, dtype=torch.float64, requires_grad=True) for v in columns.values()]
    assert torch.autograd.gradcheck(log_prob, inputs, atol=1e-4)


@pytest.mark.parametrize("se", [1e-4, 0.3, 10])
@pytest.mark.parametrize(
    ("kernel", "noise", "columns", "tolerance"),
    [("student_t", stats.t(3), {"df": 3}, 1e-5), ("laplace", stats.laplace(0, 0.5**0.5), {}, 1e-5)],
)
def test_quadrature_is_accurate_for_precise_and_vague_rows(kernel, noise, columns, tolerance, se):
    def exact(y):
        def integrand(t):
            prior = 0.6 * stats.norm.pdf(t, -0.5, 0.3**0.5) + 0.4 * stats.norm.pdf(t, 0.8, 0.1**0.5)
            return prior * noise.pdf((y - t) / se) / se

        breaks = [b for b in y + se * np.array([-300, -30, -3, 0, 3, 30, 300]) if abs(b) < 8]
        return np.log(integrate.quad(integrand, -8, 8, points=breaks, epsabs=0, epsrel=1e-7)[0])

    y = torch.tensor([-1.0, 4.0], dtype=torch.float64)
    found = eb.pyro.marginal(line(), kernel=kernel, se=se, dtype=y.dtype, **columns).log_prob(y)
    np.testing.assert_allclose(found, [exact(v) for v in y.tolist()], atol=tolerance)


def test_a_shift_moves_the_log_rate_of_a_prior_with_bounds():
    y, prior = torch.tensor([0.0, 4, 15]).double(), line((1, 3))
    shifted = eb.pyro.marginal(prior, kernel="poisson", shift=torch.tensor(0.9).double())
    theta = np.linspace(1, 3, 4001)
    density = prior.to_pyro(torch.float64).log_prob(torch.tensor(theta)).exp().numpy()
    expected = np.trapezoid(density * stats.poisson.pmf(y[:, None], theta * np.exp(0.9)), theta)
    np.testing.assert_allclose(shifted.log_prob(y), np.log(expected), atol=1e-4)


def fitted_rows():
    rng = np.random.default_rng(0)
    y, se, counts = rng.normal(0, 2, (60, 2)), rng.uniform(0.5, 1, (60, 2)), rng.integers(0, 9, (60, 2))
    partly = np.where(np.arange(120).reshape(60, 2) % 7 == 0, np.inf, se)
    return {
        "normal": (y[:, 0], {"se": se[:, 0]}),
        "cov": (y, {"cov": se[:, :1, None] * COVS[0]}),
        "corr": (y, {"se": se, "corr": [[1, 0.5], [0.5, 1]]}),
        "unseen": (y, {"se": partly}),
        "student_t": (y[:, 0], {"kernel": "student_t", "se": se[:, 0], "df": 4}),
        "poisson": (counts[:, 0], {"kernel": "poisson"}),
        "binomial": (counts[:, 0], {"kernel": "binomial", "trials": 8}),
        "two counts": (counts, {"kernel": "poisson", "exposure": se}),
        "mean and variance": (y[:, 0], {"kernel": "normal_mean_variance", "variance": se[:, 0], "count": 5}),
        "own": (y[:, 0], {"kernel": lambda theta, scale: dist.Gumbel(theta, scale), "scale": se[:, 0]}),
    }


@pytest.mark.parametrize("case", fitted_rows())
def test_the_marginal_sums_to_the_fits_log_likelihood(case):
    y, options = fitted_rows()[case]
    fit = eb.fit(y, **options)
    columns = {name: values for name, values in options.items() if name != "kernel"}
    found = eb.pyro.marginal(fit.prior, dtype=torch.float64, **columns).log_prob(torch.tensor(y))
    assert found.sum().item() == pytest.approx(fit.log_likelihood, rel=1e-10)


def test_quadrature_in_a_plane_matches_the_closed_form():
    y, se = torch.tensor([[0.5, 1], [-3, 2]]).double(), torch.tensor([[1, 0.5], [1e-3, 2]]).double()
    found = eb.pyro.marginal(plane(), kernel=["normal", "normal"], se=se).log_prob(y)
    torch.testing.assert_close(found, eb.pyro.marginal(plane(), se=se).log_prob(y), rtol=0, atol=1e-3)


def test_a_learned_prior_keeps_its_faint_wide_components_in_float32():
    prior = eb.denoise(np.random.default_rng(0).normal(0, 2, 200), se=1, prior="smooth").prior
    at = torch.tensor([0.0, 30, 1e4, 1e7]).repeat(2000)
    for make in (prior.to_pyro, marginal(prior, se=1)):
        exact = make(dtype=torch.float64).log_prob(at[:4].double())
        assert exact.min() > -200
        torch.testing.assert_close(make().log_prob(at)[:4], exact.float())


def test_atoms_that_the_cast_makes_equal_are_merged():
    d = eb.DiscretePrior([1, 1 + 1e-12, 2], [1, 1, 2]).to_pyro()
    assert d.enumerate_support().tolist() == [1, 2]
    assert d.log_prob(d.enumerate_support()).exp().tolist() == [0.5, 0.5]


def test_the_default_dtype_and_a_device_are_followed():
    torch.set_default_dtype(torch.float64)
    try:
        assert line().to_pyro().sample().dtype == ATOMS.to_pyro().sample().dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert line().to_pyro(device="meta").sample().is_meta


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (line(first=0).to_pyro, "eb.pyro.observe"),
        (lambda: eb.pyro.marginal(ATOMS, sd=1), 'No argument named "sd"'),
        (lambda: eb.pyro.marginal(ATOMS).log_prob(torch.zeros(2)), "needs se"),
        (lambda: eb.pyro.marginal(ATOMS, se=-1).log_prob(torch.zeros(2)), "negative"),
        (lambda: eb.pyro.marginal(ATOMS, se=-torch.ones(3, requires_grad=True)).log_prob(Y), "negative"),
        (lambda: eb.pyro.marginal(ATOMS, se=0).log_prob(torch.zeros(2)), "no error"),
        (lambda: eb.pyro.marginal(ATOMS, se=1).log_prob(torch.tensor(np.nan)), "missing"),
        (lambda: eb.pyro.marginal(ATOMS, se=[1, 1, 1]).log_prob(torch.zeros(2)), "does not fit"),
        (lambda: eb.pyro.marginal(PLANE_ATOMS, se=[1, 1, 1]), "must end in"),
        (lambda: eb.pyro.marginal(line(), kernel="poisson"), "outside the kernel's support"),
    ],
)
def test_refusals(work, message):
    with pytest.raises(eb.InputError, match=message):
        work()


def test_pyro_is_imported_only_when_it_is_used():
    code = """import sys, empbayes as eb
prior = eb.denoise([0, 1, 5], se=1, prior="smooth").prior
assert "pyro" not in sys.modules
prior.to_pyro()
assert "pyro" in sys.modules"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_marginal_of_counts_is_the_same_in_blocks(monkeypatch):
    y, exposure = torch.arange(50.0).double() % 9, torch.linspace(0.5, 3, 50).double()

    def slopes():
        shift = torch.linspace(-1, 1, 50).double().requires_grad_()
        marginal = eb.pyro.marginal(line((0, None)), kernel="poisson", exposure=exposure, shift=shift)
        assert marginal.sample_theta(y).shape == y.shape
        return (values := marginal.log_prob(y)), torch.autograd.grad(values.sum(), shift)[0]

    whole = slopes()
    monkeypatch.setattr("empbayes.pyro.marginal_distribution.BLOCK_NUMBERS", 2000)
    torch.testing.assert_close(slopes(), whole)
