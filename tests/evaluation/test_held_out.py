from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special, stats
from sklearn import metrics

import bayesdecide as bd
from bayesdecide.evaluation.held_out import totals
from bayesdecide.evaluation.totals import Totals

SAMPLES = ("chain", "draw")


def realised(fit, cases, loss):
    """Each case's cost, looked up one at a time."""
    decisions = fit.decide(cases, loss).decision
    loss = loss.mean([dim for dim in SAMPLES if dim in loss.dims])
    if "obs" in loss.dims:
        loss = loss.sel(obs=cases.obs)
        return loss.sel(action=decisions, state=cases.status, obs=cases.obs).values
    return loss.sel(action=decisions, state=cases.status).values


def test_every_figure_agrees_with_one_made_by_hand(fit, applicants, loss):
    result = bd.evaluate(fit, applicants, loss)
    costs, y = realised(fit, applicants, loss), applicants.status.values
    assert (result.risk, result.se) == pytest.approx((costs.mean(), stats.sem(costs)))
    constants = loss.sel(state=applicants.status)
    assert result.baseline_action == constants.mean("obs").idxmin()
    saved = constants.sel(action=result.baseline_action).values - costs
    assert (result.savings, result.savings_se) == pytest.approx((saved.mean(), stats.sem(saved)))
    p = fit.predict(applicants).mean(SAMPLES).sel(state=["bad", "good"])
    assert result.log_loss == pytest.approx(metrics.log_loss(y, p))
    assert result.brier == pytest.approx(metrics.brier_score_loss(y == "good", p[:, 1]))
    assert result.error == pytest.approx(metrics.zero_one_loss(y, p.idxmax("state")))
    decisions = fit.decide(applicants, loss).decision.values
    assert result.reject_rate == (decisions == "reject").mean() > 0
    expected = pd.crosstab(decisions, y)
    found = result.confusion.to_pandas().loc[expected.index, expected.columns]
    np.testing.assert_array_equal(found, expected)
    assert bd.to_frame(result)["confusion_approve_bad"].item() == expected.loc["approve", "bad"]


def test_functions_stand_in_for_tables(fit, applicants):
    plain = bd.evaluate(fit, applicants)
    assert plain.risk == plain.log_loss
    assert bd.evaluate(fit, applicants, "brier").risk == plain.brier
    assert bd.evaluate(fit, applicants, bd.losses.zero_one).risk == plain.error
    own = bd.evaluate(fit, applicants, lambda y, said: (y != said) * np.where(y == "bad", 5, 1))
    table = {"good": {"good": 0, "bad": 5}, "bad": {"good": 1, "bad": 0}}
    assert own.risk == bd.evaluate(fit, applicants, table).risk


def hard_loss(fit, cases):
    """Costs by case in reversed order, one that is forbidden, and one tied to the posterior."""
    amount = cases.amount[::-1] / 5000
    slope = fit.idata.posterior["coefficient"].isel(feature=0, state=0, drop=True)
    return bd.loss_table(
        {
            "approve": {"good": 0, "bad": 4 * amount.where(amount < 3, np.inf)},
            "decline": {"good": np.exp(5 * (slope - slope.mean())), "bad": 0},
            "gift": {"good": -9, "bad": np.inf},
        },
        reject=0.9,
    )


def test_costs_by_case_uncertain_and_infinite(fit, applicants):
    loss = hard_loss(fit, applicants)
    result = bd.evaluate(fit, applicants, loss)
    assert result.risk == pytest.approx(realised(fit, applicants, loss).mean())
    assert result.confusion.sel(action="gift").sum() == 0
    declined = result.confusion.sel(action="decline", state="good") / 300
    spread = loss.sel(action="decline", state="good", obs=800).std()
    assert result.cost_sd == pytest.approx((declined * spread).item())
    assert np.isfinite(result.savings_se)


def test_the_totals_of_parts_add_up_to_the_whole(fit, applicants):
    cases = applicants.assign(status=applicants.status.where(applicants.obs >= 810))
    parts = [cases.isel(obs=rows) for rows in (slice(10), slice(10, 11), slice(11, None))]
    total = sum(
        (totals(fit, part, fit.policy(part, hard_loss(fit, part))) for part in parts), Totals()
    )
    whole = bd.evaluate(fit, cases, hard_loss(fit, cases))
    assert (whole.cases, whole.unlabelled) == (290, 10)
    xr.testing.assert_allclose(total.finish(), whole)


@pytest.mark.filterwarnings("ignore::bayesdecide.core.errors.UnfamiliarWarning")
def test_log_loss_is_exact_where_the_probability_rounds_to_zero(fit, applicants):
    # With no known range the line goes on as it is, so the logits have a closed form.
    columns = [replace(column, extent=None) for column in fit.family.columns]
    fit = replace(fit, family=replace(fit.family, columns=columns))
    case = applicants.isel(obs=[0]).assign(income=("obs", [1e8]), status=("obs", ["bad"]))
    posterior, income = fit.idata.posterior, fit.data.income.values
    slope = posterior["coefficient"].sel(feature="income").values.ravel()
    ordinary = fit.predict(case.assign(income=("obs", [0.0]))).sel(state="good").values.ravel()
    logits = special.logit(ordinary) + slope * 1e8 / income.std()
    expected = np.log(4000) - special.logsumexp(-np.logaddexp(0, logits))
    assert expected > 800
    assert bd.evaluate(fit, case).log_loss == pytest.approx(expected)


def test_a_regression_is_charged_for_its_bayes_estimate(curve):
    past, new = curve[0], curve[1][:200]
    fit = bd.fit(past, "y", model="regression", degree=3, seed=1)
    draws, means = fit.predict(new), fit.predict(new, noise=False)
    high = draws.quantile(0.9, SAMPLES)
    result = bd.evaluate(fit, new, partial(bd.losses.pinball, quantile=0.9))
    assert result.risk == pytest.approx(metrics.mean_pinball_loss(new.y, high, alpha=0.9), rel=0.02)
    assert result.mse == pytest.approx(metrics.mean_squared_error(new.y, means.mean(SAMPLES)))
    density = stats.norm.pdf(new.y.values, means, fit.idata.posterior["sigma"].values[..., None])
    assert result.log_loss == pytest.approx(-np.log(density.mean((0, 1))).mean())
    own = bd.evaluate(fit, new[:20], lambda y, f: (y - f) ** 2)
    assert own.risk == pytest.approx(own.mse.item(), rel=0.01)
    assert own.baseline_action == pytest.approx(past.y.mean(), abs=1e-6)
    with pytest.raises(ValueError, match="a function loss"):
        bd.evaluate(fit, new, bd.zero_one_table([0, 1]))


def test_bad_input_names_its_cause(fit, applicants, loss):
    shouted = applicants.assign(status=applicants.status.str.upper())
    by_position = bd.loss_table({"a": {"good": 0, "bad": pd.Series(np.ones(300))}})
    for arguments, message in [
        ((fit, shouted, loss), "'status' holds .*'BAD'.*'bad'"),
        ((fit, applicants.drop_vars("status"), loss), r"lacks \['status'\], needed as the target"),
        ((fit, applicants, loss.assign_coords(state=["good", "Bad"])), "'Bad'.*'bad'"),
        ((fit, applicants, by_position), "'obs' labels .* differ"),
        ((fit, applicants.isel(obs=[]), loss), "no case to score"),
        ((bd.fit_coin(3, 5), applicants), "coin"),
        ((fit.idata, applicants), "Expected a Fit"),
    ]:
        with pytest.raises(ValueError, match=message):
            bd.evaluate(*arguments)
