"""What changes a decision changes its evaluation alike: priors, abstaining, draws of costs."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special, stats
from sklearn import metrics

import bayesdecide as bd
from bayesdecide.evaluation.moments import SamplingDesign

pytestmark = pytest.mark.filterwarnings("ignore::bayesdecide.core.errors.UnfamiliarWarning")

COSTS = {"approve": {"good": 0, "bad": 10}, "decline": {"good": 1, "bad": 0}}
PRIOR = {"bad": 0.05}


def simulated(bad, seed):
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(1.5 * bad), rng.normal(size=len(bad))
    return pd.DataFrame({"x": x, "noise": noise, "y": np.where(bad, "bad", "good")})


@pytest.fixture(scope="module")
def population():
    return simulated(np.arange(60_000) % 20 == 0, 1)


@pytest.fixture(scope="module", params=["logistic", "lda"])
def undersampled(request):
    return bd.fit(simulated(np.arange(3000) % 2 == 0, 2), "y", model=request.param, seed=1)


def stratified_error(values, outcome):
    bad, good = (stats.sem(values[outcome == state]) for state in ("bad", "good"))
    return np.hypot(0.05 * bad, 0.95 * good)


def test_leaving_out_under_a_prior_estimates_the_population_cost(undersampled):
    result = bd.loo_risk(undersampled, COSTS, prior=PRIOR)
    cut = 0.75 + special.logit(1 / 11) / 1.5 - special.logit(0.05) / 1.5
    least = 0.05 * 10 * stats.norm.cdf(cut - 1.5) + 0.95 * stats.norm.sf(cut)
    assert abs(result.risk - least) < 2.5 * result.se < 0.05
    assert (result.baseline_action, result.baseline_risk) == ("approve", pytest.approx(0.5))
    assert result.confusion.sum("action").values.tolist() == [1500, 1500]
    weights = np.where(result.outcome == "bad", 0.1, 1.9)
    assert result.log_loss == pytest.approx(
        metrics.log_loss(result.outcome, result.probability, sample_weight=weights)
    )
    assert result.se == pytest.approx(stratified_error(result.loss, result.outcome))
    assert result.training_risk == pytest.approx(result.risk.item(), abs=0.01)
    # The weights that leave a case out are those of the likelihood that was fitted.
    np.testing.assert_allclose(result.pareto_k, bd.loo_risk(undersampled).pareto_k)
    folded = bd.loo_risk(undersampled, COSTS, prior=PRIOR, folds=2)
    assert abs(folded.risk - least) < 2.5 * folded.se


@pytest.mark.parametrize("undersampled", ["logistic"], indirect=True)
def test_curves_under_a_prior_are_those_of_the_population(undersampled, population):
    said = population.y, {"bad": special.expit(special.logit(0.05) + 1.5 * (population.x - 0.75))}
    own, cuts = (undersampled, None), {"thresholds": [0, 0.05, 0.1, 0.3]}
    cost = bd.cost_curve(*own, COSTS, prior=PRIOR, thresholds=[0, 1 / 11, 0.3])
    truth = bd.cost_curve(*said, COSTS, thresholds=cost.threshold).risk
    assert (abs(cost.risk - truth) < 3 * cost.risk_se + 1e-12).all()
    whole = bd.loo_risk(undersampled, COSTS, prior=PRIOR)
    assert [cost.risk[1], cost.risk_se[1]] == pytest.approx([whole.risk.item(), whole.se.item()])
    assert cost.bayes_risk == pytest.approx(whole.risk.item())
    benefit = bd.net_benefit(*own, state="bad", prior=PRIOR, **cuts)
    truth = bd.net_benefit(*said, **cuts)
    assert (abs(benefit.net_benefit - truth.net_benefit) < 3 * benefit.net_benefit_se + 1e-12).all()
    np.testing.assert_allclose(benefit.treat_all, truth.treat_all, atol=1e-12)
    np.testing.assert_allclose(benefit.treated, truth.treated, atol=0.03)
    errors, truth = bd.reject_curve(*own, prior=PRIOR), bd.reject_curve(*said)
    expected = np.interp(errors.reject_rate, truth.reject_rate, truth.error)
    np.testing.assert_allclose(errors.error, expected, atol=0.005)
    assert errors.error[0] == pytest.approx(whole.error.item())
    bins = bd.calibration(*own, prior=PRIOR, ci_prob=0.999).sel(state="bad")
    lower, upper = bins.observed_ci.values.T
    assert ((lower < bins.predicted) & (bins.predicted < upper)).all()
    assert (upper - lower)[4] < 0.05
    assert bins.cases.values.tolist() == [300] * 10


@pytest.mark.parametrize("undersampled", ["logistic"], indirect=True)
def test_compare_weights_its_differences(undersampled):
    blind = bd.fit(undersampled.data, "y", model="logistic", features=["noise"], seed=1)
    table = bd.compare({"blind": blind, "full": undersampled}, COSTS, prior=PRIOR)
    worse, better = (bd.loo_risk(x, COSTS, prior=PRIOR) for x in (blind, undersampled))
    gap = bd.empirical_risk(worse.loss - better.loss, weights=better.weight)
    assert table.risk["blind"] == pytest.approx(0.5)
    assert table.difference["blind"] == pytest.approx(gap.risk.item())
    assert table.difference_se["blind"] == pytest.approx(
        stratified_error(worse.loss - better.loss, better.outcome)
    )


def test_weighted_moments_add_up_over_parts():
    rng = np.random.default_rng(0)
    x, w = 1e6 + rng.normal(size=50), np.r_[np.zeros(5), rng.gamma(1, size=45)]
    x[0] = np.inf
    parts = [
        SamplingDesign(w[rows]).mean(x[rows], skew=True)
        for rows in np.split(np.arange(50), [5, 6, 30])
    ]
    total, mean = sum(parts[1:], parts[0]), np.average(x[5:], weights=w[5:])
    assert total.value == pytest.approx(mean, rel=1e-14)
    assert total.se == pytest.approx(
        np.linalg.norm(w[5:] * (x[5:] - mean)) * (45 / 44) ** 0.5 / w.sum()
    )
    assert total.strata[None].cubes[3] == pytest.approx(np.sum((w[5:] * (x[5:] - mean)) ** 3))


@pytest.fixture(scope="module")
def odd(applicants):
    return applicants.assign(housing=applicants.housing.where(applicants.obs >= 830, "boat"))


REFER = bd.loss_table(COSTS | {"refer": 0.8}, abstain="refer")


@pytest.mark.parametrize("options", [{"prior": PRIOR}, {"reject_unfamiliar": True}], ids=str)
def test_held_out_cases_get_the_decisions_of_decide(fit, odd, options):
    result, decided = bd.evaluate(fit, odd, REFER, **options), fit.decide(odd, REFER, **options)
    paid = REFER.sel(action=decided.decision, state=odd.status)
    assert result.risk == pytest.approx(paid.mean().item())
    assert result.reject_rate == (decided.decision == "refer").mean() > 0
    assert result.risk != bd.evaluate(fit, odd, REFER).risk
    xr.testing.assert_allclose(bd.evaluate(fit, odd.chunk(obs=77), REFER, **options), result)
    assert bd.compare({1: fit}, REFER, data=odd, **options).risk[1] == result.risk
    curve = bd.cost_curve(fit, odd, REFER, **options)
    assert curve.bayes_risk == pytest.approx(result.risk.item())


def test_curves_set_unfamiliar_cases_aside(fit, odd):
    rest, option = odd.isel(obs=slice(30, None)), {"reject_unfamiliar": True}
    assert fit.decide(odd, REFER).unfamiliar.sum() == 30
    xr.testing.assert_allclose(bd.calibration(fit, odd, **option), bd.calibration(fit, rest))
    benefits = (bd.net_benefit(fit, x, state="bad", **option) for x in (odd, rest))
    xr.testing.assert_allclose(*benefits)
    errors = bd.reject_curve(fit, odd, **option)
    assert errors.reject_rate[0] == pytest.approx(0.1)
    np.testing.assert_allclose(errors.error, bd.reject_curve(fit, rest).error)
    expected = 0.1 * 0.8 + 0.9 * bd.cost_curve(fit, rest, REFER).risk
    np.testing.assert_allclose(bd.cost_curve(fit, odd, REFER, **option).risk, expected)


def test_a_case_that_alone_has_a_level_is_unfamiliar_when_left_out():
    table = simulated(np.arange(60) % 2 == 0, 3).assign(shop=["a", "a", "b"] * 19 + [*"cde"])
    fit = bd.fit(table, "y", model="logistic", seed=1)
    dear = bd.loss_table(COSTS, reject=50)
    decisions = bd.loo_risk(fit, dear, reject_unfamiliar=True).decision
    assert np.flatnonzero(decisions == "reject").tolist() == [57, 58, 59]


def test_draws_of_costs_pair_by_label_and_others_are_averaged(fit, applicants):
    p = fit.predict(applicants).sel(state="bad", drop=True)
    dear = 9.0 * (p > p.median(("chain", "draw")))
    loss = bd.loss_table(COSTS | {"approve": {"good": 0, "bad": dear}})
    loss = loss.isel(draw=slice(None, None, -1))

    def approved(costs):
        return bd.evaluate(fit, applicants, costs).confusion.sel(action="approve").sum()

    mean = loss.mean(("chain", "draw"))
    assert approved(loss) == (fit.decide(applicants, loss).decision == "approve").sum()
    assert approved(loss) < approved(mean) == approved(loss.stack(sample=("chain", "draw")))
    assert approved(loss[..., :7, :]) == approved(loss[..., :7, :].mean(("chain", "draw")))
