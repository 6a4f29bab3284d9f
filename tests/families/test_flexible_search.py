"""The search for interactions reaches every column, state and level, on simulated truths."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

import bayesdecide as bd
from bayesdecide.families.flexible import evidence

DRAWS = ("chain", "draw")


def normal_columns(rng, rows, count):
    return pd.DataFrame(rng.normal(size=(rows, count))).add_prefix("x")


def fitted(cases, chances, rng):
    """Fit outcomes drawn with (case, state) chances, or with those of the second of two states."""
    chances = np.c_[1 - chances, chances] if chances.ndim == 1 else chances
    outcome = (rng.random((len(cases), 1)) > chances.cumsum(axis=1)).sum(axis=1)
    return bd.fit(cases.assign(y=outcome), "y", draws=250, seed=1)


def test_a_product_of_three_is_found_in_the_last_columns():
    rng = np.random.default_rng(0)
    cases = normal_columns(rng, 1000, 36)
    fit = fitted(cases, expit(3 * np.sign(cases.x33 * cases.x34 * cases.x35)), rng)
    top = fit.interactions().isel(pair=slice(3))
    assert {*top["first"].values, *top["second"].values} == {"x33", "x34", "x35"}


def test_an_interaction_of_the_rarest_states_is_found():
    rng = np.random.default_rng(0)
    cases, logits = normal_columns(rng, 1200, 3), np.ones((1200, 10))
    logits[:, 8:] = np.where(np.outer(cases.x1 * cases.x2, [1, -1]) > 0, 1, -6)
    top = fitted(cases, softmax(logits, axis=1), rng).interactions().isel(pair=0)
    assert (top["first"], top["second"]) == ("x1", "x2")


def test_states_that_repeat_an_interaction_leave_room_for_a_weaker_one():
    scores = np.zeros((12, 4))
    scores[1:11, :2], scores[11, 2:] = 100, 30
    assert evidence._chosen_states(scores) == [1, 2, 3, 4, 5, 6, 7, 11]
    assert evidence._chosen_states(0 * scores) == list(range(8))


def shops(rng, rows, count):
    """Simulate two numbers and a shop, and return the shop's number too."""
    codes = rng.integers(count, size=rows)
    return normal_columns(rng, rows, 2).assign(shop=[f"s{x}" for x in codes]), codes


def test_every_shop_has_its_own_slope_and_interval(tmp_path):
    rng = np.random.default_rng(0)
    cases, codes = shops(rng, 4000, 40)
    truth = expit(rng.normal(0, 1.5, 40)[codes] * cases.x0).values
    fit = fitted(cases[:3000], truth[:3000], rng)
    rare = ~cases.shop.isin(cases.shop[:3000].value_counts().index[:16]) & (cases.index >= 3000)
    draws, truth = fit.predict(cases[rare]).isel(state=1), truth[rare]
    assert abs(draws.mean(DRAWS) - truth).mean() < abs(0.5 - truth).mean() / 2.5
    lower, upper = draws.quantile([0.055, 0.945], DRAWS).values
    assert 0.8 <= np.mean((lower <= truth) & (truth <= upper)) <= 0.97
    fit.save(tmp_path / "fit.nc")
    assert bd.load(tmp_path / "fit.nc").predict(cases[rare]).isel(state=1).equals(draws)


def test_the_rarest_shop_alone_may_differ():
    rng = np.random.default_rng(0)
    cases, codes = shops(rng, 2500, 25)
    rarest = np.bincount(codes).argmin()
    fit = fitted(cases, expit(np.where(codes == rarest, -3, 1.5) * cases.x0), rng)
    new = {"x0": 1.0, "x1": 0.0, "shop": [f"s{rarest}", f"s{(rarest + 1) % 25}"]}
    found = fit.predict(pd.DataFrame(new)).isel(state=1).mean(DRAWS)
    assert_allclose(found, expit([-3, 1.5]), atol=0.15)


@pytest.mark.parametrize("intercept", [0, -4])
def test_shops_that_only_shift_the_odds_do_not_interact(intercept):
    rng = np.random.default_rng(0)
    cases, codes = shops(rng, 2000, 60)
    truth = expit(intercept + rng.normal(size=60)[codes] + cases.x0 + np.sin(2 * cases.x1))
    assert not fitted(cases, truth, rng).has_interactions


def test_very_large_additive_effects_do_not_pass_for_interactions():
    rng = np.random.default_rng(1)
    cases, codes = shops(rng, 3000, 60)
    truth = expit(4 * (rng.normal(size=60)[codes] + np.sin(2 * cases.x0) + cases.x1**2 / 2))
    assert not fitted(cases, truth, rng).has_interactions
