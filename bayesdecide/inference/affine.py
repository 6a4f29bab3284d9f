"""Running a PyTensor graph on values that are affine in the parameters, without compiling it.

Each tensor is either a plain array, if no parameter reaches it, or an `Affine`. A graph that
comes through whole is linear, and its sparse design matrix falls out on the way.

Operations are known by the names of their classes, which are internal to PyTensor and PyMC and so
are never imported. One that is renamed is merely unknown, and costs the models that use it their
fast sampler.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pytensor.graph.traversal import toposort
from scipy import sparse

from ..core.aliases import Floats

# Operations that only move the elements of their first input, and those that move all inputs'.
_MOVES = (
    *("DimShuffle", "Reshape", "JoinDims", "SplitDims", "SpecifyShape", "ViewOp", "CheckAndRaise"),
    *("Subtensor", "AdvancedSubtensor", "Alloc"),
)
_JOINS = ("Join", "MakeVector")


class OtherForm(Exception):
    """The graph does not have the form that was looked for."""


def require(condition: Any) -> None:
    """Raise `OtherForm` unless the condition holds."""
    if not condition:
        raise OtherForm


def is_a(thing: object, *names: str) -> bool:
    """Return whether the class of `thing`, or one of its bases, has one of these names."""
    return any(kind.__name__ in names for kind in type(thing).__mro__)


@dataclass(frozen=True)
class Affine:
    """A tensor whose flattened elements are ``matrix @ parameters + offset``."""

    matrix: sparse.csr_array
    offset: Floats  # has the tensor's shape

    @classmethod
    def of(cls, value: Any, parameters: int) -> Self:
        """Return `value` itself, or a constant as an `Affine`."""
        if isinstance(value, cls):
            return value
        return cls(sparse.csr_array((np.size(value), parameters)), np.asarray(value, dtype=float))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.offset.shape

    def positions(self) -> NDArray[np.intp]:
        """Number the elements, in the tensor's shape."""
        return np.arange(self.offset.size).reshape(self.shape)

    def take(self, positions: NDArray[np.intp]) -> "Affine":
        """Return the tensor of the elements at `positions`."""
        flat = positions.ravel()
        unmoved = len(flat) == self.offset.size and (np.diff(flat) == 1).all()
        matrix = self.matrix if unmoved else self.matrix[flat]
        return Affine(matrix, np.asarray(self.offset.ravel()[positions]))

    def mapped(self, linear: Any, shape: tuple[int, ...]) -> "Affine":
        """Apply a sparse matrix to the flattened elements."""
        linear = sparse.csr_array(linear, dtype=float)
        return Affine(linear @ self.matrix, (linear @ self.offset.ravel()).reshape(shape))

    def broadcast(self, shape: tuple[int, ...]) -> "Affine":
        return self.take(np.broadcast_to(self.positions(), shape))

    def scaled(self, factor: Any) -> "Affine":
        shape = np.broadcast_shapes(self.shape, np.shape(factor))
        factors = np.broadcast_to(factor, shape).ravel()
        return self.broadcast(shape).mapped(sparse.diags_array(factors, dtype=float), shape)

    def plus(self, other: "Affine") -> "Affine":
        shape = np.broadcast_shapes(self.shape, other.shape)
        left, right = self.broadcast(shape), other.broadcast(shape)
        return Affine(left.matrix + right.matrix, np.asarray(left.offset + right.offset))


def run_graph(outputs: Sequence[Any], given: Mapping[Any, Any] | None = None) -> list[Any]:
    """Evaluate `outputs` from the `given` variables. Raise `OtherForm` unless they are affine."""
    values = dict(given or {})

    def value_of(variable: Any) -> Any:
        if variable in values:
            return values[variable]
        require(not is_random(variable))
        return variable.get_value(borrow=True) if hasattr(variable, "get_value") else variable.data

    for node in toposort(outputs, blockers=list(values)):
        inputs = [value_of(variable) for variable in node.inputs]
        if is_a(node.op, "OpFromGraph"):  # its own `perform` would compile
            inner = dict(zip(node.op.inner_inputs, inputs, strict=True))
            results = run_graph(node.op.inner_outputs, inner)
        elif any(isinstance(value, Affine) for value in inputs):
            results = [_apply(node, inputs)]
        else:
            results = _perform(node, inputs)
        values.update(zip(node.outputs, results, strict=True))
    return [value_of(output) for output in outputs]


def is_random(variable: Any) -> bool:
    """Return whether a variable of a graph holds a random number generator."""
    return hasattr(variable, "get_value") and isinstance(
        variable.get_value(borrow=True), np.random.Generator
    )


