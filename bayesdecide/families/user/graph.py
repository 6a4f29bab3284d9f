"""Finding the outcome's parameters, the row inputs and the groups in a user's PyMC model."""

from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import ancestors

from ...core.errors import listing
from ...inference.graphs import NUMPY_MODE
from .axes import AxisTrace, indexed_axis, is_random
from .operations import Array, class_names, scalar_kind
from .program import BatchedFunction, batched, is_generator

ROWS_APART = (
    "In this model a row's result depends on the other rows, so it cannot predict new ones: {}. "
    "Pass every column through a pm.Data named after it, with a suffix such as _idx if a dim has "
    "that name; take a mean over rows, or a scale, from the table (data['x'].values.mean()), not "
    "from the pm.Data; and give no parameter a dim of rows."
)
CENSORING = (
    "A censoring limit must be known before the outcome is: pass the length of follow-up, a "
    "column that every case has, through pm.Data."
)


@dataclass(frozen=True)
class Grouping:
    """The `picks`, such as ``effect[group]``, made with one index, and their axis of groups."""

    picks: list[Variable]
    trace: AxisTrace


@dataclass(frozen=True)
class UserGraph:
    """The part of a model that turns rows and draws into the parameters of the outcome.

    Attributes
    ----------
    outcome : variable
        The observed variable, or the part of it that is predicted.
    observed : array
        Its values in training.
    parameters : list
        The inputs of its distribution and of any components. For states, the probabilities alone.
    values : dict
        What each shared variable held when the model was read; ``pm.set_data`` may change it.
    rows : list
        The inputs that have a value for each row.
    """

    model: pm.Model
    outcome: Variable
    observed: Array
    parameters: list[Variable]
    values: dict[Variable, Array]
    trace: AxisTrace
    rows: list[Variable]

    @property
    def has_states(self) -> bool:
        return has_states(self.model, self.outcome)

    @property
    def binary(self) -> bool:
        return "CategoricalRV" not in class_names(self.outcome.owner.op)

    @cached_property
    def state_count(self) -> int:
        return 2 if self.binary else int(self.parameters[0].shape[-1].eval(mode=NUMPY_MODE))

    def value(self, variable: Variable) -> Array:
        """Return what an input held in training."""
        return variable.data if "Constant" in class_names(variable) else self.values[variable]

    def is_data(self, variable: Variable) -> bool:
        """Return whether a variable depends on no parameter."""
        return not any(map(is_random, ancestors([variable])))

    @cached_property
    def used(self) -> list[Variable]:
        """The variables behind the parameters, back to the free ones."""
        return list(ancestors(self.parameters, blockers=self.model.basic_RVs))

    @cached_property
    def indexes(self) -> set[Variable]:
        """The inputs whose values are positions, though an offset may be added to them."""
        pending = [index for pick in self.picks for index in pick.owner.inputs[1:]]
        found = set(self.groupings)
        while pending:
            variable = pending.pop()
            found.add(variable)
            if scalar_kind(variable) in ("Cast", "Add", "Sub", "Mul"):
                pending += [v for v in variable.owner.inputs if not v.dtype.startswith("float")]
        return found

    @cached_property
    def groupings(self) -> dict[Variable, Grouping]:
        """The grouping of each input that is an index, be it over rows or over nested groups."""
        places: dict[Variable, list[tuple[Variable, int]]] = {}
        for pick in self.picks:
            for at, index in enumerate(pick.owner.inputs[1:], 1):
                root = _root(index)
                if root.ndim == 1 and (root in self.rows or root in self.values):
                    places.setdefault(root, []).append((pick, indexed_axis(pick.owner, at)))
        return {
            index: Grouping(
                [pick for pick, _ in picks],
                AxisTrace((pick.owner.inputs[0], axis) for pick, axis in picks),
            )
            for index, picks in places.items()
        }

    def group_labels(self, index: Variable) -> list[Hashable] | None:
        """Return the coords of the dim that `index` picks along, if the model names them."""
        dim = self.group_dim(index)
        return None if dim is None else list(self.model.coords[dim])

    def group_dim(self, index: Variable) -> str | None:
        """Return the dim that `index` picks along, if it has coords."""
        if index in self.groupings:
            trace = self.groupings[index].trace
            for variable in (v for v in trace.axes if v in trace.aligned):
                dims = self.model.named_vars_to_dims.get(variable.name)
                labels = self.model.coords.get(dims[trace.axes[variable]]) if dims else None
                if labels is not None and len(labels) > self.value(index).max():
                    return dims[trace.axes[variable]]
        return None

    def constants(self) -> dict[Variable, Array]:
        """Return the shared values for a `BatchedFunction`, in a model that has one row."""
        named = self.model.named_vars_to_dims
        dims = [named[v.name][0] for v in (self.outcome, *self.rows) if named.get(v.name)]
        lengths = [self.model.dim_lengths[dim] for dim in dims if dim in self.model.dim_lengths]
        shared = {v: batched(1 if v in lengths else x) for v, x in self.values.items()}
        return shared | self.uniform

    @cached_property
    def uniform(self) -> dict[Variable, Array]:
        """One row of each fixed array that is the same in all rows, such as a column of ones."""
        found = {}
        for leaf in self.trace.leaves:
            if self.is_data(leaf) and set(self.rows).isdisjoint(ancestors([leaf])):
                (values,) = BatchedFunction([leaf], [])()
                first = values.take([0], self.trace.axes[leaf])
                if (values == first).all():
                    found[leaf] = first
        return found

    @cached_property
    def picks(self) -> list[Variable]:
        """The results of indexing an array by an array of positions, as in ``effect[group]``."""
        nodes = (v for v in ancestors(self.parameters) if v.owner)
        picks = [v for v in nodes if "AdvancedSubtensor" in class_names(v.owner.op)]
        return [v for v in picks if all(index.dtype != "bool" for index in v.owner.inputs[1:])]


