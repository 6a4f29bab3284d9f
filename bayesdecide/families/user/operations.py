"""PyTensor's operations in NumPy, on arrays that have batch axes after their own.

A variable of shape (1, k) is held as (1, k, case, draw), with the length 1 on a batch axis along
which it does not vary. Operations go by the names of their classes, so one that PyTensor renames
only loses its speed: it is then run by PyTensor itself, for one element of the batch at a time.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor
from numpy.typing import ArrayLike, DTypeLike
from pytensor.graph import Apply, Op, Variable
from scipy import special

from ...core.errors import plain
from ...inference.graphs import NUMPY_MODE

type Array = np.ndarray
type Operation = Callable[..., Any]  # of a node's inputs; gives its output, or a list of several

UNCHANGED = {"ViewOp", "SpecifyShape", "DeepCopyOp", "ScalarFromTensor", "TensorFromScalar"}


@dataclass(frozen=True)
class RandomStream:
    """What a graph's random generator holds here: a NumPy one, and the batch shape to draw.

    The variable's axes in `single` are drawn with length 1.
    """

    rng: np.random.Generator
    batch: tuple[int, ...]
    single: tuple[int, ...] = ()


def class_names(op: object) -> set[str]:
    """Return the names of an object's class and of its bases."""
    return {base.__name__ for base in type(op).__mro__}


def scalar_kind(variable: Variable) -> str | None:
    """Name the elementwise function that made a variable, such as "Exp"."""
    if variable.owner is None or "Elemwise" not in class_names(variable.owner.op):
        return None
    return type(variable.owner.op.scalar_op).__name__


def is_product(op: Op) -> bool:
    """Return whether an operation is a matrix product."""
    return "Dot" in class_names(getattr(op, "core_op", op))


def index_entries(op: Op, indices: Sequence[Any]) -> list[Any]:
    """Arrange the index inputs of an indexing operation as they stood between the brackets."""

    def entry(place: Any) -> Any:
        if isinstance(place, slice):
            return slice(*map(entry, (place.start, place.stop, place.step)))
        return None if place is None else indices[place]

    return [entry(place) for place in op.idx_list]


def numpy_function(node: Apply, batch: int) -> Operation:
    """Return the function of a node's inputs, for arrays with `batch` more axes."""
    names = class_names(node.op)
    if "Elemwise" in names and len(node.outputs) == 1:
        return _elementwise(node)
    if names & UNCHANGED:
        return lambda x, *_: x
    if is_product(node.op):
        return partial(_product, node, batch)
    for name, rule in _RULES.items():
        if name in names:
            return partial(rule, node, batch)
    return _OneAtATime(node, batch)


def as_integers(values: Array, dtype: DTypeLike = np.int64) -> Array:
    """Return values as integers or booleans, or raise if that would change them."""
    if values.dtype.kind != "f":
        return values
    converted = values.astype(dtype)
    if (changed := converted != values).any():
        raise ValueError(
            f"The model needs {'True or False' if dtype == 'bool' else 'a whole number'} where it "
            f"got {plain(values[changed][0])!r}: as a count, an index or a logical value. Give it "
            "whole values, or write the model so that it takes fractions."
        )
    return converted


def broadcast_like(values: Array, *others: ArrayLike) -> Array:
    """Broadcast values against some others, without a copy."""
    shape = np.broadcast(values, *others).shape
    return values if shape == values.shape else np.broadcast_to(values, shape)


def _softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _log1mexp(x: Array) -> Array:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _switch(condition: Array, yes: Array, no: Array) -> Array:
    """Most switches in a density guard its support, and go the same way everywhere."""
    count = np.count_nonzero(condition)
    if 0 < count < condition.size:
        return np.where(condition, yes, no)
    return broadcast_like(yes if count else no, condition, yes, no)


_FUNCTIONS: dict[str, Operation] = {
    "Softplus": _softplus,
    "Log1mexp": _log1mexp,
    "Identity": lambda x: x,
    "Second": lambda like, x: broadcast_like(x, like),
    "Clip": lambda x, low, high: np.where(x < low, low, np.minimum(x, high)),
    "RoundHalfAwayFromZero": lambda x: np.trunc(x + np.copysign(0.5, x)),
}


