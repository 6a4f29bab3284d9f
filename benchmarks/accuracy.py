"""Held-out log loss of the default model, beside CatBoost and beside scikit-learn's models.

python benchmarks/accuracy.py [catboost] [sklearn]
"""

import sys
import warnings
from collections.abc import Iterator
from statistics import geometric_mean
from typing import Any

import datasets
import joblib
import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from harness import DATA, chosen, report
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, SplineTransformer, StandardScaler

import bayesdecide as bd

FEW_ROWS = 2500


def splits() -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    for load in (datasets.german, datasets.credit_data, datasets.taiwan, datasets.messy_credit):
        frame = load()
        held_out = np.arange(len(frame)) % 4 == 3
        yield load.__name__, frame[~held_out], frame[held_out]
    yield "adult", datasets.adult().dropna(), datasets.adult("test").dropna()


def peers(features: pd.DataFrame) -> dict[str, Any]:
    numbers = make_column_selector(dtype_include="number")(features)
    labels = [name for name in features if name not in numbers]

    def linear(basis: Any) -> Any:
        columns = make_column_transformer(
            (make_pipeline(SimpleImputer(strategy="median"), basis), numbers),
            (MissingIndicator(features="all"), numbers),
            (OneHotEncoder(handle_unknown="ignore"), labels),
        )
        return make_pipeline(columns, LogisticRegression(max_iter=2000))

    def boosting(**settings: Any) -> Any:
        codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
        trees = HistGradientBoostingClassifier(
            learning_rate=0.05,
            max_iter=2000,
            early_stopping=True,
            n_iter_no_change=30,
            categorical_features=list(range(len(labels))) or None,
            random_state=0,
            **settings,
        )
        return make_pipeline(
            make_column_transformer((codes, labels), remainder="passthrough"), trees
        )

    return {
        "linear": linear(StandardScaler()),
        "spline": linear(SplineTransformer(knots="quantile")),
        "additive boosting": boosting(interaction_cst="no_interactions"),
        "full boosting": boosting(),
    }


def compare(train: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    features = train.drop(columns="y")
    losses = {
        name: log_loss(
            test["y"], peer.fit(features, train["y"]).predict_proba(test[features.columns])
        )
        for name, peer in peers(features).items()
    }
    best = min(losses.values())
    for model in ("logistic", "additive"):
        fit = bd.fit(train, "y", model=model, seed=1)
        result = fit.decide(test, bd.zero_one_table(fit.states))
        losses[f"our {model}"] = log_loss(test["y"], result["probability"].values)
    error = np.mean(result["decision"].values != test["y"].to_numpy())
    return losses | {"ours / best": losses["our additive"] / best, "our error": error}


def beside_sklearn() -> None:
    report("Held-out log loss", [{"data": name} | compare(*split) for name, *split in splits()])


def fold_losses(table: pd.DataFrame, fold: int) -> tuple[float, float]:
    """Hold out every fourth row, and return CatBoost's log loss on those and ours."""
    held_out = np.arange(len(table)) % 4 == fold
    x, y = table.drop(columns="target"), table["target"]
    labels = list(x.select_dtypes(exclude="number"))
    x = x.fillna(dict.fromkeys(labels, "(missing)"))  # CatBoost takes missing numbers only
    peer = CatBoostClassifier(
        cat_features=labels, thread_count=joblib.cpu_count(), silent=True, allow_writing_files=False
    ).fit(x[~held_out], y[~held_out])
    fit = bd.fit(table[~held_out], "target", seed=1)
    ours = fit.decide(table[held_out], bd.zero_one_table(fit.states))["probability"]
    return (
        log_loss(y[held_out], peer.predict_proba(x[held_out]), labels=peer.classes_),
        log_loss(y[held_out], ours.sel(state=peer.classes_).values, labels=peer.classes_),
    )


def beside_catboost() -> None:
    rows = []
    for path in sorted((DATA / "suite").glob("*.parquet")):
        table = pd.read_parquet(path)
        folds = range(4) if len(table) < FEW_ROWS else [3]
        theirs, ours = np.mean([fold_losses(table, fold) for fold in folds], axis=0)
        losses = {"CatBoost": theirs, "ours": ours, "ours / CatBoost": ours / theirs}
        rows.append({"data": path.stem, "rows": f"{len(table):,}"} | losses)
        print(*rows[-1].values(), file=sys.stderr)
    mean = geometric_mean(row["ours / CatBoost"] for row in rows)
    report("Held-out log loss", [*rows, {"data": "geometric mean", "ours / CatBoost": mean}])


if __name__ == "__main__":
    warnings.simplefilter("ignore", bd.UnfamiliarWarning)
    for part in chosen({"catboost": beside_catboost, "sklearn": beside_sklearn}).values():
        part()
