"""Monotone scorecards beside optbinning's, and beside additive LightGBM with the same constraints.

python benchmarks/scorecards.py [taiwan] [credit_data] [credit_risk]

Every fourth row is held out. LightGBM's trees each use one feature, and it has the best of a few
settings, with the number of rounds from five-fold cross-validation on the training rows.
"""

import warnings
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from harness import DATA, chosen, race, report, timed
from optbinning import BinningProcess, Scorecard
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import bayesdecide as bd

# The bad state, the features that make it likelier, and those that make it less likely.
TABLES = {
    "taiwan": (
        "1",
        [f"PAY_{month}" for month in (0, 2, 3, 4, 5, 6)],
        ["LIMIT_BAL", *(f"PAY_AMT{month}" for month in range(1, 7))],
    ),
    "credit_data": ("bad", ["Expenses", "Debt", "Amount"], ["Seniority", "Income", "Assets"]),
    "credit_risk": (
        "1",
        ["loan_int_rate", "loan_percent_income"],
        ["person_income", "person_emp_length"],
    ),
}


def optbinning(X: pd.DataFrame, y: pd.Series, signs: dict[str, int]) -> Any:
    trends = {x: {"monotonic_trend": "ascending" if signs[x] > 0 else "descending"} for x in signs}
    labels = list(X.select_dtypes(exclude="number"))
    bins = BinningProcess(list(X), categorical_variables=labels, binning_fit_params=trends)
    card = Scorecard(bins, LogisticRegression(max_iter=1000))
    card.fit(X.astype(dict.fromkeys(labels, object)), y, metric_missing="empirical")
    return lambda new: card.predict_proba(new.astype(dict.fromkeys(labels, object)))[:, 1]


def additive_boosting(X: pd.DataFrame, y: pd.Series, signs: dict[str, int]) -> Any:
    kinds = {
        x: pd.CategoricalDtype(X[x].dropna().unique()) for x in X.select_dtypes(exclude="number")
    }
    cases, runs = lightgbm.Dataset(X.astype(kinds), y, free_raw_data=False), []
    for leaves in (2, 4, 16):
        settings = {
            "objective": "binary",
            "learning_rate": 0.1,
            "num_leaves": leaves,
            "interaction_constraints": [[at] for at in range(X.shape[1])],
            "monotone_constraints": [signs.get(name, 0) for name in X],
            "monotone_constraints_method": "advanced",
            "verbose": -1,
        }
        stop = lightgbm.early_stopping(50, verbose=False)
        losses = lightgbm.cv(settings, cases, 3000, callbacks=[stop])["valid binary_logloss-mean"]
        runs.append((losses[-1], len(losses), settings))
    _, rounds, settings = min(runs, key=lambda run: run[0])
    trees = lightgbm.train(settings, cases, rounds)
    return lambda new: trees.predict(new.astype(kinds))


def least_step(fit: bd.Fit, table: pd.DataFrame, bad: str, signs: dict[str, int]) -> float:
    """Return the least change of risk in the declared direction, over all draws and features."""
    steps = []
    for name, sign in signs.items():
        values = np.unique(table[name].quantile(np.linspace(0, 1, 200)))
        cases = table.iloc[[0] * len(values)].reset_index(drop=True).assign(**{name: values})
        steps.append(float((sign * fit.predict(cases).sel(state=bad).diff("obs")).min()))
    return min(steps)


def row(name: str, bad: str, rising: list[str], falling: list[str]) -> dict[str, Any]:
    table = pd.read_parquet(DATA / "suite" / f"{name}.parquet")
    held = np.arange(len(table)) % 4 == 3
    past, new = table[~held], table[held]
    (good,) = set(table["target"]) - {bad}
    signs = dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1)
    monotone = {feature: bad if sign > 0 else good for feature, sign in signs.items()}
    (seconds, fit), (free_seconds, free) = race(
        lambda: bd.fit(past, "target", model="additive", monotone=monotone, seed=1),
        lambda: bd.fit(past, "target", model="additive", seed=1),
    )
    result = {"table": name, "monotone": bd.evaluate(fit, new).risk.item()}
    result["unconstrained"] = bd.evaluate(free, new).risk.item()
    X, y = past.drop(columns="target"), (past["target"] == bad).astype(int)
    for peer, train in {"optbinning": optbinning, "LightGBM": additive_boosting}.items():
        peer_seconds, predict = timed(lambda train=train: train(X, y, signs), repeats=1)
        result[peer] = log_loss(new["target"] == bad, predict(new.drop(columns="target")))
        result[f"{peer} s"] = peer_seconds
    return result | {
        "/ LightGBM": result["monotone"] / result["LightGBM"],
        "s": seconds,
        "s / unconstrained": seconds / free_seconds,
        "least step": least_step(fit, past, bad, signs),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    report("Held-out log loss", [row(name, *each) for name, each in chosen(TABLES).items()])
