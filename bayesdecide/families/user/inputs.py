"""How a table's columns become the ``pm.Data`` of a user's model.

`build` may have coded labels or rescaled numbers before it handed them to ``pm.Data``. Comparing
each with its training column shows how, so that new rows get the same treatment.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pandas as pd
import xarray as xr

from ...core.aliases import Floats
from ...core.errors import listing, plain
from ...core.tables import require_columns
from ...fit.columns import (
    Column,
    Values,
    factorize,
    flag_unfamiliar,
    kind_of,
    quantities,
    read_labels,
)
from ...fit.training import Training
from ...predictive import Unfamiliar
from .graph import CENSORING, ROWS_APART, UserGraph, column_name
from .operations import Array, Variable

INSIDE = (
    "Pass the column as it is and transform it inside the model, as in pm.math.log(pm.Data(...))."
)


@dataclass(frozen=True)
class Quantity:
    """A column of numbers that reaches the model as ``slope * column + shift``.

    That was found to fail below `lower`, above `upper` or, if `whole`, for fractions.
    """

    name: Hashable
    kind: str
    slope: float = 1.0
    shift: float = 0.0
    lower: float = -np.inf
    upper: float = np.inf
    whole: bool = False

    def describe(self) -> Column:
        if self.kind == "boolean":
            return Column(self.name, "label", [False, True], False)
        return Column(self.name, self.kind, None, False)

    def read(self, column: xr.DataArray) -> Values:
        numbers = numbers_of(column, self.kind)
        if (gaps := np.isnan(numbers)).any():
            raise ValueError(
                f"The column {self.name!r} has gaps at obs {listing(column['obs'].values[gaps])}, "
                "and the model has no prior for one. Fill them in, or use a built-in model."
            )
        unverified = (numbers < self.lower) | (numbers > self.upper)
        if self.whole:
            unverified |= numbers != np.floor(numbers)
        if unverified.any():
            raise ValueError(
                f"The column {self.name!r} holds {plain(column.values[unverified.argmax()])!r}. "
                "The model's function rejects such values, or changes them in another way than "
                f"those of training, before they reach pm.Data. {INSIDE}"
            )
        return Values(self.slope * numbers + self.shift, [])


@dataclass(frozen=True)
class Lookup:
    """A column of labels, each of which reaches the model as its code."""

    name: Hashable
    labels: list[Any]
    codes: Array

    def describe(self) -> Column:
        return Column(self.name, "label", self.labels, False)

    def read(self, column: xr.DataArray) -> Values:
        return read_labels(column, self.labels)


type Feed = Quantity | Lookup


@dataclass(frozen=True)
class Unseen:
    """The labels of a column that the model has no code for."""

    name: Hashable
    labels: list[Any]
    known: list[Any]

    def refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"The column {self.name!r} holds {listing(self.labels)}, but the model knows only "
            f"{listing(self.known)} and has no prior for another: {reason}"
        )

    def not_an_index(self) -> ValueError:
        return self.refusal(
            "to allow new labels, use the column only as an index into a random variable, "
            f"effect[{self.name}]."
        )


@dataclass(frozen=True)
class Cases:
    """Some rows as the model takes them. An index of ``-1 - i`` is the i-th of its `unseen`."""

    arrays: dict[Variable, Array]
    unseen: dict[Variable, Unseen]
    unfamiliar: Unfamiliar


class Inputs(Protocol):
    """The way from a table to the inputs of a graph.

    `attributes` gives, for each input that has a value for each group, the index of those groups.
    `obstacles` says why some indexes can take no new label.
    """

    @property
    def attributes(self) -> dict[Variable, Variable]: ...

    @property
    def obstacles(self) -> dict[Variable, str]: ...

    def columns(self) -> list[Column]:
        """Describe the columns that are read."""

    def read(self, table: xr.Dataset) -> Cases:
        """Check and encode some rows."""


@dataclass(frozen=True)
class DataInputs:
    """A feed for each column of each ``pm.Data``."""

    graph: UserGraph
    feeds: dict[Variable, list[Feed]]
    attributes: dict[Variable, Variable] = field(default_factory=dict)
    obstacles: dict[Variable, str] = field(default_factory=dict)

    def columns(self) -> list[Column]:
        return list({f.name: f.describe() for feeds in self.feeds.values() for f in feeds}.values())

    def read(self, table: xr.Dataset) -> Cases:
        arrays: dict[Variable, Array] = {}
        unseen: dict[Variable, Unseen] = {}
        flagged: dict[Hashable, Values] = {}
        require_columns(
            table, [f.name for d in self.graph.rows for f in self.feeds[d]], "by the model"
        )
        for data, feeds in self.feeds.items():
            index, names = self.attributes.get(data), [feed.name for feed in feeds]
            if index in unseen:
                require_columns(table, names, f"for the new labels of {unseen[index].name!r}")
            elif index is not None and not (index in arrays and set(names) <= set(table.data_vars)):
                continue  # the model has these values for the groups that it knows
            columns = []
            for feed in feeds:
                values = feed.read(table[feed.name])
                if isinstance(feed, Lookup) and values.unseen:
                    unseen[data] = Unseen(feed.name, values.unseen, feed.labels)
                    flagged[feed.name] = values
                    if data not in self.graph.groupings:
                        raise unseen[data].not_an_index()
                columns.append(_encoded(feed, values.data))
            arrays[data] = np.stack(columns, axis=1) if data.ndim == 2 else columns[0]
            if index is not None:
                self._require_own_values(data, arrays, table)
        rows = table.sizes["obs"]
        return Cases(arrays, unseen, flag_unfamiliar([*flagged], [*flagged.values()], rows))

    def _require_own_values(
        self, data: Variable, arrays: dict[Variable, Array], table: xr.Dataset
    ) -> None:
        """The effect of a known group was learned with its attributes, which cannot be changed."""
        index = self.attributes[data]
        codes, trained = arrays[index].astype(np.intp), self.graph.value(data)
        same = np.isclose(arrays[data], trained[codes.clip(0)], 1e-6, 1e-6 * np.ptp(trained * 1.0))
        if (
            differs := (codes >= 0) & ~same.reshape(len(codes), -1 if len(codes) else 1).all(1)
        ).any():
            raise ValueError(
                f"{listing(feed.name for feed in self.feeds[data])} has one value for each group "
                f"of {self.feeds[index][0].name!r}, and at obs "
                f"{listing(table['obs'].values[differs])} it is not that of training. To let it "
                "change, give its pm.Data a value for each row."
            )


def _encoded(feed: Feed, data: Array) -> Array:
    if isinstance(feed, Quantity):
        return data
    return np.where(data < 0, data, feed.codes[data.clip(0)])


def learn_inputs(graph: UserGraph, training: Training) -> DataInputs:
    """Find the rule that turned the training columns into each ``pm.Data``."""
    inputs = DataInputs(graph, {})
    for data in graph.rows:
        _require_features(graph, data, training)
        inputs.feeds[data] = _learn_feeds(graph, data, graph.value(data), training.table)
    if any(leaf.owner is None for leaf in graph.uniform):
        _require_varying_columns(inputs, training)
    for index, data, fed in group_data(graph, training.features):
        try:
            _require_features(graph, data, training)
            inputs.feeds[data] = _learn_feeds(graph, data, fed, training.table)
            inputs.attributes[data] = index
        except ValueError:
            inputs.obstacles[index] = (
                f"pm.Data({data.name!r}) has a value for each group that no column gives. Name it "
                "after a column that is constant within groups, and pass those values unchanged."
            )
    for index in (index for index in inputs.feeds if index in graph.groupings):
        if unread := _unread_attributes(inputs, index, training):
            inputs.obstacles[index] = (
                f"its effects depend on values for each group, such as those of {listing(unread)}, "
                "that new rows cannot set. Pass each through a pm.Data named after its column, "
                "and take any mean over groups from the table."
            )
    return inputs


def _require_varying_columns(inputs: DataInputs, training: Training) -> None:
    """An array of one value is a constant, unless it may be a column that training never varied."""
    used = [column.name for column in inputs.columns()]
    for name in training.features:
        if name not in used and not np.ptp(factorize(training.table[name])[0]):
            raise ValueError(
                ROWS_APART.format(f"an array outside pm.Data may hold the column {name!r}")
            )


def group_data(
    graph: UserGraph, columns: Sequence[Hashable]
) -> list[tuple[Variable, Variable, Array]]:
    """Return each ``pm.Data`` over groups, after its index and before its value in each row."""
    found, pending = [], [(data, graph.value(data)) for data in graph.rows]
    done = set(graph.rows)
    while pending:
        index, codes = pending.pop(0)
        if index not in graph.groupings:
            continue
        trace = graph.groupings[index].trace
        for data in graph.model.data_vars:
            if trace.axes.get(data) == 0 and data not in done and not trace.mixes([data]):
                done.add(data)
                found.append((index, data, graph.value(data)[codes.astype(np.intp)]))
                pending.append(found[-1][1:])
    return found


def _unread_attributes(inputs: DataInputs, index: Variable, training: Training) -> list[Hashable]:
    """Name the columns that the groups' effects may use in a way that new rows cannot follow."""
    trace = inputs.graph.groupings[index].trace
    if loose := [v for v in trace.ancestors() if _is_loose(inputs, index, v, training)]:
        return [column_name(data) for data in loose]
    constants = [v.data for v in trace.leaves if hasattr(v, "data") and np.ptp(v.data * 1.0) > 0]
    if not constants:
        return []
    own = inputs.feeds[index][0].name
    groups = factorize(training.table[own])[0]
    others = {name: factorize(training.table[name])[0] for name in training.features if name != own}
    return [name for name, codes in others.items() if np.ptp(codes) and _follows(codes, groups)]


