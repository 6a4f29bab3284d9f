"""Packing draws into a DataTree that ArviZ reads, the same whichever sampler made them."""

from collections.abc import Mapping
from typing import Any

import pymc as pm
import xarray as xr
from arviz_base import dict_to_dataset
from numpy.typing import NDArray
from pymc.backends.arviz import find_constants
from pytensor.graph import graph_replace
from pytensor.graph.traversal import ancestors

from ..core.labels import label_array
from .affine import OtherForm, run_graph
from .graphs import OverDraws, free_ancestors

_MOST_DETERMINISTIC_VALUES = 2 * 10**7


def to_datatree(
    model: pm.Model,
    draws: Mapping[str, NDArray[Any]],
    stats: Mapping[str, NDArray[Any]] | None = None,
) -> xr.DataTree:
    """Label the (chain, draw, ...) arrays of the free variables, and add the model's data."""
    coords: Any = {name: label_array(v) for name, v in model.coords.items() if v is not None}
    dims: Any = {name: list(names) for name, names in model.named_vars_to_dims.items()}

    def group(values: Mapping[str, Any], sample_dims: list[str]) -> xr.Dataset:
        dataset = dict_to_dataset(
            dict(values),
            coords=coords,
            dims=dims,
            sample_dims=sample_dims,
            inference_library=pm,
            check_conventions=False,
        )
        dataset.attrs.pop("created_at", None)  # the same seed gives an identical result
        return dataset

    groups = {
        "posterior": group({**draws, **_deterministics(model, draws)}, ["chain", "draw"]),
        "sample_stats": group(stats or {}, ["chain", "draw"]),
        "observed_data": group(_observations(model), []),
        "constant_data": group(find_constants(model), []),
    }
    return xr.DataTree.from_dict({name: data for name, data in groups.items() if data.data_vars})


def _observations(model: pm.Model) -> dict[str, NDArray[Any]]:
    """Return the observed values of each variable, unless they depend on a parameter."""
    found = {}
    for variable in model.observed_RVs:
        try:
            (found[variable.name],) = run_graph([model.rvs_to_values[variable]])
        except OtherForm:
            continue
    return found


def _deterministics(model: pm.Model, draws: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Compute the Deterministics, except any so large that draws times rows would fill memory."""
    if not model.deterministics:
        return {}
    free = free_ancestors(model, model.deterministics)
    chains, length = next(iter(draws.values())).shape[:2]
    flat = [draws[v.name].reshape(chains * length, *draws[v.name].shape[2:]) for v in free]
    used = set(ancestors(model.deterministics, blockers=free))
    observed = {v: model.rvs_to_values[v] for v in model.observed_RVs if v in used}
    outputs = graph_replace(model.deterministics, observed) if observed else model.deterministics
    function = OverDraws(outputs, free)
    first = function(1, *(values[:1] for values in flat))
    kept = [
        at for at, v in enumerate(first) if v.size * chains * length <= _MOST_DETERMINISTIC_VALUES
    ]
    if len(kept) < len(first):
        function = OverDraws([outputs[at] for at in kept], free)
    return {
        model.deterministics[at].name: values.reshape(chains, length, *values.shape[1:]).copy()
        for at, values in zip(kept, function(chains * length, *flat), strict=True)
    }
