"""Feature columns: what training showed of each, and new values checked against that."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from scipy.special import rel_entr

from ..core.aliases import Floats, Indexes
from ..core.errors import LimitError, listing, plain
from ..core.labels import positions, sorted_labels, spelling, whole
from ..core.tables import is_numeric, require_columns
from ..predictive import Unfamiliar
from .extents import Extent

MAX_LEVELS = 2000
_WIDE_TABLE = 100  # columns
_FAR_SHARE = 0.01  # of the cases, above which far values get a warning
_G_LIMIT = 24  # of the G-test statistic, which one batch in a million exceeds by chance


@dataclass(frozen=True)
class Values:
    """One column of some cases, ready for a model.

    Attributes
    ----------
    data : array
        Floats with NaN for missing values, or positions among the column's levels. A position
        ``-1 - i`` stands for ``unseen[i]``.
    unseen : list
        The values that training never showed. None among them is the missing value.
    excess, far : array, optional
        If any number lies outside the training range: `Extent.excess`, and the rows that lie so
        far out as to be unfamiliar.
    usual_missing : float, optional
        Training's share of missing values, if these cases have far more.
    wild : array, optional
        Which of the NaNs replace an outlier.
    """

    data: NDArray[Any]
    unseen: list[Hashable]
    excess: Floats | None = None
    far: NDArray[np.bool_] | None = None
    usual_missing: float | None = None
    wild: NDArray[np.bool_] | None = None

    def take(self, rows: Indexes) -> Self:
        """Return the values of some rows."""
        arrays: dict[str, Any] = {
            name: x[rows] for name, x in vars(self).items() if isinstance(x, np.ndarray)
        }
        return replace(self, **arrays)

    def unfamiliar(self, rows: slice = slice(None)) -> Indexes:
        """Return for each row its position in `unseen`, or -1."""
        data = self.data[rows]
        if data.dtype.kind == "f":
            empty = np.isnan(data) if self.wild is None else np.isnan(data) & ~self.wild[rows]
            return np.where(empty & bool(self.unseen), 0, -1)
        return np.maximum(-1 - data, -1)


@dataclass(frozen=True)
class Column:
    """A feature: numeric if `levels` is None, and otherwise categorical.

    Attributes
    ----------
    levels : list or None
        The missing value is a level like any other, None. A numeric column that never varied is a
        category of one level, since nothing says on what scale to read another value.
    has_gaps : bool
        Whether the model needs an effect for missing values, the `wild` ones included.
    wild : sequence
        Outliers that are read as missing, so that they cannot set the scale of the column.
    missing, rows : int
        How many training values were missing, and of how many.
    rises, special, neutral
        What a scorecard's user declared: the position of the state that more of the column never
        makes less likely, the special codes, and whether a missing value scores as the average.
    """

    name: Hashable
    kind: str  # what the column holds: "number", "date", "duration", "label" or "boolean"
    levels: list[Any] | None
    has_gaps: bool
    extent: Extent | None = None
    wild: Sequence[float] = ()
    missing: int = 0
    rows: int = 0
    rises: int | None = None
    special: Sequence[float] = ()
    neutral: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.extent, dict):  # as a saved fit holds it
            object.__setattr__(self, "extent", Extent(**self.extent))

    @classmethod
    def learn(cls, column: xr.DataArray, target: Floats | None = None) -> Self:
        """Describe a training column. A numeric `target` tells real extremes from outliers."""
        kind, rows = kind_of(column), column.size
        if kind == "label":
            codes, distinct = factorize(column)
            missing = int(np.count_nonzero(codes < 0))
            _refuse_identifiers(column.name, len(distinct), rows - missing)
            levels = sorted_labels(distinct)
        else:
            numbers = as_floats(column, kind)
            present = numbers
            if (empty := np.isnan(numbers)).any():
                present = numbers[~empty]
                target = None if target is None else target[~empty]
            missing, levels = rows - len(present), present[:1].tolist()
            if len(present) and present.min() < present.max():
                extent = Extent.learn(present, target)
                has_gaps = bool(missing or extent.outliers)
                return cls(
                    column.name, kind, None, has_gaps, extent, extent.outliers, missing, rows
                )
        levels = [*levels, None] if missing else levels
        return cls(column.name, kind, levels, bool(missing), missing=missing, rows=rows)

    @property
    def declared(self) -> bool:
        """Whether the user said anything of the column."""
        return self.rises is not None or bool(self.special) or self.neutral

    def keeping(self, values: Sequence[float]) -> Self:
        """Return the column with these of its `wild` values no longer read as missing."""
        if not self.wild:
            return self
        wild = [value for value in self.wild if value not in values]
        return replace(self, wild=wild, has_gaps=bool(self.missing or wild or self.neutral))

    def read(self, column: xr.DataArray) -> Values:
        """Check new values, and find those that are unlike any in training."""
        if self.kind != "label":
            numbers = as_floats(column, self.kind)
            if self.levels is None:
                return self._read_numbers(numbers)
            column = column.copy(data=_snap_to_levels(numbers, self.levels))
        values = read_labels(column, self.levels or [])
        if not self.missing or not self.levels or self.levels[-1] is not None:
            return values
        return replace(
            values, usual_missing=self._usual_missing(values.data == len(self.levels) - 1)
        )

    def _read_numbers(self, numbers: Floats) -> Values:
        empty = np.isnan(numbers)
        expected = self.missing if self.rows and not self.neutral else self.has_gaps
        values = Values(numbers, [None] if not expected and empty.any() else [])
        if self.missing:
            values = replace(values, usual_missing=self._usual_missing(empty))
        if self.extent is None or (excess := self.extent.excess(numbers)) is None:
            return values
        far = abs(excess) > 1
        if self.extent.outliers:
            # The model has learned what these mean, so nothing is extrapolated.
            excess[np.isin(numbers, self.extent.outliers)] = 0
            far &= ~np.isin(numbers, self.extent.codes)
            wild = np.isin(numbers, self.wild)
            numbers, values = np.where(wild, np.nan, numbers), replace(values, wild=wild)
        return replace(
            values,
            data=numbers,
            excess=excess if excess.any() else None,
            far=far if far.any() else None,
        )

    def _usual_missing(self, empty: NDArray[np.bool_]) -> float | None:
        """Return training's share of missing values, if that of these cases is far higher.

        That takes 10 cases, 5 percentage points, three times the odds, and a significant G-test.
        """
        count, usual = int(np.count_nonzero(empty)), self.missing / self.rows
        share = count / max(len(empty), 1)
        if (
            self.neutral
            or count < 10
            or share < usual + 0.05
            or share * (1 - usual) < 3 * usual * (1 - share)
        ):
            return None
        table = np.array([[count, len(empty) - count], [self.missing, self.rows - self.missing]])
        expected = np.outer(table.sum(axis=1), table.sum(axis=0) / table.sum())
        return usual if 2 * rel_entr(table, expected).sum() > _G_LIMIT else None


def _snap_to_levels(numbers: Floats, levels: Sequence[float | None]) -> Floats:
    """Replace each number by any fractional level that it equals in single precision."""
    known = [level for level in levels if level is not None]
    for level in (level for level in known if level % 1):
        near = np.isclose(numbers, level, rtol=float(np.finfo(np.float32).eps), atol=0)
        numbers = np.where(near & ~np.isin(numbers, known), level, numbers)
    return numbers


def read_columns(columns: Sequence[Column], table: xr.Dataset) -> list[Values]:
    """Read a model's features from a table, by name."""
    require_columns(table, [column.name for column in columns], "by the model")
    return [column.read(column_of(table, column.name)) for column in columns]


