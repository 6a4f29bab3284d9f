"""Held-out log loss of our models beside CatBoost and scikit-learn, and on simulated truths.

python benchmarks/accuracy.py [catboost] [sklearn] [truths]
"""

import sys
import warnings
from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any

import datasets
import joblib
import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from harness import DATA, chosen, report, timed
from scipy.special import expit
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, SplineTransformer, StandardScaler

import bayesdecide as bd

FEW_ROWS = 2500
RATIOS = {
    "/ CatBoost": ("flexible", "CatBoost"),
    "/ additive": ("flexible", "additive"),
    "s / CatBoost": ("flexible s", "CatBoost s"),
}
TRUTHS = {
    "noise": lambda x: 0 * x.a,
    "additive": lambda x: np.sin(2 * x.a) + x.b**2 / 2 - 2 * (x.c > 0.3),
    "product": lambda x: x.a * x.b + x.c / 2,
    "mixed": lambda x: np.sin(2 * x.a) * x.b + 1.5 * (x.shop == "u") * x.c + x.d / 2,
    "product of three": lambda x: x.a * x.b * x.c,
    "exclusive or": lambda x: 1.5 * np.sign(x.a * x.b),
}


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


def fold_results(table: pd.DataFrame, fold: int) -> dict[str, float]:
    """Hold out every fourth row, and return each model's log loss on those and its seconds."""
    held_out = np.arange(len(table)) % 4 == fold
    x, y = table.drop(columns="target"), table["target"]
    labels = list(x.select_dtypes(exclude="number"))
    x = x.fillna(dict.fromkeys(labels, "(missing)"))  # CatBoost takes missing numbers only
    peer = CatBoostClassifier(
        cat_features=labels, thread_count=joblib.cpu_count(), silent=True, allow_writing_files=False
    )
    results = {"CatBoost s": timed(partial(peer.fit, x[~held_out], y[~held_out]), repeats=1)[0]}
    score = partial(log_loss, y[held_out], labels=peer.classes_)
    results["CatBoost"] = score(peer.predict_proba(x[held_out]))
    for model in ("additive", "flexible"):
        fitting = partial(bd.fit, table[~held_out], "target", model=model, seed=1)
        results[f"{model} s"], fit = timed(fitting, repeats=1)
        ours = fit.decide(table[held_out], bd.zero_one_table(fit.states))["probability"]
        results[model] = score(ours.sel(state=peer.classes_).values)
    return results


def beside_catboost() -> None:
    bd.fit(simulated("product", 500, 0)[0], "y", model="flexible", seed=1)  # imports and kernels
    rows: list[dict[str, Any]] = []
    for path in sorted((DATA / "suite").glob("*.parquet")):
        table = pd.read_parquet(path)
        folds = range(4) if len(table) < FEW_ROWS else [3]
        mean = pd.DataFrame([fold_results(table, fold) for fold in folds]).mean()
        ratios = {name: mean[ours] / mean[theirs] for name, (ours, theirs) in RATIOS.items()}
        rows.append({"data": path.stem, "rows": f"{len(table):,}", **mean, **ratios})
        print(*rows[-1].values(), file=sys.stderr)
    means = {name: geometric_mean(row[name] for row in rows) for name in RATIOS}
    report("Held-out log loss, and seconds to fit", [*rows, {"data": "geometric mean", **means}])


def simulated(truth: str, count: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Simulate eight normal columns and a category, and return each case's true probability too."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(count, 8)), columns=[*"abcdefgh"])
    x["shop"] = rng.choice([*"uvwxz"], count)
    chances = expit(TRUTHS[truth](x)).to_numpy()
    return x.assign(y=rng.random(count) < chances), chances


def simulated_run(truth: str, seed: int) -> dict[str, float]:
    fit = bd.fit(simulated(truth, 3000, seed)[0], "y", model="flexible", seed=1)
    new, chances = simulated(truth, 10_000, 1000 + seed)
    draws = fit.predict(new[:1000]).sel(state=True)
    lower, upper = draws.quantile([0.055, 0.945], ("chain", "draw")).values
    loo = bd.loo_risk(fit)
    return {
        "interactions on": "interactions are on" in str(fit),
        "89% covers": np.mean((lower <= chances[:1000]) & (chances[:1000] <= upper)),
        "held out": bd.evaluate(fit, new)["log_loss"].item(),
        "leave-one-out": loo["log_loss"].item(),
        "its error": loo["log_loss_se"].item(),
    }


def on_simulated_truths() -> None:
    rows = [
        {"truth": truth, **pd.DataFrame([simulated_run(truth, seed) for seed in range(10)]).mean()}
        for truth in TRUTHS
    ]
    report("The flexible model on 3,000 simulated cases: means of ten runs", rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", bd.UnfamiliarWarning)
    parts = {"catboost": beside_catboost, "sklearn": beside_sklearn, "truths": on_simulated_truths}
    for part in chosen(parts).values():
        part()
