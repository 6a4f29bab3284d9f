"""Which rules are significant: Fisher tests against sub-rules, with false discovery control."""

import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.blocks import map_blocks, row_blocks
from ..core.errors import warn
from ..core.samples import Seed, resolve_seed
from ..kernels.compiling import kernel
from ..kernels.intervals import Interval
from .aliases import ItemCodes, Positions, UInt64s
from .basket_sizes import expected_counts, has_sizes
from .lookup import ItemsetIndex, find, index_sets, key_of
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
    ignore_size: bool = False,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
    seed: Seed = 0,
) -> xr.Dataset:
    """Keep the rules that beat every simpler sub-rule by more than luck and basket size would.

    X -> Y must have a higher lift than X' -> Y and X -> Y' for every proper subset X' and Y', the
    empty one included. Its p-value is the largest of those one-sided Fisher tests (Webb 2007). Big
    baskets hold more of everything, so each test is against the odds ratio that the sizes of the
    baskets alone would give, or against 1 if that is more. A weighted Benjamini-Hochberg step
    (Genovese, Roeder and Wasserman 2006) then corrects for every rule that the search could have
    formed, not only those that passed its thresholds, giving each length half the weight of the
    one before.

    Parameters
    ----------
    rules : Dataset
        From `apriori`; it may have been filtered.
    fdr : float
        The share of the kept rules that may be false, on average.
    ignore_size : bool
        Test against plain independence. Use it where the number of items is itself an effect of
        what is sought, as among a handful of symptoms.
    ci_prob, ci_kind : optional
        The mass and kind of the intervals. ArviZ's rcParams give the defaults.
    seed : int or Generator
        For the draws of `rule_draws`, from which the intervals come. It never changes what is kept.

    Returns
    -------
    Dataset
        The kept rules, highest ``shrunk_lift`` first. That is (count + 5) / (expected count + 5),
        the posterior mean of lift under a Gamma(5, 5) prior. Also added: ``support_ci``,
        ``confidence_ci`` and ``lift_ci`` (rule, ci_bound), ``p_value`` and ``q_value``. Every
        lift includes the part that is due to size; ``size_lift`` is what size alone would give.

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
    by_size = not ignore_size and _knows_sizes(rules)
    log_p, size_lift = _test(rules, math.log(fdr), by_size)
    lengths = (left >= 0).sum(axis=1) + (right >= 0).sum(axis=1)
    log_q = _benjamini_hochberg(
        log_p + _log_multiplicity(rules.attrs, int(lengths.max(initial=1)))[lengths]
    )
    shrunk = (counts.xy + _PRIOR_COUNT) / (counts.x * counts.y / counts.n + _PRIOR_COUNT)
    kept = np.flatnonzero(log_q <= math.log(fdr))
    kept = kept[np.argsort(-shrunk[kept], kind="stable")]
    result = rules.isel(rule=kept).drop_dims("ci_bound", errors="ignore")
    bounds = intervals(read_rules(result), interval, resolve_seed(seed))
    result = result.assign(shrunk_lift=("rule", shrunk[kept])).assign(bounds.data_vars)
    result = result.assign(
        p_value=("rule", np.exp(log_p[kept])), q_value=("rule", np.exp(log_q[kept]))
    ).drop_vars("size_lift", errors="ignore")
    if by_size:
        result["size_lift"] = "rule", size_lift[kept]
    return result.assign_attrs(fdr=fdr)


def _knows_sizes(rules: xr.Dataset) -> bool:
    known = has_sizes(rules)
    if not known:
        warn(
            "These rules do not carry the sizes of their baskets, so some that are kept may only "
            "show that big baskets hold more. Mine them again, or pass ignore_size=True."
        )
    return known


class _Subsets(NamedTuple):
    """The itemsets' counts, and those expected from basket sizes: NaN where size is left aside.

    The last of each is that of the empty set.
    """

    lookup: ItemsetIndex
    counts: NDArray[np.int64]
    expected: Floats


def _test(rules: xr.Dataset, log_fdr: float, by_size: bool) -> tuple[Floats, Floats]:
    """Return each rule's log p-value, and the lift that basket sizes alone would give it."""
    left, right, own = read_rules(rules)
    codes, counts = read_subsets(rules)
    index = index_sets(codes, len(item_labels(rules)))
    subsets = _Subsets(index, np.append(counts, own.n), np.full(len(codes) + 1, np.nan))
    log_p, size_lift = _log_p_values(subsets, left, right, log_fdr), np.ones(len(left))
    # Size can only raise a p-value, so its model is needed just for the rules that are left.
    passed = np.flatnonzero(log_p <= log_fdr)
    if by_size and len(passed):
        left, right = left[passed], right[passed]
        needed = _subsets_of(index, left, right)
        subsets.expected[needed] = expected_counts(rules, codes[needed])
        subsets.expected[-1] = own.n
        log_p[passed] = _log_p_values(subsets, left, right, log_fdr)
        size_lift[passed] = _size_lifts(subsets, left, right)
    return log_p, size_lift


def _log_p_values(subsets: _Subsets, left: ItemCodes, right: ItemCodes, log_fdr: float) -> Floats:
    def test(rows: slice) -> Floats:
        # Both directions share the test against the empty set, so the second skips it.
        forward = _max_log_p(subsets, left[rows], right[rows], 0, log_fdr)
        backward = _max_log_p(subsets, right[rows], left[rows], 1, log_fdr)
        return np.maximum(forward, backward)

    blocks = row_blocks(len(left), _BLOCK_RULES)
    log_p = np.concatenate([np.empty(0), *map_blocks(test, blocks, label="Testing")])
    if np.isnan(log_p).any():
        raise ValueError(
            "Some rules' subsets are missing from this Dataset. Pass the rules of one apriori "
            "call, selected along 'rule' only."
        )
    return log_p


