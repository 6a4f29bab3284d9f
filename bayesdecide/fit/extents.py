"""How far a numeric column reaches: its range, its wild values, and what lies far outside.

Both judgements allow for the column's own tail. Distances from the median are taken to fall off
as a power, whose index is estimated from the largest of them (Hill's estimator).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats

_TAIL = 30  # the distinct values from which a tail is judged
_FALSE_ALARMS = 1e-4  # on each side of a column; with under 500 rows, 1 / (20 rows)
_LEAST_ROWS = 20
_MOST_WILD, _MOST_CODES = 20, 3  # distinct values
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

        An extreme value is no outlier if a numeric `target` bears it out.
        """
        ordered = np.sort(values)
        centre = float(ordered[len(ordered) // 2])
        reach = _reach(ordered, centre)
        if target is not None and reach < math.inf:
            reach = _borne_out(values - centre, target, reach)
        start = np.searchsorted(ordered, centre - reach, "left")
        stop = np.searchsorted(ordered, centre + reach, "right")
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
    most = 3 * _TAIL + _MOST_WILD
    for some in (ordered[: 4 * most], ordered):  # the first try spares most columns a pass
        distinct = some[np.append(True, some[1:] != some[:-1])]
        if len(distinct) >= most:
            break
    return distinct[:most]


def _tail_index(distances: Floats) -> float:
    """Return the mean log ratio of the greatest distances to the next. They come in falling order.

    It is near 0 for a bounded column and 1 for a Cauchy tail. With few values it is near 1/2.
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


def _reach(ordered: Floats, centre: float) -> float:
    """Return the distance from the centre past which values are outliers; it may be infinite."""
    rows = len(ordered)
    distances = np.unique(abs(np.concatenate(_ends(ordered)) - centre))[::-1]
    distances = distances[distances > 0]
    leaps: NDArray[np.intp] = np.flatnonzero(distances[:-1] / 5 > distances[1:])
    for at in leaps[leaps < _MOST_WILD][::-1]:
        reach = 2 * float(distances[at + 1])
        away = abs(ordered - centre)
        count = int(np.count_nonzero(away > reach))
        # One code, or a run such as 9996 to 9999, may fill much of a column.
        run = distances[0] < 1.1 * distances[at] and count >= _LEAST_REPEATS * (at + 1)
        rare, coded = count <= max(2, rows / 100), run or (at < _MOST_CODES and count <= rows / 4)
        leap = math.log(distances[at]) - math.log(distances[at + 1])
        if (
            rows >= _LEAST_ROWS
            and np.count_nonzero(away) - count >= _LEAST_ROWS / 2
            and (rare or (coded and leap > math.log(20)))
            and leap > 6 * _tail_index(distances[at + 1 :])
        ):
            return reach
    return math.inf


def _borne_out(x: Floats, y: Floats, reach: float) -> float:
    """Extend the reach to each case whose target goes as far out as the others' line says."""
    usual = abs(x) <= reach
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        across, up = x - x[usual].mean(), y - y[usual].mean()
        expected = across * (across[usual] @ up[usual]) / (across[usual] @ across[usual])
        real = (abs(up) > 4 * up[usual].std()) & (abs(np.log(up / expected)) < math.log(3))
    return 1.01 * float(abs(x[real]).max(initial=0)) if (real & ~usual).any() else reach
