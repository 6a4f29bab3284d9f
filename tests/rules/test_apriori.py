import math
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesdecide as bd
from tests.rules.reference import all_rules, as_rules, as_sets, frequent_sets, small_baskets

SHOP = [
    ["milk", "bananas", "chocolate"],
    ["milk", "chocolate"],
    ["milk", "bananas"],
    ["chocolate"],
    ["chocolate"],
    ["milk", "chocolate"],
]
sides = st.none() | st.sets(st.integers(0, 7), min_size=1)


def by_sides(rules):
    return bd.to_frame(rules).set_index(["antecedent", "consequent"]).to_dict("index")


@settings(max_examples=200)
@given(
    small_baskets,
    st.integers(1, 3),
    st.fractions(0, 1, max_denominator=7),
    st.none() | st.integers(1, 5),
    st.none() | st.integers(1, 3),
    sides,
    sides,
)
def test_equals_the_reference(baskets, count, confidence, length, most, left, right):
    baskets = [*baskets, [0, 1, 2, 3], [4, 5, 6, 7]]
    expected = {
        (x, y): counts
        for (x, y), counts in all_rules(frequent_sets(baskets, count), confidence).items()
        if len(x | y) <= (length or 9) and len(y) <= (most or 9)
        if x <= (left or x) and y <= (right or y)
    }
    found = bd.apriori(
        baskets,
        min_count=count,
        min_confidence=float(confidence),
        max_length=length,
        max_consequent=most,
        antecedent=left,
        consequent=right,
    )
    assert as_rules(found) == expected


def test_textbook_rules_and_measures():
    rules = by_sides(bd.apriori(SHOP, min_count=1, min_confidence=0, measures="all"))
    assert rules[("milk",), ("bananas",)]["support"] == 2 / 6
    assert rules[("milk",), ("bananas",)]["confidence"] == 2 / 4
    assert rules[("bananas",), ("milk",)]["confidence"] == 1
    assert rules[("bananas",), ("milk",)]["conviction"] == math.inf
    assert rules[("milk",), ("chocolate",)] == pytest.approx(
        {
            "count": 3,
            "support": 3 / 6,
            "confidence": 3 / 4,
            "lift": 0.9,
            "leverage": 3 / 6 - 4 / 6 * 5 / 6,
            "conviction": (1 / 6) / (1 / 4),
            "jaccard": 3 / 6,
            "cosine": 3 / math.sqrt(4 * 5),
            "kulczynski": (3 / 4 + 3 / 5) / 2,
            "certainty": (3 / 4 - 5 / 6) / (1 / 6),
            "odds_ratio": 0,
            "phi": np.corrcoef([1, 1, 1, 0, 0, 1], [1, 1, 0, 1, 1, 1])[0, 1],
            "zhang": (3 / 4 - 1) / 1,
        }
    )


def test_no_measure_is_nan_for_an_item_in_every_basket():
    rules = bd.apriori([["a", "b"], ["a"]], min_count=1, min_confidence=0, measures="all")
    assert not bd.to_frame(rules).isna().any(axis=None)


def test_a_confidence_exactly_on_the_threshold_is_kept():
    baskets = 3 * [["tea", "jam"]] + [["tea"], ["oil"]]
    assert (("tea",), ("jam",)) in by_sides(bd.apriori(baskets, min_count=1, min_confidence=0.75))


@pytest.mark.parametrize(
    ("support", "confidence", "expected"),
    [(0.001, 0.5, 5_668), (0.001, 0.8, 410), (0.006, 0.25, 463), (0.001, 0.500001, 5_216)],
)
def test_grocery_counts(groceries, support, confidence, expected):
    rules = bd.apriori(groceries, min_support=support, min_confidence=confidence)
    assert rules.sizes["rule"] == expected


def test_a_consequent_narrows_the_search(groceries, grocery_rules):
    milk = bd.apriori(groceries, min_support=0.001, min_confidence=0.5, consequent="whole milk")
    assert milk.sizes["rule"] == 2_679
    assert as_rules(milk).items() <= as_rules(grocery_rules).items()


def test_constraints_avoid_an_explosion_elsewhere():
    baskets = 5 * [list(range(100, 140))] + 3 * [[1, 2]]
    assert bd.apriori(baskets, min_count=2, min_confidence=1, consequent=2).sizes["rule"] == 1
    rules = bd.apriori(baskets, min_count=2, min_confidence=1, antecedent=range(100, 110))
    assert rules.sizes["rule"] == 30 * (2**10 - 1) + 10 * (2**9 - 1)


