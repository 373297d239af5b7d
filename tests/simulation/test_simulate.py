import numpy as np
import pytest
from scipy import stats

import empbayes as eb
from empbayes.simulation.priors import PRIORS
from empbayes_plugins.kernels.normal import Normal


@pytest.mark.parametrize("name", PRIORS)
def test_the_draws_follow_the_discretised_prior(name):
    truth = eb.simulate(name, 40_000)
    theta = truth.theta.reshape(40_000, -1)
    assert truth.y.shape == truth.theta.shape == (40_000, *truth.prior.atoms.shape[1:])
    for direction in np.random.default_rng(0).normal(size=(3, theta.shape[1])):
        drawn, atoms = theta @ direction, truth.prior.points @ direction
        distance = stats.wasserstein_distance(drawn, atoms, v_weights=truth.prior.weights)
        assert distance <= 0.02 * drawn.std()


@pytest.mark.parametrize(
    ("name", "mean_square"),
    [
        ("spike_uniform", 50 / 3),
        ("triangle", 8 / 3),
        ("point_mass", 0),
        ("four_points", 9),
        ("circle", 9),
        ("two_circles", 22.5),
    ],
)
def test_the_papers_priors_have_their_second_moments(name, mean_square):
    prior = eb.simulate(name, 1).prior
    assert prior.weights @ (prior.points**2).sum(axis=1) == pytest.approx(mean_square, rel=1e-4)


def test_the_heavy_tailed_oracle_follows_a_far_outlier():
    means = eb.simulate("heavy_tailed", 1).posterior_mean([-60, 30], se=1)
    np.testing.assert_allclose(means, [-60 + 4 / 60, 30 - 4 / 30], atol=0.01)


def test_the_true_density_matches_its_closed_form():
    y = np.linspace(-14, 14, 57)
    exact = stats.norm.pdf(y) / 2 + (stats.norm.sf(abs(y) - 10) - stats.norm.sf(abs(y) + 10)) / 40
    np.testing.assert_allclose(eb.simulate("spike_uniform", 1).density(y, se=1), exact, rtol=1e-3)


def test_the_oracle_is_bayes_rule_under_a_users_prior():
    truth = eb.simulate(eb.DiscretePrior([-1, 1], [1, 1]), 100, se=2)
    assert set(truth.theta) == {-1, 1}
    np.testing.assert_allclose(truth.posterior_mean(), np.tanh(truth.y / 4), atol=1e-9)


def test_the_seed_fixes_the_rows_and_the_noise_does_not_move_the_true_values():
    first = eb.simulate("triangle", 50, seed=3)
    np.testing.assert_array_equal(eb.simulate("triangle", 50, seed=3).y, first.y)
    assert (eb.simulate("triangle", 50, seed=4).y != first.y).all()
    noisier = eb.simulate("triangle", 50, seed=3, se=lambda rng, rows: 1 + rng.random(rows))
    np.testing.assert_array_equal(noisier.theta, first.theta)


def test_any_slice_of_the_rows_is_a_sample_of_the_prior():
    assert (eb.simulate("spike_uniform", 10_000).theta[:1000] == 0).mean() == pytest.approx(0.5, abs=0.06)


def test_the_noise_is_what_the_arguments_tell_the_fit():
    stars = eb.simulate("stars", 20_000)
    np.testing.assert_allclose(((stars.y - stars.theta) / stars.arguments["se"]).std(axis=0), 1, atol=0.02)
    cov = [[1, 0.8], [0.8, 2]]
    truth = eb.simulate("four_points", 20_000, cov=cov)
    np.testing.assert_allclose(np.cov((truth.y - truth.theta).T), cov, atol=0.06)


def test_a_fit_recovers_the_prior_and_can_be_simulated_from():
    truth = eb.simulate("discrete", 2000, se=0.2)
    fit = eb.fit(truth.y, **truth.arguments)
    assert eb.metrics.regret(fit, truth) < 0.002
    assert np.isin(eb.simulate(fit, 100, se=0.2).theta, fit.prior.atoms).all()


def test_the_noise_comes_from_the_kernel():
    class Shifted(Normal):
        def sample(self, theta, rng, se):
            return theta + se

    truth = eb.simulate("triangle", 10, kernel=Shifted, se=5)
    np.testing.assert_array_equal(truth.y, truth.theta + 5)


@pytest.mark.parametrize(
    ("prior", "rows", "options", "cause"),
    [
        ("circel", 10, {}, 'Did you mean "circle"'),
        ([0, 1], 10, {}, "prior must be a name"),
        ("circle", 0, {}, "rows must be"),
        ("circle", 2.5, {}, "rows must be"),
        ("circle", 10, {"seed": -1}, "seed must be"),
        ("circle", 10, {"sd": 1}, 'No argument named "sd"'),
        ("circle", 10, {"se": -1}, "se is negative"),
        ("circle", 10, {"se": np.ones(10)}, "se has shape"),
        ("circle", 10, {"kernel": "norml"}, 'Did you mean "normal"'),
    ],
)
def test_bad_input_is_refused_with_its_cause(prior, rows, options, cause):
    with pytest.raises(eb.InputError, match=cause):
        eb.simulate(prior, rows, **options)
