"""Ten million cases and baskets on two Dask workers of 1 GB each, with one killed part-way.

python benchmarks/cluster.py [ROWS [JOB ...]]
"""

import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import xarray as xr
from distributed import Client, LocalCluster
from harness import own_peak_megabytes, report, timed

import bayesdecide as bd

FILE_ROWS = 100_000


def write_files(folder: Path, count: int) -> None:
    weights = 1 / np.arange(10, 2010)
    names = pa.array([f"product {at}" for at in range(len(weights))])
    for kind in ("loans", "baskets"):
        (folder / kind).mkdir()
    for at in range(count // FILE_ROWS):
        loans = bd.simulate_loans(FILE_ROWS, seed=at).to_dataframe()
        loans.to_parquet(folder / "loans" / f"{at}.parquet", index=False)
        rng = np.random.default_rng(at)
        starts = np.append(0, np.cumsum(1 + rng.poisson(7, FILE_ROWS)))
        items = names.take(rng.choice(len(weights), starts[-1], p=weights / weights.sum()))
        table = pa.table({"items": pa.ListArray.from_arrays(starts, items)})
        pyarrow.parquet.write_table(table, folder / "baskets" / f"{at}.parquet")


def money(cases: xr.Dataset) -> xr.DataArray:
    amount = cases["amount"]
    costs = {"approve": {"good": -0.15 * amount, "bad": 0.6 * amount}, "decline": 0}
    return bd.loss_table(costs, reject=-100)


def jobs(folder: Path, fit: bd.Fit) -> dict[str, Callable[[], Any]]:
    loans, shop = (bd.read_table(folder / kind, chunks=FILE_ROWS) for kind in ("loans", "baskets"))
    every = slice(None, None, 997)

    def decide() -> None:
        some = loans.isel(obs=every).compute()
        found = fit.decide(loans, money(loans)).isel(obs=every).compute()
        xr.testing.assert_identical(found, fit.decide(some, money(some)))

    def mine() -> list[Any]:
        found = bd.to_frame(bd.itemsets(shop, min_support=1e-4))
        return sorted(zip(found["items"], found["count"], strict=True))

    return {
        "decide": decide,
        "itemsets": mine,
        "evaluate": lambda: bd.evaluate(fit, loans, money(loans))["risk"].item(),
        "fit": lambda: bd.fit(loans, "status", model="logistic", seed=1).diagnostics,
    }


def measure(client: Client, job: Callable[[], Any]) -> tuple[float, float, Any]:
    client.restart()
    seconds, answer = timed(job, repeats=1)
    return seconds, max(client.run(own_peak_megabytes).values()), answer


def main(count: int, names: list[str]) -> None:
    fit = bd.fit(bd.simulate_loans(5000, seed=1), "status", seed=1)
    settings = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1GB", "host": "127.0.0.1"}
    rows = []
    with (
        tempfile.TemporaryDirectory() as tenth,
        tempfile.TemporaryDirectory() as whole,
        LocalCluster(dashboard_address=None, **settings) as cluster,
        Client(cluster) as client,
    ):
        write_files(Path(tenth), count // 10)
        write_files(Path(whole), count)
        small, large = jobs(Path(tenth), fit), jobs(Path(whole), fit)
        for name, job in large.items():
            if names and name not in names:
                continue
            before, (seconds, peak, answer) = measure(client, small[name]), measure(client, job)
            row = {"job": name, "s": seconds, "worker MB": peak, "time growth": seconds / before[0]}
            if name in ("decide", "itemsets"):
                victim = next(iter(client.run(os.getpid).values()))
                threading.Timer(seconds / 3, partial(os.kill, victim, signal.SIGKILL)).start()
                row["s with a kill"], again = timed(job, repeats=1)
                assert again == answer
            rows.append(row)
            print(row, file=sys.stderr)
        eager = bd.to_frame(bd.itemsets(bd.read_table(Path(tenth, "baskets")), min_support=1e-4))
        assert small["itemsets"]() == sorted(zip(eager["items"], eager["count"], strict=True))
    report(f"{count:,} rows on two workers of 1 GB (growth: against a tenth of them)", rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000_000, sys.argv[2:])
