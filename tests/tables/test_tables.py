import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from empbayes._base.errors import InputError
from empbayes.tables import check_output, read_numbers, read_table, write_table

CLEAN = "id,y,se\n007,1.5,0.25\nb,-2.125,1\nc,,3\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def save(folder, text, name="in.csv", encoding="utf-8"):
    path = folder / name
    path.write_bytes(text.encode(encoding))
    return path


def read(path, names=("y", "se"), encoding=None, decimal_comma=False, **options):
    table = read_table(path, names, encoding, decimal_comma, **options)
    return list(read_numbers(table, names, decimal_comma).columns.values())


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeffy,se\n1.5,0.25\n-2.125,1\n,3\n",
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": 'id,y,se\n007,"1,5","0,25"\nb,"-2,125",1\nc,,3\n',
    "padding": CLEAN.replace(",", " , "),
    "upper case": CLEAN.upper(),
    "blank rows": CLEAN.replace("\n", "\n\n  \n,,\n"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters below the header": "id,y,se\n007,1.5,0.25,\nb,-2.125,1,\nc,,3,\n",
    "trailing delimiter in the header": CLEAN.replace("se\n", "se,\n"),
    "title": 'Results, "final\n,,\n' + CLEAN,
    "comment naming the columns": "# columns: id, y, se\n" + CLEAN,
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "aligned with spaces": ' "id"   "y" se \n007   1.5 0.25\n "b c" -2.125 1  \n\nc NA 3\n',
    "commented header": "# y,se\n1.5,0.25\n-2.125,1\n,3\n",
    "commented header with spaces": "# y se\n1.5 0.25\n-2.125 1\nnan 3\n",
    "typeset minus": CLEAN.replace("-", "\u2212"),
    **{word: CLEAN.replace(",,", f",{word},") for word in ["NA", "-nan", "#N/A", "NULL", ".", " - "]},
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_files_as_people_save_them_give_the_same_numbers(tmp_path, text):
    np.testing.assert_array_equal(read(save(tmp_path, text)), [[1.5, -2.125, np.nan], [0.25, 1, 3]])


REFUSED = {
    "": "empty",
    "id,y,se\n": "no rows",
    "id,y,sd\na,1,1\n": 'No column named "se".*id, sd, y',
    "y,y,se\n1,2,3\n": '2 columns named "y"',
    CLEAN + "d,1\n": 'data row 4 has 2 .none for column "se"',
    CLEAN + "d,1,5,2\n": "header has 3 cells, but data row 4 has 4",
    "y,se,note\n1,2,\n1,5,2,\n": "data row 2 has 4",
    "Title\n" + CLEAN + "d,1,2,3,4,5,6,7,8\n": "Line 6 has more cells",
    CLEAN + '"d,1,2\ne,1,2\n': "Line 5 has a stray quote",
    CLEAN + "d,<5,1\ne,x,1\n": "\"y\" is not a number in 2 rows .first: data row 4, value '<5'",
    CLEAN + "d,1_0,1\n": "value '1_0'",
    "y,se\nmm,mm\n1,2\n": 'column "y" has "mm". Pass --units-row',
    "mass,y,se\nkg,-,\n3,1,2\n": 'column "mass" has "kg"',
    "id y se\na 1 2\nb  2\n": "data row 2 has 2",
    CLEAN + "Total,-0.7,4.4\n": 'last row is labelled "Total"',
    "y;se\n1,234;1\n": "--decimal-comma",
    "y;se\n1.234;0,5\n": "one decimal mark",
}


@pytest.mark.parametrize(("text", "message"), REFUSED.items())
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(save(tmp_path, text))


def test_decimal_comma_settles_what_is_ambiguous(tmp_path):
    path = save(tmp_path, "y\n1,234\n2,500\n")
    with pytest.raises(InputError, match="--decimal-comma"):
        read(path, ["y"])
    np.testing.assert_array_equal(read(path, ["y"], decimal_comma=True), [[1.234, 2.5]])


def test_bare_delimiters_are_missing_values_when_there_is_no_other_column(tmp_path):
    np.testing.assert_array_equal(read(save(tmp_path, "y,se\n1,2\n,\n\n3,4\n"))[0], [1, np.nan, 3])


def test_a_flag_settles_a_row_that_looks_like_units(tmp_path):
    path = save(tmp_path, "mass,y,se\nkg,-,\n3,1,2\n")
    np.testing.assert_array_equal(read(path, units_row=True), [[1], [2]])
    np.testing.assert_array_equal(read(path, units_row=False), [[np.nan, 1], [np.nan, 2]])


def test_a_missing_first_row_is_not_units(tmp_path):
    np.testing.assert_array_equal(read(save(tmp_path, "id,y,se\na,NA,\nb,1,2\n"))[0], [np.nan, 1])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32"])
@pytest.mark.parametrize("name", ["µ", "Größe ±1 €", "½§†"])
def test_short_western_files_need_no_encoding_named(tmp_path, encoding, name):
    path = save(tmp_path, f"{name},y\n1,–2\n", encoding=encoding)
    np.testing.assert_array_equal(read(path, [name, "y"]), [[1], [-2]])


def test_another_encoding_is_read_once_named(tmp_path):
    path = save(tmp_path, "y,se\n1,2\n", encoding="utf-16-le")
    with pytest.raises(InputError, match="--encoding"):
        read(path)
    np.testing.assert_array_equal(read(path, encoding="utf-16-le"), [[1], [2]])


def test_a_path_is_not_a_pattern(tmp_path):
    save(tmp_path, "y,se\n9,9\n", "it's a.csv")
    np.testing.assert_array_equal(read(save(tmp_path, "y,se\n1,2\n", "it's [a].csv")), [[1], [2]])
    with pytest.raises(InputError, match="Cannot read"):
        read(tmp_path / "*.csv")


cells = st.text(st.characters(codec="utf-8", exclude_characters="\0\r"), max_size=6) | st.text(' ",;\n\t#07')


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(cells, st.floats(allow_nan=False), cells), min_size=1, max_size=20))
def test_every_cell_survives_the_round_trip(tmp_path_factory, rows):
    folder = tmp_path_factory.mktemp("trip")
    with (folder / "in.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("", "y", "it's"), *rows])
    table = read_table(folder / "in.csv", ["y"])
    write_table(table, folder / "out.csv", {"copy": read_numbers(table, ["y"]).columns["y"]})
    with (folder / "out.csv").open(encoding="utf-8", newline="") as file:
        header, *written = csv.reader(file)
    assert header == ["", "y", "it's", "copy"]
    assert [(a, y, b, float(copy)) for a, y, b, copy in written] == [(a, repr(y), b, y) for a, y, b in rows]


def test_a_long_table_keeps_its_order(tmp_path):
    lines = [f"{i:07},{i}" for i in range(300_000)]
    table = read_table(save(tmp_path, "id,y\n,\n" + "\n".join(lines)), ["y"])
    write_table(table, tmp_path / "out.csv", {"m": read_numbers(table, ["y"]).columns["y"]})
    expected = ["id,y,m"] + [f"{line},{i}.0" for i, line in enumerate(lines)]
    assert (tmp_path / "out.csv").read_text().splitlines() == expected


@pytest.mark.parametrize(
    ("text", "name", "row"),
    [
        (EUROPEAN, "out.csv", "007;1,5;0,25;0,5"),
        (CLEAN, "out.tsv", "007\t1.5\t0.25\t0.5"),
        (CLEAN.replace(",", "\t"), "out.csv", "007,1.5,0.25,0.5"),
    ],
)
def test_the_output_follows_the_input_and_its_own_name(tmp_path, text, name, row):
    table = read_table(save(tmp_path, text), ["y"])
    write_table(table, tmp_path / name, {"m": np.full(3, 0.5)}, read_numbers(table, ["y"]).decimal_comma)
    assert (tmp_path / name).read_text().splitlines()[1] == row
    assert {path.name for path in tmp_path.iterdir()} == {"in.csv", name}


@pytest.mark.parametrize(
    ("name", "column", "message"),
    [
        ("in.csv", "m", "input file"),
        ("link.csv", "m", "input file"),
        (".", "m", "a folder"),
        ("absent/out.csv", "m", "no folder"),
        ("out.xls", "m", "in that format"),
        ("out.parquet.gz", "m", "in that format"),
        ("out.csv", "SE", "already has a column"),
    ],
)
def test_a_harmful_or_impossible_output_is_refused(tmp_path, name, column, message):
    path = save(tmp_path, CLEAN)
    (tmp_path / "link.csv").symlink_to(path)
    with pytest.raises(InputError, match=message):
        check_output(read_table(path, ["y"]), tmp_path / name, [column])


def test_a_failed_write_leaves_the_earlier_file(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("disk full")

    table, out = read_table(save(tmp_path, CLEAN), ["y"]), save(tmp_path, "earlier", "out.csv")
    monkeypatch.setattr(type(out), "replace", fail)
    with pytest.raises(InputError, match="disk full"):
        write_table(table, out, {"m": np.zeros(3)})
    assert out.read_text() == "earlier"
    assert {path.name for path in tmp_path.iterdir()} == {"in.csv", "out.csv"}
