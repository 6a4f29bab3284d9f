"""The commands as whole processes, beside scripts of pandas and scikit-learn; and Ctrl-C."""

import signal
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from agreement import DRAWS, assert_close
from harness import race, report

import bayesdecide as bd

PEER = """
import pickle, sys
import numpy as np, pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
table = pd.read_csv("loans.csv", engine="pyarrow")
table = table.astype({"housing": "category", "region": "category"})
y, costs = table.pop("status"), np.array([[5, 0], [0, 1], [0.6, 0.6]])
if sys.argv[1] == "fit":
    pickle.dump(HistGradientBoostingClassifier().fit(table, y), open("peer.pickle", "wb"))
    sys.exit()
p = pickle.load(open("peer.pickle", "rb")).predict_proba(table)
risk = p @ costs.T
if sys.argv[1] == "decide":
    pd.DataFrame(np.c_[risk, p]).assign(decision=risk.argmin(axis=1)).to_csv("peer.csv")
else:
    print(costs[risk.argmin(axis=1), 1 * (y == "good")].mean())
"""
COMMANDS = {
    "fit": "fit loans.csv --target status -o fit.nc",
    "decide": "decide fit.nc loans.csv --loss loss.csv -o ours.csv",
    "evaluate": "evaluate fit.nc loans.csv --loss loss.csv -o figures.csv",
}
SETUP = """
import numpy as np, pandas as pd, pymc as pm, runpy, sys, bayesdecide as bd
loans, rng = bd.simulate_loans(1_000_000, seed=1), np.random.default_rng(1)
fit = bd.fit(loans.head(obs=100_000), "status", model="logistic", seed=1)
loss = bd.zero_one_table(fit.states)
credit = runpy.run_path(sys.argv[1])["build"]
held = rng.random((300_000, 60)) < 0.5
print(flush=True)
while True:
"""
LONG_CALLS = {
    "fit": "bd.fit(loans, 'status')",
    "fit with nutpie": "bd.fit(loans.head(obs=100_000), 'status', model=credit)",
    "cluster": "bd.cluster(loans[['income', 'age', 'amount']].head(obs=200_000), 3)",
    "decide": "fit.decide(loans, loss)",
    "portfolio": "fit.portfolio(loans, loss)",
    "loo_risk": "bd.loo_risk(fit)",
    "itemsets": "bd.itemsets(held, min_support=0.02, kind='closed')",
}


def process_rows(folder: Path, size: int) -> list[dict[str, object]]:
    bd.write_table(
        bd.simulate_loans(size, seed=1).to_dataframe().reset_index(drop=True), folder / "loans.csv"
    )
    (folder / "loss.csv").write_text("action,bad,good\napprove,5,0\ndecline,0,1\nreject,0.6,0.6\n")
    run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
    rows: list[dict[str, object]] = []
    for name, line in COMMANDS.items():
        (ours, _), (theirs, _) = race(
            partial(run, [sys.executable, "-m", "bayesdecide", *line.split()]),
            partial(run, [sys.executable, "-c", PEER, name]),
        )
        rows.append({"command": name, "rows": size, "s": ours, "x": theirs / ours})
    check_outputs(folder)
    return rows


def check_outputs(folder: Path) -> None:
    """The script fits another model, so hold the commands to the saved fit and to arithmetic."""
    loans, found = pd.read_csv(folder / "loans.csv"), pd.read_csv(folder / "ours.csv")
    costs = pd.read_csv(folder / "loss.csv", index_col="action")
    p = found[["probability_bad", "probability_good"]].to_numpy()
    some = slice(None, None, max(len(loans) // 1000, 1))
    assert_close(p[some], bd.load(folder / "fit.nc").predict(loans[some]).mean(DRAWS))
    risk, actions = p @ costs.to_numpy().T, costs.index.get_indexer(found["decision"])
    assert_close(risk[np.arange(len(risk)), actions], risk.min(axis=1))
    charged = costs.to_numpy()[actions, costs.columns.get_indexer(loans["status"])]
    assert_close(pd.read_csv(folder / "figures.csv")["risk"], charged.mean())


def interrupt_row(name: str, after: float) -> dict[str, object]:
    model = Path(__file__).parents[1] / "models" / "credit.py"
    command = [sys.executable, "-c", f"{SETUP}    {LONG_CALLS[name]}", model]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        time.sleep(after)
        start = time.perf_counter()
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=120)[1]
    assert b"KeyboardInterrupt" in errors, errors
    return {"call": name, "after s": after, "stops in s": time.perf_counter() - start}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for size in (1000, 200_000) for row in process_rows(Path(folder), size)]
    report("Commands (x: times faster than boosting with no posterior)", rows)
    rows = [interrupt_row(name, after) for name in LONG_CALLS for after in (2, 9)]
    report("From Ctrl-C to the end of the process", rows)


if __name__ == "__main__":
    main()
