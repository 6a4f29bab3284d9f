"""Fits to a sample that is not like its population: ``weights=`` and ``prior=``."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

import bayesdecide as bd

LOSS = {"approve": {"good": 0, "bad": 8}, "decline": {"good": 1, "bad": 0}}
GRID = pd.DataFrame({"x": [-2.0, -1, 0, 1, 2], "z": [1.0, -1, 0, 1, -1]})


def chance(cases):
    return expit(-3 + cases.x.values - 0.5 * cases.z.values)


def population(count, seed):
    rng = np.random.default_rng(seed)
    cases = pd.DataFrame(rng.normal(size=(count, 2)), columns=["x", "z"])
    return cases.assign(y=np.where(rng.random(count) < chance(cases), "bad", "good"))


def one_good_in_ten(count, seed):
    cases = population(count, seed)
    kept = (cases.y == "bad") | (np.random.default_rng([seed, 1]).random(count) < 0.1)
    return cases.assign(w=np.where(cases.y == "bad", 1.0, 10.0))[kept]


EVERYONE, PAST = population(100_000, 99), one_good_in_ten(20_000, 0)
RATE = chance(population(10**6, 98)).mean()
WAYS = {"weights": {"weights": "w"}, "prior": {"prior": {"bad": RATE}, "exclude": ["w"]}}


def draws(fit, cases=GRID):
    return fit.predict(cases).sel(state="bad").values.reshape(-1, len(cases))


@pytest.fixture(scope="module", params=WAYS)
def fit(request):
    return bd.fit(PAST, "y", model="additive", seed=1, **WAYS[request.param])


@pytest.mark.parametrize("way", WAYS)
def test_intervals_cover_the_populations_probabilities(way):
    covered = []
    for seed in range(40):
        fit = bd.fit(one_good_in_ten(6000, seed), "y", model="logistic", seed=1, **WAYS[way])
        low, high = np.quantile(draws(fit), [0.055, 0.945], axis=0)
        covered.append((low < chance(GRID)) & (chance(GRID) < high))
    assert 0.82 < np.mean(covered) < 0.96


def test_the_populations_cost_is_recovered(fit):
    p = chance(EVERYONE)
    least = np.minimum(8 * p, 1 - p).mean()
    estimate = bd.loo_risk(fit, LOSS)
    assert abs(estimate.risk - least) < 2.5 * estimate.se
    assert fit.decide(EVERYONE.head(5000), LOSS).risk.min("action").mean() == pytest.approx(
        least, rel=0.07
    )


def test_explain_points_and_drift_are_of_the_population(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded, odds = bd.load(tmp_path / "fit.nc"), logit(draws(fit)).mean(axis=0)
    np.testing.assert_allclose(draws(loaded), draws(fit))
    parts = loaded.explain(GRID).sel(state="bad")
    np.testing.assert_allclose(parts.baseline + parts.contribution.sum("feature"), odds)
    assert parts.baseline == pytest.approx(-3, abs=0.15)
    card = loaded.points("bad", base=0, odds=1, double=np.log(2))
    np.testing.assert_allclose(card.score(GRID), -odds, atol=0.01)
    assert card.table.cases[0] == len(PAST)
    assert card.table.rate[0] == pytest.approx(RATE, abs=0.006)
    moved = bd.drift(loaded, EVERYONE.head(5000))
    assert max(moved.psi.max(), moved.score_psi) < 0.02
    again = bd.load(tmp_path / "fit.nc", data=PAST)
    assert bd.loo_risk(again).risk == bd.loo_risk(fit).risk


def test_refits_keep_the_population(fit):
    assert bd.loo_risk(fit, folds=2).risk == pytest.approx(bd.loo_risk(fit).risk.item(), rel=0.02)


def test_a_calls_prior_replaces_the_fits(fit):
    even = fit.predict(PAST, prior="uniform").sel(state="bad").mean(("chain", "draw"))
    assert even.groupby(PAST.y.to_xarray().rename(index="obs")).mean().mean() == pytest.approx(
        0.5, abs=0.01
    )


@pytest.mark.parametrize("model", ["logistic", "naive"])
def test_a_fits_prior_is_that_of_every_call(model):
    past, prior = PAST.drop(columns="w"), {"bad": 0.05}
    plain, kept = (bd.fit(past, "y", model=model, prior=x, seed=1) for x in (None, prior))
    assert kept.decide(GRID, LOSS).equals(plain.decide(GRID, LOSS, prior=prior))
    assert bd.evaluate(kept, past, LOSS).equals(bd.evaluate(plain, past, LOSS, prior=prior))
    assert bd.loo_risk(kept, LOSS).equals(bd.loo_risk(plain, LOSS, prior=prior))


@pytest.mark.parametrize("weight", [1e-3, 250])
def test_equal_weights_of_any_size_are_no_weights(weight):
    plain = bd.fit(PAST, "y", model="logistic", exclude="w", seed=1)
    weighted = bd.fit(PAST.assign(w=weight), "y", model="logistic", weights="w", seed=1)
    np.testing.assert_allclose(draws(weighted), draws(plain), rtol=1e-3)


def test_uneven_weights_give_the_weighted_estimate_and_honest_intervals():
    """One hidden segment has the opposite slope, and is sampled one in five."""
    rng = np.random.default_rng(0)
    x, rare = rng.normal(size=8000), rng.random(8000) < 0.3
    y, w = rng.random(8000) < expit(np.where(rare, -x, x) - 1), np.where(rare, 5.0, 1.0)
    fit = bd.fit(pd.DataFrame({"x": x, "y": y, "w": w}), "y", model="logistic", weights="w", seed=1)
    ours = logit(fit.predict(pd.DataFrame({"x": [0, 1]})).sel(state=True).values.reshape(-1, 2))
    theirs = LogisticRegression(tol=1e-8).fit(x[:, None], y, w)
    np.testing.assert_allclose(ours.mean(axis=0), theirs.decision_function([[0], [1]]), atol=0.01)
    p, design = theirs.predict_proba(x[:, None])[:, 1], np.c_[np.ones(8000), x]
    bread = np.linalg.inv(design.T * (w * p * (1 - p)) @ design)
    sandwich = bread @ (design.T * (w * (y - p)) ** 2 @ design) @ bread
    assert ours[:, 0].std() == pytest.approx(sandwich[0, 0] ** 0.5, rel=0.12)


@pytest.mark.parametrize("heavy", [["bad", "good"], ["good"]])
def test_a_small_segment_of_heavy_rows_has_the_interval_of_its_rows(heavy, tmp_path):
    """Of 90 bad and 30 good rows, the log odds have a variance of 1/90 + 1/30 (Woolf)."""
    rng = np.random.default_rng(0)
    y = np.r_[["bad"] * 90, ["good"] * 30, rng.choice(["bad", "good"], 40_000)]
    past = pd.DataFrame({"shop": np.where(np.arange(len(y)) < 120, "far", "near"), "y": y})
    past["w"] = np.where((past.shop == "far") & past.y.isin(heavy), 40.0, 1.0)
    fit = bd.fit(past, "y", model="logistic", weights="w", prior_scale=5, seed=1)
    odds = logit(draws(fit, past[:1]))
    assert odds.std() == pytest.approx(np.sqrt(1 / 90 + 1 / 30), rel=0.1)
    assert odds.mean() == pytest.approx(np.log(90 / 30 / 40 ** (2 - len(heavy))), abs=0.1)
    fit.save(tmp_path / "fit.nc")
    again = bd.load(tmp_path / "fit.nc", data=past).training
    np.testing.assert_array_equal(again.likelihood_weights(), fit.training.likelihood_weights())


def test_drift_weighs_new_cases_that_have_weights():
    fit, new = bd.fit(PAST, "y", model="logistic", weights="w", seed=1), one_good_in_ten(30_000, 1)
    moved = bd.drift(fit, new)
    assert moved.score_psi < 0.02 < 0.1 < bd.drift(fit, new.drop(columns="w")).score_psi
    sizes = np.array([x.w.sum() ** 2 / (x.w**2).sum() for x in (PAST, new)])
    np.testing.assert_allclose(moved.psi_null, 9 * (1 / sizes).sum())
    repeated = bd.drift(fit, new.loc[new.index.repeat(new.w)].drop(columns="w"))
    np.testing.assert_allclose(moved.psi, repeated.psi)
    lazy = new.rename_axis("obs").to_xarray().chunk(obs=2000)
    np.testing.assert_allclose(bd.drift(fit, lazy).psi, moved.psi)


def test_a_group_of_no_weight_has_no_figures():
    fit = bd.fit(PAST, "y", model="logistic", weights="w", seed=1)
    found = bd.evaluate(fit, PAST.assign(w=PAST.w * (PAST.x > 0)), LOSS, by=PAST.x > 0).risk
    np.testing.assert_allclose(found, [np.nan, bd.evaluate(fit, PAST[PAST.x > 0], LOSS).risk])
    with pytest.raises(ValueError, match="weight 0"):
        bd.evaluate(fit, PAST.assign(w=0))


def test_rows_of_no_weight_count_for_nothing():
    wrong = PAST.assign(x=-PAST.x, w=0.0)
    both = bd.fit(
        pd.concat([PAST, wrong], ignore_index=True), "y", model="logistic", weights="w", seed=1
    )
    alone = bd.fit(PAST, "y", model="logistic", weights="w", seed=1)
    np.testing.assert_allclose(draws(both).mean(axis=0), draws(alone).mean(axis=0), rtol=0.02)


def test_held_out_weights_are_used_if_the_table_has_them():
    fit, held = bd.fit(PAST, "y", model="logistic", weights="w", seed=1), one_good_in_ten(9000, 1)
    held["w"] *= np.random.default_rng(0).uniform(0.5, 2, len(held))
    p, bad = draws(fit, held).mean(axis=0), held.y == "bad"
    for table, weights in [(held, held.w), (held.drop(columns="w"), None)]:
        found = bd.evaluate(fit, table)
        assert found.log_loss == pytest.approx(log_loss(bad, p, sample_weight=weights))
        assert found.auc == pytest.approx(roc_auc_score(bad, p, sample_weight=weights))


@pytest.mark.parametrize("data", [None, one_good_in_ten(9000, 1)])
def test_compare_scores_every_fit_on_the_population(data):
    weighted = bd.fit(PAST, "y", model="logistic", weights="w", seed=1)
    plain = bd.fit(PAST, "y", model="logistic", exclude="w", seed=1)
    table = bd.compare({"plain": plain, "weighted": weighted}, data=data)
    assert table.index[0] == "weighted"
    assert table.risk["plain"] > 1.5 * table.risk["weighted"]


def test_dask_gives_the_same_draws():
    frame = pytest.importorskip("dask.dataframe").from_pandas(PAST, 3)
    options = {"model": "additive", "weights": "w", "monotone": {"x": "bad"}, "seed": 1}
    lazy, eager = (bd.fit(table, "y", neutral_gaps="z", **options) for table in (frame, PAST))
    assert lazy.posterior.equals(eager.posterior)
    assert lazy.decide(frame, LOSS).compute().equals(eager.decide(PAST, LOSS))
    assert bd.evaluate(lazy, frame, LOSS).risk == pytest.approx(bd.evaluate(eager, PAST, LOSS).risk)


def test_arviz_gets_the_likelihood_that_was_sampled():
    past = PAST.head(200).assign(w=np.tile([1.0, 3.0], 100))
    fit = bd.fit(past, "y", model="logistic", weights="w", seed=1)
    ours = fit.with_groups()["log_likelihood"]["outcome"].values[0, 0]
    point = {fit.model[name]: fit.posterior[name].values[0, 0] for name in fit.posterior}
    np.testing.assert_allclose(ours, fit.model["outcome"].eval(point, mode="FAST_COMPILE"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "v"}, "'v'.*weights"),
        ({"weights": PAST.w}, "name of a column"),
        ({"weights": "x"}, "negative or no value"),
        ({"weights": "w", "features": ["x", "w"]}, "also among the features"),
        ({"weights": "only_bad"}, "'good' has the weight 0"),
        ({"weights": "w", "model": "naive"}, "takes no weights=.*prior="),
        ({"prior": {"bad": 0}, "features": "x"}, "no chance"),
        ({"prior": {"poor": 0.1}, "features": "x"}, "poor"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        bd.fit(PAST.assign(only_bad=1 * (PAST.y == "bad")), "y", **{"model": "logistic"} | options)


def test_a_regression_has_no_base_rate():
    with pytest.raises(ValueError, match="a quantity has none"):
        bd.fit(PAST, "x", model="regression", features="z", prior="uniform")
