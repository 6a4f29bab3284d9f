"""The default fit on simulated tables of shapes that are hard to sample.

python benchmarks/hard_shapes.py [SHAPE ...]
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from harness import chosen, report, timed

import bayesdecide as bd

SECONDS = 30


def table(x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def separated(rng: np.random.Generator) -> pd.DataFrame:
    """1,700 rows of 16 columns, in 7 classes that do not overlap."""
    y = rng.integers(7, size=1700)
    return table(rng.normal(0, 3, (7, 16))[y] + rng.normal(size=(1700, 16)), y)


def cut_off(rng: np.random.Generator) -> pd.DataFrame:
    """5,000 rows of 8 columns, of which one decides the label."""
    x = rng.normal(size=(5000, 8))
    return table(x, x[:, 0] > 0.3)


def wide(rng: np.random.Generator) -> pd.DataFrame:
    """150 rows of 600 columns, of which 10 matter."""
    x = rng.normal(size=(150, 600))
    return table(x, rng.logistic(size=150) < x[:, :10].sum(axis=1))


def many_classes(rng: np.random.Generator) -> pd.DataFrame:
    """4,000 rows of 10 columns, in 30 classes that overlap."""
    y = rng.integers(30, size=4000)
    return table(rng.normal(size=(30, 10))[y] + rng.normal(size=(4000, 10)), y)


def many_levels(rng: np.random.Generator) -> pd.DataFrame:
    """6,000 rows of 5 numeric columns and a category of 1,500 levels."""
    x, shop = rng.normal(size=(6000, 5)), rng.permutation(6000) % 1500
    y = rng.logistic(size=6000) < x[:, 0] - x[:, 1] ** 2 / 2 + rng.normal(size=1500)[shop]
    return table(x, y).assign(shop=[f"shop {number}" for number in shop])


def widest(rng: np.random.Generator) -> pd.DataFrame:
    """50 rows of 2,000 columns, of which 3 matter."""
    x = rng.normal(size=(50, 2000))
    return table(x, rng.logistic(size=50) < 2 * x[:, :3].sum(axis=1))


def most_classes(rng: np.random.Generator) -> pd.DataFrame:
    """4,000 rows of 10 columns, in 100 classes that overlap."""
    y = rng.integers(100, size=4000)
    return table(rng.normal(size=(100, 10))[y] + rng.normal(size=(4000, 10)), y)


def levels_and_classes(rng: np.random.Generator) -> pd.DataFrame:
    """6,000 rows of 5 numeric columns and a category of 1,500 levels, in 3 classes."""
    x, shop = rng.normal(size=(6000, 5)), rng.permutation(6000) % 1500
    scores = x[:, :3] + rng.normal(size=(1500, 3))[shop] + rng.gumbel(size=(6000, 3))
    return table(x, scores.argmax(axis=1)).assign(shop=[f"shop {number}" for number in shop])


SHAPES = {
    make.__name__: make
    for make in (
        *(separated, cut_off, wide, many_classes, many_levels),
        *(widest, most_classes, levels_and_classes),
    )
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")  # a column that decides the label looks like a leak
    bd.fit(bd.simulate_loans(5000, seed=0), "status", seed=0)  # loads PyMC and the kernels
    rows = []
    for name, make in chosen(SHAPES).items():
        cases = make(np.random.default_rng(0))
        seconds, fit = timed(partial(bd.fit, cases, "y", seed=1), repeats=1)
        rows.append({"shape": name, "seconds": seconds, "diagnostics": str(fit.diagnostics)})
    report("The default fit on hard shapes", rows)
    assert max(row["seconds"] for row in rows) < SECONDS