def _is_loose(inputs: DataInputs, index: Variable, data: Variable, training: Training) -> bool:
    """Tell a ``pm.Data`` behind the groups' effects that a new group's row does not fill."""
    if data not in inputs.graph.model.data_vars or not data.ndim:
        return False
    over_groups = data in inputs.graph.groupings[index].trace.axes
    if data in inputs.attributes:
        return over_groups and inputs.attributes[data] is not index
    return over_groups or column_name(data) in training.features


def _follows(values: Array, keys: Array) -> bool:
    """Tell whether rows with the same key have the same value."""
    own = np.empty(keys.max() + 2, values.dtype)
    own[keys] = values
    return bool((own[keys] == values).all())


def columns_of(
    graph: UserGraph, data: Variable, columns: Sequence[Hashable] = ()
) -> list[Hashable]:
    """Name the columns behind a ``pm.Data``."""
    if data.ndim == 1:
        return [column_name(data, columns)]
    dims = graph.model.named_vars_to_dims.get(data.name)
    labels = graph.model.coords.get(dims[-1]) if dims and data.ndim == 2 else None
    if labels is None:
        raise ValueError(
            f"pm.Data({data.name!r}) has several columns but does not name them. Give it "
            "dims=('obs', 'feature') with the column names as the coords of 'feature', or use "
            "one pm.Data for each column."
        )
    return [plain(label) for label in labels]


