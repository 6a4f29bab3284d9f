"""How a table's columns become the ``pm.Data`` of a user's model.

`build` may have coded labels or rescaled numbers before it handed them to ``pm.Data``. Comparing
each with its training column shows how, so that new rows get the same treatment.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ...core.aliases import Floats
from ...core.errors import listing, plain
from ...fit.columns import Values, factorize, kind_of, quantities, read_labels


@dataclass(frozen=True)
class Quantity:
    """A column of numbers that reaches the model as ``slope * column + shift``."""

    name: Hashable
    kind: str
    slope: float = 1.0
    shift: float = 0.0

    def read(self, column: xr.DataArray) -> Values:
        numbers = quantities(column, self.kind)
        if (gaps := np.isnan(numbers)).any():
            raise ValueError(
                f"The column {self.name!r} has gaps at obs {listing(column['obs'].values[gaps])}, "
                "and the model has no prior for one. Fill them in, or use a built-in model."
            )
        return Values(self.slope * numbers + self.shift, [])


@dataclass(frozen=True)
class Lookup:
    """A column of labels, each of which reaches the model as its code."""

    name: Hashable
    labels: list[Any]
    codes: NDArray[Any]
    kind = "label"

    def read(self, column: xr.DataArray) -> Values:
        return read_labels(column, self.labels)


type Feed = Quantity | Lookup


def learn_feed(
    column: xr.DataArray, fed: NDArray[Any], *, index: bool, groups: list[Any] | None = None
) -> Feed:
    """Find the rule that turned a training column into the values `fed` to the model.

    `index` says that the model indexes with them, and `groups` labels the positions it indexes.
    """
    if not index and (kind := kind_of(column)) != "label":
        numbers = quantities(column, kind)
        if (line := _line_between(numbers, fed)) is not None:
            return Quantity(column.name, kind, *line)
        if len(pd.unique(numbers)) > 2:
            raise ValueError(
                f"pm.Data({column.name!r}) holds values that are not those of the column, nor a "
                "rescaling of them, so new rows cannot be treated alike. Pass the column as it is "
                "and transform it inside the model, as in pm.math.log(pm.Data(...))."
            )
    labels, codes = coding_of(column, fed)
    if index and codes.min() < 0:
        raise ValueError(
            f"pm.Data({column.name!r}) codes {labels[codes.argmin()]!r} as {codes.min()}, which "
            "would index another group from the end. Give it a group of its own."
        )
    if groups is not None:
        # Groups that the model declares are known even if no training row was in them.
        for spelt in (groups, list(range(len(groups)))):
            if [spelt[code] for code in codes] == labels:
                return Lookup(column.name, spelt, np.arange(len(groups)))
    return Lookup(column.name, labels, codes)


def coding_of(column: xr.DataArray, fed: NDArray[Any]) -> tuple[list[Any], NDArray[Any]]:
    """Return the column's distinct labels, and the one value that stands for each in `fed`."""
    positions, labels = factorize(column)
    if (positions < 0).any():
        labels.append(None)
    codes = np.empty(len(labels), fed.dtype)
    codes[positions] = fed
    if (differs := codes[positions] != fed).any():
        raise ValueError(
            f"The model gives the label {plain(column.values[differs.argmax()])!r} of "
            f"{column.name!r} different values in different rows. Build it from that column "
            "alone, with the rows in the table's order."
        )
    return labels, codes


def _line_between(numbers: Floats, fed: NDArray[Any]) -> tuple[float, float] | None:
    if np.isnan(numbers).any():
        return None
    if np.array_equal(numbers, fed):
        return 1.0, 0.0
    low, high = numbers.argmin(), numbers.argmax()
    if len(pd.unique(numbers)) <= 2:
        return None  # any transformation is a line through two points
    slope = (float(fed[high]) - float(fed[low])) / (numbers[high] - numbers[low])
    shift = float(fed[low]) - slope * numbers[low]
    error = abs(slope * numbers + shift - fed).max()
    return (slope, shift) if error <= 1e-6 * np.ptp(fed.astype(float)) else None