def test_a_common_consequent_among_many_rare_items():
    pairs = np.random.default_rng(1).integers(1, 10_000, (40_000, 2))
    baskets = np.column_stack([pairs, np.arange(40_000) % 4 // 3 - 1]).tolist()
    every = as_rules(bd.apriori(baskets, min_count=2, min_confidence=0.5))
    found = as_rules(bd.apriori(baskets, min_count=2, min_confidence=0.5, consequent=-1))
    assert found == {sides: counts for sides, counts in every.items() if sides[1] == {-1}} != {}


def test_top_lift_of_groceries(groceries):
    best = bd.apriori(groceries, min_support=0.001, min_confidence=0.5, top=1)
    ((sides, measures),) = by_sides(best).items()
    assert sides == (("Instant food products", "soda"), ("hamburger meat",))
    assert measures["lift"] == pytest.approx(18.99565, abs=1e-5)


@pytest.mark.parametrize("by", ["support", "leverage", "lift"])
@given(small_baskets, st.integers(1, 6))
def test_top_rules_need_no_support(by, baskets, top):
    n = len(baskets)
    rules = all_rules(frequent_sets(baskets, 1), Fraction(1, 2))
    tables = sorted((c for (_, y), c in rules.items() if len(y) == 1), reverse=True)
    if by == "lift" and len(tables) > 100 * top:
        tables = [table for table in tables if table[0] >= tables[100 * top - 1][0]]
    scores = [
        {"support": xy / n, "leverage": xy / n - x * y / n**2, "lift": xy * n / (x * y)}[by]
        for xy, x, y in tables
    ]
    found = bd.apriori(baskets, min_confidence=0.5, top=top, by=by)
    assert found[by].values.tolist() == pytest.approx(sorted(scores, reverse=True)[:top])


def test_too_many_rules_are_refused():
    with pytest.raises(bd.LimitError, match=r"10,000 rules.*max_consequent"):
        bd.apriori([range(12)], min_count=1, min_confidence=1, max_consequent=None, limit=10_000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"consequent": "Milk"}, r"'Milk'.*closest are \['milk'\]"),
        ({"antecedent": []}, "names no item"),
        ({"min_confidence": 80}, "min_confidence is 80"),
        ({"measures": ["interest"]}, "'lift'"),
        ({"top": 0}, "top is 0"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        bd.apriori(SHOP, **{"min_count": 1, "min_confidence": 0.5, **options})


def test_rules_describe_who_is_referred():
    income = np.arange(400.0)
    applicants = xr.Dataset({"income": ("obs", income)}, {"obs": np.arange(400) + 800})
    bad = xr.DataArray(np.where(income < 100, 0.5, 0.01), coords=applicants.coords)
    loss = bd.zero_one_table(["good", "bad"], reject=0.2)
    referred = applicants.assign(decision=bd.decide({"bad": bad}, loss).decision)
    rules = bd.apriori(referred, min_support=0.02, min_confidence=0.8, consequent="decision=reject")
    assert as_rules(rules) == {
        (frozenset(["income=(-inf, 100)"]), frozenset(["decision=reject"])): (100, 100, 100)
    }
    every = bd.apriori(referred, min_support=0.02, min_confidence=0.8, consequent="decision")
    assert every.sizes["rule"] == 4


def saved(result, folder):
    result.to_netcdf(folder / "result.nc")
    return xr.load_dataset(folder / "result.nc")


@pytest.mark.parametrize(
    "select",
    [
        lambda rules, _: rules.isel(rule=rules.lift > 1),
        lambda rules, _: rules.where(rules.lift > 1, drop=True),
        lambda rules, _: rules.sortby("item", ascending=False).sel(rule=rules.lift > 1),
        lambda rules, _: rules.transpose().sortby("lift").query(rule="lift > 1"),
        lambda rules, folder: saved(rules.where(rules.lift > 1, drop=True), folder),
    ],
)
def test_results_survive_selection(select, tmp_path):
    rules = bd.apriori(30 * SHOP, min_count=1, min_confidence=0, max_consequent=None)
    chosen, frame = select(rules, tmp_path), bd.to_frame(rules)
    pd.testing.assert_frame_equal(bd.to_frame(chosen).sort_index(), frame[frame.lift > 1])
    plain = rules.isel(rule=np.flatnonzero(frame.lift > 1))
    for step in (bd.credible, bd.prune):
        assert as_rules(step(chosen)) == as_rules(step(plain)) != {}
    assert bd.recommend(chosen, [["bananas"]])["item"].values.tolist() == ["milk"]


@pytest.mark.parametrize("count", [2, 9])
def test_itemsets_and_empty_results_can_be_saved(count, tmp_path):
    sets = bd.itemsets(SHOP, min_count=count)
    assert as_sets(saved(sets.sortby("count"), tmp_path)) == frequent_sets(SHOP, count)
    none = saved(bd.apriori(SHOP, min_count=count + 2, min_confidence=1), tmp_path)
    for result in (bd.credible(none), bd.prune(none), bd.recommend(none, SHOP)):
        assert bd.to_frame(result).empty


def test_damaged_results_are_refused():
    rules = bd.apriori(SHOP, min_count=1, min_confidence=0)
    for damaged, message in [
        (rules.where(rules.lift > 1), "drop=True"),
        (rules.isel(item=[0, 2]), "selected away"),
        (rules[["count", "lift"]], "drop_vars"),
        (bd.itemsets(SHOP, min_count=1), "apriori"),
    ]:
        with pytest.raises(ValueError, match=message):
            bd.prune(damaged)


def test_reading_a_result_does_not_load_numba():
    code = "import sys, bayesdecide.rules.frames; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_one_selected_row_keeps_its_items_in_a_frame():
    lists = [["tea", "jam"], ["tea", "jam"], ["tea"]]
    rule = bd.to_frame(bd.apriori(lists, min_count=2, min_confidence=1).isel(rule=0))
    assert rule[["antecedent", "consequent", "count"]].values.tolist() == [[("jam",), ("tea",), 2]]
    itemset = bd.to_frame(bd.itemsets(lists, min_count=3).isel(itemset=0))
    assert itemset[["items", "count"]].values.tolist() == [[("tea",), 3]]
