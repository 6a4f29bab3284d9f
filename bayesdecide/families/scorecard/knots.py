"""The additive model's knots, which values get spikes, and the components of a curve's prior."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, ndtri, rel_entr

from ...core.aliases import Floats, Indexes
from ...fit.columns import Column
from ...fit.terms import Curve, Shape, Spikes, line_through

_COEFFICIENT_BUDGET = 1200  # the coefficients that the numeric columns aim at, together
_ROOM = (800, 1600)  # what they may have, with few rows and with many
_WITH_LEVELS, _LEAST_ROOM = 3000, 400  # what the whole model may have, and what is always left
_FEW_KNOTS = 5
_MOST_KNOTS = 32
_MOST_SPIKES = 128
_LEAST_REPEATS = 5


def numeric_shapes(
    columns: Sequence[Column],
    data: Callable[[int], NDArray[Any]],
    outcome: NDArray[np.int32],
    states: int,
) -> dict[int, list[Shape]]:
    """Return a curve and any spikes for each numeric column by position, as room allows.

    The time of a fit grows with the square of the coefficients. With many columns or states the
    curves are coarser, and then are only for the most informative columns; the others get lines.
    """
    places, logits = [at for at, c in enumerate(columns) if c.levels is None], states - 1
    allowance = _COEFFICIENT_BUDGET // (logits * max(len(places), 1))
    shapes = {at: _fine_shapes(data(at), allowance) for at in places}
    levels = sum(len(c.levels) if c.levels else int(c.has_gaps) for c in columns)
    left = _WITH_LEVELS - logits * levels
    room = max(min(int(np.clip(len(outcome) * logits, *_ROOM)), left), _LEAST_ROOM) // logits
    if sum(shape.count for own in shapes.values() for shape in own) <= room:
        return shapes
    if (each := room // len(places)) >= _FEW_KNOTS:
        return {at: [_thinned(own[0], each)] for at, own in shapes.items()}
    p_values = {at: _p_value(columns[at], data(at), outcome, states) for at in places}
    curved = [at for at in places if shapes[at][0].count > 2 and p_values[at] < 1 / len(places)]
    spare = max(room - len(places), _LEAST_ROOM // 2 // logits)
    curved = sorted(curved, key=p_values.__getitem__)[: spare // (_FEW_KNOTS - 1)]
    return {
        at: [_thinned(own[0], _FEW_KNOTS) if at in curved else line_through(data(at))]
        for at, own in shapes.items()
    }


def _fine_shapes(values: Floats, allowance: int) -> list[Shape]:
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    knots = _knots(distinct, counts, allowance)
    spikes = _spikes(distinct, counts, allowance - len(knots)) if len(knots) < len(distinct) else []
    return [Curve(knots.tolist()), *(Spikes(group.tolist()) for group in spikes)]


def _thinned(curve: Shape, count: int) -> Curve:
    assert isinstance(curve, Curve)
    kept = np.unique(np.linspace(0, curve.count - 1, count).round().astype(int))
    return Curve([curve.knots[at] for at in kept])


def _p_value(column: Column, values: Floats, outcome: NDArray[np.int32], states: int) -> float:
    """Return the p-value of a likelihood ratio test between a column's quintiles and the states."""
    if column.extent and column.extent.codes:  # which would flatten a line
        return 0.0
    known = ~np.isnan(values)
    cuts = np.unique(np.quantile(values[known], [0.2, 0.4, 0.6, 0.8]))
    bins = np.searchsorted(np.sort(np.r_[cuts[:1], np.nextafter(cuts, np.inf)]), values, "right")
    cells = np.bincount(bins[known] * states + outcome[known], minlength=6 * states)
    table = cells.reshape(6, states)
    expected = np.outer(table.sum(axis=1), table.sum(axis=0) / table.sum())
    df = (np.count_nonzero(table.any(axis=1)) - 1) * (states - 1)
    return float(chdtrc(max(df, 1), 2 * rel_entr(table, expected).sum()))


