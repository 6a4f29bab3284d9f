"""Plain level-wise Apriori, against which the miner is held."""

from itertools import combinations

from hypothesis import strategies as st

import bayesdecide as bd

small_baskets = st.lists(st.lists(st.integers(0, 7), max_size=8), min_size=1, max_size=25)


def frequent_sets(baskets, min_count):
    baskets = [frozenset(basket) for basket in baskets]
    found, candidates = {}, {frozenset([item]) for basket in baskets for item in basket}
    while candidates:
        counts = {items: sum(items <= basket for basket in baskets) for items in candidates}
        level = {items: count for items, count in counts.items() if count >= min_count}
        found |= level
        joined = {a | b for a, b in combinations(level, 2) if len(a | b) == len(a) + 1}
        candidates = {items for items in joined if all(items - {x} in level for x in items)}
    return found


def of_kind(found, kind):
    beaten = {
        items - {item}
        for items, count in found.items()
        for item in items
        if kind == "maximal" or (kind == "closed" and found.get(items - {item}) == count)
    }
    return {items: count for items, count in found.items() if items not in beaten}


def all_rules(found, min_confidence):
    """Map (antecedent, consequent) to the counts of both, of the first and of the second."""
    return {
        (left, items - left): (count, found[left], found[items - left])
        for items, count in found.items()
        for size in range(1, len(items))
        for left in map(frozenset, combinations(items, size))
        if count >= min_confidence * found[left]
    }


def as_sets(result):
    frame = bd.to_frame(result)
    sets = dict(zip(map(frozenset, frame["items"]), frame["count"], strict=True))
    assert len(sets) == len(frame)
    assert frame["length"].tolist() == list(map(len, sets))
    return sets


def as_rules(result):
    frame = bd.to_frame(result)
    sides = zip(map(frozenset, frame.antecedent), map(frozenset, frame.consequent), strict=True)
    counts = zip(
        frame["count"], result.antecedent_count.values, result.consequent_count.values, strict=True
    )
    rules = dict(zip(sides, counts, strict=True))
    assert len(rules) == len(frame)
    return rules


def as_lists(baskets):
    labels, codes = baskets["item"].values[baskets.code.values].tolist(), baskets.start.values
    spans = zip(codes, baskets.length.values, strict=True)
    return [labels[start : start + length] for start, length in spans]
