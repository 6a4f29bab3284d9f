"""Which term to offer, from a PyMC model of simulated, censored times to default.

python examples/loan_terms.py
"""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd

import bayesdecide as bd

MODEL = Path(__file__).parents[1] / "models" / "default_time.py"
MARGIN, LOST = 0.006, 0.7  # of the amount: each month's interest, and the loss on default


def past_loans(rng: np.random.Generator, count: int = 1500) -> pd.DataFrame:
    """Simulate loans that were watched for 6 to 60 months. Most had not defaulted by then."""
    score, debt_ratio = rng.normal(680, 50, count).round(), rng.beta(2, 5, count).round(2)
    follow_up = rng.integers(6, 61, count)
    scale = 100 * np.exp((score - 680) / 100 - 1.5 * (debt_ratio - 0.3))
    months = np.minimum(scale * rng.weibull(1.6, count), follow_up)
    columns = {"score": score, "debt_ratio": debt_ratio, "follow_up": follow_up, "months": months}
    return pd.DataFrame(columns)


def loss(months: np.ndarray, term: np.ndarray, amount: np.ndarray) -> np.ndarray:
    """Interest is paid until default or the end of the term, when the amount falls due."""
    return amount * (LOST * (months < term) - MARGIN * months)


def main() -> None:
    """Choose each applicant's term, which is also the time at which the outcome is censored."""
    build = runpy.run_path(str(MODEL))["build"]
    fit = bd.fit(past_loans(np.random.default_rng(1)), "months", model=build, seed=1)
    applicants = pd.DataFrame({"score": [620, 680, 710, 760], "debt_ratio": 0.3, "amount": 10_000})

    result = fit.decide(applicants, loss, actions=[12, 24, 36, 48, 60], do="follow_up")
    risk = result.risk.to_pandas().round()
    print(f"Expected loss of each term, by score:\n{risk.set_axis(applicants['score'])}")
    offers = np.where(result.risk.min("action") < 0, result.decision.astype(str), "decline")
    print(f"\nOffer: {offers.tolist()}")


if __name__ == "__main__":
    main()
