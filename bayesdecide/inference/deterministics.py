"""Computing a model's Deterministics for all draws, with nothing to compile.

Rewriting a graph takes longer than a quick fit's sampling. The usual Deterministics, such as group
effects, correlations and linear predictors, gain nothing from it, and so run as they are written.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Apply, Variable, graph_replace, rewrite_graph, vectorize_graph
from pytensor.graph.traversal import ancestors

from ..core.blocks import BLOCK_VALUES, row_blocks
from .affine import MOVES, dependents, run_graph
from .graphs import OverDraws, free_ancestors
from .nodes import NotLinear, is_a, require
from .terms import with_observations

_MOST_VALUES = 2 * 10**7

# Operations that only move elements, and how many of their first inputs those come from.
_MOVES = {
    **dict.fromkeys([*MOVES, "ExtractDiag"], 1),
    **dict.fromkeys(["IncSubtensor", "AdvancedIncSubtensor"], 2),
    **dict.fromkeys(["Join", "MakeVector"]),
}
_WHOLE_ARRAY = (*_MOVES, "Shape", "Shape_i", "Sum", "CumOp", "Dot", "OpFromGraph")
# Logarithms are absent, as rewriting is what keeps log(1 - sigmoid(x)) and its like accurate.
_ELEMENTWISE = (
    *("Add", "Sub", "Mul", "TrueDiv", "Neg", "Abs", "Sqr", "Sqrt", "Pow", "Exp", "Sigmoid"),
    *("Cast", "Switch", "Maximum", "Minimum", "LT", "GT", "LE", "GE", "EQ", "NEQ"),
)

type _Arrays = list[np.ndarray]


def deterministics(model: pm.Model, draws: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Compute the Deterministics, except any so large that draws times rows would fill memory."""
    if not model.deterministics:
        return {}
    free = free_ancestors(model, model.deterministics)
    chains, length = next(iter(draws.values())).shape[:2]
    flat = [draws[v.name].reshape(chains * length, *draws[v.name].shape[2:]) for v in free]
    outputs, free = _as_tensors(with_observations(model, model.deterministics), free)

    def evaluate(build: Callable[..., Callable[..., _Arrays]]) -> dict[str, np.ndarray]:
        function = build(outputs, free)
        first = function(1, *(values[:1] for values in flat))
        kept = [at for at, v in enumerate(first) if v.size * chains * length <= _MOST_VALUES]
        if len(kept) < len(first):
            function = build([outputs[at] for at in kept], free)
        results = (
            np.require(v, requirements=["C", "O", "W"]) for v in function(chains * length, *flat)
        )
        return {
            model.deterministics[at].name: values.reshape(chains, length, *values.shape[1:])
            for at, values in zip(kept, results, strict=True)
        }

    with suppress(NotLinear), np.errstate(all="ignore"):
        return evaluate(_OverDrawsUnrewritten)
    return evaluate(OverDraws)


