import csv
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import empbayes as eb
from empbayes.cli import main

RNG = np.random.default_rng(0)
SE, RHO = RNG.uniform(0.5, 1.5, (40, 2)), RNG.uniform(-0.8, 0.8, 40)
Y = 3 * RNG.integers(2, size=(40, 2)) + SE * RNG.normal(size=(40, 2))
SITE = np.array(["north", "south"] * 20)
COLUMNS = {
    "site": SITE,
    "name": [f"<b>item {i}" for i in range(40)],
    **dict(zip(["a", "b", "sa", "sb", "va", "vb"], np.hstack([Y, SE, SE**2]).T, strict=True)),
    "rho": RHO,
    "vab": RHO * SE.prod(axis=1),
}
QUICK = "--y a --se sa --prior normal"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with open("in.csv", "w", newline="") as file:
        csv.writer(file).writerows([COLUMNS, *zip(*COLUMNS.values(), strict=True)])
    return lambda line: (main(line.split()), *capsys.readouterr())


def column(name, path="out.csv", delimiter=","):
    with open(path, newline="") as file:
        return np.array([float(row[name] or "nan") for row in csv.DictReader(file, delimiter=delimiter)])


@pytest.mark.parametrize(
    ("flags", "rho"),
    [
        ("--var va,vb", 0),
        ("--cov va,vab,vb", RHO),
        ("--se sa,sb --corr rho", RHO),
        ("--var va,vb --corr 0.5", 0.5),
    ],
)
def test_each_way_to_give_the_noise(run, flags, rho):
    corr = np.eye(2) + np.multiply.outer(rho * np.ones(40), 1 - np.eye(2))
    assert run(f"fit in.csv --y a,b {flags} --out out.csv")[0] == 0
    np.testing.assert_allclose(
        column("b_mean"), eb.fit(Y, se=SE, corr=corr).posterior_mean()[:, 1], atol=1e-3
    )


def test_standard_input(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("in.csv").read_bytes())))
    assert run("fit - --y a --cov va --json")[1] == run("fit in.csv --y a --cov va --json")[1] != ""


def test_a_failed_group_is_named_and_the_rest_are_kept(run):
    with open("in.csv", "a") as file:
        file.write("east,x,1,1,-1,1,1,1,0,0\n")
    status, out, err = run("fit in.csv --y a --se sa --by site --out out.csv --json")
    assert status == 3
    assert 'group "east": Column "sa" is negative in 1 row (data row 41' in err
    summary, means = json.loads(out), column("a_mean")
    assert (summary["rows"], list(summary["failed"]), np.isnan(means[40])) == (41, ["east"], True)
    for site in ("north", "south"):
        fit = eb.fit(Y[site == SITE, 0], se=SE[site == SITE, 0])
        np.testing.assert_allclose(means[:40][site == SITE], fit.posterior_mean())
        assert summary["groups"][site]["log_likelihood"] == pytest.approx(fit.log_likelihood)


@pytest.mark.parametrize(
    "line",
    [
        "fit in.csv --y a,b --cov va,vab,vb",
        "fit in.csv --y a --var va --by site",
        f"denoise in.csv {QUICK} --level 0.5 --by site",
        f"denoise in.csv {QUICK} --df 9",
        f"denoise in.csv {QUICK} --covariates site,b",
    ],
)
def test_apply_needs_no_flags_and_gives_the_same_figures(run, line):
    assert run(f"{line} --out out.csv --save m.ebm")[0] == 0
    assert run("apply m.ebm in.csv --out again.csv")[::2] == (0, "")
    first, again = (Path(name).read_text().splitlines()[0] for name in ("out.csv", "again.csv"))
    assert first == again
    if "--covariates" not in line:  # there, a row's own prior is learned without that row
        for name in first.split(",")[len(COLUMNS) :]:
            np.testing.assert_allclose(column(name, "again.csv"), column(name), atol=1e-9)


@pytest.mark.parametrize("kind", ["fit", "prior", "posterior"])
def test_apply_takes_a_model_saved_from_python(run, kind):
    fit, post = eb.fit(Y[:, 0], se=1), eb.denoise(Y[:, 0], se=1, prior="normal")
    {"fit": fit, "prior": fit.prior, "posterior": post}[kind].save("m.ebm")
    assert "Give --y" in run("apply m.ebm in.csv")[2]
    assert json.loads(run("apply m.ebm in.csv --y b --var vb --out out.csv --json")[1])["rows"] == 40
    new = {"y": Y[:, 1], "se": SE[:, 1]}
    expected = post.apply(**new).mean if kind == "posterior" else fit.posterior_mean(**new)
    np.testing.assert_allclose(column("b_mean"), expected, atol=1e-9)


