import math

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from bayesdecide.io.loss_files import Cost, read_loss_file


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("loss") / "loss.csv"

    def read(text, **options):
        path.write_bytes(text.encode())
        return read_loss_file(path, **options)

    return read


def one_cell(read, text):
    quoted = text.replace('"', '""')
    return read(f'action,good,bad\napprove,0,"{quoted}"\n').cells["approve"]["bad"]


@pytest.mark.parametrize(
    ("text", "cost"),
    [
        ("5", Cost(5)),
        ("-1e-3", Cost(-0.001)),
        ("\N{MINUS SIGN}2", Cost(-2)),
        ("Inf", Cost(math.inf)),
        ("0,5", Cost(0.5)),
        ("0.5*amount", Cost(0.5, "amount")),
        (" loan amount * -2 ", Cost(-2, "loan amount")),
        ("amount", Cost(1, "amount")),
        ("- amount", Cost(-1, "amount")),
        ("-amount * -2", Cost(2, "amount")),
        ("2 * capital-gain", Cost(2, "capital-gain")),
        ("$1,200", Cost(1200)),
        ("-€ 5", Cost(-5)),
        ("($5.50)", Cost(-5.5)),
        ("$ -", Cost(0)),
        ("2.5% of amount", Cost(0.025, "amount")),
        ("150 - 0.085 * amount", Cost(150, None, (Cost(-0.085, "amount"),))),
        ("$150-0.085*amount", Cost(150, None, (Cost(-0.085, "amount"),))),
        ("-a + 1e+2", Cost(-1, "a", (Cost(100),))),
        ("a * -2 - b*1e-1+3", Cost(-2, "a", (Cost(-0.1, "b"), Cost(3)))),
        ("0.5 * amount -20", Cost(0.5, "amount", (Cost(-20),))),
        ("20 -amount", Cost(20, None, (Cost(-1, "amount"),))),
        ("0,5 * fee - 1,5 * q1", Cost(0.5, "fee", (Cost(-1.5, "q1"),))),
    ],
)
def test_the_forms_of_a_cell(read, text, cost):
    assert one_cell(read, text) == cost


@pytest.mark.parametrize(
    "text",
    ["", "NaN", "2 * 3", "2 * a * 3", "2 ** a", "2 a", "5-10", "=2*a", "2 * a +", "5%", "2 *"],
)
def test_any_other_cell_is_named(read, text):
    with pytest.raises(ValueError, match="The cost of 'approve' under 'bad'"):
        one_cell(read, text)


@given(st.text(max_size=12) | st.text("01.,e+-* '_inf(", max_size=8))
def test_any_cell_gives_a_cost_or_our_own_message(read, text):
    try:
        outcome = one_cell(read, text).factor
    except ValueError as error:
        outcome = type(error.__context__)
    assert outcome is ValueError or not math.isnan(outcome)


@given(st.floats(allow_nan=False), st.sampled_from(["{} * x", "x*{}"]))
def test_any_factor_comes_back_exactly(read, factor, form):
    assert one_cell(read, form.format(repr(factor))) == Cost(factor, "x")


@pytest.mark.parametrize(
    "text",
    [
        "action,1,2\napprove,0,0.5 * amount\nreject,1.5,2\n",
        "\ufeffCosts;;\r\nAction;2;1;\r\n approve ;0,5 * amount;0;\r\nREJECT;2;1,5;\r\n;;;\r\n",
        ",1,2,\napprove,$0,50% * amount,as agreed\nreject,$1.50,$2,\n\nSource: finance\n",
        "Decision,Notes,1,2\napprove,agreed,0,amount - 0.5 * amount\nreject,old,1.5,2\n",
        "action,1,2,why\napprove,0,0.5 * amount,\nreject,1.5,2,a review takes 2 days\n",
        "# costs\n1.0\t2.0\taction\n0\tamount * .5\tapprove\n1.5\t2\tReject",
    ],
)
def test_costs_follow_the_states_and_the_cases(read, text):
    loss = read(text)
    assert loss.columns == ["amount"]
    costs = loss.costs(np.array([2, 1]), pd.DataFrame({"amount": [100, 30]}, index=["p", "q"]))
    assert costs["reject"] == {1: 1.5, 2: 2}
    assert costs["approve"][1] == 0
    assert costs["approve"][2].to_series().to_dict() == {"p": 50, "q": 15}


