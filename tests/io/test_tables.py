import bz2
import gzip
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from openpyxl import Workbook

from bayesdecide.core.tables import as_table, is_numeric
from bayesdecide.io import delimited
from bayesdecide.io.tables import iter_table, read_table

CLEAN = "status,income,town\ngood,1250.5,Köln\nbad,80,New York\ngood,,Köln\n"
EXPECTED = {
    "status": ["good", "bad", "good"],
    "income": [1250.5, 80, None],
    "town": ["Köln", "New York", "Köln"],
}


def lists(table):
    return {
        name: [None if pd.isna(value) else value for value in column.values.tolist()]
        for name, column in table.items()
    }


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace("1250.5", "1.250,5"),
        CLEAN.replace(",", ";").replace("1250.5", "1\u00a0250,5"),
        CLEAN.replace("1250.5", '"1,250.5"'),
        CLEAN.replace(",New York", ', "New York"'),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", ",\n").replace("town,", "town"),
        CLEAN.replace("town", "town,"),
        CLEAN.replace("bad", "\n  \n,,\nbad") + ",,\n\n# the end\n",
        CLEAN.replace(",,", ",NA,"),
        CLEAN.replace(",,", ", ? ,"),
        CLEAN.replace(",,", ",None,"),
        CLEAN.replace("good,,Köln", "Good ,,Ko\u0308ln"),
        "Loans\n\n" + CLEAN,
        "Loans,,\n,,\n" + CLEAN,
        "Loans, 2024\n" + CLEAN.replace(",", ";"),
        "# Loans, all of them, by town\n# second line\n" + CLEAN,
        CLEAN + "\n\nTotal amount funded: 1330\n",
        CLEAN + "Source: the bank, 2024\n* provisional\n",
        CLEAN + ",,\nEnd of report,,\nExported by:,,\n",
        CLEAN + "(3 rows affected)",
        CLEAN + "\nConfidential\n",
        CLEAN + "All figures are in euros,,\n",
        CLEAN + "Source: bank,,\n",
        CLEAN + ",,\nConfidential,,\n",
        CLEAN.replace("bad", "\n\nLoans that do not meet the credit policy\nbad"),
        CLEAN.replace("bad", ",,\nLoans that do not meet the credit policy,,\nbad"),
        f"```csv\n{CLEAN}```\n",
        CLEAN.replace("80", "\uff18\uff10"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "".join(f",{line}\n" for line in CLEAN.splitlines()),
    ],
)
def test_a_resaved_file_gives_the_clean_result(saved, text):
    table = read_table(saved(text))
    assert lists(table) == EXPECTED
    assert table.obs.values.tolist() == [0, 1, 2]
    xr.testing.assert_identical(table, as_table(table))


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_files_are_read_unless_cut_short(saved, suffix, module):
    packed = module.compress(CLEAN.encode())
    assert lists(read_table(saved(packed, f"a.CSV.{suffix}"))) == EXPECTED
    with pytest.raises(ValueError, match="damaged or cut short"):
        read_table(saved(packed[:-12], f"a.csv.{suffix}"))


def test_an_archive_must_hold_one_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", CLEAN)
    assert lists(read_table(tmp_path / "a.zip")) == EXPECTED
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.writestr("b.csv", CLEAN)
    with pytest.raises(ValueError, match="2 files"):
        read_table(tmp_path / "a.zip")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_text_as_excel_saves_it(saved, encoding):
    assert lists(read_table(saved(CLEAN.encode(encoding)))) == EXPECTED
    late = "a,b\n" + "x,1\n" * 50_000 + "Tromsø £,2\n"
    assert read_table(saved(late.encode(encoding))).a.values[-1] == "Tromsø £"


def test_another_encoding_can_be_named(saved):
    path = saved("town,n\nŁódź,1\n".encode("cp1250"))
    assert lists(read_table(path, encoding="cp1250"))["town"] == ["Łódź"]
    with pytest.raises(ValueError, match="--encoding"):
        read_table(path, encoding="utf-8")


