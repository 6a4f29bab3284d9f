import numpy as np
import pandas as pd
import pytest

import bayesdecide as bd


@pytest.fixture(scope="session")
def loans():
    return bd.simulate_loans(400, seed=1)


@pytest.fixture(scope="session")
def applicants():
    return bd.simulate_loans(300, seed=2).assign_coords(obs=np.arange(800, 1100))


@pytest.fixture(scope="session")
def fit(loans):
    return bd.fit(loans, "status", model="logistic", seed=1)


@pytest.fixture(scope="session")
def loss():
    costs = {"approve": {"good": 0, "bad": 5}, "decline": {"good": 1, "bad": 0}}
    return bd.loss_table(costs, reject=0.7)


@pytest.fixture(scope="session")
def curve():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 2030)
    table = pd.DataFrame({"x": x, "y": np.sin(3 * x) + rng.normal(0, 0.3, len(x))})
    return table[:30], table[30:]
