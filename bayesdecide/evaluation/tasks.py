"""A scoring task: a predictive distribution, the known outcomes of its cases, and a policy.

A task reads the draws in blocks, reduces them to a forecast under any weights on the draws, and
scores forecasts. Held-out, leave-one-out and K-fold evaluation differ only in those weights and in
whose predictive is read.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from .. import losses
from ..core.aliases import Floats, Indexes
from ..core.blocks import BLOCK_VALUES, map_blocks, row_blocks
from ..core.labels import match, positions
from ..core.layouts import empty_layout
from ..core.samples import find_sample_dims
from ..decision.function_pricing import AmountPricing, QuantityPricing
from ..decision.loss_functions import Function, unwrapped
from ..decision.loss_tables import abstaining, zero_one_table
from ..decision.mean_risks import bayes_actions
from ..decision.pairing import price
from ..decision.policy import Policy
from ..decision.pricing import ListedPricing, Pricing
from ..decision.quadrature.quantities import mean_draws
from ..decision.quadrature.rules import average
from ..decision.state_pricing import StatePricing
from ..losses.of_probabilities import brier_scores, require_valid
from ..predictive import Predictive, QuantityPredictive, StatePredictive
from .moments import SamplingDesign
from .uncertainty import CellCosts

type Forecast = dict[str, NDArray[Any]]  # a row for each case

NO_CASES = (
    "There is no case to score: no row has a value in the target, or all that do have the weight "
    "0. Give known outcomes."
)

_SCORING_RULES: dict[Function, str] = {losses.log: "log_loss", losses.brier: "brier"}
_SMALLEST = 1e-290  # below this a probability may have been rounded or capped


def loss_function_of(policy: Policy) -> Function | None:
    """Return the function behind a policy's loss, or None for a table."""
    return None if isinstance(policy.loss, xr.DataArray) else unwrapped(policy.loss)[0]


def scoring_rule_of(policy: Policy) -> str | None:
    """Return "log_loss" or "brier" if the policy's loss is that scoring rule, or else None."""
    function = loss_function_of(policy)
    return next((name for rule, name in _SCORING_RULES.items() if function is rule), None)


def at_mean_costs(policy: Policy) -> Policy:
    """Average any draws of the costs."""
    if policy.costs is None:
        return policy
    dims = find_sample_dims(policy.costs)
    if not dims:
        return policy
    return replace(policy, loss=policy.costs.mean(dims, skipna=False))


def bayes_choices(probability: xr.DataArray, policy: Policy, precision: float) -> NDArray[np.intp]:
    """Return the position of each case's Bayes action, from checked (obs, state) probabilities."""
    values = probability.values
    predictive = StatePredictive(
        layout=probability,
        sample_dims=[],
        probabilities=lambda rows: np.array(values[rows, :, None], order="C"),
        precision=precision,
    )
    pricing = cast(ListedPricing, price(predictive, policy))
    return pricing.precedence[np.concatenate([*map_blocks(pricing.choose, pricing.blocks())])]


