"""Tables as other tools write them give the numbers of a clean file."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import empbayes as eb
from empbayes.cli import main

Y, SE = np.array([0.31, -1.4, 2.6, -0.08]), np.array([0.22, 0.9, 0.3, 0.41])
ROWS = [f"g{k},{y},{se}" for k, (y, se) in enumerate(zip(Y, SE, strict=True))]
CLEAN = "\n".join(["gene,y,se", *ROWS, ""])
CASES = Path(__file__).parents[3] / "shared" / "cases"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run denoise on some content, and return its status, its standard error and any rows that it wrote."""
    monkeypatch.chdir(tmp_path)

    def work(content, flags="--y y --se se"):
        Path("in.txt").write_bytes(content.encode() if isinstance(content, str) else content)
        status = main(["denoise", "in.txt", *shlex.split(flags), "--prior", "normal", "--out", "out.tsv"])
        return status, capsys.readouterr().err, None if status else pd.read_csv("out.tsv", sep="\t")

    return work


@pytest.fixture(scope="module")
def clean():
    return eb.denoise(Y, se=SE, prior="normal")


@pytest.mark.parametrize(
    ("content", "flags", "note"),
    [
        (CLEAN.removeprefix("gene,").replace(",", "\t"), "", "one cell short"),
        (CLEAN.removeprefix("gene,").replace(",", " "), "", "one cell short"),
        (CLEAN.replace("gene,y,se", '"y","se"'), "", "one cell short"),
        ("# a, comment\n" * 3000 + CLEAN, "", "line 3001"),
        (CLEAN.replace("se\n", "se\n----,--,---\n"), "", ""),
        (CLEAN.replace("se\n", "se\n,cm,cm\n---,---,---\n"), "--units-row", ""),
        (CLEAN + "\nSource: somewhere\nNotes\n", "", "2 line(s)"),
        (CLEAN + ",,\nSource: somewhere,,\n", "", "1 line(s)"),
        (CLEAN + 'Total,1.43,\n"---"\n"A note, with a comma."\n', "", '"Total"'),
        (CLEAN + "Total,1.43,1.83\nAverage:,0.36,\n", "", '"Average:"'),
        (CLEAN + 'All,9,9\n\nA 5" note, 2020\n', "--footer 2", "2 line(s)"),
        (CLEAN.replace("g1", "g\xe9").encode("cp1252"), "", "--encoding"),
        (CLEAN.replace("\n", "," * 1100 + "\n"), "", ""),
    ],
    ids=range(13),
)
def test_what_surrounds_the_rows_changes_no_number(run, clean, content, flags, note):
    status, err, rows = run(content, f"--y y --se se {flags}")
    assert status == 0, err
    assert note in err
    np.testing.assert_allclose(rows.y_mean, clean.mean)


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (CLEAN + "g5\n", "--footer"),
        (CLEAN + "Total,7,7\n", "--footer 0"),
        ("y,se\n1,5,2\n2,25,1\n", "has 3"),
        (CLEAN + "g5,Not Available,1\ng6,Too Few,1\n", '--missing "Not Available" --missing "Too Few"'),
        (CLEAN.replace("g1", "東京　都").encode("shift_jis"), "--encoding"),
        (CLEAN.replace("g1", "Šťastný").encode("cp1250"), "--encoding"),
    ],
    ids=range(6),
)
def test_what_is_not_plain_is_refused_with_the_way_out(run, content, fault):
    status, err, _ = run(content)
    assert status
    assert fault in err


def test_a_named_row_with_no_values_and_a_total_that_is_data_stay(run):
    assert len(run(CLEAN + "the last gene,,\n")[2]) == 5
    assert len(run(CLEAN + "Total,7,7\n", "--y y --se se --footer 0")[2]) == 5


def test_further_words_for_missing(run, clean):
    _, err, rows = run(
        CLEAN + "g5,Suppressed,1\ng6,-999,1\n", "--y y --se se --missing suppressed --missing=-999"
    )
    np.testing.assert_allclose(rows.y_mean[:4], clean.mean)
    assert "usually the small ones" in err


def test_names_keep_their_commas_and_hashes(run, clean):
    content = CLEAN.replace("gene,y,se", '#CHROM,"per 100,000","se, 1"')
    for flags in "--y 'per 100,000' --se 'se, 1'", "--y '\"per 100,000\"' --se '\"se, 1\"'":
        np.testing.assert_allclose(run(content, flags)[2]["per 100,000_mean"], clean.mean)
    assert Path("out.tsv").read_text().startswith("#CHROM\tper")


