"""The cases that a model learns from."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.errors import LimitError, listing
from ..core.labels import require_distinct, sorted_labels
from ..core.partitions import no_rows
from ..core.tables import Table, as_table, copy_table, require_columns, with_settled_kinds
from .columns import factorize, quantities, read_labels
from .copies import copy_groups
from .summaries import Margin, coarsened, fingerprint

MAX_STATES = 100
MAX_FEATURES = 2000
_MOST_FRACTIONS = 20


@dataclass(frozen=True)
class Training:
    """A private copy of the features and the target, and the target's states if it has any.

    The table of a loaded fit may have no rows. All that is then known of them is in `summaries`.
    `source` says where a command read the table.
    """

    table: xr.Dataset
    target: Hashable | None
    states: list[Any] | None = None
    source: dict[str, Any] | None = field(default=None, kw_only=True)
    summaries: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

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
        return cls(copy_table(with_settled_kinds(table[features + targets])), target)

    @property
    def features(self) -> list[Hashable]:
        return [name for name in self.table.data_vars if name != self.target]

    @property
    def has_rows(self) -> bool:
        return bool(self.table.sizes["obs"])

    @property
    def cases(self) -> int:
        return self.summary("cases", lambda: self.table.sizes["obs"])

    def require_rows(self) -> Self:
        """Return these cases, or raise if the rows were left behind."""
        if not self.has_rows:
            raise ValueError(
                "This needs the training rows, and the fit was saved without them. Give new cases, "
                "or load(path, data=training_table), or save it with data=True."
            )
        return self

    def summary(self, name: str, take: Callable[[], Any]) -> Any:
        """Return what `take` finds in the rows. It is taken once, and outlasts them.

        A saved fit holds it as JSON, so an array comes back as a list.
        """
        if name not in self.summaries:
            self.require_rows()
            self.summaries[name] = take()
        return self.summaries[name]

    def state_counts(self) -> NDArray[np.intp]:
        """Return the number of cases of each state."""

        def count() -> Any:
            codes = self.outcome(allow_unlabelled=True)
            return np.bincount(codes[codes >= 0], minlength=len(self.states or []))

        return np.asarray(self.summary("state_counts", count))

    def targets(self, *, coarse: bool = False) -> Floats:
        """Return a numeric target, or without the rows a sample of the same mean and quantiles."""
        if self.has_rows and not coarse:
            return target_values(self.table, self.target)
        return np.asarray(self.summary("targets", lambda: coarsened(self.targets())))

    def margins(self) -> dict[Hashable, Margin]:
        """Return each feature's distribution."""
        columns = (self.table[name].compute() for name in self.features)
        saved = self.summary("margins", lambda: [asdict(Margin.of(x)) for x in columns])
        return {name: Margin(**margin) for name, margin in zip(self.features, saved, strict=True)}

    def fingerprint(self) -> str:
        """Return the hash by which the table is known again."""
        return self.summary("fingerprint", lambda: fingerprint(self.table))

    def without_rows(self) -> Self:
        """Return the columns' names, types and attrs, with the summaries taken so far."""
        bare = replace(self, table=no_rows(self.table))
        bare.summaries.update(self.summaries, cases=self.cases)
        return bare

    def with_rows(self, data: Table) -> Self:
        """Take the rows and their labels from a table, which must hold the training values."""
        table, names = as_table(data), list(self.table.data_vars)
        require_columns(table, names, "as training data")
        table = copy_table(with_settled_kinds(table[names]).compute())
        for name in names:
            table.variables[name].attrs = self.table[name].attrs
        if (rows := table.sizes["obs"]) != self.cases or fingerprint(table) != self.fingerprint():
            found = "other values, or another order" if rows == self.cases else f"{rows:,}"
            raise ValueError(
                f"This is not the table that was fitted: that had {self.cases:,} rows, and this "
                f"has {found}. Give the same rows in the same order, read in the same way."
            )
        whole = replace(self, table=table)
        whole.summaries.update(self.summaries)
        return whole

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
