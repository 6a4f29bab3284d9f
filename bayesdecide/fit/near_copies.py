"""Detecting rows that nearly copy others, by their nearest neighbours.

Each test looks at a few rows first, and its time grows in step with the rows.
"""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import entr

from ..core.aliases import Floats, Indexes, Singles
from ..core.blocks import map_blocks, one_blas_thread, row_blocks
from ..kernels.compiling import kernel
from .columns import as_floats, column_of, kind_of

_MOST_COLUMNS, _LEAST_COLUMNS, _MOST_VALUES = 40, 8, 4 * 10**7
_NEIGHBOURS = 48
_PROBES, _LEAST_PROBES, _PROBED_PAIRS = 400, 100, 2 * 10**7
_CAP = np.float32(0.3)  # standard deviations: values further apart are simply different
_FAR = 2.0  # standard deviations, at which the full distance along a column ends
_RADII = np.r_[0, np.geomspace(0.001, 0.6, 40)]
_SORTS, _WINDOW = 8, 6
_BLOCK = 4096  # rows, among which the ends of an interpolation are looked for
_MOST_STATES = 20
_LEAST_GROUPS = 50


def near_copies(table: xr.Dataset, features: Sequence[Hashable], outcome: Indexes) -> Indexes:
    """Group the rows that nearly tie in every column that stays the same for a customer.

    They differ in outcome from one another significantly less than a third as often as from the
    next nearest row. Real signal fades with distance, and has no such jump.
    """
    own, rng = np.arange(len(outcome)), np.random.default_rng(0)
    if len(own) <= 2 * _NEIGHBOURS or len(features) < 2:
        return own
    scores = _standard_scores(table, features)
    # Each state gets about as many probes, since a rare one shows the most disagreement.
    turns = rng.exponential(size=len(own)) * np.bincount(outcome + 1)[outcome + 1]
    count = min(max(_PROBED_PAIRS // len(own), _LEAST_PROBES), _PROBES, len(own) - 1)
    probes = np.argpartition(turns, count)[:count]
    tolerant = scores / np.float32(4)  # of more noise, which can also hide that a column is fixed
    trials = [_fixed_columns(x, probes, rng) for x in (scores, tolerant)]
    trials += [tolerant] if len(trials[-1]) < len(tolerant) else []
    found = ((*_jump(x, probes, outcome), x) for x in trials)
    size, radius, fixed = max(found, key=lambda x: x[0])
    if not size:
        return own
    groups = _within(fixed, radius, rng)
    # Where customers lie close, they chain together. What will not come apart is a common value.
    for share in (0.8, 0.6, 0):
        if len(rows := np.flatnonzero(np.bincount(groups)[groups] > _NEIGHBOURS)):
            groups[rows] = rows[_within(fixed[:, rows], share * radius, rng)] if share else rows
    if np.sum(np.bincount(groups) > 1) < max(_LEAST_GROUPS, 3 * len(np.unique(outcome))):
        return own  # a few clusters, such as the states themselves
    return own if _tie_by_chance(fixed, groups) else groups


def _standard_scores(table: xr.Dataset, features: Sequence[Hashable]) -> Singles:
    """Return (column, row) scores, in which levels and a missing value lie far from all others."""
    most = min(max(_MOST_VALUES // table.sizes["obs"], _LEAST_COLUMNS), _MOST_COLUMNS)
    places = np.linspace(0, len(features) - 1, min(len(features), most)).astype(int)
    scores = np.zeros((len(places), table.sizes["obs"]), np.float32)
    for own, at in zip(scores, places, strict=True):
        column = column_of(table, features[at], load=True)
        if (kind := kind_of(column)) == "label":
            own[:] = pd.factorize(column.values)[0]
            continue
        numbers = column.values.astype(float) if kind == "number" else as_floats(column, kind)
        if (known := np.isfinite(numbers)).any():
            some = numbers[known][:: 1 + known.sum() // _BLOCK]
            low, middle, high = np.quantile(some, [0.05, 0.5, 0.95], method="nearest") / 4
            spread = high - low or np.ptp(some / 4) or 1
            with np.errstate(over="ignore"):
                standard = ((numbers / 4 - middle) / spread * 3.3).clip(-1e4, 1e4)
            own[:] = np.where(known, standard, -2e4)
    return scores


def _differences(left: Singles, right: Singles) -> Singles:
    """Return how much values differ, from 0 to 1. A distance is the mean of that over columns."""
    return np.minimum(np.abs(left - right) / _CAP, 1, dtype=np.float32)


def _neighbours(scores: Singles, probes: Indexes) -> Indexes:
    """Return the other rows that are nearest to each probe, the nearest first."""
    blocks = row_blocks(len(probes), 50)
    return np.vstack(list(map_blocks(lambda some: _nearest(scores, probes[some]), blocks)))


@kernel(fastmath=True)
def _nearest(scores: Singles, own: Indexes) -> Indexes:
    rows = np.zeros((len(own), _NEIGHBOURS), np.intp)
    least = np.full(rows.shape, 1e9, np.float32)
    sums = np.empty(_BLOCK, np.float32)
    for start in range(0, scores.shape[1], _BLOCK):
        size = min(_BLOCK, scores.shape[1] - start)
        for probe in range(len(own)):
            sums[:] = 0
            for column in range(len(scores)):
                values, value = scores[column, start : start + size], scores[column, own[probe]]
                for row in range(size):
                    sums[row] += min(abs(values[row] - value), _CAP)
            for row in range(size):
                at = _NEIGHBOURS - 1
                if sums[row] >= least[probe, at] or start + row == own[probe]:
                    continue
                while at and least[probe, at - 1] > sums[row]:
                    least[probe, at], rows[probe, at] = least[probe, at - 1], rows[probe, at - 1]
                    at -= 1
                least[probe, at], rows[probe, at] = sums[row], start + row
    return rows


def _fixed_columns(scores: Singles, probes: Indexes, rng: np.random.Generator) -> Singles:
    """Keep each column in which neighbours in the others differ less than unrelated rows do."""
    places, each = scores[:, probes], np.arange(len(probes))
    near, unrelated = (
        _differences(scores[:, rows], places[..., None])
        for rows in (
            _neighbours(scores, probes),
            rng.integers(scores.shape[1], size=(len(probes), _NEIGHBOURS)),
        )
    )
    ratios = np.ones(len(scores))
    for at, others in enumerate(near.sum(axis=0) - near):
        # Of equal neighbours take any, for their order follows this column.
        nearest = np.argmin(others + 1e-4 * rng.random(others.shape), axis=1)
        closer = np.argsort(others[each, nearest], kind="stable")[: len(probes) // 2]
        if usual := unrelated[at, closer].mean():
            ratios[at] = near[at, each, nearest][closer].mean() / usual
    # Few columns say little of one another, so there a fixed one shows only faintly.
    kept = ratios < (0.6 if np.sum(ratios < 0.6) >= 3 else 0.85)
    return scores[kept if kept.sum() >= 2 else np.argsort(ratios, kind="stable")[:3]]


def _jump(scores: Singles, probes: Indexes, outcome: Indexes) -> tuple[float, float]:
    """Return the size of an abrupt fall in the outcomes' agreement, or 0, and its distance."""
    rows = _neighbours(scores, probes)
    distances = _differences(scores[:, rows], scores[:, probes, None]).mean(axis=0)
    unlike, each = outcome[rows] != outcome[probes, None], np.arange(len(probes))
    # Over (radius, probe): the neighbours inside, how many of them differ, and if the next does.
    counts = np.sum(distances <= _RADII[:, None, None], axis=2)
    copied, last = (counts > 0) & (counts < _NEIGHBOURS), counts.clip(1, _NEIGHBOURS - 1)
    inside = np.sum(copied * unlike.cumsum(axis=1)[each, last - 1] / last, axis=1)
    # The next row is the nearest in full distance, since a capped column may hide a long way.
    full = np.minimum(np.abs(scores[:, rows] - scores[:, probes, None]), _FAR).mean(axis=0)
    is_inside = np.arange(_NEIGHBOURS) < last[..., None]
    outside = np.where(is_inside, np.inf, full).argmin(axis=2)
    beyond = np.sum(copied * unlike[each, outside], axis=1)
    abrupt = (beyond - 3 * inside > 4 * np.sqrt(beyond)) & (copied.mean(axis=1) >= 1 / 4)
    found = abrupt.any() or _levels_off(np.take_along_axis(unlike, full.argsort(axis=1), axis=1))
    gains = found * (beyond - inside)
    return float(gains.max()), float(np.median(_RADII[gains >= 0.9 * gains.max()]))


def _levels_off(unlike: NDArray[np.bool_]) -> bool:
    """Tell whether only the very nearest rows share a probe's outcome, over (probe, neighbour).

    Where copies mingle with other cases, no radius parts them, but the jump shows in their order.
    """
    nearest, near, far = unlike[:, 0], unlike[:, 5:12].mean(axis=1), unlike[:, 24:].mean(axis=1)
    excess = near - 3 * nearest
    is_significant = excess.mean() > 2 * excess.std() / np.sqrt(len(excess))
    return bool(is_significant and np.mean(near - nearest) > 2 * np.mean(far - near))


def _tie_by_chance(scores: Singles, groups: Indexes) -> bool:
    """Tell whether groups are just the cells of a table, whose outcome may well follow a rule.

    Either independent columns would tie a third as often, or a few coarse columns tell the groups
    apart and leave few of their combinations unused.
    """
    codes = [pd.factorize(column)[0] for column in scores[:, np.unique(groups)]]
    chance = np.prod([np.mean(np.bincount(x)[x] - 1) / len(x) for x in codes])
    if 3 * chance * len(groups) > np.mean(np.bincount(groups)[groups] - 1):
        return True
    sizes = [np.exp(entr(np.bincount(x) / len(x)).sum()) for x in codes]
    cells, combinations = np.zeros(len(codes[0]), np.intp), 1.0
    unused = sorted(range(len(codes)), key=lambda at: sizes[at])
    while unused and cells.max() + 1 < 0.9 * len(cells) and combinations < 2 * len(cells):
        finer = {at: pd.factorize(cells * len(cells) + codes[at])[0] for at in unused}
        best = max(unused, key=lambda at: finer[at].max())
        cells, combinations = finer[best], combinations * sizes[best]
        unused.remove(best)
    return bool(max(sizes) < len(cells) / 2 and combinations < 2 * len(cells))


def _within(scores: Singles, radius: float, rng: np.random.Generator) -> Indexes:
    """Join the rows within a radius: the sorted neighbourhood method, on several random grids."""
    count, width = scores.shape[1], min(10 * radius * float(_CAP) + 1e-3, 1.0)
    groups = np.arange(count)
    for _ in range(_SORTS):
        keys = scores[rng.permutation(len(scores))[:12]]
        order = np.lexsort([keys[0], *np.floor(keys / width + rng.random((len(keys), 1)))])
        ordered, pairs = scores[:, order], [np.stack([np.arange(count), groups])]
        for lag in range(1, _WINDOW + 1):
            sums = sum(_differences(column[lag:], column[:-lag]) for column in ordered)
            close = np.flatnonzero(sums <= radius * len(scores))
            pairs.append(order[np.stack([close, close + lag])])
        groups = joined(np.hstack(pairs), count)
    return groups


def joined(pairs: Indexes, count: int) -> Indexes:
    """Return for each of so many rows the first one that a chain of (2, pair) links leads to."""
    graph = sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(count, count))
    labels = sparse.csgraph.connected_components(graph, directed=False)[1]
    return np.unique(labels, return_index=True)[1][labels]


@one_blas_thread()
def interpolated(table: xr.Dataset, features: Sequence[Hashable], outcome: Indexes) -> Indexes:
    """Group each row that lies on the line between two of its state with the nearest that does not.

    SMOTE makes such rows (Chawla et al. 2002). It leaves one state alone, whereas columns that
    follow from one another put the rows of every state in line.
    """
    own = np.arange(len(outcome))
    states = np.flatnonzero(np.bincount(outcome + 1)[1:] > 2 * _NEIGHBOURS)
    if not 2 <= len(states) <= _MOST_STATES:
        return own
    some = np.random.default_rng(0).permutation(len(own))[:_BLOCK]
    numbers = (name for name in features if kind_of(column_of(table, name)) == "number")
    fine = [x for x in numbers if len(pd.unique(table.variables[x].values[some])) > len(some) / 5]
    if len(fine) < 2:
        return own
    scores = _standard_scores(table, fine).T
    members = [np.flatnonzero(outcome == state) for state in states]
    firsts = (scores[next(_blocks(scores, rows))] for rows in members)
    shares = np.array([_between(x, np.arange(0, len(x), len(x) // 64)).mean() for x in firsts])
    pairs = [np.stack([own, own])]
    for at in np.flatnonzero(shares >= max(0.15, 10 * shares.min())):
        for rows in _blocks(scores, members[at]):
            blocks = np.array_split(np.arange(len(rows)), 16)
            made = np.concatenate([_between(scores[rows], x) for x in blocks])
            ends = _squares(scores[rows[made]], scores[rows[~made]]).argmin(axis=1)
            pairs.append(np.stack([rows[made], rows[~made][ends]]))
    return joined(np.hstack(pairs), len(own)) if len(pairs) > 1 else own


def _blocks(scores: Singles, rows: Indexes) -> Iterator[Indexes]:
    """Halve rows along their widest column until each part is small, as a k-d tree does."""
    if len(rows) <= _BLOCK:
        yield rows
        return
    widest = scores[rows[:: len(rows) // _BLOCK]].clip(-3, 3).var(axis=0).argmax()
    for half in np.array_split(rows[np.argpartition(scores[rows, widest], len(rows) // 2)], 2):
        yield from _blocks(scores, half)


def _between(scores: Singles, rows: Indexes) -> NDArray[np.bool_]:
    """Tell which of some rows have neighbours in opposite directions, but not most of them."""
    squares = _squares(scores[rows], scores)
    nearest = np.argpartition(squares, 2 * _NEIGHBOURS, axis=1)[:, : 2 * _NEIGHBOURS]
    steps = scores[nearest].astype(float) - scores[rows, None]
    lengths = np.linalg.norm(steps, axis=2, keepdims=True)
    # Every row lies between two outliers on opposite sides.
    steps *= (lengths < 3 * np.sqrt(scores.shape[1])) / lengths.clip(1e-12)
    cosines, dimensions = np.min(steps @ steps.mT, axis=2), np.count_nonzero(steps, axis=2)
    # Rows that share a 0, a gap or an equation lie in fewer dimensions, where more are in line.
    if len(found := steps[_are_opposite(cosines, dimensions)]) > 2 * scores.shape[1]:
        dimensions = np.minimum(dimensions, np.linalg.matrix_rank(found, rtol=0.15))
    in_line = _are_opposite(cosines, dimensions).sum(axis=1)
    return (in_line > 0) & (in_line < _NEIGHBOURS)


def _are_opposite(cosines: Floats, dimensions: Indexes) -> NDArray[np.bool_]:
    """Chance puts about one pair of directions in a million this near to opposite."""
    angles = np.minimum(1e-6 ** (1 / np.maximum(dimensions - 1, 1)), 0.02)
    return (dimensions > 1) & (cosines < -np.cos(angles))


def _squares(left: Singles, right: Singles) -> Floats:
    """Return the squared distances, less a constant for each row of `left`."""
    doubles = right.astype(float)
    return np.sum(doubles**2, axis=1) - 2 * left @ doubles.T
