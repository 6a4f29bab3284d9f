"""How far one cost may move before a decision changes."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from ..core.aliases import Floats
from ..core.arrays import as_array, with_obs
from ..core.blocks import run_blocks
from ..core.errors import listing
from ..core.labels import match, position
from ..core.layouts import block_reader, coords_within
from ..core.probabilities import Probabilities
from ..core.samples import SampleDims, find_sample_dims
from ..kernels.compiling import kernel
from .discriminants import on_priced_cases
from .loss_tables import Loss, checked_loss
from .mean_risks import bayes_actions
from .state_pricing import StatePricing

type Positions = NDArray[np.intp]


def sensitivity(
    probabilities: Probabilities,
    loss: Loss,
    action: object,
    state: object = None,
    *,
    at: ArrayLike | None = None,
    states: Sequence[object] | None = None,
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
    costs = loss.isel(action=_position(loss["action"].values, "action", action))
    if state is None and (costs.min("state") != costs.max("state")).any():
        raise ValueError(
            f"The cost of {action!r} depends on the state. Say which of "
            f"{listing(costs['state'].values)} to vary with state=."
        )
    trials = None if at is None else _trial_costs(at)
    analyse = partial(_analyse, action, state)
    return on_priced_cases(analyse, probabilities, loss, states, sample_dims, trials).compute()


def _analyse(
    action: object, state: object, pricing: StatePricing, trials: xr.DataArray | None
) -> xr.Dataset:
    varied = _position(pricing.ordered, "action", action)
    in_states = slice(None) if state is None else _position(pricing.states, "state", state)
    cases, labels = pricing.cases, pricing.ordered
    best = np.empty(pricing.count, np.intp)
    decision, alternative = np.empty((2, pricing.count), labels.dtype)
    lower, upper = np.empty((2, pricing.count))

    def fill(rows: slice) -> None:
        probabilities, costs = pricing.means(rows)
        found = pricing.best_allowed(rows, probabilities, costs)
        best[rows], count = found.best, len(found.best)
        choose = partial(bayes_actions, count, probabilities, precision=pricing.precision)
        rival = choose(_with_cost(costs, varied, slice(None), np.inf))
        rest = choose(_with_cost(costs[:, [varied]], 0, in_states, 0.0)).least
        slope = np.full(count, 1.0 if state is None else probabilities[:, in_states])
        other = _ranges(
            varied, found.best, rival.best, rival.least, rest, slope, lower[rows], upper[rows]
        )
        labels.take(found.best, out=decision[rows], mode="clip")  # the default mode makes a copy
        labels.take(other, out=alternative[rows], mode="clip")

    run_blocks(fill, pricing.blocks(), label="Deciding")
    columns = {"decision": decision, "lower": lower, "upper": upper, "alternative": alternative}
    variables = {name: (cases.dims, x.reshape(cases.shape)) for name, x in columns.items()}
    result = xr.Dataset(variables, cases.coords)
    if trials is None:
        return result
    new = _decide_at(match(trials, cases, names=("at", "the cases")), pricing, varied, in_states)
    return result.assign(
        new_decision=new.copy(data=labels.take(new.values.ravel()).reshape(new.shape)),
        flips=new != xr.Variable(cases.dims, best.reshape(cases.shape)),
    )


def _decide_at(
    trials: xr.DataArray, pricing: StatePricing, varied: int, in_states: int | slice
) -> xr.DataArray:
    """Return the position of the Bayes action for each case and each cost that is tried."""
    sizes = {dim: size for dim, size in trials.sizes.items() if dim not in pricing.case_sizes}
    read_trials = block_reader(trials, pricing.case_sizes, list(sizes), {})
    best = np.empty((pricing.count, math.prod(sizes.values())), np.intp)

    def fill(rows: slice) -> None:
        probabilities, costs = pricing.means(rows)
        for trial, cost in enumerate(read_trials(rows).reshape(-1, best.shape[1]).T):
            changed = _with_cost(costs, varied, in_states, cost)
            best[rows, trial] = pricing.best_allowed(rows, probabilities, changed).best

    run_blocks(fill, pricing.blocks(), label="Deciding")
    dims = pricing.case_sizes | sizes
    return xr.DataArray(
        best.reshape(tuple(dims.values())), coords_within(trials, sizes), list(dims)
    )


def _with_cost(costs: Floats, action: int, states: int | slice, cost: float | Floats) -> Floats:
    """Copy (case, action, state) costs, and put in one cost for all cases or one for each."""
    changed = np.empty((max(len(costs), np.size(cost)), *costs.shape[1:]))
    changed[:] = costs
    changed[:, action].T[states] = cost
    return changed


@kernel
def _ranges(
    varied: int,
    decision: Positions,
    rival: Positions,  # the best of the other actions
    rival_risk: Floats,
    rest: Floats,  # the varied action's risk is rest + slope * cost
    slope: Floats,
    lower: Floats,  # this and the next: written
    upper: Floats,
) -> Positions:
    """Write the ends of each range, and return the action that takes over beyond them."""
    alternative = np.empty_like(decision)
    for case in range(len(decision)):
        can_change = (slope[case] > 0) & (rival_risk[case] < np.inf) & (rest[case] < np.inf)
        break_even = (rival_risk[case] - rest[case]) / slope[case]
        taken = decision[case] == varied
        lower[case] = break_even if can_change & (not taken) else -np.inf
        upper[case] = break_even if can_change & taken else np.inf
        other = rival[case] if taken else varied
        alternative[case] = other if can_change else decision[case]
    return alternative


def _position(labels: NDArray[np.generic], dim: str, label: object) -> int:
    if (at := position(labels, label)) < 0:
        raise ValueError(f"The loss table has no {dim} {label!r}; it has {listing(labels)}.")
    return at


def _trial_costs(at: ArrayLike) -> xr.DataArray:
    """Label the costs to try, and average any draws of them."""
    if isinstance(at, pd.Series):
        costs = as_array(at, "the values", "obs")
    elif isinstance(at, xr.DataArray):
        costs = with_obs(at)
    else:
        values = np.asarray(at)
        costs = xr.DataArray(values, [("at", values)] if values.ndim == 1 else None)
    costs = checked_loss(costs, ())
    return costs.mean(find_sample_dims(costs))
