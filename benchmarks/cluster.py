"""Ten million cases and baskets on two Dask workers of 1 GB each, with one killed part-way.

python benchmarks/cluster.py [JOB ...] [--quick]

Every job is checked against memory at a tenth of the rows, and the first four go on to all of them.
``--quick`` does only that check, on 20,000 rows.
"""

import logging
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
from harness import QUICK, chosen, own_peak_megabytes, report, timed

import bayesdecide as bd

ROWS, FILE_ROWS = (200_000, 5000) if QUICK else (10_000_000, 100_000)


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


def decide(folder: Path, fit: bd.Fit, chunks: int | None, prior: Any = None) -> xr.Dataset:
    """Decide every case, and return a thin sample of the result. In memory, decide just those."""
    loans, every = bd.read_table(folder / "loans", chunks=chunks), slice(None, None, 997)
    if chunks:
        return fit.decide(loans, money(loans), prior=prior).isel(obs=every).compute()
    return fit.decide(some := loans.isel(obs=every), money(some), prior=prior)


def itemsets(folder: Path, fit: bd.Fit, chunks: int | None) -> xr.Dataset:
    shop = bd.read_baskets(folder / "baskets", chunks=chunks)
    found = bd.to_frame(bd.itemsets(shop, min_support=1e-3 if QUICK else 1e-4))
    return found.assign(items=found["items"].map(str)).set_index("items").sort_index().to_xarray()


def evaluate(folder: Path, fit: bd.Fit, chunks: int | None) -> xr.Dataset:
    loans = bd.read_table(folder / "loans", chunks=chunks)
    return bd.evaluate(fit, loans, money(loans))


def logistic(folder: Path, fit: bd.Fit, chunks: int | None) -> xr.Dataset:
    loans = bd.read_table(folder / "loans", chunks=chunks)
    return bd.fit(loans, "status", model="logistic", seed=1).idata["posterior"].to_dataset()


def prior(folder: Path, fit: bd.Fit, chunks: int | None) -> xr.Dataset:
    return decide(folder, fit, chunks, {"bad": 0.1, "good": 0.9})


def evaluate_by(folder: Path, fit: bd.Fit, chunks: int | None) -> xr.Dataset:
    loans = bd.read_table(folder / "loans", chunks=chunks)
    return bd.evaluate(fit, loans, money(loans), by="region")


def drift(folder: Path, fit: bd.Fit, chunks: int | None) -> xr.Dataset:
    return bd.drift(fit, bd.read_table(folder / "loans", chunks=chunks))


def curves(folder: Path, fit: bd.Fit, chunks: int | None) -> xr.Dataset:
    loans = bd.read_table(folder / "loans", chunks=chunks)
    return xr.merge(
        [
            bd.roc_curve(fit, loans),
            bd.approval_curve(fit, loans, money(loans)).rename(threshold="cut"),
        ]
    )


def score_and_reasons(folder: Path, fit: bd.Fit, chunks: int | None) -> xr.Dataset:
    loans = bd.read_table(folder / "loans", chunks=chunks)
    return fit.reasons(loans, "bad").assign(score=fit.points("bad").score(loans)).compute()


def portfolio(folder: Path, fit: bd.Fit, chunks: int | None) -> xr.Dataset:
    loans = bd.read_table(folder / "loans", chunks=chunks)
    return fit.portfolio(loans, money(loans), correlation=0.15, seed=1)


def monotone(folder: Path, fit: bd.Fit, chunks: int | None) -> xr.Dataset:
    loans = bd.read_table(folder / "loans", chunks=chunks)
    weighted = loans.assign(weight=1 + loans["age"] % 2)
    options = {"model": "logistic", "monotone": {"income": "good"}, "weights": "weight"}
    return bd.fit(weighted, "status", seed=1, **options).idata["posterior"].to_dataset()


LARGE = (decide, itemsets, evaluate, logistic)
OTHERS = (prior, evaluate_by, drift, curves, score_and_reasons, portfolio, monotone)
JOBS = {job.__name__: job for job in (*LARGE, *OTHERS)}


def on_cluster(
    call: Callable[[], Any], kill_after: float | None = None
) -> tuple[float, float, Any]:
    """Return the time, the largest peak of a worker, and the answer."""
    settings = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1GB", "host": "127.0.0.1"}
    with (
        LocalCluster(dashboard_address=None, silence_logs=logging.ERROR, **settings) as cluster,
        Client(cluster) as client,
    ):
        if kill_after:
            victim = next(iter(client.run(os.getpid).values()))
            threading.Timer(kill_after, partial(os.kill, victim, signal.SIGKILL)).start()
        seconds, answer = timed(call, repeats=1)
        return seconds, max(client.run(own_peak_megabytes).values()), answer


def measure(name: str, fit: bd.Fit, tenth: Path, whole: Path) -> dict[str, Any]:
    """Check every job against memory at a tenth of the size; the first two in full, and killed."""
    job = JOBS[name]
    before, peak, answer = on_cluster(partial(job, tenth, fit, FILE_ROWS))
    xr.testing.assert_allclose(answer, job(tenth, fit, None), rtol=1e-9, atol=0)
    if QUICK or job in OTHERS:
        return {"job": name, "rows": ROWS // 10, "s": before, "worker MB": peak}
    seconds, peak, answer = on_cluster(call := partial(job, whole, fit, FILE_ROWS))
    row = {
        "job": name,
        "rows": ROWS,
        "s": seconds,
        "worker MB": peak,
        "time growth": seconds / before,
    }
    if job in (decide, itemsets):
        row["s with a kill"], _, again = on_cluster(call, kill_after=seconds / 3)
        for other in (again, job(whole, fit, None)):
            xr.testing.assert_identical(answer, other)
    print(row, file=sys.stderr)
    return row


def main() -> None:
    fit = bd.fit(bd.simulate_loans(5000, seed=1), "status", model="additive", seed=1)
    with tempfile.TemporaryDirectory() as tenth, tempfile.TemporaryDirectory() as whole:
        write_files(Path(tenth), ROWS // 10)
        write_files(Path(whole), ROWS)
        rows = [measure(name, fit, Path(tenth), Path(whole)) for name in chosen(JOBS)]
    report("Two workers of 1 GB (growth: against a tenth of the rows)", rows)


if __name__ == "__main__":
    main()
