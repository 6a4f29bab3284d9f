"""Refusing, before any sampling, a model that has no one posterior or none that can be stored."""

from functools import reduce
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.traversal import toposort

from ..core.errors import listing
from .affine import OtherForm, run_graph
from .trace import SAMPLE_DIMS

_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}
_NARROW = {"bool", "int8", "uint8", "int16", "uint16", "int32", "uint32"}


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
    for node in toposort([*model.basic_RVs, *model.potentials]):
        if _overflows(node):
            raise ValueError(
                f"The model's arithmetic on {listing(map(str, node.inputs))} overflows its dtype, "
                f"{node.outputs[0].dtype}, and PyTensor's backends disagree on the result. Cast "
                "the data with .astype('int64'), or write a | b for either of two flags."
            )


def _overflows(node: Any) -> bool:
    """True + True is 1 in NumPy, and in compiled code 1 or 2 as the graph's rewriting falls.

    One model can then have one meaning in its density, and another in its gradient or predictions.
    """
    exact = _ARITHMETIC.get(type(getattr(node.op, "scalar_op", None)).__name__)
    if exact is None or node.outputs[0].dtype not in _NARROW:
        return False
    try:
        result, *inputs = run_graph([node.outputs[0], *node.inputs])
    except OtherForm:  # it depends on a parameter
        return False
    return bool((reduce(exact, (np.asarray(x, float) for x in inputs)) != result).any())
