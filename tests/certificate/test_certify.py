"""`fit.certify()` is never below the gap, and comes within its tolerance of it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.polynomial.chebyshev import chebvander
from scipy import optimize, special, stats

import empbayes as eb
from empbayes.certificate import chebyshev
from empbayes.certificate.chebyshev import NODES, ORDER
from empbayes.certificate.entry import enclosure_of

NORMAL = ["line", "plane", "correlated", "space", "correlated space"]
COUNTS = [(name, cut) for name in ("poisson", "binomial", "negative_binomial") for cut in (False, True)]


def draw(kind, rng, n):
    if kind in ("poisson", "binomial"):
        return draw_counts(kind, False, rng, n) | {"kernel": kind}
    d = 1 if kind == "line" else 3 if "space" in kind else 2
    se, theta = rng.uniform(0.5, 2, (n, d)), 2.0 * rng.integers(2, size=(n, d))
    y = theta + se * rng.normal(size=(n, d))
    if "correlated" not in kind:
        return {"y": y, "se": se, "weights": rng.uniform(0.1, 3, n)}
    root = np.linalg.qr(rng.normal(size=(n, d, d)))[0] * se[:, None]
    return {"y": y, "cov": root @ root.mT}


def draw_counts(name, truncated, rng, n):
    effort = np.round(10 ** rng.uniform(0, 2.5, n))
    y = np.maximum(rng.binomial(effort.astype(int), rng.beta(0.4, 0.7, n)), truncated)
    rows = {"y": y, "kernel": {"name": name, "truncated": truncated}}
    rows["trials" if name == "binomial" else "exposure"] = effort
    return rows | ({"dispersion": 10 ** rng.uniform(-3, 1, n)} if name == "negative_binomial" else {})


def count_log_prob(rows, theta):
    """(rows, points), by SciPy."""
    y = rows["y"][:, None]
    if "trials" in rows:
        law = stats.binom(rows["trials"][:, None], theta)
    elif "dispersion" in rows:
        size = 1 / rows["dispersion"][:, None]
        law = stats.nbinom(size, size / (size + rows["exposure"][:, None] * theta))
    else:
        law = stats.poisson(rows["exposure"][:, None] * theta)
    return law.logpmf(y) - (law.logsf(0) if rows["kernel"]["truncated"] else 0)


def under(atoms, weights=(1.0,), **rows):
    return replace(eb.fit(**rows, max_iter=0), prior=eb.DiscretePrior(atoms, weights))


@pytest.mark.parametrize("kind", [*NORMAL, "poisson", "binomial"])
def test_a_fits_gap_is_proven_to_the_tolerance(referee, kind):
    rows = draw(kind, np.random.default_rng(0), 16 if "space" in kind else 40)
    fit = eb.fit(**rows)
    gap = max(referee.gap(rows, fit.prior.atoms, fit.prior.weights), fit.gap)
    assert gap <= fit.certify() <= gap + 1.1e-6


@settings(max_examples=20)
@given(
    st.sampled_from([*NORMAL, "poisson", "binomial"]), st.integers(0, 999), st.sampled_from([1e-4, 0.03, 1])
)
def test_a_spoiled_prior_is_never_certified_below_the_referee(referee, kind, seed, damage):
    rng = np.random.default_rng(seed)
    rows = draw(kind, rng, int(rng.integers(1, 16)))
    fit = eb.fit(**rows, max_iter=int(rng.choice([0, 8])))
    atoms, weights = fit.prior.atoms, fit.prior.weights
    atoms = atoms * np.exp(-damage * rng.random(atoms.shape))
    bad = eb.DiscretePrior(atoms, weights * np.exp(3 * damage * rng.normal(size=len(weights))))
    with np.errstate(all="ignore"):
        gap = referee.gap(rows, bad.atoms, bad.weights)
    assert gap <= replace(fit, prior=bad).certify(tol=1e-5) <= gap + 0.01


@pytest.mark.parametrize(("name", "truncated"), COUNTS)
def test_counts_match_a_dense_grid(name, truncated):
    rows = draw_counts(name, truncated, np.random.default_rng(1), 20)
    grid = np.append(np.geomspace(1e-9, 1e-3, 300), np.linspace(1e-3, 1, 4000))
    table = count_log_prob(rows, grid if name == "binomial" else np.append(grid, np.geomspace(1, 9, 500)))
    fit = eb.fit(**rows)
    assert fit.gap <= fit.certify() <= 2.1e-6
    for atoms in ([0.5], [0.01, 0.3, 0.9], np.linspace(0.001, 0.999, 50)):
        weights = np.full(len(atoms), 1 / len(atoms))
        marginals = special.logsumexp(count_log_prob(rows, np.array(atoms)), axis=1, b=weights)
        gap = special.logsumexp(table - marginals[:, None], axis=0, b=1 / len(table)).max()
        assert gap <= replace(fit, prior=eb.DiscretePrior(atoms, weights)).certify() <= gap + 1e-3


def _check_enclosure(rows, low, high, rng):
    """Each row's maximum and interpolation error along a random line through each axis of one box."""
    data = eb.fit(**rows, max_iter=0).data
    enclosure, every = enclosure_of(data.kernel, data.to_fit(), torch.device("cpu")), slice(None)
    along = np.linspace(-1, 1, 101)
    interpolate = chebvander(along, ORDER - 1) @ np.linalg.inv(chebvander(NODES, ORDER - 1))
    corners = torch.tensor(low), torch.tensor(high)
    log_top = enclosure.log_top(*corners, every)
    tops, errors = log_top.exp().numpy(), enclosure.log_error(*corners, every, log_top).exp().numpy()
    for box, axis in np.ndindex(low.shape):
        places = np.tile(rng.uniform(-1, 1, low.shape[1]), (ORDER + len(along), 1))
        places[:, axis] = np.append(NODES, along)
        points = low[box] + (high - low)[box] * (1 + places) / 2
        values = enclosure.log_prob(torch.tensor(points), every).exp().numpy()
        assert (values <= tops[box] * (1 + 1e-10) + 1e-300).all()
        off = np.abs(interpolate @ values[:ORDER] - values[ORDER:])
        assert (off <= errors[box, axis] + 1e-10 * tops[box] + 1e-300).all()


