"""`eb.testing` passes every built-in part, and catches each fault that it promises to."""

import numpy as np
import pytest
import torch
from torch import distributions
from torch.distributions import constraints

import empbayes as eb
from empbayes import registry

CASES = {
    "normal": {"theta": [-2, 1e4], "se": [1e-3, 30]},
    "student_t": {"theta": [0, 50], "se": [1, 0.01], "df": [1, 30]},
    "laplace": {"theta": [-1, 3], "se": 2},
    "poisson": {"theta": [0.05, 4, 3000], "exposure": [1, 0.5, 7]},
    "binomial": {"theta": [0.1, 0.5, 0.97], "trials": [3, 5000, 20]},
    "negative_binomial": {"theta": [0.3, 80], "dispersion": [0.1, 2]},
    "p_value": {"theta": [0, 1, 3]},
    "chi_square": {"theta": [0.01, 9], "df": [1, 40]},
    "normal_mean_variance": {
        "theta": [[0, 1], [5, 3]],
        "variance": 2,
        "count": 6,
        "y": [0.3, 4],
        "normalised": False,
    },
}
COUNTS = ["poisson", "binomial", "negative_binomial"]


@pytest.mark.parametrize("name", sorted(registry.parts("kernel")))
def test_every_built_in_kernel_passes(name):
    assert eb.testing.check_kernel(name, **CASES[name]) is None


@pytest.mark.parametrize("name", COUNTS)
def test_every_truncated_kernel_passes(name):
    assert eb.testing.check_kernel({"name": name, "truncated": True}, **CASES[name]) is None


@pytest.mark.parametrize("name", sorted(registry.parts("backend")))
def test_every_built_in_backend_passes(name):
    assert eb.testing.check_backend(registry.parts("backend")[name]) is None


@pytest.mark.parametrize(
    ("function", "support"),
    [
        (lambda theta: distributions.Gumbel(theta, 0.1), constraints.real),
        (lambda theta: distributions.Exponential(theta), constraints.positive),
        (lambda theta: distributions.Beta(5 * theta, 5 - 5 * theta), constraints.unit_interval),
        (lambda theta: distributions.Geometric(theta), constraints.unit_interval),
    ],
    ids=["gumbel", "exponential", "beta", "geometric"],
)
def test_torchs_distributions_pass(function, support):
    assert eb.testing.check_kernel(eb.Kernel.from_distribution(function, support=support), [0.3, 0.6]) is None


@pytest.mark.parametrize("name", ["poisson", "student_t"])
def test_independent_coordinates_pass(name):
    columns = {"se": 2, "df": 5} if name == "student_t" else {}
    assert eb.testing.check_kernel(name, theta=[[1, 7], [20, 3]], **columns) is None


def test_mass_is_found_far_from_theta_with_no_sample_method():
    class Counts(eb.Kernel):
        support, discrete = constraints.positive, True

        def log_prob(self, y, theta, years):
            return y * (theta * years).log() - theta * years - (y + 1).lgamma()

    class Shifted(eb.Kernel):
        def log_prob(self, y, theta, offset):
            return bell(y - offset, theta)

    assert eb.testing.check_kernel(Counts, theta=2, years=1e4) is None
    assert eb.testing.check_kernel(Shifted, theta=2, offset=1e5) is None


def bell(y, theta):
    return -((y - theta) ** 2) / 2 - np.log(2 * np.pi) / 2


def kernel(**members):
    return type("Faulty", (eb.Kernel,), {"log_prob": lambda _, y, theta: bell(y, theta), **members})


def fault(function):
    return kernel(log_prob=lambda _, y, theta: function(y, theta))


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (fault(lambda y, t: -((y - t) ** 2) / 2), "does not normalise.*integrates to 2.50"),
        (fault(lambda y, t: t.log() - t * y), "does not normalise.*refuse an impossible y"),
        (kernel(log_prob=lambda _, y, t: t.log() - t - (y + 1).lgamma(), discrete=True), "sums to 0.735"),
        (fault(lambda y, t: bell(y, t).sum(dim=1)), r"wrong shape: \(3,\) for 3 rows and 4 atoms"),
        (fault(lambda y, t: bell(y, t).float()), "float32"),
        (fault(lambda y, t: bell(y, t).detach().numpy()), "returned ndarray"),
        (fault(lambda y, t: bell(y, float(t))), "log_prob at theta=2.0 raised.*elementwise"),
        (fault(lambda y, t: bell(y, t) + (-t).log()), "log_prob is NaN at y=2.0, theta=2.0"),
        (fault(lambda y, t: bell(y, t.detach())), "no gradient"),
        (fault(lambda y, t: torch.where(t > 0, bell(y, t), (-t).sqrt())), "gradient of log_prob.* is NaN"),
        (kernel(derivatives=lambda _, y, t: (t - y, 0 * t - 1)), "first of derivatives disagrees"),
        (kernel(derivatives=lambda _, y, t: (y - t, 0 * t + 1)), "second.*it is 1, and log_prob gives -1"),
        (kernel(log_constant=lambda _, y: 0 * y + 1), "log_constant plus log_varying. disagrees"),
        (kernel(sample=lambda _, t, rng: rng.normal(t, 1.3)), "sample disagrees"),
        (kernel(sample=lambda _, t, rng: rng.normal()), r"sample gave shape \(\)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_kernel_is_told_what_is_wrong(faulty, message):
    with pytest.raises(AssertionError, match=message):
        eb.testing.check_kernel(faulty, theta=2)


def backend(base="newton", **members):
    return type("Faulty", (registry.parts("backend")[base],), members)


def unchecked(change):
    """A backend that reports the default solver's result, changed."""

    def fit(model, **rows):
        return change(eb.MixingModel.fit, model, rows)

    return backend(fit=fit)


def moved(fit, model, rows):
    model.atoms = registry.build("atoms", "adaptive")
    return fit(model, **rows)


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (
            backend(step=lambda *_: None),
            "stopped at a gap of .* after 0 steps, above its default_tol of 1e-06",
        ),
        (backend("vdm", default_tol=1e-7, default_max_iter=50), "after 50 steps, above its default_tol"),
        (backend(step=lambda *_: 1 / 0), 'claims objective ".*" on (free|fixed) atoms.*ZeroDivisionError'),
        (backend("vem", objectives=None), 'objective "l2" on fixed atoms'),
        (backend(objectives=("likelyhood",)), "takes no installed objective"),
        (backend(takes_free_atoms=False), "Set default_atoms"),
        (unchecked(moved), "moved the atoms"),
        (unchecked(lambda fit, model, rows: fit(model, **rows | {"bounds": None})), "outside the bounds"),
        (
            unchecked(lambda fit, model, rows: fit(model, **rows | {"bounds": (1, 2)})),
            "above the default solver",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_backend_is_told_what_is_wrong(faulty, message):
    with pytest.raises(AssertionError, match=message):
        eb.testing.check_backend(faulty)
