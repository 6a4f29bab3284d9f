import pandas as pd
import pytest

import bayesdecide as bd
from bayesdecide.cli import main

LOSS = "action,good,bad\napprove,0,0.001 * amount\ndecline,1,0\nreject,0.7,0.7\n"


@pytest.fixture(scope="module")
def fit():
    return bd.fit(bd.simulate_loans(300, seed=1), "status", model="logistic", seed=1)


@pytest.fixture
def cases(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit.save("fit.nc")
    (tmp_path / "loss.csv").write_text(LOSS)
    table = bd.simulate_loans(200, seed=2).to_pandas()
    table.to_csv("cases.csv", index=False)
    return table


def loss_of(table):
    costs = {
        "approve": {"good": 0, "bad": table["amount"] / 1000},
        "decline": {"good": 1, "bad": 0},
    }
    return bd.loss_table(costs, reject=0.7)


def test_held_out_cases_give_what_the_library_does(fit, cases, capsys):
    assert main(["evaluate", "fit.nc", "--loss", "loss.csv", "cases.csv", "-o", "out.csv"]) == 0
    expected = bd.evaluate(fit, cases, loss_of(cases)).risk.item()
    assert pd.read_csv("out.csv").risk.item() == pytest.approx(expected)
    printed = capsys.readouterr().out
    assert printed.startswith("200 held-out cases")
    assert f"{expected:.4g}" in printed


def test_without_cases_it_leaves_one_out(fit, cases, capsys):
    assert main(["evaluate", "fit.nc", "--loss", "loss.csv"]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("300 training cases (psis)")
    assert f"{bd.loo_risk(fit, loss_of(fit.data)).risk.item():.4g}" in printed


def test_a_missing_target_is_named_and_no_input_is_overwritten(cases, capsys):
    cases.drop(columns="status").to_csv("bare.csv", index=False)
    assert main(["evaluate", "fit.nc", "bare.csv"]) == 1
    assert "'status'" in capsys.readouterr().err
    assert main(["evaluate", "fit.nc", "cases.csv", "-o", "cases.csv"]) == 1
    assert len(pd.read_csv("cases.csv")) == 200
