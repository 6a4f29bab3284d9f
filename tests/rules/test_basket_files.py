import bz2
import csv
import gzip
import unicodedata

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesdecide as bd
from tests.rules.reference import as_lists

SHOP = 2 * [["whole milk", "café", "007"], ["café"], ["007", "whole milk"]]
CLEAN = "".join(",".join(basket) + "\n" for basket in SHOP)
RAGGED = pd.DataFrame([(basket + [None] * 2)[:3] for basket in SHOP])


@pytest.fixture
def read(tmp_path):
    def read(content, name="shop.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return as_lists(bd.read_baskets(tmp_path / name, **options))

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        *(CLEAN.replace(",", mark) for mark in (";", "\t", "|", " , ", ",\t", "\xa0,")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", ",,\n,,\n", "\n \n")),
        pd.Series(CLEAN.splitlines()).to_csv(header=False, index=False),
        CLEAN + "\nSource: the tills, 2024\n",
        f"```csv\n{CLEAN}```\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        "# saved, as ever; today\n" + CLEAN + "# the end\n",
        unicodedata.normalize("NFD", CLEAN[:25]) + CLEAN[25:],
        CLEAN + "NA\n",
        CLEAN[:-11] + "Whole Milk\n",
        CLEAN[:-1] + ".\n",
        CLEAN.replace("whole milk,café", "WHOLE MILK,CAFÉ", 1),
        RAGGED.to_csv(header=False, index=False, na_rep="NA"),
        RAGGED.to_csv(header=False, index=False, quoting=csv.QUOTE_ALL, sep=";"),
    ],
)
def test_saved_forms_give_the_clean_result(read, text):
    assert read(text) == SHOP


def test_compressed_files_and_other_encodings(read):
    assert read(gzip.compress(CLEAN.encode()), "shop.csv.gz") == SHOP
    assert read(bz2.compress(CLEAN.encode()), "shop.csv.bz2") == SHOP
    assert read(CLEAN.encode("utf-16"), encoding="utf-16") == SHOP
    assert read(CLEAN.encode("cp1252")) == read(CLEAN.encode("utf-16-le")) == SHOP


def test_a_last_basket_with_a_number_is_not_taken_for_sums(read):
    with pytest.raises(ValueError, match=r"last line, \['cola', '7'\].*--no-totals"):
        read(CLEAN.replace("007", "jam") + "cola,7\n")
    assert read(CLEAN.replace("007", "jam") + "cola,7\n", totals=False)[-1] == ["cola", "7"]
    assert read(CLEAN + "cola,7\n", totals=True) == SHOP
    with pytest.warns(UserWarning, match="row of sums"):
        assert len(read("tea,jam\n" * 150 + "Jumlah,150\n")) == 150


def test_a_spreadsheet(tmp_path):
    RAGGED.replace("007", 7).to_excel(tmp_path / "shop.xlsx", header=False, index=False)
    expected = [[item.lstrip("0") for item in basket] for basket in SHOP]
    assert as_lists(bd.read_baskets(tmp_path / "shop.xlsx")) == expected


def test_quotes_protect_separators(read):
    text = 'tea, "jam, red" ,12" pizza\n"say ""hi""",tea\n'
    assert read(text) == [["tea", "jam, red", '12" pizza'], ['say "hi"', "tea"]]


def test_marks_that_are_part_of_an_item(read):
    assert read("#1 pen;milk 1,5%\n#tag;NA\n#1 pen;#tag\n", missing=[]) == [
        ["#1 pen", "milk 1,5%"],
        ["#tag", "NA"],
        ["#1 pen", "#tag"],
    ]


def test_spaces_and_spmf_names(read):
    assert read("1 2  3 \n2\t3\n", "shop.dat") == [["1", "2", "3"], ["2", "3"]]
    spmf = "@CONVERTED_FROM_TEXT\n@ITEM=1=green tea\n@ITEM=2=jam, red\n% a note\n1 2\n2\n"
    assert read(spmf, "shop.txt") == [["green tea", "jam, red"], ["jam, red"]]


@pytest.mark.parametrize("title", ["Export of 3 May\n", "Filiale Nord\nStand: Mai, 2024\n,,\n"])
def test_a_plain_title_is_left_out(read, title):
    with pytest.warns(UserWarning, match="title"):
        assert read(title + CLEAN) == SHOP
    assert len(read(title + CLEAN, header=False)) > len(SHOP)


@pytest.mark.parametrize("header", ["Item 1,Item 2,Item 3", "0,1,2", "items", "Sales in May"])
def test_a_header_is_refused_until_it_is_named(read, header):
    with pytest.raises(ValueError, match="looks like a header"):
        read(f"{header}\n{CLEAN}")
    assert read(f"{header}\n{CLEAN}", header=True) == read(f"{header}\n{CLEAN}", skip=1) == SHOP
    assert read(f"{header}\n{CLEAN}", header=False) == [header.split(","), *SHOP]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b;c\nd;e,f\n", "separator may be"),
        ("whole milk\nrye bread\n", "one item or several"),
        ('a,b\n"a,b\nc,d\n', "Line 2 has a quote"),
        ("Aa,b\naa,b\n", "case="),
        ("\n,,\n", "no baskets"),
        (15 * "1,0,1\n0,1,1\n", "one-hot"),
        ("\n".join(map(str, SHOP)), "whole basket"),
        (pd.Series(CLEAN.splitlines()).to_csv(header=False), "whole basket"),
    ],
)
def test_ambiguous_files_are_refused_with_the_cause(read, content, message):
    with pytest.raises(ValueError, match=rf"shop\.csv: .*{message}"):
        read(content)


