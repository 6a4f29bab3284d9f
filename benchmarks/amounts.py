"""An amount for each case, beside `pm.sample_posterior_predictive` and a search on its draws.

``--quick`` only checks that the answers agree. The data are simulated.
"""

import logging
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from agreement import assert_within
from harness import QUICK, chosen, fastest, peak_megabytes, race, report
from scipy import optimize, stats
from scipy.optimize import elementwise

import bayesdecide as bd

BOUNDS = (0.0, 400.0)
TOLERANCE = 0.1  # of the peer's searches, well under its own Monte Carlo error
LIKELIHOODS = ("normal", "poisson", "negative_binomial", "gamma")


def simulate(kind: str, rows: int, seed: int) -> pd.DataFrame:
    """Return days with three features, a margin and what was sold."""
    rng = np.random.default_rng(seed)
    days = pd.DataFrame(rng.uniform(-1.7, 1.7, (rows, 3)), columns=["a", "b", "c"])
    mean = 100 * np.exp(days.to_numpy() @ [0.15, -0.1, 0.05])
    sold = distribution(kind, mean, 15.0).rvs(random_state=rng)
    return days.assign(margin=rng.uniform(1, 6, rows), sold=sold)


def distribution(kind: str, mean: Any, spread: Any) -> Any:
    """Return SciPy's form of the model's likelihood."""
    return {
        "normal": lambda: stats.norm(mean, spread),
        "poisson": lambda: stats.poisson(mean),
        "negative_binomial": lambda: stats.nbinom(spread, spread / (spread + mean)),
        "gamma": lambda: stats.gamma(spread, scale=mean / spread),
    }[kind]()


def build(kind: str, data: xr.Dataset) -> pm.Model:
    """Return a regression with a log link."""
    with pm.Model(coords={"feature": ["a", "b", "c"]}) as model:
        x = pm.Data("x", np.column_stack([data[k] for k in "abc"]), dims=("obs", "feature"))
        mean = pm.math.exp(pm.Normal("level", 4, 1) + x @ pm.Normal("slopes", dims="feature"))
        seen = {"observed": data["sold"].values, "shape": x.shape[0]}
        if kind == "poisson":
            pm.Poisson("sold", mean, **seen)
            return model
        spread = pm.LogNormal("spread", 2, 1)
        if kind == "normal":
            pm.Normal("sold", mean, spread, **seen)
        elif kind == "gamma":
            pm.Gamma("sold", spread, spread / mean, **seen)
        else:
            pm.NegativeBinomial("sold", mu=mean, alpha=spread, **seen)
    return model


def waste(y: Any, stock: Any, margin: Any) -> Any:
    """The newsvendor's loss. Neither side is told that its optimum is a quantile."""
    return margin * np.maximum(y - stock, 0) + np.maximum(stock - y, 0)


def ours(fit: bd.Fit, days: pd.DataFrame) -> np.ndarray:
    """Decide, which also gives each risk, its interval and the decision's error."""
    return fit.decide(days, waste, bounds=BOUNDS)["decision"].values


def ours_from_file(kind: str, path: Path, rows: int) -> None:
    """Do the whole job in a new process."""
    ours(bd.load(path, model=partial(build, kind)), simulate(kind, rows, 2))


def brent(y: np.ndarray, margin: np.ndarray) -> np.ndarray:
    """Search case by case, so that a case's draws stay in the cache."""

    def best(draws: np.ndarray, own: float) -> float:
        risk = lambda stock: waste(draws, stock, own).mean()  # noqa: E731
        return optimize.minimize_scalar(risk, bounds=BOUNDS, options={"xatol": TOLERANCE}).x

    return np.array([best(draws, own) for draws, own in zip(y, margin, strict=True)])


