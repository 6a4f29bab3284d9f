import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import bayesdecide as bd
from tests.rules.reference import as_lists, as_sets

LISTS = [["a", "b"], ["b"], [], ["a", "c"]]
HOT = pd.DataFrame([[item in basket for item in "abc"] for basket in LISTS], columns=list("abc"))
RAGGED = pd.DataFrame([(basket + [None] * 2)[:2] for basket in LISTS])
LONG = pd.DataFrame({"order": [7, 8, 9, 5, 7, 5, 7], "sku": ["a", "b", None, "a", "b", "c", "a"]})


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (LISTS, {}),
        (pd.Series(LISTS), {}),
        (pl.Series(LISTS), {}),
        (dict(enumerate(map(tuple, LISTS))), {}),
        ([dict.fromkeys(basket).keys() for basket in LISTS], {}),
        (pd.Series(["a,b", "b", None, "a,c"]).str.split(","), {}),
        (pd.DataFrame({"items": [dict.fromkeys(row).keys() or np.nan for row in LISTS]}), {}),
        (pd.Series(LISTS).rename_axis("order"), {}),
        (RAGGED, {}),
        (RAGGED.fillna(""), {}),
        (HOT.assign(never=None), {}),
        (HOT.astype(float).replace(0, np.nan).astype(pd.SparseDtype(float)), {}),
        (HOT.astype(pd.SparseDtype(bool, True)), {}),
        (xr.DataArray(HOT.to_numpy()), {"item": list("abc")}),
        (RAGGED.to_numpy(), {}),
        (HOT, {}),
        (HOT.astype(float).replace(0, np.nan), {}),
        (HOT.astype(pd.SparseDtype(bool, False)), {}),
        (pl.from_pandas(HOT.astype(int)), {}),
        (xr.DataArray(HOT, dims=("obs", "item")).T, {}),
        (HOT.to_numpy(), {"item": list("abc")}),
        (sparse.coo_array(3 * HOT.to_numpy()), {"item": list("abc")}),
        (LONG, {"basket": "order", "item": "sku"}),
        (xr.Dataset.from_dataframe(HOT), {}),
    ],
)
def test_every_form_gives_the_same_baskets(data, options):
    assert as_lists(bd.baskets(data, **options)) == LISTS


@given(st.lists(st.lists(st.text("ab \n\x1fé\ud800", max_size=12), max_size=4), min_size=1))
def test_any_text_is_an_item_as_it_stands(lists):
    expected = [[item for item in dict.fromkeys(row) if item.strip()] for row in lists]
    assert as_lists(bd.baskets(lists)) == expected


def test_many_long_names_that_end_alike_stay_apart():
    lists = [
        [f"{at} with the same ending", f"{at // 2} with the same ending!"] for at in range(90_000)
    ]
    assert as_lists(bd.baskets(lists)) == lists


def test_missing_values_are_no_items_and_repeats_count_once():
    sets = as_sets(bd.itemsets([["a", np.nan], ["a", "b"]], min_support=0.5))
    assert sets == {frozenset("a"): 2, frozenset("b"): 1, frozenset("ab"): 1}
    assert as_sets(bd.itemsets([["a", "a", "b"], ["a"]], min_count=1)) == sets


def test_labels_keep_their_type():
    assert as_lists(bd.baskets([[1, "1", (2, 3)], [None, 1]])) == [[1, "1", (2, 3)], [1]]


def test_a_stored_zero_is_no_item():
    matrix = sparse.csr_array(([1, 0], [0, 1], [0, 2]))
    assert as_lists(bd.baskets(matrix)) == [[0]]
    assert matrix.nnz == 2


def test_a_table_gives_an_item_for_each_cell():
    table = pd.DataFrame(
        {
            "age": [20, 30, 40, 50, 60, np.nan],
            "home": ["own", "rent", None, "own", "own", "own"],
            "cars": [0, 1, 2, 1, np.nan, 1],
        },
        index=list("uvwxyz"),
    )
    result = bd.baskets(table, bins={"age": [40]})
    assert result.obs.values.tolist() == list("uvwxyz")
    assert as_lists(result.sel(obs=["z", "w", "u"])) == [
        ["home=own", "cars=1"],
        ["age=[40, inf)", "cars=2"],
        ["age=(-inf, 40)", "home=own", "cars=0"],
    ]


