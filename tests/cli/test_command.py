import csv
import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import empbayes as eb
from empbayes.cli import main

RNG = np.random.default_rng(0)
SE = RNG.uniform(0.5, 1.5, (60, 2))
Y = 3 * RNG.integers(2, size=(60, 2)) + SE * RNG.normal(size=(60, 2))
COUNTS = np.column_stack([RNG.integers(1, 9, (30, 2)), RNG.integers(9, 20, 30), RNG.integers(1, 5, 30)])
K, J, N, W = COUNTS.T


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line in a folder that holds in.csv, and return (status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)
    counts = [",".join(map(str, row)) for row in COUNTS]
    Path("counts.csv").write_text("\n".join(["k,j,n,w", *counts, ""]))
    rows = [",".join([f"{i:03}", *map(str, row)]) for i, row in enumerate(np.hstack([Y, SE]))]
    Path("in.csv").write_text("\n".join(["id,a,b,a_se,b_se", *rows, ""]))
    return lambda line: (main(line.split()), *capsys.readouterr())


def append(line):
    with open("in.csv", "a") as file:
        file.write(line + "\n")


def written():
    with open("out.csv", newline="") as file:
        return list(csv.DictReader(file))


def test_out_adds_posterior_means_to_the_rows_as_they_were(run):
    status, out, err = run("fit in.csv --y a,b --se a_se,b_se --out out.csv")
    assert (status, err) == (0, "")
    assert "out.csv" in out
    kept = [line.rsplit(",", 2)[0] for line in Path("out.csv").read_text().splitlines()]
    assert kept == Path("in.csv").read_text().splitlines()
    means = [[float(row["a_mean"]), float(row["b_mean"])] for row in written()]
    np.testing.assert_allclose(means, eb.fit(Y, se=SE).posterior_mean(), atol=1e-9)


@pytest.mark.parametrize(
    ("flags", "y", "options"),
    [
        ("--y a --se a_se", Y[:, 0], {"se": SE[:, 0]}),
        ("--y a,b --se 1", Y, {"se": 1}),
        ("--y a,b --se a_se,2", Y, {"se": SE * [1, 0] + [0, 2]}),
        ("--y a --se 1 --objective l2", Y[:, 0], {"se": 1, "objective": "l2"}),
        ("--y a --se 1 --config model.toml", Y[:, 0], {"se": 1, "atoms": "grid"}),
        ("--y a --se 1 --config model.toml --atoms adaptive", Y[:, 0], {"se": 1}),
    ],
)
def test_json_reports_the_fit_that_the_library_gives(run, flags, y, options):
    Path("model.toml").write_text('atoms = "grid"\n')
    status, out, _ = run(f"fit in.csv {flags} --json")
    fit = eb.fit(y, **options)
    assert status == 0
    assert json.loads(out) == {
        "rows": 60,
        "atoms": len(fit.prior.weights),
        "log_likelihood": pytest.approx(fit.log_likelihood, abs=1e-4),
        "gap": pytest.approx(fit.gap, abs=1e-6),
    }


@pytest.mark.parametrize(
    ("flags", "y", "options"),
    [
        ("--y k --se 2 --weights w", K, {"se": 2, "weights": W}),
        ("--y k --kernel student_t --se w --df=4", K, {"kernel": "student_t", "se": W, "df": 4}),
        ("--y k --kernel poisson", K, {"kernel": "poisson"}),
        ("--y k --kernel poisson --exposure n", K, {"kernel": "poisson", "exposure": N}),
        (
            "--y k,j --kernel binomial --trials n,9",
            np.c_[K, J],
            {"kernel": "binomial", "trials": np.c_[N, 0 * N + 9]},
        ),
        (
            "--y k --kernel negative_binomial --dispersion 0.1",
            K,
            {"kernel": "negative_binomial", "dispersion": 0.1},
        ),
    ],
)
def test_a_kernels_columns_are_flags(run, flags, y, options):
    assert run(f"fit counts.csv {flags} --out out.csv")[0] == 0
    means = [[float(value) for name, value in row.items() if name.endswith("_mean")] for row in written()]
    np.testing.assert_allclose(np.squeeze(means), eb.fit(y, **options).posterior_mean(), rtol=1e-3)