def read_graph(model: pm.Model, outcome: Variable, columns: Collection[Hashable]) -> UserGraph:
    """Analyse a model whose inputs are ``pm.Data`` named after `columns`, where those are known."""

    def first_dim(variable: Variable) -> str | None:
        return model.named_vars_to_dims.get(variable.name, [None])[0]

    graph = trace_graph(model, outcome, observed_values(model, outcome))
    untraced = set(ancestors(graph.trace.unknown, blockers=model.basic_RVs))
    for data in model.data_vars:
        if data not in graph.used or graph.values[data].shape[:1] != graph.observed.shape:
            continue
        # Behind an operation that cannot be traced, go by the name and the dims.
        dims = first_dim(data), first_dim(outcome)
        plausible = column_name(data, columns) in columns or None in dims or dims[0] == dims[1]
        if graph.trace.axes.get(data) == 0 or (data in untraced and plausible):
            graph.rows.append(data)
    require_rows_apart(graph)
    return graph


def trace_graph(model: pm.Model, outcome: Variable, observed: Array) -> UserGraph:
    """Find the outcome's parameters and trace their rows. The caller adds the row inputs."""
    if observed.ndim != 1:
        raise ValueError(
            f"The outcome {outcome.name!r} has the shape {observed.shape}; it should hold one "
            "value for each row of a table."
        )
    if getattr(outcome.owner.op, "ndim_supp", 0):
        raise ValueError(
            f"The outcome {outcome.name!r} has one joint distribution over its rows, so a row "
            "cannot be predicted alone. Give each row a distribution of its own, or call "
            "sample(model) and pass each action's loss to choose."
        )
    places = list(_parameters(model, outcome, len(observed)))
    if has_states(model, outcome):
        places = places[-1:]
    parameters = list(dict.fromkeys(variable for variable, _ in places))
    shared = [v for v in ancestors([outcome, *model.data_vars]) if hasattr(v, "get_value")]
    values = {v: v.get_value() for v in shared if not is_generator(v)}
    trace = AxisTrace([(v, 0) for v, over_rows in places if over_rows], model.basic_RVs)
    graph = UserGraph(model, outcome, observed, parameters, values, trace, [])
    if others := [v.name for v in model.observed_RVs if v in graph.used]:
        raise ValueError(
            f"The outcome depends on the observed variables {listing(others)}, which new rows "
            "cannot set. Pass those values through pm.Data, with any missing ones filled in."
        )
    if any(is_random(v) and v not in model.free_RVs for v in graph.used):
        raise ValueError(
            "The outcome's parameters depend on a random variable that is not in the model, so "
            "the posterior has no draws of it. Give it a name, in place of .dist()."
        )
    return graph


