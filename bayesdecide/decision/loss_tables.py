"""Loss tables: what each action costs in each state."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from ..core.arrays import stack_cells
from ..core.errors import listing, plain
from ..core.labels import REJECT, label_array, locate, position, require_distinct
from ..core.partitions import is_chunked
from ..core.samples import find_sample_dims

type CostLike = ArrayLike | pd.Series | xr.DataArray  # one number, one for each case, or draws
type ActionCosts = CostLike | Mapping[Any, CostLike]  # the same in every state, or by state
type Loss = xr.DataArray | Mapping[Any, ActionCosts]


def loss_table(
    costs: Mapping[Any, ActionCosts], *, reject: ActionCosts | None = None, abstain: Hashable = None
) -> xr.DataArray:
    """Build the table of what each action costs in each state.

    Parameters
    ----------
    costs : mapping
        ``{action: {state: cost}}``, or ``{action: cost}`` for an action that costs the same in
        every state. A cost is a number; a DataArray, Series or 1-D array over ``obs``; or a
        DataArray of draws over sample dims. A gain is a negative cost, and ``inf`` forbids the
        action wherever that state is possible.
    reject : cost, optional
        What it costs to abstain and refer the case to a person, or ``{state: cost}`` if they may
        be wrong. It adds the action ``"reject"``, which wins ties and takes unfamiliar cases.
    abstain : label, optional
        The name of that action, which `costs` or `reject` prices. With neither argument, a
        ``"reject"`` in `costs` abstains only if it costs the same in every state.

    Returns
    -------
    DataArray
        Over (action, state), and over any dims that the costs have.

    Examples
    --------
    >>> loss = loss_table(
    ...     {"approve": {"good": 0, "bad": 5}, "decline": {"good": 1, "bad": 0}}, reject=0.4
    ... )
    >>> loss.sel(state="bad").values
    array([5. , 0. , 0.4])
    """
    abstain = REJECT if abstain is None and reject is not None else plain(abstain)
    rows = _rows(costs, reject, abstain)
    states = _states(rows)
    rows = {action: _states_as_mapping(row, states) for action, row in rows.items()}
    cells = {
        f"the cost of {action!r} in the state {state!r}": row[state] if _by_state(row) else row
        for action, row in rows.items()
        for state in states
    }
    stacked = stack_cells(cells)
    table = xr.DataArray(
        stacked.data.reshape(len(rows), len(states), *stacked.shape[1:]),
        dims=("action", "state", *stacked.dims[1:]),
        coords=stacked.coords,
        name="loss",
    )
    table = table.assign_coords(action=label_array(rows), state=label_array(states))
    if abstain is not None:
        if (at := position(rows, abstain)) < 0:
            raise ValueError(
                f"abstain is {abstain!r}, but the actions are {listing(rows)}. Name one of them, "
                "or give its cost as reject=."
            )
        table = with_abstaining(table, at)
    checked_loss(table, lazy=True, mark=False)
    return table


def zero_one_table(
    states: Iterable[Hashable], *, reject: ActionCosts | None = None
) -> xr.DataArray:
    """Build the 0-1 loss: an action for each state, named after it, that costs 1 when wrong.

    With a `reject` cost r, a case is classified only if its largest probability exceeds 1 - r.
    This is Chow's (1970) rule.

    Parameters
    ----------
    states : iterable
        The labels of the states.
    reject : cost, optional
        As in `loss_table`.

    Examples
    --------
    >>> zero_one_table(["cat", "dog"], reject=0.3).values
    array([[0. , 1. ],
           [1. , 0. ],
           [0.3, 0.3]])
    """
    if isinstance(states, str):
        raise ValueError(f"states is the one string {states!r}. Give a list of states.")
    labels = label_array(states.values if isinstance(states, xr.DataArray) else states).tolist()
    require_distinct(labels, "The states")
    costs = {action: {state: int(state != action) for state in labels} for action in labels}
    return loss_table(costs, reject=reject)


def checked_loss(
    loss: Loss,
    dims: tuple[str, ...] = ("action", "state"),
    *,
    lazy: bool = False,
    mark: bool = True,
) -> xr.DataArray:
    """Return `loss` as a DataArray, after checking its labels on `dims` and its values.

    A chunked loss is computed, unless `lazy` leaves the check of its values to each partition.
    With `mark`, whether an undeclared ``"reject"`` abstains is recorded now, from all its costs.
    """
    if isinstance(loss, Mapping) and "state" in dims:
        loss = loss_table(loss)
    if not isinstance(loss, xr.DataArray):
        raise ValueError(
            f"The loss is a {type(loss).__name__}, but a labelled table is needed. "
            "Build one with loss_table({action: {state: cost}})."
        )
    for dim in dims:
        if dim not in loss.indexes or not loss.sizes[dim]:
            raise ValueError(
                f"The loss needs a dim {dim!r} with labels, but its dims are {listing(loss.dims)} "
                f"and those with labels are {listing(loss.indexes)}. Rename or label the dim."
            )
        require_distinct(loss.indexes[dim], f"The {dim!r} labels of the loss")
    if loss.dtype.kind not in "biuf":
        raise ValueError(f"The loss holds values of type {loss.dtype}, but costs are numbers.")
    loss = loss if lazy or not is_chunked(loss) else loss.compute()
    if not is_chunked(loss) and loss.size and not loss.values.min() > -np.inf:
        raise ValueError(
            f"The loss is NaN or -inf at {locate(~(loss > -np.inf))}. "
            "Give a number there, or inf to forbid the action."
        )
    if mark and "action" in dims and is_undeclared(loss):
        return with_abstaining(loss, abstaining(loss))
    return loss


def abstaining(actions: xr.DataArray | xr.Dataset) -> int:
    """Return the position of the action that abstains, or -1, from anything with that dim.

    The coordinate ``abstain`` says which. Without it, ``"reject"`` might mean "decline", so it
    abstains only if its cost is constant over the states; with no states, over the draws; and with
    neither, over everything.
    """
    if _is_marked(actions):
        marked = np.flatnonzero(actions["abstain"].values == 1)
        return int(marked[0]) if len(marked) else -1
    priced = isinstance(actions, xr.DataArray) and actions.dtype.kind in "biuf"
    if not priced or not is_undeclared(actions):
        return -1
    at = position(actions["action"].values, REJECT)
    costs = actions.isel(action=at)
    dims = ["state"] if "state" in costs.dims else find_sample_dims(costs) or costs.dims
    same = not costs.size or (costs.variable == costs.variable[dict.fromkeys(dims, 0)]).all()
    return at if same else -1


def is_undeclared(actions: xr.DataArray | xr.Dataset) -> bool:
    """Tell whether an action is called ``"reject"``, and nothing says if that means to abstain."""
    labels = actions["action"].values
    return not _is_marked(actions) and labels.dtype.kind in "UO" and position(labels, REJECT) >= 0


def with_abstaining(actions: xr.DataArray, at: int) -> xr.DataArray:
    """Mark the abstaining action, or none with -1. Unlike an attr, this survives arithmetic."""
    return actions.assign_coords(abstain=("action", np.arange(actions.sizes["action"]) == at))


def require_abstaining(actions: xr.DataArray | None) -> None:
    """Raise unless some action can take the unfamiliar cases."""
    if actions is not None and abstaining(actions) >= 0:
        return
    found = "amounts" if actions is None else listing(actions["action"].values)
    if actions is not None and position(actions["action"].values, REJECT) >= 0:
        found += ", and the cost of 'reject' depends on the outcome, so it may mean to decline"
    raise ValueError(
        f"reject_unfamiliar needs an action that abstains, but the actions are {found}. Name it "
        "with abstain= in loss_table (--abstain on the command line), or add one with reject=. "
        "A loss function needs an action 'reject' that costs the same whatever happens."
    )


def tie_order(actions: xr.DataArray | xr.Dataset) -> NDArray[np.intp]:
    """Return the actions' positions in their order of precedence: abstaining, then as listed."""
    return np.argsort(np.arange(actions.sizes["action"]) != abstaining(actions), kind="stable")


