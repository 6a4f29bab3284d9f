from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesdecide as bd
from bayesdecide.cli import main
from bayesdecide.io.identifiers import iter_identified

ROWS = 60
ORDER = np.random.default_rng(0).permutation(ROWS)
IDS = {
    "loan_id": [f"{at:04}" for at in ORDER],
    "CustomerID": [str(7919 * at + 11) for at in ORDER],
    "account no": [str(10**17 + 977 * at) for at in ORDER],
    "userid": [str(7919 * at + 11) for at in ORDER],
    "kunde": [f"K-{at}" for at in ORDER],
    "token": [f"{'aA'[at % 2]}b{at // 2}" for at in ORDER],
    "antrag": [str(5000 + at) for at in ORDER],
}
OTHERS = {
    "salary": 30_000 + 517 * ORDER,
    "paid": [f"${at},200.50" for at in ORDER + 1],
    "repaid": 900 + 311 * ORDER,
    "weight": [f"{at} kg" for at in ORDER],
    "score": ORDER / 7,
    "opened": pd.date_range("2020", periods=ROWS).strftime("%d/%m/%Y"),
    "branch_id": ORDER % 7,
    "note": [f"called on day {at} about the loan" for at in ORDER],
}


@pytest.fixture(scope="module")
def fit():
    loans = bd.simulate_loans(300, seed=1)
    return bd.fit(loans, "status", model="naive", features=["income", "age"], seed=1)


def decided(fit, folder, name, columns):
    cases = bd.simulate_loans(ROWS, seed=2).to_dataframe()[["income", "age"]]
    bd.write_table(pd.DataFrame(columns).join(cases), folder / name)
    fit.save(folder / "fit.nc")
    Path(folder, "loss.csv").write_text("action,good,bad\napprove,0,5\ndecline,1,0\n")
    fitted, table, loss, out = (str(folder / x) for x in ("fit.nc", name, "loss.csv", "out.csv"))
    assert main(["decide", fitted, table, "--loss", loss, "-o", out]) == 0
    return pd.read_csv(out, dtype=str)


@pytest.mark.parametrize("file", ["cases.csv", "cases.parquet"])
@pytest.mark.parametrize("name", IDS)
def test_an_identifier_is_carried_to_the_output(fit, tmp_path, name, file):
    output = decided(fit, tmp_path, file, OTHERS | {name: IDS[name]})
    assert list(output)[:3] == ["obs", name, "decision"]
    assert output[name].tolist() == IDS[name]


def test_other_unused_columns_are_not_taken_for_one(fit, tmp_path):
    assert list(decided(fit, tmp_path, "cases.csv", OTHERS))[:2] == ["obs", "decision"]


@pytest.mark.parametrize("file", ["cases.csv", "cases.parquet"])
def test_identifiers_may_be_several_repeated_or_absent(fit, tmp_path, file):
    columns = {
        "customer_id": [f"C{at // 2}" for at in ORDER],
        "loan_id": [None, "NA", *IDS["loan_id"][2:]],
    }
    decided(fit, tmp_path, file, OTHERS | columns)
    output = pd.read_csv(tmp_path / "out.csv", dtype=str, keep_default_na=False)
    assert list(output)[:4] == ["obs", "customer_id", "loan_id", "decision"]
    assert output["customer_id"].tolist() == columns["customer_id"]
    assert output["loan_id"].tolist() == ["", *columns["loan_id"][1:]]


def test_whole_numbers_that_a_gap_made_floats_identify_too(fit, tmp_path):
    ids = np.r_[np.nan, 7919 * ORDER[1:]]
    output = decided(fit, tmp_path, "cases.parquet", {"loan_id": ids})
    np.testing.assert_array_equal(output["loan_id"].astype(float), ids)


def test_identifiers_stay_with_their_rows_in_every_piece(tmp_path):
    pd.DataFrame({"x": ORDER, "id": IDS["loan_id"]}).to_csv(tmp_path / "a.csv", index=False)
    pieces = list(iter_identified(tmp_path / "a.csv", columns=["x"], rows=7))
    assert len(pieces) == 9
    for piece in pieces:
        assert piece["id"].values.tolist() == [f"{x:04}" for x in piece["x"].values]


@pytest.mark.filterwarnings("always")
def test_the_command_advises_its_own_flags(tmp_path, capsys):
    loans = bd.simulate_loans(ROWS, seed=2).to_dataframe()[["income", "status"]]
    loans.assign(**{"my index= id": IDS["kunde"]}).to_csv(tmp_path / "past.csv", index=False)
    flags = ["--target", "status", "--model", "naive", "-o", str(tmp_path / "fit.nc")]
    assert main(["fit", str(tmp_path / "past.csv"), *flags]) == 0
    printed = capsys.readouterr().err
    assert "Left out ['my index= id']" in printed
    assert "list it in --features. --exclude leaves it out" in printed