@pytest.mark.parametrize(
    ("flags", "y", "options"),
    [
        ("in.csv --y a --se a_se", Y[:, 0], {"se": SE[:, 0]}),
        ("in.csv --y a,b --se a_se,b_se --null 0,3", Y, {"se": SE, "null": [0, 3]}),
        ("in.csv --y a --se a_se --df 4", Y[:, 0], {"se": SE[:, 0], "df": 4}),
        ("in.csv --y a --se 1 --null none --seed 3", Y[:, 0], {"se": 1, "null": None, "seed": 3}),
        ("in.csv --y a --se 1 --null -1 --prior normal", Y[:, 0], {"se": 1, "null": -1, "prior": "normal"}),
        ("counts.csv --y k --kernel poisson --weights w", K, {"kernel": "poisson", "weights": W}),
        (
            "counts.csv --y k --kernel poisson --truncated",
            K,
            {"kernel": {"name": "poisson", "truncated": True}},
        ),
    ],
)
def test_denoise_writes_and_prints_what_the_library_gives(run, flags, y, options):
    status, out, err = run(f"denoise {flags} --level 0.8 --out out.csv")
    post = eb.denoise(y, **options)
    assert (status, err) == (0, "")
    assert out.startswith(f"{post}\nWrote out.csv")
    file, _, names = flags.split()[:3]
    expected = {
        f"{name}_{figure}": values.reshape(len(y), -1)[:, axis]
        for axis, name in enumerate(names.split(","))
        for figure, values in post.figures(0.8).items()
    }
    rows = written()
    assert list(rows[0]) == [*Path(file).read_text().split()[0].split(","), *expected]
    for name, values in expected.items():
        np.testing.assert_allclose([float(row[name]) for row in rows], values, atol=1e-4)


def test_denoise_learns_an_empirical_null(run):
    np.savetxt("z.csv", 0.7 * np.random.default_rng(0).normal(size=1000), header="z", comments="")
    out = run("denoise z.csv --y z --se 1 --null empirical")[1]
    assert float(re.search(r"spread ([\d.]+)", out)[1]) == pytest.approx(0.7, abs=0.1)


def test_denoise_prints_json_with_null_where_a_figure_does_not_apply(run):
    post = eb.denoise(Y[:, 0], se=1)
    assert json.loads(run("denoise in.csv --y a --se 1 --json --out out.csv")[1]) == {
        "rows": 60,
        "prior": post.choice,
        "null_share": pytest.approx(post.null_share),
        "sign_calls": (post.svalue <= 0.1).sum(),
    }
    counts = json.loads(run("denoise counts.csv --y k --kernel poisson --json")[1])
    assert (counts["null_share"], counts["sign_calls"]) == (None, None)


@pytest.mark.parametrize(
    ("flags", "clashes"), [("--se 1", True), ("--kernel poisson --null 2", True), ("--kernel poisson", False)]
)
def test_a_null_figures_column_clashes_before_the_work_and_only_with_a_null(run, monkeypatch, flags, clashes):
    def stop(*_, **__):
        raise eb.InputError("The work began.")

    monkeypatch.setattr(eb, "denoise", stop)
    Path("clash.csv").write_text("k,k_lfsr\n1,0\n4,0\n")
    err = run(f"denoise clash.csv --y k {flags} --out out.csv")[2]
    assert ('already has a column "k_lfsr"' if clashes else "The work began") in err


def test_plugins_lists_the_prior_families(run):
    families = re.findall(r"^prior +(\w+)", run("plugins")[1], re.MULTILINE)
    assert {"auto", "smooth", "discrete", "unimodal", "normal"} <= set(families)


def test_output_columns_take_the_kernels_names_for_theta(run):
    assert (
        run("fit counts.csv --y k --kernel normal_mean_variance --variance j --count n --out out.csv")[0] == 0
    )
    means = [[float(row["k_mean_mean"]), float(row["k_variance_mean"])] for row in written()]
    fit = eb.fit(K, kernel="normal_mean_variance", variance=J, count=N)
    np.testing.assert_allclose(means, fit.posterior_mean())


@pytest.mark.parametrize(
    ("flags", "effort"),
    [
        ("--kernel poisson --truncated", 1),
        ("--config truncated.toml --effort 0.5", 0.5),
        ("--config plain.toml --truncated", 1),
    ],
)
def test_truncated_counts_report_the_unseen(run, flags, effort):
    Path("truncated.toml").write_text('kernel = { name = "poisson", truncated = true }')
    Path("plain.toml").write_text('kernel = "poisson"')
    fit = eb.fit(K, kernel={"name": "poisson", "truncated": True}, weights=W)
    figures = json.loads(run(f"fit counts.csv --y k --weights w {flags} --json")[1])
    assert figures["unseen"] == pytest.approx(fit.unseen())
    assert figures["new_species"] == pytest.approx(fit.new_species(effort))
    assert f"at least {fit.unseen():,.1f}" in run(f"fit counts.csv --y k --weights w {flags}")[1]


