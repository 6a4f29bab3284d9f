"""The jobs of particular models: interactions, densities, interventions, and PyMC's and Bambi's."""

import warnings
from functools import cache, partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from agreement import assert_close, assert_same_variables
from jobs import (
    NUMBERS,
    TAILS,
    TRAINING_ROWS,
    Sides,
    applicants,
    fitted,
    job,
    loans,
    standardised,
)
from lending_jobs import columns, draws_of, explanation
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal

import bayesdecide as bd
from bayesdecide.fit.terms import design_matrix


def normal_table(size: int, seed: int) -> pd.DataFrame:
    """Simulate six features, of which the first and the third interact."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(size, 6)), columns=[*"abcdef"])
    return table.assign(y=rng.logistic(size=size) < 2 * table["a"] * table["c"] + table["b"])


@cache
def interacting() -> Any:
    return bd.fit(normal_table(1000, seed=1), "y", model="flexible", seed=1)


def correlation(process: Any, squares: np.ndarray) -> np.ndarray:
    return np.exp(process.rounding**0.5 - np.sqrt(squares + process.rounding))


def squares(process: Any, cases: np.ndarray, inputs: Any = slice(None)) -> np.ndarray:
    return cdist(cases[:, inputs], process.points[:, inputs], "sqeuclidean")


@job(1000)
def interactions(size: int) -> Sides:
    """NumPy is handed the Gaussian process. The call takes no cases, so it has one size."""
    fit = interacting()
    process, names = fit.family.process, [column.name for column in fit.family.inputs()]
    weights = process.projection @ draws_of(fit)[1][-process.count :].mean(axis=1)
    own = np.tile(process.background, (4, 1))
    partner = np.concatenate([np.roll(process.background, -by, axis=0) for by in range(1, 5)])

    def swapped(*some: int) -> np.ndarray:
        cases = np.where(np.isin(process.owners, some), partner, own)
        return correlation(process, squares(process, cases)) @ weights

    def plain() -> Any:
        neither, alone = swapped(), {at: swapped(at) for at in np.unique(process.owners)}
        return {
            (names[a], names[b]): np.mean((neither - alone[a] - alone[b] + swapped(a, b)) ** 2)
            ** 0.5
            / 2
            for a, b in combinations(alone, 2)
        }

    def check(ours: xr.Dataset, theirs: dict[tuple[str, str], float]) -> None:
        pairs = sorted(theirs, key=theirs.get, reverse=True)
        assert list(zip(ours["first"].values, ours["second"].values, strict=True)) == pairs
        assert_close(ours["strength"], [theirs[pair] for pair in pairs])

    return Sides(fit.interactions, plain, check)


@job(2000)
def main_effects(size: int) -> Sides:
    """NumPy is handed the design matrix, the Gaussian process and the cases' positions in it."""
    fit, past = interacting(), normal_table(1000, seed=1).drop(columns="y")
    cases = normal_table(size, seed=2)[past.columns].clip(past.min(), past.max(), axis=1)
    process, coefficients = fit.family.process, draws_of(fit)[1]
    design = terms_of(fit, cases) - terms_of(fit, past).mean(axis=0)
    owners = np.array([term.column for term in fit.family.terms for _ in range(term.shape.count)])
    places = process.positions(cases.to_numpy().T)

    def dependence(own: np.ndarray) -> np.ndarray:
        rest, usual = (squares(process, process.background, x) for x in (~own, own))
        centre = [correlation(process, np.roll(usual, by, 0) + rest).mean(0) for by in range(1, 17)]
        each = [correlation(process, x + rest).mean(axis=0) for x in squares(process, places, own)]
        return (each - np.mean(centre, axis=0)) @ process.projection

    def plain() -> Any:
        summary = np.empty((past.shape[1], 2, 3, size))
        for at, written in enumerate(summary[:, 1]):
            x, draws = design[:, owners == at], coefficients[: len(owners)][owners == at]
            if at in process.owners:
                x = np.c_[x, dependence(process.owners == at)]
                draws = np.r_[draws, coefficients[len(owners) :]]
            x, draws = x.astype(np.float32), draws.astype(np.float32)
            ends = [
                np.quantile(x[row : row + 64] @ draws, TAILS, axis=1, overwrite_input=True)
                for row in range(0, size, 64)
            ]
            written[:] = np.vstack([x @ draws.mean(axis=1), np.hstack(ends)])
        return explanation(summary, 0)

    def check(ours: xr.Dataset, theirs: dict[str, np.ndarray]) -> None:
        for name in ours.data_vars:  # both work in single precision, on sums that nearly cancel
            assert_close(ours[name], theirs[name], atol=1e-3)

    return Sides(lambda: fit.main_effects(cases), plain, check)


