"""`portfolio` beside PyMC's posterior predictive, and `allocate` beside a sort.

``--quick`` only checks that the answers agree.
"""

import argparse
import logging
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from harness import peak_megabytes, report, timed

import bayesdecide as bd

FEATURES = 20
BLOCK_SIZES = (500, 2000, 5000)
CREDIT = {"approve": {"good": 0, "bad": 5}, "decline": {"good": 1, "bad": 0}}


def simulate(rows: int, seed: int) -> xr.Dataset:
    """Return cases with normal features and a logistic outcome."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(FEATURES, rows))
    bad = rng.logistic(size=rows) < np.linspace(-0.5, 0.5, FEATURES) @ x - 1.5
    columns = {f"x{k}": ("obs", column) for k, column in enumerate(x)}
    return xr.Dataset(columns | {"status": ("obs", np.where(bad, "bad", "good"))})


def ours(fit: bd.Fit, cases: xr.Dataset) -> xr.DataArray:
    """Decide every case and simulate the books."""
    return bd.portfolio(fit.cases(cases), CREDIT, seed=1)["total"]


def ours_from_file(path: Path, rows: int) -> None:
    """Do the whole job in a new process."""
    ours(bd.load(path), simulate(rows, 2))


def same_posterior(fit: bd.Fit) -> xr.DataTree:
    """Return the fit's draws as coefficients of the raw features, for a plain PyMC model."""
    points = np.eye(FEATURES + 1, FEATURES, -1)
    p = fit.predict(xr.Dataset({f"x{k}": ("obs", x) for k, x in enumerate(points.T)}))
    logit = np.log(p.sel(state="bad", drop=True) / p.sel(state="good", drop=True)).drop_vars("obs")
    origin = logit.isel(obs=0)
    slopes = (logit.isel(obs=slice(1, None)) - origin).rename(obs="feature")
    return xr.DataTree.from_dict({"posterior": xr.Dataset({"a": origin, "b": slopes})})


def peer(idata: xr.DataTree, cases: xr.Dataset, approve: np.ndarray, size: int) -> xr.DataArray:
    """Simulate outcomes in blocks and price them with xarray. It is handed the decisions."""
    import pymc as pm

    x = np.column_stack([cases[f"x{k}"] for k in range(FEATURES)])
    with pm.Model() as model:
        data = pm.Data("x", x[:size])
        logit = pm.Normal("a") + data @ pm.Normal("b", shape=FEATURES)
        pm.Bernoulli("bad", logit_p=logit, observed=pm.Data("y", np.zeros(len(x[:size]), int)))
    total, rng = xr.DataArray(0.0), np.random.default_rng(1)
    for start in range(0, len(x), size):
        rows = slice(start, start + size)
        pm.set_data({"x": x[rows], "y": np.zeros(len(x[rows]), int)}, model=model)
        drawn = pm.sample_posterior_predictive(idata, model, random_seed=rng, progressbar=False)
        bad = drawn["posterior_predictive"]["bad"]
        extra = xr.DataArray(np.where(approve[rows], 5.0, -1.0), dims=bad.dims[-1])
        total = total + xr.dot(bad, extra, optimize=True) + (~approve[rows]).sum()
    return total


def portfolio_row(rows: int, sizes: tuple[int, ...], clock: Callable[..., Any]) -> dict[str, Any]:
    """Time both sides on the same posterior; the peer runs at its best block size."""
    fit = bd.fit(simulate(2000, 1), target="status", model="logistic", seed=1)
    cases, idata = simulate(rows, 2), same_posterior(fit)
    approve = fit.decide(cases, CREDIT)["decision"].values == "approve"
    few = cases.isel(obs=slice(10))
    ours(fit, few), peer(idata, few, approve[:10], 10)
    seconds, total = clock(lambda: ours(fit, cases))
    runs = [timed(partial(peer, idata, cases, approve, size), repeats=1) for size in sizes]
    for _, theirs in runs:
        gap = (total - theirs).values
        assert abs(gap.mean()) < 4 * gap.std() / np.sqrt(gap.size), "the means differ"
        assert abs(total.std() / theirs.std() - 1) < 0.08, "the spreads differ"
    with tempfile.TemporaryDirectory() as folder:
        fit.save(path := Path(folder) / "fit.nc")
        megabytes = peak_megabytes(ours_from_file, path, rows)
    best = min(taken for taken, _ in runs)
    return {"cases": rows, "draws": total.size, "s": seconds, "x": best / seconds, "MB": megabytes}


def allocate_row(rows: int, clock: Callable[..., Any]) -> dict[str, Any]:
    """Time one limit on referrals beside sorting as many numbers."""
    bad, places = np.random.default_rng(1).beta(1, 4, rows), rows // 100
    result = bd.decide({"bad": bad}, bd.loss_table(CREDIT, reject=0.4))
    benefit = np.minimum(5 * bad, 1 - bad) - 0.4
    bd.allocate(result, {"reject": places})
    seconds, plan = clock(lambda: bd.allocate(result, {"reject": places}))
    sort, _ = clock(lambda: np.sort(benefit))
    argsort, order = clock(lambda: np.argsort(benefit))
    assert np.array_equal(np.flatnonzero(plan["decision"] == "reject"), np.sort(order[-places:]))
    return {"cases": rows, "s": seconds, "sorts": seconds / sort, "argsorts": seconds / argsort}


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    logging.disable(logging.INFO)
    row = allocate_row(10_000 if quick else 1_000_000, partial(timed, repeats=1 if quick else 7))
    report("allocate, in units of a sort (target: 5 or fewer)", [row])
    clock = partial(timed, repeats=1 if quick else 3)
    row = portfolio_row(*((1000, BLOCK_SIZES[:1]) if quick else (100_000, BLOCK_SIZES)), clock)
    report("portfolio (x: times faster than PyMC; targets: 5 or more, under 1,500 MB)", [row])


if __name__ == "__main__":
    main()
