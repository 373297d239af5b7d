"""What is accepted as input, what is left out, and what is refused."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy import stats

import empbayes as eb

Y = np.array([-2.0, -0.5, 0.25, 1.0, 4.0, 5.0])
PAIRS = np.column_stack([Y, Y[::-1]])
ONES = np.ones(6)


def changed(values, index, value):
    copy = np.array(values, dtype=object if isinstance(value, str) else float)
    copy[index] = value
    return copy


@pytest.mark.parametrize(
    "form",
    [list, tuple, pd.Series, pl.Series, lambda y: torch.tensor(y, dtype=torch.float32, requires_grad=True)],
)
def test_containers(form):
    assert eb.fit(form(Y), se=form(ONES)).log_likelihood == eb.fit(Y, se=1).log_likelihood


@pytest.mark.parametrize("form", [pd.DataFrame, lambda y: pl.DataFrame(y, orient="row"), np.asfortranarray])
def test_tables(form):
    assert eb.fit(form(PAIRS), se=1).log_likelihood == eb.fit(PAIRS, cov=np.eye(2)).log_likelihood


@pytest.mark.parametrize(
    "y",
    [
        [*Y, None],
        pd.Series([*Y, pd.NA], dtype="Float64"),
        pl.Series([*Y, None]),
        np.ma.masked_equal([*Y, 99], 99),
    ],
)
def test_spellings_of_missing(y):
    assert eb.fit(y, se=1).log_likelihood == pytest.approx(eb.fit(Y, se=1).log_likelihood, abs=1e-12)


COVS = np.tile(np.eye(2), (6, 1, 1))
REFUSED = [
    ({"y": Y, "se": ONES[:5]}, r"se has shape \(5,\).*\(6,\)"),
    ({"y": PAIRS, "se": ONES}, r"se has shape \(6,\).*\(6, 2\)"),
    ({"y": Y, "se": changed(ONES, [2, 4], -0.2)}, r"se is negative in 2 rows \(first: row 2, value -0.2\)"),
    ({"y": Y, "se": -1}, "se is negative"),
    ({"y": Y, "se": changed(ONES, 1, 1e-200)}, "se is beyond.*row 1"),
    ({"y": PAIRS, "cov": changed(COVS, 3, [[1, 2], [2, 1]])}, "cov is not positive definite.*row 3"),
    ({"y": PAIRS, "cov": changed(COVS, 3, [[0, 1], [1, 1]])}, "cov is not positive definite.*row 3"),
    ({"y": PAIRS, "cov": [[1, 1], [1, 1]]}, "cov is not positive definite"),
    ({"y": PAIRS, "cov": changed(COVS, (4, 0, 1), 0.5)}, "cov is not symmetric.*row 4"),
    ({"y": PAIRS, "cov": changed(COVS, (4, 0, 0), -1)}, "negative variance.*row 4"),
    ({"y": PAIRS, "cov": np.eye(3)}, r"cov has shape \(3, 3\)"),
    ({"y": PAIRS, "se": 1, "corr": 2 * np.eye(2)}, "corr has a diagonal other than 1"),
    ({"y": PAIRS, "se": 1, "cov": np.eye(2)}, "got se and cov"),
    ({"y": Y}, "needs se"),
    ({"y": Y, "se": 1, "weights": changed(ONES, 5, -1)}, "weights is negative.*row 5"),
    ({"y": Y, "se": 1, "weights": changed(ONES, 5, np.nan)}, "weights is not finite.*row 5"),
    ({"y": Y, "se": 1, "weights": 1e308 * ONES}, "weights add up to over"),
    ({"y": Y, "se": 1, "weights": 0 * ONES}, "No rows are left.*6 with zero weight"),
    ({"y": [], "se": 1}, "no rows"),
    ({"y": 3.0, "se": 1}, "y has shape"),
    ({"y": [[1, 2], [3]], "se": 1}, "ragged at row 1"),
    ({"y": [np.nan], "se": 1}, "No rows are left"),
    ({"y": changed(Y, 1, np.inf), "se": 1}, "y is infinite.*row 1"),
    ({"y": changed(Y, 2, "n/a"), "se": 1}, "y is not a number.*row 2, value 'n/a'"),
    ({"y": changed(PAIRS, (slice(None), 1), np.nan), "se": 1}, "Coordinate 1 .*missing in every fitted row"),
    ({"y": pd.Series(Y), "se": pd.Series(ONES)[::-1]}, "se has y's rows in another order"),
    ({"y": Y + 1j, "se": 1}, "complex"),
    ({"y": Y, "sd": 1}, 'No argument named "sd"'),
    ({"y": Y, "se": 1, "max_iters": 5}, 'No argument named "max_iters". Did you mean "max_iter"'),
    ({"y": Y, "se": 1, "backend": "newtn"}, 'No backend named "newtn". Did you mean "newton"'),
    ({"y": Y, "se": 1, "atoms": {"name": "grid", "sise": 3}}, '"sise". Did you mean "size"'),
    ({"y": Y, "se": 1, "atoms": {"name": "grid", "size": 2.5}}, "size must be a whole number"),
    ({"y": PAIRS, "se": 1, "atoms": {"name": "grid", "size": 10**6}}, 'over the limit.*"adaptive"'),
    ({"y": PAIRS, "se": 1, "atoms": Y}, "theta has 2 coordinate"),
    ({"y": Y, "se": 1, "atoms": Y, "bounds": (0, None)}, "atoms is out of bounds.*row 0"),
    ({"y": Y, "se": 1, "bounds": (1, 0)}, "low below high"),
    ({"y": Y, "se": 1, "bounds": 0}, r"bounds must be \(low, high\)"),
    ({"y": Y, "se": 1, "tol": 0}, "tol must be"),
    ({"y": Y, "se": 1, "device": "abacus"}, "device 'abacus'"),
    ({"y": Y, "se": 1, "init": 3}, "init must be"),
    (
        {"y": Y, "se": 1, "objective": "l2", "backend": "cvxpy", "atoms": "adaptive"},
        "Backends that can: .*newton",
    ),
]


@pytest.mark.parametrize(("arguments", "message"), REFUSED)
def test_refusals(arguments, message):
    with pytest.raises(eb.InputError, match=message) as caught:
        eb.fit(**arguments)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_rows_without_information_get_the_prior_and_exact_rows_keep_their_value():
    fit = eb.fit([*Y, np.nan, 9, 9, 7], se=[*ONES, 1, np.inf, np.nan, 0])
    clean = eb.fit(Y, se=1)
    assert fit.log_likelihood == pytest.approx(clean.log_likelihood)
    np.testing.assert_allclose(fit.posterior_mean(), [*clean.posterior_mean(), *[clean.prior.mean] * 3, 7])
    assert "6 fitted; left out: 3 missing or with infinite error, 1 with zero error" in str(fit)
    assert np.isnan(fit.density()[6:]).all()


def test_a_row_without_weight_is_still_denoised():
    fit = eb.fit([*Y, 3], se=1, weights=[*ONES, 0])
    assert fit.posterior_mean()[-1] == pytest.approx(eb.fit(Y, se=1).posterior_mean([3], se=1)[0])


@pytest.mark.parametrize("noise", [{"se": 1}, {"cov": [[1, 0.6], [0.6, 1]]}])
def test_a_row_counts_through_the_coordinates_that_it_has(noise):
    fit = eb.fit(changed(PAIRS, (2, 1), np.nan), **noise)
    terms = fit.prior.weights * stats.norm.pdf(Y[2], fit.prior.atoms[:, 0])
    assert fit.density()[2] == pytest.approx(terms.sum())
    np.testing.assert_allclose(fit.posterior_mean()[2], terms @ fit.prior.atoms / terms.sum())


def test_a_useless_row_may_have_any_value_and_no_weight():
    fit = eb.fit([*Y, np.inf, np.nan], se=[*ONES, np.inf, 1], weights=[*ONES, 1, np.nan])
    assert fit.log_likelihood == pytest.approx(eb.fit(Y, se=1).log_likelihood)


def test_new_rows_with_their_columns_swapped_are_refused():
    frame = pd.DataFrame(PAIRS, columns=["a", "b"])
    with pytest.raises(eb.InputError, match=r"in the order \['a', 'b'\]"):
        eb.fit(frame, se=1).posterior_mean(frame[["b", "a"]], se=1)


def test_an_exact_coordinate_keeps_its_value():
    fit = eb.fit(PAIRS, se=changed(np.ones((6, 2)), (2, 1), 0))
    assert fit.posterior_mean()[2, 1] == PAIRS[2, 1]
    assert "1 with zero error" in str(fit)


def test_the_fit_neither_changes_nor_follows_the_users_arrays():
    y = Y.copy()
    fit = eb.fit(y, se=1)
    before = fit.posterior_mean()
    np.testing.assert_array_equal(y, Y)
    y[:] = 0
    np.testing.assert_array_equal(fit.posterior_mean(), before)
