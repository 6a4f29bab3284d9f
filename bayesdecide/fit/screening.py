"""Columns that are not the features they seem: identifiers, integer codes, and leaks."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from scipy.special import fdtrc

from ..core.aliases import Floats, Indexes
from ..core.errors import listing, warn
from ..core.partitions import is_chunked
from ..core.tables import CATEGORICAL, is_numeric
from .columns import (
    MAX_LEVELS,
    Column,
    as_floats,
    column_of,
    factorize,
    kind_of,
    nearly_all_distinct,
)
from .names import hint
from .training import Training

_SAMPLE = 5000  # the rows of a first look
_TIES = 12  # where so many ties are expected, an amount has none in 1 of 100,000 tables
_RUNS = 15  # of neighbouring values, in the analysis of variance
_LEAST_VALUES = 30  # fewer integers are neither identifiers nor codes

_EMAIL = re.compile(r"[^@\s]+@[^@\s]+\.\w+")
_AMOUNT_AS_TEXT = re.compile(r"\W*\d[\d, ]*[.,]\d+\W*|\d{4}-\d\d-\d\d([ T].*)?|\d+/\d+/\d+( .*)?")


def screened(
    training: Training, *, identifiers: bool, codes: bool, amounts: Sequence[Hashable] = ()
) -> Training:
    """Leave out any `identifiers`, and mark any `codes` as labels, each with a notice.

    The columns that the user called `amounts` are neither.
    """
    sample = _discrete_sample(training) if identifiers or codes else []
    sample = [column for column in sample if column.name not in amounts]
    if identifiers:
        training = _without_identifiers(training, sample)
    kept = [column for column in sample if column.name in training.table]
    return _with_codes_as_labels(training, kept) if codes else training


def _without_identifiers(training: Training, sample: list[xr.DataArray]) -> Training:
    """Leave out the columns that only name the rows."""
    found = [column.name for column in sample if _is_identifier(training, column)]
    if not found:
        return training
    warn(
        f"Left out {listing(found)}: such a column only names the rows, like a row number or an "
        "identifier, and says nothing of new cases. If it is a real feature, list it in "
        "features=. exclude= leaves it out without this notice."
    )
    return replace(training, table=training.table.drop_vars(found))


def _with_codes_as_labels(training: Training, sample: list[xr.DataArray]) -> Training:
    """Mark as labels the columns of many integers that stand for groups."""
    found = [column.name for column in sample if _holds_codes(training, column)]
    if not found:
        return training
    warn(
        f"Took the integers in {listing(found)} for labels, since neighbouring values do not have "
        "like outcomes. Make such a column categorical to say so, or float to keep it numeric."
    )
    marked = {name: training.table[name].assign_attrs({CATEGORICAL: 1}) for name in found}
    return replace(training, table=training.table.assign(marked))


def announce_suspects(training: Training, columns: Sequence[Column]) -> None:
    """Name the columns of a model that hold outliers, and those that leak the outcome."""
    if wild := [f"{_shown(column)} in {column.name!r}" for column in columns if column.wild]:
        warn(
            f"Read as missing: {'; '.join(wild)}. Such values lie so far from the rest that they "
            "would flatten their column. Correct them, or take logarithms if they are real."
        )
    used = {column.name for column in columns}
    names = [name for name in training.features if name in used]
    # With one feature, a sharp relation is what the user set out to fit.
    if training.target is None or len(names) < 2 or training.table.sizes["obs"] < 100:
        return
    leaks = _leaks(training, names)
    if leaks:  # copies give each other's outcome away, whatever the column
        leaks = _leaks(training.rows(np.unique(training.copies())), leaks)
    if leaks:
        warn(
            f"Each of {listing(leaks)} nearly gives {training.target!r} away by itself. If it is "
            "known only after the outcome, new cases will do far worse than this fit promises: "
            "leave it out with exclude=."
        )


def _leaks(training: Training, names: list[Hashable]) -> list[Hashable]:
    sample = _sample(training)
    if not training.states:
        return [name for name in names if _leaks_value(sample[name], sample[training.target])]
    outcome = factorize(sample[training.target])[0]
    if np.bincount(outcome + 1).max() > len(outcome) - 50:  # a rare outcome needs more rows
        sample = _sample(training, 40 * _SAMPLE)
        outcome = factorize(sample[training.target])[0]
    known = outcome >= 0
    bins = ((name, _bins(column_of(sample, name))) for name in names)
    return [name for name, own in bins if _leaks_state(own[known], outcome[known])]


def _shown(column: Column) -> str:
    if column.kind == "date":
        return listing((np.datetime64(int(days), "D") for days in column.wild), most=3)
    return listing(column.wild, most=3)


def _discrete_sample(training: Training) -> list[xr.DataArray]:
    """Sample the features, less those whose first rows already show a fraction."""
    heads = {name: training.table.variables[name][:50].data for name in training.features}
    names = [
        name
        for name, x in heads.items()
        if not (isinstance(x, np.ndarray) and x.dtype.kind == "f" and (x > np.floor(x)).any())
    ]
    sample = _sample(replace(training, table=training.table[names])) if names else xr.Dataset()
    return [column_of(sample, name) for name in names]


def _sample(training: Training, most: int = _SAMPLE) -> xr.Dataset:
    """Return the table in memory, or some rows from all over it."""
    table, rows = training.table, training.table.sizes["obs"]
    if rows > most:
        table = table.drop_vars("obs", errors="ignore").isel(obs=_some_rows(rows, most))
    return table.compute() if is_chunked(table) else table


@lru_cache(maxsize=2)  # each fit takes three looks
def _some_rows(rows: int, count: int) -> Indexes:
    return np.sort(np.random.default_rng(0).choice(rows, count, False))


def _integers(column: xr.DataArray) -> NDArray[Any] | None:
    """Return the values that are not missing, if they are whole numbers that 64 bits hold."""
    if not is_numeric(column):
        return None
    values = column.values
    if values.dtype.kind != "f":
        return values
    values = values[np.isfinite(values)]
    return values if ((values == values.round()) & (abs(values) < 2.0**63)).all() else None


def _is_identifier(training: Training, sample: xr.DataArray) -> bool:
    """Tell whether a column only names the rows, from a `sample` of it and then from all."""
    name = sample.name
    if kind_of(sample) == "label":
        codes, labels = factorize(sample)
        if len(labels) >= 5 and all(
            _EMAIL.fullmatch(str(label)) for label in _rarest(codes, labels)
        ):
            return True
        if len(labels) <= 20 or _are_amounts_as_text(labels):
            return False
        if _hardly_repeat(training, name):
            return True
        return len(labels) > sample.size / 10 and _unique_to_rows(training, name, nearly=True)
    values = _integers(sample)
    if values is None or len(distinct := np.unique(values)) < max(_LEAST_VALUES, len(values) / 10):
        return False
    word = hint(name)
    years = distinct[0] >= 1500 and distinct[-1] <= 2100
    if word == "amount" or (years and word != "id"):
        return False
    named = word in ("row", "serial")
    if word == "row" and _counts_up(training.table[name].compute()):
        return True
    if word == "id":
        # One that comes again and again names groups, and is a label.
        count = len(pd.unique(training.table[name].values))
        return count > MAX_LEVELS or count > len(np.unique(training.copies())) / 2
    if not (named or len(training.features) > 1) or not _unique_to_rows(training, name, named):
        return False
    whole = _integers(training.table[name].compute())
    return whole is not None and (named or _expected_ties(whole) > _TIES)


def _rarest(codes: Indexes, labels: list[Hashable]) -> list[Hashable]:
    return [labels[at] for at in np.argsort(np.bincount(codes[codes >= 0]), kind="stable")[:3]]


def _hardly_repeat(training: Training, name: Hashable) -> bool:
    """Tell whether labels are unique but for a filler like "unknown", or are ids of few rows."""
    codes = pd.factorize(training.table[name].values)[0]
    counts = np.bincount(codes[codes >= 0])
    labels, rows = len(counts) - 1, int(counts.sum() - counts.max())
    return nearly_all_distinct(labels, rows) or (hint(name) == "id" and labels > len(codes) / 2)


def _counts_up(column: xr.DataArray) -> bool:
    """Tell whether a column holds row numbers, which may restart where tables were joined."""
    counts = pd.Series(column.values).value_counts().sort_index()
    return bool(counts.index[0] in (0, 1) and counts.is_monotonic_decreasing)


def _are_amounts_as_text(labels: list[Hashable]) -> bool:
    """Tell whether labels are amounts or dates, which are refused later with the remedy."""
    if all(_AMOUNT_AS_TEXT.fullmatch(str(label)) for label in labels[:3]):
        return True
    return 0 < sum(not str(label).isdigit() for label in labels) <= len(labels) / 20  # stray words


def _expected_ties(values: NDArray[Any]) -> float:
    """Return how many pairs would be equal, were integers this close together drawn at random."""
    steps = np.diff(np.unique(values).astype(np.int64))
    places = np.cumsum(np.r_[0, steps // max(np.gcd.reduce(steps), 1)].clip(0, 11))
    # For each pair that ties, two differ by 1, two by 2, and so on.
    return np.sum(np.searchsorted(places, places + 10, "right") - np.arange(len(places)) - 1) / 20


def _unique_to_rows(training: Training, name: Hashable, nearly: bool) -> bool:
    """Tell whether a value comes twice only where the whole row does or, if `nearly`, seldom."""
    table = training.table
    codes = pd.factorize(table[name].values)[0]
    rows = np.flatnonzero(codes >= 0)
    if nearly and nearly_all_distinct(codes.max() + 1, len(rows)):
        return True
    # The codes count up in order of appearance.
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))[codes[rows]]
    later, firsts = rows[rows != firsts], firsts[rows != firsts]
    if not len(later):
        return True
    others = (pd.factorize(table[other].values)[0] for other in table if other != name)
    varied = False
    for other in others:
        if (other[later] != other[firsts]).any():
            return False
        varied |= other.max() > codes.max() / 2
    # Coarse columns may just follow from this one, as a price band does from a price.
    return varied


def _holds_codes(training: Training, sample: xr.DataArray) -> bool:
    """Tell whether a column's integers stand for groups, such as branches, and not amounts."""
    values, word = _integers(sample), hint(sample.name)
    if values is None or word == "amount":
        return False
    if sample.dtype.kind == "f" and len(values) == sample.size:  # floats, and not because of NaNs
        return False
    distinct = np.unique(values).astype(float)
    if not _LEAST_VALUES <= len(distinct) <= min(MAX_LEVELS, len(values) / 2):
        return False
    if word == "id":
        return len(pd.unique(training.table[sample.name].values)) <= MAX_LEVELS
    named = word == "code"
    if not named and np.median(np.diff(distinct)) > 2:
        return False
    x, y = as_floats(training.table[sample.name].compute()), _responses(training)

    def jumps(rows: Indexes | slice) -> bool:
        known = np.isfinite(x[rows]) & np.isfinite(y[:, rows]).all(axis=0)
        codes, levels = pd.factorize(x[rows][known], sort=True)
        return _LEAST_VALUES <= len(levels) <= MAX_LEVELS and any(
            _is_rough(codes, response[rows][known], named) for response in y
        )

    return jumps(slice(None)) and jumps(np.unique(training.copies()))


