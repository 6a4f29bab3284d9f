"""A job for each public function: our call, and a peer's or a plain NumPy version of it.

A job takes a size and returns the two calls, with the check that their answers must pass. The
plain versions check no input and settle no tie, so they are a floor rather than a rival.
"""

import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import xarray as xr
from agreement import (
    assert_centred_on,
    assert_close,
    assert_drawn_from,
    assert_same_itemsets,
    assert_same_posterior,
    assert_same_rules,
    assert_same_simulation,
    assert_same_table,
    assert_same_variables,
    assert_within,
    flat,
    mcse,
)
from scipy import optimize, special, stats
from sklearn import calibration, discriminant_analysis, linear_model, metrics, mixture, naive_bayes

import bayesdecide as bd

FOLDER = tempfile.TemporaryDirectory()
LOSS = bd.loss_table(
    {"approve": {"bad": 5, "good": 0}, "decline": {"bad": 0, "good": 1}}, reject=0.6
)
COSTS = LOSS.values
TRAINING_ROWS = 2000
TAILS = [0.055, 0.945]
NUMBERS = ["income", "savings", "amount", "age"]


class Sides(NamedTuple):
    ours: Callable[[], Any]
    theirs: Callable[[], Any]
    check: Callable[[Any, Any], Any] = assert_close


class Job(NamedTuple):
    sides: Callable[[int], Sides]
    large: int
    peer: str


JOBS: dict[str, Job] = {}


def job(large: int, peer: str = "NumPy") -> Callable[..., Any]:
    return lambda sides: JOBS.setdefault(sides.__name__, Job(sides, large, peer))


@cache
def loans(size: int) -> xr.Dataset:
    return bd.simulate_loans(size, seed=1)


@cache
def fitted(size: int = TRAINING_ROWS, model: str = "logistic") -> bd.Fit:
    return bd.fit(loans(size), "status", model=model, features=NUMBERS, seed=1)


@cache
def applicants(size: int) -> xr.Dataset:
    """Return cases within the training range. Beyond it we add doubt, and NumPy does not."""
    past = loans(TRAINING_ROWS)[NUMBERS]
    return loans(size).assign(loans(size)[NUMBERS].clip(past.min(), past.max()))


def features(size: int) -> np.ndarray:
    return standardised(loans(size), loans(size))


def standardised(table: xr.Dataset, training: xr.Dataset) -> np.ndarray:
    x, past = (each[NUMBERS].to_dataarray().values.T for each in (table, training))
    return (x - past.mean(axis=0)) / past.std(axis=0)


def bad_draws(size: int, shift: Any = 0) -> Callable[[], Any]:
    """Return a call that yields blocks of P(bad) over (case, draw). `shift` raises its log odds."""
    x, posterior = standardised(applicants(size), loans(TRAINING_ROWS)), fitted().idata.posterior
    slopes = posterior["coefficient"].values.reshape(-1, len(NUMBERS)).T
    intercept = posterior["intercept"].values.ravel() - shift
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


def by_regression(loss: np.ndarray, x: np.ndarray) -> tuple[float, float]:
    """Return what knowing x saves on an action that is better than none, and its error."""
    expected = np.polynomial.Polynomial.fit(x, loss, 3)(x)
    return np.maximum(expected, 0).mean(), np.std(loss * (expected > 0)) / np.sqrt(len(x))


def assert_same_values(ours: xr.DataArray, theirs: list[tuple[float, float]]) -> None:
    """Both regress the same draws, so most of their Monte Carlo error is shared."""
    values, errors = np.transpose(theirs)
    assert_within(ours.values - values, errors, "the values of information", limit=2)


@cache
def shop(size: int) -> list[list[str]]:
    rng = np.random.default_rng(1)
    names = np.array([f"item {at}" for at in range(60)])
    held = rng.random((size, 60)) < 2 / np.arange(4, 64)
    held[:, 1] |= held[:, 10]
    return [names[row].tolist() for row in held]


def register_fit(
    model: str, peer: Any, large: int, check: Callable[[bd.Fit, Any, int], None]
) -> None:
    def sides(size: int) -> Sides:
        x, table = features(size), loans(size)
        return Sides(
            lambda: bd.fit(table, "status", model=model, features=NUMBERS, seed=1),
            lambda: peer().fit(x, table["status"].values),
            lambda fit, estimator: check(fit, estimator, size),
        )

    JOBS[f"fit_{model}"] = Job(sides, large, "scikit-learn, one point")


