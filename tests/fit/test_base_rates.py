import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.special import logit

import bayesdecide as bd
from bayesdecide.fit.base_rates import log_shift, shifted
from bayesdecide.fit.training import Training
from bayesdecide.predictive import StatePredictive

LOANS = bd.simulate_loans(300, seed=1)


@pytest.fixture(scope="module", params=["logistic", "additive", "naive"])
def fit(request):
    return bd.fit(LOANS, "status", model=request.param, features=["income", "housing"], seed=1)


def test_elkans_example():
    scores = StatePredictive(layout=None, probabilities=lambda rows: np.array([[[0.7], [0.3]]]))
    training = Training(LOANS, "status", ["no", "yes"])
    moved = shifted(scores, log_shift(training, {"yes": 0.1}, lambda: np.full((2, 1), 0.5)))
    assert moved.probabilities(slice(0, 1))[0, 1, 0] == pytest.approx(1 / 22)


def test_the_odds_move_with_the_base_rate(fit):
    def odds(prior):
        found = fit.predict(prior=prior)
        return np.log(found.sel(state="bad") / found.sel(state="good"))

    share = float((LOANS.status == "bad").mean())
    for prior, bad in [("uniform", 0.5), ({"good": 0.9, "bad": 0.1}, 0.1), ({"bad": 0.1}, 0.1)]:
        shift = odds(prior) - odds(None)
        assert_allclose(shift.std("obs"), 0, atol=1e-9)
        assert shift.mean() == pytest.approx(logit(bad) - logit(share), abs=0.02)


@pytest.mark.parametrize("model", ["logistic", "additive"])
def test_a_known_base_rate_leaves_only_the_doubt_about_the_likelihood_ratio(model):
    counts = {("a", "bad"): 400, ("b", "bad"): 100, ("a", "good"): 1000, ("b", "good"): 4000}
    table = pd.DataFrame(np.repeat(list(counts), list(counts.values()), axis=0), columns=["x", "y"])
    fit, new = bd.fit(table, "y", model=model, seed=1), pd.DataFrame({"x": ["a", "b"]})
    found = fit.predict(new, prior="uniform")
    # The standard error of the log of a ratio of two proportions.
    expected = np.sqrt([1 / 400 + 1 / 1000, 1 / 100 + 1 / 4000] - np.array(1 / 500 + 1 / 5000))
    assert_allclose(logit(found.sel(state="bad")).std(("chain", "draw")), expected, rtol=0.07)
    assert_allclose(fit.predict(new.to_xarray().chunk(1), prior="uniform"), found)


def test_decide_takes_the_prior_too(fit):
    loss, prior = bd.zero_one_table(fit.states, reject=0.3), pd.Series({"good": 0.3, "bad": 0.7})
    expected = bd.decide(fit.predict(prior=prior), loss)
    xr.testing.assert_equal(fit.decide(None, loss, prior=prior).decision, expected.decision)


def test_a_state_may_be_ruled_out(fit):
    assert (fit.predict(prior={"bad": 0, "good": 1}).sel(state="good") == 1).all()
    assert_allclose(fit.predict(prior={"bad": 1, "good": 0}).sel(state="good"), 0)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ("flat", "'uniform'"),
        ([0.5, 0.5], "state: probability"),
        ({}, "state: probability"),
        ({"bad": "half"}, "'half'.*state: probability"),
        ({"Bad": 0.5, "good": 0.5}, "'Bad'.*'bad'"),
        ({"bad": 0.5, "good": 0.6}, "sum to 1"),
        ({"bad": np.nan}, "sum to 1"),
    ],
)
def test_a_bad_prior_is_named(fit, prior, message):
    with pytest.raises(ValueError, match=message):
        fit.predict(prior=prior)


def test_unfamiliar_cases_are_rejected_on_request(fit):
    new = pd.DataFrame({"income": 60_000, "housing": ["own", "boat"]})
    with pytest.warns(bd.UnfamiliarWarning):
        result = fit.decide(new, bd.zero_one_table(fit.states, reject=1), reject_unfamiliar=True)
    assert result.decision.values.tolist() == ["good", "reject"]
    with pytest.raises(ValueError, match="add one with reject="):
        fit.decide(new, bd.zero_one_table(fit.states), reject_unfamiliar=True)


@pytest.mark.parametrize("model", ["logistic", "additive"])
def test_other_models_count_the_rows_with_no_label(model):
    with pytest.raises(ValueError, match="7 rows have no label"):
        bd.fit(LOANS.assign(status=LOANS.status.where(LOANS.obs >= 7)), "status", model=model)


def own_model(data):
    with pm.Model() as model:
        log_odds = pm.Normal("a") + pm.Normal("b") * pm.Data("u", data["u"].values)
        pm.Bernoulli("y", logit_p=log_odds, observed=data["y"].values)
    return model


@pytest.mark.parametrize(
    "model", ["flexible", "additive", "logistic", "naive", "lda", "qda", own_model]
)
def test_a_shift_in_place_alters_nothing_that_is_kept(model):
    rng = np.random.default_rng(0)
    past = pd.DataFrame(rng.normal(size=(300, 2)), columns=["u", "v"])
    past["y"] = 1 * (rng.logistic(size=300) < 4 * past.u * past.v)
    fit, new = bd.fit(past, "y", model=model, draws=500, seed=1), past[:5].copy()
    assert model != "flexible" or fit.has_interactions
    posterior, plain = fit.posterior.copy(deep=True), fit.cases(new)
    for rows in (slice(0, 5), slice(2, 3)):
        before = plain.log_probabilities(rows).copy()
        for _ in range(2):
            after = shifted(plain, np.array([[0.0], [1.0]])).log_probabilities(rows)
            assert_allclose(np.diff(after, axis=1), np.diff(before, axis=1) + 1, atol=1e-9)
        np.testing.assert_array_equal(plain.log_probabilities(rows), before)
    xr.testing.assert_identical(fit.posterior, posterior)
    pd.testing.assert_frame_equal(new, past[:5])
