"""Every type of column gives the same table by every route, and rows keep their labels."""

import datetime as dt
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr

import bayesdecide as bd
from bayesdecide.core.partitions import chunked_variable, shared
from bayesdecide.core.tables import as_table, with_settled_kinds
from bayesdecide.fit.columns import as_floats, kind_of

DAY, NOON = dt.date(1970, 1, 11), dt.datetime(1970, 1, 2, 12)
TOKYO = NOON.replace(tzinfo=dt.timezone(dt.timedelta(hours=9)))
# The type, a value, its kind, and that value in days if it is a time.
TYPES = {
    "integer": (pa.int64(), 7, "number", 7),
    "byte": (pa.uint8(), 200, "number", 200),
    "single": (pa.float32(), 0.5, "number", 0.5),
    "decimal": (pa.decimal128(12, 2), Decimal("1200.10"), "number", 1200.1),
    "date": (pa.date32(), DAY, "date", 10),
    "last_date": (pa.date32(), dt.date(9999, 12, 31), "date", 2_932_896),
    "timestamp": (pa.timestamp("us"), NOON, "date", 1.5),
    "zoned": (pa.timestamp("us", "Asia/Tokyo"), TOKYO, "date", 1.125),
    "duration": (pa.duration("us"), dt.timedelta(hours=6), "duration", 0.25),
    "flag": (pa.bool_(), True, "label", True),
    "text": (pa.string(), "tea", "label", "tea"),
    "coded": (pa.dictionary(pa.int32(), pa.string()), "jam", "label", "jam"),
}
GAPS = np.array([True, True, False, False, False, True])  # a whole partition, and part of one
ROUTES = {
    "pandas": pd.read_parquet,
    "pandas on Arrow": lambda path: pd.read_parquet(path, dtype_backend="pyarrow"),
    "nullable pandas": lambda path: pd.read_parquet(path, dtype_backend="numpy_nullable"),
    "Polars": pl.read_parquet,
    "Arrow": pq.read_table,
    "Dask": lambda path: dd.read_parquet(path, split_row_groups=True),
    "Dask on Arrow": lambda path: dd.from_pandas(ROUTES["pandas on Arrow"](path), 3),
    "chunked Dataset": lambda path: xr.Dataset(
        {name: ("obs", x.to_numpy()) for name, x in pd.read_parquet(path).items()}
    ).chunk(obs=2),
    "Parquet": bd.read_table,
    "chunked Parquet": lambda path: bd.read_table(path, chunks=2),
}
LOSS = {"approve": {"good": 0, "bad": 5}, "decline": {"good": 1, "bad": 0}}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("gaps", [GAPS, GAPS & False], ids=["gaps", "full"])
def test_every_type_keeps_its_kind_and_values(route, gaps, tmp_path):
    columns = {
        name: pa.array([None if gap else value for gap in gaps], kind)
        for name, (kind, value, *_) in TYPES.items()
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=2)
    table = with_settled_kinds(as_table(ROUTES[route](tmp_path / "a.parquet")))
    assert {name: kind_of(x) for name, x in table.items()} == {n: t[2] for n, t in TYPES.items()}
    for name, (*_, kind, expected) in TYPES.items():
        values = table[name].values if kind == "label" else as_floats(table[name], kind)
        assert pd.isna(values).tolist() == gaps.tolist(), name
        assert values[~gaps].tolist() == [expected] * (~gaps).sum(), name


@pytest.fixture(scope="module")
def loans():
    return bd.simulate_loans(600, seed=1).to_dataframe().rename_axis("id").reset_index()


@pytest.fixture(scope="module")
def fit(loans):
    return bd.fit(loans, "status", model="naive", features=["income", "age"], seed=1)


def reordered(frame):
    """Give each partition's rows in a new order each time, as a shuffle does."""
    seeds = iter(range(1000))
    return frame.map_partitions(lambda x: x.sample(frac=1, random_state=next(seeds)), meta=frame)


def merged(loans):
    left, right = loans.drop(columns="age"), loans[["id", "age"]].sample(frac=1, random_state=0)
    return dd.from_pandas(left, 4).merge(dd.from_pandas(right, 4, sort=False), on="id")


