import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from sklearn.metrics import log_loss

import bayesdecide as bd

both = pytest.mark.parametrize("model", ["logistic", "additive"])
TINY = pd.DataFrame(
    {
        "x": [1.0, 2, 3, 4],
        "housing": ["own", "rent", "own", "rent"],
        "y": ["no", "no", "yes", "yes"],
    }
)


@pytest.fixture(scope="module")
def loans():
    return bd.simulate_loans(800, seed=1).to_dataframe()


@pytest.fixture(scope="module", params=["logistic", "additive"])
def fit(loans, request):
    return bd.fit(loans, "status", model=request.param, seed=1)


def mean(probabilities):
    return probabilities.mean(("chain", "draw"))


@both
def test_predicts_the_rows_it_is_given(model):
    fit = bd.fit(TINY, "y", model=model, seed=1)
    new, whole = TINY.drop(columns="y"), fit.predict()
    assert whole.dims == ("chain", "draw", "obs", "state")
    for rows in ([0, 1], [2], [3, 2, 1, 0], []):
        xr.testing.assert_identical(fit.predict(new.iloc[rows]), whole.isel(obs=rows))
    reordered = new.assign(extra=[[1], "text", None, 2])[["extra", "housing", "x"]]
    for form in (
        reordered,
        pl.from_pandas(new),
        new.astype({"housing": "category"}),
        new.to_xarray(),
    ):
        xr.testing.assert_equal(fit.predict(form), whole)


def test_probabilities_follow_from_the_labelled_coefficients():
    fit = bd.fit(TINY, "y", model="logistic", seed=1)
    draws = fit.idata.posterior.to_dataset().sel(state="yes")
    effect = draws["coefficient"]
    assert list(effect["feature"].values) == ["x", "housing=own", "housing=rent"]
    standard = (4 - 2.5) / np.std([1, 2, 3, 4])
    odds = (
        draws["intercept"] + standard * effect.sel(feature="x") + effect.sel(feature="housing=rent")
    )
    assert_allclose(fit.predict().sel(obs=3, state="yes"), expit(odds))


@pytest.mark.parametrize(
    ("column", "value", "named"),
    [
        ("housing", "free", "'free'.* in 'housing'"),
        ("housing", None, "a missing value in 'housing'"),
        ("housing", " ", "a missing value in 'housing'"),
        ("income", np.nan, "a missing value in 'income'"),
    ],
)
def test_unseen_values_come_from_the_prior(fit, loans, column, value, named):
    cases = loans.iloc[[0, 0, 0]].assign(income=30_000.0).reset_index(drop=True)
    cases.loc[1:, column] = value
    with pytest.warns(bd.UnfamiliarWarning, match=named) as caught:
        result = fit.decide(cases, bd.zero_one_table(fit.states))
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert list(result.unfamiliar.values) == [False, True, True]
    with pytest.warns(bd.UnfamiliarWarning):
        odds, alone = (logit(fit.predict(c).sel(state="bad")) for c in (cases, cases.iloc[[2]]))
    spread = odds.std(("chain", "draw"))
    assert spread[1] > 1.1 * spread[0]
    assert_allclose(odds.sel(obs=1), alone.sel(obs=2))


def test_a_missing_value_seen_in_training_has_its_own_effect(fit, loans):
    result = fit.decide(loans, bd.zero_one_table(fit.states))
    assert not result.unfamiliar.any()
    effect = fit.idata.posterior["coefficient"].sel(
        feature="years_employed (missing)", state="good"
    )
    assert effect.mean() < 0


@pytest.mark.parametrize("labels", [("no", "yes"), (2, 1), (True, False), (1, "other")])
def test_states_keep_their_labels(labels):
    x = np.linspace(-2, 2, 40)
    table = pd.DataFrame({"x": x, "y": pd.Series([labels[int(v > 0)] for v in x])})
    fit = bd.fit(table, "y", seed=1)
    assert {(type(s), s) for s in fit.states} == {(type(s), s) for s in labels}
    assert mean(fit.predict()).sel(obs=39, state=labels[1]) > 0.9