def test_apply_lets_flags_override_and_names_an_unknown_group(run):
    run("fit in.csv --y a --se sa --by site --save m.ebm")
    Path("new.csv").write_text("site,z,v\nsouth,2,4\nwest,1,1\n")
    status, _, err = run("apply m.ebm new.csv --y z --var v --out out.csv")
    assert (status, 'group "west": The model has no such group' in err) == (3, True)
    south = eb.fit(Y[1::2, 0], se=SE[1::2, 0]).posterior_mean([2], se=2)
    np.testing.assert_allclose(column("z_mean"), [*south, np.nan])


def test_apply_refuses_the_models_columns_in_another_order(run):
    run("fit in.csv --y a,b --se 1 --save m.ebm")
    status, _, err = run("apply m.ebm in.csv --y b,a")
    assert (status, "Give a,b." in err) == (2, True)


def test_plot_and_report(run):
    assert run("fit in.csv --y a --se sa --plot p.png")[0] == 0
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    assert run(f"denoise in.csv {QUICK} --by site --report r.html")[0] == 0
    assert "&lt;b&gt;item" in Path("r.html").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--se sa --out x.csv --save ./x.csv", "--out and --save both name"),
        ("--se sa --report in.csv", "input file"),
        ("--se sa --save absent/m.ebm", "no folder"),
        ("--se sa --plot p.txt", "Cannot write a picture"),
        ("--se sa --out -", "needs a file's name"),
        ("--se sa --report r.html --label nmae", 'Did you mean "name"'),
        ("--se sa --var va", "--se and --var both"),
        ("--var rho", 'Column "rho" is negative'),
        ("--cov va,vb", "it needs 1"),
        ("--se sa --by a", "is in --y"),
    ],
)
def test_refused_before_the_work(run, monkeypatch, flags, message):
    monkeypatch.delattr(eb.MixingModel, "fit")
    status, _, err = run(f"fit in.csv --y a {flags}")
    assert (status, message in err, os.listdir()) == (2, True, ["in.csv"])


def test_no_file_appears_unless_all_do(run, monkeypatch):
    def fail(*_):
        raise OSError("disk full")

    monkeypatch.setattr("empbayes.saving.save", fail)
    assert "m.ebm: disk full" in run("fit in.csv --y a --se 1 --out out.csv --save m.ebm")[2]
    assert os.listdir() == ["in.csv"]


STUCK = """
import hashlib, sys
from empbayes.cli import main, output
def stuck(self, groups, draft):
    draft.write_text("half")
    print("stuck", flush=True)
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)  # a native call that never looks for signals
output.Output._save = stuck
sys.exit(main())
"""


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_ctrl_c_stops_a_native_call_and_leaves_nothing(run, tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", STUCK, *"fit in.csv --y a --se 1 --out out.xlsx --save m.ebm".split()],  # noqa: SIM905
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**os.environ, "TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stdout.readline() == b"stuck\n"
            process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=60)[1], process.returncode) == (
                b"empbayes: interrupted\n",
                130,
            )
        finally:
            process.kill()
    assert os.listdir() == ["in.csv"]


@pytest.mark.parametrize(
    ("name", "flags", "rows"),
    [
        ("EfronMorrisBB.txt", "--y Hits --kernel binomial --trials AtBats", 18),
        ("Tissue_1.fastqtl.gz", "--y slope --se slope_se", 9999),
        ("butterfly.txt", "--y x --weights y --kernel poisson --truncated", 24),
        ("lord_cressie_1975.csv", "--y x --weights N1 --kernel binomial --trials 20", 21),
        ("neighborhoods.csv", "--y p25_coef --se p25_se", 741),
        ("rat-tumors.csv", "--y y --kernel binomial --trials K", 71),
    ],
)
def test_raw_files_are_read_as_they_are(run, data, name, flags, rows):
    assert main(["fit", str(data / "raw" / name), *flags.split(), "--out", "out.csv"]) == 0
    means = column(f"{flags.split()[1]}_mean")
    assert (len(means), np.isfinite(means).all()) == (rows, True)
