"""The search for interactions reaches every column, state and level, on simulated truths."""

import numpy as np
import pandas as pd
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
