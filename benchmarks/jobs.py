"""A job for each public function: our call, and a peer's or a plain NumPy version of it.

A job takes a size and returns the two calls, each of which gives numbers that must agree. The
plain versions check no labels and give one figure, so they are a floor rather than a rival.
"""

import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special, stats
from sklearn import calibration, discriminant_analysis, linear_model, metrics, mixture, naive_bayes

import bayesdecide as bd

type Calls = tuple[Callable[[], Any], Callable[[], Any]]

FOLDER = tempfile.TemporaryDirectory()
LOSS = bd.loss_table(
    {"approve": {"bad": 5, "good": 0}, "decline": {"bad": 0, "good": 1}}, reject=0.6
)
COSTS = LOSS.values
NUMBERS = ["income", "savings", "amount", "age"]


class Job(NamedTuple):
    calls: Callable[[int], Calls]
    large: int
    peer: str
    tolerance: float


JOBS: dict[str, Job] = {}


def job(large: int, peer: str = "NumPy", tolerance: float = 1e-6) -> Callable[..., Any]:
    return lambda calls: JOBS.setdefault(calls.__name__, Job(calls, large, peer, tolerance))


@cache
def loans(size: int) -> xr.Dataset:
    return bd.simulate_loans(size, seed=1)


@cache
def fitted(size: int = 2000) -> bd.Fit:
    return bd.fit(loans(size), "status", model="logistic", features=NUMBERS, seed=1)


def features(size: int, trained_on: int | None = None) -> np.ndarray:
    x, past = (loans(n)[NUMBERS].to_dataarray().values.T for n in (size, trained_on or size))
    return (x - past.mean(axis=0)) / past.std(axis=0)


def bad_draws(size: int, trained_on: int = 2000) -> Callable[[], Any]:
    """Return a call that yields blocks of P(bad) over (case, draw)."""
    x, posterior = features(size, trained_on), fitted(trained_on).idata.posterior
    slopes = posterior["coefficient"].values.reshape(-1, len(NUMBERS)).T
    intercept = posterior["intercept"].values.ravel()
    return lambda: (
        special.expit(-x[at : at + 64] @ slopes - intercept) for at in range(0, size, 64)
    )


def chances(size: int) -> tuple[np.ndarray, np.ndarray, xr.DataArray]:
    """Return outcomes, P(1), and both states' probabilities."""
    rng = np.random.default_rng(1)
    p = rng.random(size)
    both = xr.DataArray(np.c_[1 - p, p], {"state": [0, 1]}, ("obs", "state"))
    return 1 * (rng.random(size) < p), p, both


def normal_example(size: int) -> tuple[dict[str, Any], dict[str, Any]]:
    a, b = np.random.default_rng(1).normal([[1], [0]], [[1], [2]], (2, size))
    return {"treat": b - a, "wait": 0}, {"a": a, "b": b}


def by_regression(loss: np.ndarray, x: np.ndarray) -> float:
    expected = np.polynomial.Polynomial.fit(x, loss, 3)(x)
    return min(expected.mean(), 0) - np.minimum(expected, 0).mean()


@cache
def shop(size: int) -> list[list[str]]:
    rng = np.random.default_rng(1)
    names = np.array([f"item {at}" for at in range(60)])
    held = rng.random((size, 60)) < 2 / np.arange(4, 64)
    held[:, 1] |= held[:, 10]
    return [names[row].tolist() for row in held]


def register_fit(model: str, peer: Any, large: int) -> None:
    def calls(size: int) -> Calls:
        x, table = features(size), loans(size)

        def ours() -> Any:
            fit = bd.fit(table, "status", model=model, features=NUMBERS, seed=1)
            return fit.predict(table.head(obs=50)).sel(state="bad").mean()

        return (
            ours,
            lambda: peer().fit(x, table["status"].values).predict_proba(x[:50])[:, 0].mean(),
        )

    JOBS[f"fit {model}"] = Job(calls, large, "scikit-learn, one point", 0.2)


register_fit("logistic", linear_model.LogisticRegression, 300_000)
register_fit("additive", linear_model.LogisticRegression, 300_000)
register_fit("naive", naive_bayes.GaussianNB, 1_000_000)
register_fit("lda", discriminant_analysis.LinearDiscriminantAnalysis, 1_000_000)
register_fit("qda", discriminant_analysis.QuadraticDiscriminantAnalysis, 1_000_000)


@job(1_000_000, "scikit-learn, one point", 0.02)
def fit_regression(size: int) -> Calls:
    x, table = features(size)[:, 1:], loans(size)

    def ours() -> Any:
        fit = bd.fit(table, "income", model="regression", features=NUMBERS[1:], seed=1)
        return fit.predict(table.head(obs=1), noise=False).mean()

    return (
        ours,
        lambda: linear_model.LinearRegression().fit(x, table["income"].values).predict(x[:1]),
    )