def target_as_input(data: Variable) -> ValueError:
    """Return the error for a model that needs the outcome in order to predict it."""
    return ValueError(
        f"The model predicts the target from pm.Data({data.name!r}), which holds that very "
        f"column. Use the target only as observed=. {CENSORING}"
    )


def _require_features(graph: UserGraph, data: Variable, training: Training) -> None:
    names = columns_of(graph, data, training.features)
    if training.target in names:
        raise target_as_input(data)
    if absent := [name for name in names if name not in training.features]:
        raise ValueError(
            f"pm.Data({data.name!r}) has a value for each row, but {listing(absent)} is "
            f"not among the features {listing(training.features, most=30)}. Name each "
            "pm.Data after its column, so that new rows can fill it."
        )


def _learn_feeds(graph: UserGraph, data: Variable, fed: Array, table: xr.Dataset) -> list[Feed]:
    names, feeds = columns_of(graph, data, list(table.data_vars)), []
    for name, values in zip(names, fed.reshape(len(fed), -1).T, strict=True):
        feed = None if data in graph.indexes else _as_quantity(table[name], values)
        feeds.append(feed or _as_lookup(graph, data, table[name], values))
    return feeds


def _as_quantity(column: xr.DataArray, fed: Array) -> Quantity | None:
    """Any change of two values is a line through them, so those count only if unchanged."""
    if (kind := kind_for(column)) == "label":
        return None
    numbers = numbers_of(column, kind)
    if np.array_equal(numbers, fed):
        return Quantity(column.name, kind)
    if len(pd.unique(numbers)) <= 2:
        return None
    if (line := line_between(numbers, fed)) is None:
        raise not_a_rescaling(column.name)
    return Quantity(column.name, kind, *line)


def not_a_rescaling(name: Hashable) -> ValueError:
    """Return the error for a ``pm.Data`` that new rows cannot fill."""
    return ValueError(
        f"pm.Data({name!r}) holds values that are not those of the column, nor a rescaling of "
        f"them, so new rows cannot be treated alike. {INSIDE}"
    )


def _as_lookup(graph: UserGraph, data: Variable, column: xr.DataArray, fed: Array) -> Lookup:
    labels, codes = coding_of(column, fed)
    if data in graph.indexes and codes.min() < 0:
        raise ValueError(
            f"pm.Data({column.name!r}) codes {labels[codes.argmin()]!r} as {codes.min()}, which "
            "would index another group from the end. Give it a group of its own."
        )
    if (groups := graph.group_labels(data)) is not None:
        # Groups that the model declares are known even if no training row was in them.
        for spelt in (groups, list(range(len(groups)))):
            if [spelt[int(code)] for code in codes] == labels:
                return Lookup(column.name, spelt, np.arange(len(groups)))
    return Lookup(column.name, labels, codes)


def kind_for(column: xr.DataArray) -> str:
    """Say what a column holds, with "boolean" apart from other labels."""
    return "boolean" if column.dtype == bool else kind_of(column)


def numbers_of(column: xr.DataArray, kind: str) -> Floats:
    """Return a column as floats. Booleans may come as text, or as any number."""
    if kind != "boolean":
        return quantities(column, kind)
    if column.dtype == object:
        values = read_labels(column, [False, True])
        if set(values.unseen) <= {None}:
            return np.where(values.data < 0, np.nan, values.data)
    return quantities(column)


def coding_of(column: xr.DataArray, fed: Array) -> tuple[list[Any], Array]:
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


def line_between(numbers: Floats, fed: Array) -> tuple[float, float] | None:
    """Return the slope and the shift that turn `numbers` into `fed`, if there are any."""
    values = fed.astype(float)
    if not (np.isfinite(numbers).all() and np.isfinite(values).all() and np.ptp(numbers)):
        return None
    low, high = numbers.argmin(), numbers.argmax()
    slope = (values[high] - values[low]) / (numbers[high] - numbers[low])
    shift = values[low] - slope * numbers[low]
    error = abs(slope * numbers + shift - values).max()
    return (slope, shift) if error <= 1e-6 * np.ptp(values) else None