@pytest.mark.parametrize(
    ("header", "states"),
    [
        ("0,1", [0, 1]),
        ("0,1", [0.0, 1.0]),
        ("0,1", [False, True]),
        ("0,1", ["0", "1"]),
        ("FALSE,true", [False, True]),
        ("0.50,1.5", [0.5, 1.5]),
        ("NA,None", ["NA", "None"]),
        ("01,1", ["01", "1"]),
        ("GOOD,Bad", ["good", "bad"]),
        ("bad,Bad", ["bad", "Bad"]),
    ],
)
def test_headers_become_the_models_own_labels(read, header, states):
    row = read(f"action,{header}\nact,3,7\n").costs(xr.DataArray(states[::-1]))["act"]
    assert [(type(state), state) for state in row] == [(type(state), state) for state in states]
    assert list(row.values()) == [3, 7]


@pytest.mark.parametrize("header", ["good,bd", "good,late", "1,2"])
def test_a_mismatch_names_both_sides(read, header):
    with pytest.raises(ValueError, match=rf"'{header.split(',')[1]}'\].*\['good', 'bad'\]"):
        read(f"action,{header}\nact,3,7\n").costs(["good", "bad"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("choice,a,b\nx,1,2\n", "needs a column 'action'"),
        ("action,a,b\n", "row for each action"),
        ("action,a,b\n,1,2\n", "row for each action"),
        ("action,a,b\nreject,1,2\nReject,1,2\n", r"actions repeat \['reject'\]"),
        ("action,a,b\nx,-1,2\ny,-1,0\nTotal,-2,2\n", "row of totals"),
        ("action,a,b\nx,-1,2\ny,-1,0\nGesamt,-2,2\n", "row of totals"),
        (",a,b\na,0,2\nb,1,0\n", "either may be the actions"),
        ("action,a,b\nx,$1,€2\n", "one unit"),
        ("action,a,b\nx,1,?\ny,2 2,1\n", "'x' under 'b'.*'y' under 'a'"),
        ("action,a,a\nx,1,2\n", r"states repeat \['a'\]"),
        ("action;a;b\nx;1.200;2\n", "'1.200'.*decimal"),
        ("action,a,b\nx,0,5,2\ny,1,1\n", "Line 2 has 4 cells"),
    ],
)
def test_a_faulty_file_is_named(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("cases", "message"),
    [
        ({"other": [1]}, r"lacks \['amount'\]"),
        ({"amount": ["big"]}, "must hold numbers"),
        ({"amount": [1, np.nan]}, r"no finite value for the cases \[1\]"),
    ],
)
def test_the_cases_must_supply_each_amount(read, cases, message):
    with pytest.raises(ValueError, match=message):
        read("action,a\nx,amount\n").costs(["a"], pd.DataFrame(cases))


def test_an_infinite_factor_forbids_only_where_its_column_is_not_zero(read):
    cases = pd.DataFrame({"minor": [True, False]})
    cost = read("action,a\nx,inf * minor\n").costs(["a"], cases)["x"]["a"]
    assert cost.values.tolist() == [math.inf, 0]


def test_a_workbook(tmp_path):
    frame = pd.DataFrame({"action": ["x"], 1: [1.125], 2: ["2 * amount"]})
    frame.to_excel(tmp_path / "loss.xlsx", index=False)
    cells = read_loss_file(tmp_path / "loss.xlsx").cells
    assert cells == {"x": {"1": Cost(1.125), "2": Cost(2, "amount")}}


def test_a_sum_of_terms_is_priced_by_case(read):
    loss = read("action,a\nx,150 - 0.085 * amount + fee\n")
    cost = loss.costs(["a"], pd.DataFrame({"amount": [1000, 0], "fee": [1, 2]}))["x"]["a"]
    assert cost.values.tolist() == pytest.approx([66, 152])


def test_the_states_tell_notes_from_costs(read):
    loss = read("action,good,bad,owner\nx,0,amount,Ann\ny,1,0,Bo\n", states=["good", "bad"])
    assert loss.columns == ["amount"]
    unknown = read("action,good,bad,late\nx,0,5,2\ny,1,0,1\n", states=["good", "bad"])
    with pytest.raises(ValueError, match="late"):
        unknown.costs(["good", "bad"])


def test_columns_may_be_multiplied(read):
    loss = read("action,a\nx,-0.01 * rate * amount + fee\ny,-rate * amount\n")
    assert loss.columns == ["rate", "amount", "fee"]
    costs = loss.costs(["a"], pd.DataFrame({"rate": [5, 10], "amount": [200, 30], "fee": [1, 2]}))
    assert costs["x"]["a"].values == pytest.approx([-9, -1])
    assert costs["y"]["a"].values.tolist() == [-1000, -300]
