"""The cases that a model learns from."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.errors import LimitError, listing
from ..core.labels import require_distinct, sorted_labels
from ..core.tables import Table, as_table, copy_table, require_columns
from .columns import factorize, quantities, read_labels
from .copies import copy_groups

MAX_STATES = 100
MAX_FEATURES = 2000
_MOST_FRACTIONS = 20


@dataclass(frozen=True)
class Training:
    """A private copy of the features and the target, and the target's states if it has any."""

    table: xr.Dataset
    target: Hashable | None
    states: list[Any] | None = None

    @classmethod
    def select(
        cls,
        data: Table,
        target: Hashable | None,
        features: Sequence[Hashable] | None,
        exclude: Sequence[Hashable] | None = None,
    ) -> Self:
        """Take the target and the features, by default every other column, from a table."""
        table = as_table(data)
        targets = [] if target is None else [target]
        if not isinstance(target, Hashable):
            raise ValueError(f"target is a {type(target).__name__}; give the name of a column.")
        require_columns(table, targets, "as the target")
        if features is None:
            features = [name for name in table.data_vars if name != target]
        features, exclude = _names(features), _names(exclude)
        require_columns(table, exclude, "by exclude=")
        features = [name for name in features if name not in exclude]
        require_columns(table, features, "as features")
        require_distinct(features, "The features")
        if target in features:
            raise ValueError(f"The target {target!r} is also among the features. Leave it out.")
        if len(features) > MAX_FEATURES:
            raise LimitError(
                f"There are {len(features):,} features; the limit is {MAX_FEATURES:,}. "
                "Choose some with features=."
            )
        if not table.sizes["obs"]:
            raise ValueError("The table has no rows to learn from.")
        return cls(copy_table(table[features + targets]), target)

    @property
    def features(self) -> list[Hashable]:
        return [name for name in self.table.data_vars if name != self.target]

    def with_states(self) -> Self:
        """Find the states of the target, unless they are known already."""
        if self.states is not None:
            return self
        states = sorted_labels(factorize(self.table[self.target])[1])
        if len(states) < 2:
            raise ValueError(
                f"The target {self.target!r} has only the states {listing(states)}. "
                "Learning to tell states apart takes cases of two or more."
            )
        if len(states) > MAX_STATES or any(isinstance(x, float) for x in states[_MOST_FRACTIONS:]):
            raise LimitError(
                f"The target {self.target!r} has {len(states):,} different values, "
                f"{listing(states, most=3)}; the limit is {MAX_STATES} states, or "
                f"{_MOST_FRACTIONS} if they are fractions. If it is a quantity, use "
                "model='regression'; otherwise merge rare states."
            )
        return replace(self, states=states)

    def rows(self, rows: NDArray[Any]) -> Self:
        """Return some of the cases, with all of the states."""
        return replace(self, table=self.table.isel(obs=rows))

    def copies(self) -> NDArray[np.intp]:
        """Return for each row the position of its first copy, or its own if it is the first.

        Rows that are equal by chance, as in a table of a few categories, are not copies.
        """
        return copy_groups(self.table, self.features, self.target)

    def observed(self, outcome: NDArray[Any]) -> xr.Dataset:
        """Return the ``observed_data`` group of a built-in model with this outcome in each case."""
        variables = {"outcome": ("obs", outcome.copy())}
        return xr.Dataset(variables, {"obs": self.table["obs"]}, {"sample_dims": []})

    def outcome(
        self, table: xr.Dataset | None = None, *, allow_unlabelled: bool = False
    ) -> NDArray[np.int32]:
        """Return each case's position among the states, or -1 if it has no label.

        The cases are the training ones, or those of another `table`.
        """
        table = self.table if table is None else table
        require_columns(table, [self.target], "as the target")
        values = read_labels(table[self.target], self.states or [])
        if wrong := [label for label in values.unseen if label is not None]:
            raise ValueError(
                f"The target {self.target!r} holds {listing(wrong)}, but the model's states are "
                f"{listing(self.states or [])}. Use the same labels as in training; "
                "read_table(path, categorical={target: fit.states}) matches near spellings."
            )
        if values.unseen and not allow_unlabelled:
            unlabelled = table["obs"].values[values.data < 0]
            raise ValueError(
                f"{len(unlabelled):,} rows have no label in the target {self.target!r}: obs "
                f"{listing(unlabelled, most=5)}. Drop them, or fit a generative model ('naive', "
                "'lda' or 'qda'), which learns from them too."
            )
        return values.data


def _names(given: Any) -> list[Hashable]:
    return [] if given is None else [given] if np.isscalar(given) else list(given)


def target_values(table: xr.Dataset, target: Hashable, *, allow_gaps: bool = False) -> Floats:
    """Return a table's numeric target."""
    require_columns(table, [target], "as the target")
    y = quantities(table[target])
    if not allow_gaps and (gaps := np.isnan(y)).any():
        raise ValueError(
            f"{gaps.sum():,} rows have no value in the target {target!r}: obs "
            f"{listing(table['obs'].values[gaps], most=5)}. Drop them."
        )
    return y
