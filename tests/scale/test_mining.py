import dask.array
import dask.bag
import dask.dataframe
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import xarray as xr

import bayesdecide as bd
from bayesdecide.rules import basket_text, partitioned

rng = np.random.default_rng(1)
HELD = rng.random((400, 12)) < np.linspace(0.05, 0.7, 12)
HELD[:, 3] |= HELD[:, 1]
HELD[:, 11] = True
HELD[:100, 0] = False  # so that partitions differ in their items
NAMES = np.array([f"item {at}" for at in range(12)])
LISTS = [NAMES[row].tolist() for row in HELD]


@pytest.fixture(autouse=True)
def small_groups(monkeypatch):
    monkeypatch.setattr(partitioned, "GROUP_ENTRIES", 600)
    with dask.config.set(scheduler="sync"):
        yield


def rows_of(result):
    frame = bd.to_frame(result)
    return frame.sort_values(
        [name for name in frame if frame[name].dtype == object], ignore_index=True
    )


def long_table():
    baskets, items = np.nonzero(HELD)
    order = np.random.default_rng(2).permutation(len(items))
    return xr.Dataset({"order": ("obs", baskets[order]), "sku": ("obs", NAMES[items[order]])})


FORMS = {
    "bag": lambda size: dask.bag.from_sequence(LISTS, partition_size=size),
    "baskets": lambda size: bd.baskets(LISTS).chunk(obs=size),
    "one-hot": lambda size: pd.DataFrame(HELD, columns=NAMES).to_xarray().chunk(index=size),
    "matrix": lambda size: xr.DataArray(HELD, {"item": NAMES}, ("row", "item")).chunk(row=size),
    "array": lambda size: bd.baskets(dask.array.from_array(HELD, (size, 5)), item=NAMES),
    "lists": lambda size: pd.DataFrame({"items": LISTS}).to_xarray().chunk(index=size),
    "long": lambda size: bd.baskets(long_table().chunk(obs=size), basket="order", item="sku"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_chunked_form_gives_the_eager_itemsets(form):
    expected = rows_of(bd.itemsets(LISTS, min_count=6))
    pd.testing.assert_frame_equal(rows_of(bd.itemsets(FORMS[form](133), min_count=6)), expected)


@pytest.mark.parametrize("kind", ["frequent", "closed", "maximal"])
def test_the_partitioning_changes_nothing(kind):
    first, second = (bd.itemsets(FORMS["bag"](size), min_count=5, kind=kind) for size in (21, 399))
    xr.testing.assert_identical(first, second)
    expected = rows_of(bd.itemsets(LISTS, min_count=5, kind=kind))
    pd.testing.assert_frame_equal(rows_of(first), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"min_count": 8, "max_consequent": None},
        {"min_count": 5, "consequent": "item 3"},
        {"min_count": 5, "antecedent": ["item 1", "item 8"], "max_consequent": 2},
        {"min_count": 8, "consequent": ["item 3", "item 9"], "antecedent": list(NAMES[:3])},
        {"min_count": 1000},
    ],
)
def test_rules_equal_the_eager_ones(options):
    eager, chunked = (
        bd.apriori(x, min_confidence=0.4, **options) for x in (LISTS, FORMS["bag"](150))
    )
    pd.testing.assert_frame_equal(rows_of(chunked), rows_of(eager))
    pd.testing.assert_frame_equal(rows_of(bd.prune(chunked)), rows_of(bd.prune(eager)))
    for name in ("basket_size", "basket_size_count", "size_class_count"):
        np.testing.assert_array_equal(chunked[name], eager[name])


def test_bins_are_those_of_the_whole_table():
    loans = bd.simulate_loans(300, seed=1).sortby("income")
    eager, chunked = (bd.itemsets(x, min_count=15) for x in (loans, loans.chunk(obs=70)))
    pd.testing.assert_frame_equal(rows_of(chunked), rows_of(eager))


def test_the_limit_counts_all_groups():
    total = bd.itemsets(LISTS, min_count=5).sizes["itemset"]
    with pytest.raises(bd.LimitError, match="min_support"):
        bd.itemsets(FORMS["bag"](150), min_count=5, limit=total - 1)


def test_a_basket_file_is_read_in_blocks(tmp_path, monkeypatch):
    lines = [",".join(basket) for basket in LISTS]
    lines[300] += ',"tea, green"'
    (path := tmp_path / "shop.csv").write_text("\r\n".join(lines))
    monkeypatch.setattr(basket_text, "BLOCK_CHARACTERS", 1000)
    expected = bd.itemsets([*LISTS[:300], [*LISTS[300], "tea, green"], *LISTS[301:]], min_count=1)
    pd.testing.assert_frame_equal(
        rows_of(bd.itemsets(bd.read_baskets(path), min_count=1)), rows_of(expected)
    )


def test_a_dask_frame_is_binned_as_the_mined_table_was():
    table = pd.DataFrame({"x": np.arange(20), "y": np.repeat(["a", "b"], 10)})
    rules = bd.apriori(table, min_count=2, min_confidence=1)
    cases = dask.dataframe.from_pandas(pd.DataFrame({"x": [0, 1, 2, 3, 19]}), npartitions=2)
    assert bd.recommend(rules, cases)["item"].values.tolist() == [*4 * ["y=a"], "y=b"]


@pytest.mark.parametrize("chunks", [None, 100])
def test_parquet_lists_give_what_python_lists_give(tmp_path, chunks):
    lists = [*LISTS, None, [], [None, " ", "item 1", "item 1"]]
    numbers = [[2**60 + 1, None, 7]] * len(lists)
    table = pa.table({"id": range(len(lists)), "items": lists, "numbers": numbers})
    pyarrow.parquet.write_table(table, path := tmp_path / "shop.parquet", row_group_size=201)
    found = bd.read_baskets(path, item="items", chunks=chunks)
    expected = rows_of(bd.itemsets(lists, min_count=6))
    pd.testing.assert_frame_equal(rows_of(bd.itemsets(found, min_count=6)), expected)
    ids = bd.read_baskets(path, item="numbers", chunks=chunks)["item"]
    assert ids.values.tolist() == [2**60 + 1, 7]
    with pytest.raises(ValueError, match=r"columns of lists are \['items', 'numbers'\]"):
        bd.read_baskets(path)
