"""A small part of ``accuracy.py catboost``, for ``run.py --quick``: one fold of two tables."""

import warnings

import pandas as pd
from accuracy import fold_results
from harness import DATA, report

import bayesdecide as bd

TABLES = ("hmda", "phoneme")  # interactions matter little in the first, and much in the second

if __name__ == "__main__":
    warnings.simplefilter("ignore", bd.UnfamiliarWarning)
    bd.fit(bd.simulate_loans(500, seed=1), "status", seed=1)  # imports and kernels
    tables = {name: pd.read_parquet(DATA / "suite" / f"{name}.parquet") for name in TABLES}
    rows = [{"data": name, **fold_results(table, 3)} for name, table in tables.items()]
    report("Held-out log loss, and seconds to fit", rows)
