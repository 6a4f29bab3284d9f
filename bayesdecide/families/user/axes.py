"""Following an axis back through a graph, to prove that its elements are computed separately.

That shows which inputs run over the rows, and which variables over the groups, even where lengths
happen to be equal.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import ancestors, toposort

from .operations import UNCHANGED, class_names, index_entries, is_product

type Place = tuple[Variable, int]  # a variable and one of its axes


@dataclass(frozen=True)
class _Sources:
    """The input axes, by position of the input, that become an axis of a node's output.

    They are `aligned` if element i of the output comes from element i of each, and from no other.
    """

    axes: list[tuple[int, int]]
    aligned: bool = True


class AxisTrace:
    """All the places that become the given axes of some variables, back to the `blockers`.

    Attributes
    ----------
    axes : dict
        For each variable on the way, its axis.
    leaves : list
        Those of them in which the axis begins.
    aligned : set
        Those whose elements keep their positions all the way.
    unknown : list
        Variables made by an operation whose effect on the axis is not known here.
    """

    def __init__(self, roots: Iterable[Place], blockers: Collection[Variable] = ()) -> None:
        self.roots, self.blockers = list(roots), set(blockers)
        self.axes: dict[Variable, int] = {}
        self.leaves: list[Variable] = []
        self.aligned: set[Variable] = set()
        self.unknown: list[Variable] = []
        self._carried: dict[Apply, set[int]] = defaultdict(set)
        pending, seen = [(*root, True) for root in self.roots], set()
        while pending:
            if (state := pending.pop()) not in seen:
                seen.add(state)
                pending += self._visit(*state)

    def ancestors(self) -> list[Variable]:
        """Return all that the roots are computed from, on the axis or off it."""
        return list(ancestors([variable for variable, _ in self.roots], blockers=self.blockers))

    def mixes(self, inputs: Collection[Variable], outputs: Sequence[Variable] = ()) -> bool:
        """Return whether some element of `inputs` reaches other elements than its own.

        The graph is that of the roots and of any other `outputs`.
        """
        unproved = set(ancestors(self.unknown, blockers=self.blockers))
        reached = set(inputs)
        ends = [*(variable for variable, _ in self.roots), *outputs]
        for node in toposort(ends, blockers={*self.blockers, *inputs}):
            touched = {at for at, variable in enumerate(node.inputs) if variable in reached}
            if touched and not class_names(node.op) & {"Shape", "Shape_i"}:
                if not touched <= self._carried[node] and unproved.isdisjoint(node.outputs):
                    return True
                reached.update(node.outputs)
        return False

    def _visit(
        self, variable: Variable, axis: int, aligned: bool
    ) -> list[tuple[Variable, int, bool]]:
        if variable.type.shape[axis] == 1:
            return []
        self.axes[variable] = axis
        if aligned:
            self.aligned.add(variable)
        node = variable.owner
        is_input = node is None or variable in self.blockers
        sources = _Sources([]) if is_input else _sources(node, variable, axis)
        if sources is None:
            self.unknown.append(variable)
            return []
        found = [(at, own) for at, own in sources.axes if own >= 0]
        found = [(at, own) for at, own in found if node.inputs[at].type.shape[own] != 1]
        if not found:
            self.leaves.append(variable)
            return []
        if sources.aligned:
            self._carried[node].update(at for at, _ in found)
        return [(node.inputs[at], own, aligned and sources.aligned) for at, own in found]


def is_random(variable: Variable) -> bool:
    """Return whether a variable is random: one of the model's, or a component of one."""
    names = {"RandomVariable", "SymbolicRandomVariable"}
    return variable.owner is not None and bool(class_names(variable.owner.op) & names)


def _sources(node: Apply, output: Variable, axis: int) -> _Sources | None:
    """Return where an axis of a node's output comes from, or None for an unknown operation."""
    op, names = node.op, class_names(node.op)
    everywhere = [(at, axis) for at in range(len(node.inputs))]
    if is_random(output):
        return _of_random(node, output, axis)
    if "Elemwise" in names or ("Blockwise" in names and axis < op.batch_ndim(node)):
        return _Sources(everywhere)
    if names & {*UNCHANGED, "CheckAndRaise"}:
        return _Sources([(0, axis)])
    if "DimShuffle" in names:
        return _Sources([(0, op.new_order[axis])])
    if names & {"CAReduce", "Argmax"}:
        return _Sources([(0, [a for a in range(node.inputs[0].ndim) if a not in op.axis][axis])])
    if is_product(op):
        return _Sources([(axis - output.ndim + 2, axis)])
    if names & {"Join", "CumOp"}:
        return _Sources(everywhere, axis != op.axis)
    if "Alloc" in names:
        return _Sources([(0, axis - output.ndim + node.inputs[0].ndim)])
    if "MakeVector" in names:
        return _Sources([])
    if names & {"Subtensor", "AdvancedSubtensor"}:
        return _of_indexing(node, output, axis)
    if "IncSubtensor" in names:
        return _of_assignment(node, axis)
    if "OpFromGraph" in names:
        inner = AxisTrace([(op.inner_outputs[node.outputs.index(output)], axis)])
        found = {at: v for at, v in enumerate(op.inner_inputs) if v in inner.axes}
        sources = [(at, inner.axes[v]) for at, v in found.items()]
        return None if inner.unknown else _Sources(sources, not inner.mixes([*found.values()]))
    return None


def _of_random(node: Apply, output: Variable, axis: int) -> _Sources:
    """Along its batch axes a variable follows its parameters; along the others it is joint."""
    op = node.op
    from_end = output.ndim - op.ndim_supp - axis
    if from_end <= 0 or getattr(op, "ndims_params", None) is None:
        return _Sources([])
    own = dict(zip(op.dist_params(node), op.ndims_params, strict=False))
    return _Sources(
        [(at, v.ndim - own[v] - from_end) for at, v in enumerate(node.inputs) if v in own]
    )


def _entries(node: Apply, first: int) -> list[int | slice]:
    """Return for each axis of an indexed array its slice, or the position of its index input."""
    entries = index_entries(node.op, range(first, len(node.inputs)))
    return entries + [slice(None)] * (node.inputs[0].ndim - len(entries))


def _of_indexing(node: Apply, output: Variable, axis: int) -> _Sources | None:
    if any(index.dtype == "bool" for index in node.inputs[1:]):
        return None
    entries = _entries(node, 1)
    picks = {own: entry for own, entry in enumerate(entries) if isinstance(entry, int)}
    sliced = [own for own in range(len(entries)) if own not in picks]
    # As in NumPy, the indices' axes take their place if they are adjacent, and else come first.
    start = min(picks) if picks and max(picks) - min(picks) < len(picks) else 0
    stop = start + output.ndim - len(sliced)
    if start <= axis < stop:
        return _Sources([(at, node.inputs[at].ndim - stop + axis) for at in picks.values()])
    own = sliced[axis if axis < start else axis - stop + start]
    return _Sources([(0, own)], entries[own] == slice(None))


def _of_assignment(node: Apply, axis: int) -> _Sources:
    entries = _entries(node, 2)
    later = sum(isinstance(entry, slice) for entry in entries[axis:])
    assigned = [(1, node.inputs[1].ndim - later)] if isinstance(entries[axis], slice) else []
    return _Sources([(0, axis), *assigned], entries[axis] == slice(None))


def indexed_axis(node: Apply, position: int) -> int:
    """Return the axis of an indexed array along which one of the node's inputs picks."""
    return _entries(node, 1).index(position)
