"""Listed actions, priced by their cost in each state."""

from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats, Indexes
from ..core.blocks import BLOCK_VALUES, row_blocks
from ..core.layouts import Reader
from ..kernels.intervals import Interval
from ..predictive import StatePredictive
from .pricing import ListedPricing, ResultColumns, RiskArrays
from .quadrature.rules import average
from .risk_kernel import expected_costs
from .simulation_kernel import add_cases
from .two_states import MOST_ACTIONS, summarise_two_states


@dataclass(frozen=True, kw_only=True)
class StatePricing(ListedPricing):
    """`costs` reads (case, action, state, draw) blocks, with states in the predictive's order."""

    predictive: StatePredictive
    costs: Reader
    cost_draws: int = 1

    @property
    def states(self) -> NDArray[Any]:
        return self.predictive.states

    def blocks(self) -> list[slice]:
        states, actions = len(self.states), len(self.precedence)
        draws = (states if self._has_linear_risks else max(states, actions)) * self.draws
        return row_blocks(
            self.count, BLOCK_VALUES // max(actions * states * self.cost_draws, draws)
        )

    def block(self, rows: slice) -> Self:
        probabilities, costs = self.predictive.probabilities(rows), self.costs(rows)
        predictive = _fast_replace(self.predictive, probabilities=lambda _: probabilities)
        return _fast_replace(self, predictive=predictive, costs=lambda _: costs)

    def read(self, rows: slice) -> tuple[Floats, Floats]:
        probabilities = self.predictive.probabilities(rows)
        if probabilities.shape[-1] != self.draws:
            probabilities = np.repeat(probabilities, self.draws, axis=-1)
        return probabilities, self.costs(rows)

    def risks(self, rows: slice) -> Floats:
        risks = np.empty((rows.stop - rows.start, len(self.precedence), self.draws))
        expected_costs(*self.read(rows), risks)
        return risks

    def choose(self, rows: slice, weights: Floats | None = None) -> NDArray[np.int64]:
        return self.forecast(rows, weights)[0]

    def forecast(self, rows: slice, weights: Floats | None) -> tuple[NDArray[np.int64], Floats]:
        """Return what `choose` does, and the (case, state) mean probabilities behind it."""
        mean, costs = self.means(rows, weights)
        return self._choose_from_means(rows, mean, costs), mean

    def means(self, rows: slice, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """Average `read` over the draws, in such a way that the product is still the risk."""
        probabilities, costs = self.read(rows)
        mean = probabilities[..., 0] if self.draws == 1 else average(probabilities, weights)
        if costs.shape[-1] == 1:
            return mean, costs[..., 0]
        # Costs may move with the probabilities, so take the mean cost given each state.
        chances = probabilities[:, None]
        with np.errstate(invalid="ignore"):
            given = average(chances * np.where(chances > 0, costs, 0), weights) / mean[:, None]
        return mean, np.where(mean[:, None] > 0, given, 0)

    def charge(self, rows: slice, choices: Indexes, outcome: Indexes) -> Floats:
        costs = self.costs(rows).mean(axis=-1)
        cases, actions, states = costs.shape
        # Flat positions, built with the cases last, are far quicker than an index on each axis.
        starts = np.arange(cases) * (actions * states) + outcome
        return costs.take(choices.T * states + starts).T

    def simulate(
        self, rows: slice, choices: Indexes, seed: int, first_row: int
    ) -> tuple[Floats, Floats]:
        """A negative choice adds nothing."""
        simulated, expected = np.zeros((2, choices.shape[1], self.draws))
        start = first_row + rows.start
        forbidden = add_cases(*self.read(rows), choices, seed, start, simulated, expected)
        self.require_allowed(np.arange(len(choices)) == forbidden, rows.start)
        return simulated, expected

    @property
    def _has_linear_risks(self) -> bool:
        """Whether the table's shape suits `summarise_two_states`, which stores no risk draws."""
        return len(self.states) == 2 and len(self.precedence) <= MOST_ACTIONS

    def _summarise(self, rows: slice, interval: Interval, summary: RiskArrays) -> Floats:
        probabilities, costs = self.read(rows)
        lines = (
            self._has_linear_risks and costs.shape[-1] == 1 < self.draws and interval.kind == "eti"
        )
        if not lines or len(probabilities) != len(summary.risk) or not np.isfinite(costs).all():
            return self._summarise_draws(probabilities, costs, interval, summary)
        risk_ci, tail = np.empty((*summary.risk.shape, 2)), (1 - interval.prob) / 2
        summarise_two_states(probabilities, costs, self.precision, tail, risk_ci, *summary)
        return risk_ci

    def _columns(self, summary: RiskArrays, risk_ci: Floats, regret: Floats) -> ResultColumns:
        return super()._columns(summary, risk_ci, regret) | {
            "probability": (summary.probability, "state"),
            "error": (1 - reduce(np.maximum, summary.probability.T),),
        }

    @property
    def _labels(self) -> dict[str, object]:
        return super()._labels | {"state": ("state", self.states)}


def _fast_replace[T](original: T, **fields: object) -> T:
    """Do a much faster `dataclasses.replace`, which also keeps cached properties."""
    changed = object.__new__(type(original))
    vars(changed).update(vars(original), **fields)
    return changed
