import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special

import bayesdecide as bd
from bayesdecide.evaluation.loo import _unrelated_batches
from bayesdecide.fit import fitting

SAMPLES = ("chain", "draw")


def test_german_credit_costs_what_was_published(public_data):
    table = pd.read_csv(public_data / "tables" / "german.data", sep=" ", header=None)
    fit = bd.fit(table.add_prefix("c"), "c20", seed=1)
    result = bd.loo_risk(fit, {"approve": {1: 0, 2: 5}, "decline": {1: 1, 2: 0}})
    assert result.se == pytest.approx(0.03, abs=0.005)
    assert abs(result.risk - 0.535) < result.se
    assert result.risk > result.training_risk
    assert (result.method, result.reliable, result.baseline_risk) == ("psis", True, 0.7)


def wells_model(data):
    with pm.Model() as model:
        b = pm.Normal("b", 0, 1, shape=3)
        distance, arsenic = (pm.Data(name, data[name].values) for name in ("dist100", "arsenic"))
        logit = b[0] + b[1] * distance + b[2] * arsenic
        pm.Bernoulli("switch", logit_p=logit, observed=data["switch"].values)
    return model


def test_wells_has_the_published_elpd(public_data):
    wells = pd.read_csv(public_data / "tables" / "wells.csv")[["switch", "dist100", "arsenic"]]
    tables = {"raw": wells, "log": wells.assign(arsenic=np.log(wells.arsenic))}
    fits = {name: bd.fit(t, "switch", model=wells_model, seed=1) for name, t in tables.items()}
    table = bd.compare(fits)
    assert table.index.tolist() == ["log", "raw"]
    assert (-3020 * table.risk).tolist() == pytest.approx([-1952.3, -1968.5], abs=0.3)
    assert 3020 * table.se["raw"] == pytest.approx(15.6, abs=0.1)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_the_log_score_is_that_of_arviz(fit, loans):
    log_p = np.log(fit.predict().sel(state=loans.status)).drop_vars("state")
    idata = fit.idata.copy()
    idata["log_likelihood"] = xr.Dataset({"outcome": log_p})
    theirs = az.loo(idata, pointwise=True, reff=min(fit.diagnostics.ess_bulk / 4000, 1))
    ours = bd.loo_risk(fit)
    reweighted = ~ours.refitted.values
    assert reweighted.sum() > 395
    np.testing.assert_allclose(ours.loss[reweighted], -theirs.elpd_i[reweighted], rtol=1e-8)
    np.testing.assert_allclose(ours.pareto_k, theirs.pareto_k, atol=1e-6)


def by_quadrature(x, y, scale):
    """P(y = 1) of each case given the others, for a Normal(0, scale) slope and no intercept."""
    slopes = np.linspace(-8, 8, 40_001)[:, None] * scale
    log_p = -np.logaddexp(0, -slopes * x * (2 * y - 1))
    others = log_p.sum(axis=1, keepdims=True) - log_p - (slopes / scale) ** 2 / 2
    return (special.softmax(others, axis=0) * special.expit(slopes * x)).sum(axis=0)


def slope_model(data):
    with pm.Model() as model:
        logit = pm.Normal("slope", 0, 3) * pm.Data("x", data["x"].values)
        pm.Bernoulli("y", logit_p=logit, observed=data["y"].values)
    return model


@pytest.fixture(scope="module")
def with_outlier():
    rng = np.random.default_rng(0)
    x = rng.normal(size=25)
    table = pd.DataFrame({"x": [*x, 9.0], "y": [*(1 * (rng.logistic(size=25) < 2 * x)), 0]})
    return table, bd.fit(table, "y", model=slope_model, seed=1)


def test_it_agrees_with_exact_leave_one_out_and_refits_an_outlier(with_outlier):
    table, fit = with_outlier
    costs = {"no": {0: 0, 1: 2}, "yes": {0: 1 + table.x.abs()[::-1], 1: 0}}
    result = bd.loo_risk(fit, costs)
    exact = by_quadrature(table.x.values, table.y.values, 3)
    assert result.method == "psis+refit"
    assert result.obs[result.refitted].values.tolist() == [25]
    np.testing.assert_allclose(result.probability.sel(state=1), exact, atol=0.01)
    says_yes = 2 * exact > (1 - exact) * (1 + table.x.abs())
    realised = np.where(says_yes, (1 - table.y) * (1 + table.x.abs()), 2 * table.y)
    assert result.risk == pytest.approx(realised.mean())


def test_a_fit_that_cannot_be_refitted_is_not_passed_as_sound(with_outlier):
    wrapped = bd.Fit.from_pymc(with_outlier[1].model, with_outlier[1].idata, states=[0, 1])
    with pytest.raises(ValueError, match=r"obs \[25\].*from_pymc"):
        bd.loo_risk(wrapped)
    with pytest.warns(UserWarning, match="not reliable"):
        assert not bd.loo_risk(wrapped, refit=False).reliable


