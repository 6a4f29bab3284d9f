"""Running a PyTensor graph on values that are affine in the parameters, without compiling it.

Each tensor is either a plain array, if no parameter reaches it, or an `Affine`. If every operation
keeps its result affine, the outputs hold the model's sparse design matrix. Where a scale multiplies
an effect, the product is one more column of that matrix: see `Monomials`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pytensor.graph import Apply, Op, Variable, vectorize_graph
from pytensor.graph.traversal import toposort
from scipy import sparse

from ..core.aliases import Floats
from .nodes import ASSIGNMENTS, NotLinear, is_a, is_float, perform, require

# Operations that only move the elements of their first input, and those that move all inputs'.
MOVES = (
    *("DimShuffle", "Reshape", "JoinDims", "SplitDims", "SpecifyShape", "ViewOp", "CheckAndRaise"),
    *("Subtensor", "AdvancedSubtensor", "Alloc", "SpecifyAssumptions"),
)
_JOINS = ("Join", "MakeVector")
_MOST_MONOMIALS = 128
_MOST_ENTRIES = 2 * 10**8


type Value = np.ndarray | Affine


def operation(variable: Variable) -> Any:
    """Return the op that made a variable, less any broadcasting around it, or else None."""
    op = variable.owner and variable.owner.op
    return op.scalar_op if is_a(op, "Elemwise") else getattr(op, "core_op", op)


@dataclass(frozen=True)
class Affine:
    """A tensor whose flattened elements are ``matrix @ parameters + offset``."""

    matrix: sparse.csr_array
    offset: Floats  # has the tensor's shape

    @classmethod
    def of(cls, value: ArrayLike | Value, parameters: int) -> "Affine":
        """Return `value` itself, or a constant as an `Affine`."""
        if isinstance(value, Affine):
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
        require(
            unmoved or np.diff(self.matrix.indptr)[flat].sum() <= _MOST_ENTRIES,
            "the design is too large",
        )
        matrix = self.matrix if unmoved else self.matrix[flat]
        return Affine(matrix, np.asarray(self.offset.ravel()[positions]))

    def mapped(self, linear: np.ndarray | sparse.sparray, shape: tuple[int, ...]) -> "Affine":
        """Apply a sparse matrix to the flattened elements."""
        linear = sparse.csr_array(linear, dtype=float)
        return Affine(linear @ self.matrix, (linear @ self.offset.ravel()).reshape(shape))

    def broadcast(self, shape: tuple[int, ...]) -> "Affine":
        return self if shape == self.shape else self.take(np.broadcast_to(self.positions(), shape))

    def scaled(self, factor: ArrayLike) -> "Affine":
        shape = np.broadcast_shapes(self.shape, np.shape(factor))
        whole, factors = self.broadcast(shape), np.broadcast_to(factor, shape)
        matrix = whole.matrix.copy()
        matrix.data *= np.repeat(factors.ravel(), np.diff(matrix.indptr))
        matrix.eliminate_zeros()
        return Affine(matrix, np.asarray(whole.offset * factors))

    def plus(self, other: "Affine") -> "Affine":
        shape = np.broadcast_shapes(self.shape, other.shape)
        left, right = self.broadcast(shape), other.broadcast(shape)
        return Affine(left.matrix + right.matrix, np.asarray(left.offset + right.offset))


class Monomials:
    """Products of powers of some factors, which are functions of the hyperparameters alone.

    In ``sigma * z + mu``, with effects z and mu, the monomials are 1 and sigma. Each has a block of
    columns in an `Affine`: itself times each of the `effects`, and then itself alone. The first is
    the empty product, 1, whose last column is the offset instead.
    """

    def __init__(self, effects: int, factors: int) -> None:
        self.effects, self.block = effects, effects + 1
        self.width = self.block * (_MOST_MONOMIALS if factors else 1)
        self.powers = [(0,) * factors]

    def number(self, powers: Iterable[int]) -> int:
        """Return the position of a monomial, which may be new."""
        powers = tuple(map(int, powers))
        if powers not in self.powers:
            require(len(self.powers) < _MOST_MONOMIALS, "there are too many products of scales")
            self.powers.append(powers)
        return self.powers.index(powers)

    def is_scale(self, value: Value) -> bool:
        """Return whether a value depends on no effect."""
        if not isinstance(value, Affine):
            return True
        return bool((value.matrix.indices % self.block == self.effects).all())

    def product(
        self, multiply: Callable[[Affine, np.ndarray], Affine], value: Value, scale: Value
    ) -> Affine:
        """Multiply any value by a scale. `multiply` does it for a plain array."""
        value = Affine.of(value, self.width)
        parts = (self._times(multiply(value, array), by) for by, array in self._expand(scale))
        return reduce(Affine.plus, parts)

    def reciprocal(self, scale: Value) -> Value:
        """Invert a scale, each of whose elements is a multiple of one monomial."""
        if not isinstance(scale, Affine):
            return 1 / np.asarray(scale, float)
        counts = np.diff(scale.matrix.indptr).reshape(scale.shape)
        require(self.is_scale(scale) and (counts + (scale.offset != 0) == 1).all())
        matrix = scale.matrix.copy()
        matrix.data = 1 / matrix.data
        matrix.indices = self._renumbered(matrix.indices, np.negative)
        return Affine(matrix, np.asarray((1 - counts) / (scale.offset + counts)))

    def _expand(self, scale: Value) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each monomial in a scale, with the array that it multiplies."""
        if not isinstance(scale, Affine):
            yield 0, scale
            return
        require(self.is_scale(scale), "two effects are multiplied")
        if scale.offset.any() or not scale.matrix.nnz:
            yield 0, scale.offset
        for column in np.unique(scale.matrix.indices):
            yield column // self.block, scale.matrix[:, [column]].toarray().reshape(scale.shape)

    def _times(self, value: Affine, monomial: int) -> Affine:
        if not monomial:
            return value
        (rows,) = np.nonzero(value.offset.ravel())
        entries = value.offset.ravel()[rows], (rows, np.full(len(rows), self.effects))
        matrix = value.matrix + sparse.csr_array(entries, shape=value.matrix.shape)
        columns = self._renumbered(matrix.indices, lambda old: np.add(old, self.powers[monomial]))
        matrix = sparse.csr_array((matrix.data, columns, matrix.indptr), shape=matrix.shape)
        require(self.effects not in columns)  # a scale that cancels would belong in the offset
        return Affine(matrix, np.zeros(value.shape))

    def _renumbered(
        self, columns: NDArray[np.integer], change: Callable[[tuple[int, ...]], Iterable[int]]
    ) -> NDArray[np.integer]:
        monomials, effects = np.divmod(columns, self.block)
        numbers = np.zeros(len(self.powers), columns.dtype)
        for old in np.flatnonzero(np.bincount(monomials)):
            numbers[old] = self.number(change(self.powers[old]))
        return numbers[monomials] * self.block + effects


