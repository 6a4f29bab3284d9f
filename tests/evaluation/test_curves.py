import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.calibration import calibration_curve

import bayesdecide as bd

RNG = np.random.default_rng(0)
P = RNG.random(2000)
Y = np.where(RNG.random(2000) < P, "bad", "good")


def test_net_benefit_is_that_of_dcurves(public_data):
    table = pd.read_csv(public_data / "tables" / "df_binary.csv")
    curve = bd.net_benefit(table.cancer, {True: table.famhistory}, thresholds=[0.1, 0.2])
    assert curve.net_benefit.values == pytest.approx([0.0185185, 0.0016667], abs=1e-7)
    assert curve.treat_all.values == pytest.approx([0.0444444, -0.075], abs=1e-7)


def test_no_state_is_positive_by_accident(fit, applicants):
    with pytest.raises(ValueError, match=r"say which of \['bad', 'good'\]"):
        bd.net_benefit(fit, applicants)
    curve = bd.net_benefit(fit, applicants, state="bad")
    assert curve.net_benefit.sel(threshold=0) == (applicants.status == "bad").mean()


def test_calibration_agrees_with_scikit_learn_and_scipy():
    curve = bd.calibration(Y, {"bad": P}, ci_prob=0.9).sel(state="bad")
    observed, predicted = calibration_curve(Y == "bad", P, n_bins=10, strategy="quantile")
    np.testing.assert_allclose(curve.observed, observed)
    np.testing.assert_allclose(curve.predicted, predicted)
    wilson = stats.binomtest(round(200 * observed[0]), 200).proportion_ci(0.9, "wilson")
    assert curve.observed_ci[0].values == pytest.approx(wilson)


def test_equal_probabilities_share_a_bin():
    curve = bd.calibration(Y, {"bad": np.full(2000, 0.5)}).sel(state="bad")
    assert curve.cases.values.tolist() == [2000] + [0] * 9


def test_each_point_of_the_reject_curve_is_a_policy():
    curve = bd.reject_curve(Y, {"bad": P})
    for point in (curve.isel(reject_rate=at) for at in (0, 30, 90)):
        table = bd.zero_one_table(["bad", "good"], reject=point.reject_cost.item())
        decision = bd.decide({"bad": P}, table).decision.values
        kept = decision != "reject"
        assert point.reject_rate == pytest.approx(1 - kept.mean())
        assert point.error == pytest.approx((decision != Y)[kept].mean())
    # For uniform, calibrated probabilities the error is (1 - reject rate) / 4.
    np.testing.assert_allclose(curve.expected_error, (1 - curve.reject_rate) / 4, atol=0.015)


@pytest.mark.parametrize("order", [1, -1])
def test_the_cost_curve_meets_evaluate_at_the_bayes_threshold(fit, applicants, loss, order):
    loss = loss.drop_sel(action="reject")[::order, ::order]
    curve = bd.cost_curve(fit, applicants, loss, thresholds=[0, 1 / 6, 1])
    bad, result = (applicants.status == "bad").mean().item(), bd.evaluate(fit, applicants, loss)
    assert [curve.attrs[x] for x in ("target", "state", "action")] == ["status", "bad", "decline"]
    assert curve.bayes_threshold == pytest.approx(1 / 6)
    assert curve.risk.values == pytest.approx([1 - bad, result.risk.item(), 5 * bad])
    assert curve.risk_ci[1].values == pytest.approx(result.risk_ci.values)
    other = bd.cost_curve(fit, applicants, loss, state="good", thresholds=[5 / 6])
    assert other.bayes_threshold == pytest.approx(5 / 6)
    assert other.risk.item() == pytest.approx(result.risk.item())


def test_without_data_the_curves_leave_each_case_out(fit, loans):
    amounts = {"approve": {"good": 0, "bad": loans.amount[::-1] / 1500}, "decline": 1}
    curve = bd.cost_curve(fit, None, amounts)
    assert curve.bayes_risk == pytest.approx(bd.loo_risk(fit, amounts).risk.item())
    assert bd.to_frame(curve).index.name == "threshold"