@both
def test_no_state_or_level_is_a_baseline(model, loans):
    table = loans.assign(status=np.where(loans["age"] > 55, "old", loans["status"]))[:300]
    names = {"bad": "z", "good": "a", "old": "m"}
    renamed = table.replace({"status": names, "housing": {"family": "zz"}})[::-1]
    first = mean(bd.fit(table, "status", model=model, seed=1).predict())
    second = mean(bd.fit(renamed, "status", model=model, seed=2).predict())
    assert_allclose(second.sel(obs=first.obs, state=list(names.values())), first, atol=0.02)


def test_units_do_not_matter(fit, loans):
    other = loans.assign(income=loans["income"] * 1e-9, age=loans["age"] * 12 + 1e6)
    again = bd.fit(other, "status", model=fit.family.name, seed=1)
    assert_allclose(mean(again.predict()), mean(fit.predict()), atol=0.01)


def test_dates_are_numeric():
    days = np.arange(60)
    table = pd.DataFrame(
        {"when": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"), "y": days > 30}
    )
    dated = bd.fit(table, "y", model="logistic", seed=1).predict()
    counted = bd.fit(table.assign(when=days), "y", model="logistic", seed=1).predict()
    assert_allclose(mean(dated), mean(counted), atol=0.01)


def test_a_prior_scale_can_be_set_for_one_feature(loans):
    fit = bd.fit(loans, "status", model="logistic", prior_scale={"income": 1e-3}, seed=1)
    effect = fit.idata.posterior["coefficient"]
    assert effect.sel(feature="income").std() == pytest.approx(1e-3, rel=0.1)
    assert abs(effect.sel(feature="amount").mean()) > 0.1


@both
def test_awkward_columns_give_a_sound_fit(model):
    x = np.linspace(-1, 1, 60)
    table = pd.DataFrame({"x": x, "twin": x, "flat": 3.0, "void": np.nan, "y": x > 0})
    fit = bd.fit(table, "y", model=model, seed=1)
    assert ((mean(fit.predict()).sel(state=True) > 0.5) == (x > 0)).all()
    with pytest.warns(bd.UnfamiliarWarning, match="'flat'"):
        assert 0.8 < mean(fit.predict(table[-1:].assign(flat=1e12))).sel(state=True) < 1


def test_no_features_gives_the_base_rate():
    fit = bd.fit(pd.DataFrame({"y": np.arange(1000) % 10 // 4}), "y", seed=1)
    assert_allclose(mean(fit.predict())[0], [0.4, 0.4, 0.2], atol=0.005)


def test_integer_codes_match_however_they_are_typed():
    table = TINY.assign(housing=pd.Categorical([1, 2, 1, 2]))
    fit = bd.fit(table, "y", seed=1)
    for codes in ([1, 2, 1, 2], [1.0, 2.0, 1.0, 2.0], ["1", "2", "1", "2"]):
        xr.testing.assert_equal(fit.predict(TINY.assign(housing=codes)), fit.predict())


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t.assign(status="good"), {}, "only the states"),
        (lambda t: t.assign(id=[f"L{i}" for i in t.index]), {"features": "id"}, "'id'.*identifier"),
        (lambda t: t.assign(sum=[f"{i},50" for i in t.index]), {}, "'sum'.*convert"),
        (lambda t: t.assign(sum=["n/a", *map(str, t.index[1:])]), {}, "'sum'.*convert"),
        (lambda t: t, {"exclude": ["Age"]}, "'Age'.*exclude"),
        (lambda t: t.assign(status=t["status"].mask(t.index < 3)), {}, "3 rows have no label"),
        (lambda t: t.assign(status=t["income"] + 0.5), {}, "regression"),
        (lambda t: t.assign(age=t["age"].mask(t.index == 5, np.inf)), {}, "'age'.*obs=5"),
        (lambda t: t.drop(columns="status"), {}, "lacks.*'status'"),
        (lambda t: t[:0], {}, "no rows"),
        (lambda t: t.to_numpy(), {}, "Expected a table"),
        (lambda t: t, {"features": ["age", "status"]}, "also among the features"),
        (lambda t: t, {"model": "forest"}, "'logistic'"),
        (lambda t: t, {"degree": 2}, "no option.*'degree'"),
        (lambda t: t, {"prior_scale": {"Age": 1}}, "'Age'"),
        (lambda t: t, {"prior_scale": 0}, "positive"),
    ],
)
def test_bad_training_input(loans, change, options, message):
    with pytest.raises(ValueError, match=message):
        bd.fit(change(loans), "status", **options)


def test_bad_new_rows(fit, loans):
    with pytest.raises(ValueError, match=r"lacks \['age'\]"):
        fit.predict(loans.drop(columns="age"))
    with pytest.raises(ValueError, match=r"'age'.*obs=1 has 'old'"):
        fit.predict(loans[:2].assign(age=[30, "old"]))


def test_additive_learns_a_curve_a_spike_and_a_special_code():
    rng = np.random.default_rng(1)
    x = rng.choice([0, 999_999, np.nan], 8000, p=[0.1, 0.05, 0.85])
    x = np.where(np.isnan(x), rng.lognormal(size=8000), x)

    def truth(x):
        return np.select([x == 0, x == 999_999], [-2, 2], np.log(x + 1e-9) ** 2 / 2 - 1)

    fit = bd.fit(
        pd.DataFrame({"x": x, "y": rng.logistic(size=8000) < truth(x)}),
        "y",
        model="additive",
        seed=1,
    )
    grid = np.array([0, 0.2, 0.5, 1, 3, 8, 999_999])
    found = mean(fit.predict(pd.DataFrame({"x": grid}))).sel(state=True)
    assert_allclose(found, expit(truth(grid)), atol=0.06)


def test_additive_is_near_a_line_on_few_data_and_level_outside_them():
    rng = np.random.default_rng(2)
    x = rng.normal(size=40)
    fit = bd.fit(
        pd.DataFrame({"x": x, "y": rng.logistic(size=40) < 2 * x}), "y", model="additive", seed=1
    )
    grid = np.linspace(x.min(), x.max(), 30)
    odds = mean(logit(fit.predict(pd.DataFrame({"x": grid})).sel(state=True)))
    assert np.corrcoef(grid, odds)[0, 1] > 0.995
    beyond = mean(logit(fit.predict(pd.DataFrame({"x": [x.max(), x.max() + 1]})).sel(state=True)))
    assert_allclose(beyond[0], beyond[1])


@pytest.mark.parametrize("states", [2, 3])
def test_one_bad_level_among_many_is_not_shrunk_away(states):
    # Every other shop has 5 bad loans in 100, so a Normal prior would learn that shops are alike.
    usual = ["bad"] * 5 + ["good"] * 60 + ["good", "late"][states - 2 :][:1] * 35
    y = ["bad"] * 8 + ["good"] * 4 + usual * 40
    shop = np.repeat([f"s{at}" for at in range(41)], [12] + [100] * 40)
    fit = bd.fit(pd.DataFrame({"shop": shop, "y": y}), "y", model="additive", seed=1)
    found = mean(fit.predict(pd.DataFrame({"shop": ["s0", "s1"]}))).sel(state="bad")
    assert 0.45 < found[0] < 8 / 12
    assert found[1] == pytest.approx(0.05, abs=0.005)
    assert fit.diagnostics.sampler == "split_hmc"


def test_contributions_add_up_to_the_log_odds(fit, loans):
    reasons = fit.explain(loans).sel(state="bad")
    odds = mean(logit(fit.predict().sel(state="bad")))
    assert_allclose(reasons.baseline + reasons.contribution.sum("feature"), odds, atol=1e-8)
    assert_allclose(reasons.contribution.mean("obs"), 0, atol=1e-10)
    lower, upper = reasons.contribution_ci.transpose("ci_bound", ...)
    assert ((lower <= reasons.contribution) & (reasons.contribution <= upper)).all()


@pytest.mark.parametrize("model", ["logistic", "additive"])
@pytest.mark.parametrize("states", [2, 3])
@pytest.mark.parametrize(
    "values", [[0.3, -2.0, np.nan], [0.3, 2.5, -9.0, 12.0], ["a", "new", "b", "other"]]
)
@pytest.mark.filterwarnings("ignore::bayesdecide.UnfamiliarWarning")
def test_a_lone_features_reasons_are_its_centred_log_odds(model, states, values):
    x = np.random.default_rng(0).normal(size=60)
    column = np.where(x > 0, "a", "b") if "a" in values else x
    table = pd.DataFrame({"x": column, "y": np.arange(60) % states})
    fit = bd.fit(table, "y", model=model, seed=1)

    def odds(cases):
        logs = np.log(fit.predict(cases))
        return logs - (logs.sum("state") - logs) / (states - 1)

    for new in (pd.DataFrame({"x": values}), table[:3]):
        draws = odds(new) - odds(table).mean("obs")
        reasons = fit.explain(new, ci_prob=0.8).sel(feature="x")
        bounds = draws.quantile([0.1, 0.9], ("chain", "draw")).transpose(..., "quantile")
        assert_allclose(reasons.contribution, mean(draws), atol=1e-9)
        assert_allclose(reasons.contribution_ci, bounds, atol=1e-9)


def test_a_slope_has_the_interval_of_its_coefficient():
    fit = bd.fit(TINY, "y", model="logistic", seed=1)
    slope = fit.idata.posterior["coefficient"].sel(feature="x", state="yes")
    bounds = fit.explain(ci_prob=0.5).contribution_ci.sel(obs=3, feature="x", state="yes")
    assert_allclose(bounds, slope.quantile([0.25, 0.75]) * 1.5 / np.std([1, 2, 3, 4]))


@pytest.mark.parametrize(
    ("file", "options", "target", "model", "bound"),
    [
        ("german.data", {"sep": " ", "header": False}, "column_21", "logistic", 0.4824 * 1.03),
        ("german.data", {"sep": " ", "header": False}, "column_21", "additive", 0.4824 * 1.015),
        ("credit_data.csv", {}, "Status", "additive", 0.4235 * 1.015),
        (
            "UCI_Credit_Card.csv",
            {"index": "ID"},
            "default_payment_next_month",
            "additive",
            0.4338 * 1.015,
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::bayesdecide.UnfamiliarWarning")
def test_held_out_log_loss_is_near_scikit_learns_best(
    public_data, file, options, target, model, bound
):
    table = bd.read_table(public_data / "tables" / file, **options)
    held_out = np.arange(table.sizes["obs"]) % 4 == 3
    fit = bd.fit(table.isel(obs=~held_out), target, model=model, seed=1)
    result = fit.decide(table.isel(obs=held_out), bd.zero_one_table(fit.states))
    assert log_loss(table[target][held_out], result.probability) < bound


def test_adult_beats_boosting(public_data):
    options = {"header": None, "skipinitialspace": True, "na_values": "?", "comment": "|"}
    train, test = (
        pd.read_csv(public_data / "tables" / f"adult.{part}", **options).dropna()
        for part in ("data", "test")
    )
    fit = bd.fit(train, 14, model="additive", seed=1)
    result, truth = fit.decide(test, bd.zero_one_table(fit.states)), test[14].str.rstrip(".")
    assert log_loss(truth, result.probability) < 0.2847 * 1.015
    assert np.mean(result.decision.values != truth.to_numpy()) < 0.135


@both
def test_penguins_get_three_classes_and_reject(public_data, model):
    penguins = bd.read_table(public_data / "tables" / "penguins.csv")
    fit = bd.fit(penguins, "species", model=model, features=list(penguins)[2:6], seed=1)
    decision = fit.decide(penguins, bd.zero_one_table(fit.states, reject=0.1)).decision
    assert set(decision.values) == {"Adelie", "Chinstrap", "Gentoo", "reject"}
    assert (decision[penguins["body_mass_g"].isnull()] == "reject").all()
    assert ((decision == penguins["species"]) | (decision == "reject")).mean() > 0.99


def test_a_duration_is_not_taken_for_a_date():
    days = pd.to_timedelta(np.arange(40), "D")
    table = pd.DataFrame({"when": pd.Timestamp(2024, 1, 1) + days, "y": ["a", "b"] * 20})
    fit = bd.fit(table, "y", model="logistic", seed=1)
    with pytest.raises(ValueError, match="should hold dates"):
        fit.predict(table.assign(when=days))
