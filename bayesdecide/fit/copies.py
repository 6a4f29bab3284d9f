"""Rows that are copies of one another, as after oversampling or where a customer comes twice."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from .columns import factorize

type Indexes = NDArray[np.intp]

_UNLIKELY = 0.01  # the most twins that chance may be expected to give a row that counts as copied


def copy_groups(
    table: xr.Dataset, features: Sequence[Hashable], target: Hashable | None
) -> Indexes:
    """Return for each row the position of the first row that it is a copy of, or its own.

    Rows are copies if their features are equal and independent columns would hardly ever have made
    them so. Cases that only share a place or a dose are not: their outcomes differ, and their
    groups are few or large.
    """
    own = np.arange(table.sizes["obs"])
    first = _first_equal(table, features)
    originals = np.flatnonzero(first == own)
    if len(originals) == len(own):
        return own
    twins = np.full(len(originals), float(len(originals)))
    personal = False  # whether some column tells most of the different rows apart
    for name in features:
        chances = _chance_of_value(table[name].values[originals])
        twins *= chances
        personal |= bool(np.median(chances) * len(originals) <= 1)
    sizes = np.bincount(first)[originals]
    # A value that a large part of the table shares is a spike, such as a balance of 0.
    unlikely = (twins < _UNLIKELY) & (sizes <= max(len(own) / 20, 10))
    copied, by_chance = originals[unlikely & (sizes > 1)], twins[unlikely].sum() / 2
    if len(copied) <= 3 * by_chance + 5 * np.sqrt(by_chance):
        return own
    groups = np.where(np.isin(first, copied), first, own)
    customers = personal and len(originals) >= 100 and len(own) <= 10 * len(originals)
    if customers or target is None:
        return groups
    return groups if _agree(factorize(table[target])[0], groups) else own


def _first_equal(table: xr.Dataset, features: Sequence[Hashable]) -> Indexes:
    """Return the first row with the same features. Each column is read only where rows tie."""
    first = np.arange(table.sizes["obs"])
    tied, groups = first.copy(), np.zeros(len(first), np.intp)
    for name in features:
        codes = pd.factorize(table[name].values[tied], use_na_sentinel=False)[0]
        groups = pd.factorize(groups * len(first) + codes)[0]
        shared = np.bincount(groups)[groups] > 1
        tied, groups = tied[shared], groups[shared]
        if not len(tied):
            return first
    _, starts, places = np.unique(groups, return_index=True, return_inverse=True)
    first[tied] = tied[starts][places]
    return first


def _chance_of_value(values: NDArray[Any]) -> Floats:
    """Return for each row the chance that another has its value."""
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    counts = np.bincount(codes).astype(float)
    if distinct.dtype.kind in "iuf" and len(distinct) > 20:
        # A number seen once is the less likely to recur, the more unused ones lie around it.
        steps = np.diff(np.sort(distinct[~np.isnan(distinct)]))
        counts[counts == 1] = steps.min() / np.median(steps)
    return counts[codes] / len(codes)


def _agree(outcome: Indexes, groups: Indexes) -> bool:
    """Tell whether later rows differ from their first far less often than unrelated cases would."""
    later = groups != np.arange(len(groups))
    codes = outcome + 1  # a missing outcome is -1
    shares = np.bincount(codes[~later], minlength=codes.max() + 1) / np.count_nonzero(~later)
    firsts = codes[groups[later]]
    return bool(np.count_nonzero(codes[later] != firsts) <= np.sum(1 - shares[firsts]) / 4)