def check_logistic(fit: bd.Fit, peer: Any, size: int) -> None:
    draws = flat(fit.idata.posterior, ["intercept", "coefficient"])
    assert_centred_on(draws, np.append(peer.intercept_, peer.coef_), size)
    assert_drawn_from(fit.model, fit.idata.posterior)


def check_additive(fit: bd.Fit, peer: Any, size: int) -> None:
    """The peer fits another model, so only PyMC can say whether the draws are right."""
    assert_drawn_from(fit.model, fit.idata.posterior)


def check_generative(fit: bd.Fit, peer: Any, size: int) -> None:
    if isinstance(peer, naive_bayes.GaussianNB):
        point = peer.class_prior_, peer.theta_, 1 / peer.var_
    else:
        point = peer.priors_, peer.means_, np.linalg.inv(peer.covariance_)
    # Our prior pools the classes' covariances, which on few rows moves them far from the peer's.
    names = ["share", "mean", "precision"][: 3 if size >= 1_000_000 else 2]
    draws = flat(fit.idata.posterior, names)
    assert_centred_on(draws, np.concatenate(point[: len(names)], axis=None), size)


LOGISTIC = partial(linear_model.LogisticRegression, solver="newton-cholesky", tol=1e-6)
LDA = partial(discriminant_analysis.LinearDiscriminantAnalysis, solver="lsqr")
QDA = partial(discriminant_analysis.QuadraticDiscriminantAnalysis, store_covariance=True)
register_fit("logistic", LOGISTIC, 300_000, check_logistic)
register_fit("additive", LOGISTIC, 300_000, check_additive)
register_fit("naive", naive_bayes.GaussianNB, 1_000_000, check_generative)
register_fit("lda", LDA, 1_000_000, check_generative)
register_fit("qda", QDA, 1_000_000, check_generative)


@job(1_000_000, "scikit-learn, one point")
def fit_regression(size: int) -> Sides:
    x, table = features(size)[:, 1:], loans(size)

    def check(fit: bd.Fit, peer: Any) -> None:
        draws = fit.predict(table.head(obs=50), noise=False).values
        assert_centred_on(draws, peer.predict(x[:50]), size)

    return Sides(
        lambda: bd.fit(table, "income", model="regression", features=NUMBERS[1:], seed=1),
        lambda: linear_model.LinearRegression().fit(x, table["income"].values),
        check,
    )


@job(20_000, "scikit-learn, one point")
def cluster(size: int) -> Sides:
    x = np.random.default_rng(1).normal(size=(size, 2)) + 8 * (np.arange(size) % 3 == 0)[:, None]

    def check(fit: bd.Fit, peer: Any) -> None:
        order = np.argsort(-peer.weights_)  # we put the largest cluster first
        point = np.append(peer.weights_[order], (peer.means_[order] - x.mean(0)) / x.std(0))
        assert_centred_on(flat(fit.idata.posterior, ["share", "mean"]), point, size)

    return Sides(
        lambda: bd.cluster(pd.DataFrame(x), 2, seed=1),
        lambda: mixture.GaussianMixture(2, random_state=0).fit(x),
        check,
    )


@job(2000)
def fit_coin_and_sample(size: int) -> Sides:
    heads = np.arange(size) % 100
    return Sides(
        lambda: bd.fit_coin(heads, 100, seed=1).idata.posterior["p"].values,
        lambda: np.random.default_rng(2).beta(1 + heads, 101 - heads, (4, 1000, size)),
        assert_same_posterior,
    )


@job(20_000)
def predict(size: int) -> Sides:
    fit, blocks = fitted(), bad_draws(size)
    return Sides(
        lambda: fit.predict(applicants(size))[:, ::100, :, 0],
        lambda: np.concatenate([*blocks()]).T.reshape(4, -1, size)[:, ::100],
    )


def risk_summary(p: np.ndarray) -> np.ndarray:
    """Compute the intervals and `p_best` as well, and return the EVPI."""
    risks = COSTS[:, 1, None, None] + (COSTS[:, 0] - COSTS[:, 1])[:, None, None] * p
    least = risks.min(axis=0)
    np.quantile(p, TAILS, axis=1), (risks == least).mean(axis=2)
    return risks.mean(axis=2).min(axis=0) - least.mean(axis=1)


@job(50_000)
def fit_decide(size: int) -> Sides:
    fit, blocks = fitted(), bad_draws(size)
    return Sides(
        lambda: fit.decide(applicants(size), LOSS)["evpi"],
        lambda: np.concatenate([risk_summary(p) for p in blocks()]),
    )