class _OverDrawsUnrewritten:
    """`OverDraws` without graph rewrites. It raises `NotLinear` for a graph that may need them."""

    def __init__(self, outputs: list[Variable], batched: list[Variable]) -> None:
        self._inputs = [pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in batched]
        self._ndims = [output.ndim for output in outputs]
        self._outputs = vectorize_graph(outputs, dict(zip(batched, self._inputs, strict=True)))
        varying, nodes = dependents(self._inputs, self._outputs)
        self._steps = [(node, _step(node)) for node in nodes]
        used = [*self._outputs, *(v for node in nodes for v in node.inputs)]
        fixed = [variable for variable in used if variable not in varying]
        self._fixed = dict(zip(fixed, run_graph(fixed), strict=True))

    def __call__(self, draws: int, *values: np.ndarray) -> _Arrays:
        first = self._run(values, slice(1))
        results = [
            np.empty((draws, *np.shape(first[output])[output.ndim - ndim :]), output.dtype)
            for output, ndim in zip(self._outputs, self._ndims, strict=True)
        ]
        widest = max((np.size(x) for v, x in first.items() if v not in self._fixed), default=1)
        for rows in row_blocks(draws, BLOCK_VALUES // max(widest, 1)):
            block = self._run(values, rows) if draws > 1 else first
            for result, output in zip(results, self._outputs, strict=True):
                # Rewriting cures some overflows, as of exp(x) / (1 + exp(x)).
                require(np.isfinite(block[output]).all())
                result[rows] = block[output]
        return results

    def _run(self, inputs: tuple[np.ndarray, ...], rows: slice) -> dict[Variable, np.ndarray]:
        given = zip(self._inputs, inputs, strict=True)
        values = self._fixed | {v: np.asarray(x[rows], v.dtype) for v, x in given}
        for node, step in self._steps:
            values.update(zip(node.outputs, step([values[v] for v in node.inputs]), strict=True))
        return values


def _step(node: Apply) -> Callable[[_Arrays], _Arrays]:
    """Return a function that runs a node over all its draws at once."""
    if is_a(node.op, "Elemwise"):
        if is_a(node.op.scalar_op, "Second"):  # its `perform` would loop over the elements
            return lambda inputs: [np.broadcast_arrays(*inputs)[1]]
        require(is_a(node.op.scalar_op, *_ELEMENTWISE))
    elif not is_a(node.op, "Blockwise"):
        require(is_a(node.op, *_WHOLE_ARRAY))
    elif not is_a(node.op.core_op, "Dot"):  # its `perform` would loop over the draws
        core = node.op.core_op
        require(type(core).__name__ in _MOVES and getattr(core, "set_instead_of_inc", True))
        moved = _MOVES[type(core).__name__] or len(node.inputs)
        require(node.op.batch_ndim(node) == 1)
        require(all(index.type.broadcastable[0] for index in node.inputs[moved:]))
        return list if is_a(core, "ViewOp", "SpecifyAssumptions") else partial(_move, node, moved)
    return partial(_perform, node)


def _perform(node: Apply, inputs: _Arrays) -> _Arrays:
    return run_graph(node.outputs, dict(zip(node.inputs, inputs, strict=True)))


def _move(node: Apply, moved: int, inputs: _Arrays) -> _Arrays:
    """Run the operation once on the positions of one draw's elements, to learn where each goes."""
    draws, parts, numbers, start = max(map(len, inputs)), [], [], 0
    for values in inputs[:moved]:
        size = values[0].size
        parts.append(np.broadcast_to(values.reshape(len(values), size), (draws, size)))
        numbers.append(np.arange(start, start + size).reshape(values.shape[1:]))
        start += size
    given = [*numbers, *(index[0] for index in inputs[moved:])]
    [places] = run_graph([node.op.core_op(*map(pt.constant, given))])
    return [np.hstack(parts, dtype=node.outputs[0].dtype).take(places, axis=1)]


def _as_tensors(
    outputs: list[Variable], inputs: list[Variable]
) -> tuple[list[Variable], list[Variable]]:
    """Rewrite a graph of `pymc.dims`, whose axes are named, as one of plain tensors."""
    if not any(hasattr(variable.type, "dims") for variable in ancestors(outputs, blockers=inputs)):
        return outputs, inputs
    from pytensor.xtensor import as_xtensor

    plain = [pt.tensor(dtype=variable.dtype, shape=variable.type.shape) for variable in inputs]
    named = {
        variable: as_xtensor(tensor, variable.dims) if hasattr(variable.type, "dims") else tensor
        for variable, tensor in zip(inputs, plain, strict=True)
    }
    outputs = [pt.as_tensor(output, allow_xtensor_conversion=True) for output in outputs]
    outputs = graph_replace(outputs, named)
    return rewrite_graph(outputs, include=("lower_xtensor", "canonicalize")), plain