def _responses(training: Training) -> Floats:
    """Return the ranks of a numeric target, or an indicator of each of the commonest states."""
    target = training.table[training.target].compute()
    codes, states = factorize(target)
    if is_numeric(target) and len(states) > 2:
        return pd.Series(target.values).rank(pct=True).to_numpy()[None]
    order = np.argsort(-np.bincount(codes[codes >= 0]))[: min(max(len(states) - 1, 1), 3)]
    return np.where(codes >= 0, codes == order[:, None], np.nan)


def _is_rough(codes: Indexes, y: Floats, named: bool) -> bool:
    """Tell whether the mean of y jumps from value to value, by more than it follows any curve.

    It is a nested analysis of variance: cases within values, within runs of neighbouring values.
    A column that is `named` like a code need only show no clear curve.
    """
    counts = np.bincount(codes)
    runs = np.arange(len(counts)) * _RUNS // len(counts)
    sums, sizes = np.bincount(codes, y), np.bincount(runs, counts)
    means, run_means = sums / counts, np.bincount(runs, sums) / sizes
    squares, df_among = counts * (means - run_means[runs]) ** 2, len(counts) - _RUNS
    df_within = max(len(y) - len(counts), 1)
    within, among = np.sum((y - means[codes]) ** 2) / df_within, squares.sum() / df_among
    across = sizes @ (run_means - y.mean()) ** 2 / (_RUNS - 1)
    if not within > 0 or not among > 0:
        return False
    # The variance components of values within runs, and of runs, on a common scale.
    rough, smooth = (among - within) * len(counts), (across - among) * _RUNS
    if named:
        return bool(smooth < 2 * rough or fdtrc(_RUNS - 1, df_among, across / among) > 1e-3)
    # A few values that stand out are spikes in a numeric column.
    spiked = np.sort(squares)[-3:].sum() > 0.8 * (among - within) * df_among
    return bool(
        fdtrc(df_among, df_within, among / within) < 1e-3 and smooth < rough / 4 and not spiked
    )


