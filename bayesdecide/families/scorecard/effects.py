"""Each feature's posterior mean effect as a function of its value: points, and reasons."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ...core.aliases import Floats, Indexes
from ...core.labels import label_array
from ...fit.columns import Column
from ...fit.family import Effects
from ...fit.linear import LinearPredictor
from ...fit.points import Characteristic, LogOdds
from ...fit.terms import Curve, Line, Shape, Spikes, design_matrix, without_codes
from ...fit.training import Training
from .reasons import Reasons, against_rest

_ROUNDING = 0.003  # of log odds: how far round knots may move a curve
_QUARTILES = np.linspace(0, 1, 5)
_COMMON = 0.05  # the share of the cases at a knot that keeps it from being rounded
BEST_SHARE = 0.05  # of the known cases, that reach a feature's best: the usual least size of a bin
_NEGLIGIBLE = 1e-12


class MeanEffects(Effects):
    """The mean of each coefficient, with what the training rows add to a table and to reasons."""

    def __init__(self, predictor: LinearPredictor, training: Training) -> None:
        self.predictor, self.training = predictor, training
        self.columns = predictor.columns
        self.means = [  # over (coefficient, state)
            against_rest(predictor.coefficients_of(at).mean(axis=-1, keepdims=True))[..., 0]
            for at in range(len(self.columns))
        ]

    def remember(self) -> None:
        self._best()
        if len(self.training.states or []) == 2:
            self._bands()
            self._totals()

    def log_odds(self) -> LogOdds:
        averages = Reasons(self.predictor, self.training).averages
        centres = [float(x @ means[:, 1]) for x, means in zip(averages, self.means, strict=True)]
        characteristics = []
        for at, (knots, counts) in enumerate(self._bands()):
            rows = self._characteristic(at, knots)
            points = np.where(rows.kinds == "slope", rows.points, rows.points - centres[at])
            characteristics.append(replace(rows, points=points, counts=np.asarray(counts)))
        average = float(self.predictor.coefficients[0].mean()) + sum(centres)
        return LogOdds(average, characteristics, self._totals())

    def reasons(self, table: xr.Dataset, state: int, top: int) -> xr.Dataset:
        values, unfamiliar = self.predictor.read(table)
        unfamiliar.announce()
        shortfalls = np.empty((len(values), table.sizes["obs"]))
        for at, best in enumerate(self._best()):
            shortfalls[at] = self._effect(at, values[at].data)[:, state] - best[state]
        order, contribution = _largest(shortfalls, min(top, len(values)))
        own = np.empty(order.shape, object)
        for at, column in enumerate(self.columns):
            cells = np.flatnonzero(order == at)
            own.put(cells, _as_given(table[column.name].values[cells // order.shape[1]]))
        names = np.append(label_array(c.name for c in self.columns).astype(object), [None])
        variables = {"feature": names.take(order), "value": own, "contribution": contribution}
        return xr.Dataset(
            # The fast path spares xarray a search for dates among the objects.
            {name: xr.Variable(("obs", "rank"), x, fastpath=True) for name, x in variables.items()},
            {"obs": table["obs"].variable, "rank": 1 + np.arange(order.shape[1])},
        )

    def _effect(self, at: int, data: NDArray[Any]) -> Floats:
        """Return the (value, state) log odds of a column's terms."""
        terms = [term for term in self.predictor.terms if term.column == at]
        return design_matrix(terms, {at: data}, len(data), intercept=False) @ self.means[at]

    def _shapes[S: Shape](self, at: int, kind: type[S]) -> list[S]:
        shapes = (term.shape for term in self.predictor.terms if term.column == at)
        return [shape for shape in shapes if isinstance(shape, kind)]

    def _training_column(self, at: int) -> xr.DataArray:
        return self.training.table[self.columns[at].name].compute()

    def _best(self) -> list[Floats]:
        """Return each feature's effect on each state, at the `BEST_SHARE` quantile of its cases.

        The minimum would be that of one extreme case, which nearly everyone falls far short of.
        """

        def least(at: int, column: Column) -> Floats:
            data = column.read(self.training.in_population(column.name)).data
            data, counts = np.unique(data, return_counts=True)
            if column.levels is not None:
                known = np.array([column.levels[code] is not None for code in data])
            else:
                codes = column.extent.outliers if column.extent else []
                known = ~np.isnan(without_codes(data, sorted(codes)))
            if not known.any():  # a column that was always empty has nothing better to offer
                return np.full(states, np.inf)
            effects = self._effect(at, data[known])
            return np.quantile(
                effects, BEST_SHARE, axis=0, weights=counts[known], method="inverted_cdf"
            )

        states = len(self.training.states or [])
        each = (least(at, column) for at, column in enumerate(self.columns))
        return self.training.summary("best_effects", lambda: list(each))

    def _bands(self) -> list[tuple[list[float], Floats]]:
        """Return each feature's round knots, and the `Characteristic.counts` of its rows."""

        def compute() -> Iterator[list[object]]:
            for at, column in enumerate(self.columns):
                values = self._training_column(at)
                knots = [] if column.levels is not None else self._knots(at, values)
                rows = self._characteristic(at, knots)
                yield [knots, self._counts(rows.locate(values), len(rows.kinds))]

        return self.training.summary("bands", lambda: list(compute()))

    def _totals(self) -> Floats:
        return np.asarray(self.training.summary("totals", lambda: self._counts(0, 1)[0]))

    def _counts(self, rows: Indexes | int, count: int) -> Floats:
        """Return `Characteristic.counts` of `count` rows, given each training case's row."""
        outcome, weights = self._outcome_and_weights
        cases, by_state = (
            np.bincount(2 * rows + outcome, each, 2 * count).reshape(-1, 2)
            for each in (None, weights)
        )
        return np.c_[cases.sum(axis=1), by_state]

    @cached_property
    def _outcome_and_weights(self) -> tuple[NDArray[np.int32], Floats | None]:
        return self.training.outcome(), self.training.population_weights()

    def _curve(self, at: int, numbers: list[float] | Floats) -> Floats:
        """Return the second state's log odds on the line or the curve, even where a code lies."""
        term = next(term for term in self.predictor.terms if term.column == at)
        plain = replace(term, shape=replace(term.shape, off=()))  # type: ignore[type-var]
        design = design_matrix(
            [plain], {at: np.array(numbers, float)}, len(numbers), intercept=False
        )
        return design @ self.means[at][: term.shape.count, 1]

    def _knots(self, at: int, values: xr.DataArray) -> list[float]:
        """Round the knots of a curve. A line has none, so it is shown at its quartiles."""
        column = self.columns[at]
        numbers = without_codes(column.read(values).data, column.special)
        if curves := self._shapes(at, Curve):
            knots = np.array(curves[0].knots)
        else:
            knots = np.unique(np.nanquantile(numbers, _QUARTILES, method="inverted_cdf"))
        heights = self._curve(at, knots) if curves else np.zeros(len(knots))
        # A value that many cases hold, such as 365 or a code, means something as it is.
        common = np.array([np.mean(numbers == knot) >= _COMMON for knot in knots])
        common |= np.isin(knots, column.extent.codes if column.extent else [])
        coarsest = 0 if column.kind == "date" else math.inf
        return _round_knots(knots, heights, np.flatnonzero(~common), coarsest).tolist()

    def _characteristic(self, at: int, knots: list[float]) -> Characteristic:
        """Return a feature's rows, in log odds of the second state."""
        column = self.columns[at]
        rows: dict[str, tuple[list[Any], Floats]]
        if (levels := column.levels) is not None:
            effects = self._effect(at, np.arange(len(levels)))[:, 1]
            rows = {"level": (levels, effects), "unseen": ([None], np.zeros(1))}
        else:
            spikes = (value for shape in self._shapes(at, Spikes) for value in shape.values)
            exact = sorted({*spikes, *column.wild})
            read = np.where(np.isin(exact, column.wild), np.nan, exact)
            rows = {
                "knot": (knots, self._curve(at, knots)),
                "exact": (exact, self._effect(at, read)[:, 1]),
            }
            if lines := self._shapes(at, Line):
                step = 10.0 ** math.ceil(math.log10(lines[0].scale))
                rows["slope"] = [step], self._curve(at, [lines[0].centre + step])
            rows["missing"] = [None], self._effect(at, np.array([np.nan]))[:, 1]
        kinds = np.repeat(list(rows), [len(values) for values, _ in rows.values()])
        values = [value for some, _ in rows.values() for value in some]
        return Characteristic(column, kinds, values, np.concatenate([x for _, x in rows.values()]))


