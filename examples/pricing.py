"""What to charge and how much to stock, from a PyMC model of simulated sales.

python examples/pricing.py
"""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd

import bayesdecide as bd

MODEL = Path(__file__).parents[1] / "models" / "demand.py"
ELASTICITY = -2.5


def past_sales(rng: np.random.Generator, days: int = 200) -> pd.DataFrame:
    """Simulate an experiment in which each day's price was drawn at random."""
    price = rng.uniform(20, 80, days).round()
    demand = 100 * (price / 40) ** ELASTICITY
    return pd.DataFrame({"price": price, "sold": rng.negative_binomial(20, 20 / (20 + demand))})


def lost_profit(y: np.ndarray, price: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """Every unit that is wanted is sold."""
    return -(price - cost) * y


def waste(y: np.ndarray, stock: np.ndarray, price: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """A unit short loses its margin, and a unit over loses its cost."""
    return (price - cost) * np.maximum(y - stock, 0) + cost * np.maximum(stock - y, 0)


def main() -> None:
    """Price for three suppliers' costs, and then stock for those prices."""
    build = runpy.run_path(str(MODEL))["build"]
    fit = bd.fit(past_sales(np.random.default_rng(1)), "sold", model=build, seed=1)
    offers = pd.DataFrame({"cost": [10, 20, 30]})

    prices = fit.decide(offers, lost_profit, bounds=(20, 80), do="price")
    print(f"The best price for each cost:\n{bd.to_frame(prices).round(2).to_string()}")
    true = (offers["cost"] * ELASTICITY / (ELASTICITY + 1)).round(2).tolist()
    print(f"With the true elasticity and no bounds, they would be {true}.")

    stocks = fit.decide(offers.assign(price=prices.decision), waste, actions=range(1000))
    print(f"\nThe best stock at those prices: {stocks.decision.values.tolist()}")
    print(f"Knowing the parameters would save {stocks.evpi.values.round(2).tolist()} a day.")


if __name__ == "__main__":
    main()