def test_a_missing_row_gets_the_priors_mean_and_an_exact_row_keeps_its_value(run):
    append("missing,NA,0,1,1\nexact,7.5,0,0,1")
    assert run("fit in.csv --y a --se a_se --out out.csv")[0] == 0
    prior = eb.fit(Y[:, 0], se=SE[:, 0]).prior
    means = [float(row["a_mean"]) for row in written()[60:]]
    assert means == pytest.approx([prior.weights @ prior.atoms, 7.5], abs=1e-3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required"),
        ("fit in.csv --y a", "--se"),
        ("fit absent.csv --y a --se 1", "Cannot read absent.csv"),
        ("fit in.csv --y a --se a_sd", 'Did you mean "a_se"'),
        ("fit in.csv --y a --se a_se,b_se", "--se has 2 entries and --y has 1"),
        ("fit in.csv --y a,A --se 1", "same column twice"),
        ("fit in.csv --y id --se 1", 'Column "id" is not a number.*data row 61'),
        ("fit in.csv --y a,b --se a_se,b_se", 'Column "b_se" is negative.*data row 61, value -0.2'),
        ("fit in.csv --y a --se -1", "--se -1 is negative"),
        ("fit in.csv --y a --se 1 --kernel student_t", "df is --df"),
        ("fit in.csv --y a --se 1 --kernel poison", 'Did you mean "poisson"'),
        ("fit in.csv --y a --se 1 --trials 3", 'Kernel "normal" does not take --trials'),
        ("fit in.csv --y a --se 1 --jsno", 'Did you mean "--json"'),
        ("fit in.csv --y a --se 1 --weights b_se", 'Column "b_se" is negative.*data row 61'),
        ("fit in.csv --y a --se 1 --truncated", "is for counts"),
        ("fit in.csv --y a --se 1 --effort 2", "never seen .--truncated"),
        ("fit in.csv --y a_se --kernel poisson", 'Column "a_se".*data row 1,'),
        ("fit counts.csv --y k --kernel poisson --exposur n", 'Did you mean "--exposure"'),
        ("fit counts.csv --y k --kernel poisson --truncated --effort -1", "zero or more"),
        ("fit counts.csv --y n --kernel binomial --trials k", 'Column "n".*data row 1,'),
        ("denoise in.csv --y a", "--se"),
        ("denoise in.csv --y a --se b_se", 'Column "b_se" is negative.*data row 61'),
        ("denoise in.csv --y a --se 1 --df b_se", 'Column "b_se" is not above zero.*data row 61'),
        ("denoise in.csv --y a --se 1 --prior smoth", 'Did you mean "smooth"'),
        ("denoise in.csv --y a --se 1 --null zero", "not a number, none or empirical"),
        ("denoise in.csv --y a --se 1 --level 90", "between 0 and 1"),
        ("denoise in.csv --y a --se 1 --seed -1", "seed must be"),
        ("denoise in.csv --y a --se 1 --levle 0.8", 'Did you mean "--level"'),
        ("denoise counts.csv --y k --kernel poisson --df 4", "does not take --df"),
        ("demo --scale 1", "unrecognized"),
        ("fit in.csv --y a --se 1 --backend newtn", 'Did you mean "newton"'),
        ("fit in.csv --y a --se 1 --config absent.toml", "absent.toml"),
        ("fit in.csv --y a --se 1 --encoding utf-9", "No encoding"),
        ("fit in.csv --y b --se b_se --out in.csv", "input file"),  # found before the fit meets b_se
    ],
)
def test_bad_input_prints_one_line_and_exits_2(run, line, message):
    append("last,1,1,1,-0.2")
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert re.search(message, err)


def test_failing_to_converge_exits_1_and_writes_nothing(run, monkeypatch):
    def stall(*_, **__):
        raise eb.ConvergenceError("The gap stalled.", None)

    monkeypatch.setattr(eb.MixingModel, "fit", stall)
    assert run("fit in.csv --y a --se 1 --out out.csv") == (1, "", "empbayes: The gap stalled.\n")
    assert not Path("out.csv").exists()


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_is_asked_for_only_on_a_terminal(run, monkeypatch, terminal):
    asked, fit = [], eb.MixingModel.fit

    def record(model, y, se, progress, **options):
        asked.append(progress)
        return fit(model, y, se=se)

    monkeypatch.setattr(eb.MixingModel, "fit", record)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    run("fit in.csv --y a --se 1")
    assert asked == [terminal]


def test_the_demo_denoises_almost_as_well_as_the_oracle(run):
    status, out, _ = run("demo")
    raw, denoised, oracle = map(float, re.findall(r"^  (?:raw|denoised|oracle) +([\d.]+)", out, re.MULTILINE))
    assert status == 0
    assert denoised < raw / 2
    assert denoised == pytest.approx(oracle, rel=0.05)
    assert float(re.search(r"intervals hold ([\d.]+)%", out)[1]) >= 87
    assert float(re.search(r"([\d.]+)% are wrong", out)[1]) <= 15


def test_a_real_file_reaches_its_known_likelihood(run, data):
    Path("woba.csv").write_bytes((data / "woba.csv").read_bytes())
    assert json.loads(run("fit woba.csv --y x --se s --json")[1])["log_likelihood"] >= 994.2705
