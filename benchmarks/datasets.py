"""The tables that the benchmarks fit: each a data frame whose target is the column ``y``."""

import numpy as np
import pandas as pd
from harness import DATA

TABLES = DATA / "tables"


def german() -> pd.DataFrame:
    frame = pd.read_csv(TABLES / "german.data", sep=" ", header=None).add_prefix("x")
    return frame.rename(columns={"x20": "y"})


def credit_data() -> pd.DataFrame:
    return pd.read_csv(TABLES / "credit_data.csv").rename(columns={"Status": "y"})


def taiwan() -> pd.DataFrame:
    frame = pd.read_csv(TABLES / "UCI_Credit_Card.csv", index_col="ID")
    return frame.rename(columns={"default_payment_next_month": "y"})


def adult(part: str = "data") -> pd.DataFrame:
    frame = pd.read_csv(
        TABLES / f"adult.{part}", header=None, skipinitialspace=True, na_values="?", comment="|"
    ).add_prefix("x")
    return frame.assign(y=frame.pop("x14").str.rstrip("."))


def skewed(count: int = 30_000, seed: int = 0) -> pd.DataFrame:
    """Simulate ten correlated log-normal columns, and an outcome that is logistic in them."""
    rng = np.random.default_rng(seed)
    x = np.exp(
        0.5 * rng.normal(size=(count, 1)) + rng.normal(size=(count, 10)) * np.linspace(0.4, 1.2, 10)
    )
    log_odds = (x - x.mean(axis=0)) / x.std(axis=0) @ rng.normal(0, 0.5, 10) - 1.5
    return pd.DataFrame(x).add_prefix("x").assign(y=rng.logistic(size=count) < log_odds)


def messy_credit(count: int = 150_000, seed: int = 0) -> pd.DataFrame:
    """Simulate a loan book with heavy tails, special codes, many gaps and 7% defaults."""
    rng = np.random.default_rng(seed)
    strain = rng.normal(size=count)
    use = np.clip(rng.beta(0.5, 1.1, count) + 0.15 * strain, 0, None)
    use = np.where(rng.random(count) < 0.002, rng.pareto(0.5, count) * 100, use)
    use = np.where(rng.random(count) < 0.07, 0.9999999, use)
    income = np.round(rng.lognormal(8.6, 0.75, count) * (rng.random(count) > 0.015), -1)
    unknown = rng.random(count) < 0.2
    debt = rng.lognormal(-1.3, 0.9, count) * np.where(unknown, 3000, 1)
    late = rng.poisson(np.exp(strain[:, None] - [1.8, 3.0, 2.8]))
    coded = rng.random(count) < 0.002
    age, lines = (
        np.round(21 + 75 * rng.beta(2.5, 3.5, count)),
        rng.negative_binomial(4, 0.32, count),
    )
    log_odds = (
        -4.2
        + 2.2 * np.minimum(use, 1.3) * (use < 10)
        + np.log1p(late) @ [1.0, 1.3, 1.5]
        + 0.15 * use.clip(0, 1) * late[:, 0].clip(0, 3)
        - 0.02 * np.maximum(age - 35, 0)
        + np.where(unknown, -0.1, 0.6 * np.tanh(debt) - 0.3 * np.tanh(np.log1p(income) - 8.5))
        + 0.7 * np.exp(-lines / 2)
        + 0.02 * lines
        + 2.5 * coded
    )
    late[coded] = 98
    return pd.DataFrame(
        {
            "use": use,
            "age": age,
            "debt": debt,
            "income": np.where(unknown, np.nan, income),
            "lines": lines,
            "dependants": np.where(rng.random(count) < 0.03, np.nan, rng.poisson(0.8, count)),
            **{f"late_{days}": late[:, at] for at, days in enumerate((30, 60, 90))},
            "y": rng.logistic(size=count) < log_odds,
        }
    )
