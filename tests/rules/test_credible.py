from functools import partial
from itertools import combinations

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import bayesdecide as bd
from tests.rules.reference import as_rules

PLANTED = [{0, 1}, {2, 3}, {4, 5}, {6, 7, 8}]
plain = partial(bd.credible, ignore_size=True)


def planted(seed, baskets=3000):
    rng = np.random.default_rng(seed)
    held = rng.random((baskets, 25)) < rng.uniform(0.05, 0.3, 25)
    for *causes, effect in map(sorted, PLANTED):
        held[:, effect] |= held[:, causes].all(axis=1) & (
            rng.random(baskets) < 0.1 * 2 ** len(causes)
        )
    return held


def subsets(items):
    return [part for size in range(len(items)) for part in combinations(items, size)]


def test_p_values_are_the_worst_fisher_test_against_a_sub_rule():
    held = planted(0, 6000)
    kept = plain(bd.apriori(held, min_count=10, min_confidence=0, max_consequent=None))

    def fisher(part, whole, other):
        inside = held[held[:, list(part)].all(axis=1)]
        a, b = (inside[:, list(items)].all(axis=1) for items in (whole, other))
        table = [[(a & b).sum(), (a & ~b).sum()], [(~a & b).sum(), (~a & ~b).sum()]]
        return stats.fisher_exact(table, alternative="greater").pvalue

    frame = bd.to_frame(kept)
    assert ((6, 7), (8,)) in zip(frame.antecedent, frame.consequent, strict=True)
    for x, y, p in zip(frame.antecedent, frame.consequent, frame.p_value, strict=True):
        tests = [fisher(s, x, y) for s in subsets(x)] + [fisher(s, y, x) for s in subsets(y)]
        assert p == pytest.approx(max(tests), rel=1e-8, abs=0)


def test_pairs_are_corrected_for_every_pair_that_could_be_formed():
    held = planted(1)
    p = [
        stats.hypergeom.sf((a & b).sum() - 1, len(held), a.sum(), b.sum())
        for a, b in combinations(held.T, 2)
    ]
    q = np.sort(stats.false_discovery_control(p))
    kept = plain(bd.apriori(held, min_count=1, min_confidence=0, max_length=2))
    np.testing.assert_allclose(np.sort(kept.q_value)[::2], q[q <= 0.05], rtol=1e-8)


def test_planted_rules_are_found_with_few_false_ones():
    shares, hits = [], []
    for seed in range(20):
        rules = bd.apriori(planted(seed), min_count=5, min_confidence=0)
        found = [x | y for x, y in as_rules(bd.credible(rules))]
        false = [not any(items <= group for group in PLANTED) for items in found]
        shares.append(np.mean(false))
        hits.append(np.mean([group in found for group in PLANTED[:3]]))
    assert np.mean(shares) <= 0.05
    assert np.mean(hits) > 0.8


@pytest.mark.parametrize("max_length", [2, None])
def test_shuffled_groceries_keep_nothing(groceries, max_length):
    counts, size = np.bincount(groceries.code), groceries.sizes["obs"]
    ordered, fooled = np.arange(size)[:, None] < counts, 0
    for seed in range(20):
        shuffled = np.random.default_rng(seed).permuted(ordered, axis=0)
        rules = bd.apriori(shuffled, min_count=10, min_confidence=0, max_length=max_length)
        fooled += bd.credible(rules).sizes["rule"] > 0
    assert fooled <= 2


def test_real_groceries_keep_far_more_pairs_than_bonferroni(groceries):
    kept = plain(bd.apriori(groceries, min_count=10, min_confidence=0, max_length=2))
    assert len({x | y for x, y in as_rules(kept)}) == pytest.approx(1_265, abs=10)
    every = plain(bd.apriori(groceries, min_count=1, min_confidence=0, max_length=2))
    assert (every.p_value < 0.05 / (169 * 168 / 2)).sum() == 2 * 413


def test_three_lucky_baskets_do_not_top_the_list():
    shop = 3 * [["p", "q"]] + 300 * [["a", "b"]] + 700 * [["a"], ["b"]] + 8297 * [[]]
    frame = bd.to_frame(plain(bd.apriori(shop, min_count=3, min_confidence=0)))
    assert frame["count"].tolist() == [300, 300, 3, 3]
    assert frame.shrunk_lift.iloc[0] == pytest.approx(305 / 105)


@pytest.fixture(scope="module")
def tea():
    shop = 30 * [["tea", "jam"]] + 10 * [["tea"]] + 5 * [["jam"]] + 55 * [["oil"]]
    return bd.apriori(shop, min_count=10, min_confidence=0.5, consequent="jam")


def test_intervals_match_the_dirichlet_posterior(tea):
    kept = bd.credible(tea, ci_prob=0.9).isel(rule=0)
    np.testing.assert_allclose(kept.support_ci, stats.beta(30.5, 71.5).interval(0.9), atol=0.006)
    np.testing.assert_allclose(kept.confidence_ci, stats.beta(30.5, 10.5).interval(0.9), atol=0.01)
    both, x, y, _ = stats.dirichlet([30.5, 10.5, 5.5, 55.5]).rvs(100_000, random_state=1).T
    lift = both / (both + x) / (both + y)
    np.testing.assert_allclose(kept.lift_ci, np.quantile(lift, [0.05, 0.95]), rtol=0.02)
    assert bd.credible(bd.credible(tea)).confidence_ci.attrs["ci_prob"] == 0.89


def test_draws_feed_a_decision(tea):
    draws = bd.rule_draws(tea, seed=1)
    loss = bd.loss_table({"offer": {"yes": -1, "no": 2}, "skip": {"yes": 0, "no": 0}})
    result = bd.decide(draws.probability, loss).isel(rule=0)
    assert result.decision == "offer"
    assert result.risk.sel(action="offer") == pytest.approx(2 - 3 * 30.5 / 41, abs=0.015)
    assert result.p_best.sel(action="offer") == pytest.approx(
        stats.beta(30.5, 10.5).sf(2 / 3), abs=0.02
    )
    xr.testing.assert_equal(bd.rule_draws(tea.isel(rule=0), seed=1), draws.isel(rule=0, drop=True))


def test_bad_settings(tea):
    with pytest.raises(ValueError, match="fdr is 5"):
        bd.credible(tea, fdr=5)
    with pytest.raises(bd.LimitError, match="fewer draws"):
        bd.rule_draws(tea, draws=10**9)
