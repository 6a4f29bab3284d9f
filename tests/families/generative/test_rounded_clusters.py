"""Clusters in a rounded column of few values."""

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
