"""Running a PyTensor graph in NumPy for a batch of cases and draws, without compiling it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import ancestors, toposort

from .operations import (
    Array,
    Operation,
    class_names,
    numpy_function,
    scalar_kind,
    ufunc_of,
)


@dataclass(frozen=True)
class _Instruction:
    """One node's function. The numbers are positions in the list of all values."""

    function: Operation
    inputs: list[int]
    outputs: list[int | None]
    spare: int | None  # an input whose memory may take the result
    spent: list[int]  # inputs that no later step needs


class BatchedFunction:
    """The `outputs` as a function of the `inputs`. It keeps no state, so threads may share it.

    Every value has `batch` axes after its own. What depends only on constants and on the `fixed`
    values, such as the draws, is computed once.
    """

    def __init__(
        self,
        outputs: Sequence[Variable],
        inputs: Sequence[Variable],
        fixed: Mapping[Variable, Array] | None = None,
        batch: int = 2,
    ) -> None:
        known = {v: x for v, x in (fixed or {}).items() if v not in inputs}
        given = {*inputs, *known}
        used = list(ancestors(outputs, blockers=given))
        known |= {v: _constant(v, batch) for v in used if v.owner is None and v not in given}
        pending = []  # the nodes that depend on the inputs; the others are evaluated here
        for node in toposort(outputs, blockers=given):
            function = _function(node, batch)
            if all(variable in known for variable in node.inputs):
                with np.errstate(all="ignore"):
                    results = _listed(function(*(known[v] for v in node.inputs)), node.outputs)
                known = dict(zip(node.outputs, results, strict=True)) | known
            else:
                pending.append((node, function))
        uses = Counter([*outputs, *(v for node, _ in pending for v in node.inputs)])
        places = {v: at for at, v in enumerate(dict.fromkeys([*inputs, *uses]))}
        self._start = [None if v in inputs else known.get(v) for v in places]
        self._inputs = [places[variable] for variable in inputs]
        self._outputs = [places[variable] for variable in outputs]
        last = {v: node for node, _ in pending for v in node.inputs if v not in outputs}
        fresh = {n.outputs[0] for n, _ in pending if _is_arithmetic(n)} - given
        self._steps = []
        for node, function in pending:
            spare = [places[v] for v in node.inputs if v in fresh and uses[v] == 1]
            self._steps.append(
                _Instruction(
                    function,
                    [places[variable] for variable in node.inputs],
                    [None if v in given else places.get(v) for v in node.outputs],
                    spare[0] if spare and _is_arithmetic(node) else None,
                    [places[v] for v in node.inputs if last.get(v) is node],
                )
            )

    def __call__(self, *arguments: Any) -> list[Any]:
        values: list[Any] = self._start.copy()
        for place, argument in zip(self._inputs, arguments, strict=True):
            values[place] = argument
        with np.errstate(all="ignore"):
            for step in self._steps:
                spare = {} if step.spare is None else {"out": values[step.spare]}
                result = step.function(*[values[place] for place in step.inputs], **spare)
                for target, value in zip(step.outputs, _listed(result, step.outputs), strict=True):
                    if target is not None:
                        values[target] = value
                for place in step.spent:
                    values[place] = None
        return [values[place] for place in self._outputs]


def generators(outputs: Sequence[Variable], blockers: Sequence[Variable] = ()) -> list[Variable]:
    """Return the random generators that a graph draws from."""
    used = ancestors(outputs, blockers=blockers)
    return [v for v in used if v.owner is None and is_generator(v)]


def is_generator(variable: Variable) -> bool:
    """Return whether a variable stands for a random generator."""
    return "RandomType" in class_names(variable.type)


def batched(values: ArrayLike, batch: int = 2) -> Array:
    """Give batch axes to a value that is the same for the whole batch."""
    array = np.asarray(values)
    return (array.astype(float) if array.dtype.kind == "f" else array)[(..., *[None] * batch)]


def _constant(variable: Variable, batch: int) -> object:
    value = variable.get_value() if hasattr(variable, "get_value") else variable.data
    return batched(value, batch) if isinstance(value, np.ndarray | np.generic) else value


def _function(node: Apply, batch: int) -> Operation:
    if "OpFromGraph" not in class_names(node.op):
        return numpy_function(node, batch)
    if "TruncatedRV" in class_names(node.op) and any(
        v.owner and "Scan" in class_names(v.owner.op) for v in ancestors(node.op.inner_outputs)
    ):
        from .truncation import TruncatedDraws

        return TruncatedDraws(node)
    inner = BatchedFunction(node.op.inner_outputs, node.op.inner_inputs, batch=batch)
    return inner if len(node.outputs) > 1 else lambda *values: inner(*values)[0]


def _listed(result: Any, outputs: Sequence[object]) -> list[Any]:
    return result if len(outputs) > 1 else [result]


def _is_arithmetic(node: Apply) -> bool:
    """Return whether a node gives a new array of floats, and can write it over an input."""
    output = node.outputs[0]
    return (
        scalar_kind(output) is not None
        and output.dtype == "float64"
        and isinstance(ufunc_of(node), np.ufunc)
    )
