"""What a curve is drawn from: each case's true state and probabilities, from a fit or as given."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, cast

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from .. import losses
from ..core.aliases import Floats
from ..core.errors import listing, plain
from ..core.labels import label_array, match, position
from ..core.layouts import precision_of
from ..core.probabilities import Probabilities
from ..core.samples import find_sample_dims
from ..core.tables import Table
from ..decision.loss_tables import Loss, checked_loss
from ..decision.policy import Policy
from ..decision.pricing import ListedPricing
from ..fit.fitted import Fit
from ..losses.inputs import refuse
from ..losses.of_probabilities import completed, state_codes
from .binning import Summands
from .framing import (
    BaseRates,
    Outcomes,
    fit_task,
    other_state,
    paired_outcomes,
    policy_of_rows,
    require_no_options,
    states_of,
)
from .loo import CrossValidation
from .moments import SamplingDesign
from .tasks import StateTask, at_mean_costs, bayes_choices
from .uncertainty import StratumSums


@dataclass(frozen=True)
class Predictions:
    """Cases whose state is known.

    Attributes
    ----------
    truth : array
        Positions among the states.
    probability : DataArray
        Over (obs, state), with the rounding error `precision` as they were given.
    named : label, optional
        The state whose probability was given alone, if one was.
    design : SamplingDesign
        How much each case counts.
    referred : array, optional
        The cases that are rejected as unfamiliar, whatever their probabilities.
    costs, chosen : optional
        The mean costs in the order of the cases and states, and each Bayes action's position.
    """

    truth: NDArray[np.intp]
    probability: xr.DataArray
    precision: float
    named: Hashable = None
    design: SamplingDesign = field(default_factory=SamplingDesign)
    referred: NDArray[np.bool_] | None = None
    costs: xr.DataArray | None = None
    chosen: NDArray[np.intp] | None = None

    @property
    def states(self) -> list[Hashable]:
        return self.probability["state"].values.tolist()

    @property
    def weight(self) -> float:
        """The sum of the weights."""
        return len(self.truth) if self.design.weights is None else self.design.weights.sum()

    def position(self, state: Hashable) -> int:
        """Find the state that a threshold applies to."""
        at = -1 if state is None else position(self.states, state)
        if at < 0:
            raise ValueError(
                f"state is {state!r}; say which of {listing(self.states)} the threshold applies to."
            )
        return at

    def familiar(self) -> Self:
        """Leave out the cases that are referred, and any costs."""
        if self.referred is None:
            return self
        kept = ~self.referred
        if not kept.any():
            raise ValueError("Every case is unfamiliar, so rejecting those leaves none to draw.")
        cases = self.truth[kept], self.probability[kept]
        return type(self)(*cases, self.precision, self.named, self.design[kept])

    def sums(
        self, add_up: Callable[[Floats, Summands], Floats], keys: Floats, columns: Summands
    ) -> list[StratumSums]:
        """Call ``add_up(keys, columns)`` in each stratum under each power of the weights.

        A column of None is one of ones.
        """
        strata = []
        for stratum, rows, count, weights in self.design.parts(len(keys)):
            if weights is None:
                return [StratumSums(stratum, count, [count] * 3, [add_up(keys, columns)] * 3)]
            own = [1 if x is None else x[rows] for x in columns]
            values = np.split(add_up(keys[rows], [x * w for w in weights for x in own]), 3)
            strata.append(StratumSums(stratum, count, [w.sum() for w in weights], values))
        return strata


type Source = Fit | Outcomes | Predictions  # the first argument of a curve


def predictions(
    fit: Source,
    data: Table | Probabilities | None,
    prior: BaseRates,
    reject_unfamiliar: bool,
    loss: Loss | None = None,
) -> Predictions:
    """Read a fit and held-out cases, a fit and None for leave-one-out, or y and probabilities."""
    if isinstance(fit, Predictions):  # read once for several curves
        return fit
    if not isinstance(fit, Fit):
        require_no_options(prior, reject_unfamiliar)
        cases = fit.to_dataset(name="y") if isinstance(fit, xr.DataArray) else None
        policy = None if loss is None else Policy.of(checked_loss(loss), cases)
        return _of_probabilities(fit, cast("Probabilities", data), policy)
    if fit.kind != "states":
        raise ValueError("This curve needs a classifier: a fit with a target that holds labels.")
    data = cast("Table | None", data)  # beside a fit it is the cases
    if loss is None:
        return _of_fit(
            fit, data, Policy(losses.log, prior=prior, reject_unfamiliar=reject_unfamiliar)
        )
    policy = fit.policy(data, checked_loss(loss), prior=prior, reject_unfamiliar=reject_unfamiliar)
    return _of_fit(fit, data, policy)


def _of_fit(fit: Fit, data: Table | None, policy: Policy) -> Predictions:
    if data is None:
        validation = CrossValidation.of(fit, policy)
        task = validation.task
        _, forecast = validation.forecast(folds=None, refit=True)
    else:
        task = fit_task(fit, data, policy)
        forecast = task.forecast()
    assert isinstance(task, StateTask)
    coords = {dim: task.predictive.layout[dim].variable for dim in ("obs", "state")}
    probability = xr.DataArray(forecast["probability"], coords, ("obs", "state"))
    referred = forecast.get("unfamiliar") if policy.reject_unfamiliar else None
    precision = task.predictive.precision
    given = Predictions(task.outcome, probability, precision, None, task.design, referred)
    if policy.costs is None:
        return given
    assert isinstance(task.pricing, ListedPricing)
    chosen = task.pricing.precedence[forecast["choice"]]
    return replace(given, costs=_mean_costs(task.policy, probability), chosen=chosen)


def _of_probabilities(
    y: Outcomes, probabilities: Probabilities, policy: Policy | None
) -> Predictions:
    known = states_of(policy) if policy else []
    y, array = paired_outcomes(y, probabilities, known)
    precision = precision_of(array)
    if dims := find_sample_dims(array):
        array = array.mean(dims, skipna=False, dtype=float)
    cases, states = y["obs"].values, array["state"].values
    refuse(
        pd.isna(y.values),
        cases,
        "y has a missing value",
        "Drop the cases whose outcome is unknown.",
    )
    truth = state_codes(y.values, states)
    values = completed(array.transpose(..., "state").values, cases)
    named = plain(states[0]) if len(states) == 1 else None
    if named is not None:
        candidates: Sequence[Hashable] = [y.values[truth.argmax()], *known, "other", "another"]
        states = label_array([named, other_state(named, candidates)])
    coords = {"obs": y["obs"].variable} if "obs" in y.indexes else {}
    probability = xr.DataArray(values, coords | {"state": states}, ("obs", "state"))
    given = Predictions(truth, probability, precision, named)
    if policy is None:
        return given
    policy = at_mean_costs(policy_of_rows(policy, y, np.ones(y.size, dtype=bool)))
    chosen = bayes_choices(probability, policy, precision)
    return replace(given, costs=_mean_costs(policy, probability), chosen=chosen)


def _mean_costs(policy: Policy, probability: xr.DataArray) -> xr.DataArray:
    costs = at_mean_costs(policy).costs
    assert costs is not None
    return match(costs, probability, names=("the loss table", "the probabilities"))
