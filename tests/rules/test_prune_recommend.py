from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesdecide as bd
from tests.rules.reference import as_rules, small_baskets


def some_rules(baskets, seed):
    rules = bd.apriori(baskets, min_count=2, min_confidence=0.3, max_consequent=2, max_length=5)
    return rules.isel(rule=np.random.default_rng(seed).random(rules.sizes["rule"]) < 0.5)


@given(small_baskets, st.integers(0, 9))
def test_prune_equals_its_definition(baskets, seed):
    rules = some_rules(baskets, seed)
    confidence = {sides: Fraction(int(c[0]), int(c[1])) for sides, c in as_rules(rules).items()}
    expected = [
        (x, y)
        for (x, y), own in confidence.items()
        if not any(b == y and a < x and other >= own for (a, b), other in confidence.items())
    ]
    assert list(as_rules(bd.prune(rules))) == expected


def test_prune_keeps_the_simpler_of_two_equal_rules():
    shop = 2 * [["a", "b", "y"], ["a", "y"], ["b"]]
    kept = as_rules(bd.prune(bd.apriori(shop, min_count=1, min_confidence=0.5)))
    assert (frozenset("a"), frozenset("y")) in kept
    assert (frozenset("ab"), frozenset("y")) not in kept


def test_groceries_that_are_not_redundant(grocery_rules):
    assert bd.prune(grocery_rules).sizes["rule"] == 5_096


@given(small_baskets, small_baskets, st.integers(0, 9))
def test_recommend_equals_its_definition(baskets, new, seed):
    rules = some_rules(baskets, seed)
    expected = {}
    for at, basket in enumerate(map(set, new)):
        for (x, y), (both, alone, _) in as_rules(rules).items():
            for item in y - basket if x <= basket else ():
                expected[at, item] = max(expected.get((at, item), 0), both / alone)
    found = bd.to_frame(bd.recommend(rules, new, top=None))
    assert found.set_index(["basket", "item"]).confidence.to_dict() == expected
    assert len(found) == len(expected)
    assert (found.groupby("basket").confidence.diff().dropna() <= 0).all()
    first = bd.to_frame(bd.recommend(rules, new, top=1))
    assert first["item"].tolist() == found["item"][found["rank"] == 1].tolist()


def test_an_item_is_recommended_once_under_its_basket_label():
    rules = bd.apriori(2 * [["a", "c"], ["b", "c"]], min_count=2, min_confidence=1)
    found = bd.to_frame(bd.recommend(rules, {"ann": ["a", "b", "new"], "bo": ["a", "c"]}))
    assert found[["basket", "item"]].to_numpy().tolist() == [["ann", "c"]]


def test_a_new_table_is_binned_as_the_mined_one():
    table = pd.DataFrame({"age": np.arange(100), "plan": np.repeat(["youth", *3 * ["full"]], 25)})
    rules = bd.apriori(table, min_count=5, min_confidence=1, consequent="plan")
    new = pd.DataFrame({"age": [24, 25, 26, 27, 28]})
    assert bd.recommend(rules, new)["item"].values.tolist() == ["plan=youth", *4 * ["plan=full"]]
    with pytest.raises(ValueError, match="table itself"):
        bd.recommend(rules, bd.baskets(new))


def test_numbers_where_the_rules_have_text_are_refused():
    rules = bd.apriori([["1", "2"]], min_count=1, min_confidence=1)
    with pytest.raises(ValueError, match="hold 1 where the rules have '1'"):
        bd.recommend(rules, [[1]])
    with pytest.raises(ValueError, match="'confidence'"):
        bd.recommend(rules, [["1"]], by="gain")


def test_the_smallest_p_value_ranks_first():
    shop = 40 * [["a", "y"]] + 15 * [["a", "z"]] + 200 * [["oil"]]
    kept = bd.credible(bd.apriori(shop, min_count=2, min_confidence=0.1))
    assert bd.recommend(kept, [["a"]], by="p_value")["item"].values.tolist() == ["y", "z"]


def test_a_binned_column_may_be_all_missing_in_new_cases():
    table = pd.DataFrame({"x": np.arange(20), "y": np.repeat(["a", "b"], 10)})
    rules = bd.apriori(table, min_count=2, min_confidence=0.5)
    found = bd.recommend(rules, pd.DataFrame({"x": [None], "y": ["a"]}))
    assert set(found["item"].values) == {"x=(-inf, 5)", "x=[5, 10)"}
