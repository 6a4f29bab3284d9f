import tracemalloc
from itertools import combinations

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import bayesdecide as bd
from bayesdecide.core import blocks
from bayesdecide.rules import search
from bayesdecide.rules.encoding import encode
from tests.rules.reference import as_sets, frequent_sets, of_kind, small_baskets

KINDS = ("frequent", "closed", "maximal")


def sizes(data, **threshold):
    return [bd.itemsets(data, kind=kind, **threshold).sizes["itemset"] for kind in KINDS]


@pytest.mark.parametrize("kind", KINDS)
@given(small_baskets, st.integers(1, 4), st.none() | st.integers(1, 4))
def test_equals_level_wise_apriori(kind, baskets, count, length):
    expected = of_kind(frequent_sets(baskets, count), kind)
    expected = {items: n for items, n in expected.items() if len(items) <= (length or 99)}
    assert as_sets(bd.itemsets(baskets, min_count=count, max_length=length, kind=kind)) == expected


def test_sparse_baskets_equal_level_wise_apriori():
    rng = np.random.default_rng(1)
    baskets = [np.minimum(rng.zipf(1.4, rng.integers(1, 9)), 60).tolist() for _ in range(1500)]
    expected = frequent_sets(baskets, 12)
    for kind in KINDS:
        assert as_sets(bd.itemsets(baskets, min_count=12, kind=kind)) == of_kind(expected, kind)


@pytest.fixture(scope="module")
def tall():
    """Enough rows that they are merged and that the search splits itself into later tasks."""
    return np.random.default_rng(2).random((60_000, 17)) < np.linspace(0.6, 0.95, 17)


def test_tall_dense_data_equals_a_sum_over_supersets(tall):
    counts = np.bincount(tall @ (1 << np.arange(17)), minlength=1 << 17)
    for bit in range(17):
        halves = counts.reshape(-1, 2, 1 << bit)
        halves[:, 0] += halves[:, 1]
    masks = np.flatnonzero(counts >= 3000)[1:]
    larger = np.max([np.where(masks >> b & 1, 0, counts[masks | 1 << b]) for b in range(17)], 0)
    wanted = (masks, masks[larger < counts[masks]], masks[larger < 3000])
    for kind, expected in zip(KINDS, wanted, strict=True):
        result = bd.itemsets(tall, min_count=3000, kind=kind)
        found = np.append(1 << result["item"].values, 0)[result.members.values].sum(axis=1)
        np.testing.assert_array_equal(np.sort(found), expected)
        np.testing.assert_array_equal(result["count"], counts[found])


def test_rows_come_in_the_same_order_on_any_number_of_cores(tall, monkeypatch):
    usual = bd.itemsets(tall, min_count=3000)
    monkeypatch.setattr(blocks, "core_count", lambda: 5)
    xr.testing.assert_identical(bd.itemsets(tall, min_count=3000), usual)


@pytest.mark.parametrize(
    ("name", "support", "expected"),
    [
        ("chess.dat.gz", 0.6, [254_944, 98_392, 3_323]),
        ("mushroom.dat.gz", 0.1, [574_431, 4_885, 547]),
        ("retail.dat.gz", 0.001, [7_589, 7_572, 3_452]),
        ("T10I4D100K.dat", 0.005, [1_073, 1_073, 585]),
    ],
)
def test_known_counts(public_data, name, support, expected):
    assert sizes(bd.read_baskets(public_data / "baskets" / name), min_support=support) == expected


def test_textbook_counts():
    baskets = ["125", "24", "23", "124", "13", "23", "13", "1235", "123"]
    assert sizes(list(map(list, baskets)), min_count=2) == [13, 9, 3]


def test_a_support_exactly_on_the_threshold_is_kept():
    baskets = 7 * [["tea", "jam"]] + 93 * [["oil"]]
    for support in (0.07, np.float32(0.07)):
        assert bd.itemsets(baskets, min_support=support).sizes["itemset"] == 4
    assert bd.itemsets(baskets, min_support=0.0700001).sizes["itemset"] == 1
    assert as_sets(bd.itemsets(5 * [["a"]] + [[]], min_support=5 / 6)) == {frozenset("a"): 5}