def test_rows_that_move_keep_their_labels_and_costs(fit, loans):
    loans = loans.set_index("id")
    frame = reordered(dd.from_pandas(loans, 3))
    expected = fit.decide(loans, bd.loss_table(LOSS) * as_table(loans)["amount"])
    amount = frame["amount"]
    costs = {"approve": {"good": 0, "bad": 5 * amount}, "decline": {"good": amount, "bad": 0}}
    result = fit.decide(frame, bd.loss_table(costs))
    for name in ("risk", "decision"):  # each is a pass of its own
        xr.testing.assert_equal(result[name].compute().sortby("obs"), expected[name])


def test_a_merge_without_labels_is_the_same_table_each_time(fit, loans):
    frame = reordered(merged(loans))
    first, second = as_table(frame).compute(), as_table(frame).compute()
    xr.testing.assert_identical(first, second)
    assert first["age"].values.tolist() == loans["age"][first["id"].values].tolist()
    costs = {"approve": {"good": 0, "bad": frame["amount"].compute()}, "decline": 1}
    with pytest.raises(ValueError, match="labels"):
        fit.decide(frame, bd.loss_table(costs))
    with pytest.raises(ValueError, match="set_index"):
        bd.loss_table({"approve": {"good": 0, "bad": frame["amount"]}, "decline": 1})


SHUFFLED = {
    "merged": merged,
    "repeated labels": lambda loans: merged(loans).set_index("age", drop=False),
    "renumbered": lambda loans: merged(loans).repartition(npartitions=1).reset_index(drop=True),
    "shuffled": lambda loans: dd.from_pandas(loans, 4).shuffle("age"),
    "indexed": lambda loans: merged(loans).set_index("id", drop=False),
    "persisted": lambda loans: merged(loans).persist(),
}
MATCHED = {
    "shuffled": ["lazy", "computed"],
    "indexed": ["lazy", "computed", "values"],
    "persisted": ["lazy", "computed", "values"],
}


@pytest.mark.parametrize("name", SHUFFLED)
def test_costs_from_a_shuffled_frame_meet_their_rows_or_are_refused(fit, loans, name):
    frame = SHUFFLED[name](loans[["id", "income", "age", "amount"]])
    series = frame["amount"].compute()

    def risks(table, amount):
        loss = bd.loss_table({"approve": {"good": 0, "bad": amount}, "decline": 1})
        return np.sort(fit.decide(table, loss)["risk"].sel(action="approve").values)

    expected = risks(loans, loans["amount"])
    for form, amount in {
        "lazy": frame["amount"],
        "computed": series,
        "values": series.values,
    }.items():
        if form in MATCHED.get(name, []):
            np.testing.assert_allclose(risks(frame, amount), expected)
        else:
            with pytest.raises(ValueError, match="labels"):
                risks(frame, amount)
    table = as_table(frame)
    np.testing.assert_allclose(risks(table, table["amount"]), expected)
    if name == "repeated labels":  # fewer columns give the rows that share a label another order
        with pytest.raises(ValueError, match="labels"):
            risks(table, as_table(frame[["amount"]])["amount"])
    priced = fit.decide(frame, lambda y, a, amount: (y == "bad") * a * amount, actions=[0, 1])
    np.testing.assert_allclose(np.sort(priced["risk"].sel(action=1).values), expected)


def test_partitions_that_change_are_refused(loans):
    seeds = iter(range(1000))
    frame = dd.from_pandas(loans, 2)
    frame = frame.map_partitions(lambda x: x.sample(9, random_state=next(seeds)), meta=frame)
    with pytest.raises(ValueError, match="persist"):
        as_table(frame).compute()


def test_no_partition_is_cast_to_other_values():
    like = xr.Variable("obs", np.empty(0, int))
    assert chunked_variable([shared(np.array([2.0]))], [1], like).values.tolist() == [2]
    with pytest.raises(ValueError, match="would change"):
        chunked_variable([shared(np.array([np.nan]))], [1], like).compute()