@job(10_000)
def decide_draws(size: int) -> Sides:
    p = fitted().predict(applicants(size))
    bad = p.sel(state="bad").values.reshape(-1, size).T.copy()
    return Sides(
        lambda: bd.decide(p, LOSS)["evpi"],
        lambda: np.concatenate([risk_summary(bad[at : at + 64]) for at in range(0, size, 64)]),
    )


@job(2_000_000)
def decide_and_to_frame(size: int) -> Sides:
    both, actions = chances(size)[2].assign_coords(state=["bad", "good"]), LOSS["action"].values

    def plain() -> Any:
        risk = both.values @ COSTS.T
        return pd.DataFrame(risk).assign(decision=actions[risk.argmin(axis=1)])

    def check(ours: pd.DataFrame, theirs: pd.DataFrame) -> None:
        assert ours["decision"].equals(theirs.pop("decision"))
        assert_close(ours[[f"risk_{action}" for action in actions]], theirs)

    return Sides(lambda: bd.to_frame(bd.decide(both, LOSS)), plain, check)


@job(2_000_000, "pandas")
def summary(size: int) -> Sides:
    result = bd.decide(chances(size)[2].assign_coords(state=["bad", "good"]), LOSS)
    return Sides(
        lambda: bd.summary(result).totals["cases"].sort_index(),
        lambda: result["decision"].to_series().value_counts().sort_index(),
    )


@job(2_000_000)
def loss_table(size: int) -> Sides:
    amount = loans(size)["amount"]
    return Sides(
        lambda: bd.loss_table({"go": {"good": 0, "bad": amount}, "stay": 1}).values[0, 1],
        lambda: np.stack(np.broadcast_arrays(0, amount.values, 1, 1))[1],
    )


@job(1_000_000)
def choose_and_evpi(size: int) -> Sides:
    losses, _ = normal_example(size)

    def plain() -> Any:
        both = np.stack(np.broadcast_arrays(*losses.values()))
        np.quantile(both, TAILS, axis=1), np.bincount(both.argmin(axis=0))
        return both.mean(axis=1).min() - both.min(axis=0).mean()

    return Sides(lambda: bd.choose(losses)["evpi"], plain)


@job(300_000, "xarray")
def save_and_load(size: int) -> Sides:
    fit, path = fitted(size), Path(FOLDER.name, "fit.nc")

    def ours() -> Any:
        fit.save(path, data=True)
        loaded = bd.load(path)
        return loaded.data, loaded.idata.posterior.to_dataset()

    def plain() -> Any:
        fit.idata.assign(table=xr.DataTree(fit.data)).to_netcdf(path)
        loaded = xr.load_datatree(path)
        return loaded["table"].to_dataset(), loaded["posterior"].to_dataset()

    def check(found: tuple[xr.Dataset, ...], expected: tuple[xr.Dataset, ...]) -> None:
        for a, b in zip(found, expected, strict=True):
            xr.testing.assert_equal(a, b)

    return Sides(ours, plain, check)


@job(2000)
def estimate(size: int) -> Sides:
    draws = xr.DataArray(np.random.default_rng(1).normal(size=(size, 4001)), dims=("obs", "draw"))
    return Sides(lambda: bd.estimate(draws, "absolute"), lambda: np.median(draws.values, axis=1))


@job(2_000_000)
def bayes_rule(size: int) -> Sides:
    both = chances(size)[2]
    return Sides(
        lambda: bd.bayes_rule({0: 0.2, 1: 0.8}, both)["posterior"].transpose("obs", ...),
        lambda: special.softmax(np.log(both.values) + np.log([0.2, 0.8]), axis=1),
    )


@job(2_000_000)
def discriminant(size: int) -> Sides:
    both, loss = chances(size)[2].assign_coords(state=["bad", "good"]), LOSS[:2]
    return Sides(lambda: bd.discriminant(both, loss), lambda: both.values @ (COSTS[1] - COSTS[0]))


@job(200_000)
def thresholds(size: int) -> Sides:
    amount = loans(size)["amount"].values
    loss = bd.loss_table(
        {"approve": {"bad": amount, "good": 0}, "decline": {"bad": 0, "good": 500}}
    )

    def plain() -> Any:
        cut, ends = 500 / (500 + amount), np.empty((2, 2, 2, size))  # (end, action, state, case)
        ends[0, 0, 0] = ends[0, 1, 1] = 0
        ends[1, 0, 1] = ends[1, 1, 0] = 1
        ends[1, 0, 0] = ends[0, 1, 0] = cut
        ends[0, 0, 1] = ends[1, 1, 1] = 1 - cut
        return ends

    def check(ours: xr.Dataset, theirs: np.ndarray) -> None:
        assert_close(ours.to_dataarray().transpose(..., "obs"), theirs)

    return Sides(lambda: bd.thresholds(loss), plain, check)


