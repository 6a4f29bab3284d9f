import csv

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from openpyxl import load_workbook

from bayesdecide.core.errors import LimitError
from bayesdecide.core.tables import as_table
from bayesdecide.io.output import check_output, write_table, write_tables
from bayesdecide.io.tables import read_table

SUFFIXES = ["csv", "tsv.gz", "csv.bz2", "csv.xz", "csv.zst", "csv.zip", "parquet", "XLSX", "nc"]


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_table_comes_back_as_it_was(tmp_path, suffix):
    frame = pd.DataFrame(
        {
            "risk": [0.1, np.nan, -1 / 3],
            "count": [1, -2, 3],
            "label": ['a, "b"', None, "=é"],
            "ok": [True, False, True],
            "day": pd.to_datetime(["2024-02-01 00:00", None, "2024-02-03 10:30"]),
        },
        index=pd.Index(["007", "-x", "12345678901234567891"], name="obs"),
    )
    for table in (frame, as_table(frame)):
        write_table(table, path := tmp_path / f"out.{suffix}")
        xr.testing.assert_equal(read_table(path), as_table(frame))
    assert list(tmp_path.iterdir()) == [path]


def test_only_a_named_index_is_written(tmp_path):
    frame = pd.DataFrame({"x": [1.5]}, index=[7])
    write_table(frame, path := tmp_path / "out.csv")
    assert path.read_text() == "x\n1.5\n"
    write_table(frame.rename_axis("id"), path)
    assert path.read_text() == "id,x\n7,1.5\n"


def test_mixed_labels_and_tuples(tmp_path):
    frame = pd.DataFrame(
        {
            "decision": [1, "reject", None],
            "coded": pd.Categorical([2, "reject", None]),
            "items": [("tea", "jam"), ("tea, jam",), (1, 'a"b')],
        }
    )
    write_table(frame, path := tmp_path / "out.csv")
    assert rows(path)[1:] == [
        ["1", "2", "{tea, jam}"],
        ["reject", "reject", '{"tea, jam"}'],
        ["", "", r'{1, "a\"b"}'],
    ]


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    risky = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1"]
    ordinary = ["-1", "+2.5", "-", "<=50K", "a=b", "#N/A"]
    frame = pd.DataFrame({"=name": risky + ordinary, "x": -1.5})
    write_table(frame, path := tmp_path / "out.csv")
    assert [row[0] for row in rows(path)] == [f"'{t}" for t in ["=name", *risky]] + ordinary
    assert rows(path)[1][1] == "-1.5"
    write_table(frame, path := tmp_path / "out.xlsx")
    sheet = load_workbook(path).active
    texts = ["=name", *risky, *ordinary]
    assert [(cell.value, cell.data_type) for cell in sheet["A"]] == [(t, "s") for t in texts]
    assert sheet["B2"].value == -1.5


def test_a_sheet_keeps_what_its_numbers_cannot_hold(tmp_path):
    write_table(pd.DataFrame({"id": [2**60 + 1], "risk": [np.inf]}), path := tmp_path / "a.xlsx")
    assert [cell.value for cell in load_workbook(path).active[2]] == [str(2**60 + 1), "inf"]


def test_what_a_sheet_cannot_hold_is_refused(tmp_path):
    with pytest.raises(LimitError, match=r"1,048,575 rows.*\.parquet"):
        write_table(pd.DataFrame({"x": np.zeros(2**20)}), tmp_path / "a.xlsx")
    with pytest.raises(ValueError, match="control characters"):
        write_table(pd.DataFrame({"x": ["a\x1b"]}), tmp_path / "a.xlsx")
    assert not list(tmp_path.iterdir())


def test_a_missing_value_in_a_lone_column_keeps_its_row(tmp_path):
    write_table(pd.DataFrame({"x": [1, np.nan, 2]}), path := tmp_path / "out.csv")
    np.testing.assert_array_equal(read_table(path).x, [1, np.nan, 2])


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "nc"])
def test_later_frames_may_need_wider_types(tmp_path, suffix):
    frames = [
        pd.DataFrame({"decision": [1, 2], "x": [1, 2], "note": None}),
        pd.DataFrame({"x": [0.5], "decision": ["reject"], "note": ["late"]}),
    ]
    write_tables(iter(frames), path := tmp_path / f"out.{suffix}")
    table = read_table(path, categorical=["decision"])
    assert table.decision.values.tolist() == ["1", "2", "reject"]
    assert table.x.values.tolist() == [1, 2, 0.5]
    assert pd.isna(table.note.values).tolist() == [True, True, False]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("suffix", "read"),
    [
        ("csv", pd.read_csv),
        ("parquet", pd.read_parquet),
        ("xlsx", lambda path: pd.read_excel(path, engine="openpyxl")),
        ("nc", xr.load_dataset),
    ],
)
def test_an_empty_result_keeps_its_columns(tmp_path, suffix, read):
    frame = pd.DataFrame({"items": [("a",)], "count": [1]}).iloc[:0]
    write_table(frame, path := tmp_path / f"out.{suffix}")
    assert list(read(path)) == ["items", "count"]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "nc"])
def test_a_failure_part_way_leaves_the_old_file(tmp_path, suffix):
    (path := tmp_path / f"out.{suffix}").write_text("old")
    with pytest.raises(ValueError, match=r"columns of the first, \['a'\]"):
        write_tables([pd.DataFrame({"a": [1]}), pd.DataFrame({"b": [1]})], path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("out.json", "which format"),
        ("out.parquet.gz", "which format"),
        ("absent/out.csv", "does not exist"),
        ("in.csv", "also an input"),
    ],
)
def test_a_bad_destination_is_refused(tmp_path, name, message):
    (tmp_path / "in.csv").touch()
    with pytest.raises(ValueError, match=message):
        check_output(tmp_path / name, inputs=[tmp_path / "in.csv"])


def test_a_result_on_two_dims_is_pointed_to_to_frame(tmp_path):
    with pytest.raises(ValueError, match="to_frame"):
        write_table(xr.Dataset({"risk": (("obs", "action"), [[1.0]])}), tmp_path / "out.csv")


def test_equal_labels_of_other_types_are_written_apart(tmp_path):
    write_table(pd.DataFrame({"a": ["x", True, 1.0, (True,), (1.0,)]}), tmp_path / "a.csv")
    cells = [row[0].strip("{}") for row in rows(tmp_path / "a.csv")[2:]]
    assert cells[::2] == ["True", "True"]
    assert [*map(float, cells[1::2])] == [1, 1]


def test_a_workbook_keeps_dates_before_1900(tmp_path):
    days = np.array(["1753-01-01", "1899-12-30", "2024-02-01"], "M8[us]")
    write_table(pd.DataFrame({"day": days}), tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx").day.values.tolist() == days.tolist()
