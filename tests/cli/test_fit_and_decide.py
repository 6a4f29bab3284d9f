import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesdecide as bd
from bayesdecide.cli import main

LOSS = "action,good,bad\napprove,-0.1 * amount,0.5 * amount\ndecline,0,0\nreject,-20,-20\n"
OWN_MODEL = """
import pymc as pm

def line(data):
    with pm.Model() as model:
        logit = pm.Normal("a") + pm.Normal("b") * pm.Data("age", data["age"].values) / 40
        pm.Bernoulli("status", logit_p=logit, observed=data["status"].values == "bad")
    return model
"""


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    loans = bd.simulate_loans(400, seed=1).to_dataframe()
    loans.to_csv(folder / "loans.csv", index=False)
    new = loans[:20].drop(columns="status").assign(id=[f"{i:03}" for i in range(20)], note="x")
    new.to_csv(folder / "new.csv", index=False)
    (folder / "loss.csv").write_text(LOSS)
    arguments = [
        "fit",
        str(folder / "loans.csv"),
        "--target",
        "status",
        "-o",
        str(folder / "fit.nc"),
    ]
    assert main(arguments) == 0
    return folder


@pytest.fixture
def folder(prepared, monkeypatch):
    monkeypatch.chdir(prepared)
    return prepared


def run_without(modules, command):
    script = f"""
import atexit, os, sys
atexit.register(lambda: {modules!r} & set(sys.modules) and os._exit(9))
from bayesdecide.cli import main
sys.exit(main(sys.argv[1:]))
"""
    return subprocess.run(
        [sys.executable, "-c", script, *command.split()], capture_output=True, text=True
    )


def test_a_new_process_decides_as_python_does_without_pymc(folder):
    done = run_without(
        {"pymc", "pytensor"}, "decide fit.nc new.csv --loss loss.csv --index id -o out.csv"
    )
    assert done.returncode == 0, done.stderr
    assert "20 cases" in done.stdout
    cases = bd.read_table("new.csv", index="id")
    costs = {"good": -0.1 * cases["amount"], "bad": 0.5 * cases["amount"]}
    loss = bd.loss_table({"approve": costs, "decline": 0}, reject=-20)
    expected = bd.to_frame(bd.load("fit.nc").decide(cases, loss))
    written = pd.read_csv("out.csv", index_col="id", dtype={"id": str})
    assert written["decision"].to_dict() == expected["decision"].to_dict()
    assert_allclose(written["risk_ci_approve_upper"], expected["risk_ci_approve_upper"])


def test_help_loads_nothing_heavy():
    done = run_without({"pymc", "numba", "dask", "matplotlib", "pandas"}, "--help")
    assert done.returncode == 0
    assert "decide" in done.stdout


def test_own_model(folder, capsys):
    Path("own.py").write_text(OWN_MODEL)
    assert (
        main(["fit", "loans.csv", "--target", "status", "--model", "own.py:line", "-o", "own.nc"])
        == 0
    )
    decide = ["decide", "own.nc", "new.csv", "--loss", "loss.csv", "-o", "own.csv"]
    assert main(decide) == 1
    assert "--model" in capsys.readouterr().err
    assert main([*decide, "--model", "own.py:line"]) == 0
    assert len(pd.read_csv("own.csv")) == 20


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit loans.csv --target Status -o x.nc", "'Status'"),
        ("fit loans.csv --target status -o loans.csv", "also an input"),
        ("fit absent.csv --target status -o x.nc", "no file"),
        ("fit loans.csv --target status -o absent/x.nc", "does not exist"),
        ("fit loans.csv --target status --model forest -o x.nc", "'logistic'"),
        ("decide fit.nc new.csv --loss loss.csv -o new.csv", "also an input"),
        ("decide loans.csv new.csv --loss loss.csv -o x.csv", "not a saved fit"),
        ("decide fit.nc loss.csv --loss loss.csv -o x.csv", "'income'"),
    ],
)
def test_errors_are_one_line(folder, capsys, command, message):
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(folder.glob("x.*"))


@pytest.mark.parametrize(
    ("file", "options", "target", "states", "rows"),
    [
        ("german.data", ["--sep", "space", "--no-header"], "column_21", "1,2", 1000),
        ("credit_data.csv", [], "Status", "good,bad", 4454),
    ],
)
def test_main_job_on_public_data(public_data, folder, file, options, target, states, rows):
    table = str(public_data / "tables" / file)
    Path("costs.csv").write_text(f"action,{states}\napprove,0,5\ndecline,1,0\n")
    assert main(["fit", table, "--target", target, "-o", "public.nc", *options]) == 0
    assert (
        main(["decide", "public.nc", table, "--loss", "costs.csv", "-o", "public.csv", *options])
        == 0
    )
    written = pd.read_csv("public.csv")
    assert len(written) == rows
    risky = written[f"probability_{states.split(',')[1]}"] > 1 / 6
    assert (risky == (written["decision"] == "decline")).all()


