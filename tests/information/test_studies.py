import pickle
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bayesdecide as bd

OIL = {"drill": {"dry": 70, "wet": -50, "soaking": -200}, "walk away": 0}
OIL_PRIOR = {"dry": 0.5, "wet": 0.3, "soaking": 0.2}
SURVEY = {
    "dry": {"none": 0.6, "open": 0.3, "closed": 0.1},
    "wet": {"none": 0.3, "open": 0.4, "closed": 0.3},
    "soaking": {"none": 0.1, "open": 0.4, "closed": 0.5},
}
ILL = {"treat": {"ill": 0, "well": 2}, "wait": {"ill": 10, "well": 0}}


def even_draws(distribution, count=20_000):
    return distribution.ppf((np.random.default_rng(0).permutation(count) + 0.5) / count)


def test_the_oil_well_is_drilled_unless_the_survey_finds_no_structure():
    by_result = {r: {s: SURVEY[s][r] for s in SURVEY} for r in SURVEY["dry"]}
    labelled = xr.DataArray(
        [list(row.values()) for row in SURVEY.values()],
        {"state": list(SURVEY), "reading": list(SURVEY["dry"])},
    )
    for likelihood in (SURVEY, by_result, labelled):
        result = bd.evsi(OIL, prior=OIL_PRIOR, likelihood=likelihood)
        assert result.result.values.tolist() == ["none", "open", "closed"]
        assert result.decision.values.tolist() == ["walk away", "drill", "drill"]
        assert_allclose(result.probability, [0.41, 0.35, 0.24])


def test_a_result_that_cannot_occur_keeps_the_decision():
    test = {"ill": {"+": 1}, "well": {"+": 0.2, "-": 0.8, "void": 0}}
    result = bd.evsi(ILL, prior={"ill": [1, 0.1]}, likelihood=test)
    assert_allclose(result.probability, [[1, 0, 0], [0.28, 0.72, 0]])
    assert result.decision.values.tolist() == [["treat"] * 3, ["treat", "wait", "wait"]]
    assert_allclose(result.value, [0, 1 - 0.18 * 2])


def test_a_tie_after_a_result_goes_to_the_action_that_abstains():
    costs = {"a": {"a": 0, "b": 1}, "b": {"a": 1, "b": 0}}
    loss = bd.loss_table(costs, reject=0.1, abstain="refer")
    test = {"a": [0.9, 0.1], "b": [0.1, 0.9]}
    result = bd.evsi(loss, prior={"a": np.float32([0.5, 0.6])}, likelihood=test)
    assert result.decision.values.tolist() == [["refer", "refer"], ["a", "refer"]]


@settings(max_examples=15)
@given(st.integers(0, 2**32))
def test_a_test_equals_the_sum_over_results_with_uncertain_costs(seed):
    rng, states = np.random.default_rng(seed), {"state": list("xyz")}
    p = xr.DataArray(rng.dirichlet([1] * 3, (5, 4)), states, ["draw", "obs", "state"])
    loss = xr.DataArray(
        rng.normal(size=(5, 2, 3)), states | {"action": [7, 3]}, ["draw", "action", "state"]
    )
    test = xr.DataArray(rng.dirichlet([1] * 4, 3), states, ["state", "result"])
    joint = (p * loss * test).mean("draw").sum("state")
    result = bd.evsi(loss, prior=p, likelihood=test)
    assert_array_equal(result.decision, joint.idxmin("action"))
    assert_allclose(result.probability, (p * test).mean("draw").sum("state"))
    saved = joint.sum("result").min("action") - joint.min("action").sum("result")
    assert_allclose(result.value, saved, atol=1e-12)


@pytest.mark.parametrize("n", [0, 10, 1000])
def test_the_decision_after_each_count_of_heads(n):
    p, heads = even_draws(stats.beta(3, 2)), np.arange(n + 1)
    result = bd.evsi({"bet": 0.55 - p, "pass": 0}, p, n=n, simulate="tosses")
    assert_array_equal(result.result, heads)
    assert_array_equal(result.decision == "bet", (3 + heads) / (5 + n) > 0.55)
    assert_allclose(result.probability, stats.betabinom.pmf(heads, n, 3, 2), atol=2e-5)