@job(20_000, "scikit-learn, one point", 0.1)
def cluster(size: int) -> Calls:
    x = np.random.default_rng(1).normal(size=(size, 2)) + 8 * (np.arange(size) % 3 == 0)[:, None]
    return (
        lambda: bd.cluster(pd.DataFrame(x), 2, seed=1).profiles()["share"].max(),
        lambda: mixture.GaussianMixture(2, random_state=0).fit(x).weights_.max(),
    )


@job(2000, tolerance=0.02)
def fit_coin_and_sample(size: int) -> Calls:
    heads = np.arange(size) % 100
    return (
        lambda: bd.fit_coin(heads, 100, seed=1).idata.posterior["p"].values.mean(),
        lambda: np.random.default_rng(1).beta(1 + heads, 101 - heads, (4000, size)).mean(),
    )


@job(20_000)
def predict(size: int) -> Calls:
    fit, blocks = fitted(), bad_draws(size)
    return lambda: fit.predict(loans(size))[0, 0, :, 0], lambda: np.concatenate([*blocks()])[:, 0]


def risk_summary(p: np.ndarray) -> np.ndarray:
    """Compute the intervals and `p_best` as well, and return the EVPI."""
    risks = COSTS[:, 1, None, None] + (COSTS[:, 0] - COSTS[:, 1])[:, None, None] * p
    least = risks.min(axis=0)
    np.quantile(p, [0.055, 0.945], axis=1), (risks == least).mean(axis=2)
    return risks.mean(axis=2).min(axis=0) - least.mean(axis=1)


@job(50_000)
def fit_decide(size: int) -> Calls:
    fit, blocks = fitted(), bad_draws(size)
    return (
        lambda: fit.decide(loans(size), LOSS)["evpi"].sum(),
        lambda: sum(risk_summary(p).sum() for p in blocks()),
    )


@job(10_000)
def decide_draws(size: int) -> Calls:
    p = fitted().predict(loans(size))
    bad = p.sel(state="bad").values.reshape(-1, size).T.copy()
    return (
        lambda: bd.decide(p, LOSS)["evpi"].sum(),
        lambda: sum(risk_summary(bad[at : at + 64]).sum() for at in range(0, size, 64)),
    )


@job(2_000_000)
def decide_and_to_frame(size: int) -> Calls:
    both, actions = chances(size)[2].assign_coords(state=["bad", "good"]), LOSS["action"].values

    def plain() -> Any:
        risk = both.values @ COSTS.T
        return pd.DataFrame(risk).assign(decision=actions[risk.argmin(axis=1)])[0]

    return lambda: bd.to_frame(bd.decide(both, LOSS))["risk_approve"], plain


@job(2_000_000, "pandas")
def summary(size: int) -> Calls:
    result = bd.decide(chances(size)[2].assign_coords(state=["bad", "good"]), LOSS)
    return (
        lambda: bd.summary(result).totals["cases"].max(),
        lambda: result["decision"].to_series().value_counts().max(),
    )


@job(2_000_000)
def loss_table(size: int) -> Calls:
    amount = loans(size)["amount"]
    return (
        lambda: bd.loss_table({"go": {"good": 0, "bad": amount}, "stay": 1}).values[0, 1],
        lambda: np.stack(np.broadcast_arrays(0, amount.values, 1, 1))[1],
    )


@job(1_000_000)
def choose_and_evpi(size: int) -> Calls:
    losses, _ = normal_example(size)

    def plain() -> Any:
        both = np.stack(np.broadcast_arrays(*losses.values()))
        np.quantile(both, [0.055, 0.945], axis=1), np.bincount(both.argmin(axis=0))
        return both.mean(axis=1).min() - both.min(axis=0).mean()

    return lambda: bd.choose(losses)["evpi"], plain


@job(20_000)
def explain(size: int) -> Calls:
    fit, x = fitted(), features(size, 2000)
    slopes = fit.idata.posterior["coefficient"].values.reshape(-1, len(NUMBERS))

    def plain() -> Any:
        np.quantile(slopes, [0.055, 0.945], axis=0) * x[:, None]
        return x * slopes.mean(axis=0)

    return lambda: fit.explain(loans(size))["contribution"].sel(state="good"), plain


@job(300_000, "xarray")
def save_and_load(size: int) -> Calls:
    fit, path = fitted(size), Path(FOLDER.name, "fit.nc")

    def ours() -> Any:
        fit.save(path)
        return bd.load(path).data["age"]

    def plain() -> Any:
        fit.idata.assign(table=xr.DataTree(fit.data)).to_netcdf(path)
        return xr.load_datatree(path)["table"]["age"]

    return ours, plain


