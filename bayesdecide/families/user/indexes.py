"""The columns that fill an index into groups, which may hold the groups' labels or their codes.

The training table shows which of the two a column holds. A value of the other kind is read only
where it has no second meaning, and is never taken for a new group.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import xarray as xr
from pytensor.graph import Variable

from ...core.errors import listing, plain
from ...core.labels import label_array, positions, spelling
from ...fit.columns import Values, read_labels
from .graph import UserGraph, column_name
from .operations import Array
from .transforms import LabelCoding, as_coding

FROM_COORDS = "from_coords"  # the attr of a training column that was rebuilt from the model


@dataclass(frozen=True)
class GroupCoding(LabelCoding):
    """A column that names one group in each row.

    Attributes
    ----------
    holds : str
        What the column held in training, or "either" if the user gave no such column.
    others : list or None
        The other name of each of the `labels`: its code, or for a code its coord.
    alias : GroupCoding or None
        Another column that new rows may have in place of this one.
    """

    holds: Literal["labels", "codes", "either"] = "labels"
    others: list[Hashable] | None = None
    alias: "GroupCoding | None" = None

    def for_table(self, table: xr.Dataset) -> "GroupCoding":
        if self.alias is None or self.alias.name not in table.data_vars:
            return self
        if self.name not in table.data_vars:
            return self.alias
        own, column = self.read(table[self.name]).data, table[self.alias.name]
        first = read_labels(column, self.alias.labels).data
        second = (
            read_labels(column, self.codes.tolist()).data if self.alias.holds == "either" else first
        )
        differs = (np.maximum(first, second) >= 0) & ((own < 0) | (first != own) & (second != own))
        differs |= (own >= 0) & (np.maximum(first, second) < 0) & column.notnull().values
        if differs.any():
            raise ValueError(
                f"The columns {self.name!r} and {column.name!r} name different groups at obs "
                f"{listing(table['obs'].values[differs])}. Leave out the one that is wrong."
            )
        return self

    def read(self, column: xr.DataArray) -> Values:
        values = read_labels(column, self.labels)
        if self.others is None:
            if texts := [x for x in values.unseen if x is not None and not _is_number(x)]:
                raise ValueError(
                    f"The column {self.name!r} holds {listing(texts)}, but the model knows its "
                    f"groups only by the codes {listing(self.labels)}. Give codes, with an unused "
                    "one for a new group, or put the labels in the coords of the groups' dim."
                )
            return values
        numbered = any(map(_is_number, self.others if self.holds == "codes" else self.labels))
        if self.holds == "labels" and numbered:
            return values
        other = read_labels(column, self.others).data
        stray = (other >= 0) & (other != values.data)
        if self.holds != "either":
            stray &= values.data < 0
        if not stray.any():
            return values
        if numbered or self.holds == "labels":
            raise self._unclear(plain(column.values[stray.argmax()]), other[stray.argmax()])
        labels = np.where(stray, np.fromiter(self.labels, object)[other.clip(0)], column.values)
        return read_labels(column.copy(data=labels), self.labels)

    def _unclear(self, value: Hashable, at: int) -> ValueError:
        start = f"The column {self.name!r} holds {value!r}"
        if self.holds == "codes":
            return ValueError(
                f"{start}, which is a group's label, but in training it held codes. For that group "
                f"give {plain(self.labels[at])!r}, and for a new one a number that is neither."
            )
        start += f", which is the code of the group {plain(self.labels[at])!r}"
        if self.holds == "labels":
            return ValueError(
                f"{start}, but in training it held labels. Give that label, or for a new group one "
                "that is no code."
            )
        named = (
            f"Give the labels in a column {self.alias.name!r} alone, or pass"
            if self.alias
            else "Pass"
        )
        return ValueError(
            f"{start} and may also be a label. {named} the training table to Fit.from_pymc as "
            "data=, to show which of the two this column holds."
        )

    def with_alias(
        self, name: Hashable, groups: list[Hashable], holds: Literal["labels", "either"]
    ) -> Self:
        """Let a column of this name stand in."""
        codes = np.arange(len(groups))
        alias = GroupCoding(name, groups, codes, holds, [*codes.tolist()], self)
        return replace(self, alias=alias)


def as_groups(
    graph: UserGraph, index: Variable, table: xr.Dataset, passed: Array, name: Hashable
) -> LabelCoding:
    """Learn how the column `name` picks the groups of an index."""
    seen, groups = as_coding(graph, index, table[name], passed), graph.group_labels(index)
    holds_codes = seen.labels == seen.codes.tolist()
    if groups is None or not (holds_codes or _holds(table[name], groups, passed)):
        if len(np.unique(seen.codes)) < len(seen.codes):
            return seen
        if holds_codes:
            return GroupCoding(name, seen.labels, seen.codes, "codes")
        return GroupCoding(name, seen.labels, seen.codes, "labels", [*seen.codes.tolist()])
    # Groups that the model declares are known even if no training row was in them.
    codes = np.arange(len(groups))
    numbers: list[Hashable] = [*range(len(groups))]
    if groups == numbers:
        coding = GroupCoding(name, numbers, codes, "codes")
    elif table[name].attrs.get(FROM_COORDS):
        coding = GroupCoding(name, groups, codes, "either", numbers)
    elif _holds(table[name], groups, passed):
        coding = GroupCoding(name, groups, codes, "labels", numbers)
    else:
        coding = GroupCoding(name, numbers, codes, "codes", groups)
    return _aliased(coding, graph, index, table, passed)


def _aliased(
    coding: GroupCoding, graph: UserGraph, index: Variable, table: xr.Dataset, passed: Array
) -> GroupCoding:
    """Let new rows use the name of the ``pm.Data`` or of its dim, whichever training did not."""
    own, dim = column_name(index, list(table.data_vars)), own_dim(graph, index)
    groups = graph.group_labels(index) or []
    if coding.name != own:
        return coding.with_alias(own, groups, "either")
    if dim is None or (dim in table.data_vars and not _holds(table[dim], groups, passed)):
        return coding
    return coding.with_alias(dim, groups, "labels")


def label_column(
    graph: UserGraph, index: Variable, table: xr.Dataset, passed: Array
) -> Hashable | None:
    """Find the one column that holds, in every row, the coord of the group that an index picks."""
    if (groups := graph.group_labels(index)) is None:
        return None
    found = [name for name in table.data_vars if _holds(table[name], groups, passed)]
    if (dim := graph.group_dim(index)) in found:
        return dim
    return found[0] if len(found) == 1 else None


def rebuilt_column(graph: UserGraph, index: Variable, codes: Array) -> tuple[Hashable, xr.Variable]:
    """Return the name and the values of the column of labels that an index stands for.

    If a number is the label of one group and the code of another, it is named after the dim.
    """
    groups, name = label_array(graph.group_labels(index) or []), column_name(index)
    labels, places = groups[codes.astype(int)], np.arange(len(groups))
    found = positions(groups, places)
    if ((found < 0) | (found == places)).all():
        return name, xr.Variable("obs", labels, {FROM_COORDS: 1})
    if (dim := own_dim(graph, index)) is None:
        raise ValueError(
            f"The groups of pm.Data({name!r}) have the labels {listing(groups)}, which new rows "
            "could not tell from its codes. Pass the training table as data=, to show which of "
            "the two its column holds."
        )
    return dim, xr.Variable("obs", labels)


def own_dim(graph: UserGraph, index: Variable) -> str | None:
    """Return the dim of an index's groups, unless another index shares it, as two teams do."""
    dim = graph.group_dim(index)
    shared = any(graph.group_dim(x) == dim for x in graph.groupings if x is not index)
    return None if shared or dim == "obs" else dim


def _holds(column: xr.DataArray, groups: Sequence[Hashable], passed: Array) -> bool:
    # The first rows rule out most columns cheaply.
    parts = (slice(20), slice(None))
    return all(np.array_equal(read_labels(column[x], groups).data, passed[x]) for x in parts)


def _is_number(label: Hashable) -> bool:
    try:
        float(label if isinstance(label, bool) else spelling(label))
    except ValueError:
        return False
    return True
