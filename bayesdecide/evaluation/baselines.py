"""The baseline: the one action that would have been best for all the cases.

Both kinds add up across the parts of a table, and only then choose.
"""

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats, Indexes
from ..decision.estimates import estimate
from ..decision.function_pricing import AmountPricing
from ..decision.loss_functions import LossFunction
from ..decision.pricing import ListedPricing
from ..decision.quadrature.rules import DrawnOutcomes, Losses
from ..decision.search import ScalarSearch
from ..predictive import StatePredictive
from .moments import Design, Mean
from .tasks import DecisionTask, Task

_TOLERANCE = 1e-8
_QUANTILES = np.linspace(0, 1, 65)  # of the decisions; bounds by case can make many shallow dips


@dataclass(frozen=True)
class Constants:
    """What each of some actions costs, and what the decisions save against it."""

    actions: NDArray[Any]
    risk: Mean
    savings: Mean

    @classmethod
    def of(cls, actions: NDArray[Any], costs: Floats, paid: Floats, design: Design) -> Self:
        """Reduce (case, action) costs, given what was `paid` for each case."""
        with np.errstate(invalid="ignore"):
            saved = costs - paid[:, None]
        return cls(actions, design.mean(costs), design.mean(saved))

    def __add__(self, other: "Constants") -> "Constants":
        return Constants(self.actions, self.risk + other.risk, self.savings + other.savings)

    def figures(self) -> dict[str, Any]:
        """Return the result's variables for the cheapest action."""
        best = self.risk.value.argmin()
        return {
            "baseline_action": self.actions[best],
            "baseline_risk": self.risk.value[best],
            "savings": self.savings.value[best],
            "savings_se": self.savings.se[best],
        }


class _Part(NamedTuple):
    loss: LossFunction
    y: NDArray[Any]
    bounds: Floats  # (case, 2), or one row for all
    decided: Floats
    paid: Floats
    design: Design

    def costs(self, amount: float) -> Floats:
        """Return the (case, 1) costs of an amount, held within each case's bounds."""
        amounts = np.clip(amount, *self.bounds.T)[:, None]
        return self.loss(self.y[:, None], amounts, slice(0, len(self.y)))[..., 0]


@dataclass(frozen=True)
class Amounts:
    """Cases whose best common amount takes a search, so a few numbers of each are kept."""

    parts: tuple[_Part, ...]

    def __add__(self, other: "Amounts") -> "Amounts":
        return Amounts(self.parts + other.parts)

    def figures(self) -> dict[str, Any]:
        """Return the result's variables for the best amount, or none if no amount suits all."""
        try:
            best = self._search().minimum()
        except ValueError:
            return {}
        each = (Constants.of(best, x.costs(best[0]), x.paid, x.design) for x in self.parts)
        return reduce(add, each).figures()

    def _search(self) -> ScalarSearch:
        """Pose the mean cost as the problem of one case with a certain outcome."""
        only, rule = np.arange(1), DrawnOutcomes(np.zeros((1, 1))).rule(np.arange(1))

        def risk(amount: float) -> Floats:
            return reduce(add, (x.design.mean(x.costs(amount)) for x in self.parts)).value

        def objective(amounts: Floats, cases: Indexes) -> list[Losses]:
            risks = np.array([risk(amount) for amount in amounts.flat])
            return [Losses(rule.take(cases), risks.reshape(*amounts.shape, 1))]

        low, high = np.concatenate([x.bounds for x in self.parts]).T
        typical = np.quantile(np.concatenate([x.decided for x in self.parts]), _QUANTILES)
        limits, labels = (low.min(keepdims=True), high.max(keepdims=True)), xr.DataArray(0)
        return ScalarSearch(objective, *limits, typical[None], _TOLERANCE, labels, only)


def baseline_of(task: Task, scored: xr.Dataset) -> Constants | Amounts | None:
    """Return the baseline of scored cases, if their loss prices actions."""
    if task.rule or not isinstance(task, DecisionTask):
        return None
    pricing, paid = task.pricing, scored["loss"].values
    if isinstance(pricing, ListedPricing):
        return _constants(task, pricing.actions.values, np.argsort(pricing.precedence), paid)
    assert isinstance(pricing, AmountPricing)
    if (best := _best_in_training(task, pricing)) is not None:
        return _constants(task, best, best, paid)
    predictive, bounds = task.predictive, pricing.bounds(slice(0, pricing.count))[..., 0]
    y = predictive.states[task.outcome] if isinstance(predictive, StatePredictive) else task.outcome
    return Amounts((_Part(pricing.loss, y, bounds, scored["decision"].values, paid, task.design),))


def _best_in_training(task: Task, pricing: AmountPricing) -> Floats | None:
    """Return the best amount for the training targets, if the policy can price those."""
    bounds = task.policy.bounds
    if task.past is None or pricing.loss.columns or (bounds is not None and "obs" in bounds.dims):
        return None
    loss: Any = task.policy.loss
    limits = None if bounds is None else tuple(bounds.values)
    try:
        return estimate(task.past, loss, bounds=limits).values[None]
    except ValueError:  # the function holds a price for each of the scored cases
        return None


def _constants(
    task: DecisionTask, actions: NDArray[Any], choices: NDArray[Any], paid: Floats
) -> Constants:
    def part(rows: slice) -> Constants:
        costs = task.pricing.charge(rows, choices[None], task.outcome[rows])
        return Constants.of(actions, costs, paid[rows], task.design[rows])

    return reduce(add, map(part, task.charging_blocks()))
