"""The shortcuts for very many rows give what the plain sums give."""

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from scipy.stats import norm

import empbayes as eb
from empbayes.sampling import sampled
from empbayes_plugins.kernels.normal import Normal
from empbayes_plugins.kernels.normal.lattice_block import LatticeBlock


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
    bends = np.einsum("mn,mna,mnb->mab", ratios, scores, scores) - (ratios @ se**-2)[:, None] * np.eye(2)
    np.testing.assert_allclose(hessian * unit * unit[:, None], bends * unit * unit[:, None], atol=1e-7)


@pytest.mark.parametrize("kind", ["plain", "weighted", "outliers", "rounded"])
def test_condensed_rows_keep_the_likelihood_and_the_gap(referee, kind):
    rng = np.random.default_rng(1)
    rows = {"y": 100 + 0.1 * (rng.choice([0, 2, 9], 40_000) + rng.normal(size=40_000)), "se": 0.1}
    if kind == "weighted":
        rows["weights"] = rng.exponential(size=40_000)
    rows["y"][:2] = [-1e4, 104] if kind == "outliers" else rows["y"][:2]
    rows["y"][::50] = rows["y"][::50].round(1 if kind == "rounded" else 15)
    fit = eb.fit(**rows)
    assert len(fit.data.kernel.condensed(fit.data.rows)) < 8000
    mean = fit.log_likelihood / np.sum(rows.get("weights", 40_000))
    assert abs(mean - referee.mean_log_likelihood(rows, fit.prior.atoms, fit.prior.weights)) < 1e-10
    assert fit.certify(tol=1e-7) < 1.2e-6


def test_a_sample_keeps_needed_rows_and_is_unbiased():
    rng = np.random.default_rng(0)
    y, needs = rng.normal(size=(50_000, 1)), np.append(np.full(10, 1e6), np.ones(49_990))
    rows = eb.Rows(y, {}, np.ones(50_000), located=(y, rng.uniform(0.5, 2, y.shape)))
    sample = sampled(rows, needs, 5000, rng.random(50_000))
    assert 4500 < len(sample) < 5500
    assert (sample.y[:10] == y[:10]).all()
    assert (sample.weights[:10] == 1).all()
    assert sample.weights.sum() == pytest.approx(50_000, rel=0.05)


@pytest.mark.parametrize(("name", "atoms"), [("circle_correlated", "adaptive"), ("clusters_5d", "exemplars")])
def test_curvature_from_a_sample_reaches_the_same_optimum(workloads, monkeypatch, name, atoms):
    rows = workloads.make(name, 5000, 3)[0]
    monkeypatch.setattr(Normal, "binned", lambda *_: None)
    plain = eb.fit(**rows, atoms=atoms)
    monkeypatch.setattr("empbayes_plugins.objectives.likelihood.FEWEST_SKETCHED", 1000)
    monkeypatch.setattr("empbayes_plugins.objectives.likelihood.ROWS_PER_ATOM", 5)
    monkeypatch.setattr("empbayes.quadratic.FEWEST_SKETCHED", 0)
    monkeypatch.setattr("empbayes.free_search.AFFORDABLE_PAIRS", 1000)
    sketched = eb.fit(**rows, atoms=atoms)
    assert [r.loss for r in sketched.history] != [r.loss for r in plain.history]
    assert sketched.loss == pytest.approx(plain.loss, abs=1e-6)