def likeliest(probability: Floats, precision: float) -> Indexes:
    """Return the position of each case's likeliest state: its Bayes action under 0-1 loss."""
    cases, states = probability.shape
    costs = 1 - np.eye(states)[None]

    def choose(rows: slice) -> Indexes:
        return bayes_actions(rows.stop - rows.start, probability[rows], costs, precision).best

    return np.concatenate([*map_blocks(choose, row_blocks(cases, BLOCK_VALUES // states**2))])


def log_loss(logs: Floats, weights: Floats | None) -> Floats:
    """Return minus the log of the mean likelihood, from (case, draw) log likelihoods."""
    peak = logs.max(axis=1)
    peak[np.isinf(peak)] = 0
    ratios = logs - peak[:, None]
    with np.errstate(divide="ignore"):
        return 0 - peak - np.log(average(np.exp(ratios, out=ratios), weights))  # 0 - x avoids -0.0


def _score_cells(rule: str, probability: Floats) -> CellCosts:
    """Return the score of a case of each state, as the model expects such a case to be."""
    if rule == "log_loss":
        scores = -np.log(np.maximum(probability, _SMALLEST))
    else:
        squares = np.einsum("ij,ij->i", probability, probability)[:, None]
        scores = (squares - 2 * probability + 1) / (2 if probability.shape[1] == 2 else 1)
    sums = [
        np.einsum("ij->j", probability),
        np.einsum("ij,ij->j", probability, scores),
        np.einsum("ij,ij,ij->j", probability, scores, scores),
    ]
    return CellCosts(np.array(sums)[:, None])


def concatenate_forecasts(parts: list[Forecast]) -> Forecast:
    """Put the forecasts of successive cases end to end."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@dataclass(frozen=True)
class CaseBlock:
    """A block of cases, with their predictions under each posterior draw.

    `log_joint` gives the (case, draw) log likelihood of all that the model learned from the case.
    `forecast` takes (case, draw) weights, or None for equal ones, and includes ``log_loss``.
    """

    log_joint: Callable[[], Floats]
    forecast: Callable[[Floats | None], Forecast]


@dataclass(frozen=True)
class Task(ABC):
    """The cases to score.

    Attributes
    ----------
    predictive, policy
    outcome : array
        Numeric outcomes, or positions among the states.
    known : array
        Which rows of the user's table these are: those that have an outcome.
    design : SamplingDesign
        How much each case counts in a mean and in its error.
    training_targets : array, optional
        The outcomes of training, if they are numeric.
    select : callable, optional
        Gives the predictive of some of the cases, if it cannot predict them again itself.
    """

    predictive: Predictive
    policy: Policy
    outcome: NDArray[Any]
    known: NDArray[np.bool_]
    design: SamplingDesign = field(default_factory=SamplingDesign)
    training_targets: Floats | None = None
    select: Callable[[NDArray[np.bool_]], Predictive] | None = None

    @property
    def scoring_rule(self) -> str | None:
        return scoring_rule_of(self.policy)

    def blocks(self) -> list[slice]:
        """Split the cases, so that a block's draws take little memory."""
        return self.predictive.blocks()

    def forecast(self) -> Forecast:
        """Forecast every case from the draws as they are."""
        if not (blocks := self.blocks()):
            raise ValueError(NO_CASES)
        work = map_blocks(lambda rows: self.block(rows).forecast(None), blocks, label="Evaluating")
        return concatenate_forecasts(list(work))

    def strata(self) -> Indexes:
        """Return the groups of cases that every fold should hold in the same shares."""
        return np.zeros(len(self.outcome), dtype=int)

    def cost_draws(self, scored: xr.Dataset) -> Floats | None:
        """Return the weighted total cost under each draw of the costs, if they are uncertain."""
        return None

    def confusion(self, scored: xr.Dataset) -> xr.DataArray | None:
        """Count the cases over (action, state), if both are listed."""
        return None

    def cells(self, scored: xr.Dataset) -> CellCosts | None:
        """Return what the cases could have cost, if their outcomes can be listed."""
        return None

    def _on_cases(self, columns: Forecast, **labels: ArrayLike) -> xr.Dataset:
        """Label columns over obs, or over (obs, state)."""
        variables = {name: (("obs", "state")[: x.ndim], x) for name, x in columns.items()}
        return xr.Dataset(variables, {"obs": self.predictive.layout["obs"].variable, **labels})

    @abstractmethod
    def block(self, rows: slice) -> CaseBlock:
        """Read some of the cases."""

    @abstractmethod
    def score(self, forecast: Forecast) -> xr.Dataset:
        """Return each case's ``loss``, ``log_loss`` and whatever else its kind of outcome has."""


@dataclass(frozen=True)
class DensityTask(Task):
    """Cases with no outcome, scored by -log p(x)."""

    def block(self, rows: slice) -> CaseBlock:
        logs = self.predictive.log_density(rows, self.outcome[rows])
        return CaseBlock(lambda: logs, lambda weights: {"log_loss": log_loss(logs, weights)})

    def score(self, forecast: Forecast) -> xr.Dataset:
        return self._on_cases(dict.fromkeys(["loss", "log_loss"], forecast["log_loss"]))


@dataclass(frozen=True)
class DecisionTask(Task):
    """Cases that are decided. Their forecast holds each ``choice`` as `Pricing.choose` gives it."""

    @cached_property
    def pricing(self) -> Pricing:
        """Draws of costs pair with the posterior's if their dims agree, or else are averaged."""
        policy = Policy.of(self._default_loss()) if self.scoring_rule else self.policy
        if (costs := policy.costs) is not None:
            sizes = self.predictive.sample_sizes
            if any(costs.sizes[dim] != sizes.get(dim) for dim in find_sample_dims(costs)):
                policy = at_mean_costs(policy)
        return price(self.predictive, policy)

    def blocks(self) -> list[slice]:
        return self.pricing.blocks()

    def charging_blocks(self) -> list[slice]:
        """Split the cases for `Pricing.charge`, which reads no draws but those of the costs."""
        pricing, costs = self.pricing, self.policy.costs
        width = pricing.actions.size if isinstance(pricing, ListedPricing) else 1
        if isinstance(pricing, StatePricing):
            by_case = costs is not None and "obs" in costs.dims
            width *= len(pricing.states) * (pricing.cost_draws if by_case else 1)
        return row_blocks(pricing.count, BLOCK_VALUES // width)

    def _decided(self, columns: Forecast, choice: NDArray[Any], **labels: ArrayLike) -> xr.Dataset:
        """Add the decisions and what they cost to some columns, and label them all."""
        pricing, columns = self.pricing, columns | {"decision": choice}
        if isinstance(pricing, ListedPricing):
            labels["action"] = pricing.actions.values
            columns["decision"] = pricing.ordered.take(choice)
            abstains = pricing.precedence == abstaining(pricing.actions)
            columns["reject_rate"] = abstains.astype(float).take(choice)
        if self.scoring_rule:
            return self._on_cases(columns | {"loss": columns[self.scoring_rule]}, **labels)
        costs = [
            pricing.charge(rows, choice[rows, None], self.outcome[rows])[:, 0]
            for rows in self.charging_blocks()
        ]
        return self._on_cases(columns | {"loss": np.concatenate(costs)}, **labels)

    @abstractmethod
    def _default_loss(self) -> xr.DataArray | str:
        """Return the loss to decide by if the policy's is a scoring rule, which picks no action."""


@dataclass(frozen=True)
class StateTask(DecisionTask):
    """An outcome that is one of some states."""

    predictive: StatePredictive

    def strata(self) -> Indexes:
        return self.outcome

    def block(self, rows: slice) -> CaseBlock:
        pricing = cast(StatePricing | AmountPricing, self.pricing.block(rows))
        predictive = cast(StatePredictive, pricing.predictive)
        probabilities, outcome = predictive.probabilities(rows), self.outcome[rows]
        observed = np.arange(len(outcome)), outcome

        def log_likelihood() -> Floats:
            # The exact logarithms cost far more, so they are kept for where they matter.
            likelihood = probabilities[observed]
            if likelihood.min() > _SMALLEST:
                return np.log(likelihood, out=likelihood)
            return predictive.log_density(rows, outcome)

        def forecast(weights: Floats | None) -> Forecast:
            choice: NDArray[Any]
            if isinstance(pricing, StatePricing):
                choice, mean = pricing.forecast(rows, weights)
            else:
                choice, mean = pricing.choose(rows, weights), average(probabilities, weights)
            found: Forecast = {"probability": mean, "choice": choice}
            if pricing.unfamiliar is not None:
                found["unfamiliar"] = pricing.unfamiliar[rows]
            probs = mean[observed]
            if probs.min() > _SMALLEST:
                return found | {"log_loss": 0 - np.log(probs)}
            return found | {"log_loss": log_loss(log_likelihood(), weights)}

        if evidence := predictive.log_evidence:
            return CaseBlock(lambda: log_likelihood() + evidence(rows), forecast)
        return CaseBlock(log_likelihood, forecast)

    def score(self, forecast: Forecast) -> xr.Dataset:
        states, probability = self.predictive.states, forecast["probability"]
        require_valid(probability, self.predictive.layout["obs"])
        wrong = likeliest(probability, self.predictive.precision) != self.outcome
        columns = {
            "log_loss": forecast["log_loss"],
            "outcome": states.take(self.outcome),
            "probability": probability,
            "error": wrong.astype(float),
            "brier": brier_scores(self.outcome, probability),
            "choice": forecast["choice"],
        }
        return self._decided(columns, forecast["choice"], state=states)

    def confusion(self, scored: xr.Dataset) -> xr.DataArray | None:
        pricing = self.pricing
        if not isinstance(pricing, ListedPricing):
            return None
        labels = {dim: scored[dim].values for dim in ("action", "state")}
        actions, states = map(len, labels.values())
        cells = pricing.precedence[scored["choice"].values] * states + self.outcome
        return xr.DataArray(
            np.bincount(cells, minlength=actions * states).reshape(actions, -1), labels
        )

    def cells(self, scored: xr.Dataset) -> CellCosts:
        if self.scoring_rule:
            return _score_cells(self.scoring_rule, scored["probability"].values)
        pricing, choice, costs = self.pricing, scored["choice"].values, self.policy.costs
        if not isinstance(pricing, StatePricing):
            return CellCosts.of(self.costs_by_state(choice), np.zeros(len(choice), np.intp), 1)
        if costs is None or "obs" in costs.dims:
            return CellCosts.of(self.costs_by_state(choice), choice, pricing.actions.size)
        taken = np.bincount(choice, minlength=pricing.actions.size)
        return CellCosts.weighted(pricing.costs(slice(0, 1))[0].mean(axis=-1), taken[:, None])

    def costs_by_state(self, choice: NDArray[Any]) -> Floats:
        """Return what each case's choice would cost in each state."""

        def block(rows: slice) -> Floats:
            pricing, taken = self.pricing, choice[rows]
            if isinstance(pricing, AmountPricing):
                return pricing.loss(self.predictive.states[None], taken[:, None], rows)[:, 0]
            costs = cast(StatePricing, pricing).costs(rows)
            flat = costs.reshape(-1, *costs.shape[2:])
            chosen = flat.take(np.arange(len(costs)) * costs.shape[1] + taken, axis=0)
            return chosen[..., 0] if chosen.shape[-1] == 1 else chosen.mean(axis=-1)

        return np.concatenate([block(rows) for rows in self.charging_blocks()])

    def cost_draws(self, scored: xr.Dataset) -> Floats | None:
        costs = self.policy.costs
        if costs is None or not find_sample_dims(costs):
            return None
        states = empty_layout({"state": costs.sizes["state"]}, {"state": self.predictive.states})
        costs = match(costs, states, names=("the loss table", "the probabilities"))
        chosen = positions(costs["action"].values, scored["decision"].values)
        weights = np.ones(len(chosen)) if self.design.weights is None else self.design.weights
        if "obs" in costs.dims:
            picks = {"action": chosen, "state": self.outcome, "obs": np.arange(len(chosen))}
        else:
            cells, places = np.unique([chosen, self.outcome], axis=1, return_inverse=True)
            picks, weights = {"action": cells[0], "state": cells[1]}, np.bincount(places, weights)
        cell = {dim: xr.Variable("cell", at[weights > 0]) for dim, at in picks.items()}
        return costs.isel(cell).transpose(..., "cell").values @ weights[weights > 0]

    def _default_loss(self) -> xr.DataArray:
        return zero_one_table(self.predictive.states)


@dataclass(frozen=True)
class QuantityTask(DecisionTask):
    """An outcome that is a number."""

    predictive: QuantityPredictive

    def __post_init__(self) -> None:
        if not self.scoring_rule and self.predictive.censored():
            raise ValueError(
                "Some outcomes are censored, so what an action cost in those cases is not known. "
                "Score the whole distribution, with loss=bd.losses.log."
            )

    def blocks(self) -> list[slice]:
        return self.predictive.blocks() if self._takes_mean else self.pricing.blocks()

    def block(self, rows: slice) -> CaseBlock:
        pricing = cast(QuantityPricing | AmountPricing, self.pricing.block(rows))
        predictive = cast(QuantityPredictive, pricing.predictive)
        logs = predictive.log_density(rows, self.outcome[rows])
        means = mean_draws(predictive, rows)

        def forecast(weights: Floats | None) -> Forecast:
            mean = average(means, weights)
            choice = mean if self._takes_mean else pricing.choose(rows, weights)
            return {"mean": mean, "choice": choice, "log_loss": log_loss(logs, weights)}

        return CaseBlock(lambda: logs, forecast)

    def score(self, forecast: Forecast) -> xr.Dataset:
        mse = np.square(self.outcome - forecast["mean"])
        columns = {"log_loss": forecast["log_loss"], "mse": mse, "outcome": self.outcome}
        if self.predictive.censored():
            del columns["mse"]
        scored = self._decided(columns, forecast["choice"])
        return scored.assign(prediction=scored["decision"]) if self._predicts else scored

    @property
    def _predicts(self) -> bool:
        """Whether the action is a prediction of the outcome."""
        return self.policy.actions is None and self.policy.bounds is None

    @cached_property
    def _takes_mean(self) -> bool:
        """Whether the decision is the predictive mean, which needs no quadrature."""
        return self._predicts and (
            bool(self.scoring_rule) or loss_function_of(self.policy) is losses.squared
        )

    def _default_loss(self) -> str:
        return "squared"
