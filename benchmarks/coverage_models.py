"""How often the 89% intervals of the exact and Gibbs models hold a known, simulated truth."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats
from scipy.optimize import linear_sum_assignment

import bayesdecide as bd

NEW = 40  # cases on which each run's predictions are checked

type Rows = list[dict[str, Any]]
type Trial = Callable[[np.random.Generator], dict[str, float]]
type Truth = tuple[list[float], list[list[float]], list[list[float]]]  # shares, centres, spreads

MIXTURES: dict[str, Truth] = {
    "2 in 1 dimension": ([0.6, 0.4], [[0], [3]], [[1], [1.6]]),
    "3 in 2 dimensions": (
        [0.5, 0.3, 0.2],
        [[0, 0], [3.5, 0], [1, 3.5]],
        [[1, 1], [1, 1.4], [1, 0.8]],
    ),
}
CLASSES = ([[0, 0, 0], [1, 1.5, 0]], [[1, 1, 1], [1.3, 0.8, 1]])


def covered(draws: xr.DataArray, truth: Any) -> float:
    """Return the share of true values that lie within their equal-tailed interval."""
    low, high = np.quantile(draws.transpose("chain", "draw", ...), [0.055, 0.945], axis=(0, 1))
    return float(((low <= truth) & (truth <= high)).mean())


def repeat(trial: Trial, setting: str, runs: int) -> Rows:
    """Return a row for each interval that the trial checks."""
    results = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of rival clusterings and unfamiliar cases
        for run in range(runs):
            with suppress(bd.ConvergenceError):  # a refused fit gives no interval, and is no run
                results.append(trial(np.random.default_rng(run)))
    return [
        {"interval": name, "setting": setting, "runs": len(results), "coverage": coverage}
        for name, coverage in pd.DataFrame(results).mean().items()
    ]


def mixed(truth: Truth, count: int, rng: np.random.Generator) -> tuple[pd.DataFrame, Any, Any]:
    """Simulate cases, and return them with their classes and their true P(class | x)."""
    shares, centres, spreads = map(np.array, truth)
    classes = rng.choice(len(shares), count, p=shares)
    x = rng.normal(centres[classes], spreads[classes])
    joint = shares * stats.norm.pdf(x[:, None], centres, spreads).prod(axis=-1)
    return pd.DataFrame(x).add_prefix("x"), classes, joint / joint.sum(axis=1, keepdims=True)


def cluster_trial(truth: Truth, count: int, rng: np.random.Generator) -> dict[str, float]:
    table, (new, _, memberships) = mixed(truth, count, rng)[0], mixed(truth, NEW, rng)
    fit = bd.cluster(table, len(truth[0]), seed=rng)
    found = fit.predict(new)
    _, order = linear_sum_assignment(-found.mean(("chain", "draw")).values.T @ memberships)
    centres = fit.idata["posterior"]["mean"] * table.std(ddof=0).values + table.mean().values
    return {
        "cluster share": covered(fit.prior(), np.array(truth[0])[order]),
        "cluster centre": covered(centres, np.array(truth[1])[order]),
        "cluster membership": covered(found, memberships[:, order]),
    }


def classifier_trial(
    model: str, count: int, share: float, rng: np.random.Generator
) -> dict[str, float]:
    centres, spreads = CLASSES
    truth = ([1 - share, share], centres, spreads[:1] * 2 if model == "lda" else spreads)
    (table, classes, _), (new, _, chances) = mixed(truth, count, rng), mixed(truth, NEW, rng)
    fit = bd.fit(table.assign(y=classes), "y", model=model, draws=250, seed=rng)
    return {f"{model} probability": covered(fit.predict(new), chances)}


def regression_trial(
    count: int, columns: int, effects: Callable[..., Any], rng: np.random.Generator
) -> dict[str, float]:
    x = rng.normal(size=(count + NEW, columns))
    mean = x @ effects(rng, columns)
    table = pd.DataFrame(x).add_prefix("x").assign(y=rng.normal(mean))
    fit = bd.fit(table[:count], "y", model="regression", draws=250, seed=rng)
    return {
        "regression mean": covered(fit.predict(table[count:], noise=False), mean[count:]),
        "regression outcome": covered(fit.predict(table[count:]), table["y"].values[count:]),
    }


def coin_trial(tosses: int, most: float, rng: np.random.Generator) -> dict[str, float]:
    chances = rng.uniform(0, most, 100)
    fit = bd.fit_coin(rng.binomial(tosses, chances), tosses, draws=250, seed=rng)
    return {"coin's chance": covered(fit.idata["posterior"]["p"], chances)}


def clusters() -> Rows:
    """Overlapping clusters: their shares, their centres, and the memberships of new cases."""
    rows = []
    for (name, truth), (count, runs) in product(MIXTURES.items(), [(200, 100), (1500, 100)]):
        rows += repeat(partial(cluster_trial, truth, count), f"{name}, {count:,} rows", runs)
    return rows


def classifiers() -> Rows:
    """P(class | x) under each generative model, where that model is true."""
    rows = []
    for model, (count, share) in product(
        ["naive", "lda", "qda"], [(60, 0.4), (2000, 0.4), (1000, 0.02)]
    ):
        setting = f"{count:,} rows, a class of {share:.0%}"
        rows += repeat(partial(classifier_trial, model, count, share), setting, 100)
    return rows


def regression() -> Rows:
    """The mean and the outcome of new cases, where the noise has a standard deviation of 1."""
    kinds = {
        "all matter": lambda rng, p: rng.normal(0, 1.5 / np.sqrt(p), p),
        "3 moderate": lambda rng, p: 0.5 * (np.arange(p) < 3),
        "3 strong": lambda rng, p: np.where(np.arange(p) < 3, 5, rng.normal(0, 0.03, p)),
    }
    settings = [(20, 3, "all matter"), (2000, 10, "all matter"), (300, 30, "3 moderate")]
    rows = []
    for count, columns, kind in settings + [(100, 95, kind) for kind in kinds]:
        trial = partial(regression_trial, count, columns, kinds[kind])
        rows += repeat(
            trial, f"{count:,} rows, {columns} columns, {kind}", 100 if columns < 20 else 40
        )
    return rows


def coin() -> Rows:
    """A hundred coins in each run, whose chances are spread evenly up to some limit."""
    rows = []
    for tosses, most in [(10, 1), (500, 0.02), (5 * 10**9, 0.02)]:
        setting = f"{tosses:,} tosses, chances up to {most:.0%}"
        rows += repeat(partial(coin_trial, tosses, most), setting, 20)
    return rows
