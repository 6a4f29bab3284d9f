"""Building a `Task` from a fit and a table, or from outcomes and probabilities."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from .. import losses
from ..core.aliases import Indexes
from ..core.errors import listing, plain
from ..core.labels import label_array, match, positions
from ..core.partitions import Deferred
from ..core.probabilities import labelled_probabilities
from ..core.tables import Table, as_table
from ..decision.interventions import UNOBSERVED
from ..decision.loss_functions import Function, unwrapped
from ..decision.loss_tables import Loss
from ..decision.policy import Do, Policy
from ..decision.probabilities import as_predictive
from ..fit.fitted import Fit
from ..fit.training import target_values
from ..losses.inputs import case_dims, paired
from ..losses.of_probabilities import state_codes
from ..predictive import Predictive, QuantityPredictive, StatePredictive
from .moments import SamplingDesign
from .tasks import DensityTask, QuantityTask, StateTask, Task, loss_function_of, scoring_rule_of

type ScoredLoss = Loss | Function | str | None  # None is the log loss
type BaseRates = str | Mapping[Any, float] | None  # "uniform", or each state's probability
type Outcomes = ArrayLike | pd.Series | xr.DataArray


def scoring_policy(
    loss: ScoredLoss, data: Table | None, *, do: Do = None, **options: Any
) -> Policy:
    """Check the arguments of `Fit.decide` for scoring. Without a loss, it is the log loss."""
    if do is not None:
        raise ValueError(UNOBSERVED)
    loss = losses.log if loss is None else loss
    if isinstance(loss, str) or callable(loss):
        function, parameters = unwrapped(loss)
        given = [*parameters, *(x for x in ("actions", "bounds") if options.get(x) is not None)]
        if options.get("reject_unfamiliar"):
            given.append("reject_unfamiliar")
        if scoring_rule_of(Policy(function)) and given:
            raise ValueError(
                f"The {function.__name__} loss scores the whole distribution, so it takes no "
                f"{given[0]}=. Leave that out, or give a loss that prices actions."
            )
    return Policy.of(loss, data, **options)


def require_scorable(fit: object) -> Fit:
    """Return the argument, or raise unless it is a converged fit with cases to score."""
    if not isinstance(fit, Fit):
        raise ValueError(
            f"Expected a Fit, but got a {type(fit).__name__}. Get one from fit or Fit.from_pymc; "
            "to score probabilities from elsewhere, call evaluate(y, probabilities, loss)."
        )
    if not fit.checked().family.rows_are_cases:
        raise ValueError(
            "A coin is fitted to counts, so it has no cases to hold out. Score new tosses with "
            "losses.log(tosses, fit.predict().mean(('chain', 'draw'))) and empirical_risk."
        )
    return fit


def require_no_options(prior: BaseRates, reject_unfamiliar: bool) -> None:
    """Raise if probabilities from elsewhere come with an option that needs a fit."""
    if prior is not None or reject_unfamiliar:
        raise ValueError(
            "prior= and reject_unfamiliar= need a fit, which knows its training cases. "
            "Probabilities from elsewhere are scored as they are: leave these out."
        )


def fit_task(fit: Fit, data: Table, policy: Policy) -> Task:
    """Return the task of the rows whose outcome is known."""
    require_scorable(fit)
    _require_suitable_loss(fit, policy)
    table = as_table(data)
    if fit.kind == "states":
        outcome: NDArray[Any] = fit.training.outcome(table, allow_unlabelled=True)
        known = outcome >= 0
    else:
        outcome = np.zeros(table.sizes["obs"])
        if fit.kind == "quantity":
            outcome = target_values(table, fit.target, allow_missing=True)
        known = ~np.isnan(outcome)
    policy = policy_of_rows(policy, table["obs"], known)
    scored = table if known.all() else table.isel(obs=known)
    predictive = fit.scores(scored, prior=policy.prior)
    if isinstance(predictive, QuantityPredictive):
        targets = fit.training.targets()
        return QuantityTask(predictive, policy, outcome[known], known, training_targets=targets)
    assert isinstance(predictive, StatePredictive)
    kind = StateTask if predictive.kind == "states" else DensityTask
    weights = fit.training.weights_of(scored)
    return kind(predictive, policy, outcome[known], known, SamplingDesign(weights))


def probabilities_task(
    y: xr.DataArray, probabilities: Any, policy: Policy, table: xr.Dataset | None = None
) -> Task:
    """Return the task of what `paired_outcomes` gave. A loss function may read the `table`."""
    known = ~pd.isna(y.values)
    policy = policy_of_rows(policy, y, known)

    def of_rows(rows: Indexes) -> StatePredictive:
        some, columns = probabilities, table
        if len(rows) < len(known):
            some = some.given({}, rows) if isinstance(some, Predictive) else some[{"obs": rows}]
            columns = None if table is None else table.isel(obs=rows)
        predictive = as_predictive(some)
        return predictive if columns is None else replace(predictive, table=columns)

    places = np.flatnonzero(known)
    predictive = of_rows(places)
    outcome = state_codes(y.values[known], predictive.states)
    return StateTask(predictive, policy, outcome, known, select=lambda rows: of_rows(places[rows]))


def policy_of_rows(policy: Policy, cases: xr.DataArray, rows: NDArray[np.bool_]) -> Policy:
    """Keep the costs or bounds of some of the cases, in their order. They may lack the others."""
    rebuild, by_case = policy.split()
    if by_case is None or "obs" not in by_case.dims:
        return policy
    names = ("the bounds" if policy.costs is None else "the loss table", "the cases")
    if by_case.sizes["obs"] == rows.sum():
        return rebuild(match(by_case, cases[rows], names=names).compute())
    return rebuild(match(by_case, cases, names=names).isel(obs=rows).compute())


def paired_outcomes(
    y: Outcomes,
    probabilities: Any,
    known: Sequence[Hashable] = (),
    states: Sequence[Hashable] | None = None,
) -> tuple[xr.DataArray, xr.DataArray]:
    """Return outcomes and probabilities on the same labels of ``obs``.

    `known` lists the states that a fit or loss table names. If only one of two states has
    probabilities, the other is not added.
    """
    if probabilities is None or (states is None and is_unlabelled(probabilities)):
        raise ValueError(
            "Outcomes need probabilities that name their states: {state: probabilities}, where "
            "one of two states is enough, a data frame with a column for each, or a DataArray. "
            "For an array, evaluate and compare take states=, such as a classifier's classes_."
        )
    named = isinstance(probabilities, xr.DataArray) and "state" not in probabilities.coords
    array = labelled_probabilities(probabilities, known if named else None, states=states)
    if "action" in array.dims:
        raise ValueError(UNOBSERVED)
    y, array = paired(y, array)
    if y.ndim != 1 or not y.size or case_dims(array) not in ([], list(y.dims)):
        raise ValueError(
            f"Scoring needs an outcome and probabilities for each case, but y has the shape "
            f"{dict(y.sizes)} and the probabilities {dict(array.sizes)}."
        )
    (dim,) = y.dims
    array = array if dim in array.dims else array.expand_dims({dim: y.size})
    labelled = y if dim in y.indexes else array
    coords = {"obs": ("obs", labelled.indexes[dim])} if dim in labelled.indexes else {}
    y, array = (x.drop_vars([dim], errors="ignore").rename({dim: "obs"}) for x in (y, array))
    return y.assign_coords(coords), array.assign_coords(coords)


def scorable_pair(
    y: Outcomes, probabilities: Any, known: Sequence[Hashable], states: Sequence[Hashable] | None
) -> tuple[xr.DataArray, Any]:
    """Do `paired_outcomes` for every form that `decide` takes, and name a second state."""
    if isinstance(probabilities, Predictive | Deferred):
        predictive = as_predictive(probabilities)
        cases = predictive.layout.isel(dict.fromkeys(predictive.sample_dims, 0), drop=True)
        y = paired(cases.isel(state=0, drop=True), y)[1]
        return y.assign_coords(obs=cases["obs"]), predictive
    y, array = paired_outcomes(y, probabilities, known, states)
    if array.sizes["state"] > 1:
        return y, array
    lone = plain(array["state"].values[0])
    other = other_state(lone, [*known, *pd.unique(y.values)])
    if other is None:
        raise ValueError(
            f"The probabilities and the outcomes name only the state {lone!r}. Give the "
            "probabilities of both states, or a loss table, which names them."
        )
    return y, labelled_probabilities({lone: array.isel(state=0, drop=True)}, [lone, other])


def other_state(lone: Hashable, candidates: Sequence[Hashable]) -> Hashable:
    """Return the first label that is not the lone state, or None."""
    labels = label_array(x for x in candidates if not pd.isna(x))
    return next(map(plain, labels[positions(label_array([lone]), labels) < 0]), None)


def is_unlabelled(probabilities: object) -> bool:
    """Tell whether probabilities lack labels for their states, and so need `states=`."""
    if isinstance(probabilities, xr.DataArray):
        return "state" in probabilities.dims and "state" not in probabilities.indexes
    return isinstance(probabilities, np.ndarray | list | tuple)


def states_of(policy: Policy) -> list[Hashable]:
    """Return the states that a policy names."""
    return [] if policy.costs is None else policy.costs["state"].values.tolist()


def _require_suitable_loss(fit: Fit, policy: Policy) -> None:
    function = loss_function_of(policy)
    if fit.kind == "none" and (function is not losses.log or policy.prior is not None):
        raise ValueError(
            "A cluster fit has no target, so no true state to price a decision by. Leave out the "
            "loss and any prior, to score it by -log p(x)."
        )
    if function is None:
        return
    unlisted = function is losses.zero_one and policy.actions is None
    if fit.kind == "quantity" and (function is losses.brier or unlisted):
        usual = listing(["squared", "absolute", "pinball", "linex", "log"])
        raise ValueError(
            f"The loss {function.__name__} is for labels, but this fit predicts a quantity. Use "
            f"one of {usual}, or a function loss(y, action)."
        )