def test_the_loss_file_is_read_by_its_own_flags_and_not_those_of_the_cases(folder, capsys):
    pd.read_csv("new.csv").to_csv("western.csv", sep=";", decimal=",", encoding="cp1252")
    decide = "decide fit.nc western.csv --decimal , --encoding cp1252 --loss flat.csv -o flat.pq"
    Path("flat.csv").write_bytes("action,good,bad\nprêter,1.500,1.500\n".encode())
    assert main(decide.split()) == 0
    assert_allclose(pd.read_parquet("flat.pq")["risk_prêter"], 1.5)
    Path("flat.csv").write_bytes("action;good;bad\nprêter;1.500;1.500\n".encode("cp1252"))
    decide += " --loss-encoding utf-8"
    for flag, value in (("--loss-encoding", "cp1252"), ("--loss-decimal", ",")):
        assert main(decide.split()) == 1
        assert flag in capsys.readouterr().err
        decide += f" {flag} {value}"
    assert main(decide.split()) == 0
    assert_allclose(pd.read_parquet("flat.pq")["risk_prêter"], 1500)


def test_cases_are_read_as_the_training_file_was(folder, capsys):
    loans = pd.read_csv("loans.csv")[["age", "amount", "status"]]
    coded = loans.assign(age=loans.age.mask(loans.index % 9 == 0, 999))
    coded.assign(amount=loans.amount.map("{} €".format)).to_csv("coded.csv", index=False)
    fit = "fit coded.csv --target status --model logistic --missing 999 -o coded.nc"
    assert main(fit.split()) == 0
    decide = "decide coded.nc later.csv --loss loss.csv -o later.pq"
    Path("later.csv").write_text("age,amount\n999,€5000\n,5000\n", encoding="utf-8")
    assert main(decide.split()) == 0
    assert_allclose(*pd.read_parquet("later.pq")["probability_bad"])
    Path("later.csv").write_text("age,amount\n30,$5000\n")
    assert main(decide.split()) == 1
    assert "was in '€'" in capsys.readouterr().err


def test_letter_case_in_headers_and_in_the_loss_file_changes_nothing(folder):
    pd.read_csv("new.csv", dtype={"id": str}).rename(columns=str.upper).to_csv(
        "upper.csv", index=False
    )
    Path("titled.csv").write_text(LOSS.replace("amount", "Amount").replace("bad", "Bad"))
    assert main(["decide", "fit.nc", "new.csv", "--loss", "loss.csv", "-o", "a.csv"]) == 0
    assert main(["decide", "fit.nc", "upper.csv", "--loss", "titled.csv", "-o", "b.csv"]) == 0
    assert Path("a.csv").read_text() == Path("b.csv").read_text().replace("ID", "id", 1)


def test_a_cost_column_of_exactly_that_name_wins_over_a_feature(folder):
    pd.read_csv("new.csv").assign(AGE=1000).to_csv("both.csv", index=False)
    Path("aged.csv").write_text("action,good,bad\nwait,0.5 * AGE,0.5 * AGE\n")
    assert main(["decide", "fit.nc", "both.csv", "--loss", "aged.csv", "-o", "c.csv"]) == 0
    assert_allclose(pd.read_csv("c.csv")["risk_wait"], 500)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def build(data:", "does not run"),
        ("from beside import NAME\ndef build(data):\n    data[NAME]", "'salary'"),
    ],
)
def test_a_model_file_that_fails_gets_one_message(folder, tmp_path, capsys, source, message):
    (tmp_path / "beside.py").write_text("NAME = 'salary'")
    (model := tmp_path / "model.py").write_text(source)
    assert (
        main(["fit", "loans.csv", "--target", "status", "--model", str(model), "-o", "m.nc"]) == 1
    )
    assert message in capsys.readouterr().err


def test_columns_are_excluded_and_the_rest_listed(folder, capsys):
    assert (
        main(["fit", "loans.csv", "--target", "status", "--exclude", "age,amount", "-o", "few.nc"])
        == 0
    )
    shown = capsys.readouterr().out
    assert "'income'" in shown
    assert not {"age", "amount"} & set(bd.load("few.nc").training.table)
