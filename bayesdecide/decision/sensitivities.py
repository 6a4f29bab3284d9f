"""How far one cost may move before a decision changes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..core.arrays import as_array, with_obs
from ..core.errors import listing
from ..core.labels import match
from ..core.probabilities import Probabilities
from ..core.samples import SampleDims
from .bayes_action import choose, decide
from .loss_tables import Loss, checked_loss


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
    varied = _label_mask(loss, "action", action)
    cell = varied & _state_mask(loss, action, state)
    options: dict[str, Any] = {"states": states, "sample_dims": sample_dims}
    decision = decide(probabilities, loss, **options)["decision"]
    free = decide(probabilities, loss.where(~cell, 0), **options)
    chance = 1.0 if state is None else free["probability"].sel(state=state, drop=True)
    others = free["risk"].where(~varied, np.inf)
    rival_risk, rest = others.min("action"), free["risk"].where(varied).min("action")
    movable = (chance > 0) & np.isfinite(rival_risk) & np.isfinite(rest)
    rival = choose(others.where(movable, 0))["decision"]
    turn = (rival_risk.where(movable) - rest) / chance
    taken = decision.copy(data=decision.values.astype(object) == action)
    named = varied["action"].isel(action=varied.values.argmax(), drop=True)
    result = xr.Dataset(
        {
            "decision": decision,
            "lower": turn.where(movable & ~taken, -np.inf),
            "upper": turn.where(movable & taken, np.inf),
            "alternative": rival.where(taken, named).where(movable, decision),
        }
    )
    if at is None:
        return result
    cost = match(_trial_costs(at), decision, names=("at", "the cases"))
    added = cost.where(chance > 0, 0) * chance if state is not None else cost
    new = choose(free["risk"] + added.where(varied, 0))["decision"]
    return result.assign(new_decision=new, flips=new != decision)


def _label_mask(loss: xr.DataArray, dim: str, label: Any) -> xr.DataArray:
    labels = loss[dim].values.tolist()
    if label not in labels:
        raise ValueError(f"The loss table has no {dim} {label!r}; it has {listing(labels)}.")
    return xr.DataArray([each == label for each in labels], {dim: loss[dim].values}, dim)


def _state_mask(loss: xr.DataArray, action: Any, state: Any) -> xr.DataArray | bool:
    if state is not None:
        return _label_mask(loss, "state", state)
    costs = loss.sel(action=action)
    if (costs.min("state") != costs.max("state")).any():
        raise ValueError(
            f"The cost of {action!r} depends on the state. Say which of "
            f"{listing(loss['state'].values)} to vary with state=."
        )
    return True


def _trial_costs(at: Any) -> xr.DataArray:
    if isinstance(at, pd.Series):
        at = as_array(at, "the values", "obs")
    elif not isinstance(at, xr.DataArray):
        at = xr.DataArray(np.asarray(at), [("at", np.asarray(at))] if np.ndim(at) == 1 else None)
    return checked_loss(with_obs(at), ())
