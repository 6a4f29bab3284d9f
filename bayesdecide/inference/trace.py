"""Packing draws into a DataTree that ArviZ reads, the same whichever sampler made them."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from arviz_base import make_attrs, rcParams
from numpy.typing import NDArray
from pytensor.graph import graph_replace, rewrite_graph
from pytensor.graph.traversal import ancestors
from scipy import sparse

from ..core.labels import label_array
from .affine import is_random, run_graph
from .graphs import OverDraws, free_ancestors

_MOST_DETERMINISTIC_VALUES = 2 * 10**7
SAMPLE_DIMS = ("chain", "draw")


def to_datatree(
    model: pm.Model,
    draws: Mapping[str, NDArray[Any]],
    stats: Mapping[str, NDArray[Any]] | None = None,
) -> xr.DataTree:
    """Label the (chain, draw, ...) arrays of the free variables, and add the model's data."""
    labels = {name: label_array(v) for name, v in model.coords.items() if v is not None}
    dims = model.named_vars_to_dims
    observed, constant = _data(model)
    groups = {
        "posterior": _group({**draws, **_deterministics(model, draws)}, dims, labels, SAMPLE_DIMS),
        # A statistic may share its name with a variable of the model, but never its dims.
        "sample_stats": _group(stats or {}, {}, {}, SAMPLE_DIMS),
        "observed_data": _group(observed, dims, labels),
        "constant_data": _group(constant, dims, labels),
    }
    attrs = make_attrs(inference_library=pm)
    attrs.pop("created_at", None)  # the same seed gives an identical result
    return xr.DataTree.from_dict(
        {name: data.assign_attrs(attrs | data.attrs) for name, data in groups.items() if data}
    )


def _group(
    arrays: Mapping[str, NDArray[Any]],
    dims: Mapping[str, Sequence[str | None]],
    labels: Mapping[str, NDArray[Any]],
    sample_dims: Sequence[str] = (),
) -> xr.Dataset:
    """Label arrays as ArviZ does, which would copy all the model's labels for each of them."""
    variables, coords = {}, {}
    for name, values in arrays.items():
        given = [*sample_dims, *dims.get(name, ())]
        given += [None] * (np.ndim(values) - len(given))
        unnamed = (f"{name}_dim_{number}" for number in count())
        variables[name] = variable = xr.Variable([dim or next(unnamed) for dim in given], values)
        for dim, size in variable.sizes.items():
            coords[dim] = labels.get(str(dim), np.arange(size) + rcParams["data.index_origin"])
    return xr.Dataset(variables, coords, {"sample_dims": list(sample_dims)})


def _data(model: pm.Model) -> tuple[dict[str, NDArray[Any]], dict[str, NDArray[Any]]]:
    """Return the observed values, unless they depend on a parameter, and the other data."""
    values = {variable.name: model.rvs_to_values[variable] for variable in model.observed_RVs}
    used = set(ancestors(values.values()))
    observed = {name: v for name, v in values.items() if not any(map(is_random, ancestors([v])))}
    constant = {variable.name: variable for variable in model.data_vars if variable not in used}
    return _copies(observed), _copies(constant)


def _copies(variables: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    """Evaluate and copy the dense ones; a DataTree holds no sparse matrix."""
    values = zip(variables, run_graph(list(variables.values())), strict=True)
    return {name: np.array(value) for name, value in values if not sparse.issparse(value)}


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
    outputs, free = _as_tensors(outputs, free)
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


def _as_tensors(outputs: list[Any], inputs: list[Any]) -> tuple[list[Any], list[Any]]:
    """Rewrite a graph of `pymc.dims`, whose axes are named, as one of plain tensors."""
    if not any(hasattr(variable.type, "dims") for variable in ancestors(outputs, blockers=inputs)):
        return outputs, inputs
    from pytensor.xtensor import as_xtensor

    plain = [pt.tensor(dtype=variable.dtype, shape=variable.type.shape) for variable in inputs]
    named = {
        variable: as_xtensor(tensor, variable.dims) if hasattr(variable.type, "dims") else tensor
        for variable, tensor in zip(inputs, plain, strict=True)
    }
    outputs = [pt.as_tensor(output, allow_xtensor_conversion=True) for output in outputs]
    outputs = graph_replace(outputs, named)
    return rewrite_graph(outputs, include=("lower_xtensor", "canonicalize")), plain