def ufunc_of(node: Apply) -> Operation | None:
    """Return the NumPy or SciPy function that PyTensor names for an elementwise node."""
    name = (getattr(getattr(node.op, "scalar_op", None), "nfunc_spec", None) or [""])[0]
    library = special if name.startswith("scipy") else np
    return getattr(library, name.rpartition(".")[2], None)


def _elementwise(node: Apply) -> Operation:
    name, dtype = scalar_kind(node.outputs[0]), np.dtype(node.outputs[0].dtype)
    if name == "Switch":
        logical = not node.inputs[0].dtype.startswith("float")
        return (lambda condition, *xs: _switch(as_integers(condition), *xs)) if logical else _switch
    if name == "Cast":
        truncates = dtype.kind == "b" or np.dtype(node.inputs[0].dtype).kind == "f"
        target = float if dtype.kind == "f" else dtype
        return lambda x: x.astype(target, copy=False) if truncates or dtype.kind == "f" else x
    function = _FUNCTIONS.get(name or "") or ufunc_of(node)
    function = function or np.vectorize(node.op.scalar_op.impl, otypes=[dtype])
    if name in ("Invert", "AND", "OR", "XOR") or (name == "Add" and dtype.kind == "b"):
        return lambda *xs, out=None: _apply_reusing(
            function, [as_integers(x, dtype.name) for x in xs], None
        )
    wide = {"f": np.float64, "b": None}.get(dtype.kind, np.int64)

    def apply(*xs: Array, out: Array | None = None) -> Array:
        widened = [x if x.dtype.kind == "f" or not wide else x.astype(wide, copy=False) for x in xs]
        return _apply_reusing(function, widened, out)

    return apply


def _apply_reusing(function: Operation, xs: list[Array], out: Array | None) -> Array:
    """Apply a function, reusing `out` if it fits. A long sum or product starts small."""
    if not isinstance(function, np.ufunc):
        return function(*xs)
    if len(xs) > function.nin:
        *small, large = sorted(xs, key=np.size)
        xs = [reduce(function, small), large]
    if len(xs) < function.nin:
        return xs[0].copy()
    if out is not None and out.dtype == float and out.shape == np.broadcast(*xs).shape:
        return function(*xs, out=out)
    return function(*xs)


def _fixed(values: Array, batch: int) -> Array | None:
    """Return values without their batch axes, or None if they vary along those."""
    own = values.shape[: values.ndim - batch]
    return values.reshape(own) if set(values.shape[len(own) :]) <= {1} else None


def _batch_shape(arrays: Sequence[Array], batch: int) -> tuple[int, ...]:
    return np.broadcast_shapes((1,) * batch, *(x.shape[x.ndim - batch :] for x in arrays))


def _broadcast_batches(arrays: Sequence[Array], batch: int) -> list[Array]:
    shape = _batch_shape(arrays, batch)
    return [np.broadcast_to(x, x.shape[: x.ndim - batch] + shape) for x in arrays]


def _lengths(values: Sequence[Array]) -> list[int]:
    return [int(length) for x in values for length in x.ravel()]


def _shuffle(node: Apply, batch: int, x: Array) -> Array:
    order, own = node.op.new_order, x.ndim - batch
    dropped = [axis for axis in range(own) if axis not in order]
    moved = x.transpose(*dropped, *(axis for axis in order if axis != "x"), *range(own, x.ndim))
    return moved.reshape([1 if axis == "x" else x.shape[axis] for axis in order] + [*x.shape[own:]])


def _reduce(node: Apply, batch: int, x: Array) -> Array:
    axes = tuple(range(x.ndim - batch) if node.op.axis is None else node.op.axis)
    function = ufunc_of(node)
    if not isinstance(function, np.ufunc):
        return _OneAtATime(node, batch)(x)
    return function.reduce(
        x.astype(bool) if class_names(node.op) & {"All", "Any"} else x, axis=axes
    )


