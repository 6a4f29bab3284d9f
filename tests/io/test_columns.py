import csv
import io
import re
from datetime import datetime

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesdecide.core.tables import is_numeric
from bayesdecide.io.tables import read_table


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("columns") / "table.csv"


def read(path, cells, delimiter=",", other="k", **options):
    text = io.StringIO()
    rows = [["other", "x"], *([other, cell] for cell in cells)]
    csv.writer(text, delimiter=delimiter).writerows(rows)
    path.write_bytes(text.getvalue().encode())
    return read_table(path, header=True, **options)["x"]


def values(column):
    return [None if pd.isna(value) else value for value in column.values.tolist()]


FEBRUARY, JANUARY = datetime(2024, 2, 1), datetime(2024, 1, 2)
LABELS = {"categorical": ["x"]}


@pytest.mark.parametrize(
    ("cells", "options", "kind", "expected"),
    [
        (["1", "+2", "-3", "0"], {}, "i", [1, 2, -3, 0]),
        (["1", "", "n/a", "none", "."], {}, "f", [1, None, None, None, None]),
        (["1e3", ".5", "2.", "-inf"], {}, "f", [1000, 0.5, 2, float("-inf")]),
        (["1.234"], {}, "f", [1.234]),
        (["1E5", "2.5"], {}, "f", [1e5, 2.5]),
        (["1E5", "2E+3", "1e3"], {}, "f", [1e5, 2e3, 1e3]),
        (["1E5", "2E3"], {"numeric": ["x"]}, "f", [1e5, 2e3]),
        ([f"{n} Years" for n in range(20, 50)], {}, "i", [*range(20, 50)]),
        (["1.234", "0.5"], {"delimiter": ";"}, "f", [1.234, 0.5]),
        (["1.234", "0,5"], {"delimiter": ";"}, "f", [1234, 0.5]),
        (["1.234"], {"delimiter": ";", "other": "0,5"}, "f", [1234]),
        (["1.234"], {"delimiter": ";", "decimal": "."}, "f", [1.234]),
        (["1,234"], {"decimal": ","}, "f", [1.234]),
        (["1,234", "1,234,567", "12,34,567"], {}, "f", [1234, 1234567, 1234567]),
        (["1 234", "1'234.5"], {}, "f", [1234, 1234.5]),
        (["5", "-999", "-999.0"], {"missing": [-999]}, "f", [5, None, None]),
        (["5", "refused", "NA"], {"missing": ["refused"]}, "f", [5, None, None]),
        (["", "NA"], {}, "f", [None, None]),
        (["007", "12"], {"numeric": ["x"]}, "f", [7, 12]),
        (["007", "12"], {}, "O", ["007", "12"]),
        (["9007199254740993", ""], {}, "O", ["9007199254740993", None]),
        (["TRUE", "false"], {}, "b", [True, False]),
        (["TRUE", "", "False"], {}, "O", [True, None, False]),
        (["TRUE"], LABELS, "b", [True]),
        (["TRUE"], {"categorical": {"x": []}}, "b", [True]),
        (["None", "mild", "NA", "?"], {}, "O", ["None", "mild", None, None]),
        (["NA", "DE", ""], {"missing": []}, "O", ["NA", "DE", None]),
        (["Own", "own", " own", "OWN."], {}, "O", ["own"] * 4),
        (["Aa", "AA"], {"case": "keep"}, "O", ["Aa", "AA"]),
        (["Aa", "AA", "AA"], {"case": "merge"}, "O", ["AA"] * 3),
        (["36 months", "60 months"], {}, "O", ["36 months", "60 months"]),
        (["$1,200", "$80", "-$5", "$-6", "7"], {}, "f", [1200, 80, -5, -6, 7]),
        (["CHF 1,200", "CHF 2,300"], {}, "f", [1200, 2300]),
        (["1.200 €", "800 EUR"], {"delimiter": ";"}, "f", [1200, 800]),
        (["R$ 1.200,50", "-R$ 3,00", ""], {}, "f", [1200.5, -3, None]),
        (["KES 1,200.50", "KES 30.00"], {}, "f", [1200.5, 30]),
        (["12 345,5 zł", "7 zł"], {}, "f", [12345.5, 7]),
        ([" $ (300.50)", "($2.00)", " $ -   ", "$4.25-"], {}, "f", [-300.5, -2, 0, -4.25]),
        (["1\u2019234\u2019567.50", "12"], {}, "f", [1234567.5, 12]),
        (["1.5 m", "2 m"], {}, "f", [1.5, 2]),
        (["(300)", "20"], {}, "i", [-300, 20]),
        (["12%", "-50 %", "0", "(25%)"], {}, "f", [0.12, -0.5, 0, -0.25]),
        (["12,5%", "NA"], {}, "f", [0.125, None]),
        (["39.1 mm", "40mm", "None"], {}, "f", [39.1, 40, None]),
        (["1 day", *(f"{n} days" for n in range(2, 20))], {}, "i", [*range(1, 20)]),
        (["36 months", "60 months"], {"numeric": ["x"]}, "i", [36, 60]),
        (["$5", "$98"], {"missing": [98]}, "f", [5, None]),
        (["$5", "$6"], LABELS, "O", ["$5", "$6"]),
        (["Feb-2024", "February 2024", "2024-02", "2/2024", "Feb-24"], {}, "M", [FEBRUARY] * 5),
        (["2024-Feb", "2024/02", "FEB2024", "2024-02-01"], {}, "M", [FEBRUARY] * 4),
        (["1", "2"], LABELS, "O", ["1", "2"]),
        (["1.0", "", "2.0"], LABELS, "O", ["1", None, "2"]),
        (["1", "3+", "01"], LABELS, "O", ["1", "3+", "01"]),
        ([""], LABELS, "O", [None]),
        (
            ["1.0", "OWN.", "NA", "new", "", "0.50"],
            {"categorical": {"x": [1, "own", "NA", 0.5]}},
            "O",
            [1, "own", "NA", "new", None, 0.5],
        ),
        (["1", "FALSE"], {"categorical": {"x": [False, True]}}, "O", [True, False]),
        (["2024-02-01", "NA"], {}, "M", [FEBRUARY, None]),
        (["2024/2/1", "1.2.2024", "1 Feb 2024", "Feb 1, 2024"], {}, "M", [FEBRUARY] * 4),
        (["2024-02-01T02:00:00+02:00"], {}, "M", [FEBRUARY]),
        (["01/02/2024", "1/2/24"], {"dayfirst": True}, "M", [FEBRUARY] * 2),
        (["01/02/2024"], {"dayfirst": False}, "M", [JANUARY]),
        (["01/02/2024"], {"other": "31/01/2024"}, "M", [FEBRUARY]),
        (["1/2/2024", "1/13/99 1:30 PM"], {}, "M", [JANUARY, datetime(1999, 1, 13, 13, 30)]),
    ],
)
def test_kinds_and_values(path, cells, options, kind, expected):
    column = read(path, cells, **options)
    assert (column.dtype.kind, values(column)) == (kind, expected)
    assert not ("categorical" in options and is_numeric(column))


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["10", "12O", "30"], {}, r"Column 'x' should hold numbers, but has '12O' in row 2"),
        (["10", "refused", "refused"], {}, "'refused' in row 2"),
        (["1"] * 500 + ["0x1F"], {}, "'0x1F' in row 501"),
        (["1.5"] * 500 + ["1,5"], {}, "'1,5' in row 501"),
        (["1200"] * 500 + ["0500"], {}, "'0500' in row 501 looks like an id"),
        (["1E5", "2E7", "30E2"], {}, "'1E5' in row 1 looks like an id"),
        (["4711", "12e4", "5120"], {}, "'12e4' in row 2 looks like an id"),
        ([f"{n} Main" for n in range(20, 50)], {}, "'20 Main' in row 1 looks like an id"),
        (["own"], {"numeric": ["x"]}, "'own' in row 1"),
        (["1.234", "5"], {"delimiter": ";"}, r"'1.234' in row 1.*--decimal"),
        (["1,234"], {}, r"'1,234' in row 1.*--decimal"),
        (["1.234"], {"other": "1,2"}, "--decimal"),
        (["1.5"], {"decimal": ","}, "'1.5' in row 1"),
        (["$1,200", "€80"], {}, r"'\$1,200' in row 1 and '€80' in row 2.*one unit"),
        (["12 kg", "30 lb"], {}, "one unit"),
        ([f"{n} {'days' if n % 2 else 'weeks'}" for n in range(2, 30)], {}, "one unit"),
        (["12%", "0.08"], {}, "without a unit"),
        (["12 kg", "13", "14"], {}, "without a unit"),
        (["$1.5m", "$2m"], {}, "in full"),
        ([f"{n}K" for n in range(20, 60)], {}, "in full"),
        (["1.659 €", "1.702 €"], {}, "--decimal"),
        (["1,659 €", "1,702 €"], {"delimiter": ";"}, "--decimal"),
        (["$5", "$6", "ask"], {}, "'ask' in row 3"),
        (["$5", "$(-6)", "$7"], {}, "in row 2"),
        ([*range(18, 90), "90+"], {}, r"'90\+'"),
        (["01/02/2024"], {}, r"'01/02/2024' in row 1.*--no-dayfirst"),
        (["13/02/2024", "02/13/2024"], {}, "not all day first"),
        (["13/02/2024"], {"dayfirst": False}, "not all month first"),
        (["2024-02-01", "2024-02-30"], {}, "'2024-02-30' in row 2"),
        (["2024-02-01", "soon"], {}, "should hold dates"),
        (["Aa", "AA"], {}, r"\['Aa', 'AA'\].*--case"),
        (["xQzt", "xqZt"], {}, "--case"),
    ],
)
def test_slips_and_ambiguities_are_named(path, cells, options, message):
    with pytest.raises(ValueError, match=message):
        read(path, cells, **options)


