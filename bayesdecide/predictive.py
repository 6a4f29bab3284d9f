"""The predictive: the distribution of some cases' outcomes under each posterior draw.

It is all that deciding, evaluating and simulating see of a model. It is read a block of cases at a
time, from several threads, so the full array of draws by cases is never in memory.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from .core.aliases import Floats, Indexes
from .core.blocks import BLOCK_VALUES, row_blocks, run_blocks
from .core.errors import LimitError, UnfamiliarWarning, warn
from .core.labels import name_case
from .core.layouts import Reader
from .core.samples import keyed_rng

type Kind = Literal["states", "quantity", "none"]
type Inputs = Mapping[
    Hashable, Sequence[Hashable] | None
]  # each column's levels; None if it is numeric

SAMPLE_DIMS: list[Hashable] = ["chain", "draw"]
MAX_EAGER_VALUES = 10**9


@dataclass(frozen=True)
class Unfamiliar:
    """Which cases are unlike any in training, and the warning that they call for, if any."""

    cases: NDArray[np.bool_]
    notice: str | None = None

    def announce(self) -> None:
        """Give the warning."""
        if self.notice:
            warn(self.notice, UnfamiliarWarning)


@dataclass(frozen=True)
class Draws:
    """Values over (cases, draws) or (cases, state, draws) that are computed on demand.

    `layout` has their dims and labels in that order, and `read` gives a slice of the cases.
    """

    layout: xr.DataArray
    sample_dims: list[Hashable]
    read: Reader

    def load(self) -> xr.DataArray:
        """Return every value, with the sample dims first."""
        if self.layout.size > MAX_EAGER_VALUES:
            raise LimitError(
                f"All draws for all cases would take {8 * self.layout.size / 1e9:,.0f} GB; the "
                f"limit is {8 * MAX_EAGER_VALUES / 1e9:.0f} GB. Fit.decide works in blocks and "
                "gives the mean probabilities too. Or predict fewer rows at a time."
            )
        values, sizes = np.empty(self.layout.shape), self.layout.sizes
        states, draws = sizes.get("state", 1), math.prod(sizes[dim] for dim in self.sample_dims)
        flat = values.reshape(-1, states, draws)

        def fill(rows: slice) -> None:
            flat[rows] = self.read(rows).reshape(-1, states, draws)

        run_blocks(fill, row_blocks(len(flat), BLOCK_VALUES // (states * draws)))
        return self.layout.copy(deep=False, data=values).transpose(*self.sample_dims, ...)


@dataclass(frozen=True, kw_only=True)
class Predictive(ABC):
    """The distribution of each case's outcome under each draw.

    Attributes
    ----------
    layout : DataArray
        The dims and labels, in the order (case dims, any ``state``, sample dims), with no values.
    sample_dims : list
        Which of its dims hold draws; there may be none.
    unfamiliar : Unfamiliar, optional
        Known only if the predictive comes from a model.
    table, predict, inputs : optional
        The cases' columns, the function that made this predictive from them, and those it uses.
    """

    layout: xr.DataArray
    sample_dims: list[Hashable] = field(default_factory=SAMPLE_DIMS.copy)
    unfamiliar: Unfamiliar | None = None
    table: xr.Dataset | None = None
    predict: Callable[[xr.Dataset], "Predictive"] | None = None
    inputs: Inputs | None = None

    @cached_property
    def case_sizes(self) -> dict[Hashable, int]:
        """The dims that tell cases apart, usually ``obs`` alone."""
        others = ["state", *self.sample_dims]
        return {dim: size for dim, size in self.layout.sizes.items() if dim not in others}

    @cached_property
    def sample_sizes(self) -> dict[Hashable, int]:
        """The dims that hold draws."""
        return {dim: self.layout.sizes[dim] for dim in self.sample_dims}

    @property
    def count(self) -> int:
        """The number of cases."""
        return math.prod(self.case_sizes.values())

    @property
    def draws(self) -> int:
        """The number of draws."""
        return math.prod(self.sample_sizes.values())

    def blocks(self, width: int = 1) -> list[slice]:
        """Split the cases for work that holds `width` arrays of draws, or one for each state."""
        per_case = max(width, self.layout.sizes.get("state", 1)) * self.draws
        return row_blocks(self.count, BLOCK_VALUES // per_case)

    def name_case(self, position: int) -> str:
        """Name one of the flattened cases by its labels."""
        return name_case(self.layout, list(self.case_sizes), position)

    def each(self, read: Reader) -> Draws:
        """Label a function that reads one value for each (case, draw)."""
        layout = self.layout.isel(state=0, drop=True, missing_dims="ignore")
        return Draws(layout, self.sample_dims, read)

    def given(
        self,
        inputs: Mapping[Hashable, ArrayLike],
        rows: slice | Indexes | NDArray[np.bool_] = slice(None),
    ) -> "Predictive":
        """Predict some of the cases again, with inputs set to one value or to one for each."""
        assert self.table is not None
        assert self.predict is not None
        return self.predict(with_inputs(self.table.isel(obs=rows), inputs))

    @property
    @abstractmethod
    def kind(self) -> Kind:
        """The kind of outcome: categorical (states), numeric (quantity) or unobservable (none)."""

    @abstractmethod
    def draw(self, rows: slice, seed: int) -> NDArray[Any]:
        """Return an outcome for each (case, draw): a number, or a position among the states."""

    @abstractmethod
    def log_density(self, rows: slice, outcome: NDArray[Any]) -> Floats:
        """Return the log density of one outcome for each of these cases, over (case, draw)."""


def with_inputs(table: xr.Dataset, inputs: Mapping[Hashable, ArrayLike]) -> xr.Dataset:
    """Return a table with some columns set to one value, or to one for each row."""
    columns = {}
    for name, value in inputs.items():
        values = np.broadcast_to(value, table.sizes["obs"])
        columns[name] = "obs", values.astype(object if values.dtype.kind == "U" else values.dtype)
    return table.assign(columns)


@dataclass(frozen=True, kw_only=True)
class StatePredictive(Predictive):
    """An outcome that is one of some states.

    Attributes
    ----------
    probabilities : callable
        Gives a slice of the flattened cases as a new C-ordered (case, state, draw) array.
    exact_logs : callable, optional
        Gives their logarithms, if the model can compute those without underflow.
    logits : callable, optional
        Those logarithms before they are normalised, if the model has them.
    precision : float
        The relative rounding error of the probabilities as they were given.
    base_rate : array, optional
        The (state, draw) prior behind the probabilities, if not the training shares.
    log_evidence : callable, optional
        For a model of the features too: log p(x), over (case, draw).
    latent : bool
        Whether the state is never observed, as in clustering. `log_density` is then log p(x).
    """

    probabilities: Reader
    exact_logs: Reader | None = None
    logits: Reader | None = None
    precision: float = float(np.finfo(float).eps)
    base_rate: Floats | None = None
    log_evidence: Reader | None = None
    latent: bool = False

    @property
    def kind(self) -> Kind:
        return "none" if self.latent else "states"

    @cached_property
    def states(self) -> NDArray[Any]:
        return self.layout["state"].values

    def log_probabilities(self, rows: slice) -> Floats:
        """Return the logarithms of `probabilities`."""
        with np.errstate(divide="ignore"):
            return self.exact_logs(rows) if self.exact_logs else np.log(self.probabilities(rows))

    def load(self) -> xr.DataArray:
        """Return every probability, over (sample dims, case dims, state)."""
        return Draws(self.layout, self.sample_dims, self.probabilities).load()

    def draw(self, rows: slice, seed: int) -> Indexes:
        cumulative = self.probabilities(rows)[:, :-1].cumsum(axis=1)
        uniforms = keyed_rng(seed, "states", rows.start).random(cumulative[:, :1].shape)
        return (cumulative <= uniforms).sum(axis=1)

    def log_density(self, rows: slice, outcome: Indexes) -> Floats:
        if self.latent and self.log_evidence:
            return self.log_evidence(rows)
        return self.log_probabilities(rows)[np.arange(len(outcome)), outcome]


class Distribution(ABC):
    """A numeric outcome's distribution given its parameters, which are arrays that broadcast."""

    discrete: bool = False  # whether it lies on the integers
    atoms: tuple[bool, bool] = (False, False)  # whether each end of a continuous support has mass

    @abstractmethod
    def log_density(self, y: Floats, *parameters: Floats) -> Floats:
        """Return the log density, or mass. It is -inf outside the support, and never raises."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, size: int, *parameters: Floats) -> NDArray[Any]:
        """Return `size` outcomes. Each parameter holds that many values, or one."""

    @abstractmethod
    def mean(self, *parameters: Floats) -> Floats | None:
        """Return the mean, or None if it has no closed form."""

    @abstractmethod
    def centre(self, *parameters: Floats) -> Floats:
        """Return a typical outcome, such as the mean or the median."""

    def support(self, *parameters: Floats) -> tuple[Floats | float, Floats | float]:
        """Return the least and the greatest outcome. Wider limits cost only time."""
        return -np.inf, np.inf

    def identity(self, *parameters: Floats) -> Sequence[Floats]:
        """Return values that tell cases apart, which seed each case's own random stream."""
        return parameters