def test_counts_far_from_every_draw_are_still_decided_by_their_side():
    p = even_draws(stats.beta(900, 100), 1000)
    result = bd.evsi({"bet": 0.895 - p, "pass": 0}, p, n=1000, simulate="tosses")
    assert result.probability[0] == 0
    assert result.decision.values[[0, -1]].tolist() == ["pass", "bet"]


@pytest.fixture
def pages():
    return bd.fit_coin({"A": 10, "B": 15}, 100, seed=1, draws=200)


def tossed(p, **options):
    draws = p.mean([dim for dim in p.dims if dim == "coin"])
    return bd.evsi({"bet": draws.mean() - draws, "pass": 0}, p, n=20, **options).value.item()


def test_the_draws_of_a_coin_are_known_for_rates(pages, tmp_path):
    pages.save(tmp_path / "pages.nc")
    pages.idata.to_netcdf(tmp_path / "draws.nc", engine="h5netcdf")
    released = Path(__file__).parents[1] / "released" / "format-1" / "coin.nc"
    fits = [pages, pickle.loads(pickle.dumps(pages)), bd.load(tmp_path / "pages.nc")]
    p = pages.posterior["p"]
    for rate in [
        *(fit.idata.posterior["p"] for fit in [*fits, bd.load(released)]),
        bd.fit_coin("HHT", seed=1, draws=200).posterior["p"],
        p.sel(coin="B"),
        p.sel(coin=["B", "A"], chain=[1, 3], draw=slice(50, None)).T,
        p.stack(sample=["chain", "draw"]).rename("rate").copy(),
    ]:
        assert tossed(rate) == tossed(rate, simulate="tosses") > 0
    for several in (pages.idata, pages.posterior, {c: p.sel(coin=c) for c in "AB"}):
        assert bd.evsi(-p, several, n=20, action_dim="coin").value > 0


@pytest.mark.parametrize(
    "change",
    [
        lambda p: p * 0.5,
        lambda p: 1 - p,
        lambda p: p.clip(max=0.2),
        lambda p: p.max("coin"),
        lambda p: p.copy(data=p.values / 2),
        lambda p: p.copy(data=np.sort(p.values, axis=-1)),
        lambda p: p.copy().__imul__(0.5),
        lambda p: p.__imul__(0.5),
        lambda p: xr.concat([p, p / 2], "coin"),
        lambda p: xr.DataArray(np.random.default_rng(1).random(200), dims="draw"),
    ],
)
def test_other_draws_within_0_and_1_are_not_taken_for_rates(pages, change):
    x = change(pages.idata.posterior["p"]).drop_vars("coin", errors="ignore")
    with pytest.raises(ValueError, match='simulate="tosses"'):
        tossed(x)
    with pytest.raises(ValueError, match='simulate="tosses"'):
        bd.sample_size({"a": x.isel(coin=0, missing_dims="ignore"), "b": 0}, x, cost=1)


def test_and_roll_of_feit_and_berman():
    rng = np.random.default_rng(1)
    rates = {arm: rng.normal(0.68, 0.03, 20_000) for arm in "AB"}
    losses = {arm: -rate for arm, rate in rates.items()}
    plan = bd.sample_size(losses, rates, simulate="tosses", population=100_000, arms=["A", "B"])

    def gain(n):  # their expected profit, less that of rolling out either arm untested
        return (100_000 - 2 * n) * 0.03**2 / np.sqrt(np.pi * (0.03**2 + 0.68 * 0.32 / n))

    assert gain(np.arange(1, 50_000)).argmax() + 1 == 2284
    assert plan.best_n == pytest.approx(2284, rel=0.1)
    assert gain(plan.best_n) > 0.9995 * gain(2284)
    assert plan.net_gain.max() == pytest.approx(gain(2284), rel=0.02)
    tried = plan.sel(n=slice(100, None))
    assert (abs(tried.net_gain - gain(tried.n)) <= 3 * tried.net_gain_mcse).all()


