from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayesdecide as bd
from bayesdecide.rules.basket_sizes import expected_counts
from tests.rules.reference import as_lists, as_rules

PAIRS = {"min_count": 5, "min_confidence": 0, "max_length": 2}


def shoppers(seed, baskets=4000, chances=(0.1,) * 30, habit=0.0):
    rng = np.random.default_rng(seed)
    held = rng.random((baskets, len(chances))) < rng.gamma(2, 0.5, (baskets, 1)) * chances
    held[:, 1] |= held[:, 0] & (rng.random(baskets) < habit)
    return held


def kept_sets(data, ignore_size=False, **options):
    rules = bd.apriori(data, **PAIRS | options)
    return {x | y for x, y in as_rules(bd.credible(rules, ignore_size=ignore_size))}


def curveball(lists, rng, rounds):
    """Trade items between pairs of baskets, which keeps every size and every item's count."""
    lists = list(map(set, lists))
    for _ in range(rounds):
        for a, b in rng.permutation(len(lists))[len(lists) % 2 :].reshape(-1, 2).tolist():
            shared, pool = lists[a] & lists[b], sorted(lists[a] ^ lists[b])
            rng.shuffle(pool)
            cut = len(lists[a]) - len(shared)
            lists[a], lists[b] = shared.union(pool[:cut]), shared.union(pool[cut:])
    return lists


@pytest.mark.parametrize("size", [2, 3, 4])
def test_expected_counts_are_those_of_conditional_poisson_sampling(size):
    weights = np.array([1, 1, 2, 3, 5, 8])
    sets = [*combinations(range(6), 1)] * (size == 2) + [*combinations(range(6), size)]
    shop = [list(items) for items in sets for _ in range(10 * weights[list(items)].prod())]
    rules = bd.apriori(shop, min_count=1, min_confidence=0)
    expected = expected_counts(rules, rules.subset_items.values)
    np.testing.assert_allclose(expected, rules.subset_count, rtol=0.005)


def test_expected_counts_of_long_baskets():
    turned = [(np.arange(size) + at) % 400 for size in (150, 300) for at in range(400)]
    rules = bd.apriori(turned, min_count=449, min_confidence=0, max_length=1)
    pair = sum(400 * size * (size - 1) / (400 * 399) for size in (150, 300))
    assert expected_counts(rules, np.array([[0, 7]], np.int16)) == pytest.approx(pair, rel=1e-3)


def test_p_values_are_noncentral_fisher_tests():
    # Every item has the same count in either size, so the model's pairs have a closed form.
    items = np.arange(12)
    shop = 50 * [*items.reshape(3, 4), *items.reshape(4, 3).T] + 100 * [*items.reshape(12, 1)]
    total, alone, both = 1500, 200, 300 * 4 * 3 / (12 * 11)
    odds = both * (total - 2 * alone + both) / (alone - both) ** 2
    frame = bd.to_frame(bd.credible(bd.apriori(shop, **PAIRS)))
    chances = stats.nchypergeom_fisher.pmf(np.arange(alone + 1), total, alone, alone, odds)
    expected = [chances[count:].sum() for count in frame["count"]]
    assert set(frame["count"]) == {50, 100}
    np.testing.assert_allclose(np.log(frame.p_value), np.log(expected), rtol=0.01)
    np.testing.assert_allclose(frame.size_lift, both * total / alone**2, rtol=0.002)


@pytest.mark.parametrize("chances", [(0.1,) * 30, np.geomspace(0.01, 0.4, 30)])
@pytest.mark.parametrize("baskets", [1000, 20_000])
def test_big_shoppers_make_no_rule_and_hide_no_habit(baskets, chances):
    held = shoppers(1, baskets, chances, habit=0.7)
    assert kept_sets(held, max_length=3) == {frozenset({0, 1})}
    assert len(kept_sets(held, ignore_size=True)) > 20


def test_a_rule_of_three_items_is_found():
    held = shoppers(2, 20_000, (0.15,) * 20)
    held[:, 2] |= held[:, 0] & held[:, 1]
    found = kept_sets(held, max_length=3)
    assert {0, 1, 2} in found
    assert all(items <= {0, 1, 2} for items in found)


def test_items_that_were_not_mined_still_count_towards_size():
    held = shoppers(3, 10_000, habit=0.4)
    assert kept_sets(held, antecedent=[0, 2, 3], consequent=[1, 4]) == {frozenset({0, 1})}


def test_groceries_with_only_their_sizes_and_counts_keep_nothing(groceries):
    lists, rng = as_lists(groceries), np.random.default_rng(0)
    options = {"min_count": 50, "min_confidence": 0.2, "max_length": None}
    assert {"berries", "whipped/sour cream"} in kept_sets(lists, **options)
    for _ in range(3):
        lists = curveball(lists, rng, 10)
        assert not kept_sets(lists, **options)
    assert len(kept_sets(lists, ignore_size=True, **options)) > 100


def test_rows_of_one_size_get_the_plain_test():
    rng = np.random.default_rng(4)
    table = pd.DataFrame(rng.choice(list("abc"), (2000, 4)), columns=list("wxyz"))
    table.loc[:500, "x"] = table.w
    rules = bd.apriori(table, **PAIRS)
    kept = bd.credible(rules)
    assert kept.sizes["rule"] == 6
    xr.testing.assert_allclose(kept.p_value, bd.credible(rules, ignore_size=True).p_value)


def test_a_kit_is_not_explained_by_its_own_size():
    assert len(kept_sets(50 * [list("abcd"), ["e"], ["f", "g"], ["f"]])) == 7


def test_the_intervals_of_kept_rules_cover_the_true_lift():
    huge = shoppers(0, 500_000, (0.1, 0.1), habit=0.4)
    truth, covered = huge.all(axis=1).mean() / huge.mean(axis=0).prod(), []
    for seed in range(1, 41):
        rules = bd.apriori(shoppers(seed, 1500, habit=0.4), **PAIRS, antecedent=0, consequent=1)
        low, high = bd.credible(rules).lift_ci.values[0]
        covered.append(low < truth < high)
    assert np.mean(covered) >= 0.8


def test_selected_pruned_and_saved_rules_keep_their_sizes(tmp_path):
    rules = bd.apriori(shoppers(5, habit=0.4), **PAIRS)
    expected = bd.to_frame(bd.credible(rules))
    changed = bd.prune(rules.where(rules.lift > 1, drop=True)).sortby("item", ascending=False)
    changed.to_netcdf(tmp_path / "rules.nc")
    kept = bd.credible(xr.load_dataset(tmp_path / "rules.nc"))
    pd.testing.assert_frame_equal(bd.to_frame(kept), expected, check_index_type=False)
    one = bd.credible(rules.sel(rule=expected.index[0]))
    assert one.p_value.item() == pytest.approx(expected.p_value.iloc[0])
    assert "size_lift" not in bd.credible(kept, ignore_size=True)
    with pytest.raises(ValueError, match="sizes were selected away"):
        bd.credible(rules.isel(distinct_size=slice(3)))


def test_rules_saved_without_sizes_get_the_plain_test_and_a_warning():
    rules = bd.apriori(shoppers(6), **PAIRS)
    with pytest.warns(UserWarning, match="Mine them again"):
        kept = bd.credible(rules.drop_dims(["distinct_size", "size_class"]))
    xr.testing.assert_equal(kept.q_value, bd.credible(rules, ignore_size=True).q_value)