def _is_marked(actions: xr.DataArray | xr.Dataset) -> bool:
    return "abstain" in actions.coords and actions["abstain"].dims == ("action",)


def _by_state(row: object) -> bool:
    return isinstance(row, Mapping)


def _states_as_mapping(row: ActionCosts, states: list[Hashable]) -> ActionCosts:
    """Read a Series whose labels are the states as a row. Numbers are taken for labels of cases."""
    if not isinstance(row, pd.Series) or len(row) != len(states) or row.index.dtype.kind in "iuf":
        return row
    return row.to_dict() if set(row.index) == set(states) else row


def _rows(
    costs: Mapping[Any, ActionCosts], reject: ActionCosts | None, abstain: Hashable
) -> dict[Hashable, Any]:
    if not isinstance(costs, Mapping) or not costs:
        raise ValueError(
            f"costs is {'empty' if isinstance(costs, Mapping) else f'a {type(costs).__name__}'}. "
            "Give a dict of the form {action: {state: cost}}."
        )
    rows = {plain(action): row for action, row in costs.items()}
    if reject is None:
        return rows
    if abstain in rows:
        raise ValueError(
            f"There is already an action {abstain!r}, and reject= adds another. The name stands "
            "for 'abstain, refer to a person': call a refusal something else, such as 'decline', "
            "or name the new action with abstain=."
        )
    return rows | {abstain: reject}


def _states(rows: dict[Hashable, Any]) -> list[Hashable]:
    priced = {action: list(map(plain, row)) for action, row in rows.items() if _by_state(row)}
    if not any(priced.values()):
        raise ValueError("No action names a state. Give {action: {state: cost}}.")
    first, states = next(iter(priced.items()))
    for action, others in priced.items():
        if set(others) != set(states):
            raise ValueError(
                f"The action {first!r} has costs for the states {listing(states)}, but {action!r} "
                f"for {listing(others)}. Give every action a cost in every state."
            )
    return states
