"""Predicting with a user's PyMC model: its own graph, run on each row alone for all draws."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import xarray as xr
from pytensor.graph import Variable

from ...core.aliases import Floats
from ...core.errors import listing
from ...core.probabilities import require_probabilities
from ...inference.graphs import flat_draws
from ...predictive import Distribution, Predictive, QuantityPredictive, StatePredictive
from .graph import ROWS_APART, UserGraph
from .inputs import EncodedCases, InputEncoder
from .likelihood import OutcomeDistribution
from .log_probabilities import log_pair
from .new_groups import NewGroups, by_case
from .operations import Array
from .program import BatchedFunction

type Evaluator = Callable[[slice], list[Array]]


class OutcomeParameters:
    """The parameters of the outcome under some draws, each over (own axes, case, draw)."""

    def __init__(
        self, graph: UserGraph, inputs: InputEncoder, posterior: xr.Dataset, seed: int
    ) -> None:
        self.graph = graph
        self.draws = posterior.sizes["chain"] * posterior.sizes["draw"]
        free = graph.model.free_RVs
        self._fixed = graph.constants() | {
            variable: np.ascontiguousarray(np.moveaxis(_widened(draws), 0, -1))[..., None, :]
            for variable, draws in zip(free, flat_draws(graph.model, posterior, free), strict=True)
        }
        self._groups = NewGroups(graph, inputs, self._fixed, self.draws, seed)
        self._functions: dict[Hashable, BatchedFunction] = {}

    def of(self, cases: EncodedCases, outputs: Sequence[Variable]) -> Evaluator:
        """Return the function that gives some variables for a slice of the cases."""
        picks = self._groups.picks(cases) if cases.unseen or cases.changed else []
        key = (tuple(outputs), tuple(picks))

        def evaluate(rows: slice) -> list[Array]:
            values = [by_case(cases.arrays[data][rows]) for data in self.graph.rows]
            try:
                if key not in self._functions:
                    self._functions[key] = BatchedFunction(
                        outputs, self.graph.rows + picks, self._fixed
                    )
                picked = [self._groups.picked(pick, cases, rows) for pick in picks]
                return self._functions[key](*values, *picked)
            except IndexError as error:
                raise ValueError(
                    f"Some row makes the model index past the end of an array ({error}). Keep its "
                    "values within those that the model provides for."
                ) from error

        return evaluate

    def in_training(self, rows: Array, changed: dict[Variable, Array] | None = None) -> list[Array]:
        """Return the parameters of some training rows, from the model's own inputs."""
        arrays = {v: self.graph.value(v) for v in self.graph.rows} | (changed or {})
        function = BatchedFunction(self.graph.parameters, self.graph.rows, self._fixed)
        try:
            values = function(*(by_case(x[rows]) for x in arrays.values()))
        except (ValueError, IndexError) as error:
            raise ValueError(ROWS_APART.format(f"it fails on one row ({error})")) from error
        over_rows = {variable for variable, _ in self.graph.trace.roots}
        for parameter, x in zip(self.graph.parameters, values, strict=True):
            if parameter in over_rows and len(x) != 1:
                raise ValueError(ROWS_APART.format("an array in it has the length of training"))
        return values


def _widened(draws: Array) -> Array:
    return draws.astype(float, copy=False) if draws.dtype.kind == "f" else draws


class StatePredictor:
    """Gives the probabilities of a Bernoulli or Categorical outcome."""

    def __init__(self, parameters: OutcomeParameters, inputs: InputEncoder) -> None:
        self.parameters, self.inputs, self.graph = parameters, inputs, parameters.graph
        self._logs: dict[bool, Sequence[Variable]] = {}

    def __call__(self, table: xr.Dataset, layout: xr.DataArray) -> Predictive:
        cases = self.inputs.read(table)
        evaluate = self.parameters.of(cases, self.graph.parameters)

        def probabilities(rows: slice) -> Floats:
            block = self.block(evaluate(rows), rows.stop - rows.start, layout["state"].values)
            return require_probabilities(block, rows, layout)

        def logs(rows: slice) -> Floats:
            graphs = self._log_graphs(bool(cases.unseen or cases.changed))
            values = self.parameters.of(cases, graphs)(rows)
            block = self.block(values, rows.stop - rows.start, layout["state"].values)
            if not (block <= 1e-9).all():
                return np.log(probabilities(rows))  # which names the case that has none
            return block

        return StatePredictive(
            layout=layout, probabilities=probabilities, exact_logs=logs, unfamiliar=cases.unfamiliar
        )

    def block(self, values: list[Array], count: int, states: Sequence[Hashable] | Array) -> Floats:
        """Arrange probabilities, or their logarithms, as a new (case, state, draw) array."""
        block = np.empty((count, len(states), self.parameters.draws))
        by_state = [x.reshape(-1, *x.shape[-2:]).swapaxes(0, 1) for x in values]
        if not self.graph.binary:
            if by_state[0].shape[1] != len(states):
                raise ValueError(
                    f"The model has {by_state[0].shape[1]} states, but their labels are "
                    f"{listing(states)}. Give each state a label: a row of the target, or states=."
                )
            block[:] = by_state[0]
        elif len(values) == 2:
            block[:, 1:], block[:, :1] = by_state
        else:
            block[:, 1:] = by_state[0]
            np.subtract(1, block[:, 1], out=block[:, 0])
        return block

    def _log_graphs(self, new_groups: bool) -> Sequence[Variable]:
        """Return the graphs of the log probabilities."""
        if new_groups not in self._logs:
            kept = list(self.graph.model.free_RVs)
            if new_groups:  # their values are put in place of the picks, which must stay
                kept += self.graph.picks
            pair = log_pair(self.graph.parameters[0], kept)
            self._logs[new_groups] = pair if self.graph.binary else pair[:1]
        return self._logs[new_groups]


class QuantityPredictor:
    """Gives the parameters of a `likelihood`. `distribution` is that in the target's units."""

    def __init__(
        self,
        parameters: OutcomeParameters,
        inputs: InputEncoder,
        likelihood: OutcomeDistribution,
        distribution: Distribution,
    ) -> None:
        self.parameters, self.inputs = parameters, inputs
        self.likelihood, self.distribution = likelihood, distribution

    def __call__(self, table: xr.Dataset, layout: xr.DataArray) -> QuantityPredictive:
        cases = self.inputs.read(table)
        evaluate = self.parameters.of(cases, self.parameters.graph.parameters)
        return QuantityPredictive(
            layout=layout,
            distribution=self.distribution,
            parameters=lambda rows: self.likelihood.scalars(evaluate(rows)),
            unfamiliar=cases.unfamiliar,
        )