@pytest.mark.parametrize(
    ("encoding", "towns"),
    [
        ("cp1250", ["Łódź", "Wrocław"]),
        ("cp1250", ["Plzeň", "Děčín"]),
        ("cp1251", ["Пермь", "Казань"]),
        ("cp1253", ["Αθήνα"]),
        ("cp932", ["さいたま", "東京"]),
        ("cp949", ["서울", "부산"]),
    ],
)
def test_other_code_pages_are_not_read_as_western(saved, encoding, towns):
    path = saved(("town,n\n" + "".join(f"{t},5\nLondon,7\n" for t in towns * 20)).encode(encoding))
    with pytest.raises(ValueError, match="--encoding"):
        read_table(path)
    assert lists(read_table(path, encoding=encoding))["town"][0] == towns[0]


@pytest.mark.parametrize("cell", ["José", "Müller", "from £5", "20°C or so", "São Paulo"])
def test_one_western_word_is_enough(saved, cell):
    assert lists(read_table(saved(f"a,b\n{cell},1\nx,2\n".encode("cp1252"))))["a"][0] == cell


AB = {"names": ["a", "b"]}


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("x,1.5\ny,2\n", {}, {"column_1": ["x", "y"], "column_2": [1.5, 2]}),
        ("x,2020\ny,5\nz,2004\n", {}, {"column_1": [*"xyz"], "column_2": [2020, 5, 2004]}),
        ("0,20\n0.5,20.5\n1.5,2.5\n", {}, {"column_1": [0, 0.5, 1.5], "column_2": [20, 20.5, 2.5]}),
        ("2000,a\n500,b\n70,a\n", {}, {"column_1": [2000, 500, 70], "column_2": [*"aba"]}),
        ("x,7\n", {}, {"column_1": ["x"], "column_2": [7]}),
        ("x,u\ny,u\nx,v\n", {}, {"column_1": ["x", "y", "x"], "column_2": ["u", "u", "v"]}),
        ("x,u\ny,v\n", {"header": False}, {"column_1": ["x", "y"], "column_2": ["u", "v"]}),
        ("1,2\n3,4\n", AB, {"a": [1, 3], "b": [2, 4]}),
        ("p,q\n3,4\n", AB, {"a": [3], "b": [4]}),
        ("A,B\nx,y\n", AB, {"a": ["x"], "b": ["y"]}),
        ("2020,2021\n3,4\n", {"header": True}, {"2020": [3], "2021": [4]}),
        ("town,1,7\nx,3,4\n", {"columns": ["town"]}, {"town": ["x"]}),
        ("a,b\nx,1\nAnn Mary Lee,\n", {}, {"a": ["x", "Ann Mary Lee"], "b": [1, None]}),
        (
            "a,b\nx,1\nFirst National Bank of Omaha,\n",
            {},
            {"a": ["x", "First National Bank of Omaha"], "b": [1, None]},
        ),
        (
            "a,b\nit was all quite good,1\nI did not like it,\n",
            {},
            {"a": ["it was all quite good", "I did not like it"], "b": [1, None]},
        ),
        ('"a" "b"\n"1" 1.5 "x y"\n"2" 2 "z"\n', {}, {"a": [1.5, 2], "b": ["x y", "z"]}),
        ("a,b,c\nx,1,2\n\nx,,\n", {}, {"a": ["x", "x"], "b": [1, None], "c": [2, None]}),
        ("a,b\nx,1\n(unknown),\n", {}, {"a": ["x", "(unknown)"], "b": [1, None]}),
        ("a,b\nx,1\nRe: fees,\n", {}, {"a": ["x", "Re: fees"], "b": [1, None]}),
        ("a,b\n1,y\n,Source: web\n", {}, {"a": [1, None], "b": ["y", "Source: web"]}),
        ("x,$5\ny,$7\n", {}, {"column_1": ["x", "y"], "column_2": [5, 7]}),
        ("a,Jan-2020\nx,3\n", {}, {"a": ["x"], "Jan-2020": [3]}),
        ("a,b\n1.5,2.5\nNA,NA\n,\n", {}, {"a": [1.5, None], "b": [2.5, None]}),
        ("a,b\n1,x\n", {}, {"a": [1], "b": ["x"]}),
        ("a\n1\n\n2\n", {}, {"a": [1, 2]}),
        ('a\n1\n""\n2\n', {}, {"a": [1, None, 2]}),
        ("full name\nAnn Lee\nBo Li\n", {}, {"full name": ["Ann Lee", "Bo Li"]}),
        ('a\n"x, y"\n"u, v"\n', {}, {"a": ["x, y", "u, v"]}),
        ("a,b\nNA,NA\n1,x\n", {}, {"a": [None, 1], "b": [None, "x"]}),
        ("# of kids,age\n1,30\n", {}, {"# of kids": [1], "age": [30]}),
        ("a,b\n#1,3\n#2,4\n", {}, {"a": ["#1", "#2"], "b": [3, 4]}),
        ('a,b\n12" pan,3\nx,4\n', {}, {"a": ['12" pan', "x"], "b": [3, 4]}),
        ('a,b\n"x\ny, ""z""",3\n', {}, {"a": ['x\ny, "z"'], "b": [3]}),
        ('  a \t b\n 1   "x  y" \n2 z\n', {"sep": r"\s+"}, {"a": [1, 2], "b": ["x y", "z"]}),
        ("a;b\nx, y;u, v\nx, z;u, w\n", {}, {"a": ["x, y", "x, z"], "b": ["u, v", "u, w"]}),
        ("a b\n1  2\n", {"sep": " "}, {"a": [1], "b": [2]}),
        ("1,5;2,5\n3,5;4\n", AB, {"a": [1.5, 3.5], "b": [2.5, 4]}),
        ("by,me\nfor,you\na,b\nx,y\n", {"skip": 2}, {"a": ["x"], "b": ["y"]}),
        ("a,b,b\n1,2,x\n2,y,3\n", {"columns": "a"}, {"a": [1, 2]}),
        ("a,b\n,x\n2,y\n", {"columns": ["a"]}, {"a": [None, 2]}),
    ],
)
def test_layouts(saved, text, options, expected):
    assert lists(read_table(saved(text), **options)) == expected


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "empty"),
        ("a,b\n", {}, "no rows"),
        ("a,b,c\n1,2,3\n\n4,5\n6,7,8\n", {}, r"Line 4 has 2 cells where the table has 3"),
        ("a,b\n1,2\n3,4,5\n6,7\n", {}, r"Line 3 has 3 cells"),
        ("1,2\n3,4,5\n6,7,8\n", {}, "--skip 1"),
        ("x\n1,5\n2,5\n", {}, "--sep"),
        ('a,b\n1,x\n2,"y\n3,z\n', {}, "Line 3 opens a quote"),
        ('a,b\n1,"x\n2,y\n3,"z\n4,w\n', {}, "Line 2 opens a quote"),
        ("town,2020,2021\nx,3,4\n", {}, "--no-header"),
        ("town,2019,2021\nx,3,4\ny,5,6\n", {}, "--no-header"),
        ("town,2020\nx,3\ny,5\n", {}, "--no-header"),
        ("town,30,60\nx,0.1,0.2\ny,0.3,0.4\n", {}, "--no-header"),
        ("unknown,5\n1,6\n2,7\n", {}, "--no-header"),
        ("p,q\nx,y\nx,z\n", AB, "--no-header"),
        ("b,a\n1,2\n", AB, "another order"),
        ("1,5,3\n", AB, "2 names, but the file has 3 columns"),
        ("a,a\n1,2\n", {}, r"repeat \['a'\]"),
        ("a,b\n1,2\n", {"numeric": ["c"]}, r"no column \['c'\].*\['a', 'b'\]"),
        ("a,b\n1,2\n,3\n", {"index": "a"}, "row 2"),
        ("obs,b\n1,2\n", {"index": "b"}, "'obs' labels the rows"),
        ("a,b\nx,2\ny,3\nTotal,5\n", {}, "row of totals"),
        ("a,b,c\nx,1,2\ny,2,3\nNew York City", {}, "Line 4 has 1 cells"),
        ("a,b,c\nAl Bo,1,2\nCy Di,2,3\n\nAnn Lee\n", {}, "Line 5, 'Ann Lee', may be a note"),
        ("a,b,c\nAl Bo,1,2\nCy Di,2,3\n\nAnn Lee,,\n", {}, "Line 5, 'Ann Lee', may be a note"),
        ("a,b,c,d\nAl,1,2,3\nCy,2,3,5\n\nAnn Lee,4\n", {}, "Line 5 has 2 cells"),
        ("a,b,c\nown,1,2\nrent,2,3\n\nown\n", {}, "Line 5 has 1 cells"),
        ("a,b\n1,2\n", {"sheet": "x"}, "no use for sheet"),
        ("a,b\n1,2\n", {"sep": "::"}, "one character"),
        ("a,b\n1,2\n", {"header": 0}, "True or False"),
        ("a,b\n1,2\n", {"encoding": "klingon"}, "no known encoding"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(saved, text, options, message):
    with pytest.raises(ValueError, match=message):
        read_table(saved(text), **options)


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (["5", "12"], [5, 12]),
        (["007", "12"], ["007", "12"]),
        (["12345678901234567891", "1"], ["12345678901234567891", "1"]),
        (["1.10", "1.1"], ["1.10", "1.1"]),
        (["NA", "na"], ["NA", "na"]),
    ],
)
def test_row_labels_are_never_changed(saved, ids, expected):
    body = "".join(f"{label},1\n" for label in ids)
    for table in (read_table(saved("id,x\n" + body), index="id"), read_table(saved(",x\n" + body))):
        assert table.obs.values.tolist() == expected
        assert list(table) == ["x"]


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(ValueError, match="folder"):
        read_table(tmp_path)


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx", "a.nc", "a.csv.gz", "a.zip", "a.csv.zst"])
def test_a_file_of_another_format_is_refused(saved, name):
    with pytest.raises(ValueError, match="damaged"):
        read_table(saved(CLEAN, name))


