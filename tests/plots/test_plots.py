"""Plots show the right numbers, for every kind of kernel and prior."""

import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import empbayes as eb
from empbayes.plots import check_path, plot, save_plot
from empbayes.plots.check import check
from empbayes.plots.notebook import as_html
from empbayes.plots.view import View

ROWS = 600
SPIKE = eb.NormalMixturePrior([0.7, 0.3], [0, 2], [0, 1])
NORMAL = eb.NormalMixturePrior([1], [0], [1])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def spiked(rng, rows=ROWS):
    return (rng.random(rows) < 0.3) * rng.normal(2, 1, rows)


def line(figure, label):
    return next(each for each in figure.axes[0].lines if each.get_label().startswith(label)).get_data()


class Logistic(eb.Kernel):
    def log_prob(self, y, theta, scale):
        z = (y - theta) / scale
        return -z - 2 * torch.nn.functional.softplus(-z) - scale.log()


def test_the_fitted_curve_is_the_marginal_density(rng):
    x, density = line(NORMAL.posterior(rng.normal(0, 5**0.5, ROWS), se=2).plot("data"), "fitted")
    assert density == pytest.approx(stats.norm.pdf(x, 0, 5**0.5), abs=0.008)


def test_counts_show_their_chances_and_honour_weights():
    counts = np.arange(12)
    chances = stats.poisson.pmf(counts, 3)
    figure = eb.fit(counts, kernel="poisson", weights=1e6 * chances).plot("data")
    x, fitted = line(figure, "fitted")
    assert x[0] == 0
    assert fitted == pytest.approx(stats.poisson.pmf(x, 3), abs=0.004)
    assert figure.axes[0].patches[0].get_data().values[:10] == pytest.approx(chances[:10], abs=0.001)


def test_a_point_mass_is_shown_apart_with_its_share(rng):
    axes = SPIKE.posterior(rng.normal(size=50), se=1).plot("prior").axes[0]
    assert axes.get_legend_handles_labels()[1] == ["70% at exactly 0"]  # a given prior has no band
    x, density = axes.collections[0].get_paths()[0].vertices.T
    assert density.max() == pytest.approx(0.3 * stats.norm.pdf(0), rel=0.05)
    assert x[density.argmax()] == pytest.approx(2, abs=0.3)


def test_a_learned_prior_has_a_band(rng):
    axes = eb.denoise(2 * rng.normal(size=50), se=1, prior="normal").plot("prior").axes[0]
    assert "90% band" in axes.get_legend_handles_labels()[1]


def test_intervals_are_those_of_the_most_extreme_rows():
    y = pd.Series([0.1, 8, np.nan, -6, 5], index=list("abcde"))
    post = NORMAL.posterior(y, se=[1, 1, 1, 1, 0])
    axes = post.plot("intervals", top=3, level=0.8).axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["e", "b", "d"]
    ends = np.array(axes.collections[0].get_segments())[:, :, 0]
    assert ends == pytest.approx(np.transpose(post.interval(0.8))[[4, 1, 3]])
    assert line(axes.figure, "raw")[0] == pytest.approx([5, 8, -6])
    assert line(post.transform(np.abs).plot(top=1), "denoised")[0] == pytest.approx([5])


def test_many_rows_are_sampled_but_the_top_is_from_all(rng):
    y = rng.normal(size=200_000)
    y[123_456] = 30
    view = View(NORMAL.posterior(y, se=1))
    assert len(set(view.index)) == 20_000
    assert view.leaders.labels[0] == "row 123456"
    raw, mean = view.result.plot("shrinkage").axes[0].collections[0].get_offsets().T
    assert len(raw) == 3000
    assert np.allclose(mean, raw / 2)


def test_convergence_ends_at_the_gap(rng):
    fit = eb.fit(spiked(rng) + rng.normal(size=ROWS), se=1, backend="em", max_iter=5)
    figure = fit.plot("convergence")
    assert line(figure, "gap")[1][-1] == fit.gap
    assert figure.axes[0].get_title("left") == "NOT converged"


def right_model(name, rng):
    """A result whose noise is as stated."""
    se, effort = rng.uniform(0.3, 2, ROWS), rng.integers(1, 30, ROWS)
    theta, noise = spiked(rng), rng.normal(size=ROWS)
    if name == "gaps":
        y, se[:5] = np.where(np.arange(ROWS) % 50 == 9, np.nan, theta + se * noise), 0
        return eb.fit(y, se=se, weights=rng.integers(0, 3, ROWS))
    if name == "conditional":
        group = rng.choice(["a", "b"], ROWS)
        return eb.denoise(
            theta + 5 * (group == "a") + se * noise, se=se, covariates={"g": group}, prior="normal"
        )
    if name == "link":
        return eb.denoise(
            rng.binomial(effort, rng.beta(2, 5, ROWS)), kernel="binomial", trials=effort, prior="normal"
        )
    if name == "no sampler":
        return SPIKE.posterior(theta + rng.logistic(0, se), kernel=Logistic(), scale=se)
    if name == "correlated":
        cov, atoms = np.array([[1, 0.9], [0.9, 1]]), np.array([[0, 0], [3, -3]])
        y = atoms[rng.integers(2, size=ROWS)] + rng.multivariate_normal([0, 0], cov, ROWS)
        y[:40, 0] = np.nan
        return eb.DiscretePrior(atoms, [1, 1]).posterior(y, cov=cov)
    if name == "product":
        y = rng.poisson(rng.choice([1.0, 6.0], (ROWS, 4))).astype(float)
        y[:40, 1] = np.nan
        return eb.ProductPrior([eb.DiscretePrior([1, 6], [1, 1])] * 4).posterior(y, kernel="poisson")
    theta = rng.normal(size=(300, 1)) * 3 * np.isin(np.arange(20), (4, 11))
    return eb.denoise(theta + rng.normal(size=theta.shape), se=1, prior="factors")