def test_numbers_are_cut_at_quantiles_and_a_common_least_value_gets_a_bin():
    table = pd.DataFrame({"x": np.arange(100), "debt": np.maximum(np.arange(100) - 89, 0)})
    counts = {min(s): n for s, n in as_sets(bd.itemsets(table, min_count=1, max_length=1)).items()}
    quarters = ["x=(-inf, 25)", "x=[25, 50)", "x=[50, 75)", "x=[75, inf)"]
    assert counts == dict.fromkeys(quarters, 25) | {"debt=(-inf, 1)": 90, "debt=[1, inf)": 10}


def test_selected_and_saved_baskets_can_be_mined(tmp_path):
    whole = bd.baskets(LISTS)
    whole.where(whole.length == 2, drop=True).sortby("item", ascending=False).to_netcdf(
        tmp_path / "b.nc"
    )
    assert as_sets(bd.itemsets(xr.load_dataset(tmp_path / "b.nc"), min_support=1)) == {
        frozenset("a"): 2
    }


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (["tea", "jam"], {}, "Basket 0 is 'tea'"),
        ([["tea"], 3], {}, "Basket 1 is 3"),
        ([[["tea"]]], {}, "flat list"),
        ("shop.csv", {}, "read_baskets"),
        ([], {}, "no baskets"),
        (LONG, {"basket": "order"}, "both basket= and item="),
        (LONG, {"basket": "sku", "item": "order"}, "1 rows have no 'sku'"),
        (LONG, {"basket": "order", "item": "name"}, r"lacks \['name'\]"),
        (LONG, {"bins": {"order": [8, 6]}}, "must rise"),
        (pd.DataFrame({"items": LISTS, "day": 1}), {}, "'items' holds lists"),
        (HOT.to_numpy().tolist(), {}, "one-hot"),
        (2 * HOT.astype(int).to_numpy().tolist(), {}, "one-hot"),
        (HOT.to_dict("records"), {}, "DataFrame"),
        (LONG, {"basket": ["order", "sku"], "item": "sku"}, "one of its columns"),
        (LONG, {"basket": "order", "item": "sku", "bins": 3}, "no bins"),
        (LONG.fillna(" "), {"basket": "sku", "item": "order"}, "1 rows have no 'sku'"),
        (LONG, {"bins": [6]}, "whole number"),
        (sparse.csr_array([[-1]]), {}, "negative"),
        (HOT.to_numpy(), {"item": ["a"]}, "3 labels"),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(ValueError, match=message):
        bd.baskets(data, **options)


def test_baskets_that_lost_entries_are_refused():
    with pytest.raises(ValueError, match="whole baskets"):
        bd.baskets(bd.baskets(LISTS).isel(entry=[0]))


def test_single_precision_numbers_are_binned_and_named_as_typed():
    table = pd.DataFrame({"x": [0.6, 0.7], "y": [0.1, 0.1]}, dtype=np.float32)
    expected = [["x=(-inf, 0.7)", "y=0.1"], ["x=[0.7, inf)", "y=0.1"]]
    assert as_lists(bd.baskets(table, bins={"x": [0.7]})) == expected


@pytest.mark.parametrize("parts", [None, 3])
def test_several_columns_name_a_basket(parts):
    days = pd.to_datetime(["2024-01-01", "2024-01-02"])
    rows = [(1, 0, "a"), (2, 0, "b"), (1, 1, "c"), (1, 0, "b"), (2, 1, "a"), (1, 1, "c")]
    table = pd.DataFrame([(m, days[d], i) for m, d, i in rows], columns=["member", "day", "sku"])
    data = dd.from_pandas(table, parts) if parts else table
    found = bd.baskets(data, basket=["member", "day"], item="sku").compute()
    expected = table.groupby(["member", "day"]).sku.agg(set).to_dict()
    assert dict(zip(found.obs.values, map(set, as_lists(found)), strict=True)) == expected
    with pytest.raises(ValueError, match="no 'day'"):
        bd.baskets(table.assign(day=table.day.shift()), basket=["member", "day"], item="sku")


def test_text_longer_than_the_first_buffer_and_empty_baskets():
    long = "é" * 1_500_000
    rows = [[], ["tea", long], [], [long, "jam"], []]
    assert as_lists(bd.baskets(rows)) == rows
