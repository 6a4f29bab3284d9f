from itertools import product

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse

import bayesdecide as bd
from bayesdecide.portfolio import integer_program

ACTIONS = ["approve", "decline", "reject"]
EVERY = np.array(list(product(range(3), repeat=6)))


def risks(values):
    labelled = xr.DataArray(values, {"obs": 10 + np.arange(len(values)), "action": ACTIONS})
    return labelled.assign_coords(abstain=("action", [False, False, True]))


def brute_force(values, usages, bounds):
    allowed = np.ones(len(EVERY), bool)
    for usage, (least, most) in zip(usages, bounds, strict=True):
        used = usage[np.arange(6), EVERY].sum(axis=1)
        allowed &= (used >= least) & (used <= most)
    return values[np.arange(6), EVERY].sum(axis=1)[allowed].min(initial=np.inf)


@settings(max_examples=150)
@given(st.integers(0, 2**32))
def test_allocate_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    unit = 10.0 ** rng.integers(-9, 9)
    values = unit * rng.normal(size=(6, 3)).round(rng.choice([0, 9]))
    values[:, ::2] = np.where(rng.random((6, 2)) < 0.1, np.inf, values[:, ::2])
    limits, weights, usages = {}, {}, []
    for name in range(rng.integers(1, 4)):
        columns, count = rng.permutation(3)[: rng.integers(1, 3)], rng.random() < 0.6
        usage = np.zeros((6, 3))
        amounts = rng.uniform(-0.3, 2, (6, len(columns))).round(rng.choice([0, 9]))
        usage[:, columns] = 1 if count else amounts
        weights[name] = {ACTIONS[a]: 1 if count else usage[:, a] for a in columns}
        least = rng.integers(0, 4) if rng.random() < 0.3 else -np.inf
        limits[name] = (least, max(least, 0) + rng.integers(0, 4))
        usages.append(usage)
    best = brute_force(values, usages, limits.values())
    if best == np.inf:
        with pytest.raises(ValueError, match=r"cannot be met|No decisions meet"):
            bd.allocate(risks(values), limits, weights=weights)
        return
    plan = bd.allocate(risks(values), limits, weights=weights)
    assert_allclose(plan.total_risk / unit, best / unit, atol=1e-9)
    assert_allclose(plan.risk.sel(action=plan.decision).sum() / unit, best / unit, atol=1e-9)
    chosen = [ACTIONS.index(action) for action in plan.decision.values]
    for name, (least, most) in limits.items():
        assert least <= usages[name][np.arange(6), chosen].sum() <= most
        assert plan.used[name] == pytest.approx(usages[name][np.arange(6), chosen].sum())
        if np.ndim(next(iter(weights[name].values()))) == 0:
            wider = brute_force(values, usages, (limits | {name: (least, most + 1)}).values())
            assert_allclose(plan.shadow_price[name] / unit, (best - wider) / unit, atol=1e-9)


@pytest.mark.parametrize("digits", [1, 9])
def test_the_reduction_keeps_the_optimum_of_the_whole_program(digits):
    rng = np.random.default_rng(digits)
    amount, bad = rng.integers(1, 30, 400), rng.beta(1, 5, 400).round(digits)
    values = np.column_stack([amount * (bad - 0.3), np.zeros(400), 0.2 - 0.1 * amount])
    plan = bd.allocate(risks(values), {"approve": 1500, "reject": 40}, weights={"approve": amount})
    whole = optimize.milp(
        values.ravel(),
        integrality=1,
        bounds=(0, 1),
        constraints=[
            (sparse.kron(sparse.eye(400), np.ones((1, 3))), 1, 1),
            ([np.kron(amount, [1, 0, 0]), np.tile([0, 0, 1], 400)], 0, [1500, 40]),
        ],
        options={"mip_rel_gap": 0},
    )
    assert plan.total_risk == pytest.approx(whole.fun, abs=1e-6)


def test_a_budget_is_not_filled_greedily_and_is_priced_at_the_next_case():
    values = np.array([[-7, 0, 1], [-5, 0, 1], [-4.5, 0, 1]])
    amount = pd.Series({12: 500, 11: 500, 10: 600})
    plan = bd.allocate(risks(values), {"approve": 1000}, weights={"approve": amount}, rank=True)
    assert plan.decision.values.tolist() == ["decline", "approve", "approve"]
    assert plan.shadow_price.item() == pytest.approx(5 / 500)
    assert_array_equal(plan.benefit.sel(limit="approve"), [7, 5, 4.5])
    assert_array_equal(plan["rank"].sel(limit="approve"), [1, 2, 3])
    assert plan.unconstrained_risk == -16.5