@pytest.mark.parametrize("kind", NORMAL)
def test_normal_bounds_hold_row_by_row(kind):
    rng = np.random.default_rng(2)
    rows = draw(kind, rng, 30)
    centres, halves = rng.normal(size=(2, 60, rows["y"].shape[1])) * 4
    _check_enclosure(rows, centres - abs(halves), centres + abs(halves), rng)


@pytest.mark.parametrize(("name", "truncated"), COUNTS)
def test_count_bounds_hold_row_by_row(name, truncated):
    rng = np.random.default_rng(3)
    centres = rng.beta(0.5, 0.7, (100, 1))
    halves = np.minimum(centres, 1 - centres) * rng.uniform(0, 0.5, (100, 1))
    _check_enclosure(draw_counts(name, truncated, rng, 30), centres - halves, centres + halves, rng)


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_the_maximum_of_a_polynomial(dimension):
    nodes = chebyshev.lattice(dimension)
    values = 1 - ((nodes - 0.3) ** 2).sum(axis=1) * (1.5 + nodes.mean(axis=1) ** 13)
    for precision in (0.1, 1e-3, 1e-8):
        lower, upper = chebyshev.maximum(values.reshape([ORDER] * dimension), 0, precision)
        assert lower <= 1 <= upper + 1e-13 <= lower + 1.26 * precision


@pytest.mark.parametrize("distance", [0.0, 0.01, 3.0, 300.0])
@pytest.mark.parametrize(("origin", "se"), [(0.0, 1.0), (2.0**40, 1.0), (0.0, 1e-60)])
def test_one_row_has_half_its_squared_distance(distance, origin, se):
    atom = origin + distance * se
    gap = ((atom - origin) / se) ** 2 / 2
    assert gap <= under([atom], y=[origin], se=se).certify() <= gap + 2e-6


def test_a_peak_outside_the_rows_box():
    y, cov = np.array([[-1.0, 0], [1, 0]]), np.array([[[1, 0.99], [0.99, 1]], [[1, -0.99], [-0.99, 1]]])
    gap = (1 / (1 - 0.99**2) - 1) / 2  # at (0, 0.99)
    assert gap <= under([[0.0, 0.0]], y=y, cov=cov).certify() <= gap + 2e-6
    fit = eb.fit(y, cov=cov, atoms="exemplars")
    assert fit.converged
    assert fit.certify() == pytest.approx(np.log(2) - 0.5, abs=2e-6)


