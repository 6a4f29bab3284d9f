"""The miners: frequent itemsets, and association rules."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import xarray as xr

from ..core.errors import LimitError
from .basket_sizes import count_by_size, size_coords
from .descent import CLOSED, FREQUENT, MAXIMAL, SearchCriteria
from .encoding import encode
from .measures import MEASURES, measure_names
from .results import SIDES, DimsAndData, assemble
from .rule_search import FoundRules, RuleSearch
from .search import frequent_items, search
from .settings import item_mask, resolve_min_count, share, whole_number

LIMIT = 10_000_000
_KINDS = {"frequent": FREQUENT, "closed": CLOSED, "maximal": MAXIMAL}


def itemsets(
    data: object,
    *,
    min_support: float | None = None,
    min_count: int | None = None,
    max_length: int | None = None,
    kind: str = "frequent",
    limit: int = LIMIT,
) -> xr.Dataset:
    """Find the sets of items that many baskets hold.

    Parameters
    ----------
    data : baskets
        The result of `baskets` or `read_baskets`, or anything that `baskets` takes.
    min_support, min_count : optional
        The least share, or the least number, of baskets that hold a set. Give one; it is inclusive.
    max_length : int, optional
        The most items in a set.
    kind : {"frequent", "closed", "maximal"}
        A closed set has no superset with the same count, and a maximal one no frequent superset.
        Supersets of any length count, whatever `max_length` is.
    limit : int
        A search that finds more itemsets than this raises `LimitError`.

    Returns
    -------
    Dataset
        ``count``, ``support`` and ``length`` on the dim ``itemset``. The coordinate ``members``
        holds each set's positions in ``item``, padded with -1; `to_frame` gives the labels.

    Examples
    --------
    >>> found = itemsets([["tea", "jam"], ["tea", "jam"], ["tea"], ["oil"]], min_support=0.5)
    >>> sorted(found["count"].values.tolist())
    [2, 2, 3]
    """
    if kind not in _KINDS:
        raise ValueError(f"kind is {kind!r}; give 'frequent', 'closed' or 'maximal'.")
    coded = encode(data).coded
    count = resolve_min_count(min_support, min_count, coded.size)
    criteria = SearchCriteria(
        count, _at_most(max_length, "max_length", len(coded.labels)), _KINDS[kind]
    )
    frequent = frequent_items(coded, count)
    with _within_memory():
        sets = search(frequent, criteria, whole_number(limit, "limit"))
        support = sets.counts / coded.size
    variables = {"count": sets.counts, "support": support, "length": sets.lengths}
    attrs = {"n_baskets": coded.size, "min_count": count, "kind": kind}
    members = {"members": (("itemset", "slot"), sets.codes)}
    return assemble("itemset", variables, members, frequent.labels, attrs)


def apriori(
    data: object,
    *,
    min_support: float | None = None,
    min_count: int | None = None,
    min_confidence: float,
    max_length: int | None = None,
    max_consequent: int | None = 1,
    antecedent: object = None,
    consequent: object = None,
    measures: str | Iterable[str] = (),
    top: int | None = None,
    by: str = "lift",
    limit: int = LIMIT,
) -> xr.Dataset:
    """Find association rules X -> Y (Agrawal and Srikant 1994).

    Support is P(X, Y), confidence is P(Y | X), and lift, also called interest, is
    P(X, Y) / (P(X) P(Y)). Every threshold is inclusive, and neither side is ever empty.

    Parameters
    ----------
    data, min_support, min_count
        As in `itemsets`. The threshold applies to X and Y together.
    min_confidence : float
        The least confidence, from 0 to 1.
    max_length, max_consequent : int or None
        The most items in a whole rule, and in Y. None sets no bound.
    antecedent, consequent : label or list of labels, optional
        The only items that may stand in X, and in Y. A column's name stands for all its items.
    measures : str or list of str
        More measures, or ``"all"``: leverage, conviction, jaccard, cosine, kulczynski, certainty,
        odds_ratio, phi and zhang.
    top, by : int and str, optional
        Keep only the `top` rules by the measure `by`, best first. No support is needed then: by
        count, support or leverage these are the best of all rules, and by any other measure, which
        the rarest rules would win, the best of the ``100 * top`` most frequent.
    limit : int
        A search that finds more itemsets or rules than this raises `LimitError`.

    Returns
    -------
    Dataset
        ``count``, ``support``, ``confidence`` and ``lift`` on the dim ``rule``. The coordinates
        ``antecedent`` and ``consequent`` hold positions in ``item``, padded with -1; `to_frame`
        gives the labels. The other coordinates hold the counts that `credible` and `prune` need.

    Examples
    --------
    >>> shop = 3 * [["tea", "jam"]] + [["tea"], ["oil"]]
    >>> rules = apriori(shop, min_count=2, min_confidence=0.75, consequent="jam")
    >>> rules.confidence.item(), rules.lift.item()
    (0.75, 1.25)
    """
    names = measure_names(measures)
    if top is not None:
        names, top = measure_names([*names, by]), whole_number(top, "top")
    coded, _, binning = encode(data)
    left = item_mask(antecedent, coded.labels, "antecedent")
    right = item_mask(consequent, coded.labels, "consequent")
    max_right = _at_most(max_consequent, "max_consequent", int(right.sum()))
    longest = _at_most(max_length, "max_length", int(left.sum()) + max_right)
    confidence = share(min_confidence, "min_confidence", zero=True)
    plan = RuleSearch(
        coded, confidence, longest, max_right, left, right, whole_number(limit, "limit")
    )
    with _within_memory():
        if top and min_support is None and min_count is None:
            found = plan.top(top, by)
        else:
            found = plan.at(resolve_min_count(min_support, min_count, coded.size), top, by)
        return _rule_dataset(plan, found, names, binning)


@contextmanager
def _within_memory() -> Iterator[None]:
    """Raise `LimitError`, with the remedy, also if memory runs out before `limit` is reached."""
    try:
        yield
    except MemoryError:
        raise LimitError(
            "The search passes the limit of this process's memory. Raise min_support or min_count, "
            "or set a lower max_length."
        ) from None


def _at_most(value: int | None, name: str, ceiling: int) -> int:
    return max(1, ceiling if value is None else min(whole_number(value, name), ceiling))


def _rule_dataset(
    plan: RuleSearch, found: FoundRules, names: list[str], binning: Mapping[str, str]
) -> xr.Dataset:
    rows, sets, frequent, min_count = found
    counts = plan.counts(rows, sets)
    coords: dict[str, DimsAndData] = {
        "subset_items": (("subset", "subset_slot"), sets.codes),
        "subset_count": ("subset", sets.counts),
        **size_coords(count_by_size(plan.coded, frequent.source_codes)),
    }
    for side, at, count in zip(SIDES, rows.T[1:], (counts.x, counts.y), strict=True):
        codes = np.ascontiguousarray(sets.codes[:, : sets.lengths.take(at).max(initial=1)])
        coords[side] = (("rule", f"{side}_slot"), codes.take(at, axis=0))
        coords[f"{side}_count"] = ("rule", count)
    occurs = plan.coded.counts > 0
    left, right = plan.antecedent & occurs, plan.consequent & occurs
    attrs = {
        "n_baskets": counts.n,
        "min_count": min_count,
        "min_confidence": plan.min_confidence,
        "max_length": plan.max_length,
        "max_consequent": plan.max_consequent,
        "n_antecedent_items": int(left.sum()),
        "n_consequent_items": int(right.sum()),
        "n_items": int((left | right).sum()),
        **binning,
    }
    variables = {name: MEASURES[name](counts) for name in names}
    return assemble("rule", variables, coords, frequent.labels, attrs)
