"""`loo_risk` on Adult beside PyMC and ArviZ. ``--quick`` only checks that the answers agree.

Both sides start from the same posterior and end with the leave-one-out cost of the Bayes action.
The peer runs in chunks of rows, without which it needs several gigabytes, and its probabilities
come from its log likelihood, which spares it a second pass over the model.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from harness import DATA, peak_megabytes, report, timed

import bayesdecide as bd

MISS, FALSE_ALARM = 3.0, 1.0
LOSS = {"skip": {"<=50K": 0, ">50K": MISS}, "call": {"<=50K": FALSE_ALARM, ">50K": 0}}
CHUNK = 4000


def ours(fit: bd.Fit) -> xr.Dataset:
    return bd.loo_risk(fit, LOSS)


def ours_from_file(path: Path) -> None:
    ours(bd.load(path))


def peer(fit: bd.Fit) -> tuple[float, np.ndarray]:
    """Return the cost, and each case's leave-one-out probability of a high income."""
    likelihood = pm.compute_log_likelihood(
        fit.idata, model=fit.model, extend_inferencedata=False, progressbar=False
    )
    high = xr.DataArray(fit.data["income"].values == ">50K", dims="obs")
    parts = []
    for start in range(0, len(high), CHUNK):
        chunk = likelihood.isel(obs=slice(start, start + CHUNK))
        groups = {"log_likelihood": chunk, "posterior_predictive": np.exp(chunk)}
        idata = xr.DataTree.from_dict({"posterior": fit.idata["posterior"], **groups})
        parts.append(az.loo_expectations(idata, var_name="outcome")[0].values)
    own = np.concatenate(parts)
    chance = np.where(high, own, 1 - own)
    called = MISS * chance > FALSE_ALARM * (1 - chance)
    return float(np.where(called, FALSE_ALARM * ~high, MISS * high).mean()), chance


def row(table: pd.DataFrame, model: str, folder: Path, quick: bool) -> dict[str, object]:
    fit = bd.fit(table, "income", model=model, seed=1)
    seconds, result = timed(lambda: ours(fit), repeats=1 if quick else 3)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # ArviZ's, on Pareto k
        peer_seconds, (cost, chance) = timed(lambda: peer(fit), repeats=1)
    reweighted = ~result["refitted"].values
    found = result["probability"].sel(state=">50K").values
    np.testing.assert_allclose(found[reweighted], chance[reweighted], atol=5e-3)
    np.testing.assert_allclose(result["risk"], cost, rtol=0.01)
    fit.save(folder / "fit.nc")
    return {
        "model": model,
        "rows": len(table),
        "method": result["method"].item(),
        "cost": result["risk"].item(),
        "peer cost": cost,
        "seconds": seconds,
        "peer seconds": peer_seconds,
        "x": peer_seconds / seconds,
        "MB": peak_megabytes(ours_from_file, folder / "fit.nc"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    table = pd.read_csv(DATA / "tables" / "adult.data", header=None, skipinitialspace=True)
    table = table.add_prefix("x").rename(columns={"x14": "income"}).head(1500 if quick else None)
    with tempfile.TemporaryDirectory() as folder:
        rows = [row(table, model, Path(folder), quick) for model in ("logistic", "additive")]
    report("loo_risk, beside compute_log_likelihood and loo_expectations (x: times faster)", rows)


if __name__ == "__main__":
    main()