def run_graph(
    outputs: Sequence[Variable],
    given: Mapping[Variable, Value] | None = None,
    monomials: Monomials | None = None,
) -> list[Any]:
    """Evaluate `outputs` from the `given` variables. Raise `NotLinear` unless they are affine."""
    values = dict(given or {})
    return _run(toposort(outputs, blockers=list(values)), outputs, values, monomials)


class GraphFunction:
    """A graph to run many times. What its `inputs` do not reach is evaluated once."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self._inputs, self._outputs = inputs, outputs
        self.varying, self._nodes = dependents(inputs, outputs)
        used = [*outputs, *(variable for node in self._nodes for variable in node.inputs)]
        constant = [variable for variable in used if variable not in self.varying]
        self._constants = dict(zip(constant, run_graph(constant), strict=True))

    def __call__(self, *values: np.ndarray) -> list[np.ndarray]:
        given = self._constants | dict(zip(self._inputs, values, strict=True))
        with np.errstate(all="ignore"):
            return _run(self._nodes, self._outputs, given, None)


def dependents(
    inputs: Sequence[Variable], outputs: Sequence[Variable], blockers: Sequence[Variable] = ()
) -> tuple[set[Variable], list[Apply]]:
    """Return the variables and the nodes, in order, that lie between `inputs` and `outputs`."""
    varying, nodes = set(inputs), []
    for node in toposort(outputs, blockers=[*inputs, *blockers]):
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
            nodes.append(node)
    return varying, nodes


def _run(
    nodes: Iterable[Apply],
    outputs: Sequence[Variable],
    values: dict[Variable, Any],
    monomials: Monomials | None,
) -> list[Any]:
    def value_of(variable: Variable) -> Any:
        if variable in values:
            return values[variable]
        require(not holds_generator(variable), "a value that must be fixed depends on a parameter")
        return variable.get_value(borrow=True) if hasattr(variable, "get_value") else variable.data

    for node in nodes:
        inputs = [value_of(variable) for variable in node.inputs]
        if is_a(getattr(node.op, "core_op", node.op), "OpFromGraph"):  # `perform` would compile
            inner_inputs, inner_outputs = _inner_graph(node)
            given = dict(zip(inner_inputs, inputs, strict=True))
            results = run_graph(inner_outputs, given, monomials)
        elif any(isinstance(value, Affine) for value in inputs):
            try:
                results = [_apply(node, inputs, monomials)]
            except NotLinear as error:
                error.add_note(f"The operation {node.op} is not known to be linear in the effects.")
                raise
        else:
            results = perform(node, inputs)
        values.update(zip(node.outputs, results, strict=True))
    return [value_of(output) for output in outputs]


def _inner_graph(node: Apply) -> tuple[Sequence[Variable], Sequence[Variable]]:
    """Return the inputs and outputs inside an OpFromGraph, vectorised if the node is batched."""
    if not is_a(node.op, "Blockwise"):
        return node.op.inner_inputs, node.op.inner_outputs
    if not hasattr(node.tag, "inner_graph"):
        core, inputs = node.op.core_op, [variable.type() for variable in node.inputs]
        batch = tuple(range(node.op.batch_ndim(node)))
        batched = [
            x.squeeze(batch) if all(x.type.broadcastable[: len(batch)]) else x for x in inputs
        ]
        inner = core.fgraph.unfreeze()
        outputs = vectorize_graph(inner.outputs, dict(zip(inner.inputs, batched, strict=True)))
        pairs = zip(outputs, node.outputs, strict=True)
        node.tag.inner_graph = inputs, [y[(None,) * (like.ndim - y.ndim)] for y, like in pairs]
    return node.tag.inner_graph


def holds_generator(variable: Variable) -> bool:
    """Return whether a variable of a graph holds a random number generator."""
    return hasattr(variable, "get_value") and isinstance(
        variable.get_value(borrow=True), np.random.Generator
    )


def _apply(node: Apply, inputs: list[Any], monomials: Monomials | None) -> Value:
    """Run a node of which some input is an `Affine`."""
    op = getattr(node.op, "core_op", node.op)
    width = next(value.matrix.shape[1] for value in inputs if isinstance(value, Affine))
    monomials = monomials or Monomials(width, 0)
    if is_a(node.op, "Shape", "Shape_i"):
        return perform(node, [inputs[0].offset])[0]
    require(len(node.outputs) == 1 and is_float(node.outputs[0]))
    if is_a(node.op, *MOVES, *_JOINS):
        return _move(node, inputs, width)
    if is_a(node.op, *ASSIGNMENTS):
        return _assign(node, inputs, width)
    if is_a(node.op, "Elemwise"):
        return _elementwise(op.scalar_op, inputs, width, monomials)
    if is_a(node.op, "Sum"):
        return _sum(inputs[0], op.axis)
    if is_a(op, "Dot", "StructuredDot"):
        left, right = inputs
        if monomials.is_scale(right):
            return monomials.product(_product, left, right)
        return monomials.product(lambda value, array: _product(array, value), right, left)
    raise NotLinear


def _move(node: Apply, inputs: list[Value], width: int, moved: int = 1) -> Affine:
    """Run the operation on the positions of its first inputs' elements, to learn where each goes.

    The first `moved` inputs are the data, and the rest are indices or shapes. The dtype cannot tell
    them apart: a baseline level can be an integer, like an index.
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
    return whole.take(np.asarray(perform(node, numbered + inputs[moved:])[0]).astype(np.intp))


