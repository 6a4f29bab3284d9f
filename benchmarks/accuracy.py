"""Held-out log loss of our models beside CatBoost and scikit-learn, and on simulated truths.

python benchmarks/accuracy.py [catboost] [truths] [loo] [deciding] [tall] [sklearn]
"""

import sys
import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from string import ascii_lowercase
from typing import Any

import datasets
import joblib
import lightgbm
import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from deciding import LOSS, by_numpy
from harness import DATA, chosen, fastest, peak_megabytes, race, report, timed
from scipy.special import expit
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, SplineTransformer, StandardScaler

import bayesdecide as bd
from bayesdecide.core.tables import as_table
from bayesdecide.fit.columns import read_columns

FEW_ROWS = 2500
TALL = (10_000, 100_000, 1_000_000)
RATIOS = {
    "/ CatBoost": ("flexible", "CatBoost"),
    "/ better booster": ("flexible", "better booster"),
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
    "25 rules": lambda x: threshold_rules(x.iloc[:, :8], 25),
}


def threshold_rules(x: pd.DataFrame, count: int) -> pd.Series:
    """Return a sum of effects, each for the cases that pass two or three thresholds."""
    rng, total = np.random.default_rng(0), pd.Series(0.0, x.index)
    for _ in range(count):
        size = rng.integers(2, 4)
        some, effect = x.iloc[:, rng.choice(x.shape[1], size, replace=False)], 1.5 * rng.normal()
        passed = (some - 0.6 * rng.normal(size=size)) * rng.choice([-1, 1], size) > 0
        total += effect * passed.all(axis=1)
    return total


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


def by_lightgbm(x: pd.DataFrame, y: pd.Series, new: pd.DataFrame) -> np.ndarray:
    """Return the mean probabilities of five models, each stopped early on one fold."""
    each, codes = [], pd.factorize(y, sort=True)[0]  # LightGBM does not encode eval_y
    for train, stop in StratifiedKFold(5, shuffle=True, random_state=0).split(x, y):
        model = lightgbm.LGBMClassifier(n_estimators=3000, learning_rate=0.03, verbose=-1)
        model.fit(
            x.iloc[train],
            codes[train],
            eval_X=x.iloc[stop],
            eval_y=codes[stop],
            callbacks=[lightgbm.early_stopping(50, verbose=False)],
        )
        each.append(model.predict_proba(new))
    return np.mean(each, axis=0)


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
    x = x.astype(dict.fromkeys(labels, "category")).set_axis(range(x.shape[1]), axis=1)
    results["LightGBM"] = score(by_lightgbm(x[~held_out], y[~held_out], x[held_out]))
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
        known = {**mean, "better booster": min(mean["CatBoost"], mean["LightGBM"])}
        ratios = {name: known[ours] / known[theirs] for name, (ours, theirs) in RATIOS.items()}
        rows.append({"data": path.stem, "rows": f"{len(table):,}", **mean, **ratios})
        print(*rows[-1].values(), file=sys.stderr)
    means = {name: geometric_mean(row[name] for row in rows) for name in RATIOS}
    worst = {name: max(row[name] for row in rows) for name in ["flexible s", *RATIOS]}
    totals = [{"data": "geometric mean", **means}, {"data": "greatest", **worst}]
    report("Held-out log loss, and seconds to fit", [*rows, *totals])


def simulated(
    truth: str, count: int, seed: int, numbers: int = 8
) -> tuple[pd.DataFrame, np.ndarray]:
    """Simulate normal columns and a category, and return each case's true probability too."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(count, numbers)), columns=[*ascii_lowercase[:numbers]])
    x["shop"] = rng.choice([*"uvwxz"], count)
    chances = expit(TRUTHS[truth](x)).to_numpy()
    return x.assign(y=rng.random(count) < chances), chances


def coverage(fit: bd.Fit, new: pd.DataFrame, chances: np.ndarray) -> float:
    draws = fit.predict(new).sel(state=True)
    lower, upper = draws.quantile([0.055, 0.945], ("chain", "draw")).values
    return np.mean((lower <= chances) & (chances <= upper))


def simulated_run(truth: str, seed: int) -> dict[str, float]:
    past, past_chances = simulated(truth, 3000, seed)
    new, chances = simulated(truth, 10_000, 1000 + seed)
    fit = bd.fit(past, "y", seed=1)
    loo, held_out = bd.loo_risk(fit), bd.evaluate(fit, new)["log_loss"].item()
    # The truth's own loss on each sample takes out most of the sampling noise.
    luck = log_loss(past["y"], past_chances) - log_loss(new["y"], chances)
    return {
        "interactions on": fit.has_interactions,
        "89% covers": coverage(fit, new[:1000], chances[:1000]),
        "held out": held_out,
        "leave-one-out": loo["log_loss"].item(),
        "its bias": loo["log_loss"].item() - luck - held_out,
        "its error": loo["log_loss_se"].item(),
    }


def on_simulated_truths() -> None:
    rows = [
        {"truth": truth, **pd.DataFrame([simulated_run(truth, seed) for seed in range(10)]).mean()}
        for truth in TRUTHS
    ]
    report("The flexible model on 3,000 simulated cases: means of ten runs", rows)


def loo_row(name: str) -> dict[str, Any]:
    """One fold's held-out figure has nearly twice the error of `loo_risk`, so take all four."""
    table, held_out = pd.read_parquet(DATA / "suite" / f"{name}.parquet"), []
    for fold in range(4):
        apart = np.arange(len(table)) % 4 == fold
        fit = bd.fit(table[~apart], "target", seed=1)
        held_out.append(bd.evaluate(fit, table[apart])["log_loss"].item())
    loo = bd.loo_risk(fit)
    return {
        "data": name,
        "held out": np.mean(held_out),
        "loo_risk": loo["log_loss"].item(),
        "its error": loo["log_loss_se"].item(),
        "method": loo["method"].item(),
    }


