"""Held-out log loss of the default model beside scikit-learn's linear, spline and boosted ones."""

import warnings
from collections.abc import Iterator
from typing import Any

import datasets
import numpy as np
import pandas as pd
from harness import report
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, SplineTransformer, StandardScaler

import bayesdecide as bd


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


def main() -> None:
    warnings.simplefilter("ignore", bd.UnfamiliarWarning)
    report("Held-out log loss", [{"data": name} | compare(*split) for name, *split in splits()])


if __name__ == "__main__":
    main()
