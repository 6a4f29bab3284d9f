"""How far one cost may move before a decision changes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..core.arrays import as_array, with_obs
from ..core.errors import listing
from ..core.labels import locate, match
from ..core.probabilities import Probabilities
from ..core.samples import SampleDims, find_sample_dims
from .bayes_action import decide
from .loss_tables import TIE, Loss, checked_loss, tie_order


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
    cell = _cell(loss, action, state)
    # Actions go by their place in a tie, since labels are slow to compare and to select.
    order = tie_order(loss)
    actions = loss["action"].values[order]
    varied = actions.tolist().index(action)
    loss, cell = (
        x[{"action": order}].assign_coords(action=range(len(order))) for x in (loss, cell)
    )

    def decided(table: xr.DataArray, *names: str) -> xr.Dataset:
        result = decide(probabilities, table, states=states, sample_dims=sample_dims)
        return result[list(names)].compute()

    decision = decided(loss, "decision")["decision"]
    free = decided(loss.where(~cell, 0), "risk", "probability")
    chance = 1.0 if state is None else free["probability"].sel(state=state, drop=True)
    rest = free["risk"].isel(action=varied, drop=True)
    rival, rival_risk = _best_other(free["risk"], varied)
    movable = (chance > 0) & np.isfinite(rival_risk) & np.isfinite(rest)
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
    added = (xr.where(chance > 0, cost, 0) * chance).mean(find_sample_dims(cost))
    gap = rest + added - rival_risk
    if gap.isnull().any():
        raise ValueError(f"With that cost, no action is allowed for {locate(gap.isnull())}.")
    tied = np.isfinite(gap) & (abs(gap) <= TIE * (abs(rest) + abs(added)))
    new = rival.where(xr.where(tied, rival < varied, gap > 0), varied)
    return result.assign(new_decision=labelled(new), flips=new != decision)


def _best_other(risk: xr.DataArray, varied: int) -> tuple[xr.DataArray, xr.DataArray]:
    """Return the first of the other actions that is least to within rounding, and its risk."""
    cases = risk.isel(action=varied, drop=True)
    best, least = np.full(cases.shape, varied), np.full(cases.shape, np.inf)
    for place, values in enumerate(risk.transpose("action", ...).values):
        if place != varied:
            better = values * (1 + TIE * np.sign(values)) < least
            best, least = np.where(better, place, best), np.where(better, values, least)
    return cases.copy(data=best), cases.copy(data=least)


def _cell(loss: xr.DataArray, action: Any, state: Any) -> xr.DataArray:
    """Return a mask of the cost that is varied."""
    row = _label_mask(loss, "action", action)
    if state is not None:
        return row & _label_mask(loss, "state", state)
    costs = loss.isel(action=row.values)
    if (costs.min("state") != costs.max("state")).any():
        raise ValueError(
            f"The cost of {action!r} depends on the state. Say which of "
            f"{listing(loss['state'].values)} to vary with state=."
        )
    return row


def _label_mask(loss: xr.DataArray, dim: str, label: Any) -> xr.DataArray:
    labels = loss[dim].values.tolist()
    if label not in labels:
        raise ValueError(f"The loss table has no {dim} {label!r}; it has {listing(labels)}.")
    return xr.DataArray([each == label for each in labels], {dim: loss[dim].values}, dim)


def _trial_costs(at: Any) -> xr.DataArray:
    if isinstance(at, pd.Series):
        at = as_array(at, "the values", "obs")
    elif not isinstance(at, xr.DataArray):
        at = xr.DataArray(np.asarray(at), [("at", np.asarray(at))] if np.ndim(at) == 1 else None)
    return checked_loss(with_obs(at), ())
