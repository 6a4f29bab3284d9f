import json
from datetime import datetime
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from bayesdecide.fit.columns import Column
from bayesdecide.io.tables import iter_table, read_table

FIRST = (
    "late;amount;rate;day;zip;home\n"
    "98;1.250,50 €;12,5%;31/01/2024;01234;own\n"
    "2;800 €;8%;01/02/2024;90210;rent\n"
)


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "a.csv").write_text(text, encoding="utf-8")
        return read_table(tmp_path / "a.csv", **options)

    return read


@pytest.fixture
def first(read):
    return read(FIRST, missing=[98])


def test_a_column_records_how_it_was_read_and_none_of_its_cells(first):
    number = {"kind": "numbers", "missing": ["98"], "decimal": ",", "sep": ";"}
    assert json.loads(first.amount.read_as) == number | {"unit": "€"}
    assert json.loads(first.day.read_as) == {"kind": "dates", "missing": ["98"], "dayfirst": True}
    assert json.loads(first.home.read_as) == {"kind": "labels", "missing": ["98"]}


@pytest.mark.parametrize("rows", [0, 2])
def test_a_new_file_is_read_the_same_way(read, first, rows, tmp_path):
    fit = SimpleNamespace(training=SimpleNamespace(table=first.isel(obs=slice(rows))))
    new = read("LATE;amount;day;zip;other\n98;1.234;03/04/2024;10001;98\n", like=fit)
    assert np.isnan(new.late.item())
    assert (new.amount.item(), new.zip.item(), new.other.item()) == (1234, "10001", 98)
    assert new.day.values.tolist() == [datetime(2024, 4, 3)]
    assert next(iter_table(tmp_path / "a.csv", like=fit)).identical(new)


def test_labels_keep_their_spelling(read, first):
    assert read("home,x\nOWN,1\nboat,2\n", like=first).home.values.tolist() == ["own", "boat"]


def test_a_fit_without_rows_still_knows_its_labels(read, first):
    inputs = [Column("home", "label", ["own", "rent"], False), Column("zip", "label", [1], False)]
    fit = SimpleNamespace(
        training=SimpleNamespace(table=first.isel(obs=slice(0))),
        family=SimpleNamespace(inputs=lambda: inputs),
        target="status",
        states=["good", "bad"],
    )
    new = read("HOME,status\nOWN,Bad\nboat,good\n", like=fit)
    assert new.home.values.tolist() == ["own", "boat"]
    assert new.status.values.tolist() == ["bad", "good"]


def test_years_of_two_digits_stay_in_one_century(read):
    first = read("id,since\na,Jan-62\nb,Mar-68\nc,Feb-69\nd,Jun-99\ne,Mar-01\nf,May-2066\n")
    assert first.since.dt.year.values.tolist() == [1962, 1968, 1969, 1999, 2001, 2066]
    new = read("id,since\na,Jan-58\nb,Jan-24\n", like=first)
    assert new.since.dt.year.values.tolist() == [1958, 2024]
    assert read("id,due\na,Jan-98\nb,Jan-62\n").due.dt.year.values.tolist() == [1998, 2062]


def test_the_file_and_the_options_come_before_the_record(read, first):
    new = read("late,amount,day\n98,1.5,04/13/2024\n1,1.234,04/03/2024\n", like=first, missing=[])
    assert (new.late.values.tolist(), new.amount.values.tolist()) == ([98, 1], [1.5, 1.234])
    assert new.day.dt.month.values.tolist() == [4, 4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("amount,x\n$5,1\n", r"'amount' is in '\$', but it was in '€'"),
        ("rate,x\n12.5,1\n", "'rate' is in plain numbers, but it was in '%'"),
        ("rate;x\n12,5;1\n", "'rate' is in plain numbers, but it was in '%'"),
        ("late,x\n5%,1\n", "'late' is in '%', but it was in plain numbers"),
        ("late,x\nmany,1\n", "should hold numbers"),
        ("day,x\n45000,1\n", "should hold dates"),
    ],
)
def test_another_unit_or_kind_is_an_error(read, first, text, message):
    with pytest.raises(ValueError, match=message):
        read(text, like=first)


def test_a_share_may_be_written_without_its_sign(read, first):
    assert read("rate,x\n0.125,1\n", like=first).rate.item() == 0.125
    assert read("rate,x\n1.25,1\n", like=first, numeric=["rate"]).rate.item() == 1.25


@pytest.mark.parametrize("chunks", [None, 1])
def test_parquet_takes_the_record_too(first, tmp_path, chunks):
    frame = pd.DataFrame({"late": [98, 1], "zip": [10001, 5], "day": ["03/04/2024", None]})
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=1)
    new = read_table(tmp_path / "a.parquet", like=first, chunks=chunks)
    np.testing.assert_equal(new.late.values, [np.nan, 1])
    assert new.zip.values.tolist() == ["10001", "5"]
    assert new.day.values.tolist() == [datetime(2024, 4, 3), None]


def test_labels_are_known_again_after_a_spreadsheet_has_saved_them(read):
    labels = {"zip": ["01234", "00000", "90210"], "code": ["011", "0110"], "owner": [True, False]}
    new = read("zip;code;owner\n1234;11;WAHR\n0;110;FAUX\n", categorical=labels)
    assert new.zip.values.tolist() == ["01234", "00000"]
    assert new.code.values.tolist() == ["11", "110"]  # of several widths, so a zero may matter
    assert new.owner.values.tolist() == [True, False]


def test_a_date_that_stood_for_a_missing_value_does_so_in_parquet(read, tmp_path):
    first = read("ends,x\n9999-12-31,a\n2024-02-01,b\n", missing=["9999-12-31"])
    ends = np.array(["2024-02-01", "9999-12-31"], "M8[us]")
    pd.DataFrame({"ends": ends}).to_parquet(tmp_path / "a.parquet")
    new = read_table(tmp_path / "a.parquet", like=first)
    assert new.ends.values.tolist() == [datetime(2024, 2, 1), None]


@pytest.mark.parametrize("other", [3, "2,5", "800 €"])
def test_a_number_in_a_workbook_is_never_taken_for_thousands(read, tmp_path, other):
    like = read("x\ty\n1,5\ta\n") if other == 3 else None
    pd.DataFrame({"x": [1.234, other], "y": "a"}).to_excel(tmp_path / "a.xlsx", index=False)
    with pytest.raises(ValueError, match="decimal=','"):
        read_table(tmp_path / "a.xlsx", like=like)
    assert read_table(tmp_path / "a.xlsx", like=like, decimal=",").x.values[0] == 1.234


def test_a_workbook_of_text_may_have_points_between_thousands(tmp_path):
    pd.DataFrame({"x": ["1.234", "2,5"], "y": 1}).to_excel(tmp_path / "a.xlsx", index=False)
    assert read_table(tmp_path / "a.xlsx").x.values.tolist() == [1234, 2.5]
