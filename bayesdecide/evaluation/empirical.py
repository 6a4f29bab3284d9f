"""The mean loss over a sample, and how far it may be from that of the population."""

from collections.abc import Hashable
from functools import reduce
from operator import add

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ..core.aliases import Floats
from ..core.arrays import as_array, require_numbers
from ..core.blocks import map_blocks, row_blocks
from ..core.errors import listing
from ..core.labels import label_array, locate, match, sorted_labels
from ..losses.inputs import case_dims
from .moments import SamplingDesign
from .uncertainty import mean_interval

_BLOCK_VALUES = 2**18
_LEAST_ROWS = 256  # adding two blocks' moments costs as much as reducing a few dozen rows


def empirical_risk(
    losses: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    dim: Hashable | None = None,
    ci_prob: float | None = None,
) -> xr.Dataset:
    """Return the mean loss, sum(w l) / sum(w), with its standard error.

    The standard error is sqrt(n / (n - 1) sum(w^2 (l - risk)^2)) / sum(w), which without weights
    is sd / sqrt(n). It is NaN for a single case. The interval allows for skew and a long tail,
    and is unbounded if all the losses are equal.

    Parameters
    ----------
    losses : DataArray, Series or array
        A loss for each case. Other dims are kept, so draws of losses give draws of the risk.
    weights : optional
        How much each case counts, as for a stratified sample. They match by label.
    groups : optional
        A label for each case. The result then has a dim ``group``.
    dim : str, optional
        The dim of the cases, if it is neither ``obs`` nor the only one without draws.
    ci_prob : float, optional
        The mass of ``risk_ci``, by default that of ArviZ's rcParams.

    Returns
    -------
    Dataset
        ``risk``, ``se``, ``risk_ci`` (ci_bound), and ``cases``, the number that have weight.

    Examples
    --------
    >>> result = empirical_risk([0, 0, 1, 3], groups=["a", "a", "b", "b"])
    >>> result.risk.values, result.se.values
    (array([0., 2.]), array([0., 1.]))
    """
    losses = require_numbers(as_array(losses, "the losses", dim or "obs"), "the losses")
    dim = _case_dim(losses, dim)
    losses = losses.compute()
    if not losses.values.min(initial=0) > -np.inf:
        bad = locate(~(losses > -np.inf))
        raise ValueError(f"The loss is NaN or -inf at {bad}. Drop that case or score it.")
    weights = None if weights is None else _checked_weights(weights, losses, dim)
    if groups is None:
        return _mean_loss(losses, weights, dim, ci_prob, "the cases")
    groups = _for_each_case(groups, "the groups", losses, dim)
    return _by_group(losses, weights, groups, dim, ci_prob)


def _case_dim(losses: xr.DataArray, dim: Hashable | None) -> Hashable:
    if dim is None and "obs" in losses.dims:
        dim = "obs"
    found = case_dims(losses) if dim is None else [dim]
    if len(found) != 1 or not losses.sizes.get(found[0]):
        raise ValueError(
            f"Found no cases to average in losses of the shape {dict(losses.sizes)}. Give a loss "
            "for each case, and name the dim of the cases with dim=."
        )
    return found[0]


def _for_each_case(
    values: ArrayLike, name: str, losses: xr.DataArray, dim: Hashable
) -> xr.DataArray:
    array = as_array(values, name, dim)
    if array.dims != (dim,):
        raise ValueError(
            f"Expected {name} to have a value for each {dim!r}, but its dims are "
            f"{listing(array.dims)}."
        )
    return match(array, losses, names=(name, "the losses"))


def _checked_weights(weights: ArrayLike, losses: xr.DataArray, dim: Hashable) -> Floats:
    weights = require_numbers(_for_each_case(weights, "the weights", losses, dim), "the weights")
    bad = ~((weights >= 0) & (weights < np.inf))
    if bad.any():
        raise ValueError(f"The weight of {locate(bad)} is not a finite number of 0 or more.")
    return weights.values.astype(float)


def _mean_loss(
    losses: xr.DataArray, weights: Floats | None, dim: Hashable, ci_prob: float | None, what: str
) -> xr.Dataset:
    if weights is not None and not weights.any():
        raise ValueError(f"The weights of {what} are all 0. Give some a positive weight.")
    values = losses.transpose(dim, ...).values.astype(float, copy=False)
    # The weights' scale means nothing, and could take their squares out of range.
    design = SamplingDesign(None if weights is None else weights / weights.max())
    blocks = row_blocks(len(values), max(_BLOCK_VALUES // max(values[0].size, 1), _LEAST_ROWS))
    mean = reduce(add, map_blocks(lambda rows: design[rows].mean(values[rows], skew=True), blocks))
    like = losses.isel({dim: 0}, drop=True)
    variables = {
        "risk": (like.dims, mean.value),
        "se": (like.dims, mean.se),
        "cases": round(mean.summed("count")),
        "risk_ci": mean_interval(mean, like, ci_prob),
    }
    return xr.Dataset(variables, like.coords)


def _by_group(
    losses: xr.DataArray,
    weights: Floats | None,
    groups: xr.DataArray,
    dim: Hashable,
    ci_prob: float | None,
) -> xr.Dataset:
    missing = groups.isnull()
    if missing.any():
        raise ValueError(f"The group of {locate(missing)} is missing. Give such cases a label too.")
    members = pd.Series(groups.values).groupby(groups.values, sort=False).indices
    labels = sorted_labels(label_array(members).tolist())
    rows = dict(zip(label_array(members).tolist(), members.values(), strict=True))
    parts = []
    for label in labels:
        own = None if weights is None else weights[rows[label]]
        parts.append(
            _mean_loss(losses[{dim: rows[label]}], own, dim, ci_prob, f"the group {label!r}")
        )
    return xr.concat(parts, "group").assign_coords(group=label_array(labels))
