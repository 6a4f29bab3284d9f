"""Detecting duplicate rows, as after oversampling or where a customer comes twice.

The tests run in turn: for equal rows that chance cannot explain, for an oversampled state, for one
customer's rows that share a number, and then those of `near_copies`.
"""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats, Indexes
from .columns import column_of, factorize, kind_of
from .near_copies import interpolated, near_copies

_UNLIKELY = 0.01  # a row can count as copied only if chance would give it fewer duplicates
_LEAST_CUSTOMERS, _LEAST_PATTERNS = 50, 10
_MOST_KEYS = 4  # the columns tried as a customer's key
_WINDOW = 4000  # the rows from which to tell which other columns go with a key


def copy_groups(
    table: xr.Dataset, features: Sequence[Hashable], target: Hashable | None
) -> Indexes:
    """Return for each row the position of the first row that it is a copy of, or its own."""
    first = first_equal(table, features)
    outcome = None if target is None else factorize(table[target])[0]
    groups = _exact_copies(table, features, first, outcome)
    if outcome is None:
        return groups
    groups = _with_oversampled(table, features, first, outcome, groups)
    for test in (_customers, interpolated, near_copies):
        kept, places = np.unique(groups, return_inverse=True)
        rest = table.isel(obs=kept) if len(kept) < len(groups) else table
        found = test(rest, features, outcome[kept])
        small = _small(np.bincount(found), len(kept))[found]
        groups = np.where(small, kept[found], kept)[places]
    return groups


def _exact_copies(
    table: xr.Dataset, features: Sequence[Hashable], first: Indexes, outcome: Indexes | None
) -> Indexes:
    """Group the equal rows that independent columns would hardly ever produce by chance.

    Cases that only share a place or a dose are not copies: their outcomes differ, and their groups
    are few or large.
    """
    own = np.arange(len(first))
    originals = np.flatnonzero(first == own)
    if len(originals) == len(own):
        return own
    # The expected number of rows equal to each, were the columns independent.
    expected_equal = np.full(len(originals), float(len(originals)))
    has_key = False  # whether some column tells most of the different rows apart
    for name in features:
        chances = _chance_of_value(table.variables[name].values[originals])
        expected_equal *= chances
        has_key |= bool(np.median(chances) * len(originals) <= 1)
    sizes = np.bincount(first)[originals]
    unlikely = (expected_equal < _UNLIKELY) & _small(sizes, len(own))
    copied, by_chance = originals[unlikely & (sizes > 1)], expected_equal[unlikely].sum() / 2
    if len(copied) <= 3 * by_chance + 5 * np.sqrt(by_chance):
        return own
    groups = np.where(np.isin(first, copied), first, own)
    customers = has_key and len(originals) >= 100 and len(own) <= 10 * len(originals)
    if customers or outcome is None:
        return groups
    return groups if _outcomes_agree(outcome, groups) else own


def _small(sizes: Indexes, rows: int) -> NDArray[np.bool_]:
    """Tell which groups are small enough to be copies, unlike all the balances of 0."""
    return sizes <= max(rows / 20, 10)


def _with_oversampled(
    table: xr.Dataset,
    features: Sequence[Hashable],
    first: Indexes,
    outcome: Indexes,
    groups: Indexes,
) -> Indexes:
    """Add the copies of an oversampled state, where the columns are coarse enough to tie by chance.

    Equal rows of a state that comes k times over are split into groups of about k.
    """
    repeats = np.bincount(outcome[first != np.arange(len(first))] + 1)[1:]
    groups, single = groups.copy(), np.bincount(groups)[groups] == 1
    # A rare outcome is what gets oversampled, so it has few states beside it.
    if outcome.max() >= 20:
        return groups
    for state in np.flatnonzero(repeats >= 3 * _LEAST_PATTERNS):
        rows = np.flatnonzero((outcome == state) & single)
        times = _oversampling_factor(table, features, first, outcome == state) if len(rows) else 1
        if times > 1:
            equal = pd.Series(rows).groupby(first[rows])
            cases = np.maximum(np.round(equal.transform("size") / times), 1)
            dealt = pd.Series(rows).groupby([first[rows], equal.cumcount() % cases])
            groups[rows] = dealt.transform("first")
    return groups


def _oversampling_factor(
    table: xr.Dataset, features: Sequence[Hashable], first: Indexes, inside: NDArray[np.bool_]
) -> float:
    """Return how often each case of a state comes, judged by its rarest combinations of values.

    In a plain sample those come once, unless it is so large that it leaves none out.
    """
    counts, others = (np.bincount(first[rows], minlength=len(first)) for rows in (inside, ~inside))
    patterns = np.flatnonzero(counts + others)
    counts, others = counts[patterns], others[patterns]
    if min(np.count_nonzero(counts > 1), np.count_nonzero(others)) < 3 * _LEAST_PATTERNS:
        return 1
    expected, rarity = np.full(len(patterns), float(counts.sum())), np.zeros(len(patterns))
    for name in features:
        codes = pd.factorize(table.variables[name].values[patterns], use_na_sentinel=False)[0]
        expected *= np.bincount(codes, counts)[codes] / counts.sum()
        rarity -= np.log(np.bincount(codes, counts + others)[codes])
    # The rarest third of the patterns that occur in this state, and of those in the others.
    rare_here, rare_elsewhere = (
        (held > 0) & (rarity >= np.quantile(rarity[held > 0], 2 / 3)) for held in (counts, others)
    )
    sparse = (
        np.mean(counts[rare_elsewhere] > 0) < 1 / 3
        and np.median(expected[rare_here] / counts[rare_here]) < 1 / 3
    )
    return (
        float(np.median(counts[rare_here]))
        if sparse and np.mean(counts[rare_here] == 1) < 1 / 4
        else 1
    )