def register_loss(name: str, peer: Callable[..., Any], **options: float) -> None:
    def sides(size: int) -> Sides:
        y, p, both = chances(size)
        said = both if name in ("log", "brier") else p.round() if name == "zero_one" else p
        loss = getattr(bd.losses, name)
        plain = p.round() if name == "zero_one" else p
        return Sides(lambda: loss(y, said, **options).values.mean(), lambda: peer(y, plain))

    by = "NumPy" if name == "linex" else "scikit-learn"
    JOBS[f"{name}_loss"] = Job(sides, 2_000_000, by)


register_loss("zero_one", metrics.zero_one_loss)
register_loss("squared", metrics.mean_squared_error)
register_loss("absolute", metrics.mean_absolute_error)
register_loss("pinball", partial(metrics.mean_pinball_loss, alpha=0.2), quantile=0.2)
register_loss("linex", lambda y, p: np.mean(np.expm1(p - y) - (p - y)), a=1)
register_loss("log", metrics.log_loss)
register_loss("brier", metrics.brier_score_loss)


@job(2_000_000)
def empirical_risk(size: int) -> Sides:
    """Our interval needs the third moment too, which NumPy is spared."""
    losses = chances(size)[1]

    def plain() -> Any:
        mean = losses.mean()
        centred = losses - mean
        return {"risk": mean, "se": np.sqrt(centred @ centred / (size - 1) / size)}

    return Sides(lambda: bd.empirical_risk(losses), plain, assert_same_variables)


@job(50_000)
def evaluate(size: int) -> Sides:
    fit, blocks, good = fitted(), bad_draws(size), 1 * (loans(size)["status"].values == "good")

    def plain() -> Any:
        p = np.concatenate([block.mean(axis=1) for block in blocks()])
        return COSTS[(np.c_[p, 1 - p] @ COSTS.T).argmin(axis=1), good].mean()

    return Sides(lambda: bd.evaluate(fit, applicants(size), LOSS)["risk"], plain)


@job(10_000, "ArviZ")
def loo_risk_and_compare(size: int) -> Sides:
    import arviz as az

    fit = fitted(size)
    return Sides(
        lambda: bd.compare({"only": fit})["risk"],
        lambda: -az.loo(fit.with_groups("log_likelihood")).elpd / size,
        partial(assert_close, rtol=1e-5),  # the two smooth the tails slightly differently
    )


@job(1_000_000, "scikit-learn")
def calibration_curve(size: int) -> Sides:
    y, p, both = chances(size)
    return Sides(
        lambda: bd.calibration(y, both)["observed"].sel(state=1),
        lambda: calibration.calibration_curve(y, p, n_bins=10, strategy="quantile")[0],
    )


@job(1_000_000)
def net_benefit(size: int) -> Sides:
    (y, p, _), cuts = chances(size), np.arange(1, 100) / 100
    return Sides(
        lambda: bd.net_benefit(y, {1: p}, thresholds=cuts)["net_benefit"],
        lambda: [np.where(y[p >= t], 1, -t / (1 - t)).sum() / size for t in cuts],
    )


@job(1_000_000)
def cost_curve(size: int) -> Sides:
    (y, p, _), cuts = chances(size), np.arange(1, 100) / 100
    loss = bd.loss_table({"pass": {0: 0, 1: 5}, "act": {0: 1, 1: 0}})
    return Sides(
        lambda: bd.cost_curve(y, {1: p}, loss, thresholds=cuts)["risk"],
        lambda: [np.where(p > t, 1 - y, 5 * y).mean() for t in cuts],
    )


@job(1_000_000)
def reject_curve(size: int) -> Sides:
    y, p, both = chances(size)
    kept = size * np.arange(100, 0, -1) // 100
    return Sides(
        lambda: bd.reject_curve(y, both)["error"],
        lambda: np.cumsum(((p > 0.5) != y)[np.argsort(-abs(p - 0.5))])[kept - 1] / kept,
    )


