"""Numbers with few or much repeated values."""

import numpy as np
import pandas as pd
import pytest

import bayesdecide as bd


@pytest.mark.parametrize(
    ("centres", "model"), [([0, 10], "naive"), ([0, 20], "lda"), ([0, 20, 40], "qda")]
)
def test_groups_of_whole_numbers_that_lie_far_apart_are_found(centres, model):
    rng = np.random.default_rng(0)
    truth = np.repeat(range(len(centres)), [140, 100, 60][: len(centres)])
    steps = rng.choice([-1, 0, 1], len(truth), p=[0.25, 0.5, 0.25])
    table = pd.DataFrame({"x": np.take(centres, truth) + steps, "z": rng.normal(size=len(truth))})
    fit = bd.cluster(table, len(centres), model=model, seed=1)
    memberships = fit.predict().mean(("chain", "draw")).values
    assert memberships[np.arange(len(truth)), truth].min() > 0.99


def test_a_column_of_mostly_zeros_takes_no_cluster():
    rng, group = np.random.default_rng(0), np.repeat([0, 1, 2], [150, 90, 60])
    table = pd.DataFrame(rng.normal(np.array([[0, 0], [6, 1], [2, 7]])[group]), columns=["x", "y"])
    table["spent"] = rng.gamma(2, 10, 300) * (rng.random(300) > 0.6)
    found = bd.cluster(table, 3, seed=1).predict().mean(("chain", "draw")).argmax("state")
    assert (found == group).mean() > 0.98


@pytest.mark.parametrize("kinds", [("f4", "f8"), ("f8", "f4")])
def test_a_two_valued_fraction_is_one_level_in_either_precision(kinds):
    table = pd.DataFrame({"dose": [0.1, 0.7] * 20, "y": [0, 1, 0, 1, 1, 1, 0, 0] * 5})
    past, new = (table.astype({"dose": kind}) for kind in kinds)
    fit = bd.fit(past, "y", model="naive", seed=1)
    assert (fit.predict(new) == fit.predict(past)).all()
