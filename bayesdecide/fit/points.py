"""A points table, and the scores that follow from it. Nothing here needs the posterior."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats, Indexes
from ..core.blocks import row_blocks, run_blocks
from ..core.errors import listing
from ..core.labels import position, whole
from ..core.tables import Table, as_table
from .columns import Column, as_floats, flag_unfamiliar, read_columns
from .terms import Spikes, edges_below

_BLOCK_ROWS = 2**15  # a block's few arrays stay in the cache


@dataclass(frozen=True)
class Scaling:
    """`base` points stand for `odds` to 1 against a state, and `double` more double those odds."""

    base: float
    odds: float
    double: float

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            least, kind = (-math.inf, "finite") if name == "base" else (0, "positive")
            if not isinstance(value, Real) or not least < float(value) < math.inf:
                raise ValueError(f"{name} is {value!r}; give a {kind} number.")

    @property
    def factor(self) -> float:
        """The points for one unit of log odds."""
        return self.double / math.log(2)

    def rounded(self, points: Floats | float) -> Floats:
        """Round to a thousandth of a doubling or finer: two decimals if that takes 20 points."""
        return np.round(points, 3 - math.floor(math.log10(self.double))) + 0.0


@dataclass(frozen=True)
class Characteristic:
    """One feature's rows of the table.

    Attributes
    ----------
    kinds : array
        A category has a ``level`` row for each of the column's levels, then ``unseen``. A numeric
        column has ``knot`` rows, then ``exact`` ones, any ``slope``, and ``missing``.
    values : list
        Labels, or numbers as `as_floats` gives them. That of a ``slope`` is its step.
    points : array
        Points, or log odds before scaling.
    counts : array, optional
        For each row the training cases, and then the weight of each state in the population.
    """

    column: Column
    kinds: NDArray[np.str_]
    values: list[Any]
    points: Floats
    counts: Floats | None = None

    def rows_of(self, kind: str) -> tuple[list[Any], Floats]:
        """Return the values and the points of one kind of row."""
        rows = np.flatnonzero(self.kinds == kind)
        return [self.values[at] for at in rows], self.points[rows]

    @property
    def slope(self) -> float:
        """The points for each unit beyond the outer knots."""
        steps, points = self.rows_of("slope")
        return float(np.sum(points / steps))

    def locate(self, column: xr.DataArray) -> Indexes:
        """Return each case's row. A case on the curve goes to the nearest knot."""
        last = len(self.kinds) - 1
        if self.column.levels is not None:
            codes = self.column.read(column).data
            return np.where(codes < 0, last, codes)
        numbers, knots = as_floats(column, self.column.kind), np.array(self.rows_of("knot")[0])
        rows = np.searchsorted(knots[1:] / 2 + knots[:-1] / 2, numbers, "right")
        if exact := self.rows_of("exact")[0]:
            ((nearest, found),) = Spikes(exact).entries(numbers)
            rows = np.where(found, len(knots) + nearest, rows)
        return np.where(np.isnan(numbers), last, rows)

    def score(self, column: xr.DataArray) -> Floats:
        """Return each case's points."""
        if self.column.levels is not None:
            return self.points[self.locate(column)]
        numbers, scores = as_floats(column, self.column.kind), np.empty(column.size)
        (knots, heights), (exact, own) = self.rows_of("knot"), self.rows_of("exact")
        # The straight pieces: one before the first knot, and one from each knot on.
        starts, bases = np.r_[knots[0], knots], np.r_[heights[0], heights]
        slopes = np.r_[self.slope, np.diff(heights) / np.diff(knots), self.slope]

        def fill(rows: slice) -> None:
            x, points = numbers[rows], scores[rows]
            piece = edges_below(np.nextafter(knots, -np.inf), x)
            points[:] = bases.take(piece) + slopes.take(piece) * (x - starts.take(piece))
            if exact:
                ((nearest, found),) = Spikes(exact).entries(x)
                points[found] = own[nearest[found]]
            points[np.isnan(x)] = self.points[-1]

        run_blocks(fill, row_blocks(len(numbers), _BLOCK_ROWS))
        return scores

    def scaled(self, factor: float, scaling: Scaling) -> Self:
        """Turn log odds into round points. A slope is multiplied, so it keeps more digits."""
        points = factor * self.points
        slopes = scaling.rounded(1e4 * points) / 1e4
        return replace(
            self, points=np.where(self.kinds == "slope", slopes, scaling.rounded(points))
        )

    def frame(self, state: int) -> pd.DataFrame:
        """Return the rows as a person reads them."""
        assert self.counts is not None
        cases, empty = self.counts[:, 0].astype(int), np.array([x is None for x in self.values])
        columns = {
            "feature": pd.Series([self.column.name] * len(cases), dtype=object),
            "kind": np.where(empty & (self.kinds == "level"), "missing", self.kinds),
            "value": pd.Series(list(map(self._shown, self.kinds, self.values)), dtype=object),
            "points": self.points,
            "cases": cases,
            "rate": _rate(self.counts, state),
        }
        return pd.DataFrame(columns)

    def _shown(self, row: str, value: Any) -> object:
        """Return a row's value as its column would hold it."""
        if value is None or (kind := self.column.kind) == "label":
            return value
        if kind == "number":
            return whole(value) if abs(value) < 1e15 else value
        span = np.timedelta64(round(value * 86_400e6), "us")
        if kind == "duration" or row == "slope":
            return pd.Timedelta(span)
        return pd.Timestamp(np.datetime64(0, "us") + span)


