"""The jobs of a lender: fitting under constraints, points, reasons, monitoring and the book."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from agreement import (
    assert_centred_on,
    assert_same_simulation,
    assert_same_variables,
)
from jobs import (
    COSTS,
    LOGISTIC,
    LOSS,
    NUMBERS,
    TAILS,
    TRAINING_ROWS,
    Sides,
    applicants,
    bad_draws,
    chances,
    features,
    fitted,
    job,
    loans,
    risk_summary,
)
from scipy import special
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingClassifier

import bayesdecide as bd
from bayesdecide.sklearn import BayesClassifier

BY_CODE = LOSS.assign_coords(state=[1, 0])  # for outcomes in which 1 is bad


def columns(table: xr.Dataset) -> np.ndarray:
    """Return the numeric features over (feature, case)."""
    return table[NUMBERS].to_dataarray().values


def draws_of(fit: bd.Fit) -> tuple[np.ndarray, np.ndarray]:
    """Return the intercept and the (coefficient, draw) coefficients, in log odds of good."""
    intercept = fit.idata.posterior["intercept"].values.ravel()
    return intercept, fit.idata.posterior["coefficient"].values.reshape(len(intercept), -1).T.copy()


def assert_as_accurate(fit: bd.Fit, peer: Any) -> None:
    """The peer fits another model, so ask only for a held-out log loss within 1% of its own."""
    new = bd.simulate_loans(20_000, seed=2)
    theirs = metrics.log_loss(new["status"].values, peer.predict_proba(columns(new).T))
    assert bd.evaluate(fit, new)["log_loss"] < 1.01 * theirs


@job(100_000, "boosting, one point")
def fit_flexible(size: int) -> Sides:
    table, x = loans(size), columns(loans(size)).T
    return Sides(
        lambda: bd.fit(table, "status", features=NUMBERS, seed=1),
        lambda: HistGradientBoostingClassifier(random_state=0).fit(x, table["status"].values),
        assert_as_accurate,
    )


@job(100_000, "boosting, one point")
def fit_monotone(size: int) -> Sides:
    table, x = loans(size), columns(loans(size)).T
    ways = {"income": "good", "savings": "good", "amount": "bad"}
    settings = {"monotonic_cst": [1, 1, -1, 0], "interaction_cst": "no_interactions"}
    peer = HistGradientBoostingClassifier(random_state=0, **settings)

    def check(fit: bd.Fit, peer: Any) -> None:
        assert_as_accurate(fit, peer)
        for name, state in ways.items():
            rising = np.quantile(table[name], np.linspace(0, 1, 50))
            cases = (
                table[NUMBERS].isel(obs=[0] * 50).drop_vars("obs").assign({name: ("obs", rising)})
            )
            assert fit.predict(cases).sel(state=state).diff("obs").min() > -1e-12

    return Sides(
        lambda: bd.fit(table, "status", model="additive", features=NUMBERS, monotone=ways, seed=1),
        lambda: peer.fit(x, table["status"].values),
        check,
    )


@job(300_000, "scikit-learn, one point")
def fit_weighted(size: int) -> Sides:
    """Both states get the same weights, so that the two sides have the same likelihood."""
    x, y = features(size), loans(size)["status"].values
    weights = 1.0 + pd.Series(y).groupby(y).cumcount().to_numpy() % 3
    table = loans(size).assign(weight=("obs", weights))
    weights = weights * weights.sum() / (weights @ weights)  # to Kish's effective number of cases

    def check(fit: bd.Fit, peer: Any) -> None:
        draws = special.logit(fit.predict(table.head(obs=20)).sel(state="good").values)
        assert_centred_on(draws, peer.decision_function(x[:20]), size)

    return Sides(
        lambda: bd.fit(
            table, "status", model="logistic", features=NUMBERS, weights="weight", seed=1
        ),
        lambda: LOGISTIC().fit(x, y, sample_weight=weights),
        check,
    )


@job(50_000)
def decide_under_prior(size: int) -> Sides:
    """NumPy is handed each draw's base rate in training."""
    fit, prior = fitted(), {"bad": 0.1, "good": 0.9}
    old = fit.portable(with_target=True).training.summaries["base_rate"]
    blocks = bad_draws(size, shift=special.logit(prior["bad"]) - np.log(old[0] / old[1]))
    return Sides(
        lambda: fit.decide(applicants(size), LOSS, prior=prior)["evpi"],
        lambda: np.concatenate([risk_summary(p) for p in blocks()]),
    )


