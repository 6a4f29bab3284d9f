"""Matching a predictive with a policy, by label. `price` picks the right kind of `Pricing`."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.arrays import stack_cells
from ..core.errors import listing
from ..core.labels import REJECT, match, position, positions
from ..core.layouts import Reader, block_reader, coords_within, empty_layout, precision_of
from ..core.probabilities import Probabilities
from ..core.samples import SampleDims, find_sample_dims
from ..predictive import Predictive, StatePredictive
from .chains import require_mixed
from .function_pricing import AmountPricing, QuantityPricing
from .interventions import InterventionPricing
from .loss_functions import LossFunction
from .loss_tables import (
    Loss,
    checked_loss,
    is_undeclared,
    require_abstaining,
    tie_order,
    with_abstaining,
)
from .policy import Policy
from .pricing import Pricing
from .probabilities import as_predictive, as_predictives
from .state_pricing import StatePricing


def price(
    probabilities: Probabilities,
    policy: Policy,
    states: Sequence[Hashable] | None = None,
    sample_dims: SampleDims = None,
) -> Pricing:
    """Check and pair what `decide` takes: a predictive, or probabilities in any form."""
    if policy.costs is not None:
        policy = replace(policy, loss=checked_loss(policy.costs))
    given = as_predictives(probabilities, policy.costs, states=states, sample_dims=sample_dims)
    if isinstance(given, Predictive):
        if policy.do is None:
            return _price_predictive(given, policy, sample_dims)
        if given.table is None or given.inputs is None:
            raise ValueError(
                "do= sets a model's inputs, so it needs a fit: call fit.decide(data, ...). For "
                "probabilities from elsewhere, give those under each action a dim 'action'."
            )
        policy.require_inputs(given.inputs)
        if policy.actions is None:
            return _price_predictive(given, policy, sample_dims)
        return _price_interventions(_predict_each_action(given, policy), policy, sample_dims)
    if policy.do is not None or policy.bounds is not None:
        raise ValueError("Probabilities with a dim 'action' take neither do= nor bounds=.")
    if policy.actions is None:
        policy = replace(policy, actions=given[0])
    return _price_interventions(_by_action(*given, policy), policy, sample_dims)


def price_states(
    probabilities: Probabilities,
    loss: Loss,
    states: Sequence[Hashable] | None,
    sample_dims: SampleDims,
) -> StatePricing:
    """Do `price` for a loss table, and states that no action changes."""
    loss = checked_loss(loss)
    predictive = as_predictive(probabilities, loss, states=states, sample_dims=sample_dims)
    return _price_table(predictive, Policy.of(loss), sample_dims)


def price_losses(losses: xr.DataArray, sample_dims: SampleDims = None) -> StatePricing:
    """Price draws of the loss, by treating them as a loss table with one certain state."""
    if "state" in losses.dims:
        raise ValueError(
            "These losses have a dim 'state'. To weigh states by their probabilities, call "
            "decide(probabilities, loss); if the states are separate cases, rename the dim."
        )
    certain = StatePredictive(
        layout=empty_layout({"state": 1}, {}),
        sample_dims=[],
        probabilities=lambda rows: np.ones((1, 1, 1)),
    )
    return _price_table(certain, Policy.of(losses.expand_dims(state=[0])), sample_dims)


def _price_predictive(predictive: Predictive, policy: Policy, sample_dims: SampleDims) -> Pricing:
    if policy.costs is not None:
        if not isinstance(predictive, StatePredictive):
            raise ValueError(
                "A loss table prices states, but this model predicts a quantity. Give a function "
                "loss(y, action), with actions=[...] or bounds=(low, high); or take draws with "
                "fit.predict(data), and pass them to estimate or choose."
            )
        return _price_table(predictive, policy, sample_dims)
    assert callable(policy.loss) or isinstance(policy.loss, str)
    cases, samples = (
        _layout_of(predictive.layout, sizes)
        for sizes in (predictive.case_sizes, predictive.sample_sizes)
    )
    loss = LossFunction.bind(policy.loss, cases, predictive.table)
    shared: dict[str, Any] = {"cases": cases, "samples": samples, "predictive": predictive}
    shared["unfamiliar"] = predictive.unfamiliar.cases if predictive.unfamiliar else None
    actions = _with_abstention_settled(policy, predictive).actions
    if actions is None and policy.bounds is None and isinstance(predictive, StatePredictive):
        actions = predictive.layout["state"].rename(state="action")
    if actions is None:
        return AmountPricing(loss=loss, bounds=bounds_reader(policy, cases), do=policy.do, **shared)
    shared |= {"actions": actions, "reject_unfamiliar": policy.reject_unfamiliar}
    if not isinstance(predictive, StatePredictive):
        return QuantityPricing(loss=loss, **shared)
    states, ordered = predictive.states[None], actions.values[tie_order(actions)][None]

    def costs(rows: slice) -> Floats:
        values = loss.checked(loss(states, ordered, rows), rows, ordered)
        return np.array(values[..., None], order="C")

    return StatePricing(costs=costs, precision=predictive.precision, **shared)


def _with_abstention_settled(policy: Policy, predictive: Predictive) -> Policy:
    """Record whether a loss function's "reject" abstains: only if its cost is constant."""
    actions = policy.actions
    if actions is None or not is_undeclared(actions):
        return policy
    assert callable(policy.loss) or isinstance(policy.loss, str)
    cases = _layout_of(predictive.layout, predictive.case_sizes)
    loss = LossFunction.bind(policy.loss, cases, predictive.table)
    at = position(actions.values, REJECT)
    reject = actions.values[None, [at]]

    def is_fixed(rows: slice) -> bool:
        if isinstance(predictive, StatePredictive):
            outcomes = predictive.states[None]
        else:
            outcomes = predictive.draw(rows, 0)
        costs = loss(outcomes, reject, rows)
        return bool((costs == costs[..., :1]).all())

    if predictive.count or not (loss.columns or predictive.kind == "quantity"):
        fixed = all(map(is_fixed, predictive.blocks() or [slice(0, 1)]))
    else:  # the empty template of a chunked result shows no cost
        fixed = policy.reject_unfamiliar
    actions = with_abstaining(actions, at if fixed else -1)
    if policy.reject_unfamiliar:
        require_abstaining(actions)
    return replace(policy, actions=actions)


