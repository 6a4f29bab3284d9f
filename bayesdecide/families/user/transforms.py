"""How one column becomes the values of a ``pm.Data`` in a user's model.

`build` may have coded labels or rescaled numbers before it handed them to ``pm.Data``. Comparing
each with its training column shows how, so that new rows get the same treatment.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph import Variable

from ...core.aliases import Floats
from ...core.errors import listing, plain
from ...fit.columns import (
    Column,
    Values,
    as_floats,
    factorize,
    kind_of,
    read_labels,
)
from ...fit.extents import Extent
from .graph import UserGraph
from .operations import Array

TRANSFORM_INSIDE = (
    "Pass the column as it is and transform it inside the model, as in pm.math.log(pm.Data(...))."
)


@dataclass(frozen=True)
class LinearTransform:
    """A numeric column that reaches the model as ``slope * column + shift``.

    Probing found that the model's function does something else below `lower`, above `upper` or, if
    `whole`, to fractions. Such values are refused.
    """

    name: Hashable
    kind: str
    extent: Extent | None
    slope: float = 1.0
    shift: float = 0.0
    lower: float = -np.inf
    upper: float = np.inf
    whole: bool = False

    @classmethod
    def of(cls, column: xr.DataArray, slope: float = 1.0, shift: float = 0.0) -> Self:
        """Describe a training column."""
        kind = kind_for(column)
        extent = None if kind == "boolean" else Column.learn(column).extent
        return cls(column.name, kind, extent, slope, shift)

    def describe(self) -> Column:
        return Column(self.name, self.kind, None, False, self.extent)

    def read(self, column: xr.DataArray) -> Values:
        numbers = numbers_of(column, self.kind)
        missing = np.isnan(numbers)
        if missing.any():
            raise ValueError(
                f"The column {self.name!r} has missing values at obs "
                f"{listing(column['obs'].values[missing])}, and the model has no prior for one. "
                "Fill them in, or use a built-in model."
            )
        unverified = (numbers < self.lower) | (numbers > self.upper)
        if self.whole:
            unverified |= numbers != np.floor(numbers)
        if unverified.any():
            raise ValueError(
                f"The column {self.name!r} holds {plain(column.values[unverified.argmax()])!r}. "
                "The model's function rejects such values, or changes them in another way than "
                f"those of training, before they reach pm.Data. {TRANSFORM_INSIDE}"
            )
        values = self.describe().read(column) if self.extent else Values(numbers, [])
        return replace(values, data=self.slope * numbers + self.shift)


@dataclass(frozen=True)
class LabelCoding:
    """A column of labels, each of which reaches the model as its code."""

    name: Hashable
    labels: list[Hashable]
    codes: Array

    def describe(self) -> Column:
        return Column(self.name, "label", self.labels, False)

    def read(self, column: xr.DataArray) -> Values:
        return read_labels(column, self.labels)


type InputTransform = LinearTransform | LabelCoding


def as_linear(column: xr.DataArray, passed: Array) -> LinearTransform | None:
    """Learn a rescaling. Any recoding of two values fits a line, so it is left to `as_coding`."""
    if (kind := kind_for(column)) == "label":
        return None
    numbers = numbers_of(column, kind)
    if np.array_equal(numbers, passed):
        return LinearTransform.of(column)
    if len(pd.unique(numbers)) <= 2:
        return None
    if (line := line_between(numbers, passed)) is None:
        raise not_a_rescaling(column.name)
    return LinearTransform.of(column, *line)


def not_a_rescaling(name: Hashable) -> ValueError:
    """Return the error for a ``pm.Data`` that new rows cannot fill."""
    return ValueError(
        f"pm.Data({name!r}) holds values that are not those of the column, nor a rescaling of "
        f"them, so new rows cannot be treated alike. {TRANSFORM_INSIDE}"
    )


def as_coding(graph: UserGraph, data: Variable, column: xr.DataArray, passed: Array) -> LabelCoding:
    """Learn the code of each label."""
    labels, codes = coding_of(column, passed)
    if data in graph.indexes and codes.min() < 0:
        raise ValueError(
            f"pm.Data({column.name!r}) codes {labels[codes.argmin()]!r} as {codes.min()}, which "
            "would index another group from the end. Give it a group of its own."
        )
    return LabelCoding(column.name, labels, codes)


def kind_for(column: xr.DataArray) -> str:
    """Say what a column holds, with "boolean" apart from other labels."""
    return "boolean" if column.dtype == bool else kind_of(column)


def numbers_of(column: xr.DataArray, kind: str) -> Floats:
    """Return a column as floats. Booleans may come as text, or as any number."""
    if kind != "boolean":
        return as_floats(column, kind)
    if column.dtype == object:
        values = read_labels(column, [False, True])
        if set(values.unseen) <= {None}:
            return np.where(values.data < 0, np.nan, values.data)
    return as_floats(column)


def coding_of(column: xr.DataArray, passed: Array) -> tuple[list[Hashable], Array]:
    """Return the column's distinct labels, and the one value that stands for each in `passed`."""
    positions, labels = factorize(column)
    if (positions < 0).any():
        labels.append(None)
    codes = np.empty(len(labels), passed.dtype)
    codes[positions] = passed
    if (differs := codes[positions] != passed).any():
        raise ValueError(
            f"The model gives the label {plain(column.values[differs.argmax()])!r} of "
            f"{column.name!r} different values in different rows. Build it from that column "
            "alone, with the rows in the table's order."
        )
    return labels, codes


def line_between(numbers: Floats, passed: Array) -> tuple[float, float] | None:
    """Return the slope and the shift that turn `numbers` into `passed`, if there are any."""
    values = passed.astype(float)
    if not (np.isfinite(numbers).all() and np.isfinite(values).all() and np.ptp(numbers)):
        return None
    low, high = numbers.argmin(), numbers.argmax()
    slope = (values[high] - values[low]) / (numbers[high] - numbers[low])
    shift = values[low] - slope * numbers[low]
    error = abs(slope * numbers + shift - values).max()
    return (slope, shift) if error <= 1e-6 * np.ptp(values) else None
