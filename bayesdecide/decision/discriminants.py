"""Discriminant functions, and the bands of probability in which each action wins."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import xarray as xr

from ..core.aliases import Floats
from ..core.blocks import run_blocks
from ..core.errors import listing, plain
from ..core.partitions import Partitions
from ..core.probabilities import Probabilities
from ..core.samples import SampleDims, find_sample_dims
from .bayes_action import decide
from .loss_tables import Loss, checked_loss, zero_one_table
from .mean_risks import cases_last
from .pairing import price_states
from .probabilities import as_predictive, chunked_cases
from .state_pricing import StatePricing


def discriminant(
    probabilities: Probabilities,
    loss: Loss | None = None,
    *,
    states: Sequence[object] | None = None,
    sample_dims: SampleDims = None,
) -> xr.DataArray:
    """Return functions whose largest is the choice: g = P(k|x), or with a loss g = -R(a|x).

    Parameters
    ----------
    probabilities, loss, states, sample_dims
        As in `decide`. Draws are averaged.

    Returns
    -------
    DataArray
        For each case, over ``state``, or with a loss over ``action``. If there are only two, it
        is the single g = g1 - g2, and the attrs ``positive`` and ``negative`` name what each sign
        chooses: the first and the second as listed. Actions that tie have the very same g. The one
        that abstains then wins, or else the first; of two, the attr ``tie`` names it.

    Examples
    --------
    >>> loss = {"approve": {"good": 0, "bad": 5}, "decline": {"good": 1, "bad": 0}}
    >>> g = discriminant({"good": [0.75, 1.0]}, loss)
    >>> g.values, g.attrs["positive"]
    (array([-0.5,  1. ]), 'approve')
    """
    if loss is not None:
        loss = checked_loss(loss, lazy=True)
        return on_priced_cases(_of_actions, probabilities, loss, states, sample_dims)
    cases = as_predictive(probabilities, states=states, sample_dims=sample_dims)
    any_loss = zero_one_table(cases.layout["state"]).isel(action=[0])
    pricing = price_states(cases, any_loss, None, None)
    states_dim = xr.DataArray(pricing.states, {"state": pricing.states})
    return _collected(pricing, states_dim, lambda rows: pricing.means(rows)[0].T)


def _of_actions(pricing: StatePricing) -> xr.DataArray:
    as_listed = np.argsort(pricing.precedence)

    def negative_risks(rows: slice) -> Floats:
        found = pricing.best_allowed(rows, *cases_last(rows, *pricing.means(rows)))
        return 0 - found.risks[as_listed]  # unlike a minus sign, this gives no -0.0

    result = _collected(pricing, pricing.actions, negative_risks)
    return result.assign_attrs(tie=plain(pricing.ordered[0])) if len(as_listed) == 2 else result


def _collected(
    pricing: StatePricing, choices: xr.DataArray, read: Callable[[slice], Floats]
) -> xr.DataArray:
    """Label the (choice, case) values that `read` gives, or for two choices their difference."""
    cases, two = pricing.cases, choices.size == 2
    values = np.empty((1 if two else choices.size, pricing.count))

    def fill(rows: slice) -> None:
        block = read(rows)
        values[:, rows] = block[0] - block[1] if two else block

    run_blocks(fill, pricing.blocks(), label="Deciding")
    if two:
        positive, negative = map(plain, choices.values)
        attrs = {"positive": positive, "negative": negative}
        difference = values.reshape(cases.shape)
        return xr.DataArray(difference, cases.coords, cases.dims, "discriminant", attrs)
    each = values.T.reshape(*cases.shape, choices.size)
    result = xr.DataArray(each, cases.coords, (*cases.dims, *choices.dims), "discriminant")
    labels = {name: x.variable for name, x in choices.coords.items() if x.dims}
    return result.assign_coords(labels)


def on_priced_cases[T: (xr.Dataset, xr.DataArray)](
    function: Callable[..., T],
    probabilities: Probabilities,
    loss: xr.DataArray,
    states: Sequence[object] | None,
    sample_dims: SampleDims,
    *others: xr.DataArray | None,
) -> T:
    """Return ``function(pricing, *others)``, lazily if the cases are chunked."""
    if chunked := chunked_cases(probabilities, loss, states):
        cases, rows = chunked
        each = partial(_price_and_call, function, None, sample_dims)
        return Partitions(cases, loss, *others, rows=rows).lazily(each)
    return _price_and_call(function, states, sample_dims, probabilities, loss, *others)


def _price_and_call[T](
    function: Callable[..., T],
    states: Sequence[object] | None,
    sample_dims: SampleDims,
    probabilities: Probabilities,
    loss: xr.DataArray,
    *others: xr.DataArray | None,
) -> T:
    return function(price_states(probabilities, loss, states, sample_dims), *others)


def thresholds(loss: Loss, *, sample_dims: SampleDims = None) -> xr.Dataset:
    """Return, for two states, the band of probability in which each action has the least risk.

    Risk is a line in p = P(state), so actions a and b cross at p = d0 / (d0 - d1), where d0 and
    d1 are a's cost less b's in the other state and in that one.

    Parameters
    ----------
    loss : DataArray or mapping
        From `loss_table` or `zero_one_table`. Draws of costs are averaged.
    sample_dims : optional
        As in `decide`.

    Returns
    -------
    Dataset
        ``lower`` and ``upper`` over (action, state), and over the cases if costs vary by case.
        Select the state whose probability you have. Both are NaN for an action that never wins.

    Examples
    --------
    >>> loss = {"approve": {"good": 0, "bad": 4}, "decline": {"good": 1, "bad": 0}}
    >>> bands = thresholds(loss).sel(state="bad")
    >>> bands.lower.values, bands.upper.values
    (array([0. , 0.2]), array([0.2, 1. ]))
    """
    loss = checked_loss(loss)
    if loss.sizes["state"] != 2:
        raise ValueError(
            f"Thresholds need two states, but the loss has {listing(loss['state'].values)}. "
            "With more, use decide or discriminant."
        )
    loss = loss.astype(float).mean(find_sample_dims(loss, named=sample_dims))
    loss = loss.transpose(..., "action", "state").drop_attrs()
    lower, upper = (loss.copy(data=ends) for ends in _bands(loss.values))
    # An action wins if `decide` takes it in the middle of its own band. That settles ties, and
    # actions that are beaten everywhere.
    middle = ((lower + upper) / 2).reset_coords(drop=True).rename(action="candidate")
    second = middle.values[..., 1]
    probabilities = middle.copy(data=np.stack([1 - second, second], axis=-1))
    wins = decide(probabilities, loss)["decision"].rename(candidate="action") == loss["action"]
    return xr.Dataset({"lower": np.minimum(lower, upper), "upper": upper}).where(wins)


def _bands(costs: Floats) -> tuple[Floats, Floats]:
    """Return the lower and upper ends over (..., action, state). An empty band's are reversed."""
    forbidden = np.isinf(costs)
    finite = np.where(forbidden.any(axis=-1, keepdims=True), np.nan, costs)
    # What an action costs beyond each rival, over (..., action, rival, state).
    in_state = finite[..., :, None, :] - finite[..., None, :, :]
    in_other = in_state[..., ::-1]
    with np.errstate(divide="ignore", invalid="ignore"):
        crossing = in_other / (in_other - in_state)
    lower = np.where(in_state < in_other, crossing, 0).max(axis=-2).clip(0, 1)
    upper = np.where(in_state > in_other, crossing, 1).min(axis=-2).clip(0, 1)
    # An action that one state forbids is allowed only where the other state is certain.
    lower, upper = np.where(forbidden[..., ::-1], 1, lower), np.where(forbidden, 0, upper)
    return lower + 0.0, upper + 0.0  # which turns -0.0 into 0.0
