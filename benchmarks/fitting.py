"""Least bulk ESS a second of the whole `fit` call, beside low-rank nutpie on the same model."""

import sys
from functools import partial

import arviz_stats
import datasets
import numpy as np
import pymc as pm
import xarray as xr
from harness import report, timed
from threadpoolctl import threadpool_limits

import bayesdecide as bd


def nuts(model: pm.Model, blas_threads: int, draws: int = 1000) -> xr.DataTree:
    with threadpool_limits(blas_threads):
        return pm.sample(
            draws,
            tune=None if draws > 10 else 10,
            chains=4,
            model=model,
            nuts={"adaptation": "low_rank"},
            random_seed=1,
            blas_cores=None,
            quiet=True,
            compute_convergence_checks=False,
        )


def compare(name: str) -> dict[str, object]:
    table = getattr(datasets, name)()
    ours, fit = timed(partial(bd.fit, table, "y", model="logistic", seed=1))
    additive, _ = timed(partial(bd.fit, table, "y", seed=1), repeats=2)
    nuts(fit.model, 1, draws=10)  # warms the compile cache
    runs = [timed(partial(nuts, fit.model, threads), repeats=1) for threads in (1, 2)]
    theirs, idata = min(runs, key=lambda run: run[0])
    a, b = (arviz_stats.summary(tree, round_to="none") for tree in (fit.idata, idata))
    gap = (abs(a["mean"] - b["mean"]) / np.hypot(a["mcse_mean"], b["mcse_mean"])).max()
    assert gap < 5, f"the posterior means differ by {gap:.1f} Monte Carlo errors"
    our_rate, their_rate = a["ess_bulk"].min() / ours, b["ess_bulk"].min() / theirs
    return {
        "data": name,
        "our s": ours,
        "our ESS/s": our_rate,
        "nutpie s": theirs,
        "nutpie ESS/s": their_rate,
        "ratio": our_rate / their_rate,
        "additive s": additive,
        "additive / nutpie s": additive / theirs,
    }


def main() -> None:
    names = sys.argv[1:] or ["german", "taiwan", "adult"]
    report("Fitting: logistic, 4 chains of 1,000 draws", [compare(name) for name in names])


if __name__ == "__main__":
    main()