def test_bad_input_names_its_cause(loss):
    with pytest.raises(ValueError, match="same labels"):
        bd.calibration(Y, {"Bad": P})
    with pytest.raises(ValueError, match="between 0 and 1"):
        bd.net_benefit(Y, {"bad": P}, thresholds=[1])
    with pytest.raises(ValueError, match="two actions"):
        bd.cost_curve(Y, {"bad": P}, loss.sel(action=["approve"]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_does_not_move_a_case_across_its_threshold(dtype, loss):
    tenths = np.arange(1, 10) / 10
    for said in ({"bad": tenths.astype(dtype)}, {"good": tenths[::-1].astype(dtype)}):
        y, options = ["good"] * 8 + ["bad"], {"state": "bad", "thresholds": tenths}
        treated = bd.net_benefit(y, said, **options).treated
        assert treated.values == pytest.approx(np.arange(9, 0, -1) / 9)
        risk = bd.cost_curve(y, said, loss, **options).risk
        assert risk.values == pytest.approx(np.array([7, 6, 5, 4, 3, 2, 1, 0, 5]) / 9)
        assert bd.reject_curve(y, said).cases.values.tolist() == [9, 8, 6, 4, 2]


def test_the_loss_names_a_state_that_never_occurred(loss):
    curve = bd.cost_curve(["bad", "bad"], {"bad": [0.1, 0.4]}, loss, thresholds=[0.2])
    assert curve.risk.item() == 5 / 2


@pytest.mark.parametrize(("state", "threshold"), [("bad", 0), ("good", 1)])
def test_a_forbidden_action_puts_the_threshold_at_certainty(state, threshold):
    loss = {"approve": {"good": 0, "bad": np.inf}, "decline": {"good": 1, "bad": 0}}
    assert bd.cost_curve(Y, {"bad": P}, loss, state=state).bayes_threshold == threshold


def test_costs_by_case_may_cover_rows_with_no_outcome(fit, applicants):
    table = applicants.to_dataframe().rename_axis("loan")
    table["status"] = table.status.where(table.index >= 810)
    table = table.to_xarray()
    loss = {"approve": {"good": 0, "bad": table.amount}, "decline": 900}
    curve = bd.cost_curve(fit, table, loss, state="bad", thresholds=[0, 1])
    lost = (table.amount * (table.status == "bad"))[10:].mean().item()
    assert curve.risk.values == pytest.approx([900, lost])


def test_unlabelled_probabilities_are_told_how_to_name_their_states():
    with pytest.raises(ValueError, match="one of two states is enough"):
        bd.calibration(Y, P)


def test_the_roc_curve_is_scikit_learns():
    rng = np.random.default_rng(1)
    p = rng.beta(1, 4, 300).round(2)
    y = pd.Series(np.where(rng.random(300) < p, "bad", "good"), name="status")
    curve = bd.roc_curve(y, {"good": 1 - p, "bad": p})
    false, true, cuts = metrics.roc_curve(y == "bad", p, drop_intermediate=False)
    at = np.searchsorted(-cuts, -curve.threshold.values) - 1  # theirs flag a tie too
    np.testing.assert_allclose(curve.false_positive_rate, false[at])
    np.testing.assert_allclose(curve.true_positive_rate, true[at])
    assert curve.auc == pytest.approx(metrics.roc_auc_score(y == "bad", p))
    assert (curve.attrs["target"], curve.attrs["state"]) == ("status", "bad")
    with pytest.raises(ValueError, match="both kinds"):
        bd.roc_curve(["good"] * 2, {"good": [0.9, 0.8], "bad": [0.1, 0.2]})


def test_approving_the_safest_first_gives_running_means():
    rng = np.random.default_rng(1)
    p, amount = np.sort(rng.beta(1, 4, 500)), rng.uniform(1, 9, 500)
    bad = rng.random(500) < p
    loss = {"decline": {False: amount, True: 0}, "approve": {False: 0, True: 3 * amount}}
    curve = bd.approval_curve(bad, {True: p}, loss)
    last = (500 * curve.approval_rate.values).round().astype(int) - 1
    np.testing.assert_allclose(curve.bad_rate, bad.cumsum()[last] / (last + 1))
    np.testing.assert_allclose(curve.expected_bad_rate, p.cumsum()[last] / (last + 1))
    earned = np.where(bad, -3 * amount, amount)
    np.testing.assert_allclose(curve.profit, earned.cumsum()[last] / 500, atol=1e-12)
    assert curve.profit_se[-1] == pytest.approx(earned.std(ddof=1) / np.sqrt(500))
    assert curve.bayes_approval_rate == pytest.approx(np.mean(p <= 0.25))


def test_an_unfamiliar_case_is_never_approved():
    fit = bd.fit(
        bd.simulate_loans(300, seed=1), "status", model="logistic", features=["housing"], seed=1
    )
    new = pd.DataFrame({"housing": ["own", "own", "own", "boat"], "status": "good"})
    loss = bd.loss_table({"approve": {"good": -4, "bad": 5}, "decline": 0}, reject=2)
    with pytest.warns(bd.UnfamiliarWarning):
        curve = bd.approval_curve(fit, new, loss, reject_unfamiliar=True)
    assert curve.approval_rate.values.tolist() == [0.75]
    assert curve.profit.item() == pytest.approx((3 * 4 - 2) / 4)