@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=6), st.sampled_from(".,"))
def test_floats_come_back_exactly(path, numbers, mark):
    cells = [repr(number).replace(".", mark) for number in numbers]
    assert values(read(path, cells, delimiter=";", decimal=mark)) == numbers


@given(st.text('ab1.,;-/ "#\t\n', max_size=40))
def test_any_text_gives_a_table_or_our_own_message(path, text):
    path.write_text(text)
    try:
        outcome = read_table(path).sizes["obs"]
    except ValueError as error:
        outcome = type(error.__context__)
    assert outcome is ValueError or 0 < outcome <= text.count("\n") + 1


@pytest.mark.parametrize(
    "style",
    [
        "%d%b%Y",
        "%d%b%y",
        "%d%b%Y:%H:%M:%S",
        "%d/%b/%Y",
        "%Y-%b-%d",
        "%b. %d, %Y",
        "%A, %B %d, %Y",
        "%d-%b-%y",
    ],
)
def test_each_spelling_of_a_date_gives_the_date(path, style):
    dates = [JANUARY, FEBRUARY, datetime(1999, 12, 31), datetime(1970, 3, 4)]
    assert values(read(path, [date.strftime(style) for date in dates])) == dates


def test_dates_in_pairs_of_digits_need_their_order(path):
    with pytest.raises(ValueError, match="dayfirst"):
        read(path, ["31-01-24", "01-02-24"])
    with pytest.raises(ValueError, match="dayfirst"):
        read(path, ["22.04.01", "20.04.06"])
    assert values(read(path, ["02-01-24", "01.02.24"], dayfirst=True)) == [JANUARY, FEBRUARY]


