"""Discriminant functions, and the bands of probability in which each action wins."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ..core.aliases import Floats
from ..core.errors import listing, plain
from ..core.partitions import Partitions
from ..core.probabilities import Probabilities
from ..core.samples import SampleDims, find_sample_dims
from .bayes_action import decide
from .loss_tables import Loss, checked_loss, tie_order, zero_one_table
from .probabilities import as_predictive, chunked_cases


def discriminant(
    probabilities: Probabilities,
    loss: Loss | None = None,
    *,
    states: Sequence[Any] | None = None,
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
    if loss is None:
        cases = as_predictive(probabilities, states=states, sample_dims=sample_dims)
        free = zero_one_table(cases.layout["state"]).isel(action=[0])
        dim, scores = "state", decide(cases, free)["probability"]
    else:
        dim, loss = "action", checked_loss(loss, lazy=True)
        probabilities = of_fixed_states(probabilities, loss, states, sample_dims)[0]
        scores = decide(probabilities, loss, states=states, sample_dims=sample_dims)["risk"]
    if scores.sizes[dim] != 2:
        return (scores if loss is None else 0 - scores).rename("discriminant")
    first, second = (scores.isel({dim: at}, drop=True) for at in range(2))
    gap = first - second if loss is None else second - first
    positive, negative = map(plain, scores[dim].values)
    gap = gap.rename("discriminant").assign_attrs(positive=positive, negative=negative)
    return gap if loss is None else gap.assign_attrs(tie=(positive, negative)[tie_order(scores)[0]])


def of_fixed_states(
    probabilities: Probabilities,
    loss: xr.DataArray,
    states: Sequence[Any] | None,
    sample_dims: SampleDims,
) -> tuple[Probabilities, float]:
    """Return probabilities of states that no action changes, and their precision, or raise.

    Those that are chunked stay so.
    """
    read = partial(as_predictive, loss=loss, states=states, sample_dims=sample_dims)
    if chunked := chunked_cases(probabilities, loss, states):
        return probabilities, Partitions(chunked[0]).on_no_rows(read).precision
    predictive = read(probabilities)
    return predictive, predictive.precision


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
    # `decide` has the last word, which settles ties and actions that are beaten everywhere.
    middle = ((lower + upper) / 2).reset_coords(drop=True).rename(action="candidate")
    middle = middle.copy(data=np.stack([1 - middle[..., 1], middle[..., 1]], axis=-1))
    wins = decide(middle, loss)["decision"].rename(candidate="action") == loss["action"]
    return xr.Dataset({"lower": np.minimum(lower, upper), "upper": upper}).where(wins)


def _bands(costs: Floats) -> tuple[Floats, Floats]:
    """Return the ends over (..., action, state). They cross if the band is empty."""
    forbidden = np.isinf(costs)
    finite = np.where(forbidden.any(axis=-1, keepdims=True), np.nan, costs)
    here = finite[..., :, None, :] - finite[..., None, :, :]  # (..., action, rival, state)
    there = here[..., ::-1]
    with np.errstate(divide="ignore", invalid="ignore"):
        crossing = there / (there - here)
    lower = np.where(here < there, crossing, 0).max(axis=-2).clip(0, 1)
    upper = np.where(here > there, crossing, 1).min(axis=-2).clip(0, 1)
    # An action that one state forbids is open only where the other state is certain.
    return np.where(forbidden[..., ::-1], 1, lower) + 0.0, np.where(forbidden, 0, upper) + 0.0
