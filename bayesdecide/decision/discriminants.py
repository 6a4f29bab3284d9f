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
from ..kernels.compiling import kernel
from .loss_tables import Loss, checked_loss, zero_one_table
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

    def negative_risks(rows: slice) -> list[Floats]:
        risks = pricing.best_allowed(rows, *pricing.means(rows)).risks
        np.subtract(0, risks, out=risks)  # unlike a minus sign, this gives no -0.0
        return [risks[at] for at in as_listed]

    result = _collected(pricing, pricing.actions, negative_risks)
    return result.assign_attrs(tie=plain(pricing.ordered[0])) if len(as_listed) == 2 else result


def _collected(
    pricing: StatePricing, choices: xr.DataArray, read: Callable[[slice], Floats | list[Floats]]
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
    if draws := find_sample_dims(loss, named=sample_dims):
        loss = loss.mean(draws, dtype=float)
    loss = loss.astype(float, copy=False).transpose(..., "action", "state").drop_attrs()
    even = xr.DataArray([0.5, 0.5], {"state": loss["state"].variable})
    pricing = price_states(even, loss, None, [])
    # With the cases on the last axis, the writes below are contiguous.
    ends = np.empty((2, *loss.shape[-2:], pricing.count))

    def fill(rows: slice) -> None:
        costs = pricing.costs(rows)[..., 0]
        for action, listed in enumerate(pricing.precedence):
            band, middle = _band(costs, action)
            # An action wins if `decide` takes it in the middle of its own band. That settles
            # ties, and actions that are beaten everywhere.
            band[..., pricing.best_allowed(rows, middle, costs).best != action] = np.nan
            ends[:, listed, :, rows] = band

    run_blocks(fill, pricing.blocks())
    lower, upper = (loss.copy(False, x.reshape(loss.shape)) for x in np.moveaxis(ends, -1, 1))
    return xr.Dataset({"lower": lower, "upper": upper})


@kernel
def _band(costs: Floats, action: int) -> tuple[Floats, Floats]:
    """Return an action's (end, state, case) band, and the (case, state) probabilities midway."""
    band, middle = np.empty((2, 2, len(costs))), np.empty((len(costs), 2))
    for case in range(len(costs)):
        for state in range(2):
            lower, upper = 0.0, 1.0
            for rival in range(costs.shape[1]):
                in_state = costs[case, action, state] - costs[case, rival, state]
                in_other = costs[case, action, 1 - state] - costs[case, rival, 1 - state]
                if in_state != in_other and np.isfinite(in_other - in_state):
                    crossing = min(max(in_other / (in_other - in_state), 0), 1) + 0.0  # not -0.0
                    if in_state < in_other:
                        lower = max(lower, crossing)
                    else:
                        upper = min(upper, crossing)
            # An action that one state forbids is allowed only where the other state is certain.
            lower = 1.0 if costs[case, action, 1 - state] == np.inf else lower
            upper = 0.0 if costs[case, action, state] == np.inf else upper
            band[0, state, case], band[1, state, case] = min(lower, upper), upper
        middle[case, 0], middle[case, 1] = 1 - (lower + upper) / 2, (lower + upper) / 2
    return band, middle
