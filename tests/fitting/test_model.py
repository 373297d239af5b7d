"""Configuration, limits, warm starts and the result's methods."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from scipy import integrate, stats
from threadpoolctl import threadpool_info

import empbayes as eb
import empbayes._base.progress

Y = np.random.default_rng(0).normal(size=3000) * 2


@pytest.fixture(scope="module")
def fit():
    return eb.fit(Y, se=1)


def test_toml_dict_and_keywords_agree(tmp_path):
    path = tmp_path / "model.toml"
    path.write_text('\ufeffobjective = "l2"\r\natoms = { name = "grid", size = 40 }\r\ntol = 1e-7', "utf-8")
    keys = {"objective": "l2", "atoms": {"name": "grid", "size": 40}, "tol": 1e-7}
    fits = [eb.MixingModel.from_config(source).fit(Y, se=1) for source in (path, keys)]
    assert fits[0].loss == fits[1].loss == eb.fit(Y, se=1, **keys).loss
    assert np.isin(fits[0].prior.atoms, np.linspace(Y.min() - 0.5, Y.max() + 0.5, 40)).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('bakend = "x"', 'key named "bakend". Did you mean "backend"'),
        ("tol = ", "not valid"),
        (None, "Cannot read"),
    ],
)
def test_bad_configuration(tmp_path, text, message):
    if text:
        (tmp_path / "model.toml").write_text(text)
    with pytest.raises(eb.InputError, match=message):
        eb.MixingModel.from_config(tmp_path / "model.toml")


@pytest.mark.parametrize("limit", [{"max_iter": 0}, {"max_iter": 1}, {"max_seconds": 1e-9}])
def test_a_users_limit_returns_an_unconverged_fit_with_its_true_gap(limit):
    fit = eb.fit(Y, se=1, **limit)
    heights = (stats.norm.pdf(Y, np.linspace(Y.min(), Y.max(), 2000)[:, None]) / fit.density()).mean(axis=1)
    assert not fit.converged
    assert "NOT converged" in str(fit)
    assert fit.gap == pytest.approx(np.log(heights.max()), rel=5e-3)


def test_a_solver_that_gives_up_raises_with_its_best_fit():
    class Idle(eb.MixingModel):
        def step(self, problem, state, peaks):
            return None

    with pytest.raises(eb.ConvergenceError, match="stopped at a gap") as caught:
        eb.fit(Y, se=1, backend=Idle())
    assert caught.value.fit.gap > 1e-3


def test_a_warm_start_at_the_optimum_takes_no_step(fit):
    assert eb.fit(Y, se=1, init=fit).history[-1].iteration == 0


@pytest.mark.parametrize("atoms", ["adaptive", "grid"])
@pytest.mark.parametrize("objective", ["likelihood", "l2"])
def test_a_warm_start_far_from_the_data_does_no_harm(atoms, objective):
    options = {"se": 1, "atoms": atoms, "objective": objective}
    warm = eb.fit(Y, init=eb.DiscretePrior([1e4], [1]), **options)
    assert warm.loss == pytest.approx(eb.fit(Y, **options).loss, abs=2e-6)


def test_new_rows(fit):
    y, se = np.array([-3.0, 0.5, 1e7]), np.array([0.5, 2.0, 1.0])
    terms = fit.prior.weights * stats.norm.pdf(y[:2, None], fit.prior.atoms, se[:2, None])
    np.testing.assert_allclose(fit.density(y, se=se), [*terms.sum(axis=1), 0])
    expected = [*(terms @ fit.prior.atoms / terms.sum(axis=1)), fit.prior.atoms[-1]]
    np.testing.assert_allclose(fit.posterior_mean(y, se=se), expected)
    grid = np.linspace(-15, 15, 601)
    assert integrate.trapezoid(fit.density(grid, se=1), grid) == pytest.approx(1)
    with pytest.raises(eb.InputError, match=r"needs shape \(rows\)"):
        fit.density(np.ones((3, 2)), se=1)


def test_results_pickle(fit):
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).posterior_mean(), fit.posterior_mean())


def test_fits_repeat_exactly_in_any_thread_and_leave_global_state_alone():
    def state():
        return torch.get_num_threads(), threadpool_info(), torch.get_rng_state().tolist()

    y = np.random.default_rng(1).normal(size=(5000, 2)) * 1.3
    first = eb.fit(y, se=1)
    before = state()
    with ThreadPoolExecutor(3) as pool:
        for other in pool.map(lambda _: eb.fit(y, se=1), range(3)):
            np.testing.assert_array_equal(other.prior.atoms, first.prior.atoms)
    assert state() == before


def test_progress_goes_to_stderr_only_when_asked(capsys, monkeypatch):
    monkeypatch.setattr(empbayes._base.progress, "QUIET_SECONDS", 0)
    eb.fit(Y, se=1)
    assert capsys.readouterr().err == ""
    eb.fit(Y, se=1, progress=True)
    assert "Fitting" in capsys.readouterr().err
