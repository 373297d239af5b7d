"""The shortcuts for very many rows give what the plain sums give."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from scipy.stats import norm

import empbayes as eb
from empbayes.data.compression import Accuracy, compress
from empbayes.data.sampling import sampled
from empbayes.solver.block_passes import BlockPasses
from empbayes_backends.elimination import Elimination
from empbayes_plugins.kernels.normal import Normal
from empbayes_plugins.kernels.normal.lattice_block import LatticeBlock
from independent import Check, workload


@pytest.mark.parametrize("offset", [0, 1e4])
def test_sums_through_a_lattice_match_the_direct_ones(offset):
    rng = np.random.default_rng(0)
    se = rng.uniform(1, 1.5, (4000, 2)) * [0.01, 30]
    y, atoms = (offset + rng.normal(size=(count, 2)) * [0.02, 60] for count in (4000, 600))
    rows = Normal().check(y, {"se": se})
    block = Normal().block(eb.Rows(y, rows.columns, np.full(4000, 1 / 4000)), torch.device("cpu"))
    assert isinstance(block, LatticeBlock)
    assert block.pays(600, 1.3)
    terms, weights = norm.logpdf(y, atoms[:, None], se).sum(axis=2), rng.dirichlet(np.ones(600))
    marginal = block.log_mixture(atoms, weights)
    np.testing.assert_allclose(marginal, logsumexp(terms, 0, weights[:, None]), rtol=0, atol=1e-9)
    ratios, scores = np.exp(terms - marginal.numpy()) / 4000, (y - atoms[:, None]) / se**2
    value, gradient, hessian, _ = block.slopes(atoms, marginal)
    np.testing.assert_allclose([value, block.heights(atoms, marginal)], [ratios.sum(axis=1)] * 2, atol=1e-9)
    unit = se.min(axis=0)
    np.testing.assert_allclose(gradient * unit, np.einsum("mn,mna->ma", ratios, scores) * unit, atol=1e-8)
    curvatures = np.einsum("mn,mna,mnb->mab", ratios, scores, scores) - (ratios @ se**-2)[:, None] * np.eye(2)
    np.testing.assert_allclose(hessian * unit * unit[:, None], curvatures * unit * unit[:, None], atol=1e-7)


@pytest.mark.parametrize("kind", ["plain", "weighted", "outliers", "rounded"])
def test_condensed_rows_keep_the_likelihood_and_the_gap(kind):
    rng = np.random.default_rng(1)
    rows = {"y": 100 + 0.1 * (rng.choice([0, 2, 9], 40_000) + rng.normal(size=40_000)), "se": 0.1}
    if kind == "weighted":
        rows["weights"] = rng.exponential(size=40_000)
    rows["y"][:2] = [-1e4, 104] if kind == "outliers" else rows["y"][:2]
    rows["y"][::50] = rows["y"][::50].round(1 if kind == "rounded" else 15)
    fit = eb.fit(**rows)
    assert len(compress(fit.data.rows, Accuracy.EXACT, Normal())) < 8000
    mean = fit.log_likelihood / np.sum(rows.get("weights", 40_000))
    assert abs(mean - Check(rows, fit.prior.atoms, fit.prior.weights).mean_log_likelihood) < 1e-10
    assert fit.certify(tol=1e-7) < 1.2e-6


@pytest.mark.parametrize("kind", ["plain", "weighted", "outliers"])
def test_fine_bins_leave_the_rows_at_most_one_step(kind):
    rng = np.random.default_rng(2)
    se = rng.uniform(0.5, 2, 80_000)
    rows = {"y": rng.choice([0, 2, 7], 80_000) + se * rng.normal(size=80_000), "se": se}
    rows["weights"] = rng.exponential(size=80_000) if kind == "weighted" else np.ones(80_000)
    rows["y"][:2] = [-1e4, 30] if kind == "outliers" else rows["y"][:2]
    fit = eb.fit(**rows)
    sizes = [record.rows for record in fit.history]
    assert len(set(sizes)) == 3
    assert sizes.count(80_000) <= 2
    mean = fit.log_likelihood / rows["weights"].sum()
    assert abs(mean - Check(rows, fit.prior.atoms, fit.prior.weights).mean_log_likelihood) < 1e-10
    assert fit.certify(tol=1e-7) < 1.2e-6


@pytest.mark.parametrize("seed", range(3))
def test_bins_stay_near_their_rows_under_very_uneven_weights(seed):
    rng = np.random.default_rng(seed)
    y, se = rng.standard_t(2, (80_000, 1)), rng.uniform(0.9, 1.1, (80_000, 1))
    rows = eb.Rows(y, {"se": se}, 10 ** rng.uniform(-30, 0, 80_000), located=(y, se))
    for accuracy in Accuracy.COARSE, Accuracy.FINE:
        bins = compress(rows, accuracy, Normal())
        assert np.abs(np.log(bins.columns["se"])).max() < 0.6


def test_a_sample_keeps_needed_rows_and_is_unbiased():
    rng = np.random.default_rng(0)
    y, needs = rng.normal(size=(50_000, 1)), np.append(np.full(10, 1e6), np.ones(49_990))
    rows = eb.Rows(y, {}, np.ones(50_000), located=(y, rng.uniform(0.5, 2, y.shape)))
    sample = sampled(rows, needs, 5000, rng.random(50_000))
    assert 4500 < len(sample) < 5500
    assert (sample.y[:10] == y[:10]).all()
    assert (sample.weights[:10] == 1).all()
    assert sample.weights.sum() == pytest.approx(50_000, rel=0.05)


@pytest.mark.parametrize(
    ("name", "atoms"), [(("circle", "correlated"), "adaptive"), (("clusters", "varying"), "exemplars")]
)
def test_curvature_from_a_sample_reaches_the_same_optimum(monkeypatch, name, atoms):
    rows = workload(*name, 5000, 3)
    monkeypatch.setattr(Normal, "compress", lambda *_: None)
    plain = eb.fit(**rows, atoms=atoms)
    monkeypatch.setattr("empbayes_plugins.objectives.likelihood.FEWEST_SKETCHED", 1000)
    monkeypatch.setattr("empbayes_plugins.objectives.likelihood.ROWS_PER_ATOM", 5)
    monkeypatch.setattr("empbayes_backends.quadratic.FEWEST_SKETCHED", 0)
    monkeypatch.setattr("empbayes.solver.search.free.AFFORDABLE_PAIRS", 1000)
    sketched = eb.fit(**rows, atoms=atoms)
    assert [r.loss for r in sketched.history] != [r.loss for r in plain.history]
    assert sketched.loss == pytest.approx(plain.loss, abs=1e-6)


def passes_over(y, se):
    rows = Normal().check(y, {"se": se})
    return BlockPasses(Normal(), replace(rows, located=Normal().locate(rows)), torch.device("cpu"))


def plain_slopes(y, se, points, log_marginal):
    ratios = np.exp(norm.logpdf(y, points[:, None], se).sum(axis=2) - log_marginal) / len(y)
    scores = (y - points[:, None]) / se**2
    curvatures = np.einsum("mn,mna,mnb->mab", ratios, scores, scores)
    curvatures -= (ratios @ se**-2.0)[:, None] * np.eye(y.shape[1])
    return ratios.sum(axis=1), np.einsum("mn,mna->ma", ratios, scores), curvatures


@pytest.fixture
def small_transforms(monkeypatch):
    monkeypatch.setattr("empbayes.solver.partition.FEWEST_FOR_CLASSES", 0)
    monkeypatch.setattr("empbayes.solver.block_passes.FEWEST_FOR_TRANSFORM", 10)
    monkeypatch.setattr("empbayes_plugins.kernels.normal.gauss_transform.NODES_PER_ROW", 1000)


def cloud(rows=6000):
    rng = np.random.default_rng(0)
    theta, se = rng.uniform(0, 20, (rows, 2)), rng.uniform(0.85, 1.2, (rows, 2))
    se[:20] /= 8  # too rare a class for a lattice
    return theta + se * rng.normal(size=se.shape), se, theta


@pytest.mark.parametrize("outlier", [0, 9, 1e4])
def test_sums_through_a_gauss_transform_match_the_direct_ones(small_transforms, outlier):
    y, se, theta = cloud()
    y[-1] = -outlier
    atoms = np.vstack([theta[:300], y[-1] + 3 * (outlier < 10)])
    passes, points = passes_over(y, se), np.vstack([atoms, [[-30, 5], [5, 1e3], [1e3, 1e3]]])
    # The second round takes the marginals and the field from the same exponentials.
    for weights in np.random.default_rng(1).dirichlet(np.full(len(atoms), 5), 2):
        marginal = passes.log_marginal(eb.DiscretePrior(atoms, weights))
        plain = logsumexp(norm.logpdf(y, atoms[:, None], se).sum(axis=2), 0, weights[:, None])
        np.testing.assert_allclose(passes.gather(marginal), plain, rtol=0, atol=2e-9)
        slopes = passes.slopes(points, marginal)
        for ours, theirs in zip(slopes, plain_slopes(y, se, points, plain), strict=False):
            np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-7)
        np.testing.assert_allclose(passes.heights(points, marginal), slopes.value, atol=1e-9)
        assert (np.linalg.eigvalsh(slopes.metric) > 0).all()
        assert outlier or passes.local_maxima(len(atoms), 1, marginal) is not None


def test_a_gauss_transform_is_as_exact_far_from_zero(small_transforms):
    y, se, theta = cloud()
    passes, atoms = passes_over(y + 1e12, se), theta[:300] + 1e12
    marginal = passes.log_marginal(eb.DiscretePrior(atoms, np.full(300, 1 / 300)))
    assert passes.local_maxima(300, 1, marginal) is not None
    plain = plain_slopes(y + 1e12, se, atoms, passes.gather(marginal))[0]
    np.testing.assert_allclose(passes.heights(atoms, marginal), plain, rtol=1e-9)


def test_a_gauss_transform_lists_a_peak_that_only_rare_rows_make(small_transforms):
    y, se, _ = cloud()
    y[:20] = 10
    lattice = np.stack(np.meshgrid(*[np.arange(0.5, 20)] * 2), axis=-1).reshape(-1, 2)
    passes = passes_over(y, np.where(se < 0.2, 0.2, se))
    local_maxima = passes.local_maxima(
        400, 2, passes.log_marginal(eb.DiscretePrior(lattice, np.full(400, 1 / 400)))
    )
    assert np.abs(local_maxima - 10).max(axis=1).min() < 0.3  # half the spacing of the list
    assert len(local_maxima) < 10


def test_a_fit_through_a_gauss_transform_is_optimal(small_transforms, monkeypatch):
    y, se, theta = cloud()
    rows, local_maxima, listed = {"y": y - [0, 0.6] * theta, "se": se}, BlockPasses.local_maxima, []
    monkeypatch.setattr(
        BlockPasses, "local_maxima", lambda *given: listed.append(local_maxima(*given)) or listed[-1]
    )
    fit = eb.fit(**rows)
    assert listed[-1] is not None
    mean = Check(rows, fit.prior.atoms, fit.prior.weights).mean_log_likelihood
    assert fit.log_likelihood / len(y) == pytest.approx(mean, abs=1e-10)
    assert Check(rows, fit.prior.atoms, fit.prior.weights).gap(300) <= 1e-6


def test_single_precision_keeps_five_digits():
    rng = np.random.default_rng(0)
    y, se, atoms = rng.normal(size=(5000, 4)) * 2, rng.uniform(0.5, 2, (5000, 4)), rng.normal(size=(40, 4))
    passes = passes_over(y, se)
    marginal = passes.log_marginal(eb.DiscretePrior(atoms, np.full(40, 1 / 40)))
    rough_slopes, plain = (
        passes.slopes(atoms, marginal, exact=False),
        plain_slopes(y, se, atoms, passes.gather(marginal)),
    )
    assert not np.allclose(rough_slopes.value, plain[0], rtol=1e-12, atol=0)
    for ours, theirs, tolerance in zip(rough_slopes, plain, (1e-5, 1e-4, 1e-3), strict=False):
        np.testing.assert_allclose(ours, theirs, atol=tolerance * plain[0].max())


def test_a_loose_fit_in_many_dimensions_reports_an_exact_gap():
    rows = workload("clusters", "varying", 120, 1)
    fit = eb.fit(**rows, tol=1e-4)
    assert fit.gap == pytest.approx(Check(rows, fit.prior.atoms, fit.prior.weights).gap(), abs=3e-7)


def test_a_ridge_on_an_elimination_equals_starting_again():
    rng = np.random.default_rng(0)
    root, columns, vector = rng.normal(size=(30, 40)), rng.normal(size=(30, 7)), rng.normal(size=7)
    added = np.zeros(30)
    added[[3, 11, 12]] = 0.1, 50, 1e9
    free = Elimination(root @ root.T, columns)
    free.add_ridge(np.array([0]), np.array([5.0]))  # a later change replaces this one
    free.add_ridge(np.flatnonzero(added), added[added > 0])
    solved = np.linalg.solve(root @ root.T + np.diag(added), columns)
    np.testing.assert_allclose(free.shift, columns.T @ solved, atol=1e-10)
    np.testing.assert_allclose(free.solve(vector), solved @ vector, atol=1e-10)
