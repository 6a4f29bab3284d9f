"""Least bulk ESS a second of the whole logistic `fit` call, beside nutpie on the same model.

python benchmarks/fitting.py [german] [skewed] [taiwan] [adult]
"""

from functools import partial

import datasets
import pandas as pd
from harness import chosen, report, timed
from nuts import beside_nutpie

import bayesdecide as bd

TABLES = (datasets.german, datasets.skewed, datasets.taiwan, datasets.adult)


def compare(table: pd.DataFrame) -> dict[str, float]:
    row = beside_nutpie(partial(bd.fit, table, "y", model="logistic"))
    additive, _ = timed(partial(bd.fit, table, "y", model="additive", seed=1), repeats=2)
    return row | {"additive s": additive}


if __name__ == "__main__":
    for name, load in chosen({load.__name__: load for load in TABLES}).items():
        report("Fitting: logistic, 4 chains of 1,000 draws", [{"data": name} | compare(load())])
