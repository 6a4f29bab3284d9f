"""Running a PyTensor graph on values that are affine in the parameters, without compiling it.

Each tensor is either a plain array, if no parameter reaches it, or an `Affine`. A graph that
comes through whole is proved linear, and its sparse design matrix falls out on the way.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
import pytensor.scalar as scalar
from numpy.typing import NDArray
from pytensor.compile.ops import ViewOp
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.sparse.math import Dot as SparseDot
from pytensor.sparse.math import StructuredDot
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor
from scipy import sparse

from ..core.aliases import Floats

# Operations that only move the elements of their float inputs.
_MOVES = (
    *(DimShuffle, Reshape, JoinDims, SplitDims, SpecifyShape, ViewOp, CheckAndRaise),
    *(Subtensor, AdvancedSubtensor, Join, MakeVector, Alloc),
)


class OtherForm(Exception):
    """The graph does not have the form that was looked for."""


def require(condition: Any) -> None:
    """Raise `OtherForm` unless the condition holds."""
    if not condition:
        raise OtherForm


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
        linear = sparse.csr_array(linear)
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
        if isinstance(variable.type, RandomType):
            raise OtherForm
        return variable.get_value(borrow=True) if hasattr(variable, "get_value") else variable.data

    for node in toposort(outputs, blockers=list(values)):
        inputs = [value_of(variable) for variable in node.inputs]
        if any(isinstance(value, Affine) for value in inputs):
            values[node.outputs[0]] = _apply(node, inputs)
        else:
            values.update(zip(node.outputs, _perform(node, inputs), strict=True))
    return [value_of(output) for output in outputs]


def _perform(node: Any, inputs: list[Any]) -> list[Any]:
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    try:
        node.op.perform(node, inputs, storage)
    except NotImplementedError as error:
        raise OtherForm from error
    return [cell[0] for cell in storage]


def _apply(node: Any, inputs: list[Any]) -> Any:
    op = node.op.core_op if isinstance(node.op, Blockwise) else node.op
    width = next(value.matrix.shape[1] for value in inputs if isinstance(value, Affine))
    if isinstance(node.op, Shape | Shape_i):
        return _perform(node, [inputs[0].offset])[0]
    if isinstance(node.op, _MOVES):
        return _move(node, inputs, width)
    if isinstance(node.op, Elemwise):
        return _elementwise(op.scalar_op, inputs, width)
    if isinstance(node.op, Sum):
        return _sum(inputs[0], op.axis)
    if isinstance(op, Dot | StructuredDot | SparseDot):
        return _product(*inputs)
    raise OtherForm


def _move(node: Any, inputs: list[Any], width: int) -> Affine:
    """Run the operation on the elements' numbers, to learn where it puts each."""
    parts: list[Affine] = []
    numbered = []
    for variable, value in zip(node.inputs, inputs, strict=True):
        if getattr(variable.type, "dtype", "").startswith("float"):
            part = Affine.of(value, width)
            value = np.asarray(part.positions() + sum(p.offset.size for p in parts), dtype=float)
            parts.append(part)
        numbered.append(value)
    if node.outputs[0].type.dtype != "float64":
        raise OtherForm
    whole = Affine(
        sparse.vstack([part.matrix for part in parts], "csr") if parts[1:] else parts[0].matrix,
        np.concatenate([part.offset.ravel() for part in parts]),
    )
    return whole.take(np.asarray(_perform(node, numbered)[0]).astype(np.intp))


def _elementwise(op: Any, inputs: list[Any], width: int) -> Affine:
    first, *rest = terms = [Affine.of(value, width) for value in inputs]
    varying = [value for value in inputs if isinstance(value, Affine)]
    fixed = [value for value in inputs if not isinstance(value, Affine)]
    match op:
        case scalar.Add():
            return reduce(Affine.plus, terms)
        case scalar.Sub():
            return first.plus(rest[0].scaled(-1))
        case scalar.Neg():
            return first.scaled(-1)
        case scalar.Identity():
            return first
        case scalar.Mul() if len(varying) == 1:
            return reduce(Affine.scaled, fixed, varying[0])
        case scalar.TrueDiv() if not isinstance(inputs[1], Affine):
            return first.scaled(1 / inputs[1])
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
