"""Filling a model's ``pm.Data`` from a table: those over its rows, and those over its groups."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import xarray as xr
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from ...core.errors import listing, plain
from ...core.tables import require_columns
from ...fit.columns import (
    Column,
    Values,
    factorize,
    flag_unfamiliar,
)
from ...fit.training import Training
from ...predictive import Unfamiliar
from .graph import CENSORING, ROWS_APART, UserGraph, column_name
from .indexes import GroupCoding, as_groups, label_column
from .operations import Array
from .transforms import InputTransform, LabelCoding, LinearTransform, as_coding, as_linear


@dataclass(frozen=True)
class UnseenLabels:
    """The labels of a column that the model has no code for."""

    name: Hashable
    labels: list[Hashable]
    known: list[Hashable]

    def refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"The column {self.name!r} holds {listing(self.labels)}, but the model knows only "
            f"{listing(self.known)} and has no prior for another: {reason}"
        )

    def not_an_index(self) -> ValueError:
        return self.refusal(
            "to allow new labels, use the column only as an index into a random variable, "
            f"effect[{self.name}], and do any arithmetic on its codes before pm.Data."
        )


@dataclass(frozen=True)
class EncodedCases:
    """Some rows as the model takes them. An index of ``-1 - i`` is the i-th of its `unseen`.

    `changed` marks the rows that give a known group another value of a group-level predictor.
    """

    arrays: dict[Variable, Array]
    unseen: dict[Variable, UnseenLabels]
    unfamiliar: Unfamiliar
    changed: dict[Variable, Array] = field(default_factory=dict)


class InputEncoder(Protocol):
    """Turns a table into the inputs of a graph.

    `group_predictors` maps each input that has a value for each group to the index of those groups.
    `obstacles` says why some indexes can take no new label.
    """

    @property
    def group_predictors(self) -> dict[Variable, Variable]: ...

    @property
    def obstacles(self) -> dict[Variable, str]: ...

    def columns(self) -> list[Column]:
        """Describe the columns that are read."""

    def read(self, table: xr.Dataset) -> EncodedCases:
        """Check and encode some rows."""


@dataclass(frozen=True)
class DataInputs:
    """A transform for each column of each ``pm.Data``."""

    graph: UserGraph
    transforms: dict[Variable, list[InputTransform]]
    group_predictors: dict[Variable, Variable] = field(default_factory=dict)
    obstacles: dict[Variable, str] = field(default_factory=dict)

    def columns(self) -> list[Column]:
        by_name = {each.name: each.describe() for own in self.transforms.values() for each in own}
        return list(by_name.values())

    def read(self, table: xr.Dataset) -> EncodedCases:
        arrays: dict[Variable, Array] = {}
        unseen: dict[Variable, UnseenLabels] = {}
        changed: dict[Variable, Array] = {}
        read: list[tuple[Hashable, Values]] = []
        chosen = {
            data: [x.for_table(table) if isinstance(x, GroupCoding) else x for x in own]
            for data, own in self.transforms.items()
        }
        require_columns(table, [x.name for d in self.graph.rows for x in chosen[d]], "by the model")
        for data, transforms in chosen.items():
            index, names = (
                self.group_predictors.get(data),
                [transform.name for transform in transforms],
            )
            if index in unseen:
                require_columns(table, names, f"for the new labels of {unseen[index].name!r}")
            elif index is not None and not set(names) <= set(table.data_vars):
                arrays[data] = self.graph.value(data)[arrays[index].astype(np.intp)]
                continue
            columns = []
            for transform in transforms:
                values = transform.read(table[transform.name])
                read.append((transform.name, values))
                if isinstance(transform, LabelCoding) and values.unseen:
                    unseen[data] = UnseenLabels(transform.name, values.unseen, transform.labels)
                    if data not in self.graph.groupings:
                        raise unseen[data].not_an_index()
                columns.append(_encoded(transform, values.data))
            arrays[data] = np.stack(columns, axis=1) if data.ndim == 2 else columns[0]
            if index is None:
                continue
            differs = self._differs(data, arrays)
            if differs.any():
                self._require_settable(data, table["obs"].values[differs])
                changed[data] = differs
        return EncodedCases(arrays, unseen, unfamiliar_in(read, table.sizes["obs"]), changed)

    def _differs(self, data: Variable, arrays: dict[Variable, Array]) -> Array:
        """Mark the rows of known groups whose group-level predictor is not that of training."""
        codes, trained = arrays[self.group_predictors[data]].astype(np.intp), self.graph.value(data)
        same = np.isclose(arrays[data], trained[codes.clip(0)], 1e-6, 1e-6 * np.ptp(trained * 1.0))
        return (codes >= 0) & ~same.all(axis=tuple(range(1, same.ndim)))

    def _require_settable(self, data: Variable, rows: Array) -> None:
        """Raise if the predictor is in a prior: the effects' draws already depend on its values."""
        model = self.graph.model
        if data in self.graph.indexes or data in ancestors([*model.free_RVs, *model.potentials]):
            names = listing(transform.name for transform in self.transforms[data])
            group = self.transforms[self.group_predictors[data]][0].name
            raise ValueError(
                f"{names} has one value for each group of {group!r}, and at obs {listing(rows)} it "
                "is not that of training, from which the group's effect was learned. To let a "
                "number change, add its term to the effects, not to the mean of their prior; for "
                "a label, give its pm.Data a value for each row."
            )