def _customers(table: xr.Dataset, features: Sequence[Hashable], outcome: Indexes) -> Indexes:
    """Group the rows of one customer that differ in some columns, as monthly statements do.

    They share a number such as an income, and share their outcome too, far more often than the
    rows with the next income do. A flexible model would memorise each income's outcome.
    """
    own = np.arange(len(outcome))
    numbers = (name for name in features if kind_of(column_of(table, name)) != "label")
    counts = {name: len(pd.unique(table.variables[name].values)) for name in numbers}
    keys = [name for name, count in counts.items() if _LEAST_CUSTOMERS <= count <= 0.8 * len(own)]
    for key in sorted(keys, key=lambda name: (-counts[name], str(name)))[:_MOST_KEYS]:
        ranks = pd.factorize(table[key].values, sort=True)[0]
        usable = (ranks >= 0) & _small(np.bincount(ranks + 1), len(own))[ranks + 1]
        rows = np.flatnonzero(usable)[np.argsort(ranks[usable], kind="stable")]
        if len(rows) < len(own) / 2:
            continue
        some = rows[max(len(rows) - _WINDOW, 0) // 2 :][:_WINDOW]
        fixed = [
            name
            for name in features
            if _goes_with_key(table.variables[name].values[some], ranks[some])
        ]
        groups = np.where(usable, first_equal(table, [key, *fixed]), own)
        firsts = rows[groups[rows] == rows]
        repeats = np.bincount(groups)[firsts] - 1
        unlike_neighbour = outcome[firsts] != np.roll(outcome[firsts], 1)
        if (
            np.count_nonzero(repeats) >= _LEAST_CUSTOMERS
            and repeats.sum() >= len(own) / 5
            and np.count_nonzero(repeats * unlike_neighbour) >= 15
            and np.count_nonzero(outcome != outcome[groups]) <= repeats @ unlike_neighbour / 3
        ):
            return groups
    return own


def _goes_with_key(values: NDArray[np.generic], keys: Indexes) -> bool:
    """Tell whether values vary far less within a key than when shuffled among nearby keys."""
    codes = pd.factorize(values, use_na_sentinel=False)[0]
    swapped = codes[np.argsort(keys // 8 + np.random.default_rng(0).random(len(keys)))]
    # Count the distinct (key, value) pairs: as they are, after swapping, and at the least.
    found, by_chance, least = (len(pd.unique(keys * len(keys) + x)) for x in (codes, swapped, 0))
    return found - least < 0.6 * (by_chance - least)


def first_equal(table: xr.Dataset, features: Sequence[Hashable]) -> Indexes:
    """Return the first row with the same features. Each column is read only where rows tie."""
    first = np.arange(table.sizes["obs"])
    tied, groups = first.copy(), np.zeros(len(first), np.intp)
    for name in features:
        codes = pd.factorize(table.variables[name].values[tied], use_na_sentinel=False)[0]
        groups = pd.factorize(groups * len(first) + codes)[0]
        shared = np.bincount(groups)[groups] > 1
        tied, groups = tied[shared], groups[shared]
        if not len(tied):
            return first
    _, starts, places = np.unique(groups, return_index=True, return_inverse=True)
    first[tied] = tied[starts][places]
    return first


def _chance_of_value(values: NDArray[np.generic]) -> Floats:
    """Return for each row the chance that another has its value."""
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    counts = np.bincount(codes).astype(float)
    if distinct.dtype.kind in "iuf" and len(distinct) > 20:
        # A number seen once is the less likely to recur, the more unused ones lie around it.
        steps = np.diff(np.sort(distinct[~np.isnan(distinct)]))
        counts[counts == 1] = steps.min() / np.median(steps)
    return counts[codes] / len(codes)


def _outcomes_agree(outcome: Indexes, groups: Indexes) -> bool:
    """Tell whether a group's outcomes differ far less often than unrelated cases' would."""
    later = groups != np.arange(len(groups))
    codes = outcome + 1  # a missing outcome is -1
    shares = np.bincount(codes[~later], minlength=codes.max() + 1) / np.count_nonzero(~later)
    firsts = codes[groups[later]]
    return bool(np.count_nonzero(codes[later] != firsts) <= np.sum(1 - shares[firsts]) / 4)
