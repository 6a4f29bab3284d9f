"""Simulated data, for examples and first steps."""

import numpy as np
import xarray as xr

from .core.samples import Seed
from .core.tables import as_table

_REGIONS = {"north": -0.4, "east": 0.0, "south": 0.5, "west": -0.1, "islands": 0.3}
_HOUSING = {"own": -0.5, "rent": 0.3, "family": 0.1}


def simulate_loans(count: int = 2000, *, seed: Seed = None) -> xr.Dataset:
    """Simulate a loan book in which about a quarter of the loans go bad.

    Risk rises with the amount, falls with income and savings, is higher for the young, and varies
    by housing and region. ``years_employed`` has missing values, which mean higher risk.

    Parameters
    ----------
    count : int
        The number of loans.
    seed : int or Generator, optional

    Returns
    -------
    Dataset
        On ``obs``: ``income``, ``savings``, ``amount``, ``age``, ``years_employed``, ``housing``,
        ``region``, and the target ``status``, "good" or "bad".

    Examples
    --------
    >>> simulate_loans(5, seed=1).sizes["obs"]
    5
    """
    rng = np.random.default_rng(seed)
    age = np.round(19 + 60 * rng.beta(2, 4, count))
    income = np.round(rng.lognormal(10.3 + 0.008 * (age - 39), 0.45), -2)
    savings = np.round(income * rng.lognormal(-1.6, 1, count) * (rng.random(count) > 0.15), -1)
    amount = np.round(rng.lognormal(8.8, 0.6, count), -2)
    employed = np.floor((age - 18) * rng.beta(1.2, 2.5, count))
    unknown = rng.random(count) < 0.08
    housing = rng.choice(len(_HOUSING), count, p=[0.5, 0.4, 0.1])
    region = rng.choice(len(_REGIONS), count, p=[0.3, 0.25, 0.25, 0.17, 0.03])
    log_odds = (
        -1.1
        - 1.6 * np.log(income / 30_000)
        - 0.9 * np.log1p(savings / 5000)
        + 0.9 * np.log(amount / 6500)
        + 1.5 * np.exp((19 - age) / 8)
        + np.where(unknown, 1.0, 0.3 - 0.05 * employed)
        + np.array(list(_HOUSING.values()))[housing]
        + np.array(list(_REGIONS.values()))[region]
    )
    bad = rng.logistic(size=count) < log_odds
    columns = {
        "income": income,
        "savings": savings,
        "amount": amount,
        "age": age,
        "years_employed": np.where(unknown, np.nan, employed),
        "housing": np.array(list(_HOUSING), dtype=object)[housing],
        "region": np.array(list(_REGIONS), dtype=object)[region],
        "status": np.where(bad, "bad", "good").astype(object),
    }
    return as_table(xr.Dataset({name: ("obs", values) for name, values in columns.items()}))