def unfamiliar_in(read: Sequence[tuple[Hashable, Values]], rows: int) -> Unfamiliar:
    """Mark new labels and far numbers. A column may have been read as both, or several times."""
    once = {(name, bool(v.unseen)): v for name, v in read if v.unseen or v.far is not None}
    return flag_unfamiliar([name for name, _ in once], [*once.values()], rows)


def _encoded(transform: InputTransform, data: Array) -> Array:
    if isinstance(transform, LinearTransform):
        return data
    return np.where(data < 0, data, transform.codes[data.clip(0)])


def learn_inputs(graph: UserGraph, training: Training) -> DataInputs:
    """Find the rule that turned the training columns into each ``pm.Data``."""
    inputs = DataInputs(graph, {})
    for data in graph.rows:
        inputs.transforms[data] = _learn_transforms(graph, data, graph.value(data), training)
    if any(leaf.owner is None for leaf in graph.uniform):
        _require_varying_columns(inputs, training)
    for index, data, passed in group_data(graph, training.features):
        try:
            inputs.transforms[data] = _learn_transforms(graph, data, passed, training)
            inputs.group_predictors[data] = index
        except ValueError:
            inputs.obstacles[index] = (
                f"pm.Data({data.name!r}) has a value for each group that no column gives. Name it "
                "after a column that is constant within groups, and pass those values unchanged."
            )
    for index in inputs.transforms:
        if index not in graph.groupings:
            continue
        transform = inputs.transforms[index][0]
        if isinstance(transform, LabelCoding) and len(np.unique(transform.codes)) < len(
            transform.codes
        ):
            inputs.obstacles[index] = (
                "several of its values share a group, so a new one may belong to a known group. "
                "Add the groups to the table as a column, and index with that."
            )
        elif unread := _unread_predictors(inputs, index, training):
            inputs.obstacles[index] = (
                f"its effects depend on values for each group, such as those of {listing(unread)}, "
                "that new rows cannot set. Pass each through a pm.Data named after its column, "
                "and take any mean over groups from the table."
            )
    return inputs


def _require_varying_columns(inputs: DataInputs, training: Training) -> None:
    """Raise if a constant array in the graph may be a column that never varied in training."""
    used = [column.name for column in inputs.columns()]
    for name in training.features:
        if name not in used and not np.ptp(factorize(training.table[name])[0]):
            raise ValueError(
                ROWS_APART.format(f"an array outside pm.Data may hold the column {name!r}")
            )


def group_data(
    graph: UserGraph, columns: Sequence[Hashable]
) -> list[tuple[Variable, Variable, Array]]:
    """Return (index, data, its value in each row) for each ``pm.Data`` over groups."""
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


def _unread_predictors(inputs: DataInputs, index: Variable, training: Training) -> list[Hashable]:
    """Name the columns that the groups' effects may use in a way that new rows cannot follow."""
    trace = inputs.graph.groupings[index].trace
    if unfilled := [v for v in trace.ancestors() if _cannot_fill(inputs, index, v, training)]:
        return [column_name(data) for data in unfilled]
    constants = (v for v in trace.leaves if hasattr(v, "data"))
    if not any(np.ptp(v.data * 1.0, axis=trace.axes[v]).any() for v in constants):
        return []
    own = inputs.transforms[index][0].name
    groups = factorize(training.table[own])[0]
    others = {name: factorize(training.table[name])[0] for name in training.features if name != own}
    alike = [
        name for name, codes in others.items() if np.ptp(codes) and _is_function_of(codes, groups)
    ]
    return alike or [own]


def _cannot_fill(inputs: DataInputs, index: Variable, data: Variable, training: Training) -> bool:
    """Return whether the groups' effects use a ``pm.Data`` that a new group's row cannot fill."""
    if data not in inputs.graph.model.data_vars or not data.ndim:
        return False
    over_groups = data in inputs.graph.groupings[index].trace.axes
    if data in inputs.group_predictors:
        return over_groups and inputs.group_predictors[data] is not index
    return over_groups or column_name(data) in training.features


def _is_function_of(values: Array, keys: Array) -> bool:
    """Return whether rows with the same key have the same value."""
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


def _features(
    graph: UserGraph, data: Variable, passed: Array, training: Training
) -> list[Hashable]:
    """Name the features that fill a ``pm.Data``."""
    names = columns_of(graph, data, training.features)
    if training.target in names:
        raise target_as_input(data)
    if absent := [name for name in names if name not in training.features]:
        remedy = "Name each pm.Data after its column, so that new rows can fill it."
        if data in graph.groupings:
            found = label_column(graph, data, training.table[training.features], passed)
            if found is not None:
                return [found]
            remedy = (
                "Give the variable that it indexes a dim whose coords are one column's labels, in "
                "the order of their codes. Or name the pm.Data after that column, and the dim "
                "otherwise, as PyMC requires."
            )
        raise ValueError(
            f"pm.Data({data.name!r}) has a value for each row, but {listing(absent)} is "
            f"not among the features {listing(training.features, most=30)}. {remedy}"
        )
    return names


def _learn_transforms(
    graph: UserGraph, data: Variable, passed: Array, training: Training
) -> list[InputTransform]:
    names, table, transforms = _features(graph, data, passed, training), training.table, []
    if data in graph.groupings:
        return [as_groups(graph, data, table, passed, names[0])]
    for name, values in zip(names, passed.reshape(len(passed), -1).T, strict=True):
        transform = None if data in graph.indexes else as_linear(table[name], values)
        transforms.append(transform or as_coding(graph, data, table[name], values))
    return transforms
