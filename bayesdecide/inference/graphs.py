"""Evaluating parts of a PyMC model for all posterior draws at once, leaving the model untouched."""

import threading
from collections.abc import Mapping, Sequence

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pytensor.compile.mode import Mode
from pytensor.graph import Variable, vectorize_graph
from pytensor.graph.traversal import ancestors

from ..core.errors import listing
from ..core.labels import label_array, match

# Whole-array NumPy calls run as fast as compiled code here, and save seconds of compiling.
NUMPY_MODE = Mode("py", "fast_run").excluding("fusion", "BlasOpt", "inplace", "cxx_only")


class OverDraws:
    """A function of the posterior and of some other `inputs`, with a first axis of draws.

    `batched` variables are given for each draw, like the posterior; `inputs` are given once.
    """

    def __init__(
        self,
        outputs: Sequence[Variable],
        batched: Sequence[Variable],
        inputs: Mapping[Variable, Variable] | None = None,
    ) -> None:
        replacements = {
            variable: pt.tensor(dtype=variable.dtype, shape=(None, *variable.type.shape))
            for variable in batched
        } | dict(inputs or {})
        self._function = pytensor.function(
            list(replacements.values()),
            vectorize_graph(list(outputs), replacements),
            mode=NUMPY_MODE,
            on_unused_input="ignore",
            allow_input_downcast=True,
        )
        self._ndims = [output.ndim for output in outputs]
        self._lock = threading.Lock()

    def __call__(self, draws: int, *values: np.ndarray) -> list[np.ndarray]:
        with self._lock, np.errstate(all="ignore"):
            results = self._function(*values)
        return [
            np.broadcast_to(result, (draws, *result.shape[result.ndim - ndim :]))
            for result, ndim in zip(results, self._ndims, strict=True)
        ]


def free_ancestors(model: pm.Model, outputs: Sequence[Variable]) -> list[Variable]:
    """Return the free variables that `outputs` use directly."""
    used = set(ancestors(outputs, blockers=model.free_RVs))
    return [variable for variable in model.free_RVs if variable in used]


def flat_draws(
    model: pm.Model, posterior: xr.Dataset, variables: Sequence[Variable]
) -> list[np.ndarray]:
    """Return the draws of each variable as (draw, ...), in the model's own order of labels."""
    if absent := [variable.name for variable in variables if variable.name not in posterior]:
        raise ValueError(
            f"The posterior lacks the free variables {listing(absent)}; it has "
            f"{listing(posterior.data_vars)}. Sample this model again, without var_names=."
        )
    arrays = []
    for variable in variables:
        draws = posterior[variable.name].transpose("chain", "draw", ...)
        dims = [dim for dim in model.named_vars_to_dims.get(variable.name, ()) if dim in draws.dims]
        if len(dims) == draws.ndim - 2:
            labels = {d: label_array(model.coords[d]) for d in dims if model.coords[d] is not None}
            draws = match(draws, xr.Dataset(coords=labels), names=("the posterior", "the model"))
            draws = draws.transpose("chain", "draw", *dims)
        arrays.append(draws.values.reshape(-1, *draws.shape[2:]))
    return arrays
