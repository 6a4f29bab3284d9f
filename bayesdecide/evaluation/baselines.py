"""The baseline: the one action that would have been best for all the cases.

Baselines of the parts of a table add up, and the best action is chosen from the sum.
"""

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from ..core.aliases import Floats, Indexes
from ..decision.estimates import estimate
from ..decision.function_pricing import AmountPricing
from ..decision.loss_functions import LossFunction
from ..decision.pricing import ListedPricing
from ..decision.quadrature.rules import DrawnOutcomes, Losses
from ..decision.risk_kernel import first_least
from ..decision.search import ScalarSearch
from ..predictive import StatePredictive
from .moments import Mean, SamplingDesign
from .tasks import DecisionTask, Task

_TOLERANCE = 1e-8
_ROUNDING = 1e-12  # of a mean, as a share of its size and its standard error
_QUANTILES = np.linspace(0, 1, 65)  # of the decisions; bounds by case can make many shallow dips


@dataclass(frozen=True)
class ListedBaseline:
    """The mean cost of always taking each listed action, and what the decisions save against it."""

    actions: NDArray[np.generic]
    risk: Mean
    savings: Mean

    @classmethod
    def of(
        cls, actions: NDArray[np.generic], costs: Floats, realised: Floats, design: SamplingDesign
    ) -> Self:
        """Reduce (case, action) costs, given the `realised` cost of each case's decision."""
        with np.errstate(invalid="ignore"):
            saved = costs - realised[:, None]
        return cls(actions, design.mean(costs), design.mean(saved))

    def __add__(self, other: "ListedBaseline") -> "ListedBaseline":
        return ListedBaseline(self.actions, self.risk + other.risk, self.savings + other.savings)

    def variables(self) -> dict[str, ArrayLike]:
        """Return the result's variables for the cheapest action; on a tie, the first listed."""
        sizes = np.nan_to_num([abs(self.risk.value), self.risk.se], posinf=0).sum(axis=0)
        best = first_least(self.risk.value, _ROUNDING * sizes, -1)
        return {
            "baseline_action": self.actions[best],
            "baseline_risk": self.risk.value[best],
            "savings": self.savings.value[best],
            "savings_se": self.savings.se[best],
        }


class _Part(NamedTuple):
    loss: LossFunction
    y: NDArray[np.generic]
    bounds: Floats  # (case, 2), or one row for all
    decided: Floats
    realised: Floats
    design: SamplingDesign

    def costs(self, amount: float) -> Floats:
        """Return the (case, 1) costs of an amount, held within each case's bounds."""
        amounts = np.clip(amount, *self.bounds.T)[:, None]
        return self.loss(self.y[:, None], amounts, slice(0, len(self.y)))[..., 0]


@dataclass(frozen=True)
class AmountBaseline:
    """The best constant amount. Finding it takes a search, so a few numbers are kept by case."""

    parts: tuple[_Part, ...]

    def __add__(self, other: "AmountBaseline") -> "AmountBaseline":
        return AmountBaseline(self.parts + other.parts)

    def variables(self) -> dict[str, ArrayLike]:
        """Return the result's variables for the best amount, or none if no amount suits all."""
        try:
            best = self._search().minimum()
        except ValueError:
            return {}
        each = (ListedBaseline.of(best, x.costs(best[0]), x.realised, x.design) for x in self.parts)
        return reduce(add, each).variables()

    def _search(self) -> ScalarSearch:
        """Reuse the search for a Bayes amount, with one case whose loss is the mean cost of all."""
        only = np.arange(1)
        rule = DrawnOutcomes(np.zeros((1, 1))).rule(only)

        def risk(amount: float) -> Floats:
            return reduce(add, (x.design.mean(x.costs(amount)) for x in self.parts)).value

        def objective(amounts: Floats, cases: Indexes) -> list[Losses]:
            risks = np.array([risk(amount) for amount in amounts.flat])
            return [Losses(rule.take(cases), risks.reshape(*amounts.shape, 1))]

        low, high = np.concatenate([x.bounds for x in self.parts]).T
        typical = np.quantile(np.concatenate([x.decided for x in self.parts]), _QUANTILES)
        limits, labels = (low.min(keepdims=True), high.max(keepdims=True)), xr.DataArray(0)
        return ScalarSearch(objective, *limits, typical[None], _TOLERANCE, labels, only)


def baseline_of(task: Task, scored: xr.Dataset) -> ListedBaseline | AmountBaseline | None:
    """Return the baseline of scored cases, if their loss prices actions."""
    if task.scoring_rule or not isinstance(task, DecisionTask):
        return None
    pricing, realised = task.pricing, scored["loss"].values
    if isinstance(pricing, ListedPricing):
        return _listed_baseline(
            task, pricing.actions.values, np.argsort(pricing.precedence), realised
        )
    assert isinstance(pricing, AmountPricing)
    best = _best_in_training(task, pricing)
    if best is not None:
        return _listed_baseline(task, best, best, realised)
    predictive, bounds = task.predictive, pricing.bounds(slice(0, pricing.count))[..., 0]
    y = predictive.states[task.outcome] if isinstance(predictive, StatePredictive) else task.outcome
    return AmountBaseline(
        (_Part(pricing.loss, y, bounds, scored["decision"].values, realised, task.design),)
    )


def _best_in_training(task: Task, pricing: AmountPricing) -> Floats | None:
    """Return the best amount for the training targets, if the policy can price those."""
    bounds = task.policy.bounds
    if (
        task.training_targets is None
        or pricing.loss.columns
        or (bounds is not None and "obs" in bounds.dims)
    ):
        return None
    loss: Any = task.policy.loss
    limits = None if bounds is None else tuple(bounds.values)
    try:
        return estimate(task.training_targets, loss, bounds=limits).values[None]
    except ValueError:  # the function holds a price for each of the scored cases
        return None


def _listed_baseline(
    task: DecisionTask, actions: NDArray[np.generic], choices: Floats | Indexes, realised: Floats
) -> ListedBaseline:
    def part(rows: slice) -> ListedBaseline:
        costs = task.pricing.charge(rows, choices[None], task.outcome[rows])
        return ListedBaseline.of(actions, costs, realised[rows], task.design[rows])

    return reduce(add, map(part, task.charging_blocks()))
