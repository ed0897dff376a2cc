"""One file, as spreadsheets and programs save it."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peer.data.tables import cells, limits
from peer.data.tables.files import read_table
from peer.data.tables.sheet import Notation
from protocol.errors import InputError

PLAIN = "age,weight,sick\n34,70.5,yes\n51,82.25,no\n47,?,no\n"


@pytest.fixture
def read(tmp_path):
    def read(content, expected=("sick",), **notation):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, Notation(**notation), expected)

    return read


def numbers(sheet, heading):
    return sheet.require(heading).numbers(np.arange(len(sheet)))


SAVED = {
    "plain": PLAIN,
    "semicolons and decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": PLAIN.replace("70.5", '"70,5"').replace("82.25", '"82,25"'),
    "tabs": PLAIN.replace(",", "\t"),
    "byte order mark": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old line ends": "A title\r" + PLAIN.replace("\n", "\r"),
    "title": "Patients, 2024\n\n" + PLAIN,
    "padded title": "\ufeffPatients,,\r\n,,\r\n" + PLAIN,
    "title of two lines": '"Patients\nof 2024",,\n' + PLAIN,
    "separator line": "sep=;\n" + PLAIN.replace(",", ";"),
    "groups above the headings": "Body,,Sick\n" + PLAIN,
    "empty rows": PLAIN.replace("yes\n", "yes\n\n  \n,,\n") + ",,\n\n",
    "empty column": PLAIN.replace("\n", ",\n"),
    "spaces and capitals": PLAIN.replace(",", " , ").replace("weight", "WEIGHT"),
    "totals": PLAIN + "Total,152.75,\n",
    "other missing": PLAIN.replace("?", "n/a"),
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("expected", [["sick"], []])
def test_every_way_of_saving_gives_the_same_table(read, form, expected):
    if form.startswith("groups") and not expected:
        expected = ["age"]
    sheet = read(SAVED[form], expected)
    assert list(sheet.columns) == ["age", "weight", "sick"]
    np.testing.assert_array_equal(numbers(sheet, "weight"), [70.5, 82.25, np.nan])
    assert numbers(sheet, "age").tolist() == [34, 51, 47]
    assert bool(sheet.warnings) == any(
        word in form for word in ("title", "line ", "groups", "totals", "r line")
    )


def test_a_value_that_equals_the_label_is_not_taken_for_the_headings(read):
    assert list(read("a,b\n1,y\n2,y\n3,y\n", ["y"]).columns) == ["a", "b"]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["1,234.5", "12"], [1234.5, 12]),
        (["1.234,5", "1.234"], [1234.5, 1234]),
        (["1\u00a0234,5", "0,125"], [1234.5, 0.125]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["\u22122.5", "(3)", "4-", "-"], [-2.5, -3, -4, np.nan]),
        (["$1,200.50", "3 €", "50%", "1e3", "+.5"], [1200.5, 3, 0.5, 1000, 0.5]),
    ],
)
def test_numbers_as_people_write_them(read, written, meant):
    np.testing.assert_array_equal(
        numbers(read("x;sick\n" + "".join(f"{w};no\n" for w in written)), "x"), meant
    )


@settings(max_examples=40)
@given(st.lists(st.integers(-(10**12), 10**12), min_size=1), st.sampled_from([".,", ",.", ", ", ".'"]))
def test_grouped_digits_give_their_number_back(cents, marks):
    written = [f"{cent / 100:,.2f}".translate(str.maketrans(".,", marks)) for cent in cents]
    assert cells.numbers_with(marks[0], pa.array(written)).tolist() == [cent / 100 for cent in cents]


@pytest.mark.parametrize("table", ["x;sick\n12;no\n1.234;no\n", 'x,sick\n12,no\n"1,234",no\n'])
def test_a_number_with_two_readings_needs_the_setting(read, table):
    with pytest.raises(InputError, match=r"table.csv, row 3, column 'x'.*data.decimal"):
        numbers(read(table), "x")
    assert {numbers(read(table, decimal=mark), "x")[1] for mark in ".,"} == {1.234, 1234}


@pytest.mark.parametrize(
    ("table", "meant", "warned"),
    [("x;z\n1.234;2,5\n", 1234, True), ("x,z\n1.234,2\n", 1.234, True), ("x,z\n1.234,2.5\n", 1.234, False)],
)
def test_the_rest_of_the_file_settles_the_decimal_mark(read, table, meant, warned):
    sheet = read(table)
    assert numbers(sheet, "x").tolist() == [meant]
    assert [kind for kind, _ in sheet.warnings] == ["decimal-guessed"] * warned


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%Y/%m/%d 10:30", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%B %d, %Y"]
)
def test_dates_count_days(form):
    dates = [datetime.date(1970, 1, 31), datetime.date(1970, 2, 1)]
    assert cells.days(pa.array([date.strftime(form) for date in dates])).tolist() == [30, 31]


@pytest.mark.parametrize("dates", [["01/02/2024", "03/04/2024"], ["13/02/2024", "02/13/2024"], ["31/01/24"]])
def test_unclear_dates_are_not_read(dates):
    assert cells.like_dates(pa.array(dates)).all()
    assert np.isnan(cells.days(pa.array(dates))).all()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("age,weight,sick", "no rows"),
        ("age,weight,sick\n", "no rows"),
        ("Title\n\n" + PLAIN + "\n1,2,3,4\n", "row 8: 4 cells under 3 headings"),
        ("Title\n\n" + PLAIN + " \n\n1,heavy,no\n", "row 9, column 'weight': 'heavy' is not a number"),
        (PLAIN + "1,inf,no\n", "row 5, column 'weight': 'inf' is too large"),
        (PLAIN + '1,"2,5",no\n', "row 5, column 'weight'"),
        (PLAIN.replace("yes", '"yes'), "row 2: a quote is not closed"),
        (PLAIN.replace("age", "Weight"), "have one name"),
        (PLAIN.replace("yes", "sí").encode("latin-1"), "not UTF-8"),
        ((PLAIN + "1,2,no\n" * 5000 + "1,2,sí\n").encode("latin-1"), "not UTF-8"),
        (PLAIN.encode("utf-16"), "not UTF-8"),
        (PLAIN + "1,2," + "x" * 100_001, "row 5, column 'sick': more than the limit of 100,000"),
        (PLAIN + "1,2," + "x" * 9_000_000, "row 5.*limit of 100,000"),
        ("x," * 5000 + "sick\n", "limit of 5,000 columns"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_bad_files_are_refused_with_their_place(read, content, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        numbers(read(content), "weight")


def test_too_many_rows_are_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SAMPLES", 2)
    with pytest.raises(InputError, match="limit of 2 rows"):
        read(PLAIN)


def test_parquet_types(tmp_path):
    table = pa.table(
        {
            "x": [1.234, float("nan"), None],
            "when": pa.array([0, 86_400, None], pa.timestamp("s", "UTC")),
            "kind": pa.array(["a", "b", None]).dictionary_encode(),
            "label": [1, 0, -1],
            "list": [[1], [2], []],
        },
        metadata={"huggingface": '{"info": {"features": {"label": {"names": ["bad", "good"]}}}}'},
    )
    pq.write_table(table, tmp_path / "t.parquet")
    sheet, rows = read_table(tmp_path / "t.parquet", Notation(), ()), np.arange(3)
    np.testing.assert_array_equal(numbers(sheet, "x"), [1.234, np.nan, np.nan])
    np.testing.assert_array_equal(sheet.require("when").days(rows), [0, 1, np.nan])
    assert sheet.require("kind").strings(rows).tolist() == ["a", "b", ""]
    assert sheet.require("label").strings(rows).tolist() == ["good", "bad", ""]
    assert ["'list'" in text for _, text in sheet.warnings] == [True]


@pytest.mark.parametrize(
    ("name", "message"), [("t.parquet", "cannot read"), ("t.xlsx", "save its sheet as CSV")]
)
def test_other_files_are_refused(tmp_path, name, message):
    (tmp_path / name).write_text(PLAIN)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name, Notation(), ())
