"""How often the 89% intervals of costs hold a known truth, on simulated data.

Evaluation is judged against the cost in the population from which each sample is drawn, and a
posterior interval against parameters that are drawn anew for each run.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special, stats

import bayesdecide as bd

POPULATION = 400_000


class Row(NamedTuple):
    interval: str
    setting: str
    runs: int
    coverage: float


class Lending(NamedTuple):
    """Loans whose log odds are Normal. A miss costs `dear`, and a good loan declined costs 1."""

    name: str
    centre: float
    spread: float
    dear: float
    by_case: bool = False

    def sample(self, rng: np.random.Generator, size: int) -> pd.DataFrame:
        x = rng.normal(size=size)
        p = special.expit(self.centre + self.spread * x)
        amount = rng.lognormal(0, 0.8, size) if self.by_case else 1.0
        return pd.DataFrame({"x": x, "p": p, "amount": amount, "y": 1 * (rng.random(size) < p)})

    def loss(self, loans: pd.DataFrame) -> xr.DataArray:
        amount = loans.amount.to_numpy() if self.by_case else 1
        costs = {"approve": {0: 0, 1: self.dear * amount}, "decline": {0: amount, 1: 0}}
        return bd.loss_table(costs)

    def cost(self, loans: pd.DataFrame, declined: Any) -> float:
        return np.mean(loans.amount * np.where(declined, 1 - loans.p, self.dear * loans.p))

    @property
    def threshold(self) -> float:
        return 1 / (1 + self.dear)


COMMON = Lending("a quarter bad", -1.4, 1.2, 5)
RARE = Lending("1% bad, a miss costs 100", -7, 2.4, 100)
RARE_BY_CASE = RARE._replace(name="1% bad, costs by case", by_case=True)


def holds(interval: xr.DataArray, truth: Any) -> float:
    """Return the share of some intervals that hold their truths."""
    lower, upper = interval.transpose("ci_bound", ...).values
    return np.mean((lower <= truth) & (truth <= upper))


def tally(setting: str, runs: int, run: Callable[..., dict[str, float]]) -> Iterator[Row]:
    rng = np.random.default_rng(list(setting.encode()))
    shares = pd.DataFrame([run(rng) for _ in range(runs)]).mean()
    return (Row(interval, setting, runs, share) for interval, share in shares.items())


def held_out(kind: Lending, size: int, runs: int) -> Iterator[Row]:
    """Score the true probabilities. Each curve is judged at a few points of every sample."""
    everyone = kind.sample(np.random.default_rng(0), POPULATION)
    p, cuts = np.sort(everyone.p), kind.threshold * np.array([0.5, 1, 2])
    costs = np.array([kind.cost(everyone, everyone.p > cut) for cut in cuts])
    benefits = [np.mean((p >= cut) * (p - (1 - p) * cut / (1 - cut))) for cut in cuts]
    entropy, doubt = np.mean(special.entr(p) + special.entr(1 - p)), np.sort(np.minimum(p, 1 - p))
    errors = doubt.cumsum() / np.arange(1, len(p) + 1)

    def run(rng: np.random.Generator) -> dict[str, float]:
        loans = kind.sample(rng, size)
        said, loss = (loans.y.to_numpy(), {1: loans.p.to_numpy()}), kind.loss(loans)
        found = {
            "evaluate": holds(bd.evaluate(*said, loss).risk_ci, costs[1]),
            "cost_curve": holds(bd.cost_curve(*said, loss, thresholds=cuts).risk_ci, costs),
        }
        if kind.by_case:
            return found
        bins, kept = bd.calibration(*said, bins=5).sel(state=1), bd.reject_curve(*said)
        kept = kept.sel(reject_rate=[0, 0.1, 0.3], method="nearest")
        error = errors[np.searchsorted(doubt, kept.reject_cost.values) - 1]
        return found | {
            "evaluate, log loss": holds(bd.evaluate(*said).risk_ci, entropy),
            "net_benefit": holds(bd.net_benefit(*said, thresholds=cuts).net_benefit_ci, benefits),
            "calibration": holds(bins.observed_ci, bins.predicted.values),
            "reject_curve": holds(kept.error_ci, error),
        }

    return tally(f"{size:,} cases, {kind.name}", runs, run)


def left_out(kind: Lending, size: int, runs: int, *, balanced: bool = False) -> Iterator[Row]:
    """Judge leave-one-out by what each fit's own decisions cost in the population."""
    everyone = kind.sample(np.random.default_rng(0), POPULATION)
    grid = pd.DataFrame({"x": np.linspace(-3, 3, 121)})
    prior = {1: everyone.y.mean()} if balanced else None
    loss, each = kind.loss(everyone), [everyone[everyone.y == state] for state in (0, 1)]

    def run(rng: np.random.Generator) -> dict[str, float]:
        if balanced:
            past = pd.concat([x.iloc[rng.choice(len(x), size // 2, False)] for x in each])
        else:
            past = kind.sample(rng, size)
        fit = bd.fit(past, "y", features=["x"], model="lda", draws=250, seed=rng)
        chances = fit.decide(grid, loss, prior=prior).probability.sel(state=1).values
        truth = kind.cost(everyone, np.interp(everyone.x, grid.x, chances) > kind.threshold)
        return {"loo_risk": holds(bd.loo_risk(fit, loss, prior=prior).risk_ci, truth)}

    return tally(f"{size:,} cases, {kind.name}" + ", undersampled, prior=" * balanced, runs, run)


def samples(size: int, runs: int) -> Iterator[Row]:
    rng, shape = np.random.default_rng(size), (size, runs)
    kinds = {
        "Normal": (rng.normal(size=shape), 0),
        "squared Normal": (rng.normal(size=shape) ** 2, 1),
        "lognormal, sigma 1.5": (rng.lognormal(0, 1.5, shape), np.exp(1.125)),
        "95% zeros": (rng.exponential(size=shape) * (rng.random(shape) < 0.05), 0.05),
    }
    for name, (losses, truth) in kinds.items():
        result = bd.empirical_risk(xr.DataArray(losses, dims=("obs", "run")))
        yield Row("empirical_risk", f"{size:,} cases, {name}", runs, holds(result.risk_ci, truth))


def line(rng: np.random.Generator, size: int, slope: float) -> pd.DataFrame:
    x = rng.normal(size=size)
    return pd.DataFrame({"x": x, "y": slope * x + rng.normal(size=size)})


def amounts(size: int, runs: int) -> Iterator[Row]:
    """A newsvendor whose demand is a line plus Normal noise, and who loses 4 for a missed sale."""
    new = pd.DataFrame({"x": [-1.0, 0.0, 1.5]})

    def waste(y: Any, stock: Any) -> Any:
        return 4 * np.maximum(y - stock, 0) + np.maximum(stock - y, 0)

    def run(rng: np.random.Generator) -> dict[str, float]:
        slope = rng.normal()
        fit = bd.fit(line(rng, size, slope), "y", model="regression", draws=250, seed=rng)
        result = fit.decide(new, waste, bounds=(-20, 20))
        spare = result.decision.values - slope * new.x.to_numpy()
        risk = spare + 5 * (stats.norm.pdf(spare) - spare * stats.norm.sf(spare))
        at_0, at_1 = fit.predict(pd.DataFrame({"x": [0, 1]}), noise=False).mean(("chain", "draw"))
        mse = 1 + at_0.item() ** 2 + (at_1.item() - at_0.item() - slope) ** 2
        scored = bd.evaluate(fit, line(rng, size, slope), "squared")
        return {
            "risk_ci of an amount": holds(result.risk_ci, risk),
            "evaluate, squared error": holds(scored.risk_ci, mse),
            "loo_risk, squared error": holds(bd.loo_risk(fit, "squared").risk_ci, mse),
        }

    return tally(f"{size:,} cases, regression", runs, run)


def books(size: int, rate: float, runs: int) -> Iterator[Row]:
    """Loans of four grades, whose rates come from a Beta prior and are learned from past loans."""
    prior, grade = np.array([2, 2 / rate - 2]), np.arange(size) % 4

    def run(rng: np.random.Generator) -> dict[str, float]:
        rates, amount = rng.beta(*prior, 4), rng.lognormal(0, 0.8, size)
        bad = rng.binomial(size, rates)
        draws = rng.beta(prior[0] + bad, prior[1] + size - bad, (1000, 4))[:, grade]
        chances = {"bad": xr.DataArray(draws, dims=("sample", "obs"))}
        loss = {"lend": {"good": -0.1 * amount, "bad": amount}}
        total = np.where(rng.random(size) < rates[grade], amount, -0.1 * amount).sum()
        interval = bd.portfolio(chances, loss, seed=rng).total_ci
        # A book with no default is the lower bound itself, to rounding.
        return {"portfolio total_ci": holds(interval + np.array([-1e-9, 1e-9]), total)}

    return tally(f"{size:,} loans, {rate:.0%} bad", runs, run)


def costs() -> list[dict[str, Any]]:
    """Return a row for each interval and setting."""
    kinds = (COMMON, RARE, RARE_BY_CASE)
    jobs = [
        *((partial(held_out, kind, 50 if kind is COMMON else 300), 250) for kind in kinds),
        *((partial(held_out, kind, 5000), 800 if kind.by_case else 200) for kind in kinds),
        (partial(left_out, COMMON, 100), 120),
        (partial(left_out, RARE, 1000), 120),
        *((partial(left_out, RARE, size, balanced=True), 120) for size in (100, 1000)),
        *((partial(samples, size), 2000) for size in (30, 1000)),
        *((partial(amounts, size), 120) for size in (30, 500)),
        *((partial(books, size, rate), 300) for size in (50, 500) for rate in (0.2, 0.01)),
    ]
    with warnings.catch_warnings(action="ignore"):  # of cases beyond a small sample's range
        rows = [row for job, runs in jobs for row in job(runs)]
    return [row._asdict() for row in sorted(rows, key=lambda row: row.interval)]
