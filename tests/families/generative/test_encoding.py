"""Numbers that no Gaussian describes: flags, crowded values and wild ones."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bayesdecide as bd

MODELS = ["naive", "lda", "qda"]


def cases(count, seed):
    rng = np.random.default_rng(seed)
    y = rng.random(count) < 0.1
    return pd.DataFrame({"x": rng.normal(y), "y": y}), rng


def mean_of(fit, table):
    return fit.predict(table).sel(state=True).mean(("chain", "draw"))


@pytest.mark.parametrize("model", MODELS)
def test_two_values_are_the_labels_that_they_stand_for(model):
    table, rng = cases(300, 0)
    flag = rng.random(300) < 0.05 + 0.3 * table.y
    numbers, words = (table.assign(flag=np.where(flag, *pair)) for pair in [(7.5, -2), "ba"])
    fits = [bd.fit(data, "y", model=model, seed=1) for data in (numbers, words)]
    xr.testing.assert_allclose(fits[0].predict(), fits[1].predict())


@pytest.mark.parametrize("model", ["naive", "qda"])
def test_columns_that_are_nearly_always_zero_do_no_harm(model, tmp_path):
    table, rng = cases(2600, 1)
    for name in "abcde":
        table[name] = (rng.random(2600) < 0.015) * rng.normal(0, 500, 2600)
    fit = bd.fit(table[:600], "y", model=model, seed=1, draws=100)
    fit.save(tmp_path / "fit.nc")
    new = table[:600].assign(x=table.x.values[600:1200].clip(-2, 2))
    truth = 1 / (1 + 9 * np.exp(0.5 - new.x))
    assert abs(mean_of(bd.load(tmp_path / "fit.nc"), new) - truth.values).mean() < 0.04


def test_a_crowded_column_still_tells_large_from_small():
    table, rng = cases(4000, 2)
    table["gain"] = (rng.random(4000) < 0.15) * np.exp(rng.normal(5 + 2 * table.y))
    fit = bd.fit(table, "y", model="naive", seed=1, draws=100)
    small, none, large = mean_of(fit, pd.DataFrame({"x": 0.5, "gain": [50, 0, 2000]}))
    assert 2 * small < none < large / 2


@pytest.mark.filterwarnings("ignore:Read as missing")
@pytest.mark.parametrize("model", MODELS)
def test_one_wild_value_leaves_its_column_whole(model):
    table, rng = cases(500, 3)
    table["z"] = rng.normal(size=500)
    wild = table.assign(x=table.x.mask(table.index == 0, -1e12))
    clean, found = (mean_of(bd.fit(t, "y", model=model, seed=1), table[1:]) for t in (table, wild))
    assert_allclose(found, clean, atol=0.03)