@job(2000)
def estimate(size: int) -> Calls:
    draws = xr.DataArray(np.random.default_rng(1).normal(size=(size, 4001)), dims=("obs", "draw"))
    return lambda: bd.estimate(draws, "absolute"), lambda: np.median(draws.values, axis=1)


@job(2_000_000)
def bayes_rule(size: int) -> Calls:
    both = chances(size)[2]
    return (
        lambda: bd.bayes_rule({0: 0.2, 1: 0.8}, both)["posterior"].transpose("obs", ...),
        lambda: special.softmax(np.log(both.values) + np.log([0.2, 0.8]), axis=1),
    )


@job(2_000_000)
def discriminant_and_thresholds(size: int) -> Calls:
    both, loss = chances(size)[2].assign_coords(state=["bad", "good"]), LOSS[:2]
    return (
        lambda: (bd.thresholds(loss), bd.discriminant(both, loss))[1],
        lambda: both.values @ (COSTS[1] - COSTS[0]),
    )


def register_loss(name: str, peer: Callable[..., Any], **options: float) -> None:
    def calls(size: int) -> Calls:
        y, p, both = chances(size)
        said = both if name in ("log", "brier") else p.round() if name == "zero_one" else p
        loss = getattr(bd.losses, name)
        plain = p.round() if name == "zero_one" else p
        return lambda: bd.empirical_risk(loss(y, said, **options))["risk"], lambda: peer(y, plain)

    by = "NumPy" if name == "linex" else "scikit-learn"
    JOBS[f"losses.{name}, empirical_risk"] = Job(calls, 2_000_000, by, 1e-6)


register_loss("zero_one", metrics.zero_one_loss)
register_loss("squared", metrics.mean_squared_error)
register_loss("absolute", metrics.mean_absolute_error)
register_loss("pinball", metrics.mean_pinball_loss, quantile=0.5)
register_loss("linex", lambda y, p: np.mean(np.expm1(p - y) - (p - y)), a=1)
register_loss("log", metrics.log_loss)
register_loss("brier", metrics.brier_score_loss)


@job(50_000)
def evaluate(size: int) -> Calls:
    fit, blocks, good = fitted(), bad_draws(size), 1 * (loans(size)["status"].values == "good")

    def plain() -> Any:
        p = np.concatenate([block.mean(axis=1) for block in blocks()])
        return COSTS[(np.c_[p, 1 - p] @ COSTS.T).argmin(axis=1), good].mean()

    return lambda: bd.evaluate(fit, loans(size), LOSS)["risk"], plain


@job(10_000, "ArviZ", 1e-3)
def loo_risk_and_compare(size: int) -> Calls:
    import arviz as az

    fit = fitted(size)
    return (
        lambda: bd.compare({"only": fit})["risk"],
        lambda: -az.loo(fit.with_groups("log_likelihood")).elpd / size,
    )


@job(1_000_000, "scikit-learn", 0.05)
def calibration_curve(size: int) -> Calls:
    y, p, both = chances(size)
    return (
        lambda: bd.calibration(y, both)["observed"].sel(state=1).mean(),
        lambda: calibration.calibration_curve(y, p, n_bins=10, strategy="uniform")[0].mean(),
    )


@job(1_000_000)
def net_benefit(size: int) -> Calls:
    (y, p, _), cuts = chances(size), np.arange(1, 100) / 100
    return (
        lambda: bd.net_benefit(y, {1: p}, thresholds=cuts)["net_benefit"],
        lambda: [np.where(y[p >= t], 1, -t / (1 - t)).sum() / size for t in cuts],
    )


@job(1_000_000)
def cost_curve(size: int) -> Calls:
    (y, p, _), cuts = chances(size), np.arange(1, 100) / 100
    loss = bd.loss_table({"pass": {0: 0, 1: 5}, "act": {0: 1, 1: 0}})
    return (
        lambda: bd.cost_curve(y, {1: p}, loss, thresholds=cuts)["risk"],
        lambda: [np.where(p > t, 1 - y, 5 * y).mean() for t in cuts],
    )


@job(1_000_000)
def reject_curve(size: int) -> Calls:
    y, p, both = chances(size)
    return (
        lambda: bd.reject_curve(y, both)["error"][0],
        lambda: np.cumsum(((p > 0.5) != y)[np.argsort(-abs(p - 0.5))])[-1] / size,
    )


@job(200_000, tolerance=0.25)
def evppi_and_rank_parameters(size: int) -> Calls:
    losses, parameters = normal_example(size)
    return (
        lambda: bd.rank_parameters(losses, parameters)["value"].max(),
        lambda: max(by_regression(losses["treat"], x) for x in parameters.values()),
    )