def test_a_workbook_meets_the_same_checks(tmp_path):
    book = Workbook()
    sheet = book.create_sheet("loans")
    day = pd.Timestamp("2024-02-01").to_pydatetime()
    for row in (["Loans"], [], ["id", "x", "ok", "day"], ["007", 1.234, True, day], []):
        sheet.append(row)
    sheet.append(["012", "NA", False, None])
    broken = book.create_sheet("broken")
    for row in (["x"], [1], ["#DIV/0!"]):
        broken.append(row)
    book.save(path := tmp_path / "a.xlsx")
    expected = {"id": ["007", "012"], "x": [1.234, None], "ok": [True, False], "day": [day, None]}
    assert lists(read_table(path)) == expected
    with pytest.raises(ValueError, match="'#DIV/0!' in row 2"):
        read_table(path, sheet="broken")
    with pytest.raises(ValueError, match=r"no sheet 'other'.*'loans'"):
        read_table(path, sheet="other")


def test_parquet_keeps_its_types_and_its_index(tmp_path):
    frame = pd.DataFrame(
        {
            "zip": ["123", "NA", None],
            "grade": pd.Categorical([1, 2, 1]),
            "code": [1.0, np.nan, 2.0],
            "card": pd.array([2**60 + 1, None, 3], dtype="Int64"),
        },
        index=[7, 3, 9],
    )
    frame.to_parquet(path := tmp_path / "a.parquet")
    table = read_table(path)
    assert table.obs.values.tolist() == [7, 3, 9]
    assert lists(table)["zip"] == ["123", "NA", None]
    assert lists(table)["card"] == [str(2**60 + 1), None, "3"]
    assert not is_numeric(table.grade)
    forced = read_table(path, columns=["code", "zip"], categorical=["code"], numeric=["zip"])
    assert lists(forced) == {"code": ["1", None, "2"], "zip": [123, None, None]}
    assert list(read_table(path, index="grade")) == ["zip", "code", "card"]