def test_a_cut_archive_is_refused(read):
    with pytest.raises(ValueError, match="cut short"):
        read(gzip.compress(CLEAN.encode())[:-9], "shop.gz")


@given(st.text('ab1,;\t "\n\r#@=%é', max_size=40))
def test_any_text_is_read_or_refused(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_bytes(text.encode())
    try:
        outcome = all(map(all, as_lists(bd.read_baskets(path))))
    except ValueError as error:
        outcome = type(error.__context__) is ValueError and str(path) in str(error)
    assert outcome


def test_a_long_table(read):
    text = "order;sku;price\n01;007;1,5\n1;010;x\n01;010;2\n"
    assert read(text, basket="order", item="sku") == [["007", "010"], ["010"]]


@pytest.mark.parametrize(
    ("name", "sep"),
    [("groceries.csv", ","), ("Market_Basket_Optimisation.csv", ","), ("T10I4D100K.dat", None)],
)
def test_public_files_equal_a_plain_split(public_data, name, sep):
    path = public_data / "baskets" / name
    lines = path.read_text().splitlines()
    expected = [list(dict.fromkeys(map(str.strip, line.split(sep)))) for line in lines]
    assert as_lists(bd.read_baskets(path)) == expected


def test_online_retail(public_data):
    path = public_data / "baskets" / "online_retail_2010-12-01.csv"
    with pytest.raises(ValueError, match="--basket, --item"):
        bd.read_baskets(path)
    expected = pd.read_csv(path, dtype=str).groupby("InvoiceNo", sort=False).StockCode.unique()
    found = bd.read_baskets(path, basket="InvoiceNo", item="StockCode")
    assert found.obs.values.tolist() == expected.index.tolist()
    assert as_lists(found) == list(map(list, expected))


@pytest.mark.parametrize("columns", [{}, {"basket": "order", "item": "sku"}])
@pytest.mark.parametrize(
    "name", ["index", "columns", "categorical", "numeric", "decimal", "dayfirst", "seperator"]
)
def test_options_that_could_do_nothing_are_refused(read, columns, name):
    with pytest.raises(ValueError, match=f"'{name}'. cannot apply"):
        read("order,sku\n1,a\n", **columns, **{name: "sku"})


def test_names_serve_only_a_long_table(read):
    assert read("1,a\n1,b\n", basket="id", item="sku", names=["id", "sku"]) == [["a", "b"]]
    with pytest.raises(ValueError, match="cannot apply"):
        read(CLEAN, names=["a", "b", "c"])


def test_options_of_another_format_are_refused(read, tmp_path):
    with pytest.raises(ValueError, match="no use for sheet"):
        read(CLEAN, sheet="May")
    RAGGED.to_excel(tmp_path / "shop.xlsx", header=False, index=False)
    with pytest.raises(ValueError, match="no use for encoding"):
        bd.read_baskets(tmp_path / "shop.xlsx", encoding="cp1252")


@pytest.mark.parametrize("title", ["Groceries\n\n", "Groceries,,\n,,\n", "Groceries\n2024\n\n"])
def test_a_word_above_an_empty_line_is_a_title(read, title):
    with pytest.warns(UserWarning, match="Groceries"):
        assert read(title + CLEAN + "caviar\n") == [*SHOP, ["caviar"]]


def test_padding_with_nuls_is_no_part_of_an_item(read):
    assert read(CLEAN.replace("café", "café\0\0\0").replace("007\n", "007\0\n") + "\x1a") == SHOP


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN + "who\0\0\0ilk\n", {}, "NUL bytes after 'who'"),
        (CLEAN + 4096 * "\0", {}, "damaged"),
        ("tea,jam\n".encode("utf-16-le"), {"encoding": "utf-8"}, "not text in utf-8"),
        ("tea,jam\nyes,no\nno,yes\nyes,yes\n", {"header": True}, "one-hot"),
        ("tea,jam\nx,\n,x\nx,x\n", {"header": True}, "one-hot"),
        ("1,tea\n1,jam\n2,tea\n3,oil\n", {}, "row for each item"),
        (",0,1\n0,tea,jam\n1,tea,\n2,oil,\n", {}, "looks like a header"),
    ],
)
def test_what_is_no_list_of_baskets_is_refused(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **options)


def test_comments_in_a_workbook_are_no_baskets(tmp_path):
    comments = pd.DataFrame([["# Exported: 2024-02-01", None], ["# Rows", "6"]])
    pd.concat([comments, RAGGED]).to_excel(tmp_path / "a.xlsx", index=False, header=False)
    assert as_lists(bd.read_baskets(tmp_path / "a.xlsx")) == SHOP