def _product(node: Apply, batch: int, a: Array, b: Array) -> Array:
    own = node.outputs[0].ndim
    if node.outputs[0].dtype.startswith("float"):
        a, b = a.astype(float, copy=False), b.astype(float, copy=False)
    if (batch, own) == (2, 2) and a.shape[3] == 1 == b.shape[2]:  # cases times draws
        return a[..., 0].transpose(0, 2, 1)[:, None] @ b[:, :, 0].transpose(1, 0, 2)[None]
    if (batch, own) == (2, 2) and b.shape[3] == 1 == a.shape[2]:
        return _product(node, batch, b.swapaxes(0, 1), a.swapaxes(0, 1)).swapaxes(0, 1)
    lead = "abcdefg"[: own - 2]
    return np.einsum(f"{lead}ik...,{lead}kj...->{lead}ij...", a, b)


def _fixed_index(node: Apply, batch: int, indices: Sequence[Array]) -> tuple[Any, ...] | None:
    fixed = [_fixed(as_integers(index), batch) for index in indices]
    if any(index is None for index in fixed):
        return None
    return tuple(index_entries(node.op, [np.asarray(index)[()] for index in fixed]))


def _index(node: Apply, batch: int, x: Array, *indices: Array) -> Array:
    """Index an array, by indices that may differ across the batch."""
    if (fixed := _fixed_index(node, batch, indices)) is not None:
        return x[fixed]
    entries = index_entries(node.op, [as_integers(index) for index in indices])
    picking = [axis for axis, entry in enumerate(entries) if not isinstance(entry, slice)]
    sliced = any(isinstance(e, slice) and (e.start, e.stop, e.step) != (None,) * 3 for e in entries)
    if sliced or any(variable.dtype == "bool" for variable in node.inputs[1:]):
        return _OneAtATime(node, batch)(x, *indices)
    own, picks = x.ndim - batch, [entries[axis] for axis in picking]
    # Batch axes along which no index varies stay whole, so that runs of draws are copied at once.
    varying = max(at + 1 for at, size in enumerate(_batch_shape(picks, batch)) if size != 1)
    picks = [pick[(..., *[0] * (batch - varying))] for pick in picks]
    along = np.ix_(*map(np.arange, x.shape[own : own + varying]))
    rest = [axis for axis in range(own) if axis not in picking]
    moved = x.transpose(*picking, *range(own, own + varying), *rest, *range(own + varying, x.ndim))
    picked = moved[(*picks, *along)]
    new = max(pick.ndim for pick in picks) - varying
    before = picking[0] if picking[-1] - picking[0] < len(picking) else 0
    kept = list(range(new + varying, new + varying + len(rest)))
    order = [*kept[:before], *range(new), *kept[before:], *range(new, new + varying)]
    return picked.transpose(*order, *range(len(order), picked.ndim))


def _assign(node: Apply, batch: int, x: Array, y: Array, *indices: Array) -> Array:
    fixed = _fixed_index(node, batch, indices)
    if fixed is None or getattr(node.op, "ignore_duplicates", False):
        return _OneAtATime(node, batch)(x, y, *indices)
    changed = np.array(_broadcast_batches([x, y], batch)[0], dtype=np.result_type(x, y))
    if node.op.set_instead_of_inc:
        changed[fixed] = y
    else:
        np.add.at(changed, fixed, y)
    return changed


def _checked(node: Apply, batch: int, x: Array, *conditions: Array) -> Array:
    """A failed check spoils only its own element of the batch."""
    holds = reduce(np.logical_and, conditions, np.array(True))
    spoilt = -np.inf if getattr(node.op, "can_be_replaced_by_ninf", False) else np.nan
    return x if holds.all() else np.where(holds, x, spoilt)


def _random(
    node: Apply, batch: int, stream: RandomStream, size: Array | None, *parameters: Array
) -> list[RandomStream | Array]:
    """Draw with the batch axes in front, where the generator's function expects them."""
    last, first = range(-batch, 0), range(batch)
    values = [
        np.moveaxis(x if variable.dtype.startswith("float") else as_integers(x), last, first)
        for x, variable in zip(parameters, node.inputs[2:], strict=True)
    ]
    own = node.outputs[1].ndim - node.op.ndim_supp
    shapes = [x.shape[batch : batch + own] for x in values]
    lengths = np.broadcast_shapes(*shapes) if size is None else _lengths([size])
    shape = (*stream.batch, *(1 if at in stream.single else n for at, n in enumerate(lengths)))
    return [stream, np.moveaxis(node.op.rng_fn(stream.rng, *values, shape), first, last)]


