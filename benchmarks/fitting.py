"""Least bulk ESS a second of the whole `fit` call, beside low-rank nutpie on the same model."""

import sys
from functools import partial

import arviz_stats
import datasets
import numpy as np
import nutpie
import pymc as pm
import xarray as xr
from harness import report, timed
from threadpoolctl import threadpool_limits

import bayesdecide as bd


def nuts(model: pm.Model, blas_threads: int) -> xr.DataTree:
    with threadpool_limits(blas_threads):
        return pm.sample(
            1000,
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
    nutpie.compile_pymc_model(fit.model)  # warms the cache
    runs = [timed(partial(nuts, fit.model, 1), repeats=1)]
    if runs[0][0] < 15 or "--all-threads" in sys.argv:  # on large tables, one thread is the best
        runs.append(timed(partial(nuts, fit.model, 2), repeats=1))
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
    names = [name for name in sys.argv[1:] if name[0] != "-"] or ["german", "taiwan", "adult"]
    for name in names:
        report("Fitting: logistic, 4 chains of 1,000 draws", [compare(name)])


if __name__ == "__main__":
    main()