@job(200_000, tolerance=0.25)
def evsi_and_sample_size(size: int) -> Calls:
    (losses, parameters), rng = normal_example(size), np.random.default_rng(2)

    def study(b: Any, n: int, rng: np.random.Generator) -> Any:
        return rng.normal(b, n**-0.5)

    options = {"simulate": study, "n": [1, 10, 100], "cost": 1e-9, "seed": 1}
    return (
        lambda: bd.sample_size(losses, parameters["b"], **options)["net_gain"].max(),
        lambda: max(
            by_regression(losses["treat"], study(parameters["b"], n, rng)) for n in options["n"]
        ),
    )


@job(50_000, tolerance=0.02)
def portfolio(size: int) -> Calls:
    fit, blocks, rng = fitted(), bad_draws(size), np.random.default_rng(1)
    return (
        lambda: fit.portfolio(loans(size), LOSS, "approve", seed=1)["total"].mean(),
        lambda: 5 * sum((rng.random(p.shape) < p).sum(axis=0) for p in blocks()).mean(),
    )


@job(1_000_000)
def allocate(size: int) -> Calls:
    result = bd.decide(chances(size)[2].assign_coords(state=["bad", "good"]), LOSS)

    def plain() -> Any:
        risk = result["risk"].values
        other = risk[:, :2].min(axis=1)
        saved = other - risk[:, 2]
        return other.sum() - saved[np.argsort(-saved)[: size // 20]].sum()

    return lambda: bd.allocate(result, {"reject": size // 20})["total_risk"], plain


@job(1_000_000)
def sensitivity(size: int) -> Calls:
    bad = chances(size)[1] / 10
    return (
        lambda: bd.sensitivity({"bad": bad}, LOSS, "approve", "bad")["upper"],
        lambda: np.minimum(1 - bad, 0.6) / bad,
    )


@job(1_000_000, "pandas")
def write_and_read_table(size: int) -> Calls:
    frame, path = loans(size).to_dataframe().reset_index(drop=True), Path(FOLDER.name, "table.csv")

    def ours() -> Any:
        bd.write_table(frame, path)
        return bd.read_table(path)["age"]

    def plain() -> Any:
        frame.to_csv(path, index=False)
        return pd.read_csv(path, engine="pyarrow")["age"]

    return ours, plain


@job(500_000, "PyFIM")
def itemsets(size: int) -> Calls:
    import fim

    lists, count = shop(size), size // 1000 + 2
    return (
        lambda: bd.itemsets(lists, min_count=count).sizes["itemset"],
        lambda: len(fim.eclat(lists, supp=-count, zmin=1)),
    )


@job(500_000, "PyFIM")
def apriori(size: int) -> Calls:
    import fim

    lists, count = shop(size), size // 1000 + 2
    return (
        lambda: bd.apriori(lists, min_count=count, min_confidence=0.5).sizes["rule"],
        lambda: len(fim.eclat(lists, "r", supp=-count, conf=50, zmin=2, mode="o")),
    )


def mined(size: int) -> tuple[xr.Dataset, pd.DataFrame]:
    """Return about `size` rules of pairs, with their frame."""
    items = int(size**0.5)
    held = np.random.default_rng(1).random((2000, items)) < 0.2
    held[:, 1] |= held[:, 0]
    rules = bd.apriori(held, min_count=1, min_confidence=0, max_length=2)
    return rules, bd.to_frame(rules)


@job(250_000, "SciPy", 1)
def credible_and_rule_draws(size: int) -> Calls:
    rules, _ = mined(size)
    xy, x, y = (rules[name].values for name in ("count", "antecedent_count", "consequent_count"))
    return (
        lambda: bd.rule_draws(bd.credible(rules), seed=1).sizes["rule"],
        lambda: (
            stats.false_discovery_control(stats.hypergeom.sf(xy - 1, 2000, x, y)) < 0.05
        ).sum(),
    )


@job(250_000, "Python")
def prune(size: int) -> Calls:
    rules, frame = mined(size)

    def plain() -> Any:
        known = dict(
            zip(zip(frame.antecedent, frame.consequent, strict=True), frame.confidence, strict=True)
        )
        return sum(
            all(known.get((x[:at] + x[at + 1 :], y), -1) < own for at in range(len(x)))
            for (x, y), own in known.items()
        )

    return lambda: bd.prune(rules).sizes["rule"], plain


@job(20_000, "Python")
def recommend(size: int) -> Calls:
    lists = shop(size)
    rules = bd.apriori(shop(2000), min_support=0.01, min_confidence=0.5)
    pairs = [(set(x), y[0]) for x, y in bd.to_frame(rules)[["antecedent", "consequent"]].to_numpy()]

    def plain() -> Any:
        offers = ({y for x, y in pairs if x <= held} - held for held in map(set, lists))
        return sum(min(len(offer), 5) for offer in offers)

    return lambda: len(bd.to_frame(bd.recommend(rules, lists))), plain