def _unbatched(values: ArrayLike, batch: int) -> Array:
    return np.asarray(values)[(..., *[None] * batch)]


def _reshape(node: Apply, batch: int, x: Array, shape: Array) -> Array:
    return x.reshape(*_lengths([shape]), *x.shape[x.ndim - batch :])


def _fill(node: Apply, batch: int, x: Array, *shape: Array) -> Array:
    return np.broadcast_to(x, (*_lengths(shape), *x.shape[x.ndim - batch :]))


def _vector(node: Apply, batch: int, *xs: Array) -> Array:
    return np.stack(_broadcast_batches(xs, batch)) if xs else _unbatched(np.zeros(0, int), batch)


def _cumulate(node: Apply, batch: int, x: Array) -> Array:
    return (np.cumsum if node.op.mode == "add" else np.cumprod)(x, axis=node.op.axis)


_RULES: dict[str, Operation] = {
    "DimShuffle": _shuffle,
    "CAReduce": _reduce,
    "Subtensor": _index,
    "AdvancedSubtensor": _index,
    "IncSubtensor": _assign,
    "AdvancedIncSubtensor": _assign,
    "CheckAndRaise": _checked,
    "RandomVariable": _random,
    "Reshape": _reshape,
    "Alloc": _fill,
    "MakeVector": _vector,
    "CumOp": _cumulate,
    "Join": lambda node, batch, *xs: np.concatenate(
        _broadcast_batches(xs, batch), axis=node.op.axis
    ),
    "Shape": lambda node, batch, x: _unbatched(np.array(x.shape[: x.ndim - batch], int), batch),
    "Shape_i": lambda node, batch, x: _unbatched(x.shape[node.op.i], batch),
}


class _OneAtATime:
    """Any other operation, as PyTensor runs it, in a loop over the batch."""

    def __init__(self, node: Apply, batch: int) -> None:
        self.node, self.batch = node, batch
        self._lock = threading.Lock()
        self._compiled: Operation | None = None

    def __call__(self, *values: Any) -> Any:
        if any(isinstance(x, RandomStream) for x in values):
            raise NotImplementedError(f"{self.node.op} cannot draw for many cases at once")
        shape = _batch_shape([x for x in values if isinstance(x, np.ndarray)], self.batch)
        typed = [self._typed(x, v, shape) for x, v in zip(values, self.node.inputs, strict=True)]
        results = [
            self._run([x[(..., *at)] if isinstance(x, np.ndarray) else x for x in typed])
            for at in np.ndindex(shape)
        ]
        outputs = [np.stack(parts, axis=-1) for parts in zip(*results, strict=True)]
        outputs = [x.reshape(x.shape[:-1] + shape) for x in outputs]
        return outputs if len(outputs) > 1 else outputs[0]

    def _typed(self, x: Any, variable: Variable, shape: tuple[int, ...]) -> Any:
        if not isinstance(x, np.ndarray):
            return x
        x = x if variable.dtype.startswith("float") else as_integers(x)
        return np.broadcast_to(x.astype(variable.dtype), x.shape[: x.ndim - self.batch] + shape)

    def _run(self, values: list[Any]) -> list[Any]:
        if not class_names(self.node.op) & {"HasInnerGraph", "Blockwise"}:
            storage: list[list[Any]] = [[None] for _ in self.node.outputs]
            self.node.op.perform(self.node, values, storage)
            return [cell[0] for cell in storage]
        with self._lock:  # a compiled function keeps its values in itself
            if self._compiled is None:
                inputs = [variable.type() for variable in self.node.inputs]
                outputs = self.node.op.make_node(*inputs).outputs
                self._compiled = pytensor.function(inputs, outputs, mode=NUMPY_MODE)
            return self._compiled(*values)