@job(200_000)
def evppi_and_rank_parameters(size: int) -> Sides:
    losses, parameters = normal_example(size)
    return Sides(
        lambda: bd.rank_parameters(losses, parameters)["value"].sel(parameter=list(parameters)),
        lambda: [by_regression(losses["treat"], x) for x in parameters.values()],
        assert_same_values,
    )


@job(200_000)
def evsi_and_sample_size(size: int) -> Sides:
    losses, parameters = normal_example(size)
    noise, sizes = np.random.default_rng(2).normal(size=size), [1, 10, 100]

    def study(b: Any, n: int, rng: np.random.Generator | None = None) -> Any:
        return b + noise / np.sqrt(n)  # the same studies for both sides

    options = {"simulate": study, "n": sizes, "cost": 1e-9, "seed": 1}
    return Sides(
        lambda: bd.sample_size(losses, parameters["b"], **options)["net_gain"].sel(n=sizes),
        lambda: [by_regression(losses["treat"], study(parameters["b"], n)) for n in sizes],
        assert_same_values,
    )


@job(50_000)
def portfolio(size: int) -> Sides:
    fit, blocks, rng = fitted(), bad_draws(size), np.random.default_rng(1)
    return Sides(
        lambda: fit.portfolio(applicants(size), LOSS, "approve", seed=1)["total"],
        lambda: 5 * sum((rng.random(p.shape) < p).sum(axis=0) for p in blocks()),
        assert_same_simulation,
    )


