import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesdecide as bd

TWO = {"approve": {"good": 0, "bad": 1}, "decline": {"good": 1, "bad": 0}}
LENDER = {"approve": TWO["approve"], "reject": TWO["decline"]}
EVEN = {"bad": [0.5, 0.5]}


def by_hand(row):
    labels = {"action": ["approve", "reject"], "state": ["good", "bad"]}
    return xr.DataArray([[0, 1], row], labels)


@pytest.mark.parametrize(
    ("loss", "winner"),
    [
        (LENDER, "approve"),
        (by_hand([1, 0]), "approve"),
        (by_hand([1, 0]).expand_dims(obs=2).chunk(obs=1), "approve"),
        (by_hand([0.5, 0.5]), "reject"),
        (by_hand([0.5, 0.5]).expand_dims(obs=2).chunk(obs=1), "reject"),
        (bd.loss_table(TWO | {"reject": np.full(2, 0.5)}), "reject"),
        (bd.loss_table(LENDER, abstain="reject"), "reject"),
        (3 * bd.loss_table(TWO, reject={"good": 0.25, "bad": 0.75}) + 1, "reject"),
        (
            bd.loss_table(TWO, reject=0.5) + xr.DataArray([1, 2], {"state": ["good", "bad"]}),
            "reject",
        ),
        (bd.loss_table(LENDER | {"refer": 0.5}, abstain="refer"), "refer"),
        (bd.loss_table(LENDER | {"refer": 0.5}), "approve"),
    ],
)
def test_only_a_declared_action_wins_ties(loss, winner):
    result = bd.decide(EVEN, loss).compute()
    assert (result.decision == winner).all()
    assert (bd.allocate(result, {"approve": 5}).decision == winner).all()
    assert bd.evaluate(["good", "bad"], EVEN, loss).reject_rate == (winner != "approve")
    assert "abstain" not in bd.to_frame(result)


def test_draws_of_a_refusal_win_no_tie():
    assert bd.choose({"approve": [0.0, 2.0], "reject": [2.0, 0.0]}).decision == "approve"
    assert bd.choose({"approve": [0.0, 2.0], "reject": 1.0}).decision == "reject"


def test_a_threshold_divides_approving_from_refusing():
    for loss in (LENDER, {"approve": {"good": -1, "bad": 1}, "reject": 0}):
        curve = bd.cost_curve(["good", "bad"], EVEN, loss, state="bad")
        assert (curve.attrs["action"], curve.bayes_threshold) == ("reject", 0.5)
    with pytest.raises(ValueError, match="abstain="):
        bd.cost_curve(["good", "bad"], EVEN, LENDER | {"refer": 0.4})


@pytest.fixture(scope="module")
def fit():
    return bd.fit(bd.simulate_loans(300, seed=1), "status", model="naive", seed=1)


@pytest.mark.filterwarnings("ignore::bayesdecide.core.errors.UnfamiliarWarning")
def test_unfamiliar_cases_are_never_refused_by_a_guess(fit):
    odd = bd.simulate_loans(4, seed=2).to_dataframe().assign(housing="boat")
    options = {"actions": ["approve", "reject"], "reject_unfamiliar": True}

    def refusing(y, action):
        return 1.0 * ((action == "approve") == (y == "bad"))

    def referring(y, action, amount):
        return amount * np.where(action == "reject", 9, y == "bad")

    with pytest.raises(ValueError, match="abstain="):
        fit.decide(odd, LENDER | {"refer": 0.4}, reject_unfamiliar=True)
    with pytest.raises(ValueError, match="abstain="):
        fit.decide(odd, refusing, **options)
    assert (fit.decide(odd, referring, **options).decision == "reject").all()
    chunked = xr.Dataset.from_dataframe(odd).chunk(obs=2)
    assert (fit.decide(chunked, referring, **options).decision == "reject").all()
    declared = bd.loss_table(LENDER, abstain="reject").action
    assert (fit.decide(odd, refusing, **options | {"actions": declared}).decision == "reject").all()


def test_a_refusal_on_a_numeric_outcome_is_an_ordinary_action():
    past = pd.DataFrame({"y": np.random.default_rng(0).normal(size=50)})
    fit = bd.fit(past, "y", model="regression", seed=1)
    for slope, winner in [(1, "take"), (0, "reject")]:
        result = fit.decide(past[:1], lambda y, _, b=slope: b * y, actions=["take", "reject"])
        assert result.decision == winner
