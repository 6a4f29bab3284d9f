from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesdecide as bd
from bayesdecide.cli import decide, evaluate, inputs, main
from bayesdecide.cli.outputs import as_text

pytestmark = pytest.mark.filterwarnings("ignore::bayesdecide.UnfamiliarWarning")

LOSS = "action,good,bad\napprove,0,5\ndecline,1,0\nrefer,0.5,0.5\n"
DECIDE = "decide fit.nc cases.csv --loss loss.csv --abstain refer"
COSTS = bd.loss_table(
    {"approve": {"good": 0, "bad": 5}, "decline": {"good": 1, "bad": 0}, "refer": 0.5},
    abstain="refer",
)


@pytest.fixture(scope="module")
def fit():
    return bd.fit(bd.simulate_loans(400, seed=1), "status", model="additive", seed=1)


@pytest.fixture
def cases(fit, tmp_path, monkeypatch):
    """A file that is read in three pieces."""
    monkeypatch.chdir(tmp_path)
    fit.save("fit.nc")
    Path("loss.csv").write_text(LOSS)
    table = bd.simulate_loans(200, seed=2).to_pandas()
    table["team"] = np.resize(["007", "7", None], 200)
    table.loc[:2, "housing"] = "boat"
    table.to_csv("cases.csv", index=False)

    def in_pieces(*arguments, **options):
        for piece in inputs.read_cases(*arguments, **options):
            yield from (piece.isel(obs=slice(at, at + 70)) for at in (0, 70, 140))

    for command in (decide, evaluate):
        monkeypatch.setattr(command, "read_cases", in_pieces)
    return table


def run(line):
    return main(line.split())


@pytest.mark.parametrize("output", ["out.csv", "out.parquet", "out.nc"])
def test_decide_runs_the_whole_policy(fit, cases, capsys, output):
    flags = "--prior bad=0.2 --limit refer=5.5% --score bad --base 500 --reasons bad --top 2"
    assert run(f"{DECIDE} {flags} --reject-unfamiliar -o {output}") == 0
    found, prior = bd.read_table(output).to_pandas(), {"bad": 0.2}
    free = fit.decide(cases, COSTS, prior=prior, reject_unfamiliar=True)
    assert (free.decision == "refer").sum() > (found["decision"] == "refer").sum() == 11
    assert_array_equal(found["decision"], bd.allocate(free, {"refer": 11}).decision)
    assert_array_equal(found["unconstrained_decision"], free.decision)
    assert set(found["decision"][:3]) == {"refer"}
    assert "refer: 11 of 11 places used" in capsys.readouterr().out
    assert_allclose(found["score"], fit.points("bad", base=500, prior=prior).score(cases))
    reasons = fit.reasons(cases, "bad", top=2).sel(rank=2)
    assert_array_equal(found["reason_2"], reasons.feature)
    assert_allclose(found["reason_2_contribution"], reasons.contribution)
    texts = [f"{name} is {cases[name][at]}" for at, name in enumerate(found["reason_2"])]
    texts = [text.removesuffix(".0").replace("is nan", "is missing") for text in texts]
    assert list(found["reason_2_text"]) == texts
    assert "reason_3" not in found


def test_the_points_table_and_its_query(fit, cases, capsys):
    card = fit.points("bad", double=40)
    assert run("points fit.nc --state BAD --double 40") == 0
    assert capsys.readouterr().out == f"{card}\n"
    assert run("points fit.nc --state bad --double 40 -o points.csv") == 0
    found = pd.read_csv("points.csv")
    assert list(found) == list(card.table)
    assert_allclose(found[["points", "cases", "rate"]], card.table[["points", "cases", "rate"]])
    assert run("points fit.nc --state bad --double 40 --sql cases --keep team -o score.sql") == 0
    with duckdb.connect() as database:
        database.register("cases", cases)
        found = database.execute(Path("score.sql").read_text()).df()
    assert list(found) == ["score", "team"]
    assert_allclose(found["score"], card.score(cases))


@pytest.mark.parametrize("by", ["team", "region"])
def test_evaluate_by_group(fit, cases, capsys, by):
    assert run(f"evaluate fit.nc cases.csv --loss loss.csv --abstain refer --by {by} -o o.csv") == 0
    expected = bd.to_frame(bd.evaluate(fit, cases, COSTS, by=by))
    found = pd.read_csv("o.csv", dtype={"group": str})
    pd.testing.assert_frame_equal(found.set_index("group"), expected, check_dtype=False)
    printed = capsys.readouterr().out
    assert f"AUC               {bd.evaluate(fit, cases).auc.item():.4g}" in printed
    assert "share_refer" in printed


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{DECIDE} -o out.csv --limit review=3", "'review'"),
        (f"{DECIDE} -o out.csv --limit refer=3 --limit refer=4", "repeat"),
        (f"{DECIDE} -o out.csv --limit refer=1 --reject-unfamiliar", "refer"),
        (f"{DECIDE} -o out.csv --reasons worse", "'worse'"),
        (f"{DECIDE} -o out.csv --odds 3", "--score STATE"),
        ("points fit.nc --state bad --dialect sqlite", "--sql TABLE"),
        ("points fit.nc --state bad --sql t -o fit.nc", "fit.nc"),
        ("evaluate fit.nc --by region", "Give CASES"),
        ("evaluate fit.nc cases.csv --by nation", "'nation'"),
    ],
)
def test_refusals(cases, capsys, line, message):
    assert run(line) == 1
    assert message in capsys.readouterr().err
    assert not Path("out.csv").exists()


def test_the_fit_command_takes_the_whole_policy(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = bd.simulate_loans(600, seed=1).to_pandas()
    table["status"] = (table["status"] == "bad").astype(int)
    table["w"], table.loc[:30, "age"] = 3 - 2 * table["status"], -1
    table.to_csv("past.csv", index=False)
    table.drop(columns="w").to_csv("plain.csv", index=False)
    flags = "--monotone amount=1,income=0 --special age=-1,-2 --neutral-gaps years_employed"
    main(f"fit past.csv --target status -o fit.nc {flags} --weights w --prior 1=0.05".split())
    expected = bd.fit(
        table,
        "status",
        monotone={"amount": 1, "income": 0},
        special={"age": [-1, -2]},
        neutral_gaps=["years_employed"],
        weights="w",
        prior={1: 0.05},
        seed=0,
    )
    assert_allclose(bd.load("fit.nc").predict(table), expected.predict(table))
    for cases, result in {
        "past.csv": bd.evaluate(expected, table),
        "plain.csv": bd.evaluate(expected, table.drop(columns="w")),
        "": bd.loo_risk(expected),
    }.items():
        main(f"evaluate fit.nc {cases} -o figures.csv".split())
        assert pd.read_csv("figures.csv")["log_loss"].item() == pytest.approx(
            result.log_loss.item()
        )


def test_values_that_python_finds_equal_keep_their_own_spelling():
    assert as_text([1, True, 1.0, "1", 2.5]).tolist() == ["1", "True", "1", "1", "2.5"]
