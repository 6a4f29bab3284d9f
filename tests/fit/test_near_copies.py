"""Rows that nearly copy others, on simulated customers."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree
from sklearn.metrics import adjusted_rand_score

import bayesdecide as bd
from bayesdecide.fit.training import Training


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def copies(table):
    return Training.select(table, "y", None).copies()


def customers(rng, count=300, columns=5, shift=0):
    table = pd.DataFrame(rng.normal(size=(count, columns))).add_prefix("x")
    return table.assign(y=rng.logistic(size=count) < table.x0 + shift)


def jittered(rng, table, times=4, noise=0.02):
    table = table.loc[table.index.repeat(times)].reset_index(drop=True)
    table.iloc[:, :-1] += noise * rng.normal(size=table.iloc[:, :-1].shape)
    return table


def statements(rng, table, changing=1):
    table = jittered(rng, table, noise=0)
    table.iloc[:, :-1] = (3 * table.iloc[:, :-1]).round()
    return table.assign(**{f"b{at}": rng.normal(size=len(table)) for at in range(changing)})


def mixed(rng, table):
    table = statements(rng, table)
    return table.assign(
        x1=table.x1.astype(str),
        x2=table.x2.where(table.x2 != 0),
        x3=pd.Timestamp("2020-01-01") + pd.to_timedelta(table.x3, "D"),
        month=table.index % 4,
    )


def few_columns(rng, table):
    return statements(rng, table.drop(columns=["x3", "x4"]))


def noisy(rng, table):
    return jittered(rng, table, times=5, noise=0.1)


def smote(rng, table):
    rare = table[table.y].to_numpy(float)[:, :-1]
    starts = rng.integers(len(rare), size=len(table) - 2 * len(rare))
    ends = KDTree(rare).query(rare, 6)[1][starts, rng.integers(1, 6, len(starts))]
    made = rare[starts] + rng.random((len(starts), 1)) * (rare[ends] - rare[starts])
    made = pd.DataFrame(made, columns=table.columns[:-1]).assign(y=True)
    return pd.concat([table, made], ignore_index=True)


@pytest.mark.parametrize(
    "repeated", [jittered, statements, mixed, lambda rng, x: statements(rng, x, changing=10)]
)
def test_a_customers_rows_are_one_group(rng, repeated):
    found = copies(repeated(rng, customers(rng)))
    assert adjusted_rand_score(np.arange(300).repeat(4), found) > 0.97


def test_much_noise_is_seen_through_in_many_columns(rng):
    found = copies(jittered(rng, customers(rng, columns=15), noise=0.2))
    assert adjusted_rand_score(np.arange(300).repeat(4), found) > 0.9


def test_interpolated_rows_join_the_real_ones_of_their_state(rng):
    table = smote(rng, customers(rng, 1000, shift=-2))
    found = copies(table)
    assert found[:1000].tolist() == list(range(1000))
    assert np.mean(found[1000:] < 1000) > 0.97
    assert table.y[found[1000:]].all()


def test_sharp_rules_and_dependent_columns_make_no_copies(rng):
    a, b = rng.normal(size=(2, 1500))
    i, j, k = rng.integers(4, size=(3, 1500))
    for columns, y in [
        ([a, b, a + b, a - b], np.sin(6 * a) * np.sin(6 * b) > 0),
        ([a, 2 * a, 1 - a], b > 0),
        ([a, np.where(i, b, a), np.where(i, rng.normal(size=1500), 0)], i == 0),
        ([i, j, k, 4 * i + j, 2 * k + j, a], (i + j + k) % 2),
    ]:
        assert copies(pd.DataFrame(np.transpose(columns)).assign(y=y)).tolist() == list(range(1500))


@pytest.mark.parametrize("repeated", [jittered, noisy, statements, few_columns, smote])
def test_the_default_model_does_not_memorise_them(rng, repeated):
    table = customers(rng, 1000, shift=-2) if repeated is smote else customers(rng)
    assert not bd.fit(repeated(rng, table), "y", draws=250, seed=1).has_interactions


@pytest.mark.parametrize("odd", [0.0, np.nan, np.inf, 1e308])
def test_odd_values_hide_no_copies(rng, odd):
    table = jittered(rng, customers(rng))
    table = table.assign(same=odd, some=np.where(table.index // 4 % 3, table.x0, -odd))
    assert adjusted_rand_score(np.arange(300).repeat(4), copies(table)) > 0.97


@pytest.mark.parametrize("seed", range(8))
def test_independent_rows_of_a_predictable_outcome_are_no_copies(seed):
    rng = np.random.default_rng(seed)
    x, states = rng.normal(size=(1000, 3)), rng.integers(60, size=1000)
    y = x.sum(axis=1) > 0
    some = y & (rng.random(1000) < 0.4)
    for columns, outcome in [
        (x, y),
        (rng.normal(size=(60, 3))[states] + 0.05 * x, states),
        (np.exp(x[:, :2]) * np.c_[~some, np.ones(1000)], y),
        (np.c_[np.where(some, np.nan, x[:, 0]), x[:, 1:]], y),
        (np.c_[np.where(some, x[:, 1], x[:, 0]), x[:, 1:]], y),
    ]:
        assert copies(pd.DataFrame(columns).assign(y=outcome)).tolist() == list(range(1000))


@pytest.mark.parametrize(
    ("count", "columns", "noise"),
    [(2000, 5, 0.1), (1000, 5, 0.15), (1000, 3, 0.05), (500, 2, 0.02)],
)
def test_copies_that_mingle_with_other_cases_are_not_memorised(rng, count, columns, noise):
    table = jittered(rng, customers(rng, count, columns), times=3, noise=noise)
    assert not bd.fit(table, "y", draws=250, seed=1).has_interactions