def test_many_bad_cases_go_to_k_fold_for_every_model_compared():
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(40, 30))).add_prefix("x").assign(y=[0, 1] * 20)
    wide = bd.fit(noise, "y", model="logistic", seed=1)
    narrow = bd.fit(noise, "y", model="logistic", features=["x0"], seed=1)
    table = bd.compare({"wide": wide, "narrow": narrow})
    assert table.method.tolist() == ["kfold", "kfold"]
    # Nothing predicts this target, so no honest figure is much under log 2.
    assert table.training_risk["wide"] < 0.3 < np.log(2) < table.risk["wide"]


@pytest.mark.parametrize("degree", [3, 9])
def test_a_regression_agrees_with_the_hat_matrix(curve, degree):
    past = curve[0]
    q, _ = np.linalg.qr(np.vander(past.x, degree + 1))
    left_out = past.y - (past.y - q @ (q.T @ past.y)) / (1 - (q**2).sum(axis=1))
    fit = bd.fit(past, "y", model="regression", degree=degree, prior_scale=10, seed=1)
    for loss in ("squared", "absolute"):
        np.testing.assert_allclose(bd.loo_risk(fit, loss).prediction, left_out, atol=0.08)
    every = bd.loo_risk(fit, "squared", folds=30)
    assert every.method == "kfold"
    np.testing.assert_allclose(every.prediction, left_out, atol=0.05)


def test_a_generative_model_leaves_out_the_features_too():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": rng.normal(size=24) + [0, 1.5] * 12, "y": ["a", "b"] * 12})
    fit = bd.fit(table, "y", model="qda", seed=1)
    quick, every = bd.loo_risk(fit), bd.loo_risk(fit, folds=24)
    assert abs(quick.probability - every.probability).mean() < 0.006
    assert abs(quick.risk - every.risk) < 0.3 * (every.risk - every.training_risk)


def test_rows_without_a_label_are_counted_and_clusters_are_scored_by_density():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": rng.normal(size=120) + [0, 8] * 60, "y": ["a", "b"] * 60})
    result = bd.loo_risk(bd.fit(table.assign(y=table.y[:100]), "y", model="lda", seed=1))
    assert (result.cases, result.unlabelled) == (100, 20)
    fits = {k: bd.cluster(table[["x"]], k, seed=1) for k in (1, 2)}
    ranking = bd.compare(fits)
    assert ranking.index.tolist() == [2, 1]
    assert ranking.risk[2] == pytest.approx(np.log(2 * np.sqrt(2 * np.pi * np.e)), abs=0.2)
    with pytest.raises(ValueError, match="no target"):
        bd.loo_risk(fits[2], bd.zero_one_table([0, 1]))


@pytest.mark.parametrize(
    "index", [pd.Index([7] * 60), pd.MultiIndex.from_product([["u", "v"], range(30)])]
)
@pytest.mark.parametrize("model", ["logistic", "regression"])
def test_row_labels_may_repeat_or_be_tuples(loans, index, model):
    table = loans.to_pandas()[:60].assign(status=lambda t: t.status == "bad")[["age", "status"]]
    plain, odd = (bd.fit(t, "status", model=model, seed=1) for t in (table, table.set_axis(index)))
    assert bd.compare({"odd": odd, "again": odd}).risk["odd"] == bd.loo_risk(plain).risk
    assert bd.loo_risk(odd, "squared", folds=2).refitted.all()
    assert odd.predict().sizes["obs"] == 60


def test_bad_folds_are_refused(fit):
    with pytest.raises(ValueError, match="from 2 to 400"):
        bd.loo_risk(fit, folds=1)


def test_bad_cases_share_a_refit_unless_they_bear_on_each_other(monkeypatch):
    # Twelve cases have a level to themselves, and the next two share one.
    shops = [*map(str, range(12)), "pair", "pair", *["common", "usual"] * 743]
    table = pd.DataFrame({"shop": shops, "y": np.resize([1, 1, 0, 0], len(shops))})
    fit = bd.fit(table, "y", model="logistic", prior_scale=6, intercept_scale=0.1, seed=1)
    lacking, refit = [], fitting.refit

    def recording(fit, rows):
        lacking.append(set(table.index) - set(rows))
        return refit(fit, rows)

    monkeypatch.setattr(fitting, "refit", recording)
    result = bd.loo_risk(fit)
    assert result.method == "psis+refit"
    assert result.refitted[:14].sum() > 10
    assert len(lacking) < 5
    assert not any({12, 13} <= rows for rows in lacking)
    # Without its only case, a level is as likely to go either way.
    alone = result.probability.sel(state=1)[:12]
    np.testing.assert_allclose(alone[result.refitted[:12]], 0.5, atol=0.04)


def test_cases_that_are_each_a_little_related_are_not_all_left_out_at_once():
    rng = np.random.default_rng(0)
    logs = rng.normal(size=(20, 4000))
    assert _unrelated_batches(logs, 10) == [list(range(10)), list(range(10, 20))]
    # Each pair then has a correlation of 0.06, and four others explain 1.4% of a case.
    assert max(map(len, _unrelated_batches(logs + 0.25 * rng.normal(size=4000), 10))) <= 5
