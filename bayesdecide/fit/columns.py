"""Feature columns as training showed them, and new values read against that."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.errors import LimitError, listing, plain
from ..core.labels import positions, sorted_labels, spelling, whole
from ..core.tables import is_numeric, require_columns
from ..predictive import Unfamiliar

MAX_LEVELS = 2000


@dataclass(frozen=True)
class Values:
    """One column of some cases, ready for a model.

    ``data`` holds floats with NaN for gaps, or positions among the column's levels. A position
    ``-1 - i`` stands for ``unseen[i]``, which training never showed; None there is a gap.
    """

    data: NDArray[Any]
    unseen: list[Any]

    def unfamiliar(self, rows: slice = slice(None)) -> NDArray[np.intp]:
        """Return for each row its position in `unseen`, or -1."""
        data = self.data[rows]
        if data.dtype.kind == "f":
            return np.where(np.isnan(data) & bool(self.unseen), 0, -1)
        return np.maximum(-1 - data, -1)


@dataclass(frozen=True)
class Column:
    """A feature: a quantity if `levels` is None, and otherwise a category.

    A gap is a level like any other, None. A quantity that never varied is a category of one
    level, since nothing says on what scale to read another value.
    """

    name: Hashable
    kind: str  # what the column holds: "number", "date", "duration", "label" or "boolean"
    levels: list[Any] | None
    has_gaps: bool

    @classmethod
    def learn(cls, column: xr.DataArray) -> Self:
        """Describe a training column."""
        kind = kind_of(column)
        if kind != "label":
            numbers = quantities(column, kind)
            present = numbers[~np.isnan(numbers)]
            gaps = len(present) < len(numbers)
            if len(present) and present.min() < present.max():
                return cls(column.name, kind, None, gaps)
            return cls(column.name, kind, present[:1].tolist() + [None] * gaps, gaps)
        codes, distinct = factorize(column)
        _refuse_identifiers(column.name, len(distinct), int((codes >= 0).sum()))
        gaps = bool((codes < 0).any())
        return cls(column.name, kind, sorted_labels(distinct) + [None] * gaps, gaps)

    def read(self, column: xr.DataArray) -> Values:
        """Check new values, and find those that training never showed."""
        if self.kind != "label":
            numbers = quantities(column, self.kind)
            if self.levels is None:
                return Values(
                    numbers, [None] if not self.has_gaps and np.isnan(numbers).any() else []
                )
            column = column.copy(data=numbers)
        return read_labels(column, self.levels or [])


def read_columns(columns: Sequence[Column], table: xr.Dataset) -> list[Values]:
    """Read a model's features from a table, by name."""
    require_columns(table, [column.name for column in columns], "by the model")
    return [column.read(table[column.name]) for column in columns]


def flag_unfamiliar(
    names: Sequence[Hashable],
    values: Sequence[Values],
    rows: int,
    treatment: str = "Those values get effects drawn from the prior.",
) -> Unfamiliar:
    """Mark the rows that hold an unseen value, with one notice that names them all."""
    flagged = np.zeros(rows, dtype=bool)
    found = []
    for name, column in zip(names, values, strict=True):
        if column.unseen:
            flagged |= column.unfamiliar() >= 0
            labels = [label for label in column.unseen if label is not None]
            parts = [listing(labels, most=5)] * bool(labels) + ["a gap"] * (None in column.unseen)
            found.append(f"{' and '.join(parts)} in {name!r}")
    notice = (
        f"Training never showed {'; '.join(found)}. The {flagged.sum():,} of {rows:,} cases "
        f"affected are marked 'unfamiliar'. {treatment}"
    )
    return Unfamiliar(flagged, notice if found else None)


def read_labels(column: xr.DataArray, levels: list[Any]) -> Values:
    """Find each value among the `levels`."""
    codes, distinct = factorize(column)
    if (codes < 0).any():
        distinct.append(None)  # the code -1 picks the last
    found = positions(_objects(levels), _objects(distinct)).astype(np.int32)
    new = np.flatnonzero(found < 0)
    found[new] = -1 - np.arange(len(new))
    return Values(found[codes], [distinct[at] for at in new])


def _objects(labels: list[Any]) -> pd.Index:
    return pd.Index(labels, dtype=object, tupleize_cols=False)


def factorize(column: xr.DataArray) -> tuple[NDArray[np.intp], list[Any]]:
    """Return codes and distinct labels. A gap, or text that is blank, gets the code -1."""
    try:
        codes, found = pd.factorize(column.values)
    except TypeError as error:
        raise ValueError(
            f"The column {column.name!r} holds lists or other values that are neither numbers "
            "nor labels. Leave it out with features=."
        ) from error
    distinct = [whole(plain(label)) for label in found]
    blank = np.array([isinstance(x, str) and not x.strip() for x in distinct], dtype=bool)
    if blank.any():
        codes = np.append(np.where(blank, -1, np.cumsum(~blank) - 1), -1)[codes]
        distinct = [label for label, empty in zip(distinct, blank, strict=True) if not empty]
    return (
        _merge_spellings(codes, distinct)
        if len(set(map(type, distinct))) > 1
        else (codes, distinct)
    )


def _merge_spellings(
    codes: NDArray[np.intp], labels: list[Any]
) -> tuple[NDArray[np.intp], list[Any]]:
    """Read text that spells another label as that label, as where a sheet holds 1 and '1'."""
    typed = {spelling(label): label for label in labels if not isinstance(label, str)}
    merged = [typed.get(label, label) if isinstance(label, str) else label for label in labels]
    places = {label: at for at, label in enumerate(dict.fromkeys(merged))}
    return np.array([*(places[label] for label in merged), -1])[codes], list(places)


def kind_of(column: xr.DataArray) -> str:
    """Say what a column holds: "number", "date", "duration" or "label"."""
    if is_numeric(column):
        return "number"
    return {"M": "date", "m": "duration"}.get(column.dtype.kind, "label")


def quantities(column: xr.DataArray, kind: str = "number") -> Floats:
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


def _refuse_identifiers(name: Hashable, levels: int, rows: int) -> None:
    remedy = "Leave it out with features=, or make it the row labels with index=."
    if levels > 20 and levels > 0.9 * rows:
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