def test_memory_follows_the_entries():
    baskets = np.random.default_rng(3).integers(200_000, size=(1_000_000, 3)).tolist()
    bd.itemsets(baskets[:10], min_count=1)
    tracemalloc.start()
    result = bd.itemsets(baskets, min_count=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * 3_000_000
    assert 199_000 < result.sizes["itemset"] < 201_000


def test_one_basket_of_forty_items():
    basket = [list(range(40))]
    with pytest.raises(bd.LimitError, match=r"limit of 10,000,000 .*max_length"):
        bd.itemsets(basket, min_support=0.5)
    assert bd.itemsets(basket, min_support=0.5, max_length=2).sizes["itemset"] == 820
    for kind in KINDS[1:]:
        assert as_sets(bd.itemsets(basket, min_support=0.5, kind=kind)) == {frozenset(range(40)): 1}


def test_maximal_sets_are_found_where_even_the_closed_ones_explode():
    baskets = list(combinations(range(40), 39))
    assert as_sets(bd.itemsets(baskets, min_count=1, kind="maximal")) == dict.fromkeys(
        map(frozenset, baskets), 1
    )
    with pytest.raises(bd.LimitError, match="min_support"):
        bd.itemsets(baskets, min_count=1, kind="closed", limit=100_000)


def test_a_result_that_no_memory_could_hold_names_the_way_out():
    with pytest.raises(bd.LimitError, match=r"memory.*max_length"):
        bd.itemsets([range(52)], min_count=1, limit=10**17)


def test_the_limit_is_inclusive():
    assert bd.itemsets([[1, 2, 3]], min_count=1, limit=7).sizes["itemset"] == 7
    with pytest.raises(bd.LimitError):
        bd.itemsets([[1, 2, 3]], min_count=1, limit=6)


def test_an_item_in_every_basket_is_frequent():
    expected = {frozenset("a"): 2, frozenset("b"): 1, frozenset("ab"): 1}
    assert as_sets(bd.itemsets([["a", "b"], ["a"]], min_count=1)) == expected


def test_nothing_frequent_gives_the_usual_variables():
    result = bd.itemsets([["a"], ["b"]], min_count=2)
    assert result.sizes["itemset"] == 0
    assert list(bd.to_frame(result)) == ["items", "count", "support", "length"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"min_support": 0}, "min_count"),
        ({"min_support": 5}, "min_count"),
        ({"min_support": float("nan")}, "min_count"),
        ({}, "exactly one"),
        ({"min_support": 0.1, "min_count": 2}, "exactly one"),
        ({"min_count": 0.5}, "whole number"),
        ({"min_count": 1, "max_length": 0}, "max_length"),
        ({"min_count": 1, "kind": "free"}, "'closed'"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        bd.itemsets([["a"]], **settings)


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_search_is_rehearsed_and_never_refused_within_the_limit(kind, monkeypatch):
    monkeypatch.setattr(search, "_LONG_SEARCH", -1)
    held = np.random.default_rng(1).random((600, 7)) < 0.5
    expected = of_kind(frequent_sets([np.flatnonzero(row).tolist() for row in held], 2), kind)
    assert as_sets(bd.itemsets(held, min_count=2, kind=kind, limit=len(expected))) == expected


def test_the_first_baskets_alone_can_show_that_a_search_passes_the_limit():
    pairs = [[at, at + 1] for at in range(0, 200, 2)]  # 300 itemsets
    frequent = search.frequent_items(encode(8 * pairs).coded, 1)
    search._check_limit_on_subsamples(frequent, search.SearchCriteria(1, 2, search.FREQUENT), 300)
    with pytest.raises(bd.LimitError):
        search._check_limit_on_subsamples(
            frequent, search.SearchCriteria(1, 2, search.FREQUENT), 299
        )


def test_codes_have_one_type_unless_the_result_is_large():
    few, many = (bd.itemsets([range(items)], min_count=1, max_length=1) for items in (3, 3000))
    assert few.members.dtype == many.members.dtype
    large = bd.itemsets([range(19)], min_count=1)
    assert large.members.nbytes == 19 * (2**19 - 1)