@pytest.mark.parametrize("flags", ["--t t", "--p p", "--interval low,high --interval-level 0.9"])
def test_errors_come_from_tests_and_intervals(run, clean, flags):
    reach = stats.norm.isf(0.05) * SE
    table = {"y": Y, "t": Y / SE, "p": 2 * stats.norm.sf(abs(Y / SE)), "low": Y - reach, "high": Y + reach}
    np.testing.assert_allclose(
        run(pd.DataFrame(table).to_csv(), f"--y y {flags}")[2].y_mean, clean.mean, 1e-6
    )


def test_ratios_are_analysed_as_logarithms_and_apply_remembers(run, clean):
    reach = stats.norm.isf(0.025) * SE
    content = np.exp(pd.DataFrame({"y": Y, "low": Y - reach, "high": Y + reach})).to_csv()
    rows = run(content, "--y y --interval low,high --ratio --save model.ebm")[2]
    expected = [*np.exp([clean.mean, clean.interval(0.9)[1]]), clean.sd]
    np.testing.assert_allclose([rows.y_mean, rows.y_high, rows.y_log_sd], expected, 1e-6)
    assert not main(["apply", "model.ebm", "in.txt", "--out", "again.tsv"])
    np.testing.assert_allclose(pd.read_csv("again.tsv", sep="\t").y_mean, rows.y_mean)
    assert 'Column "y" is not above zero' in run(CLEAN, "--y y --se se --ratio")[1]


COUNTS = "--kernel poisson --y Deaths --exposure Population"
HOSPITALS = "--kernel binomial --y Readmissions --trials Discharges --missing 'Not Available'"


@pytest.mark.parametrize(
    ("name", "flags", "count"),
    [
        ("r_write_table.txt", "--y log2FoldChange --se lfcSE", 5),
        ("long_header.ecsv", "--y parallax --se parallax_error", 5),
        ("vizier.tsv", "--y Plx --se e_Plx --units-row", 5),
        ("comma_in_name.csv", "--y 'Cases per 100,000' --se SE", 4),
        ("wonder_footer.txt", COUNTS, 4),
        ("wonder_suppressed.txt", f"{COUNTS} --missing Suppressed", 4),
        ("not_available.csv", f"{HOSPITALS} --missing 'Too Few to Report'", 5),
        ("interval_and_notes.csv", "--y Rate --interval 'Lower 95%,Upper 95%'", 4),
        ("no_se.assoc.linear", "--y BETA --t STAT", 5),
        ("p_value_only.tsv", "--y logFC --p PValue", 5),
        ("hash_header.glm.linear", "--y BETA --se SE", 4),
    ],
)
def test_files_in_the_form_of_real_tools(run, name, flags, count):
    if not CASES.exists():
        pytest.skip("needs ../shared/cases")
    status, err, rows = run((CASES / name).read_bytes(), flags)
    assert status == 0, err
    assert len(rows) == count


@pytest.mark.parametrize(("text", "bounds"), [("0,", (0, None)), ("-1,2", (-1, 2)), (",0.5", (None, 0.5))])
def test_bounds_hold_the_true_values(tmp_path, text, bounds):
    (table := tmp_path / "in.csv").write_text(CLEAN)
    flags = [str(table), "--y", "y", "--se", "se", "--bounds", text, "--threads", "1", "--out"]
    expected = {
        "fit": eb.fit(Y, se=SE, bounds=bounds).posterior_mean(),
        "denoise": eb.denoise(Y, se=SE, bounds=bounds).mean,
    }
    for verb, means in expected.items():
        out = tmp_path / f"{verb}.csv"
        assert main([verb, *flags, str(out)]) == 0
        np.testing.assert_allclose(pd.read_csv(out).y_mean, means, atol=1e-5)


def test_bounds_on_ratios_are_ratios(tmp_path):
    table, out = tmp_path / "in.csv", tmp_path / "out.csv"
    pd.DataFrame({"odds": np.exp(Y), "t": Y / SE}).to_csv(table, index=False)
    flags = ["--y", "odds", "--t", "t", "--ratio", "--bounds", "1,2", "--out", str(out)]
    assert main(["denoise", str(table), *flags]) == 0
    found = pd.read_csv(out)
    assert 1 <= found.odds_low.min() < found.odds_high.max() <= 2


@pytest.mark.parametrize("text", ["1", "2,1", "a,b", "1,2,3", "nan,1"])
def test_bad_bounds_are_refused(run, text):
    status, error, _ = run(CLEAN, f"--y y --se se --bounds {text}")
    assert status == 2
    assert "LOW,HIGH" in error


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no device that is always full")
def test_a_full_disk_for_standard_output_is_one_line(run, monkeypatch):
    with Path("/dev/full").open("w") as full, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", full)
        status, error, _ = run(CLEAN)
    assert status == 2
    assert "the disk is full" in error
