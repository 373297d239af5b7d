import csv
import datetime as dt
import gzip
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

from empbayes._base.errors import InputError
from empbayes.tables import check_output, excel, read_labels, read_numbers, read_table, write_table

TEXT = "id,version,n,y\n007,1.10,12,1.50\n=1+1,2,,NA\n"
HALVES = {"m": np.array([0.5, np.nan])}


def convert(source, target, added, **options):
    table = read_table(source, ["y"], **options)
    write_table(table, target, added, numbers=read_numbers(table, ["y"]).columns)
    return target


def y_of(path, **options):
    return read_numbers(read_table(path, ["y"], **options), ["y"]).columns["y"]


def sheet_of(path):
    return CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for i, row in enumerate(rows):
                sheet.write_row(i, 0, row)
    return path


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in.csv").write_text(TEXT)
    return tmp_path / "in.csv"


@pytest.mark.parametrize(
    ("suffix", "start"), [("gz", b"\x1f\x8b"), ("bz2", b"BZh"), ("xz", b"\xfd7z"), ("zst", b"\x28\xb5")]
)
def test_compressed_text_is_written_by_name_and_read_by_content(source, suffix, start):
    packed = convert(source, source.with_suffix(f".tsv.{suffix}"), HALVES).rename(source.with_name("data"))
    assert packed.read_bytes().startswith(start)
    assert read_table(packed, ["m"]).delimiter == "\t"
    np.testing.assert_array_equal(y_of(packed), [1.5, np.nan])


def test_a_zip_of_one_table_is_read(source):
    with zipfile.ZipFile(source.with_suffix(".zip"), "w") as archive:
        archive.write(source, "in.csv")
    np.testing.assert_array_equal(y_of(source.with_suffix(".zip")), [1.5, np.nan])


@pytest.mark.parametrize("suffix", [".csv.gz", ".csv.zst", ".csv.xz", ".parquet", ".xlsx"])
def test_a_truncated_file_is_refused(source, suffix):
    path = convert(source, source.with_suffix(suffix), HALVES)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=r"Cannot (read|unpack)"):
        y_of(path)


def test_text_becomes_numbers_only_where_nothing_is_lost(source):
    assert pq.read_table(convert(source, source.with_suffix(".parquet"), HALVES)).to_pydict() == {
        "id": ["007", "=1+1"],
        "version": ["1.10", "2"],
        "n": [12, None],
        "y": [1.5, None],
        "m": [0.5, None],
    }
    book = convert(source, source.with_suffix(".xlsx"), HALVES)
    assert sheet_of(book)[1:] == [["007", "1.10", 12, 1.5, 0.5], ["=1+1", "2", "", "", ""]]
    assert b"<f>" not in zipfile.ZipFile(book).read("xl/worksheets/sheet1.xml")


def test_parquet_keeps_its_types(tmp_path):
    columns = {
        "id": [2**60 + 1, None],
        "day": [dt.date(2024, 2, 29), None],
        "at": pa.array([dt.datetime(2024, 1, 2, tzinfo=dt.UTC)] * 2, pa.timestamp("us", "UTC")),
        "tags": [["a"], []],
        "y": [0.1 + 0.2, None],
    }
    pq.write_table(pa.table(columns), tmp_path / "in.parquet")
    np.testing.assert_array_equal(y_of(tmp_path / "in.parquet"), [0.1 + 0.2, np.nan])
    out = pq.read_table(convert(tmp_path / "in.parquet", tmp_path / "out.parquet", HALVES))
    assert out.drop(["m"]).to_pydict() == pa.table(columns).to_pydict()
    book = convert(tmp_path / "in.parquet", tmp_path / "out.xlsx", HALVES)
    assert sheet_of(book)[1][:2] == [str(2**60 + 1), dt.date(2024, 2, 29)]
    text = convert(tmp_path / "in.parquet", tmp_path / "out.csv", HALVES).read_text()
    assert text.splitlines()[1].startswith(f"{2**60 + 1},2024-02-29,")


def test_a_workbook_keeps_its_cells_below_a_title_and_across_blank_rows(tmp_path):
    header, first, second = ["id", "day", "y"], ["12", dt.date(2024, 2, 29), 1.25], [7, True, "n/a"]
    path = workbook(
        tmp_path / "in.xlsx", notes=[["Read me"]], data=[["A\ntitle"], [], header, first, [], second]
    )
    np.testing.assert_array_equal(y_of(path), [1.25, np.nan])
    assert sheet_of(convert(path, tmp_path / "out.xlsx", HALVES))[1:] == [[*first, 0.5], [*second, ""]]
    text = convert(path, tmp_path / "out.csv", HALVES).read_text()
    assert text == "id,day,y,m\n12,2024-02-29,1.25,0.5\n7,True,n/a,\n"


def test_a_merged_cell_belongs_to_each_of_its_rows(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "in.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("B2", "site")
        sheet.merge_range("B3:B4", "north")
        sheet.write_column("C2", ["y", 1, 2])
    assert read_labels(read_table(tmp_path / "in.xlsx", ["y"]), 0).tolist() == ["north", "north"]


def test_two_fitting_sheets_need_a_choice(tmp_path):
    path = workbook(tmp_path / "in.xlsx", a=[["y"], [1]], b=[["y"], [2]])
    with pytest.raises(InputError, match=r"a, b. Choose one with --sheet"):
        y_of(path)
    assert y_of(path, sheet="b") == [2]


def test_excels_row_limit_is_refused_by_the_check(source, monkeypatch):
    monkeypatch.setattr(excel, "MAX_ROWS", 1)
    with pytest.raises(InputError, match="Excel holds 1 rows, and this needs 2"):
        check_output(read_table(source, ["y"]), source.with_suffix(".xlsx"), ["m"])


words = st.text(st.characters(codec="utf-8", exclude_categories=["C"]), max_size=5)
cells = words | st.text('=+-@07.e ",;\n', max_size=5) | st.integers().map(str)


@pytest.mark.parametrize("suffix", [".tsv.gz", ".parquet", ".xlsx"])
@settings(max_examples=10)
@given(rows=st.lists(st.tuples(st.floats(-1e9, 1e9), cells), min_size=1, max_size=6))
def test_every_cell_survives_a_trip_through_each_format(tmp_path_factory, suffix, rows):
    folder = tmp_path_factory.mktemp("trip")
    with gzip.open(folder / "in.csv.gz", "wt", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("y", "text"), *rows])
    there = convert(folder / "in.csv.gz", folder / f"there{suffix}", {"m": np.arange(len(rows)) / 2})
    table = read_table(there, ["y", "m"])
    y, m = read_numbers(table, ["y", "m"]).columns.values()
    np.testing.assert_allclose(y, [row[0] for row in rows], rtol=1e-15 * (suffix == ".xlsx"))
    np.testing.assert_array_equal(m, np.arange(len(rows)) / 2)
    texts = table.database.sql(f"SELECT {table.text(1)} FROM cells").fetchall()
    assert texts == [row[1:] for row in rows]
