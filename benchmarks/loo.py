"""`loo_risk` on Adult beside ArviZ: ``python benchmarks/loo.py [ROWS]``.

Both sides end with each case's leave-one-out probability and the cost of the Bayes action. We start
from the fit. ArviZ is handed the log likelihood, so that PyMC's compiling stays off its clock. With
two states, the exponent of its pointwise elpd is the probability, which is its shortest route.
"""

import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from agreement import DRAWS, assert_close, assert_within
from harness import DATA, peak_megabytes, race, report

import bayesdecide as bd

MISS, FALSE_ALARM = 3.0, 1.0
LOSS = {"skip": {"<=50K": 0, ">50K": MISS}, "call": {"<=50K": FALSE_ALARM, ">50K": 0}}
CHUNK = 4000


def ours(fit: bd.Fit) -> xr.Dataset:
    with warnings.catch_warnings(action="ignore"):  # on Pareto k
        return bd.loo_risk(fit, LOSS, refit=False)  # the peer refits nothing either


def ours_from_file(path: Path) -> None:
    ours(bd.load(path))


def peer(fit: bd.Fit, likelihood: xr.Dataset) -> tuple[float, np.ndarray]:
    """Return the cost, and each case's leave-one-out probability of a high income."""
    high, parts = fit.data["income"].values == ">50K", []
    for start in range(0, len(high), CHUNK):
        chunk = likelihood.isel(obs=slice(start, start + CHUNK))
        idata = xr.DataTree.from_dict(
            {"posterior": fit.idata["posterior"], "log_likelihood": chunk}
        )
        with warnings.catch_warnings(action="ignore"):  # on Pareto k
            parts.append(az.loo(idata, pointwise=True).elpd_i.values)
    own = np.exp(np.concatenate(parts))
    chance = np.where(high, own, 1 - own)
    return cost(chance, high), chance


def cost(chance: np.ndarray, high: np.ndarray) -> float:
    called = MISS * chance > FALSE_ALARM * (1 - chance)
    return float(np.where(called, FALSE_ALARM * ~high, MISS * high).mean())


def row(table: pd.DataFrame, model: str, folder: Path) -> dict[str, object]:
    fit = bd.fit(table, "income", model=model, seed=1)
    likelihood = pm.compute_log_likelihood(
        fit.idata, model=fit.model, extend_inferencedata=False, progressbar=False
    )
    (seconds, result), (peer_seconds, (peer_cost, chance)) = race(
        partial(ours, fit), partial(peer, fit, likelihood)
    )
    found = result["probability"].sel(state=">50K").values
    # The draws are shared, so the two must be closer than one Monte Carlo error of either.
    draws = np.exp(likelihood["outcome"])
    error = draws.std(DRAWS).values / np.sqrt(draws.size / len(table)) + 1e-6
    assert_within(found - chance, error, "the probabilities", limit=1)
    assert_close(result["risk"], cost(found, table["income"].to_numpy() == ">50K"))
    fit.save(folder / "fit.nc", data=True)
    return {
        "model": model,
        "rows": len(table),
        "cost": result["risk"].item(),
        "peer cost": peer_cost,
        "seconds": seconds,
        "peer seconds": peer_seconds,
        "x": peer_seconds / seconds,
        "MB": peak_megabytes(ours_from_file, folder / "fit.nc"),
    }


def main(count: int = 10_000) -> None:
    table = pd.read_csv(DATA / "tables" / "adult.data", header=None, skipinitialspace=True)
    # We leave copies of a row out together, and ArviZ does not, so the table has none.
    table = table.add_prefix("x").rename(columns={"x14": "income"}).drop_duplicates().head(count)
    with tempfile.TemporaryDirectory() as folder:
        rows = [row(table, model, Path(folder)) for model in ("logistic", "additive")]
    report("loo_risk, beside arviz.loo (x: times faster)", rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