def test_those_in_the_study_bear_the_losses_of_their_arms():
    p, heads = even_draws(stats.beta(3, 2)), np.arange(11)
    losses = {"new": -p, "old": -0.7}
    options = {"simulate": "tosses", "population": 1000, "cost": 0.01, "fixed_cost": 2}
    plan = bd.sample_size(losses, p, arms=["new", "old", "new"], n=[10], **options)
    value = stats.betabinom.pmf(heads, 10, 3, 2) @ np.maximum((3 + heads) / 15 - 0.7, 0)
    assert_allclose(plan.regret, [0, 20 * 0.1], atol=1e-3)
    assert_allclose(plan.net_gain, [0, 970 * value - 20 * 0.1 - 2.1], atol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arms": ["a", "c"], "population": 9}, "arms is.*'c'.*'b'"),
        ({"arms": 2, "population": 9}, "arms is 2"),
        ({"arms": ["a", "b"]}, "population of 1"),
        ({"arms": ["a", "b"], "population": 9, "n": [5]}, "5 in each of 2 arms"),
        ({}, "cost of 0"),
        ({"simulate": "coins"}, "simulate is 'coins'"),
    ],
)
def test_a_study_that_cannot_be_run_is_named(options, message):
    x = np.linspace(0, 1, 200)
    with pytest.raises(ValueError, match=message):
        bd.sample_size({"a": x, "b": 0.5}, x, **{"simulate": "tosses"} | options)


MIXED = xr.DataArray(np.random.default_rng(1).uniform(0, 0.5, (4, 200)), dims=["chain", "draw"])
APART = MIXED + xr.DataArray([0, 0, 0, 0.5], dims="chain")
CALLS = [
    bd.evppi,
    bd.rank_parameters,
    lambda losses, x: bd.evsi(losses, x, n=5, simulate="tosses"),
    lambda losses, x: bd.evsi(losses, x, simulate=lambda x, n, rng: rng.normal(x, 100)),
    lambda losses, x: bd.sample_size(losses, x, n=[5], simulate="tosses"),
]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("form", [lambda x: x, np.asarray, lambda x: x.stack(sample=x.dims)])
def test_chains_that_disagree_are_refused(call, form):
    assert call({"a": form(MIXED), "b": 0.25}, form(MIXED)).value.min() >= 0
    for losses, x, name in [(APART, MIXED, "the loss"), (MIXED, APART, "the parameter")]:
        with pytest.raises(bd.ConvergenceError, match=name):
            call({"a": form(losses), "b": 0.25}, form(x))


def test_chains_are_checked_in_labels_and_probabilities_too():
    for call in [
        lambda: bd.evppi({"a": MIXED, "b": 0.25}, xr.where(APART > 0.5, "high", "low")),
        lambda: bd.evpi({"a": APART, "b": 0.25}),
        lambda: bd.evpi({"ill": APART}, ILL),
        lambda: bd.evsi(ILL, prior={"ill": APART}, likelihood={"ill": [1], "well": [1]}),
    ]:
        with pytest.raises(bd.ConvergenceError):
            call()


@pytest.mark.parametrize("call", [*CALLS, lambda losses, x: bd.evpi(losses)])
def test_a_plain_array_of_cases_is_not_taken_for_chains(call):
    with pytest.raises(ValueError, match="200 chains of 4 draws"):
        call({"a": MIXED.values.T, "b": 0.25}, MIXED.values.T)


def test_where_the_action_changes_the_outcome_only_parameters_have_a_value():
    ill = xr.DataArray([[0.0, 0.2], [0.4, 0.1]], {"action": ["wait", "treat"]}, ["draw", "action"])
    loss = {"treat": {"ill": 11, "well": 1}, "wait": {"ill": 10, "well": 0}}
    result = bd.evpi({"ill": ill}, loss)  # waiting risks 0 or 4, and treating 3 or 2
    assert set(result) == {"value", "mcse"}
    assert result.value == pytest.approx(1)
    with pytest.raises(ValueError, match="depend on the action"):
        bd.evsi(loss, prior={"ill": ill}, likelihood={"ill": [1], "well": [1]})