def _log_multiplicity(search: Mapping[Hashable, int], longest: int) -> Floats:
    """Return by length the log of (number of possible rules / the length's weight)."""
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


def _benjamini_hochberg(log_weighted: Floats) -> Floats:
    """Return log q-values. Rules that are absent count as p = 1, which only makes it stricter."""
    order = np.argsort(log_weighted)
    ranked = log_weighted[order] - np.log(np.arange(1, len(order) + 1))
    log_q = np.empty(len(order))
    log_q[order] = np.minimum.accumulate(ranked[::-1])[::-1]
    return log_q


@kernel
def _max_log_p(
    subsets: _Subsets, side: ItemCodes, other: ItemCodes, first_mask: int, log_fdr: float
) -> Floats:
    """Return each rule's largest log p against the subsets of `side` from mask `first_mask` up.

    It is infinite once one test fails at the level `log_fdr`, as such a rule is never kept.
    """
    (item_keys, keys, slots), counts, expected = subsets
    worst = np.full(len(side), -np.inf)
    for rule in range(len(side)):
        side_key, other_key = key_of(item_keys, side, rule), key_of(item_keys, other, rule)
        rule_row, side_row = find(keys, slots, side_key + other_key), find(keys, slots, side_key)
        for mask in range((1 << _length(side, rule)) - 2, first_mask - 1, -1):
            part = _subset_key(item_keys, side, rule, mask)
            subrule_row = find(keys, slots, part + other_key)
            part_row = find(keys, slots, part) if mask else len(keys)
            if min(rule_row, side_row, subrule_row, part_row) < 0:
                worst[rule] = np.nan
                break
            odds = _null_odds_ratio(
                expected[rule_row], expected[side_row], expected[subrule_row], expected[part_row]
            )
            log_p = _fisher_log_p(
                counts[rule_row], counts[side_row], counts[subrule_row], counts[part_row], odds
            )
            worst[rule] = max(worst[rule], log_p)
            if worst[rule] > log_fdr:
                worst[rule] = np.inf
                break
    return worst


@kernel
def _subsets_of(index: ItemsetIndex, left: ItemCodes, right: ItemCodes) -> Positions:
    """Return the rows of the itemsets that the tests of these rules look up."""
    item_keys, keys, slots = index
    used = np.zeros(len(keys) + 1, np.bool_)  # the last stands for any set that is not listed
    for side, other in ((left, right), (right, left)):
        for rule in range(len(side)):
            other_key = key_of(item_keys, other, rule)
            for mask in range(1 << _length(side, rule)):
                part = _subset_key(item_keys, side, rule, mask)
                used[find(keys, slots, part)] = used[find(keys, slots, part + other_key)] = True
    return np.flatnonzero(used[:-1])


@kernel
def _size_lifts(subsets: _Subsets, left: ItemCodes, right: ItemCodes) -> Floats:
    (item_keys, keys, slots), _, expected = subsets
    lifts = np.empty(len(left))
    for rule in range(len(left)):
        x, y = key_of(item_keys, left, rule), key_of(item_keys, right, rule)
        apart = expected[find(keys, slots, x)] * expected[find(keys, slots, y)]
        lifts[rule] = max(expected[find(keys, slots, x + y)] * expected[-1] / apart, 1.0)
    return lifts


@kernel(forceinline=True)
def _length(codes: ItemCodes, row: int) -> int:
    length = 0
    while length < codes.shape[1] and codes[row, length] >= 0:
        length += 1
    return length


@kernel(forceinline=True)
def _subset_key(item_keys: UInt64s, codes: ItemCodes, row: int, mask: int) -> np.uint64:
    """Return the key of the items in a row whose columns are the bits of `mask`."""
    key = np.uint64(0)
    for column in range(min(codes.shape[1], 63)):
        if (mask >> column) & 1:
            key += item_keys[codes[row, column]]
    return key


@kernel
def _null_odds_ratio(both: float, drawn: float, marked: float, total: float) -> float:
    """Return the odds ratio of an expected 2 by 2 table, or 1 if that is more.

    Its first cell is `both`, and its margins are `drawn` and `marked` out of `total`.
    """
    if math.isnan(total):
        return 1.0
    # A cell that size leaves empty is zero only up to rounding.
    floor = 1e-9 * total
    concordant = both * max(total - drawn - marked + both, floor)
    return max(concordant / (max(drawn - both, floor) * max(marked - both, floor)), 1.0)


@kernel
def _fisher_log_p(seen: int, drawn: int, marked: int, total: int, odds: float) -> float:
    """Return the log p-value of a one-sided Fisher test of the odds ratio `odds`.

    That is log P(K >= seen), where K, the number of `marked` among `drawn` of `total`, has Fisher's
    noncentral hypergeometric distribution. Terms are summed outwards from the one seen.
    """
    rest = total - marked - drawn
    upper = term = 1.0
    for count in range(seen, min(drawn, marked)):
        term *= odds * (marked - count) * (drawn - count) / ((count + 1) * (rest + count + 1))
        upper += term
        if upper > 1e250:
            return 0.0
        if term < 1e-17 * upper:
            break
    lower, term, log_scale = 0.0, 1.0, 0.0
    for count in range(seen, max(-rest, 0), -1):
        term *= count * (rest + count) / (odds * (marked - count + 1) * (drawn - count + 1))
        lower += term
        if lower > 1e250:
            lower, term, log_scale = 1.0, term / lower, log_scale + math.log(lower)
        if term < 1e-17 * lower:
            break
    return math.log(upper) - log_scale - math.log(lower + upper * math.exp(-log_scale))