def require_rows_apart(graph: UserGraph) -> None:
    """Raise if the graph shows that a row cannot be predicted from its own inputs alone."""
    for leaf in graph.trace.leaves:
        given = leaf in graph.rows or leaf in graph.uniform
        if not given and (leaf.owner is None or leaf in graph.model.free_RVs):
            what = f"{leaf.name!r}" if leaf.name else "an array outside pm.Data"
            hint = f" {CENSORING}" if "CensoredRV" in class_names(graph.outcome.owner.op) else ""
            raise ValueError(ROWS_APART.format(f"{what} has a value for each training row") + hint)
    for data in graph.rows:
        if graph.trace.mixes([data], graph.parameters):
            raise ValueError(ROWS_APART.format(f"it combines the rows of {data.name!r}"))


def observed_values(model: pm.Model, variable: Variable) -> Array:
    """Return the data of an observed variable."""
    value = model.rvs_to_values[variable]
    if any(map(is_random, ancestors([value]))):
        raise ValueError(
            f"The observed values of {variable.name!r} depend on a parameter. Observe the target "
            "column itself."
        )
    return BatchedFunction([value], [], batch=1)()[0][..., 0]


def column_name(variable: Variable, columns: Collection[Hashable] = ()) -> str:
    """Return a variable's name, without the prefix that a named model gives it."""
    return variable.name if variable.name in columns else variable.name.rpartition("::")[2]


def has_states(model: pm.Model, variable: Variable) -> bool:
    """Return whether an outcome's values are codes of states."""
    names = class_names(variable.owner.op)
    if "BinomialRV" in names:
        trials = variable.owner.inputs[2]
        inputs = [v for v in ancestors([trials]) if v in model.data_vars or is_random(v)]
        fixed = not any(v.ndim or is_random(v) for v in inputs)
        return fixed and bool(np.all(BatchedFunction([trials], [], batch=1)()[0] == 1))
    return bool(names & {"BernoulliRV", "CategoricalRV"})


def size_of(node: Apply) -> Variable | None:
    """Return the input of a random variable that gives its size, if it has one."""
    op = getattr(node.op, "base_rv_op", node.op)
    sized = "RandomVariable" in class_names(op) or "[size]" in (op.extended_signature or "")
    return op.size_param(node) if sized else None


def is_component(model: pm.Model, variable: Variable) -> bool:
    """Return whether a distribution is part of another, as a mixture's components are."""
    return is_random(variable) and variable not in model.basic_RVs


def _parameters(model: pm.Model, variable: Variable, rows: int) -> Iterator[tuple[Variable, bool]]:
    """Yield each parameter of a distribution, and whether its first axis is that of the rows."""
    node = variable.owner
    own = {}
    if getattr(node.op, "ndims_params", None) is not None:
        own = dict(zip(node.op.dist_params(node), node.op.ndims_params, strict=False))
    for parameter in node.inputs:
        if is_component(model, parameter):
            yield from _parameters(model, parameter, rows)
        elif not is_generator(parameter) and parameter is not size_of(node):
            over_rows = parameter.ndim - own.get(parameter, 0) >= variable.ndim
            if over_rows and class_names(node.op) & {"CustomDistRV", "CustomSymbolicDistRV"}:
                # Its function may take a vector whole, without saying so in a signature.
                over_rows = parameter.shape[0].eval(mode=NUMPY_MODE) in (1, rows)
            yield parameter, over_rows


def _root(index: Variable) -> Variable:
    """Return the input whose values an index holds, after any casts and indexing."""
    while scalar_kind(index) == "Cast" or (
        index.owner and class_names(index.owner.op) & {"AdvancedSubtensor", "ViewOp"}
    ):
        index = index.owner.inputs[0]
    return index
