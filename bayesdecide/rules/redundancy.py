"""Dropping the rules that a simpler rule makes redundant."""

import numpy as np
import xarray as xr

from ..core.aliases import Floats
from ..core.blocks import row_blocks
from ..kernels.compiling import kernel
from .aliases import Int64s, ItemCodes
from .lookup import ItemsetIndex, find, index_sets, key_of
from .results import item_labels, on_rule_dim, read_rules, read_subsets

_BLOCK_RULES = 50_000


def prune(rules: xr.Dataset) -> xr.Dataset:
    """Drop X -> Y if `rules` holds some X' -> Y, as confident or more, with X' inside X.

    The rules that remain have a positive improvement (Bayardo, Agrawal and Gunopulos 2000).

    Parameters
    ----------
    rules : Dataset
        From `apriori` or `credible`. Only the rules in it are compared, so filter first.

    Returns
    -------
    Dataset
        The other rules, in the same order.

    Examples
    --------
    >>> from bayesdecide import apriori, to_frame
    >>> shop = 2 * [["a", "b", "y"], ["a", "y"], ["b"]]
    >>> rules = apriori(shop, min_count=2, min_confidence=1, consequent="y")
    >>> rules.sizes["rule"], to_frame(prune(rules)).antecedent.tolist()
    (2, [('a',)])
    """
    rules = on_rule_dim(rules)
    left, right, counts = read_rules(rules)
    codes, _ = read_subsets(rules)
    index = index_sets(codes, len(item_labels(rules)))
    antecedents, consequents = _rows_of(index, left), _rows_of(index, right)
    if min(antecedents.min(initial=0), consequents.min(initial=0)) < 0:
        raise ValueError("Some rules' subsets are missing. Pass the rules of one apriori call.")
    confidence, keep = counts.xy / counts.x, np.empty(len(left), bool)
    order = np.argsort(consequents, kind="stable")
    rule_confidence, best = np.full(len(codes), -1.0), np.empty(len(codes))
    visited = np.full(len(codes), -1)
    for group in np.split(order, np.flatnonzero(np.diff(consequents[order])) + 1):
        rule_confidence[antecedents[group]] = confidence[group]
        for block in row_blocks(len(group), _BLOCK_RULES):
            rows = antecedents[group[block]]
            _best_of_subsets(
                index, codes, rows, consequents[group[0]], rule_confidence, best, visited
            )
        keep[group] = confidence[group] > best[antecedents[group]]
        rule_confidence[antecedents[group]] = -1
    return rules.isel(rule=keep)


@kernel
def _rows_of(index: ItemsetIndex, codes: ItemCodes) -> Int64s:
    item_keys, keys, slots = index
    rows = np.empty(len(codes), np.int64)
    for row in range(len(codes)):
        rows[row] = find(keys, slots, key_of(item_keys, codes, row))
    return rows


@kernel
def _best_of_subsets(
    index: ItemsetIndex,
    codes: ItemCodes,
    rows: Int64s,
    consequent: int,
    rule_confidence: Floats,
    best: Floats,
    visited: Int64s,
) -> None:
    """Set `best`, the highest `rule_confidence` among a set's proper subsets, for `rows`.

    `visited` marks the sets already worked out for this consequent, so each is visited once.
    """
    item_keys, keys, slots = index
    stack = np.empty(codes.shape[1] + 1, np.int64)
    for row in rows:
        stack[0], depth = row, 0
        while depth >= 0:
            current, highest, ready = stack[depth], -1.0, True
            for column in range(codes.shape[1]):
                if codes[current, column] < 0:
                    break
                subset = find(keys, slots, keys[current] - item_keys[codes[current, column]])
                if subset < 0:
                    continue
                if visited[subset] != consequent:
                    depth += 1
                    stack[depth], ready = subset, False
                    break
                highest = max(highest, rule_confidence[subset], best[subset])
            if ready:
                best[current], visited[current] = highest, consequent
                depth -= 1
