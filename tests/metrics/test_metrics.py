import numpy as np
import pytest
from scipy import integrate, stats

import empbayes as eb
from empbayes import metrics
from empbayes_plugins.kernels.normal import Normal

RNG = np.random.default_rng(0)
COV = np.array([[1, 0.9], [0.9, 2]])
EXACT, DRAWN = 1e-7, 0.02
NOISES = {
    "shared": (1, {"se": 0.7}, EXACT),
    "three kinds": (1, {"se": RNG.choice([0.5, 1, 2], 5000)}, EXACT),
    "tiny": (1, {"se": 1e-7}, DRAWN),
    "all different": (1, {"se": RNG.uniform(0.5, 2, 50_000)}, DRAWN),
    "plane": (2, {"se": 1.5}, EXACT),
    "correlated": (2, {"cov": COV}, EXACT),
    "as many rows as coordinates": (2, {"se": np.array([[1, 2], [0.5, 1]])}, EXACT),
    "a covariance a row": (2, {"cov": RNG.uniform(0.5, 2, (500, 1, 1)) * COV}, DRAWN),
    "shared correlation": (2, {"se": RNG.uniform(0.5, 2, (500, 2)), "corr": [[1, 0.5], [0.5, 1]]}, DRAWN),
    "five dimensions": (5, {"se": 1}, DRAWN),
}


def at(point):
    return eb.DiscretePrior([point], [1])


def covariances(dimension, se=None, cov=None, corr=None):
    if cov is not None:
        return cov.reshape(-1, dimension, dimension)
    se = np.reshape(se * np.ones(dimension), (-1, dimension))
    return se[:, :, None] * se[:, None, :] * (np.eye(dimension) if corr is None else corr)


@pytest.mark.parametrize(("dimension", "noise", "accuracy"), NOISES.values(), ids=NOISES)
def test_distances_between_two_normals_match_their_closed_forms(dimension, noise, accuracy):
    shift, cov = np.full(dimension, 0.6), covariances(dimension, **noise)
    squares = np.linalg.inv(cov) @ shift @ shift
    hellinger = np.mean(2 - 2 * np.exp(-squares / 8))
    error = np.mean((2 - 2 * np.exp(-squares / 4)) / np.sqrt(np.linalg.det(4 * np.pi * cov)))
    a, b = at(0 * shift.squeeze()), at(shift.squeeze())
    assert metrics.squared_hellinger(a, b, **noise) == pytest.approx(hellinger, rel=accuracy)
    assert metrics.integrated_squared_error(a, b, **noise) == pytest.approx(error, rel=accuracy)


def test_hellinger_between_mixtures_matches_adaptive_quadrature():
    a, b = eb.DiscretePrior([-3, 0, 4], [2, 7, 1]), eb.DiscretePrior([-2.5, 3], [1, 1])

    def root(prior, y):
        return np.sqrt(stats.norm.pdf(y - prior.atoms) @ prior.weights)

    exact = integrate.quad(lambda y: (root(a, y) - root(b, y)) ** 2, -15, 15)[0]
    assert metrics.squared_hellinger(a, b, se=1) == pytest.approx(exact, rel=1e-6)
    assert metrics.squared_hellinger(a, a, se=1) == 0


def test_draws_keep_their_relative_accuracy_at_tiny_distances_and_follow_the_seed():
    a, b = at(np.zeros(5)), at(1e-4 * np.eye(5)[0])
    first, again, other = (metrics.squared_hellinger(a, b, se=1, seed=seed) for seed in (0, 0, 1))
    assert first == pytest.approx(1e-8 / 4, rel=DRAWN)
    assert first == again != other


def test_a_kernel_that_refuses_the_grid_is_sampled():
    class Rounded(Normal):
        def check(self, y, columns):
            if (y != y.round(3)).any():
                raise eb.InputError("y has over three decimals.")
            return super().check(y, columns)

        def sample(self, theta, rng, **columns):
            return super().sample(theta, rng, **columns).round(3)

    found = metrics.squared_hellinger(at(0), at(0.7), kernel=Rounded, se=1)
    assert found == pytest.approx(2 - 2 * np.exp(-0.49 / 8), rel=DRAWN)


