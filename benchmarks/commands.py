"""The commands as whole processes, beside scripts of pandas and scikit-learn; and Ctrl-C.

python benchmarks/commands.py [processes] [interrupts] [--quick]
"""

import signal
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from agreement import DRAWS, assert_close
from harness import QUICK, chosen, race, report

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
CARD_PEER = """
import pickle, sys
import numpy as np, pandas as pd
if sys.argv[1] != "points":
    table = pd.read_csv("loans.csv", engine="pyarrow")
    y = table.pop("status")
def binned(edges):
    return table.assign(**{
        name: np.where(table[name].isna(), -1, cuts.searchsorted(table[name]))
        for name, cuts in edges.items()
    })
if sys.argv[1] == "fit":
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import OneHotEncoder
    edges = {k: x.quantile(np.arange(1, 10) / 10).unique() for k, x in table.items()
             if pd.api.types.is_numeric_dtype(x)}
    x = (encoder := OneHotEncoder()).fit_transform(binned(edges))
    model = LogisticRegression(solver="newton-cholesky").fit(x, y)
    parts = np.split(model.coef_[0], np.cumsum([*map(len, encoder.categories_)])[:-1])
    effects = dict(zip(table, map(pd.Series, parts, encoder.categories_)))
    pickle.dump((edges, effects, model.intercept_[0]), open("card.pickle", "wb"))
    sys.exit()
edges, effects, intercept = pickle.load(open("card.pickle", "rb"))
factor = 20 / np.log(2)
if sys.argv[1] == "points":
    (factor * pd.concat(effects)).to_csv("peer.csv")
    sys.exit()
parts = np.column_stack([x.map(effects[name]) for name, x in binned(edges).items()])
odds = intercept + parts.sum(axis=1)
p = 1 / (1 + np.exp(np.c_[odds, -odds]))
risk = p @ np.array([[5, 0], [0, 1], [0.6, 0.6]]).T
decision, saved = risk[:, :2].argmin(axis=1), risk[:, :2].min(axis=1) - risk[:, 2]
referred = np.argsort(-saved)[: len(saved) // 20]
decision[referred[saved[referred] > 0]] = 2
result = pd.DataFrame(np.c_[risk, p]).assign(decision=decision)
result["score"] = 600 + factor * (odds - np.log(50))
shortfalls, rows = [x.max() for x in effects.values()] - parts, np.arange(len(table))
texts = np.column_stack([name + " is " + x.astype(str) for name, x in table.items()])
for rank, at in enumerate(np.argsort(-shortfalls, axis=1).T[:4]):
    result[f"reason_{rank}"] = table.columns[at]
    result[f"text_{rank}"], result[f"size_{rank}"] = texts[rows, at], shortfalls[rows, at]
result.to_csv("peer.csv")
"""
# Each command, and the script that does its job.
COMMANDS = {
    "fit": ("fit loans.csv --target status -o fit.nc", PEER),
    "decide": ("decide fit.nc loans.csv --loss loss.csv -o ours.csv", PEER),
    "evaluate": ("evaluate fit.nc loans.csv --loss loss.csv -o figures.csv", PEER),
    "fit --monotone": (
        "fit loans.csv --target status --model additive --monotone income=good -o card.nc",
        CARD_PEER,
    ),
    "points": ("points card.nc --state bad -o points.csv", CARD_PEER),
    "decide --score --reasons --limit": (
        "decide card.nc loans.csv --loss loss.csv --score bad --reasons bad --limit reject=5% "
        "-o scored.csv",
        CARD_PEER,
    ),
}
SETUP = """
import numpy as np, pandas as pd, pymc as pm, runpy, signal, sys, bayesdecide as bd
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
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
    for name, (line, peer) in COMMANDS.items():
        (ours, _), (theirs, _) = race(
            partial(run, [sys.executable, "-m", "bayesdecide", *line.split()]),
            partial(run, [sys.executable, "-c", peer, line.split()[0]]),
            repeats=1 if QUICK else 3,
        )
        rows.append({"command": name, "rows": size, "s": ours, "x": theirs / ours})
    check_outputs(folder)
    check_scorecard(folder)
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


def check_scorecard(folder: Path) -> None:
    """Hold the points, scores and reasons to the saved fit, and the limit to a sort."""
    loans, found = pd.read_csv(folder / "loans.csv"), pd.read_csv(folder / "scored.csv")
    fit = bd.load(folder / "card.nc")
    card, reasons = fit.points("bad"), fit.reasons(loans, "bad")
    assert_close(pd.read_csv(folder / "points.csv")["points"], card.table["points"])
    assert_close(found["score"], card.score(loans))
    sizes = found.filter(regex=r"reason_\d_contribution")
    assert_close(sizes, reasons["contribution"])
    risk = found[["risk_approve", "risk_decline", "risk_reject"]].to_numpy()
    taken = pd.Index(["approve", "decline", "reject"]).get_indexer(found["decision"])
    unreferred = risk[:, :2].min(axis=1)
    saved = np.sort(unreferred - risk[:, 2])[-(len(risk) // 20) :].clip(0).sum()
    assert_close(risk[np.arange(len(risk)), taken].sum(), unreferred.sum() - saved)


def interrupt_row(name: str, after: float) -> dict[str, object]:
    model = Path(__file__).parents[1] / "models" / "credit.py"
    command = [sys.executable, "-c", f"{SETUP}    {LONG_CALLS[name]}", model]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        time.sleep(after)
        start = time.perf_counter()
        process.send_signal(signal.SIGINT)
        try:
            errors = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert b"KeyboardInterrupt" in errors, errors
    return {"call": name, "after s": after, "stops in s": time.perf_counter() - start}


def processes() -> None:
    sizes = [1000] if QUICK else [1000, 200_000]
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for size in sizes for row in process_rows(Path(folder), size)]
    report("Commands (x: times faster than a script with no posterior)", rows)


def interrupts() -> None:
    trials = [("decide", 2)] if QUICK else product(LONG_CALLS, (2, 9))
    report("From Ctrl-C to the end of the process", [interrupt_row(*trial) for trial in trials])


if __name__ == "__main__":
    for part in chosen({"processes": processes, "interrupts": interrupts}).values():
        part()
