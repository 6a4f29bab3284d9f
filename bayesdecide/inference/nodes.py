"""Recognising one node of a PyTensor graph, and running it on arrays without compiling it.

Operations are recognised by the names of their classes, which are internal to PyTensor and PyMC and
so are never imported. If one is renamed, the models that use it go to NUTS.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from pytensor.graph import Apply, Variable
from pytensor.tensor.subtensor import indices_from_subtensor

from .small_matrices import cholesky, solve_triangular

ASSIGNMENTS = ("IncSubtensor", "AdvancedIncSubtensor")
_LEAST_BATCH = 4  # matrices for each of their rows


class NotLinear(Exception):
    """The model does not have the form that a fast sampler needs."""


def require(condition: object, reason: str = "") -> None:
    """Raise `NotLinear` unless the condition holds. The `reason` shows in the DEBUG log."""
    if not condition:
        raise NotLinear(reason)


@contextmanager
def reading(variable: Variable) -> Iterator[None]:
    """Name this variable of the model in any `NotLinear` that is raised."""
    try:
        yield
    except NotLinear as error:
        error.add_note(f"In the variable {variable.name!r}.")
        raise


def is_a(thing: object, *names: str) -> bool:
    """Return whether the class of `thing`, or one of its bases, has one of these names."""
    return not _class_names(type(thing)).isdisjoint(names)  # type: ignore[arg-type]


@cache
def _class_names(kind: type) -> frozenset[str]:
    return frozenset(base.__name__ for base in kind.__mro__)


def is_float(variable: Variable) -> bool:
    """Return whether a variable holds single or double precision numbers."""
    return getattr(variable.type, "dtype", "") in ("float32", "float64")


def perform(node: Apply, inputs: list[Any]) -> list[Any]:
    """Run a node on arrays, in the dtypes that compiled code would use."""
    if is_a(node.op, "Elemwise") and is_float(node.outputs[0]):
        # NumPy would take the logarithm of an int8 in half precision, and add booleans by "or".
        inputs = [np.asarray(x, np.result_type(x, node.outputs[0].dtype)) for x in inputs]
    elif is_a(node.op, "Blockwise"):  # PyTensor would loop over the batch in Python
        if is_a(node.op.core_op, "SpecifyAssumptions"):
            return inputs
        if _assigns_alike(node, inputs):
            return [_assign_batch(node, inputs)]
        if (result := _linear_algebra(node, inputs)) is not None:
            return [result]
        if not hasattr(node.tag, "gufunc"):
            node.op.prepare_node(node, None, None, "py")  # or it would compile its core as C
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    try:
        node.op.perform(node, inputs, storage)
    except NotImplementedError as error:
        raise NotLinear(f"{node.op} runs only when compiled") from error
    return [cell[0] for cell in storage]


def _linear_algebra(node: Apply, inputs: list[Any]) -> np.ndarray | None:
    """Factor or solve all at once, if the matrices are many, small, and in double precision."""
    op = node.op.core_op
    if not is_a(op, "Cholesky", "SolveTriangular") or any(x.dtype != float for x in inputs):
        return None
    matrices, *others = inputs
    if matrices.size < _LEAST_BATCH * matrices.shape[-1] ** 3 or not matrices.size:
        return None
    if is_a(op, "Cholesky"):
        return cholesky(matrices) if op.lower else None
    if op.unit_diagonal:
        return None
    if op.b_ndim == 1:
        return solve_triangular(matrices, others[0][..., None], lower=op.lower)[..., 0]
    return solve_triangular(matrices, others[0], lower=op.lower)


def _assigns_alike(node: Apply, inputs: list[Any]) -> bool:
    """Return whether a node assigns to the same elements of each array along one batch axis."""
    return (
        is_a(node.op.core_op, *ASSIGNMENTS)
        and not getattr(node.op.core_op, "ignore_duplicates", False)
        and node.op.batch_ndim(node) == 1
        and all(len(index) == 1 for index in inputs[2:])
    )


def _assign_batch(node: Apply, inputs: list[Any]) -> np.ndarray:
    """With the batch as the last axis, one assignment serves all of it."""
    op, (target, values, *indexes) = node.op.core_op, inputs
    place = indices_from_subtensor([index[0][()] for index in indexes], op.idx_list)
    result = np.broadcast_to(target, (max(len(target), len(values)), *target.shape[1:])).copy()
    changed, values = np.moveaxis(result, 0, -1), np.moveaxis(values, 0, -1)
    if op.set_instead_of_inc:
        changed[place] = values
    else:
        np.add.at(changed, place, values)
    return result