def _assign(node: Apply, inputs: list[Value], width: int) -> Affine:
    """Read ``x[index].set(y)``, another way to write a baseline level."""
    require(node.op.set_instead_of_inc)
    return _move(node, inputs, width, moved=2)


def _elementwise(op: Op, inputs: list[Value], width: int, monomials: Monomials) -> Affine:
    first, *rest = terms = [Affine.of(value, width) for value in inputs]
    times = partial(monomials.product, Affine.scaled)
    match type(op).__name__:
        case "Add":
            return reduce(Affine.plus, terms)
        case "Sub":
            return first.plus(rest[0].scaled(-1))
        case "Neg":
            return first.scaled(-1)
        case "Identity" | "Cast":
            return first
        case "Second":
            return rest[0].broadcast(np.broadcast_shapes(first.shape, rest[0].shape))
        case "Mul":
            value, *scales = sorted(inputs, key=monomials.is_scale)
            return reduce(times, scales, Affine.of(value, width))
        case "TrueDiv":
            return times(first, monomials.reciprocal(inputs[1]))
        case "Switch" if not isinstance(inputs[0], Affine):
            return rest[0].scaled(first.offset != 0).plus(rest[1].scaled(first.offset == 0))
    raise NotLinear


def _sum(value: Affine, axis: tuple[int, ...] | None) -> Affine:
    kept = value.offset.sum(axis=axis, keepdims=True)
    target = np.broadcast_to(np.arange(kept.size).reshape(kept.shape), value.shape).ravel()
    entries = np.ones(len(target)), (target, np.arange(len(target)))
    adding = sparse.coo_array(entries, shape=(kept.size, len(target)))
    return value.mapped(adding, np.squeeze(kept, axis).shape)


def _product(left: Value, right: Value) -> Affine:
    """Multiply two matrices, of which exactly one is an `Affine`."""
    require(len(left.shape) == len(right.shape) == 2)
    rows, columns = shape = left.shape[0], right.shape[1]
    if isinstance(left, Affine) and not isinstance(right, Affine):
        return left.mapped(sparse.kron(sparse.eye_array(rows), right.T, "csr"), shape)
    if isinstance(right, Affine) and not isinstance(left, Affine):
        if columns > 1:
            left = sparse.kron(sparse.csr_array(left), sparse.eye_array(columns), "csr")
        return right.mapped(left, shape)
    raise NotLinear
