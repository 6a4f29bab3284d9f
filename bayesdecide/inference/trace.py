"""Packing draws into a DataTree that ArviZ reads, the same whichever sampler made them."""

from collections.abc import Mapping, Sequence
from itertools import count

import numpy as np
import pymc as pm
import xarray as xr
from arviz_base import make_attrs, rcParams
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from scipy import sparse

from ..core.labels import label_array
from .affine import holds_generator, run_graph
from .deterministics import deterministics

SAMPLE_DIMS = ("chain", "draw")


def to_datatree(
    model: pm.Model,
    draws: Mapping[str, np.ndarray],
    stats: Mapping[str, np.ndarray] | None = None,
) -> xr.DataTree:
    """Label the (chain, draw, ...) arrays of the free variables, and add the model's data."""
    labels = {name: label_array(v) for name, v in model.coords.items() if v is not None}
    dims = model.named_vars_to_dims
    observed, constant = _data(model)
    groups = {
        "posterior": _group({**draws, **deterministics(model, draws)}, dims, labels, SAMPLE_DIMS),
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
    arrays: Mapping[str, np.ndarray],
    dims: Mapping[str, Sequence[str | None]],
    labels: Mapping[str, np.ndarray],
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


def _data(model: pm.Model) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Return the observed values, unless they depend on a parameter, and the other data."""
    values = {variable.name: model.rvs_to_values[variable] for variable in model.observed_RVs}
    used = set(ancestors(values.values()))
    observed = {
        name: v for name, v in values.items() if not any(map(holds_generator, ancestors([v])))
    }
    constant = {variable.name: variable for variable in model.data_vars if variable not in used}
    return _copies(observed), _copies(constant)


def _copies(variables: Mapping[str, Variable]) -> dict[str, np.ndarray]:
    """Evaluate and copy the dense ones; a DataTree holds no sparse matrix."""
    values = zip(variables, run_graph(list(variables.values())), strict=True)
    return {name: np.array(value) for name, value in values if not sparse.issparse(value)}