def test_a_named_range_index_is_a_column_of_a_parquet_file(tmp_path):
    pd.DataFrame({"x": [5, 6]}, pd.RangeIndex(1, 3, name="id")).to_parquet(tmp_path / "a.parquet")
    assert read_table(tmp_path / "a.parquet", index="id").obs.values.tolist() == [1, 2]
    assert lists(read_table(tmp_path / "a.parquet", index="x")) == {"id": [1, 2]}


def test_netcdf_on_any_one_dim(tmp_path):
    data = xr.Dataset({"x": ("loan", [1.5, 2]), "y": ("loan", ["a", ""])}, {"loan": ["p", "q"]})
    data.to_netcdf(path := tmp_path / "a.nc")
    table = read_table(path)
    assert table.obs.values.tolist() == ["p", "q"]
    assert lists(table) == {"x": [1.5, 2], "y": ["a", None]}


@pytest.mark.parametrize("index", [None, "id"])
def test_pieces_agree_with_the_whole_whatever_comes_late(saved, monkeypatch, index):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 50)
    rows = [f'{at};{at};{at};;01/02/2024;TRUE;own;"a\nb";1.234' for at in range(9)]
    rows.append("0042;1,5;007;x;13/02/2024;;Own;c;2,5")
    path = saved("id;x;zip;late;day;ok;home;note;sum\n" + "\n".join(rows))
    options = {"index": index, "categorical": ["id"] if index is None else None}
    whole, pieces = read_table(path, **options), list(iter_table(path, rows=4, **options))
    assert [piece.sizes["obs"] for piece in pieces] == [4, 4, 2]
    assert lists(whole)["sum"] == [1234] * 9 + [2.5]
    for at, piece in enumerate(pieces):
        part = whole.isel(obs=slice(4 * at, 4 * at + 4))
        assert lists(piece) == lists(part)
        assert piece.obs.values.tolist() == part.obs.values.tolist()
        assert piece.dtypes == whole.dtypes