def loo_on_tables() -> None:
    rows = [loo_row(name) for name in ("mlc_churn", "phoneme", "spam7")]
    report("Log loss held out (the mean of four folds), and by loo_risk of the last fit", rows)


def numpy_decisions(process: Any, design: Any, cases: Any, draws: Any, block: int) -> Any:
    """Return the mean probabilities, having done all that `by_numpy` does."""
    points, projection = process.points.astype(float), process.projection.astype(float)
    lengths, parts = np.sum(points**2, axis=1) + process.rounding, []
    for start in range(0, len(cases), block):
        some = cases[start : start + block]
        squares = np.sum(some**2, axis=1)[:, None] + lengths - 2 * some @ points.T
        basis = np.exp(process.rounding**0.5 - np.sqrt(squares)) @ projection
        whole = np.c_[design[start : start + block], basis]
        parts.append(by_numpy(whole, draws, block)["probability"])
    return np.concatenate(parts)


def decide_a_million(path: Path, cases: pd.DataFrame) -> None:
    warnings.simplefilter("ignore", bd.UnfamiliarWarning)
    bd.load(path).decide(cases.sample(10**6, replace=True, random_state=0, ignore_index=True), LOSS)


def deciding_row(name: str, table: pd.DataFrame, folder: str) -> dict[str, Any]:
    table = table.assign(target=1 + pd.factorize(table["target"], sort=True)[0])
    fit: Any = bd.fit(table, "target", seed=1)
    new = table.sample(20_000, replace=True, random_state=0, ignore_index=True)
    family, posterior = fit.family, fit.posterior
    draws = np.concatenate([posterior["intercept"], posterior["coefficient"][..., 0]], axis=-1)
    draws = np.ascontiguousarray(draws.reshape(-1, draws.shape[-1]).T)
    design = np.c_[np.ones(len(new)), family.design(as_table(new)).toarray()]
    cases = family.process.positions([x.data for x in read_columns(family.columns, as_table(new))])
    trial = partial(numpy_decisions, family.process, design[:2048], cases[:2048], draws)
    theirs = partial(numpy_decisions, family.process, design, cases, draws)
    (ours, result), (seconds, expected) = race(
        partial(fit.decide, new, LOSS), partial(theirs, fastest(trial, (16, 64, 512)))
    )
    row = {"data": name, "functions": family.process.count, "our s": ours, "NumPy s": seconds}
    row |= {
        "ratio": seconds / ours,
        "largest gap": abs(result["probability"] - expected).max().item(),
    }
    if folder:
        fit.save(path := Path(folder, "fit.nc"))
        row["MB for a million"] = peak_megabytes(decide_a_million, path, table)
    return row


def deciding() -> None:
    table = simulated("mixed", 3000, 0)[0].rename(columns={"y": "target"})
    rows = [deciding_row("simulated", table, "")]
    with tempfile.TemporaryDirectory() as folder:
        for name, where in [("mlc_churn", folder), ("phoneme", "")]:
            table = pd.read_parquet(DATA / "suite" / f"{name}.parquet")
            rows.append(deciding_row(name, table, where))
    report("Deciding 20,000 cases (NumPy gets its design and positions ready-made)", rows)


def fit_tall(count: int, path: Path) -> None:
    warnings.simplefilter("ignore", bd.UnfamiliarWarning)
    bd.fit(simulated("product", 500, 0)[0], "y", seed=1)  # imports and kernels
    past = simulated("mixed", count, 0, numbers=19)[0]
    seconds, fit = timed(partial(bd.fit, past, "y", seed=1), repeats=1)
    covered = coverage(fit, *simulated("mixed", 2000, 1, numbers=19))
    path.write_text(f"{seconds} {covered}")


def tall() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for count in TALL:
            peak = peak_megabytes(fit_tall, count, path := Path(folder, "figures"))
            seconds, covered = map(float, path.read_text().split())
            rows.append(
                {"rows": f"{count:,}", "s": seconds, "peak MB": peak, "89% covers": covered}
            )
    report('Fitting 20 simulated columns, with the truth "mixed"', rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", bd.UnfamiliarWarning)
    parts = {
        "catboost": beside_catboost,
        "truths": on_simulated_truths,
        "loo": loo_on_tables,
        "deciding": deciding,
        "tall": tall,
        "sklearn": beside_sklearn,
    }
    for part in chosen(parts).values():
        part()
