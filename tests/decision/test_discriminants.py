import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import bayesdecide as bd

COSTS = {"C1": {"C1": 0, "C2": 10}, "C2": {"C1": 5, "C2": 0}}


def bands(loss, state):
    return bd.thresholds(loss).sel(state=state).to_dataarray().T.values


def test_the_textbook_bands():
    assert_allclose(bands(COSTS, "C1"), [[2 / 3, 1], [0, 2 / 3]])
    with_reject = bd.loss_table(COSTS, reject=1)
    assert_allclose(bands(with_reject, "C1"), [[0.9, 1], [0, 0.2], [0.2, 0.9]])
    assert_allclose(bands(with_reject, "C2"), [[0, 0.1], [0.8, 1], [0.1, 0.8]])


def test_an_action_that_never_wins_has_no_band():
    loss = bd.loss_table(COSTS | {"again": COSTS["C1"]}, reject=4)
    assert np.isnan(bands(loss, "C1")[2:]).all()


def test_a_forbidden_action_wins_only_under_certainty():
    loss = {"go": {"safe": 0, "unsafe": np.inf}, "stop": {"safe": 1, "unsafe": 0}}
    assert_allclose(bands(loss, "unsafe"), [[0, 0], [0, 1]])


def test_costs_may_vary_by_case_and_by_draw():
    amount = xr.DataArray([[2, 4], [8, 10]], dims=("obs", "draw"), coords={"obs": ["x", "y"]})
    loss = {"approve": {"good": 0, "bad": amount}, "decline": {"good": 1, "bad": 0}}
    upper = bd.thresholds(loss).upper.sel(action="approve", state="bad", obs=["x", "y"])
    assert_allclose(upper, [1 / 4, 1 / 10])


def test_each_of_many_cases_has_its_own_bands():
    amount = np.random.default_rng(1).uniform(0.1, 10, (300, 400))
    costs = {"good": 0, "bad": xr.DataArray(amount, dims=("shop", "obs"))}
    loss = bd.loss_table({"approve": costs, "decline": {"good": 1, "bad": 0}}, reject=0.6)
    found = bd.thresholds(loss).sel(state="bad").transpose("action", "shop", "obs")
    referred = amount > 1.5  # or else approving and declining cross below the cost of rejecting
    assert_allclose(found.upper[0], np.where(referred, 0.6 / amount, 1 / (1 + amount)))
    assert_allclose(found.lower[1], np.where(referred, 0.4, 1 / (1 + amount)))
    assert_allclose(found.upper[2], np.where(referred, 0.4, np.nan))


def test_thresholds_need_two_states():
    with pytest.raises(ValueError, match="two states"):
        bd.thresholds(bd.zero_one_table(["a", "b", "c"]))


@given(st.lists(st.tuples(st.integers(-5, 5), st.integers(-5, 5)), min_size=1, max_size=5))
def test_each_probability_lies_in_the_band_of_its_cheapest_action(costs):
    found = bands({at: {"a": a, "b": b} for at, (a, b) in enumerate(costs)}, "b")
    p = np.linspace(0.001, 0.9987, 40)
    best = (np.array(costs) @ [1 - p, p]).argmin(axis=0)
    assert ((found[best, 0] <= p) & (p <= found[best, 1])).all()
    assert np.nansum(found[:, 1] - found[:, 0]) == pytest.approx(1)


def test_two_classes_give_the_single_discriminant():
    g = bd.discriminant({"C1": [0.7, 0.4], "C2": [0.3, 0.6]})
    assert_allclose(g, [0.4, -0.2])
    assert g.attrs == {"positive": "C1", "negative": "C2"}
    assert_allclose(bd.discriminant({"C2": [0.3, 0.6]}, COSTS), [3.5 - 3, 2 - 6])


def test_more_classes_give_one_each_with_draws_averaged():
    draws = np.array([[[0.2, 0.3, 0.5]], [[0.4, 0.5, 0.1]]])
    assert_allclose(bd.discriminant(draws, states=list("abc")), [[0.3, 0.4, 0.3]])
    g = bd.discriminant({"C1": 0.7}, bd.loss_table(COSTS, reject=1))
    assert g.to_series().to_dict() == pytest.approx({"C1": -3, "C2": -3.5, "reject": -1})


def test_the_named_abstention_wins_a_tie():
    loss = bd.loss_table({"pass": 1, "go": {"a": 0, "b": 10}}, reject=1, abstain="refer")
    assert_allclose(bands(loss, "b"), [[np.nan, np.nan], [0, 0.1], [0.1, 1]])
    g = bd.discriminant({"a": np.float32([0.9])}, loss.sel(action=["go", "refer"]))
    assert (g.item(), g.attrs["tie"]) == (0, "refer")


@pytest.mark.parametrize("by_case", [False, True])
@pytest.mark.parametrize("chunks", [None, 25_000])
def test_risks_and_ties_are_those_of_exact_arithmetic_in_every_block(by_case, chunks):
    rng, cases = np.random.default_rng(1), 70_000
    tenths = rng.multinomial(10, [1 / 3] * 3, cases)
    costs = rng.integers(0, 4, (cases if by_case else 1, 3, 3))
    exact = (costs * tenths[:, None]).sum(axis=-1)
    labels = {"action": list("abc"), "state": list("xyz")}
    loss = xr.DataArray(costs / 10, labels, ("obs", "action", "state")).squeeze()
    p = xr.DataArray(np.float32(tenths / 10), {"state": labels["state"]}, ("obs", "state"))
    g = bd.discriminant(p.chunk(obs=chunks) if chunks else p, loss)
    assert (g.chunks is None) == (chunks is None)
    g = g.values
    assert_allclose(g, -exact / 100, rtol=1e-6)
    assert ((g == g.max(axis=1)[:, None]) == (exact == exact.min(axis=1)[:, None])).all()
