import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def simulate():
    """Three classes with correlated quantities in unlike units, and a category."""

    def table(count, seed=0, gaps=0.0, unlabelled=0.0):
        rng = np.random.default_rng(seed)
        y = np.arange(count) % 3
        x = rng.normal(size=(count, 3)) @ [[1, 0.6, 0], [0, 1, -0.5], [0, 0, 1]]
        x = (x + np.array([[0, 0, 0], [3, 1, 0], [0, 3, 2]])[y]) * [1, 100, 0.01] + [0, 500, 1]
        frame = pd.DataFrame(x, columns=list("abc"))
        frame["kind"] = np.array(list("uvw"))[np.where(rng.random(count) < 0.6, y, 0)]
        frame["y"] = np.array(list("pqr"))[y]
        return frame.mask(rng.random(frame.shape) < [gaps] * 4 + [unlabelled])

    return table


@pytest.fixture(scope="session")
def penguins(public_data):
    return pd.read_csv(public_data / "tables" / "penguins.csv").filter(regex="species|_mm|_g")