@dataclass(frozen=True, kw_only=True)
class QuantityPredictive(Predictive):
    """An outcome that is a number.

    `parameters` gives those of the `distribution` for a slice of the cases, each over (case, draw).
    An axis along which one is the same has the length 1.
    """

    distribution: Distribution
    parameters: Callable[[slice], Sequence[Floats]]

    @property
    def kind(self) -> Kind:
        return "quantity"

    def draw(self, rows: slice, seed: int, first_row: int | None = None) -> Floats:
        """Return an outcome for each (case, draw).

        Each case's random stream is seeded by its label and parameters, so it does not depend on
        the other cases. With `first_row`, it is seeded by its position in the whole table instead.
        """
        parameters, count = self.parameters(rows), rows.stop - rows.start
        if first_row is None:
            figures = self.distribution.identity(*(values[:, :1] for values in parameters))
            own = np.hstack([np.zeros((count, 0)), *(np.resize(x, (count, 1)) for x in figures)])
            digits = [[f"{figure:.5e}" for figure in row] for row in own.tolist()]
            keys: Iterable[object] = zip(self._labels[rows], digits, strict=True)
        else:
            keys = range(first_row + rows.start, first_row + rows.stop)
        outcomes = np.empty((count, self.draws))
        for case, key in enumerate(keys):
            own_parameters = (values[min(case, len(values) - 1)] for values in parameters)
            rng = keyed_rng(seed, key)
            outcomes[case] = self.distribution.draw(rng, self.draws, *own_parameters)
        return outcomes

    def log_density(self, rows: slice, outcome: Floats) -> Floats:
        logs = self.distribution.log_density(outcome[:, None], *self.parameters(rows))
        return np.broadcast_to(logs, (len(outcome), self.draws))

    def censored(self) -> bool:
        """Tell whether some recorded outcomes are censored, and so only bound the true value."""
        return False

    @cached_property
    def _labels(self) -> list[tuple[Hashable, int]]:
        """Each case's label, and the number of earlier cases with the same label."""
        labels = pd.Series(self.layout["obs"].values)
        repeats = labels.groupby(labels, sort=False, dropna=False).cumcount()
        return list(zip(labels.tolist(), repeats.tolist(), strict=True))