def chandrupatla(y: np.ndarray, margin: np.ndarray) -> np.ndarray:
    """Search all cases at once, from each one's mean, with the loss in pieces that stay cached."""

    def risk(stock: np.ndarray, cases: np.ndarray) -> np.ndarray:
        pieces = (slice(at, at + 8) for at in range(0, len(cases), 8))
        each = (waste(y[cases[s]], stock[s, None], margin[cases[s], None]) for s in pieces)
        return np.concatenate([losses.mean(axis=1) for losses in each])

    bracket, cases = (BOUNDS[0], y.mean(axis=1), BOUNDS[1]), (np.arange(len(y)),)
    return elementwise.find_minimum(risk, bracket, args=cases, tolerances={"xatol": TOLERANCE}).x


def peer(model: pm.Model, idata: xr.DataTree, days: pd.DataFrame, search: Callable) -> np.ndarray:
    """Draw an outcome for each case and draw, and search for the decisions alone."""
    pm.set_data({"x": days[["a", "b", "c"]].to_numpy()}, model=model, coords={"obs": days.index})
    drawn = pm.sample_posterior_predictive(
        idata, model=model, return_inferencedata=False, progressbar=False, random_seed=1
    )["sold"]
    y = np.ascontiguousarray(drawn.reshape(-1, len(days)).T, dtype=float)
    return search(y, days["margin"].to_numpy())


def errors(kind: str, fit: bd.Fit, days: pd.DataFrame, stocks: np.ndarray) -> np.ndarray:
    """Return how far the chance of selling out is from its optimum, by SciPy's exact CDF."""
    draws = fit.idata.posterior.to_dataset().stack(sample=("chain", "draw"))
    mean = np.exp(draws["level"].values + days[["a", "b", "c"]].to_numpy() @ draws["slopes"].values)
    frozen = distribution(kind, mean, draws["spread"].values if "spread" in draws else None)
    wanted = (days["margin"] / (days["margin"] + 1)).to_numpy()
    if not hasattr(frozen, "pmf"):
        return abs(frozen.cdf(stocks[:, None]).mean(axis=1) - wanted)
    below, upto = (frozen.cdf(np.round(stocks)[:, None] - k).mean(axis=1) for k in (1, 0))
    return np.maximum(np.maximum(below - wanted, wanted - upto), 0)


def row(kind: str, rows: int) -> dict[str, Any]:
    """Time both sides on the same posterior; the peer gets the faster of its searches."""
    past, days = simulate(kind, 1000, 1), simulate(kind, rows, 2)
    fit = bd.fit(past, "sold", model=partial(build, kind), features=["a", "b", "c"], seed=1)
    theirs = partial(peer, build(kind, past.to_xarray()), fit.idata)
    ours(fit, days[:9]), theirs(days[:9], brent)  # compile
    search = fastest(partial(theirs, days[:1000]), (brent, chandrupatla))
    (seconds, found), (best, drawn) = race(partial(ours, fit, days), partial(theirs, days, search))
    # Its PyMC call builds and loads a compiled function each time, which is taken off its clock.
    setup = race(partial(theirs, days[:1], search))[0][0]
    gaps = [errors(kind, fit, days[:200], stocks[:200]) for stocks in (found, drawn)]
    error = np.sqrt(0.25 / 4000)  # of a share of 4,000 draws
    assert_within(gaps[0], error, "our decisions and the exact ones", limit=1)
    assert_within(gaps[1], error, "the peer's decisions and the exact ones")
    figures = {"our s": seconds, "peer s": best - setup, "x": (best - setup) / seconds}
    figures |= {"our error": gaps[0].max(), "peer's error": gaps[1].max()}
    if kind == "negative_binomial" and rows > 1000:
        with tempfile.TemporaryDirectory() as folder:
            fit.save(path := Path(folder) / "fit.nc")
            figures["MB at 100,000"] = peak_megabytes(ours_from_file, kind, path, 100_000)
    return {"likelihood": kind, "search": search.__name__} | figures


if __name__ == "__main__":
    logging.getLogger("pymc").setLevel(logging.WARNING)
    cases = 200 if QUICK else 10_000
    kinds = chosen(dict.fromkeys(LIKELIHOODS))
    report(f"An amount for each of {cases:,} cases", [row(kind, cases) for kind in kinds])