def _bins(column: xr.DataArray) -> Indexes:
    """Number the labels, or runs of about 1% of the values. Equal values stay together."""
    if (kind := kind_of(column)) == "label":
        return factorize(column)[0] + 1
    values = as_floats(column, kind)
    ordered = np.sort(values)
    edges = np.arange(0, len(values) - 1, max(10, len(values) // 100))
    # A value that repeats gets a bin to itself, so that it is not mixed with its neighbours.
    common = ordered[edges][ordered[edges] == ordered[edges + 1]]
    cuts = np.unique(np.r_[ordered[edges], np.nextafter(common, np.inf)])
    return np.where(np.isnan(values), 0, np.searchsorted(cuts, values, "right"))


def _leaks_state(bins: Indexes, outcome: Indexes) -> bool:
    """Tell whether the bins leave a tenth of the entropy, or are filled in for one state only."""
    totals = np.bincount(outcome)
    if len(outcome) - totals.max(initial=0) < 10:
        return False
    cells = np.bincount(bins * len(totals) + outcome, minlength=(bins.max() + 1) * len(totals))
    table = cells.reshape(-1, len(totals))
    shares, sizes = totals[outcome] / len(outcome), table.sum(axis=1)
    # The leave-one-out probability of each case's state in its bin, slightly smoothed.
    left_out = (table[bins, outcome] - 1 + shares / 10) / (sizes[bins] - 0.9)
    if np.log(left_out).sum() > 0.1 * np.log(shares).sum():
        return True
    # Or the commonest bin is a default, which one minority state alone departs from.
    filled = totals - table[sizes.argmax()]
    state = filled.argmax()
    return bool(
        sizes.max() >= len(outcome) / 2
        and totals[state] <= len(outcome) / 2
        and filled[state] >= max(20, 0.3 * totals[state], 0.99 * filled.sum())
    )


def _leaks_value(column: xr.DataArray, target: xr.DataArray) -> bool:
    """Tell whether a column's rank correlation with a numeric target is nearly perfect."""
    if not is_numeric(column) or not is_numeric(target):
        return False
    pairs = np.array([column.values, target.values], float)
    known = np.flatnonzero(np.isfinite(pairs[0]) & np.isfinite(pairs[1]))
    pairs = pairs[:, known[:: max(len(known) // 500, 1)]]
    if len(known) < 100 or not np.ptp(pairs, axis=1).all():
        return False
    return bool(abs(np.corrcoef(_ranks(pairs[0]), _ranks(pairs[1]))[0, 1]) > 0.998)


def _ranks(values: Floats) -> Floats:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[places]
