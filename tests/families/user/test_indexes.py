"""A group's label and its code give that group's own effect, or are refused."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import bayesdecide as bd
from tests.families.user.helpers import fitted, wrapped

CODES = np.array([0, 1, 2] * 4)
SHOPS = ["north", "south", "pier"]


def table_of(labels):
    return pd.DataFrame({"shop": np.array(labels)[CODES], "y": np.linspace(0, 1, 12)})


def build(data, dim="shop", name="shop_idx"):
    codes, shops = pd.factorize(np.asarray(data["shop"]))
    with pm.Model(coords={dim: shops} if dim else {}) as model:
        level = pm.Normal("level", dims=dim, shape=len(shops))
        pm.Normal("y", level[pm.Data(name, codes)], observed=np.asarray(data["y"]))
    return model


def fit_of(way, labels=SHOPS):
    table = table_of(labels)
    if way == "build":
        return fitted(table, "y", build)
    data = {
        "no table": None,
        "labels": table,
        "codes": table.assign(shop_idx=CODES).drop(columns="shop"),
        "both": table.assign(shop_idx=CODES),
    }
    return wrapped(build(table), data=data[way], target="y")


def assert_groups(fit, codes, **columns):
    means = fit.predict(pd.DataFrame(columns), noise=False)
    assert_allclose(means, fit.posterior["level"].values[..., codes])


@pytest.mark.parametrize("way", ["no table", "labels", "codes", "both", "build"])
def test_labels_and_codes_give_the_same_group(way, tmp_path):
    fit = fit_of(way)
    fit.save(tmp_path / "fit.nc")
    loaded = bd.load(tmp_path / "fit.nc", model=build if way == "build" else fit.model)
    for each in (fit, loaded):
        assert_groups(each, [1, 2], shop=["south", "pier"])
        assert_groups(each, [1, 2], shop_idx=[1, 2])
        assert_groups(each, [1, 2], shop_idx=["south", "pier"])
        assert_groups(each, [1, 2], shop=["south", "pier"], shop_idx=[1, 2])
    assert_allclose(fit.predict(noise=False), fit.posterior["level"].values[..., CODES])
    with pytest.raises(ValueError, match=r"different groups at obs \[0, 1\]"):
        fit.predict(pd.DataFrame({"shop": ["south", "pier"], "shop_idx": [0, 1]}))
    with pytest.raises(ValueError, match="different groups"):
        fit.predict({"shop": "mall", "shop_idx": 0})
    with pytest.raises(ValueError, match="code of the group 'south'"):
        fit.predict({"shop": 1})
    with pytest.warns(bd.UnfamiliarWarning, match=r"\['mall'\] in 'shop'"):
        fit.predict({"shop": "mall"})


@pytest.mark.parametrize("way", ["no table", "labels", "codes", "both", "build"])
def test_labels_that_are_other_groups_codes_are_not_guessed(way):
    fit = fit_of(way, [1, 2, 3])
    assert_groups(fit, [0, 2], shop=[1, 3])
    assert_groups(fit, [0, 2], shop=[1, 3], shop_idx=[0, 2])
    assert_allclose(fit.predict(noise=False), fit.posterior["level"].values[..., CODES])
    if way in ("codes", "both"):
        assert_groups(fit, [1], shop_idx=[1])
        with pytest.raises(ValueError, match=r"held codes\. For that group give 2"):
            fit.predict({"shop_idx": 3})
    else:
        with pytest.raises(ValueError, match="Give the labels in a column 'shop'"):
            fit.predict({"shop_idx": 1})


def test_a_code_is_not_a_new_label_among_numbers():
    fit = fit_of("no table", [101, 102, 103])
    assert_groups(fit, [1], shop_idx=[102])
    with pytest.raises(ValueError, match="code of the group 102 and may also be a label"):
        fit.predict({"shop_idx": 1})


def test_a_label_is_not_a_new_group_where_only_codes_are_known():
    fit = wrapped(build(table_of(SHOPS), dim=None))
    assert_groups(fit, [1], shop_idx=[1])
    with pytest.raises(ValueError, match="only by the codes"):
        fit.predict({"shop_idx": "south"})


def test_the_column_is_found_by_its_values_or_the_advice_works():
    table = table_of(SHOPS).assign(size=CODES * 10)
    assert_groups(fitted(table, "y", lambda data: build(data, "shops")), [2], shop=["pier"])
    with pytest.raises(ValueError, match=r"name the pm.Data after that column, and the dim"):
        fitted(table, "y", lambda data: build(data, None))
    assert_groups(fitted(table, "y", lambda data: build(data, "shops", "shop")), [2], shop=["pier"])


def test_two_indexes_into_one_dim():
    with pm.Model(coords={"team": [1, 2, 3]}) as model:
        level = pm.Normal("level", dims="team")
        lead = level[pm.Data("home_idx", CODES)] - level[pm.Data("away_idx", CODES[::-1])]
        pm.Normal("y", lead, observed=np.linspace(0, 1, 12))
    with pytest.raises(ValueError, match="could not tell from its codes"):
        wrapped(model)
    fit = wrapped(model, data=pd.DataFrame({"home": CODES + 1, "away": CODES[::-1] + 1}))
    level = fit.posterior["level"].values
    means = fit.predict({"home": 1, "away": 2}, noise=False)
    assert_allclose(means[..., 0], level[..., 0] - level[..., 1])
