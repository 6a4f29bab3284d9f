from functools import partial

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import bayesdecide as bd

GAMMA = stats.gamma(3)
DRAWS = GAMMA.ppf((np.arange(4000) + 0.5) / 4000)


@pytest.mark.parametrize(
    ("loss", "expected", "tolerance"),
    [
        ("squared", 3, 1e-3),
        (bd.losses.absolute, GAMMA.median(), 1e-3),
        (partial(bd.losses.pinball, quantile=0.9), GAMMA.ppf(0.9), 1e-3),
        ("linex", 3 * np.log(2), 1e-3),
        ("zero_one", 2, 0.1),
    ],
)
def test_named_losses_give_their_closed_forms(loss, expected, tolerance):
    assert bd.estimate(DRAWS, loss).item() == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize(("unit", "price"), [(1, 1), (1e-9, 1e-12), (1e9, 1e12)])
def test_a_users_loss_is_minimised_on_any_scale(unit, price):
    draws = xr.DataArray(unit * np.stack([DRAWS, DRAWS + 1000]), dims=("obs", "sample"))
    mean = bd.estimate(draws, lambda y, f: price * (f - y) ** 2)
    assert mean.values / unit == pytest.approx(DRAWS.mean() + np.array([0, 1000]), abs=1e-5)
    high = bd.estimate(draws, lambda y, f: price * np.where(f < y, 9 * (y - f), f - y))
    assert high.values / unit == pytest.approx(GAMMA.ppf(0.9) + np.array([0, 1000]), abs=5e-3)


def test_the_minimum_may_lie_beyond_the_draws_or_in_the_smaller_mode():
    assert bd.estimate(DRAWS, lambda y, f: (f - 1e4 * y) ** 2) == pytest.approx(3e4, rel=1e-3)
    assert bd.estimate([2.0, 2.0], lambda y, f: (f + y) ** 2) == pytest.approx(-2, abs=1e-5)
    two_humps = np.r_[np.linspace(0, 50, 700), np.linspace(99.9, 100.1, 300)]
    assert bd.estimate(two_humps, lambda y, f: abs(y - f) > 1) == pytest.approx(100, abs=1)


def test_a_loss_may_be_scalar_or_undefined_in_places_or_priced_by_case():
    assert bd.estimate([1, 2, 9], lambda y, f: max(y - f, f - y)) == 2
    ratio = bd.estimate(DRAWS, lambda y, f: np.log(f / y) ** 2)
    assert ratio == pytest.approx(stats.gmean(DRAWS))
    draws = xr.DataArray([DRAWS, DRAWS], {"obs": ["a", "b"]}, ("obs", "sample"))
    price = xr.DataArray([9, 1], {"obs": ["b", "a"]})
    found = bd.estimate(draws, lambda y, f: np.maximum(price * (y - f), f - y))
    assert found.values == pytest.approx(GAMMA.ppf([0.5, 0.9]), abs=5e-3)


def test_labels_and_probabilities():
    labels = ["b", "a", "b", "b"]
    assert bd.estimate(labels, "zero_one") == "b"
    assert bd.estimate([7, 1, 7, 3], "zero_one") == 7
    assert bd.estimate(labels, "log").sel(state="a") == 0.25
    assert bd.estimate(labels, lambda y, f: (y != f) * np.where(y == "a", 9, 1)) == "a"
    chances = xr.DataArray([[0.6, 0.4], [0.1, 0.9]], {"state": ["u", "v"]}, ("draw", "state"))
    assert bd.estimate(chances, "zero_one") == "v"
    assert bd.estimate(chances, "brier").values == pytest.approx([0.35, 0.65])


@pytest.mark.parametrize(
    ("draws", "loss", "message"),
    [
        (DRAWS, "mse", "give one of"),
        (DRAWS, lambda y, f: y - f, "no minimum"),
        (DRAWS, lambda y, f: ((y - f) ** 2).mean(), "each element"),
        (DRAWS, "log", "whole distribution"),
        ([1, np.nan], "squared", "sample=1"),
        (xr.DataArray([1.0], dims="x"), "squared", "sample_dims"),
    ],
)
def test_bad_input_names_its_cause(draws, loss, message):
    with pytest.raises(ValueError, match=message):
        bd.estimate(draws, loss)


def test_the_columns_of_a_table_are_not_pooled():
    table = xr.Dataset({"a": ("draw", [0.0, 1.0]), "b": ("draw", [5.0, 6.0])})
    for draws in (table, table.to_dataframe()):
        with pytest.raises(ValueError, match="several quantities"):
            bd.estimate(draws)


@pytest.mark.parametrize("loss", ["squared", "absolute", "zero_one", lambda y, x: abs(y - x)])
def test_no_cases_give_no_estimates(loss):
    assert bd.estimate(xr.DataArray(np.ones((5, 0)), dims=("draw", "obs")), loss).shape == (0,)


@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
@pytest.mark.parametrize("bounds", [None, (0, 1e9)])
def test_an_action_may_be_on_another_scale_than_the_draws(unit, bounds):
    def loss(y, price):
        return -price * np.maximum(y - 20 * price / unit, 0)

    found = bd.estimate(1000 + DRAWS, loss, bounds=bounds)
    assert found / unit == pytest.approx(1003 / 40, rel=1e-4)


def test_bounds_say_when_they_hold():
    draws = xr.DataArray([DRAWS, DRAWS + 9], dims=("obs", "sample"))
    found = bd.estimate(draws, "squared", bounds=(-5, 5))
    assert found.values == pytest.approx([DRAWS.mean(), 5])
    assert found.at_bound.values.tolist() == [False, True]
    assert found.mcse[1] == 0


@pytest.mark.parametrize(
    "loss",
    [
        "squared",
        lambda y, stock: np.maximum(4 * (y - stock), stock - y),
        lambda y, wall: wall + 10 * (y > wall),
        lambda y, guess: abs(y - guess) > 0.3,
    ],
)
def test_the_error_is_the_spread_over_other_draws_also_where_the_loss_jumps(loss):
    draws = xr.DataArray(np.random.default_rng(0).normal(size=(100, 1000)), dims=("obs", "draw"))
    found = bd.estimate(draws, loss, bounds=(-5, 5))
    assert found.mcse.values.mean() == pytest.approx(found.values.std(), rel=0.3)
