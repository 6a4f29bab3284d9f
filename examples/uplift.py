"""Whom to mail, from a PyMC model of a simulated experiment.

python examples/uplift.py
"""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd

import bayesdecide as bd

MODEL = Path(__file__).parents[1] / "models" / "uplift.py"
SALE, LETTER = 40, 1
ACTIONS = {"mail": {"mailed": 1}, "none": {"mailed": 0}}


def customers(rng: np.random.Generator, count: int) -> pd.DataFrame:
    """Simulate customers, half of them mailed. A letter wakes the lapsed and annoys the rest."""
    recency, spend = rng.uniform(0, 24, count).round(), rng.lognormal(4, 1, count).round()
    mailed = rng.integers(2, size=count)
    log_odds = -2.5 - 0.08 * recency + 0.4 * np.log1p(spend) + mailed * (0.07 * recency - 0.5)
    bought = rng.logistic(size=count) < log_odds
    return pd.DataFrame({"recency": recency, "spend": spend, "mailed": mailed, "bought": bought})


def main() -> None:
    """Mail those whom a letter changes, and set that against mailing all or none."""
    rng, build = np.random.default_rng(1), runpy.run_path(str(MODEL))["build"]
    fit = bd.fit(customers(rng, 5000), "bought", model=build, seed=1)
    new = customers(rng, 1000)[["recency", "spend"]]
    loss = bd.loss_table(
        {"mail": {True: LETTER - SALE, False: LETTER}, "none": {True: -SALE, False: 0}}
    )

    result = fit.decide(new, loss, do=ACTIONS)
    print(bd.summary(result))
    recency = new["recency"].groupby(result.decision.values).mean()
    print(f"\nMean months since the last purchase:\n{recency.round(1).to_string()}")

    policies = {"targeted": result, "everyone": "mail", "no one": "none"}
    books = fit.portfolio(new, loss, policies, do=ACTIONS, seed=1)
    print(f"\n{bd.to_frame(books[['risk', 'sd', 'p_best']]).round(2)}")


if __name__ == "__main__":
    main()