@pytest.mark.parametrize("corr", [None, [[1, 0.6], [0.6, 1]]])
def test_missing_coordinates(corr):
    y = np.array([[4.0, np.nan], [np.nan, -3.0], [0.0, 0.0]])
    cov = np.eye(2) if corr is None else np.array(corr)

    def loss(t):
        both = np.exp(-t @ np.linalg.solve(cov, t) / 2)
        return -np.log(
            (np.exp((y[0, 0] ** 2 - (t[0] - 4) ** 2) / 2) + np.exp((9 - (t[1] + 3) ** 2) / 2) + both) / 3
        )

    gap = -optimize.minimize(loss, [4.0, -3.0]).fun
    assert gap <= under([[0.0, 0.0]], y=y, se=1, corr=corr).certify() <= gap + 2e-6


@pytest.mark.parametrize("limits", [(0.5, None), (None, -30), ([0, None], [None, 1])])
def test_only_priors_within_the_bounds_count(limits):
    rows = draw("correlated", np.random.default_rng(4), 30)
    fit = eb.fit(**rows, bounds=limits)
    assert fit.gap <= fit.certify() <= 3e-6
    assert replace(fit, bounds=None).certify(tol=0.01) > 0.01


@pytest.mark.parametrize("options", [{"atoms": {"name": "grid", "size": 6}}, {"objective": "l2"}])
def test_the_bound_is_over_all_priors_and_of_the_likelihood(referee, options):
    rows = draw("line", np.random.default_rng(5), 200)
    fit = eb.fit(**rows, **options)
    gap = referee.gap(rows, fit.prior.atoms, fit.prior.weights)
    assert 100 * fit.gap < gap <= fit.certify() <= gap + 2e-6


def test_oblique_needles(referee):
    rng = np.random.default_rng(7)
    root = np.linalg.qr(rng.normal(size=(20, 2, 2)))[0] * [0.01, 2]
    rows = {"y": rng.normal(size=(20, 2)), "cov": root @ root.mT}
    fit = eb.fit(**rows)
    gap = max(referee.gap(rows, fit.prior.atoms, fit.prior.weights), fit.gap)
    assert gap <= fit.certify() <= gap + 2e-6


def test_part_of_apogee(referee, workloads):
    rows = workloads.make("apogee", 400)[0]
    fit = eb.fit(**rows)
    assert referee.gap(rows, fit.prior.atoms, fit.prior.weights) <= fit.certify() <= 1e-5


@pytest.mark.parametrize("atom", [0.0, 1.0])
def test_a_prior_that_rules_out_a_row(atom):
    assert under([atom], y=[0, 2, 5], kernel="binomial", trials=5).certify() == np.inf


def test_stopping_early_gives_a_looser_bound():
    fit = eb.fit(**draw("plane", np.random.default_rng(6), 50), max_iter=1)
    assert fit.certify(tol=1e-8) <= fit.certify(tol=0.1) + 1e-8 < fit.certify(max_seconds=1e-9) < np.inf


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ({"y": np.eye(4), "se": 1}, {}, "up to 3 dimensions, and theta has 4"),
        ({"y": [0.0, 1], "se": 1, "kernel": "laplace"}, {}, "no bounds for this kernel"),
        ({"y": [[0, 1], [2, 3]], "kernel": "poisson"}, {}, "counts in one"),
        ({"y": [0.0], "se": 1}, {"tol": 0}, "tol must be"),
        ({"y": [0.0], "se": 1}, {"max_seconds": -1}, "max_seconds must be"),
    ],
)
def test_refusals(rows, options, message):
    with pytest.raises(eb.InputError, match=message):
        eb.fit(**rows, max_iter=0).certify(**options)


def test_a_negative_rate_and_a_saved_fit_are_refused(tmp_path):
    with pytest.raises(eb.InputError, match="outside the kernel's support"):
        under([-1.0], y=[1, 2], kernel="poisson").certify()
    eb.fit([0.0, 1], se=1).save(tmp_path / "fit.ebm")
    with pytest.raises(eb.InputError, match="needs the fitted rows"):
        eb.load(tmp_path / "fit.ebm").certify()


@pytest.mark.parametrize("seed", [0, 7])
def test_the_search_finds_peaks_where_needles_cross(seed):
    rng = np.random.default_rng(seed)
    se = np.where(np.arange(3) == rng.integers(3, size=(40, 1)), 0.01, 3.0)
    fit = eb.fit(3 * rng.normal(size=se.shape) + se * rng.normal(size=se.shape), se=se)
    assert fit.certify(tol=1e-4) < 1.1e-4
