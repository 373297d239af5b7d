"""No tensor strays from the chosen device: on a pretended one everywhere, and on CUDA where there is one."""

import itertools

import numpy as np
import pytest
import torch

import empbayes as eb
from empbayes import registry
from empbayes._base.threads import single_threaded_libraries
from pretend_device import DEVICE, HOST, PretendDevice, Stray

ROWS = 60
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def normal(*shape):
    rng = np.random.default_rng(0)
    se = rng.uniform(0.7, 1.4, (ROWS, *shape))
    theta = rng.choice([0.0, 0.0, 4.0], (ROWS, *[1] * len(shape)))
    return {"y": theta + se * rng.normal(size=se.shape), "se": se}


class Logistic(eb.Kernel):
    def log_prob(self, y, theta, scale):
        z = (y - theta) / scale
        return -z - 2 * torch.nn.functional.softplus(-z) - scale.log()


Y, SE = normal().values()
COUNTS = np.random.default_rng(1).poisson(np.tile([1, 6], ROWS // 2))
GAPS = np.where(np.arange(ROWS) < 2, np.nan, Y)
CORR = np.array([[1, 0.5], [0.5, 1]])
KERNELS = {
    "normal": normal(),
    "student_t": {"y": Y, "se": SE, "df": 5},
    "laplace": {"y": Y, "se": SE},
    "poisson": {"y": COUNTS, "exposure": SE},
    "binomial": {"y": COUNTS, "trials": 20},
    "negative_binomial": {"y": COUNTS, "dispersion": 0.2},
    "p_value": {"y": 1 / (1 + Y**4)},
    "chi_square": {"y": Y**2 + 0.1, "df": 5},
    "normal_mean_variance": {"y": Y, "variance": SE**2, "count": 5},
}
CASES = {name: {"kernel": name, **rows} for name, rows in KERNELS.items()} | {
    "own class": {"kernel": Logistic, "y": Y, "scale": SE},
    "own distribution": {"kernel": lambda theta, s: torch.distributions.Gumbel(theta, s), "y": Y, "s": SE},
    "independent": {"kernel": ["normal", "poisson"], "y": np.column_stack([GAPS, COUNTS]), "se": 1.0},
    "correlated": {**normal(2), "corr": CORR},
    "missing": {"y": np.where(np.eye(ROWS, 2) == 1, np.nan, normal(2)["y"]), "se": 1.0},
    "bounded": {**normal(), "bounds": (0, 5)},
}
SIDE_INFORMATION = {
    "location": {**normal(), "covariates": Y.round()},
    "estimated errors": {**normal(), "df": 8, "covariates": Y.round()},
    "bounded": {**normal(), "bounds": (-3, None), "null": None, "covariates": Y.round()},
    "counts": {"kernel": "poisson", "y": COUNTS, "covariates": np.arange(ROWS) % 2},
}
SOLVERS = [
    (backend, atoms, objective)
    for backend, atoms, objective in itertools.product(
        *map(registry.parts, ("backend", "atoms", "objective"))
    )
    if registry.parts("backend")[backend].takes(objective, registry.parts("atoms")[atoms].free)
    and (backend == "newton" or atoms in ("adaptive", "grid"))
]


@pytest.fixture(params=["pretended", pytest.param("cuda", marks=NO_GPU)])
def check(request):
    """Run `work(device)`, which returns figures. On a GPU they must be close to the CPU's."""

    def pretended(work, partly_on_host=False):
        with single_threaded_libraries(1), PretendDevice() as mode:
            figures = work(DEVICE)
        assert all(np.isfinite(values).all() for values in figures)
        assert mode.work[DEVICE] > (0 if partly_on_host else 10 * mode.work[HOST]), "it stayed on the host"

    def real(work, partly_on_host=False):
        for found, expected in zip(work("cuda"), work("cpu"), strict=True):
            np.testing.assert_allclose(found, expected, rtol=0.05, atol=0.05)

    return pretended if request.param == "pretended" else real


def fitting(**arguments):
    def work(device):
        fit = eb.fit(**arguments, max_iter=3, device=device)
        return fit.log_likelihood, fit.posterior_mean(), fit.log_density()

    return work


def denoising(**arguments):
    def work(device):
        post = eb.denoise(**arguments, device=device)
        assert np.isfinite(post.sample(3)).all()
        signs = [post.lfsr] if post.has_null else []
        return post.mean, post.cov, post.log_density, *post.interval(), post.prob(above=0.5), *signs

    return work


@pytest.mark.parametrize(("backend", "atoms", "objective"), SOLVERS)
def test_every_backend(check, backend, atoms, objective):
    atoms = {"name": atoms, "size": 20} if atoms == "grid" else atoms
    check(fitting(**normal(), backend=backend, atoms=atoms, objective=objective))


@pytest.mark.parametrize("shape", [(12_000,), (12_000, 2)])
def test_many_rows_in_bins_and_distant_blocks(check, shape):
    rng = np.random.default_rng(2)
    se = rng.uniform(0.9, 1.1, shape)
    check(fitting(y=rng.choice([0, 40], shape) + se * rng.normal(size=shape), se=se))


@pytest.mark.parametrize("name", SIDE_INFORMATION)
def test_side_information(check, name):
    assert isinstance(eb.denoise(**SIDE_INFORMATION[name]).prior, eb.ConditionalPrior)
    check(denoising(**SIDE_INFORMATION[name]), partly_on_host=True)


@pytest.mark.parametrize("kernel", ["normal", "poisson"])
def test_long_tables(check, kernel):
    rows = {"y": COUNTS, "x": SE, "g": np.arange(ROWS) % 12}
    check(denoising(y="y ~ x + (1 | g)", data=rows, kernel=kernel, prior="normal"), partly_on_host=True)
    check(fitting(y="y ~ x + (1 | g)", data=rows, kernel=kernel), partly_on_host=True)


def test_sums_through_a_field(check, monkeypatch):
    monkeypatch.setattr("empbayes.solver.partition.FEWEST_FOR_CLASSES", 0)
    monkeypatch.setattr("empbayes.solver.block_passes.FEWEST_FOR_TRANSFORM", 1)
    monkeypatch.setattr("empbayes_plugins.kernels.normal.gauss_transform.NODES_PER_ROW", 1000)
    rng = np.random.default_rng(2)
    se = rng.uniform(0.9, 1.1, (5000, 2))
    se[:5] = 0.2
    check(fitting(y=rng.uniform(0, 15, se.shape) + se * rng.normal(size=se.shape), se=se))


def test_six_digit_slopes(check):
    rng = np.random.default_rng(2)
    check(fitting(y=rng.normal(size=(100, 3)), se=rng.uniform(0.9, 1.1, (100, 3)), tol=1e-4))


def test_many_rows_under_a_kernel_of_ones_own(check):
    rng = np.random.default_rng(3)
    y = rng.choice([0, 400], 9000) + rng.logistic(size=9000)
    check(fitting(y=y, kernel=Logistic, scale=rng.uniform(0.9, 1.1, 9000), atoms=np.array([0.0, 1, 400])))


def test_l2_by_fourier_transform(check):
    check(
        fitting(y=Y, se=1, objective="l2", backend="cvxpy", atoms={"name": "grid", "size": 20}),
        partly_on_host=True,
    )


def test_every_built_in_kernel_has_a_case():
    parts = registry.parts("kernel")
    assert {name for name in parts if parts[name].__module__.startswith("empbayes_plugins")} == set(KERNELS)


@pytest.mark.parametrize("case", CASES)
def test_fits_under_every_kernel(check, case):
    check(fitting(**CASES[case]))


@pytest.mark.parametrize("case", ["student_t", "laplace", "poisson", "own class", "correlated"])
def test_l2_under_other_noise(check, case):
    check(fitting(**CASES[case], objective="l2"))


@pytest.mark.parametrize("case", CASES)
def test_posteriors_under_every_kernel(check, case):
    check(denoising(**CASES[case], prior="smooth"))


@pytest.mark.parametrize("prior", registry.parts("prior"))
def test_every_prior_family(check, prior):
    check(denoising(**(normal() if prior == "unimodal" else normal(2)), prior=prior, null=None))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"df": 4},
        {"covariates": Y + SE * 3, "use_noise": True},
        {"null": "empirical", "weights": np.full(ROWS, 5)},
    ],
    ids=["plain", "estimated errors", "side information", "empirical null"],
)
def test_the_default_prior(check, options):
    check(denoising(**normal(), **options))