def terms_of(fit: Any, table: pd.DataFrame) -> np.ndarray:
    """Return the design of the additive part."""
    terms = design_matrix(fit.family.terms, table.to_numpy().T, len(table), intercept=False)
    return terms.toarray()


@job(5000)
def likelihood_and_evidence(size: int) -> Sides:
    fit, cases, past = fitted(model="qda"), applicants(size), columns(loans(TRAINING_ROWS))
    share, mean, precision = (
        fit.posterior[name].values.reshape(fit.draws, *fit.posterior[name].shape[2:])
        for name in ("share", "mean", "precision")
    )

    def plain() -> Any:
        """A Gaussian's log density is linear in 1, x and the products of x."""
        z = standardised(cases, loans(TRAINING_ROWS))
        terms = np.c_[np.ones(size), z, (z[:, :, None] * z[:, None]).reshape(size, -1)]
        linear = np.einsum("dsij,dsj->dsi", precision, mean)
        constant = np.linalg.slogdet(precision / (2 * np.pi))[1] - (linear * mean).sum(axis=-1)
        constant = constant[..., None] / 2 - np.log(past.std(axis=1)).sum()
        weights = np.concatenate([constant, linear, -precision.reshape(*share.shape, -1) / 2], -1)
        logs = weights.reshape(share.size, -1) @ terms.T
        likelihood = np.exp(logs, out=logs).reshape(*share.shape, size)
        return likelihood.swapaxes(1, 2), (share[:, None] @ likelihood)[:, 0]

    def check(ours: tuple[xr.DataArray, ...], theirs: tuple[np.ndarray, ...]) -> None:
        for found, expected in zip(ours, theirs, strict=True):
            assert_close(found[0, ::10], expected[: found.sizes["draw"] : 10], atol=1e-300)

    return Sides(lambda: (fit.likelihood(cases), fit.evidence(cases)), plain, check)


@job(500_000, "SciPy, one point")
def outliers_and_profiles(size: int) -> Sides:
    """SciPy ranks each case's density among the training cases', under one Gaussian a class."""
    past, cases = normal_table(5000, seed=1), normal_table(size, seed=2).drop(columns="y")
    fit = bd.fit(past, "y", model="qda", seed=1)

    def plain() -> Any:
        classes = [rows[cases.columns] for _, rows in past.groupby("y")]
        normals = [(len(x), multivariate_normal(x.mean(), x.cov())) for x in classes]
        known, new = (
            sum(count * normal.pdf(rows) for count, normal in normals)
            for rows in (past[cases.columns], cases)
        )
        return np.searchsorted(np.sort(known), new) / len(past), [x.mean() for x in classes]

    def check(ours: tuple[xr.Dataset, ...], theirs: tuple[Any, ...]) -> None:
        error = 0.5 / len(past) ** 0.5  # the standard error of a rank, at its largest
        assert_close(ours[0]["p_value"], theirs[0], atol=5 * error)
        assert_close(ours[1]["centre"], theirs[1], atol=error)

    return Sides(lambda: (fit.outliers(cases), fit.profiles()), plain, check)