def _perform(node: Any, inputs: list[Any]) -> list[Any]:
    """Run a node on arrays, in the dtypes that compiled code would use."""
    if is_a(node.op, "Elemwise") and _is_float(node.outputs[0]):
        # NumPy would take the logarithm of an int8 in half precision, and add booleans by "or".
        inputs = [np.asarray(x, np.result_type(x, node.outputs[0].dtype)) for x in inputs]
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    try:
        node.op.perform(node, inputs, storage)
    except NotImplementedError as error:
        raise OtherForm from error
    return [cell[0] for cell in storage]


def _is_float(variable: Any) -> bool:
    return getattr(variable.type, "dtype", "") in ("float32", "float64")


def _apply(node: Any, inputs: list[Any]) -> Any:
    op = getattr(node.op, "core_op", node.op)
    width = next(value.matrix.shape[1] for value in inputs if isinstance(value, Affine))
    if is_a(node.op, "Shape", "Shape_i"):
        return _perform(node, [inputs[0].offset])[0]
    require(len(node.outputs) == 1 and _is_float(node.outputs[0]))
    if is_a(node.op, *_MOVES, *_JOINS):
        return _move(node, inputs, width)
    if is_a(node.op, "IncSubtensor", "AdvancedIncSubtensor"):
        return _assign(node, inputs, width)
    if is_a(node.op, "Elemwise"):
        return _elementwise(op.scalar_op, inputs, width)
    if is_a(node.op, "Sum"):
        return _sum(inputs[0], op.axis)
    if is_a(op, "Dot", "StructuredDot"):
        return _product(*inputs)
    raise OtherForm


def _move(node: Any, inputs: list[Any], width: int, moved: int = 1) -> Affine:
    """Run the operation on the numbers of its first inputs' elements, to learn where each goes.

    Which inputs are data follows from their place and never their dtype: a baseline can be an
    integer, like an index.
    """
    moved = len(inputs) if is_a(node.op, *_JOINS) else moved
    parts = [Affine.of(value, width) for value in inputs[:moved]]
    starts = accumulate((part.offset.size for part in parts), initial=0)
    numbered = [
        np.asarray(part.positions() + start, float)
        for part, start in zip(parts, starts, strict=False)
    ]
    whole = Affine(
        sparse.vstack([part.matrix for part in parts], "csr") if parts[1:] else parts[0].matrix,
        np.concatenate([part.offset.ravel() for part in parts]),
    )
    return whole.take(np.asarray(_perform(node, numbered + inputs[moved:])[0]).astype(np.intp))


def _assign(node: Any, inputs: list[Any], width: int) -> Affine:
    """Read ``x[index].set(y)``, another way to write a baseline level."""
    require(node.op.set_instead_of_inc)
    return _move(node, inputs, width, moved=2)


def _elementwise(op: Any, inputs: list[Any], width: int) -> Affine:
    first, *rest = terms = [Affine.of(value, width) for value in inputs]
    varying = [value for value in inputs if isinstance(value, Affine)]
    fixed = [np.asarray(value, float) for value in inputs if not isinstance(value, Affine)]
    match type(op).__name__:
        case "Add":
            return reduce(Affine.plus, terms)
        case "Sub":
            return first.plus(rest[0].scaled(-1))
        case "Neg":
            return first.scaled(-1)
        case "Identity" | "Cast":
            return first
        case "Mul" if len(varying) == 1:
            return reduce(Affine.scaled, fixed, varying[0])
        case "TrueDiv" if not isinstance(inputs[1], Affine):
            return first.scaled(1 / fixed[0])
        case "Switch" if not isinstance(inputs[0], Affine):
            return rest[0].scaled(fixed[0] != 0).plus(rest[1].scaled(fixed[0] == 0))
    raise OtherForm


def _sum(value: Affine, axis: tuple[int, ...] | None) -> Affine:
    kept = value.offset.sum(axis=axis, keepdims=True)
    target = np.broadcast_to(np.arange(kept.size).reshape(kept.shape), value.shape).ravel()
    entries = np.ones(len(target)), (target, np.arange(len(target)))
    adding = sparse.coo_array(entries, shape=(kept.size, len(target)))
    return value.mapped(adding, np.squeeze(kept, axis).shape)


def _product(left: Any, right: Any) -> Affine:
    if len(left.shape) != 2 or len(right.shape) != 2 or type(left) is type(right):
        raise OtherForm
    rows, columns = shape = left.shape[0], right.shape[1]
    if isinstance(left, Affine):
        return left.mapped(sparse.kron(sparse.eye_array(rows), right.T, "csr"), shape)
    if columns > 1:
        left = sparse.kron(sparse.csr_array(left), sparse.eye_array(columns), "csr")
    return right.mapped(left, shape)