@pytest.mark.parametrize(
    "cells",
    [
        ["Sep 10-12", "Oct 14-16"],
        ["1-2-10", "1-3-10"],
        [*map(str, range(36, 48)), *"SML" * 9],
        ["0", "1", "2", "3+", "0"],
        ["1", "2", "3", "4", "5 or more", "6-9", ">9"],
        ["2009-10", "2010-11", "2011-12", "2012-13"],
        ["< 1 year", "1 year", "2 years", "3 years", "10+ years"],
        ["$0", "$1-$10", "$10+"],
        [f"{row}{seat}" for row in range(1, 30) for seat in "AB"],
        [f"SKU {n}" for n in range(100, 140)],
        [f"{n}th" for n in range(4, 21)],
        ["May-5", "Jun-15", "Jul-20"],
        [f"{n}xx" for n in range(100, 140)],
        [f"{n}a" for n in range(1, 30)],
        ["3m", "6m", "12m"],
        ["1-", "2+", "2-", "3-"],
    ],
)
def test_ranges_codes_and_sizes_stay_labels(path, cells):
    assert values(read(path, cells)) == cells


def test_a_typeset_minus_is_a_minus(path):
    assert values(read(path, ["\N{MINUS SIGN}2.5", "1"])) == [-2.5, 1]


def test_amounts_do_not_become_labels_when_most_people_gave_none(path):
    cells = [*range(1000, 1040), *["refused", "unknown", "not asked", "tbd"] * 20]
    with pytest.raises(ValueError, match="should hold numbers, but has 'refused'"):
        read(path, cells)


def test_one_message_names_every_bad_column(path):
    path.write_text(
        "id,a,b,c,d,fine\np,1,$5,01/02/2024,2024-02-30,x\n,2,€6,02/02/2024,2024-02-01,y\n"
        "r,oops,$7,03/02/2024,2024-02-02,z\n",
        encoding="utf-8",
    )
    with pytest.raises(ValueError, match="5 columns") as caught:
        read_table(path, index="id")
    assert re.findall(r"- Column '(\w+)'", str(caught.value)) == ["id", "a", "b", "d", "c"]


def test_a_percentage_is_the_float_of_its_share(path):
    assert values(read(path, ["8.3%", "", "0.7%", "57%"])) == [0.083, None, 0.007, 0.57]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["-100%", "5%", "-1", "-1%"], {"missing": [-1]}, [-1, 0.05, None, None]),
        (["-1.0", "5.0"], {"missing": [-1]} | LABELS, [None, "5"]),
        (["9999-12-31 00:00:00", "2024-02-01"], {"missing": ["9999-12-31"]}, [None, FEBRUARY]),
        (["31.12.9999", "1.2.2024"], {"missing": ["9999-12-31"]}, [None, FEBRUARY]),
    ],
)
def test_a_missing_code_is_found_by_its_value(path, cells, options, expected):
    assert values(read(path, cells, **options)) == expected


def test_dates_with_dots_are_not_read_against_the_order_that_was_named(path):
    with pytest.raises(ValueError, match="always read day first"):
        read(path, ["01.02.2024", "03.04.2024"], dayfirst=False)
    assert values(read(path, ["01.02.2024", "13.04.2024"], dayfirst=False))[0] == FEBRUARY