@pytest.mark.parametrize("prior", ["product", "factors", "clusters", "patterns"])
def test_structured_priors_under_correlated_and_missing_values(check, prior):
    check(denoising(**CASES["missing"], corr=CORR, prior=prior, null=None))


def test_sign_figures_of_a_vector(check):
    check(denoising(**normal(2), prior="normal"))


@pytest.mark.parametrize(
    "noise", [{"df": 9}, {"corr": "estimate"}, {"projection": np.eye(2, 3) + 0.5}], ids=[*"dcp"]
)
def test_patterns_under_each_kind_of_noise(check, noise):
    check(denoising(**normal(2), prior="patterns", **noise))


def test_errors_computed_from_counts(check):
    check(denoising(y=COUNTS / SE, se=np.sqrt(COUNTS) / SE, prior="smooth"))


def test_figures_that_are_built_on_others(check):
    def work(device):
        post = eb.denoise(**normal(), prior="normal", device=device)
        given = post.prior.posterior(Y, se=SE, device=device)
        new = post.apply(Y[:2], se=1).transform(np.abs)  # the user's function takes arrays
        return post.lfdr_bound, post.expected_rank(20), given.mean, new.mean, new.lfsr

    check(work, partly_on_host=True)


@pytest.mark.parametrize(
    "stray",
    [
        lambda z: z * torch.ones(1, dtype=z.dtype),
        lambda z: z + torch.zeros(z.shape),
        lambda z: z + 0 * float(z.detach().numpy().sum()),
        lambda z: z + 0 * float(np.sum(np.asarray(z.detach()))),
        lambda z: z + torch.zeros(2)[(z > 0).long()].to(z),
    ],
    ids=["constant", "same shape", "numpy", "asarray", "index"],
)
def test_a_straying_kernel_is_caught(stray):
    class Straying(eb.Kernel):
        def log_prob(self, y, theta):
            return -(stray(y - theta) ** 2) / 2

    eb.fit(Y, kernel=Straying, max_iter=0)
    with PretendDevice(), pytest.raises(Stray):
        eb.fit(Y, kernel=Straying, max_iter=0, device=DEVICE)


def test_an_unusable_device_is_refused():
    for call in (eb.fit, eb.denoise):
        with pytest.raises(eb.InputError, match="device 'cuda:99' cannot be used"):
            call(Y, se=1, device="cuda:99")


@pytest.mark.parametrize("columns", [{}, {"df": 5}, {"kernel": "laplace"}])
def test_another_default_device_changes_nothing(columns):
    expected = eb.denoise(Y, se=SE, **columns)
    with torch.device("meta"):
        post = eb.denoise(Y, se=SE, **columns)
        summary, frame = str(post), post.to_frame()
    assert summary == str(expected)
    assert frame.equals(expected.to_frame())
