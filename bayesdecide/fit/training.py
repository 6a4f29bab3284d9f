"""The cases that a model learns from."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats, Indexes
from ..core.errors import LimitError, listing
from ..core.labels import require_distinct, sorted_labels
from ..core.partitions import no_rows
from ..core.tables import Table, as_table, copy_table, require_columns, with_settled_kinds
from .columns import as_floats, column_of, factorize, read_labels
from .copies import copy_groups
from .population import (
    PriorRates,
    Tempering,
    case_weights,
    prior_rates,
    state_divisors,
    systematic_resample,
    tempered,
    temperings,
)
from .summaries import Margin, coarsened, fingerprint

MAX_STATES = 100
MAX_FEATURES = 2000
_MOST_FRACTIONS = 20


@dataclass(frozen=True)
class Training:
    """A private copy of the features and the target, and the target's states if it has any.

    The table of a loaded fit may have no rows. All that is then known of them is in `summaries`.
    `source` says where a command read the table.

    The cases may not be a random sample of their population. `prior` then has its base rates, or
    the column `weights` says how many each case stands for. The module `population` explains
    the `divisors` and the `tempering` that follow from the weights.
    """

    table: xr.Dataset
    target: Hashable | None
    states: list[Any] | None = None
    source: dict[str, Any] | None = field(default=None, kw_only=True)
    prior: dict[Hashable, float] | None = field(default=None, kw_only=True)
    weights: Hashable | None = field(default=None, kw_only=True)
    divisors: list[float] | None = field(default=None, kw_only=True)
    tempering: Sequence[Tempering] = field(default=(), kw_only=True)
    summaries: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def select(
        cls,
        data: Table,
        target: Hashable | None,
        features: Sequence[Hashable] | None,
        exclude: Sequence[Hashable] | None = None,
        weights: Hashable | None = None,
    ) -> Self:
        """Take the target and the features, by default every other column, from a table."""
        table = as_table(data)
        targets = [] if target is None else [target]
        if not isinstance(target, Hashable):
            raise ValueError(f"target is a {type(target).__name__}; give the name of a column.")
        require_columns(table, targets, "as the target")
        if weights is not None:
            if not np.isscalar(weights) or weights == target:
                raise ValueError("weights must be the name of a column of their own in the table.")
            require_columns(table, [weights], "as the weights")
            targets.append(weights)
        if features is None:
            features = [name for name in table.data_vars if name not in targets]
        features, exclude = column_names(features), column_names(exclude)
        require_columns(table, exclude, "by exclude=")
        features = [name for name in features if name not in exclude]
        require_columns(table, features, "as features")
        require_distinct(features, "The features")
        if target in features:
            raise ValueError(f"The target {target!r} is also among the features. Leave it out.")
        if weights in features:
            raise ValueError(
                f"The weights {weights!r} are also among the features. Leave them out."
            )
        if len(features) > MAX_FEATURES:
            raise LimitError(
                f"There are {len(features):,} features; the limit is {MAX_FEATURES:,}. "
                "Choose some with features=."
            )
        if not table.sizes["obs"]:
            raise ValueError("The table has no rows to learn from.")
        return cls(
            copy_table(with_settled_kinds(table[features + targets])), target, weights=weights
        )

    @property
    def features(self) -> list[Hashable]:
        return [name for name in self.table.data_vars if name not in (self.target, self.weights)]

    @property
    def has_rows(self) -> bool:
        return bool(self.table.sizes["obs"])

    @property
    def cases(self) -> int:
        return self.summary("cases", lambda: self.table.sizes["obs"])

    def require_rows(self) -> Self:
        """Return these cases, or raise if the fit holds no rows."""
        if not self.has_rows:
            raise ValueError(
                "This needs the training rows, and the fit was saved without them. Give new cases, "
                "or load(path, data=training_table), or save it with data=True."
            )
        return self

    def summary(self, name: str, compute: Callable[[], object]) -> Any:
        """Return a statistic of the rows, which is computed once and kept when they are dropped.

        A saved fit holds it as JSON, so an array comes back as a list.
        """
        if name not in self.summaries:
            self.require_rows()
            self.summaries[name] = compute()
        return self.summaries[name]

    def state_counts(self) -> Indexes:
        """Return the number of cases of each state."""

        def count() -> Indexes:
            codes = self.outcome(allow_unlabelled=True)
            return np.bincount(codes[codes >= 0], minlength=len(self.states or []))

        return np.asarray(self.summary("state_counts", count))

    def targets(self, *, coarse: bool = False) -> Floats:
        """Return a numeric target, or without the rows a sample of the same mean and quantiles."""
        if self.has_rows and not coarse:
            return target_values(self.table, self.target)
        return np.asarray(self.summary("targets", lambda: coarsened(self.targets())))

    def margins(self) -> dict[Hashable, Margin]:
        """Return each feature's distribution in the population."""
        columns = (self.in_population(name) for name in self.features)
        saved = self.summary("margins", lambda: [asdict(Margin.of(x)) for x in columns])
        return {name: Margin(**margin) for name, margin in zip(self.features, saved, strict=True)}

    def fingerprint(self) -> str:
        """Return a hash of the table's values, for `with_rows` to check."""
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
                f"{_MOST_FRACTIONS} if they are fractions. If it is numeric, use "
                "model='regression'; otherwise merge rare states."
            )
        training = replace(self, states=states)
        return training if self.weights is None else training._with_divisors()

    def _with_divisors(self) -> Self:
        weights, outcome = case_weights(self.table, self.weights), self.outcome()
        divisors = state_divisors(weights, outcome, self.states or [])
        found = temperings(self.table, self.features, weights / divisors[outcome], outcome)
        return replace(self, divisors=divisors.tolist(), tempering=list(found))

    def likelihood_weights(self, table: xr.Dataset | None = None) -> Floats | None:
        """Return how many times each case counts in the likelihood, or None if all count once."""
        table = self.table if table is None else table
        weights = self.weights_in_state(table)
        return None if weights is None else tempered(weights, table, self.tempering)

    def weights_in_state(self, table: xr.Dataset | None = None) -> Floats | None:
        """Return each case's weight over its state's divisor, or None if there are no weights."""
        if self.divisors is None:
            return None
        table = self.table if table is None else table
        return case_weights(table, self.weights) / np.array(self.divisors)[self.outcome(table)]

    def population_weights(self, prior: PriorRates | None = None) -> Floats | None:
        """Return how much of the population each case stands for, or None if all the same.

        A `prior` replaces the fit's own. Cases with no label then stand for none.
        """
        prior = self.prior if prior is None else prior
        weights = None if self.weights is None else case_weights(self.table, self.weights)
        if prior is None:
            return weights
        outcome = self.outcome(allow_unlabelled=True)
        own = np.where(outcome < 0, 0, 1.0 if weights is None else weights)
        sums = np.bincount(outcome.clip(0), own, len(self.states or []))
        rates = prior_rates(prior, self.states or [])
        return own * rates[outcome] * np.count_nonzero(outcome >= 0) / sums[outcome]

    def weights_of(self, table: xr.Dataset) -> Floats | None:
        """Return the weights of other cases, if their table has the column that training had."""
        weighted = self.weights is not None and self.weights in table
        return case_weights(table, self.weights) if weighted else None

    def effective_cases(self) -> float:
        """Return the effective sample size (Kish 1965)."""

        def compute() -> float:
            weights = self.population_weights()
            assert weights is not None
            return float(weights.sum() ** 2 / (weights @ weights))

        return self.summary("effective_cases", compute) if self.reweighted else self.cases

    @cached_property
    def population_rows(self) -> Indexes | slice:
        """As many rows as there are, in proportion to the population: a systematic resample."""
        weights = self.population_weights()
        return slice(None) if weights is None else systematic_resample(weights)

    def in_population(self, name: Hashable) -> xr.DataArray:
        """Return a column's values in the `population_rows`."""
        return column_of(self.table, name, load=True)[self.population_rows]

    def population_sample(self, most: int) -> xr.Dataset:
        """Return at most so many of the `population_rows`, in memory."""
        rows = np.random.default_rng(0).permutation(np.arange(self.cases)[self.population_rows])
        return self.table.isel(obs=np.sort(rows[:most])).compute()

    @property
    def reweighted(self) -> bool:
        """Whether the cases are not a simple random sample of their population."""
        return self.prior is not None or self.weights is not None

    def rows(self, rows: Indexes) -> Self:
        """Return some of the cases, with all of the states."""
        return replace(self, table=self.table.isel(obs=rows))

    def copies(self) -> Indexes:
        """Return for each row the position of its first copy, or its own if it is the first.

        Rows that are equal by chance, as in a table of a few categories, are not copies.
        """
        return self._copies

    @cached_property
    def _copies(self) -> Indexes:
        return copy_groups(self.table, self.features, self.target)

    def observed(self, outcome: NDArray[np.number]) -> xr.Dataset:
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


def column_names(given: Any) -> list[Any]:
    """Read an argument that is None, one name or several."""
    if given is None:
        return []
    return [given] if np.isscalar(given) else list(given)


def target_values(table: xr.Dataset, target: Hashable, *, allow_missing: bool = False) -> Floats:
    """Return a table's numeric target."""
    require_columns(table, [target], "as the target")
    y = as_floats(table[target])
    if not allow_missing and (missing := np.isnan(y)).any():
        raise ValueError(
            f"{missing.sum():,} rows have no value in the target {target!r}: obs "
            f"{listing(table['obs'].values[missing], most=5)}. Drop them."
        )
    return y
