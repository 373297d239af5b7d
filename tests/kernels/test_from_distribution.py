"""Kernels from distributions over rows of counts, and from others whose support is not an interval."""

import numpy as np
import pytest
import torch
from scipy import special, stats
from torch import distributions
from torch.distributions import constraints

import empbayes as eb

Y = np.array([[0, 3, 2], [7, 0, 0], [2, 2, 8], [0, 0, 4], [5, 1, 0], [1, 1, 1], [9, 2, 1], [1, 6, 2]], float)
TOTALS = Y.sum(axis=1)


def padded(theta):
    return torch.nn.functional.pad(theta, (0, 1))


def broken_stick(theta):
    first, second = theta.unbind(-1)
    return torch.stack([first, (1 - first) * second, (1 - first) * (1 - second)], dim=-1)


def chances(logits):
    return special.softmax(np.pad(logits, ((0, 0), (0, 1))), axis=1)


def multinomial(logits):
    return np.array([stats.multinomial.pmf(Y, TOTALS, p) for p in chances(logits)]).T


def of(function, support=constraints.real):
    return eb.Kernel.from_distribution(function, support, (2,))


def log_prob(function, y, theta):
    y, theta = (torch.tensor(values, dtype=torch.float64) for values in (y, theta))
    return of(function).log_prob(y[:, None], theta[None]).numpy()


LOGITS = of(lambda theta: distributions.Multinomial(logits=padded(theta)))


@pytest.mark.parametrize("options", [{}, {"total_count": 5}, {"total_count": 12, "validate_args": True}])
def test_a_multinomial_row_has_its_own_total(options):
    theta = [[0.5, -1], [2, 0]]
    found = log_prob(lambda t: distributions.Multinomial(logits=padded(t), **options), Y, theta)
    assert found == pytest.approx(np.log(multinomial(theta)))


def test_a_mixture_of_multinomials_does_too():
    def mixture(theta):
        parts = distributions.Multinomial(logits=padded(torch.stack([theta, -theta], dim=-2)))
        return distributions.MixtureSameFamily(distributions.Categorical(logits=0 * theta), parts)

    expected = np.log(multinomial([[0.5, -1], [-0.5, 1]]).mean(axis=1))
    assert log_prob(mixture, Y, [[0.5, -1]])[:, 0] == pytest.approx(expected)


def test_rows_that_are_not_counts_are_impossible():
    assert (log_prob(LOGITS.function, [[-1, 2, 2], [0.5, 2, 2]], [[0, 0]]) == -np.inf).all()


def test_a_column_of_totals_is_told_what_to_do():
    kernel = of(lambda theta, total: distributions.Multinomial(total, logits=padded(theta)))
    with pytest.raises(eb.InputError, match="Leave that argument out"):
        eb.fit(Y, kernel=kernel, total=TOTALS)


def test_logits_and_chances_reach_the_same_optimum_with_zero_counts():
    fit = eb.fit(Y, kernel=LOGITS)
    marginal = multinomial(fit.prior.atoms) @ fit.prior.weights
    grid = np.stack(np.meshgrid(*[np.linspace(-15, 15, 31)] * 2), axis=-1).reshape(-1, 2)
    assert (multinomial(grid) / marginal[:, None]).mean(axis=0).max() < 1 + 1e-4
    sticks = of(lambda theta: distributions.Multinomial(probs=broken_stick(theta)), constraints.unit_interval)
    assert eb.fit(Y, kernel=sticks).log_density(Y) == pytest.approx(np.log(marginal), abs=0.01)


def test_denoising_rows_with_zero_counts_follows_bayes_rule():
    rng = np.random.default_rng(0)
    y = rng.multinomial(rng.integers(3, 12, 150), chances([[1, -0.5]])[0])
    posterior = eb.denoise(y, kernel=LOGITS)
    prior, grid = posterior.prior, np.stack(np.meshgrid(*[np.linspace(-6, 6, 121)] * 2), -1).reshape(-1, 2)
    densities = [
        stats.multivariate_normal.pdf(grid, *pair) for pair in zip(prior.means, prior.covs, strict=True)
    ]
    joint = np.exp(y @ np.log(chances(grid)).T) * (prior.weights @ densities)
    assert (y == 0).any()
    assert posterior.mean == pytest.approx(joint @ grid / joint.sum(axis=1, keepdims=True), abs=0.03)


def test_a_dirichlet_multinomial_fits_though_its_concentration_underflows_far_out():
    family = pytest.importorskip("pyro.distributions").DirichletMultinomial
    fit = eb.fit(Y, kernel=of(lambda theta: family(20 * padded(theta).softmax(-1))))
    each = [stats.dirichlet_multinomial.pmf(Y, 20 * p, TOTALS) for p in chances(fit.prior.atoms)]
    assert fit.log_density(Y) == pytest.approx(np.log(fit.prior.weights @ each))


def test_a_scale_that_underflows_leaves_a_large_location_alone():
    found = log_prob(lambda t: distributions.Normal(t[..., 0], t[..., 1].exp()), [1e4], [[1e4, 0], [0, -1e3]])
    assert found[0, 0] == pytest.approx(stats.norm.logpdf(0))


def test_a_parameter_that_is_really_out_of_range_is_still_refused():
    with pytest.raises(eb.InputError, match="refused its parameters"):
        log_prob(lambda theta: distributions.Exponential(1000 - theta), [1.0], [2000.0])


def test_a_support_that_moves_with_a_vector_theta():
    def box(theta):
        return distributions.Independent(distributions.Uniform(theta, theta + 2), 1)

    found = np.exp(log_prob(box, [[1, 1], [1, 2.5]], [[0, 0], [0, 1]]))
    assert found == pytest.approx(np.array([[0.25, 0.25], [0, 0.25]]))


def test_a_support_that_cannot_be_checked_is_left_to_log_prob():
    class Opaque(distributions.Normal):
        support = constraints.dependent

    assert log_prob(lambda theta: Opaque(theta, 1), [1.0], [0.0]) == pytest.approx(stats.norm.logpdf(1))
