import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import bayesdecide as bd


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="session")
def loss():
    costs = {"approve": {"good": 0, "bad": 5}, "decline": {"good": 1, "bad": 0}}
    return bd.loss_table(costs, reject=0.6)


@pytest.fixture(scope="session")
def loans():
    return bd.simulate_loans(400, seed=1)


@pytest.fixture(scope="session")
def fit(loans):
    features = ["income", "amount", "years_employed", "housing"]
    return bd.fit(loans, "status", model="logistic", features=features, draws=250, seed=1)


@pytest.fixture(scope="session")
def three():
    """A fit of three states whose labels look like markup."""
    rng = np.random.default_rng(1)
    kind = np.arange(120) % 3
    table = pd.DataFrame(
        {
            "from $1 to $^": kind + rng.normal(0, 0.5, 120),
            "<b>up</b>": (kind == 1) + rng.normal(0, 0.5, 120),
            "kind": np.array(["_hidden", "$\\nosuch$", "<a href='x'>link</a>"])[kind],
        }
    )
    return bd.fit(table, "kind", model="logistic", draws=250, seed=1)


@pytest.fixture(scope="session")
def rules():
    shop = 30 * [["tea", "jam"]] + 10 * [["tea"]] + 10 * [["oil", "salt"]] + 50 * [["oil"]]
    return bd.apriori(shop, min_count=5, min_confidence=0.5)


@pytest.fixture(scope="session")
def marks():
    """Find what the ``none`` backend recorded."""

    def find(collection, function, **wanted):
        return [
            mark
            for panel in collection.viz["plot"].values
            for mark in panel
            if mark["function"] == function
            and all(mark.get(key) == value for key, value in wanted.items())
        ]

    return find
