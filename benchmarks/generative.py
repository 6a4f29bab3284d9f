"""Generative classifiers: speed against nutpie, memory, and accuracy against scikit-learn.

python benchmarks/generative.py [accuracy] [memory] [speed]
"""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from agreement import DRAWS
from harness import DATA, chosen, peak_megabytes, report

import bayesdecide as bd

MODELS = ("naive", "lda", "qda")


def tables() -> dict[str, pd.DataFrame]:
    """Return wine, and the penguins that were measured, each with its class in ``label``."""
    wine = pd.read_csv(DATA / "tables" / "wine.csv", header=None).rename(columns={13: "label"})
    penguins = pd.read_csv(DATA / "tables" / "penguins.csv").rename(columns={"species": "label"})
    return {"wine": wine, "penguins": penguins.filter(regex="label|_mm|_g").dropna()}


def fit_many(model: str, rows: int) -> None:
    """Fit simulated rows of 20 features."""
    rng = np.random.default_rng(1)
    label, values = rng.integers(3, size=rows), rng.standard_normal((20, rows))
    values += label
    table = pd.DataFrame(values.T, copy=False).assign(label=label)
    bd.fit(table, "label", model=model, seed=1)


def accuracy(table: pd.DataFrame, model: str, repeats: int) -> dict[str, float]:
    """Cross-validate both sides on the same folds."""
    from sklearn import discriminant_analysis, model_selection, naive_bayes, pipeline, preprocessing

    peer = {
        "naive": naive_bayes.GaussianNB(),
        "lda": discriminant_analysis.LinearDiscriminantAnalysis(),
        "qda": discriminant_analysis.QuadraticDiscriminantAnalysis(),
    }[model]
    peer = pipeline.make_pipeline(preprocessing.StandardScaler(), peer)
    x, y = table.drop(columns="label").to_numpy(), pd.factorize(table["label"], sort=True)[0]
    folds = model_selection.RepeatedStratifiedKFold(n_repeats=repeats, random_state=1)
    scores = []
    for train, test in folds.split(x, y):
        fit = bd.fit(table.iloc[train], "label", model=model, seed=1)
        ours = fit.predict(table.iloc[test]).mean(DRAWS).values
        both = np.stack([ours, peer.fit(x[train], y[train]).predict_proba(x[test])])
        scores.append([both.argmax(axis=2) != y[test], -np.log(both[:, range(len(test)), y[test]])])
    error, log_loss = np.concatenate(scores, axis=-1).mean(axis=-1)
    return {
        "error": error[0],
        "sklearn error": error[1],
        "se": np.sqrt(error[1] * (1 - error[1]) / len(y)),
        "log loss": log_loss[0],
        "sklearn log loss": log_loss[1],
    }


def report_accuracy() -> None:
    cases = product(tables().items(), MODELS)
    rows = [{"data": name, "model": m} | accuracy(table, m, 10) for (name, table), m in cases]
    report("Five-fold cross-validation", rows)


def report_memory() -> None:
    peaks = [{"model": m, "peak MB": peak_megabytes(fit_many, m, 1_000_000)} for m in MODELS]
    report("A million rows of 20 features", peaks)


def report_speed() -> None:
    from nuts import beside_nutpie

    fit = partial(bd.fit, tables()["penguins"], "label")
    rows = [{"model": m} | beside_nutpie(partial(fit, model=m)) for m in MODELS]
    report("A labelled fit of the penguins, beside nutpie on its model", rows)


if __name__ == "__main__":
    parts = {"accuracy": report_accuracy, "memory": report_memory, "speed": report_speed}
    for part in chosen(parts).values():
        part()
