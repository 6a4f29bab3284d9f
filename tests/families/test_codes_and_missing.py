import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import bayesdecide as bd

LOSS = {"approve": {"good": 0, "bad": 5}, "decline": {"good": 1, "bad": 0}}


def loans(count=8000, seed=0):
    """The codes 5 and 98 have the log odds 1 and -3. Missing in training means a safe case."""
    rng = np.random.default_rng(seed)
    arrears = rng.choice([0, 1, 2, 3, 4, 6, 7, 8, 5, 98], count).astype(float)
    bureau, home = rng.lognormal(size=count), rng.choice(["own", "rent", "rent"], count)
    odds = np.select([arrears == 5, arrears == 98], [1, -3], -2 + 0.2 * arrears)
    blank, unknown = rng.random((2, count)) < 0.2
    odds += np.where(blank, -2, 0.2 * bureau.clip(max=6)) + np.where(unknown, -1, home == "rent")
    table = pd.DataFrame({"arrears": arrears, "bureau": bureau, "home": home})
    table["bureau"], table["home"] = table.bureau.mask(blank), table.home.mask(unknown)
    return table.assign(y=np.where(rng.random(count) < expit(odds), "bad", "good"))


PAST = loans()
OPTIONS = {
    "special": {"arrears": [98, 5, 96]},
    "monotone": {"arrears": "bad"},
    "neutral_gaps": ["bureau", "home"],
}


@pytest.fixture(scope="module", params=["logistic", "additive", "flexible"])
def fit(request):
    return bd.fit(PAST, "y", model=request.param, seed=1, **OPTIONS)


def log_odds(fit, cases):
    return logit(fit.predict(cases).sel(state="bad").values.reshape(-1, len(cases)))


def test_codes_have_their_own_effects_and_leave_the_curve_alone(fit):
    cases = pd.DataFrame({"arrears": [0, 4, 4.999, 6, 8, 5, 98], "bureau": 1.0, "home": "own"})
    odds = log_odds(fit, cases)
    rises = odds[:, 1:] - odds[:, :1]
    assert (abs(rises.mean(axis=0) - [0.8, 1, 1.2, 1.6, 3, -1]) < 3 * rises.std(axis=0)).all()
    assert rises.std(axis=0).max() < 0.25
    assert not fit.decide(cases, LOSS).unfamiliar.any()


def test_a_code_that_training_lacked_is_unfamiliar_and_uncertain(fit):
    cases = pd.DataFrame({"arrears": [96, 98], "bureau": 1.0, "home": "own"})
    with pytest.warns(bd.UnfamiliarWarning):
        assert fit.decide(cases, LOSS).unfamiliar.values.tolist() == [True, False]
    with pytest.warns(bd.UnfamiliarWarning):
        unseen, seen = log_odds(fit, cases).std(axis=0)
    assert unseen > 3 * seen


@pytest.mark.parametrize("name", ["bureau", "home"])
def test_a_missing_value_scores_as_the_average_known_value_in_every_draw(fit, name):
    case = PAST.dropna().iloc[[0]]
    known = PAST[name].dropna().values
    cases = case.iloc[[0] * len(known)].reset_index(drop=True).assign(**{name: known})
    blank = case.assign(**{name: np.nan})
    average = log_odds(fit, cases).mean(axis=1)
    np.testing.assert_allclose(log_odds(fit, blank)[:, 0], average, atol=1e-8)


def test_a_neutral_missing_value_need_not_occur_in_training():
    past = PAST.dropna()
    fit = bd.fit(past, "y", model="additive", seed=1, **OPTIONS)
    blank = past.head(50).assign(bureau=np.nan, home=None)
    assert not fit.decide(blank, LOSS).unfamiliar.any()
    assert abs(fit.explain(blank).contribution.sel(feature=["bureau", "home"])).max() < 1e-9


def test_points_sql_explain_and_a_saved_fit_all_agree(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded, new = bd.load(tmp_path / "fit.nc"), loans(300, seed=1).drop(columns="y")
    odds = log_odds(fit, new)
    np.testing.assert_allclose(log_odds(loaded, new), odds)
    parts = loaded.explain(new).sel(state="bad")
    np.testing.assert_allclose(parts.baseline + parts.contribution.sum("feature"), odds.mean(0))
    card = loaded.points("bad", base=0, odds=1, double=np.log(2))
    np.testing.assert_allclose(card.score(new), -odds.mean(axis=0), atol=0.01)
    np.testing.assert_allclose(duckdb.sql(card.sql("new")).df()["score"], card.score(new))
    assert {5, 96, 98} == set(card.table.query("feature == 'arrears' and kind == 'exact'").value)
    assert repr(loaded) == repr(fit)
    assert "special [5, 96, 98] in 'arrears'" in repr(fit)


def test_a_code_is_not_the_best_value_that_reasons_measure_against(fit):
    case = pd.DataFrame({"arrears": [0], "bureau": 5.0, "home": "rent"})
    assert "arrears" not in fit.reasons(case, "bad").feature.values


def test_leaving_out_scores_missing_values_as_the_policy_does():
    fit = bd.fit(PAST, "y", model="logistic", seed=1, **OPTIONS)
    found, held_out = bd.loo_risk(fit), bd.evaluate(fit, loans(6000, seed=2))
    assert found.method == "psis"
    assert abs(found.risk - held_out.risk) < 3 * found.se


def test_codes_beside_one_value_are_levels():
    past = PAST.assign(arrears=PAST.arrears.where(PAST.arrears == 98, 0))
    fit = bd.fit(past, "y", model="logistic", special={"arrears": 98}, seed=1)
    assert "arrears=98.0" in fit.posterior["feature"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"special": {"home": [1]}}, "holds labels"),
        ({"special": {"arrears": ["98"]}}, "give numbers"),
        ({"special": {"arrears": [np.nan]}}, "give numbers"),
        ({"special": [98]}, "give a dict"),
        ({"neutral_gaps": "income"}, "neutral_gaps names.*'income'"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        bd.fit(PAST.head(100), "y", **options)
