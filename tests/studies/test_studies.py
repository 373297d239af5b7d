import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from scipy import stats

import empbayes as eb
from empbayes import registry
from empbayes.cli import main
from empbayes.studies import STUDIES, calibration_scores
from empbayes.studies.rivals import gaussian_mixture, poisson_regression
from empbayes.studies.run import Run

GRID = np.arange(-15, 15, 0.01)


@pytest.fixture
def reproduce(tmp_path, monkeypatch, capsys):
    """Run the command in a folder that holds a small catalogue, and return (status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)
    rows = np.hstack([eb.simulate("four_points", 100).y, np.ones((100, 2))])
    np.savetxt("apogee.csv", rows, delimiter=",", header="mg_fe,si_fe,mg_fe_se,si_fe_se", comments="")
    return lambda line: (main(["reproduce", *line.split()]), *capsys.readouterr())


def column(table, name):
    return np.array([float(row[name]) for row in table])


def densities_are_close(table):
    return (column(table, "mean_ise")[:2] < 1e-3).all()


def priors_are_close(table):
    return (column(table, "mean_w1") < 0.7).all() and (column(table, "negative_mass")[:2] < 1e-12).all()


def nlp_nears_the_projection(table):
    return column(table, "nlp_to_projection")[-1] < column(table, "projection_to_truth")[-1] / 10


def denoising_helps(table):
    raw, oracle, denoised = column(table, "squared_error")
    return oracle < denoised < raw


def hellinger_risk_falls(table):
    return (column([row for row in table if row["loss"] == "squared Hellinger"], "slope") < 0).all()


def rows_shrink(table):
    raw, denoised = column(table, "mg_fe_sd")
    return denoised < raw


def every_backend_ran(table):
    installed = registry.parts("backend").items()
    able = {
        name for name, cls in installed if cls.takes("likelihood", True) or cls.takes("likelihood", False)
    }
    return {row["backend"] for row in table} == able and np.isfinite(column(table, "gap")).all()


def denoise_is_near_its_targets(table):
    coverage = [row for row in table if row["figure"] == "coverage" and row["rows"] == "500"]
    errors = [row for row in table if row["figure"] == "squared error"]
    margins = (column(table, "value") - column(table, "target")) * [
        1 if row["must_be"] == "at least" else -1 for row in table
    ]
    return (
        column(coverage, "value").min() > 0.8
        and (column(errors, "value") < 1.3 * column(errors, "beside")).all()
        and [row["result"] == "pass" for row in table] == list(margins >= 0)
    )


FINDINGS = {
    "many_dimensions": lambda table: float(table[0]["default"]) < float(table[0]["isotropic"]),
    "calibration": denoise_is_near_its_targets,
    "table1": densities_are_close,
    "table2": densities_are_close,
    "deconvolution": priors_are_close,
    "robustness": nlp_nears_the_projection,
    "four_points": denoising_helps,
    "circle": denoising_helps,
    "two_circles": denoising_helps,
    "rates": hellinger_risk_falls,
    "stars": denoising_helps,
    "apogee": rows_shrink,
    "backends": every_backend_ran,
}


@pytest.mark.parametrize("name", STUDIES)
def test_a_quick_study_writes_its_figure_and_shows_its_finding(reproduce, name):
    status, out, err = reproduce(f"{name} --quick --out a/b" + " --data apogee.csv" * (name == "apogee"))
    assert (status, err) == (0, "")
    with open(f"a/b/{name}.csv", encoding="utf-8", newline="") as file:
        table = list(csv.DictReader(file))
    assert FINDINGS[name](table)
    assert list(table[0]) in [line.split() for line in out.splitlines()]
    assert imread(f"a/b/{name}.png").std() > 0.05


@pytest.mark.parametrize("prior", ["spike_uniform", "triangle"])
def test_the_nlps_error_is_within_a_fifth_of_the_npmles(prior):
    samples = [eb.simulate(prior, 2000, seed=seed) for seed in Run().seeds(50)]
    nlp, npmle = (
        sum(eb.metrics.integrated_squared_error(eb.fit(s.y, se=1, objective=objective), s) for s in samples)
        for objective in ("l2", "likelihood")
    )
    assert nlp == pytest.approx(npmle, rel=0.2)


def test_hellinger_risk_for_a_discrete_prior_falls_nearly_as_one_over_the_rows():
    sizes, risks = [100, 1000, 10_000, 100_000], []
    for rows in sizes:
        samples = (eb.simulate("discrete", rows, seed=rows + seed) for seed in range(20))
        risks.append(sum(eb.metrics.squared_hellinger(eb.fit(s.y, se=1), s) for s in samples))
    assert -1.1 < np.polyfit(np.log(sizes), np.log(risks), 1)[0] < -0.8


def test_the_oracles_calibration_scores_match_plain_numpy():
    truth = eb.simulate("sparse", 300, se=lambda rng, rows: rng.uniform(0.5, 2, rows))
    theta, order = truth.theta, np.argsort(truth.prior.atoms)
    atoms = truth.prior.atoms[order]
    chances = truth.prior.weights[order] * stats.norm.pdf(
        truth.y[:, None], atoms, truth.columns["se"][:, None]
    )
    chances /= chances.sum(axis=1, keepdims=True)
    low, high = (atoms[(chances.cumsum(axis=1) < level).sum(axis=1)] for level in (0.05, 0.95))
    above, below = chances @ (atoms > 0), chances @ (atoms < 0)

    def called(rates):
        return np.argsort(rates)[np.cumsum(np.sort(rates)) <= 0.1 * np.arange(1, 301)]

    right = (np.sign(above - below) == np.sign(theta))[called(1 - np.maximum(above, below))]
    null = theta[called(1 - above - below)] == 0
    post = truth.prior.posterior(truth.y, **truth.arguments)
    assert calibration_scores.accuracy(post, theta) | calibration_scores.calls(post, theta) == pytest.approx(
        {
            "coverage": np.mean((low <= theta) & (theta <= high)),
            "squared error": np.mean((chances @ atoms - theta) ** 2),
            "interval score": np.mean(high - low + 20 * abs(theta - theta.clip(low, high))),
            "true signs": right.sum(),
            "false signs": (~right).sum(),
            "true discoveries": (~null).sum(),
            "false discoveries": null.sum(),
        }
    )


@pytest.mark.parametrize("prior", ["sparse", "heavy_tailed", "weak"])
def test_merging_the_oracles_atoms_barely_moves_its_scores(prior):
    truth = eb.simulate(prior, 2000, se=0.5)
    merged, exact = calibration_scores.oracle(truth), truth.prior.posterior(truth.y, se=0.5)
    scores = [calibration_scores.accuracy(post, truth.theta) for post in (merged, exact)]
    assert scores[0] == pytest.approx(scores[1], rel=0.01)
    np.testing.assert_allclose(merged.lfsr, exact.lfsr, atol=0.003)


def test_the_seed_fixes_a_studys_table():
    study = STUDIES["robustness"].load()
    first, again, other = (study(Run(quick=True, seed=seed)).table for seed in (1, 1, 2))
    assert first == again != other


def test_no_name_lists_the_studies_without_loading_them():
    command = [sys.executable, "-X", "importtime", "-m", "empbayes", "reproduce"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert [line.split()[0] for line in done.stdout.splitlines()] == list(STUDIES)
    assert not {"numpy", "matplotlib"} & set(done.stderr.split())


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("circel", 'Did you mean "circle"? Studies: apogee, backends,'),
        ("apogee", "needs --data"),
        ("apogee --data absent.csv --out out", "absent.csv"),
        ("apogee --data apogee.csv", "it is the input file"),
        ("circle --data apogee.csv", "Leave out --data"),
        ("circle --seed -1", "seed must be"),
        ("circle --out apogee.csv", "Cannot write in the folder apogee.csv"),
    ],
)
def test_bad_arguments_are_refused_with_their_cause(reproduce, line, cause):
    status, _, err = reproduce(line)
    assert status == 2
    assert cause in err
    assert not list(Path().rglob("*.png"))


def test_the_gaussian_mixture_is_never_sharper_than_the_noise():
    rng = np.random.default_rng(0)
    density = gaussian_mixture(rng.normal(0, 0.1, 500), rng)
    np.testing.assert_allclose(density(GRID), stats.norm.pdf(GRID), atol=0.005)


def test_the_gaussian_mixture_recovers_three_normals():
    rng = np.random.default_rng(0)
    means, sds = np.array([-6, 0, 6]), np.array([1, 2, 1.5])
    density = gaussian_mixture(rng.normal(means, sds, (2000, 3)).ravel(), rng)
    np.testing.assert_allclose(density(GRID), stats.norm.pdf(GRID[:, None], means, sds).mean(1), atol=0.008)


def test_poisson_regression_matches_the_first_six_moments():
    y = eb.simulate("spike_uniform", 2000).y
    fitted = poisson_regression(y)(GRID) * 0.01
    for power in range(7):
        assert fitted @ (GRID / 6) ** power == pytest.approx(np.mean((y / 6) ** power), abs=0.003)