def test_rows_without_a_density_are_left_out():
    found = metrics.squared_hellinger(at(0), at(1), se=[1, 0, np.inf, np.nan])
    assert found == pytest.approx(2 - 2 * np.exp(-1 / 8), rel=DRAWN)


def test_a_simulation_supplies_its_noise_unless_other_noise_is_given():
    truth = eb.simulate("point_mass", 10, se=2)
    assert metrics.squared_hellinger(at(1), truth) == pytest.approx(2 - 2 * np.exp(-1 / 32))
    assert metrics.squared_hellinger(at(1), truth, se=1) == pytest.approx(2 - 2 * np.exp(-1 / 8))


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.parametrize("shift", [2.0, np.array([3.0, 4.0])])
def test_wasserstein_of_a_shifted_prior_is_the_shift(shift, scale):
    rng = np.random.default_rng(0)
    atoms, weights = rng.normal(size=(30, *np.shape(shift))), rng.random(30)
    a, b = eb.DiscretePrior(scale * atoms, weights), eb.DiscretePrior(scale * (atoms + shift), weights)
    assert metrics.wasserstein(a, b) / scale == pytest.approx(np.linalg.norm(shift))


def test_wasserstein_splits_an_atoms_mass():
    assert metrics.wasserstein(at(0), eb.DiscretePrior([0, 4], [3, 1])) == pytest.approx(2)
    circle, circles = eb.simulate("circle", 1), eb.simulate("two_circles", 1)
    assert metrics.wasserstein(circle, circles) == pytest.approx(np.sqrt(4.5), rel=1e-4)
    assert metrics.wasserstein(at([1, 1]), at([1, 1])) == 0


def test_regret_is_the_distance_from_the_oracles_means():
    prior = eb.DiscretePrior([-1, 1], [1, 1])
    truth = eb.simulate(prior, 200)
    oracle, fit = np.tanh(truth.y), eb.fit(truth.y, se=1)
    assert metrics.regret(truth.y, truth) == pytest.approx(np.mean((truth.y - oracle) ** 2))
    assert metrics.regret(at(0), prior, truth.y, se=1) == pytest.approx(np.mean(oracle**2))
    expected = np.mean((fit.posterior_mean() - oracle) ** 2)
    assert [metrics.regret(fit, truth), metrics.regret(fit, prior)] == pytest.approx([expected] * 2)
    assert metrics.regret(at([3, 4]), eb.simulate(at([0, 0]), 5)) == pytest.approx(25)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: metrics.squared_hellinger(at(0), at(1)), "needs se"),
        (lambda: metrics.squared_hellinger(at(0), at(1), sd=1), 'No argument named "sd"'),
        (lambda: metrics.squared_hellinger(at(0), at(1), se=[1, 1, -1]), "negative in 1 row .row 2"),
        (lambda: metrics.squared_hellinger(at(0), at(1), se=0), "No row has a density"),
        (lambda: metrics.squared_hellinger(at(0), at(1), se=1, draws=0), "draws must be"),
        (lambda: metrics.wasserstein(at(0), at([0, 0])), "1 and 2 coordinates"),
        (lambda: metrics.wasserstein(at(0), [0, 1]), "got list"),
        (lambda: metrics.wasserstein(*[eb.DiscretePrior(np.ones((8000, 2)), np.ones(8000))] * 2), "pairs"),
        (lambda: metrics.regret(at(0), at(1)), "needs rows"),
        (lambda: metrics.regret(at(0), at(1), se=1), "without y"),
        (lambda: metrics.regret([0, 1], eb.simulate("triangle", 3)), "estimate has shape"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, cause):
    with pytest.raises(eb.InputError, match=cause):
        call()


def test_hellinger_for_counts():
    one, other = (eb.DiscretePrior([rate], [1]) for rate in (2.0, 3.0))
    exact = 2 - 2 * np.exp(-((2**0.5 - 3**0.5) ** 2) / 2)
    assert eb.metrics.squared_hellinger(one, other, kernel="poisson") == pytest.approx(exact, rel=0.03)