@pytest.mark.parametrize(
    "name", ["gaps", "conditional", "link", "no sampler", "correlated", "product", "factors"]
)
def test_right_errors_pass_under_every_kernel_and_prior(name, rng, monkeypatch):
    monkeypatch.setattr("empbayes.plots.view.DRAWN", 1)
    result = right_model(name, rng)
    assert result.plot().axes[-1].get_title("left") == "No sign of wrong errors"
    view = View(result)
    assert np.nanmean(view.predicted, axis=0) == pytest.approx(np.nanmean(view.y, axis=0), abs=0.4)
    assert np.nanstd(view.predicted, axis=0) == pytest.approx(np.nanstd(view.y, axis=0), rel=0.15)
    if name == "factors":
        assert set(view.axes) == {4, 11}


@pytest.mark.parametrize(
    ("stated", "equal", "options", "verdict"),
    [
        (1, False, {}, "fine"),
        (2, True, {}, "overstated"),
        (2, False, {}, "overstated"),
        (0.5, False, {"use_noise": False}, "understated"),
        (0.5, False, {}, "absorbed"),
        (0.5, True, {}, "fine"),  # no data could tell
    ],
)
def test_wrong_errors_are_flagged(stated, equal, options, verdict, rng):
    se = 1 if equal else rng.uniform(0.3, 2, 2000)
    y = rng.normal(size=2000) + se * rng.normal(size=2000)
    assert check(View(eb.denoise(y, se=stated * se, **options))).verdict == verdict


def test_a_prior_that_follows_the_noise_is_not_blamed_on_the_errors(rng):
    fit = eb.fit(rng.normal(0, 1.5, (60, 20)), se=1, atoms="exemplars")
    assert check(View(fit)).verdict == "unknown"


@pytest.mark.parametrize("y", [[1.0], [np.nan, np.nan]])
def test_degenerate_rows_still_draw(y):
    assert NORMAL.posterior(y, se=1).plot()._repr_png_().startswith(b"\x89PNG")


def test_dollars_stay_text(tmp_path):
    name = r"$\bad{ and $"
    post = NORMAL.posterior(pd.Series([1.0, 2.0], index=["$a_$", "日本"], name=name), se=1)
    post.plot("intervals").savefig(tmp_path / "p.svg")
    ElementTree.parse(tmp_path / "p.svg")
    assert all(text in (tmp_path / "p.svg").read_text() for text in (name, "$a_$"))
    save_plot({name: post}, tmp_path / "groups.png", names=[name])


def test_refusals_say_what_to_do():
    post = NORMAL.posterior([1.0, 2.0], se=1)
    for call, message in [
        (lambda: post.plot("priors"), 'Did you mean "prior"'),
        (lambda: post.plot(levels=0.5), 'Did you mean "level"'),
        (lambda: post.plot("convergence"), "eb.fit"),
        (lambda: post.plot(coordinates=3), "No coordinate"),
        (lambda: post.plot(top=0), "top"),
        (lambda: post.plot(row_labels=["a"]), "1 row_labels for 2 rows"),
        (lambda: check_path("p.csv"), r"\.png"),
    ]:
        with pytest.raises(eb.InputError, match=message):
            call()


def test_a_table_needs_no_matplotlib_and_a_plot_no_pyplot():
    code = """
import sys, empbayes as eb
post = eb.DiscretePrior([0, 1], [1, 1]).posterior([0.0, 1.0], se=1)
assert "as given</td>" in post._repr_html_() and "matplotlib" not in sys.modules
post.plot("prior")._repr_png_()
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


def test_a_loaded_fit_draws_what_needs_no_rows(rng, tmp_path):
    fit = eb.fit(spiked(rng) + rng.normal(size=ROWS), se=1)
    fit.save(tmp_path / "m.ebm")
    loaded = eb.load(tmp_path / "m.ebm")
    prior, convergence = loaded.plot().axes
    assert prior.lines[0].get_xdata() == pytest.approx(fit.prior.atoms)
    assert convergence.get_title("left") == "Converged"
    assert as_html(loaded) == as_html(fit)
    loaded.report(tmp_path / "r.html")
    for kind in ("data", "shrinkage", "intervals", "check"):
        with pytest.raises(eb.InputError, match="needs rows"):
            loaded.plot(kind)
    NORMAL.posterior([1.0], se=1).save(tmp_path / "m.ebm")
    assert [axes.get_xlabel() for axes in plot(eb.load(tmp_path / "m.ebm")).axes] == ["true value"]