def test_a_slack_limit_leaves_decisions_ties_and_labels_alone():
    result = bd.decide({1: [0.9, 0.1, 0.5, 0.99]}, bd.zero_one_table([0, 1], reject=0.1))
    for limits in ({"reject": 3}, {1: 4, 0: 4}):
        plan = bd.allocate(result, limits)
        assert plan.decision.values.tolist() == ["reject", "reject", "reject", 1]
        assert_array_equal(plan.shadow_price, 0)


def test_unfamiliar_cases_that_were_referred_stay_referred():
    result = bd.decide({"a": [0.99, 0.5]}, bd.zero_one_table(["a", "b"], reject=0.1))
    result = result.assign(unfamiliar=("obs", [True, False]), decision=("obs", ["reject"] * 2))
    result.attrs["reject_unfamiliar"] = 1
    assert bd.allocate(result, {"reject": 1}).decision.values.tolist() == ["reject", "a"]


def test_a_hard_budget_names_the_way_out(monkeypatch):
    amount = np.random.default_rng(1).uniform(1, 2, 60)
    risk, options = risks(np.outer(amount, [-1, 0, 1])), {"weights": {"approve": amount}}
    assert -30 <= bd.allocate(risk, {"approve": 30}, tolerance=0.1, **options).total_risk < -29.9
    monkeypatch.setattr(integer_program, "SOLVER_SECONDS", 0.01)
    with pytest.raises(bd.LimitError, match="tolerance="):
        bd.allocate(risk, {"approve": 30}, **options)


@pytest.mark.parametrize(
    ("limits", "weights", "message"),
    [
        ({"reject": (5, None)}, None, r"'reject' \(at least 5\) cannot be met"),
        (
            {"approve": (3, 4), "decline": 4, "reject": (2, 4)},
            None,
            r"limits 'approve' \([^']* 'rej",
        ),
        ({"approve": (3, 3.5)}, {"approve": 2}, "No decisions meet the limit 'approve'"),
        ({"refer": 1}, None, "'refer'.*'reject'"),
        ({"reject": "3"}, None, "the most that is allowed"),
        ({"reject": 1}, {"approve": 2}, "weights for"),
        ({"reject": 1}, {"reject": [1, np.nan, 1, 1]}, "obs=11"),
        ({"reject": 1}, {"reject": pd.Series([1, 2, 3, 4])}, "labels of the weights"),
        (50, None, "Give limits as"),
    ],
)
def test_bad_limits_are_named(limits, weights, message):
    with pytest.raises(ValueError, match=message):
        bd.allocate(risks(np.arange(12.0).reshape(4, 3)), limits, weights=weights)


@pytest.mark.parametrize("row", [[0, np.nan, 1], [np.inf] * 3])
def test_a_case_without_risks_is_named(row):
    with pytest.raises(ValueError, match="obs=11"):
        bd.allocate(risks([[0, 1, 2], row]), {"reject": 1})


@pytest.mark.parametrize(("budget", "approved"), [(2999.99, 2), (3000, 3)])
def test_a_budget_is_inclusive_and_never_passed(budget, approved):
    risk = risks(np.tile([-1.0, 0, 1], (5, 1)))
    plan = bd.allocate(risk, {"approve": budget}, weights={"approve": 1000})
    assert (plan.decision == "approve").sum() == approved


@pytest.mark.parametrize("limits", [{"refer": 10}, {"a": 10}, {"refer": 10, "b": 10}, {"b": 1}])
def test_a_tie_in_single_precision_goes_to_the_named_abstention(limits):
    costs = {"a": {"a": 0, "b": 1}, "b": {"a": 1, "b": 0}}
    loss = bd.loss_table(costs, reject=0.01, abstain="refer")
    result = bd.decide(
        np.float32([[0.99, 0.01], [0.01, 0.99], [0, 1], [1, 0]]), loss, states=["a", "b"]
    )
    assert bd.allocate(result, limits).decision.values.tolist() == ["refer", "refer", "b", "a"]
    result = result.assign(unfamiliar=("obs", [False] * 3 + [True]))
    plan = bd.allocate(result.assign_attrs(reject_unfamiliar=1), limits)
    assert plan.decision.values.tolist() == ["refer", "refer", "b", "refer"]