def _knots(distinct: Floats, counts: Indexes, allowance: int) -> Floats:
    """Spread knots over the rows, and more thinly into the tails."""
    wanted = int(np.clip(min(counts.sum() ** (1 / 3), allowance - 4), 4, _MOST_KNOTS))
    if len(distinct) <= wanted + 4:
        return distinct
    # A very common value is one knot, and leaves the others to the remaining rows.
    common = counts > counts.sum() / wanted
    rest, running = distinct[~common], np.cumsum(counts[~common])
    intervals = max(wanted - int(common.sum()), 2)
    tails = np.array([1 / 4, 1 / 16]) / intervals
    tails = tails[tails * running[-1] >= 10]
    shares = np.concatenate([np.linspace(0, 1, intervals + 1), tails, 1 - tails])
    places = np.searchsorted(running, shares * running[-1] * (1 - 1e-12))
    return np.union1d(distinct[common], rest[places])


def _spikes(distinct: Floats, counts: Indexes, allowance: int) -> list[Floats]:
    """Group repeated values: those that stand out from their neighbours, and the others."""
    most = min(_MOST_SPIKES, max(allowance, 2))
    repeated = np.sort(np.argsort(-counts, kind="stable")[:most])
    repeated = repeated[counts[repeated] >= _LEAST_REPEATS]
    padded = np.pad(counts, 1, mode="reflect")
    standing_out = counts[repeated] >= 10 * np.minimum(padded[repeated], padded[repeated + 2])
    standing_out &= counts[repeated] >= counts.sum() / 1000
    groups = distinct[repeated[standing_out]], distinct[repeated[~standing_out]]
    return [group for group in groups if len(group)]


def curve_components(curve: Curve, values: Floats) -> dict[str, Floats]:
    """Return covariances over the knots, of mean 0 and variance up to 1 over the training rows."""
    knots = np.array(curve.knots)
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    weights = _shares(curve, distinct, counts)
    line = line_through(values).entries(knots)[0][1]
    components = {"line": np.outer(line, line)}
    if len(knots) > 2:
        transform = _normalising_transform(line, weights, int(counts.sum()))
        ranks = np.linspace(0, 1, len(knots))
        distance = abs(ranks[:, None] - ranks)
        components["transform"] = np.outer(transform, transform)
        components["matern"] = (1 + 4 * distance) * np.exp(-4 * distance)  # of order 3/2
        components["random_walk"] = -distance  # a covariance, once centred
    centring = np.eye(len(knots)) - weights
    centred = {kind: centring @ component @ centring.T for kind, component in components.items()}
    # An outlying knot may lie five standard deviations out, and no further.
    scaled = {
        kind: component / max(weights @ component.diagonal(), component.diagonal().max() / 25)
        for kind, component in centred.items()
    }
    if 2 < len(knots) == len(distinct):
        scaled["spike"] = np.eye(len(knots))
    return scaled


def knot_shares(curve: Curve, values: Floats) -> Floats:
    """Return each knot's share of the known values."""
    return _shares(curve, *np.unique(values[~np.isnan(values)], return_counts=True))


def _shares(curve: Curve, distinct: Floats, counts: Indexes) -> Floats:
    hats = curve.entries(distinct)
    sums = np.sum([np.bincount(at, share * counts, curve.count) for at, share in hats], axis=0)
    return sums / counts.sum()


def _normalising_transform(line: Floats, weights: Floats, rows: int) -> Floats:
    """Return the smooth, rising map of the knots that makes the column most nearly normal.

    It is the line itself, a shifted logarithm for skew, or an arcsinh for two heavy tails.
    """
    normal = ndtri(np.cumsum(weights) - weights / 2)
    shifts = np.logspace(-5, 1, 25)[:, None]
    logs = np.log(line - line[0] + shifts), -np.log(line[-1] - line + shifts)
    maps = np.vstack([line, *logs, np.arcsinh((line - np.interp(0, normal, line)) / shifts)])
    maps -= (maps @ weights)[:, None]
    maps /= np.sqrt(maps**2 @ weights)[:, None]
    correlation = maps @ (weights * normal)
    correlation[0] += 2 / rows  # more than a transform gains by chance in a normal sample
    return maps[np.argmax(correlation)]