@job(50_000)
def bayes_classifier(size: int) -> Sides:
    past, x = columns(loans(TRAINING_ROWS)).T, columns(applicants(size)).T
    estimator = BayesClassifier("logistic", random_state=1)
    intercept, slopes = draws_of(estimator.fit(past, loans(TRAINING_ROWS)["status"].values).fit_)

    def plain() -> Any:
        z = (past.mean(axis=0) - x) / past.std(axis=0)
        odds = (np.exp(z[at : at + 64] @ slopes - intercept) for at in range(0, size, 64))
        good = np.concatenate([(1 / (1 + block)).mean(axis=1) for block in odds])
        return np.c_[1 - good, good]

    return Sides(lambda: estimator.predict_proba(x), plain)


def explanation(summary: np.ndarray, baseline: float) -> dict[str, np.ndarray]:
    """Complete (feature, state, mean and bounds, case) contributions from the second state's."""
    for ours, theirs in enumerate([0, 2, 1]):
        np.negative(summary[:, 1, theirs], out=summary[:, 0, ours])
    by_case = np.moveaxis(summary, -1, 0)
    return {
        "contribution": by_case[..., 0],
        "contribution_ci": by_case[..., 1:],
        "baseline": np.array([-baseline, baseline]),
    }


@job(500_000)
def explain(size: int) -> Sides:
    fit, cases = fitted(), applicants(size)
    past, (intercept, slopes) = columns(loans(TRAINING_ROWS)), draws_of(fit)

    def plain() -> Any:
        summary = np.empty((len(NUMBERS), 2, 3, size))
        for name, old, draws, (mean, lower, upper) in zip(
            NUMBERS, past, slopes, summary[:, 1], strict=True
        ):
            centred = cases[name].values - old.mean()
            low, high = np.quantile(draws, TAILS)[:, None] / old.std() * centred
            np.multiply(centred, draws.mean() / old.std(), out=mean)
            np.minimum(low, high, out=lower)
            np.maximum(low, high, out=upper)
        return explanation(summary, intercept.mean())

    return Sides(lambda: fit.explain(cases), plain, assert_same_variables)


@job(100_000)
def explain_additive(size: int) -> Sides:
    """NumPy is handed the design matrix, and works once for each distinct value."""
    fit, cases = fitted(model="additive"), applicants(size)
    intercept, coefficients = draws_of(fit)
    average = fit.family.design(loans(TRAINING_ROWS)).mean(axis=0)
    design = fit.family.design(cases).toarray() - average
    labels = fit.idata.posterior["feature"].to_index()
    owned = [np.flatnonzero(labels.str.startswith(name)) for name in NUMBERS]

    def plain() -> Any:
        summary = np.empty((len(NUMBERS), 2, 3, size))
        for name, own, written in zip(NUMBERS, owned, summary[:, 1], strict=True):
            places, distinct = pd.factorize(cases[name].values)
            rows = np.empty(len(distinct), int)
            rows[places] = np.arange(size)
            x, draws = design[np.ix_(rows, own)], coefficients[own]
            ends = [
                np.quantile(x[at : at + 64] @ draws, TAILS, axis=1, overwrite_input=True)
                for at in range(0, len(x), 64)
            ]
            written[:] = np.vstack([x @ draws.mean(axis=1), np.hstack(ends)])[:, places]
        return explanation(summary, intercept.mean() + average @ coefficients.mean(axis=1))

    return Sides(lambda: fit.explain(cases), plain, assert_same_variables)