@dataclass(frozen=True)
class LogOdds:
    """The log odds of the average training case, and each feature's departures from them."""

    average: float
    characteristics: list[Characteristic]
    counts: Floats  # of all the cases, as in a row of a `Characteristic`


@dataclass(frozen=True, eq=False, repr=False)
class Card:
    """A scorecard in points, from `Fit.points`. A higher score makes `state` less likely.

    Attributes
    ----------
    table : DataFrame
        ``feature``, ``kind`` of row, ``value`` and ``points``, with the training ``cases`` and
        the state's ``rate`` among them, weighted to the population. A score is the ``base`` row
        plus each feature's points.
    """

    state: Hashable
    scaling: Scaling
    intercept: float
    characteristics: list[Characteristic]
    table: pd.DataFrame

    @classmethod
    def of(cls, states: list[Any], at: int, scaling: Scaling, odds: LogOdds, shift: float) -> Self:
        """Scale the log odds of the second of two states, which `shift` is added to."""
        factor = -scaling.factor if at else scaling.factor
        at_even_odds = scaling.base - scaling.factor * math.log(scaling.odds)
        intercept = float(scaling.rounded(at_even_odds + factor * (odds.average + shift)))
        scaled = [each.scaled(factor, scaling) for each in odds.characteristics]
        base = {"feature": None, "kind": "base", "value": None, "points": intercept}
        first = pd.DataFrame(
            [base | {"cases": int(odds.counts[0]), "rate": _rate(odds.counts, at)}]
        )
        table = pd.concat([first, *(each.frame(at) for each in scaled)], ignore_index=True)
        return cls(states[at], scaling, intercept, scaled, table)

    def score(self, data: Table) -> xr.DataArray:
        """Return each case's score over ``obs``, from the table alone."""
        table, columns = as_table(data), [each.column for each in self.characteristics]
        names, rows = [column.name for column in columns], table.sizes["obs"]
        values = read_columns(columns, table)
        treatment = "Those values get the points of the table's 'unseen' or 'missing' rows."
        flag_unfamiliar(names, values, rows, treatment).announce()
        scores = np.full(rows, self.intercept)
        for each in self.characteristics:
            scores += each.score(table[each.column.name].compute())
        return xr.DataArray(scores, {"obs": table["obs"].variable}, "obs", "score")

    def sql(
        self,
        table: str | Sequence[str],
        *,
        dialect: str = "duckdb",
        keep: Sequence[Hashable] | None = None,
        durations: str | None = None,
    ) -> str:
        """Return a query whose first column, ``score``, is what `score` gives.

        Parameters
        ----------
        table : str or sequence
            The name of the table of cases, or its parts, as in ``("loans", "applicants")``.
        dialect : str
            One of SQLGlot's, such as ``"duckdb"``, ``"sqlite"`` or ``"postgres"``.
        keep : sequence, optional
            The columns to select beside the score. By default all, or none if a feature is
            itself called ``score``.
        durations : str, optional
            If the table holds durations as numbers, their unit, such as ``"s"`` or ``"D"``.
        """
        from .points_sql import score_query

        return score_query(self.intercept, self.characteristics, table, dialect, keep, durations)

    def __repr__(self) -> str:
        base, odds, double = (f"{value:g}" for value in vars(self.scaling).values())
        table = self.table.round({"rate": 3})
        table[["feature", "value"]] = table[["feature", "value"]].fillna("").map(str)
        return (
            f"Card: {base} points at {odds} to 1 against {self.state!r}; {double} more double "
            f"the odds\n{table.to_string(index=False, na_rep='')}"
        )


def _rate(counts: Floats, state: int) -> Floats:
    with np.errstate(invalid="ignore"):
        return counts[..., 1 + state] / counts[..., 1:].sum(axis=-1)


def state_position(states: list[Any], state: Hashable, *, only_two: bool = False) -> int:
    """Find the state that points or reasons are about."""
    if only_two and len(states) != 2:
        raise ValueError(
            f"Points stand for the odds between two states, and this fit has {listing(states)}. "
            f"Fit to a target that says only whether a case is {state!r}."
        )
    if not isinstance(state, Hashable) or (at := position(states, state)) < 0:
        raise ValueError(f"state is {state!r}; give the unwanted one of {listing(states)}.")
    return at


def odds_shift(shift: Floats | None) -> float:
    """Return what a shift of (state, draw) logits adds to the second state's mean log odds."""
    first, second = (0, 0) if shift is None else shift.mean(axis=1)
    if not math.isfinite(second - first):
        raise ValueError(
            "The prior rules out a state, which makes every score infinite. Allow both."
        )
    return float(second - first)