def test_a_late_slip_is_found_before_the_first_piece(saved, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 500)
    text = "a,b\n" + "1,2\n" * 1000
    with pytest.raises(ValueError, match="'oops' in row 1001"):
        next(iter_table(saved(text + "1,oops\n"), rows=300))
    with pytest.raises(ValueError, match="Line 1002 has 3 cells"):
        next(iter_table(saved(text + "1,2,3\n"), rows=300))


def test_parquet_pieces_continue_the_row_labels(tmp_path):
    frame = pd.DataFrame({"x": range(10)}, index=range(800, 810))
    frame.to_parquet(path := tmp_path / "a.parquet", row_group_size=3)
    pieces = list(iter_table(path, rows=4))
    assert [piece.sizes["obs"] for piece in pieces] == [4, 4, 2]
    xr.testing.assert_equal(xr.concat(pieces, "obs"), as_table(frame))
    assert [piece.sizes["obs"] for piece in iter_table(path, rows=6, columns=[])] == [6, 4]


ADULT = {"header": None, "skipinitialspace": True, "na_values": "?"}
PUBLIC = {
    "tables/UCI_Credit_Card.csv": {},
    "tables/adult.data": ADULT,
    "tables/adult.test": ADULT | {"skiprows": 1},
    "tables/cookie_cats.csv": {},
    "tables/credit_data.csv": {},
    "tables/dat.bartos2023.txt": {"sep": r"\s+"},
    "tables/df_binary.csv": {},
    "tables/german.data": {"sep": " ", "header": None},
    "tables/penguins.csv": {},
    "tables/rat-tumors.csv": {"comment": "#"},
    "tables/wells.csv": {},
    "tables/wine.csv": {"header": None},
    "baskets/online_retail_2010-12-01.csv": {"parse_dates": ["InvoiceDate"]},
}


@pytest.mark.parametrize("name", PUBLIC)
@pytest.mark.filterwarnings("ignore:.*float_precision")  # pandas 3.0 needs it; 3.1 warns
def test_public_files_need_no_option_to_match_pandas_with_its_options(public_data, name):
    expected = pd.read_csv(public_data / name, float_precision="round_trip", **PUBLIC[name])
    if "header" in PUBLIC[name]:
        expected.columns = [f"column_{at + 1}" for at in expected]
    if "Description" in expected:
        expected["Description"] = (
            expected["Description"].str.replace(" +", " ", regex=True).str.strip()
        )
    pd.testing.assert_frame_equal(
        read_table(public_data / name).to_pandas().rename_axis(None), expected, check_exact=True
    )