@job(1_000_000)
def points_and_score(size: int) -> Sides:
    """NumPy is handed the table of points."""
    fit, cases = fitted(model="additive"), applicants(size)
    table = fit.points("bad").table
    rows = {
        key: (own["value"].to_numpy(float), own["points"].to_numpy())
        for key, own in table[table["kind"].isin(["knot", "exact"])].groupby(["feature", "kind"])
    }

    def plain() -> Any:
        scores = np.full(size, table["points"][0])
        for name in NUMBERS:
            x = cases[name].values
            points = np.interp(x, *rows[name, "knot"])
            for value, own in zip(*rows.get((name, "exact"), ([], [])), strict=True):
                points[x == value] = own
            scores += points
        return scores

    return Sides(lambda: fit.points("bad").score(cases), plain)


@job(1_000_000, "plain SQL")
def sql(size: int) -> Sides:
    """Each side writes a query, and DuckDB runs it. The plain one allows for no bad value."""
    import duckdb

    card, database = fitted(model="additive").points("bad"), duckdb.connect()
    database.from_df(applicants(size)[NUMBERS].to_pandas()).create("applicants")

    def curve(name: str, rows: pd.DataFrame) -> str:
        exact, knots = (
            rows[rows["kind"] == kind][["value", "points"]] for kind in ("exact", "knot")
        )
        x, y = knots.to_numpy(float).T
        whens = [
            f"WHEN {name} = {value:.16e} THEN {points:.16e}" for value, points in exact.to_numpy()
        ]
        whens.append(f"WHEN {name} < {x[0]:.16e} THEN {y[0]:.16e}")
        for low, high, start, slope in zip(x, x[1:], y, np.diff(y) / np.diff(x), strict=False):
            line = f"{start:.16e} + {slope:.16e} * ({name} - {low:.16e})"
            whens.append(f"WHEN {name} < {high:.16e} THEN {line}")
        return f"CASE {' '.join(whens)} ELSE {y[-1]:.16e} END"

    def plain() -> str:
        curves = " + ".join(curve(name, rows) for name, rows in card.table.groupby("feature"))
        return f"SELECT {card.table['points'][0]:.16e} + {curves} AS score FROM applicants"

    return Sides(
        lambda: database.sql(card.sql("applicants", keep=[])).fetchnumpy()["score"],
        lambda: database.sql(plain()).fetchnumpy()["score"],
    )


@job(500_000)
def reasons(size: int) -> Sides:
    fit, cases, past = fitted(), applicants(size), columns(loans(TRAINING_ROWS))
    slopes = -draws_of(fit)[1].mean(axis=1) / past.std(axis=1)
    best = np.quantile(past.T * slopes, 0.05, axis=0, method="inverted_cdf")
    names = np.array([*NUMBERS, None])

    def plain() -> Any:
        x = columns(cases).T
        shortfalls = np.maximum(x * slopes - best, 0)
        order = np.argsort(-shortfalls, axis=1, kind="stable")
        contribution = np.take_along_axis(shortfalls, order, axis=1)
        values = np.take_along_axis(x, order, axis=1).astype(object)
        order[contribution == 0], values[contribution == 0] = -1, None
        return {"feature": names[order], "value": values, "contribution": contribution}

    return Sides(lambda: fit.reasons(cases, "bad"), plain, assert_same_variables)


@job(500_000)
def drift(size: int) -> Sides:
    """NumPy is handed the training bins. Both sides score with every 40th draw."""
    fit, cases, past = fitted(), applicants(size), columns(loans(TRAINING_ROWS))
    margins = [*(fit.training.margins()[name] for name in NUMBERS), *fit.score_margins()]
    intercept, slopes = (x[..., ::40].copy() for x in draws_of(fit))

    def psi(values: np.ndarray, margin: Any) -> float:
        old = np.array(margin.sizes) / TRAINING_ROWS
        new = np.bincount(np.searchsorted(margin.edges, values), minlength=len(old)) / size
        return (new - old) @ np.log(new / old)

    def plain() -> Any:
        x = columns(cases)
        z = (past.mean(axis=1) - x.T) / past.std(axis=1)
        odds = (np.exp(z[at : at + 1024] @ slopes - intercept) for at in range(0, size, 1024))
        good = np.concatenate([(1 / (1 + block)).mean(axis=1) for block in odds])
        *each, score = map(psi, [*x, good], margins)
        return {"psi": each, "score_psi": score}

    return Sides(lambda: bd.drift(fit, cases), plain, assert_same_variables)


