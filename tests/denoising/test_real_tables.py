"""The default `denoise` on the kinds of table that users bring, against known truth."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import empbayes as eb
from empbayes.cli import main

FILL = 9.97e36


def coverage(post, theta):
    low, high = post.interval(0.9)
    return np.mean((low <= theta) & (theta <= high))


def excludes_zero(post, level):
    low, high = post.interval(level)
    return (low > 0) | (high < 0)


def loss(means, theta):
    return np.mean((means - theta) ** 2)


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    se, x = rng.lognormal(0, 0.4, 600), rng.normal(size=600)
    return {"y": rng.normal(x + rng.normal(size=600), se), "se": se, "covariates": x}


def test_errors_of_skewed_means_do_no_harm():
    rng = np.random.default_rng(0)
    theta = rng.lognormal(3, 0.1, 1000)
    values = rng.exponential(theta, (100, 1000))
    post = eb.denoise(values.mean(axis=0), se=stats.sem(values))
    assert coverage(post, theta) > 0.87
    assert loss(post.mean, theta) < 0.7 * loss(values.mean(axis=0), theta)
    assert "own noise" in str(post)


def test_a_tight_link_is_not_taken_for_own_noise():
    rng = np.random.default_rng(0)
    se = rng.uniform(0.1, 1, 1000)
    theta = rng.normal(-2 * np.log(se), 0.2)
    assert loss(eb.denoise(rng.normal(theta, se), se=se).mean, theta) < 1.1 * 0.2**2


def test_a_link_in_the_null_share_alone_is_found():
    rng = np.random.default_rng(0)
    se = rng.lognormal(0, 0.8, 3000)
    theta = rng.normal(0, 6, 3000) * (rng.random(3000) < 0.7 * np.exp(-(np.log(se) ** 2)))
    assert "null share from the noise level" in eb.denoise(rng.normal(theta, se), se=se).choice


def test_a_kernel_whose_coordinates_do_not_separate_takes_the_link():
    rng = np.random.default_rng(0)
    count = rng.integers(3, 60, 300)
    theta = rng.normal(np.log(count), 0.2)
    y, variance = rng.normal(theta, count**-0.5), rng.chisquare(count - 1) / (count - 1)
    post = eb.denoise(y, kernel="normal_mean_variance", variance=variance, count=count)
    assert loss(post.mean[:, 0], theta) < 0.6 * loss(y, theta)


def test_a_list_of_kernels_gives_the_prior_of_any_rows():
    rng = np.random.default_rng(0)
    se = rng.uniform(0.3, 2, 200)
    y = np.column_stack([rng.poisson(5, 200), rng.normal(3 * np.log(se), np.hypot(se, 0.5))])
    post = eb.denoise(y, kernel=["poisson", "normal"], se=se, use_noise=True, prior="normal")
    np.testing.assert_allclose(
        post.prior.given(se=[0.5, 1.5]).location[:, 1], 3 * np.log([0.5, 1.5]), atol=0.5
    )


@pytest.mark.parametrize("seed", [4, 11])
def test_a_group_with_no_events_is_given_next_to_none(seed):
    rng = np.random.default_rng(seed)
    exposure, group = rng.uniform(1, 20, 300), np.arange(300) % 3
    y = rng.poisson(exposure * (group > 0) * rng.lognormal(0, 0.3, 300))
    post = eb.denoise(y, kernel="poisson", exposure=exposure, covariates=group.astype(str))
    assert (post.mean * exposure)[group == 0].sum() < 5


def test_counts_that_are_all_zero_learn_no_trend():
    post = eb.denoise(np.zeros(300), kernel="poisson", exposure=np.linspace(1, 20, 300), use_noise=True)
    assert 0.1 < post.mean @ np.linspace(1, 20, 300) < 3


def test_near_copies_of_nulls_are_not_effects():
    rng = np.random.default_rng(0)
    run = np.repeat(np.arange(100), rng.geometric(0.05, 100))
    se = rng.lognormal(0, 0.5, 100)[run]
    post = eb.denoise(se * (rng.normal(size=100)[run] + 0.02 * rng.normal(size=len(run))), se=se)
    assert excludes_zero(post, 0.9).mean() < 0.05  # of the raw intervals, a tenth do


def test_rare_events_add_up():
    assert eb.denoise(np.arange(100_000) < 95, kernel="poisson").mean.sum() == pytest.approx(95, rel=0.25)


def test_a_hundred_clusters_are_as_sharp_as_under_the_npmle():
    rng = np.random.default_rng(0)
    theta = 10.0 * rng.integers(100, size=10_000)
    y = rng.normal(theta)
    post = eb.denoise(y, se=1)
    assert loss(post.mean, theta) < 1.2 * loss(eb.fit(y, se=1).posterior_mean(), theta)
    np.testing.assert_allclose(eb.denoise(-y, se=1).mean, -post.mean, atol=1e-3)


def test_five_huge_signals_bring_no_false_calls():
    theta = np.append([40, -60, 80, -50, 70], np.zeros(100_000))
    post = eb.denoise(np.random.default_rng(0).normal(theta), se=1)
    assert (post.svalue[:5] <= 0.1).all()
    assert (post.lfsr[5:] > 0.3).all()


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 10_000), st.sampled_from([0, 1.96]))
def test_negating_y_negates_the_answer(seed, least):
    rng = np.random.default_rng(seed)
    se = rng.lognormal(0, 0.3, 300)
    y = rng.normal(rng.exponential(3, 300), se)
    y, se = y[y > least * se], se[y > least * se]
    post, mirrored = eb.denoise(y, se=se), eb.denoise(-y, se=se)
    np.testing.assert_allclose([-mirrored.mean, mirrored.lfsr], [post.mean, post.lfsr], atol=0.03)


def test_a_row_with_no_data_is_no_call_and_counts_in_no_other(rows):
    y, se = rows["y"] + 6, rows["se"]
    post, plain = eb.denoise(np.append(y, [np.nan] * 99), se=np.append(se, [1] * 99)), eb.denoise(y, se=se)
    assert (post.svalue[600:] == 1).all()
    assert (post.qvalue[600:] == 1).all()
    np.testing.assert_allclose(
        [post.svalue[:600], post.qvalue[:600]], [plain.svalue, plain.qvalue], atol=1e-6
    )


def test_an_exact_coordinate_informs_a_missing_one():
    rng = np.random.default_rng(0)
    y = rng.normal(rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 3000), 0.3)
    post = eb.denoise(y, se=0.3).apply([[2, np.nan]], se=[[0, 1]])
    np.testing.assert_allclose([post.mean[0], post.sd[0]], [[2, 1.6], [0, 0.6]], atol=0.08)


@pytest.mark.parametrize("column", ["y", "se", "covariates"])
def test_a_fill_value_leaves_the_other_rows_as_they_were(rows, column):
    filled = {name: np.append(values, FILL if name == column else 1) for name, values in rows.items()}
    np.testing.assert_allclose(eb.denoise(**filled).mean[:-1], eb.denoise(**rows).mean, atol=0.03)


def test_side_information_adds_calls():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=5000)
    theta = (rng.random(5000) < np.where(x > 0.8, 0.8, 0.01)) * rng.normal(0, 2.5, 5000)
    y = rng.normal(theta)
    post, plain = eb.denoise(y, se=1, covariates=x), eb.denoise(y, se=1)
    called = post.svalue <= 0.1
    assert called.sum() > 1.3 * (plain.svalue <= 0.1).sum()
    assert np.mean((np.sign(post.mean) != np.sign(theta))[called]) < 0.12


def test_effects_have_the_errors_of_least_squares():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(5, 2, 2000), "g": rng.choice(["a", "b"], 2000)})
    design = np.column_stack([np.ones(2000), table.x, table.g == "b"])
    y = rng.normal(design @ [1, 0.5, -1], 2**0.5)
    shared = eb.denoise(y, se=1, covariates=table).shared.loc[["x", "g[b]"]]
    errors = np.sqrt(2 * np.linalg.inv(design.T @ design).diagonal()[1:])
    assert (abs(shared.estimate - np.linalg.lstsq(design, y)[0][1:]) < errors / 2).all()
    np.testing.assert_allclose([shared.se, (shared.high - shared.low) / 3.29], [errors] * 2, 0.15)


def test_variances_follow_a_covariate():
    rng = np.random.default_rng(0)
    sd = np.exp(x := rng.normal(size=1000))
    arguments = {"y": rng.normal(0, sd), "se": sd * np.sqrt(rng.chisquare(3, 1000) / 3), "df": 3}
    post = eb.denoise(**arguments, covariates=x, prior="normal", null=None)
    assert np.log(post.corrected(**arguments, covariates=x)["se"] / sd).std() < 0.1


def test_an_empirical_null_takes_df_and_needs_a_peak():
    rng = np.random.default_rng(0)
    se = np.sqrt(rng.chisquare(6, 2000) / 6)
    post = eb.denoise(rng.normal(0.3, 1.3, 2000), se=se, df=6, null="empirical", prior="normal")
    null = post.learned.reader.empirical_null
    np.testing.assert_allclose([null.centre, null.spread], [[0.3], [1.3]], atol=0.15)
    assert (post.svalue <= 0.1).sum() < 5
    with pytest.raises(eb.InputError, match="no central peak"):
        eb.denoise(rng.normal(rng.choice([-3, 3], 500)), se=1, null="empirical")


def test_new_rows_match_whole_numbers_and_are_counted_in_new_groups(rows, tmp_path, capsys):
    old, new, model = (str(tmp_path / name) for name in ("old.csv", "new.csv", "model.ebm"))
    codes = np.arange(600) % 3
    pd.DataFrame({"y": rows["y"] + 4 * codes, "g": codes}).to_csv(old, index=False)
    pd.DataFrame({"y": [0.0] * 3, "g": [1.0, 2.0, 7.0]}).to_csv(new, index=False)
    assert not main(["denoise", old, "--y", "y", "--se", "1", "--groups", "g", "--save", model])
    capsys.readouterr()
    assert not main(["apply", model, new, "--json"])
    assert json.loads(capsys.readouterr().out)["new_groups"] == {"g": 1}
    assert "1 row(s) by g" in str(eb.load(model).apply([0, 0], se=1, covariates={"g": [1.0, 9.0]}))

    assert not main(["denoise", old, "--y", "y", "--se", "1", "--by", "g", "--save", model + "2"])
    capsys.readouterr()
    assert main(["apply", model + "2", new, "--json"])
    found = json.loads(capsys.readouterr().out)
    assert list(found["groups"]) == ["1.0", "2.0"]
    assert "holds 1 row(s)" in found["failed"]["7.0"]


def test_a_bad_covariance_is_refused_by_its_index():
    with pytest.raises(eb.InputError, match=r"covs\[1\]|component 1"):
        eb.NormalMixturePrior([1, 1], np.zeros((2, 2)), [np.eye(2), [[1, 2], [2, 1]]])


def test_intervals_and_signs_agree_on_neighborhoods(data):
    post = eb.denoise("effect", se="se", data=pd.read_csv(data / "neighborhoods.csv"))
    assert post.prior.trends.uses_noise
    assert not (excludes_zero(post, 0.95) & (post.lfsr > 0.25)).any()


def test_linked_variants_exclude_zero_no_more_than_raw(data):
    table = pd.read_csv(data / "raw" / "Tissue_1.fastqtl.gz", sep="\t")
    assert excludes_zero(eb.denoise(table.slope, se=table.slope_se), 0.9).mean() < 0.12


@pytest.mark.parametrize("name", ["b", "mock"])
def test_yeast_beside_ashr(data, name):
    table = pd.read_csv(data / "genomics" / f"yeast_{name}.csv")
    post = eb.denoise("log_fc", se="se", df=4, covariates="mean_log_expression", data=table)
    if name == "mock":
        assert (post.svalue <= 0.05).sum() <= 5
        return
    ours, theirs = (
        loss(m, table.held_out_log_fc) - loss(table.held_out_se, 0) for m in (post.mean, table.ashr_mean)
    )
    assert ours < 1.03 * theirs
    assert not (excludes_zero(post, 0.95) & (post.lfsr > 0.25)).any()
    assert (post.svalue <= 0.05).sum() > 0.9 * (table.ashr_svalue <= 0.05).sum()
