"""How far one cost may move before a decision changes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..core.arrays import as_array, with_obs
from ..core.blocks import run_blocks
from ..core.errors import listing
from ..core.labels import match, position
from ..core.probabilities import Probabilities
from ..core.samples import SampleDims, find_sample_dims
from .bayes_action import decide
from .discriminants import of_fixed_states
from .loss_tables import Loss, checked_loss, tie_order
from .pairing import price_states
from .probabilities import as_predictive

_LAST_RESORT = 1e300  # a cost that loses to every action but a forbidden one


def sensitivity(
    probabilities: Probabilities,
    loss: Loss,
    action: Any,
    state: Any = None,
    *,
    at: Any = None,
    states: Sequence[Any] | None = None,
    sample_dims: SampleDims = None,
) -> xr.Dataset:
    """Return the range of the cost loss(action, state) over which each decision stands.

    The action's risk is a line in that cost, R0 + cost * P(state), so it is the best action up to
    the cost (R1 - R0) / P(state), where R1 is the least risk of the others.

    Parameters
    ----------
    probabilities, loss
        As in `decide`.
    action, state : labels
        The cell of the loss table. Leave out `state` for an action that costs the same in every
        state, such as ``"reject"``.
    at : number, sequence, Series or DataArray, optional
        Another value of the cost to try. A sequence of them gives the dim ``at``; a Series or a
        DataArray may hold a cost for each case.
    states, sample_dims : optional
        As in `decide`.

    Returns
    -------
    Dataset
        For each case, ``decision``; the ``lower`` and ``upper`` cost between which it stands, one
        or both infinite; and the ``alternative`` that takes over beyond the finite one. With `at`,
        ``new_decision``, and ``flips`` where that differs. An uncertain cost is varied as if it
        were replaced by a sure one.

    Examples
    --------
    >>> loss = {"approve": {"good": 0, "bad": 5}, "decline": {"good": 1, "bad": 0}}
    >>> result = sensitivity({"bad": [0.1, 0.2]}, loss, "approve", "bad", at=3)
    >>> result.lower.values, result.upper.values, result.flips.values
    (array([-inf,   4.]), array([ 9., inf]), array([False,  True]))
    """
    loss = checked_loss(loss)
    probabilities, precision = of_fixed_states(probabilities, loss, states, sample_dims)
    # Actions go by their place in a tie, since labels are slow to compare and to select.
    loss = loss.isel(action=tie_order(loss))
    actions, varied = loss["action"].values, _position(loss, "action", action)
    loss = loss.drop_vars("abstain", errors="ignore").assign_coords(action=range(len(actions)))
    row = loss["action"] == varied
    cell = row & _varied_states(loss.isel(action=varied), action, state)

    def decided(table: xr.DataArray, *names: str) -> xr.Dataset:
        result = decide(probabilities, table, states=states, sample_dims=sample_dims)
        return result[list(names)].compute()

    free = decided(loss.where(~cell, 0), "risk", "probability")
    mean = free["probability"]
    chance = 1.0 if state is None else mean.isel(state=_position(mean, "state", state), drop=True)
    if any(dim not in ("action", *mean.dims) for dim in loss.dims):
        # Draws of costs may move with the probabilities, so only their risks can stand for them.
        sure, decision = free["risk"], decided(loss, "decision")["decision"]
    else:
        sure, decision = loss.where(~cell, 0), _chosen(mean, precision, loss)
    rival = _chosen(mean, precision, xr.where(row | cell, _LAST_RESORT, sure))
    rest, risks = free["risk"].isel(action=varied, drop=True), free["risk"].values
    rival_risk = rival.copy(data=np.take_along_axis(risks, rival.values[..., None], -1)[..., 0])
    movable = (chance > 0) & (rival != varied) & np.isfinite(rest)
    turn, taken = (rival_risk.where(movable) - rest) / chance, decision == varied
    rival = rival.where(taken, decision)

    def labelled(places: xr.DataArray) -> xr.DataArray:
        return places.copy(data=actions[places.values.ravel()].reshape(places.shape))

    result = xr.Dataset(
        {
            "decision": labelled(decision),
            "lower": turn.where(movable & ~taken, -np.inf),
            "upper": turn.where(movable & taken, np.inf),
            "alternative": labelled(rival.where(taken, varied).where(movable, decision)),
        }
    )
    if at is None:
        return result
    cost = match(_trial_costs(at), decision, names=("at", "the cases"))
    cost = cost.mean(find_sample_dims(cost))
    tried = mean.expand_dims({dim: cost[dim] for dim in cost.dims if dim not in mean.dims})
    new = _chosen(tried.transpose(*mean.dims, ...), precision, sure + xr.where(cell, cost, 0))
    return result.assign(new_decision=labelled(new), flips=new != decision)


def _chosen(mean: xr.DataArray, precision: float, table: xr.DataArray) -> xr.DataArray:
    """Return what `decide` would choose, from mean probabilities, without predicting again."""
    predictive = replace(as_predictive(mean, sample_dims=[]), precision=precision)
    priced = price_states(predictive, table, None, [])
    best = np.empty(priced.count, np.intp)

    def choose(rows: slice) -> None:
        best[rows] = priced.choose(rows)

    run_blocks(choose, priced.blocks())
    return priced.cases.copy(data=best.reshape(priced.cases.shape))


def _varied_states(costs: xr.DataArray, action: Any, state: Any) -> xr.DataArray:
    """Return a mask of the states in which an action's cost is varied."""
    mask = xr.DataArray(np.full(costs.sizes["state"], state is None), [costs.indexes["state"]])
    if state is not None:
        mask[_position(costs, "state", state)] = True
    elif (costs.min("state") != costs.max("state")).any():
        raise ValueError(
            f"The cost of {action!r} depends on the state. Say which of "
            f"{listing(costs['state'].values)} to vary with state=."
        )
    return mask


def _position(array: xr.DataArray, dim: str, label: Any) -> int:
    labels = array[dim].values
    if (at := position(labels, label)) < 0:
        raise ValueError(f"The loss table has no {dim} {label!r}; it has {listing(labels)}.")
    return at


def _trial_costs(at: Any) -> xr.DataArray:
    if isinstance(at, pd.Series):
        at = as_array(at, "the values", "obs")
    elif not isinstance(at, xr.DataArray):
        at = xr.DataArray(np.asarray(at), [("at", np.asarray(at))] if np.ndim(at) == 1 else None)
    return checked_loss(with_obs(at), ())