def column_of(table: xr.Dataset, name: Hashable, *, load: bool = False) -> xr.DataArray:
    """Return ``table[name]`` without xarray's visit to every column, slow in a wide table."""
    column = (table[[name]] if len(table) > _WIDE_TABLE else table)[name]
    return column.compute() if load and column.chunks else column


def flag_unfamiliar(
    names: Sequence[Hashable],
    values: Sequence[Values],
    rows: int,
    treatment: str = "Those values get effects drawn from the prior.",
) -> Unfamiliar:
    """Mark the rows that hold an unseen or a far value, with one notice that names them all.

    `treatment` says what the model does with an unseen value.
    """
    flagged = np.zeros(rows, dtype=bool)
    found, more_missing = [], []
    for name, column in zip(names, values, strict=True):
        if column.unseen:
            flagged |= column.unfamiliar() >= 0
            labels = [label for label in column.unseen if label is not None]
            parts = [listing(labels, most=5)] if labels else []
            if None in column.unseen:
                parts.append("a missing value")
            found.append(f"{' and '.join(parts)} in {name!r}")
        if column.usual_missing is not None:
            more_missing.append(f"{name!r} ({100 * column.usual_missing:.2g}% in training)")
    sentences = [f"Training never showed {'; '.join(found)}."] if found else []
    far = {name: v.far for name, v in zip(names, values, strict=True) if v.far is not None}
    if far:
        flagged |= np.any(list(far.values()), axis=0)
    # Any large batch holds a few far values by chance. They are marked, and call for no warning.
    if far and (found or flagged.mean() > _FAR_SHARE):
        sentences.append(f"Some values of {listing(far)} lie far outside the training range.")
    if sentences:
        sentences.append(
            f"The {flagged.sum():,} of {rows:,} cases affected are marked 'unfamiliar'."
        )
    if found:
        sentences.append(treatment)
    if more_missing:
        # With no count in it, the pieces of a long table all give the same warning.
        sentences.append(
            f"Far more values are missing than usual in {', '.join(more_missing)}. They get what a "
            "missing value meant in training, so check that the data arrived whole."
        )
    return Unfamiliar(flagged, " ".join(sentences) or None)


