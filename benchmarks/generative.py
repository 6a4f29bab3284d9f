"""Generative classifiers: speed against pm.sample, memory, and accuracy against scikit-learn.

python benchmarks/generative.py [--small]
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
from harness import DATA, peak_megabytes, report, timed

import bayesdecide as bd

MODELS = ("naive", "lda", "qda")
DRAWS = ("chain", "draw")


def tables() -> dict[str, pd.DataFrame]:
    """Return wine, and the penguins that were measured, each with its class in ``label``."""
    wine = pd.read_csv(DATA / "tables" / "wine.csv", header=None).rename(columns={13: "label"})
    penguins = pd.read_csv(DATA / "tables" / "penguins.csv").rename(columns={"species": "label"})
    return {"wine": wine, "penguins": penguins.filter(regex="label|_mm|_g").dropna()}


def speed(table: pd.DataFrame, model: str) -> dict[str, object]:
    """Time the whole fit against the better of two runs of pm.sample, the second one warm."""
    import pymc as pm

    ours, fit = timed(partial(bd.fit, table, "label", model=model, seed=1))
    sample = partial(pm.sample, 1000, chains=4, model=fit.model, random_seed=1, quiet=True)
    theirs, trace = timed(partial(sample, blas_cores=1), repeats=2)
    exact, nuts = fit.idata["posterior"].to_dataset(), trace["posterior"].to_dataset()
    gaps = abs(exact.mean(DRAWS) - nuts.mean(DRAWS)) / exact.std(DRAWS)
    gap = max(float(values.max()) for values in gaps.values())
    assert gap < 0.2, f"the posterior means differ by {gap:.2f} standard deviations"
    return {"fit s": ours, "pm.sample s": theirs, "ratio": theirs / ours, "gap in sd": gap}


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


def main(small: bool) -> None:
    cases = [
        ({"data": name, "model": m}, table, m) for name, table in tables().items() for m in MODELS
    ]
    rows = [names | accuracy(table, model, 1 if small else 10) for names, table, model in cases]
    report("Five-fold cross-validation", rows)
    count = 10_000 if small else 1_000_000
    peaks = [{"model": m, "peak MB": peak_megabytes(fit_many, m, count)} for m in MODELS]
    report(f"{count:,} rows of 20 features", peaks)
    rows = [names | speed(table, model) for names, table, model in cases[: 1 if small else None]]
    report("A labelled fit against pm.sample on its model", rows)


if __name__ == "__main__":
    main("--small" in sys.argv)