def _price_table(
    predictive: StatePredictive, policy: Policy, sample_dims: SampleDims
) -> StatePricing:
    assert policy.costs is not None
    layout = predictive.layout
    loss = match(policy.costs, layout, names=("the loss table", "the probabilities"))
    named = find_sample_dims(loss, layout, named=sample_dims)
    loss_samples = {dim: loss.sizes[dim] for dim in named if dim in loss.dims}
    loss_cases = {
        d: n for d, n in loss.sizes.items() if d not in ("action", "state", *loss_samples)
    }
    sample_sizes = _shared_dims("draws", predictive.sample_sizes, loss_samples)
    if 0 in sample_sizes.values():
        raise ValueError(f"The losses hold no draws: their sample dims are {sample_sizes}.")
    case_sizes = _shared_dims("cases", predictive.case_sizes, loss_cases)
    labelled = set(coords_within(loss, case_sizes).indexes) - set(layout.indexes)
    cases = _layout_of(loss if labelled else layout, case_sizes)
    samples = _layout_of(layout if predictive.sample_dims else loss, sample_sizes)
    read = block_reader(loss, case_sizes, ["action", "state"], sample_sizes)
    if loss_samples == sample_sizes:
        read = require_mixed(read, loss, samples, "the loss")
    unfamiliar = predictive.unfamiliar.cases if predictive.unfamiliar else None
    if unfamiliar is not None and len(unfamiliar) != cases.size:
        unfamiliar = np.broadcast_to(unfamiliar, cases.size)
    return StatePricing(
        predictive=predictive,
        costs=_in_order(read, tie_order(loss["action"])),
        cost_draws=samples.size if loss_samples else 1,
        actions=loss["action"],
        cases=cases,
        samples=samples,
        unfamiliar=unfamiliar,
        precision=max(predictive.precision, precision_of(loss)),
        reject_unfamiliar=policy.reject_unfamiliar,
    )


