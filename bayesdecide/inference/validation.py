"""Refusing a model whose posterior is improper, ambiguous, or cannot be stored."""

from functools import reduce

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph import Apply
from pytensor.graph.traversal import ancestors, toposort

from ..core.aliases import Floats
from ..core.errors import listing
from .affine import run_graph
from .graphs import NUMPY_MODE
from .nodes import NotLinear, is_a
from .trace import SAMPLE_DIMS

_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}
_NARROW = {"bool", "int8", "uint8", "int16", "uint16", "int32", "uint32"}
_UNBOUNDED = "the data fit as well however large they grow, as when columns separate the outcomes"
_STRETCHES = 16.0 ** np.arange(1, 16)


def check_model(model: pm.Model) -> None:
    """Raise `ValueError` if the model cannot be sampled as it is written."""
    if not isinstance(model, pm.Model):
        raise ValueError(f"Expected a pymc.Model, but got a {type(model).__name__}.")
    if not model.free_RVs:
        raise ValueError("The model has no free variable, so there is nothing to sample.")
    names = [variable.name for variable in (*model.free_RVs, *model.deterministics)]
    if taken := [name for name in names if name in SAMPLE_DIMS]:
        raise ValueError(
            f"The model has variables named {listing(taken)}, but a posterior keeps the names "
            f"{listing(SAMPLE_DIMS)} for its own dims. Rename them."
        )
    if flat := [v for v in model.free_RVs if is_a(v.owner.op, "FlatRV", "HalfFlatRV")]:
        parents = [parent for variable in model.basic_RVs for parent in variable.owner.inputs]
        observed = [model.rvs_to_values[variable] for variable in model.observed_RVs]
        used = set(ancestors([*parents, *observed, *model.potentials]))
        if unused := [variable.name for variable in flat if variable not in used]:
            raise _improper(unused, "no data bear on them")
    for node in toposort([*model.basic_RVs, *model.potentials]):
        if _overflows(node):
            raise ValueError(
                f"The model's arithmetic on {listing(map(str, node.inputs))} overflows its dtype, "
                f"{node.outputs[0].dtype}, and PyTensor's backends disagree on the result. Cast "
                "the data with .astype('int64'), or write a | b for either of two flags."
            )


def check_proper(model: pm.Model, posterior: xr.Dataset) -> None:
    """Raise `ValueError` if draws with flat priors are running off along a ray of high density.

    Such a posterior has infinite mass. NUTS would follow it with the longest trees, in vain.
    """
    from pymc.initial_point import make_initial_point_fn

    names = [
        variable.name
        for variable in model.free_RVs
        if is_a(variable.owner.op, "FlatRV") and model.rvs_to_transforms[variable] is None
    ]
    if not names:
        return
    draw = {variable: posterior[variable.name].values[0, -1] for variable in model.free_RVs}
    logp = model.compile_logp(mode=NUMPY_MODE)
    with np.errstate(all="ignore"):
        point = make_initial_point_fn(model=model, overrides=draw)(0)
        least = logp(point) - 1
        if not np.isfinite(least):
            return
        for bound in _runaway_bounds(np.concatenate([abs(point[n]).ravel() for n in names])):
            far = {name: abs(point[name]) >= bound for name in names}
            if all(logp(_stretched(point, far, by)) >= least for by in _STRETCHES):
                running = [name for name in names if far[name].any()]
                raise _improper(running, _UNBOUNDED)


def _stretched(
    point: dict[str, Floats], far: dict[str, NDArray[np.bool_]], by: float
) -> dict[str, Floats]:
    """Multiply the values that are marked in `far`."""
    moved = {name: np.where(marks, point[name] * by, point[name]) for name, marks in far.items()}
    return point | {name: values.astype(point[name].dtype) for name, values in moved.items()}


def _runaway_bounds(sizes: Floats) -> Floats:
    """Return thresholds for the values that may be diverging: the few largest, and then all."""
    sizes = np.unique(sizes[sizes > 0])
    after_widest_gap = sizes[1:][np.diff(np.log(sizes)).argsort()[-1:]]
    return np.append(after_widest_gap, sizes[:1])


def _improper(names: list[str], reason: str) -> ValueError:
    return ValueError(
        f"The posterior is improper: {listing(names)} have flat priors, and {reason}. Give them "
        "proper priors, such as pm.Normal."
    )


def _overflows(node: Apply) -> bool:
    """Return whether a node's arithmetic on the data overflows a narrow dtype.

    True + True is 1 in NumPy, and 1 or 2 in compiled code, depending on the graph's rewrites. The
    density could then disagree with its own gradient, or with the predictions.
    """
    exact = _ARITHMETIC.get(type(getattr(node.op, "scalar_op", None)).__name__)
    if exact is None or node.outputs[0].dtype not in _NARROW:
        return False
    try:
        result, *inputs = run_graph([node.outputs[0], *node.inputs])
    except NotLinear:  # it depends on a parameter
        return False
    return bool((reduce(exact, (np.asarray(x, float) for x in inputs)) != result).any())