def ranking(y: np.ndarray, p: np.ndarray) -> dict[str, float]:
    """Take both figures from one sort."""
    false, true, _ = metrics.roc_curve(y, p, drop_intermediate=False)
    return {"auc": np.trapezoid(true, false), "ks": abs(true - false).max()}


@job(1_000_000, "scikit-learn")
def auc_and_ks(size: int) -> Sides:
    y, p, both = chances(size)
    return Sides(lambda: bd.evaluate(y, both), lambda: ranking(y, p), assert_same_variables)


@job(1_000_000, "pandas, scikit-learn")
def evaluate_by(size: int) -> Sides:
    (y, p, both), groups = chances(size), np.arange(size) % 10

    def figures(y: np.ndarray, p: np.ndarray) -> dict[str, float]:
        paid = COSTS[(np.c_[p, 1 - p] @ COSTS.T).argmin(axis=1), 1 - y]
        return ranking(y, p) | {
            "risk": paid.mean(),
            "se": paid.std(ddof=1) / np.sqrt(len(y)),
            "log_loss": -np.log(np.where(y, p, 1 - p)).mean(),
            "brier": np.square(p - y).mean(),
            "error": np.mean((p > 0.5) != y),
        }

    def plain() -> Any:
        members = pd.Series(groups).groupby(groups).indices.values()
        return pd.DataFrame([figures(y[rows], p[rows]) for rows in members]).to_dict("list")

    return Sides(lambda: bd.evaluate(y, both, BY_CODE, by=groups), plain, assert_same_variables)


@job(1_000_000, "scikit-learn")
def roc_curve(size: int) -> Sides:
    y, p, _ = chances(size)

    def plain() -> Any:
        false, true, cuts = metrics.roc_curve(y, p, drop_intermediate=False)
        return false, true, cuts, np.trapezoid(true, false)

    def check(ours: xr.Dataset, theirs: Any) -> None:
        false, true, cuts, auc = theirs
        flagged = np.searchsorted(-cuts[1:], -ours["threshold"].values)
        rates = {"false_positive_rate": false[flagged], "true_positive_rate": true[flagged]}
        assert_same_variables(ours, rates | {"auc": auc})

    return Sides(lambda: bd.roc_curve(y, {1: p}), plain, check)


@job(1_000_000)
def approval_curve(size: int) -> Sides:
    (y, p, _), approved = chances(size), size * np.arange(1, 101) // 100

    def plain() -> Any:
        order = np.argsort(p)
        bad, expected = (x[order].cumsum()[approved - 1] for x in (y, p))
        profit = (approved - bad - 5 * bad) / size
        return {
            "bad_rate": bad / approved,
            "expected_bad_rate": expected / approved,
            "profit": profit,
        }

    def check(ours: xr.Dataset, theirs: dict[str, np.ndarray]) -> None:
        assert_same_variables(ours.sel(approval_rate=approved / size, method="nearest"), theirs)

    return Sides(lambda: bd.approval_curve(y, {1: p}, BY_CODE[:2]), plain, check)


@job(10_000)
def correlated_portfolio(size: int) -> Sides:
    fit, blocks, rng, correlation = fitted(), bad_draws(size), np.random.default_rng(1), 0.15

    def plain() -> Any:
        shared = np.sqrt(correlation) * rng.normal(size=fit.draws)
        own = np.sqrt(1 - correlation)
        bad = (own * rng.standard_normal(p.shape) + shared < special.ndtri(p) for p in blocks())
        return 5 * sum(block.sum(axis=0) for block in bad)

    return Sides(
        lambda: fit.portfolio(applicants(size), LOSS, "approve", correlation=correlation, seed=1)[
            "total"
        ],
        plain,
        assert_same_simulation,
    )
