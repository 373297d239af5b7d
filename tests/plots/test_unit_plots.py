"""Plots of long tables, and of rows whose best theta is infinite."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from torch.distributions import Binomial, Normal, constraints

import empbayes as eb
from empbayes.plots.layout import kinds
from empbayes.plots.view import View


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    monkeypatch.setattr("empbayes.plots.view.DRAWN", 10_000)


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    unit = rng.permutation(np.repeat(np.arange(15), 6))
    x, z = rng.normal(3, 1, 90), rng.normal(2, 1, 15)[unit]
    y = rng.normal(50, 3, 15)[unit] + 4 * x + 2 * z + rng.normal(size=90)
    return pd.DataFrame({"id": [f"<b>{i}" for i in unit], "x": x, "z": z, "y": y})


@pytest.fixture(scope="module")
def post(frame):
    return eb.denoise("y ~ x + z + (1 | id)", data=frame, prior="normal")


def test_intervals_equal_the_posteriors_and_raw_values_are_each_units_own(post, frame):
    top, slopes = View(post).leaders, post.shared.estimate
    assert top.labels == list(post.units[top.rows])
    np.testing.assert_allclose([top.low, top.high], np.array(post.interval())[:, top.rows], rtol=1e-6)
    own = (frame.y - slopes["x"] * frame.x - slopes["z"] * frame.z).groupby(frame.id).mean()
    np.testing.assert_allclose(top.raw, own[top.labels], atol=1e-4)


def test_the_data_are_the_observations_and_the_model_has_their_fixed_terms(post, frame):
    view = View(post)
    np.testing.assert_array_equal(np.sort(view.y[:, 0]), np.sort(frame.y))
    assert np.median(view.predicted) == pytest.approx(frame.y.median(), abs=1.5)
    assert (view.y_names(1), view.theta_names) == (["y"], ["Intercept"])
    assert kinds(view) == ["data", "prior", "shrinkage", "intervals"]
    with pytest.raises(eb.InputError, match="many observations"):
        post.plot("check")


def test_the_report_speaks_of_units_and_shows_what_they_share(post, tmp_path):
    post.report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "There are 15 units, with 90 observations" in page
    assert f"<td>x</td><td>{post.shared.estimate['x']:.3f}</td>" in page
    assert "<td>&lt;b&gt;7</td>" in page
    assert "<b>" not in page
    assert "sigma" in post._repr_html_()


class Line(eb.Kernel):
    shape, theta_names = (2,), ("level", "slope")

    def log_prob(self, y, theta, x, noise):
        return Normal(theta[..., 0] + theta[..., 1] * x, noise).log_prob(y)


def test_a_users_kernel_needs_no_sample_method(frame):
    frame = pd.concat([frame, pd.DataFrame({"id": ["single"], "x": [3.0], "y": [66.0]})])
    shared = {"noise": eb.Shared(1.0, constraints.positive)}
    view = View(eb.fit("y", unit="id", x="x", kernel=Line(), shared=shared, data=frame))
    assert view.predicted.mean() == pytest.approx(frame.y.mean(), abs=1)
    assert view.predicted.std() == pytest.approx(frame.y.std(), rel=0.2)
    raw = dict(zip(view.result.units[view.index], view.estimates.values, strict=True))
    own = frame[frame.id == "<b>3"]
    np.testing.assert_allclose(raw["<b>3"], np.polyfit(own.x, own.y, 1)[::-1], atol=1e-4)
    assert np.isnan(raw["single"]).all()  # one observation fixes no line


def five_trials(logit):
    return Binomial(5, logits=logit)


SCORES = np.repeat(np.arange(6.0), [30, 3, 9, 9, 3, 30])


@pytest.mark.parametrize("bounds", [None, (-1000, 1000)])
@pytest.mark.parametrize("learn", [eb.fit, eb.denoise])
def test_a_row_whose_best_theta_is_infinite_has_no_raw_value(learn, bounds):
    view = View(learn(SCORES, kernel=five_trials, bounds=bounds))
    expected = np.where(view.y % 5 == 0, np.nan, logit(view.y / 5))
    np.testing.assert_allclose(view.estimates.values, expected, atol=1e-4)
    assert "check" in kinds(view)


def test_atoms_that_stand_for_infinity_do_not_stretch_the_axes():
    fit = eb.fit(SCORES, kernel=five_trials, atoms=[-1e4, 0, 1e4])
    axes = fit.plot("prior").axes[0]
    far = next(line for line in axes.lines if "further out" in line.get_label())
    np.testing.assert_allclose(far.get_ydata(), fit.prior.weights[[0, 2]])
    assert np.abs([axes.get_xlim(), fit.plot("intervals").axes[0].get_xlim()]).max() < 10


def test_a_loaded_fit_keeps_its_names_and_its_near_atoms_in_sight(tmp_path):
    rng = np.random.default_rng(1)
    unit = np.repeat(np.arange(30), 8)
    data = {"id": unit, "y": 1.0 * (rng.random(240) < expit(np.array([-50, -1, 1])[unit % 3]))}
    eb.fit("y ~ (1 | id)", data=data, kernel="binomial", atoms=[-1e4, -1, 1]).save(tmp_path / "m.ebm")
    axes = eb.load(tmp_path / "m.ebm").plot("prior").axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel(), axes.get_xscale()) == (
        "true Intercept",
        "share of units",
        "symlog",
    )