def _predict_each_action(predictive: Predictive, policy: Policy) -> list[Predictive]:
    """Predict the cases under each action. One that ignores the outcome borrows another's."""
    first = next(setting for setting in policy.do if setting is not None)
    each = [predictive.given(first if setting is None else setting) for setting in policy.do]
    for predicted in each:
        if predicted.unfamiliar and predicted.unfamiliar.notice:
            predicted.unfamiliar.announce()
            break  # one warning is enough
    return each


def _by_action(labels: xr.DataArray, each: list[Predictive], policy: Policy) -> list[Predictive]:
    """Put the predictives, which have these `labels`, in the order of the policy's actions."""
    assert policy.actions is not None
    found = positions(labels.values, policy.actions.values)
    priced = all(at >= 0 or policy.ignores_outcome(action) for action, at in enumerate(found))
    if not priced or (found >= 0).sum() != len(each):
        raise ValueError(
            f"The probabilities are for the actions {listing(labels.values)}, but the loss for "
            f"{listing(policy.actions.values)}. Use the same labels on both sides."
        )
    return [each[at] for at in found]


def _price_interventions(
    each: list[Predictive], policy: Policy, sample_dims: SampleDims
) -> Pricing:
    policy = _with_abstention_settled(policy, each[0])
    assert policy.actions is not None
    parts: list[Any] = []
    for at in tie_order(policy.actions):
        loss = policy.loss if policy.costs is None else policy.costs.isel(action=[at])
        parts.append(
            _price_predictive(each[at], Policy(loss, policy.actions.isel(action=[at])), sample_dims)
        )
    flags = [part.unfamiliar for part in parts if part.unfamiliar is not None]
    return InterventionPricing(
        parts=parts,
        actions=policy.actions,
        cases=parts[0].cases,
        samples=parts[0].samples,
        unfamiliar=reduce(np.logical_or, flags) if flags else None,
        precision=parts[0].precision,
        reject_unfamiliar=policy.reject_unfamiliar,
    )


def bounds_reader(policy: Policy, cases: xr.DataArray) -> Reader:
    """Read each case's least and greatest amount, as (case, 2, 1)."""
    bounds = policy.bounds
    bounds = stack_cells({"low": -np.inf, "high": np.inf}) if bounds is None else bounds
    if others := [dim for dim in bounds.dims[1:] if dim not in cases.dims]:
        raise ValueError(
            f"The bounds vary over {listing(others)}, but the cases lie on {listing(cases.dims)}. "
            "Give one number for all cases, or one for each."
        )
    bounds = match(bounds, cases, names=("the bounds", "the cases"))
    return block_reader(bounds, dict(cases.sizes), ["cell"], {})


def _layout_of(array: xr.DataArray, sizes: dict[Hashable, int]) -> xr.DataArray:
    return empty_layout(sizes, coords_within(array, sizes))


def _in_order(read: Reader, precedence: NDArray[np.intp]) -> Reader:
    if (np.diff(precedence) > 0).all():
        return read
    return lambda rows: read(rows).take(precedence, axis=1)


def _shared_dims(
    what: str, of_cases: dict[Hashable, int], of_loss: dict[Hashable, int]
) -> dict[Hashable, int]:
    """Return the dims of the pair, refusing to cross two dims that probably mean the same thing."""
    if of_cases and of_loss.keys() - of_cases.keys():
        raise ValueError(
            f"The probabilities hold their {what} on {listing(of_cases)}, but the loss table on "
            f"{listing(of_loss)}. Rename, stack or select, so that the two agree."
        )
    return of_cases or of_loss