def test_a_named_column_is_found_in_any_letter_case(saved):
    shouted = saved(CLEAN.replace("status,income", "Status,INCOME"))
    assert lists(read_table(shouted, columns=list(EXPECTED))) == EXPECTED
    both = saved("x,X\n1,2\n")
    assert lists(read_table(both, columns=["X"])) == {"X": [2]}


@pytest.mark.parametrize("first", ["364", "$5", "25/04/2020", "Ann Lee", "C17"])
@pytest.mark.parametrize("note", ["Page 1 of 1", "Confidential,,", "Total,12", "As of May 5, 2024"])
def test_a_note_after_an_empty_line_is_unlike_the_first_column(saved, first, note):
    assert read_table(saved(f"a,b,c\n{first},1,x\n{first},2,y\n\n{note}\n")).sizes["obs"] == 2


def test_a_heading_is_passed_over_wherever_the_blocks_end(saved, monkeypatch):
    path = saved("id,a,b\n" + "7,1,x\n" * 9 + "\n\nOlder loans\n" + "8,2,y\n" * 9 + "\nEnd: 18\n")
    for size in range(20, 70, 3):
        monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", size)
        assert next(iter_table(path)).id.values.tolist() == [7] * 9 + [8] * 9


def test_a_header_that_is_one_cell_short_is_refused(saved):
    with pytest.raises(ValueError, match="give every column a name"):
        read_table(saved("id,price\n1,5,60\n2,7,80\n3,9,10\n"))


@pytest.mark.parametrize("chunks", [None, 2])
def test_parquet_takes_the_same_options_whole_or_in_chunks(tmp_path, chunks):
    frame = pd.DataFrame({"Code": [1, 2, 10], "s": ["own", "NA", "Rent "], "n": ["1", "2.5", ""]})
    frame.to_parquet(path := tmp_path / "table.parquet", row_group_size=2)
    labels = {"code": [], "s": ["rent"]}
    found = read_table(path, categorical=labels, numeric=["n"], chunks=chunks)
    expected = {"code": ["1", "2", "10"], "s": ["own", "NA", "rent"], "n": [1, 2.5, None]}
    assert lists(found) == expected


def test_several_sheets_that_could_be_meant_are_named(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        pd.DataFrame({"About": ["Loans by month"]}).to_excel(book, sheet_name="About", index=False)
        pd.DataFrame({"x": [1], "y": [2]}).to_excel(book, sheet_name="Jan", index=False)
        pd.DataFrame({"x": [3], "z": [4]}).to_excel(book, sheet_name="Feb", index=False)
    with pytest.raises(ValueError, match=r"\['Jan', 'Feb'\].*--sheet"):
        read_table(path)
    assert lists(read_table(path, columns=["x", "z"])) == {"x": [3], "z": [4]}


@pytest.mark.parametrize(
    "text",
    [
        "bank;12;24\nA;3,5;3,9\nB;3,2;3,6\n",
        "item,100,500\nA,$3.50,$3.10\nB,$1.20,$1.10\n",
        "subject,0,30,60\nA,0.5,0.9,0.1\nB,0.2,0.6,0.4\n",
        "sensor,-20,-10,25\nA,0.5,0.9,0.1\nB,0.2,0.6,0.4\n",
        "400,450,500\n0.1,0.2,0.3\n0.4,0.2,0.1\n",
        "2010,2015,country\n1.5,2.5,FR\n1.2,2.2,DE\n",
        "country,2000,2010\nA,1500,1999\nB,12,15\n",
    ],
)
def test_numbers_that_may_be_names_are_not_taken_for_a_case(saved, text):
    path = saved(text)
    with pytest.raises(ValueError, match="may be column names or data"):
        read_table(path)
    assert read_table(path, header=True).sizes["obs"] == 2