def _round_knots(knots: Floats, heights: Floats, which: Indexes, coarsest: float) -> Floats:
    """Round the knots at `which` to the fewest digits, from two, that hardly move the curve.

    `coarsest` is the largest power of ten to round to.
    """
    spacing = np.diff(knots)
    room = np.minimum(np.r_[spacing[0], spacing], np.r_[spacing, spacing[-1]])
    rounded = knots.copy()
    for at, knot in zip(which, knots[which].tolist(), strict=True):
        first = int(min(math.floor(math.log10(max(abs(knot), room[at]))) - 1, coarsest))
        for power in range(first, first - 17, -1):
            tried = rounded.copy()
            tried[at] = round(knot, -power) + 0.0
            if abs(tried[at] - knot) >= room[at] / 2:
                continue
            # Both are straight between knots, and they meet at the new ones.
            moved = np.interp(knots, tried, np.interp(tried, knots, heights)) - heights
            if abs(moved).max() <= _ROUNDING:
                rounded = tried
                break
    return rounded


def _largest(shortfalls: Floats, top: int) -> tuple[Indexes, Floats]:
    """Rank (feature, case) shortfalls, over (case, rank). A rank with none has the feature -1."""
    cases = shortfalls.shape[1]
    order = np.argsort(-shortfalls.T, axis=1, kind="stable")[:, :top]
    sizes = shortfalls.take(order * cases + np.arange(cases)[:, None])
    counted = sizes >= _NEGLIGIBLE
    return (order + 1) * counted - 1, np.maximum(sizes, 0) * counted


def _as_given(values: NDArray[np.generic]) -> NDArray[np.object_]:
    """Return a column's values as Python objects, with the word "missing" for those that are."""
    column = pd.Series(values, dtype=values.dtype)
    missing = column.isna()
    if values.dtype.kind not in "biufmM":
        missing |= column.isin([x for x in column.unique() if isinstance(x, str) and not x.strip()])
    given = column.to_numpy(object, copy=True)
    given[missing] = "missing"
    return given
