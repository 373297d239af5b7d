"""`check_kernel` on kernels with a design matrix, with zeros in their density, or with forms on the line."""

import numpy as np
import pytest
import torch
from torch import distributions
from torch.distributions import constraints

import empbayes as eb
from empbayes import registry

X = np.random.default_rng(0).normal(size=(6, 3, 2))
Y = X @ [1, -0.5] + np.random.default_rng(1).normal(size=(6, 3))
THETA = [[1, -0.5], [0, 1]]


class Regression(eb.Kernel):
    shape, constant = (2,), np.log(2 * np.pi) / 2

    def log_prob(self, y, theta, x):
        return (-((y - (x * theta[..., None, :]).sum(-1)) ** 2) / 2 - self.constant).sum(-1)


class Sampled(Regression):
    sd = 1

    def sample(self, theta, rng, x):
        return rng.normal((x * theta[:, None]).sum(-1), self.sd)


class Window(eb.Kernel):
    """Uniform just above theta. Autograd sees no theta in it."""

    height, reach = 0.5, 2

    def log_prob(self, y, theta):
        return (((y > theta + 3) & (y < theta + 5)).double() * self.height).log()


class SampledWindow(Window):
    def sample(self, theta, rng):
        return rng.uniform(theta + 3, theta + 3 + self.reach)


class Delay(eb.Kernel):
    def log_prob(self, y, theta):
        return torch.where(y > theta, theta - y, -torch.inf)


def changed(base, **members):
    return type("Faulty", (base,), members)


def of(function, support=constraints.real, shape=None):
    return eb.Kernel.from_distribution(function, support, shape)


def line(theta, x):
    return theta[..., :1] + theta[..., 1:] * x


VALID = {
    "a design for each theta": (Sampled, {"theta": THETA, "x": X[:2]}),
    "one design": (Sampled, {"theta": THETA, "x": X[:1]}),
    "a design for each row": (Regression, {"theta": THETA[0], "x": X, "y": Y}),
    "counts": (
        of(lambda t, x: distributions.Poisson(line(t, x).exp()), shape=(2,)),
        {"theta": THETA, "x": X[:2, :, 0]},
    ),
    "a design and a jump": (
        of(lambda t, x: distributions.Uniform(line(t, x) - 1, line(t, x) + 1), shape=(2,)),
        {"theta": THETA, "x": X[:2, :, 0]},
    ),
    "dependent counts": (
        of(lambda t: distributions.Multinomial(9, logits=torch.nn.functional.pad(t, (0, 1))), shape=(2,)),
        {"theta": THETA},
    ),
    "correlated": (
        of(lambda t, cov: distributions.MultivariateNormal(t, cov)),
        {"theta": THETA, "cov": [[[1, 0.5], [0.5, 2]]]},
    ),
    "mixed": (["poisson", "normal"], {"theta": [[3, 1]], "se": 1}),
    "window": (Window, {"theta": [0, 10]}),
    "sampled window": (SampledWindow, {"theta": [0, 10]}),
    "delay": (Delay, {"theta": [1, 30]}),
    "rows that some theta rule out": (Delay, {"theta": [1, 3, 30], "y": [2, 4, 5]}),
    "uniform": (of(lambda t: distributions.Uniform(0 * t, t), constraints.positive), {"theta": [1, 4]}),
    "pareto": (of(lambda t: distributions.Pareto(t, 3.0), constraints.positive), {"theta": [1, 4]}),
}


@pytest.mark.parametrize("name", VALID)
def test_a_valid_kernel_passes(name):
    kernel, arguments = VALID[name]
    assert eb.testing.check_kernel(kernel, **arguments) is None


@pytest.mark.parametrize(
    ("faulty", "arguments", "message"),
    [
        # Without its constant, each of three normal densities integrates to the root of 2 pi.
        (changed(Regression, constant=0), {"theta": THETA, "x": X, "y": Y}, r"integrates to 15\.7[45]"),
        (changed(Sampled, constant=0), {"theta": THETA, "x": X[:2]}, r"integrates to 15\.7[45]"),
        (changed(Sampled, sd=1.3), {"theta": THETA, "x": X[:2]}, "sample disagrees"),
        (changed(Window, height=0.7), {"theta": 0}, r"integrates to 1\.(4|399)"),
        (changed(SampledWindow, reach=2.5), {"theta": 0}, "sample disagrees"),
        (changed(SampledWindow, reach=1.5), {"theta": 0}, "sample disagrees"),
        (changed(Window, height=0), {"theta": 0}, "is zero at every y tried"),
        (Regression, {"theta": THETA, "x": X, "y": Y[:, :2]}, "log_prob at .* raised"),
    ],
)
def test_a_faulty_kernel_is_caught(faulty, arguments, message):
    with pytest.raises(AssertionError, match=message):
        eb.testing.check_kernel(faulty, **arguments)


def test_a_column_of_the_wrong_length_is_refused():
    with pytest.raises(eb.InputError, match=r"x has shape \(6, 3, 2\)"):
        eb.testing.check_kernel(Sampled, THETA, x=X)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"on_line": lambda _, y, u, exposure=1: y * u}, "on_line.* disagrees"),
        ({"line_derivatives": lambda _, y, u, exposure=1: (y + u.exp(), -u.exp())}, "first of line_deriv"),
        ({"line_derivatives": lambda _, y, u, exposure=1: (y - u.exp(), u.exp())}, "second of line_deriv"),
    ],
)
def test_wrong_forms_on_the_line_are_caught(members, message):
    with pytest.raises(AssertionError, match=message):
        eb.testing.check_kernel(changed(registry.parts("kernel")["poisson"], **members), theta=3)
