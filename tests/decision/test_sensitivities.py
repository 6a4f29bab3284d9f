import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bayesdecide as bd

CREDIT = {"approve": {"good": 0, "bad": 5}, "decline": {"good": 1, "bad": 0}}


def test_the_turning_cost_is_the_odds():
    result = bd.sensitivity({"bad": [0, 0.1, 0.25]}, CREDIT, "approve", "bad", at=[2, 5, 10])
    assert_allclose(result.lower, [-np.inf, -np.inf, 3])
    assert_allclose(result.upper, [np.inf, 9, np.inf])
    assert result.alternative.values.tolist() == ["approve", "decline", "approve"]
    assert_array_equal(result.flips.transpose("obs", "at"), [[0, 0, 0], [0, 0, 1], [1, 0, 0]])


def test_the_cost_of_rejecting_with_numbers_as_labels():
    result = bd.sensitivity(
        {1: [0.9, 0.4]}, bd.zero_one_table([0, 1], reject=0.3), "reject", at=0.1
    )
    assert_allclose(result.lower, [0.1, -np.inf])
    assert_allclose(result.upper, [np.inf, 0.4])
    assert result.alternative.values.tolist() == ["reject", 0]
    assert result.new_decision.values.tolist() == ["reject", "reject"]


@pytest.mark.parametrize("cost", [-3, 0.5, 4, np.inf])
def test_the_range_agrees_with_deciding_again(cost):
    rng = np.random.default_rng(1)
    p = xr.DataArray(
        rng.dirichlet([1, 1, 1], (3, 50)), {"state": list("xyz")}, ["draw", "obs", "state"]
    )
    amount = rng.uniform(0, 3, 50)

    def table(cell):
        costs = {"a": {"x": 0, "y": cell, "z": 1}, "b": {"x": amount, "y": 0, "z": 1}}
        return bd.loss_table(costs, reject=0.8)

    result = bd.sensitivity(p, table(amount[::-1]), "a", "y", at=cost)
    again = bd.decide(p, table(cost)).decision
    stands = (result.lower <= cost) & (cost <= result.upper)
    assert_array_equal(result.new_decision, again)
    assert_array_equal(result.decision.where(stands, result.alternative), again)
    assert_array_equal(result.flips, ~stands)


@pytest.mark.parametrize(
    ("cell", "message"),
    [(["lend", "bad"], "no action 'lend'"), (["approve", "Bad"], "'Bad'"), (["approve"], "state=")],
)
def test_a_wrong_cell_is_named(cell, message):
    with pytest.raises(ValueError, match=message):
        bd.sensitivity({"bad": 0.1}, CREDIT, *cell)


@pytest.mark.parametrize("order", [1, -1])
def test_at_the_turning_cost_the_first_action_wins(order):
    loss = bd.loss_table({"lend": {"good": -3, "bad": 1}, "refuse": 0})[::order]
    result = bd.sensitivity({"bad": 0.3}, loss, "lend", "bad", at=7)  # 0.3 * 7 = 0.7 * 3
    assert result.new_decision == loss.action[0]


def test_a_trial_cost_must_leave_an_action():
    loss = {"lend": {"good": 0, "bad": 1}, "refuse": np.inf}
    with pytest.raises(ValueError, match="Every action has an infinite risk for obs=1"):
        bd.sensitivity({"bad": [0, 0.3]}, loss, "lend", "bad", at=np.inf)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_ties_go_to_the_named_abstention_as_in_decide(kind):
    costs = {"a": {"a": 0, "b": 1}, "b": {"a": 1, "b": 0}}
    loss = bd.loss_table(costs, reject=1e-4, abstain="refer")
    p = {"a": kind([0.9999]), "b": kind([1e-4])}
    result = bd.sensitivity(p, loss, "a", "b", at=[1, 0.5])
    assert result.decision == "refer"
    assert result.new_decision.values.tolist() == [["refer", "a"]]
    assert bd.sensitivity(p, loss, "refer").alternative == "a"


def test_other_costs_may_move_with_the_probabilities():
    bad, cost = xr.DataArray([0.1, 0.5], dims="draw"), xr.DataArray([0, 10], dims="draw")
    loss = {"lend": {0: 0, 1: cost}, "refuse": 2}  # lending risks 2.5, not 0.3 * 5
    result = bd.sensitivity({1: bad}, loss, "refuse", at=[2.4, 2.6])
    assert result.upper == pytest.approx(2.5)
    assert result.new_decision.values.tolist() == ["refuse", "lend"]
    assert bd.sensitivity({1: bad}, loss, "lend", "1").lower == pytest.approx(2 / 0.3)


@pytest.mark.parametrize("chunks", [None, 50_000])
def test_each_of_many_cases_meets_its_own_costs(chunks):
    bad, gain, tried = np.random.default_rng(1).uniform(0.01, 0.99, (3, 120_000))
    loss = bd.loss_table({"approve": {"good": 0, "bad": 2}, "decline": {"good": gain, "bad": 0}})
    p = xr.DataArray(bad, dims="obs")
    at = xr.DataArray(tried, dims="obs")
    result = bd.sensitivity(
        {"bad": p.chunk(obs=chunks) if chunks else p}, loss, "approve", "bad", at=at
    )
    break_even = gain * (1 - bad) / bad
    np.testing.assert_allclose(np.where(break_even > 2, result.upper, result.lower), break_even)
    assert ((result.alternative == "decline") == (break_even > 2)).all()
    assert (result.flips == ((break_even > 2) != (break_even > tried))).all()