def read_labels(column: xr.DataArray, levels: Sequence[Hashable]) -> Values:
    """Find each value among the `levels`."""
    codes, distinct = factorize(column)
    if (codes < 0).any():
        distinct.append(None)  # the code -1 picks the last
    found = positions(_objects(levels), _objects(distinct)).astype(np.int32)
    new = np.flatnonzero(found < 0)
    found[new] = -1 - np.arange(len(new))
    return Values(found[codes], [distinct[at] for at in new])


def _objects(labels: Sequence[Hashable]) -> pd.Index:
    return pd.Index(labels, dtype=object, tupleize_cols=False)


def factorize(column: xr.DataArray) -> tuple[Indexes, list[Any]]:
    """Return codes and distinct labels. A missing value, or blank text, gets the code -1."""
    try:
        codes, found = pd.factorize(column.values)
    except TypeError as error:
        raise ValueError(
            f"The column {column.name!r} holds lists or other values that are neither numbers "
            "nor labels. Leave it out with exclude=."
        ) from error
    distinct = [whole(plain(label)) for label in found]
    blank = np.array([isinstance(x, str) and not x.strip() for x in distinct], dtype=bool)
    if blank.any():
        codes = np.append(np.where(blank, -1, np.cumsum(~blank) - 1), -1)[codes]
        distinct = [label for label, empty in zip(distinct, blank, strict=True) if not empty]
    if len(set(map(type, distinct))) > 1:
        return _merge_spellings(codes, distinct)
    return codes, distinct


def _merge_spellings(codes: Indexes, labels: list[Hashable]) -> tuple[Indexes, list[Hashable]]:
    """Merge a text with the label that it spells, as where a sheet holds both 1 and '1'."""
    typed = {spelling(label): label for label in labels if not isinstance(label, str)}
    merged = [typed.get(label, label) if isinstance(label, str) else label for label in labels]
    places = {label: at for at, label in enumerate(dict.fromkeys(merged))}
    return np.array([*(places[label] for label in merged), -1])[codes], list(places)


def kind_of(column: xr.DataArray) -> str:
    """Say what a column holds: "number", "date", "duration" or "label"."""
    if is_numeric(column):
        return "number"
    return {"M": "date", "m": "duration"}.get(column.dtype.kind, "label")


def as_floats(column: xr.DataArray, kind: str = "number") -> Floats:
    """Return a column as finite floats or NaN. Durations become days, and dates days since 1970."""
    values = column.values
    if kind != "number" and kind_of(column) == kind:
        days = values - np.datetime64(0, "s") if kind == "date" else values
        return days / np.timedelta64(1, "D")
    if values.dtype.kind not in "biuf" or kind != "number":
        _refuse_values(column, factorize(column)[0] >= 0, f"{kind}s")
        return np.full(len(values), np.nan)
    numbers = values.astype(float, copy=False)
    _refuse_values(column, np.isinf(numbers), "finite numbers")
    return numbers


def _refuse_values(column: xr.DataArray, bad: NDArray[np.bool_], wanted: str) -> None:
    if not bad.any():
        return
    if column.dtype == object:
        # Among numbers held as text, the stray word is the one to show.
        words = bad & pd.isna(pd.to_numeric(column.values, errors="coerce"))
        bad = words if words.any() else bad
    row, value = plain(column["obs"].values[bad.argmax()]), plain(column.values[bad.argmax()])
    raise ValueError(
        f"The column {column.name!r} should hold {wanted}, but obs={row!r} has {value!r}. "
        "Convert the column, and leave unknown values empty."
    )


def nearly_all_distinct(levels: int, rows: int) -> bool:
    """Tell whether there are so many labels for the rows that they must be identifiers."""
    return levels > 20 and levels > 0.9 * rows


def _refuse_identifiers(name: Hashable, levels: int, rows: int) -> None:
    remedy = "Leave it out with exclude= or features=, or make it the row labels with index=."
    if nearly_all_distinct(levels, rows):
        raise ValueError(
            f"The column {name!r} has {levels:,} different labels in {rows:,} rows, so it looks "
            f"like an identifier and says nothing of new cases. {remedy} If it holds numbers or "
            "dates as text, convert it."
        )
    if levels > MAX_LEVELS:
        raise LimitError(
            f"The column {name!r} has {levels:,} levels; the limit is {MAX_LEVELS:,}. {remedy} "
            "Or merge its rare levels."
        )