def test_risks_that_differ_by_rounding_tie():
    plan = bd.allocate(risks([[0.3, 1, 0.1 + 0.2], [0.1 + 0.2, 0.3, 1]]), {"reject": 2})
    assert plan.decision.values.tolist() == ["reject", "approve"]
    assert plan.benefit[0] == 0


def test_a_huge_risk_makes_no_tie_of_the_others():
    plan = bd.allocate(risks([[1e18, 1, 2], [1e18, 2, 1]]), {"approve": 1})
    assert plan.decision.values.tolist() == ["decline", "reject"]


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_no_case_could_take_an_action_that_wins_its_tie(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 3, (12, 3)).astype(float)
    limits = {ACTIONS[a]: rng.integers(0, 6) for a in rng.permutation(3)[: rng.integers(1, 3)]}
    decision = bd.allocate(risks(values), limits).decision.values
    order = ["reject", "approve", "decline"]
    for row, taken in zip(values, decision, strict=True):
        for earlier in order[: order.index(taken)]:
            full = (decision == earlier).sum() == limits.get(earlier)
            assert full or row[ACTIONS.index(earlier)] > row[ACTIONS.index(taken)]


def test_a_limit_that_binds_moves_no_indifferent_case_inside():
    plan = bd.allocate(risks([[1, 5, 1], [1, 1, 5], [1, 1, 5]]), {"approve": 1})
    assert plan.decision.values.tolist() == ["reject", "approve", "decline"]


@pytest.mark.parametrize("label", [2, 2.0, "2", np.int8(2)])
def test_numeric_actions_that_change_the_outcome(label):
    cured = xr.DataArray([[0.1, 0.9], [0.1, 0.5]], {"action": [0.0, 2.0]}, ["obs", "action"])
    result = bd.decide({"well": cured}, {dose: {"well": 0, "ill": 1} for dose in (0.0, 2.0)})
    assert bd.allocate(result, {label: 1}).decision.values.tolist() == [2, 0]
    plan = bd.allocate(result, {label: 3}, weights={2: [4, 3]})
    assert plan.decision.values.tolist() == [0, 2]


@pytest.mark.parametrize("huge", [1e6, 1e12, 1e30, 1e300])
@pytest.mark.parametrize("seed", range(4))
def test_a_huge_cost_or_weight_is_as_good_as_forbidding(huge, seed):
    rng = np.random.default_rng(seed)
    values, amount = rng.uniform(0, 10, (40, 3)) + np.array([0, 5, 0]), rng.uniform(1, 10, 40)
    barred = np.column_stack([rng.random(40) < 0.2 * seed, np.zeros(40), np.ones(40)]) > 0
    dear, forbidden = (risks(np.where(barred, x * values, values)) for x in (huge, np.inf))
    for limits in ({"approve": 30}, {"approve": 30, "decline": (35, None)}):
        plan, best = (
            bd.allocate(x, limits, weights={"approve": amount}) for x in (dear, forbidden)
        )
        assert_allclose(plan.total_risk, best.total_risk)
        assert_allclose(plan.shadow_price, best.shadow_price, rtol=1e-5, atol=1e-7)
        heavy = {"approve": np.where(barred[:, 0], huge, amount)}
        plan = bd.allocate(risks(np.where([0, 0, 1], np.inf, values)), limits, weights=heavy)
        assert_allclose(plan.total_risk, best.total_risk)


@pytest.mark.parametrize("huge", [1e12, 1e30])
def test_one_huge_cost_that_must_be_paid_leaves_the_rest_at_their_best(huge):
    rng = np.random.default_rng(0)
    values, amount = rng.uniform(0, 10, (40, 3)) + np.array([0, 5, huge]), rng.uniform(1, 10, 40)
    values[0, 2] = huge / 2
    weights = {"approve": amount}
    plan = bd.allocate(risks(values), {"approve": 50, "reject": (1, None)}, weights=weights)
    values[:, 2] = np.inf
    rest = bd.allocate(risks(values)[1:], {"approve": 50}, weights={"approve": amount[1:]})
    assert plan.decision.values.tolist() == ["reject", *rest.decision.values]