@job(20_000)
def decide_with_do(size: int) -> Sides:
    """Choose how much to lend, where a larger loan is likelier to go bad."""
    fit, cases, past = fitted(), applicants(size), columns(loans(TRAINING_ROWS))
    lent = dict(
        zip(
            ["less", "more"], np.quantile(loans(TRAINING_ROWS)["amount"], [0.25, 0.75]), strict=True
        )
    )
    loss = bd.loss_table({name: {"bad": 0.6 * x, "good": -0.2 * x} for name, x in lent.items()})
    (intercept, slopes), at = draws_of(fit), NUMBERS.index("amount")

    def summary(z: np.ndarray) -> tuple[np.ndarray, ...]:
        odds = np.exp(np.delete(z, at, axis=1) @ np.delete(slopes, at, axis=0) + intercept)
        factors = (
            np.exp((x - past[at].mean()) / past[at].std() * slopes[at]) for x in lent.values()
        )
        risks = np.array(
            [
                0.8 * x / (1 + odds * by) - 0.2 * x
                for x, by in zip(lent.values(), factors, strict=True)
            ]
        )
        risk, least = risks.mean(axis=2), risks.min(axis=0)
        p_best, evpi = (risks == least).mean(axis=2), risk.min(axis=0) - least.mean(axis=1)
        ends = np.quantile(risks, TAILS, axis=2, overwrite_input=True)
        return risk.T, ends.T, p_best.T, evpi

    def plain() -> Any:
        z = standardised(cases, loans(TRAINING_ROWS))
        parts = zip(*(summary(z[row : row + 16]) for row in range(0, size, 16)), strict=True)
        return dict(
            zip(["risk", "risk_ci", "p_best", "evpi"], map(np.concatenate, parts), strict=True)
        )

    do = {name: {"amount": x} for name, x in lent.items()}
    return Sides(lambda: fit.decide(cases, loss, do=do), plain, assert_same_variables)


@cache
def sampled_in_bambi() -> tuple[Any, xr.DataTree]:
    import bambi

    warnings.filterwarnings("ignore", category=FutureWarning, module="bambi")
    model = bambi.Model("y ~ a * c + b", normal_table(500, seed=1), family="bernoulli")
    return model, model.fit(chains=4, cores=1, random_seed=1, progressbar=False)


@job(5000, "Bambi")
def from_bambi_and_predict(size: int) -> Sides:
    """Our clock includes wrapping the model, and so checking it and its draws."""
    (model, idata), cases = sampled_in_bambi(), normal_table(size, seed=2)
    return Sides(
        lambda: bd.Fit.from_bambi(model, idata).predict(cases).sel(state=True),
        partial(model.predict, idata, data=cases, inplace=False),
        lambda ours, theirs: assert_close(ours[:, ::50], theirs.posterior["p"][:, ::50]),
    )


@cache
def sampled_in_pymc() -> tuple[Any, xr.DataTree]:
    import pymc as pm

    past = normal_table(500, seed=1)
    with pm.Model() as model:
        a, b, c = (pm.Data(name, past[name], dims="obs") for name in "abc")
        slopes = pm.Normal("slopes", shape=2)
        p = pm.Deterministic("p", pm.math.sigmoid(slopes[0] * a * c + slopes[1] * b), dims="obs")
        pm.Bernoulli("y", p, observed=past["y"].astype(int), dims="obs")
    return model, bd.sample(model, seed=1)


@job(5000, "PyMC")
def from_pymc_and_predict(size: int) -> Sides:
    """Both clocks include compiling the prediction, and ours checking the model and its draws."""
    import pymc as pm

    (model, idata), cases = sampled_in_pymc(), normal_table(size, seed=2)
    copy = model.copy()
    pm.set_data({name: cases[name] for name in "abc"}, copy, coords={"obs": range(size)})
    draws = idata.posterior.to_dataset()[["slopes"]]
    return Sides(
        lambda: bd.Fit.from_pymc(model, idata).predict(cases).sel(state=1),
        lambda: pm.compute_deterministics(draws, model=copy, progressbar=False)["p"],
        lambda ours, theirs: assert_close(ours[:, ::50], theirs[:, ::50]),
    )
