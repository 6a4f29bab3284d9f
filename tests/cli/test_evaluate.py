import re
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

import bayesdecide as bd
from bayesdecide.cli import main

LOSS = "action,good,bad\napprove,0,0.001 * amount\ndecline,1,0\nreject,0.7,0.7\n"


@pytest.fixture(scope="module")
def fit():
    return bd.fit(bd.simulate_loans(300, seed=1), "status", model="logistic", seed=1)


@pytest.fixture
def cases(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit.save("fit.nc", data=True)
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


@pytest.mark.filterwarnings("ignore::bayesdecide.core.errors.UnfamiliarWarning")
def test_both_commands_take_the_whole_policy(fit, cases, tmp_path):
    (tmp_path / "loss.csv").write_text("action,good,bad\napprove,0,9\ndecline,1,0\nrefer,0.8,0.8\n")
    cases.loc[:9, "housing"] = "boat"
    cases.to_csv("cases.csv", index=False)
    costs = {"approve": {"good": 0, "bad": 9}, "decline": {"good": 1, "bad": 0}, "refer": 0.8}
    loss = bd.loss_table(costs, abstain="refer")
    options = {"prior": {"bad": 0.05}, "reject_unfamiliar": True}
    flags = "--loss loss.csv --abstain refer --prior bad=0.05 --reject-unfamiliar -o out.csv"
    assert main(f"decide fit.nc cases.csv {flags} --plots plots".split()) == 0
    decisions = pd.read_csv("out.csv").decision.tolist()
    assert decisions == fit.decide(cases, loss, **options).decision.values.tolist()
    assert decisions[:10] == ["refer"] * 10
    for given, expected in [
        ("cases.csv", bd.evaluate(fit, cases, loss, **options)),
        ("--plots plots", bd.loo_risk(fit, loss, **options)),
    ]:
        assert main(f"evaluate fit.nc {given} {flags}".split()) == 0
        assert pd.read_csv("out.csv").risk.item() == pytest.approx(expected.risk.item())
    assert {"regions", "cost_curve"} <= {path.stem for path in (tmp_path / "plots").iterdir()}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--prior worse=0.1", "'worse'"),
        ("--prior bad=0.1,good=0.1", "sum to 1"),
        ("--prior bad=0.1,bad=0.2", "repeat"),
        ("--reject-unfamiliar", "give --loss"),
        ("--loss loss.csv --abstain refer", "Name one of them"),
    ],
)
def test_a_bad_policy_is_one_message(cases, capsys, flags, message):
    assert main(f"evaluate fit.nc cases.csv {flags}".split()) == 1
    assert message in capsys.readouterr().err


def test_a_quantity_is_scored_without_a_loss_file(cases, capsys):
    line = bd.fit(cases, "income", model="regression", features=["age"], seed=1)
    line.save("line.nc", data=True)
    assert main(["evaluate", "line.nc", "cases.csv", "--plots", "plots"]) == 0
    assert f"{bd.evaluate(line, cases).mse.item():.4g}" in capsys.readouterr().out
    assert main(["decide", "line.nc", "cases.csv", "--loss", "loss.csv", "-o", "out.csv"]) == 1
    assert "predicts a quantity" in capsys.readouterr().err


def test_errors_and_referrals_are_not_taken_for_wrong_decisions_and_declines(cases, capsys):
    assert main(["evaluate", "fit.nc", "cases.csv", "--loss", "loss.csv"]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"^wrong forecasts .* whatever was decided$", printed, re.MULTILINE)
    assert re.search(r"^referred .* left to a person$", printed, re.MULTILINE)
    Path("loss.csv").write_text("action,good,bad\napprove,0,5\ndecline,1,0\n")
    assert main(["evaluate", "fit.nc", "cases.csv", "--loss", "loss.csv"]) == 0
    assert "referred" not in capsys.readouterr().out


def test_plots_name_the_closest_call_and_say_what_is_left_out(fit, cases, capsys, monkeypatch):
    titles, save = [], Figure.savefig

    def saved(figure, *arguments, **options):
        titles.append(" ".join(figure.axes[0].get_title().split()))
        save(figure, *arguments, **options)

    monkeypatch.setattr(Figure, "savefig", saved)
    cases.assign(loan_id=[f"L{at}" for at in range(200)]).to_csv("cases.csv", index=False)
    flags = "--loss loss.csv -o out.csv --plots plots"
    assert main(f"decide fit.nc cases.csv {flags}".split()) == 0
    assert "risk.png and regions.png need the same costs" in capsys.readouterr().out
    closest = pd.read_csv("out.csv").filter(like="p_best").max(axis=1).argmin()
    assert [x.startswith(f"The closest call (loan_id L{closest})") for x in titles] == [True] * 2
    assert imread("plots/case.png").shape[1] > 1600
