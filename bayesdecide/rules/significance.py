"""Telling a pattern from luck: exact tests against sub-rules, with false discoveries controlled."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from ..core.aliases import Floats
from ..core.blocks import map_blocks, row_blocks
from ..core.samples import Seed, resolve_seed
from ..kernels.compiling import kernel
from ..kernels.intervals import Interval
from .lookup import Index, find, index_sets, key_of
from .posterior import intervals
from .results import item_labels, on_rule_dim, read_rules, read_subsets, require
from .settings import share

_PRIOR_COUNT = 5.0
_BLOCK_RULES = 10_000
_SEARCH = ("n_items", "n_antecedent_items", "n_consequent_items", "max_length", "max_consequent")


def credible(
    rules: xr.Dataset,
    *,
    fdr: float = 0.05,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
    seed: Seed = 0,
) -> xr.Dataset:
    """Keep the rules that beat every simpler sub-rule by more than luck would.

    X -> Y must have a higher lift than X' -> Y and X -> Y' for every proper subset X' and Y', the
    empty one included. Its p-value is the largest of those one-sided Fisher tests. A weighted
    Benjamini-Hochberg step then corrects for every rule that the search could have formed, not
    only those that passed its thresholds, giving each length half the weight of the one before.

    Parameters
    ----------
    rules : Dataset
        From `apriori`; it may have been filtered.
    fdr : float
        The share of the kept rules that may be false, on average.
    ci_prob, ci_kind : optional
        The mass and kind of the intervals. ArviZ's rcParams give the defaults.
    seed : int or Generator
        For the draws of `rule_draws`, from which the intervals come. It never changes what is kept.

    Returns
    -------
    Dataset
        The kept rules, highest ``shrunk_lift`` first. That is (count + 5) / (expected count + 5),
        the posterior mean of lift under a Gamma(5, 5) prior. Also added: ``support_ci``,
        ``confidence_ci`` and ``lift_ci`` (rule, ci_bound), ``p_value`` and ``q_value``.

    Examples
    --------
    >>> from bayesdecide import apriori
    >>> shop = 40 * [["tea", "jam"]] + 10 * [["tea"], ["jam"]] + 40 * [["oil"]]
    >>> kept = credible(apriori(shop, min_count=5, min_confidence=0.5, consequent="jam"))
    >>> kept.lift.item(), kept.shrunk_lift.item()
    (1.6, 1.5)
    """
    rules, fdr, interval = on_rule_dim(rules), share(fdr, "fdr"), Interval.resolve(ci_prob, ci_kind)
    require(rules, _SEARCH)
    left, right, counts = read_rules(rules)
    log_p = _log_p_values(rules, left, right, math.log(fdr))
    lengths = (left >= 0).sum(axis=1) + (right >= 0).sum(axis=1)
    log_q = _step_up(log_p + _log_multiplicity(rules.attrs, int(lengths.max(initial=1)))[lengths])
    shrunk = (counts.xy + _PRIOR_COUNT) / (counts.x * counts.y / counts.n + _PRIOR_COUNT)
    kept = np.flatnonzero(log_q <= math.log(fdr))
    kept = kept[np.argsort(-shrunk[kept], kind="stable")]
    result = rules.isel(rule=kept).drop_dims("ci_bound", errors="ignore")
    bounds = intervals(read_rules(result), interval, resolve_seed(seed))
    result = result.assign(shrunk_lift=("rule", shrunk[kept])).assign(bounds.data_vars)
    return result.assign(
        p_value=("rule", np.exp(log_p[kept])), q_value=("rule", np.exp(log_q[kept]))
    ).assign_attrs(fdr=fdr)


def _log_p_values(rules: xr.Dataset, left: Any, right: Any, log_fdr: float) -> Floats:
    codes, counts = read_subsets(rules)
    index, baskets = index_sets(codes, len(item_labels(rules))), int(rules.attrs["n_baskets"])

    def test(rows: slice) -> Floats:
        forward = _worst_test(index, counts, baskets, left[rows], right[rows], 0, log_fdr)
        backward = _worst_test(index, counts, baskets, right[rows], left[rows], 1, log_fdr)
        return np.maximum(forward, backward)

    blocks = row_blocks(len(left), _BLOCK_RULES)
    log_p = np.concatenate([np.empty(0), *map_blocks(test, blocks, label="Testing")])
    if np.isnan(log_p).any():
        raise ValueError(
            "Some rules' subsets are missing from this Dataset. Pass the rules of one apriori "
            "call, selected along 'rule' only."
        )
    return log_p


def _log_multiplicity(search: Mapping[Any, Any], longest: int) -> Floats:
    """For each length, the number of rules that could be formed over the weight of that length."""
    items, left, right, max_length, max_consequent = (int(search[name]) for name in _SEARCH)
    either = left + right - items
    weight_sum = 1 - 0.5 ** (max(max_length, 2) - 1)
    logs = np.zeros(longest + 1)
    for length in range(2, longest + 1):
        # Choose the consequent, `used` of whose items are then lost to the antecedent.
        formed = sum(
            math.comb(either, used)
            * math.comb(right - either, size - used)
            * math.comb(left - used, length - size)
            for size in range(1, min(max_consequent, length - 1) + 1)
            for used in range(min(size, either) + 1)
        )
        logs[length] = math.log(formed * 2 ** (length - 1)) + math.log(weight_sum)
    return logs


def _step_up(log_weighted: Floats) -> Floats:
    """Return log q-values. Rules that are absent count as p = 1, which only makes it stricter."""
    order = np.argsort(log_weighted)
    ranked = log_weighted[order] - np.log(np.arange(1, len(order) + 1))
    log_q = np.empty(len(order))
    log_q[order] = np.minimum.accumulate(ranked[::-1])[::-1]
    return log_q


@kernel
def _worst_test(
    index: Index, counts: Any, baskets: int, side: Any, other: Any, least: int, log_fdr: float
) -> Any:
    """Return each rule's largest log p against the subsets of `side` from mask `least` up.

    It is infinite once one test fails at the level `log_fdr`, as such a rule is never kept.
    """
    item_keys, keys, slots = index
    worst = np.full(len(side), -np.inf)
    for rule in range(len(side)):
        ours, theirs = key_of(item_keys, side, rule), key_of(item_keys, other, rule)
        both, whole = find(keys, slots, ours + theirs), find(keys, slots, ours)
        length = 0
        while length < side.shape[1] and side[rule, length] >= 0:
            length += 1
        for mask in range((1 << length) - 2, least - 1, -1):
            part = np.uint64(0)
            for column in range(length):
                if (mask >> column) & 1:
                    part += item_keys[side[rule, column]]
            hits, alone = find(keys, slots, part + theirs), find(keys, slots, part)
            if min(both, whole, hits) < 0 or (mask and alone < 0):
                worst[rule] = np.nan
                break
            total = counts[alone] if mask else baskets
            worst[rule] = max(
                worst[rule], _log_tail(counts[both], counts[whole], counts[hits], total)
            )
            if worst[rule] > log_fdr:
                worst[rule] = np.inf
                break
    return worst


@kernel
def _log_tail(seen: int, drawn: int, marked: int, total: int) -> float:
    """Return log P(K >= seen), K being the marked ones among `drawn` of `total`: Fisher's test."""
    rest = total - marked - drawn
    log_first = (
        _log_choose(marked, seen)
        + _log_choose(total - marked, drawn - seen)
        - _log_choose(total, drawn)
    )
    tail = term = 1.0
    for count in range(seen, min(drawn, marked)):
        term *= (marked - count) * (drawn - count) / ((count + 1) * (rest + count + 1))
        tail += term
        if term < 1e-17 * tail or tail > 1e250:
            break
    return 0.0 if tail > 1e250 else min(log_first + math.log(tail), 0.0)


@kernel
def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1.0) - math.lgamma(k + 1.0) - math.lgamma(n - k + 1.0)