@job(1_000_000)
def allocate(size: int) -> Sides:
    result = bd.decide(chances(size)[2].assign_coords(state=["bad", "good"]), LOSS)

    def plain() -> Any:
        risk = result["risk"].values
        other = risk[:, :2].min(axis=1)
        saved = other - risk[:, 2]
        return other.sum() - saved[np.argsort(-saved)[: size // 20]].sum()

    return Sides(lambda: bd.allocate(result, {"reject": size // 20})["total_risk"], plain)


@job(1_000_000)
def sensitivity(size: int) -> Sides:
    bad, actions = chances(size)[1] / 4, LOSS["action"].values

    def plain() -> Any:
        """The risks of approving, declining and rejecting are 5 p, 1 - p and 0.6."""
        rival, turn = 1 + (bad <= 0.4), np.minimum(1 - bad, 0.6) / bad
        approved = turn > 5
        return {
            "decision": actions.take(rival * ~approved),
            "lower": np.where(approved, -np.inf, turn),
            "upper": np.where(approved, turn, np.inf),
            "alternative": actions.take(rival * approved),
        }

    return Sides(
        lambda: bd.sensitivity({"bad": bad}, LOSS, "approve", "bad"), plain, assert_same_variables
    )


@job(40_000, "SciPy, one local search")
def minimize(size: int) -> Sides:
    """Stock two goods, of uncertain demand, on one shelf."""
    first, second = np.random.default_rng(1).gamma([[25], [9]], [[4], [7]], (2, size))

    def loss(_: Any, a: float, b: float) -> np.ndarray:
        return np.hypot(first - a, 5) + 2 * np.hypot(second - b, 5)

    def plain() -> Any:
        found = optimize.minimize(
            lambda x: loss(None, *x).mean(),
            [70, 70],
            method="SLSQP",
            bounds=[(0, 200)] * 2,
            constraints={"type": "ineq", "fun": lambda x: 140 - x.sum()},
            tol=1e-10,
        )
        ends = np.quantile(loss(None, *found.x), TAILS)
        return {"decision": found.x, "risk": found.fun, "risk_ci": ends}

    limits = {"bounds": {"a": (0, 200), "b": (0, 200)}, "constraints": [lambda a, b: 140 - a - b]}
    return Sides(
        lambda: bd.minimize(loss, first, **limits),
        plain,
        partial(assert_same_variables, rtol=1e-4),  # the loss is flat at its least
    )


@job(1_000_000, "pyarrow")
def write_and_read_table(size: int) -> Sides:
    frame, path = loans(size).to_dataframe().reset_index(drop=True), Path(FOLDER.name, "table.csv")

    def ours() -> Any:
        bd.write_table(frame, path)
        return bd.read_table(path)

    def plain() -> Any:
        pyarrow.csv.write_csv(pa.Table.from_pandas(frame), path)
        return pyarrow.csv.read_csv(path).to_pandas()

    return Sides(ours, plain, assert_same_table)


@job(1_000_000, "pyarrow")
def write_tables(size: int) -> Sides:
    frame = loans(size).to_dataframe().reset_index(drop=True)
    parts = [frame[start : start + size // 10] for start in range(0, size, size // 10)]
    ours, theirs = (Path(FOLDER.name, f"{name}.parquet") for name in ("ours", "theirs"))

    def plain() -> None:
        with pyarrow.parquet.ParquetWriter(theirs, pa.Schema.from_pandas(frame)) as writer:
            for part in parts:
                writer.write_table(pa.Table.from_pandas(part))

    return Sides(
        lambda: bd.write_tables(parts, ours),
        plain,
        lambda *_: assert_same_table(pd.read_parquet(ours), pd.read_parquet(theirs)),
    )


@job(500_000, "PyFIM")
def itemsets(size: int) -> Sides:
    import fim

    lists, count = shop(size), size // 1000 + 2
    return Sides(
        lambda: bd.to_frame(bd.itemsets(lists, min_count=count)),
        lambda: fim.eclat(lists, supp=-count, zmin=1),
        partial(assert_same_itemsets, baskets=size),
    )


@job(500_000, "PyFIM")
def apriori(size: int) -> Sides:
    import fim

    lists, count = shop(size), size // 1000 + 2
    return Sides(
        lambda: bd.to_frame(bd.apriori(lists, min_count=count, min_confidence=0.5)),
        lambda: fim.eclat(lists, "r", supp=-count, conf=50, zmin=2, mode="o"),
        assert_same_rules,
    )


def mined(items: int, length: int) -> xr.Dataset:
    """Return every rule of up to this length, among items of which each tenth brings the next."""
    held = np.random.default_rng(1).random((2000, items)) < 0.2
    held[:, 1::10] |= held[:, :-1:10] & held[::-1, :-1:10]
    return bd.apriori(held, min_count=1, min_confidence=0, max_length=length)


@job(250_000, "SciPy")
def credible_and_rule_draws(size: int) -> Sides:
    rules = mined(int(size**0.5), 2)
    xy, x, y = (rules[name].values for name in ("count", "antecedent_count", "consequent_count"))

    def ours() -> Any:
        kept = bd.credible(rules, ignore_size=True).sortby("rule")
        return kept["q_value"], bd.rule_draws(kept, seed=1)["confidence"].values

    def check(found: tuple[xr.DataArray, np.ndarray], q: np.ndarray) -> None:
        (q_value, confidence), kept = found, q <= 0.05
        np.testing.assert_array_equal(q_value["rule"], rules["rule"][kept])
        assert_close(q_value, q[kept], atol=0)
        gap = confidence.mean(axis=(0, 1)) - (xy[kept] + 0.5) / (x[kept] + 1)
        assert_within(gap, mcse(confidence), "the mean confidences")

    return Sides(
        ours, lambda: stats.false_discovery_control(stats.hypergeom.sf(xy - 1, 2000, x, y)), check
    )


@job(250_000, "Python")
def prune(size: int) -> Sides:
    rules = mined(round((2 * size) ** (1 / 3)), 3)
    frame = bd.to_frame(rules)

    def plain() -> Any:
        known = dict(
            zip(zip(frame.antecedent, frame.consequent, strict=True), frame.confidence, strict=True)
        )
        kept = [
            all(known.get((x[:at] + x[at + 1 :], y), -1) < own for at in range(len(x)))
            for (x, y), own in known.items()
        ]
        return frame.index[kept]

    return Sides(lambda: bd.prune(rules)["rule"], plain, np.testing.assert_array_equal)


@job(20_000, "Python")
def recommend(size: int) -> Sides:
    lists = shop(size)
    rules = bd.apriori(shop(2000), min_support=0.01, min_confidence=0.5)
    ranked = bd.to_frame(rules).sort_values("confidence")[
        ["antecedent", "consequent", "confidence"]
    ]
    triples = [(set(x), y[0], confidence) for x, y, confidence in ranked.to_numpy()]

    def plain() -> Any:
        rows = []
        for basket, held in enumerate(map(set, lists)):
            best = {y: confidence for x, y, confidence in triples if x <= held and y not in held}
            rows += [(basket, y, best[y]) for y in sorted(best, key=best.get, reverse=True)[:5]]
        return rows

    def check(ours: pd.DataFrame, theirs: list[tuple[int, str, float]]) -> None:
        found = ours[["basket", "item", "confidence"]].itertuples(index=False, name=None)
        assert sorted(found) == sorted(theirs)

    return Sides(lambda: bd.to_frame(bd.recommend(rules, lists)), plain, check)
