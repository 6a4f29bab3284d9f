"""The range of a numeric column, its outliers, and which new values lie far outside it.

Both judgements allow for the column's own tail. Distances from the median are taken to fall off as
a power, whose index is estimated from the largest of them (Hill 1975).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..core.aliases import Floats, Indexes

_TAIL = 30  # the distinct values from which a tail is judged
_FALSE_ALARMS = 1e-4  # on each side of a column; with under 500 rows, 1 / (20 rows)
_LEAST_ROWS = 20
_MOST_OUTLIERS, _MOST_CODES = 20, 3  # distinct values
_LEAST_REPEATS = 5


@dataclass(frozen=True)
class Extent:
    """The range of a training column without its outliers, and how far new values may pass it.

    Attributes
    ----------
    low, centre, high : float
        The least value, the median and the greatest.
    margins : pair
        A value that is further than this below `low`, or above `high`, is far.
    outliers : sequence
        Training values so far from the rest that they would set the column's scale alone.
    codes : sequence
        Those of them that repeat, as 9999 does where it stands for unknown.
    """

    low: float
    centre: float
    high: float
    margins: Sequence[float]
    outliers: Sequence[float] = ()
    codes: Sequence[float] = ()

    @classmethod
    def learn(cls, values: Floats, target: Floats | None = None) -> Self:
        """Describe values that vary, and of which none is missing.

        An extreme value is no outlier if a numeric `target` is extreme to match.
        """
        ordered = np.sort(values)
        centre = float(ordered[len(ordered) // 2])
        limit = _outlier_distance(ordered, centre)
        if target is not None and limit < math.inf:
            limit = _extended_by_target(values - centre, target, limit)
        start = np.searchsorted(ordered, centre - limit, "left")
        stop = np.searchsorted(ordered, centre + limit, "right")
        outliers, counts = np.unique(np.r_[ordered[:start], ordered[stop:]], return_counts=True)
        ordered = ordered[start:stop]
        margins = [_margin(side, centre, len(ordered)) for side in _ends(ordered)]
        codes = outliers[counts >= _LEAST_REPEATS].tolist()
        return cls(float(ordered[0]), centre, float(ordered[-1]), margins, outliers.tolist(), codes)

    def excess(self, values: Floats) -> Floats | None:
        """Return how many margins each value lies above the range, or (negative) below it.

        Missing values have 0. The result is None if every value has.
        """
        outside = (values < self.low) | (values > self.high)
        if not outside.any():
            return None
        excess, own = np.zeros(len(values)), values[outside]
        with np.errstate(over="ignore"):
            beyond = own - own.clip(self.low, self.high)
            excess[outside] = (beyond / np.where(beyond < 0, *self.margins)).clip(-1e100, 1e100)
        return excess


def _ends(ordered: Floats) -> tuple[Floats, Floats]:
    """Return the lowest distinct values and the highest, each from the outermost inward."""
    return _first_distinct(ordered), _first_distinct(ordered[::-1])


def _first_distinct(ordered: Floats) -> Floats:
    most = 3 * _TAIL + _MOST_OUTLIERS
    for some in (ordered[: 4 * most], ordered):  # the first try spares most columns a pass
        distinct = some[np.append(True, some[1:] != some[:-1])]
        if len(distinct) >= most:
            break
    return distinct[:most]


def _tail_index(distances: Floats) -> float:
    """Return Hill's estimate from distances in falling order, shrunk toward 1/2 if they are few.

    It is near 0 for a bounded column and 1 for a Cauchy tail.
    """
    count = min(len(distances) // 3, _TAIL)
    logs = np.log(distances[: count + 1])
    return float((np.sum(logs[:count] - logs[count:]) + 0.5) / (count + 1))


def _margin(side: Floats, centre: float, rows: int) -> float:
    """Return how far beyond the outermost value of one side a new one may ordinarily lie."""
    distances = (side - centre) * np.sign(side[0] - side[1])
    distances, step = distances[distances > 0], float(abs(side[0] - side[1]))
    if not len(distances):
        return step
    # One new value in `rows` passes the outermost, and then by a log ratio that is exponential.
    log_ratio = _tail_index(distances) * min(max(-math.log(_FALSE_ALARMS * rows), 2), 3)
    return max(float(distances[0]) * min(max(math.expm1(log_ratio), 0.5), 100), step)


def _outlier_distance(ordered: Floats, centre: float) -> float:
    """Return the distance from the centre past which values are outliers; it may be infinite."""
    rows = len(ordered)
    distances = np.unique(abs(np.concatenate(_ends(ordered)) - centre))[::-1]
    distances = distances[distances > 0]
    # The candidates are where the next distance is five times smaller. The innermost is first.
    breaks: Indexes = np.flatnonzero(distances[:-1] / 5 > distances[1:])
    for at in breaks[breaks < _MOST_OUTLIERS][::-1]:
        limit = 2 * float(distances[at + 1])
        away = abs(ordered - centre)
        count = int(np.count_nonzero(away > limit))
        # One code, or a run such as 9996 to 9999, may fill much of a column.
        run = distances[0] < 1.1 * distances[at] and count >= _LEAST_REPEATS * (at + 1)
        rare = count <= max(2, rows / 100)
        coded = run or (at < _MOST_CODES and count <= rows / 4)
        log_ratio = math.log(distances[at]) - math.log(distances[at + 1])
        if (
            rows >= _LEAST_ROWS
            and np.count_nonzero(away) - count >= _LEAST_ROWS / 2
            and (rare or (coded and log_ratio > math.log(20)))
            and log_ratio > 6 * _tail_index(distances[at + 1 :])
        ):
            return limit
    return math.inf


def _extended_by_target(x: Floats, y: Floats, limit: float) -> float:
    """Extend the limit to each case whose target is as extreme as the others' line predicts."""
    usual = abs(x) <= limit
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        dx, dy = x - x[usual].mean(), y - y[usual].mean()
        expected = dx * (dx[usual] @ dy[usual]) / (dx[usual] @ dx[usual])
        real = (abs(dy) > 4 * dy[usual].std()) & (abs(np.log(dy / expected)) < math.log(3))
    return 1.01 * float(abs(x[real]).max(initial=0)) if (real & ~usual).any() else limit
