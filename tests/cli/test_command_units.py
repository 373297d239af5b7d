"""The command on long tables."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from python_calamine import CalamineWorkbook

import empbayes as eb
from empbayes.cli import main
from empbayes.tables import excel

LABELS = ["007", "7", "=1+1", *(f"u{i}" for i in range(9))]
FORMULA = "y ~ x + arm + (1 | id)"


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    unit = rng.permutation(np.repeat(np.arange(12), 6))
    x, arm = rng.normal(size=72), rng.choice(["none", "drug"], 72)
    y = 4.0 * (unit % 3) + 2 * x + (arm == "none") + rng.normal(0, 0.5, 72)
    columns = {"id": np.array(LABELS)[unit], "y": y, "x": x, "arm": arm, "site": rng.choice(["a", "b"], 72)}
    frame = pd.DataFrame(columns).assign(k=unit % 3, n=5, w=1 + unit % 2, late=x > 0)
    frame.to_csv("in.csv", index=False)
    return frame


@pytest.fixture
def run(frame, capsys):
    return lambda line: (main(shlex.split(line)), *capsys.readouterr())


def written(path="out.csv"):
    return pd.read_csv(path, dtype={"id": str})


def sheet():
    return CalamineWorkbook.from_path("out.xlsx").get_sheet_by_index(0, load_merged_cells=False).to_python()


def test_a_formula_gives_a_row_for_each_unit_and_its_model_applies(run, frame):
    status, out, _ = run(f"fit in.csv --formula '{FORMULA}' --weights w --out out.csv --save m.ebm --json")
    fit, summary = eb.fit(FORMULA, data=frame, weights="w"), json.loads(out)
    assert (status, summary["rows"], summary["units"]) == (0, 72, 12)
    assert list(summary["shared"]) == ["x", "arm[none]", "sigma"]
    assert summary["shared"]["x"] == pytest.approx(dict(fit.shared.loc["x"]), rel=1e-4)
    assert list(written()) == ["id", "Intercept_mean"]
    assert list(written().id) == list(fit.units)
    np.testing.assert_allclose(written().Intercept_mean, fit.posterior_mean(), atol=1e-5)
    np.testing.assert_allclose(eb.load("m.ebm").posterior_mean(frame), fit.posterior_mean(), atol=1e-5)

    frame[frame.arm == "none"].to_parquet("new.parquet")
    assert run("apply m.ebm new.parquet --out out.parquet")[0] == 0
    found = pd.read_parquet("out.parquet")
    assert list(found.id) == list(frame[frame.arm == "none"].id.unique())
    np.testing.assert_allclose(
        found.Intercept_mean, fit.posterior_mean(frame[frame.arm == "none"]), atol=1e-4
    )
    assert "names its columns" in run("apply m.ebm in.csv --unit site")[2]


def test_a_posterior_from_python_needs_no_flags(run, frame):
    post = eb.denoise("y ~ x + late + (x | id)", data=frame, se=0.7, prior="normal")
    post.save("m.ebm")
    assert run("apply m.ebm in.csv --out out.csv")[0] == 0
    pd.testing.assert_frame_equal(written(), post.to_frame().reset_index(), check_dtype=False, atol=1e-5)


def test_a_model_from_arrays_needs_its_columns_named(run, frame):
    fit = eb.fit(frame.k.to_numpy(), unit=frame.id.to_numpy(), kernel="binomial", trials=5)
    fit.save("m.ebm")
    assert "Give --unit" in run("apply m.ebm in.csv --y k")[2]
    assert run("apply m.ebm in.csv --y k --unit id --out out.csv")[0] == 0
    np.testing.assert_allclose(written().k_mean, fit.posterior_mean())


def test_denoise_takes_units_with_covariates_and_reports_their_labels(run, frame):
    line = (
        "denoise in.csv --y y --unit id --var 4 --covariates k --prior normal --out out.csv --report r.html"
    )
    assert run(line)[0] == 0
    post = eb.denoise("y", unit="id", se=2, covariates=["k"], prior="normal", data=frame)
    np.testing.assert_allclose(written().y_low, post.interval()[0], atol=1e-5)
    assert "<td>007</td>" in Path("r.html").read_text()


def test_one_label_in_two_groups_is_two_units_and_labels_stay_text_in_a_workbook(run, frame):
    assert run("fit in.csv --y k --unit id --kernel binomial --trials n --by site --out out.xlsx")[0] == 0
    head, *rows = sheet()
    assert head == ["site", "id", "k_mean"]
    assert [row[:2] for row in rows] == frame[["site", "id"]].drop_duplicates().to_numpy().tolist()
    fit = eb.fit("k", unit="id", kernel="binomial", trials="n", data=frame[frame.site == "b"])
    np.testing.assert_allclose([row[2] for row in rows if row[0] == "b"], fit.posterior_mean())


def test_a_workbooks_labels_come_from_the_right_rows(run, frame):
    excel.write(
        Path("in.xlsx"), ["y", "id"], [(1, "007"), (2, "007"), (None, None), (5, 8), (3, "007"), (7, 9)]
    )
    assert run("fit in.xlsx --y y --unit ID --se 1 --out out.xlsx")[2].count("is missing") == 1
    excel.write(Path("in.xlsx"), ["y", "id", "z"], [(1, "007"), (2, "007"), (), (5, 8), (3, "007"), (7, 9)])
    assert run("fit in.xlsx --y y --unit ID --se 1 --out out.xlsx")[0] == 0
    rows = sheet()
    assert [row[0] for row in rows] == ["id", "007", 8, 9]


def test_a_large_parquet_file_is_not_streamed(run, frame, monkeypatch):
    frame.to_parquet("in.parquet")
    monkeypatch.setattr("empbayes.streaming.source.MOST_LOADED", 10)
    assert json.loads(run("fit in.parquet --y y --unit id --se 1 --json")[1])["units"] == 12
    assert "without --formula or --unit" in run("fit in.parquet --y y --unit id --se 1 --scheduler none")[2]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "Give --y"),
        (f"--formula '{FORMULA}' --y y", "Leave out --y"),
        (f"--formula '{FORMULA}' --unit id", "Leave out --unit"),
        (f"--formula '{FORMULA}' --se x,n", "give one"),
        ("--formula y", "has no ~"),
        ("--formula 'y ~ ram + (1 | id)'", 'Did you mean "arm"'),
        ("--y y --unit y", "cannot name the units"),
        ("--y y --unit id --se 1 --df 3", "student_t"),
        ("--formula 'y ~ (1 | id)' --kernel poisson", 'Column "y" is'),
    ],
)
def test_conflicts_are_refused(run, flags, cause):
    status, _, err = run(f"denoise in.csv {flags}")
    assert status == 2
    assert cause in err


@pytest.mark.parametrize(("column", "cell"), [("id", ""), ("x", "oops"), ("n", "-1"), ("k", "0.5")])
def test_a_fault_names_the_files_column_and_row(run, frame, column, cell):
    frame = frame.astype(str)
    frame.loc[40, column] = cell
    frame.to_csv("in.csv", index=False)
    err = run("fit in.csv --formula 'k ~ x + (1 | id)' --kernel binomial --trials n --by site")[2]
    assert f'Column "{column}"' in err
    assert "data row 41" in err


class Scaled(eb.Kernel):
    def log_prob(self, y, theta, unit):
        return -(((y - theta) / unit) ** 2) / 2 - unit.log()


class Rooted(eb.Kernel):
    def log_prob(self, y, theta):
        return -((torch.sqrt(y) - theta) ** 2) / 2


def test_a_kernels_own_column_wins_over_the_flag(run, frame, monkeypatch):
    monkeypatch.setattr("empbayes.cli.fit._model", lambda _: eb.MixingModel.from_config({"kernel": Scaled()}))
    assert run("fit in.csv --y y --unit w --out out.csv")[0] == 0
    expected = eb.fit(frame.y, kernel=Scaled(), unit=frame.w).posterior_mean()
    np.testing.assert_allclose(written().y_mean, expected, atol=1e-5)


def test_a_kernels_fault_names_the_unit(run, monkeypatch):
    monkeypatch.setattr("empbayes.cli.fit._model", lambda _: eb.MixingModel.from_config({"kernel": Rooted()}))
    Path("in.csv").write_text("id,y\na,1\na,2\na,3\nb,2\nb,-1\n")
    assert 'Unit "b", from data row 4,' in run("fit in.csv --y y --unit id")[2]
