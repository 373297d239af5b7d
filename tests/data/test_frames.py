"""Tables in Python: `data=` and the scikit-learn transformer."""

import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import empbayes as eb
from empbayes.sklearn import Denoiser

RNG = np.random.default_rng(0)
THETA = RNG.choice([-2.0, 2.0], (300, 2))
SE = RNG.uniform(0.5, 1.5, THETA.shape)
Y = THETA + SE * RNG.normal(size=THETA.shape)
COLUMNS = {"a": Y[:, 0], "b": Y[:, 1], "a_se": SE[:, 0], "b_se": SE[:, 1], "r": np.full(300, 0.3)}
COLUMNS |= {"aa": SE[:, 0] ** 2, "ab": 0.3 * SE.prod(axis=1), "bb": SE[:, 1] ** 2}
COLUMNS |= {"w": RNG.integers(1, 3, 300), "side": np.where(THETA[:, 0] > 0, "up", "down")}
KINDS = pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, dict])


@KINDS
def test_names_give_what_arrays_give(kind):
    data = kind(COLUMNS)
    fit, plain = (
        eb.fit("a", se="a_se", weights="w", data=data),
        eb.fit(Y[:, 0], se=SE[:, 0], weights=COLUMNS["w"]),
    )
    assert fit.log_likelihood == plain.log_likelihood
    np.testing.assert_array_equal(fit.posterior_mean("a", se="a_se", data=data), plain.posterior_mean())
    exact = fit.prior.posterior("a", se="a_se", data=data)
    np.testing.assert_allclose(exact.mean, plain.posterior_mean(), atol=1e-9)


@KINDS
def test_covariances_from_columns(kind):
    plain = eb.denoise(Y, se=SE, corr=[[1, 0.3], [0.3, 1]], prior="normal")
    for noise in ({"se": ["a_se", "b_se"], "corr": "r"}, {"cov": ["aa", "ab", "bb"]}):
        post = eb.denoise(["a", "b"], **noise, data=kind(COLUMNS), prior="normal")
        np.testing.assert_allclose(post.mean, plain.mean, atol=1e-6)
    assert kind is dict or (isinstance(post.to_frame(), kind) and "b_mean" in post.to_frame().columns)


@KINDS
def test_covariates_by_name(kind):
    named = {"y": "a", "se": "a_se", "covariates": "side", "data": kind(COLUMNS)}
    post = eb.denoise(**named, prior="normal")
    assert np.abs(post.apply(**named).mean - THETA[:, 0]).max() < 0.4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": "a", "se": "a_sd"}, 'se: No column named "a_sd". Did you mean "a_se"'),
        ({"y": ["a", "b"], "cov": ["aa", "bb"]}, "cov has 2 columns. For 2 coordinates it needs 3"),
        ({"y": "side", "se": 1}, "y is not a number"),
        ({"y": "a", "se": 1, "data": None}, "Give data= too"),
        ({"y": "a", "se": 1, "data": "rows.csv"}, "data must be a pandas or Polars"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(eb.InputError, match=message):
        eb.fit(**{"data": pd.DataFrame(COLUMNS), **arguments})


@parametrize_with_checks([Denoiser(prior="factors")])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_denoised_features_predict_better_in_a_pipeline():
    table = pd.DataFrame(COLUMNS)[["a", "a_se"]]
    denoiser = Denoiser(se_columns=["a_se"]).set_output(transform="pandas")
    denoised, raw = (
        cross_val_score(model, table, THETA[:, 0], cv=3).mean()
        for model in (make_pipeline(denoiser, LinearRegression()), LinearRegression())
    )
    assert denoised > raw + 0.05
    assert list(denoiser.fit_transform(table).columns) == ["a"]


def test_errors_given_to_fit_are_needed_again():
    denoiser = Denoiser(prior="normal").fit(Y, se=SE)
    np.testing.assert_allclose(denoiser.transform(Y, se=SE), eb.denoise(Y, se=SE, prior="normal").mean)
    with pytest.raises(eb.InputError, match="need it too"):
        denoiser.transform(Y)


def test_a_missing_extra_names_its_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cvxpy", None)
    with pytest.raises(eb.InputError, match=r'needs the extra.*pip install "\.\[cvxpy\]"'):
        eb.fit(Y[:, 0], se=1, backend="cvxpy")


@pytest.mark.parametrize("label", ["collect", "name", "columns", "detach", "cpu", "index"])
def test_labels_are_not_taken_for_attributes(label):
    index = [label, *(f"row {row}" for row in range(1, len(Y)))]
    frame = pd.DataFrame({"a": Y[:, 0], "se": SE[:, 0], label: Y[:, 1]}, index=index)
    options = {"prior": "normal", "null": None}
    plain = eb.denoise(Y[:, 0], se=SE[:, 0], covariates=Y[:, 1], **options).mean
    named = eb.denoise("a", se="se", covariates=label, data=frame, **options)
    given = eb.denoise(frame["a"], se=frame["se"], covariates=frame[label], **options)
    for post in (named, given):
        np.testing.assert_allclose(post.mean, plain)
        assert list(post.to_frame().index) == index
    both = eb.denoise(frame[["a", label]], se=1, **options)
    np.testing.assert_allclose(both.to_frame()[f"{label}_mean"], eb.denoise(Y, se=1, **options).mean[:, 1])


def test_a_multiindex_comes_back():
    index = pd.MultiIndex.from_product([["a", "b", "c"], range(100)])
    frame = pd.DataFrame(
        np.column_stack([Y, SE]), index, pd.MultiIndex.from_product([["y", "se"], ["u", "v"]])
    )
    options = {"prior": "normal", "null": None}
    plain = eb.denoise(Y, se=SE, **options).mean
    for y, se in ((frame["y"], frame["se"]), (frame[["y"]], frame[["se"]])):
        found = eb.denoise(y, se=se, **options).to_frame()
        assert found.index.equals(index)
        np.testing.assert_allclose(found.filter(like="_mean"), plain)
    one = eb.denoise(frame["y", "u"], se=frame["se", "u"], **options).to_frame()
    assert one.index.equals(index)


@pytest.mark.parametrize("state", [np.int64(3), np.random.RandomState(3), None])
def test_denoiser_takes_any_random_state(state):
    table = np.column_stack([Y[:, 0], SE[:, 0]])
    means = Denoiser(se_columns=np.int64(1), prior="normal", random_state=state).fit_transform(table)
    np.testing.assert_allclose(means[:, 0], eb.denoise(Y[:, 0], se=SE[:, 0], prior="normal").mean, atol=1e-6)
