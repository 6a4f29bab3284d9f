import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bayesdecide as bd
from bayesdecide.fit.base_rates import under_prior
from bayesdecide.fit.training import Training
from bayesdecide.predictive import StatePredictive

LOANS = bd.simulate_loans(300, seed=1)


@pytest.fixture(scope="module", params=["logistic", "additive", "naive"])
def fit(request):
    return bd.fit(LOANS, "status", model=request.param, features=["income", "housing"], seed=1)


def test_elkans_example():
    training = Training.select(pd.DataFrame({"y": ["no", "yes"]}), "y", None).with_states()
    scores = StatePredictive(layout=None, probabilities=lambda rows: np.array([[[0.7], [0.3]]]))
    moved = under_prior(scores, {"yes": 0.1, "no": 0.9}, training)
    assert moved.probabilities(slice(0, 1))[0, 1, 0] == pytest.approx(1 / 22)


def test_the_odds_move_with_the_base_rate(fit):
    old = fit.prior() if hasattr(fit, "prior") else LOANS.status.to_series().value_counts()
    old = old if isinstance(old, xr.DataArray) else old.rename_axis("state").to_xarray()
    for prior, bad in [("uniform", 0.5), ({"good": 0.9, "bad": 0.1}, 0.1), ({"bad": 0.1}, 0.1)]:
        expected = bd.bayes_rule({"bad": bad}, fit.predict() / old).posterior
        found = fit.predict(prior=prior)
        assert_allclose(found, expected.sel(state=found.state).transpose(*found.dims))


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
    with pytest.raises(ValueError, match="reject= cost"):
        fit.decide(new, bd.zero_one_table(fit.states), reject_unfamiliar=True)


@pytest.mark.parametrize("model", ["logistic", "additive"])
def test_other_models_count_the_rows_with_no_label(model):
    with pytest.raises(ValueError, match="7 rows have no label"):
        bd.fit(LOANS.assign(status=LOANS.status.where(LOANS.obs >= 7)), "status", model=model)
