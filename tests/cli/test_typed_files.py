"""Files whose columns have types: those of statistical packages, FITS and Parquet."""

import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from astropy.table import Table

import empbayes as eb
from empbayes.cli import main
from empbayes.tables import parquet
from empbayes.tables.writing import write_pieces

ROWS = pd.DataFrame(
    {"site": ["a", "bb", "c", "d", "e"], "y": [0.31, -1.4, np.nan, 2.6, -0.08], "se": [0.2, 0.9, 1, 0.3, 0.4]}
)
WRITERS = {
    "old.dta": lambda path: ROWS.to_stata(path, write_index=False, version=114),
    "new.dta": lambda path: ROWS.to_stata(path, write_index=False, version=118),
    "a.sav": lambda path: pyreadstat.write_sav(ROWS, path),
    "a.zsav": lambda path: pyreadstat.write_sav(ROWS, path, compress=True),
    "5.xpt": lambda path: pyreadstat.write_xport(ROWS, path, file_format_version=5),
    "8.xpt": lambda path: pyreadstat.write_xport(ROWS, path, file_format_version=8),
    "a.fits": lambda path: Table.from_pandas(ROWS).write(path),
    "a.fits.gz": lambda path: Table.from_pandas(ROWS).write(path),
}


def denoise(path, out):
    return main(["denoise", str(path), "--y", "y", "--se", "se", "--prior", "normal", "--out", str(out)])


@pytest.mark.parametrize("name", WRITERS)
def test_a_packages_file_gives_the_numbers_of_its_rows(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert denoise(tmp_path / name, tmp_path / "out.csv") == 0
    found = pd.read_csv(tmp_path / "out.csv")
    pd.testing.assert_frame_equal(found[ROWS.columns], ROWS)
    np.testing.assert_allclose(found.y_mean, eb.denoise(ROWS.y, se=ROWS.se, prior="normal").mean, atol=1e-9)


@pytest.mark.parametrize(("name", "kind"), [("new.dta", "Stata"), ("a.sav", "SPSS"), ("a.fits", "FITS")])
def test_a_file_cut_short_is_refused(tmp_path, capsys, name, kind):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:200])
    assert denoise(path, tmp_path / "out.csv") == 2
    assert f"as {kind}" in capsys.readouterr().err


def test_a_missing_reader_names_its_extra(tmp_path, capsys, monkeypatch):
    WRITERS["a.sav"](tmp_path / "a.sav")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    assert denoise(tmp_path / "a.sav", tmp_path / "out.csv") == 2
    assert ".[readstat]" in capsys.readouterr().err


def test_value_labels_are_named_and_declared_missing_values_are_missing(tmp_path, capsys):
    coded = ROWS.assign(arm=[1, 2, 1, 2, 1], y=ROWS.y.fillna(99))
    labels = {"arm": {1: "control", 2: "drug"}}
    pyreadstat.write_sav(coded, tmp_path / "a.sav", variable_value_labels=labels, missing_ranges={"y": [99]})
    assert denoise(tmp_path / "a.sav", tmp_path / "out.csv") == 0
    assert "the codes of arm" in capsys.readouterr().err
    np.testing.assert_array_equal(pd.read_csv(tmp_path / "out.csv").y, ROWS.y)


def test_a_fits_cell_may_hold_an_array(tmp_path):
    table = Table.from_pandas(ROWS)
    table["flux"] = np.arange(10).reshape(5, 2)
    table.write(tmp_path / "a.fits")
    assert denoise(tmp_path / "a.fits", tmp_path / "out.csv") == 0
    assert pd.read_csv(tmp_path / "out.csv").flux[4] == "[8, 9]"


@pytest.fixture
def typed(tmp_path):
    frame = ROWS.set_index("site").assign(
        took=pd.to_timedelta(range(5), "s"),
        arm=pd.Categorical(list("babab"), ["b", "a", "unused"], ordered=True),
        when=pd.date_range("2020-01-01", periods=5, tz="Asia/Tokyo"),
        wide=[Decimal("1" * 45 + ".25")] * 5,
        parts=[[k] * k for k in range(5)],
    )
    frame.to_parquet(tmp_path / "in.parquet", row_group_size=2)
    return tmp_path / "in.parquet"


def assert_kept(source, out):
    before, after = pq.read_table(source), pq.read_table(out)
    assert after.select(before.column_names).equals(before)
    frame = pd.read_parquet(source)
    pd.testing.assert_frame_equal(pd.read_parquet(out)[frame.columns], frame)
    return after


def test_parquet_keeps_every_type_and_its_index(typed, tmp_path):
    assert denoise(typed, tmp_path / "out.parquet") == 0
    means = assert_kept(typed, tmp_path / "out.parquet")["y_mean"]
    np.testing.assert_allclose(means, eb.denoise(ROWS.y, se=ROWS.se, prior="normal").mean, atol=1e-9)


@pytest.mark.parametrize("batch", [1, 2, 100])
def test_pieces_need_not_end_where_batches_do(typed, tmp_path, monkeypatch, batch):
    monkeypatch.setattr(parquet, "BATCH_ROWS", batch)
    runs = (range(3), range(3, 4), range(4, 5))
    pieces = [(parquet.view(typed, rows), {"row": np.array(rows, float)}) for rows in runs]
    write_pieces(parquet.view(typed), tmp_path / "out.parquet", ["row"], pieces, False)
    assert assert_kept(typed, tmp_path / "out.parquet")["row"].equals(pa.chunked_array([np.arange(5.0)]))
