"""Probabilities from other models."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import bayesdecide as bd


@pytest.fixture(scope="module")
def peer(loans, applicants):
    """A scikit-learn model's probabilities of the applicants, with its classes."""
    past, new = (x.to_pandas()[["income", "amount"]] / 1e4 for x in (loans, applicants))
    model = LogisticRegression().fit(past, loans.status.values)
    return pd.DataFrame(model.predict_proba(new), new.index, model.classes_)


def test_a_fits_own_probabilities_score_as_the_fit_does_in_every_form(fit, applicants):
    y = applicants.status.where(applicants.obs >= 810)
    costs = {"approve": {"good": 0, "bad": applicants.amount[::-1] / 1000}, "decline": 0.9}
    draws = fit.predict(applicants)
    mean = draws.mean(("chain", "draw"))
    for loss in (costs, None, "zero_one"):
        expected = bd.evaluate(fit, applicants.assign(status=y), loss)
        assert expected.unlabelled == 10
        for given, states in [
            (draws, None),
            (draws.chunk(obs=111), None),
            (fit.cases(applicants), None),
            (mean.to_pandas()[::-1], None),
            ({"bad": mean.sel(state="bad", drop=True)}, None),
            (draws.sel(state="bad"), None),
            (mean.values, fit.states),
        ]:
            xr.testing.assert_allclose(bd.evaluate(y, given, loss, states=states), expected)


def test_the_scores_are_those_of_scikit_learn(peer, applicants, loss):
    y = applicants.status.values
    result = bd.evaluate(y, peer.values, loss, states=peer.columns)
    assert result.log_loss == pytest.approx(metrics.log_loss(y, peer))
    assert result.error == pytest.approx(metrics.zero_one_loss(y, peer.idxmax(axis=1)))
    assert bd.evaluate(y, {"bad": 0.5}).risk == pytest.approx(np.log(2))


def test_single_precision_keeps_the_tie_of_decide():
    loss = bd.zero_one_table(["a", "b"], reject=0.01)
    assert bd.evaluate(["a"], np.float32([[0.99, 0.01]]), loss, states=["a", "b"]).reject_rate == 1


def test_compare_pairs_them_with_fits_by_label(fit, peer, applicants, loss):
    table = bd.compare({"ours": fit, "peer": peer[::-1]}, loss, data=applicants)
    ours, theirs = (
        loss.sel(action=decided.decision, state=applicants.status).values
        for decided in (fit.decide(applicants, loss), bd.decide(peer, loss))
    )
    assert table.risk.to_dict() == pytest.approx({"ours": ours.mean(), "peer": theirs.mean()})
    assert table.difference_se.max() == pytest.approx(stats.sem(theirs - ours))
    models = {"array": peer.values, "one": {"good": peer["good"]}}
    alone = bd.compare(models, loss, data=applicants, target="status", states=peer.columns)
    assert alone.risk.tolist() == pytest.approx([theirs.mean()] * 2)


def test_a_loss_function_reads_the_columns_of_the_data(peer, applicants):
    def lost(status, action, amount):
        return np.where(action == "approve", (status == "bad") * amount, 900)

    options = {"data": applicants, "target": "status", "actions": ["approve", "decline"]}
    approves = (peer["bad"] * applicants.amount.values < 900).values
    paid = np.where(approves, (applicants.status == "bad") * applicants.amount, 900)
    assert bd.compare({1: peer[::-1]}, lost, **options).risk[1] == pytest.approx(paid.mean())


def test_bad_input_names_its_cause(fit, peer, applicants, loss):
    y = applicants.status
    by_action = fit.predict(applicants).expand_dims(action=loss.action.values)
    for call, message in [
        (lambda: bd.compare({"ours": fit, "peer": peer}, loss), "win unfairly"),
        (lambda: bd.compare({"peer": peer}, loss, data=applicants), "target="),
        (lambda: bd.compare({1: fit, 2: peer.reset_index(drop=True)}, data=applicants), "differ"),
        (lambda: bd.evaluate(y, peer.values, loss), "states="),
        (lambda: bd.evaluate(y, peer, loss, prior="uniform"), "need a fit"),
        (lambda: bd.calibration(y, peer, reject_unfamiliar=True), "need a fit"),
        (lambda: bd.evaluate(y, by_action, loss), "another action"),
        (lambda: bd.evaluate(y, 2 * peer, loss), "sum to 1"),
        (lambda: bd.evaluate(y.str.upper(), peer), "same labels"),
        (lambda: bd.evaluate(["bad"], {"bad": [0.5]}), "both states"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("actions", [["flat", "bet"], ["bet", "flat"]])
def test_of_baselines_that_tie_the_first_listed_wins_in_any_order_of_the_cases(actions):
    costs = {"flat": 0.3, "bet": {"x": 0.1, "y": 0.7}}  # both cost 0.3 where a third are y
    loss, rng = {action: costs[action] for action in actions}, np.random.default_rng(1)
    for _ in range(10):
        y = rng.permutation(["x", "x", "y"] * 50)
        assert bd.evaluate(y, {"x": rng.random(150)}, loss).baseline_action == actions[0]
